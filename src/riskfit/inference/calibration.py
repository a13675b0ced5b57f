"""Whether held-out predictions can be taken at face value: the calibration slope and curve.

An offset is known, not predicted, so it earns no credit. Under a log link, both are therefore of the rate.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, ndtr

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.errors import NoOptimumError, RiskfitError, whole
from riskfit.inference.estimates import Estimate, Moments, Spread, critical
from riskfit.inference.held_out import HeldOut
from riskfit.inference.scored import ROUNDING, Scored, check_predicts_mean, exposures, gather, jackknife
from riskfit.linalg import LEVERAGE_ONE, Array
from riskfit.losses.base import Loss
from riskfit.objective.local import Local
from riskfit.objective.model import Model
from riskfit.objective.sums import Objective
from riskfit.solvers.newton import newton
from riskfit.solvers.runs import run_alone

# Rows with the same inputs stay in one bin if they fill this share of it. Their held-out predictions differ only
# through their own outcomes, so a cut among them would sort them by outcome.
LARGE_TIE = 0.25


def calibration_slope(held: HeldOut, loss: Loss, level: float) -> Estimate:
    """The slope of the outcome on η under the model's own loss, with the jackknife's variance."""
    check_predicts_mean(loss, "A calibration slope")
    rows = gather(held)
    centre = np.average(rows.levelled, weights=rows.mass)
    scale = np.sqrt(np.average(np.square(rows.levelled - centre), weights=rows.mass))
    slope, local = _recalibrate(loss, rows, centre, scale)
    score, bend = rows.mass * local.slope, rows.mass * local.bend
    u = rows.levelled - np.average(rows.levelled, weights=bend)
    weight, signal = bend.sum(), bend @ np.square(u)
    # With u centred the Hessian is diagonal, and these are each unit's score and Hessian once it is whitened.
    design = np.column_stack([np.full(len(u), weight**-0.5), u * signal**-0.5])
    scores, copies = rows.by_unit(design * score[:, None])
    hessians, _ = rows.by_unit(design[:, :, None] * design[:, None] * bend[:, None, None])
    rest = np.eye(2) - hessians
    if np.linalg.det(rest).min() < LEVERAGE_ONE:  # the slope rests on one row or cluster
        return Estimate(slope)
    steps = np.linalg.solve(rest, scores[:, :, None])[:, 1, 0] * np.sqrt((1 - 1 / copies.sum()) / signal)
    variance, df = jackknife(steps, hessians[:, 1, 1], copies)
    se = np.sqrt(variance + rows.pair_variance(score) / signal**2)
    reach = critical(level, df) * se
    return Estimate(slope, se, slope - reach, slope + reach)


def _recalibrate(loss: Loss, rows: Scored, centre: float, scale: float) -> tuple[float, Local]:
    refusal = "The calibration slope has no finite value: the predictions are constant, or never wrong."
    if not scale > 0:
        raise RiskfitError(refusal)
    design = DenseMatrix((rows.levelled[:, None] - centre) / scale, True)
    block = Block(design, rows.y, np.arange(len(rows.y)), rows.mass, offset=rows.offset + centre)
    objective = Objective(Model(loss), Dataset.of(block, 65_536), rows.mass.sum(), 2)
    # One wild prediction can make the predictions as they stand a worse start than a constant.
    starts = [np.array([0.0, scale]), np.zeros(2)]
    start = min(starts, key=lambda theta: block.total(loss.value(rows.y, objective.model.eta(block, theta))))
    try:
        theta = run_alone(objective, newton(objective, start, tolerance=1e-12))[0]
    except NoOptimumError:
        raise RiskfitError(refusal) from None
    return theta[1] / scale, objective.model.local(block, theta)


def calibration_curve(held: HeldOut, loss: Loss, bins: int, level: float) -> pd.DataFrame:
    """Mean outcome against mean held-out prediction, in groups of about equal size."""
    check_predicts_mean(loss, "A calibration curve")
    rows = gather(held, sample=False)
    exposure, known = exposures(loss, rows.offset), rows.offset if loss.link.name == "identity" else 0.0
    observed, predicted = (rows.y - known) / exposure, (loss.link.mean(rows.eta) - known) / exposure
    weight, place = rows.mass * exposure, _bins(rows, whole("bins", bins, 1, 1000))
    positive = observed.min() >= 0 and observed.max() > 0
    # What one more event adds to a total: 1 for rare events, and more for amounts or for counts that come in bursts.
    event = (rows.mass @ np.square(rows.y)) / (rows.mass @ rows.y) if positive else 1.0
    bunching = _design_effect(rows, weight * (observed - predicted))
    curve = []
    for inside in np.split(np.argsort(place, kind="stable"), np.cumsum(np.bincount(place))[:-1]):
        own, copies = weight[inside], rows.copies[inside]
        spread = _mean(observed[inside], own, copies, None if rows.unit is None else rows.unit[inside])
        # How much one row moves the bin's mean for each unit of its outcome, allowing for weights and clusters.
        reach = bunching * (np.square(rows.mass[inside]) / copies) @ exposure[inside] / own.sum() ** 2
        if loss.outcome == "binary":
            ends = _share_ends(spread, 1 / reach, level)
        elif positive or loss.link.name == "log":
            ends = _amount_ends(spread, event * reach, level)
        else:
            ends = spread.ends(level)
        curve.append([np.average(predicted[inside], weights=own), spread.value, *ends, rows.mass[inside].sum()])
    return pd.DataFrame(curve, columns=["predicted", "observed", "low", "high", "n"], dtype=float)


def _distinct(values: Array) -> Array:
    """Codes from 0 in the order of the values, the same for those that differ by rounding."""
    order = np.argsort(values)
    codes = np.empty(len(values), int)
    codes[order] = np.cumsum(np.diff(values[order], prepend=values.min()) > ROUNDING * np.abs(values[order]))
    return codes


def _bins(rows: Scored, count: int) -> Array:
    """Codes from 0. A run of equal predictions goes to the bin that holds its middle."""
    alike = _distinct(rows.fitted)
    masses = np.bincount(alike, rows.mass)
    shared = np.bincount(alike, rows.mass * rows.levelled) / masses
    codes = _distinct(np.where(masses[alike] >= LARGE_TIE * masses.sum() / count, shared[alike], rows.levelled))
    masses = np.bincount(codes, rows.mass)
    middles = (np.cumsum(masses) - masses / 2) / masses.sum()
    return np.unique(np.floor(middles * count), return_inverse=True)[1][codes]


def _design_effect(rows: Scored, misses: Array) -> float:
    """How many times clusters or blocks of time multiply the variance of a total; at least 1."""
    misses = misses - rows.mass * misses.sum() / rows.mass.sum()
    totals, copies = rows.by_unit(misses)
    return max(float(copies @ np.square(totals) / (np.square(misses) @ (1 / rows.copies) or np.inf)), 1.0)


def _mean(values: Array, weight: Array, copies: Array, unit: Array | None) -> Spread:
    if unit is not None:
        codes = np.unique(unit, return_inverse=True)[1]
        masses = np.bincount(codes, weight)
        values, weight, copies = np.bincount(codes, weight * values) / masses, masses, np.ones(len(masses))
    mean, shares = float(np.average(values, weights=weight)), weight / copies / weight.sum()
    if copies.sum() < 2:
        return Spread(mean)
    variance, _ = jackknife(shares * (values - mean) / (1 - shares), shares, copies)
    spread = Moments.of(values, shares * copies.sum(), copies).spread()
    se = np.sqrt(variance * (1 - 1 / copies.sum())) if np.ptp(values) else 0.0
    return Spread(mean, se, spread.skewness, spread.kurtosis, max(1 / (copies @ np.square(shares)), 2.0))


def _share_ends(spread: Spread, rows: float, level: float) -> tuple[float, float]:
    """Wilson's interval, at the effective number of rows."""
    share = spread.value
    if spread.se == 0:
        size, t = rows, critical(level, np.inf)
    else:
        size, t = share * (1 - share) / spread.se**2, critical(level, spread.n - 1)
    middle, reach = share + t * t / (2 * size), t * np.sqrt(share * (1 - share) / size + (t / size / 2) ** 2)
    low, high = np.clip(np.array([middle - reach, middle + reach]) / (1 + t * t / size), 0, 1)
    return np.minimum(low, share), np.maximum(high, share)


def _amount_ends(spread: Spread, event: float, level: float) -> tuple[float, float]:
    """Fay and Feuer's gamma interval, exact for a Poisson count. Skewed outcomes can carry the high end further."""
    if spread.value == 0:
        return 0.0, -event * np.log((1 - level) / 2)
    if spread.se == 0:
        return spread.value, spread.value
    shape, tail = (spread.value / spread.se) ** 2, ndtr(-critical(level, spread.n - 1))
    low, high = gammaincinv([shape, shape + 1], [tail, 1 - tail]) * spread.value / shape
    return low, np.maximum(high, spread.ends(level)[1])
