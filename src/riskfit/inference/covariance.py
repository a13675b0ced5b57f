"""The sandwich H⁻¹ M H⁻¹ for independent rows and for time series, and the classical covariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.summing import Keyed
from riskfit.errors import RiskfitError
from riskfit.fitting.solution import Solution
from riskfit.inference.rowwise import OneStep, Rowwise
from riskfit.linalg import Array, Inverse, product, psd_root, unit_diagonal
from riskfit.losses.base import LikelihoodLoss
from riskfit.objective.local import times

# A contrast rests on an unknowable direction if that holds more than this share of its variance.
RESTS_ON = 1e-12


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of θ."""

    kind: str
    matrix: Array
    df: Array  # one number, or one for each coefficient
    blind: Array  # size × any number: directions whose variance the data cannot show

    @cached_property
    def factor(self) -> Inverse:
        scaled, scale = unit_diagonal(self.matrix)
        return Inverse(psd_root(scaled) * scale[:, None])

    def known(self, variances: Array, unknown: Array) -> Array:
        """Variances, made NaN where the squared weight on the blind directions counts."""
        return np.where(unknown > RESTS_ON * np.abs(variances), np.nan, np.maximum(variances, 0.0))


def blind_directions(solution: Solution, directions: Array | None = None) -> Array:
    """Those given and those that separation leaves open, scaled as standard errors would be."""
    pins = solution.objective.pins
    open_ones = np.empty((len(solution.theta), 0)) if pins is None else solution.inverse.solve(pins)
    joined = open_ones if directions is None else np.hstack([open_ones, directions])
    return joined * np.sqrt(solution.sums.dispersion)


def row_covariance(solution: Solution, rows: Rowwise, kind: str) -> Covariance:
    def meat(block: Block) -> Array:
        if kind == "HC2":
            one = OneStep(solution, block)
            return one.local.outer(one.local.corrected(one.slope, one.spread, -0.5))
        local = solution.local(block)
        return local.outer(times(block.weight, local.slope))

    left = residual_df(solution, rows)
    bread = solution.inverse.matrix
    matrix = product(rows.bread_meat if kind == "HC3" else product(bread, solution.data.sum(meat)), bread)
    matrix = (matrix + matrix.T) * (solution.n / left / 2 if kind == "HC1" else 0.5)
    return Covariance(kind, matrix, np.array(left), blind_directions(solution, rows.blind))


def residual_df(solution: Solution, rows: Rowwise) -> float:
    left = solution.n - rows.df / max(solution.model.outputs, 1) if solution.averager else solution.n - rows.df
    return float(round(left) if abs(left - round(left)) < 1e-6 else left) or np.nan


def model_covariance(solution: Solution, rows: Rowwise) -> Covariance:
    """As if the model, and its variance function, were right. A penalty's Hessian is in the bread alone."""
    loss, left = solution.model.loss, residual_df(solution, rows)
    known = isinstance(loss, LikelihoodLoss) or bool(solution.model.outputs)

    def pearson(block: Block) -> float | None:
        eta = solution.model.eta(block, solution.theta)
        shares = loss.pearson(block.y, eta if block.limit is None else eta + block.limit)
        return None if shares is None else block.total(shares)

    total = None if known else solution.data.sum(pearson)
    dispersion = 1.0 if known else (solution.sums.dispersion * solution.n if total is None else total) / left
    bread = solution.leverage_inverse.matrix
    matrix = bread if solution.objective.l2 is None else bread @ solution.sums.curvature @ bread
    return Covariance("model", dispersion * matrix, np.array(np.inf if known else left), blind_directions(solution))


def time_covariance(solution: Solution, rows: Rowwise, lag: int) -> Covariance:
    """Newey and West's, with Bartlett's weights. Rows that share a time are summed first."""
    if lag >= len(solution.problem.bound.units["time"]):
        raise RiskfitError(f"The lag must be less than the number of distinct times, not {lag}.")

    def by_time(block: Block) -> list[Keyed]:
        pieces = (solution.local(piece) for piece in block.pieces(len(solution.theta)))
        return [
            Keyed.of(one.block.time, one.scores(times(one.block.mass, one.slope), solution.inverse.root))
            for one in pieces
        ]

    scores = np.zeros((len(solution.problem.bound.units["time"]) + 2 * lag + 1, solution.inverse.root.shape[1]))
    for part in solution.data.sum(by_time):
        scores[lag + 1 + part.keys] += part.values
    # Bartlett's weights count the windows of lag + 1 times that hold both of two times.
    np.cumsum(scores, axis=0, out=scores)
    windows = scores[lag + 1 :] - scores[: -lag - 1]
    matrix = solution.inverse.root @ (windows.T @ windows / (lag + 1)) @ solution.inverse.root.T
    return Covariance("HAC", matrix, np.array(residual_df(solution, rows)), blind_directions(solution, rows.blind))
