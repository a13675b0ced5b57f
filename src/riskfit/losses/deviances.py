"""Half the unit deviance of counts and amounts, with a log link."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln

from riskfit.linalg import Array
from riskfit.losses.base import LOG, Discrepancy, Likelihood, LikelihoodLoss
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
        falling, rising = y * np.exp(np.minimum(low * eta, 700)), np.exp(high * eta)
        return y**high / (low * high) - falling / low + rising / high, rising - falling, high * rising - low * falling

    @property
    def limits(self) -> Array:
        return np.array([-FAR / (2 - self.power)])

    def pearson(self, y: Array, eta: Array) -> Array:
        return np.square(y * np.exp(np.minimum(-self.power / 2 * eta, 700)) - np.exp((1 - self.power / 2) * eta))


@dataclass(frozen=True)
class NegativeBinomial(Deviance, LikelihoodLoss):
    theta: float | None = None  # the variance is mean + mean² / theta; learnt from the data if not given
    learnt: bool = False

    name = "negative_binomial"

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        assert self.theta is not None
        # In the log odds of mean / (mean + theta), no term is much larger than the loss, however large the count.
        odds = eta - np.log(self.theta)
        lesser = np.exp(-np.abs(odds))
        tail, larger = np.log1p(lesser), 1 / (1 + lesser)
        share, rest = np.where(odds > 0, 1.0, lesser) * larger, np.where(odds > 0, lesser, 1.0) * larger
        value = y * (np.maximum(-odds, 0) + tail) + self.theta * (np.maximum(odds, 0) + tail) - self._least(y)
        return value, self.theta * share - y * rest, (y + self.theta) * share * rest

    def _least(self, y: Array) -> Array:
        """The part of the negative log-likelihood that depends on the mean, where the mean is y."""
        assert self.theta is not None
        return y * np.log1p(self.theta / np.maximum(y, 1e-200)) + self.theta * np.log1p(y / self.theta)

    def log_constant(self, y: Array) -> Array:
        assert self.theta is not None
        return -betaln(self.theta, y + 1) - np.log(y + self.theta) - self._least(y)

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood:
        return Likelihood(constant - total, 1.0, extra=int(self.learnt))
