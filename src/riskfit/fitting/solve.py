"""Choosing the solver for a problem, and dealing with the directions that its rows leave open."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.errors import NoOptimumError
from riskfit.fitting.failures import explained
from riskfit.fitting.kinks import minimise_kinked, smoothed
from riskfit.fitting.posing import MOST_EXPANDED
from riskfit.fitting.problem import Problem
from riskfit.fitting.separation import Separation, find_separation, place
from riskfit.fitting.solution import Solution
from riskfit.linalg import Array, Inverse, independent_columns, invert, null_vectors, smallest_pivot
from riskfit.losses.kinked import Hinge, Kinked
from riskfit.losses.regression import Squared
from riskfit.objective.model import Model
from riskfit.objective.sums import Ask, Objective, Sums
from riskfit.solvers.lasso import on_working_set, proximal_newton
from riskfit.solvers.newton import TOLERANCE, newton
from riskfit.solvers.runs import Diverged, Minimum, run_alone
from riskfit.solvers.trust import trust_region

ROUGH = 1e-9  # a solution to this tolerance is one of many on a path, and a Hessian from nearby will do for it


def solve(problem: Problem, warm: Solution | None = None, *, tolerance: float = TOLERANCE) -> Solution:
    """`warm` is a solution in the same coordinates: for other rows, or for another strength."""
    objective = problem.objective
    same_rows = warm is not None and warm.problem.base is problem.base
    # Along a path the rows and the free columns stay the same, so what was not found before is not there now.
    plain = (
        same_rows
        and warm is not None
        and warm.objective.pins is None
        and bool((warm.problem.free == problem.free).all())
    )
    separation = None if plain else find_separation(problem)
    start = problem.start if warm is None else warm.minimum.theta
    if separation is not None:
        objective = replace(objective, data=problem.coordinates.data(problem.raw.map(separation.limited)))
    if (
        problem.model.quadratic
        and problem.partial
        and objective.l1 is None
        and objective.size <= min(problem.n, MOST_EXPANDED)
    ):
        objective = objective.expanded(start)
    averager, directions = problem.averager, None
    if averager is not None and (separation is not None or problem.partial) and not plain:
        directions = _open_directions(objective, problem.free, rotated=problem.coordinates.rotation is not None)
    if directions is not None:
        objective = replace(objective, pins=_pins(objective, directions, start))
    try:
        known = warm.minimum.sums if warm is not None and same_rows else None
        pilot = problem.pilot if warm is None and separation is None else None
        minimum = _minimise(objective, start, known, pilot, tolerance)
        if tolerance < ROUGH and not problem.model.quadratic:
            minimum = minimum._replace(nearby=None)
    except NoOptimumError as error:
        raise explained(problem, error) from None
    if isinstance(problem.model.loss, Hinge) and problem.free.all() and minimum.sums.loss < 1e-7 * problem.n:
        raise explained(problem, Diverged(minimum.theta))
    if averager is not None and directions is not None:
        theta = averager.settle(minimum.theta[None], directions[None])[0]
        if separation is not None:
            theta, unseen, separation = place(separation, problem, theta, directions)
            theta = averager.settle(theta[None], unseen[None])[0]
        minimum = minimum._replace(theta=theta)
    return frozen(problem, objective, minimum, separation)


def frozen(problem: Problem, objective: Objective, minimum: Minimum, separation: Separation | None = None) -> Solution:
    theta, coordinates, scores = minimum.theta, problem.coordinates, None
    if minimum.duals is not None:
        objective, scores = smoothed(objective, theta, minimum.duals)
    if objective.l1 is not None:
        used = (theta != 0) | (objective.l1 == 0)
        used[0] |= not used.any()
        columns = objective.columns(used)
        theta, coordinates = theta[objective.places(columns)], coordinates.restricted(columns)
        objective = objective.restricted(columns)
    return Solution(problem, minimum, objective, coordinates, theta, separation, scores)


def _minimise(
    objective: Objective, start: Array, known: Sums | None, pilot: Objective | None, tolerance: float
) -> Minimum:
    model = objective.model
    if isinstance(model.loss, Kinked):
        return minimise_kinked(objective, start, known)
    if objective.l1 is not None:
        return on_working_set(
            objective,
            start,
            known or objective.sums(Ask(start)),
            lambda part, theta: run_alone(part, proximal_newton(part, theta, tolerance)),
            lambda theta, _: objective.sums(Ask(theta)),
        )
    if not model.convex:
        return _best_local_minimum(objective, start)
    if objective.expansion is not None:
        return _least_squares(objective, start)
    inverse = None
    if pilot is not None:
        pilot = replace(pilot, l2=objective.l2)
        try:
            start, _, inverse, *_ = _minimise(pilot, start, None, None, 1e-5)
        except NoOptimumError:
            inverse = None  # a sample can be separated where the data is not
    elif known is not None and known.curvature is not None and objective.hessian_cost > 2:
        inverse = objective.invert(known.hessian)
    elif objective.hessian_cost >= 20 and not model.outputs and model.loss.limits is not None:
        sizes = objective.data.sum(lambda block: block.X.squares(block.masses * model.local(block, start).bend))
        inverse = Inverse(np.diag((sizes + (0 if objective.l2 is None else objective.l2) + 1e-9 * sizes[0]) ** -0.5))
    try:
        return run_alone(objective, newton(objective, start, inverse, tolerance=tolerance))
    except NoOptimumError as error:
        if model.loss.limits is not None and (isinstance(error, Diverged) or model.loss.outcome != "number"):
            raise
    if model.outputs or model.loss.link.name != "identity":
        return run_alone(objective, trust_region(objective, start))
    return _from_least_squares(objective, start)


def _from_least_squares(objective: Objective, start: Array) -> Minimum:
    """Far from its minimum a robust loss has no curvature to go by, so squared loss gives the start and the scales."""
    squares = replace(objective, model=Model(Squared()))
    theta = run_alone(squares, newton(squares, start)).theta
    sizes = np.sqrt(objective.penalised(squares.sums(Ask(theta, hessian=True)).curvature).diagonal())
    return run_alone(objective, trust_region(objective, theta, sizes=sizes))


def _least_squares(objective: Objective, start: Array) -> Minimum:
    """Solve from the Gram matrix. Where that could lose digits, or checking is cheap, correct it from the rows."""
    assert objective.expansion is not None
    origin, known = objective.expansion
    inverse = objective.invert(known.curvature)
    if inverse is None:
        raise NoOptimumError("The columns are too nearly collinear for this strength.")
    theta = origin - inverse.solve(objective.gradient(known, origin))
    sums = objective.sums(Ask(theta))
    inflation = (np.vecdot(inverse.root, inverse.root) * known.curvature.diagonal()).max()
    if objective.n * objective.size < 1e5 or inflation > 1e3 or sums.loss < 1e-5 * known.loss:
        exact = replace(objective, expansion=None)
        theta, sums, *_ = run_alone(exact, newton(exact, theta, inverse))
    return Minimum(theta, sums._replace(curvature=known.curvature), inverse)


def _best_local_minimum(objective: Objective, start: Array) -> Minimum:
    """Two ways of measuring steps fail on different problems. Small problems try both."""
    found, failure = [], None
    for relative in (False, True):
        try:
            found.append(run_alone(objective, trust_region(objective, start, relative=relative)))
        except NoOptimumError as error:
            failure = failure or error
        if found and objective.n > 2000:
            break
    if not found:
        raise failure or NoOptimumError()
    least = min(objective.value(one.sums, one.theta) for one in found)
    ties = [
        one
        for one in found
        if objective.value(one.sums, one.theta) <= least + 1e-8 * abs(least) + 1e-24 * one.sums.squared_eta
    ]
    return min(ties, key=lambda one: float(np.sum(np.abs(one.theta - start) / (np.abs(start) + 1e-12))))


def _open_directions(objective: Objective, free: Array, *, rotated: bool) -> Array | None:
    """Directions among the unpenalised coefficients along which no row's loss changes."""
    columns, model = objective.columns(free), objective.model
    if not len(columns):
        return None

    def grams(block: Block) -> tuple[Array, Array]:
        sizes = np.tile(block.X.squares(block.masses), max(model.outputs, 1))
        if model.outputs:
            return model.local(block, np.zeros(len(sizes))).curvature(), sizes
        return block.X.gram(block.mass if block.limit is None else block.masses * (block.limit == 0)), sizes

    part = objective.restricted(columns)
    gram, sizes = (part.expansion[1].curvature, 0.0) if part.expansion else part.data.sum(grams)
    seen = gram.diagonal() > 1e-20 * np.maximum(sizes, rotated)
    gram = gram * seen * seen[:, None]
    if smallest_pivot(gram) > 1e-9 or (kept := independent_columns(gram, 1e-10)).all():
        return None
    directions = np.zeros((objective.size, int((~kept).sum())))
    directions[objective.places(columns)] = null_vectors(gram, kept)
    return directions


def _pins(objective: Objective, directions: Array, start: Array) -> Array:
    """Added to the Hessian, these make every step and every covariance leave the separated rows where they are."""
    outputs = max(objective.model.outputs, 1)

    def sums(block: Block) -> tuple[Array, float, Array | None]:
        local, pulled = objective.model.local(replace(block, limit=None), start), None
        if block.limit is not None:
            moves = local.projected(directions) * block.masses[:, None, None]
            pulled = np.concatenate([block.X.tdot(moves[:, output]) for output in range(outputs)])
        return np.tile(block.X.squares(block.masses), outputs), local.sizes()[1], pulled

    squares, bend, pulled = objective.data.sum(sums)
    pins = np.where(squares > 1e-20, squares, 1.0)[:, None] * directions
    pins = pins if pulled is None else pulled + 1e-9 * pins
    inverse = invert(directions.T @ pins)
    assert inverse is not None
    return pins @ inverse.root * np.sqrt(bend / objective.n or 1.0)
