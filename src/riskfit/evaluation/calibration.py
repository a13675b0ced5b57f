"""Whether held-out predictions can be taken at face value: the calibration slope and curve.

An offset is known, not predicted, so it earns no credit. Under a log link, both are therefore of the rate.
"""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, ndtr

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.errors import NoOptimumError, RiskfitError, whole
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.scored import ROUNDING, Scored, check_predicts_mean, exposures, gather, jackknife
from riskfit.intervals import Estimate, critical
from riskfit.linalg import LEVERAGE_ONE, Array
from riskfit.losses.base import Loss
from riskfit.solvers.local import Local
from riskfit.solvers.model import Model
from riskfit.solvers.newton import newton
from riskfit.solvers.objective import Objective
from riskfit.solvers.runs import run_alone

# Rows with the same inputs stay in one bin if they fill this share of it. Their held-out predictions differ only
# through their own outcomes, so a cut among them would sort them by outcome.
LARGE_TIE = 0.25
MOST_BINS = 1000  # a bound for the argument's check, far beyond what a plot can show
BLOCK_ROWS = 65_536  # taken at once in the recalibration, which bounds its temporary arrays
TOLERANCE = 1e-12  # tight, since a fit of two coefficients is cheap


def calibration_slope(held: HeldOut, loss: Loss, level: float) -> Estimate:
    """The slope of the outcome on η under the model's own loss, with the jackknife's variance."""
    check_predicts_mean(loss, "A calibration slope")
    rows = gather(held)
    centre = np.average(rows.levelled, weights=rows.mass)
    scale = np.sqrt(np.average(np.square(rows.levelled - centre), weights=rows.mass))
    slope, local = _recalibrate(loss, rows, centre, scale)
    score, curvature = rows.mass * local.gradient, rows.mass * local.curvature
    u = rows.levelled - np.average(rows.levelled, weights=curvature)
    weight, signal = curvature.sum(), curvature @ np.square(u)
    # With u centred the Hessian is diagonal, and these are each unit's score and Hessian once it is whitened.
    design = np.column_stack([np.full(len(u), weight**-0.5), u * signal**-0.5])
    scores, copies = rows.by_unit(design * score[:, None])
    hessians, _ = rows.by_unit(design[:, :, None] * design[:, None] * curvature[:, None, None])
    rest = np.eye(2) - hessians
    if np.linalg.det(rest).min() < LEVERAGE_ONE:  # the slope rests on one row or cluster
        return Estimate(slope)
    steps = np.linalg.solve(rest, scores[:, :, None])[:, 1, 0] * np.sqrt((1 - 1 / copies.sum()) / signal)
    variance, df = jackknife(steps, hessians[:, 1, 1], copies)
    se = np.sqrt(variance + rows.pair_variance(loss, score) / signal**2)
    reach = critical(level, df) * se
    return Estimate(slope, se, slope - reach, slope + reach)


def _recalibrate(loss: Loss, rows: Scored, centre: float, scale: float) -> tuple[float, Local]:
    refusal = "The calibration slope has no finite value: the predictions are constant, or never wrong."
    if not scale > 0:
        raise RiskfitError(refusal)
    design = DenseMatrix((rows.levelled[:, None] - centre) / scale, True)
    block = Block(design, rows.y, np.arange(len(rows.y)), rows.mass, offset=rows.offset + centre)
    objective = Objective(Model(loss), Dataset.of(block, BLOCK_ROWS), rows.mass.sum(), 2)
    # One extreme prediction can make the predictions as they stand a worse start than a constant.
    starts = [np.array([0.0, scale]), np.zeros(2)]
    start = min(starts, key=lambda theta: block.total(loss.value(rows.y, objective.model.eta(block, theta))))
    try:
        theta = run_alone(objective, newton(objective, start, tolerance=TOLERANCE))[0]
    except NoOptimumError:
        raise RiskfitError(refusal) from None
    return theta[1] / scale, objective.model.local(block, theta)


def calibration_curve(held: HeldOut, loss: Loss, bins: int, level: float) -> pd.DataFrame:
    """Mean outcome against mean held-out prediction, in groups of about equal size."""
    check_predicts_mean(loss, "A calibration curve")
    rows = gather(held, sample=False)
    exposure = exposures(loss, rows.offset)
    known = rows.offset if loss.link.has_units else 0.0
    observed, predicted = (rows.y - known) / exposure, (loss.link.mean(rows.eta) - known) / exposure
    weight = rows.mass * exposure
    place = _bins(rows, whole("bins", bins, 1, MOST_BINS))
    positive = observed.min() >= 0 and observed.max() > 0
    # What one more event adds to a total: 1 for rare events, and more for amounts or for counts that come in bursts.
    event = (rows.mass @ np.square(rows.y)) / (rows.mass @ rows.y) if positive else 1.0
    design_effect = _design_effect(rows, weight * (observed - predicted))
    groups = np.split(np.argsort(place, kind="stable"), np.cumsum(np.bincount(place))[:-1])
    means = [
        _mean(observed[at], weight[at], rows.copies[at], None if rows.unit is None else rows.unit[at]) for at in groups
    ]
    curve = pd.DataFrame({"predicted": np.bincount(place, weight * predicted) / np.bincount(place, weight)})
    # How much one row moves a bin's mean for each unit of its outcome, allowing for weights and clusters.
    reaches = design_effect * np.bincount(place, rows.mass * weight / rows.copies) / np.bincount(place, weight) ** 2
    if loss.outcome.is_binary:
        ends = [_share_ends(mean, 1 / reach, level) for mean, reach in zip(means, reaches, strict=True)]
    elif positive or loss.link.multiplies:
        means = _with_pooled_jumps(means, curve["predicted"].to_numpy())
        ends = [_amount_ends(mean, event * reach, level) for mean, reach in zip(means, reaches, strict=True)]
    else:
        ends = [_number_ends(mean, level) for mean in means]
    low, high = np.array(ends, float).T
    return curve.assign(observed=[mean.value for mean in means], low=low, high=high, n=np.bincount(place, rows.mass))


def _distinct(values: Array) -> Array:
    """Codes from 0 in the order of the values, the same for those that differ by rounding."""
    order = np.argsort(values)
    codes = np.empty(len(values), int)
    codes[order] = np.cumsum(np.diff(values[order], prepend=values.min()) > ROUNDING * np.abs(values).mean())
    return codes


def _ranking(rows: Scored) -> Array:
    """Held-out η, with every fit brought to the same stretch as well as the same level.

    Neither changes how a fit ranks the rows, but each would let a row's own outcome move it to another bin.
    """
    if not rows.left.size or not rows.levelled.any():
        return rows.levelled
    u = rows.fitted - np.average(rows.fitted, weights=rows.mass)
    stretch = (rows.mass * u) @ rows.left / (rows.mass @ np.square(u) or np.inf)
    return rows.levelled - u * (rows.right @ stretch)


def _bins(rows: Scored, count: int) -> Array:
    """Codes from 0. A run of equal predictions goes to the bin that holds its middle."""
    alike, score = _distinct(rows.fitted), _ranking(rows)
    masses = np.bincount(alike, rows.mass)
    shared = np.bincount(alike, rows.mass * score) / masses
    codes = _distinct(np.where(masses[alike] >= LARGE_TIE * masses.sum() / count, shared[alike], score))
    masses = np.bincount(codes, rows.mass)
    middles = (np.cumsum(masses) - masses / 2) / masses.sum()
    return np.unique(np.floor(middles * count), return_inverse=True)[1][codes]


def _design_effect(rows: Scored, misses: Array) -> float:
    """How many times clusters or blocks of time multiply the variance of a total; at least 1."""
    misses = misses - rows.mass * misses.sum() / rows.mass.sum()
    totals, copies = rows.by_unit(misses)
    return max(float(copies @ np.square(totals) / (np.square(misses) @ (1 / rows.copies) or np.inf)), 1.0)


class _Mean(NamedTuple):
    value: float
    se: float = nan  # if one row or cluster is all that there is
    df: float = nan
    jump: float = 0.0  # how far one more of the units that make up the variance would move it, on average


def _mean(values: Array, weight: Array, copies: Array, unit: Array | None) -> _Mean:
    if unit is not None:
        codes = np.unique(unit, return_inverse=True)[1]
        masses = np.bincount(codes, weight)
        values, weight, copies = np.bincount(codes, weight * values) / masses, masses, np.ones(len(masses))
    mean, shares = float(np.average(values, weights=weight)), weight / copies / weight.sum()
    if not np.ptp(values) and (copies.sum() >= 2 or mean == 0):
        return _Mean(values[0], 0.0, 1.0)
    if copies.sum() < 2:
        return _Mean(mean)
    steps = shares * (values - mean) / (1 - shares) * np.sqrt(1 - 1 / copies.sum())
    variance, df = copies @ np.square(steps), max(1 / (copies @ np.square(shares)) - 1, 1.0)
    return _Mean(mean, np.sqrt(variance), df, copies @ steps**3 / variance)


def _with_pooled_jumps(means: list[_Mean], predicted: Array) -> list[_Mean]:
    """A bin seldom holds its own rare, large outcomes. The other bins show them, scaled down if they predict more."""
    variances, jumps = np.nan_to_num([[mean.se**2, mean.jump] for mean in means]).T
    sizes = np.maximum(predicted, np.abs(predicted).max() * ROUNDING)
    scales = np.minimum(sizes[:, None] / sizes, 1.0)
    pooled = scales**3 @ (variances * jumps) / np.maximum(scales**2 @ variances, 1e-300)
    return [mean._replace(jump=max(mean.jump, jump)) for mean, jump in zip(means, pooled, strict=True)]


def _number_ends(mean: _Mean, level: float) -> tuple[float, float]:
    """Student's interval, stretched on the side of any skew."""
    reach = critical(level, mean.df) * mean.se
    return mean.value - reach + min(mean.jump, 0), mean.value + reach + max(mean.jump, 0)


def _share_ends(found: _Mean, rows: float, level: float) -> tuple[float, float]:
    """Wilson's interval, at the effective number of rows."""
    share = found.value
    if found.se == 0:
        size, t = rows, critical(level, np.inf)
    else:
        size, t = share * (1 - share) / found.se**2, critical(level, found.df)
    middle, reach = share + t * t / (2 * size), t * np.sqrt(share * (1 - share) / size + (t / size / 2) ** 2)
    low, high = np.clip(np.array([middle - reach, middle + reach]) / (1 + t * t / size), 0, 1)
    return np.minimum(low, share), np.maximum(high, share)


def _amount_ends(found: _Mean, event: float, level: float) -> tuple[float, float]:
    """Fay and Feuer's gamma interval, which is exact for a Poisson count: the high end allows for one more event."""
    mean, variance = found.value, found.se**2
    if mean == 0:
        return 0.0, -event * np.log((1 - level) / 2)
    if variance == 0:
        return mean, mean
    # With skewed outcomes that event is as large as those that make up the variance.
    event = max(variance / mean, found.jump)
    tail = ndtr(-critical(level, found.df))
    means, variances = np.array([mean, mean + event]), np.array([variance, variance + event**2])
    low, high = gammaincinv(means**2 / variances, [tail, 1 - tail]) * variances / means
    return low, high
