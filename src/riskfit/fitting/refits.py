"""Real refits without one row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import track
from riskfit.errors import NoOptimumError
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.linalg import Array
from riskfit.losses.kinked import Kinked
from riskfit.solvers.newton import newton
from riskfit.solvers.runs import run_together

TOLERANCE = 1e-13
MOST_TOGETHER = 4_000_000  # cells of Hessians held at once


def shares_passes(solution: Solution) -> bool:
    return solution.objective.l1 is None and not isinstance(solution.model.loss, Kinked)


def refit_cap(solution: Solution) -> int:
    """How many rows or clusters get a real refit. It depends on the numbers of rows and coefficients alone."""
    size = solution.problem.base.size
    work = solution.problem.bound.census.n_rows * (size + 20) + size**3 / 100
    return int(np.clip(5e7 / work, 10, 500) if shares_passes(solution) else np.clip(1e7 / work, 3, 200))


def without(key: int, *, drop: bool = False) -> Callable[[Block], Block]:
    """A view of the rows that lacks one copy of one of them."""

    def view(block: Block) -> Block:
        found = block.keys == key
        if not found.any():
            return block
        count = np.maximum(block.counts - found, 0.0)
        return block.recounted(count) if drop else replace(block, count=count)

    return view


def refit_rows(solution: Solution, rows: Block) -> Array:
    """Each of these rows' η when it is left out, or NaN where that fit has no finite optimum."""
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    if not shares_passes(solution):
        raw = solution.problem.raw.where(lambda block: np.isin(block.keys, rows.keys)).gather()
        for at in track(range(len(rows)), "Refitting"):
            row = raw.rows(np.flatnonzero(raw.keys == rows.keys[at]))
            left = solution.n - (1.0 if row.weight is None else row.weight[0])
            try:
                refit = solve(
                    solution.problem.on_rows(without(row.keys[0], drop=True), n=left), solution, tolerance=TOLERANCE
                )
            except NoOptimumError:
                continue
            etas[at] = refit.eta(row)[0]
        return etas
    objective = replace(solution.objective, expansion=None)
    guess = solution.inverse if objective.hessian_cost > 2 and not solution.model.quadratic else None
    batch = max(1, min(200, MOST_TOGETHER // objective.size**2))
    for first in track(range(0, len(rows), batch), "Refitting"):
        keys = rows.keys[first : first + batch]
        runs = [newton(objective, solution.theta, guess, tolerance=TOLERANCE, exact=False) for _ in keys]
        for at, theta in enumerate(run_together(objective, runs, [without(key) for key in keys]), first):
            if theta is not None:
                etas[at] = solution.model.eta(rows.rows(slice(at, at + 1)), theta)[0]
    return etas
