"""A column of numbers, or an expression in some."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.expressions import Name
from riskfit.linalg import Array
from riskfit.terms.design import Design, Training
from riskfit.terms.scalars import is_learnt
from riskfit.terms.term import Term


@dataclass(frozen=True, eq=False)
class Numeric(Term):
    """One column, with one coefficient."""

    low: float = -1.0
    high: float = 1.0

    kind = "number"

    def _place_among_inputs(self, design: Design) -> int | None:
        """The census already has the range of a column that is used as it stands."""
        (tree,) = self.trees
        return design.numeric_places.get(tree.name) if isinstance(tree, Name) else None

    def survey(self, design: Design, table: Table, mass: Array) -> Span | None:
        if self._place_among_inputs(design) is not None or is_learnt(self.trees[0]):
            return None
        return Span.of(design.evaluate(self.trees[0], table))

    def learn(self, rows: Training, survey: Any) -> Self:
        place, seen = self._place_among_inputs(rows.design), rows.design.seen
        if place is not None and seen is not None:
            return replace(self, low=seen.low[place], high=seen.high[place])
        span = survey or rows.summer(self.trees[0])(lambda values, _: Span.of(values))
        return replace(self, low=span.low, high=span.high)

    def encode(self, design: Design, table: Table, unseen: str) -> Array:
        return design.evaluate(self.trees[0], table)[None]

    def column_names(self, reduced: bool) -> list[str]:
        return [self.label]

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high
