"""Real refits without one row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import track
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.solvers.newton import newton
from riskfit.solvers.objective import CHEAP_HESSIAN
from riskfit.solvers.runs import run_together

TOLERANCE = 1e-13
MOST_TOGETHER = 4_000_000  # cells of Hessians held at once
FEWEST_GROUPS = 10  # however costly a refit is, since larger groups would make the risk too gloomy
CROWDED = 0.3  # an L1 penalty's active columns to a row, beyond which one step is off by more than 2%
RARE_SHARE = 0.25  # one row holds this much of a rare column's variance, and can supply this much of its penalty
RARE_COLUMNS = 0.05  # to a row, beyond which rare columns that wait to enter bear on the risk
# Budgets of work and of refits, which trade time against leaving rows out in groups. Shared passes are cheaper.
SHARED_WORK = 5e7
MOST_SHARED_REFITS = 500
SEPARATE_WORK = 1e7
MOST_SEPARATE_REFITS = 200
MOST_RUNS_TOGETHER = 200
TAKES_PART = 1e-6  # a column that moves η by less than this share of the most is there by rounding


def shares_passes(solution: Solution) -> bool:
    return solution.objective.l1 is None and solution.model.loss.smooth


def refit_cap(solution: Solution) -> int:
    """How many refits are made. More rows or clusters than this leave in groups, as folds do."""
    problem = solution.problem
    work = problem.bound.census.n_rows * (problem.base.size + 20) + len(solution.theta) ** 3 / 100
    if shares_passes(solution):
        most = min(SHARED_WORK / work, MOST_SHARED_REFITS)
    else:
        most = min(SEPARATE_WORK / work, MOST_SEPARATE_REFITS)
    return max(int(most), FEWEST_GROUPS)


def dealt(influence: Array, groups: int) -> list[Array]:
    """Places in up to so many groups. Dealing in order of influence parts the most influential, in any row order."""
    order = np.argsort(-influence, kind="stable")
    return [order[first::groups] for first in range(min(groups, len(order)))]


def rests_on_a_number(solution: Solution, directions: Array) -> Array:
    """For directions of θ that seem to rest on one row or cluster, whether a numeric column takes part.

    A level that occurs once really does leave its effect non-estimable. An outlier only seems to, through rounding.
    """
    ranges, width = solution.problem.bound.design.ranges(), solution.coordinates.width
    beta = solution.coordinates.coefficients(directions.T).reshape(-1, width, len(directions))
    moves = np.abs(beta).max(axis=0) * (ranges.high - ranges.low)[:, None]
    numeric = (ranges.low != 0) | (ranges.high != 1)
    return np.asarray(moves[numeric].max(axis=0, initial=0.0) > TAKES_PART * moves.max(axis=0))


def without(keys: Array, *, drop: bool = False) -> Callable[[Block], Block]:
    """A view of the rows that lacks one copy of each of these."""

    def view(block: Block) -> Block:
        found = block.keys == keys[0] if len(keys) == 1 else np.isin(block.keys, keys)
        if not found.any():
            return block
        count = np.maximum(block.counts - found, 0.0)
        return block.recounted(count) if drop else replace(block, count=count)

    return view


def _rare_columns_wait(solution: Solution) -> bool:
    """Whether many columns at 0 could enter when one row leaves. One step sees only the active columns."""
    problem = solution.problem
    waiting = np.setdiff1d(problem.coordinates.kept, solution.coordinates.kept)
    if len(waiting) <= RARE_COLUMNS * solution.n:
        return False
    moments = problem.raw.sum(lambda raw: np.array([raw.X.tdot(raw.masses), raw.X.squares(raw.masses)]))
    mean, square = moments / solution.n
    ranges = problem.bound.design.ranges()
    farthest = np.maximum(ranges.high - mean, mean - ranges.low)
    rare = (farthest**2 > RARE_SHARE * solution.n * (square - mean**2)) & (square > mean**2)
    pull = farthest * np.sqrt(solution.sums.squared_gradient / solution.n)
    near = pull > RARE_SHARE * np.asarray(problem.in_columns.l1)[: len(pull)]
    return bool(np.count_nonzero((rare & near)[waiting]) > RARE_COLUMNS * solution.n)


def is_crowded(solution: Solution) -> bool:
    """Whether so many columns would enter or leave an L1 fit that one step, which holds them, is far off."""
    if solution.objective.l1 is None:
        return False
    active = np.sum(solution.hessian.inverse * solution.sums.curvature)
    return bool(active > CROWDED * solution.n * solution.objective.outputs) or _rare_columns_wait(solution)


def one_step_fails(solution: Solution) -> bool:
    """Whether one step is far off for most rows, so that all must be refitted."""
    return is_crowded(solution) or solution.model.loss.one_step_fails(solution)


def refit_groups(solution: Solution, rows: Block, groups: list[Array]) -> Array:
    """Each of these rows' η when it leaves with the others of its group, or NaN where that fit has no optimum."""
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    raw = solution.problem.raw.where(lambda block: np.isin(block.keys, rows.keys)).gather()
    for group in track(groups, "Refitting"):
        left = raw.rows(group)
        try:
            refit = solve(solution.problem.on_rows(without(left.keys, drop=True)), solution, tolerance=TOLERANCE)
        except NoOptimumError:
            continue
        etas[group] = refit.eta(left)
    return etas


def refit_rows(solution: Solution, rows: Block, singletons: Array) -> tuple[Array, Array]:
    """Each of these rows' η when it is left out, or NaN where that fit has no optimum; and which leave it separated.

    Newton's method serves most rows. A singleton, or one whose leaving separates a level, needs a whole solve.
    """
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    plain = np.flatnonzero(~np.isin(rows.index, singletons))
    if shares_passes(solution) and len(plain):
        etas[plain] = _by_newton(solution, rows.rows(plain))
    unsolved = np.isnan(etas.reshape(len(etas), -1)).any(axis=1)
    rest = np.flatnonzero(unsolved)
    can_separate = shares_passes(solution) and solution.model.loss.limits is not None
    if len(rest):
        etas[rest] = refit_groups(solution, rows.rows(rest), list(np.arange(len(rest))[:, None]))
    return etas, unsolved & can_separate & ~np.isin(rows.index, singletons)


def _by_newton(solution: Solution, rows: Block) -> Array:
    etas = np.full_like(solution.model.eta(rows, solution.theta), np.nan)
    objective = replace(solution.objective, expansion=None)
    guess = solution.hessian if objective.hessian_cost > CHEAP_HESSIAN and not solution.model.quadratic else None
    batch = max(1, min(MOST_RUNS_TOGETHER, MOST_TOGETHER // objective.size**2))
    for first in track(range(0, len(rows), batch), "Refitting"):
        keys = rows.keys[first : first + batch]
        runs = [newton(objective, solution.theta, guess, tolerance=TOLERANCE, exact=False) for _ in keys]
        for at, theta in enumerate(run_together(objective, runs, [without(key) for key in keys[:, None]]), first):
            if theta is not None:
                etas[at] = solution.model.eta(rows.rows(slice(at, at + 1)), theta)[0]
    return etas
