"""The risk with fewer rows, from refits on subsamples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, ByRow, View
from riskfit.data.progress import track
from riskfit.data.units import Units
from riskfit.errors import RiskfitError
from riskfit.evaluation.evaluation import Evaluation
from riskfit.intervals import MeanEstimate, critical
from riskfit.linalg import Array

SUBSAMPLES = 40  # trades the noise in their mean against the time for refits
SEARCH_SUBSAMPLES = 10  # each of which repeats a whole search
MOST_SCORED = 20_000  # rows that each refit is scored on, for the same trade
FITTED_SHARE = 1 / 8  # of the subsamples, below which the model is taken to have no fit at that size


def subsampled(evaluation: Evaluation, size: int, risk: MeanEstimate, level: float) -> tuple[float, float, float]:
    """Today's risk, plus how much worse refits on subsamples do on rows that they left; and its interval."""
    learner, rows, units = evaluation.learner, evaluation.learner.rows, evaluation.units
    rows.data.check_in_memory(f"The risk with {size:,} rows needs subsamples, and so the data in memory.")
    share = max(MOST_SCORED, 2 * size) / rows.n_rows if units is None else 1.0
    pool = rows.data.sample(share).gather()
    places, held = evaluation.by_row.find(pool)
    draws = list(_windows(units, pool, size) if units is not None and units.in_time else _draws(evaluation, pool, size))
    gaps = []
    for drawn, left in track(draws, "Subsampling"):
        try:
            predictor = learner.fit(_view(pool, drawn))
        except RiskfitError:
            continue
        # A search may choose a model that reads other columns.
        own = pool if predictor.data is rows.data else predictor.data.sample(share).gather()
        losses = learner.loss.value(own.y, predictor.eta(own))
        gaps.append(np.average(losses[places] - held[:, 0], weights=(pool.masses * left)[places]))
    now = risk.at(level)
    if not gaps or len(gaps) < FITTED_SHARE * len(draws):
        return np.inf, now.low, np.inf
    if len(gaps) > 1:
        reach = critical(level, len(gaps) - 1) * np.std(gaps, ddof=1) / np.sqrt(len(gaps))
    else:
        reach = abs(gaps[0])
    value = max(now.value + float(np.mean(gaps)), risk.floor)
    growth = value / now.value if now.value > 0 and risk.floor == 0 else 1.0
    low = value - np.hypot(growth * (now.value - now.low), reach)
    high = value + np.hypot(growth * (now.high - now.value), reach)
    return value, max(low, risk.floor), high


def _view(pool: Block, drawn: Array) -> View:
    chosen = ByRow.of(pool.keys[drawn > 0], drawn[drawn > 0] * 1.0)

    def view(block: Block) -> Block:
        rows, count = chosen.find(block)
        return replace(block.rows(rows), count=count)

    return view


def _draws(evaluation: Evaluation, pool: Block, size: int) -> Iterator[tuple[Array, Array]]:
    """For random rows or clusters: each row's count in the subsample, and the share of it that is scored."""
    rng = np.random.default_rng(evaluation.seed)
    units = evaluation.units
    whole = np.ceil(pool.counts).astype(np.int64)
    for _ in range(SUBSAMPLES if evaluation.learner.has_shortcut else SEARCH_SUBSAMPLES):
        if units is None:
            drawn = np.minimum(
                rng.multivariate_hypergeometric(whole, min(size, whole.sum() - 1), method="marginals"), pool.counts
            )
        else:
            kept = np.clip(round(units.count * size / evaluation.learner.rows.n), 1, units.count - 1)
            drawn = pool.counts * (rng.permutation(units.count) < kept)[units.of(pool)]
        yield drawn, 1 - drawn / pool.counts


def _windows(units: Units, pool: Block, size: int) -> Iterator[tuple[Array, Array]]:
    """The same in time: the latest rows before each scored block that has enough of them, or before the last."""
    blocks, times = units.of(pool), np.asarray(pool.time)
    for block in np.flatnonzero(units.scored):
        before = pool.counts * (blocks < block)
        if before.sum() >= size or block == units.count - 1:
            from_time_on = np.cumsum(np.bincount(times, before)[::-1])[::-1]
            yield before * (times >= max(np.count_nonzero(from_time_on >= size) - 1, 0)), 1.0 * (blocks == block)
