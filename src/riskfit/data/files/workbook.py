"""A sheet of a workbook. Its cells have types of their own, and only those that are text are parsed."""

from __future__ import annotations

import datetime as dt
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files.cells import Cells, Parsed, in_memory, without_codes
from riskfit.data.files.layout import SAMPLE_LINES, Layout, Line, find_layout
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.spellings import decimal_mark, without
from riskfit.data.labels import EXACT_BELOW, plain_label
from riskfit.errors import RiskfitError, listing, unknown
from riskfit.linalg import Array

Merge = tuple[tuple[int, int], tuple[int, int]]  # the row and column of the first cell, and of the last

# A sheet holds a table if enough of its first rows have several cells. One with fewer may be a cover or notes.
SEARCHED_ROWS = 200
FEWEST_TABLE_ROWS = 5

_TYPES = {
    int: pa.float64(),
    float: pa.float64(),
    bool: pa.bool_(),
    dt.date: pa.timestamp("us"),
    dt.datetime: pa.timestamp("us"),
    dt.time: pa.duration("us"),
    dt.timedelta: pa.duration("us"),
}


class WorkbookSheet:
    """A `Sheet` of an Excel or OpenDocument file. Its text shows where the table is; `parsed` gives the values."""

    decimal: str | None = "."  # of the typed cells, as `batches` shows them
    gap = ""

    def __init__(self, name: str, content: Any, options: ReadOptions) -> None:
        self.name = name
        rows, merges, self._notes = _chosen_sheet(name, content, options.sheet)
        rows = rows[: options.until]
        skip = options.skip or 0
        _fill_merged(rows, merges, across=False, first_row=skip)
        lines = [
            Line(number, [_shown(cell).strip() for cell in row])
            for number, row in enumerate(rows[skip : skip + SAMPLE_LINES], skip + 1)
        ]
        self.layout = _with_group_headings(find_layout(lines, name, guess=options.skip is None), rows, merges)
        _fill_merged(rows, merges, across=True, first_row=self.layout.skip)
        body = rows[self.layout.skip :]
        self._cells = np.array(body, dtype=object).reshape(len(body), self.layout.width)
        texts = (cell for cell in self._cells[:SAMPLE_LINES].flat if isinstance(cell, str))
        self._text_decimal = options.decimal or decimal_mark(texts)
        shown = [pa.array(list(map(_shown, column)), pa.string()) for column in self._cells.T]
        self._table = pa.table(shown, [str(at) for at in range(len(shown))])

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self.layout.notes]

    def batches(self) -> Iterator[pa.Table]:
        yield self._table

    def line(self, row: int) -> int:
        return self.layout.skip + row + 1

    def parsed(self, shown: Cells, place: int, left_out: Array) -> Parsed:
        """The values of the column at `place`, whose cells are `shown`, but for the rows `left_out`."""
        cells = np.delete(self._cells[:, place], left_out)
        shown = replace(shown, decimal=self._text_decimal)
        types = {_TYPES[kind] for kind in set(map(type, cells)) - {str}}
        if len(types) != 1:
            return shown.labels() if types else shown.parsed()
        is_typed = pa.array([not isinstance(cell, str) for cell in cells])
        typed = without_codes(pa.array([_value(cell) for cell in cells], types.pop()), shown.options.na)
        text = replace(shown, pieces=[in_memory(without(shown.pieces[0](), is_typed))])
        read = text.values(among_values=True)
        if read is None:
            return shown.labels()
        if read.ambiguity:
            return shown.labels()._replace(ambiguity=read.ambiguity)
        others = read.pieces[0]()
        if others.type != typed.type and others.null_count < len(others):
            if not (pa.types.is_integer(others.type) and pa.types.is_floating(typed.type)):
                return shown.labels()
            others = others.cast(typed.type, safe=False)
        values = typed if others.null_count == len(others) else pc.coalesce(typed, others)
        if not pa.types.is_floating(values.type):
            return read._replace(pieces=[in_memory(values)])
        is_id = read.is_id or (others.null_count < len(others) and shown.holds_ids([in_memory(values)]))
        return Parsed([in_memory(_whole_if_exact(values))], is_id, read.notes)


def _shown(cell: Any) -> str:
    return cell if isinstance(cell, str) else str(plain_label(cell))


def _value(cell: Any) -> Any:
    if isinstance(cell, dt.time):
        return dt.datetime.combine(dt.date.min, cell) - dt.datetime.min
    if type(cell) is dt.date:
        return dt.datetime.combine(cell, dt.time())
    if isinstance(cell, str):
        return None
    return float(cell) if type(cell) is int else cell


def _whole_if_exact(values: Any) -> Any:
    exact = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), float(EXACT_BELOW)))
    return values.cast(pa.int64()) if pc.all(exact).as_py() else values


def _chosen_sheet(name: str, content: Any, wanted: str | int | None) -> tuple[list[list[Any]], list[Merge], list[str]]:
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def load(title: str) -> tuple[list[list[Any]], list[Merge]]:
        try:
            sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        except MergedCellsNotSupported:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        return sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges or []

    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    titles = visible or book.sheet_names
    if wanted is not None:
        titles = [chosen_part("sheet", wanted, book.sheet_names)]
    sheets = {title: load(title) for title in titles}
    tables = [title for title, (rows, _) in sheets.items() if _holds_table(rows)]
    if len(tables) > 1:
        raise RiskfitError(f"{name} has tables on the sheets {listing(map(repr, tables))}. Choose one with --sheet.")
    chosen = tables[0] if tables else max(sheets, key=lambda title: len(sheets[title][0]))
    rows, merges = sheets[chosen]
    notes = [f"Read the sheet {chosen!r}."] if wanted is None and len(book.sheet_names) > 1 else []
    return rows, merges, notes


def _holds_table(rows: list[list[Any]]) -> bool:
    sizes = [sum(cell != "" for cell in row) for row in rows[:SEARCHED_ROWS]]
    return sum(size > 1 for size in sizes) >= FEWEST_TABLE_ROWS


def chosen_part(kind: str, wanted: str | int, names: list[str]) -> str:
    """The one of a file's parts that has this name, or this number counted from 1."""
    if str(wanted) in names:
        return str(wanted)
    if not str(wanted).isdecimal() or not 1 <= int(wanted) <= len(names):
        raise unknown(kind, wanted, names)
    return names[int(wanted) - 1]


def _fill_merged(rows: list[list[Any]], merges: list[Merge], *, across: bool, first_row: int) -> None:
    """A merged cell's value stands in each cell that it covers. One that is alone in its row is a title or a remark."""
    for (top, left), (bottom, right) in merges:
        if not first_row <= top < len(rows) or left >= len(rows[top]) or sum(cell != "" for cell in rows[top]) < 2:
            continue
        stop = min(right + 1 if across else left + 1, len(rows[top]))
        for row in rows[top : bottom + 1]:
            row[left:stop] = [rows[top][left]] * (stop - left)


def _with_group_headings(layout: Layout, rows: list[list[Any]], merges: list[Merge]) -> Layout:
    """Headings that repeat are told apart by the merged cells above them, as in "2019 men" and "2020 men"."""
    cells = list(layout.header.cells)
    uses = Counter(layout.header.cells)
    for (top, left), (bottom, right) in merges:
        if bottom == layout.header.number - 2 and left < len(cells):
            for at in range(left, min(right + 1, len(cells))):
                if cells[at] and uses[cells[at]] > 1:
                    cells[at] = f"{_shown(rows[top][left])} {cells[at]}"
    return replace(layout, header=layout.header._replace(cells=cells))
