"""From whatever the user calls data to a `Source`."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import Any

import pandas as pd

from riskfit.data.files.options import ReadOptions
from riskfit.data.table import MemorySource, Source, Table
from riskfit.errors import RiskfitError

# One file of more bytes than this is streamed.
STREAM_PARQUET_FROM = 64_000_000
STREAM_CSV_FROM = 256_000_000
_PARQUET = (".parquet", ".pq")
_CSV = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")


def read(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Stata or Parquet file as people save it; "-" is the standard input.

    The options are sheet, separator, decimal, encoding, skip, na and dates. `attrs["notes"]` says what was cleaned.
    """
    from riskfit.data.files.reading import read_file

    return read_file(path, ReadOptions(**options))


def stream(path: str | os.PathLike[str], **options: Any) -> Source:
    """Parquet or CSV files, to be read a piece at a time whatever their size. The options are those of `read`."""
    return _stream(os.path.expanduser(path), ReadOptions(**options))


def open_source(data: Any, options: ReadOptions | None = None, *, whole: bool = False) -> Source:
    """With `whole`, a single file is read into memory however large it is."""
    library = type(data).__module__.partition(".")[0]
    if library == "riskfit" and hasattr(data, "tables"):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(os.path.expanduser(data), options or ReadOptions(), whole)
    if library in ("dask", "dask_expr") and hasattr(data, "map_partitions") and hasattr(data, "columns"):
        from riskfit.data.partitions import DaskSource

        return DaskSource(data)
    if library == "pyarrow" and hasattr(data, "get_fragments"):
        from riskfit.data.streams import open_dataset

        return open_dataset(data)
    if library == "polars" and hasattr(data, "collect"):
        raise RiskfitError("The data is a Polars LazyFrame. Call .collect() on it, or pass the path of its files.")
    if isinstance(data, pd.Series) or (isinstance(data, list) and data and isinstance(data[0], dict)):
        data = pd.DataFrame(data if isinstance(data, list) else [data])  # one row, or records
    attrs = data.attrs if isinstance(data, pd.DataFrame) and isinstance(data.attrs.get("doubts"), dict) else {}
    return MemorySource(
        Table.from_frame(data, any_case=bool(attrs), doubts=attrs.get("doubts")), attrs.get("notes", ())
    )


def _open_path(path: str, options: ReadOptions, whole: bool) -> Source:
    from riskfit.data.files.reading import read_file

    if os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path)):
        return _stream(path, options)
    size, name = os.path.getsize(path) if os.path.isfile(path) and not whole else 0, path.lower()
    large_csv = name.endswith(_CSV) and size * (4 if name.endswith(".gz") else 1) > STREAM_CSV_FROM
    if large_csv or (name.endswith(_PARQUET) and size > STREAM_PARQUET_FROM):
        return _stream(path, options)
    return open_source(read_file(path, options))


def files_at(path: str) -> list[str]:
    if os.path.isfile(path):
        return [path]
    found = map(str, Path(path).rglob("*")) if os.path.isdir(path) else glob.glob(path, recursive=True)
    paths = sorted(
        own for own in found if own.lower().endswith(_PARQUET + _CSV) and not Path(own).name.startswith((".", "_"))
    )
    if not paths:
        raise RiskfitError(f"There is no Parquet or CSV file at {path}.")
    return paths


def is_parquet(paths: list[str]) -> bool:
    kinds = {path.lower().endswith(_PARQUET) for path in paths}
    if len(kinds) > 1:
        raise RiskfitError(
            f"{paths[0]} is among both Parquet and CSV files. Choose one kind with a pattern, such as *.parquet."
        )
    return kinds.pop()


def _stream(path: str, options: ReadOptions) -> Source:
    from riskfit.data.files.spooling import CsvSource
    from riskfit.data.streams import open_dataset, open_parquet

    paths = files_at(path)
    if not is_parquet(paths):
        return CsvSource(paths, options)
    source = open_parquet(paths)
    if os.path.isdir(path) and "=" in os.path.relpath(os.path.dirname(paths[0]), path):  # folders that name columns
        import pyarrow.dataset

        return open_dataset(pyarrow.dataset.dataset(paths, partitioning="hive", partition_base_dir=path))
    return source
