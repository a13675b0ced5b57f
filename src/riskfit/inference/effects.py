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
from riskfit.terms.arrays import ArrayDesign
from riskfit.terms.binding import Bound
from riskfit.terms.design import Design

POINTS = 80  # along a numeric input, enough for a curve to look smooth
MOST_LEVELS = 20  # of a factor; more would crowd the axis
# The sample that gives the medians trades their precision against memory.
MOST_ROWS = 100_000
MOST_CELLS = 5_000_000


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


def mid_range(design: Design) -> Array:
    """What stands in for the medians where only the ranges are known, as in format version 1."""
    assert design.seen is not None
    low, high = design.seen.low, design.seen.high
    return np.where((low == 0) & (high == 1), 0.0, low / 2 + high / 2)


def _factors(design: Design) -> dict[str, Any]:
    """The inputs that are factors as they stand, with their terms."""
    terms = getattr(design, "terms", ())
    return {term.trees[0].name: term for term in terms if term.is_factor and isinstance(term.trees[0], Name)}


def typical_row(design: Design, numbers: Array) -> dict[str, Any]:
    """These values of the numeric inputs, and each factor's commonest level."""
    row: dict[str, Any] = dict(zip(design.numeric, numbers, strict=True))
    row |= dict.fromkeys(design.labelled, "")  # for one that is only compared with some text
    row |= {name: order[0] for name, order in design.orders.items() if name in row}
    return row | {name: term.levels[np.argmax(term.shares)] for name, term in _factors(design).items()}


def effect_grids(design: Design, numbers: Array) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each input, rows that vary it about the `typical_row`."""
    assert design.seen is not None
    spans = zip(design.numeric, design.seen.low, design.seen.high, strict=True)
    grids: dict[str, Any] = {name: np.linspace(low, high, POINTS) for name, low, high in spans}
    grids |= {name: list(order[:MOST_LEVELS]) for name, order in design.orders.items()}
    for name, term in _factors(design).items():
        grids[name] = [term.levels[at] for at in np.sort(np.argsort(-term.shares, kind="stable")[:MOST_LEVELS])]
    typical = typical_row(design, numbers)
    for name in design.predictors:
        if name in grids:
            yield name, pd.DataFrame(typical | {name: grids[name]})
