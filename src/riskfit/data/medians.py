"""Typical values of the outcome, which no outlier can move."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.data.quantiles import summed_quantiles
from riskfit.linalg import Array

# Sampling weights are counted in this many parts of their total, so that their median ignores their scale.
WEIGHT_PARTS = 2.0**30
# Rows enough for a start.
SAMPLED_ROWS = 10_000


def median_of(data: Dataset, values: Callable[[Block], Array]) -> float:
    """With counts as repeated rows, and with weights. Values that are NaN are passed over; NaN if all are."""

    def present(block: Block) -> tuple[float, int]:
        return block.total(~np.isnan(values(block)) * 1.0), int(block.weight is not None)

    total, weighted = data.sum(present)
    if not total:
        return np.nan
    parts = WEIGHT_PARTS / total if weighted else 1.0

    def summer(function: Callable[[Array, Array], Any]) -> Any:
        def on_block(block: Block) -> Any:
            own = values(block)
            known = ~np.isnan(own)
            return function(own[known], parts * block.masses[known]) if known.any() else None

        return data.sum(on_block)

    return float(summed_quantiles(summer, [0.5])[0])


class Typical(NamedTuple):
    centre: float  # the median outcome, less any offset
    scale: float  # the median distance from it, of the outcomes that differ from it


def typical_outcome(data: Dataset, n_rows: int) -> Typical:
    """From a sample of the rows."""
    sample = data.sample(SAMPLED_ROWS / n_rows)
    if sample.sum(len) is None:
        sample = data
    outcomes = sample.map(lambda block: replace(block, X=DenseMatrix(np.empty((len(block), 0)))))
    outcomes = Dataset.of(outcomes.gather())

    def net(block: Block) -> Array:
        y = block.y if block.y.ndim == 1 else block.y[:, 0]  # of several columns, the first is the one predicted
        return y if block.offset is None else y - block.offset

    centre = median_of(outcomes, net)
    scale = median_of(outcomes, lambda block: np.where(net(block) == centre, np.nan, np.abs(net(block) - centre)))
    if not scale > 0:  # NaN if the outcomes are all alike
        scale = abs(centre) or 1.0
    return Typical(centre, scale)
