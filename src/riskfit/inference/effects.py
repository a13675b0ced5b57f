"""Rows that vary one input and hold the others at typical values, for drawing each input's effect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.blocks import uniform
from riskfit.data.table import Table
from riskfit.expressions import Name
from riskfit.linalg import Array
from riskfit.strategies.arrays import ArrayDesign
from riskfit.strategies.binding import Bound
from riskfit.strategies.design import Design

POINTS = 80
MOST_LEVELS = 20
MOST_ROWS, MOST_CELLS = 100_000, 5_000_000  # of the sample that gives the medians


def typical_values(bound: Bound) -> Array:
    """Each numeric input's median, with weights and counts. It is a value that occurs, so a 0/1 input gets 0 or 1."""
    design = bound.design
    share = min(MOST_ROWS, MOST_CELLS / max(len(design.numeric), 1)) / bound.census.n_rows

    def sample(table: Table) -> list[Array]:
        rows = table.rows(np.flatnonzero(uniform(table.positions, 0) < share))
        if not len(rows):
            return []
        if isinstance(design, ArrayDesign):
            inputs = list(design.encode(rows).X.dense().T[design.intercept :])
        else:
            inputs = [design.numbers(rows, name) for name in design.numeric]
        return [np.column_stack([bound.rows.masses(rows), *inputs])]

    found = np.concatenate(bound.rows.sum(sample))
    return np.quantile(found[:, 1:], 0.5, axis=0, weights=found[:, 0], method="inverted_cdf")


def effect_grids(design: Design, medians: Array) -> Iterator[tuple[str, pd.DataFrame]]:
    """Numbers are held at these values, and factors at their commonest level."""
    assert design.seen is not None
    spans = dict(zip(design.numeric, zip(design.seen.low, design.seen.high, strict=True), strict=True))
    typical: dict[str, Any] = dict(zip(design.numeric, medians, strict=True))
    grids: dict[str, Any] = {name: np.linspace(low, high, POINTS) for name, (low, high) in spans.items()}
    for atom in getattr(design, "atoms", ()):
        if atom.is_factor and isinstance(tree := atom.trees[0], Name):
            commonest = np.argsort(-atom.shares, kind="stable")[:MOST_LEVELS]
            typical[tree.name], grids[tree.name] = (
                atom.levels[commonest[0]],
                [atom.levels[at] for at in np.sort(commonest)],
            )
    typical |= {name: "" for name in design.labelled if name not in typical}  # only compared with some text
    for name in design.predictors:
        if name in grids:
            yield name, pd.DataFrame(typical | {name: grids[name]})
