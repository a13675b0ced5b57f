"""How people spell missing values, numbers, dates, durations and truth values.

Each parser takes cells of text, with nulls for missing ones, and gives their values or raises `Misfit`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", ".", "?", "\\N", "NA", "N/A", "n/a", "na", "n.a.", "#N/A", "#NA", "<NA>"),
    *("NaN", "nan", "NAN", "NaT", "NULL", "null"),
)
# Missing among labels too, unless they are signs.
DASHES = ("-", "--", "–", "—")
# These can be labels, so they mark a missing value only among numbers and dates. In lower case.
NO_VALUE = (
    *(*DASHES, "---", "..", "...", "…", ":", "none", "missing", "nil", "nat", "n.d.", "nd", "na", "n/a", "null"),
    *("#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"),
)
FIRST_SHORT_YEAR = 1940  # years of two digits run from this one
CURRENCIES = "$€£¥"
MOST_LABELS_WITH_UNIT = 8  # so few different cells, such as "5 mg" and "10 mg", are more likely levels than numbers
UNIT_CELLS = 3  # searched for a unit, since the first may be a stray word
TRIAL_CELLS = 50  # cast first, since Arrow goes on past a failure, slowly

_NUMBERS = {
    mark: rf"^(?:[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{other}\d{{2,3}})*{other}\d{{3}})(?:{own}\d*)?|{own}\d+)"
    r"(?:[eE][-+]?\d+)?|[-+]?[iI]nf)$"
    for mark, own, other in ((".", r"\.", ","), (",", ",", r"\."))
}
_ORNAMENTS = (
    (rf"\s*[{CURRENCIES}%]\s*", ""),
    ("−", "-"),
    (r"^([-+]) ", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
)
_ONES = str.maketrans("23456789", "11111111")
_SPACED_THOUSANDS = r"^[-+]?\d{1,3}([ '’]\d{3})+([.,]\d*)?$"
_FIGURE = re.compile(rf"[-+−(]?[{CURRENCIES}]? ?-?[\d.,'’\s]*\d([eE][-+]?\d+)?\)? ?[{CURRENCIES}%]?")
_UNIT = re.compile(r".*\d ?((?:[^\W\d_]|[°‰])[^\d\s]{0,7})")
_DATE = re.compile(
    r"(?:(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})"
    r"|\d{1,2}\.?[- ][A-Za-z]{3,9}\.?[- ,]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
    r"([ T,]+\d{1,2}:\d\d.*)?",
    re.ASCII,
)
_DURATION = (
    r"^(?P<sign>-?)(?:(?P<days>\d{1,6}) days?,? \+?)?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
)


class Misfit(Exception):
    """Some cell is not spelt as the parser expects."""


def without(cells: Any, unwanted: Any) -> Any:
    """The cells, with nulls where `unwanted` is true."""
    if not pc.any(unwanted).as_py():
        return cells
    return pc.if_else(pc.fill_null(unwanted, False), pa.scalar(None, cells.type), cells)


def has_control_characters(cells: Any) -> bool:
    """Whether text may hold a NUL, a tab or a line break. This looks at the bytes, many times faster than a search."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    for chunk in chunks:
        text = chunk.buffers()[2]
        if text is not None and np.frombuffer(text, np.uint8).min(initial=32) < ord(" "):
            return True
    return False


def tidied(cells: Any, na: Iterable[str]) -> Any:
    """The cells with single spaces inside, none around, and nulls for the usual spellings of a missing value."""
    is_plain = pc.all(pc.string_is_ascii(cells)).as_py() and not has_control_characters(cells)
    if not is_plain or pc.any(pc.match_substring(cells, "  ")).as_py():
        cells = pc.replace_substring_regex(cells, r"[\s\p{Z}]+", " ")
    cells = pc.ascii_trim_whitespace(cells)
    return without(cells, pc.is_in(cells, pa.array([*MISSING, *na], cells.type)))


def with_values(cells: Any, na: Iterable[str]) -> Any:
    """As `tidied`, for a column that is not one of labels."""
    cells = tidied(cells, na)
    return without(cells, pc.is_in(pc.utf8_lower(cells), pa.array(NO_VALUE, cells.type)))


def is_missing(cell: str) -> bool:
    """Whether one trimmed cell stands for no value among numbers."""
    return cell in MISSING or cell.lower() in NO_VALUE


def is_figure(cell: str) -> bool:
    """Whether one trimmed cell looks like a number of some spelling. This finds a table's parts, not its values."""
    return _FIGURE.fullmatch(cell) is not None


def _every(fits: Any) -> None:
    if pc.all(fits).as_py() is False:
        raise Misfit


def _cast(cells: Any, to: pa.DataType) -> Any:
    try:
        cells[:TRIAL_CELLS].cast(to)
        return cells.cast(to)
    except pa.ArrowInvalid:
        raise Misfit from None


def starting_low(cells: Any) -> Any:
    """The few cells that could have a leading zero, since a pattern is slow to try on all."""
    return cells.filter(pc.and_(pc.less(cells, "1"), pc.greater(pc.binary_length(cells), 1)))


def whole_numbers(cells: Any) -> Any:
    """Digits alone, which fit in 64 bits."""
    numbers = _cast(cells, pa.int64())
    if pc.any(pc.match_substring_regex(starting_low(cells), "^0[xX]")).as_py():
        raise Misfit  # Arrow reads hexadecimal
    return numbers


def plain_numbers(cells: Any, mark: str = ".") -> Any:
    """Numbers as a program writes them, with this decimal mark."""
    if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
        raise Misfit
    return _cast(cells if mark == "." else pc.replace_substring(cells, ",", "."), pa.float64())


def _bare(cells: Any) -> Any:
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in _ORNAMENTS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    spaced = pc.match_substring_regex(cells, _SPACED_THOUSANDS)
    return pc.if_else(spaced, pc.replace_substring_regex(cells, "[ '’]", ""), cells)


def numbers_among(cells: Any, mark: str) -> Any:
    """Numbers with thousands separators, signs of currency or percent, and brackets. Any other cell gives a null."""
    with suppress(Misfit):
        return plain_numbers(cells, mark)
    bare = _bare(cells)
    bare = without(bare, pc.invert(pc.match_substring_regex(bare, _NUMBERS[mark])))
    values = plain_numbers(pc.replace_substring(bare, "," if mark == "." else ".", ""), mark)
    return pc.if_else(pc.match_substring(cells, "%"), pc.divide(values, 100.0), values)


def numbers(cells: Any, mark: str, unit: str = "") -> Any:
    """As `numbers_among`, where every cell is such a number, followed by the `unit` if there is one."""
    if unit:
        _every(pc.ends_with(cells, unit))
        cells = pc.utf8_trim(pc.utf8_slice_codeunits(cells, 0, -len(unit)), " ")
    values = numbers_among(cells, mark)
    if values.null_count > cells.null_count:
        raise Misfit
    return values


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some of these cells can only be read with one and none only with the other."""
    shapes = {cell.translate(_ONES) for cell in cells if "," in cell or "." in cell}
    marked = tidied(pa.array(shapes, pa.string()), ())
    bare = _bare(marked)
    point, comma = (pc.match_substring_regex(bare, _NUMBERS[mark]) for mark in ".,")
    is_dollars = pc.match_substring_regex(marked, r"^[-(]?[$£]")  # $1,234 is never a dollar and a bit
    shows_point = pc.any(pc.and_(point, pc.or_(pc.invert(comma), is_dollars))).as_py()
    shows_comma = pc.any(pc.and_not(comma, point)).as_py()
    if shows_point == shows_comma:
        return None
    return "." if shows_point else ","


def unit_of(cells: list[str]) -> str:
    """What follows the number in each of these different cells. A few, such as "5 mg" and "10 mg", are labels."""
    found = next(filter(None, map(_UNIT.fullmatch, cells[:UNIT_CELLS])), None)
    if found and (len(cells) > MOST_LABELS_WITH_UNIT or found[1].startswith("°")):
        return found[1]
    return ""


def iso_dates(cells: Any) -> Any:
    """Dates and times as a program writes them, in UTC."""
    try:
        return _cast(cells, pa.timestamp("us"))
    except Misfit:
        return _cast(cells, pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))


def is_date(cell: str) -> bool:
    """Whether one cell has the shape of a date."""
    return _DATE.fullmatch(cell) is not None


def orders_of(cell: str) -> list[str]:
    """The orders that a date of this shape may have. Only countries that put the day first write 31.12.2024."""
    if re.match(r"\d\d-\d\d-\d\d(?!\d)", cell):
        return ["dmy", "mdy", "ymd"]
    return ["dmy"] if re.match(r"\d+\.\d+\.\d{4}", cell) else ["dmy", "mdy"]


def dates(cells: Any, order: str) -> Any:
    """Dates with month names, or in numbers: with a whole year first, or else in the `order` "dmy", "mdy" or "ymd"."""
    spelt = [_in_full(cell, order) if cell else cell for cell in cells.to_pylist()]
    times = pd.to_datetime(pd.Series(spelt, dtype=object), format="mixed", errors="coerce", utc=True)
    if times.isna().sum() > cells.null_count:
        raise Misfit
    return pa.array(times.dt.tz_localize(None).dt.as_unit("us"))


def _in_full(cell: str, order: str) -> str:
    """A date with a whole year, and if it is in numbers, with that first."""
    found = _DATE.fullmatch(cell)
    if not found:
        raise Misfit
    time = found[4] or ""
    if not found[1]:
        return re.sub(r"(?<!\d)\d\d$", lambda year: _whole_year(year[0]), cell.removesuffix(time)) + time
    parts = dict(zip("ymd" if len(found[1]) > 2 else order, found.groups(), strict=False))
    if len(parts["y"]) not in (2, 4) or int(parts["m"]) > 12 or int(parts["d"]) > 31:
        raise Misfit
    return f"{_whole_year(parts['y'])}-{parts['m']:0>2}-{parts['d']:0>2}{time}"


def _whole_year(year: str) -> str:
    return year if len(year) == 4 else str(FIRST_SHORT_YEAR + (int(year) - FIRST_SHORT_YEAR) % 100)


def has_short_year(cell: str) -> bool:
    """Whether a date leaves out its century."""
    return re.search(r"\d{4}", cell.partition(":")[0]) is None


def durations(cells: Any) -> Any:
    """1:30 for an hour and a half, 1:30:00, and 2 days 01:30:00."""
    _every(pc.match_substring_regex(cells, _DURATION))
    parts = pc.extract_regex(cells, _DURATION)

    def part(name: str) -> Any:
        digits = pc.utf8_lpad(pc.struct_field(parts, name), 1, "0")
        return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    is_negative = pc.fill_null(pc.starts_with(cells, "-"), False).to_numpy(zero_copy_only=False)
    sign = np.where(is_negative, -1, 1)
    days = part("days")
    clock = 3600 * part("hours") + 60 * part("minutes") + part("seconds")
    clock_sign = np.where(days > 0, 1, sign)  # -1 days +23:00:00 is minus one hour
    seconds = sign * 86_400 * days + clock * clock_sign
    return pa.array((1e6 * seconds).round(), from_pandas=True).cast(pa.int64(), safe=False).cast(pa.duration("us"))


def truths(cells: Any) -> Any:
    """True and false, in any letter case."""
    _every(pc.match_substring_regex(cells, "^(true|false)$", ignore_case=True))
    return pc.equal(pc.utf8_lower(cells), "true")


def without_flags(cells: Any) -> Any:
    """Eurostat follows a figure, or the colon for a missing one, with letters such as p for provisional."""
    return pc.replace_substring_regex(cells, r"^\s*([-\d.:]+) +@?[a-zCN]{1,4}\s*$", r"\1")
