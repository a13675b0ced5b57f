"""Real refits without one row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, uniform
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


def without(keys: Array, *, drop: bool = False) -> Callable[[Block], Block]:
    """A view of the rows that lacks one copy of each of these."""

    def view(block: Block) -> Block:
        found = block.keys == keys[0] if len(keys) == 1 else np.isin(block.keys, keys)
        if not found.any():
            return block
        count = np.maximum(block.counts - found, 0.0)
        return block.recounted(count) if drop else replace(block, count=count)

    return view


def kernel_fails(solution: Solution) -> bool:
    """Whether a kinked loss has too few rows beyond its kink, or too many on it, for a kernel to give its curvature."""
    loss = solution.model.loss
    if not isinstance(loss, Kinked):
        return False
    _, low, high = loss.kink(np.ones(1))
    tail, df = (
        float(np.minimum(-low, high)[0] / (high - low)[0]),
        np.sum(solution.inverse.matrix * solution.sums.curvature),
    )
    return bool(df > 0.35 * solution.n or (0 < tail < 0.4 and solution.n * tail <= 1.501 * df))


def refit_groups(solution: Solution, rows: Block, groups: int) -> Array:
    """Each of these rows' η when it leaves with the others of its group, or NaN where that fit has no optimum."""
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    raw = solution.problem.raw.where(lambda block: np.isin(block.keys, rows.keys)).gather()
    for group in track(np.array_split(np.argsort(uniform(raw.keys, 0)), min(groups, len(raw))), "Refitting"):
        left = raw.rows(group)
        try:
            refit = solve(solution.problem.on_rows(without(left.keys, drop=True)), solution, tolerance=TOLERANCE)
        except NoOptimumError:
            continue
        etas[group] = refit.eta(left)
    return etas


def refit_rows(solution: Solution, rows: Block) -> Array:
    """Each of these rows' η when it is left out, or NaN where that fit has no finite optimum."""
    if not shares_passes(solution):
        return refit_groups(solution, rows, len(rows))
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    objective = replace(solution.objective, expansion=None)
    guess = solution.inverse if objective.hessian_cost > 2 and not solution.model.quadratic else None
    batch = max(1, min(200, MOST_TOGETHER // objective.size**2))
    for first in track(range(0, len(rows), batch), "Refitting"):
        keys = rows.keys[first : first + batch]
        runs = [newton(objective, solution.theta, guess, tolerance=TOLERANCE, exact=False) for _ in keys]
        for at, theta in enumerate(run_together(objective, runs, [without(key) for key in keys[:, None]]), first):
            if theta is not None:
                etas[at] = solution.model.eta(rows.rows(slice(at, at + 1)), theta)[0]
    return etas
