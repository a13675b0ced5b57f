"""Rows and columns of a saved table that are not data: blank ones, repeated headers, totals and footnotes."""

from __future__ import annotations

import re
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files.cells import Doubt, convert
from riskfit.data.files.options import ReadOptions
from riskfit.errors import RiskfitError

_TOTAL = re.compile(
    r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|gesamt\w*|mean|average|overall)( ?\(.*\))?:?", re.I
)
_SUBTOTAL = r"(?i)^\s*(sub-? ?total.*|.+ total|total .+)\s*$"


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def without_blank_rows(table: pa.Table, names: list[str]) -> pa.Table:
    """Also drops the header where it is repeated, as when files have been joined."""
    if all(map(is_text, table.columns)):
        trimmed = [pc.fill_null(pc.utf8_trim_whitespace(column), "") for column in table.columns]
        for unwanted in ([""] * len(names), names):
            same = reduce(pc.and_, (pc.equal(column, text) for column, text in zip(trimmed, unwanted, strict=True)))
            table, trimmed = table.filter(pc.invert(same)), [column.filter(pc.invert(same)) for column in trimmed]
    elif all(column.null_count for column in table.columns):
        table = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
    return table


def without_footer(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drops the last rows while they are labelled as totals, or hold one remark and nothing else."""
    while len(table) > 2:
        cells = [
            (column, cell) for column in table.columns if (cell := column[-1].as_py()) is not None and str(cell).strip()
        ]
        once = [
            cell.strip()
            for column, cell in cells
            if isinstance(cell, str) and pc.sum(pc.equal(column, cell)).as_py() == 1
        ]
        remark = (
            len(cells) == len(once) == 1
            and table.num_columns > 1
            and re.search(r"[^\W\d]{2}.*[\s:]|^[#*(]|^\W+$", once[0])
        )
        label = once[0] if remark else next(filter(_TOTAL.fullmatch, once), None)
        if cells and label is None:
            break
        notes += [f"Left out the {'remark' if remark else 'summary row'} {label[:40]!r} at the end."] if label else []
        table = table.slice(0, len(table) - 1)
    return table


def without_sums(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drops subtotals, and an unlabelled last row that adds up the others."""
    numeric = [
        column for column in table.columns if pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    ]
    if not numeric or len(table) < 5:
        return table
    if len(table) < 200_000:
        marked = [
            pc.fill_null(pc.match_substring_regex(column, _SUBTOTAL), False)
            for column in table.columns
            if is_text(column)
        ]
        rows = np.flatnonzero(reduce(pc.or_, marked).to_numpy()) if marked else np.empty(0, int)
        runs = list(zip(np.r_[0, rows + 1].tolist(), rows.tolist(), strict=False))
        if runs and any(all(_adds_up(column, start, row) for start, row in runs) for column in numeric):
            notes.append(f"Left out {len(rows):,} subtotal rows.")
            return table.take(np.delete(np.arange(len(table)), rows))
    filled = [column for column in numeric if column[-1].is_valid]
    has_gaps = any(not column[-1].is_valid for column in table.columns)
    if filled and (has_gaps or len(filled) > 1) and all(_adds_up(column, 0, len(table) - 1) for column in filled):
        notes.append("Left out the last row, which is the sum of the others.")
        return table.slice(0, len(table) - 1)
    return table


def _adds_up(column: Any, start: int, row: int) -> bool:
    total, stated = pc.sum(column[start:row]).as_py(), column[row].as_py()
    return bool(total and stated and abs(total - stated) <= 1e-4 * abs(total))


def tidy(
    table: pa.Table, names: list[str], name: str, options: ReadOptions, decimal: str | None, notes: list[str]
) -> tuple[pa.Table, dict[str, str]]:
    """The table as data, and why each column that can be read in two ways cannot be used."""
    if any(pa.types.is_binary(column.type) for column in table.columns):
        raise RiskfitError(f"{name} changes its encoding part of the way through. Name the right one with --encoding.")
    table = without_footer(without_blank_rows(table, names), notes)
    kept, doubts = [], {}
    for at, (heading, column) in enumerate(zip(names, table.columns, strict=True)):
        heading = " ".join(heading.split())
        try:
            column = convert(heading, column, options, decimal, notes) if is_text(column) else column
        except Doubt as doubt:
            doubts[heading] = str(doubt)
        if not heading or heading == "Unnamed: 0":
            if column.null_count == len(column):
                continue
            if at == 0 and pc.count_distinct(column).as_py() == len(column):
                notes.append("Left out the first column, which has no heading and numbers or names the rows.")
                continue
        kept.append((heading or f"column {at + 1}", column))
    return without_sums(pa.table([column for _, column in kept], [heading for heading, _ in kept]), notes), doubts
