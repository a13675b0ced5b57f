"""Information criteria, and the matrices k and j in the design's own columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.errors import RiskfitError
from riskfit.inference.sandwich import Sandwich
from riskfit.linalg import Array
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

MOST_COEFFICIENTS = 10_000  # at which k and j take 800 MB each


def information_criteria(sandwich: Sandwich) -> dict[str, float]:
    solution, rows = sandwich.solution, sandwich.rows
    loss, n = solution.model.loss, solution.n
    if loss.likelihood(1.0, 0.0, n) is None:
        raise RiskfitError(f"The {loss.name} loss is not a likelihood, so it has no AIC, BIC or TIC. Use risk().")
    if "weights" in solution.problem.bound.rows.roles and not loss.quadratic:
        raise RiskfitError("With sampling weights there is no likelihood, and so no AIC, BIC or TIC. Use risk().")

    def constant(block: Block) -> Array:
        return block.counts @ (loss.log_constant(block.y) if block.weight is None else np.log(block.weight) / 2)

    likelihood = loss.likelihood(rows.limit_loss, float(solution.data.sum(constant)), n)
    assert likelihood is not None
    deviance, count = -2 * likelihood.log, rows.df + likelihood.extra
    trace = sandwich.trace * n * likelihood.per_loss + likelihood.extra
    return {
        "aic": float(deviance + 2 * count),
        "bic": float(deviance + np.log(n) * count),
        "tic": float(deviance + 2 * trace),
    }


def closed_form_risk(sandwich: Sandwich, method: str) -> float:
    solution, rows = sandwich.solution, sandwich.rows
    if method == "train":
        return rows.train
    if method == "trace":
        return rows.train + sandwich.trace
    if not solution.model.loss.quadratic:
        raise RiskfitError(f'"{method}" is for squared loss alone. Use "loo".')
    share = np.float64(rows.df / solution.n)
    if method == "cp":
        return float(rows.train * (1 + share) / (1 - share))
    return float(rows.train / (1 - share) ** 2)


def hessian_and_scores(solution: Solution) -> tuple[Array, Array]:
    """k, with the penalty's Hessian, and j, both on the mean scale."""
    problem, model = solution.problem, solution.model
    if problem.coordinates.width * model.outputs > MOST_COEFFICIENTS:
        raise RiskfitError("With more than 10,000 coefficients, the matrix is too large to form.")

    def sums(block: Block) -> tuple[Array, Array]:
        local = solution.local(solution.working(block))
        second_order = model.second_order(local, solution.theta)
        if model.linear:
            local = replace(local, jacobian=block.X)
        hessian = local.total_curvature() + (0 if second_order is None else second_order)
        return hessian, local.outer(times(block.weight, local.gradient))

    hessian, scores = problem.raw.sum(sums)
    return problem.in_columns.penalised(hessian) / solution.n, scores / solution.n
