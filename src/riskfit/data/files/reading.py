"""Reading a whole file, as people save it, into a data frame."""

from __future__ import annotations

import csv
import gzip
import io
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from riskfit.data.files.cells import MISSING, decimal_marks
from riskfit.data.files.layout import SAMPLE_BYTES, Layout, find_layout
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.tidying import tidy
from riskfit.errors import RiskfitError, choice, listing, unknown

WHOLE_SAMPLE_BYTES = 4_000_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(path: str | os.PathLike[str], options: ReadOptions) -> pd.DataFrame:
    """The frame's `attrs` hold "notes" on what was cleaned, and "doubts" about columns that were left as text."""
    name = "The standard input" if path == "-" else str(path)
    check_options(options)
    try:
        content = pa.py_buffer(sys.stdin.buffer.read()) if path == "-" else _content(Path(path).expanduser())
        start = content[:16].to_pybytes()
        if start.startswith(b"\x1f\x8b"):
            content = pa.py_buffer(gzip.decompress(content))
            start = content[:16].to_pybytes()
        if start.startswith(b"PAR1"):
            return pd.read_parquet(pa.BufferReader(content))
        if start.startswith(b"ARROW1"):
            return pd.read_feather(pa.BufferReader(content))
        if start.startswith(b"<stata_dta>") or name.lower().endswith(".dta"):
            return pd.read_stata(io.BytesIO(content)).mask(lambda frame: frame == "")  # Stata's missing text
        if start.startswith(_WORKBOOKS):
            return _read_workbook(content, name, options)
        return _read_text(content, name, options)
    except RiskfitError:
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise unreadable(name, error) from None


def check_options(options: ReadOptions) -> None:
    choice("decimal mark", options.decimal or ".", [".", ","])
    choice("order of dates", options.dates or "dmy", ["dmy", "mdy"])


def unreadable(name: str, error: Exception) -> RiskfitError:
    if isinstance(error, FileNotFoundError):
        return RiskfitError(f"There is no file {name}.")
    cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0][:200].rstrip(".")
    return RiskfitError(f"Cannot read {name}: {cause}. Check that it is a whole CSV, Excel, Stata or Parquet file.")


def _content(path: Path) -> pa.Buffer:
    return (
        pa.memory_map(str(path)).read_buffer()
        if path.is_file() and path.stat().st_size
        else pa.py_buffer(path.read_bytes())
    )


def _read_workbook(content: pa.Buffer, name: str, options: ReadOptions) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names, wanted = book.sheet_names, options.sheet
    if wanted is not None and str(wanted) not in names:
        if not str(wanted).isdigit() or not 1 <= int(wanted) <= len(names):
            raise unknown("sheet", wanted, names)
        wanted = names[int(wanted) - 1]
    sheets = {
        own: book.get_sheet_by_name(own).to_python(skip_empty_area=False)
        for own in ([str(wanted)] if wanted else names)
    }
    tables = [own for own, rows in sheets.items() if sum(sum(cell != "" for cell in row) > 1 for row in rows[:200]) > 4]
    if len(tables) > 1:
        raise RiskfitError(f"{name} has tables on the sheets {listing(map(repr, tables))}. Choose one with --sheet.")
    chosen = tables[0] if tables else max(sheets, key=lambda own: len(sheets[own]))
    rows = (
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row] for row in sheets[chosen]
    )
    plain = ReadOptions(
        separator=",", encoding="utf_8", decimal=options.decimal, skip=options.skip, na=options.na, dates=options.dates
    )
    frame = _read_text(_as_csv(rows), name, plain)
    frame.attrs["notes"] += [f"Read the sheet {chosen!r}."] * (len(sheets) > 1)
    return frame


def _as_csv(rows: Any) -> pa.Buffer:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return pa.py_buffer(text.getvalue().encode())


def layout_of(start: bytes, name: str, options: ReadOptions) -> tuple[Layout, str | None]:
    """The layout, from a file's first bytes, and its decimal mark if it has shown one."""
    if len(start) >= SAMPLE_BYTES and b"\0" not in start[:100]:
        start = start[: start.rfind(b"\n") + 1 or None]  # a character must not be cut in two
    layout = find_layout(start, name, options)
    marks = decimal_marks(cell for row in layout.sample for cell in row[:200])
    usual = marks.pop() if len(marks) == 1 else "." if layout.separator == "," else None
    return layout, options.decimal or usual


def arrow_options(layout: Layout, options: ReadOptions, decimal: str | None, **converting: Any) -> dict[str, Any]:
    """Numbers and ISO dates are left to Arrow. Whatever it leaves as text is converted afterwards."""
    places = [str(at) for at in range(len(layout.names))]
    if decimal is None:  # Arrow would take 1.234 for a decimal without asking
        dotted = {str(at) for row in layout.sample for at, cell in enumerate(row) if "." in cell}
        converting.setdefault("column_types", dict.fromkeys(dotted, pa.string()))
    encoding = "utf8" if layout.encoding in ("utf_8", "utf-8") else layout.encoding
    broken = any("\n" in cell for row in layout.sample for cell in row)
    return {
        "read_options": pyarrow.csv.ReadOptions(skip_rows=layout.skip, column_names=places, encoding=encoding),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=layout.separator, quote_char=layout.quote, newlines_in_values=broken
        ),
        "convert_options": pyarrow.csv.ConvertOptions(
            null_values=[*MISSING, *options.na], strings_can_be_null=True, decimal_point=decimal or ".", **converting
        ),
    }


def _read_text(content: pa.Buffer, name: str, options: ReadOptions) -> pd.DataFrame:
    layout, decimal = layout_of(
        content[: None if len(content) < WHOLE_SAMPLE_BYTES else SAMPLE_BYTES].to_pybytes(), name, options
    )
    if not layout.sample:
        raise RiskfitError(f"{name} has a header but no rows.")
    spaced = (
        layout.separator != " " and f"{layout.separator} {layout.quote}".encode() in content[:SAMPLE_BYTES].to_pybytes()
    )
    try:
        table = (
            None
            if spaced
            else pyarrow.csv.read_csv(pa.BufferReader(content), **arrow_options(layout, options, decimal))
        )
    except pa.ArrowInvalid:
        table = None
    notes = list(layout.notes)
    if table is None:
        even = Layout("utf_8", ",", '"', 0, layout.names, [*layout.sample, ["\n"]], [])
        table = pyarrow.csv.read_csv(_evened(content, layout, name, notes), **arrow_options(even, options, decimal))
    table, doubts = tidy(table, layout.names, name, options, decimal, notes)
    frame = table.rename_columns([str(at) for at in range(table.num_columns)]).to_pandas(
        date_as_object=False, split_blocks=True
    )
    frame.columns = table.column_names
    frame.attrs.update(notes=notes, doubts=doubts)
    return frame


def _evened(content: pa.Buffer, layout: Layout, name: str, notes: list[str]) -> pa.BufferReader:
    """The rows below the header, each with as many cells as the header has."""
    lines, width = io.StringIO(content.to_pybytes().decode(layout.encoding), newline="").readlines(), len(layout.names)
    reader = csv.reader(
        lines[layout.skip :], delimiter=layout.separator, quotechar=layout.quote, skipinitialspace=True, strict=False
    )
    rows, short = [], []
    for row in reader:
        line = layout.skip + reader.line_num
        if any(cell.strip() for cell in row[width:]) or any(cell.count("\n") > 20 for cell in row):
            raise RiskfitError(
                f"Line {line} of {name} does not fit the header's {width} columns. "
                "Check its separators and quotation marks."
            )
        short += [line] * (1 < len(row) < width and any(row))
        rows.append(row[:width] + [""] * (width - len(row)))
    if (
        short == [len(lines)]
        and not lines[-1].endswith(("\n", "\r"))
        and any(char.isdigit() for char in lines[-1][-3:])
    ):
        raise RiskfitError(
            f"{name} ends in the middle of line {len(lines)}, as if it were cut short. Copy it again, "
            "or delete that line."
        )
    notes += [f"Line {listing(short, most=4)} has too few cells; the last ones were taken as missing."] * bool(short)
    return pa.BufferReader(_as_csv(rows))
