"""The leave-out risk along the strength of a quadratic penalty."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import task
from riskfit.data.summing import sum_in_order
from riskfit.data.units import Units
from riskfit.errors import NoOptimumError
from riskfit.learners.paths import INTERPOLATES, STRENGTHS, TOLERANCE, Point, score
from riskfit.linalg import LEVERAGE_ONE, Array, invert
from riskfit.model.problem import Problem
from riskfit.model.solve import solve
from riskfit.penalties import Quadratic
from riskfit.solvers.objective import Ask

BEYOND_LUCK = 0.25  # a score below this share of the others' best shows an outcome that is all but free of noise

# The walk, in powers of ten of the strength. A cheap problem can afford finer steps, and to look further past its best.
CHEAP_WORK = 2e7  # rows × coefficients²
CHEAP_STEP, CHEAP_BEYOND = 0.2, 1.5
COSTLY_STEP, COSTLY_BEYOND = 0.5, 0.5
CHEAP_TOLERANCE = 1e-17  # that is, to rounding
COSTLY_START = 3  # times coefficients / rows: the first strength, since more rows need a lighter penalty
LOWEST_PLACE, HIGHEST_PLACE = -10, 5  # bound a walk whose risk never turns
PLACE_ROUNDING = 1e-9  # in a difference of places
# The walk has reached a limit of the path when neither of these changes by more.
FLAT_DF = 1e-3  # for each power of ten
FLAT_RISK = 1e-6  # as a share

# The spectral path.
ROUNDING = 1e-13  # a smaller share of the curvature is rounding; as much is added, so that the Hessian factorises
LEAST_DATA_SHARE = 1e-11  # a direction with less of its curvature from the rows is the penalty's alone
LEAST_RATIO = 1e-11  # of a strength to the typical curvature, which keeps it clear of that rounding
# The grid runs from where every direction is shrunk to 0.1% of itself, to where none loses more than 0.1%.
ABOVE_HALVING, BELOW_HALVING = 1e3, 1e-3
LEAST_SHRINKAGE = 0.01  # over n: with many rows the best penalty is lighter still, so the grid goes further


def ridge_path(
    at: Callable[[float], Problem], penalty: Quadratic, reference: float, units: Units | None, *, upwards: bool
) -> list[Point]:
    """`at` sets the strength of this penalty. With `upwards`, the path reaches one standard error above its minimum."""
    problem = at(reference)
    if problem.base.expansion is not None and problem.objective.l1 is None and units is None and penalty.is_diagonal:
        shape = penalty.diagonal(problem.base.size, 1)
        return _short_of_interpolating(problem, _spectral_path(problem, at(0.0), shape))
    cheap = problem.bound.census.n_rows * problem.base.size**2 < CHEAP_WORK
    step, beyond = (CHEAP_STEP, CHEAP_BEYOND) if cheap else (COSTLY_STEP, COSTLY_BEYOND)
    points: dict[float, Point] = {}

    def visit(place: float) -> bool:
        if place not in points:
            warm = points[min(points, key=lambda known: abs(known - place))].solution if points else None
            try:
                strength = reference * 10**place
                solution = solve(at(strength), warm, tolerance=CHEAP_TOLERANCE if cheap else TOLERANCE)
                points[place] = score(solution, units, strength)
            except NoOptimumError:
                if not points:
                    raise
            advance(1)
        return place in points

    def best() -> float:
        return min(points, key=lambda place: points[place].loo)

    first = 0.0 if cheap else round(2 * np.log10(min(1.0, COSTLY_START * problem.base.size / problem.n))) / 2
    with task("Following the penalty's path") as advance:
        for direction in (-1, 1):
            place = first
            while LOWEST_PLACE <= place <= HIGHEST_PLACE and visit(place):
                past = direction * (place - best()) >= beyond - PLACE_ROUNDING
                low = direction > 0 and upwards and points[place].loo < points[best()].loo + points[best()].se
                if past and not low:
                    break
                before = points.get(round(place - direction * step, 6))
                if place != first and before is not None and _is_flat(before, points[place], step):
                    break
                place = round(place + direction * step, 6)
        around = [points.get(round(best() + side * step, 6)) for side in (-1, 0, 1)]
        if all(around):
            left, middle, right = (point.loo for point in around if point)
            if np.isfinite(left + right) and left + right > 2 * middle:
                visit(best() + step * (left - right) / (2 * (left + right - 2 * middle)))
    return _short_of_interpolating(problem, [points[place] for place in sorted(points, reverse=True)])


def _is_flat(before: Point, after: Point, step: float) -> bool:
    return abs(before.df - after.df) < FLAT_DF * step and abs(before.loo / after.loo - 1) < FLAT_RISK


def _short_of_interpolating(problem: Problem, points: list[Point]) -> list[Point]:
    """Near a fit through every row, the score rests on few residuals and is often low by luck, as the risk soars."""
    most = INTERPOLATES * problem.n * problem.base.outputs
    short = [point for point in points if point.df <= most]
    if not short or min(point.loo for point in points) < BEYOND_LUCK * min(point.loo for point in short):
        return points
    return short


def _spectral_path(problem: Problem, unpenalised: Problem, shape: Array) -> list[Point]:
    """Squared loss: one eigendecomposition and one pass give the exact leave-one-out risk at every strength."""
    start, penalty = problem.start, problem.penalty_n * shape
    sums = problem.base.sums(Ask(start, hessian=True))
    hessian = unpenalised.objective.penalised(sums.curvature)
    unit = float(np.mean(hessian.diagonal()[shape > 0] / penalty[shape > 0])) or 1.0
    inverse = invert(
        hessian + np.diag(unit * penalty + ROUNDING * hessian.diagonal() + (hessian.diagonal() + penalty == 0))
    )
    if inverse is None:
        raise NoOptimumError("The unpenalised columns are collinear. Drop one, or penalise it.")
    shares, vectors = np.linalg.eigh(inverse.root.T * (unit * penalty) @ inverse.root)
    shares = np.where(shares < ROUNDING, 0.0, np.minimum(shares, 1.0))
    basis = inverse.root @ vectors
    shrinkable = (shares > 0) & (shares < 1 - LEAST_DATA_SHARE)
    halving = 1 / shares[shrinkable] - 1 if shrinkable.any() else np.ones(1)  # the ratio that halves each direction
    if len(halving) > INTERPOLATES * problem.n:
        lowest = halving.min() * BELOW_HALVING
    else:
        lowest = halving.min() * min(BELOW_HALVING, LEAST_SHRINKAGE / problem.n)
    ratios = np.geomspace(ABOVE_HALVING * halving.max(), max(lowest, LEAST_RATIO), STRENGTHS)
    damping = 1 / (1 - shares[:, None] + shares[:, None] * ratios)
    moves = damping * (basis.T @ sums.gradient)[:, None]

    def on_block(block: Block) -> Array:
        rotated = block.X.dot(basis)
        squares = rotated @ moves
        squares += (block.y - problem.model.eta(block, start))[:, None]
        np.square(squares, out=squares)
        left = np.square(rotated, out=rotated) @ (-2 * damping)
        left *= 1.0 if block.weight is None else block.weight[:, None]
        df, train = -block.counts @ left, block.masses @ squares
        left += 1
        if left.min() < LEVERAGE_ONE:
            left = np.where(left < LEVERAGE_ONE, np.inf, left)
        squares /= np.square(left)
        loo = block.masses @ squares
        return np.array([df, train, loo, block.masses**2 / block.counts @ np.square(squares, out=squares)])

    df, train, loo, second = (
        problem.base.data.sum(lambda block: sum_in_order(on_block, block.pieces(12 * STRENGTHS))) / problem.n
    )
    se = np.sqrt(np.maximum(second - loo**2, 0) / (problem.n - 1))
    return [Point(*row) for row in np.column_stack([unit * ratios, df * problem.n, train, loo, se]).tolist()]
