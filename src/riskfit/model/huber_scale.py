"""Huber's scale: the median absolute residual of the fit that has this scale, as in MASS::rlm."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.medians import Typical, median_of, typical_outcome
from riskfit.linalg import Array
from riskfit.losses.regression import Huber
from riskfit.model.problem import Problem
from riskfit.model.solution import Fitter, Solution

NORMAL_MEDIAN = 0.6745  # of |z|, to the digits that MASS uses
SETTLED = 1e-9  # a relative change in the scale that is below the solver's own precision
ROUNDING = 4e-16  # of a residual, as a share of the outcome
# Where most rows are fitted exactly the scale is 0. This share of the others' residuals keeps the loss smooth.
SHARE_OF_THE_REST = 0.01
MOST_STEPS = 100
# Strengths are chosen for a scale, and the scale is found for those strengths, this many times at most.
MOST_ROUNDS = 3
RETUNE = 0.01  # a relative change in the scale that is worth choosing strengths again for


def with_huber_scale(problem: Problem, fit: Fitter) -> tuple[Problem, Solution]:
    """The search starts from the outcome's own spread, so that how wild an outlier is never matters."""
    typical = typical_outcome(problem.raw, problem.bound.census.n_rows)
    scale = typical.spread / NORMAL_MEDIAN
    chooses = bool(problem.roughness) or (problem.penalty is not None and problem.penalty.strength is None)
    for _ in range(MOST_ROUNDS if chooses else 1):
        tuned_at = scale
        scale, solution = _fixed_point(problem, fit, scale, typical)
        if abs(scale / tuned_at - 1) < RETUNE:
            break
    return _at_scale(problem, scale), solution


def _at_scale(problem: Problem, scale: float) -> Problem:
    loss = problem.model.loss
    assert isinstance(loss, Huber)
    return problem.with_model(replace(problem.model, loss=Huber(loss.k, loss.k * scale, learnt=True)))


def _fixed_point(problem: Problem, fit: Fitter, scale: float, typical: Typical) -> tuple[float, Solution]:
    """The residuals' scale is piecewise linear in the fit's, so a secant ends on the answer."""
    rounding = ROUNDING * (abs(typical.centre) + typical.spread)
    solution, last = None, None
    too_small, too_large = 0.0, np.inf
    for _ in range(MOST_STEPS):
        solution = fit(_at_scale(problem, scale), solution)
        found = _median_residual(solution) / NORMAL_MEDIAN
        gap, secant = found - scale, np.nan
        if last is not None and gap != last[1]:
            secant = scale - gap * (scale - last[0]) / (gap - last[1])
        if found <= 10 * rounding or abs(secant) < SETTLED * scale:
            rest = _median_residual(solution, beyond=max(scale, 10 * rounding))
            return SHARE_OF_THE_REST * float(np.fmin(rest, typical.spread)), solution
        if abs(gap) <= SETTLED * scale + rounding:
            break
        too_small, too_large = (scale, too_large) if gap > 0 else (too_small, scale)
        last = scale, gap
        # A secant is trusted for a factor of ten, within which the last solution is still a good start.
        guesses = (np.clip(secant, found / 10, found * 10) if secant > 0 else np.nan, found)
        scale = float(next((one for one in guesses if too_small < one < too_large), (too_small + too_large) / 2))
    assert solution is not None
    return scale, solution


def _median_residual(solution: Solution, beyond: float = 0.0) -> float:
    def sizes(block: Block) -> Array:
        size = np.abs(block.y - solution.model.eta(block, solution.theta))
        return np.where(size >= beyond, size, np.nan)

    return median_of(solution.data, sizes)
