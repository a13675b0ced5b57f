"""What a column of a file's cells holds. Whole or streamed, all of its cells have a say."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files import spellings
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.spellings import Misfit, tidied, with_values, without
from riskfit.data.labels import EXACT_BELOW, folded, numeral_value, unadorned
from riskfit.data.typed import Typed, is_text
from riskfit.errors import listing

Piece = Callable[[], Any]  # gives a run of a column's rows as an Arrow array, from memory or from disk
Parser = Callable[[Any], Any]

# Samples only choose which parsers to try. Larger ones rule a parser out sooner, and cost more in every column.
SAMPLE_CELLS = 200
GLANCE_CELLS = 20  # enough to pass over a column of words without trying it as plain numbers
MANY = 20  # different cells, beyond which a column is not taken for a list of choices
FEWEST_MIXED_DATES = 6  # different cells; fewer, with words among the dates, may be a list of choices
FEWEST_MEASUREMENTS = 8  # different decimals; fewer may be codes, such as 250.1 and 250.10
MOST_MERGED_LABELS = 2000  # more than this are IDs, whose letter case may matter
MOST_COUNTED_CELLS = 5 * MOST_MERGED_LABELS  # leaves room for several spellings of each label
MOST_COMPARED_NUMERALS = 1_000_000  # bounds the memory of the search for two spellings of one number
COUNTED_ROWS = 1 << 16  # counted at a time, so that a column of IDs is given up early
LONGEST_CODE = 2  # letters; in so short a label, such as Aa or aa, the case may matter


class Parsed(NamedTuple):
    """A column's values in pieces, with the fields of `Typed` that hold for them all."""

    pieces: Sequence[Piece]
    is_id: bool = False
    notes: tuple[str, ...] = ()
    ambiguity: str | None = None

    def typed(self, at: int, written: Piece) -> Typed:
        """One piece, with the text that it was read from."""
        return Typed(self.pieces[at](), False, written, self.is_id, self.notes, self.ambiguity)


def in_memory(values: Any) -> Piece:
    """Keep a piece where it is."""
    return lambda: values


@dataclass(frozen=True)
class Cells:
    """A column of text."""

    name: str
    pieces: Sequence[Piece]
    options: ReadOptions
    decimal: str | None = None  # the file's mark, if it has shown one
    keep: Callable[[Any], Piece] = in_memory

    def parsed(self) -> Parsed:
        """Numbers, dates, durations or truth values if every cell is one, and otherwise labels."""
        first = self.pieces[0]()
        if not is_text(first.type):  # a `sure_type`
            return Parsed([in_memory(without_codes(first, self.options.na))])
        return self.values() or self.labels()

    def values(self, *, among_values: bool = False) -> Parsed | None:
        """None if the cells are labels. With `among_values`, the column has typed cells too."""
        if found := self._plain_numbers():
            return found._replace(is_id=self.holds_ids(found.pieces))
        sample = self._sample()
        if not sample:
            if not among_values and self._is_signs():
                return None
            return Parsed([self.keep(pa.nulls(len(piece()), pa.float64())) for piece in self.pieces])
        return self._numbers(sample) or self._dates(sample) or self._durations(sample) or self._truths(sample)

    def _sample(self) -> list[str]:
        """The different ones among the first cells that have a value."""
        found: list[str] = []
        for cells in self._runs(5 * SAMPLE_CELLS):
            found += with_values(cells, self.options.na).drop_null()[:SAMPLE_CELLS].to_pylist()
            if len(found) >= SAMPLE_CELLS:
                break
        return list(dict.fromkeys(found[:SAMPLE_CELLS]))

    def _runs(self, size: int) -> Iterator[Any]:
        for piece in self.pieces:
            cells = piece()
            yield from (cells[at : at + size] for at in range(0, len(cells), size))

    def _is_signs(self) -> bool:
        """Whether a column with no values has labels all the same, such as "none" and "-"."""
        return any(tidied(pc.unique(piece()), self.options.na).drop_null() for piece in self.pieces)

    def _quickly(self, parse: Parser) -> list[Piece] | None:
        """Every piece's values, where the cells need no more than trimming."""
        found = []
        na = pa.array([*spellings.MISSING, *self.options.na])
        for piece in self.pieces:
            cells = piece()
            try:
                values = parse(cells)
            except Misfit:
                trimmed = pc.ascii_trim_whitespace(cells)
                try:
                    values = parse(without(trimmed, pc.is_in(trimmed, na)))
                except Misfit:
                    return None
            found.append(self.keep(without_codes(values, self.options.na)))
        return found

    def _carefully(self, parse: Parser) -> list[Piece] | None:
        """Every piece's values, from its different cells."""
        found = []
        for piece in self.pieces:
            distinct, places = _distinct(piece())
            try:
                values = parse(with_values(distinct, self.options.na))
            except Misfit:
                return None
            found.append(self.keep(without_codes(values, self.options.na).take(places)))
        return found

    def _plain_numbers(self) -> Parsed | None:
        """The usual case, which has to be as quick as Arrow's own reader."""
        start = "".join(self.pieces[0]()[:GLANCE_CELLS].fill_null("").to_pylist())
        if not re.search(r"\d", start) or re.search(r"[^-+.,\d\seENAanul]", start):
            return None
        if "." not in start and "," not in start:
            whole = self._quickly(spellings.whole_numbers)
            if whole:
                return Parsed(whole)
        if not self.decimal:
            return None
        found = self._quickly(partial(spellings.plain_numbers, mark=self.decimal))
        return Parsed(found) if found else None

    def _numbers(self, sample: list[str]) -> Parsed | None:
        unit = "" if spellings.is_figure(sample[0]) else spellings.unit_of(sample)
        marks = [",", "."] if self.decimal == "," else [".", ","]
        if self.options.decimal:
            marks = [self.options.decimal]
        by_mark = [partial(spellings.numbers, mark=mark, unit=unit) for mark in marks]
        parsers: list[Parser] = [spellings.whole_numbers, *by_mark]
        found, example = self._first_reading([parse for parse in parsers if _fits(parse, sample)])
        if found is None:
            return self._stray(sample, by_mark, f"numbers in {unit}") if unit else None
        if example is not None and self.decimal is None:
            return self._ambiguous(
                f"In column {self.name!r}, {example} could be a decimal or thousands. "
                "Say which mark is the decimal one with --decimal."
            )
        signs = [sign for sign in f"{spellings.CURRENCIES}%" if self._some(sign, found)]
        if signs == ["%"] and self._some("^[^%]*[1-9][^%]*$", found, pattern=True):
            signs.append("plain numbers")
        if len(signs) > 1:
            return self._ambiguous(f"Column {self.name!r} mixes {' and '.join(signs)}. Convert it to one unit.")
        notes = [f"Read {self.name} as numbers, in {unit}."] if unit else []
        if signs == ["%"]:
            notes.append(f"{self.name} holds percentages, read as fractions.")
        if example is not None and marks[0] not in example:
            notes.append(f"In {self.name}, read {example} as thousands; --decimal changes that.")
        return Parsed(found, not unit and not signs and self.holds_ids(found), tuple(notes))

    def _some(self, text: str, values: Sequence[Piece], *, pattern: bool = False) -> bool:
        """Whether any cell that has a value holds this text."""
        match = pc.match_substring_regex if pattern else pc.match_substring
        pairs = zip(self.pieces, values, strict=True)
        return any(pc.any(pc.and_(match(cells(), text), own().is_valid())).as_py() for cells, own in pairs)

    def _first_reading(self, parsers: Sequence[Parser]) -> tuple[list[Piece] | None, str | None]:
        """The values by the first parser that fits, and a cell that another would read otherwise."""
        readings = (found for found in map(self._carefully, parsers) if found is not None)
        first = next(readings, None)
        if first is None or pa.types.is_integer(first[0]().type):
            return first, None
        for other in readings:
            for cells, one, another in zip(self.pieces, first, other, strict=True):
                at = pc.index(pc.not_equal(one(), another()), True).as_py()
                if at >= 0:
                    return first, cells()[at].as_py().strip()
        return first, None

    def _stray(self, sample: list[str], parsers: Sequence[Parser], what: str, fewest: int = MANY) -> Parsed | None:
        """Where most of at least `fewest` different cells fit some parser, the ambiguity about one that fits none."""

        def fits(cells: list[str]) -> bool:
            return any(_fits(parse, cells) for parse in parsers)

        tried = sample[:MANY]
        if len(sample) < fewest or 2 * sum(fits([cell]) for cell in tried) <= len(tried):
            return None
        for run in self._runs(5 * SAMPLE_CELLS):
            cells = pc.unique(with_values(run, self.options.na)).drop_null().to_pylist()
            if not cells or fits(cells):
                continue
            word = next((cell for cell in cells if not fits([cell])), None)
            if word:
                return self._ambiguous(
                    f"Column {self.name!r} holds {what}, and also {word!r}. Correct that, or mark it as missing (--na)."
                )
        return self._ambiguous(f"The {what} in column {self.name!r} are not all spelt in one way. Spell them alike.")

    def _dates(self, sample: list[str]) -> Parsed | None:
        shaped = list(filter(spellings.is_date, sample))
        if not shaped:
            return None
        if iso := self._quickly(spellings.iso_dates):
            return Parsed(iso)
        orders = [self.options.dates] if self.options.dates else spellings.orders_of(shaped[0])
        parsers = [partial(spellings.dates, order=order) for order in orders]
        found, example = self._first_reading(parsers)
        if example is not None:
            return self._ambiguous(
                f"In column {self.name!r}, {example} could have the day, month and year in more than one order. "
                f"Say which with --dates {' or --dates '.join(orders)}."
            )
        if found is None:
            any_order = [partial(spellings.dates, order=order) for order in ("dmy", "mdy")]
            fewest = 1 if shaped == sample else FEWEST_MIXED_DATES
            return self._stray(sample, parsers + any_order, "dates", fewest)
        if not any(map(spellings.has_short_year, sample)):
            return Parsed(found)
        first = spellings.FIRST_SHORT_YEAR
        decades = {(year - first) // 10 for own in found for year in pc.unique(pc.year(own())).drop_null().to_pylist()}
        if {0, 9} <= decades:  # the years run through both ends of the century
            return self._ambiguous(
                f"The century of the dates in column {self.name!r} is unclear. Write the years in full."
            )
        return Parsed(found, notes=(f"Read the years in {self.name} as from {first} to {first + 99}.",))

    def _durations(self, sample: list[str]) -> Parsed | None:
        if not any(":" in cell for cell in sample[:MANY]):
            return None
        found = self._carefully(spellings.durations) if _fits(spellings.durations, sample) else None
        if found is None:
            return self._stray(sample, [spellings.durations], "durations")
        if not self._some("^[^:]*:[^:]*$", found, pattern=True):
            return Parsed(found)
        if self._some(":.*:", found, pattern=True):
            return self._ambiguous(
                f"Column {self.name!r} has durations such as 1:02:10 and such as 59:30, which could be hours or "
                "minutes. Write them all as hours:minutes:seconds."
            )
        return Parsed(found, notes=(f"Read {self.name} as hours and minutes, counted in days.",))

    def _truths(self, sample: list[str]) -> Parsed | None:
        if not _fits(spellings.truths, sample):
            return None
        found = self._carefully(spellings.truths)
        return Parsed(found) if found else None

    def _ambiguous(self, message: str) -> Parsed:
        """A column that can be read in two ways stays as text, and is refused only if it is used."""
        return Parsed(self.pieces, ambiguity=message)

    def holds_ids(self, numbers: Sequence[Piece]) -> bool:
        """Whether these numbers lose what the cells say: a leading zero, digits, or that 250.1 is not 250.10."""
        if _is_measured(self.pieces[0]()[:SAMPLE_CELLS].drop_null().to_pylist()):
            return False
        spelt: set[str] = set()
        for piece, parsed in zip(self.pieces, numbers, strict=True):
            cells = piece()
            values = parsed()
            if pa.types.is_integer(values.type):
                if pc.any(pc.match_substring_regex(spellings.starting_low(cells), r"^\s*0\d")).as_py():
                    return True
            elif _has_lost_digits(cells, values):
                return True
            elif len(spelt) < MOST_COMPARED_NUMERALS:
                spelt.update(pc.utf8_trim_whitespace(pc.unique(cells.filter(pc.is_finite(values)))).to_pylist())
        if not spelt or any(numeral_value(cell) is None for cell in spelt):
            return False
        distinct = {float(cell) for cell in spelt}
        if all(value.is_integer() for value in distinct):  # pandas writes whole numbers as 2.0 beside a missing one
            spelt = {re.sub(r"\.0*$", "", cell) for cell in spelt}
        return len(distinct) < len(spelt) or any(re.match(r"0\d", cell) for cell in spelt)

    def labels(self) -> Parsed:
        """The cells as labels, with one spelling of each."""
        counts = self._counts()
        if counts is None:
            return Parsed([self.keep(self._respelt(piece(), dict.fromkeys(spellings.DASHES))) for piece in self.pieces])
        cells = pa.array(counts, pa.string())
        uses: Counter[str] = Counter()
        for label, count in zip(tidied(cells, self.options.na).to_pylist(), counts.values(), strict=True):
            if label is not None:
                uses[label] += count
        merged = _usual_spellings(uses)
        are_signs = "+" in uses or sum(not spellings.is_missing(label) for label in uses) < 2
        changes: dict[str, str | None] = dict(merged)
        if not are_signs:
            changes |= dict.fromkeys(spellings.DASHES)
        labels = self._respelt(cells, changes)
        if labels.equals(cells):
            return Parsed(self.pieces)
        shown = listing((f"{label!r} as {usual!r}" for label, usual in sorted(merged.items())), most=4)
        notes = (f"In {self.name}, read {shown}.",) if merged else ()
        return Parsed([self.keep(labels.take(pc.index_in(piece(), cells))) for piece in self.pieces], notes=notes)

    def _counts(self) -> Counter[str] | None:
        """How often each cell occurs, unless there are too many different ones."""
        counts: Counter[str] = Counter()
        for run in self._runs(COUNTED_ROWS):
            cells, uses = pc.value_counts(run).flatten()
            if len(cells) > MOST_COUNTED_CELLS or len(counts) > MOST_COUNTED_CELLS:
                return None
            counts.update(dict(zip(cells.to_pylist(), uses.to_pylist(), strict=True)))
        return counts if len(counts) <= MOST_COUNTED_CELLS else None

    def _respelt(self, cells: Any, changes: Mapping[str, str | None]) -> Any:
        labels = tidied(cells, self.options.na)
        change = pc.index_in(labels, pa.array(changes, labels.type))
        if change.null_count == len(change):
            return labels
        return pc.if_else(change.is_valid(), pa.array(changes.values(), labels.type).take(change), labels)


def sure_type(start: list[str]) -> pa.DataType | None:
    """The type of a column that starts with these cells, if they are numbers whose spelling will not matter.

    Arrow can then parse it as it reads. Whole numbers also need the file to be free of leading zeros.
    """
    text = "\n".join(start) + "\n"
    if re.fullmatch(r"(?:-?\d{1,18}\n)+", text, re.ASCII):
        return pa.int64()
    if re.fullmatch(r"[-+.\deE\n]+", text, re.ASCII) and _is_measured(start):
        return pa.float64()
    return None


def _is_measured(start: list[str]) -> bool:
    """Whether a column's first cells are decimals that hardly repeat, all to a fixed or to the fewest places."""
    text = "\n".join(start)
    if len(set(start)) < max(len(start) / 2, FEWEST_MEASUREMENTS) or "." not in text or re.search(r"^0\d", text, re.M):
        return False
    return not re.search(r"\.\d+0$", text, re.M) or len(set(map(len, re.findall(r"\.(\d*)", text)))) == 1


def without_codes(values: Any, na: Sequence[str]) -> Any:
    """Typed values, with nulls for the user's own codes for a missing one. -999 is also -999.0."""
    if not na:
        return values
    held = values.type
    if isinstance(values, pa.ChunkedArray) and pa.types.is_dictionary(held):
        return pa.chunked_array([without_codes(chunk, na) for chunk in values.chunks], held)
    if pa.types.is_dictionary(held):  # its order stays
        is_code = without_codes(values.dictionary, na).is_null().take(values.indices)
        return pa.DictionaryArray.from_arrays(without(values.indices, is_code), values.dictionary, ordered=held.ordered)
    if is_text(held):
        return without(values, pc.is_in(values.cast(pa.large_string()), pa.array(na, pa.large_string())))
    if not pa.types.is_integer(held) and not pa.types.is_floating(held):
        return values
    codes = pa.array([float(code) for code in na if numeral_value(code) is not None], pa.float64())
    precision = held if pa.types.is_floating(held) else pa.float64()
    return without(values, pc.is_in(values.cast(precision, safe=False), codes.cast(precision)))


def _distinct(cells: Any) -> tuple[Any, Any]:
    coded = cells.dictionary_encode()
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    return coded.dictionary, coded.indices


def _fits(parse: Parser, cells: list[str]) -> bool:
    try:
        parse(pa.array(cells))
    except Misfit:
        return False
    return True


def _has_lost_digits(cells: Any, values: Any) -> bool:
    ends = pc.min_max(values).as_py()
    if max(abs(ends["min"] or 0), abs(ends["max"] or 0)) < EXACT_BELOW:
        return False
    long = cells.filter(pc.greater_equal(pc.abs(values), float(EXACT_BELOW)))
    return bool(pc.all(pc.match_substring_regex(long, r"^\s*[-+]?\d+(E\d+)?\s*$")).as_py())


def _usual_spellings(uses: Counter[str]) -> dict[str, str]:
    """Words that differ only in case take the commonest spelling. Short codes, such as Aa and aa, stay apart."""
    groups: dict[str, list[str]] = {}
    for label in sorted(uses):
        groups.setdefault(folded(label), []).append(label)
    usual: dict[str, str] = {}
    if len(groups) > MOST_MERGED_LABELS:
        return usual
    for group in groups.values():
        if len(group) == 1:
            continue
        best = group[int(np.argmax([uses[label] for label in group]))]
        plainly_cased = (one.islower() or one.isupper() or one in (one.title(), one.capitalize()) for one in group)
        is_word = (len(best) > LONGEST_CODE and all(plainly_cased)) or best.casefold() in ("m", "f", "y", "n", "no")
        if is_word or len(set(map(unadorned, group))) == 1:
            usual |= {label: best for label in group if label != best}
    return usual
