"""What riskfit says when something is wrong or worth knowing."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


class RiskfitError(ValueError):
    """Bad input, or a question that this fit cannot answer. The message names the cause and the remedy."""


class NoOptimumError(RiskfitError):
    """The objective has no finite minimum, or the solver could not reach it."""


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
