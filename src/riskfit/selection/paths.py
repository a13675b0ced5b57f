"""The leave-out risk along a penalty's strength."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import task, track
from riskfit.data.summing import add, sum_in_order
from riskfit.errors import NoOptimumError
from riskfit.fitting.balls import reference_strength
from riskfit.fitting.problem import Problem
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.inference.resampling import fold_views
from riskfit.inference.rowwise import leave_rows_out
from riskfit.inference.units import Units, leave_units_out
from riskfit.linalg import LEVERAGE_ONE, Array, invert
from riskfit.objective.sums import Ask

STRENGTHS = 100
TOLERANCE = 1e-7  # along the path; the chosen fit is solved in full
# One step treats the lasso's active set as fixed, so its curve jumps whenever a column enters. Averaging its optimism
# over about this much of log strength keeps the choice from following those jumps.
SMOOTHING = 0.25
CROWDED = 0.3  # active columns to a row
REFEREE_SEED = 2**31 + 7  # not the outer folds' own


class Point(NamedTuple):
    strength: float
    df: float
    train: float
    loo: float
    se: float
    solution: Solution | None = None


def score(solution: Solution, units: Units | None, strength: float = np.nan) -> Point:
    rows = leave_rows_out(solution, refits=False, intervals=False)
    moments = rows.moments
    if units is not None:
        moments = leave_units_out(solution, units, refits=False).held_out.moments(solution.model.loss.value)
    spread = moments.spread()
    return Point(
        strength,
        rows.df,
        rows.train,
        float(np.nan_to_num(spread.value, nan=np.inf, posinf=np.inf)),
        spread.se,
        solution,
    )


def lasso_path(problem: Problem, units: Units | None) -> list[Point]:
    """Down from the strength at which the first column enters, until the risk is clearly past its minimum."""
    assert problem.penalty is not None and problem.sizes is not None
    solution = solve(replace(problem, strength=100 * reference_strength(problem)))
    penalised = problem.sizes > 0
    pulls = np.abs(solution.minimum.sums.gradient[penalised]) / problem.sizes[penalised]
    top = float(pulls.max() / problem.penalty_n / problem.penalty.l1_ratio) * (1 + 1e-6) or 1.0
    tall = problem.n > problem.base.size
    ratio = (1e-4 if tall else 1e-2) ** (1 / (STRENGTHS - 1))
    points: list[Point] = []
    far_end: float | None = None
    with task("Following the penalty's path", STRENGTHS) as advance:
        for step in range(3 * STRENGTHS):
            try:
                solution = solve(replace(problem, strength=top * ratio**step), solution, tolerance=TOLERANCE)
                points.append(score(solution, units, top * ratio**step))
            except NoOptimumError:
                if not points:
                    raise
                break
            advance(1)
            last, best = points[-1], min(_smoothed(points), key=lambda point: point.loo)
            settled = step >= STRENGTHS - 1 and (
                best.strength > 1.5 * last.strength or points[-10].train - last.train < 1e-7 * last.train
            )
            if (
                settled
                or last.df > 0.9 * problem.n * max(problem.model.outputs, 1)
                or last.train < 1e-9 * points[0].train
            ):
                break
            if last.strength < best.strength / 2 and min(point.loo for point in points[-3:]) > best.loo + max(
                (best.loo - best.train) / 4, 3 * best.se * np.sqrt(last.df / problem.n)
            ):
                # Columns that help only together enter late, so the far end is looked at before giving up.
                far_end = _far_end(problem, solution) if far_end is None else far_end
                if far_end > last.loo:
                    break
    points = _smoothed(points)
    crowded = min(points, key=lambda point: point.loo).df > CROWDED * problem.n * max(problem.model.outputs, 1)
    return _refereed(problem, points, units) if crowded else points


def _refereed(problem: Problem, points: list[Point], units: Units | None) -> list[Point]:
    """With many active columns one step is noisy, so its curve is averaged with that of real folds."""
    totals, mass, loss = np.zeros(len(points)), 0.0, problem.model.loss
    for fit_view, score_view in track(
        fold_views(units, 10, REFEREE_SEED, problem.bound.census.n_given), "Checking on folds"
    ):
        if (held := problem.base.data.map(score_view)).sum(len) is None:
            continue
        fold, solution, thetas = problem.on_rows(fit_view), None, []
        fold = replace(fold, penalty_n=np.sqrt(fold.n / problem.n) * problem.penalty_n)  # the noise in a score is as √n
        fold = replace(fold, base=fold.base.expanded(fold.start)) if problem.base.expansion else fold
        try:
            for point in points:
                solution = solve(replace(fold, strength=point.strength), solution, tolerance=TOLERANCE)
                thetas.append(solution.minimum.theta)
        except NoOptimumError:
            return points

        def losses(block: Block, thetas: list[Array] = thetas) -> tuple[Array, float]:
            return np.array(
                [block.total(loss.value(block.y, problem.model.eta(block, own))) for own in thetas]
            ), block.masses.sum()

        totals, mass = add((totals, mass), held.sum(losses))
    return [
        point._replace(loo=float(point.loo + total / mass) / 2) for point, total in zip(points, totals, strict=True)
    ]


def _far_end(problem: Problem, warm: Solution) -> float:
    """A rough new-data risk with next to no penalty, or infinity where that model is too large to be a rival."""
    if problem.n < 2 * problem.base.size or warm.minimum.duals is not None or problem.penalty is None:
        return np.inf
    ridge = replace(problem, penalty=replace(problem.penalty, l1_ratio=0.0))
    try:
        sums = solve(replace(ridge, strength=1e-6 * reference_strength(ridge)), warm, tolerance=1e-4).minimum.sums
    except NoOptimumError:
        return np.inf
    return sums.loss / problem.n + sums.dispersion * problem.base.size / (problem.n - problem.base.size)


def _smoothed(points: list[Point]) -> list[Point]:
    """By a local straight line through the logarithm of the optimism."""
    strength, _, train, loo, _ = np.array([point[:5] for point in points]).T
    usable = np.isfinite(loo) & (loo > train)
    if usable.sum() < 4:
        return points
    gaps, logs = np.log(strength[usable] / strength[usable, None]), np.log(loo[usable] - train[usable])
    weights = np.exp(-0.5 * np.square(gaps / SMOOTHING))
    weights *= (weights * gaps**2).sum(axis=1, keepdims=True) - gaps * (weights * gaps).sum(axis=1, keepdims=True)
    loo[usable] = train[usable] + np.exp(weights @ logs / weights.sum(axis=1))
    return [point._replace(loo=float(value)) for point, value in zip(points, loo, strict=True)]


def ridge_path(
    at: Callable[[float], Problem], shape: Array, reference: float, units: Units | None, *, upwards: bool
) -> list[Point]:
    """For a quadratic penalty of this shape. With `upwards`, the path reaches one standard error above its minimum."""
    problem = at(reference)
    if problem.base.expansion is not None and problem.objective.l1 is None and units is None:
        return _spectral_path(problem, at(0.0), shape)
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
    return [points[place] for place in sorted(points, reverse=True)]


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
