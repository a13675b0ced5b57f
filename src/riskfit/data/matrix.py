"""A design matrix is whatever can give Xv, X'v, X'DX and each row's quadratic form."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from riskfit.linalg import Array, Root

Rows = slice | Array

# A block of this many cells stays in cache, and is long enough that NumPy's overhead per call does not count.
BLOCK_CELLS = 400_000
FEWEST_BLOCK_ROWS = 2048  # each block adds a width × width matrix to a sum, so wide ones cannot be short
MOST_BLOCK_ROWS = 32_768  # each block also has vectors with a value for each row, however narrow it is
FEWEST_SCRATCH_CELLS = 10_000  # a smaller temporary is cheap to allocate afresh

# A triangular root is multiplied in strips of columns. More strips skip more zeros, in smaller and slower products.
STRIP_COLUMNS = 100
MOST_STRIPS = 4

# NumPy pays for each row of a reduction, so rows narrower than this are laid side by side, this many at a time.
FOLDED_BELOW_WIDTH = 256
FOLDED_ROWS = 32

_local = threading.local()


def dense_block_rows(width: int) -> int:
    """Rows per block. Wide blocks are kept long, because each one adds a width × width matrix to a sum."""
    return int(np.clip(BLOCK_CELLS // max(width, 1), FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS))


class Matrix(ABC):
    """Some rows of a design, in the order of the coefficients."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def rows(self, rows: Rows) -> Matrix: ...

    @abstractmethod
    def columns(self, columns: Array) -> Matrix:
        """The columns at these increasing positions."""

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def dot(self, theta: Array) -> Array:
        """Xθ, for a vector or for a matrix of column vectors."""

    @abstractmethod
    def tdot(self, values: Array) -> Array:
        """X'v, for a vector or for a matrix of column vectors."""

    @abstractmethod
    def gram(self, weights: Array | None = None) -> Array:
        """X' diag(weights) X."""

    @abstractmethod
    def squares(self, weights: Array) -> Array:
        """The diagonal of `gram`."""

    @abstractmethod
    def quad(self, inverse: Root) -> Array:
        """x'H⁻¹x for each row x."""

    @abstractmethod
    def ranges(self) -> tuple[Array, Array]:
        """Each column's least and greatest value; not finite where any value is not."""

    @abstractmethod
    def rescaled(self, shift: Array, scale: Array) -> Matrix:
        """(X − shift) / scale. The shift is 0 for the intercept, and for columns that are stored sparsely."""

    @classmethod
    @abstractmethod
    def stack(cls, parts: Sequence[Matrix]) -> Matrix:
        """One matrix with the rows of all the parts."""


@dataclass(frozen=True)
class DenseMatrix(Matrix):
    """Float64 values in any memory order. The intercept's column of ones comes first, and is never stored."""

    values: Array
    intercept: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1] + self.intercept

    def rows(self, rows: Rows) -> DenseMatrix:
        if not isinstance(rows, slice) and rows.dtype != bool and self.values.flags.c_contiguous:
            return DenseMatrix(self.values.take(rows, axis=0), self.intercept)  # quicker than indexing
        return DenseMatrix(self.values[rows], self.intercept)

    def columns(self, columns: Array) -> DenseMatrix:
        intercept = bool(self.intercept and len(columns) and columns[0] == 0)
        return DenseMatrix(_take_columns(self.values, columns[int(intercept) :] - self.intercept), intercept)

    def dense(self) -> Array:
        return np.column_stack([np.ones(len(self.values)), self.values]) if self.intercept else self.values

    def dot(self, theta: Array) -> Array:
        if not self.intercept:
            return self.values @ theta
        if not theta[1:].any():
            return np.full((len(self.values), *theta.shape[1:]), theta[0])
        product = self.values @ theta[1:]
        product += theta[0]
        return product

    def tdot(self, values: Array) -> Array:
        product = self.values.T @ values
        return np.concatenate([values.sum(axis=0, keepdims=True), product]) if self.intercept else product

    def gram(self, weights: Array | None = None) -> Array:
        if weights is None:
            root = np.ones(len(self.values))
            scaled = self.values
        elif len(weights) and weights[0] == weights[-1] and not np.ptp(weights):  # as under squared loss
            return self.gram() * weights[0]
        elif weights.min(initial=0.0) >= 0:
            root = np.sqrt(weights)
            by_column = self.values.strides[0] == 8  # the bytes of one float64
            scaled = np.multiply(self.values, root[:, None], out=_scratch(self.values.shape, by_column))
        else:
            return self.tdot(self.dense() * weights[:, None])
        inner = scaled.T @ scaled
        if not self.intercept:
            return inner
        gram = np.empty((len(inner) + 1, len(inner) + 1))
        gram[0, 0] = root @ root
        gram[0, 1:] = gram[1:, 0] = root @ scaled
        gram[1:, 1:] = inner
        return gram

    def squares(self, weights: Array) -> Array:
        return DenseMatrix(self.values * self.values, self.intercept).tdot(weights)

    def quad(self, inverse: Root) -> Array:
        first = int(self.intercept)
        root = inverse.root
        if self.intercept:
            # |Xr + c|² = |Xr|² + 2 X(rc) + |c|², which spares adding the intercept's row to every row of Xr.
            forms = self.values @ (2 * root[1:] @ root[0]) + root[0] @ root[0]
        else:
            forms = np.zeros(len(self.values))
        strips = min(1 + root.shape[1] // STRIP_COLUMNS, MOST_STRIPS) if inverse.triangular else 1
        for start, stop in pairwise(root.shape[1] * at // strips for at in range(strips + 1)):
            depth = stop if inverse.triangular else len(root)
            whitened = _scratch((len(forms), stop - start), False)
            np.matmul(self.values[:, : depth - first], root[first:depth, start:stop], out=whitened)
            forms += np.vecdot(whitened, whitened)
        return np.maximum(forms, 0.0, out=forms)

    def ranges(self) -> tuple[Array, Array]:
        ones = np.ones(int(self.intercept))
        low, high = _reduce(np.minimum, self.values, np.inf), _reduce(np.maximum, self.values, -np.inf)
        return np.concatenate([ones, low]), np.concatenate([ones, high])

    def rescaled(self, shift: Array, scale: Array) -> DenseMatrix:
        first = int(self.intercept)
        values = self.values - shift[first:]
        if (scale != 1).any():
            values /= scale[first:]
        return DenseMatrix(values, self.intercept)

    @classmethod
    def stack(cls, parts: Sequence[Matrix]) -> DenseMatrix:
        dense = [part for part in parts if isinstance(part, DenseMatrix)]
        return DenseMatrix(np.concatenate([part.values for part in dense]), dense[0].intercept)


def _scratch(shape: tuple[int, ...], by_column: bool) -> Array:
    """This thread's room for one block's temporary.

    Fresh memory must be paged in, which Dask's workers do each time.
    """
    size = shape[0] * shape[1]
    if size > 2 * BLOCK_CELLS or size < FEWEST_SCRATCH_CELLS:
        return np.empty(shape, order="F" if by_column else "C")
    if not hasattr(_local, "room"):
        _local.room = np.empty(2 * BLOCK_CELLS)
    return _local.room[:size].reshape(shape, order="F" if by_column else "C")


def _take_columns(values: Array, columns: Array) -> Array:
    return values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]


def _reduce(function: np.ufunc, values: Array, initial: float) -> Array:
    """Reduce down the columns. Short rows are first laid side by side, since NumPy pays for each row."""
    n_rows, width = values.shape
    folded = n_rows - n_rows % FOLDED_ROWS
    if values.flags.c_contiguous and folded and 0 < width < FOLDED_BELOW_WIDTH:
        head = function.reduce(values[:folded].reshape(-1, FOLDED_ROWS * width), axis=0).reshape(FOLDED_ROWS, width)
        values = np.concatenate([head, values[folded:]])
    return function.reduce(values, axis=0, initial=initial)
