"""Newton's method with a line search. A costly Hessian is reused, with BFGS updates, while it still converges."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.solvers.hessians import Hessian
from riskfit.solvers.objective import Ask, Objective, Sums
from riskfit.solvers.runs import Diverged, Minimum, Run

# The mean squared error left in η, in units of the noise.
TOLERANCE = 1e-17
MOST_STEPS = 200
LOOK_AHEAD = 1e4  # in steps
# All that is left to gain on the way to infinity is a few decrements. More than this many is a real descent.
TAIL = 100


def goal(objective: Objective, sums: Sums, tolerance: float) -> float:
    """The Newton decrement at which to stop: the tolerance, or else what rounding allows."""
    return tolerance * sums.dispersion * objective.n + 1e-29 * sums.squared_eta


def newton(
    objective: Objective,
    theta: Array,
    factorised: Hessian | None = None,
    *,
    tolerance: float = TOLERANCE,
    exact: bool = True,
) -> Run:
    """`factorised` is a guess at the Hessian. With `exact`, the run ends with the true one."""
    constant, start = objective.model.quadratic, theta
    first = here = yield Ask(theta, hessian=factorised is None)
    if not np.isfinite(here.loss):
        raise NoOptimumError("The loss is not finite at the start.")
    updates: list[tuple[Array, Array]] = []
    previous = np.inf
    for _ in range(MOST_STEPS):
        if here.curvature is not None and not (constant and factorised is not None):
            factorised, updates = objective.factorise(here.hessian), []
        if factorised is None and objective.model.loss.limits is not None and previous < np.inf:
            raise no_minimum(objective, theta - start)  # every row's curvature has underflowed
        if factorised is None:
            raise NoOptimumError("The risk is flat, or curves downwards, in some direction.")
        fresh = constant or here.curvature is not None
        gradient = objective.gradient(here, theta)
        step = -_solve(factorised, updates, gradient)
        decrement = float(-gradient @ step)
        rate, enough = decrement / previous, goal(objective, here, tolerance)
        slow = fresh and rate > 0.1 and not constant
        stalled = _stalled(objective, here)
        if slow and decrement <= max(enough, stalled, 1e-10 * first.dispersion):
            far = yield from _look_ahead(objective, theta, here, step, decrement, first)
            if far is not None:
                theta, previous = far, np.inf
                here = yield Ask(theta, hessian=True)
                continue
        rounding = fresh and rate > 0.6 and decrement < stalled
        done = decrement <= enough or rounding
        if done and (fresh or not exact):
            return Minimum(theta + step, here, factorised if fresh else None)
        ending = exact and (
            decrement * 30 <= enough if objective.hessian_cost >= 20 else done or 0 < decrement * rate <= enough
        )
        refresh = not constant and (ending or _worth_refreshing(objective.hessian_cost, rate, len(updates), fresh))
        moved, there = yield from line_search(objective, theta, here, step, decrement, refresh)
        change = objective.gradient(there, moved) - gradient
        if not constant and change @ (moved - theta) > 0:
            updates.append((moved - theta, change))
        theta, here, previous = moved, there, decrement
    raise no_minimum(objective, step)


def _worth_refreshing(cost: float, rate: float, reuses: int, fresh: bool) -> bool:
    """A very costly Hessian waits until cheap passes have cost half as much."""
    return cost <= 2 or (rate > (0.1 if fresh else 0.02) and (cost < 20 or reuses > cost / 2))


def no_minimum(objective: Objective, direction: Array) -> NoOptimumError:
    """Why a run gave up while it was still heading somewhere."""
    return NoOptimumError("The solver did not reach the minimum.") if objective.has_minimum else Diverged(direction)


def _look_ahead(
    objective: Objective, theta: Array, here: Sums, step: Array, decrement: float, first: Sums
) -> Generator[Ask, Sums, Array | None]:
    """For steps that gain almost nothing and yet do not shrink: a far better θ along this one, if there is one.

    There is where one wild row's curvature held the others back. If instead going on moves η and never costs anything,
    the minimum seems to be at infinity.
    """
    far = theta + LOOK_AHEAD * step
    there = yield Ask(far, probe=step)
    assert there.reach is not None
    rise = objective.value(there, far) - objective.value(here, theta)
    rounding = _rounding(objective, theta, here)
    moves = (
        there.reach.high**2 * first.absolute_curvature
        > 1e-6 * first.dispersion * objective.n + 1e-16 * here.squared_eta
    )
    if rise < -TAIL * decrement - rounding or (moves and objective.bounded and rise <= rounding):
        return far
    if moves and not objective.has_minimum and not rise > 0.1 * first.dispersion:
        raise Diverged(step)
    return None


def _rounding(objective: Objective, theta: Array, here: Sums) -> float:
    """A bound on the rounding in the objective's value."""
    bound = (
        1e-12 * abs(objective.value(here, theta))
        + 1e-13 * np.sqrt(here.squared_eta * here.dispersion * objective.n)
        + 1e-28 * here.squared_eta
    )
    if not objective.model.loss.link.has_units:  # a deviance is a difference of larger terms
        bound += 1e-15 * here.squared_eta
    return float(bound)


def _stalled(objective: Objective, here: Sums) -> float:
    """A decrement below this that has stopped falling is rounding. A curve's η can lose many more digits than Xθ."""
    return 1e-11 * here.dispersion * objective.n + (1e-25 if objective.model.linear else 1e-20) * here.squared_eta


def _rise(objective: Objective, theta: Array, here: Sums, moved: Array, there: Sums, expected: float) -> float:
    """How much the objective rose, less what rounding could explain, on a move that was to gain `expected`.

    One wild outcome's loss can drown the change in all the others. The slopes at the two ends then tell it.
    """
    rise, rounding = objective.value(there, moved) - objective.value(here, theta), _rounding(objective, theta, here)
    if not abs(rise) <= rounding or expected < _stalled(objective, here):
        return rise - rounding
    smooth = (here.gradient + there.gradient) @ (moved - theta) / 2
    return float(smooth + objective.penalty(moved) - objective.penalty(theta))


def line_search(
    objective: Objective, theta: Array, here: Sums, step: Array, decrement: float, hessian: bool
) -> Generator[Ask, Sums, tuple[Array, Sums]]:
    length = 1.0
    for _ in range(40):
        moved = theta + length * step
        there = yield Ask(moved, hessian)
        rise = _rise(objective, theta, here, moved, there, length * decrement)
        if rise <= -1e-4 * length * decrement and np.isfinite(there.gradient).all():
            return moved, there
        lowest = 0.5 * length * decrement / (rise + length * decrement)  # of the parabola through what is known
        length *= float(np.clip(lowest, 0.1, 0.5)) if np.isfinite(lowest) else 0.1
    raise NoOptimumError("No step lowers the risk.")


def _solve(factorised: Hessian, updates: list[tuple[Array, Array]], gradient: Array) -> Array:
    """The two loops of limited-memory BFGS."""
    shares = []
    for moved, change in reversed(updates):
        shares.append(moved @ gradient / (moved @ change))
        gradient = gradient - shares[-1] * change
    step = factorised.solve(gradient)
    for (moved, change), share in zip(updates, reversed(shares), strict=True):
        step += (share - change @ step / (moved @ change)) * moved
    return step
