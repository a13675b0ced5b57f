"""From text as people type it to numbers, dates, truth values and labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files.options import ReadOptions
from riskfit.data.table import folded
from riskfit.errors import listing

MISSING = [
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "#N/A",
    "#NA",
    "<NA>",
    "\\N",
    ".",
    "?",
    "n.a.",
]
# These can be labels too, so they mark a missing value only among numbers and dates.
_MISSING_NUMBERS = {
    "-",
    "--",
    "---",
    "–",
    "—",
    "..",
    "none",
    "missing",
    "nil",
    "nat",
    "n.d.",
    "nd",
    "na",
    "n/a",
    "null",
}
_MISSING_NUMBERS |= {"#div/0!", "#value!", "#num!", "#null!"}
_ORNAMENTS = r"[$€£¥%]|(?<=\d)[\s'’](?=\d{3}(?!\d))|(?<=[-+$€£¥])\s+|\s+(?=[$€£¥%])"
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}({other}\d{{2,3}})*{other}\d{{3}})({own}\d*)?|{own}\d+)([eE][-+]?\d+)?|[-+]?[iI]nf"
    )
    for mark, own, other in ((".", r"\.", ","), (",", ",", r"\."))
}
_DATE = re.compile(
    r"(?:(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})"
    r"|\d{1,2}\.?[- ][A-Za-z]{3,9}\.?[- ,]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
    r"([ T,]+\d{1,2}:\d\d.*)?"
)


class Doubt(Exception):
    """A column that can be read in two ways. It is refused only if it is used."""


def _bare(text: str) -> str:
    text = re.sub(_ORNAMENTS, "", unicodedata.normalize("NFKC", text).replace("−", "-"))
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    fits = (
        {mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(_bare(cell))}
        for cell in cells
        if "," in cell or "." in cell
    )
    return {marks.pop() for marks in fits if len(marks) == 1}


def convert(name: str, column: Any, options: ReadOptions, decimal: str | None, notes: list[str]) -> Any:
    """A column of text, as what it holds. `decimal` is the file's mark, if it has shown one."""
    text = column.dictionary_encode().combine_chunks()
    given = text.dictionary.to_pylist()
    absent = {*MISSING, *options.na}
    cells = [None if (cell := " ".join(raw.split())) in absent else cell for raw in given]
    present = [cell for cell in cells if cell is not None and cell.casefold() not in _MISSING_NUMBERS]
    values = None
    if present:
        values = (
            _numbers(name, present, options.decimal, decimal, notes)
            or _dates(name, present, options)
            or _truths(present)
        )
    if values is not None:
        return pa.array([values.get(cell) for cell in cells]).take(text.indices)
    if "+" not in cells and len(present) > 1:
        cells = [None if cell in ("-", "--", "–", "—") else cell for cell in cells]
    cells = _one_spelling(name, cells, text.indices, notes)
    return column if cells == given else pa.array(cells, pa.string()).take(text.indices)


def _numbers(
    name: str, cells: list[str], stated: str | None, usual: str | None, notes: list[str]
) -> dict[Any, Any] | None:
    unit = re.fullmatch(r".*\d ?([^\W\d_][^\d\s]{0,7})", cells[0])
    if unit and len(set(cells)) > 8 and all(cell.endswith(unit[1]) for cell in cells):
        found = _numbers(name, amounts := [cell.removesuffix(unit[1]).strip() for cell in cells], stated, usual, notes)
        notes += [f"Read {name} as numbers, in {unit[1]}."] * bool(found)
        return found and {cell: found[amount] for cell, amount in zip(cells, amounts, strict=True)}
    if not any(pattern.fullmatch(_bare(cells[0])) for pattern in _NUMBERS.values()):
        return None
    bare = [_bare(cell) for cell in cells]
    marks = [mark for mark in stated or ".," if all(map(_NUMBERS[mark].fullmatch, bare))]
    if not marks:
        return None
    marked = next((cell for cell in bare if "," in cell or "." in cell), None)
    if len(marks) == 2 and marked and usual is None:
        raise Doubt(
            f"In column {name!r}, {marked} could be a decimal or thousands. "
            "Say which mark is the decimal one with --decimal."
        )
    mark = usual if usual in marks else marks[0]
    if any("%" in cell for cell in cells):
        notes.append(f"{name} holds percentages, read as fractions.")
    thousands = "," if mark == "." else "."
    return {
        cell: float(plain.replace(thousands, "").replace(",", ".")) / (100 if "%" in cell else 1)
        for cell, plain in zip(cells, bare, strict=True)
    }


def _dates(name: str, cells: list[str], options: ReadOptions) -> dict[Any, Any] | None:
    if not _DATE.fullmatch(cells[0]) or not all(found := [_DATE.fullmatch(cell) for cell in cells]):
        return None
    short = [(int(match[1]), int(match[2])) for match in found if match and match[1] and len(match[1]) < 3]
    orders = {"dmy": all(second <= 12 for _, second in short), "mdy": all(first <= 12 for first, _ in short)}
    dotted = re.match(r"\d+\.\d+\.\d{4}", cells[0])  # only day-first countries write dots
    if not options.dates and not dotted and all(orders.values()) and any(first != second for first, second in short):
        raise Doubt(
            f"In column {name!r}, {cells[0]} could have the day or the month first. "
            "Say which with --dates dmy or --dates mdy."
        )
    order = options.dates or ("dmy" if orders["dmy"] else "mdy")
    if not orders[order]:
        raise Doubt(f"The dates in column {name!r} do not all have the order {order}. Spell them alike, as 2024-12-31.")
    spelt = [re.sub(r"^(\d\d?)[-/.](\d\d?)[-/.]", r"\2/\1/" if order == "dmy" else r"\1/\2/", cell) for cell in cells]
    dates = pd.to_datetime(pd.Series(spelt), format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
    return None if dates.isna().any() else dict(zip(cells, dates, strict=True))


def _truths(cells: list[str]) -> dict[Any, Any] | None:
    truths = all(cell.casefold() in ("true", "false") for cell in cells)
    return {cell: cell.casefold() == "true" for cell in cells} if truths else None


def _one_spelling(name: str, cells: list[str | None], codes: Any, notes: list[str]) -> list[str | None]:
    """Words that differ only in case take the commonest spelling. Short codes, such as Aa and aa, stay apart."""
    spellings: dict[str, set[str]] = {}
    for cell in cells:
        if cell is not None:
            spellings.setdefault(folded(cell), set()).add(cell)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups or len(spellings) > 2000:
        return cells
    uses = pd.Series(np.bincount(pc.drop_null(codes).to_numpy(), minlength=len(cells))).groupby(pd.Series(cells)).sum()
    usual: dict[str | None, str] = {}
    for group in groups:
        best = max(sorted(group), key=uses.get)
        word = len(best) > 2 and all(
            cell.islower() or cell.isupper() or cell in (cell.title(), cell.capitalize()) for cell in group
        )
        usual |= {
            cell: best for cell in group if cell != best and (word or best in "MFYNmfyn" or best.casefold() == "no")
        }
    if usual:
        notes.append(f"In {name}, read {listing((f'{cell!r} as {best!r}' for cell, best in usual.items()), most=4)}.")
    return [usual.get(cell, cell) for cell in cells]
