"""The same model without its penalty, around which intervals for the true coefficients are built."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.fitting.posing import pose
from riskfit.fitting.problem import Problem
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.linalg import Array, null_vectors

MOST_UNSHRUNK = 3000  # coefficients; beyond this the second fit would take far longer than the penalised one
ROUNDING = 1e-8  # a column's share of a combination that cancels, below which it takes no part


def without_penalty(problem: Problem) -> Solution:
    """Smooth terms keep their strengths, and the loss its settings."""
    width = len(problem.bound.design.names)
    size = width * max(problem.model.outputs, 1)
    if size > MOST_UNSHRUNK:
        raise RiskfitError(
            f"With more than {MOST_UNSHRUNK:,} coefficients, the model is not fitted without its penalty."
        )
    # A penalised factor has a column to spare, and at least two columns.
    if width > 2 * problem.n:
        raise RiskfitError("There are more coefficients than rows.")
    return solve(replace(pose(problem.bound, problem.model), smoothing=problem.smoothing))


def null_directions(problem: Problem) -> Array | None:
    """Columns × any number: the changes in the coefficients that change no row's prediction."""
    chosen = problem.coordinates
    if len(chosen.kept) == chosen.width:
        return None
    whole = replace(chosen, kept=np.arange(chosen.width), rotation=None)
    gram = whole.data(problem.raw).sum(lambda block: block.X.gram(block.mass))
    # A smooth term's columns are told apart by its own penalty, so they take no part.
    rough = np.zeros(chosen.width, bool)
    for group in problem.bound.design.groups:
        rough[group.start : group.stop] = False if group.roughness is None else group.roughness > 0
    gram, kept = gram[np.ix_(~rough, ~rough)], np.isin(np.arange(chosen.width), chosen.kept)[~rough]
    found = null_vectors(gram, kept)
    found[np.abs(found) * np.sqrt(gram.diagonal())[:, None] < ROUNDING * kept[:, None]] = 0.0
    vectors = np.zeros((chosen.width, found.shape[1]))
    vectors[~rough] = found
    null = whole.coefficients(vectors)
    null[0, np.abs(null[0]) < ROUNDING * (np.abs(whole.shift) @ np.abs(null))] = 0.0
    return null
