"""A table is a run of rows in memory; a source is anything that can sum a function over its tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from riskfit.data.columns import Column, from_arrow, to_column
from riskfit.data.matrix import Rows, dense_block_rows
from riskfit.data.summing import sum_on_threads
from riskfit.errors import RiskfitError, unknown
from riskfit.linalg import Array

Total = TypeVar("Total")

# A column of this many rows stays in cache while several things are asked of it.
PIECE_ROWS = 65_536


@dataclass(frozen=True)
class Table:
    """Named columns of equal length. A column is looked at only when it is first asked for."""

    names: tuple[str, ...]
    n_rows: int
    fetch: Callable[[str], Column]
    start: int = 0  # the position of the first row in the whole data
    labels: Any = None  # the pandas index of the whole frame, if there is one
    chosen: Array | None = None  # the rows' positions, when they do not simply run on from `start`
    array: Any = None  # the predictors of the whole data, when they came as one dense or sparse array

    @staticmethod
    def from_frame(
        frame: Any, start: int = 0, *, any_case: bool = False, doubts: Mapping[str, str] | None = None
    ) -> Table:
        """View a pandas or Polars frame, an Arrow table or batch, or a dict of arrays."""
        names, n_rows, read = _reader(frame)
        places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(name, []).append(place)

        fetched: dict[str, Column] = {}

        def fetch(name: str) -> Column:
            if name not in places:
                alike = [other for other in names if folded(other) == folded(name)] if any_case else []
                if len(alike) != 1:
                    raise unknown("column", name, names)
                (name,) = alike
            if name in fetched:
                return fetched[name]
            if len(places[name]) > 1:
                raise RiskfitError(f"The data has {len(places[name])} columns named {name!r}. Rename or drop one.")
            column = read(name, places[name][0])
            if doubts and name in doubts and column.kind == "text":
                raise RiskfitError(doubts[name])
            return fetched.setdefault(name, column)

        return Table(names, n_rows, fetch, start, frame.index if isinstance(frame, pd.DataFrame) else None)

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, name: str) -> Column:
        return self.fetch(name)

    @property
    def positions(self) -> Array:
        """Each row's position in the whole data."""
        return np.arange(self.start, self.start + self.n_rows) if self.chosen is None else self.chosen

    def rows(self, rows: Rows) -> Table:
        """A range of rows, or the rows at some places in this table. They keep their positions."""
        if isinstance(rows, slice) and self.chosen is None:
            first, stop, _ = rows.indices(self.n_rows)
            if stop - first == self.n_rows:
                return self
            n_rows, start, chosen = stop - first, self.start + first, None
        else:
            chosen = self.positions[rows]
            n_rows, start = len(chosen), self.start
        fetch = self.fetch
        return Table(self.names, n_rows, lambda name: fetch(name).rows(rows), start, self.labels, chosen, self.array)

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        fetch = self.fetch
        return replace(self, fetch=lambda name: columns[name] if name in columns else fetch(name))

    def name_rows(self, positions: Array) -> list[Any]:
        positions = np.asarray(positions, dtype=np.int64)
        return positions.tolist() if self.labels is None else self.labels[positions].tolist()


def folded(text: str) -> str:
    """What is left of a name or label when letter case and spacing are ignored."""
    return " ".join(text.casefold().split())


def is_frame(data: Any) -> bool:
    """Whether `Table.from_frame` takes this."""
    if isinstance(data, pd.DataFrame | Mapping):
        return True
    library = type(data).__module__.partition(".")[0]
    return (library, type(data).__name__) in {("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}


def _reader(frame: Any) -> tuple[tuple[str, ...], int, Callable[[str, int], Column]]:
    """A frame's column names, its length, and a function from a column's name and place to that column."""
    if not is_frame(frame):
        raise RiskfitError(
            f"The data must be a pandas, Polars or Arrow table or a dict of columns, not {type(frame).__name__}."
        )
    if isinstance(frame, pd.DataFrame):
        keys = frame.columns.tolist()
        return tuple(map(str, keys)), len(frame), lambda name, place: to_column(name, frame[keys[place]])
    if isinstance(frame, Mapping):
        return _dict_reader(frame)
    if hasattr(frame, "to_series"):
        return tuple(frame.columns), len(frame), lambda name, place: to_column(name, frame.to_series(place))
    described = (frame.schema.pandas_metadata or {}).get("columns", [])
    declared = {column["field_name"] for column in described if column["pandas_type"] == "categorical"}
    return (
        tuple(frame.schema.names),
        len(frame),
        lambda name, place: from_arrow(name, frame.column(place), declared=name in declared),
    )


def _dict_reader(frame: Mapping[Any, Any]) -> tuple[tuple[str, ...], int, Callable[[str, int], Column]]:
    """A single value stands for a column of that value, so {"age": 50} is one row."""
    names, columns = tuple(map(str, frame)), list(frame.values())
    lengths = {name: len(values) for name, values in zip(names, columns, strict=True) if not _is_scalar(values)}
    n_rows = max(lengths.values(), default=1)
    for name, length in lengths.items():
        if length != n_rows:
            raise RiskfitError(f"Column {name!r} has {length:,} values, where another column has {n_rows:,}.")

    def read(name: str, place: int) -> Column:
        return to_column(
            name, columns[place] if name in lengths else [np.array(columns[place], object).item()] * n_rows
        )

    return names, n_rows, read


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


class Source(Protocol):
    """Rows that can be read again and again, a table at a time."""

    @property
    def head(self) -> Table:
        """Some of the first rows, or none, which show the columns' names and kinds."""

    @property
    def notes(self) -> Sequence[str]:
        """What was cleaned in reading a file."""

    def sum(self, function: Callable[[Table], Total], columns: Sequence[str]) -> Total:
        """Merge `function`'s results in row order with `summing.add`. Only `columns` need be read."""

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        """The rows in order, for results that are written as they come."""


@dataclass(frozen=True)
class MemorySource:
    """A table that is in memory as a whole."""

    head: Table
    notes: Sequence[str] = ()

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        yield self.head

    def sum(self, function: Callable[[Table], Total], columns: Sequence[str]) -> Total:
        for name in columns:
            self.head[name]  # text is coded once, before threads race to do it
        array = self.head.array
        size = dense_block_rows(array.shape[1]) if isinstance(array, np.ndarray) else PIECE_ROWS
        starts = range(0, max(len(self.head), 1), size)
        return sum_on_threads(function, [self.head.rows(slice(start, start + size)) for start in starts])
