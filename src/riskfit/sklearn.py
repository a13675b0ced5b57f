"""riskfit as scikit-learn estimators. The whole `Fit` is in `fit_`."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np

from riskfit import api
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.linalg import Array
from riskfit.losses.catalogue import as_loss

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError:
    raise ImportError('riskfit.sklearn needs scikit-learn. Install it with: pip install "riskfit[sklearn]"') from None


class _RiskEstimator(BaseEstimator):
    loss: Any
    penalty: Any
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
            rows = {"counts" if (weights == np.rint(weights)).all() else "weights": weights}
        fit = partial(api.fit, X, y, loss=loss, intercept=self.fit_intercept, seed=self.seed, **rows)
        try:
            self.fit_ = fit(penalty=None if self.penalty == "auto" else self.penalty)
        except NoOptimumError:
            if self.penalty != "auto":
                raise
            self.fit_ = fit(penalty="ridge")
        table = np.nan_to_num(self.fit_.coef.to_numpy()).reshape(-1, X.shape[1] + self.fit_intercept)
        return np.pad(table, ((0, 0), (int(not self.fit_intercept), 0)))

    def _eta(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False) @ self.coef_.T + self.intercept_


class RiskRegressor(RegressorMixin, _RiskEstimator):
    """A linear model under any loss. The penalty "auto" is none, or a tuned ridge where there is no fit without."""

    def __init__(self, loss: Any = "squared", penalty: Any = "auto", fit_intercept: bool = True, seed: int = 0) -> None:
        self.loss, self.penalty, self.fit_intercept, self.seed = loss, penalty, fit_intercept, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2)
        if as_loss(self.loss).outcome.is_class:
            raise RiskfitError(f"The {as_loss(self.loss).name} loss is for classes. Use RiskClassifier.")
        table = self._fit(X, y, sample_weight, self.loss)
        self.intercept_, self.coef_ = table[0, 0], table[0, 1:]
        return self

    def predict(self, X: Any) -> Array:
        eta = self._eta(X)
        return self.fit_.loss.link.mean(eta)


class RiskClassifier(ClassifierMixin, _RiskEstimator):
    """Logistic (multinomial for more than two classes), probit or hinge loss. The penalty is as in `RiskRegressor`."""

    def __init__(
        self, loss: Any = "logistic", penalty: Any = "auto", fit_intercept: bool = True, seed: int = 0
    ) -> None:
        self.loss, self.penalty, self.fit_intercept, self.seed = loss, penalty, fit_intercept, seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss in ("logistic", "multinomial")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_min_samples=2)
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        counted = (
            np.ones(len(y))
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        )
        present = np.bincount(codes, counted) > 0
        if present.sum() < 2:
            raise RiskfitError("The outcome has only one class. A classifier needs at least two classes.")
        if as_loss(self.loss).outcome == "number":
            raise RiskfitError(f"The {as_loss(self.loss).name} loss is for numbers. Use RiskRegressor.")
        if present.sum() > 2 and self.loss not in ("logistic", "multinomial"):
            raise RiskfitError(f"Only binary classification is supported by the {self.loss} loss.")
        loss = "multinomial" if present.sum() > 2 else "logistic" if self.loss == "multinomial" else self.loss
        table = self._fit(X, codes, sample_weight, loss)
        table = np.pad(table, ((int(len(table) > 1), 0), (0, 0)))  # the baseline class's scores are 0
        self.classes_, self.intercept_, self.coef_ = labels[present], table[:, 0], table[:, 1:]
        return self

    def decision_function(self, X: Any) -> Array:
        eta = self._eta(X)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    @available_if(lambda self: self.loss != "hinge")
    def predict_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.fit_.loss.evidence(self.fit_.loss.link.mean(scores if scores.ndim == 1 else scores[:, 1:]))
