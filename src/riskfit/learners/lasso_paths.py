"""The leave-out risk along the strength of an L1 penalty."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.progress import task, track
from riskfit.data.summing import add
from riskfit.data.units import Units
from riskfit.errors import NoOptimumError
from riskfit.evaluation.resampling import fold_views
from riskfit.learners.paths import INTERPOLATES, STRENGTHS, TOLERANCE, Point, score
from riskfit.linalg import Array
from riskfit.model.balls import reference_strength, strongest_pull
from riskfit.model.problem import Problem
from riskfit.model.refits import is_crowded
from riskfit.model.solution import Solution
from riskfit.model.solve import solve

# One step treats the lasso's active set as fixed, so its curve jumps whenever a column enters. Averaging its optimism
# over about this much of log strength keeps the choice from following those jumps.
SMOOTHING = 0.25
REFEREE_SEED = 2**31 + 7  # not the outer folds' own
REFEREE_FOLDS = 10  # trades the bias from smaller fits against the number of paths
FEWEST_SMOOTHED = 4  # points; through fewer, a local line would do little but interpolate

# The grid.
NULL_STRENGTH = 100  # times the reference strength: meant to hold every penalised coefficient at 0
ABOVE_ENTRY = 1 + 1e-6  # so that rounding lets no column in at the first point
# The last strength as a share of the first. With no more rows than columns, a lighter penalty would interpolate.
TALL_RANGE = 1e-4
WIDE_RANGE = 1e-2
MOST_STEPS = 3 * STRENGTHS  # the grid goes on while the minimum is at its end, but no further than this

# Stopping early trades time against the chance of a later minimum. The risk has clearly risen once...
RISEN_POINTS = 3  # this many points in a row exceed the best
RISEN_OPTIMISM = 0.25  # by this share of its optimism,
RISEN_SES = 3  # and by this many standard errors of a difference,
RISEN_STRENGTH = 0.5  # and the strength is below this share of the best one.
EXACT_FIT = 1e-9  # of the first training risk, below which nothing is left to fit
INSIDE_GRID = 1.5  # a best strength this many times the last is not on the edge
# A training risk that falls by less than this share over so many points has reached the unpenalised fit's.
STALLED = 1e-7
STALLED_POINTS = 10

# The far end is a rough guide, so it takes a token ridge and a loose tolerance.
FAR_STRENGTH = 1e-6  # times the reference strength
FAR_TOLERANCE = 1e-4
FAR_ROWS = 2  # to a coefficient; with fewer, the unpenalised fit is too noisy to be a rival


def lasso_path(problem: Problem, units: Units | None) -> list[Point]:
    """Down from the strength at which the first column enters, until the risk is clearly past its minimum."""
    assert problem.penalty is not None and problem.sizes is not None
    solution = solve(replace(problem, strength=NULL_STRENGTH * reference_strength(problem)))
    pull = strongest_pull(problem, solution.minimum.sums.gradient)
    top = pull / problem.penalty_n / problem.penalty.l1_ratio * ABOVE_ENTRY or 1.0
    tall = problem.n > problem.base.size
    ratio = (TALL_RANGE if tall else WIDE_RANGE) ** (1 / (STRENGTHS - 1))
    points: list[Point] = []
    far_end: float | None = None
    with task("Following the penalty's path", STRENGTHS) as advance:
        for step in range(MOST_STEPS):
            try:
                solution = solve(replace(problem, strength=top * ratio**step), solution, tolerance=TOLERANCE)
                points.append(score(solution, units, top * ratio**step))
            except NoOptimumError:
                if not points:
                    raise
                break
            advance(1)
            last, best = points[-1], min(_smoothed(points), key=lambda point: point.loo)
            if _is_over(problem, points, best):
                break
            margin = max((best.loo - best.train) * RISEN_OPTIMISM, RISEN_SES * best.se * np.sqrt(last.df / problem.n))
            recent = min(point.loo for point in points[-RISEN_POINTS:])
            if last.strength < best.strength * RISEN_STRENGTH and recent > best.loo + margin:
                # Columns that help only together enter late, so the far end is looked at before giving up.
                if far_end is None:
                    far_end = _far_end(problem, solution)
                if far_end > last.loo:
                    break
    points = _smoothed(points)
    best = min(points, key=lambda point: point.loo)
    assert best.solution is not None
    return _refereed(problem, points, units) if is_crowded(best.solution) else points


def _is_over(problem: Problem, points: list[Point], best: Point) -> bool:
    """The fit is about to pass through every row; or the grid has ended, with its minimum not on the edge."""
    last = points[-1]
    if last.df > INTERPOLATES * problem.n * problem.base.outputs or last.train < EXACT_FIT * points[0].train:
        return True
    if len(points) < STRENGTHS:
        return False
    return (
        best.strength > INSIDE_GRID * last.strength or points[-STALLED_POINTS].train - last.train < STALLED * last.train
    )


def _refereed(problem: Problem, points: list[Point], units: Units | None) -> list[Point]:
    """With many active columns one step is noisy, so its curve is averaged with that of real folds."""
    loss = problem.model.loss
    totals, mass = np.zeros(len(points)), 0.0
    views = fold_views(units, REFEREE_FOLDS, REFEREE_SEED, problem.bound.census.n_given)
    for fit_view, score_view in track(views, "Checking on folds"):
        held = problem.base.data.map(score_view)
        if held.sum(len) is None:
            continue
        fold = problem.on_rows(fit_view)
        fold = replace(fold, penalty_n=np.sqrt(fold.n / problem.n) * problem.penalty_n)  # the noise in a score is as √n
        if problem.base.expansion:
            fold = replace(fold, base=fold.base.expanded(fold.start))
        solution = None
        thetas = []
        try:
            for point in points:
                solution = solve(replace(fold, strength=point.strength), solution, tolerance=TOLERANCE)
                thetas.append(solution.minimum.theta)
        except NoOptimumError:
            return points

        def losses(block: Block, thetas: list[Array] = thetas) -> tuple[Array, float]:
            sums = [block.total(loss.value(block.y, problem.model.eta(block, own))) for own in thetas]
            return np.array(sums), block.masses.sum()

        totals, mass = add((totals, mass), held.sum(losses))
    return [
        point._replace(loo=float(point.loo + total / mass) / 2) for point, total in zip(points, totals, strict=True)
    ]


def _far_end(problem: Problem, warm: Solution) -> float:
    """A rough new-data risk with next to no penalty, or infinity where that model is too large to be a rival."""
    if problem.n < FAR_ROWS * problem.base.size or warm.minimum.duals is not None or problem.penalty is None:
        return np.inf
    ridge = replace(problem, penalty=replace(problem.penalty, l1_ratio=0.0))
    try:
        sums = solve(
            replace(ridge, strength=FAR_STRENGTH * reference_strength(ridge)), warm, tolerance=FAR_TOLERANCE
        ).minimum.sums
    except NoOptimumError:
        return np.inf
    return sums.loss / problem.n + sums.dispersion * problem.base.size / (problem.n - problem.base.size)


def _smoothed(points: list[Point]) -> list[Point]:
    """By a local straight line through the logarithm of the optimism."""
    strength, _, train, loo, _ = np.array([point[:5] for point in points]).T
    usable = np.isfinite(loo) & (loo > train)
    if usable.sum() < FEWEST_SMOOTHED:
        return points
    gaps, logs = np.log(strength[usable] / strength[usable, None]), np.log(loo[usable] - train[usable])
    weights = np.exp(-0.5 * np.square(gaps / SMOOTHING))
    weights *= (weights * gaps**2).sum(axis=1, keepdims=True) - gaps * (weights * gaps).sum(axis=1, keepdims=True)
    loo[usable] = train[usable] + np.exp(weights @ logs / weights.sum(axis=1))
    return [point._replace(loo=float(value)) for point, value in zip(points, loo, strict=True)]
