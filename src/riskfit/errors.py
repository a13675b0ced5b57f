"""What riskfit says when something is wrong or worth knowing."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any


class RiskfitError(ValueError):
    """Bad input, or a question that this fit cannot answer. The message names the cause and the remedy."""


class NoOptimumError(RiskfitError):
    """The objective has no finite minimum that the rows determine, or the solver could not reach it."""


class RiskfitWarning(UserWarning):
    """A diagnostic that arises after the fit, such as predicting far outside the training data."""


@dataclass(frozen=True)
class Diagnostic:
    """Something about a fit that its reader should know. The message names the rows or columns, and the remedy."""

    code: str
    message: str


def listing(items: Iterable[object], *, most: int = 8, total: int | None = None) -> str:
    """Join the first few items, and count the rest (out of `total`, if only some are passed)."""
    texts = [str(item) for item in items]
    shown = texts[:most]
    rest = (len(texts) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: float, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[object]) -> RiskfitError:
    """The error for a mistyped name, with the nearest known one or else the choices."""
    by_folded = {str(choice).casefold(): choice for choice in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if close:
        return RiskfitError(f"Unknown {kind} {name!r}. Did you mean {by_folded[close[0]]!r}?")
    return RiskfitError(f"Unknown {kind} {name!r}. Choose from: {listing(by_folded.values(), most=20)}.")


def number(name: str, value: Any, low: float, high: float = inf, *, closed: bool = False) -> float:
    """A number that the user gave, checked to lie between two bounds."""
    usable = isinstance(value, Real) and not isinstance(value, bool) and -1e300 < value < 1e300  # type: ignore[operator]
    if not usable or not (low <= float(value) <= high if closed else low < float(value) < high):
        lower = f"at least {low:g}" if closed else f"above {low:g}"
        upper = "" if high == inf else f" and {'at most' if closed else 'below'} {high:g}"
        raise RiskfitError(f"{name} must be a number {lower}{upper}, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, low: int, high: int) -> int:
    """A whole number that the user gave, checked to lie between two bounds."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or isinstance(value, bool) or not low <= int(value) <= high:
        raise RiskfitError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def choice(kind: str, value: Any, known: Iterable[str]) -> str:
    """One of some words, in any letter case."""
    by_folded = {word.casefold(): word for word in known}
    if not isinstance(value, str) or value.casefold() not in by_folded:
        raise unknown(kind, value, by_folded.values())
    return by_folded[value.casefold()]


def inert(text: str) -> str:
    """Text that cannot move a terminal's cursor or change its colours: control characters are spelt out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
