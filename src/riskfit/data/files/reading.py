"""Reading a whole file, whatever its format, as a source or as a data frame."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.columns import column_of
from riskfit.data.files.cells import without_codes
from riskfit.data.files.delimited import DelimitedSheet, Mode
from riskfit.data.files.failures import reading
from riskfit.data.files.labelled import labelled_format, read_labelled
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.rfiles import is_r_file, read_r
from riskfit.data.files.sheets import SheetColumns
from riskfit.data.files.spellings import without
from riskfit.data.files.workbook import WorkbookSheet
from riskfit.data.frames import PandasMetadata, arrow_table, remember, with_notes
from riskfit.data.labels import EXACT_BELOW
from riskfit.data.table import Headings, MemorySource, Table
from riskfit.data.typed import Typed

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_bytes(path: str) -> Any:
    """A stream of a file's bytes, gunzipped if need be."""
    with open(path, "rb") as file:
        return pa.input_stream(path, compression="gzip" if file.read(2) == _GZIP else None)


def format_of(name: str, start: bytes) -> str:
    """From a file's name and first bytes: parquet, feather, workbook, r, a `labelled_format`, or text."""
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith((b"ARROW1", b"FEA1")):
        return "feather"
    if start.startswith(_WORKBOOKS):
        return "workbook"
    if is_r_file(name, start):
        return "r"
    return labelled_format(name, start) or "text"


def _content(path: str) -> pa.Buffer:
    if path == "-":
        content = pa.py_buffer(sys.stdin.buffer.read())
    elif os.path.isfile(path) and os.path.getsize(path):
        content = pa.memory_map(path).read_buffer()
    else:
        content = pa.py_buffer(Path(path).read_bytes())
    if content[:2].to_pybytes() == _GZIP:
        return pa.input_stream(content, compression="gzip").read_buffer()
    return content


def _read(path: str, options: ReadOptions, mode: Mode) -> SheetColumns | pa.Table:
    name = "The standard input" if path == "-" else path
    with reading(name):
        content = _content(path)
        kind = format_of(name, content[:32].to_pybytes())
        if kind == "text":
            return SheetColumns([DelimitedSheet(name, lambda: pa.BufferReader(content), options, mode)], options)
        if kind == "workbook":
            return SheetColumns([WorkbookSheet(name, content, options)], options)
        table = _typed_table(name, content, kind, options)
        table.validate(full=True)
        PandasMetadata(table.schema)
        return pa.table([without_codes(column, options.na) for column in table.columns], schema=table.schema)


def _typed_table(name: str, content: pa.Buffer, kind: str, options: ReadOptions) -> pa.Table:
    if kind == "r":
        return pa.Table.from_pandas(read_r(name, content, options))
    if kind not in ("parquet", "feather"):
        return read_labelled(name, content, kind, options.encoding)
    import pyarrow.feather
    import pyarrow.parquet

    register_pandas_types()
    if kind == "feather":  # a copy, since its columns would otherwise be views of a file that may be replaced
        return pyarrow.feather.read_table(pa.BufferReader(content.to_pybytes()))
    return pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()


def register_pandas_types() -> None:
    """pandas tells Arrow of its periods and intervals only when it first converts one. Until then they are numbers."""
    pa.array(pd.array([], dtype="period[D]"))


def sheet_headings(columns: SheetColumns) -> Headings:
    """The headings of a file's columns, which a formula may spell in another letter case."""
    listed = [name for at, name in enumerate(columns.names) if at not in columns.unlisted]
    return Headings(listed, [columns.names[at] for at in columns.unlisted], any_case=True)


def sheet_table(columns: SheetColumns, headings: Headings, piece: int, n_rows: int, start: int = 0) -> Table:
    """One piece of a file's rows."""
    return Table.of(
        headings, n_rows, lambda name: column_of(name, columns.typed(columns.places[name], piece)), start=start
    )


def read_source(path: str, options: ReadOptions) -> MemorySource:
    """A file in memory. Of a text file, only the columns that are used are parsed."""
    found = _read(path, options, "whole")
    if isinstance(found, pa.Table):
        source = MemorySource(arrow_table(found, any_case=True))
    else:
        found.prepare(range(len(found.names)))
        table = sheet_table(found, sheet_headings(found), 0, found.pieces()[0][1])
        source = MemorySource(replace(table, prepare=found.parse_named), found.notes)
    return replace(source, head=replace(source.head, paired=pd.RangeIndex(len(source.head))))


def read_frame(path: str, options: ReadOptions) -> pd.DataFrame:
    """A file as a data frame. Its `attrs` hold what a fit needs to treat it as it would the file."""
    found = _read(path, options, "typed")
    if isinstance(found, pa.Table):
        with reading(path):
            return _typed_frame(found)
    places = [at for at in range(len(found.names)) if at not in found.unlisted]
    found.parse(places)
    columns = [found.typed(place, 0) for place in places]
    frame = _frame_of(pa.table([_for_pandas(typed) for typed in columns], list(map(str, places))))
    frame.columns = [found.names[at] for at in places]
    for at, typed in zip(places, columns, strict=True):
        remember(frame, found.names[at], typed.notes, typed.ambiguity, typed.is_id)
    return with_notes(frame, found.notes)


def _for_pandas(typed: Typed) -> Any:
    """A frame has one type for a column, and for IDs that has to be text."""
    if not typed.is_id:
        return typed.values
    assert typed.written is not None
    return without(pc.utf8_trim_whitespace(typed.written()), pc.is_null(typed.values, nan_is_null=True))


def _frame_of(table: pa.Table) -> pd.DataFrame:
    """pandas would round long integers beside a missing one."""
    frame = table.to_pandas()
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(values.type) and values.null_count and name in frame:
            ends = pc.min_max(values).as_py()
            if max(abs(ends["min"] or 0), abs(ends["max"] or 0)) >= EXACT_BELOW:
                exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
                frame[name] = values.to_pandas(types_mapper=exact.get).array
    return frame


def _typed_frame(table: pa.Table) -> pd.DataFrame:
    """As pandas would read it, except that no order is declared which the file does not declare."""
    frame = _frame_of(table)
    viewed = arrow_table(table)
    said = PandasMetadata(table.schema)
    if len(set(said.listed)) != frame.shape[1]:
        return with_notes(frame, [])
    for at, name in enumerate(said.listed):
        values = table.column(name)
        if pa.types.is_dictionary(said.typed(name, values).values.type) and viewed[name].kind == "label":
            levels = frame.iloc[:, at].astype("category").array
            frame.isetitem(at, levels.reorder_categories(levels.categories.sort_values(), ordered=False))
    return with_notes(frame, [])
