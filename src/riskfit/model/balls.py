"""A constraint on the coefficients' norm is met by the penalty whose strength gives that norm."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.medians import median_of
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.linalg import Array
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import frozen, solve
from riskfit.penalties import Quadratic
from riskfit.solvers.classes import for_every_class, tiled
from riskfit.solvers.objective import Ask

OUTLYING = 100.0  # a loss this many times the median one says nothing of the other rows
BRACKET_FACTOR = 8  # a larger one brackets the strength in fewer fits, from poorer warm starts
NEGLIGIBLE_STRENGTH = 1e-9  # of the reference: if the norm is still inside, the constraint does not bind
# The search ends when the strength or the norm is known to this share of itself.
STRENGTH_TOLERANCE = 1e-9
NORM_TOLERANCE = 1e-11
MOST_STEPS = 200
SAME_NORM = 1e-4  # of the radius: an unpenalised fit that differs by more is another of many solutions


def norm_of(solution: Solution) -> float:
    problem = solution.problem
    assert problem.penalty is not None and problem.sizes is not None
    if problem.penalty.l1_ratio:
        return replace(problem.base, l1=problem.sizes).penalty(solution.minimum.theta)
    return float(np.sqrt(2 * replace(problem.base, l2=problem.sizes**2).penalty(solution.minimum.theta)))


def strongest_pull(problem: Problem, gradient: Array) -> float:
    """The largest gradient of the summed loss along a penalised coefficient, on the penalty's scale."""
    assert problem.sizes is not None
    sizes, outputs = problem.sizes, problem.base.outputs
    if problem.base.symmetric:
        sizes, gradient = tiled(sizes, outputs), for_every_class(gradient, outputs)
    return float((np.abs(gradient[sizes > 0]) / sizes[sizes > 0]).max())


def reference_strength(problem: Problem) -> float:
    """For an L1 penalty, about the least strength that leaves every penalised coefficient at 0.

    For ridge, the strength that would halve a coefficient on its own.
    """
    assert problem.penalty is not None and problem.sizes is not None
    if not problem.sizes.any():
        raise RiskfitError("The penalty has no column to act on: every term is free. Remove the penalty.")
    if problem.penalty.l1_ratio:
        pull = strongest_pull(problem, problem.base.sums(Ask(problem.start)).gradient)
        return pull / problem.n / problem.penalty.l1_ratio or 1.0
    assert problem.ridge is not None
    return ridge_reference(problem, problem.ridge)


def ridge_reference(problem: Problem, penalty: Quadratic) -> float:
    """The strength at which this penalty would halve a typical coefficient on its own."""
    outputs = problem.base.outputs
    shape = penalty.diagonal(problem.base.size // outputs, outputs)
    moments = problem.base.data.sum(lambda block: np.array([block.X.tdot(block.masses), block.X.squares(block.masses)]))
    mean, square = np.tile(moments, outputs) / problem.n
    curvature = _typical_curvature(problem)
    set_aside = 0
    if problem.coordinates.rotation is not None:
        set_aside = outputs * (problem.coordinates.width - problem.coordinates.size)
    variance = ((square - mean**2)[shape > 0] / shape[shape > 0]).sum() / ((shape > 0).sum() + set_aside)
    return float(curvature * variance) or 1.0


def _typical_curvature(problem: Problem) -> float:
    """Of one row's loss at the start. A loss that may be straight there goes by gradient² / value, outliers aside."""
    model, data = problem.model, problem.base.data
    if model.loss.predicts_mean:
        total = data.sum(lambda block: model.local(block, problem.start).sizes()[1])
        return total / problem.n / model.outputs

    def sizes(block: Block) -> Array:
        size = np.abs(model.local(block, problem.start).value)
        return np.where(size > 0, size, np.nan)

    cap = OUTLYING * median_of(data, sizes)

    def sums(block: Block) -> tuple[float, float]:
        local = model.local(block, problem.start)
        usual = ~(np.abs(local.value) > cap)
        return block.total(usual * np.square(local.gradient)), block.total(usual * np.abs(local.value))

    squared_gradient, total = data.sum(sums)
    return squared_gradient / total if total > 0 else 1.0


def solve_in_ball(problem: Problem, radius: float, warm: Solution | None = None) -> Solution:
    def at(strength: float, warm: Solution | None) -> Solution:
        return solve(replace(problem, strength=strength), warm)

    reference = reference_strength(problem)
    first = reference
    if warm is not None and warm.problem.strength:
        first = warm.problem.strength
    inside = outside = at(first, warm)
    while norm_of(inside) > radius:
        outside, inside = inside, at(inside.problem.strength * BRACKET_FACTOR, inside)
    while norm_of(outside) <= radius:
        if outside.problem.strength < NEGLIGIBLE_STRENGTH * reference:
            return _unconstrained(problem, outside, radius)
        inside, outside = outside, at(outside.problem.strength / BRACKET_FACTOR, outside)
    for step in range(MOST_STEPS):
        low, high = outside.problem.strength, inside.problem.strength
        share = (norm_of(outside) - radius) / (norm_of(outside) - norm_of(inside))
        if high - low < STRENGTH_TOLERANCE * high:
            break
        if min(share, 1 - share) * (norm_of(outside) - norm_of(inside)) < NORM_TOLERANCE * radius:
            break
        # False position, with a bisection at every third step so that both ends move.
        middle = at(low + (high - low) * (0.5 if step % 3 == 2 else share), inside)
        if norm_of(middle) <= radius:
            inside = middle
        else:
            outside = middle
    nearer = outside if share < 0.5 else inside
    if nearer.minimum.duals is None:
        return nearer
    # A kinked loss's solution jumps at the critical strength, where every point in between is optimal too.
    theta = (1 - share) * outside.minimum.theta + share * inside.minimum.theta
    return frozen(nearer.problem, nearer.problem.objective, nearer.minimum._replace(theta=theta))


def _unconstrained(problem: Problem, nearly: Solution, radius: float) -> Solution:
    """The constraint does not bind. With collinear columns a trace of the penalty must still pick the solution."""
    try:
        free = solve(replace(problem, strength=0.0), nearly)
    except NoOptimumError:
        return nearly
    return free if abs(norm_of(free) - norm_of(nearly)) < SAME_NORM * radius else nearly
