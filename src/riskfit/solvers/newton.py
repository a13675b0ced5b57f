"""Newton's method with a line search. A costly Hessian is reused, with BFGS updates, while it still converges."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.solvers.hessians import Hessian
from riskfit.solvers.objective import CHEAP_HESSIAN, COSTLY_HESSIAN, Ask, Objective, Sums
from riskfit.solvers.runs import Diverged, Minimum, Run

# The mean squared error left in η, in units of the noise.
TOLERANCE = 1e-17
MOST_STEPS = 200
LOOK_AHEAD = 1e4  # in steps
# All that is left to gain on the way to infinity is a few decrements. More than this many is a real descent.
TAIL = 100

# Rates: each decrement over the last. Near a minimum, Newton's method with a true Hessian drives the rate to 0.
SLOW_RATE = 0.1  # above this it is not converging quadratically
STALLED_RATE = 0.6  # above this a small decrement has stopped falling
REUSE_RATE = 0.02  # an old Hessian is kept while it does this well, which trades more steps for cheaper ones
FINAL_MARGIN = 30  # a costly Hessian is formed this far inside the goal, so that once is enough

# In units of the dispersion, which makes them changes in log-likelihood.
NEGLIGIBLE_GAIN = 1e-10  # slow steps that gain less may be heading for infinity
REAL_RISE = 0.1  # a larger rise far ahead shows that the minimum is finite
NOTICEABLE_MOVE = 1e-6  # for each row: a step that changes η by less is going nowhere
STALLED_GAIN = 1e-11  # for each row: a decrement below this may be rounding

# Shares of Σ curvature × η². Rounding η alone gives about 1e-32 of it, and these leave room for what builds up.
GOAL_ROUNDING = 1e-29
STALLED_ROUNDING = 1e-25
STALLED_CURVE_ROUNDING = 1e-20
MOVE_ROUNDING = 1e-16

# The line search.
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, with its usual constant
BACKTRACK_RANGE = (0.1, 0.5)  # each trial shortens the step, but a poor parabola must not collapse it
MOST_BACKTRACKS = 40  # the step is then below 1e-12 of its length


def goal(objective: Objective, sums: Sums, tolerance: float) -> float:
    """The Newton decrement at which to stop: the tolerance, or else what rounding allows."""
    return tolerance * sums.dispersion * objective.n + GOAL_ROUNDING * sums.squared_eta


def newton(
    objective: Objective,
    theta: Array,
    factorised: Hessian | None = None,
    *,
    tolerance: float = TOLERANCE,
    exact: bool = True,
) -> Run:
    """`factorised` is a guess at the Hessian. With `exact`, the run ends with the true one."""
    constant = objective.model.quadratic
    start = theta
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
        rate = decrement / previous
        enough = goal(objective, here, tolerance)
        if np.isinf(decrement) and np.isinf(enough):  # the curvature is all but 0, and ∞ ≤ ∞ would pass for convergence
            raise NoOptimumError("The risk is flat, or curves downwards, in some direction.")
        slow = fresh and rate > SLOW_RATE and not constant
        stalled = _stalled(objective, here)
        if slow and decrement <= max(enough, stalled, NEGLIGIBLE_GAIN * first.dispersion):
            far = yield from _look_ahead(objective, theta, here, step, decrement, first)
            if far is not None:
                theta, previous = far, np.inf
                here = yield Ask(theta, hessian=True)
                continue
        rounding = fresh and rate > STALLED_RATE and decrement < stalled
        done = decrement <= enough or rounding
        if done and (fresh or not exact):
            return Minimum(theta + step, here, factorised if fresh else None)
        if not exact:
            ending = False
        elif objective.hessian_cost >= COSTLY_HESSIAN:
            ending = decrement * FINAL_MARGIN <= enough
        else:
            ending = done or 0 < decrement * rate <= enough
        refresh = not constant and (ending or _worth_refreshing(objective.hessian_cost, rate, len(updates), fresh))
        moved, there = yield from line_search(objective, theta, here, step, decrement, refresh)
        change = objective.gradient(there, moved) - gradient
        if not constant and change @ (moved - theta) > 0:
            updates.append((moved - theta, change))
        theta, here, previous = moved, there, decrement
    raise no_minimum(objective, step)


def _worth_refreshing(cost: float, rate: float, reuses: int, fresh: bool) -> bool:
    """A very costly Hessian waits until cheap passes have cost half as much."""
    if cost <= CHEAP_HESSIAN:
        return True
    slow = rate > (SLOW_RATE if fresh else REUSE_RATE)
    return slow and (cost < COSTLY_HESSIAN or reuses > cost / 2)


def no_minimum(objective: Objective, direction: Array) -> NoOptimumError:
    """Why a run gave up while it was still heading somewhere."""
    return NoOptimumError("The solver did not reach the minimum.") if objective.has_minimum else Diverged(direction)


def _look_ahead(
    objective: Objective, theta: Array, here: Sums, step: Array, decrement: float, first: Sums
) -> Generator[Ask, Sums, Array | None]:
    """For steps that gain almost nothing and yet do not shrink: a far better θ along this one, if there is one.

    There is where one outlying row's curvature held the others back. If instead going on moves η and never costs
    anything, the minimum seems to be at infinity.
    """
    far = theta + LOOK_AHEAD * step
    there = yield Ask(far, probe=step)
    assert there.reach is not None
    rise = objective.value(there, far) - objective.value(here, theta)
    rounding = _rounding(objective, theta, here)
    least_move = NOTICEABLE_MOVE * first.dispersion * objective.n + MOVE_ROUNDING * here.squared_eta
    moves = there.reach.high**2 * first.absolute_curvature > least_move
    if rise < -TAIL * decrement - rounding or (moves and objective.bounded and rise <= rounding):
        return far
    if moves and not objective.has_minimum and not rise > REAL_RISE * first.dispersion:
        raise Diverged(step)
    return None


def _rounding(objective: Objective, theta: Array, here: Sums) -> float:
    """A bound on the rounding in the objective's value."""
    bound = (
        1e-12 * abs(objective.value(here, theta))  # from adding up the rows
        + 1e-13 * np.sqrt(here.squared_eta * here.dispersion * objective.n)  # from η, through the gradient
        + 1e-28 * here.squared_eta  # from η, through the curvature
    )
    if not objective.model.loss.link.has_units:  # a deviance is a difference of larger terms
        bound += 1e-15 * here.squared_eta
    return float(bound)


def _stalled(objective: Objective, here: Sums) -> float:
    """A decrement below this that has stopped falling is rounding. A curve's η can lose many more digits than Xθ."""
    rounding = STALLED_ROUNDING if objective.model.linear else STALLED_CURVE_ROUNDING
    return STALLED_GAIN * here.dispersion * objective.n + rounding * here.squared_eta


def _rise(objective: Objective, theta: Array, here: Sums, moved: Array, there: Sums, expected: float) -> float:
    """How much the objective rose, less what rounding could explain, on a move that was to gain `expected`.

    One outlying outcome's loss can drown the change in all the others. The gradients at the two ends then tell it.
    """
    rise = objective.value(there, moved) - objective.value(here, theta)
    rounding = _rounding(objective, theta, here)
    if not abs(rise) <= rounding or expected < _stalled(objective, here):
        return rise - rounding
    smooth = (here.gradient + there.gradient) @ (moved - theta) / 2
    return float(smooth + objective.penalty(moved) - objective.penalty(theta))


def line_search(
    objective: Objective, theta: Array, here: Sums, step: Array, decrement: float, hessian: bool
) -> Generator[Ask, Sums, tuple[Array, Sums]]:
    length = 1.0
    for _ in range(MOST_BACKTRACKS):
        moved = theta + length * step
        there = yield Ask(moved, hessian)
        rise = _rise(objective, theta, here, moved, there, length * decrement)
        if rise <= -SUFFICIENT_DECREASE * length * decrement and np.isfinite(there.gradient).all():
            return moved, there
        lowest = 0.5 * length * decrement / (rise + length * decrement)  # of the parabola through what is known
        length *= float(np.clip(lowest, *BACKTRACK_RANGE)) if np.isfinite(lowest) else BACKTRACK_RANGE[0]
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
