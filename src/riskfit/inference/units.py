"""Leaving out whole clusters, or blocks of time with a gap on each side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import track
from riskfit.errors import NoOptimumError
from riskfit.fitting.refits import TOLERANCE, kernel_fails, refit_cap
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.estimates import pair_variance
from riskfit.inference.held_out import HeldOut, Piece
from riskfit.linalg import Array, power_excess
from riskfit.strategies.binding import Bound


@dataclass(frozen=True)
class Units:
    """Clusters. Their codes run from 0."""

    count: int
    noun: str = "cluster"

    def of(self, block: Block) -> Array:
        assert block.cluster is not None
        return block.cluster[:, 0]

    def members(self, block: Block) -> tuple[Block, Array]:
        return block, self.of(block)

    def near(self, block: Block, chosen: Array) -> Array:
        """The rows that must leave the fit when the chosen units are scored."""
        return chosen[self.of(block)]

    def folds(self, count: int, seed: int) -> Array:
        return np.random.default_rng(seed).permutation(self.count) % count


@dataclass(frozen=True, kw_only=True)
class TimeBlocks(Units):
    times: int
    gap: int

    def _at(self, time: Array) -> Array:
        return np.clip(time, 0, self.times - 1) * self.count // self.times

    def of(self, block: Block) -> Array:
        assert block.time is not None
        return self._at(block.time)

    def _reach(self, block: Block) -> list[Array]:
        assert block.time is not None
        return [self._at(block.time + shift) for shift in (0, -self.gap, self.gap)]

    def members(self, block: Block) -> tuple[Block, Array]:
        own, *sides = self._reach(block)
        rows = [np.arange(len(block)), *(np.flatnonzero(side != own) for side in sides)]
        return block.rows(np.concatenate(rows)), np.concatenate(
            [unit[at] for unit, at in zip([own, *sides], rows, strict=True)]
        )

    def near(self, block: Block, chosen: Array) -> Array:
        return np.logical_or.reduce([chosen[unit] for unit in self._reach(block)])

    def folds(self, count: int, seed: int) -> Array:
        return np.arange(self.count) * count // self.count


def default_lag(times: int) -> int:
    return int(4 * (times / 100) ** (2 / 9))


def units_of(bound: Bound, lag: int | None) -> Units | None:
    if "cluster" in bound.units:
        return Units(len(bound.units["cluster"]))
    if "time" not in bound.units:
        return None
    times = len(bound.units["time"])
    count = int(np.clip(times // (4 * ((lag := default_lag(times) if lag is None else lag) + 1)), 5, 40))
    return TimeBlocks(count, "block of time", times=times, gap=min(lag, times // count))


@dataclass(frozen=True)
class UnitsOut:
    held_out: HeldOut
    influence: Array  # units × directions: each one's step, in whitened coordinates
    refitted: Array  # the units that got a real refit
    failed: Array
    beyond_cap: int


def _separated_units(solution: Solution, units: Units) -> Array:
    def count(block: Block) -> Array:
        assert block.limit is not None
        return np.bincount(units.of(block), (block.limit != 0).reshape(len(block), -1).any(axis=1), units.count)

    return np.zeros(units.count, bool) if solution.separation is None else solution.data.sum(count) > 0


def leaving_job(solution: Solution, units: Units) -> Callable[[Batch], Any]:
    """For each unit: its key, its step, θ without it, and its Newton decrement (infinite if it has separated rows)."""
    root, averager, separated = solution.leverage_inverse.root, solution.averager, _separated_units(solution, units)
    # A separated level may lie wholly in the unit that leaves, so there its effect is not to be trusted.
    average = getattr(solution.separation, "average", solution.theta)
    starts = np.array([solution.theta, average if len(average) == len(solution.theta) else solution.theta])

    def job(batch: Batch) -> list[tuple[Array, ...]]:
        factor, score = batch.factor, batch.score[:, :, None]
        steps = (score + factor.mT @ (power_excess(batch.leverages, -1) @ (factor @ score)))[:, :, 0]
        thetas = starts[separated[batch.keys] * 1] + steps @ root.T
        units, directions = batch.alone
        if averager is not None:
            thetas[units] = averager.settle(thetas[units], root @ directions)
        return [(batch.keys, steps, thetas, np.where(separated[batch.keys], np.inf, np.vecdot(steps, batch.score)))]

    return job


def leave_units_out(
    solution: Solution, units: Units, *, refits: bool = True, found: Sequence[Any] | None = None
) -> UnitsOut:
    """`found` is the sum of `leaving_job`, if a pass has already given it."""
    model, coordinates = solution.model, solution.coordinates
    if found is None:
        overlap = isinstance(units, TimeBlocks)
        found = sum_over_units(
            solution, units.members, units.count, leaving_job(solution, units), wide=False, overlap=overlap
        )
    keys, *parts = map(np.concatenate, zip(*found, strict=True))
    influence, thetas, doubt = (np.zeros((units.count, *part.shape[1:])) for part in parts)
    influence[keys], thetas[keys], doubt[keys] = parts
    doubt /= solution.sums.dispersion or np.inf
    exact = model.quadratic and solution.objective.l1 is None
    doubt += np.inf if kernel_fails(solution) else 0.0
    least = max(0.5 if model.convex else 0.05, 2e-4 * solution.n)
    doubted: list[int] = np.flatnonzero(doubt > least).tolist() if refits and not exact else []
    worst = sorted(doubted, key=lambda unit: -doubt[unit])[: min(refit_cap(solution), 100)]
    solved = {unit: own for unit in track(worst, "Refitting") if (own := _refit(solution, units, unit)) is not None}

    def eta(raw: Block) -> Array:
        codes = units.of(raw)
        pieces = coordinates.block(raw).pieces(len(solution.theta))
        etas = np.concatenate([model.eta_each(piece, thetas[units.of(piece)]) for piece in pieces])
        for unit, (own_coordinates, theta) in solved.items():
            if len(rows := np.flatnonzero(codes == unit)):
                etas[rows] = model.eta(own_coordinates.block(raw.rows(rows)), theta)
        return etas

    def pairs(raw: Block) -> tuple[Array, Array, Array]:
        local, own = solution.local(coordinates.block(raw)), thetas[units.of(raw)]
        return model.eta_each(local.block, own), local.jacobian.dense(), own - solution.theta

    variance = pair_variance(influence.T @ influence, np.square(np.vecdot(influence, influence)).sum(), solution.n)
    held_out = HeldOut([Piece(solution.problem.raw, eta, pairs)], units.of, variance)
    failed = np.array([unit for unit in worst if unit not in solved], int)
    return UnitsOut(held_out, influence, np.array(list(solved), int), failed, len(doubted) - len(worst))


def _refit(solution: Solution, units: Units, unit: int) -> Any:
    chosen = np.arange(units.count) == unit
    problem = solution.problem.on_rows(lambda block: block.rows(np.flatnonzero(~units.near(block, chosen))))
    try:
        refit = solve(problem, solution, tolerance=TOLERANCE)
    except NoOptimumError:
        return None
    return refit.coordinates, refit.theta
