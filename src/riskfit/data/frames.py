"""Any library's data frame as a `Table`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfit.data.columns import Column, column_of, to_column
from riskfit.data.labels import EXACT_BELOW
from riskfit.data.pairing import check_same_index, index_of
from riskfit.data.table import Headings, Source, Table
from riskfit.data.typed import Typed, is_text, typed_vector
from riskfit.errors import RiskfitError

VALUE_CODES = b"riskfit value codes"  # in a schema's metadata: for labelled numbers, those of each column


def is_dask(data: Any) -> bool:
    """Whether this is one of Dask's lazy collections, which narwhals leaves to another package."""
    return hasattr(type(data), "__dask_graph__")


def is_frame(data: Any) -> bool:
    """Whether `table_of` takes this."""
    if isinstance(data, np.ndarray | list | tuple | pd.Series) or is_dask(data):
        return False
    if isinstance(data, pd.DataFrame | Mapping | pa.Table | pa.RecordBatch):
        return True
    import narwhals

    return isinstance(narwhals.from_native(data, pass_through=True), narwhals.DataFrame)


def table_of(frame: Any) -> Table:
    """View a pandas frame, an Arrow table or batch, a dict of vectors, or any other frame that narwhals knows."""
    if isinstance(frame, pd.DataFrame):
        return _pandas_table(frame)
    if isinstance(frame, Mapping):
        return _dict_table(frame)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return arrow_table(frame)
    if not is_frame(frame):
        raise RiskfitError(
            f"The data must be a pandas, Polars or Arrow table or a dict of columns, not {type(frame).__name__}."
        )
    import narwhals

    known = narwhals.from_native(frame, eager_only=True)
    if not known.implementation.is_polars():
        return arrow_table(known.to_arrow())
    native = known.to_native()
    return Table.of(Headings(known.columns), len(known), lambda name: to_column(name, native[name]))


def _pandas_table(frame: pd.DataFrame) -> Table:
    keys = {str(key): key for key in frame.columns.tolist()}
    levels = {str(level): level for level in frame.index.names if level is not None}
    from_file = frame.attrs.get("riskfit")

    def read(name: str) -> Column:
        values = frame[keys[name]] if name in keys else frame.index.get_level_values(levels[name])
        typed = typed_vector(name, values)
        if from_file and name in from_file:
            typed = _as_read(name, typed, from_file[name])
        return column_of(name, typed)

    headings = Headings(map(str, frame.columns.tolist()), levels, any_case=from_file is not None)
    return Table.of(headings, len(frame), read, labels=frame.index)


def remember(frame: pd.DataFrame, name: str, notes: Sequence[str], ambiguity: str | None, is_id: bool) -> None:
    """Leave on a frame from a file what its column's type does not say."""
    if notes or ambiguity or is_id:
        frame.attrs.setdefault("riskfit", {})[name] = {"notes": list(notes), "ambiguity": ambiguity, "is_id": is_id}


def with_notes(frame: pd.DataFrame, notes: Sequence[str]) -> pd.DataFrame:
    """Mark a frame as read from a file, with these notes and then its columns'."""
    said = frame.attrs.setdefault("riskfit", {})
    frame.attrs["notes"] = [*notes, *(note for own in said.values() for note in own["notes"])]
    return frame


def file_notes(frame: pd.DataFrame) -> list[str]:
    """The notes that were given to `with_notes`."""
    if "riskfit" not in frame.attrs:
        return []
    of_columns = {note for said in frame.attrs["riskfit"].values() for note in said["notes"]}
    return [note for note in frame.attrs.get("notes", ()) if note not in of_columns]


def frame_of(source: Source) -> pd.DataFrame:
    """All of a stream's rows."""
    head = source.head
    parts: dict[str, list[pd.Series]] = {name: [] for name in head.names}
    for table in source.tables(head.names):
        for name in parts:
            parts[name].append(_as_pandas(table.fetch(name), head.fetch(name)))
    frame = pd.DataFrame({name: pd.concat(own or [pd.Series()], ignore_index=True) for name, own in parts.items()})
    if head.labels is not None:
        frame.index = head.labels[np.arange(len(frame))]
    for name in parts:
        column = head.fetch(name)
        remember(frame, name, column.notes, column.ambiguity, column.kind == "id")
    return with_notes(frame, source.notes)


def _as_pandas(column: Column, head: Column) -> pd.Series:
    """One piece of a column, whose kind and order `head` has."""
    if head.kind in ("date", "duration") and column.kind == head.kind:
        return pd.Series(column.values)
    if head.kind in ("date", "duration"):
        return pd.Series(pd.NaT, range(len(column)), head.values.dtype)
    if head.kind == "number":
        is_long = np.nanmax(np.abs(column.numbers()), initial=0) >= EXACT_BELOW
        return pd.Series(column.for_output(as_text=False) if is_long else np.array(column.values))
    codes, labels = column.coded()
    values = pd.Series(np.array([*labels, None], object)[codes], dtype=object)
    if head.kind in ("category", "ordered"):
        return values.astype(pd.CategoricalDtype(head.labels, head.kind == "ordered"))
    return values.astype("boolean") if head.kind == "boolean" else values.infer_objects()


def _as_read(name: str, typed: Typed, said: Mapping[str, Any]) -> Typed:
    """A column of a frame from `rf.read` means what it meant in the file, for as long as it is left as text."""
    notes = tuple(said["notes"])
    if isinstance(typed.values, np.ndarray) or not is_text(typed.values.type):
        return typed._replace(notes=notes)
    if said["is_id"]:
        try:
            return Typed(typed.values.cast(pa.float64()), written=lambda: typed.values, is_id=True, notes=notes)
        except pa.ArrowInvalid:
            return typed  # the user has put words in it
    return typed._replace(notes=notes, ambiguity=said["ambiguity"])


def _dict_table(frame: Mapping[Any, Any]) -> Table:
    """A single value stands for a column of that value, so {"age": 50} is one row."""
    given = {str(key): values for key, values in frame.items()}
    lengths = {name: len(values) for name, values in given.items() if not _is_scalar(values)}
    n_rows = max(lengths.values(), default=1)
    for name, length in lengths.items():
        if length != n_rows:
            raise RiskfitError(f"Column {name!r} has {length:,} values, where another column has {n_rows:,}.")
    indexes = {}
    for name, values in given.items():
        index = index_of(values)
        if index is not None:
            indexes[name] = index
    first = next(iter(indexes.values()), None)
    for name, index in indexes.items():
        check_same_index(index, first, f"Column {name!r}")

    def read(name: str) -> Column:
        return to_column(name, given[name] if name in lengths else [np.array(given[name], object).item()] * n_rows)

    return Table.of(Headings(map(str, frame)), n_rows, read, paired=first)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


class PandasMetadata:
    """What pandas wrote beside an Arrow schema: which columns are its index, and which are categories."""

    def __init__(self, schema: pa.Schema) -> None:
        said = schema.pandas_metadata or {}
        stored = said.get("index_columns", [])
        self.described = {column.get("field_name") or column["name"]: column for column in said.get("columns", [])}
        self.index_columns = [name for name in stored if isinstance(name, str) and name in schema.names]
        ranges = (own for own in stored if isinstance(own, dict))
        indexes = (pd.RangeIndex(own["start"], own["stop"], own["step"], name=own["name"]) for own in ranges)
        self.range = next(indexes, None)
        self.codes = json.loads((schema.metadata or {}).get(VALUE_CODES, "{}"))
        self.listed = [name for name in schema.names if name not in self.index_columns]

    def pandas_type(self, name: str) -> str | None:
        return self.described.get(name, {}).get("pandas_type")

    def typed(self, name: str, values: Any) -> Typed:
        if self.pandas_type(name) != "categorical":
            return Typed(values, codes=tuple(self.codes[name]) if name in self.codes else None)
        if pa.types.is_dictionary(values.type):
            return Typed(values, declared=True)
        return Typed(values.dictionary_encode())  # Parquet keeps the order of text alone

    def own_range(self, n_rows: int) -> pd.Index | None:
        """The stored range of a table with this many rows, unless it only counts them from 0."""
        fits = self.range is not None and len(self.range) == n_rows
        return self.range if fits and not pd.RangeIndex(n_rows).identical(self.range) else None

    def index_names(self, labels: Any) -> list[str]:
        """The names by which the index can be used as a column, given what the rows are labelled by."""
        if self.range is None or self.range.name is None or labels is None:
            return self.index_columns
        return [str(self.range.name)]

    def index(self, table: Any) -> pd.Index:
        """The stored index of some rows."""
        levels = [table.column(name).to_pandas() for name in self.index_columns]
        names = [self.described.get(name, {}).get("name") for name in self.index_columns]
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels, names=names)
        return pd.Index(levels[0]).rename(names[0])


def arrow_table(table: Any, *, any_case: bool = False) -> Table:
    """View an Arrow table or batch, as the pandas frame that it was made from if it says so."""
    said = PandasMetadata(table.schema)
    labels = said.index(table) if said.index_columns else said.own_range(len(table))

    def read(name: str) -> Column:
        if name not in table.schema.names:
            return to_column(name, labels)
        return column_of(name, said.typed(name, table.column(name)))

    return Table.of(Headings(said.listed, said.index_names(labels), any_case=any_case), len(table), read, labels=labels)
