"""Counting a column's labels, and the errors for labels that should have been numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from riskfit.data.columns import Column
from riskfit.data.labels import looks_numeric, numeral_value
from riskfit.errors import RiskfitError, listing
from riskfit.linalg import Array

MOST_LEVELS = 10_000  # each is a column of a dense Hessian, which then takes 800 MB


class TooManyLevels(RiskfitError):
    """A factor is past the limit."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"{self.name!r} has more than {MOST_LEVELS:,} distinct labels, which is the limit for a factor. "
            "If it is an ID, leave it out or use it as the cluster; otherwise pool its rare levels."
        )


def tally(column: Column, mass: Array, known: tuple[Any, ...] | None = None) -> dict[Any, float]:
    """The mass of each label that occurs, spelt if it can be as the `known` ones are."""
    codes, labels = column.coded() if known is None else column.among(known)[:2]
    totals = np.bincount(codes, mass, len(labels))
    present = np.flatnonzero(totals)
    if len(present) > MOST_LEVELS:
        raise TooManyLevels(column.name)
    return {labels[at]: totals[at] for at in present}


def present_labels(totals: dict[Any, float]) -> tuple[Any, ...]:
    """Those of a tally that have some mass."""
    return tuple(label for label, total in totals.items() if total > 0)


def stray_words(labels: Iterable[Any]) -> list[Any]:
    """Those that are not numbers; or else, among plain numbers, a few such as 0,5."""
    labels = list(labels)
    odd = [label for label in labels if numeral_value(label) is None]
    words = [label for label in odd if not looks_numeric(label)]
    return words or (odd if len(odd) < len(labels) / 2 else [])


def numbers_as_text(name: str, labels: Iterable[Any], *, factor: bool) -> RiskfitError:
    """The error for a column of numbers that was read as labels. With `factor`, it could be used as one."""
    words = listing(map(repr, stray_words(labels)))
    held = (
        f"and also {words}. Correct that, or mark it as missing (--na)" if words else "as text. Convert it to numbers"
    )
    other_remedy = f"; or write C({name}) to use it as a factor" if factor else ""
    return RiskfitError(f"Column {name!r} holds numbers {held}{other_remedy}.")
