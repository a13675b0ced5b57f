"""Scores other than the fitted loss, from held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.blocks import Block
from riskfit.errors import RiskfitError, choice, whole
from riskfit.inference.estimates import Estimate, Spread, critical
from riskfit.inference.held_out import HeldOut, paired_moments
from riskfit.inference.pairs import auc, calibration_slope
from riskfit.linalg import Array
from riskfit.losses.base import Loss

METRICS = ("mse", "mae", "r2", "deviance", "brier", "error", "auc", "calibration_slope")
Score = Callable[[Array, Array], Array]  # of (y, η)


def row_score(loss: Loss, metric: Any) -> Score:
    mean, probabilities = loss.link.mean, loss.outcome != "number" and loss.limits is not None
    if metric is None:
        return loss.value
    if not loss.predicts:
        raise RiskfitError("A fit from rf.minimize makes no predictions, so its own loss is its only metric.")
    if callable(metric):
        return lambda y, eta: _own_score(metric, y, mean(eta))
    if metric == "error" and loss.outcome != "number":
        return lambda y, eta: ((mean(eta).argmax(axis=1) if eta.ndim == 2 else eta > 0) != y) * 1.0
    if metric == "brier" and loss.outcome == "classes":
        return lambda y, eta: np.square(loss.evidence(y) - mean(eta)).sum(axis=1)
    if metric == "deviance" and loss.predicts_mean:
        return lambda y, eta: (1 if loss.quadratic else 2) * loss.value(y, eta)
    numeric = loss.outcome == "number" or (loss.outcome == "binary" and probabilities)
    if (metric in ("mse", "r2") and numeric) or (metric == "brier" and probabilities):
        return lambda y, eta: np.square(y - mean(eta))
    if metric == "mae" and numeric:
        return lambda y, eta: np.abs(y - mean(eta))
    raise RiskfitError(
        f"The metric {metric!r} has no meaning under {loss.name} loss. Choose another, or pass a function."
    )


def _own_score(function: Callable[[Array, Array], Any], y: Array, prediction: Array) -> Array:
    values = np.asarray(function(y.copy(), prediction.copy()), dtype=np.float64)
    if values.shape != y.shape or np.isnan(values).any():
        raise RiskfitError("A metric takes arrays (y, prediction), and must return one number for each row.")
    return values


def measure(held: HeldOut, loss: Loss, metric: Any, level: float) -> Estimate:
    metric = metric if metric is None or callable(metric) else choice("metric", metric, METRICS)
    if metric == "auc":
        return auc(held, loss, level)
    if metric == "calibration_slope":
        return calibration_slope(held, loss, level)
    if metric is None:
        return held.moments(loss.value).spread(held.pair_variance, floor=loss.floor).at(level)
    score = row_score(loss, metric)
    own, moments = paired_moments([held], lambda y, etas: np.array([loss.value(y, etas[0]), score(y, etas[0])]))
    # Dependence between leave-out scores is taken to widen any score's interval as it does the loss's.
    inflation = 1 + held.pair_variance / (own.spread().se ** 2 or np.inf)
    spread = moments.spread(inflation=inflation, floor=-np.inf if callable(metric) else 0.0)
    if metric == "r2":
        return _r_squared(held, score, spread, inflation, level)
    if metric == "error" and spread.se < 1e-12:  # no error, or no success, in n rows
        reach = 1 - ((1 - level) / 2) ** (1 / spread.n)
        return Estimate(spread.value, 0.0, max(spread.value - reach, 0.0), min(spread.value + reach, 1.0))
    return spread._replace(ceiling=1.0 if metric == "error" else np.inf).at(level)


def _r_squared(held: HeldOut, score: Score, mse: Spread, inflation: float, level: float) -> Estimate:
    """1 − MSE / variance. The interval is built for the logarithm of that ratio."""
    outcome = held.moments(lambda y, eta: y).mean
    variance = held.moments(lambda y, eta: np.square(y - outcome)).mean
    if not variance > 0:
        raise RiskfitError("R² has no meaning for a constant outcome.")
    variance *= mse.n / (mse.n - 1) if held.pair_variance else 1.0
    ratio = mse.value / variance
    linear = held.moments(lambda y, eta: score(y, eta) / (mse.value or 1.0) - np.square(y - outcome) / variance)
    spread = linear.spread(inflation=inflation)._replace(value=0.0)
    low, high = spread.ends(level)
    return Estimate(1 - ratio, ratio * spread.se, 1 - ratio * np.exp(high), 1 - ratio * np.exp(low))


def calibration_curve(held: HeldOut, loss: Loss, bins: int, level: float) -> pd.DataFrame:
    """Mean outcome against mean held-out prediction, in groups of about equal size."""
    if not loss.predicts_mean or loss.outcome == "classes":
        raise RiskfitError(f"A calibration curve needs a model of one mean, which {loss.name} loss does not give.")

    def columns(block: Block, eta: Array) -> list[Array]:
        unit = block.keys if held.units is None else held.units(block)
        copies = block.counts if held.units is None else np.ones(len(block))
        return [np.column_stack([loss.link.mean(eta), block.y, block.masses, unit, copies])]

    predicted, y, mass, unit, copies = np.concatenate(held.sum(columns)).T
    edges = np.quantile(
        predicted, np.linspace(0, 1, whole("bins", bins, 1, 1000) + 1)[1:-1], weights=mass, method="inverted_cdf"
    )
    frame = pd.DataFrame(
        {
            "bin": np.searchsorted(edges, predicted),
            "unit": unit,
            "n": mass,
            "predicted": mass * predicted,
            "observed": mass * y,
        }
    )
    curve = frame.groupby("bin")[["n", "predicted", "observed"]].sum()
    curve[["predicted", "observed"]] = curve[["predicted", "observed"]].div(curve["n"], axis=0)
    frame["miss"] = mass * (y - curve["observed"].reindex(frame["bin"]).to_numpy()) / np.sqrt(copies)
    misses = frame.groupby(["bin", "unit"])["miss"].sum()
    se = np.sqrt(np.square(misses).groupby("bin").sum()) / curve["n"]
    observed = curve["observed"]
    if loss.outcome == "binary":  # Wilson's interval, at the effective number of rows
        z = critical(level, np.inf)
        size = (observed * (1 - observed) / se**2).where(se > 1e-12, curve["n"])
        middle, reach = (
            observed + z * z / (2 * size),
            z * np.sqrt((observed * (1 - observed)).clip(0) / size + (z / size / 2) ** 2),
        )
        curve["low"], curve["high"] = (middle - reach) / (1 + z * z / size), (middle + reach) / (1 + z * z / size)
    else:
        reach = se * critical(level, np.maximum(misses.groupby("bin").size() - 1, 1))
        curve["low"], curve["high"] = observed - reach, observed + reach
    return curve[["predicted", "observed", "low", "high", "n"]].reset_index(drop=True)
