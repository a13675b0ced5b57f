"""Scores other than the fitted loss, from held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.errors import RiskfitError, choice
from riskfit.evaluation.auc import auc
from riskfit.evaluation.calibration import calibration_slope
from riskfit.evaluation.held_out import HeldOut, Predictor, paired_moments
from riskfit.evaluation.scored import exposures, offsets
from riskfit.intervals import Estimate
from riskfit.linalg import Array
from riskfit.losses.base import Loss, RowMetric

METRICS = ("mse", "mae", "r2", "deviance", "brier", "error", "auc", "calibration_slope")


def _row_metric(loss: Loss, metric: Any) -> RowMetric:
    """For a metric that is a mean over the rows. R² is made of the squared errors."""
    if not loss.predicts:
        raise RiskfitError("A fit from rf.minimize makes no predictions, so its own loss is its only metric.")
    if callable(metric):
        return RowMetric(lambda y, eta: _own_score(metric, y, loss.link.mean(eta)))
    found = loss.row_metrics().get("mse" if metric == "r2" else metric)
    if found is None:
        raise RiskfitError(
            f"The metric {metric!r} has no meaning under {loss.name} loss. Choose another, or pass a function."
        )
    return found


def _own_score(function: Callable[[Array, Array], Any], y: Array, prediction: Array) -> Array:
    values = np.asarray(function(y.copy(), prediction.copy()), dtype=np.float64)
    if values.shape != y.shape or np.isnan(values).any():
        raise RiskfitError("A metric takes arrays (y, prediction), and must return one number for each row.")
    return values


def measure(held: HeldOut, loss: Loss, metric: Any, level: float) -> Estimate:
    """A metric of the held-out predictions, with its interval. Without one, the loss itself."""
    if metric is not None and not callable(metric):
        metric = choice("metric", metric, dict.fromkeys([*METRICS, *loss.row_metrics()]))
    if metric == "auc":
        return auc(held, loss, level)
    if metric == "calibration_slope":
        return calibration_slope(held, loss, level)
    if metric is None:
        return held.moments(loss.value).estimate(held.pair_variance, floor=loss.floor).at(level)
    score, ceiling = _row_metric(loss, metric)
    if metric == "r2":
        return _r_squared(held, loss, level)
    own, moments = paired_moments([held], lambda y, etas: np.array([loss.value(y, etas[0]), score(y, etas[0])]))
    # Dependence between leave-out scores is taken to widen any score's interval as it does the loss's.
    inflation = 1 + held.pair_variance / (own.estimate().se ** 2 or np.inf)
    estimate = moments.estimate(inflation=inflation, floor=-np.inf if callable(metric) else 0.0)
    # Equal scores, on a scale that is not known.
    if not estimate.se and callable(metric) and estimate.value not in (0, 1):
        return Estimate(estimate.value)
    if (metric == "error" or callable(metric)) and not estimate.se:  # no error, or no success, in n rows
        reach = 1 - ((1 - level) / 2) ** (1 / estimate.n)
        return Estimate(estimate.value, 0.0, max(estimate.value - reach, 0.0), min(estimate.value + reach, 1.0))
    return estimate._replace(ceiling=ceiling).at(level)


def _with_offsets(held: HeldOut) -> HeldOut:
    """The same rows, with two columns for η: itself, and its offset."""

    def widened(piece: Predictor) -> Predictor:
        return piece._replace(eta=lambda block: np.column_stack([piece.eta(block), offsets(block)]))

    return replace(held, pieces=[widened(piece) for piece in held.pieces])


def _constant(held: HeldOut, loss: Loss) -> float:
    """The intercept with which the offset alone predicts the outcomes' total."""
    from scipy.optimize import brentq

    def totals(block: Block, _: Array) -> Array:
        offset = offsets(block)
        return block.total(np.column_stack([block.y, offset, np.abs(offset), exposures(loss, offset)]))

    outcome, offset, any_offset, exposure = held.sum(totals)
    if loss.link.has_units:
        return (outcome - offset) / exposure
    plain = float(loss.link.of(outcome / exposure))
    if loss.link.multiplies or not any_offset or not np.isfinite(plain):
        return plain
    offset, mass = map(np.concatenate, held.sum(lambda block, _: ([offsets(block)], [block.masses])))
    ends = plain - offset.max() - 1, plain - offset.min() + 1
    return brentq(lambda intercept: mass @ loss.link.mean(offset + intercept) - outcome, *ends)


def _r_squared(held: HeldOut, loss: Loss, level: float) -> Estimate:
    """1 − MSE / that of a constant with the same offset. The interval is built for the logarithm of that ratio."""
    intercept, widened = _constant(held, loss), _with_offsets(held)

    def scores(y: Array, columns: Array) -> Array:
        """Under a log link, an error in the rate, squared and weighted by exposure, is (y − mean)² / exposure."""
        eta, offset = columns.T
        exposure, plain = exposures(loss, offset), y - loss.link.mean(offset + intercept)
        squares = np.square([y - loss.link.mean(eta), plain]) / exposure
        return np.array([*squares, plain, exposure, loss.value(y, eta)])

    model, constant, residual, exposure, own = paired_moments([widened], lambda y, etas: scores(y, etas[0]))
    if not constant.mean > 0:
        raise RiskfitError("R² has no meaning for a constant outcome.")
    # If the model's rows were left out, so are the constant's: it then errs by the variance of a mean as well.
    variance = constant.mean + (residual.estimate().se ** 2 / exposure.mean if held.pair_variance else 0.0)
    ratio, mse = model.mean / variance, model.mean or 1.0
    linear = widened.moments(lambda y, columns: np.array([1 / mse, -1 / constant.mean]) @ scores(y, columns)[:2])
    # The two errors mostly cancel in the ratio. What dependence adds to the model's own does not.
    dependence = held.pair_variance * (model.estimate().se / mse / (own.estimate().se or np.inf)) ** 2
    # An outcome too rare to have been seen would add alike to both errors, and so draw their ratio towards 1.
    errors, share = model.estimate(), max(1 - ratio, 0.0) / mse
    estimate = linear.estimate(dependence)._replace(
        value=0.0, tail_index=errors.tail_index, tail_scale=errors.tail_scale * share
    )
    low, high = estimate.ends(level)
    return Estimate(1 - ratio, ratio * estimate.se, 1 - ratio * np.exp(high), 1 - ratio * np.exp(low))
