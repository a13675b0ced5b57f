"""Values that are given beside a table meet its rows by index where both have one, and otherwise by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.columns import to_column
from riskfit.data.table import Source, Table
from riskfit.errors import RiskfitError, counted
from riskfit.linalg import Array

MOST_COMPARED = 5  # columns: each is sorted, and a few are enough to show another order


def index_of(values: Any) -> pd.Index | None:
    """The index of a pandas Series or frame, and None for anything else."""
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def beside(table: Table, name: str, values: Any, what: str) -> Table:
    """The table with `values` as the column `name`. `what` is how the user knows them, such as "weights="."""
    own = index_of(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    column = to_column(what.rstrip("="), values)
    if len(column) != len(table):
        raise RiskfitError(f"{what} has {len(column):,} values, but the data has {counted(len(table), 'row')}.")
    if own is not None and isinstance(table.labels, pd.Index):
        column = column if own.equals(table.labels) else column.rows(_places(own, table.labels, what))
    elif own is not None:
        check_same_index(own, own if table.paired is None else table.paired, what)
        table = replace(table, paired=own)
    return table.with_columns({name: column})


def check_same_index(own: pd.Index, expected: pd.Index, what: str) -> None:
    """Refuse a Series whose index is not that of the rows that it is to join."""
    if not own.equals(expected):
        raise _unpaired(own, expected, what)


def _places(own: pd.Index, labels: pd.Index, what: str) -> Array:
    """Where each label is. An index of 0, 1, 2 and so on may have been reset, so it is no guide to another order."""
    counts_rows = any(index.equals(pd.RangeIndex(len(index))) for index in (own, labels))
    if counts_rows or not (own.is_unique and labels.is_unique) or own.nlevels != labels.nlevels:
        raise _unpaired(own, labels, what)
    places = own.get_indexer(labels)
    if (places < 0).any():
        raise _unpaired(own, labels, what)
    return places


def _unpaired(own: pd.Index, labels: pd.Index, what: str) -> RiskfitError:
    ours, theirs = own.tolist(), labels.tolist()
    at = int(np.argmax([str(one) != str(other) for one, other in zip(ours, theirs, strict=True)]))
    how = "has the data's rows in another order" if set(ours) == set(theirs) else "has another index than the data"
    return RiskfitError(
        f"{what} {how}: {ours[at]!r} stands beside row {theirs[at]!r}. To pair them by index, pass it with "
        ".reindex(data.index); to pair them by position, with .to_numpy()."
    )


def are_reordered(one: Table, other: Table, names: Sequence[str]) -> bool:
    """Whether two tables' indexes, or their columns of these names, show the same rows in different orders."""
    pairs = [(one[name].numbers(), other[name].numbers()) for name in names[:MOST_COMPARED]]
    for ours, theirs in pairs:
        if not np.array_equal(ours, theirs, True) and np.array_equal(np.sort(ours), np.sort(theirs), True):
            return True
    if pairs or not isinstance(one.labels, pd.Index) or not isinstance(other.labels, pd.Index):
        return False
    return not one.labels.equals(other.labels) and set(one.labels) == set(other.labels)


def joined(source: Source, frames: list[pd.DataFrame]) -> pd.DataFrame:
    """The results for each table of a source as one frame, whose index says which row each is for."""
    frame = frames[0] if len(frames) == 1 else pd.concat(frames or [pd.DataFrame()])
    if getattr(source, "is_reordered", False) and not frame.index.is_unique:
        raise RiskfitError(
            "The Dask frame's rows come in another order each time, and its index does not tell them apart, so results "
            "could not be matched to them. Call .set_index() with an ID, or .persist(), and pass that."
        )
    return frame
