"""The variance that tied outcomes hide from a sandwich."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.inference.covariance import Covariance, whitened_bread
from riskfit.inference.degrees import weighted_twice
from riskfit.inference.row_influence import RowInfluence
from riskfit.linalg import LEVERAGE_ONE, Array
from riskfit.model.solution import Solution


def with_ties(solution: Solution, rows: RowInfluence, found: Covariance) -> Covariance:
    """The same covariance, unless ties make it too small."""
    missing = _constant_levels(solution, rows) if solution.model.loss.smooth else None
    return found if missing is None else replace(found, matrix=found.matrix + missing @ missing.T)


def _constant_levels(solution: Solution, rows: RowInfluence) -> Array | None:
    """A level whose outcomes are all the same has no residuals. It is given the variance that the others show."""
    if len(rows.exact) < 2:
        return None

    def curvatures(block: Block) -> Array | None:
        exact = block.rows(np.flatnonzero(np.isin(block.keys, rows.exact)))
        if not len(exact):
            return None
        return np.array([solution.local(own).total_curvature() for own in (exact, weighted_twice(exact))])

    root = solution.gauss_newton.root
    curvature, variance = root.T @ solution.data.sum(curvatures) @ root
    shares, directions = np.linalg.eigh(curvature)
    directions = directions[:, shares > 1 - LEVERAGE_ONE]
    factor = np.linalg.cholesky(directions.T @ variance @ directions) * np.sqrt(solution.sums.dispersion)
    return whitened_bread(solution) @ directions @ factor
