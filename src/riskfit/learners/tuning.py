"""Solving a problem whose strengths may still have to be chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit.data.units import Units
from riskfit.evaluation.learner import Score
from riskfit.learners.lasso_paths import lasso_path
from riskfit.learners.paths import Point
from riskfit.learners.ridge_paths import ridge_path
from riskfit.model.balls import reference_strength, ridge_reference, solve_in_ball
from riskfit.model.posing import MOST_EXPANDED
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import solve

# Without an L1 penalty, a model this small is expanded even with fewer rows than coefficients, for the exact path.
MOST_EXPANDED_RIDGE = 1200
LIGHT_STRENGTH = 0.01  # times the reference: a penalty that is not yet tuned should hardly sway the smooths
SMOOTH_START = 100  # times a smooth's reference strength, about which its path is walked
# Rounds over the smooths trade time against a joint optimum. A gain of a small share of a standard error is noise.
MOST_ROUNDS = 4
LEAST_GAIN = 0.01

Scored = TypeVar("Scored", Point, Score)


class Tuned(NamedTuple):
    solution: Solution
    path: list[Point]  # along the last strength that was chosen; empty if none was


def is_tuned(problem: Problem) -> bool:
    return bool(problem.smooths) or (problem.penalty is not None and problem.penalty.tuned)


def choose(points: Sequence[Scored], rule: str) -> Scored:
    """The lowest leave-out risk, or the simplest model within one standard error of it."""
    best = min(points, key=lambda point: point.loo)
    if rule == "min":
        return best
    near = (point for point in points if point is best or point.loo <= best.loo + best.se)
    return min(near, key=lambda point: (-np.nan_to_num(point.strength), point.df))


def tune(problem: Problem, units: Units | None, warm: Solution | None = None) -> Tuned:
    penalty, units = problem.penalty, problem.units_within(units)
    path: list[Point] = []
    most_expanded = max(min(problem.n, MOST_EXPANDED), 0 if _has_l1(problem) else MOST_EXPANDED_RIDGE)
    if is_tuned(problem) and problem.model.quadratic and problem.base.size <= most_expanded:
        problem = replace(problem, base=problem.base.expanded(problem.start))
    if problem.smooths:
        if penalty is not None and penalty.strength is None:
            problem = replace(problem, strength=LIGHT_STRENGTH * reference_strength(problem))
        problem, path = _tune_smooths(problem, units)
    if penalty is not None and penalty.radius is not None:
        return Tuned(solve_in_ball(problem, penalty.radius, warm), path)
    if penalty is not None and penalty.tuned:
        assert problem.ridge is not None
        reference, at = reference_strength(problem), partial(_at_strength, problem)
        if penalty.l1_ratio:
            path = lasso_path(problem, units)
        else:
            path = ridge_path(at, problem.ridge, reference, units, upwards=penalty.rule == "1se")
        chosen = choose(path, penalty.rule)
        problem, warm = at(chosen.strength), chosen.solution
    return Tuned(solve(problem, warm), [point._replace(solution=None) for point in path])


def _has_l1(problem: Problem) -> bool:
    return problem.penalty is not None and problem.penalty.l1_ratio > 0


def _at_strength(problem: Problem, strength: float) -> Problem:
    return replace(problem, strength=strength)


def _at_smoothing(problem: Problem, term: int, strength: float) -> Problem:
    return problem.with_smoothing([*problem.smoothing[:term], strength, *problem.smoothing[term + 1 :]])


def _tune_smooths(problem: Problem, units: Units | None) -> tuple[Problem, list[Point]]:
    """One term at a time, with the others held, until a round gains next to nothing."""
    references = [ridge_reference(problem, smooth) for smooth in problem.smooths]
    problem, previous = problem.with_smoothing(references), np.inf
    for _ in range(1 if len(references) == 1 else MOST_ROUNDS):
        for term, smooth in enumerate(problem.smooths):
            at = partial(_at_smoothing, problem, term)
            path = ridge_path(at, smooth, references[term] * SMOOTH_START, units, upwards=False)
            best = choose(path, "min")
            problem = at(best.strength)
        if previous - best.loo < LEAST_GAIN * best.se:
            break
        previous = best.loo
    return problem, path
