"""From whatever the user calls data to a `Source`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.columns import Column, column_of
from riskfit.data.files.options import ReadOptions
from riskfit.data.frames import file_notes, frame_of, is_dask, is_frame, table_of
from riskfit.data.streams import StreamSource, Stretch
from riskfit.data.table import MemorySource, Source, Table
from riskfit.errors import RiskfitError

# One file of more bytes than this is streamed, which is slower but bounds the memory. Parquet is the more compact.
STREAM_FROM = {"parquet": 64_000_000, "text": 256_000_000}
GZIP_RATIO = 4  # a guess at how much a gzipped file grows, since its size is known only once it is read
MOST_HEAD_LABELS = 20_000  # a stream's labels are kept only for messages, and a column of IDs would fill the memory


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    until: int | None = None,
    na: str | float | Iterable[str | float] | None = None,
    dates: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, Excel, Parquet, Feather, Stata, SPSS, SAS or R file as people save it.

    Titles, totals and footnotes are left out. The keywords settle what cannot be detected from the file.

    Parameters
    ----------
    path : str or path-like
        A file, gzipped or not; a folder or a pattern of Parquet or CSV files; or "-" for the standard input.
    sheet : str or int, optional
        A workbook's sheet, or a data frame in an R file, by name or by number from 1.
    separator : str, optional
        What stands between a text file's cells: one character, "tab", or "space" for any run of spaces.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The text's encoding, such as "cp1251". UTF-8, UTF-16, UTF-32 and cp1252 are detected.
    skip : int, optional
        The number of lines above the header.
    until : int, optional
        The table's last line, counted from 1 at the top of the file.
    na : str, number or iterable of these, optional
        Codes for a missing value, such as -999, besides the usual ones such as "NA".
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of the day, month and year in dates such as 01/02/03.

    Returns
    -------
    pandas.DataFrame
        The table. Its `attrs["notes"]` lists what was cleaned or left out.

    Raises
    ------
    RiskfitError
        If the file cannot be read as one table, or a keyword's value is not valid.

    See Also
    --------
    stream : Read files a piece at a time.

    Examples
    --------
    >>> import riskfit as rf
    >>> penguins = rf.read("examples/penguins.csv")
    >>> penguins.shape
    (344, 8)

    Read only the header and three rows, with 3750 as a code for a missing value:

    >>> rf.read("examples/penguins.csv", until=4, na=3750)["body_mass_g"].tolist()
    [nan, 3800.0, 3250.0]
    """
    from riskfit.data.files.discovery import is_many
    from riskfit.data.files.reading import read_frame

    path = _path(path)
    options = ReadOptions.checked(
        {
            "sheet": sheet,
            "separator": separator,
            "decimal": decimal,
            "encoding": encoding,
            "skip": skip,
            "until": until,
            "na": na,
            "dates": dates,
        }
    )
    if is_many(path):
        return frame_of(open_path(path, options, streamed=True))
    return read_frame(path, options)


def stream(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    until: int | None = None,
    na: str | float | Iterable[str | float] | None = None,
    dates: str | None = None,
) -> Source:
    """Open Parquet or CSV files, to be read a piece at a time whatever their size.

    Any other format is read whole. The rows are cleaned as by `read`, and give the same fit.

    Parameters
    ----------
    path : str or path-like
        A file, a folder or a pattern. A folder below it such as `year=2024` becomes a column.
    sheet : str or int, optional
        A workbook's sheet, or a data frame in an R file, by name or by number from 1.
    separator : str, optional
        What stands between a text file's cells: one character, "tab", or "space" for any run of spaces.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, optional
        The text's encoding, such as "cp1251". UTF-8, UTF-16, UTF-32 and cp1252 are detected.
    skip : int, optional
        The number of lines above the header.
    until : int, optional
        The table's last line, counted from 1 at the top of the file.
    na : str, number or iterable of these, optional
        Codes for a missing value, such as -999, besides the usual ones such as "NA".
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of the day, month and year in dates such as 01/02/03.

    Returns
    -------
    Source
        Data to pass to `fit` in place of a data frame.

    Raises
    ------
    RiskfitError
        If the files cannot be opened, or a keyword's value is not valid. A fault in later rows is raised by the fit.

    See Also
    --------
    read : Read a file into a data frame.

    Examples
    --------
    >>> import riskfit as rf
    >>> penguins = rf.stream("examples/penguins.csv")
    >>> fit = rf.fit("body_mass_g ~ flipper_length_mm", penguins)
    >>> print(round(fit.coef["flipper_length_mm"], 1))
    49.7
    """
    path = _path(path)
    options = ReadOptions.checked(
        {
            "sheet": sheet,
            "separator": separator,
            "decimal": decimal,
            "encoding": encoding,
            "skip": skip,
            "until": until,
            "na": na,
            "dates": dates,
        }
    )
    return open_path(path, options, streamed=True)


def remote_stream(path: str, options: dict[str, Any]) -> Source:
    """Parquet files that Dask's workers read for themselves. `options` are those of `stream`."""
    from riskfit.data.files.discovery import PARQUET_SUFFIXES, files_at
    from riskfit.data.partitions import RemoteStream
    from riskfit.data.streams import StreamSource

    path = os.path.abspath(_path(path))
    if files_at(path)[0].lower().endswith(PARQUET_SUFFIXES):
        source = stream(path, **options)
        if isinstance(source, StreamSource):
            return RemoteStream(source)
    raise RiskfitError("--scheduler needs Parquet files, at a path that the workers can see too.")


def _path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise RiskfitError(f"The path of a file is needed, not {path!r:.60}.")
    return os.path.expanduser(path)


def open_source(data: Any, options: ReadOptions | None = None, *, whole: bool = False) -> Source:
    """With `whole`, a single file is read into memory however large it is."""
    if isinstance(data, str | os.PathLike):
        return open_path(_path(data), options or ReadOptions(), streamed=False if whole else None)
    if isinstance(data, pd.Series):  # one row
        data = pd.DataFrame([data])
    elif isinstance(data, list) and data and isinstance(data[0], dict):  # records
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        return MemorySource(table_of(data), file_notes(data))
    if isinstance(data, dict):
        return MemorySource(table_of(data))
    if "pyarrow.dataset" in sys.modules and isinstance(data, sys.modules["pyarrow.dataset"].Dataset):
        from riskfit.data.parquet import open_dataset

        return open_dataset(data)
    if hasattr(type(data), "tables") and isinstance(data, Source):
        return data
    return MemorySource(table_of(data)) if is_frame(data) else _lazy_source(data)


def _lazy_source(data: Any) -> Source:
    import narwhals

    if is_dask(data):
        if not hasattr(data, "columns"):
            raise RiskfitError(f"The data must be a Dask data frame, not a {type(data).__name__}.")
        from riskfit.data.partitions import DaskSource

        return DaskSource(data)
    if isinstance(narwhals.from_native(data, pass_through=True), narwhals.LazyFrame):
        raise RiskfitError(
            f"The data is a {type(data).__name__}, which has yet to be computed. "
            "Call .collect() on it or convert it to Arrow, or pass the path of its files."
        )
    return MemorySource(table_of(data))


def open_path(path: str, options: ReadOptions, *, streamed: bool | None) -> Source:
    """A folder or a pattern is streamed. So is one Parquet or text file if it is large, unless `streamed` says."""
    from riskfit.data.files import discovery, reading
    from riskfit.data.files.failures import reading as errors_named

    many = discovery.is_many(path)
    files = discovery.files_at(path)
    if not many and (streamed is False or not os.path.isfile(path)):
        return reading.read_source(path, options)
    with errors_named(files[0]), reading.open_bytes(files[0]) as file:
        kind = reading.format_of(files[0], file.read(32))
        is_gzipped = not file.seekable()
    if many and files[0].lower().endswith(discovery.PARQUET_SUFFIXES):
        kind = "parquet"
    can_stream = kind == "text" or (kind == "parquet" and not is_gzipped)
    is_large = can_stream and os.path.getsize(files[0]) * (GZIP_RATIO if is_gzipped else 1) > STREAM_FROM[kind]
    if not many and not (can_stream and (streamed or is_large)):
        return reading.read_source(path, options)
    if kind == "parquet":
        from riskfit.data.parquet import open_parquet

        source = open_parquet(files, options.na)
    else:
        source = _open_text(files, options)
    folders = discovery.folder_cells(path, files)
    said = _pandas_types(files[0]) if folders and kind == "parquet" else {}
    columns = {name: _folder_column(name, cells, said.get(name), options) for name, cells in folders.items()}
    return source.with_file_columns(files, columns)


def _open_text(files: list[str], options: ReadOptions) -> StreamSource:
    from riskfit.data.files.delimited import DelimitedSheet
    from riskfit.data.files.reading import open_bytes, sheet_headings, sheet_table
    from riskfit.data.files.sheets import SheetColumns
    from riskfit.data.files.spooling import Spool

    sheets = [DelimitedSheet(file, partial(open_bytes, file), options, "streamed") for file in files]
    columns = SheetColumns(sheets, options, Spool().keep)
    headings = sheet_headings(columns)

    def tables(piece: int, n_rows: int, names: list[str], start: int) -> Iterator[Table]:
        yield sheet_table(columns, headings, piece, n_rows, start)

    def stretches() -> list[Stretch]:
        return [Stretch(file, size, partial(tables, at, size)) for at, (file, size) in enumerate(columns.pieces())]

    def head_column(name: str) -> Column:
        """No rows, with as many of the labels as a message could need."""
        place = columns.places[name]
        count = len(columns.pieces())
        first = column_of(name, columns.typed(place, 0)).rows(np.arange(0))
        if first.kind != "label":
            return first
        labels = dict.fromkeys(first.labels or ())
        for at in range(1, count):
            cells = columns.typed(place, at).values
            if len(labels) > MOST_HEAD_LABELS:  # then only a stray word among numbers is of interest
                cells = cells.filter(pc.match_substring_regex(cells, r"[^-+.\deE]"))[:10]
            labels |= dict.fromkeys(pc.unique(cells).drop_null().to_pylist())
        return replace(first, labels=tuple(labels))

    head = Table.of(headings, 0, head_column, prepare=columns.parse_named)
    return StreamSource(head, stretches, lambda: columns.notes)


def _pandas_types(path: str) -> dict[str, str | None]:
    import pyarrow.parquet as pq

    from riskfit.data.frames import PandasMetadata

    said = PandasMetadata(pq.read_schema(path))
    return {name: said.pandas_type(name) for name in said.described}


def _folder_column(name: str, cells: pa.Array, pandas_type: str | None, options: ReadOptions) -> Column:
    """A folder's name is text, and is read as a cell is, unless pandas says that the column held labels."""
    from riskfit.data.files.cells import Cells, in_memory
    from riskfit.data.typed import Typed

    if pandas_type in ("unicode", "object"):
        return column_of(name, Typed(cells))
    typed = Cells(name, [in_memory(cells)], options, ".").parsed().typed(0, in_memory(cells))
    if pandas_type == "categorical":
        return column_of(name, Typed((cells if typed.is_id else typed.values).dictionary_encode()))
    return column_of(name, typed)
