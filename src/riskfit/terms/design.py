"""A design turns rows into a matrix. Knots, levels and scales are learnt once, and then frozen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.columns import LABEL_KINDS, Column
from riskfit.data.matrix import Matrix, dense_block_rows
from riskfit.data.quantiles import Summer
from riskfit.data.summing import Span
from riskfit.data.table import Source, Table
from riskfit.errors import Diagnostic, RiskfitError, listing, unknown
from riskfit.expressions import Name, Node, Number, Operation
from riskfit.expressions.evaluation import OPERATORS
from riskfit.expressions.tree import COMPARISONS
from riskfit.linalg import Array

MOST_COLUMNS = 10_000  # a dense Hessian then takes 800 MB
# Values within this share of their size, some 45 units in the last place, differ by what arithmetic does to a constant.
ROUNDING = 1e-14


def is_constant(low: Any, high: Any) -> Any:
    """Whether values in this range vary by rounding at most."""
    return high - low <= ROUNDING * np.maximum(np.abs(low), np.abs(high))


class FactorCoding(NamedTuple):
    """How one factor enters a group of columns."""

    name: str
    shares: Array  # each level's share of the training rows, with weights and counts
    reduced: bool  # the first level is the baseline, and has no column

    @property
    def width(self) -> int:
        return len(self.shares) - self.reduced


class NumberCoding(NamedTuple):
    name: str
    width: int


@dataclass(frozen=True)
class ColumnGroup:
    """Adjacent columns that are every product of some parts, the first varying fastest. The intercept has none."""

    term: str
    start: int
    stop: int
    parts: tuple[FactorCoding | NumberCoding, ...]
    penalty: Array | None = None  # its terms' own, at a strength of 1: a matrix, or its diagonal

    @property
    def has_factor(self) -> bool:
        return any(isinstance(part, FactorCoding) for part in self.parts)


class CellTerm(NamedTuple):
    """A term made of factors alone. Each combination of its levels is a cell."""

    term: str
    factors: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    full: bool  # it keeps a column for every cell, as a penalty on it needs

    @property
    def size(self) -> int:
        return int(np.prod([len(levels) for levels in self.levels]))

    def label(self, cell: int) -> str:
        places = np.unravel_index(cell, [len(levels) for levels in self.levels], order="F")
        return ":".join(f"{name}[{own[at]}]" for name, own, at in zip(self.factors, self.levels, places, strict=True))


class Encoded(NamedTuple):
    X: Matrix
    offset: Array | None = None
    cells: Array | None = None


class Training(Protocol):
    """The rows that a design learns from."""

    @property
    def source(self) -> Source: ...

    @property
    def design(self) -> Design: ...

    @property
    def roles(self) -> Mapping[str, str]:
        """weights, counts, offset, time, cluster and cluster2 -> a column."""

    def summer(self, tree: Node) -> Summer:
        """For sums of a function of an expression's values and the rows' counts."""

    def in_order(self, tree: Node, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        """Some labels of an expression, in the order that its column declares, or else sorted."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Design(ABC):
    kind: ClassVar[str]

    description: str  # the formula as written, or the arrays' shape
    response: Node
    intercept: bool
    numeric: tuple[str, ...]  # the inputs that are read as numbers...
    labelled: tuple[str, ...] = ()  # ...and as labels
    dates: tuple[str, ...] = ()
    offsets: tuple[Node, ...] = ()
    sparse: bool = False  # factors are kept as codes
    classes: tuple[Any, ...] | None = None  # the outcome's labels in the order of their codes; an event is last
    fills: Mapping[str, Any] = field(default_factory=dict)  # what stands in for a missing input
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of the labels that are compared by size
    seen: Span | None = None  # of the numeric inputs, in training

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """One for each column."""

    @property
    def groups(self) -> tuple[ColumnGroup, ...]:
        first = [ColumnGroup("Intercept", 0, 1, ())] if self.intercept else []
        rest = list(enumerate(self.names))[len(first) :]
        return (*first, *(ColumnGroup(name, at, at + 1, (NumberCoding(name, 1),)) for at, name in rest))

    @property
    def cell_terms(self) -> tuple[CellTerm, ...]:
        """Those that are coded in full come last."""
        return ()

    @property
    def predictors(self) -> tuple[str, ...]:
        """The inputs, but for those that are only offsets."""
        return (*self.numeric, *self.labelled)

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (*self.numeric, *self.labelled)

    @cached_property
    def numeric_places(self) -> dict[str, int]:
        """Where each numeric input is in `seen`."""
        return {name: at for at, name in enumerate(self.numeric)}

    @property
    def keeps_every_level(self) -> bool:
        """Whether some factor has a column for every level, as a penalty on it needs."""
        return False

    @property
    def trees(self) -> tuple[Node, ...]:
        """The expressions that are evaluated on the rows."""
        return (self.response, *self.offsets)

    @abstractmethod
    def encode(self, table: Table, *, unseen: str = "error", cells: bool = False) -> Encoded:
        """The design matrix of rows that lack no input."""

    def block_rows(self, table: Table) -> int:
        return dense_block_rows(len(self.names))

    def ranges(self) -> Span:
        """Bounds on each column in training."""
        assert self.seen is not None
        ones = np.ones(int(self.intercept))
        return Span(np.concatenate([ones, self.seen.low]), np.concatenate([ones, self.seen.high]))

    def survey(self, table: Table, mass: Array) -> Any:
        """What `learn` needs summed over the rows used."""
        return None

    def learn(self, rows: Training, survey: Any) -> tuple[Self, list[Diagnostic]]:
        return self, []

    def own_json(self) -> dict[str, Any]:
        """The fields that a subclass adds, as plain data."""
        return {}

    @classmethod
    def own_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """The inverse of `own_json`."""
        return {}

    @property
    def outcome_name(self) -> str:
        if isinstance(self.response, Name):
            return self.response.name.replace("(y)", "y")
        return expressions.render(self.response)

    def numbers(self, table: Table, name: str) -> Array:
        column = table[name]
        if name in self.dates and column.kind in LABEL_KINDS:
            days = pd.to_datetime(pd.Series(column.labels), format="ISO8601", errors="coerce", utc=True)
            if not days.isna().any():
                since = (days - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
                return np.append(since, np.nan)[column.values]
        values = column.numbers()
        return np.where(np.isnan(values), self.fills[name], values) if name in self.fills else values

    def labels(self, table: Table, name: str) -> Column:
        column = table[name]
        if name not in self.fills:
            return column
        codes, labels = column.coded()
        if self.fills[name] not in labels:
            labels = (*labels, self.fills[name])
        return replace(column, values=np.where(codes < 0, labels.index(self.fills[name]), codes), labels=labels)

    def spans(self, table: Table) -> Span:
        """Of the numeric inputs; not finite where any value is not."""
        spans = [Span.of(self.numbers(table, name)) for name in self.numeric]
        return Span(np.array([span.low for span in spans]), np.array([span.high for span in spans]))

    def gaps(self, table: Table, name: str) -> Array:
        """Which rows lack this input."""
        if name in self.labelled:
            return self.labels(table, name).missing()
        return np.isnan(self.numbers(table, name)) if name in self.numeric else table[name].missing()

    def evaluate(self, tree: Node, table: Table) -> Array:
        """An expression's value for each row; raises where it has none."""
        if isinstance(tree, Name):
            return self.numbers(table, tree.name)

        def as_held(node: Node) -> Node:
            match node:
                case Operation(operator, (Name(name), Number(value))) if operator in COMPARISONS:
                    return Operation(operator, (Name(name), Number(table[name].rounded(value))))
                case Operation(operator, (Number(value), Name(name))) if operator in COMPARISONS:
                    return Operation(operator, (Number(table[name].rounded(value)), Name(name)))
            return node

        values = expressions.evaluate(
            expressions.rewrite(tree, as_held), _Inputs(self, table), compare_text=partial(self._compare, table)
        )
        values = np.broadcast_to(values, len(table))
        if not np.isfinite(values).all():
            rows = table.name_rows(table.positions[~np.isfinite(values)])
            raise RiskfitError(
                f"{expressions.render(tree)} is not a finite number in row {listing(rows)}. "
                "Correct or drop those rows, or use a transformation that allows their values."
            )
        return values

    def _compare(self, table: Table, name: str, operator: str, text: str) -> Array:
        column = self.labels(table, name)
        if name in self.orders and operator not in ("==", "!="):
            order = self.orders[name]
            codes, labels, ranks = column.among(order)
            strange = codes[ranks[codes] < 0]
            if strange.size:
                raise RiskfitError(f"{name} is {labels[strange[0]]!r}, which has no place in {listing(order)}.")
            return OPERATORS[operator](ranks[codes], order.index(text))
        if column.kind == "date":
            return OPERATORS[operator](column.numbers(), _day(text))
        codes, labels = column.coded()
        if column.is_parsed and text not in map(str, labels):
            codes, labels = column.as_spelt()
        return OPERATORS[operator](np.array([*map(str, labels), ""]), text)[codes]

    def term_columns(self, term: str | int) -> list[int]:
        """The positions of a term's columns, or of one column; raises for an unknown name."""
        if isinstance(term, int):
            if not 0 <= term < len(self.names) - self.intercept:
                raise RiskfitError(
                    f"There is no column {term}: they run from 0 to {len(self.names) - self.intercept - 1}."
                )
            return [term + self.intercept]
        found = [at for group in self.groups if same_term(group.term, term) for at in range(group.start, group.stop)]
        found = found or [at for at, name in enumerate(self.names) if name == term]
        if not found:
            raise unknown("term", term, dict.fromkeys(group.term for group in self.groups))
        return found


def same_term(one: str, other: object) -> bool:
    """Spaces, backticks and the order of an interaction do not matter."""
    parts = [sorted("".join(str(text).split()).replace("`", "").split(":")) for text in (one, other)]
    return parts[0] == parts[1]


def _day(text: str) -> float:
    day = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if pd.isna(day):
        raise RiskfitError(f"{text!r} is compared with a date. Write it as '2024-12-31'.")
    return float((day - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))


class _Inputs(dict[str, Array]):
    """A table's columns as numbers, converted when an expression first asks."""

    def __init__(self, design: Design, table: Table) -> None:
        self.design, self.table = design, table

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Array:
        if name in self.design.labelled:
            return self.design.labels(self.table, name).numbers()
        return self.design.numbers(self.table, name)
