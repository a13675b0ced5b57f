"""The sandwich H⁻¹ M H⁻¹ for independent rows, and the classical covariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block
from riskfit.inference.degrees import Concentration, RowShares, outputs_of
from riskfit.inference.row_influence import OneStep, RowInfluence
from riskfit.linalg import Array, Root, product, scaled_root
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

# A contrast rests on a non-estimable direction if that holds more than this share of its variance.
RESTS_ON = 1e-12
WHOLE_DF = 1e-6  # a sum of leverages this near a whole number differs from it by rounding


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of θ."""

    kind: str
    matrix: Array
    df: Array  # one number, or one for each coefficient
    non_estimable: Array  # size × any number: directions whose variance the data cannot show
    separated: int = 0  # how many of those, from the first, come from separation
    concentration: Concentration | None = None  # without it, every contrast has the same degrees of freedom

    @cached_property
    def factor(self) -> Root:
        return scaled_root(self.matrix)

    def known(self, variances: Array, unknown: Array) -> Array:
        """Variances, made NaN where the squared weight on the non-estimable directions counts."""
        return np.where(unknown > RESTS_ON * np.abs(variances), np.nan, np.maximum(variances, 0.0))


def non_estimable_directions(solution: Solution, directions: Array | None = None) -> tuple[Array, int]:
    """Separation's null space and the given directions, scaled like standard errors; and the former's dimension."""
    null_space = solution.objective.null_space
    separated = np.empty((len(solution.theta), 0)) if null_space is None else solution.hessian.solve(null_space)
    joined = separated if directions is None else np.hstack([separated, directions])
    return joined * np.sqrt(solution.sums.dispersion), separated.shape[1]


def whitened_bread(solution: Solution) -> Array:
    """H⁻¹, for scores that `gauss_newton.root` has whitened."""
    root = solution.gauss_newton.root
    if solution.model.linear:
        return root
    return solution.hessian.solve(solution.objective.penalised(solution.sums.curvature) @ root)


def residual_df(solution: Solution, rows: RowInfluence) -> float:
    left = solution.n - rows.df / outputs_of(solution)
    if abs(left - round(left)) < WHOLE_DF:
        left = round(left)
    return float(left) or np.nan


def row_shares(solution: Solution, rows: RowInfluence) -> RowShares:
    return RowShares(solution, rows.df, residual_df(solution, rows), rows.highest_leverage)


def row_covariance(solution: Solution, rows: RowInfluence, kind: str) -> Covariance:
    def meat(block: Block) -> Array:
        if kind == "HC2":
            one = OneStep(solution, block)
            return one.local.outer(one.local.corrected(one.gradient, one.quadratic_form, -0.5))
        local = solution.local(block)
        return local.outer(times(block.weight, local.gradient))

    bread = solution.hessian.inverse
    matrix = product(rows.bread_meat if kind == "HC3" else product(bread, solution.data.sum(meat)), bread)
    matrix = (matrix + matrix.T) * (solution.n / residual_df(solution, rows) / 2 if kind == "HC1" else 0.5)
    df, concentration = row_shares(solution, rows).coefficients()
    return Covariance(kind, matrix, df, *non_estimable_directions(solution, rows.non_estimable), concentration)


def model_covariance(solution: Solution, rows: RowInfluence) -> Covariance:
    """As if the model, and its variance function, were right. A penalty's Hessian is in the bread alone."""
    loss, left = solution.model.loss, residual_df(solution, rows)
    # Sampling weights have no scale, so with them even a likelihood's dispersion is unknown.
    known = loss.known_dispersion and "weights" not in solution.problem.bound.rows.roles
    bread = solution.gauss_newton.inverse
    matrix = bread if solution.objective.l2 is None else bread @ solution.sums.curvature @ bread
    if known:
        return Covariance("model", matrix, np.array(np.inf), *non_estimable_directions(solution))
    return Covariance(
        "model", matrix * _pearson(solution, rows) / left, np.array(left), *non_estimable_directions(solution)
    )


def _pearson(solution: Solution, rows: RowInfluence) -> float:
    """Pearson's statistic, on the scale of the loss: n times the dispersion."""
    loss = solution.model.loss
    if not loss.predicts:  # a function of the parameters has no η, but its scores are about dispersion × its Hessian
        return rows.trace * solution.n**2 / len(solution.theta)

    def total(block: Block) -> float | None:
        eta = solution.model.eta(block, solution.theta)
        limited = loss.at_limit(eta, block.limit)
        shares = loss.pearson(block.y, limited)
        return None if shares is None else block.total(shares)

    found = solution.data.sum(total)
    return solution.sums.dispersion * solution.n if found is None else found
