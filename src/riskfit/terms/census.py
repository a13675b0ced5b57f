"""The one reading of the rows that checks them and counts them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.columns import LABEL_KINDS, Column
from riskfit.data.labels import looks_numeric, numeral_value
from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.errors import RiskfitError, listing
from riskfit.linalg import Array
from riskfit.terms.design import MOST_COLUMNS
from riskfit.terms.rows import UsedRows, refuse_rows


class Outcomes(NamedTuple):
    span: Span | None = None
    total: float = 0.0
    tally: dict[Any, float] | None = None


class Census(NamedTuple):
    """Sums over the rows. Masses are not yet scaled to a mean weight of 1."""

    n_given: int
    gaps: dict[str, int]  # how many rows lack each input
    first_dropped: dict[str, Span]  # the positions of the first and last of them
    n_rows: int = 0  # rows used
    n: float = 0.0  # rows used, with counts
    mass: float = 0.0
    spans: Span | None = None
    outcomes: Outcomes | None = None
    survey: Any = None


def take_census(rows: UsedRows, outcome: str, *, learning: bool) -> Census:
    design = rows.design

    def count(table: Table) -> Census:
        spans = design.spans(table)
        unfinished = [design.numeric[at] for at in np.flatnonzero(np.isnan(spans.low))]
        places, gaps = rows.screen(table, (*unfinished, *design.labelled, *rows.others))
        lacking = {name: int(gap.sum()) for name, gap in gaps.items()}
        where = {name: Span.of(table.positions[gap] * 1.0) for name, gap in gaps.items()}
        used = table if places is None else table.rows(places)
        if not len(used):
            return Census(len(table), lacking, where)
        spans = spans if places is None else design.spans(used)
        for at in np.flatnonzero(np.isinf(spans.low) | np.isinf(spans.high)):
            _refuse_infinite(used, design.numbers(used, design.numeric[at]), f"Column {design.numeric[at]!r}")
        _check_roles(rows, used)
        counts, mass = rows.counts(used), rows.masses(used)
        outcomes = _outcomes(rows, used, mass, outcome) if outcome else None
        survey = design.survey(used, mass) if learning else None
        return Census(len(table), lacking, where, len(used), counts.sum(), mass.sum(), spans, outcomes, survey)

    try:
        census = rows.source.sum(count, rows.columns) or Census(0, {}, {})
    except TooManyLevels as error:
        labels = rows.source.head[error.name].labels or () if error.name in rows.source.head else ()
        if 0 < len(_stray_words(labels)) < len(labels) / 10:
            raise numbers_as_text(error.name, labels, factor=False) from None
        raise
    # In the inputs' order, whichever part of the rows showed each gap first.
    return census._replace(
        gaps={name: census.gaps[name] for name in (*design.numeric, *rows.columns) if name in census.gaps}
    )


def _refuse_infinite(table: Table, values: Array, what: str) -> None:
    refuse_rows(table, np.isinf(values), values, what, "Correct it, or mark it as missing.")


def _check_roles(rows: UsedRows, table: Table) -> None:
    for role in ("weights", "counts", "offset"):
        if (values := rows.role(table, role)) is None:
            continue
        what = f"The {role.removesuffix('s')}" + (f" {name!r}" if (name := rows.roles[role]) != f"({role})" else "")
        _refuse_infinite(table, values, what)
        if role != "offset":
            refuse_rows(table, values < 0, values, what, f"{role.capitalize()} cannot be negative.")
        if role == "counts":
            fractional = (np.abs(values - np.rint(values)) > 1e-9) | (values > 2**53)
            refuse_rows(table, fractional, values, what, "Counts are whole numbers; for others, use weights.")


def _outcomes(rows: UsedRows, table: Table, mass: Array, kind: str) -> Outcomes:
    column, has_counts, known = rows.outcome(table), "counts" in rows.roles, rows.design.classes
    if column.kind in LABEL_KINDS and kind == "number":
        labels = list(tally(column, mass))
        if all(isinstance(label, str) for label in labels):
            if len(labels) > 2 and np.mean([*map(looks_numeric, labels)]) > 0.5:
                raise numbers_as_text(column.name, column.labels or (), factor=False)
            raise RiskfitError(
                f"The outcome {column.name!r} holds labels ({listing(labels, most=4)}), but this loss needs numbers. "
                f'Use loss="{"logistic" if len(labels) <= 2 else "multinomial"}".'
            )
    if kind != "number" and column.labels is not None:
        return Outcomes(tally=tally(column, mass, known))
    values = column.numbers()
    span, total = Span.of(values), float(mass @ values)
    if not np.isfinite([span.low, span.high]).all():
        _refuse_infinite(table, values, f"The outcome {column.name!r}")
    if kind == "number":
        return Outcomes(span, total)
    if kind == "binary" and span.low >= 0 and span.high <= 1 and (has_counts or not (values * (1 - values)).any()):
        return Outcomes(span, total, {0: float(mass @ (1 - values)), 1: total})
    return Outcomes(span, total, tally(column, mass, known))


def tally(column: Column, mass: Array, known: tuple[Any, ...] | None = None) -> dict[Any, float]:
    """The mass of each label that occurs, spelt if it can be as the `known` ones are."""
    codes, labels = column.coded() if known is None else column.among(known)[:2]
    totals = np.bincount(codes, mass, len(labels))
    present = np.flatnonzero(totals)
    if len(present) > MOST_COLUMNS:
        raise TooManyLevels(column.name)
    return {labels[at]: totals[at] for at in present}


def numbers_as_text(name: str, labels: Iterable[Any], *, factor: bool) -> RiskfitError:
    words = [repr(label) for label in _stray_words(labels)]
    held = (
        f"and also {listing(words)}. Correct that, or mark it as missing (--na)"
        if words
        else "as text. Convert it to numbers"
    )
    return RiskfitError(
        f"Column {name!r} holds numbers {held}{f'; or write C({name}) to use it as a factor' * factor}."
    )


class TooManyLevels(RiskfitError):
    """A factor is past the limit."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"{self.name!r} has more than {MOST_COLUMNS:,} distinct labels, which is the limit for a factor. "
            "If it is an ID, leave it out or use it as the cluster; otherwise pool its rare levels."
        )


def _stray_words(labels: Iterable[Any]) -> list[Any]:
    """Those that are not numbers; or else, among plain numbers, a few such as 0,5."""
    labels = list(labels)
    odd = [label for label in labels if numeral_value(label) is None]
    return [label for label in odd if not looks_numeric(label)] or (odd if len(odd) < len(labels) / 2 else [])


def present_labels(totals: dict[Any, float]) -> tuple[Any, ...]:
    return tuple(label for label, total in totals.items() if total > 0)
