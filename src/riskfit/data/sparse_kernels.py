"""Loops over compressed sparse rows.

Row i has the entries `starts[i]` to `starts[i + 1]` of `indices` and `values`. Where `values` is None every entry is 1,
and Numba compiles the test away. Positions are unsigned, which spares a check for negative ones at each access.
Results are added to the leading arguments.
"""

from __future__ import annotations

import numpy as np

from riskfit.data.compiling import compiled
from riskfit.linalg import Array

# Two square tiles of this side stay in the first-level cache.
TILE = 32


@compiled
def compress(
    starts: Array, indices: Array, values: Array | None, codes: Array, multipliers: Array | None, lookup: Array
) -> None:
    """Fill the rows from a code for each group and row. `lookup[group, code + 1]` is a column, or negative for none."""
    filled = np.uint64(0)
    for row in range(codes.shape[1]):
        for group in range(codes.shape[0]):
            column = lookup[group, np.uint32(codes[group, row] + 1)]
            # Always write, and then advance or not: a branch here could not be predicted.
            indices[filled] = column
            if values is not None and multipliers is not None:
                values[filled] = multipliers[group, row]
            filled += np.uint64(column >= 0)
        starts[row + 1] = filled


@compiled
def select(
    new_starts: Array,
    new_indices: Array,
    new_values: Array | None,
    firsts: Array,
    stops: Array,
    indices: Array,
    values: Array | None,
    lookup: Array,
) -> None:
    """Copy runs of entries, renumbering the columns by `lookup` and leaving out those that it makes negative."""
    filled = np.uint64(0)
    for row in range(len(firsts)):
        for entry in range(firsts[row], stops[row]):
            column = lookup[indices[entry]]
            new_indices[filled] = column
            if values is not None and new_values is not None:
                new_values[filled] = values[entry]
            filled += np.uint64(column >= 0)
        new_starts[row + 1] = filled


@compiled
def scale_entries(scaled: Array, indices: Array, values: Array | None, factors: Array) -> None:
    for entry in range(len(indices)):
        scaled[entry] = factors[indices[entry]] * (1.0 if values is None else values[entry])


@compiled
def dot_vector(product: Array, starts: Array, indices: Array, values: Array | None, theta: Array) -> None:
    for row in range(len(product)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += theta[indices[entry]] * (1.0 if values is None else values[entry])
        product[row] += total


@compiled
def dot_matrix(product: Array, starts: Array, indices: Array, values: Array | None, theta: Array) -> None:
    for row in range(len(product)):
        for entry in range(starts[row], starts[row + 1]):
            column = indices[entry]
            value = 1.0 if values is None else values[entry]
            for k in range(product.shape[1]):
                product[row, k] += value * theta[column, k]


@compiled
def tdot_vector(product: Array, starts: Array, indices: Array, values: Array | None, by_row: Array) -> None:
    for row in range(len(by_row)):
        weight = by_row[row]
        for entry in range(starts[row], starts[row + 1]):
            product[indices[entry]] += weight * (1.0 if values is None else values[entry])


@compiled
def tdot_matrix(product: Array, starts: Array, indices: Array, values: Array | None, by_row: Array) -> None:
    for row in range(len(by_row)):
        for entry in range(starts[row], starts[row + 1]):
            column = indices[entry]
            value = 1.0 if values is None else values[entry]
            for k in range(product.shape[1]):
                product[column, k] += value * by_row[row, k]


@compiled
def half_gram(
    half: Array, cross: Array, starts: Array, indices: Array, values: Array | None, dense: Array, weights: Array
) -> None:
    """For sparse S: `half` + its transpose is S'WS, placed at the end of `half`; `cross` is S'W [1, dense]."""
    first = np.uint64(len(half) - len(cross))
    weighted = np.empty(dense.shape[1] + 1)
    for row in range(len(weights)):
        weight = weighted[0] = weights[row]
        for k in range(dense.shape[1]):
            weighted[k + 1] = weight * dense[row, k]
        stop = starts[row + 1]
        for entry in range(starts[row], stop):
            column = indices[entry]
            value = 1.0 if values is None else values[entry]
            for k in range(len(weighted)):
                cross[column, k] += value * weighted[k]
            place = column + first
            left = weight * value
            half[place, place] += 0.5 * left * value
            for later in range(entry + np.uint64(1), stop):
                half[place, indices[later] + first] += left * (1.0 if values is None else values[later])


@compiled
def add_transpose(square: Array) -> None:
    size = len(square)
    for top in range(0, size, TILE):
        for left in range(top, size, TILE):
            for i in range(top, min(top + TILE, size)):
                for j in range(max(left, i), min(left + TILE, size)):
                    square[i, j] = square[j, i] = square[i, j] + square[j, i]


@compiled
def quadratic_forms(
    forms: Array,
    starts: Array,
    indices: Array,
    values: Array | None,
    dense: Array,
    projected: Array,
    middle: Array,
    cross: Array,
) -> None:
    """x'Mx by row. `cross` is M's columns for [1, dense], and `projected` is [1, dense] times their own block of M."""
    first = np.uint64(len(middle) - len(cross))
    for row in range(len(forms)):
        own = projected[row, 0]
        for k in range(dense.shape[1]):
            own += projected[row, k + 1] * dense[row, k]
        total = 0.0
        stop = starts[row + 1]
        for entry in range(starts[row], stop):
            column = indices[entry]
            value = 1.0 if values is None else values[entry]
            place = column + first
            partners = cross[column, 0] + 0.5 * value * middle[place, place]
            for k in range(dense.shape[1]):
                partners += cross[column, k + 1] * dense[row, k]
            for later in range(entry + np.uint64(1), stop):
                partners += middle[place, indices[later] + first] * (1.0 if values is None else values[later])
            total += value * partners
        forms[row] = own + 2.0 * total


@compiled
def entry_ranges(low: Array, high: Array, counts: Array, indices: Array, values: Array | None) -> None:
    """The least and greatest stored value of each column, and how many it has. A NaN stays."""
    for entry in range(len(indices)):
        column = indices[entry]
        value = 1.0 if values is None else values[entry]
        counts[column] += 1
        if value < low[column] or np.isnan(value):
            low[column] = value
        if value > high[column] or np.isnan(value):
            high[column] = value
