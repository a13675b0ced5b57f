"""Choosing the solver for an objective, and its start."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.fitting.kinks import minimise_kinked
from riskfit.linalg import Array, Inverse
from riskfit.losses.kinked import Kinked
from riskfit.losses.regression import Squared
from riskfit.objective.model import Model
from riskfit.objective.sums import Ask, Objective, Sums
from riskfit.solvers.lasso import on_working_set, proximal_newton
from riskfit.solvers.newton import newton
from riskfit.solvers.runs import Diverged, Minimum, run_alone
from riskfit.solvers.trust import trust_region


def minimise(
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
            start, _, inverse, *_ = minimise(pilot, start, None, None, 1e-5)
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
