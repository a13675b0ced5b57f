"""Rows that are read a batch at a time, in stretches that threads share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.columns import Column
from riskfit.data.progress import task
from riskfit.data.summing import sum_in_order, sum_on_threads
from riskfit.data.table import Headings, Table
from riskfit.errors import RiskfitError


class Stretch(NamedTuple):
    """Rows that one thread reads from start to end."""

    file: str
    n_rows: int
    read: Callable[[list[str], int], Iterator[Table]]  # from the headings wanted, and the first row's position

    def tables(self, headings: list[str], start: int) -> Iterator[Table]:
        n_rows = 0
        for table in self.read(headings, start):
            yield table
            n_rows += len(table)
        if n_rows != self.n_rows:
            raise RiskfitError(f"{self.file} has changed since it was opened. Fit again.")


@dataclass(frozen=True)
class StreamSource:
    head: Table
    stretches: Callable[[], Sequence[Stretch]]  # a text file's are known only once it is parsed
    said: Callable[[], Sequence[str]] = tuple

    @property
    def notes(self) -> Sequence[str]:
        return self.said()

    def plan(self, columns: Sequence[str]) -> tuple[list[str], list[tuple[Stretch, int]]]:
        """The columns' headings, and each stretch with the position of its first row."""
        self.head.expect(columns)
        headings = list(dict.fromkeys(self.head.fetch(name).name for name in columns))
        stretches = [stretch for stretch in self.stretches() if stretch.n_rows]
        starts = accumulate((stretch.n_rows for stretch in stretches), initial=0)
        return headings, list(zip(stretches, starts, strict=False))

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        headings, stretches = self.plan(columns)
        for stretch, start in stretches:
            yield from stretch.tables(headings, start)

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        headings, stretches = self.plan(columns)
        with task("Reading the data", sum(stretch.n_rows for stretch, _ in stretches)) as advance:

            def on_table(table: Table) -> Any:
                advance(len(table))
                return function(table)

            def on_stretch(planned: tuple[Stretch, int]) -> Any:
                stretch, start = planned
                return sum_in_order(on_table, stretch.tables(headings, start))

            return sum_on_threads(on_stretch, stretches)

    def with_file_columns(self, files: Sequence[str], columns: Mapping[str, Column]) -> StreamSource:
        """With more columns, each of which has one value for each of the `files`."""
        own = self.head.headings
        places = {file: at for at, file in enumerate(files)}
        columns = {name: column for name, column in columns.items() if own.find(name) != name}
        if not columns:
            return self
        headings = Headings([*own.listed, *columns], own.unlisted, any_case=True)

        def widened(table: Table, rows: Any) -> Table:
            def read(name: str) -> Column:
                return columns[name].rows(rows) if name in columns else table.fetch(name)

            return replace(table, headings=headings, fetch=Table.of(headings, len(table), read).fetch)

        def stretch_of(inner: Stretch) -> Stretch:
            def read(names: list[str], start: int) -> Iterator[Table]:
                for table in inner.read([name for name in names if name not in columns], start):
                    yield widened(table, np.full(len(table), places[inner.file]))

            return inner._replace(read=read)

        head = replace(widened(self.head, slice(0, 0)), prepare=self.head.expect)
        return StreamSource(head, lambda: [stretch_of(inner) for inner in self.stretches()], self.said)
