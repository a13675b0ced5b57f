"""The null space of the rows: directions of θ that are not determined, because a level is absent or separated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.linalg import Array, independent_columns, invert, null_vectors, smallest_pivot
from riskfit.solvers.objective import Objective

ROUNDED_ZERO = 1e-20  # a column's sum of squares, or its share of one, below which the entries are rounding
# The share of a column's sum of squares that the others leave unexplained. A Gram matrix cannot resolve much less.
CLEARLY_INDEPENDENT = 1e-9
DEPENDENT = 1e-10
TIE_BREAK = 1e-9  # keeps the null space of full rank where no separated row moves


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
    seen = gram.diagonal() > ROUNDED_ZERO * np.maximum(sizes, rotated)
    gram = gram * seen * seen[:, None]
    if smallest_pivot(gram) > CLEARLY_INDEPENDENT:
        return None
    kept = independent_columns(gram, DEPENDENT)
    if kept.all():
        return None
    directions = np.zeros((objective.size, int((~kept).sum())))
    directions[objective.places(columns)] = null_vectors(gram, kept)
    return directions


def scaled_null_space(objective: Objective, directions: Array, start: Array) -> Array:
    """Added to the Hessian, these make every step and every covariance leave the separated rows where they are."""
    outputs = objective.model.outputs

    def sums(block: Block) -> tuple[Array, float, Array | None]:
        local = objective.model.local(replace(block, limit=None), start)
        pulled = None
        if block.limit is not None:
            moves = local.projected(directions) * block.masses[:, None, None]
            if objective.coupling is not None:  # measured from the classes' mean, and not from the first
                moves = objective.coupling @ moves
            pulled = np.concatenate([block.X.tdot(moves[:, output]) for output in range(outputs)])
        return np.tile(block.X.squares(block.masses), outputs), local.sizes()[1], pulled

    squares, curvature, pulled = objective.data.sum(sums)
    null_space = np.where(squares > ROUNDED_ZERO, squares, 1.0)[:, None] * directions
    if pulled is not None:
        null_space = pulled + TIE_BREAK * null_space
    inverse = invert(directions.T @ null_space)
    assert inverse is not None
    return null_space @ inverse.root * np.sqrt(curvature / objective.n or 1.0)
