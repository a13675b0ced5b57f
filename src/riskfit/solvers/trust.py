"""A trust region, for objectives that may not be convex. Newton's method finishes from where it stops."""

from __future__ import annotations

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.solvers.newton import goal, newton
from riskfit.solvers.objective import Ask, Objective
from riskfit.solvers.runs import Run

MOST_STEPS = 3000


def trust_region(objective: Objective, theta: Array, *, relative: bool = False, sizes: Array | None = None) -> Run:
    """Steps are measured by the curvature, by the columns' `sizes`, or `relative` to each parameter."""
    here = yield Ask(theta, hessian=True)
    if not np.isfinite(here.loss + here.gradient.sum() + here.curvature.sum()):
        raise NoOptimumError("The loss or its derivatives are not finite at the start.")
    scale, radius = np.zeros(len(theta)), 0.1 if relative else 0.0
    floor = np.where(theta == 0, 1.0, 1e-3 * np.abs(theta))
    for _ in range(MOST_STEPS):
        curvature = objective.penalised(here.curvature)
        scale = (
            1 / np.maximum(np.abs(theta), floor)
            if relative
            else np.maximum(scale, np.sqrt(np.abs(curvature.diagonal())))
        )
        units = np.where(scale > 0, scale, 1.0) if sizes is None else sizes
        values, vectors = np.linalg.eigh(curvature / units / units[:, None])
        gradient = vectors.T @ (objective.gradient(here, theta) / units)
        if values[0] > 0 and gradient @ (gradient / values) <= goal(objective, here, 1e-9):
            break
        radius = radius or float(np.linalg.norm(units * theta) or np.linalg.norm(gradient) or 1.0)
        step = _bounded_step(values, gradient, radius)
        promised = -step @ (gradient + values * step / 2)
        moved = theta + vectors @ step / units
        if not promised > 1e-15 * abs(here.loss) or np.array_equal(moved, theta):
            break
        there = yield Ask(moved, hessian=True)
        gained = objective.value(here, theta) - objective.value(there, moved)
        ratio = gained / promised if np.isfinite(there.gradient.sum() + there.curvature.sum()) else -1.0
        length = float(np.linalg.norm(step))
        radius = max(radius, 2 * length) if ratio > 0.75 else radius if ratio > 0.25 else length / 3
        if ratio > 1e-4:
            theta, here = moved, there
    else:
        raise NoOptimumError(f"The solver was still moving after {MOST_STEPS:,} steps.")
    return (yield from newton(objective, theta))


def _bounded_step(values: Array, gradient: Array, radius: float) -> Array:
    """The minimum of a diagonal quadratic within a ball, by Newton's method on the damping."""
    least = max(0.0, -values[0]) + 1e-30 * np.abs(values).max() + 1e-15 * abs(values[0]) + 1e-300
    damping = max(least, float((np.abs(gradient) / radius - values).max()))
    for _ in range(50):
        step = -gradient / (values + damping)
        length = np.linalg.norm(step)
        if length <= 1.01 * radius:
            break
        damping += (length / radius - 1) * length**2 / (step @ (step / (values + damping)))
    if values[0] < -1e-8 * values[-1] and length < 0.9 * radius:  # at a saddle, slide off it
        step[0] -= np.copysign(np.sqrt(radius**2 - length**2), gradient[0])
    return step
