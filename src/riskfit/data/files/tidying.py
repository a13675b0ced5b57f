"""The rows below a header that are not data: blank ones, repeated headers, totals, footnotes and other tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files.layout import ROWS_BELOW_YEARS, Layout, are_years, two_tables
from riskfit.data.files.spellings import is_figure, is_missing, numbers_among, tidied
from riskfit.data.labels import plain_label
from riskfit.data.typed import is_text
from riskfit.errors import counted, listing
from riskfit.linalg import Array

OPENING_CELLS = 500_000  # the first rows, in which subtotals and a label's other uses are looked for
FEW_CELLS = 20_000  # these are quick to add up
NEAR_MEAN = 0.05  # standard deviations: room for a rounded mean, and little for an ordinary row labelled "average"
TOTAL_TOLERANCE = 1e-4  # relative: room for the rounding of a printed total, and little for a coincidence
FEWEST_SUMMED_ROWS = 5  # among fewer, one row may well be the sum of the others by chance
MOST_FOOTER_ROWS = 60  # more would allow longer footnotes, and put more data at risk
MOST_FOOTER_NOTES = 4  # the other rows are only counted, to keep the notes short
FEWEST_CAPTIONED_COLUMNS = 3  # among fewer, what looks like a caption is a row with a gap
MOST_DIVIDING_BLANKS = 20  # more blank rows than this are spacing, and do not set tables apart

# These only spare work: a cheap look at a part of the table comes before a costly one at all of it.
MOST_TRIMMED_ROWS = 1000
PROBED_COLUMNS = 8
SUM_SAMPLE = 20  # rows, and columns

_TOTAL = re.compile(
    r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|gesamt\w*|mean|average|overall|all)( ?\(.*\))?:?", re.I
)
_RATING = re.compile("average|overall", re.I)  # labels of summaries that are also ordinary ones
_SUMMARY = re.compile(
    r"(median|min(imum)?|max(imum)?|s\.?[de]\.?m?|st(d|andard)?\.? ?(dev\w*|err\w*)?\.?|variance|count|n|\d\d%):?", re.I
)
_SUBTOTAL = r"(?i)^\s*(sub-? ?total.*|(.+ )?total|total .+)\s*$"
_CREDIT = re.compile(r"(sources?|notes?|quelle|fuente)\b.{0,3}:", re.I)
_REMARK = re.compile(r"[^\W\d]{2}.*[\s:]|^[#*(]|^\W+$")


class Sheet(Protocol):
    """A file's rows below its header, as text. Plain numbers may be parsed already."""

    name: str
    layout: Layout
    decimal: str | None  # the mark, if it has been stated or the first rows show it
    gap: str  # how a null was spelt, in a column that is already numbers

    @property
    def notes(self) -> list[str]:
        """Complete once the rows have been read."""

    def batches(self) -> Iterator[pa.Table]:
        """Every row, blank ones too, in the same batches each time."""

    def line(self, row: int) -> int:
        """The line of the file on which a row ends."""


class LeftOut(NamedTuple):
    rows: Array  # increasing, and counted from 0 below the header
    notes: list[str]


def rows_left_out(sheet: Sheet, batches: Iterable[pa.Table]) -> LeftOut:
    """`batches` is one reading of the sheet. It is read again only to check totals."""
    scan = _Scan(sheet)
    for batch in batches:
        scan.add(batch)
    notes: list[str] = []
    footer = _footer(scan, notes)
    _check_one_table(sheet, scan, min(footer, default=scan.n_rows))
    if scan.repeats:
        lines = listing(map(sheet.line, scan.repeats[:3]), total=len(scan.repeats))
        notes.insert(0, f"Left out the header where it is repeated, on line {lines}.")
    rows = np.unique(np.concatenate([*scan.blanks, scan.repeats, footer]).astype(np.int64))
    return LeftOut(np.union1d(rows, _sums(sheet, scan, rows, notes)).astype(np.int64), notes)


def _where(mask: Any) -> Array:
    return pc.indices_nonzero(mask).to_numpy().astype(np.int64)


def _take(batch: pa.Table, rows: Array) -> pa.Table:
    """Arrow would first join all of a column's chunks."""
    if not len(rows):
        return batch.slice(0, 0)
    run = batch.slice(rows[0], rows[-1] + 1 - rows[0])
    return run if len(run) == len(rows) else run.filter(np.bincount(rows - rows[0]) > 0)


def _may_be_empty(column: Any) -> Any:
    return pc.less(column, "!") if is_text(column.type) else column.is_null()


class _Scan:
    """What one pass over the rows finds. Nearly all are plain data, so a column or two first narrows the search."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.layout = sheet.layout
        self.n_rows = 0
        self.blanks: list[Array] = []  # with the rows that repeat a title, as each page of a report does
        self.captions: list[Array] = []  # rows with words in one cell, and nothing else
        self.repeats: list[int] = []  # of the header
        self.headers: list[int] = []  # other rows of headings, below a blank row or a caption
        self.opening: list[pa.Table] = []
        self.closing: list[tuple[int, pa.Table]] = []  # the last batches, each with its first row
        self._gap_above = False

    def add(self, batch: pa.Table) -> None:
        start = self.n_rows
        room = OPENING_CELLS // self.layout.width - self.n_rows
        blank, captions = self._sparse_rows(batch)
        repeats = self._repeats(batch)
        gaps = np.concatenate([blank, captions]).astype(np.int64)
        if self._gap_above:
            gaps = np.append(gaps, -1)
        below = np.setdiff1d(gaps + 1, np.concatenate([gaps, repeats, [len(batch)]])).astype(np.int64)
        self.blanks.append(start + blank)
        self.captions.append(start + captions)
        self.repeats += (start + repeats).tolist()
        self.headers += [start + row for row in self._headers(batch, below)]
        if room > 0:
            self.opening.append(batch.slice(0, room))
        if len(blank) < len(batch):
            self.closing = [*self.closing[-1:], (start, batch)]
        self.n_rows = start + len(batch)
        self._gap_above = len(batch) - 1 in gaps

    def _text(self, column: Any) -> Any:
        return column if is_text(column.type) else column.cast(pa.string()).fill_null(self.sheet.gap)

    def _trimmed(self, batch: pa.Table, rows: Array) -> list[Any]:
        taken = (self._text(column) for column in _take(batch, rows).columns)
        return [pc.utf8_trim(pc.utf8_trim_whitespace(column), "\ufeff") for column in taken]

    def _cells(self, batch: pa.Table, rows: Array) -> list[list[str]]:
        columns = [column.to_pylist() for column in _take(batch, rows).columns]
        return [
            [self.sheet.gap if cell is None else str(plain_label(cell)).strip() for cell in row]
            for row in zip(*columns, strict=True)
        ]

    def _sparse_rows(self, batch: pa.Table) -> tuple[Array, Array]:
        probes = [at for at in range(self.layout.width) if self.layout.header.cells[at]][-2:] or [0]
        rows = _where(reduce(pc.or_, (_may_be_empty(batch.column(at)) for at in probes)))
        if len(rows) > MOST_TRIMMED_ROWS:  # before trimming so many, look at more columns
            empty = [_may_be_empty(column).to_numpy()[rows] for column in batch.columns[:PROBED_COLUMNS]]
            rows = rows[np.sum(empty, axis=0) >= len(empty) - 1]
        if not len(rows):
            return rows, rows
        columns = self._trimmed(batch, rows)
        sizes = sum(pc.not_equal(column, "").to_numpy().astype(np.int32) for column in columns)
        lone = pc.binary_join_element_wise(*(column.filter(sizes == 1) for column in columns), "")
        is_title = pc.is_in(lone, pa.array(self.layout.titles, lone.type)).to_numpy()
        is_words = pc.fill_null(pc.match_substring_regex(tidied(lone, ()), r"\pL{2}"), False).to_numpy()
        blank = np.concatenate([rows[sizes == 0], rows[sizes == 1][is_title & is_words]])
        return blank, rows[sizes == 1][is_words & ~is_title]

    def _repeats(self, batch: pa.Table) -> Array:
        headings = self.layout.header.cells
        probe = max(range(len(headings)), key=lambda at: (bool(headings[at]), at))
        if not all(map(is_text, batch.schema.types)):
            return np.empty(0, np.int64)
        column = batch.column(probe)
        rows = _where(pc.or_(pc.starts_with(column, headings[probe]), pc.starts_with(column, " ")))
        if not len(rows):
            return rows
        same = (pc.equal(own, heading) for own, heading in zip(self._trimmed(batch, rows), headings, strict=True))
        return rows[_where(reduce(pc.and_, same))]

    def _headers(self, batch: pa.Table, rows: Array) -> list[int]:
        numeric = self.layout.numeric
        if not len(rows) or not numeric:
            return []
        last = self._text(batch.column(numeric[-1]).take(rows))
        rows = rows[_where(pc.match_substring_regex(last, r"^\s*$|^\s*\d{4}\s*$|[^-+.,\d\s]"))]

        def is_header(cells: list[str]) -> bool:
            over_numbers = [cells[at] for at in numeric if not is_missing(cells[at])]
            if sum(map(is_figure, over_numbers)) > 1 and are_years(cells, self.layout.sample[:ROWS_BELOW_YEARS]):
                return True
            return bool(over_numbers) and not any(re.match(r"\W*\d", cell) for cell in over_numbers)

        return [row for row, cells in zip(rows.tolist(), self._cells(batch, rows), strict=True) if is_header(cells)]

    def last_rows(self, count: int, left_out: Array) -> list[tuple[int, list[str]]]:
        """The last rows but for those `left_out`, each with its number."""
        found: list[tuple[int, list[str]]] = []
        for start, batch in reversed(self.closing):
            first = max(len(batch) - count - len(left_out), 0)
            rows = np.setdiff1d(np.arange(first, len(batch)), left_out - start)[-count:]
            found[:0] = zip((start + rows).tolist(), self._cells(batch, rows), strict=True)
            if len(found) >= count:
                break
        return found[-count:]

    def is_unique(self, place: int, cell: str) -> bool:
        """Whether this cell of one of the last rows occurs nowhere else among them, or among the first."""
        start = max(self.closing[0][0], sum(map(len, self.opening)))
        batches = [*self.opening, *(batch.slice(max(start - first, 0)) for first, batch in self.closing)]
        columns = (pc.utf8_trim_whitespace(self._text(batch.column(place))) for batch in batches)
        return sum(pc.sum(pc.equal(column, cell)).as_py() or 0 for column in columns) <= 1

    def holds_means(self, cells: list[str]) -> bool:
        """Whether a row's numbers are all near the means of the first rows."""
        places = [at for at in self.layout.numeric if is_figure(cells[at])]
        opening = pa.concat_tables(self.opening)
        stated = _numbers(self.sheet, pa.array([cells[at] for at in places], pa.string()))
        columns = (_numbers(self.sheet, opening.column(at)) for at in places)
        known = (column[np.isfinite(column)] for column in columns)
        return all(
            len(own) and abs(own.mean() - mean) <= NEAR_MEAN * own.std()
            for mean, own in zip(stated, known, strict=True)
        )


def _footer(scan: _Scan, notes: list[str]) -> list[int]:
    """The last rows, while they are remarks or are labelled as summaries."""
    blanks = np.concatenate([*scan.blanks, scan.repeats]).astype(np.int64)
    most = min(MOST_FOOTER_ROWS, scan.n_rows - len(blanks) - 2)
    if most <= 0:
        return []
    if not len(blanks):
        _, last = scan.last_rows(1, blanks)[0]
        if _footer_label(scan, last, set_apart=False) is None:
            return []
    blocks: list[list[tuple[int, list[str]]]] = []  # runs of rows with no blank one between
    for row, cells in scan.last_rows(most, blanks):
        if not blocks or blocks[-1][-1][0] < row - 1:
            blocks.append([])
        blocks[-1].append((row, cells))
    found: list[tuple[int, str, str]] = []
    for block in reversed(blocks):
        # In a file with blank rows throughout, one more sets nothing apart.
        set_apart = block[0][0] - 1 in blanks and len(blanks) < scan.n_rows / 2 - 1
        own = _footer_of_block(scan, block, set_apart)
        found += own
        if len(own) < len(block):
            break
    notes += [f"Left out the {kind} {label[:40]!r} at the end." for _, kind, label in found[:MOST_FOOTER_NOTES]]
    if len(found) > MOST_FOOTER_NOTES:
        notes.append(f"Left out {len(found) - MOST_FOOTER_NOTES} more such rows.")
    return [row for row, _, _ in found]


def _footer_of_block(scan: _Scan, block: list[tuple[int, list[str]]], set_apart: bool) -> list[tuple[int, str, str]]:
    """From the last upwards: each row's number, what it is, and its label."""
    labels = [
        (row, _footer_label(scan, cells, set_apart), next((cell for cell in cells if cell and not is_figure(cell)), ""))
        for row, cells in block[::-1]
    ]
    summaries = sum(label is not None and label[0] == "summary row" for _, label, _ in labels)
    numeric = scan.layout.numeric
    is_legend = bool(numeric) and not any(is_figure(cells[at]) for _, cells in block for at in numeric)
    if set_apart and (is_legend or (2 * summaries >= len(block) > 1)):
        kind = "remark" if is_legend else "summary row"
        return [(row, *(label or (kind, first))) for row, label, first in labels]
    found = [(row, *label) for row, label, _ in takewhile(lambda own: own[1], labels) if label]
    while found and _SUMMARY.fullmatch(found[-1][2]) and not any(_TOTAL.fullmatch(own[2]) for own in found):
        found.pop()  # Max is also a name
    return found


def _footer_label(scan: _Scan, cells: list[str], set_apart: bool) -> tuple[str, str] | None:
    headings, numeric = scan.layout.header.cells, scan.layout.numeric
    filled = [(place, cell) for place, cell in enumerate(cells) if cell and (place == 0 or not is_missing(cell))]
    for place, cell in filled:
        is_label = (_TOTAL.fullmatch(cell) or _SUMMARY.fullmatch(cell)) and (headings[place] or place == filled[0][0])
        if is_label and not (place in numeric and is_figure(cell)) and scan.is_unique(place, cell):
            may_be_rating = _RATING.fullmatch(cell) and place not in numeric and not set_apart
            if not may_be_rating or scan.holds_means(cells):
                return "summary row", cell
    if not filled or len(cells) == 1:
        return None
    place, cell = filled[0]
    is_lone_remark = sum(map(bool, cells)) == 1 and _REMARK.search(cell) and not is_missing(cell)
    if (is_lone_remark or _CREDIT.match(cell)) and scan.is_unique(place, cell):
        return "remark", cell
    return None


def _check_one_table(sheet: Sheet, scan: _Scan, end: int) -> None:
    """Files that were joined repeat their header. With a caption, or other headings, it is another table."""
    blanks, captions = (np.concatenate([np.empty(0, np.int64), *own]) for own in (scan.blanks, scan.captions))
    gaps = np.union1d(blanks, captions)
    uncaptioned = []
    if sheet.layout.width >= FEWEST_CAPTIONED_COLUMNS and len(captions) and len(blanks) <= MOST_DIVIDING_BLANKS:
        # Captions that divide one table into sections start at its top.
        are_sections = np.isin(np.arange(captions[0]), blanks).all()
        if not are_sections:
            uncaptioned = np.setdiff1d(captions + 1, gaps).tolist()
    for row in sorted({*scan.repeats, *scan.headers, *uncaptioned}):
        first = _start_of_gap(gaps, row)
        if first in (0, row) or row >= end:
            continue
        is_caption = np.isin(np.arange(first, row), captions)
        if row in scan.repeats:
            starts_table = bool(is_caption.any())
        else:
            starts_table = not is_caption.all() and (row in scan.headers or is_caption[-1])
        if starts_table:
            raise two_tables(sheet.name, sheet.line(first - 1), sheet.line(row))


def _start_of_gap(gaps: Array, row: int) -> int:
    """The first of the run of `gaps` just above a row, or the row itself if there is none."""
    at = np.searchsorted(gaps, row) - 1
    while at >= 0 and gaps[at] == row - 1:
        row -= 1
        at -= 1
    return row


def _sums(sheet: Sheet, scan: _Scan, left_out: Array, notes: list[str]) -> Array:
    """Subtotals that add up, or else an unlabelled last row that is the sum of the others."""
    layout = sheet.layout
    if not layout.numeric or scan.n_rows - len(left_out) < FEWEST_SUMMED_ROWS:
        return np.empty(0)
    opening = pa.concat_tables(scan.opening)
    labelled = [at for at in range(layout.width) if at == 0 or at not in layout.numeric]
    places = [at for at in labelled if _has_subtotal(opening.column(at))]
    if places:
        rows, stated, sums = _running_sums(sheet, left_out, places, -1)
        if len(rows) and _are_subtotals(stated, sums):
            notes.append(f"Left out {counted(len(rows), 'row')} of totals or subtotals.")
            return rows
    row, cells = scan.last_rows(1, left_out)[0]
    filled = [at for at in layout.numeric if is_figure(cells[at])]
    if not filled or (len(filled) == 1 and not any(map(is_missing, cells))):
        return np.empty(0)
    if scan.n_rows * layout.width > FEW_CELLS and not _could_be_sums(sheet, cells, filled):
        return np.empty(0)
    rows, stated, sums = _running_sums(sheet, left_out, [], row)
    if not _agree(stated[0], sums[0])[np.isin(layout.numeric, filled)].all():
        return np.empty(0)
    notes.append("Left out the last row, which is the sum of the others.")
    return rows


def _has_subtotal(cells: Any) -> bool:
    if not is_text(cells.type) or not any(pc.any(pc.match_substring(cells, end)).as_py() for end in ("otal", "OTAL")):
        return False
    return bool(pc.any(_is_subtotal(cells)).as_py())


def _is_subtotal(cells: Any) -> Any:
    return pc.match_substring_regex(cells, _SUBTOTAL)


def _numbers(sheet: Sheet, cells: Any) -> Array:
    numbers = numbers_among(tidied(cells, ()), sheet.decimal or ".") if is_text(cells.type) else cells
    return numbers.to_numpy(zero_copy_only=False)


def _could_be_sums(sheet: Sheet, cells: list[str], places: list[int]) -> bool:
    """Sums are mostly larger than the first rows' values. This spares a second reading of nearly every file."""
    places = places[:SUM_SAMPLE]
    rows = [cells, *(row for row in sheet.layout.sample[:SUM_SAMPLE] if len(row) > places[-1] and row != cells)]
    sizes = np.abs(_numbers(sheet, pa.array([row[at] for row in rows for at in places]))).reshape(len(rows), -1)
    return 2 * (sizes[0] > np.nan_to_num(sizes[1:]).max(axis=0, initial=0)).sum() > len(places)


def _running_sums(sheet: Sheet, left_out: Array, places: list[int], last: int) -> tuple[Array, Array, Array]:
    """The row `last` and those labelled as subtotals at `places`, their numbers, and the sums of the runs around."""
    rows: list[int] = []
    stated = []
    sums = []
    start = 0
    carried = np.zeros(len(sheet.layout.numeric))
    for batch in sheet.batches():
        numbers = np.arange(start, start + len(batch))
        kept = ~np.isin(numbers, left_out)
        marked = numbers == last
        for at in places:
            marked |= _is_subtotal(batch.column(at)).to_numpy()
        values = np.column_stack([_numbers(sheet, batch.column(at)) for at in sheet.layout.numeric])
        values = np.where(np.isfinite(values) & kept[:, None], values, 0.0)
        first = 0
        for row in np.flatnonzero(marked & kept).tolist():
            rows.append(start + row)
            stated.append(values[row])
            sums.append(carried + values[first:row].sum(axis=0))
            first = row + 1
            carried = 0 * carried
        start += len(batch)
        carried = carried + values[first:].sum(axis=0)
    return np.array(rows), np.array(stated), np.array([*sums, carried])


def _are_subtotals(stated: Array, sums: Array) -> bool:
    """Whether in some column each is the sum of the run above it, or each of the run below; or else of all the runs."""
    is_grand = _agree(stated, np.broadcast_to(sums.sum(axis=0), stated.shape))
    return any((is_grand | _agree(stated, runs)).all(axis=0).any() for runs in (sums[:-1], sums[1:]))


def _agree(stated: Array, sums: Array) -> Array:
    """To within the rounding of a printed total."""
    return (sums != 0) & (np.abs(stated - sums) <= TOTAL_TOLERANCE * np.abs(sums))
