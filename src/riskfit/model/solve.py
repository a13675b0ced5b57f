"""Solving a problem: separated levels first, then the minimum, then its place in the null space."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.data.blocks import Dataset
from riskfit.errors import NoOptimumError
from riskfit.model.directions import null_directions_of, scaled_null_space
from riskfit.model.failures import explained
from riskfit.model.kinks import smoothed
from riskfit.model.minimising import minimise
from riskfit.model.posing import MOST_EXPANDED
from riskfit.model.problem import Problem
from riskfit.model.separation.cells import Separation, find_separation, place
from riskfit.model.separation.recession import may_be_separated, separating_direction
from riskfit.model.solution import Solution
from riskfit.solvers.newton import TOLERANCE
from riskfit.solvers.objective import Objective
from riskfit.solvers.runs import Diverged, Minimum

ROUGH = 1e-9  # a solution to this tolerance is one of many on a path, and a Hessian from nearby will do for it
ZERO_RISK = 1e-7  # a mean loss below this is 0 but for the solver's tolerance


def solve(problem: Problem, warm: Solution | None = None, *, tolerance: float = TOLERANCE) -> Solution:
    """`warm` is a solution in the same coordinates: for other rows, or for another strength."""
    start = problem.start if warm is None else warm.minimum.theta
    known = None
    plain = False
    if warm is not None and warm.problem.base is problem.base:
        # Along a path the rows and the free columns stay the same, so what was not found before is not there now.
        known = warm.minimum.sums
        plain = warm.objective.null_space is None and np.array_equal(warm.problem.free, problem.free)
    objective, averager = problem.objective, problem.averager
    directions = None
    separation = None if plain else find_separation(problem)
    raw = problem.raw
    if separation is not None:
        raw = raw.map(separation.limited)
        objective = replace(objective, data=problem.coordinates.data(raw))
    expands = problem.model.quadratic and objective.l1 is None and objective.size <= min(problem.n, MOST_EXPANDED)
    if expands and problem.partial:
        objective = objective.expanded(start)
    if averager is not None and (separation is not None or problem.partial) and not plain:
        directions = null_directions_of(objective, problem.free, rotated=problem.coordinates.rotation is not None)
    if directions is not None:
        objective = replace(objective, null_space=scaled_null_space(objective, directions, start))
    try:
        pilot = problem.pilot if warm is None and separation is None else None
        run = partial(minimise, start=start, known=known, pilot=pilot, tolerance=tolerance)
        if not _can_diverge(objective) or averager is None:
            minimum = run(objective)
        elif plain:  # separation does not depend on the strength
            minimum = run(replace(objective, bounded=True))
        else:
            minimum = _unless_separated(problem, raw, objective, run, tolerance)
        if tolerance < ROUGH and not problem.model.quadratic:
            minimum = minimum._replace(nearby=None)
    except NoOptimumError as error:
        raise explained(problem, error) from None
    if problem.model.loss.zero_is_separation and problem.free.all() and minimum.sums.loss < ZERO_RISK * problem.n:
        raise explained(problem, Diverged(minimum.theta))
    if averager is not None and directions is not None:
        theta = averager.settle(minimum.theta[None], directions[None])[0]
        if separation is not None:
            theta, unseen, separation = place(separation, problem, theta, directions)
            theta = averager.settle(theta[None], unseen[None])[0]
        minimum = minimum._replace(theta=theta)
    return frozen(problem, objective, minimum, separation)


def _can_diverge(objective: Objective) -> bool:
    """Whether the minimum could be at infinity, in a way that a linear programme can tell."""
    return objective.model.convex and not objective.has_minimum and objective.model.loss.smooth


def _unless_separated(
    problem: Problem, raw: Dataset, objective: Objective, run: Callable[[Objective], Minimum], tolerance: float
) -> Minimum:
    """A solver can only suspect separation. A linear programme decides, and is not asked otherwise."""
    try:
        minimum = run(objective)
        if tolerance > TOLERANCE and may_be_separated(problem, objective, minimum, tolerance):
            minimum, tolerance = minimise(objective, minimum.theta, None, None, TOLERANCE), TOLERANCE
    except NoOptimumError:
        minimum = None
    if minimum is not None and not may_be_separated(problem, objective, minimum, tolerance):
        return minimum
    direction = separating_direction(problem, raw)
    if direction is not None:
        raise Diverged(direction)
    return minimum or run(replace(objective, bounded=True))


def frozen(problem: Problem, objective: Objective, minimum: Minimum, separation: Separation | None = None) -> Solution:
    theta = minimum.theta
    coordinates = problem.coordinates
    scores = None
    if minimum.duals is not None:
        objective, scores = smoothed(objective, theta, minimum.duals)
    if objective.l1 is not None:
        used = (theta != 0) | (objective.l1 == 0)
        used[0] |= not used.any()
        columns = objective.columns(used)
        theta, coordinates = theta[objective.places(columns)], coordinates.restricted(columns)
        objective = objective.restricted(columns)
    return Solution(problem, minimum, objective, coordinates, theta, separation, scores)
