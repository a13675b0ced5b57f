"""Directions of θ that the rows leave open, because a level is absent or separated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.linalg import Array, independent_columns, invert, null_vectors, smallest_pivot
from riskfit.solvers.objective import Objective


def null_directions_of(objective: Objective, free: Array, *, rotated: bool) -> Array | None:
    """Directions among the unpenalised coefficients along which no row's loss changes."""
    columns, model = objective.columns(free), objective.model
    if not len(columns):
        return None

    def grams(block: Block) -> tuple[Array, Array]:
        sizes = np.tile(block.X.squares(block.masses), model.outputs)
        if model.is_vector:
            return model.local(block, np.zeros(len(sizes))).total_curvature(), sizes
        return block.X.gram(block.mass if block.limit is None else block.masses * (block.limit == 0)), sizes

    part = objective.restricted(columns)
    gram, sizes = (part.expansion[1].curvature, 0.0) if part.expansion else part.data.sum(grams)
    seen = gram.diagonal() > 1e-20 * np.maximum(sizes, rotated)
    gram = gram * seen * seen[:, None]
    if smallest_pivot(gram) > 1e-9 or (kept := independent_columns(gram, 1e-10)).all():
        return None
    directions = np.zeros((objective.size, int((~kept).sum())))
    directions[objective.places(columns)] = null_vectors(gram, kept)
    return directions


def scaled_null_space(objective: Objective, directions: Array, start: Array) -> Array:
    """Added to the Hessian, these make every step and every covariance leave the separated rows where they are."""
    outputs = objective.model.outputs

    def sums(block: Block) -> tuple[Array, float, Array | None]:
        local, pulled = objective.model.local(replace(block, limit=None), start), None
        if block.limit is not None:
            moves = local.projected(directions) * block.masses[:, None, None]
            if objective.coupling is not None:  # measured from the classes' mean, and not from the first
                moves = objective.coupling @ moves
            pulled = np.concatenate([block.X.tdot(moves[:, output]) for output in range(outputs)])
        return np.tile(block.X.squares(block.masses), outputs), local.sizes()[1], pulled

    squares, bend, pulled = objective.data.sum(sums)
    null_space = np.where(squares > 1e-20, squares, 1.0)[:, None] * directions
    null_space = null_space if pulled is None else pulled + 1e-9 * null_space
    inverse = invert(directions.T @ null_space)
    assert inverse is not None
    return null_space @ inverse.root * np.sqrt(bend / objective.n or 1.0)
