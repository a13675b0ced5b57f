"""Log losses for two classes and for many."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from riskfit.linalg import Array
from riskfit.losses.base import LOGIT, PROBIT, Discrepancy, LikelihoodLoss, Link, Loss, RowMetric
from riskfit.losses.outcomes import Classes, ManyClasses, TwoClasses

FAR = 60.0  # exp(-FAR) is lost in rounding


@dataclass(frozen=True)
class Binary(Discrepancy, LikelihoodLoss):
    title = "log loss"
    outcome = TwoClasses()
    predicts_mean = True

    @property
    def limits(self) -> Array:
        return np.array([FAR, -FAR])

    def evidence(self, y: Array) -> Array:
        return np.column_stack([1 - y, y])

    def from_evidence(self, evidence: Array) -> Array:
        return evidence[:, 1] / evidence.sum(axis=1)


@dataclass(frozen=True)
class Logistic(Binary):
    name = "logistic"
    link = LOGIT

    def value(self, y: Array, eta: Array) -> Array:
        return np.log1p(np.exp(-np.abs(eta))) + ((eta > 0) - y) * eta

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        odds = np.exp(-np.abs(eta))  # of the less likely class, so nothing overflows or cancels
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        miss = ~np.signbit(eta) - y
        return np.log1p(odds) + miss * eta, miss - np.copysign(rarer, eta), rarer * likelier


@dataclass(frozen=True)
class Probit(Binary):
    name = "probit"
    link = PROBIT

    def value(self, y: Array, eta: Array) -> Array:
        return self.expand(y, eta)[0]

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if ((y > 0) & (y < 1)).any():
            events, others = self.expand(np.ones_like(y), eta), self.expand(np.zeros_like(y), eta)
            value, gradient, curvature = (y * one + (1 - y) * zero for one, zero in zip(events, others, strict=True))
            return value, gradient, curvature
        sign = 2 * y - 1
        margin = sign * eta
        mills = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
        return -special.log_ndtr(margin), -sign * mills, mills * (mills + margin)


def _log_probabilities(eta: Array) -> Array:
    """Classes × rows: with few classes, NumPy reduces far faster over the first axis."""
    scores = np.zeros((eta.shape[1] + 1, len(eta)))
    scores[1:] = eta.T
    scores -= scores.max(axis=0)
    scores -= np.log(np.exp(scores).sum(axis=0))
    return scores


def _probabilities(eta: Array) -> Array:
    return np.exp(_log_probabilities(eta)).T


def _possible(limit: Array) -> Array:
    """Rows × classes: those that keep some probability in the limit."""
    return _log_probabilities(limit).T > -FAR / 2


def _probability_gradients(eta: Array) -> Array:
    shares = _probabilities(eta)
    return shares[:, :, None] * (np.eye(shares.shape[1])[:, 1:] - shares[:, None, 1:])


SOFTMAX = Link("logit", _probabilities, _probability_gradients, lambda shares: np.log(shares[:, 1:] / shares[:, :1]))


@dataclass(frozen=True)
class Multinomial(Discrepancy, LikelihoodLoss):
    """η has a column for each class but the first. The outcome is a class's code, or a row of probabilities."""

    classes: int = 0
    symmetric: bool = True  # false in models saved in format version 1, whose penalty is on the contrasts

    name = "multinomial"
    title = "log loss"
    outcome = ManyClasses()
    link = SOFTMAX
    predicts_mean = True

    @property
    def is_symmetric(self) -> bool:
        return self.symmetric

    @property
    def outputs(self) -> int:
        return self.classes - 1

    @property
    def can_separate(self) -> bool:
        return True

    def for_outcomes(self, classes: Classes, sample: Callable[[], Array]) -> Loss:
        return replace(self, classes=len(classes or ()))

    def row_metrics(self) -> dict[str, RowMetric]:
        return super().row_metrics() | {
            "error": RowMetric(lambda y, eta: (_probabilities(eta).argmax(axis=1) != y) * 1.0, 1.0),
            "brier": RowMetric(lambda y, eta: np.square(self.evidence(y) - _probabilities(eta)).sum(axis=1), 2.0),
        }

    def pearson(self, y: Array, eta: Array) -> Array:
        shares = _probabilities(eta)
        return (np.square(self.evidence(y) - shares) / np.maximum(shares, 1e-300)).sum(axis=1) / eta.shape[1]

    def value(self, y: Array, eta: Array) -> Array:
        return -(self.evidence(y).T * _log_probabilities(eta)).sum(axis=0)

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        logs, seen = _log_probabilities(eta), self.evidence(y).T
        shares = np.exp(logs[1:])
        curvature = shares[:, None] * -shares
        np.einsum("kkn->kn", curvature)[:] = shares * -np.expm1(logs[1:])
        return -(seen * logs).sum(axis=0), (shares - seen[1:]).T, curvature.transpose(2, 0, 1)

    @property
    def limits(self) -> Array:
        return FAR * np.vstack([np.ones(self.classes - 1), -np.eye(self.classes - 1)])

    def at_limit(self, eta: Array, limit: Array | None) -> Array:
        if limit is None:
            return eta
        scores, possible = np.pad(eta, ((0, 0), (1, 0))), _possible(limit)
        best = np.where(possible, scores, -np.inf).max(axis=1, keepdims=True)
        scores = np.where(possible, scores, np.minimum(scores, best) - FAR)
        return scores[:, 1:] - scores[:, :1]

    def evidence(self, y: Array) -> Array:
        return y if y.ndim == 2 else (np.arange(self.classes)[:, None] == y).astype(float).T

    def from_evidence(self, evidence: Array) -> Array:
        return evidence / evidence.sum(axis=1, keepdims=True)

    def margins(self, y: Array, moves: Array, limit: Array | None) -> Array:
        """How much the row's own class gains on each other one that it could still have."""
        scores = np.pad(moves, ((0, 0), (1, 0)))
        margins = (self.evidence(y) * scores).sum(axis=1, keepdims=True) - scores
        return margins if limit is None else margins * _possible(limit)
