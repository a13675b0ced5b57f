"""L1 penalties: proximal Newton steps on a working set of columns, which grows until no other column wants in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, invert
from riskfit.objective.sums import Ask, Objective, Sums
from riskfit.solvers.newton import MOST_STEPS, goal, line_search
from riskfit.solvers.runs import Diverged, Minimum, Run

Inner = Callable[[Objective, Array], Minimum]
Check = Callable[[Array, Minimum], Sums]  # the sums over all columns, at a θ and at the minimum that gave it


def on_working_set(objective: Objective, theta: Array, sums: Sums, inner: Inner, check: Check) -> Minimum:
    """`sums` are those at the starting θ, which is usually the solution for a larger penalty."""
    l1 = objective.l1
    assert l1 is not None
    working, found, nearby = (theta != 0) | (l1 == 0), None, None
    while True:
        pull = np.abs(objective.gradient(sums, theta)) / np.where(l1 > 0, l1, np.inf)
        if found is not None and not (pull[~working] > 1 + 1e-9).any():
            return Minimum(theta, sums, duals=found.duals, nearby=nearby)
        # The sequential strong rule: a column's pull seldom grows faster than the penalty shrinks.
        likely = np.flatnonzero(~working & (pull > np.clip(2 - pull.max(), 0.85, 1.0)))
        working[likely[np.argsort(-pull[likely])[: max(50, working.sum())]]] = True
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
            hessian, nearby = (
                np.ascontiguousarray(objective.penalised(here.curvature)),
                (np.arange(len(theta)), here.curvature),
            )
        gradient, enough = objective.gradient(here, theta), goal(objective, here, tolerance)
        target = _quadratic_minimum(hessian, gradient, theta, l1, enough)
        step = target - theta
        decrement = step @ hessian @ step
        if decrement <= enough or objective.model.quadratic:
            return Minimum(target, objective.sums(Ask(target)) if objective.expansion else here, nearby=nearby)
        refresh = objective.hessian_cost <= 2 or decrement > 0.05 * previous
        theta, here = yield from line_search(objective, theta, here, step, decrement, refresh)
        previous = decrement
    raise Diverged(step)


def _quadratic_minimum(hessian: Array, gradient: Array, start: Array, l1: Array, enough: float) -> Array:
    """Coordinate descent finds which coefficients are not 0. If it is slow to finish, linear solves do."""
    from riskfit.solvers.descent_kernel import descend

    theta, gradient = start.copy(), gradient.copy()
    for attempt in range(500):
        if descend(theta, gradient, hessian, l1, enough / 100, 20 + 10 * attempt) <= enough / 100:
            return theta
        active = np.flatnonzero((theta != 0) | (l1 == 0))
        inverse = invert(hessian[np.ix_(active, active)] + np.diag(1e-13 * hessian.diagonal()[active]))
        if inverse is None:
            continue
        now = theta[active]
        step = -inverse.solve(gradient[active] + l1[active] * np.sign(now))
        until_zero = np.where((l1[active] > 0) & (now * step < 0), -now / step, np.inf)
        length = until_zero.min(initial=1.0)
        theta[active] = np.where(until_zero == length, 0.0, now + length * step)
        gradient += (theta[active] - now) @ hessian[active]
    raise NoOptimumError("Coordinate descent did not settle. Use a larger strength.")
