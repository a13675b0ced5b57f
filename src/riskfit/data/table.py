"""A table is a run of rows in memory; a source is anything that can sum a function over its tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import pandas as pd

from riskfit.data.columns import Column
from riskfit.data.labels import folded
from riskfit.data.matrix import Rows, dense_block_rows
from riskfit.data.summing import sum_on_threads
from riskfit.errors import RiskfitError, unknown
from riskfit.linalg import Array

Total = TypeVar("Total")

# A column of this many rows stays in cache while several things are asked of it.
PIECE_ROWS = 65_536


class Headings:
    """The names of a table's columns."""

    def __init__(self, listed: Iterable[str], unlisted: Iterable[str] = (), *, any_case: bool = False) -> None:
        """The `unlisted` ones, such as an index, are found by name but are never among "all the columns"."""
        self.listed, self.unlisted, self.any_case = tuple(listed), tuple(unlisted), any_case
        self._uses = dict.fromkeys(self.unlisted, 1) | Counter(self.listed)

    def find(self, name: str) -> str | None:
        """The heading that a name stands for, if there is one."""
        if name in self._uses:
            return name
        alike = [other for other in self._uses if folded(other) == folded(name)] if self.any_case else []
        return alike[0] if len(alike) == 1 else None

    def resolve(self, name: str) -> str:
        """The heading that a name stands for; raises unless one column has it."""
        heading = self.find(name)
        if heading is None:
            raise unknown("column", name, self.listed)
        if self._uses[heading] > 1:
            raise RiskfitError(f"The data has {self._uses[heading]} columns named {heading!r}. Rename or drop one.")
        return heading


@dataclass(frozen=True)
class PartedIndex:
    """The index of rows that are read in parts. Only the parts that are asked about are read."""

    starts: Callable[[], Sequence[int]]
    read: Callable[[int], pd.Index]  # one part's

    def __getitem__(self, positions: Array) -> pd.Index:
        starts, order = self.starts(), np.argsort(positions, kind="stable")
        ordered = positions[order]
        parts = np.searchsorted(starts, ordered, side="right") - 1
        found = [self.read(part)[ordered[parts == part] - starts[part]] for part in np.unique(parts)]
        return found[0].append(found[1:])[np.argsort(order)] if found else pd.Index([])


@dataclass(frozen=True)
class Table:
    """Named columns of equal length. A column is looked at only when it is first asked for."""

    headings: Headings
    n_rows: int
    fetch: Callable[[str], Column]
    start: int = 0  # the position of the first row in the whole data
    labels: pd.Index | PartedIndex | None = None  # of the whole data's rows, if it has an index
    chosen: Array | None = None  # the rows' positions, when they do not simply run on from `start`
    array: Any = None  # the predictors of the whole data, when they came as one dense or sparse array
    paired: pd.Index | None = None  # without labels, the index that a Series beside the table must have
    prepare: Callable[[list[str]], None] | None = None  # reads several columns in one pass

    @staticmethod
    def of(headings: Headings, n_rows: int, read: Callable[[str], Column], **fields: Any) -> Table:
        """A table that reads each column once, by its heading."""
        fetched: dict[str, Column] = {}

        def fetch(name: str) -> Column:
            heading = headings.resolve(name)
            if heading in fetched:
                return fetched[heading]
            return fetched.setdefault(heading, read(heading))  # of threads that race, all get the first one's

        return Table(headings, n_rows, fetch, **fields)

    def __len__(self) -> int:
        return self.n_rows

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.headings.find(name) is not None

    def __getitem__(self, name: str) -> Column:
        column = self.fetch(name)
        if column.ambiguity is not None:
            raise RiskfitError(column.ambiguity)
        return column

    @property
    def names(self) -> tuple[str, ...]:
        return self.headings.listed

    @property
    def positions(self) -> Array:
        """Each row's position in the whole data."""
        return np.arange(self.start, self.start + self.n_rows) if self.chosen is None else self.chosen

    @property
    def index(self) -> pd.Index:
        """Each row's label, or else its position."""
        if self.labels is None:
            return pd.RangeIndex(self.start, self.start + self.n_rows) if self.chosen is None else pd.Index(self.chosen)
        whole = isinstance(self.labels, pd.Index) and self.chosen is None and len(self.labels) == self.n_rows
        return self.labels if whole else self.labels[self.positions]

    def expect(self, names: Iterable[str]) -> None:
        """Say which columns are about to be asked for, so that a streamed file is parsed once for them all."""
        if self.prepare is not None:
            self.prepare([self.headings.resolve(name) for name in names if name in self])

    def rows(self, rows: Rows) -> Table:
        """A range of rows, or the rows at some places in this table. They keep their positions."""
        if isinstance(rows, slice) and self.chosen is None:
            first, stop, _ = rows.indices(self.n_rows)
            if stop - first == self.n_rows:
                return self
            n_rows = stop - first
            start = self.start + first
            chosen = None
        else:
            chosen = self.positions[rows]
            n_rows, start = len(chosen), self.start
        fetch = self.fetch
        return Table(self.headings, n_rows, lambda name: fetch(name).rows(rows), start, self.labels, chosen, self.array)

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        fetch = self.fetch
        return replace(self, fetch=lambda name: columns[name] if name in columns else fetch(name))

    def name_rows(self, positions: Array) -> list[Any]:
        positions = np.asarray(positions, dtype=np.int64)
        return positions.tolist() if self.labels is None else self.labels[positions].tolist()

    def refuse_rows(self, bad: Array, values: Array, what: str, remedy: str) -> None:
        """Raise for the first `bad` row, if there is one, with its value."""
        if bad.any():
            at = int(np.argmax(bad))
            row = self.name_rows(self.positions[at : at + 1])[0]
            raise RiskfitError(f"{what} is {values[at]:g} in row {row}. {remedy}")

    def refuse_infinite(self, values: Array, what: str) -> None:
        """As `refuse_rows`, for an infinite value."""
        self.refuse_rows(np.isinf(values), values, what, "Correct it, or mark it as missing.")


@runtime_checkable
class Source(Protocol):
    """Rows that can be read again and again, a table at a time."""

    @property
    def head(self) -> Table:
        """Some of the first rows, or none, which show the columns' names, kinds and declared orders."""

    @property
    def notes(self) -> Sequence[str]:
        """What was left out in reading a file. Each column has its own notes too."""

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


def in_memory(source: Source, refusal: str) -> MemorySource:
    """The source, for work that needs all of its rows at once. Any other is refused with this message."""
    if not isinstance(source, MemorySource):
        raise RiskfitError(refusal)
    return source


def summing(source: Source, prepare: Callable[[Table], Any], columns: Sequence[str]) -> Callable[[Callable], Any]:
    """For several sums over what `prepare` makes of each table, or None of one. In memory it is made only once."""
    if isinstance(source, MemorySource):
        prepared = prepare(source.head)
        return lambda function: None if prepared is None else function(prepared)

    def on_table(function: Callable[[Any], Any], table: Table) -> Any:
        prepared = prepare(table)
        return None if prepared is None else function(prepared)

    return lambda function: source.sum(partial(on_table, function), columns)
