"""L1 penalties: proximal Newton steps on a working set of columns, which grows until no other column wants in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, invert
from riskfit.solvers.by_class import ByClass
from riskfit.solvers.classes import contrasts, own_coefficients
from riskfit.solvers.newton import MOST_STEPS, TOLERANCE, goal, line_search, no_minimum
from riskfit.solvers.objective import CHEAP_HESSIAN, Ask, Objective, Sums
from riskfit.solvers.runs import Minimum, Run, run_alone

Inner = Callable[[Objective, Array], Minimum]
Check = Callable[[Array, Minimum], Sums]  # the sums over all columns, at a θ and at the minimum that gave it

# Squared loss is solved in one step, to a tolerance set by the loss before it. If less than this share of that loss is
# left, the step was too rough for what remains, and another is taken from the rows.
NEARLY_ALL_EXPLAINED = 1e-8
KKT_SLACK = 1e-9  # a gradient may exceed its L1 weight by this share, which is rounding, and its column stay out
# Admitting more columns at once makes each solve larger, and admitting fewer takes more passes over all of them.
LEAST_PULL = 0.85  # as a share of the L1 weight
FEWEST_ADMITTED = 50  # beyond this, the working set at most doubles
REUSE_RATE = 0.05  # an old Hessian is kept while each decrement is below this share of the last
DESCENT_MARGIN = 100  # one sweep's gain understates what is left, so descent goes this far inside the goal
MOST_ATTEMPTS = 500
JITTER = 1e-13  # on the diagonal, so that collinear active columns can be factorised


def minimise_l1(objective: Objective, start: Array, known: Sums | None, tolerance: float) -> Minimum:
    """For a smooth loss."""
    known = known or objective.sums(Ask(start))
    if objective.symmetric:
        return _by_class(objective, start, known, tolerance)
    found = _on_smooth_working_set(objective, start, known, tolerance)
    scale = known.loss if objective.expansion is None else objective.expansion[1].loss
    if not objective.model.quadratic or found.sums.loss >= NEARLY_ALL_EXPLAINED * scale:
        return found
    exact = replace(objective, expansion=None)
    return _on_smooth_working_set(exact, found.theta, exact.sums(Ask(found.theta)), tolerance)


def _by_class(objective: Objective, start: Array, known: Sums, tolerance: float) -> Minimum:
    """Solve for every class's own coefficients, and give their contrasts."""
    wide, width = ByClass.of(objective), objective.size // objective.outputs
    start = own_coefficients(start, objective.outputs, objective.l1, objective.l2)
    found = _on_smooth_working_set(wide, start, wide.widened(known._replace(curvature=None)), tolerance)
    assert found.nearby is not None
    places, curvature = found.nearby
    first = np.searchsorted(places, width)
    nearby = places[first:] - width, curvature[first:, first:]
    return Minimum(contrasts(found.theta, objective.outputs), wide.narrowed(found.sums), nearby=nearby)


def _on_smooth_working_set(objective: Objective, start: Array, known: Sums, tolerance: float) -> Minimum:
    return on_working_set(
        objective,
        start,
        known,
        lambda part, theta: run_alone(part, proximal_newton(part, theta, tolerance)),
        lambda theta, _: objective.sums(Ask(theta)),
    )


def on_working_set(objective: Objective, theta: Array, sums: Sums, inner: Inner, check: Check) -> Minimum:
    """`sums` are those at the starting θ, which is usually the solution for a larger penalty."""
    l1 = objective.l1
    assert l1 is not None
    working = (theta != 0) | (l1 == 0)
    found = nearby = None
    while True:
        pull = np.abs(objective.gradient(sums, theta)) / np.where(l1 > 0, l1, np.inf)
        if found is not None and not (pull[~working] > 1 + KKT_SLACK).any():
            return Minimum(theta, sums, duals=found.duals, nearby=nearby)
        # The sequential strong rule: a column's pull seldom grows faster than the penalty shrinks.
        likely = np.flatnonzero(~working & (pull > np.clip(2 - pull.max(), LEAST_PULL, 1.0)))
        working[likely[np.argsort(-pull[likely])[: max(FEWEST_ADMITTED, working.sum())]]] = True
        working[np.argmax(pull)] = True
        columns = objective.columns(working)
        places = objective.places(columns)
        working[places] = True
        part = objective.restricted(columns)
        if part is not objective and part.expansion is None:
            part = replace(part, data=part.data.held(objective.n * len(columns)))
        found = inner(part, theta[places])
        nearby = None if found.nearby is None else (places, found.nearby[1])
        theta = np.zeros(objective.size)
        theta[places] = found.theta
        if len(places) == objective.size:
            return found
        sums = check(theta, found)


def proximal_newton(objective: Objective, theta: Array, tolerance: float) -> Run:
    l1 = objective.l1
    assert l1 is not None
    here = yield Ask(theta, hessian=True)
    previous = np.inf
    for _ in range(MOST_STEPS):
        if here.curvature is not None:
            hessian = np.ascontiguousarray(objective.penalised(here.curvature))
            nearby = (np.arange(len(theta)), here.curvature)
        gradient = objective.gradient(here, theta)
        enough = goal(objective, here, tolerance)
        if not np.isfinite(here.loss) or ((hessian.diagonal() <= 0) & (np.abs(gradient) > l1)).any():
            raise NoOptimumError("The risk has no curvature to go by.")
        # Coordinate descent's error depends on its order, which must not be felt where it is that of classes' names.
        precision = goal(objective, here, TOLERANCE) if isinstance(objective, ByClass) else enough
        target = _quadratic_minimum(hessian, gradient, theta, l1, precision)
        step = target - theta
        decrement = step @ hessian @ step
        if decrement <= enough or objective.model.quadratic:
            if objective.model.quadratic:
                here = yield Ask(target)
            return Minimum(target, here, nearby=nearby)
        refresh = objective.hessian_cost <= CHEAP_HESSIAN or decrement > REUSE_RATE * previous
        theta, here = yield from line_search(objective, theta, here, step, decrement, refresh)
        previous = decrement
    raise no_minimum(objective, step)


def _quadratic_minimum(hessian: Array, gradient: Array, start: Array, l1: Array, enough: float) -> Array:
    """Coordinate descent finds which coefficients are not 0. If it is slow to finish, linear solves do."""
    from riskfit.solvers.descent_kernel import descend

    theta, gradient = start.copy(), gradient.copy()
    for attempt in range(MOST_ATTEMPTS):
        if descend(theta, gradient, hessian, l1, enough / DESCENT_MARGIN, 20 + 10 * attempt) <= enough / DESCENT_MARGIN:
            return theta
        active = np.flatnonzero((theta != 0) | (l1 == 0))
        inverse = invert(hessian[np.ix_(active, active)] + np.diag(JITTER * hessian.diagonal()[active]))
        if inverse is None:
            continue
        now = theta[active]
        step = -inverse.solve(gradient[active] + l1[active] * np.sign(now))
        until_zero = np.where((l1[active] > 0) & (now * step < 0), -now / step, np.inf)
        length = until_zero.min(initial=1.0)
        theta[active] = np.where(until_zero == length, 0.0, now + length * step)
        gradient += (theta[active] - now) @ hessian[active]
    raise NoOptimumError("Coordinate descent did not settle. Use a larger strength.")
