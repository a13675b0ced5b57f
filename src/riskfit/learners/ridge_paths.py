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


def ridge_path(
    at: Callable[[float], Problem], penalty: Quadratic, reference: float, units: Units | None, *, upwards: bool
) -> list[Point]:
    """`at` sets the strength of this penalty. With `upwards`, the path reaches one standard error above its minimum."""
    problem = at(reference)
    if problem.base.expansion is not None and problem.objective.l1 is None and units is None and penalty.is_diagonal:
        shape = penalty.diagonal(problem.base.size, 1)
        return _short_of_interpolating(problem, _spectral_path(problem, at(0.0), shape))
    cheap = problem.bound.census.n_rows * problem.base.size**2 < 2e7
    step, beyond = (0.2, 1.5) if cheap else (0.5, 0.5)
    points: dict[float, Point] = {}

    def visit(place: float) -> bool:
        if place not in points:
            warm = points[min(points, key=lambda known: abs(known - place))].solution if points else None
            try:
                points[place] = score(
                    solve(at(reference * 10**place), warm, tolerance=1e-17 if cheap else TOLERANCE),
                    units,
                    reference * 10**place,
                )
            except NoOptimumError:
                if not points:
                    raise
            advance(1)
        return place in points

    def best() -> float:
        return min(points, key=lambda place: points[place].loo)

    first = 0.0 if cheap else round(2 * np.log10(min(1.0, 3 * problem.base.size / problem.n))) / 2
    with task("Following the penalty's path") as advance:
        for direction in (-1, 1):
            place = first
            while -10 <= place <= 5 and visit(place):
                past = direction * (place - best()) >= beyond - 1e-9
                low = direction > 0 and upwards and points[place].loo < points[best()].loo + points[best()].se
                before = points.get(round(place - direction * step, 6))
                flat = place != first and before is not None and abs(before.df - points[place].df) < 1e-3 * step
                if (past and not low) or (
                    flat and before is not None and abs(before.loo / points[place].loo - 1) < 1e-6
                ):
                    break
                place = round(place + direction * step, 6)
        around = [points.get(round(best() + side * step, 6)) for side in (-1, 0, 1)]
        if all(around):
            left, middle, right = (point.loo for point in around if point)
            if np.isfinite(left + right) and left + right > 2 * middle:
                visit(best() + step * (left - right) / (2 * (left + right - 2 * middle)))
    return _short_of_interpolating(problem, [points[place] for place in sorted(points, reverse=True)])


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
        hessian + np.diag(unit * penalty + 1e-13 * hessian.diagonal() + (hessian.diagonal() + penalty == 0))
    )
    if inverse is None:
        raise NoOptimumError("The unpenalised columns are collinear. Drop one, or penalise it.")
    shares, vectors = np.linalg.eigh(inverse.root.T * (unit * penalty) @ inverse.root)
    shares, basis = np.where(shares < 1e-13, 0.0, np.minimum(shares, 1.0)), inverse.root @ vectors
    halving = (
        (1 / shares[(shares > 0) & (shares < 1 - 1e-11)] - 1)
        if ((shares > 0) & (shares < 1 - 1e-11)).any()
        else np.ones(1)
    )
    lowest = halving.min() * (1e-3 if len(halving) > 0.9 * problem.n else min(1e-3, 0.01 / problem.n))
    ratios = np.geomspace(1e3 * halving.max(), max(lowest, 1e-11), STRENGTHS)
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
        squares /= np.square(np.where(left < LEVERAGE_ONE, np.inf, left) if left.min() < LEVERAGE_ONE else left)
        loo = block.masses @ squares
        return np.array([df, train, loo, block.masses**2 / block.counts @ np.square(squares, out=squares)])

    df, train, loo, second = (
        problem.base.data.sum(lambda block: sum_in_order(on_block, block.pieces(12 * STRENGTHS))) / problem.n
    )
    se = np.sqrt(np.maximum(second - loo**2, 0) / (problem.n - 1))
    return [Point(*row) for row in np.column_stack([unit * ratios, df * problem.n, train, loo, se]).tolist()]
