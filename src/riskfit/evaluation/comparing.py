"""Paired differences between learners' held-out losses on the same rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from riskfit.data.blocks import Block, sum_together
from riskfit.data.pairing import are_reordered
from riskfit.data.summing import sum_in_order
from riskfit.errors import RiskfitError, number
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.held_out import HeldOut, paired_moments
from riskfit.evaluation.learner import Learner
from riskfit.intervals import Estimate, MeanEstimate, Moments, either_way
from riskfit.linalg import Array
from riskfit.losses.base import Loss

SAME_SUM = 1e-10  # the share by which a sum over the same rows, or the risk of the same model, may differ by rounding


def check_comparable(named: Mapping[str, Learner]) -> None:
    """Refuse learners that do not have the same loss and the same rows."""
    (first_name, first), *others = named.items()
    for name, other in others:
        if cause := _difference(first, other):
            raise RiskfitError(f"{first_name!r} and {name!r} cannot be compared: {cause}")


def common_loss(losses: Sequence[Loss]) -> Loss:
    """One scale for models that each learnt a setting: that of the one which found the least noise."""
    return min(losses, key=lambda loss: loss.learnt_noise)


def _difference(one: Learner, other: Learner) -> str | None:
    ours, theirs = one.rows, other.rows

    def differ(sums: slice) -> bool:
        gaps = np.abs(ours.fingerprint[sums] - theirs.fingerprint[sums])
        return not (gaps <= SAME_SUM * ours.fingerprint[sums, 1:]).all()

    common = "Pass their formulas and the data to rf.compare, which fits them on their common rows."
    if one.loss.name != other.loss.name or one.loss.unlearnt().settings() != other.loss.unlearnt().settings():
        return (
            f"they have different losses, {one.loss.describe()} and {other.loss.describe()}. "
            "Compare a metric from risk(metric=) instead."
        )
    if ours.n_rows != theirs.n_rows:
        return f"they were fitted on different rows, {ours.n_rows:,} and {theirs.n_rows:,} of them. {common}"
    if ours.units != theirs.units or ours.fingerprint.shape != theirs.fingerprint.shape or differ(slice(1, -1)):
        return "they have different clusters or times. Give both the same."
    if ours.n_given != theirs.n_given or differ(slice(-1, None)) or not ours.data.pairs_with(theirs.data):
        return f"they were fitted on different rows, or with different weights. {common}"
    if are_reordered(ours.table, theirs.table, [name for name in ours.inputs if name in theirs.inputs]):
        return f"their rows are in another order. {common}"
    if differ(slice(1)) and one.loss.predicts:
        return "their outcomes differ, or their rows are in another order. Model the same outcome, on the same scale."
    return None


def _pair_variance(one: Learner, other: Learner) -> float:
    """What the dependence between leave-out losses adds to the variance of a difference."""
    ours, theirs = one.dependence(one.rows.units), other.dependence(one.rows.units)
    if ours is None or theirs is None:
        return 0.0

    def sums(first: Array, second: Array, counts: Array) -> tuple[Array, ...]:
        own = counts @ np.square(np.vecdot(first, first) - np.vecdot(second, second))
        return (first.T * counts) @ first, (second.T * counts) @ second, (first.T * counts) @ second, own

    def on_pieces(pair: tuple[Block, Block]) -> tuple[Array, ...]:
        return sums(ours.of_rows(pair[0]), theirs.of_rows(pair[1]), pair[0].counts)

    def on_blocks(*blocks: Block) -> tuple[Array, ...]:
        width = ours.width + theirs.width
        return sum_in_order(on_pieces, zip(blocks[0].pieces(width), blocks[1].pieces(width), strict=True))

    if ours.of_units is not None and theirs.of_units is not None:
        found = sums(ours.of_units, theirs.of_units, np.ones(len(ours.of_units)))
    else:
        found = sum_together([one.rows.data, other.rows.data], on_blocks)
    first, second, cross = (np.square(gram).sum() for gram in found[:3])
    return max(0.0, float(first + second - 2 * cross - found[3])) / one.rows.n**2


def held_alike(evaluations: Sequence[Evaluation]) -> list[HeldOut]:
    """If any learner has no shortcut, all are scored on the same folds."""
    first = evaluations[0]
    if all(own.learner.has_shortcut for own in evaluations):
        return [own.held_out(first.units) for own in evaluations]
    return [own.folded(first.units, seed=first.seed) for own in evaluations]


def _differences(held: Sequence[HeldOut], loss: Loss, signs: Sequence[int]) -> list[Moments]:
    return paired_moments(held, lambda y, etas: np.outer(signs, loss.value(y, etas[0]) - loss.value(y, etas[1])))


def difference(pair: Sequence[Learner] | None, held: Sequence[HeldOut], loss: Loss) -> MeanEstimate:
    """The first's risk minus the second's, with a standard error. Without the `pair`, rows count as independent."""
    return _differences(held, loss, [1])[0].estimate(0.0 if pair is None else _pair_variance(*pair)).symmetric()


def difference_interval(pair: Sequence[Learner], held: Sequence[HeldOut], loss: Loss, level: float) -> Estimate:
    """The same with an interval."""
    up, down = _differences(held, loss, [1, -1])
    return either_way(up, down, _pair_variance(*pair), level)


def comparison_table(named: Mapping[str, Evaluation], level: float) -> pd.DataFrame:
    """Best first: each risk, its difference from the best, and a verdict."""
    check_comparable({name: own.learner for name, own in named.items()})
    learners = [own.learner for own in named.values()]
    if not learners[0].loss.predicts:
        raise RiskfitError("Fits from rf.minimize each have a loss of their own, so they cannot be compared.")
    held = held_alike(list(named.values()))
    loss = common_loss([own.loss for own in learners])
    risks = [own.moments(loss.value).mean for own in held]
    best, *rest = np.argsort(risks, kind="stable")
    each = 1 - (1 - number("level", level, 0, 1)) / len(rest)
    rows = [(risks[best], 0.0, 0.0, 0.0, "best")]
    for at in rest:
        gap = difference_interval([learners[at], learners[best]], [held[at], held[best]], loss, each)
        verdict = "worse" if gap.low > SAME_SUM * abs(risks[best]) else "cannot tell"
        rows.append((risks[at], gap.value, gap.low, gap.high, verdict))
    names = pd.Index([list(named)[at] for at in (best, *rest)], name="model")
    return pd.DataFrame(rows, names, ["risk", "difference", "low", "high", "verdict"])
