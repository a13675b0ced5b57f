"""The one reading of the rows that checks them and counts them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.data.tallies import TooManyLevels, numbers_as_text, stray_words
from riskfit.losses.outcomes import Outcomes
from riskfit.terms.rows import UsedRows

WHOLE = 1e-9  # a count this near to a whole number is that number, but for rounding
LARGEST_COUNT = 2**53  # beyond this a double skips whole numbers
LABELS_PER_STRAY_WORD = 10  # where words are rarer than this, the column was meant as numbers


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


def take_census(rows: UsedRows, *, learning: bool) -> Census:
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
            used.refuse_infinite(design.numbers(used, design.numeric[at]), f"Column {design.numeric[at]!r}")
        _check_roles(rows, used)
        counts, mass = rows.counts(used), rows.masses(used)
        outcomes = None
        if rows.outcome is not None:
            columns = rows.outcome_columns(used)
            outcomes = rows.outcome.survey(columns, used, mass, design.classes, "counts" in rows.roles)
        survey = design.survey(used, mass) if learning else None
        return Census(len(table), lacking, where, len(used), counts.sum(), mass.sum(), spans, outcomes, survey)

    try:
        census = rows.source.sum(count, rows.columns) or Census(0, {}, {})
    except TooManyLevels as error:
        if error.name not in rows.source.head:
            raise
        labels = rows.source.head[error.name].labels or ()
        if 0 < len(stray_words(labels)) < len(labels) / LABELS_PER_STRAY_WORD:
            raise numbers_as_text(error.name, labels, factor=False) from None
        raise
    # In the inputs' order, whichever part of the rows showed each gap first.
    return census._replace(
        gaps={name: census.gaps[name] for name in (*design.numeric, *rows.columns) if name in census.gaps}
    )


def _check_roles(rows: UsedRows, table: Table) -> None:
    for role in ("weights", "counts", "offset"):
        values = rows.role(table, role)
        if values is None:
            continue
        what = f"The {role.removesuffix('s')}"
        if rows.roles[role] != f"({role})":  # an array has no name to show
            what += f" {rows.roles[role]!r}"
        table.refuse_infinite(values, what)
        if role != "offset":
            table.refuse_rows(values < 0, values, what, f"{role.capitalize()} cannot be negative.")
        if role == "counts":
            fractional = (np.abs(values - np.rint(values)) > WHOLE) | (values > LARGEST_COUNT)
            table.refuse_rows(fractional, values, what, "Counts are whole numbers; for others, use weights.")
