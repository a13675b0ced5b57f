"""Models that read raw columns: a nonlinear expression in named parameters, or a JAX function's row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from riskfit import expressions
from riskfit.data.matrix import DenseMatrix
from riskfit.data.table import Table
from riskfit.errors import RiskfitError, number
from riskfit.expressions import Node
from riskfit.expressions.derivatives import stabilised
from riskfit.expressions.evaluation import check
from riskfit.terms.design import Design, Encoded
from riskfit.terms.grammar import split

MOST_PARAMETERS = 100


@dataclass(frozen=True)
class Nonlinear:
    """What `rf.nonlinear` returns: a formula whose right side is arithmetic, and its parameters' starts."""

    formula: str
    start: Mapping[str, float]

    def plan(self, head: Table) -> ColumnsDesign:
        response, parser = split(self.formula, (*head.names, *self.start))
        curve = check(parser.shallow(parser.expression()))
        parser.expect("")
        names = expressions.names(curve)
        for name in self.start:
            if name not in names:
                raise RiskfitError(f"The parameter {name!r} does not appear in {self.formula!r}.")
        inputs = tuple(name for name in names if name not in self.start)
        for name in inputs:
            try:
                head.headings.resolve(name)
            except RiskfitError as error:
                raise RiskfitError(f"{error} If it is a parameter, give its start, as in {name}=1.") from None
        return ColumnsDesign(
            description=self.formula,
            response=check(response),
            intercept=False,
            numeric=inputs,
            parameters=tuple(self.start),
            start=tuple(self.start.values()),
            curve=curve,
        )


def nonlinear(formula: str, /, **start: float) -> Nonlinear:
    """A model such as "rate ~ vmax * conc / (k + conc)", with a starting value for each parameter."""
    if not isinstance(formula, str) or not 0 < len(start) <= MOST_PARAMETERS:
        raise RiskfitError(
            f"nonlinear takes a formula and starts for 1 to {MOST_PARAMETERS} parameters: "
            '("y ~ a * exp(b * x)", a=1, b=0).'
        )
    return Nonlinear(formula, {name: number(f"The start of {name}", value, -np.inf) for name, value in start.items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnsDesign(Design):
    """Its matrix holds the inputs as they are. Its names are the parameters'."""

    kind = "columns"

    parameters: tuple[str, ...]
    start: tuple[float, ...]
    curve: Node | None = None  # None for a JAX function

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @cached_property
    def stable_curve(self) -> Node:
        assert self.curve is not None
        return expressions.rewrite(self.curve, stabilised)

    def encode(self, table: Table, *, unseen: str = "error", cells: bool = False) -> Encoded:
        columns = [self.numbers(table, name) for name in self.numeric]
        return Encoded(DenseMatrix(np.reshape(columns, (len(columns), len(table))).T))

    def block_rows(self, table: Table) -> int:
        return int(np.clip(2**20 // len(self.parameters) ** 2, 128, 32768))

    def own_json(self) -> dict[str, Any]:
        curve = None if self.curve is None else expressions.render(self.curve, exact=True)
        return {"parameters": self.parameters, "start": self.start, "curve": curve}

    @classmethod
    def own_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        curve = None if saved["curve"] is None else expressions.parse(saved["curve"])
        return {"parameters": tuple(map(str, saved["parameters"])), "start": tuple(saved["start"]), "curve": curve}
