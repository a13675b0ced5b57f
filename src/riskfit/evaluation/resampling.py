"""Risk by refitting: folds, and Harrell's bootstrap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, ByRow, Dataset, View, uniform
from riskfit.data.progress import track
from riskfit.data.units import Units
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.linalg import Array

Refit = Callable[[View], Predictor]  # a learner's `fit`

FOLDS = 10  # the customary trade of the bias from smaller fits against the number of refits
TOO_FEW_ROWS = 3  # with more rows than this, the folds are capped at one to a row
FITTED_SHARE = 0.5  # of the resamples; with fewer, those that could be fitted no longer stand for all


def fold_views(units: Units | None, folds: int, seed: int, n_given: int) -> list[tuple[View, View]]:
    """For each fold, the rows to fit and the rows to score."""
    if units is not None:
        assigned = units.folds(folds, seed)
        return [_unit_views(units, assigned == fold) for fold in range(assigned.max() + 1)]
    if n_given > TOO_FEW_ROWS:
        folds = min(folds, n_given)

    def held(block: Block, fold: int) -> Array:
        # Each run of `folds` rows is dealt out from a random start, and so are the copies of a row.
        first = block.index + (uniform(block.index // folds, seed) * folds).astype(int)
        return np.maximum(np.ceil((block.counts - (fold - first) % folds) / folds), 0.0)

    def views(fold: int) -> tuple[View, View]:
        return (
            lambda block: _recounted(block, np.maximum(block.counts - held(block, fold), 0.0)),
            lambda block: _recounted(block, np.minimum(held(block, fold), block.counts)),
        )

    return [views(fold) for fold in range(folds)]


def _recounted(block: Block, count: Array) -> Block:
    return block.rows(np.flatnonzero(count)) if block.count is None else block.recounted(count)


def _unit_views(units: Units, chosen: Array) -> tuple[View, View]:
    return units.without(chosen), units.only(chosen)


def cross_validate(refit: Refit, views: list[tuple[View, View]], units: Units | None) -> HeldOut:
    pieces = []
    for fit_view, score_view in track(views, "Refitting in folds"):
        try:
            pieces.append(refit(fit_view).on(score_view))
        except NoOptimumError as error:
            raise NoOptimumError(f"One fold cannot be fitted. {error}") from None
    return HeldOut.of(pieces, units)


def bootstrap_optimism(
    fit: Refit, raw: Dataset, units: Units | None, score: Callable[[HeldOut], float], resamples: int, seed: int
) -> float:
    """The mean gap between a refit's score on all the rows and on its own resample."""
    refusal = 'The bootstrap needs independent rows or clusters, in memory. Use "loo" or "cv".'
    raw.check_in_memory(refusal)
    if units is not None and units.in_time:
        raise RiskfitError(refusal)
    rng = np.random.default_rng(seed)
    keys, counts = raw.collect(lambda block: block.keys), raw.collect(lambda block: block.counts)
    codes = None if units is None else raw.collect(units.of)
    gaps = []
    for _ in track(range(resamples), "Bootstrap"):
        if units is None:
            drawn = rng.multinomial(round(counts.sum()), counts / counts.sum()) * 1.0
        else:
            drawn = counts * rng.multinomial(units.count, np.full(units.count, 1 / units.count))[codes]

        def view(block: Block, drawn: ByRow = ByRow.of(keys, drawn)) -> Block:  # noqa: B008
            return replace(block, count=None).recounted(drawn.find(block)[1])

        try:
            own = fit(view)
            gaps.append(score(HeldOut([own])) - score(HeldOut([own.on(view)])))
        except RiskfitError:  # a resample can be separated, or lack a class
            continue
    if len(gaps) < FITTED_SHARE * resamples:
        raise NoOptimumError(f'Only {len(gaps)} of {resamples} resamples could be fitted. Use "loo", or add a penalty.')
    return float(np.mean(gaps))
