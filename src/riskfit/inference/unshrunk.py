"""The same model without its penalty, around which intervals for the true coefficients are built."""

from __future__ import annotations

from riskfit.errors import RiskfitError
from riskfit.model.posing import pose
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import solve

MOST_UNSHRUNK = 3000  # coefficients; beyond this the second fit would take far longer than the penalised one


def without_penalty(problem: Problem) -> Solution:
    """Smooth terms keep their strengths, and the loss its settings."""
    width = len(problem.bound.design.names)
    size = width * problem.base.outputs
    if size > MOST_UNSHRUNK:
        raise RiskfitError(
            f"With more than {MOST_UNSHRUNK:,} coefficients, the model is not fitted without its penalty."
        )
    # A penalised factor has a column to spare, and at least two columns.
    if width > 2 * problem.n:
        raise RiskfitError("There are more coefficients than rows.")
    return solve(pose(problem.bound, problem.model).with_smoothing(problem.smoothing))
