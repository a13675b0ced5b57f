"""riskfit as scikit-learn estimators. The whole `Fit` is in `fit_`."""

from __future__ import annotations

from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import sparray, spmatrix

from riskfit import api
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.losses.catalogue import as_loss
from riskfit.penalties import Penalty

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError:
    raise ImportError('riskfit.sklearn needs scikit-learn. Install it with: pip install "riskfit[sklearn]"') from None

Inputs: TypeAlias = ArrayLike | sparray | spmatrix


class _RiskEstimator(BaseEstimator):
    loss: str | Loss
    penalty: str | Penalty | None
    fit_intercept: bool
    seed: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Array, sample_weight: Any, loss: Any) -> Array:
        """The coefficients: outputs × (intercept and columns). As in scikit-learn, whole weights repeat rows."""
        rows: dict[str, Any] = {}
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
            role = "counts" if (weights == np.rint(weights)).all() else "weights"
            rows[role] = weights
        fit = partial(api.fit, X, y, loss=loss, intercept=self.fit_intercept, seed=self.seed, **rows)
        try:
            self.fit_ = fit(penalty=None if self.penalty == "auto" else self.penalty)
        except NoOptimumError:
            if self.penalty != "auto":
                raise
            self.fit_ = fit(penalty="ridge")
        table = np.nan_to_num(self.fit_.coef.to_numpy()).reshape(-1, X.shape[1] + self.fit_intercept)
        if self.fit_intercept:
            return table
        return np.pad(table, ((0, 0), (1, 0)))  # an intercept of 0

    def _eta(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False) @ self.coef_.T + self.intercept_


class RiskRegressor(RegressorMixin, _RiskEstimator):
    """A linear model under any loss for numbers, as a scikit-learn regressor.

    Parameters
    ----------
    loss : str or Loss, default "squared"
        As in `riskfit.fit`. The default gives least squares.
    penalty : str, Penalty or None, default "auto"
        As in `riskfit.fit`. "auto" is no penalty, or a tuned ridge where there is no finite fit without one.
    fit_intercept : bool, default True
        Whether to fit an intercept. Without one, `intercept_` is 0.
    seed : int, default 0
        For folds and subsamples.

    Attributes
    ----------
    fit_ : Fit
        The whole fit, with its intervals and its risk on new data.
    coef_ : ndarray of shape (n_features,)
        The slopes, on the link's scale. A column that was set aside has 0.
    intercept_ : float
        The intercept, on the link's scale.

    Examples
    --------
    >>> from riskfit.sklearn import RiskRegressor
    >>> model = RiskRegressor().fit([[0], [1], [2], [3]], [1, 2, 4, 5])
    >>> model.fit_.coef.round(2).tolist()
    [0.9, 1.4]
    """

    def __init__(
        self,
        loss: str | Loss = "squared",
        penalty: str | Penalty | None = "auto",
        fit_intercept: bool = True,
        seed: int = 0,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.seed = seed

    def fit(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,)
            The outcome.
        sample_weight : array-like of shape (n_samples,), optional
            If all are whole numbers they repeat rows, and otherwise they are sampling weights. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from riskfit.sklearn import RiskRegressor
        >>> model = RiskRegressor().fit([[0], [1], [2], [3]], [1, 2, 4, 5])
        >>> model.coef_.round(2).tolist()
        [1.4]
        """
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2)
        if as_loss(self.loss).outcome.is_class:
            raise RiskfitError(f"The {as_loss(self.loss).name} loss is for classes. Use RiskClassifier.")
        table = self._fit(X, np.asarray(y), sample_weight, self.loss)
        self.intercept_ = table[0, 0]
        self.coef_ = table[0, 1:]
        return self

    def predict(self, X: Inputs) -> Array:
        """Predict on the outcome's scale.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,)
            What the loss estimates for each row, such as a mean or a quantile.

        Examples
        --------
        >>> from riskfit.sklearn import RiskRegressor
        >>> model = RiskRegressor().fit([[0], [1], [2], [3]], [1, 2, 4, 5])
        >>> model.predict([[4]]).round(2).tolist()
        [6.5]
        """
        eta = self._eta(X)
        return self.fit_.loss.link.mean(eta)


class RiskClassifier(ClassifierMixin, _RiskEstimator):
    """A linear classifier, as a scikit-learn estimator.

    Parameters
    ----------
    loss : str or Loss, default "logistic"
        "logistic", which is multinomial for more than two classes; or, for two only, "probit" or "hinge".
    penalty : str, Penalty or None, default "auto"
        As in `riskfit.fit`. "auto" is no penalty, or a tuned ridge where there is no finite fit without one.
    fit_intercept : bool, default True
        Whether to fit an intercept. Without one, `intercept_` is 0.
    seed : int, default 0
        For folds and subsamples.

    Attributes
    ----------
    fit_ : Fit
        The whole fit, with its intervals and its risk on new data.
    classes_ : ndarray of shape (n_classes,)
        The labels that have any weight, sorted. The first is the baseline.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The slopes: one row for two classes, and otherwise a row for each, of which the baseline's is 0.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept for each row of `coef_`.

    Examples
    --------
    >>> from riskfit.sklearn import RiskClassifier
    >>> model = RiskClassifier().fit([[0], [0], [0], [1], [1], [1]], ["a", "a", "b", "a", "b", "b"])
    >>> model.coef_.round(2).tolist()
    [[1.39]]
    """

    def __init__(
        self,
        loss: str | Loss = "logistic",
        penalty: str | Penalty | None = "auto",
        fit_intercept: bool = True,
        seed: int = 0,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss in ("logistic", "multinomial")
        return tags

    def fit(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,)
            The labels, of at least two classes.
        sample_weight : array-like of shape (n_samples,), optional
            If all are whole numbers they repeat rows, and otherwise they are sampling weights. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from riskfit.sklearn import RiskClassifier
        >>> model = RiskClassifier().fit([[0], [0], [0], [1], [1], [1]], ["a", "a", "b", "a", "b", "b"])
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_min_samples=2)
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        if sample_weight is None:
            weights = np.ones(len(codes))
        else:
            weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        present = np.bincount(codes, weights) > 0
        if present.sum() < 2:
            raise RiskfitError("The outcome has only one class. A classifier needs at least two classes.")
        loss = as_loss(self.loss)
        if not loss.outcome.is_class:
            raise RiskfitError(f"The {loss.name} loss is for numbers. Use RiskRegressor.")
        two, many = as_loss("logistic"), as_loss("multinomial")
        if loss in (two, many):
            loss = many if present.sum() > 2 else two
        elif present.sum() > 2 and loss.outcome.is_binary:
            raise RiskfitError(f"Only binary classification is supported by the {loss.name} loss.")
        table = self._fit(X, codes, sample_weight, loss)
        if len(table) > 1:
            table = np.pad(table, ((1, 0), (0, 0)))  # the baseline class's scores are 0
        self.classes_ = labels[present]
        self.intercept_ = table[:, 0]
        self.coef_ = table[:, 1:]
        return self

    def decision_function(self, X: Inputs) -> Array:
        """The linear predictor.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, a score that is positive where the second is predicted. Otherwise a score for each.

        Examples
        --------
        >>> from riskfit.sklearn import RiskClassifier
        >>> model = RiskClassifier().fit([[0], [0], [0], [1], [1], [1]], ["a", "a", "b", "a", "b", "b"])
        >>> model.decision_function([[0], [1]]).round(2).tolist()
        [-0.69, 0.69]
        """
        eta = self._eta(X)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, X: Inputs) -> NDArray[np.generic]:
        """The class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,)
            A label from `classes_` for each row.

        Examples
        --------
        >>> from riskfit.sklearn import RiskClassifier
        >>> model = RiskClassifier().fit([[0], [0], [0], [1], [1], [1]], ["a", "a", "b", "a", "b", "b"])
        >>> model.predict([[0], [1]]).tolist()
        ['a', 'b']
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(int)]
        return self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self.loss != "hinge")
    def predict_proba(self, X: Inputs) -> Array:
        """The probability of each class. The loss "hinge" has no such method.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> from riskfit.sklearn import RiskClassifier
        >>> model = RiskClassifier().fit([[0], [0], [0], [1], [1], [1]], ["a", "a", "b", "a", "b", "b"])
        >>> model.predict_proba([[1]]).round(2).tolist()
        [[0.33, 0.67]]
        """
        scores = self.decision_function(X)
        eta = scores if scores.ndim == 1 else scores[:, 1:]  # the link takes no score for the baseline
        return self.fit_.loss.evidence(self.fit_.loss.link.mean(eta))
