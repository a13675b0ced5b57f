"""A text file's rows: its encoding, its separator, and lines that are longer or shorter than the header."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riskfit.data.files.cells import SAMPLE_CELLS, sure_type
from riskfit.data.files.failures import reading
from riskfit.data.files.layout import SAMPLE_LINES, Layout, Line, find_layout, numeric_places
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.spellings import MISSING, decimal_mark, has_control_characters, is_figure, without_flags
from riskfit.data.summing import sum_on_threads
from riskfit.data.typed import is_text
from riskfit.errors import RiskfitError, listing

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")

# Detection reads only the start of a file. More of it would be surer, and slower to open.
DETECTED_BYTES = 4_000_000  # for the encoding
SAMPLE_CHARACTERS = 1 << 18  # for the layout
FEWEST_SAMPLE_LINES = 12  # however long they are, so that there are rows below the header
DIALECT_LINES = 40  # for the separator and the quotation mark
DIALECT_CHARACTERS = 20_000
DECIMAL_COLUMNS = 200  # for the decimal mark

# Larger blocks and batches have less overhead, and take more memory.
BLOCK_BYTES = 1 << 20
BATCH_ROWS = 131_072
BATCH_BYTES = 20_000_000
PYTHON_BATCH_CELLS = 200_000  # where each cell is a Python string
SCANNED_BYTES = 1 << 18  # at a time, in the search for a leading zero

# With fewer than one column in this many of whole numbers, they are quicker to check as text than the whole file is.
COLUMNS_PER_WHOLE = 4
# Lines in one cell that fit the header. With no numeric column to check them by, this many may be ordinary prose.
MOST_ROWS_IN_CELL = 20

# "whole" parses the rows once and keeps them. So does "typed", which does not keep the spelling of plain numbers.
Mode = Literal["streamed", "whole", "typed"]


class DelimitedSheet:
    """A `Sheet` of a CSV file or the like."""

    def __init__(self, name: str, open_bytes: Callable[[], Any], options: ReadOptions, mode: Mode) -> None:
        """`open_bytes` gives a new Arrow stream each time."""
        self.name = name
        self.gap = ""
        self._open = open_bytes
        self._options = options
        self._mode = mode
        self._table: pa.Table | None = None
        self._short: dict[int, None] = {}
        with reading(name):
            self._encoding = options.encoding or self._detected_encoding()
            lines = self._first_lines()
            self._separator, self._quote = _dialect(lines, options.separator)
            rows = [
                Line(number, [cell.strip() for cell in row]) for number, row in self._split(lines, options.skip or 0)
            ]
            self.layout = self._with_row_names(find_layout(rows, name, guess=options.skip is None), lines)
            shown = decimal_mark(cell for row in self.layout.sample for cell in row[:DECIMAL_COLUMNS])
        if self._separator == ",":  # there "1,2" may as well be a list, so it settles nothing for other columns
            shown = None if shown == "," else "."
        self.decimal = options.decimal or shown
        # Arrow knows neither runs of spaces, nor a space before a quotation mark, nor line numbers.
        spaced = self._separator == " " or any(f"{self._separator} {self._quote}" in line for line in lines)
        self._suits_arrow = not spaced and options.until is None

    @property
    def notes(self) -> list[str]:
        notes = list(self.layout.notes)
        if self._encoding == "cp1252" and not self._options.encoding:
            notes.append("Read as cp1252; --encoding changes that.")
        if self._short:
            notes.append(f"Line {listing(self._short, most=4)} has too few cells; the last ones were taken as missing.")
        return notes

    def _detected_encoding(self) -> str:
        import chardet

        with self._open() as stream:
            start = stream.read(DETECTED_BYTES)
        found = chardet.detect(start, max_bytes=DETECTED_BYTES, include_encodings=ENCODINGS, compat_names=False)
        return "utf-8" if found["encoding"] in (None, "ascii", "utf-8-sig") else found["encoding"]

    def _lines(self, skip: int) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self._encoding, newline="") as text:
            for number, line in enumerate(islice(text, skip, self._options.until), skip + 1):
                if "\0" in line:
                    raise RiskfitError(
                        f"Line {number} of {self.name} has a NUL byte, as a damaged file does. "
                        "Copy it again, or if it is UTF-16, say so with --encoding."
                    )
                yield line.removeprefix("\ufeff")

    def _first_lines(self) -> list[str]:
        lines = []
        size = 0
        for line in islice(self._lines(self._options.skip or 0), SAMPLE_LINES):
            lines.append(line)
            size += len(line)
            if size > SAMPLE_CHARACTERS and len(lines) >= FEWEST_SAMPLE_LINES:
                break
        return lines

    def _split(self, lines: Any, skip: int) -> Iterator[tuple[int, list[str]]]:
        """Each row, with the line on which it ends."""
        if self._separator == " ":
            lines = map(_spaced, lines)
        reader = csv.reader(lines, delimiter=self._separator, quotechar=self._quote, skipinitialspace=True)
        try:
            for row in reader:
                yield skip + reader.line_num, row
        except csv.Error as error:
            raise RiskfitError(
                f"Cannot read {self.name} at line {skip + reader.line_num}: {error}. Check its quotation marks."
            ) from None

    def _with_row_names(self, layout: Layout, lines: list[str]) -> Layout:
        """R and pandas leave their row names without a heading."""
        sample = layout.sample
        rows = sample[:-1] or sample
        if not all(len(row) == layout.width + 1 for row in rows) or not any(row[-1] for row in rows):
            return layout
        names = [row[0] for row in sample]
        may_be_split = self._separator == "," and any(map(is_figure, names)) and not lines[-1].startswith(self._quote)
        if len(set(names)) < len(names) or may_be_split:
            raise RiskfitError(
                f"The rows of {self.name} have more cells than its header. If decimal commas split them, "
                "save it with semicolons."
            )
        header = layout.header._replace(cells=["", *layout.header.cells])
        return replace(layout, header=header, numeric=numeric_places(sample, layout.width + 1))

    def line(self, row: int) -> int:
        with reading(self.name):
            return next(islice(self._split(self._lines(self.layout.skip), self.layout.skip), row, None))[0]

    def batches(self) -> Iterator[pa.Table]:
        with reading(self.name):
            if self._mode == "streamed":
                yield from self._checked(_gathered(self._small_batches()))
                return
            if self._table is None:
                batches = self._at_once() if self._suits_arrow else self._small_batches()
                self._table = pa.concat_tables(self._checked(batches))
            yield self._table

    def _arrow_options(self, types: Mapping[int, pa.DataType], gap: str = "", *, breaks: bool = True) -> dict[str, Any]:
        columns = {str(at): types.get(at, pa.string()) for at in range(self.layout.width)}
        return {
            "read_options": pyarrow.csv.ReadOptions(
                skip_rows=self.layout.skip, column_names=list(columns), encoding=self._encoding, block_size=BLOCK_BYTES
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char=self._quote, newlines_in_values=breaks, ignore_empty_lines=False
            ),
            "convert_options": pyarrow.csv.ConvertOptions(column_types=columns, null_values=[gap]),
        }

    def _at_once(self) -> Iterator[pa.Table]:
        """First as if no cell had a line break, which is quicker. Arrow fails where it would cut one in two."""
        types, gap = self._sure_types() if self._mode == "typed" else ({}, "")
        for options in (self._arrow_options(types, gap, breaks=False), self._arrow_options({})):
            with suppress(pa.ArrowInvalid), self._open() as stream:  # a cell of another type, or an uneven line
                table = pyarrow.csv.read_csv(stream, **options)
                self.gap = gap
                return iter([table])
        return self._small_batches()

    def _sure_types(self) -> tuple[dict[int, pa.DataType], str]:
        """The columns that Arrow may parse, and the one spelling that their missing values have."""
        layout = self.layout
        if self.decimal != "." or self._encoding.startswith(("utf-16", "utf-32")) or any(map(is_figure, layout.names)):
            return {}, ""
        columns = list(zip_longest(*layout.sample[:SAMPLE_CELLS], fillvalue=""))
        gap = min(set(MISSING).intersection(chain.from_iterable(columns[at] for at in layout.numeric)), default="")
        types = {at: sure_type([cell for cell in columns[at] if cell != gap]) for at in layout.numeric}
        whole = list(types.values()).count(pa.int64())
        are_few = COLUMNS_PER_WHOLE * whole < layout.width
        if are_few or _has_leading_zero(self._open().read_buffer(), self._separator):
            types = {at: held for at, held in types.items() if held != pa.int64()}
        return {at: held for at, held in types.items() if held is not None}, gap

    def _small_batches(self) -> Iterator[pa.Table]:
        """By Arrow up to the first block with an uneven line, and by Python from there."""
        done = 0
        try:
            if self._suits_arrow:
                with self._open() as stream:
                    for batch in pyarrow.csv.open_csv(stream, **self._arrow_options({})):
                        yield pa.Table.from_batches([batch])
                        done += len(batch)
                return
        except pa.ArrowInvalid:
            pass
        rows = self._even_rows(done)
        names = [str(at) for at in range(self.layout.width)]
        while some := list(islice(rows, max(PYTHON_BATCH_CELLS // len(names), 1))):
            yield pa.table([pa.array(cells, pa.string()) for cells in zip(*some, strict=True)], names)

    def _even_rows(self, first: int) -> Iterator[list[str]]:
        """The rows from this one on, each with as many cells as the header."""
        width = self.layout.width
        last = ""
        cut_short = None

        def lines() -> Iterator[str]:
            nonlocal last
            for line in self._lines(self.layout.skip):
                last = line
                yield line

        for number, row in islice(self._split(lines(), self.layout.skip), first, None):
            is_short = 1 < len(row) < width and any(row)
            # Between spaces, nothing shows which cell is the missing one.
            if any(cell.strip() for cell in row[width:]) or (is_short and self._separator == " "):
                raise self._misfit(number)
            if is_short:
                self._short[number] = None
            cut_short = number if is_short and re.search(r"\d[^\r\n]{0,2}\Z", last) else None
            yield row[:width] + [""] * (width - len(row))
        if cut_short is not None:
            raise RiskfitError(
                f"{self.name} ends in the middle of line {cut_short}, as if it were cut short. Copy it again, "
                "or delete that line."
            )

    def _misfit(self, number: int) -> RiskfitError:
        return RiskfitError(
            f"Line {number} of {self.name} does not fit the header's {self.layout.width} columns. Check its "
            "separators and quotation marks. If the table ends above it, give its last line with --until."
        )

    def _checked(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        start = 0
        is_eurostat = "\\time" in self.layout.header.cells[0].lower()
        for batch in batches:
            for column in batch.columns:
                if not is_text(column.type) or not has_control_characters(column):
                    continue
                if pc.any(pc.match_substring(column, "\0")).as_py():
                    self.line(start + len(batch) - 1)  # raises at the line
                rows = pc.indices_nonzero(pc.match_substring_regex(column, rf"[\r\n].*\x{ord(self._separator):02x}"))
                for row, cell in zip(rows.to_pylist(), column.take(rows).to_pylist(), strict=True):
                    if self._has_swallowed_rows(cell):
                        raise self._misfit(self.line(start + row - 1) + 1 if start + row else self.layout.skip + 1)
            start += len(batch)
            yield pa.table(list(map(without_flags, batch.columns)), batch.column_names) if is_eurostat else batch

    def _has_swallowed_rows(self, cell: str) -> bool:
        """A stray quotation mark takes in the lines up to the next one."""
        rows = [line.split(self._separator) for line in cell.splitlines()[1:]]
        fitting = [row for row in rows if len(row) == self.layout.width]
        if not self.layout.numeric:
            return len(fitting) > MOST_ROWS_IN_CELL
        return any(all(is_figure(row[at].strip()) for at in self.layout.numeric) for row in fitting)


def _spaced(line: str) -> str:
    """A line whose cells are apart by spaces alone. The # that starts a comment is no cell of its own."""
    spaced = line.strip().replace("\t", " ")
    return spaced.replace("# ", "#", 1) if line.startswith("#") else spaced


def _has_leading_zero(content: pa.Buffer, separator: str) -> bool:
    """Whether some cell may start as 007 or 0x1F does."""
    octets = np.frombuffer(content, np.uint8)

    def count(start: int) -> int:
        run = octets[start : start + SCANNED_BYTES + 2]
        before, after = run[:-2], run[2:]
        starts = (before <= ord(",")) | (before == ord(separator))
        return int((starts & (run[1:-1] == ord("0")) & (after >= ord("0")) & (after != ord(separator))).any())

    return bool(sum_on_threads(count, range(0, len(octets), SCANNED_BYTES)))


def _gathered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        waiting.append(table)
        rows += len(table)
        size += table.get_total_buffer_size()
        if rows >= BATCH_ROWS or size > BATCH_BYTES:
            yield pa.concat_tables(waiting)
            waiting = []
            rows = size = 0
    if waiting:
        yield pa.concat_tables(waiting)


def _dialect(lines: list[str], stated: str | None) -> tuple[str, str]:
    """The separator, which is " " for any run of spaces and tabs, and the quotation mark."""
    import clevercsv

    body = [line for line in lines if line.strip() and not line.startswith(("#", "sep="))][:DIALECT_LINES]
    if not body:
        return stated or ",", '"'
    sample = "".join(body)[:DIALECT_CHARACTERS]
    found = clevercsv.Sniffer().sniff(sample, delimiters=[stated] if stated else list(",;\t|"))
    quote = "'" if getattr(found, "quotechar", "") == "'" and body[0].lstrip().startswith("'") else '"'
    separator = getattr(found, "delimiter", "")
    tabs = {line.count("\t") for line in body}
    if stated or (len(tabs) == 1 and 0 not in tabs):  # whatever commas its cells hold
        return stated or "\t", quote
    if _is_apart_by_spaces(body, separator, quote):
        return " ", quote
    return separator or ",", quote


def _is_apart_by_spaces(lines: list[str], separator: str, quote: str) -> bool:
    """Whether spaces split a line of headings and the lines below it alike, where the separator does not."""
    rows = list(csv.reader((" ".join(line.split()) for line in lines), delimiter=" ", quotechar=quote))
    later = rows[len(rows) // 2 :]
    width, uses = Counter(map(len, later)).most_common(1)[0]
    if all(f"{quote} {quote}" in line and line.startswith(quote) for line in lines):
        return True
    if width < 2 or uses < len(later) / 2 or not any(len(row) == width and any(map(is_figure, row)) for row in later):
        return False
    if separator == "\t":  # tabs that only line the cells up vary in number
        return uses == len(later) and len({line.count("\t") for line in lines[len(lines) // 2 :]}) > 1
    # A decimal comma splits the rows, but not their header.
    words = [line for line, row in zip(lines, rows[: len(rows) // 2 + 1], strict=False) if not any(map(is_figure, row))]
    return not separator or (bool(words) and separator not in words[-1])
