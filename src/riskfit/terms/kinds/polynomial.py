"""Polynomials in one variable or several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import comb
from typing import Any, Self

import numpy as np

from riskfit.data.quantiles import Summer
from riskfit.data.summing import Span
from riskfit.errors import RiskfitError, whole
from riskfit.linalg import Array
from riskfit.terms.design import MOST_COLUMNS, Training, is_constant
from riskfit.terms.term import Basis


@dataclass(frozen=True, eq=False)
class Polynomial(Basis):
    """Products of orthonormal polynomials, from the recurrence b[k+1] p[k+1] = (x − a[k]) p[k] − b[k] p[k−1]."""

    degree: int = 1
    raw: bool = False
    exponents: Array = field(default_factory=lambda: np.empty(0))  # columns × variables
    centres: Array = field(default_factory=lambda: np.empty(0))  # variables × degree: a. Empty for raw powers
    norms: Array = field(default_factory=lambda: np.empty(0))  # variables × (degree + 1): b, after the constant's norm

    kind = "polynomial"
    functions = ("poly",)

    @staticmethod
    def settings(degree: Any = 1, raw: Any = False) -> dict[str, Any]:
        return {"degree": whole("The degree of poly", degree, 0, 50), "raw": bool(raw)}

    def learn(self, rows: Training, survey: Any) -> Self:
        degree, count = self.degree, len(self.trees)
        if comb(degree + count, degree) > MOST_COLUMNS:
            raise RiskfitError(f"{self.label} has more than {MOST_COLUMNS:,} columns. Lower the degree.")
        exponents: list[tuple[int, ...]] = [()]
        for _ in self.trees:
            exponents = [(*old, new) for new, old in product(range(degree + 1), exponents) if sum(old) + new <= degree]
        learnt = [] if self.raw else [_recurrence(rows.summer(tree), degree, self.label) for tree in self.trees]
        return replace(
            self,
            exponents=np.array(exponents[1:], float).reshape(-1, count),
            centres=np.array([centres for centres, _ in learnt]),
            norms=np.array([norms for _, norms in learnt]),
        )

    def columns(self, *values: Array) -> Array:
        result = np.ones((len(values[0]), len(self.exponents)), order="F")
        for at, x in enumerate(values):
            powers = self.exponents[:, at].astype(int)
            if self.centres.size:
                table = _orthonormal(x, self.centres[at], self.norms[at])
                table[0] = 1.0
                result *= table[powers].T
            else:
                result *= x[:, None] ** powers
        return result

    @property
    def suffixes(self) -> list[str]:
        return [".".join(f"{power:.0f}" for power in powers) for powers in self.exponents]


def _orthonormal(x: Array, centres: Sequence[float] | Array, norms: Sequence[float] | Array) -> Array:
    table = np.empty((len(norms), len(x)))
    table[0] = 1 / norms[0]
    for k in range(len(norms) - 1):
        table[k + 1] = ((x - centres[k]) * table[k] - (norms[k] * table[k - 1] if k else 0)) / norms[k + 1]
    return table


def _recurrence(summer: Summer, degree: int, label: str) -> tuple[list[float], list[float]]:
    span, n, total = summer(lambda x, counts: (Span.of(x), counts.sum(), counts @ x))
    centres, norms, width = [total / n], [np.sqrt(n)], (span.high - span.low) or 1.0

    def moments(x: Array, counts: Array) -> Array:
        squares = counts * np.square(_orthonormal(x, centres, [*norms, width])[-1])
        return np.array([squares.sum(), squares @ (x - centres[0])])

    for reached in range(degree):
        size, first = summer(moments)
        if not size > 1e-18 or is_constant(span.low, span.high):
            raise RiskfitError(
                f"{label} needs {degree + 1} distinct values, but there are {reached + 1}. Lower the degree."
            )
        norms.append(np.sqrt(size) * width)
        centres.append(centres[0] + first / size)
    return centres[:degree], norms
