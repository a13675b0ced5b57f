"""Binding a design to data: read the rows once, learn what the design needs, and give blocks to sum over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.blocks import Dataset
from riskfit.data.labels import digit_shapes, label_codes, sort_as_times, sorted_labels
from riskfit.data.pairing import beside
from riskfit.data.quantiles import summed_quantiles
from riskfit.data.sparse import SparseMatrix
from riskfit.data.summing import Span
from riskfit.data.table import Source, Table, in_memory
from riskfit.data.tallies import present_labels, tally
from riskfit.data.units import TimeBlocks, Units
from riskfit.errors import Diagnostic, RiskfitError, choice, counted, listing, unknown
from riskfit.linalg import Array
from riskfit.losses.outcomes import Outcome
from riskfit.terms.census import Census, take_census
from riskfit.terms.design import Design
from riskfit.terms.rows import Reader, UsedRows

FEWEST_CLUSTERS = 2  # one has no variance to show
FEWEST_TIMES = 10  # two for each of the fewest blocks of time
MOST_STREAMED_CLUSTERS = 1_000_000  # their labels are all held in memory
# Of the training range. New rows often fall just outside it, and a note for each would hide the ones that matter.
EXTRAPOLATION_MARGIN = 0.1


@dataclass(frozen=True)
class Request:
    """The keywords of `fit` that say how rows are read. Each per-row input is a column's name or an array."""

    outcome: Outcome | None = field(default_factory=Outcome)  # None for rows that are only to be predicted
    weights: Any = None
    counts: Any = None
    offset: Any = None
    cluster: Any = None  # or a list of two, for two-way clustering
    time: Any = None
    missing: str = "drop"
    cells: bool = False  # whether blocks need their factors' cells, to look for separation
    shared: tuple[str, ...] = ()

    def given(self) -> dict[str, Any]:
        roles = {role: getattr(self, role) for role in ("weights", "counts", "offset", "time", "cluster")}
        ways = self.cluster
        if isinstance(ways, pd.DataFrame):
            ways = [ways[name] for name in ways]
        elif isinstance(ways, np.ndarray) and ways.ndim == 2:
            ways = list(ways.T)
        if isinstance(ways, list | tuple) and ways and (len(ways) <= 2 or np.ndim(ways[0])):
            if len(ways) > 2:
                raise RiskfitError(f"cluster= takes one column or two, not {len(ways)}.")
            roles |= dict(zip(("cluster", "cluster2"), ways, strict=False))
        return {role: value for role, value in roles.items() if value is not None}


@dataclass(frozen=True)
class Bound:
    """A frozen design together with its rows."""

    rows: UsedRows
    data: Dataset
    request: Request
    census: Census
    units: dict[str, pd.Index] = field(default_factory=dict)  # the labels of the clusters or times, by code
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def has_offset(self) -> bool:
        return "offset" in self.rows.roles or bool(self.design.offsets)

    @property
    def is_sparse(self) -> bool:
        return self.design.sparse or isinstance(self.rows.source.head.array, SparseMatrix)

    def name_rows(self, positions: Sequence[int] | Array) -> list[Any]:
        return self.rows.source.head.name_rows(np.asarray(positions))

    def list_rows(self, positions: Sequence[int] | Array) -> str:
        distinct = np.unique(positions)
        return f"{'row' if len(distinct) == 1 else 'rows'} {listing(self.name_rows(distinct[:8]), total=len(distinct))}"


def bind(design: Design, source: Source, request: Request, *, learn: bool = True, unseen: str = "error") -> Bound:
    """With `learn=False`, a frozen design reads new rows."""
    missing = choice("way to treat missing values", request.missing, ["drop", "error", "impute"])
    source, roles = _with_roles(source, request)
    rows = UsedRows(source, design, roles, request.outcome, request.shared)
    source.head.expect(rows.columns)
    cleaned = dict.fromkeys(note for name in rows.columns for note in source.head[name].notes)
    notes: list[Diagnostic] = []
    if learn:
        design = replace(design, orders=_compared_orders(rows))
        rows = replace(rows, design=design)
    if learn and missing == "impute":
        fills, filled = _fills(rows)
        rows = replace(rows, design=replace(design, fills=fills))
        if filled:
            caution = "Intervals and p-values treat them as known, and so can mislead."
            notes.append(Diagnostic("imputed", f"Missing values were filled in: {listing(filled)}. {caution}"))
    census = take_census(rows, learning=learn)
    rows = replace(rows, gappy=tuple(census.gaps))
    notes += [Diagnostic("file", note) for note in (*source.notes, *cleaned)]
    if request.outcome:
        notes += _dropped(census, source.head, missing)
    if learn:
        classes = _classes(rows, census)
        rows = replace(rows, design=replace(rows.design, classes=classes, seen=census.spans))
        design, learnt = rows.design.learn(rows, census.survey)
        rows = replace(rows, design=design)
        notes += learnt
    else:
        _check_classes(design, census)
        notes += _extrapolation(design, census.spans)
    units: dict[str, pd.Index] = {role: _units(rows, role) for role in ("cluster", "cluster2", "time") if role in roles}
    mean_weight = census.mass / census.n if census.n else 1.0
    reader = Reader(rows, unseen, request.cells, mean_weight, units)
    return Bound(rows, reader.dataset(), request, census, units, tuple(notes))


def _with_roles(source: Source, request: Request) -> tuple[Source, dict[str, str]]:
    """Per-row inputs that came as arrays become columns."""
    roles = {}
    for role, value in request.given().items():
        roles[role] = value if isinstance(value, str) else f"({role})"
        if isinstance(value, str):
            continue
        source = in_memory(source, f"With data in files or Dask, {role}= must be the name of a column.")
        if role == "offset" and np.ndim(value) == 0:
            value = np.full(len(source.head), value)
        source = replace(source, head=beside(source.head, roles[role], value, f"{role.rstrip('2')}="))
    return source, roles


def _compared_orders(rows: UsedRows) -> dict[str, tuple[str, ...]]:
    """The declared order of each column of labels that is compared by size. Labels without one are refused."""
    orders = {}
    for name, value in (found for tree in rows.design.trees for found in expressions.size_comparisons(tree)):
        column = rows.source.head[name]
        if column.kind == "ordered" and isinstance(value, str):
            orders[name] = tuple(map(str, column.labels or ()))
            if value not in orders[name]:
                raise unknown(f"level of {name}:", value, orders[name])
        elif column.kind == "ordered" and column.labels != sorted_labels(column.labels or ()):
            raise RiskfitError(f'{name!r} has an order of its own. To compare by it, write the level as "{value:g}".')
        elif isinstance(value, str) and column.kind != "date" and not _sorts_with(rows, name, value):
            raise RiskfitError(
                f"{name!r} is compared by size with {value!r}, but its values have no declared order. Make it an "
                "ordered category, or name the labels with == and |. Write a number without quotation marks."
            )
    return orders


def _sorts_with(rows: UsedRows, name: str, text: str) -> bool:
    """Whether the alphabet puts this text and a column's labels in the order of time, as it does 2024Q1."""
    shapes = rows.source.sum(lambda table: dict.fromkeys(digit_shapes(table[name].coded()[1]), 1), [name])
    return sort_as_times(shapes or ()) and text[:4].isdigit()


def _fills(rows: UsedRows) -> tuple[dict[str, Any], list[str]]:
    """Each predictor's median or commonest level, over the rows that lack nothing that cannot be filled."""
    design = rows.design
    fixed = (*rows.others, *(name for name in design.columns_read if name not in design.predictors))
    fills, filled = {}, []
    usable = replace(rows, gappy=fixed)

    def fill(name: str) -> tuple[Any, int]:
        lacking = usable.sum(lambda table: int(design.gaps(table, name).sum()), (name,))
        present = replace(rows, gappy=(*fixed, name))
        if not present.sum(len, (name,)):
            raise RiskfitError(f"Column {name!r} has no values to impute from. Leave it out.")
        if name in design.numeric:
            return float(summed_quantiles(present.summer(expressions.Name(name)), [0.5])[0]), lacking
        totals = present.sum(lambda table: tally(table[name], rows.counts(table)), (name,))
        return max(rows.in_order(expressions.Name(name), present_labels(totals)), key=totals.get), lacking

    for name in (name for name in design.predictors if name not in fixed):
        fills[name], lacking = fill(name)
        shown = f"{fills[name]:.6g}" if isinstance(fills[name], float) else fills[name]
        if lacking:
            filled.append(f"{name} ({lacking:,} with {shown})")
    return fills, filled


def _dropped(census: Census, head: Table, missing: str) -> list[Diagnostic]:
    causes = listing((f"{name} ({count:,})" for name, count in census.gaps.items()), most=12)
    if census.gaps and missing == "error":
        name = min(census.gaps, key=lambda name: census.first_dropped[name].low)
        row = head.name_rows(np.array([census.first_dropped[name].low]))[0]
        raise RiskfitError(f'{name!r} is missing in row {row}. In all: {causes}. Use missing="drop".')
    if not census.n_rows:
        why = f"every row lacks a value. Missing: {causes}" if census.gaps else "every weight or count is 0"
        raise RiskfitError(f"There are no rows to use: {why if census.n_given else 'the data is empty'}.")
    lost = f"{census.n_given - census.n_rows:,} of {counted(census.n_given, 'row')} left out"
    if census.gaps:
        return [Diagnostic("dropped", f"{lost}. Missing: {causes}.")]
    return [Diagnostic("dropped", f"{lost}, for a weight or count of 0.")] if census.n_rows < census.n_given else []


def _classes(rows: UsedRows, census: Census) -> tuple[Any, ...] | None:
    if rows.outcome is None or census.outcomes is None:
        return None
    return rows.outcome.classes(rows.design.outcome_name, census.outcomes, partial(rows.in_order, rows.design.response))


def _check_classes(design: Design, census: Census) -> None:
    if design.classes is not None and census.outcomes is not None and census.outcomes.tally is not None:
        labels = present_labels(census.outcomes.tally)
        codes = label_codes(labels, design.classes)
        new = [label for label, code in zip(labels, codes, strict=True) if code < 0 and label not in design.classes]
        if new:
            raise RiskfitError(
                f"The outcome {design.outcome_name!r} holds {listing(new)}; "
                f"in training it held {listing(design.classes)}."
            )


def _extrapolation(design: Design, spans: Span | None) -> list[Diagnostic]:
    seen = design.seen
    if seen is None or spans is None:
        return []
    margin = EXTRAPOLATION_MARGIN * (seen.high - seen.low)
    below = spans.low < seen.low - margin
    above = spans.high > seen.high + margin
    beyond = []
    for at in np.flatnonzero(below | above):
        name = design.numeric[at]
        if name in design.predictors:
            farthest = spans.high[at] if above[at] else spans.low[at]
            beyond.append(f"{name} reaches {farthest:.6g} (trained on {seen.low[at]:.6g} to {seen.high[at]:.6g})")
    message = (
        f"Predicting outside the training data: {listing(beyond, most=4)}. The intervals assume the model holds there."
    )
    return [Diagnostic("extrapolation", message)] if beyond else []


@dataclass(frozen=True)
class _Labels:
    """Distinct labels, which merge by `+`."""

    index: pd.Index

    def __add__(self, other: _Labels) -> _Labels:
        if self.index.dtype == other.index.dtype != object:
            index = self.index.append(other.index).unique()
        else:  # pandas would join two types of long integers as floats
            index = pd.Index(pd.unique(np.concatenate([own.index.astype(object) for own in (self, other)])), object)
        if len(index) > MOST_STREAMED_CLUSTERS:
            raise RiskfitError(f"Data in files or Dask can have at most {MOST_STREAMED_CLUSTERS:,} clusters.")
        return _Labels(index)


def _units(rows: UsedRows, role: str) -> pd.Index:
    """The clusters' labels, sorted; or the times, in their order."""
    name, source = rows.roles[role], rows.source

    def present(table: Table) -> _Labels:
        codes, labels = table[name].distinct()
        return _Labels(labels[np.bincount(codes, minlength=len(labels)) > 0])

    labels = rows.summing(present, (name,))(lambda found: found).index
    if len(labels) < (FEWEST_TIMES if role == "time" else FEWEST_CLUSTERS):
        needs = f"at least {FEWEST_TIMES} distinct times" if role == "time" else "at least two clusters"
        raise RiskfitError(f"{role.rstrip('2')}= needs {needs}, but {name!r} has only {listing(labels)}.")
    column = source.head[name]
    if role != "time" or column.kind in ("number", "date", "duration"):
        return labels.sort_values() if labels.dtype != object else pd.Index(sorted_labels(labels), dtype=object)
    if column.kind != "ordered" and not column.sorts_by_size(labels):
        raise RiskfitError(
            f"The time {name!r} holds text such as {labels[0]!r}, whose order is unknown. "
            "Convert it to dates, numbers or an ordered category."
        )
    if column.kind == "ordered":
        ordered = column.in_order(labels)
    else:
        ordered = sorted_labels(labels, numerals=column.kind == "id")
    return pd.Index(ordered, dtype=labels.dtype)


def units_of(bound: Bound, lag: int | None) -> Units | None:
    """What leaves together, if the rows are not independent."""
    if "cluster" in bound.units:
        return Units(len(bound.units["cluster"]))
    return TimeBlocks.over(len(bound.units["time"]), lag) if "time" in bound.units else None
