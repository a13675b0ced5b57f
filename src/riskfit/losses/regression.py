"""Smooth losses of the residual y − η."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from riskfit.linalg import Array
from riskfit.losses.base import Discrepancy, Likelihood


@dataclass(frozen=True)
class Squared(Discrepancy):
    name = "squared"
    title = "squared error"
    quadratic = True
    coercive = True
    predicts_mean = True

    def value(self, y: Array, eta: Array) -> Array:
        return np.square(y - eta)

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        gap = eta - y
        return gap * gap, 2 * gap, np.full(gap.shape, 2.0)

    def pearson(self, y: Array, eta: Array) -> Array:
        return 2 * self.value(y, eta)

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood:
        variance = np.float64(total) / n
        return Likelihood(constant - n / 2 * (np.log(2 * np.pi * variance) + 1), 0.5 / variance, extra=1)


@dataclass(frozen=True)
class Expectile(Discrepancy):
    tau: float = 0.5

    name = "expectile"
    title = "asymmetric squared error"
    coercive = True

    def value(self, y: Array, eta: Array) -> Array:
        return self.expand(y, eta)[0]

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        gap = eta - y
        side = np.where(gap < 0, self.tau, 1 - self.tau)
        return side * gap * gap, 2 * side * gap, 2 * side


def __getattr__(name: str) -> type:
    """A scikit-learn estimator that version 0.1.0 pickled looks for its loss here."""
    if name != "Huber":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("riskfit.losses.huber").Huber
