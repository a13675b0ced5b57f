"""Half the unit deviance of counts and amounts, with a log link."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

import numpy as np
from scipy.special import gammaln

from riskfit.data.blocks import Dataset
from riskfit.linalg import Array
from riskfit.losses.base import LARGEST_LOG, LOG, Discrepancy, Likelihood, LikelihoodLoss
from riskfit.losses.classification import FAR


def _log(y: Array) -> Array:
    """Finite at 0, where it is only ever multiplied by 0."""
    return np.log(np.maximum(y, 1e-300))


@dataclass(frozen=True)
class Deviance(Discrepancy):
    title = "half deviance"
    link = LOG
    domain = "0 or more"
    predicts_mean = True

    def value(self, y: Array, eta: Array) -> Array:
        return self.expand(y, eta)[0]

    def outside(self, y: Array) -> Array:
        return y < 0

    @property
    def limits(self) -> Array | None:
        return np.array([-FAR])


@dataclass(frozen=True)
class Poisson(Deviance, LikelihoodLoss):
    name = "poisson"

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = np.exp(eta)
        gap = mean - y
        return y * (_log(y) - eta) + gap, gap, mean

    def log_constant(self, y: Array) -> Array:
        return y * _log(y) - y - gammaln(y + 1)


@dataclass(frozen=True)
class Gamma(Deviance):
    name = "gamma"
    domain = "above 0"
    coercive = True

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        log_ratio = np.log(y) - eta
        excess = np.expm1(log_ratio)
        return excess - log_ratio, -excess, np.exp(log_ratio)

    def outside(self, y: Array) -> Array:
        return y <= 0

    @property
    def limits(self) -> None:
        return None

    def pearson(self, y: Array, eta: Array) -> Array:
        return np.square(y * np.exp(-eta) - 1)

    def log_constant(self, y: Array) -> Array:
        return -np.log(y)

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood:
        shape = n / np.float64(2 * total)  # from the mean deviance, as R's AIC takes it
        return Likelihood(n * (shape * np.log(shape) - shape - gammaln(shape)) - shape * total + constant, shape, 1)


@dataclass(frozen=True)
class Tweedie(Deviance):
    power: float = 1.5

    name = "tweedie"

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        low, high = 1 - self.power, 2 - self.power
        falling, rising = y * np.exp(np.minimum(low * eta, LARGEST_LOG)), np.exp(high * eta)
        return y**high / (low * high) - falling / low + rising / high, rising - falling, high * rising - low * falling

    @property
    def limits(self) -> Array:
        return np.array([-FAR / (2 - self.power)])

    def event_size(self, data: Dataset) -> float:
        """The mean of the amounts that are not 0."""
        total, events = data.sum(lambda block: (block.total(block.y), block.total(block.y > 0)))
        return total / events

    def pearson(self, y: Array, eta: Array) -> Array:
        return np.square(
            y * np.exp(np.minimum(-self.power / 2 * eta, LARGEST_LOG)) - np.exp((1 - self.power / 2) * eta)
        )


def __getattr__(name: str) -> type:
    """A scikit-learn estimator that version 0.1.0 pickled looks for its loss here."""
    if name != "NegativeBinomial":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("riskfit.losses.negative_binomial").NegativeBinomial
