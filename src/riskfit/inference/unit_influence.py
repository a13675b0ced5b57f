"""Leaving out whole clusters, and scoring blocks of time from the rows before them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.progress import track
from riskfit.data.units import MOST_BLOCKS, Units
from riskfit.errors import NoOptimumError
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.row_influence import UNFELT_FROM, loss_unit
from riskfit.intervals import pair_variance
from riskfit.linalg import Array, power_excess
from riskfit.losses.base import CONVEX_STEP, NOT_CONVEX_STEP
from riskfit.model.refits import TOLERANCE, dealt, one_step_fails, refit_cap, rests_on_a_number
from riskfit.model.solution import Solution
from riskfit.model.solve import solve

MOST_UNIT_REFITS = 100  # bounds the time; beyond it clusters are refitted in groups
UNFELT = 2e-4  # a cluster whose decrement is below this share of the rows cannot move the risk


def _sum_leaving(solution: Solution, units: Units, job: Callable[[Batch], Any]) -> Any:
    """Add up `job` over batches that hold, for each scored unit, the rows that leave with it."""
    if not units.in_time:
        return sum_over_units(solution, units.of, units.count, job, wide=False)

    def own_sums(batch: Batch) -> list[tuple[Array, ...]]:
        return [(batch.keys, batch.factor.mT @ batch.factor, batch.score)]

    found = sum_over_units(solution, units.of, units.count, own_sums, wide=False)
    keys, *sums = map(np.concatenate, zip(*found, strict=True))
    latest_first = np.argsort(-keys)[: np.count_nonzero(units.scored[keys])]
    return job(Batch.from_grams(keys[latest_first], *(np.cumsum(own[latest_first], axis=0) for own in sums)))


@dataclass(frozen=True)
class UnitInfluence:
    """What leaving out each unit does."""

    data: Dataset  # the rows that are scored
    eta: Callable[[Block], Array]  # of some of them, each without its unit
    pairs: Callable[[Block], tuple[Array, Array, Array]] | None  # η by one step, and factors of the units' effects
    pair_variance: float
    influence: Array  # units × directions: each cluster's step, in whitened coordinates; none for blocks of time
    refitted: Array  # the units that got a real refit
    failed: Array


def _separated_units(solution: Solution, units: Units) -> Array:
    def count(block: Block) -> Array:
        assert block.limit is not None
        return np.bincount(units.of(block), (block.limit != 0).reshape(len(block), -1).any(axis=1), units.count)

    return np.zeros(units.count, bool) if solution.separation is None else solution.data.sum(count) > 0


def leaving_job(solution: Solution, units: Units) -> Callable[[Batch], Any]:
    """For each unit: its key, its step, θ without it, and its Newton decrement, which is infinite if it is no guide."""
    root, averager, separated = solution.gauss_newton.root, solution.averager, _separated_units(solution, units)
    # A separated level may lie wholly in the unit that leaves, so there its effect is not to be trusted.
    average = getattr(solution.separation, "average", solution.theta)
    starts = np.array([solution.theta, average if len(average) == len(solution.theta) else solution.theta])

    def job(batch: Batch) -> list[tuple[Array, ...]]:
        factor, score = batch.factor, batch.score[:, :, None]
        steps = (score + factor.mT @ (power_excess(batch.leverages, -1) @ (factor @ score)))[:, :, 0]
        thetas = starts[separated[batch.keys].astype(int)] + steps @ root.T
        decrements = np.where(separated[batch.keys], np.inf, np.vecdot(steps, batch.score))
        units, directions = batch.singletons
        if len(units) and averager is not None:
            directions = root @ directions
            thetas[units] = averager.settle(thetas[units], directions)
            numeric = rests_on_a_number(solution, directions.mT.reshape(-1, len(root))).reshape(len(units), -1)
            if solution.objective.l1 is None:
                units = units[numeric.any(axis=1)]
        decrements[units] = np.inf
        return [(batch.keys, steps, thetas, decrements)]

    return job


def leave_units_out(
    solution: Solution, units: Units, *, refits: bool = True, found: Sequence[Any] | None = None
) -> UnitInfluence:
    """`found` is the sum of `leaving_job`, if a pass has already given it."""
    model, coordinates = solution.model, solution.coordinates
    if found is None:
        found = _sum_leaving(solution, units, leaving_job(solution, units))
    keys, *parts = map(np.concatenate, zip(*found, strict=True))
    influence, thetas, decrements = (np.zeros((units.count, *part.shape[1:])) for part in parts)
    influence[keys], thetas[keys], decrements[keys] = parts
    groups = _groups_to_refit(solution, units, decrements) if refits else []
    solved, failed = [], []
    for group in track(groups, "Refitting"):
        chosen = np.isin(np.arange(units.count), group)
        try:
            refit = solve(solution.problem.on_rows(units.without(chosen)), solution, tolerance=TOLERANCE)
        except NoOptimumError:
            failed += group.tolist()
        else:
            solved.append((chosen, refit.coordinates, refit.theta))

    def eta(raw: Block) -> Array:
        codes = units.of(raw)
        pieces = coordinates.block(raw).pieces(len(solution.theta))
        etas = np.concatenate([model.eta_each(piece, thetas[units.of(piece)]) for piece in pieces])
        for chosen, own_coordinates, theta in solved:
            rows = np.flatnonzero(chosen[codes])
            if len(rows):
                etas[rows] = model.eta(own_coordinates.block(raw.rows(rows)), theta)
        return etas

    def pairs(raw: Block) -> tuple[Array, Array, Array]:
        local, own = solution.local(coordinates.block(raw)), thetas[units.of(raw)]
        return model.eta_each(local.block, own), local.jacobian.dense(), own - solution.theta

    data = solution.problem.raw
    if units.in_time:  # no block bears on an earlier one's predictions, so there are no pairs
        influence, data = influence[:, :0], data.map(units.only(units.scored))
    variance = pair_variance(influence.T @ influence, np.square(np.vecdot(influence, influence)).sum(), solution.n)
    refitted = np.setdiff1d(np.concatenate([np.empty(0, int), *groups]), failed)
    return UnitInfluence(
        data, eta, None if units.in_time else pairs, variance, influence, refitted, np.array(failed, int)
    )


def _groups_to_refit(solution: Solution, units: Units, decrements: Array) -> list[Array]:
    """Units whose one step may be far off. Each leaves alone, unless they pass the cap."""
    model, in_time = solution.model, units.in_time
    if model.quadratic and solution.objective.l1 is None:
        to_refit = np.isinf(decrements)
    elif one_step_fails(solution) or (in_time and solution.n < UNFELT_FROM):
        to_refit = units.scored
    else:
        least = max((CONVEX_STEP if model.convex else NOT_CONVEX_STEP).decrement, UNFELT * solution.n)
        to_refit = decrements > least * loss_unit(solution)
    places = np.flatnonzero(to_refit)
    cap = MOST_BLOCKS if in_time else min(refit_cap(solution), MOST_UNIT_REFITS)
    return [places[group] for group in dealt(decrements[places], cap)]
