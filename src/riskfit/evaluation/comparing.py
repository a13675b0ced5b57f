"""Paired differences between models' held-out losses on the same rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from riskfit.data.blocks import Block, sum_together
from riskfit.data.pairing import are_reordered
from riskfit.data.summing import sum_in_order
from riskfit.errors import RiskfitError, number
from riskfit.evaluation.held_out import HeldOut, paired_moments
from riskfit.inference.row_influence import OneStep, overlaid
from riskfit.intervals import Estimate, MeanEstimate, Moments, either_way
from riskfit.learners.regression import Analysis
from riskfit.linalg import Array
from riskfit.losses.base import Loss


def check_comparable(named: Mapping[str, Analysis]) -> None:
    (first_name, first), *others = named.items()
    for name, other in others:
        if cause := _difference(first, other):
            raise RiskfitError(f"{first_name!r} and {name!r} cannot be compared: {cause}")


def _kind(loss: Loss) -> tuple[object, ...]:
    settings = loss.settings()
    return loss.name, {
        key: value for key, value in settings.items() if not (settings.get("learnt") and key in ("theta", "threshold"))
    }


def common_loss(losses: Sequence[Loss]) -> Loss:
    """One scale for models that each learnt a setting: that of the one which found the least noise."""

    def noise(loss: Loss) -> float:
        settings = loss.settings()
        return settings.get("threshold") or -(settings.get("theta") or 0.0)

    return min(losses, key=noise)


def _difference(one: Analysis, other: Analysis) -> str | None:
    losses, counts = [own.solution.model.loss for own in (one, other)], [own.bound.census for own in (one, other)]
    prints = [own.rows.fingerprint for own in (one, other)]

    def differ(rows: slice) -> bool:
        return not (np.abs(prints[0][rows] - prints[1][rows]) <= 1e-10 * prints[0][rows, 1:]).all()

    common = "Pass their formulas and the data to rf.compare, which fits them on their common rows."
    if _kind(losses[0]) != _kind(losses[1]):
        return (
            f"they have different losses, {losses[0].describe()} and {losses[1].describe()}. "
            "Compare a metric from risk(metric=) instead."
        )
    if counts[0].n_rows != counts[1].n_rows:
        return f"they were fitted on different rows, {counts[0].n_rows:,} and {counts[1].n_rows:,} of them. {common}"
    if one.units != other.units or prints[0].shape != prints[1].shape or differ(slice(2, -1)):
        return "they have different clusters or times. Give both the same."
    if (
        counts[0].n_given != counts[1].n_given
        or differ(slice(-1, None))
        or one.solution.data.in_memory != other.solution.data.in_memory
    ):
        return f"they were fitted on different rows, or with different weights. {common}"
    inputs = [name for name in one.bound.design.numeric if name in other.bound.design.numeric]
    heads = [own.bound.rows.source.head for own in (one, other)]
    if are_reordered(heads[0], heads[1], [name for name in inputs if all(name in head for head in heads)]):
        return f"their rows are in another order. {common}"
    if differ(slice(1, 2)) and losses[0].predicts:
        return "their outcomes differ, or their rows are in another order. Model the same outcome, on the same scale."
    return None


def _pair_variance(one: Analysis, other: Analysis) -> float:
    """What the dependence between leave-out losses adds to the variance of a difference."""

    def sums(first: Array, second: Array, counts: Array) -> tuple[Array, ...]:
        own = counts @ np.square(np.vecdot(first, first) - np.vecdot(second, second))
        return (first.T * counts) @ first, (second.T * counts) @ second, (first.T * counts) @ second, own

    def influence(analysis: Analysis, raw: Block) -> Array:
        step = OneStep(analysis.solution, analysis.solution.working(raw))
        return step.local.scores(step.influence(overlaid(step, analysis.rows.refitted)), analysis.solution.inverse.root)

    def on_blocks(*blocks: Block) -> tuple[Array, ...]:
        width = len(one.solution.theta) + len(other.solution.theta)
        pieces = zip(*(block.pieces(width) for block in blocks), strict=True)
        return sum_in_order(
            lambda pair: sums(influence(one, pair[0]), influence(other, pair[1]), pair[0].counts), pieces
        )

    if one.units_out is not None and other.units_out is not None:
        found = sums(one.units_out.influence, other.units_out.influence, np.ones(len(one.units_out.influence)))
    else:
        found = sum_together([one.solution.problem.raw, other.solution.problem.raw], on_blocks)
    first, second, cross = (np.square(gram).sum() for gram in found[:3])
    return max(0.0, float(first + second - 2 * cross - found[3])) / one.solution.n**2


def held_alike(analyses: Sequence[Analysis]) -> list[HeldOut]:
    """If any fit is tuned, all are scored on the same outer folds."""
    units = analyses[0].units
    if any(analysis.tuned for analysis in analyses):
        return [analysis.folded(units, seed=analyses[0].seed) for analysis in analyses]
    return [analysis.one_step(units) for analysis in analyses]


def _differences(held: Sequence[HeldOut], loss: Loss, signs: Sequence[int]) -> list[Moments]:
    return paired_moments(held, lambda y, etas: np.outer(signs, loss.value(y, etas[0]) - loss.value(y, etas[1])))


def difference(
    pair: Sequence[Analysis], held: Sequence[HeldOut], loss: Loss, *, dependent: bool = True
) -> MeanEstimate:
    """The first's risk minus the second's, with a standard error."""
    return _differences(held, loss, [1])[0].estimate(_pair_variance(*pair) if dependent else 0.0).symmetric()


def difference_interval(pair: Sequence[Analysis], held: Sequence[HeldOut], loss: Loss, level: float) -> Estimate:
    """The same with an interval."""
    up, down = _differences(held, loss, [1, -1])
    return either_way(up, down, _pair_variance(*pair), level)


def compare_analyses(named: Mapping[str, Analysis], level: float) -> pd.DataFrame:
    check_comparable(named)
    analyses = list(named.values())
    if not analyses[0].solution.model.loss.predicts:
        raise RiskfitError("Fits from rf.minimize each have a loss of their own, so they cannot be compared.")
    held, loss = held_alike(analyses), common_loss([own.solution.model.loss for own in analyses])
    risks = [own.moments(loss.value).mean for own in held]
    best, *rest = np.argsort(risks, kind="stable")
    each = 1 - (1 - number("level", level, 0, 1)) / len(rest)
    rows = [(risks[best], 0.0, 0.0, 0.0, "best")]
    for at in rest:
        gap = difference_interval([analyses[at], analyses[best]], [held[at], held[best]], loss, each)
        rows.append(
            (risks[at], gap.value, gap.low, gap.high, "worse" if gap.low > 1e-10 * abs(risks[best]) else "cannot tell")
        )
    names = pd.Index([list(named)[at] for at in (best, *rest)], name="model")
    return pd.DataFrame(rows, names, ["risk", "difference", "low", "high", "verdict"])
