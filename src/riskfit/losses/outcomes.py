"""How a loss reads its outcome: as a number, as one of two classes, or as one of many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.columns import LABEL_KINDS, Column
from riskfit.data.labels import looks_numeric
from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.data.tallies import numbers_as_text, present_labels, tally
from riskfit.errors import RiskfitError, listing
from riskfit.expressions import Call, Node
from riskfit.linalg import Array

MOST_CLASSES = 100  # the Hessian grows with their square
WHOLE = 1e-9  # of a count: events this near to a whole number are that number, and the rest is rounding

Classes = tuple[Any, ...] | None  # an outcome's labels in the order of their codes; of two, the event is last


class Outcomes(NamedTuple):
    """Sums over the outcomes."""

    span: Span | None = None
    total: float = 0.0
    tally: dict[Any, float] | None = None


class Outcome:
    """One number for each row. A subclass may read several columns, which `function` then joins in a formula."""

    function: str | None = None
    is_class = False
    is_binary = False

    def parts(self, response: Node) -> tuple[Node, ...]:
        """The expressions that are read from the left of a formula."""
        if isinstance(response, Call) and response.function == self.function:
            return response.operands
        return (response,)

    def survey(self, columns: Sequence[Column], table: Table, mass: Array, classes: Classes, counted: bool) -> Outcomes:
        """Check and sum some rows' outcomes. `classes` are known for new rows; `counted` if rows have counts."""
        column = columns[0]
        if column.kind in LABEL_KINDS:
            _refuse_words(column, mass)
        values = column.numbers()
        span = Span.of(values)
        if not np.isfinite([span.low, span.high]).all():
            table.refuse_infinite(values, f"The outcome {column.name!r}")
        return Outcomes(span, float(mass @ values))

    def classes(self, name: str, found: Outcomes, in_order: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> Classes:
        """From the survey of all the training rows. `in_order` sorts labels as the outcome's column does."""
        return None

    def values(self, columns: Sequence[Column], classes: Classes) -> Array:
        """The y that the loss sees: one number for each row, or a row of them."""
        if len(columns) == 1:
            return columns[0].numbers()
        return np.column_stack([column.numbers() for column in columns])

    def rows(self, block: Block, classes: Classes) -> Block:
        """The rows as the loss sees them."""
        return block


def _refuse_words(column: Column, mass: Array) -> None:
    labels = list(tally(column, mass))
    if not all(isinstance(label, str) for label in labels):
        return
    if len(labels) > 2 and np.mean([looks_numeric(label) for label in labels]) > 0.5:
        raise numbers_as_text(column.name, column.labels or (), factor=False)
    raise RiskfitError(
        f"The outcome {column.name!r} holds labels ({listing(labels, most=4)}), but this loss needs numbers. "
        f'Use loss="{"logistic" if len(labels) <= 2 else "multinomial"}".'
    )


class ManyClasses(Outcome):
    """A label for each row, which the loss sees as its class's code."""

    is_class = True

    def survey(self, columns: Sequence[Column], table: Table, mass: Array, classes: Classes, counted: bool) -> Outcomes:
        (column,) = columns
        if column.labels is not None:
            return Outcomes(tally=tally(column, mass, classes))
        found = super().survey(columns, table, mass, classes, counted)
        return found._replace(tally=self._tally_numbers(column, found, mass, classes, counted))

    def _tally_numbers(
        self, column: Column, found: Outcomes, mass: Array, classes: Classes, counted: bool
    ) -> dict[Any, float]:
        return tally(column, mass, classes)

    def classes(self, name: str, found: Outcomes, in_order: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> Classes:
        classes = in_order(present_labels(found.tally or {}))
        if len(classes) < 2:
            raise RiskfitError(
                f"The outcome {name!r} is {classes[0]!r} in every row used, so there is nothing to tell apart."
            )
        self._check_count(name, classes, found)
        return classes

    def _check_count(self, name: str, classes: tuple[Any, ...], found: Outcomes) -> None:
        if len(classes) > MOST_CLASSES:
            raise RiskfitError(f"The outcome {name!r} has {len(classes):,} classes, and the limit is {MOST_CLASSES}.")

    def values(self, columns: Sequence[Column], classes: Classes) -> Array:
        (column,) = columns
        if classes is None or (classes == (0, 1) and column.kind in ("number", "id", "boolean")):
            return column.numbers()
        codes, _, places = column.among(classes)
        return places[codes].astype(np.float64)


class TwoClasses(ManyClasses):
    """0 or 1 for each row. With counts, it may be the proportion of events."""

    is_binary = True

    def _tally_numbers(
        self, column: Column, found: Outcomes, mass: Array, classes: Classes, counted: bool
    ) -> dict[Any, float]:
        values = column.numbers()
        if _are_shares(found) and (counted or not (values * (1 - values)).any()):
            return {0: float(mass @ (1 - values)), 1: found.total}
        return tally(column, mass, classes)

    def _check_count(self, name: str, classes: tuple[Any, ...], found: Outcomes) -> None:
        if len(classes) == 2:
            return
        remedy = 'For more, use loss="multinomial".'
        if _are_shares(found):
            remedy = "For proportions, give the numbers of trials as counts."
        raise RiskfitError(f"The outcome {name!r} must take two values, but takes {listing(classes, most=5)}. {remedy}")

    def rows(self, block: Block, classes: Classes) -> Block:
        """A proportion of a count becomes two rows: so many events, and so many others."""
        if block.count is None or classes != (0, 1):
            return block
        events = block.count * block.y
        events = np.where(np.abs(events - np.rint(events)) < WHOLE * block.count, np.rint(events), events)
        counts = np.column_stack([block.count - events, events]).ravel()
        kept = np.flatnonzero(counts)
        return replace(block.rows(kept // 2), y=kept % 2 * 1.0, count=counts[kept])


def _are_shares(found: Outcomes) -> bool:
    return found.span is not None and found.span.low >= 0 and found.span.high <= 1
