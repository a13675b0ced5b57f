"""Predictors that come as one NumPy or SciPy sparse array."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.frames import table_of
from riskfit.data.matrix import DenseMatrix, Matrix, Rows, dense_block_rows
from riskfit.data.pairing import beside, index_of
from riskfit.data.sparse import SparseMatrix
from riskfit.data.summing import Span
from riskfit.data.table import Headings, MemorySource, Table
from riskfit.errors import RiskfitError
from riskfit.expressions import Name
from riskfit.linalg import Array
from riskfit.terms.design import Design, Encoded


def array_source(X: Any, y: Any = None, *, width: int | None = None) -> MemorySource:
    """A table of the outcome, with the predictors beside it."""
    array: Any = SparseMatrix.from_csr(X) if hasattr(X, "tocsr") else _dense(X, width)
    if width is not None and array.shape[1] != width:
        raise RiskfitError(f"X has {array.shape[1]:,} columns, but the model was fitted on {width:,}.")
    table = replace(table_of({}), n_rows=array.shape[0], array=array, paired=index_of(X))
    return MemorySource(table if y is None else replace(beside(table, "y", y, "y"), headings=Headings(["y"])))


def _dense(X: Any, width: int | None) -> Array:
    try:
        array = np.ma.filled(X.astype(np.float64), np.nan) if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"it holds {array.dtype}")
        array = array.astype(np.float64) if array.dtype.kind == "O" else array
    except (TypeError, ValueError) as error:
        raise RiskfitError(f"X must be an array of real numbers ({error}). For labels, use a data frame.") from None
    if array.ndim == 1:
        return array[:, None] if width in (None, 1) else array[None, :]
    if array.ndim != 2:
        raise RiskfitError(f"X must have rows and columns, but its shape is {array.shape}.")
    return array


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayDesign(Design):
    kind = "arrays"

    @staticmethod
    def of(width: int, *, intercept: bool) -> ArrayDesign:
        return ArrayDesign(
            description=f"y on {width:,} column{'' if width == 1 else 's'}",
            response=Name("y"),
            intercept=intercept,
            numeric=tuple(f"x{at}" for at in range(width)),
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return ("Intercept", *self.numeric) if self.intercept else self.numeric

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ()

    def _matrix(self, table: Table, intercept: bool) -> Matrix:
        rows: Rows = slice(table.start, table.start + len(table)) if table.chosen is None else table.chosen
        fills = np.array(list(self.fills.values()))
        if isinstance(table.array, SparseMatrix):
            part = table.array.rows(rows)
            if self.fills and part.values is not None:
                part = replace(part, values=np.where(np.isnan(part.values), fills[part.indices], part.values))
            numbers = DenseMatrix(part.numbers.values, intercept)
            return replace(part, numbers=numbers, dense_at=np.arange(int(intercept)), width=part.width + intercept)
        values = DenseMatrix(table.array).rows(rows).values.astype(np.float64, copy=False)
        if values.itemsize not in values.strides:  # BLAS needs neighbours along one axis
            values = np.ascontiguousarray(values)
        return DenseMatrix(np.where(np.isnan(values), fills, values) if self.fills else values, intercept)

    def encode(self, table: Table, *, unseen: str = "error", cells: bool = False) -> Encoded:
        return Encoded(self._matrix(table, self.intercept))

    def block_rows(self, table: Table) -> int:
        return table.array.block_rows if isinstance(table.array, SparseMatrix) else dense_block_rows(len(self.names))

    def numbers(self, table: Table, name: str) -> Array:
        return self._matrix(table, False).columns(np.array([int(name[1:])])).dense()[:, 0]

    def spans(self, table: Table) -> Span:
        return Span(*self._matrix(table, False).ranges())
