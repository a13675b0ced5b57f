"""Labels: how they are spelt, which are the same, and in what order they stand."""

from __future__ import annotations

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from riskfit.linalg import Array

# Whole numbers below this are exact in float64.
EXACT_BELOW = 2**53
# A number that was widened from single precision prints longer than one that a person would type.
LONGEST_TYPED = 15
# Single precision has about seven digits, so its shortest spelling of a larger number would change the whole part.
SINGLE_BELOW = 1e7
_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def plain_label(label: Any) -> Any:
    """A label as JSON can hold it. 2.0 and 2 are the same label, as are a date and its midnight."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float):
        return int(label) if label.is_integer() and abs(label) < EXACT_BELOW else _as_typed(label)
    if isinstance(label, dt.datetime):
        return str(label).removesuffix(" 00:00:00")
    return label if isinstance(label, str | int) else str(label)


def _as_typed(number: float) -> float:
    """0.1 for the 0.10000000149011612 that single precision makes of it."""
    is_single = len(repr(number)) > LONGEST_TYPED and abs(number) < SINGLE_BELOW and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_single else number


def unadorned(text: str) -> str:
    """A name or label with one form for each letter, single spaces, and no full stop after a word."""
    return re.sub(r"(?<=[^\W\d]{3})\.$", "", " ".join(unicodedata.normalize("NFKC", text).split()))


def folded(text: str) -> str:
    """As `unadorned`, with letter case ignored too."""
    return unadorned(text).casefold()


def numeral_value(label: Any) -> Decimal | None:
    """The exact number that a label spells, if it spells one."""
    return Decimal(str(label)) if _NUMERAL.fullmatch(str(label)) else None


def looks_numeric(label: Any) -> bool:
    """Whether a reader would take a label for a number."""
    return numeral_value(str(label).replace(",", "").strip()) is not None


@lru_cache(64)
def spelt_twice(labels: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """Two of these labels that spell one number, such as 250.1 and 250.10."""
    first: dict[Decimal, Any] = {}
    for label in labels:
        value = numeral_value(label)
        if value is not None and first.setdefault(value, label) != label:
            return first[value], label
    return None


def label_codes(labels: tuple[Any, ...], known: tuple[Any, ...]) -> Array:
    """Where each label is among the known ones, or −1.

    Letter case, spacing and the spelling of a number count only where they tell known labels apart.
    """
    return _label_codes(labels, known, bool(labels) and isinstance(labels[0], bool))


@lru_cache(64)  # each block of rows asks the same. `truths` keeps True apart from 1
def _label_codes(labels: tuple[Any, ...], known: tuple[Any, ...], truths: bool) -> Array:
    exact = {str(label): at for at, label in enumerate(known)}
    codes = [exact.get(str(label), -1) for label in labels]
    if -1 not in codes:
        return np.array(codes, np.int32)
    by_value = spelt_twice(known) is None

    def meaning(label: Any) -> Any:
        value = numeral_value(label) if by_value else None
        if value is None:
            return folded(str(label)).removesuffix(" 00:00:00")
        return value if value == value.to_integral_value() else _as_typed(float(value))

    loose: dict[Any, int] = {}
    for text, at in exact.items():
        key = meaning(text)
        loose[key] = -1 if key in loose else at
    codes = [loose.get(meaning(label), -1) if at < 0 else at for label, at in zip(labels, codes, strict=True)]
    return np.array(codes, np.int32)


def sorted_labels(labels: Iterable[Any], *, numerals: bool = False) -> tuple[Any, ...]:
    """Numbers by size, then text by code point. With `numerals`, the text spells numbers and goes by size too."""
    if numerals:
        return tuple(sorted(labels, key=lambda label: (numeral_value(label) or 0, str(label))))
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def common_order(orders: Sequence[tuple[Any, ...]]) -> tuple[Any, ...] | None:
    """The one order that several parts of a column declare: the longest, if each of the others follows it."""
    longest = max(orders, key=len, default=())
    for order in orders:
        rest = iter(longest)
        if not all(label in rest for label in order):
            return None
    return longest


def digit_shapes(labels: Iterable[Any]) -> set[str]:
    """The labels, with 0 for each digit."""
    return {re.sub(r"\d", "0", str(label)) for label in labels}


def sort_as_times(labels: Iterable[Any]) -> bool:
    """Whether the alphabet puts these in the order of time, as it does 2024-01-31, 2024-01 and 2024Q1."""
    shapes = digit_shapes(labels)
    longest = max(shapes, key=len, default="")
    alike = len(shapes) == 1 or (longest.startswith("0000-00-00 ") and all(map(longest.startswith, shapes)))
    return alike and re.fullmatch(r"0000(?!0)[-/.]?\W*[A-Za-z]?[-+/.:0 TZ]*|0{4,}", longest) is not None
