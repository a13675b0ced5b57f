"""Parquet files and Arrow datasets, read a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from riskfit.data.files.reading import unreadable
from riskfit.data.progress import task
from riskfit.data.summing import sum_in_order, sum_on_threads
from riskfit.data.table import Table
from riskfit.errors import RiskfitError, listing

BATCH_CELLS = 1_500_000


class Stretch(NamedTuple):
    """Rows that one thread reads from start to end."""

    file: str
    n_rows: int
    batches: Callable[[list[str], int], Iterator[pa.RecordBatch]]  # from the columns, and the rows to a batch


@dataclass(frozen=True)
class StreamSource:
    head: Table
    stretches: Sequence[Stretch]
    notes: Sequence[str] = ()

    def _tables(self, at: int, start: int, columns: Sequence[str]) -> Iterator[Table]:
        stretch, stop = self.stretches[at], start + self.stretches[at].n_rows
        names = [self.head[name].name for name in columns] or list(self.head.names[:1])
        batches = stretch.batches(list(dict.fromkeys(names)), min(max(BATCH_CELLS // len(names), 2048), 131_072))
        while True:
            try:
                batch = next(batches, None)
            except (OSError, pa.ArrowException) as error:
                raise unreadable(stretch.file, error) from None
            if batch is None:
                break
            yield Table.from_frame(batch, start, any_case=True)
            start += len(batch)
        if start != stop:
            raise RiskfitError(f"{stretch.file} has changed since it was opened. Fit again.")

    @property
    def _starts(self) -> list[int]:
        return list(accumulate((stretch.n_rows for stretch in self.stretches), initial=0))

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        for at, start in enumerate(self._starts[:-1]):
            yield from self._tables(at, start, columns)

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        starts = self._starts
        with task("Reading the data", starts[-1]) as advance:

            def on_table(table: Table) -> Any:
                advance(len(table))
                return function(table)

            return sum_on_threads(
                lambda at: sum_in_order(on_table, self._tables(at, starts[at], columns)), range(len(self.stretches))
            )


def _row_group(path: str, group: int, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    text = [
        field.name
        for field in pq.read_schema(path)
        if field.name in columns and field.type in (pa.string(), pa.large_string())
    ]
    with pq.ParquetFile(path, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False) as file:
        yield from file.iter_batches(rows, [group], columns, use_threads=False)


def open_parquet(paths: Sequence[str]) -> StreamSource:
    stretches, heads = [], []
    for path in paths:
        try:
            with pq.ParquetFile(path) as file:
                sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
                heads.append((path, Table.from_frame(file.schema_arrow.empty_table()), file.schema_arrow, sum(sizes)))
        except (OSError, pa.ArrowException) as error:
            raise unreadable(path, error) from None
        stretches += [Stretch(path, size, partial(_row_group, path, at)) for at, size in enumerate(sizes) if size]
    heads = [head for head in heads if head[3]] or heads
    for path, head, _, _ in heads[1:]:
        check_same_columns(heads[0][0], heads[0][1].names, path, head.names)

    def fetch(name: str) -> Any:
        typed = [
            (path, head[name])
            for path, head, schema, _ in heads
            if head[name] is not None and schema.field(name).type != pa.null()
        ]
        for path, column in typed[1:]:
            if column.is_factor != typed[0][1].is_factor:
                raise RiskfitError(
                    f"Column {name!r} is of kind {typed[0][1].kind} in {typed[0][0]}, but {column.kind} in {path}."
                )
        return typed[0][1] if typed else heads[0][1][name]

    return StreamSource(Table(heads[0][1].names, 0, fetch), stretches)


def check_same_columns(first: str, expected: Sequence[str], path: str, names: Sequence[str]) -> None:
    if differing := sorted(name for name in set(expected) ^ set(names) if not name.startswith("__index_level_")):
        raise RiskfitError(f"The columns of {path} differ from those of {first}: {listing(differing)}.")


def open_dataset(dataset: Any) -> StreamSource:
    def stretch(part: Any, name: str, **options: Any) -> Stretch:
        def batches(columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
            return iter(
                part.to_batches(columns=columns, batch_size=rows, batch_readahead=0, fragment_readahead=0, **options)
            )

        try:
            return Stretch(name, part.count_rows(), batches)
        except (OSError, pa.ArrowException) as error:
            raise unreadable(name, error) from None

    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not show its files
        return StreamSource(Table.from_frame(dataset.schema.empty_table()), [stretch(dataset, "the dataset")])
    stretches = [stretch(part, getattr(part, "path", "the dataset"), schema=dataset.schema) for part in fragments]
    for part, own in zip(fragments[1:], stretches[1:], strict=True):
        check_same_columns(stretches[0].file, fragments[0].physical_schema.names, own.file, part.physical_schema.names)
    return StreamSource(Table.from_frame(dataset.schema.empty_table()), stretches)
