"""Half the deviance of overdispersed counts. Its theta is learnt by maximum likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, zeta

from riskfit.data.blocks import Block
from riskfit.linalg import Array
from riskfit.losses.base import LARGEST_LOG, Likelihood, LikelihoodLoss
from riskfit.losses.deviances import Deviance
from riskfit.losses.fits import Fitted, Trial

SETTLED = 1e-9  # the squared change in theta, in standard errors
# At this theta the negative binomial is the Poisson, for a mean up to SMALL_MEAN. It grows in step with larger means.
MOST_THETA = 1e7
SMALL_MEAN = 100.0
SERIES_FROM = 100.0  # beyond this, four terms of the digamma function's series are exact to rounding
MOST_FITS = 50
MOST_NEWTON_STEPS = 40
LONGEST_STEP = 2  # in log theta, whose likelihood is not concave everywhere
# A theta within the first factor of the most is taken to be the most. A search starts the second factor below it.
NEARLY_POISSON = 100
START_BELOW = 1000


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

    def learn(self, trial: Trial[NegativeBinomial]) -> NegativeBinomial:
        """The first fit has a theta of 1, which unlike the Poisson suits counts of any size."""
        if self.theta is not None:
            return self
        most = MOST_THETA * max(1.0, trial.mean_outcome / SMALL_MEAN)
        theta = 1.0
        for step in range(MOST_FITS):
            fit = trial.fit(NegativeBinomial(theta, learnt=True), afresh=step == 0)
            previous = theta
            theta, information = _likeliest_theta(self, fit, min(theta, most / START_BELOW), most)
            if np.log(theta / previous) ** 2 * information < SETTLED:
                break
        return NegativeBinomial(theta, learnt=True)

    def unlearnt(self) -> NegativeBinomial:
        return NegativeBinomial() if self.learnt else self

    @property
    def learnt_noise(self) -> float:
        return -(self.theta or 0.0)


def _digamma_excess(x: Array) -> Array:
    """ψ(x) − log x and its derivative, without the cancellation that large x brings."""
    r = 1 / x
    series = [-r / 2 - r**2 / 12 + r**4 / 120 - r**6 / 252, r**2 / 2 + r**3 / 6 - r**5 / 30 + r**7 / 42]
    return np.where(x > SERIES_FROM, series, [digamma(x) - np.log(x), zeta(2, x) - r])


def _likeliest_theta(loss: NegativeBinomial, fit: Fitted, theta: float, most: float) -> tuple[float, float]:
    """Newton's method on log θ, with the means held fixed. Also gives the information about log θ."""

    def derivatives(block: Block) -> Array:
        eta = fit.fitted(block)
        y, mean = block.y, np.exp(np.minimum(loss.at_limit(eta, block.limit), LARGEST_LOG))
        codes, distinct = pd.factorize(y)
        excess = _digamma_excess(distinct + theta) - _digamma_excess(np.array([theta]))
        first, second = excess @ np.bincount(codes, block.masses)
        gap = (y - mean) / (mean + theta)
        first += block.total(np.where(gap > -0.5, np.log1p(gap), np.log((y + theta) / (mean + theta))) - gap)
        second += block.total(gap * gap / (y + theta))
        return np.array([theta * first, theta * first + theta**2 * second])

    for _ in range(MOST_NEWTON_STEPS):
        gradient, curvature = fit.data.sum(derivatives)
        if curvature < 0:
            step = float(np.clip(-gradient / curvature, -LONGEST_STEP, LONGEST_STEP))
        else:
            step = LONGEST_STEP * np.sign(gradient)
        theta = float(theta * np.exp(step))
        if theta > most / NEARLY_POISSON:
            return most, 1.0
        if step**2 * abs(curvature) < 10 * SETTLED:
            break
    return theta, abs(curvature)
