"""The rows at which the expected calibration slope reaches a target.

Write u for η less its offset and its curvature-weighted mean, w and w' for the loss's second and third derivatives,
S = Σwu² for the signal, and V for the coefficients' covariance. To second order in the coefficients' error,

    S × (1 − expected slope) = (all the slopes' variance) − 2 × (the variance along u) + (the bias along u),

with variances in the metric of the curvature. For least squares with p slopes and normal errors that is (p − 2)σ², and
the expectation is known at every size. That exact curve, with p matched to the expansion, gives the forecast.
"""

from __future__ import annotations

from math import nan
from typing import Any, NamedTuple

import numpy as np
from scipy.special import hyp1f1

from riskfit.data.blocks import Block
from riskfit.data.summing import Keyed
from riskfit.errors import RiskfitError, number
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.learning_curve import EstimationError, RowsNeeded, best_in_class, rows_within
from riskfit.evaluation.scored import ROUNDING, check_predicts_mean
from riskfit.inference.sandwich import Sandwich
from riskfit.intervals import MeanEstimate, critical
from riskfit.learners.estimation_error import estimation_error
from riskfit.linalg import Array, Root
from riskfit.model.solution import Solution
from riskfit.solvers.local import Local, times

# With one slope, the calibration slope is a ratio that has no expectation. Two is the least for which it has.
FEWEST_SLOPES = 2.0
# A model whose own rows need their predictions stretched by more than this does not tend to a slope of 1.
MOST_MISCALIBRATION = 0.02
# In η, for the higher derivatives. A central difference errs by about its square.
STEP = 1e-3


class SlopeForecast(NamedTuple):
    """The slopes' signal, and what the expected calibration slope depends on beside it."""

    signal: float  # the Wald statistic of the slopes, less the part that noise gives
    se: float
    slopes: float = nan  # how many there are, which is that part. Format version 1 has none
    shape: float = nan  # the number of slopes with which least squares would overfit as this model does
    df: float = np.inf  # of `se`

    @staticmethod
    def from_risks(error: EstimationError, risk: MeanEstimate, constant: float) -> SlopeForecast:
        """From the gain over a constant prediction, which is all that format version 1 holds."""
        slopes = max(error.df - 1, 1e-9) / error.df
        signal = constant - error.mean * (1 - slopes) - best_in_class(risk, error).value
        se = np.sqrt(2 * max(signal, 0) * error.dispersion / error.n + 2 * (error.mean * slopes) ** 2 / error.shape)
        return SlopeForecast(signal / slopes, float(se / slopes))

    def rows(self, error: EstimationError, slope: float, level: float) -> RowsNeeded:
        """The rows at which the expected slope is `slope`, and their range."""
        slope = number("slope", slope, 0, 1)
        reach = np.array([0, 1, -1]) * critical(level, self.df) * self.se
        if np.isnan(self.slopes):
            return rows_within(error, (self.signal + reach) * (1 / slope - 1), level)
        # The root of a Wald statistic is close to normal.
        wald = self.signal + self.slopes
        signals = wald * np.square(np.maximum(1 + reach / (2 * wald), 0)) - self.slopes
        value, low, high = error.rows_for(signals, _signal_needed(slope, self.shape))
        return RowsNeeded(value, (value - error.df) * self.se / self.signal if self.signal > 0 else nan, low, high)


def _signal_needed(slope: float, shape: float) -> float:
    """The λ at which E[θ'θ̂ / θ̂'θ̂] is `slope`, for θ̂ normal about θ with unit variances, and θ'θ = λ."""
    from scipy.optimize import brentq

    def shortfall(signal: float) -> float:
        return slope - signal / shape * hyp1f1(1, shape / 2 + 1, -signal / 2)

    return brentq(shortfall, 0, 2 * (shape + 2) / (1 - slope))


def _higher(solution: Solution, local: Local) -> tuple[Array, Array]:
    """The loss's third and fourth derivatives in η."""
    block = local.block
    eta = solution.model.loss.at_limit(local.eta, block.limit)
    above, below = (solution.model.loss.expand(block.y, eta + step)[2] for step in (STEP, -STEP))
    return (above - below) / (2 * STEP), (above - 2 * local.curvature + below) / STEP**2


def _linear_part(local: Local) -> Array:
    return local.eta if local.block.offset is None else local.eta - local.block.offset


class _Signal(NamedTuple):
    """The two things that recalibration can change: the level of η, and its stretch."""

    centre: float
    weight: float  # Σw
    size: float  # Σwu²
    level: Array  # times an error in θ, this gives the error in the mean η
    stretch: Array  # likewise, the relative error in the size of u
    gradient: Array  # of `size` in θ


def _signal(solution: Solution) -> _Signal:
    def sums(block: Block) -> list[tuple[float, Array]]:
        """Σw, Σg, ΣwJ and Σw'J, times three powers of η. About the block's own mean, no digits cancel."""
        local = solution.local(block)
        linear = _linear_part(local)
        powers = np.vander(linear - linear.mean(), 3, increasing=True) * block.masses[:, None]
        third, _ = _higher(solution, local)
        by_column = [local.jacobian.tdot(powers * own[:, None]) for own in (local.curvature, third)]
        return [(linear.mean(), np.vstack([local.curvature @ powers, local.gradient @ powers, *by_column]))]

    parts = solution.data.sum(sums)
    weight = sum(own[0, 0] for _, own in parts)
    centre = sum(mean * own[0, 0] + own[0, 1] for mean, own in parts) / weight
    about = np.sum([own @ _shift(mean - centre) for mean, own in parts], axis=0)
    size, score = about[0, 2], about[1, 1]
    curved, turned = np.split(about[2:], 2)
    if not size > weight * (ROUNDING * centre) ** 2:
        raise RiskfitError("The predictions are constant, so they have no calibration slope.")
    if abs(score) > MOST_MISCALIBRATION * size:
        raise RiskfitError(
            "This model's form leaves it miscalibrated on its own rows, and more rows will not mend that. "
            "Give it an intercept and a free scale."
        )
    return _Signal(centre, weight, size, curved[:, 0] / weight, curved[:, 1] / size, 2 * curved[:, 1] + turned[:, 2])


def _shift(by: float) -> Array:
    """Takes 1, x and x² to the same powers of x + `by`."""
    return np.array([[1, by, by * by], [0, 1, 2 * by], [0, 0, 1]])


class _Terms(NamedTuple):
    variance: float  # Σw Var(u)
    skew: float  # the bias along u that the third derivative gives
    drift: float  # that from rows whose curvature moves with their score
    curvature_bias: float  # what the curvature's change with η adds to the bias of S, through the variance
    pulled: float  # and through each row's pull on its own η
    inflated: Array  # tr(H⁻¹ J) / dispersion by HC3, then the sums of its terms' squares and fourth powers
    unbiased: float  # the same trace by HC2
    influence: Any  # on log S: its total in each unit, or else the rows' sum of squares


def _terms(sandwich: Sandwich, signal: _Signal, covariance: Root) -> _Terms:
    solution, units = sandwich.solution, sandwich.units
    ways = np.column_stack([signal.level, signal.stretch])
    errors = covariance.solve(ways)
    (of_level, between), (_, of_stretch) = ways.T @ errors
    scale = solution.sums.dispersion or 1.0
    directions = np.column_stack([errors, solution.hessian.solve(signal.gradient)])

    def sums(block: Block) -> _Terms:
        local = solution.local(block)
        u, q = _linear_part(local) - signal.centre, solution.hessian.quadratic_form(local)
        score, curvature = times(block.weight, local.gradient), times(block.weight, local.curvature)
        with_level, with_stretch, step = local.jacobian.dot(directions).T
        # The part of each row's error that recalibration removes: its covariance with the whole, and its variance.
        shared, removed = with_level + u * with_stretch, of_level + 2 * u * between + u * u * of_stretch
        influence = (curvature * u * u - score * step) / signal.size - block.masses / block.counts / solution.n
        if units is None:
            influences = block.counts @ np.square(influence)
        else:
            influences = Keyed.of(units.of(block), block.counts * influence)
        third, fourth = _higher(solution, local)
        whole = local.quadratic_form(covariance)
        noise = local.corrected(score, q, -1) ** 2 * q
        variance = whole - 2 * with_level + of_level
        return _Terms(
            variance=block.total(local.curvature * variance),
            skew=-block.total(third * u * (2 * shared - removed)) / 2,
            drift=block.counts @ (curvature * score * q * u),
            curvature_bias=block.total(variance * u * (2 * third + fourth * u / 2) - whole * third * step / 2),
            pulled=block.total(score * q * (local.curvature * (step - 2 * u) - third * u * u)),
            inflated=block.counts @ (noise[:, None] / scale) ** np.array([1, 2, 4]),
            unbiased=block.counts @ (local.corrected(score, q, -0.5) ** 2 * q) / scale,
            influence=influences,
        )

    return solution.data.sum(sums)


def slope_forecast(sandwich: Sandwich, evaluation: Evaluation) -> SlopeForecast:
    """In two passes over the rows."""
    solution = sandwich.solution
    check_predicts_mean(solution.model.loss, "A calibration slope")
    if solution.problem.objective.l1 is not None or solution.problem.objective.l2 is not None:
        raise RiskfitError(
            "A penalty or a smooth shrinks the predictions, so their calibration slope depends on its strength more "
            "than on the rows. Ask this of the same model without it."
        )
    signal, covariance = _signal(solution), sandwich.default_covariance
    terms = _terms(sandwich, signal, covariance.factor)
    error = estimation_error(sandwich, evaluation)
    if not (terms.variance > ROUNDING**2 * signal.size and error.mean > 0):
        raise RiskfitError("The model reproduces every outcome, so there is no noise for it to overfit.")
    deflation = terms.unbiased / terms.inflated[0] if sandwich.units is None else 1.0
    slopes = max(error.df - 1, 1.0)
    noise = deflation * terms.variance / slopes
    along = signal.size * signal.stretch @ covariance.matrix @ signal.stretch
    overfit = deflation * (terms.variance - 2 * along + terms.skew) + terms.drift
    # As a factor, the correction cannot make the signal negative where the expansion is poor.
    wald = (
        signal.size / noise * np.exp(np.clip(-(deflation * terms.curvature_bias + terms.pulled) / signal.size, -1, 1))
    )
    se, df = _uncertainty(terms, error, min(slopes / wald, 1))
    return SlopeForecast(wald - slopes, wald * se, slopes, max(float(2 + overfit / noise), FEWEST_SLOPES), df)


def _uncertainty(terms: _Terms, error: EstimationError, noise_share: float) -> tuple[float, float]:
    """The standard error of the Wald statistic's logarithm, and its degrees of freedom by Welch's rule."""
    # A variance is noisy if a few terms make it up.
    of_signal, signal_df = terms.influence, np.inf
    noise_df = 2 * terms.inflated[1] ** 2 / terms.inflated[2]
    if isinstance(terms.influence, Keyed):
        totals = terms.influence.values
        of_signal, signal_df = len(totals) * np.var(totals, ddof=1), len(totals) - 1
        noise_df = min(noise_df, signal_df / 3)  # squares have about three times the kurtosis
    # A Wald statistic's variance is 4λ + 2p, and its gradient at the estimate gives 4λ + 4p.
    of_signal, of_noise = of_signal * (1 - noise_share / 2), (error.se / error.mean) ** 2
    variance = of_signal + of_noise
    return np.sqrt(variance), variance**2 / (of_signal**2 / signal_df + of_noise**2 / noise_df)
