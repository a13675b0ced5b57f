"""Where the table is in a delimited file: its encoding, separator and header."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

from riskfit.data.files.cells import MISSING
from riskfit.data.files.options import ReadOptions
from riskfit.errors import RiskfitError

SAMPLE_BYTES = 1 << 18
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932", "gb18030"]
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    encoding: str
    separator: str
    quote: str
    skip: int  # lines, up to and with the header
    names: list[str]
    sample: list[list[str]]  # the first rows of the table
    notes: list[str]


def find_layout(start: bytes, name: str, options: ReadOptions) -> Layout:
    import charset_normalizer
    import clevercsv

    # Text that is valid UTF-8 is almost never anything else, however odd it looks.
    matches = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=1.0)
    best = min(
        matches, key=lambda match: b"\0" in start[:100] or "utf_8" not in match.could_be_from_charset, default=None
    )
    encoding = options.encoding or getattr(best, "encoding", None)
    if encoding is None:
        raise RiskfitError(f"{name} is not text in an encoding that can be recognised. Name it with --encoding.")
    try:
        lines = io.StringIO(
            start[:SAMPLE_BYTES].decode(encoding, "replace").removeprefix("\ufeff"), newline=""
        ).readlines()[:300]
    except LookupError:
        raise RiskfitError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    if not any(line.strip() for line in lines):
        raise RiskfitError(f"{name} is empty.")
    body = [line for line in lines[options.skip or 0 :] if line.strip() and not line.startswith(("#", "sep="))][:40]
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '\r\n"'):
        raise RiskfitError(f"The separator must be one character, or 'tab', not {separator!r}.")
    dialect = clevercsv.Sniffer().sniff("".join(body)[:20_000], delimiters=[separator] if separator else list(",;\t|"))
    separator = separator or getattr(dialect, "delimiter", "") or ","
    quote = "'" if getattr(dialect, "quotechar", "") == "'" and body[0].lstrip().startswith("'") else '"'
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=separator != " ")
    try:
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise RiskfitError(f"Cannot read {name}: {error}. Check its quotation marks.") from None
    at = _header(
        [cells if line > (options.skip or 0) else [] for cells, line in rows], name, guess=options.skip is None
    )
    names, sample = rows[at][0], [cells for cells, _ in rows[at + 1 :] if any(cells)]
    if sample and all(len(cells) == len(names) + 1 and cells[-1] for cells in sample[:-1] or sample):
        if len({cells[0] for cells in sample}) < len(sample) or separator == ",":
            raise RiskfitError(
                f"The rows of {name} have more cells than its header. If decimal commas split them, "
                "save it with semicolons."
            )
        names = ["", *names]  # R leaves its row names without a heading
    notes = [f"Skipped the text above the header, which is on line {rows[at][1]}."] * any(
        any(cells) for cells, _ in rows[:at]
    )
    notes += [f"Read as {encoding}; --encoding changes that."] * (
        not options.encoding and not encoding.startswith(("utf", "ascii"))
    )
    if len(sample) > 5 and _is_units(sample[0], sample[1:]):
        at, sample = next(place for place, (cells, _) in enumerate(rows) if cells is sample[0]), sample[1:]
        notes.append(f"Skipped line {rows[at][1]}, which gives units.")
    return Layout("utf_8" if encoding == "ascii" else encoding, separator, quote, rows[at][1], names, sample, notes)


def _is_units(row: list[str], rest: list[list[str]]) -> bool:
    """Short words above the numeric columns, and nothing above the others."""
    numeric = {at for cells in rest for at, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}
    units = {at: cell for at, cell in enumerate(row) if cell not in (*MISSING, "-")}
    return bool(units) and all(
        at in numeric and len(cell) < 16 and not cell.lstrip("+-$€£(.")[:1].isdigit() for at, cell in units.items()
    )


def _header(rows: list[list[str]], name: str, *, guess: bool) -> int:
    """The first row that is about as wide as the data."""
    filled = [at for at, cells in enumerate(rows) if any(cells)]
    if not filled:
        raise RiskfitError(f"{name} has nothing below the lines that were skipped.")
    if not guess:
        return filled[0]
    later = filled[len(filled) // 2 :]
    uses = Counter(place for at in later for place, cell in enumerate(rows[at]) if cell)
    width = sum(count > len(later) / 4 for count in uses.values())

    def size(at: int) -> int:
        return sum(map(bool, rows[at]))

    def numbers(at: int) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in rows[at])

    wide = [
        at for at in filled if size(at) >= max(min(width, 2), width - 1) and not rows[at][0].startswith("sep=")
    ] or filled
    wide = [at for at in wide if not rows[at][0].startswith("#") or size(at) >= width > 2] or wide
    first = wide[0]
    for at in wide[1:4]:  # a narrower line above a full one of words is still part of the title
        if size(first) < size(at) and not numbers(at) and (any(map(numbers, later)) or at > first + 1):
            first = at
    if numbers(first) == size(first) or (numbers(first) and numbers(first) >= max(map(numbers, later))):
        raise RiskfitError(
            f"{name} seems to have no header: row {first + 1} holds numbers. Add column names, "
            "or say with --skip where they are."
        )
    return first
