"""Choosing the solver for an objective, and its start."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, Root
from riskfit.losses.stiffened import Stiffened
from riskfit.model.kinks import minimise_kinked
from riskfit.solvers.hessians import DenseHessian
from riskfit.solvers.lasso import minimise_l1
from riskfit.solvers.newton import newton
from riskfit.solvers.objective import CHEAP_HESSIAN, COSTLY_HESSIAN, Ask, Objective, Sums
from riskfit.solvers.runs import Minimum, run_alone
from riskfit.solvers.trust import trust_region

# The shares of its stand-in curvature that a loss is given in turn, on the way to its own.
STAND_IN_SHARES = (1.0, 1e-2, 1e-4, 1e-7)
# Solutions that serve only as starts need few digits.
PILOT_TOLERANCE = 1e-5
STAND_IN_TOLERANCE = 1e-6
DIAGONAL_FLOOR = 1e-9  # of the first column's curvature: keeps a diagonal guess at the Hessian invertible

# Least squares from the Gram matrix is corrected from the rows in any of these cases.
FEW_CELLS = 1e5  # another pass costs next to nothing
HIGH_INFLATION = 1e3  # a variance inflation factor that costs three digits
NEARLY_ALL_EXPLAINED = 1e-5  # the share of the loss that is left, which is then a difference of far larger numbers

MOST_ROWS_SOLVED_TWICE = 2000  # a second search may find a lower minimum, but doubles the time
# Minima tie within these shares of the objective and of Σ curvature × η², and the one nearest the start is taken.
TIED_VALUE = 1e-8
TIED_ROUNDING = 1e-24


def minimise(
    objective: Objective, start: Array, known: Sums | None, pilot: Objective | None, tolerance: float
) -> Minimum:
    model = objective.model
    if not model.loss.smooth:
        return minimise_kinked(objective, start, known)
    if not model.convex:
        return _best_local_minimum(objective, start)
    if objective.expansion is not None and objective.l1 is None:
        return _least_squares(objective, start)
    try:
        return _by_newton(objective, start, known, pilot, tolerance)
    except NoOptimumError:  # without a known minimum, the caller first finds out whether there is one
        if model.quadratic or not objective.has_minimum:
            raise
    return _from_afar(objective, start, tolerance)


def _by_newton(
    objective: Objective, start: Array, known: Sums | None, pilot: Objective | None, tolerance: float
) -> Minimum:
    if objective.l1 is not None:
        return minimise_l1(objective, start, known, tolerance)
    model, factorised = objective.model, None
    if pilot is not None:
        pilot = replace(pilot, l2=objective.l2, l2_cross=objective.l2_cross)
        try:
            start, _, factorised, *_ = minimise(pilot, start, None, None, PILOT_TOLERANCE)
        except NoOptimumError:
            factorised = None  # a sample can be separated where the data is not
    elif known is not None and known.curvature is not None and objective.hessian_cost > CHEAP_HESSIAN:
        factorised = objective.factorise(known.hessian)
    elif objective.hessian_cost >= COSTLY_HESSIAN and not model.is_vector and model.loss.limits is not None:
        sizes = objective.data.sum(lambda block: block.X.squares(block.masses * model.local(block, start).curvature))
        ridge = 0 if objective.l2 is None else objective.l2
        factorised = DenseHessian(Root(np.diag((sizes + ridge + DIAGONAL_FLOOR * sizes[0]) ** -0.5)))
    return run_alone(objective, newton(objective, start, factorised, tolerance=tolerance))


def _from_afar(objective: Objective, start: Array, tolerance: float) -> Minimum:
    """Far from its minimum a loss can be straight, with no curvature to go by. It is lent some, and then less."""
    model, theta = objective.model, start
    for share in STAND_IN_SHARES:
        lent = replace(objective, model=replace(model, loss=Stiffened(model.loss, share)))
        theta = _roughly(lent, theta)
    try:
        return _by_newton(objective, theta, None, None, tolerance)
    except NoOptimumError:
        if objective.l1 is not None or objective.subspace is not None:
            raise
    sizes = objective.data.sum(lambda block: block.X.squares(block.masses))
    sizes = np.sqrt(np.tile(np.where(sizes > 0, sizes, 1.0), model.outputs))
    return run_alone(objective, trust_region(objective, theta, sizes=sizes))


def _roughly(objective: Objective, start: Array) -> Array:
    """Near the minimum; or the start, if the solver fails."""
    try:
        return _by_newton(replace(objective, bounded=True), start, None, None, STAND_IN_TOLERANCE).theta
    except NoOptimumError:
        return start


def _least_squares(objective: Objective, start: Array) -> Minimum:
    """Solve from the Gram matrix. Where that could lose digits, or checking is cheap, correct it from the rows."""
    assert objective.expansion is not None
    origin, known = objective.expansion
    factorised = objective.factorise(known.curvature)
    if factorised is None:
        raise NoOptimumError("The columns are too nearly collinear for this strength.")
    theta = origin - factorised.solve(objective.gradient(known, origin))
    sums = objective.sums(Ask(theta))
    inflation = (np.vecdot(factorised.root, factorised.root) * known.curvature.diagonal()).max()
    is_cheap = objective.n * objective.size < FEW_CELLS
    if is_cheap or inflation > HIGH_INFLATION or sums.loss < NEARLY_ALL_EXPLAINED * known.loss:
        exact = replace(objective, expansion=None)
        theta, sums, *_ = run_alone(exact, newton(exact, theta, factorised))
    return Minimum(theta, sums._replace(curvature=known.curvature), factorised)


def _best_local_minimum(objective: Objective, start: Array) -> Minimum:
    """Two ways of measuring steps fail on different problems. Small problems try both."""
    found, failure = [], None
    for relative in (False, True):
        try:
            found.append(run_alone(objective, trust_region(objective, start, relative=relative)))
        except NoOptimumError as error:
            failure = failure or error
        if found and objective.n > MOST_ROWS_SOLVED_TWICE:
            break
    if not found:
        raise failure or NoOptimumError()
    least = min(objective.value(one.sums, one.theta) for one in found)
    ties = [
        one
        for one in found
        if objective.value(one.sums, one.theta)
        <= least + TIED_VALUE * abs(least) + TIED_ROUNDING * one.sums.squared_eta
    ]
    return min(ties, key=lambda one: float(np.sum(np.abs(one.theta - start) / (np.abs(start) + 1e-12))))
