"""The variance that tied outcomes hide from a sandwich."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.errors import NoOptimumError
from riskfit.inference.covariance import Covariance, whitened_bread
from riskfit.inference.degrees import weighted_twice
from riskfit.inference.row_influence import RowInfluence
from riskfit.linalg import LEVERAGE_ONE, Array
from riskfit.losses.kinked import Kinked, Quantile
from riskfit.model.solution import Solution
from riskfit.model.solve import solve

TILT = 2.0  # standard errors by which a quantile's level is moved each way
SAME = 1e-6  # a residual below this share of the step between outcomes is the solver's tolerance


def with_ties(solution: Solution, rows: RowInfluence, found: Covariance) -> Covariance:
    """The same covariance, unless ties make it too small."""
    if isinstance(solution.model.loss, Kinked):
        missing = _jumps(solution, found.matrix)
    else:
        missing = _constant_levels(solution, rows)
    return found if missing is None else replace(found, matrix=found.matrix + missing @ missing.T)


def _constant_levels(solution: Solution, rows: RowInfluence) -> Array | None:
    """A level whose outcomes are all the same has no residuals. It is given the variance that the others show."""
    if len(rows.exact) < 2:
        return None

    def curvatures(block: Block) -> Array | None:
        exact = block.rows(np.flatnonzero(np.isin(block.keys, rows.exact)))
        return (
            np.array([solution.local(own).total_curvature() for own in (exact, weighted_twice(exact))])
            if len(exact)
            else None
        )

    root = solution.leverage_inverse.root
    curvature, variance = root.T @ solution.data.sum(curvatures) @ root
    shares, directions = np.linalg.eigh(curvature)
    directions = directions[:, shares > 1 - LEVERAGE_ONE]
    spread = np.linalg.cholesky(directions.T @ variance @ directions) * np.sqrt(solution.sums.dispersion)
    return whitened_bread(solution) @ directions @ spread


def _jumps(solution: Solution, covariance: Array) -> Array | None:
    """A quantile of tied outcomes moves in steps. Refits at the levels that chance could give show how far."""
    loss, objective, size = solution.model.loss, solution.objective, len(solution.theta)
    assert isinstance(loss, Kinked)
    if objective.l1 is not None or objective.l2 is not None or loss.outcome != "number":
        return None
    block = solution.data.gather()
    (at, low, high), local = loss.kink(block.y), solution.local(block)
    gaps = np.diff(np.unique(at))
    if not len(gaps) or np.ptp(low) or np.ptp(high) or (at != block.y).any():
        return None
    step, width, bend = np.median(gaps), high[0] - low[0], block.total(local.curvature)
    spread = np.sum(covariance * solution.sums.hessian)  # over `bend`, the mean variance of η
    if block.counts @ (np.abs(at - local.eta) < SAME * step) <= 2 * size or spread / bend > step**2:
        return None
    tau, n = high[0] / width, solution.n
    tilt = TILT * np.sqrt(max(tau * (1 - tau) * size, spread * bend / n / width**2) / n)
    moves = []
    for level in (max(tau - tilt, tau / 2), min(tau + tilt, (1 + tau) / 2)):
        try:
            tilted = solve(solution.problem.with_model(replace(solution.model, loss=Quantile(level))))
        except NoOptimumError:
            continue
        moves.append((tilted.theta - solution.theta) / TILT)
    return np.array(moves).reshape(-1, size).T
