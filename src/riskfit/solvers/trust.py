"""A trust region, for objectives that may not be convex. Newton's method finishes from where it stops."""

from __future__ import annotations

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.solvers.newton import goal, newton
from riskfit.solvers.objective import Ask, Objective
from riskfit.solvers.runs import Run

MOST_STEPS = 3000
HANDOVER_TOLERANCE = 1e-9  # near enough to the minimum for Newton's method, which is faster from there
# Relative steps begin at this share of each parameter. One near 0 counts as a share of its start, to cross 0.
FIRST_RELATIVE_RADIUS = 0.1
SMALLEST_SHARE_OF_START = 1e-3
LOSS_ROUNDING = 1e-15  # a promised gain below this share of the loss could not be seen
# The usual bounds on the actual gain over the promised one: to widen the region, to keep it, and to take the step.
GOOD_RATIO = 0.75
FAIR_RATIO = 0.25
ACCEPTED_RATIO = 1e-4
# The radius is only a guide, so the damping is found roughly.
MOST_DAMPING_STEPS = 50
RADIUS_SLACK = 1.01
# At a saddle, an eigenvalue is negative by more than rounding, and the step stops well short of the radius.
NEGATIVE_EIGENVALUE = 1e-8
SHORT_STEP = 0.9


def trust_region(objective: Objective, theta: Array, *, relative: bool = False, sizes: Array | None = None) -> Run:
    """Steps are measured by the curvature, by the columns' `sizes`, or `relative` to each parameter."""
    here = yield Ask(theta, hessian=True)
    if not np.isfinite(here.loss + here.gradient.sum() + here.curvature.sum()):
        raise NoOptimumError("The loss or its derivatives are not finite at the start.")
    scale = np.zeros(len(theta))
    radius = FIRST_RELATIVE_RADIUS if relative else 0.0
    floor = np.where(theta == 0, 1.0, SMALLEST_SHARE_OF_START * np.abs(theta))
    for _ in range(MOST_STEPS):
        curvature = objective.penalised(here.curvature)
        if relative:
            scale = 1 / np.maximum(np.abs(theta), floor)
        else:
            scale = np.maximum(scale, np.sqrt(np.abs(curvature.diagonal())))
        units = np.where(scale > 0, scale, 1.0) if sizes is None else sizes
        values, vectors = np.linalg.eigh(curvature / units / units[:, None])
        gradient = vectors.T @ (objective.gradient(here, theta) / units)
        if values[0] > 0 and gradient @ (gradient / values) <= goal(objective, here, HANDOVER_TOLERANCE):
            break
        radius = radius or float(np.linalg.norm(units * theta) or np.linalg.norm(gradient) or 1.0)
        step = _bounded_step(values, gradient, radius)
        promised = -step @ (gradient + values * step / 2)
        moved = theta + vectors @ step / units
        if not promised > LOSS_ROUNDING * abs(here.loss) or np.array_equal(moved, theta):
            break
        there = yield Ask(moved, hessian=True)
        gained = objective.value(here, theta) - objective.value(there, moved)
        ratio = gained / promised if np.isfinite(there.gradient.sum() + there.curvature.sum()) else -1.0
        length = float(np.linalg.norm(step))
        if ratio > GOOD_RATIO:
            radius = max(radius, 2 * length)
        elif not ratio > FAIR_RATIO:  # or NaN
            radius = length / 3
        if ratio > ACCEPTED_RATIO:
            theta, here = moved, there
    else:
        raise NoOptimumError(f"The solver was still moving after {MOST_STEPS:,} steps.")
    return (yield from newton(objective, theta))


def _bounded_step(values: Array, gradient: Array, radius: float) -> Array:
    """The minimum of a diagonal quadratic within a ball, by Newton's method on the damping."""
    least = max(0.0, -values[0]) + 1e-30 * np.abs(values).max() + 1e-15 * abs(values[0]) + 1e-300
    damping = max(least, float((np.abs(gradient) / radius - values).max()))
    for _ in range(MOST_DAMPING_STEPS):
        step = -gradient / (values + damping)
        length = np.linalg.norm(step)
        if length <= RADIUS_SLACK * radius:
            break
        damping += (length / radius - 1) * length**2 / (step @ (step / (values + damping)))
    if values[0] < -NEGATIVE_EIGENVALUE * values[-1] and length < SHORT_STEP * radius:  # at a saddle, slide off it
        step[0] -= np.copysign(np.sqrt(radius**2 - length**2), gradient[0])
    return step
