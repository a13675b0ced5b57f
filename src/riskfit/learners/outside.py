"""Another library's model, as a learner. It has no shortcut, so it is refitted whole on folds."""

from __future__ import annotations

from typing import Any

import numpy as np

from riskfit.data.blocks import View
from riskfit.errors import RiskfitError
from riskfit.evaluation.held_out import Predictor
from riskfit.evaluation.learner import Learner, TrainingRows
from riskfit.linalg import Array
from riskfit.losses.base import Loss


class OutsideModel(Learner):
    """An estimator with scikit-learn's interface, which is cloned and never changed."""

    def __init__(self, estimator: Any, X: Array, loss: Loss, rows: TrainingRows, n_classes: int = 0) -> None:
        """`X` has the estimator's inputs, by the rows' positions."""
        self._estimator, self._X, self._loss, self._rows, self._n_classes = estimator, X, loss, rows, n_classes
        self._needs_shares = loss.outcome.is_class and loss.predicts_mean
        if loss.smooth and self._needs_shares != hasattr(estimator, "predict_proba"):
            kind = "classifier with predict_proba" if self._needs_shares else "regressor"
            raise RiskfitError(f"Under {loss.name} loss the reference must be a {kind}.")

    @property
    def loss(self) -> Loss:
        return self._loss

    @property
    def rows(self) -> TrainingRows:
        return self._rows

    def fit(self, view: View) -> Predictor:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        X = self._X
        rows = self.rows.data.map(view).gather()
        options = {}
        if rows.mass is not None and has_fit_parameter(self._estimator, "sample_weight"):
            options["sample_weight"] = rows.mass
        fitted = clone(self._estimator).fit(X[rows.index], rows.y, **options)
        if self._needs_shares:
            shares = np.full((len(X), self._n_classes), 0.5 / len(rows))  # half a row, so that none is 0
            shares[:, fitted.classes_.astype(int)] += fitted.predict_proba(X)
            etas = self.loss.link.of(self.loss.from_evidence(shares))
        else:
            etas = self.loss.eta_of(np.ravel(fitted.predict(X)) * 1.0, rows.y.mean())
        return Predictor(self.rows.data, lambda block: etas[block.index])
