"""From sheets of cells to typed columns. Whole and streamed files differ only in where the pieces are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from riskfit.data.files.cells import Cells, Parsed, Piece, in_memory
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.tidying import LeftOut, Sheet, rows_left_out
from riskfit.data.files.workbook import WorkbookSheet
from riskfit.data.progress import task
from riskfit.data.summing import thread_count
from riskfit.data.typed import Typed
from riskfit.errors import RiskfitError, listing
from riskfit.linalg import Array


class SheetColumns:
    """The columns of one sheet, or of several with the same headings. Each is read when it is first needed."""

    def __init__(self, sheets: Sequence[Sheet], options: ReadOptions, keep: Callable[[Any], Piece] = in_memory) -> None:
        first = sheets[0]
        for sheet in sheets[1:]:
            if differing := sorted(set(first.layout.names) ^ set(sheet.layout.names)):
                raise RiskfitError(
                    f"The columns of {sheet.name} differ from those of {first.name}: {listing(differing)}."
                )
        self.sheets = [sheet for sheet in sheets if sheet.layout.sample]
        if not self.sheets:
            raise RiskfitError(f"{first.name} has a header but no rows.")
        self._options = options
        self._keep = keep
        layout = self.sheets[0].layout
        self.names = layout.names
        self.unlisted = layout.unlisted()
        self.places = {name: place for place, name in enumerate(self.names)}
        self._left_out: list[LeftOut] = []
        self._sizes: list[list[int]] = []  # of each sheet's batches
        self._written: dict[int, list[Piece]] = {}
        self._parsed: dict[int, Parsed] = {}

    @property
    def notes(self) -> list[str]:
        """What was left out of the sheets."""
        self.prepare([])
        notes: list[str] = []
        for sheet, left_out in zip(self.sheets, self._left_out, strict=True):
            notes += [*sheet.notes, *left_out.notes]
        if self.sheets[0].layout.has_row_names:
            notes.append("Left out the first column, which has no heading and numbers or names the rows.")
        return list(dict.fromkeys(notes))

    def pieces(self) -> list[tuple[str, int]]:
        """Each piece's file and number of rows."""
        self.prepare([])
        return [
            (sheet.name, size - len(dropped))
            for at, sheet in enumerate(self.sheets)
            for size, dropped in zip(self._sizes[at], self._dropped(at), strict=True)
        ]

    def _dropped(self, at: int) -> list[Array]:
        """The places in each of a sheet's batches that are left out."""
        starts = np.cumsum([0, *self._sizes[at]])
        rows = self._left_out[at].rows
        by_batch = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        return [own - start for own, start in zip(by_batch, starts, strict=False)]

    def prepare(self, places: Sequence[int]) -> None:
        """Read the text of these columns in one pass. The first pass also finds the rows that are not data."""
        places = [place for place in dict.fromkeys(places) if place not in self._written]
        if not places and len(self._left_out) == len(self.sheets):
            return
        written: dict[int, list[Piece]] = {place: [] for place in places}
        with task("Parsing the data") as advance:
            for at in range(len(self.sheets)):
                pieces = self._read(at, places, advance)
                dropped = self._dropped(at)
                for place in places:
                    written[place] += map(_without_rows, pieces[place], dropped)
        self._written |= written

    def _read(self, at: int, places: list[int], advance: Callable[[int], None]) -> dict[int, list[Piece]]:
        sheet = self.sheets[at]
        sizes = []
        same_order = sheet.layout.names == self.names
        own_places = {place: place if same_order else sheet.layout.names.index(self.names[place]) for place in places}
        pieces: dict[int, list[Piece]] = {place: [] for place in places}

        def batches() -> Iterator[pa.Table]:
            for batch in sheet.batches():
                for place, own in own_places.items():
                    pieces[place].append(self._keep(batch.column(own)))
                sizes.append(len(batch))
                advance(len(batch))
                yield batch

        if at == len(self._left_out):
            self._left_out.append(rows_left_out(sheet, batches()))
            self._sizes.append(sizes)
        elif [len(batch) for batch in batches()] != self._sizes[at]:
            raise RiskfitError(f"{sheet.name} has changed since it was opened. Fit again.")
        return pieces

    def parse(self, places: Sequence[int]) -> None:
        """Decide what these columns hold, on threads."""
        places = [place for place in dict.fromkeys(places) if place not in self._parsed]
        if not places:
            return
        self.prepare(places)
        with ThreadPoolExecutor(min(thread_count(), len(places))) as pool:
            self._parsed |= dict(zip(places, pool.map(self._parse, places), strict=True))

    def parse_named(self, names: Sequence[str]) -> None:
        """As `parse`, for the columns with these headings."""
        self.parse([self.places[name] for name in names])

    def typed(self, place: int, piece: int) -> Typed:
        """One piece of the column at `place`."""
        self.parse([place])
        return self._parsed[place].typed(piece, self._written[place][piece])

    def _parse(self, place: int) -> Parsed:
        marks = {sheet.decimal for sheet in self.sheets} - {None}
        decimal = marks.pop() if len(marks) == 1 else None
        cells = Cells(self.names[place], self._written[place], self._options, decimal, self._keep)
        sheet = self.sheets[0]
        if isinstance(sheet, WorkbookSheet):
            return sheet.parsed(cells, place, self._left_out[0].rows)
        return cells.parsed()


def _without_rows(piece: Piece, dropped: Array) -> Piece:
    if not len(dropped):
        return piece

    def kept() -> Any:
        cells = piece()
        if dropped[0] == len(cells) - len(dropped):  # only a footer
            return cells[: dropped[0]]
        return cells.filter(~np.isin(np.arange(len(cells)), dropped))

    return kept
