"""What binding a model to data gives: a frozen design, the outcome's coding, and the rows to sum over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from riskfit.data.blocks import Dataset
from riskfit.errors import Diagnostic, unknown
from riskfit.linalg import Array

OutcomeKind = Literal["number", "binary", "classes"]


@dataclass(frozen=True)
class Request:
    """The keywords of `fit` that say how rows are read. Each per-row input is a column's name or an array."""

    outcome: OutcomeKind = "number"
    weights: Any = None
    counts: Any = None
    offset: Any = None
    cluster: Any = None  # or a list of two, for two-way clustering
    time: Any = None
    missing: str = "drop"
    intercept: bool = True
    penalised: bool = False  # a penalised factor keeps a column for every level...
    free: tuple[str, ...] = ()  # ...unless its term is named here


@dataclass(frozen=True)
class FactorCoding:
    """How one factor enters a group of columns."""

    name: str
    levels: tuple[str, ...]
    shares: Array  # each level's share of the training rows, with weights and counts
    reduced: bool  # the first level is the baseline, and has no column


@dataclass(frozen=True)
class ColumnGroup:
    """Adjacent columns that are every product of some parts. The first part varies fastest.

    A part is a factor, or the width of a numeric basis. The intercept is the group with no parts.
    """

    term: str
    start: int
    stop: int
    parts: tuple[FactorCoding | int, ...]
    roughness: Array | None = None  # the penalty matrix of a `smooth` term, at a strength of 1


@dataclass(frozen=True)
class Outcome:
    name: str
    labels: tuple[Any, ...] | None = None  # in the order of their codes, so a two-valued outcome's event is last


class Design(ABC):
    """Turns rows into a design matrix. All that it learnt from the training data is frozen."""

    description: str  # the formula as written, or the arrays' shape
    names: tuple[str, ...]  # one per coefficient
    groups: tuple[ColumnGroup, ...]
    intercept: bool  # the first column is the intercept
    outcome: Outcome

    def term_columns(self, term: str) -> list[int]:
        """The positions of a term's columns, or of one column; raises for an unknown name."""

        def plain(text: str) -> str:
            return "".join(text.split())

        found = [
            at for group in self.groups if plain(group.term) == plain(term) for at in range(group.start, group.stop)
        ]
        found = found or [at for at, name in enumerate(self.names) if name == term]
        if not found:
            raise unknown("term", term, dict.fromkeys(group.term for group in self.groups))
        return found

    @abstractmethod
    def encode(self, new: Any, *, unseen: str = "error", offset: Any = None) -> NewRows:
        """Encode rows to predict. Their blocks have y = NaN, and leave out rows that lack an input."""

    @abstractmethod
    def bind(self, data: Any, request: Request, *, unseen: str = "error") -> Bound:
        """Encode rows that have outcomes (held-out data, or the training data again) without learning anything."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Plain data, with a "kind" entry, from which `strategies.design_from_json` rebuilds this design."""


@dataclass(frozen=True)
class NewRows:
    data: Dataset
    n_rows: int
    labels: Any  # the pandas index of the input, or None
    diagnostics: tuple[Diagnostic, ...] = ()  # extrapolation


@dataclass(frozen=True)
class Census:
    """What is known of the rows after reading them once."""

    n_given: int  # rows in the user's data
    n_rows: int  # rows used
    n: float  # rows used, with counts; also the sum of the masses
    dropped: dict[str, int] = field(default_factory=dict)  # rows missing each input
    clusters: tuple[Sequence[Any], ...] = ()  # for each way of clustering, the label of each code
    ranges: tuple[Array, Array] | None = None  # `Matrix.ranges` of the rows used, if reading them gave it for free


@dataclass(frozen=True)
class Bound:
    """A design together with its rows."""

    design: Design
    data: Dataset
    request: Request
    census: Census
    name_rows: Callable[[Array], list[Any]]  # positions -> what the user calls those rows
    source: Any  # the `Source`, or the (X, y) pair, that the rows came from
    diagnostics: tuple[Diagnostic, ...] = ()
