"""Changes in the coefficients that no training row can see."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.linalg import Array, null_vectors
from riskfit.model.averaging import Averager
from riskfit.model.coordinates import Coordinates
from riskfit.model.problem import Problem

ROUNDING = 1e-8  # a column's share of a combination that cancels, below which it takes no part


def null_directions(problem: Problem) -> Array | None:
    """Columns × those that were set aside: for each, a change in the coefficients that changes no row's prediction."""
    chosen = problem.coordinates
    if len(chosen.kept) == chosen.width:
        return None
    whole = replace(chosen, kept=np.arange(chosen.width), rotation=None)
    gram = whole.data(problem.raw).sum(lambda block: block.X.gram(block.mass))
    # A smooth term's columns are told apart by its own penalty, so they take no part.
    rough = np.zeros(chosen.width, bool)
    for group in problem.bound.design.groups:
        rough[group.start : group.stop] = False if group.penalty is None else group.penalty > 0
    gram, kept = gram[np.ix_(~rough, ~rough)], np.isin(np.arange(chosen.width), chosen.kept)[~rough]
    found = null_vectors(gram, kept)
    found[np.abs(found) * np.sqrt(gram.diagonal())[:, None] < ROUNDING * kept[:, None]] = 0.0
    vectors = np.zeros((chosen.width, found.shape[1]))
    vectors[~rough] = found
    null = whole.coefficients(vectors)
    null[0, np.abs(null[0]) < ROUNDING * (np.abs(whole.shift) @ np.abs(null))] = 0.0
    return null


def empty_cells(problem: Problem, beta: Array) -> tuple[Array, Array] | None:
    """Where an interaction has cells without rows: their null directions, and what to add to β to predict for them.

    Setting a column aside gives such a cell a value that depends on the baselines. It gets the average effect instead.
    """
    design, chosen = problem.bound.design, problem.coordinates
    crossed = np.zeros(chosen.width, bool)
    for group in design.groups:
        crossed[group.start : group.stop] = group.has_factor and len(group.parts) > 1
    crossed = np.delete(crossed, chosen.kept)
    if not crossed.any():
        return None
    null = np.asarray(null_directions(problem))[:, crossed]
    directions = np.kron(np.eye(len(beta) // chosen.width), null)
    return null, Averager(design, Coordinates.plain(chosen.width)).settle(beta[None], directions[None])[0] - beta
