"""Parquet files and Arrow datasets as streams."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfit.data.columns import LABEL_KINDS, Column, column_of, to_column
from riskfit.data.files.cells import without_codes
from riskfit.data.files.failures import reading
from riskfit.data.files.reading import register_pandas_types
from riskfit.data.frames import PandasMetadata
from riskfit.data.streams import StreamSource, Stretch
from riskfit.data.table import Headings, PartedIndex, Table
from riskfit.data.typed import Typed
from riskfit.errors import RiskfitError, listing

# Larger batches have less overhead, and take more memory on each thread.
BATCH_CELLS = 1_500_000
FEWEST_BATCH_ROWS = 2048
MOST_BATCH_ROWS = 131_072


class _Group(NamedTuple):
    """A row group, or a dataset's fragment."""

    file: str
    schema: pa.Schema
    n_rows: int
    read: Callable[[list[str], int], Iterator[pa.RecordBatch]]  # from the columns, and the rows to a batch

    def batches(self, names: Sequence[str], rows: int | None = None) -> Iterator[pa.RecordBatch]:
        names = [name for name in names if name in self.schema.names] or self.schema.names[:1]
        rows = rows or min(max(BATCH_CELLS // len(names), FEWEST_BATCH_ROWS), MOST_BATCH_ROWS)
        with reading(self.file):
            yield from self.read(names, rows)


def open_parquet(paths: Sequence[str], na: Sequence[str] = ()) -> StreamSource:
    """`na` has the user's own codes for a missing value."""
    register_pandas_types()
    groups = []
    for path in paths:
        with reading(path), pq.ParquetFile(path) as file:
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)] or [0]
            schema = file.schema_arrow
        groups += [_Group(path, schema, size, partial(_row_group, path, schema, at)) for at, size in enumerate(sizes)]
    return _Groups(groups, na).source()


def _row_group(path: str, schema: pa.Schema, group: int, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    text = [field.name for field in schema if field.name in names and field.type in (pa.string(), pa.large_string())]
    with pq.ParquetFile(path, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False) as file:
        yield from file.iter_batches(rows, [group], names, use_threads=False)


def open_dataset(dataset: Any) -> StreamSource:
    """A `pyarrow.dataset`, with the schema that its maker gave it."""

    def group(part: Any, name: str, **options: Any) -> _Group:
        def read(names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
            return part.to_batches(columns=names, batch_size=rows, batch_readahead=0, fragment_readahead=0, **options)

        with reading(name):
            return _Group(name, dataset.schema, part.count_rows(), read)

    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not show its files
        fragments = []
    groups = [group(part, getattr(part, "path", "the dataset"), schema=dataset.schema) for part in fragments]
    for part, own in zip(fragments[1:], groups[1:], strict=True):
        _check_no_column_lost(groups[0].file, fragments[0].physical_schema, own.file, part.physical_schema)
    return _Groups(groups or [group(dataset, "the dataset")], ()).source()


def _check_no_column_lost(first: str, expected: pa.Schema, file: str, schema: pa.Schema) -> None:
    """A later file may add a column. One that lacks a column is more likely to be another table."""
    if lost := sorted(set(PandasMetadata(expected).listed) - set(schema.names)):
        raise RiskfitError(f"The columns of {file} differ from those of {first}: it lacks {listing(lost)}.")


class _Groups:
    """Groups of rows whose types may widen, as from integers to decimals, and to which columns may be added."""

    def __init__(self, groups: list[_Group], na: Sequence[str]) -> None:
        self.groups = [group for group in groups if group.n_rows] or groups[:1]
        self.na = na
        self.files = {group.file: group for group in reversed(self.groups)}  # each file's first
        self.files = dict(reversed(self.files.items()))
        with reading(self.groups[0].file):
            self.said = {file: PandasMetadata(group.schema) for file, group in self.files.items()}
        first = self.groups[0]
        for file, group in self.files.items():
            _check_no_column_lost(first.file, first.schema, file, group.schema)
        self.first = self.said[first.file]
        added = (name for said in self.said.values() for name in said.listed if name not in first.schema.names)
        self.labels = self._labels()
        listed = [*self.first.listed, *dict.fromkeys(added)]
        self.headings = Headings(listed, self.first.index_names(self.labels), any_case=True)
        self._held_index: tuple[int, Any] = (-1, None)

    def source(self) -> StreamSource:
        stretches = [Stretch(group.file, group.n_rows, partial(self._tables, group)) for group in self.groups]
        return StreamSource(Table.of(self.headings, 0, self._head_column, labels=self.labels), lambda: stretches)

    def _stored_ranges(self) -> PartedIndex | None:
        """pandas stores a range as its ends. If every file's starts at 0, the rows are better named by position."""
        sizes: Counter[str] = Counter()
        for group in self.groups:
            sizes[group.file] += group.n_rows
        ranges = [
            said.range for file, said in self.said.items() if said.range is not None and len(said.range) == sizes[file]
        ]
        if len(ranges) < len(sizes) or all(said.own_range(sizes[file]) is None for file, said in self.said.items()):
            return None
        starts = list(accumulate(list(sizes.values())[:-1], initial=0))
        return PartedIndex(lambda: starts, ranges.__getitem__)

    def _labels(self) -> PartedIndex | None:
        if not self.first.index_columns:
            return self._stored_ranges()
        if any(said.index_columns != self.first.index_columns for said in self.said.values()):
            return None
        starts = list(accumulate((group.n_rows for group in self.groups[:-1]), initial=0))
        return PartedIndex(lambda: starts, self._index)

    def _index(self, at: int) -> pd.Index:
        held = self._held_index
        if held[0] != at:
            stored = pa.Table.from_batches(self.groups[at].batches(self.first.index_columns))
            held = self._held_index = (at, self.first.index(stored))
        return held[1]

    def _typed(self, group: _Group, name: str, batch: Any) -> Typed:
        if name not in batch.schema.names:
            return Typed(pa.nulls(len(batch)))
        with reading(group.file):
            return self.said[group.file].typed(name, without_codes(batch.column(name), self.na))

    def _tables(self, group: _Group, names: list[str], start: int) -> Iterator[Table]:
        for batch in group.batches(names):

            def read(name: str, batch: Any = batch, start: int = start) -> Column:
                if self._is_range(name):
                    return to_column(name, self.labels[np.arange(start, start + len(batch))])  # type: ignore[index]
                with reading(group.file):
                    return column_of(name, self._typed(group, name, batch))

            yield Table.of(self.headings, len(batch), read, start=start, labels=self.labels)
            start += len(batch)

    def _is_range(self, name: str) -> bool:
        return name not in self.headings.listed and name not in self.first.index_columns

    def _is_empty(self, file: str, name: str) -> bool:
        """pandas writes a column with no values as one of numbers."""
        batches = (batch for group in self.groups if group.file == file for batch in group.batches([name]))
        return all(batch.column(name).null_count == len(batch) for batch in batches)

    def _head_column(self, name: str) -> Column:
        """No rows, with the kind that the files agree on and any order that they all declare."""
        if self._is_range(name):
            return to_column(name, np.empty(0, np.int64))
        having = [group for group in self.files.values() if name in group.schema.names]
        lacking = [file for file, group in self.files.items() if name not in group.schema.names]
        if len({group.schema.field(name).type for group in having}) > 1:
            having = [group for group in having if not self._is_empty(group.file, name)] or having[:1]
        columns = [column_of(name, self._typed(group, name, _no_rows(group.schema.field(name)))) for group in having]
        for group, column in zip(having, columns, strict=True):
            if column.kind != columns[0].kind and not {column.kind, columns[0].kind} <= set(LABEL_KINDS):
                raise RiskfitError(
                    f"Column {name!r} holds {columns[0].kind}s in {having[0].file}, but {column.kind}s in "
                    f"{group.file}. Write the files again with one type."
                )
        column = columns[0]
        if column.kind in LABEL_KINDS:
            is_declared = all(own.kind != "label" for own in columns)
            column = self._declared(name, having) if is_declared else replace(column, kind="label")
        notes = (f"{listing(lacking, most=3)} has no column {name!r}, so it is missing there.",) if lacking else ()
        return replace(column, notes=notes)

    def _declared(self, name: str, files: list[_Group]) -> Column:
        """Each group of rows stores the labels anew."""
        wanted = {group.file for group in files}
        firsts = (next(iter(filter(len, own.batches([name], 1))), None) for own in self.groups if own.file in wanted)
        stored = [batch.column(name) for batch in firsts if batch is not None]
        if not stored:
            stored = _no_rows(files[0].schema.field(name)).column(0).chunks
        held = pa.dictionary(pa.int32(), stored[0].type.value_type, all(own.type.ordered for own in stored))
        values = pa.chunked_array([own.cast(held) for own in stored], held)
        return column_of(name, Typed(values, declared=True)).rows(slice(0, 0))


def _no_rows(field: pa.Field) -> pa.Table:
    return pa.schema([field]).empty_table()
