"""Rough laws for an outcome given its prediction, each of which turns outcomes into residuals and back.

A law need not be right, because the residuals' own quantiles set the interval. Its job is to make residuals alike
from row to row, and to bring them back as values that can occur.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaln, log_expit, log_ndtr, logit, ndtr, ndtri, ndtri_exp

from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.evaluation.ridged import fit_ridged
from riskfit.linalg import Array
from riskfit.losses.base import normal_density
from riskfit.losses.classification import Logistic
from riskfit.losses.deviances import Poisson
from riskfit.losses.regression import Squared

# A value that many rows share covers a range of the law's probability. Its residuals are laid over that range, at
# these normal scores and with these weights, where others would draw one at random.
NODES = np.linspace(-3, 3, 13)
NODE_WEIGHTS = normal_density(NODES) / normal_density(NODES).sum()
LEAST_TAIL = 1e-13  # nearer to 0 or 1 than this, a probability has lost its digits
LEAST_MEAN = 1e-150  # whose square does not underflow
LARGEST_COUNT = 2.0**52  # beyond which doubles skip whole numbers
SOFTNESS = np.array([0.003, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0])  # to try, as shares of the mean outcome
EXCESS = np.geomspace(1e-4, 100, 31)  # to try, of a count's variance over Poisson's


class Given(NamedTuple):
    """What a law knows of each row."""

    prediction: Array
    features: DenseMatrix  # bounded functions of the prediction and the offset


def _positive(prediction: Array, softness: float) -> Array:
    """The prediction, bent to stay above 0 as a hyperbola does."""
    larger = np.abs(prediction) / 2 + np.hypot(prediction / 2, softness)
    return np.maximum(
        np.where(prediction >= 0, larger, softness * (softness / np.maximum(larger, LEAST_MEAN))), LEAST_MEAN
    )


def _log_mean(given: Given, softness: float, coefficients: Array) -> Array:
    return np.log(_positive(given.prediction, softness)) + given.features.dot(coefficients)


def _learn_mean(rows: Block, given: Given, *, logged: bool) -> tuple[float, Array]:
    """A prediction under an identity link may be negative, or be a quantile. This makes a mean of it."""
    total = rows.total(rows.y)

    def misfit(softness: float) -> float:
        mean = _positive(given.prediction, softness)
        return -rows.total(rows.y * np.log(mean / rows.total(mean)))

    average = total / rows.masses.sum()
    softness = 0.0 if logged else min(SOFTNESS * average, key=misfit)
    mean = _positive(given.prediction, softness)
    # In units of the mean outcome, the penalties mean the same for any data.
    scaled = replace(rows, X=given.features, y=rows.y / average, offset=np.log(mean / average))
    return softness, fit_ridged(Poisson(), scaled, np.log(total / rows.total(mean)))[0]


@dataclass(frozen=True)
class Plain:
    """The residual is the outcome less its prediction."""

    def residuals(self, y: Array, given: Given) -> Array:
        """Rows × 1."""
        return (y - given.prediction)[:, None]

    def ends(self, residuals: Array, given: Given) -> Array:
        """The outcomes with these low and high residuals."""
        return given.prediction + residuals


@dataclass(frozen=True)
class Counts:
    """Negative binomial, with variance mean × (1 + excess × mean^power). The residual is a normal score."""

    softness: float
    mean: Array
    dispersion: Array  # the excess and the power

    @staticmethod
    def learn(rows: Block, fitted: Given, held: Given, *, logged: bool) -> Counts:
        """The dispersion is the likeliest about the held-out predictions."""
        softness, mean = _learn_mean(rows, fitted, logged=logged)

        def misfit(law: Counts) -> float:
            size, odds = law._parameters(held)
            ways = -betaln(size, rows.y + 1) - np.log(size + rows.y)
            return -rows.total(ways + rows.y * np.log(odds) - (size + rows.y) * np.log1p(odds))

        return min((Counts(softness, mean, np.array(pair)) for pair in product(EXCESS, (0.0, 1.0))), key=misfit)

    def _parameters(self, given: Given) -> tuple[Array, Array]:
        """The size, and the odds that multiply it to give the mean."""
        mean = np.clip(np.exp(_log_mean(given, self.softness, self.mean)), LEAST_MEAN, LARGEST_COUNT)
        odds = self.dispersion[0] * mean ** self.dispersion[1]
        return mean / odds, odds

    def residuals(self, y: Array, given: Given) -> Array:
        """Rows × nodes."""
        size, odds = self._parameters(given)
        beyond, reached = _beyond(y, size, odds), np.where(y > 0, _beyond(y - 1, size, odds), 1.0)
        return -ndtri(np.clip(beyond[:, None] + np.outer(reached - beyond, ndtr(NODES)), LEAST_TAIL, 1 - LEAST_TAIL))

    def ends(self, residuals: Array, given: Given) -> Array:
        """The counts with these low and high residuals, stretched to hold the commonest."""
        size, odds = self._parameters(given)
        low, high = (_least_count(np.clip(ndtr(-own), LEAST_TAIL, 1 - LEAST_TAIL), size, odds) for own in residuals)
        commonest = np.floor(np.maximum(size - 1, 0) * odds)
        return np.array([np.minimum(low, commonest), np.maximum(high, commonest)])


def _beyond(count: Array, size: Array, odds: Array) -> Array:
    """The chance of more than this count."""
    return betainc(count + 1, size, odds / (1 + odds))


def _least_count(tail: Array, size: Array, odds: Array) -> Array:
    """The least count that is exceeded with no more than this chance, by doubling and then halving."""
    below, above = np.full(len(tail), -1.0), np.zeros(len(tail))
    rows = np.arange(len(tail))
    while len(rows):
        rows = rows[(_beyond(above[rows], size[rows], odds[rows]) > tail[rows]) & (above[rows] < LARGEST_COUNT / 2)]
        below[rows], above[rows] = above[rows], 2 * above[rows] + 1
    rows = np.flatnonzero(above - below > 1)
    while len(rows):
        middle = (below[rows] + above[rows]) // 2
        short = _beyond(middle, size[rows], odds[rows]) > tail[rows]
        below[rows[short]], above[rows[~short]] = middle[short], middle[~short]
        rows = rows[above[rows] - below[rows] > 1]
    return above


@dataclass(frozen=True)
class Amounts:
    """Zero with some chance, and otherwise lognormal. The residual is a normal score."""

    softness: float
    mean: Array
    dispersion: Array  # the standard deviation of a positive amount's logarithm
    amount: Array  # of that logarithm's mean
    nonzero: Array | None = None  # of the log odds of a positive amount, if there are zeros

    @staticmethod
    def learn(rows: Block, fitted: Given, held: Given, *, logged: bool) -> Amounts:
        """The chance of any amount, and its size, each start out as the mean would have them."""
        softness, mean = _learn_mean(rows, fitted, logged=logged)
        rows, positive = replace(rows, X=fitted.features), rows.y > 0
        law = Amounts(softness, mean, np.ones(1), np.zeros(len(mean)))
        if not positive.all():
            relative = _log_mean(fitted, softness, mean) - np.log(np.average(rows.y, weights=rows.masses))
            start = logit(np.average(positive, weights=rows.masses))
            nonzero, _ = fit_ridged(Logistic(), replace(rows, y=positive * 1.0, offset=relative), start)
            nonzero[0] -= np.log(np.average(rows.y, weights=rows.masses))
            law = replace(law, nonzero=nonzero)
        logs = np.log(np.where(positive, rows.y, 1.0)) - law._parameters(fitted)[1]
        some = replace(rows, y=logs).rows(np.flatnonzero(positive))
        law = replace(law, amount=fit_ridged(Squared(), some, 0.0)[0])
        misses = np.log(rows.y[positive]) - law._parameters(held)[1][positive]
        scale = np.sqrt(np.average(np.square(misses), weights=some.masses))
        return replace(law, dispersion=np.array([max(scale, LEAST_TAIL)]))

    def _parameters(self, given: Given) -> tuple[Array, Array]:
        """The log of the chance of a positive amount, and the mean of such an amount's log."""
        mean = _log_mean(given, self.softness, self.mean)
        chance = np.zeros(len(mean)) if self.nonzero is None else log_expit(mean + given.features.dot(self.nonzero))
        return chance, mean - chance + given.features.dot(self.amount)

    def residuals(self, y: Array, given: Given) -> Array:
        """Rows × nodes, or rows × 1 if there are no zeros."""
        chance, centre = self._parameters(given)
        standardised = (np.log(np.where(y > 0, y, 1.0)) - centre) / self.dispersion
        if self.nonzero is None:
            return standardised[:, None]
        positive = -ndtri_exp(np.minimum(chance + log_ndtr(-standardised), -LEAST_TAIL))
        zero = ndtri(np.clip(np.outer(-np.expm1(chance), ndtr(NODES)), LEAST_TAIL, 1 - LEAST_TAIL))
        return np.where(y[:, None] > 0, positive[:, None], zero)

    def ends(self, residuals: Array, given: Given) -> Array:
        """The amounts with these low and high residuals."""
        chance, centre = self._parameters(given)
        if self.nonzero is not None:
            residuals = -ndtri_exp(np.minimum(log_ndtr(-residuals) - chance, 0.0))
        return np.exp(centre + self.dispersion * residuals)
