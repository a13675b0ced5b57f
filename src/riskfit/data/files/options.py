"""What a user can say about a file, when the file itself leaves room for doubt."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, choice, whole


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    sheet: str | int | None = None  # or a data frame in an .rda file
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None  # lines above the header
    until: int | None = None  # the table's last line
    na: Sequence[str] = ()
    dates: str | None = None  # "dmy", "mdy" or "ymd"

    @staticmethod
    def checked(given: Mapping[str, Any]) -> ReadOptions:
        """The options from a user's keywords."""
        stated = {name: value for name, value in given.items() if value is not None}
        checks: dict[str, Callable[[Any], Any]] = {
            "separator": _separator,
            "decimal": lambda mark: choice("decimal mark", mark, [".", ","]),
            "encoding": _encoding,
            "skip": lambda lines: whole("skip", lines, 0, 10**12),
            "until": lambda line: whole("until", line, 2, 10**12),
            "na": _missing_codes,
            "dates": lambda order: choice("order of dates", order, ["dmy", "mdy", "ymd"]),
        }
        for name, check in checks.items():
            if name in stated:
                stated[name] = check(stated[name])
        return ReadOptions(**stated)


def _missing_codes(given: Any) -> tuple[str, ...]:
    if isinstance(given, str | int | float | np.generic):
        return (str(given),)
    return tuple(map(str, given))


def _separator(given: Any) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(given), str(given))
    if len(separator) != 1 or not separator.isascii() or separator in '\r\n"\0':
        raise RiskfitError(f"The separator must be one character, 'tab' or 'space', not {given!r}.")
    return separator


def _encoding(given: Any) -> str:
    try:
        "a".encode(given)
        return codecs.lookup(given).name
    except (LookupError, TypeError, ValueError):
        raise RiskfitError(f"Unknown encoding {given!r}. Try utf-8, cp1252 or utf-16.") from None
