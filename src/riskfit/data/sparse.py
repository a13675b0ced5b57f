"""A design whose factors are never spelt out as dummies: dense columns for BLAS, beside compressed sparse rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskfit.data.matrix import DenseMatrix, Matrix, Rows
from riskfit.errors import RiskfitError
from riskfit.linalg import Array, Root

# The most numbers that one block may store: 32 MB of them.
MOST_BLOCK_CELLS = 4_000_000
# Longer blocks have less overhead for each row. Shorter ones take less memory, and share out better among threads.
USUAL_BLOCK_ROWS = 32_768
FEWEST_BLOCK_ROWS = 2048
MOST_BLOCK_ROWS = 262_144


def sparse_block_rows(width: int, *, stored: float = 1.0) -> int:
    """Rows per block, given the numbers `stored` per row (dense columns and sparse entries).

    A sparse row costs little next to the width × width matrix that each block adds to a sum, so wide blocks are long.
    """
    wanted = max(width * width // 4, USUAL_BLOCK_ROWS)
    return int(max(min(wanted, MOST_BLOCK_CELLS / max(stored, 1.0), MOST_BLOCK_ROWS), FEWEST_BLOCK_ROWS))


@dataclass(frozen=True)
class Codes:
    """A group of columns in which each row has at most one entry, such as a factor or an interaction of factors."""

    codes: Array  # for each row, a place in `columns`; -1 for no entry
    columns: Array  # for each code, a position among the coefficients; -1 for none, as for a baseline level
    multiplier: Array | None = None  # each row's value, for a factor times a number; otherwise 1


@dataclass(frozen=True)
class SparseMatrix(Matrix):
    """Dense and sparse columns, in any order after the intercept. Build one with `from_codes` or `from_csr`."""

    numbers: DenseMatrix  # the intercept and the dense columns
    dense_at: Array  # their increasing positions among the coefficients
    starts: Array  # uint64, from 0: where each row's entries begin, and where the last row's end
    indices: Array  # uint32: each entry's position among the coefficients, not counting the intercept
    values: Array | None  # None if every entry is 1
    width: int

    @staticmethod
    def from_codes(dense: Array, groups: Sequence[Codes], *, intercept: bool = False) -> SparseMatrix:
        """The columns of `dense` (rows × any number, or none) take, in order, the positions that no group claims."""
        n_rows = len(dense)
        codes = np.empty((len(groups), n_rows), np.int32)
        lookup = np.full((len(groups), 1 + max((len(group.columns) for group in groups), default=0)), -1, np.int32)
        multipliers = np.ones(codes.shape) if any(group.multiplier is not None for group in groups) else None
        for place, group in enumerate(groups):
            codes[place] = group.codes
            lookup[place, 1 : len(group.columns) + 1] = np.asarray(group.columns) - intercept
            if multipliers is not None and group.multiplier is not None:
                multipliers[place] = group.multiplier
        if codes.min(initial=-1) < -1 or codes.max(initial=-1) >= lookup.shape[1] - 1:
            raise IndexError("A code has no place in its group's columns.")
        claimed = np.unique(lookup[lookup >= 0]) + intercept
        is_dense = np.ones(intercept + dense.shape[1] + len(claimed), bool)
        is_dense[claimed] = False
        entries = _room(n_rows, codes.size, multipliers is not None)
        _kernels().compress(*entries, codes, multipliers, lookup)
        return SparseMatrix(
            DenseMatrix(dense, intercept), np.flatnonzero(is_dense), *_trimmed(*entries), width=len(is_dense)
        )

    @staticmethod
    def from_csr(matrix: Any, *, intercept: bool = False) -> SparseMatrix:
        """View a SciPy sparse matrix. It is copied only if it is not already float64 CSR without duplicates."""
        from scipy.sparse import csr_array

        try:
            rows = csr_array(matrix, dtype=np.float64)
            rows.check_format(full_check=True)  # the kernels trust every index
        except ValueError as error:
            raise RiskfitError(f"The sparse matrix is malformed ({error}). Build it again.") from None
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return SparseMatrix(
            DenseMatrix(np.empty((rows.shape[0], 0)), intercept),
            np.arange(int(intercept)),
            rows.indptr.astype(np.uint64),
            np.ascontiguousarray(rows.indices, np.int32).view(np.uint32),
            np.ascontiguousarray(rows.data),
            rows.shape[1] + intercept,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @property
    def intercept(self) -> bool:
        return self.numbers.intercept

    @property
    def block_rows(self) -> int:
        """`sparse_block_rows` for rows like these."""
        return sparse_block_rows(self.width, stored=len(self.dense_at) + len(self.indices) / max(self.shape[0], 1))

    @property
    def _first(self) -> int:
        return int(self.intercept)

    @property
    def _entries(self) -> tuple[Array, Array, Array | None]:
        return _input(self.starts), _input(self.indices), None if self.values is None else _input(self.values)

    def rows(self, rows: Rows) -> SparseMatrix:
        numbers = self.numbers.rows(rows)
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            return self._select(rows, np.arange(self.width - self._first), numbers=numbers)
        first = rows.indices(self.shape[0])[0]
        starts = self.starts[first : first + numbers.shape[0] + 1]
        run = slice(starts[0], starts[-1])
        values = None if self.values is None else self.values[run]
        return replace(self, numbers=numbers, starts=starts - starts[0], indices=self.indices[run], values=values)

    def columns(self, columns: Array) -> SparseMatrix:
        moved_to = np.full(self.width, -1)
        moved_to[columns] = np.arange(len(columns))
        kept = np.flatnonzero(moved_to[self.dense_at] >= 0)
        numbers = self.numbers.columns(kept)
        lookup = moved_to[self._first :] - numbers.intercept
        dense_at = moved_to[self.dense_at[kept]]
        return self._select(slice(None), lookup, numbers=numbers, dense_at=dense_at, width=len(columns))

    def _select(self, rows: Rows, lookup: Array, **changes: Any) -> SparseMatrix:
        firsts, stops = _input(self.starts[:-1][rows]), _input(self.starts[1:][rows])
        entries = _room(len(firsts), int(stops.sum() - firsts.sum()), self.values is not None)
        _kernels().select(*entries, firsts, stops, *self._entries[1:], lookup)
        starts, indices, values = _trimmed(*entries)
        return replace(self, starts=starts, indices=indices, values=values, **changes)

    def dense(self) -> Array:
        full = np.zeros(self.shape)
        full[:, self.dense_at] = self.numbers.dense()
        rows = np.repeat(np.arange(len(full)), np.diff(self.starts).astype(np.int64))
        full[rows, self.indices + self._first] = 1.0 if self.values is None else self.values
        return full

    def dot(self, theta: Array) -> Array:
        theta = _floats(theta)
        product = np.ascontiguousarray(self.numbers.dot(theta[self.dense_at]))
        kernel = _kernels().dot_vector if theta.ndim == 1 else _kernels().dot_matrix
        kernel(product, *self._entries, theta[self._first :])
        return product

    def tdot(self, values: Array) -> Array:
        values = _floats(values)
        product = np.zeros((self.width, *values.shape[1:]))
        product[self.dense_at] = self.numbers.tdot(values)
        kernel = _kernels().tdot_vector if values.ndim == 1 else _kernels().tdot_matrix
        kernel(product[self._first :], *self._entries, values)
        return product

    def gram(self, weights: Array | None = None) -> Array:
        gram = np.zeros((self.width, self.width))
        cross = np.zeros((self.width, 1 + self.numbers.values.shape[1]))
        by_row = _floats(np.ones(self.shape[0]) if weights is None else weights)
        _kernels().half_gram(gram, cross[self._first :], *self._entries, _input(self.numbers.values), by_row)
        gram[:, self.dense_at] = cross[:, 1 - self._first :]
        _kernels().add_transpose(gram)
        gram[np.ix_(self.dense_at, self.dense_at)] = self.numbers.gram(weights)
        return gram

    def squares(self, weights: Array) -> Array:
        numbers = replace(self.numbers, values=np.square(self.numbers.values))
        values = None if self.values is None else np.square(self.values)
        return replace(self, numbers=numbers, values=values).tdot(weights)

    def quad(self, inverse: Root) -> Array:
        middle = inverse.matrix
        cross = np.zeros((self.width, 1 + self.numbers.values.shape[1]))
        cross[:, 1 - self._first :] = middle[:, self.dense_at]
        projected = _floats(self.numbers.dot(cross[self.dense_at]))
        forms = np.empty(self.shape[0])
        dense = _input(self.numbers.values)
        _kernels().quadratic_forms(forms, *self._entries, dense, projected, _floats(middle), cross[self._first :])
        return np.maximum(forms, 0.0, out=forms)

    def ranges(self) -> tuple[Array, Array]:
        low = np.full(self.width, np.inf)
        high = np.full(self.width, -np.inf)
        counts = np.zeros(self.width, np.int64)
        _kernels().entry_ranges(low[self._first :], high[self._first :], counts[self._first :], *self._entries[1:])
        has_zero = counts < self.shape[0]
        np.minimum(low, 0.0, out=low, where=has_zero)
        np.maximum(high, 0.0, out=high, where=has_zero)
        low[self.dense_at], high[self.dense_at] = self.numbers.ranges()
        return low, high

    def rescaled(self, shift: Array, scale: Array) -> SparseMatrix:
        numbers = self.numbers.rescaled(shift[self.dense_at], scale[self.dense_at])
        if (np.delete(scale, self.dense_at) == 1).all():
            return replace(self, numbers=numbers)
        values = np.empty(len(self.indices))
        _kernels().scale_entries(values, *self._entries[1:], 1.0 / scale[self._first :])
        return replace(self, numbers=numbers, values=values)

    @classmethod
    def stack(cls, parts: Sequence[Matrix]) -> SparseMatrix:
        sparse = [part for part in parts if isinstance(part, SparseMatrix)]
        lengths = np.concatenate([np.zeros(1, np.uint64), *(np.diff(part.starts) for part in sparse)])
        values = None
        if any(part.values is not None for part in sparse):
            values = np.concatenate([np.ones(len(p.indices)) if p.values is None else p.values for p in sparse])
        return replace(
            sparse[0],
            numbers=DenseMatrix.stack([part.numbers for part in sparse]),
            starts=np.cumsum(lengths),
            indices=np.concatenate([part.indices for part in sparse]),
            values=values,
        )


def _kernels() -> Any:
    from riskfit.data import sparse_kernels

    return sparse_kernels


def _input(array: Array) -> Array:
    """A read-only view. Numba compiles again for each mix of writable and read-only arguments, so it sees only one."""
    view = (np.ascontiguousarray(array) if array.ndim == 1 else array).view()
    view.flags.writeable = False
    return view


def _floats(array: Array) -> Array:
    return _input(np.ascontiguousarray(array, np.float64))


def _room(n_rows: int, most_entries: int, with_values: bool) -> tuple[Array, Array, Array | None]:
    values = np.empty(most_entries) if with_values else None
    return np.zeros(n_rows + 1, np.uint64), np.empty(most_entries, np.uint32), values


def _trimmed(starts: Array, indices: Array, values: Array | None) -> tuple[Array, Array, Array | None]:
    return starts, indices[: starts[-1]], None if values is None else values[: starts[-1]]
