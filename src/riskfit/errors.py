"""What riskfit says when something is wrong or worth knowing."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any

# A user's number must be smaller than this, which rules out infinity, NaN, and integers too large for a float.
LARGEST_NUMBER = 1e300


class RiskfitError(ValueError):
    """Bad input, or a question that this fit cannot answer.

    Parameters
    ----------
    message : str
        The cause and the remedy. Pass it by position, and get it back with `str(error)`.

    Examples
    --------
    >>> import riskfit as rf
    >>> try:
    ...     rf.fit("body_mass_g ~ speceis", "examples/penguins.csv")
    ... except rf.RiskfitError as error:
    ...     print(error)
    Unknown column 'speceis'. Did you mean 'species'?
    """


class NoOptimumError(RiskfitError):
    """The objective has no finite minimum that the rows determine, or the solver could not reach it.

    It is a `RiskfitError`. Catch it alone to pass over a model that cannot be fitted, but not over bad input.

    Parameters
    ----------
    message : str
        The cause and the remedy. Pass it by position, and get it back with `str(error)`.

    Examples
    --------
    Here every Gentoo penguin has longer flippers than any Adelie, so the classes are separated:

    >>> import riskfit as rf
    >>> penguins = rf.read("examples/penguins.csv")
    >>> apart = penguins.query("species == 'Gentoo' or (species == 'Adelie' and flipper_length_mm < 200)")
    >>> try:
    ...     rf.fit("species ~ flipper_length_mm", apart, loss="logistic")
    ... except rf.NoOptimumError:
    ...     print("No finite estimate")
    No finite estimate
    """


class RiskfitWarning(UserWarning):
    """A diagnostic that arises after the fit, such as predicting far outside the training data.

    Parameters
    ----------
    message : str
        What was found. Pass it by position, and get it back with `str(warning)`.

    Examples
    --------
    >>> import warnings
    >>> import riskfit as rf
    >>> fit = rf.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     predicted = fit.predict({"flipper_length_mm": 1000})
    >>> caught[0].category is rf.RiskfitWarning
    True
    """


@dataclass(frozen=True)
class Diagnostic:
    """Something about a fit that its reader should know. A fit lists these in `diagnostics`.

    Parameters
    ----------
    code : str
        The kind of finding, for a program to test, such as "dropped", "collinear" or "leverage".
    message : str
        The finding in words. It names the rows or columns, and the remedy.

    Examples
    --------
    >>> import riskfit as rf
    >>> fit = rf.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
    >>> dropped = fit.diagnostics[0]
    >>> dropped.code
    'dropped'
    >>> print(dropped.message)
    2 of 344 rows left out. Missing: flipper_length_mm (2), body_mass_g (2).
    """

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
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if is_real and -LARGEST_NUMBER < value < LARGEST_NUMBER:
        given = float(value)
        is_inside = low <= given <= high if closed else low < given < high
        if is_inside:
            return given
    bounds = f"at least {low:g}" if closed else f"above {low:g}"
    if high != inf:
        bounds += f" and at most {high:g}" if closed else f" and below {high:g}"
    raise RiskfitError(f"{name} must be a number {bounds}, not {value!r}.")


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
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
