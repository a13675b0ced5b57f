"""Rows scaled so that none is far longer than the rest.

That changes neither the design's rank nor whether the outcomes are separated, and one outlier then hides neither.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.linalg import Array

SAMPLED_ROWS = 500  # enough for a column's typical size
# An entry below this share of its column's length is a 0 that a rotation or a basis has rounded.
ROUNDED_ZERO = 1e-15
# A column whose root mean square is this many typical entries has outlying ones.
OUTLYING = 1e4


def column_lengths(data: Dataset) -> Array:
    return np.sqrt(data.sum(lambda block: block.X.squares(np.ones(len(block)))))


def typical_sizes(data: Dataset, lengths: Array, *, rounded: bool) -> Array:
    """The median size of each column's entries, zeros aside. With `rounded`, some zeros may not be exact."""
    entries = np.abs(data.sample(SAMPLED_ROWS / data.sum(len)).gather().X.dense())
    sizes = np.where(lengths > 0, lengths, 1.0)
    for at, column in enumerate(entries.T):
        present = column[column > (ROUNDED_ZERO * sizes[at] if rounded else 0.0)]
        if len(present):
            sizes[at] = np.median(present)
    return sizes


def row_lengths(block: Block, sizes: Array) -> Array:
    """With each column in units of its size; 1 for a row of zeros."""
    lengths = np.linalg.norm(block.X.dense() / sizes, axis=1)
    return np.where(lengths > 0, lengths, 1.0)


def tempered(data: Dataset) -> Dataset | None:
    """The rows, weighted to have one length; None if none of them is outlying."""
    lengths = column_lengths(data)
    sizes = typical_sizes(data, lengths, rounded=True)
    if (lengths < OUTLYING * sizes * np.sqrt(data.sum(len))).all():
        return None
    return data.map(lambda block: replace(block, weight=row_lengths(block, sizes) ** -2, count=None))
