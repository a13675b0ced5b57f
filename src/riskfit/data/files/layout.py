"""Where the table starts in a sheet of cells, and what its columns are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from riskfit.data.files.spellings import is_figure, is_missing
from riskfit.errors import RiskfitError

# The layout is judged from the first lines. More would be surer, and slower in a wide file.
SAMPLE_LINES = 300
VOTING_ROWS = 40  # these decide the table's width, and which columns are numeric
ROWS_BELOW_YEARS = 8  # these show whether a row of years heads columns of something else

ROW_NAMES_SHARE = 0.9  # of the rows that need a name; a total or a remark may have none
FILLED_SHARE = 0.25  # a column counts in the width if more of it is filled, so that a stray cell does not
FEWEST_ROWS_BELOW_UNITS = 5  # with fewer, a row of units is hard to tell from data
LONGEST_UNIT = 15  # characters; longer text is more likely a remark or a value
LATER_HEADERS = 3  # wide lines tried after the first; more would pass longer titles, and risk passing data
# Lines with numbers above the header that make a table of their own. A few with one number each are settings.
FEWEST_TABLE_ROWS = 3
FEWEST_TABLE_PAIRS = 8

_YEAR = re.compile(r"(1[5-9]|2[01])\d\d")


class Line(NamedTuple):
    number: int  # from 1; the last, of a row with a line break in a cell
    cells: list[str]  # trimmed


@dataclass(frozen=True)
class Layout:
    header: Line
    skip: int  # the lines above the first row
    titles: frozenset[str]  # the cells above the header
    sample: list[list[str]]  # the first rows that are not blank
    numeric: list[int]  # the places of the columns that mostly hold numbers
    notes: list[str]

    @property
    def width(self) -> int:
        return len(self.header.cells)

    @property
    def names(self) -> list[str]:
        first, *rest = self.header.cells
        if len(self.numeric) == self.width:  # NumPy writes its header as a comment
            first = re.sub(r"^# ?(?=\w+$)", "", first)
        return [" ".join(cell.split()) or f"column {at + 1}" for at, cell in enumerate([first, *rest])]

    def unlisted(self) -> list[int]:
        """The places of the columns without a heading that are empty, or that number or name the rows."""
        empty = [
            at
            for at, heading in enumerate(self.header.cells)
            if not heading and not any(cell for row in self.sample for cell in row[at : at + 1])
        ]
        return [0, *empty] if self.has_row_names else empty

    @property
    def has_row_names(self) -> bool:
        names = [row[0] for row in self.sample if row[0] and row != self.header.cells]
        unique = len(set(names)) == len(names) >= max(ROW_NAMES_SHARE * len(self.sample) - 1, 1)
        return self.header.cells[0] in ("", "Unnamed: 0") and unique


def find_layout(lines: Sequence[Line], name: str, *, guess: bool) -> Layout:
    """From a sheet's first lines. Without `guess`, the first that is not blank is the header."""
    filled = [line for line in lines if any(line.cells)]
    if not filled:
        raise RiskfitError(f"{name} is empty." if guess else f"{name} has nothing below the lines that were skipped.")
    at = _header(filled, name) if guess else 0
    header = filled[at]
    above, below = filled[:at], filled[at + 1 :]
    notes = [f"Skipped the text above the header, which is on line {header.number}."] if above else []
    skip = header.number
    if len(below) > FEWEST_ROWS_BELOW_UNITS and _is_units(below[0].cells, [line.cells for line in below[1:]]):
        skip = below[0].number
        below = below[1:]
        notes.append(f"Skipped line {skip}, which gives units.")
    sample = [line.cells for line in below]
    titles = frozenset(cell for line in above for cell in line.cells if cell)
    return Layout(header, skip, titles, sample, numeric_places(sample, len(header.cells)), notes)


def numeric_places(rows: Sequence[list[str]], width: int) -> list[int]:
    """The columns in which most of the first cells with a value are numbers."""
    votes: Counter[int] = Counter()
    for row in rows[:VOTING_ROWS]:
        for at, cell in enumerate(row[:width]):
            if is_figure(cell):
                votes[at] += 1
            elif not is_missing(cell):
                votes[at] -= 1
    return sorted(at for at, vote in votes.items() if vote > 0)


def are_years(cells: Sequence[str], below: Sequence[list[str]] = ()) -> bool:
    """Whether a row's numbers are years in order, above columns that are not years themselves."""
    places = [at for at, cell in enumerate(cells) if is_figure(cell)]
    years = [cells[at] for at in places]
    if not years or not all(map(_YEAR.fullmatch, years)):
        return False
    if years not in (sorted(set(years)), sorted(set(years), reverse=True)):
        return False
    if len(years) > 2 and _are_evenly_spaced(years):
        return not any(_are_evenly_spaced([row[at] for at in places if at < len(row)]) for row in below)
    under = [row[at] for row in below for at in places if at < len(row) and is_figure(row[at])]
    if len(years) == 1:
        return not any(re.fullmatch(r"\d{4}", cell) for cell in under)
    return sum(bool(_YEAR.fullmatch(cell)) for cell in under) <= len(under) / 2


def _are_evenly_spaced(cells: list[str]) -> bool:
    if not all(map(_YEAR.fullmatch, cells)):
        return False
    return len({int(later) - int(earlier) for earlier, later in pairwise(cells)}) == 1


def _is_units(row: list[str], rest: list[list[str]]) -> bool:
    """Short words above the numeric columns, and nothing above the others."""
    units = {at: cell for at, cell in enumerate(row) if not is_missing(cell)}
    if not units:
        return False
    for cell in units.values():
        if len(cell) > LONGEST_UNIT or re.match(r"[-+$€£(.<>≤≥~ ]*\d|[A-Z]+\d+$", cell):
            return False
    return all(any(is_figure(cells[at]) for cells in rest if at < len(cells)) for at in units)


def _size(line: Line) -> int:
    return sum(map(bool, line.cells))


def _figures(line: Line) -> int:
    return sum(map(is_figure, line.cells))


def _header(filled: list[Line], name: str) -> int:
    """The first line that is about as wide as the data."""
    later = filled[len(filled) // 2 :][:VOTING_ROWS]
    uses = Counter(place for line in later for place, cell in enumerate(line.cells) if cell)
    width = sum(count > FILLED_SHARE * len(later) for count in uses.values())

    following = {line.number: below for line, below in zip(filled, [*filled[1:], filled[-1]], strict=True)}

    def is_wide(line: Line) -> bool:
        if line.cells[0].startswith("#"):  # a comment, unless it is as wide as the table
            return _size(line) >= width > 2 or (_size(line) == width and _figures(following[line.number]) == width)
        return _size(line) >= max(min(width, 2), width - 1) and not line.cells[0].startswith("sep=")

    def numbers(at: int) -> int:
        below = [line.cells for line in filled[at + 1 : at + 1 + ROWS_BELOW_YEARS]]
        return 0 if are_years(filled[at].cells, below) else _figures(filled[at])

    wide = [at for at, line in enumerate(filled) if is_wide(line)] or list(range(len(filled)))
    first = wide[0]
    most = max(map(_figures, later))
    for at in wide[1 : 1 + LATER_HEADERS]:  # a narrower line above a full one of words is still part of the title
        apart = filled[at].number > filled[first].number + 1
        is_wider = _size(filled[first]) < _size(filled[at]) and (most or apart)
        is_set_off = most and filled[at].number > filled[at - 1].number + 1 and _size(filled[at]) >= width
        is_data = any(is_missing(cell) for cell in filled[at].cells if cell)
        if (is_wider or is_set_off) and not numbers(at) and not is_data:
            first = at
    if numbers(first) == _size(filled[first]) or (numbers(first) and numbers(first) >= most):
        raise RiskfitError(
            f"{name} seems to have no header: row {filled[first].number} holds numbers. Add column names, "
            "or say with --skip where they are."
        )
    for (size, figures), run in groupby(filled[:first], key=lambda line: (_size(line), _figures(line))):
        lines = list(run)
        fewest = FEWEST_TABLE_ROWS if figures > 1 else FEWEST_TABLE_PAIRS
        if size > 1 and figures and len(lines) >= fewest:
            raise two_tables(name, lines[-1].number, filled[first].number)
    return first


def two_tables(name: str, last: int, header: int) -> RiskfitError:
    """The error for a table that ends on the line `last`, above another with its header on the line `header`."""
    return RiskfitError(
        f"{name} has a second table below the first, from line {header}. "
        f"Read the first with --until {last}, or the second with --skip {header - 1}."
    )
