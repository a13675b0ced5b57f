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

# Each row has a matrix of second derivatives, so the work grows with the square of this.
MOST_PARAMETERS = 100

# The second derivatives in one block of rows. Small blocks spare memory, and large ones spare calls.
BLOCK_ENTRIES = 2**20
FEWEST_BLOCK_ROWS = 128
MOST_BLOCK_ROWS = 32768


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
    """A model whose prediction is any smooth expression in columns and named parameters.

    Parameters
    ----------
    formula : str
        Such as "rate ~ vmax * conc / (k + conc)". The right side is arithmetic, and not a list of terms.
    **start : float
        The starting value of each parameter, of which there may be 1 to 100. Every other name is a column.

    Returns
    -------
    Nonlinear
        A model for `rf.fit` or `rf.compare`. It needs a smooth loss with one output, and takes no penalty.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"conc": [1, 2, 4, 8, 16, 32], "rate": [3.4, 4.9, 6.8, 7.9, 9.0, 9.3]}
    >>> model = rf.nonlinear("rate ~ vmax * conc / (k + conc)", vmax=10, k=1)
    >>> rf.fit(model, data).coef.round(2).to_dict()
    {'vmax': 9.96, 'k': 1.97}
    """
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
        return int(np.clip(BLOCK_ENTRIES // len(self.parameters) ** 2, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS))

    def own_json(self) -> dict[str, Any]:
        curve = None if self.curve is None else expressions.render(self.curve, exact=True)
        return {"parameters": self.parameters, "start": self.start, "curve": curve}

    @classmethod
    def own_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        curve = None if saved["curve"] is None else expressions.parse(saved["curve"])
        return {"parameters": tuple(map(str, saved["parameters"])), "start": tuple(saved["start"]), "curve": curve}
