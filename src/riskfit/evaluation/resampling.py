"""Risk by refitting: folds, exact leave-one-out and Harrell's bootstrap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, ByRow, uniform
from riskfit.data.progress import track
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.evaluation.held_out import HeldOut, Piece
from riskfit.inference.row_influence import RowInfluence
from riskfit.inference.unit_influence import TimeBlocks, Units
from riskfit.linalg import Array
from riskfit.model.problem import model_rows
from riskfit.model.refits import refit_rows
from riskfit.model.solution import Solution

View = Callable[[Block], Block]
Refit = Callable[[View], Solution]  # repeats the whole procedure, any search included, on the rows that a view leaves

MOST_EXACT_WORK = 2e10


def fold_views(units: Units | None, folds: int, seed: int, n_given: int) -> list[tuple[View, View]]:
    """For each fold, the rows to fit and the rows to score."""
    if units is not None:
        assigned = units.folds(folds, seed)
        return [_unit_views(units, assigned == fold) for fold in range(assigned.max() + 1)]
    folds = min(folds, n_given) if n_given > 3 else folds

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


def scored(solution: Solution, view: View | None = None) -> Piece:
    """The solution's predictions for the rows, of all those that were bound, that a view leaves."""
    rows, model, coordinates, theta = (
        model_rows(solution.problem.bound),
        solution.model,
        solution.coordinates,
        solution.theta,
    )
    return Piece(rows if view is None else rows.map(view), lambda raw: model.eta(coordinates.block(raw), theta))


def cross_validate(refit: Refit, views: list[tuple[View, View]], units: Units | None) -> HeldOut:
    pieces = []
    for fit_view, score_view in track(views, "Refitting in folds"):
        try:
            pieces.append(scored(refit(fit_view), score_view))
        except NoOptimumError as error:
            raise NoOptimumError(f"One fold cannot be fitted. {error}") from None
    return HeldOut(pieces) if units is None else units.held_out(pieces)


def exact_rows(solution: Solution, known: RowInfluence) -> ByRow:
    """A row that is separated, or a level's only one, does not move the rest of the fit, so its one step is exact."""
    n_rows = solution.problem.bound.census.n_rows
    if n_rows**2 * (len(solution.theta) + 20) > MOST_EXACT_WORK or not solution.data.in_memory:
        raise RiskfitError(f'Refitting without each of {n_rows:,} rows would take too long. Use "loo" or "cv".')
    rows = solution.data.gather()
    settled = np.isin(rows.index, known.singletons) & ~np.isin(rows.keys, known.refitted.keys)
    if rows.limit is not None and rows.limit.ndim == 1:
        settled |= rows.limit != 0
    rows = rows.rows(np.flatnonzero(~settled))
    etas, _ = refit_rows(solution, rows, known.singletons)
    solved = np.isfinite(etas.reshape(len(etas), -1)).all(axis=1)
    return ByRow.of(rows.keys[solved], etas[solved])


def bootstrap_optimism(
    solution: Solution, refit: Refit, units: Units | None, score: Callable[[HeldOut], float], resamples: int, seed: int
) -> float:
    """The mean gap between a refit's score on all the rows and on its own resample."""
    if not solution.data.in_memory or isinstance(units, TimeBlocks):
        raise RiskfitError('The bootstrap needs independent rows or clusters, in memory. Use "loo" or "cv".')
    rng, raw = np.random.default_rng(seed), solution.problem.raw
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
            own = refit(view)
            gaps.append(score(HeldOut([scored(own)])) - score(HeldOut([scored(own, view)])))
        except RiskfitError:  # a resample can be separated, or lack a class
            continue
    if len(gaps) < resamples / 2:
        raise NoOptimumError(f'Only {len(gaps)} of {resamples} resamples could be fitted. Use "loo", or add a penalty.')
    return float(np.mean(gaps))
