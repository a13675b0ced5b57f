"""Solvers work on θ, in coordinates where the design is of full rank and well conditioned. Users see β."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix, Matrix
from riskfit.data.summing import Span
from riskfit.linalg import Array, independent_columns, invert, null_vectors, smallest_pivot, unit_diagonal
from riskfit.model.tempering import tempered

# Below this share of a column left unexplained, squaring the design would cost digits that matter.
WELL_CONDITIONED = 1e-6
# A column is collinear if the earlier ones leave less than this share of its length.
COLLINEAR = 1e-11
# Shares of a column's sum of squares left unexplained, as the Gram matrix tells them.
SUSPECT = 1e-9  # below this the rows must say whether it is collinear
UNRELIABLE_PIVOT = 1e-11  # below this the Gram matrix is too inexact to regress the suspects on the others
FAR_FROM_ZERO = 4  # in half ranges: a column further out is nearly the intercept again, so it is centred
LARGEST_EXPONENT = 40  # of 2: a column within this is left unscaled, which saves a copy
NULL_EIGENVALUE = 1e-13  # a share of the largest that is only rounding


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The working design is ((X − shift) / scale)[:, kept] @ rotation. Only a model with an intercept is shifted."""

    shift: Array
    scale: Array
    kept: Array
    rotation: Array | None = None

    @staticmethod
    def plain(width: int) -> Coordinates:
        return Coordinates(np.zeros(width), np.ones(width), np.arange(width))

    @staticmethod
    def standardised(ranges: Span, shiftable: Array) -> Coordinates:
        """Centre the columns that lie far from 0, and rescale those whose squares could overflow."""
        middle, half = ranges.low / 2 + ranges.high / 2, ranges.high / 2 - ranges.low / 2
        shift = np.where(shiftable & (np.abs(middle) > FAR_FROM_ZERO * half), middle, 0.0)
        exponent = np.frexp(np.abs(middle - shift) + half)[1]
        scale = np.ldexp(1.0, np.where(np.abs(exponent) > LARGEST_EXPONENT, exponent - 1, 0))
        return Coordinates(shift, scale, np.arange(len(shift)))

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def size(self) -> int:
        return len(self.kept) if self.rotation is None else self.rotation.shape[1]

    @cached_property
    def _rescales(self) -> bool:
        return bool(self.shift.any() or (self.scale != 1).any())

    def reach(self, ranges: Span) -> Array:
        """How large each working column gets, given the ranges of the design's. Rotated ones have about unit length."""
        if self.rotation is not None:
            return np.ones(self.size)
        return (np.maximum(np.abs(ranges.low - self.shift), np.abs(ranges.high - self.shift)) / self.scale)[self.kept]

    def matrix(self, X: Matrix) -> Matrix:
        if self._rescales:
            X = X.rescaled(self.shift, self.scale)
        if len(self.kept) < self.width:
            X = X.columns(self.kept)
        return X if self.rotation is None else DenseMatrix(X.dot(self.rotation))

    def block(self, block: Block) -> Block:
        return replace(block, X=self.matrix(block.X))

    def data(self, raw: Dataset) -> Dataset:
        changes = self._rescales or len(self.kept) < self.width or self.rotation is not None
        return raw.map(self.block) if changes else raw

    def coefficients(self, theta: Array) -> Array:
        """β from θ, along the first axis. With several outputs, each one's coefficients follow the last's."""
        columns = theta.reshape(len(theta) // self.size, self.size, -1) if theta.size else np.zeros((1, self.size, 0))
        beta = np.zeros((len(columns), self.width, columns.shape[2]))
        beta[:, self.kept] = columns if self.rotation is None else self.rotation @ columns
        beta /= self.scale[:, None]
        beta[:, 0] -= self.shift @ beta
        return beta.reshape(len(beta) * self.width, *theta.shape[1:])

    def restricted(self, columns: Array) -> Coordinates:
        assert self.rotation is None
        return replace(self, kept=self.kept[columns])


def full_rank(coordinates: Coordinates, raw: Dataset, gram: Array, among: Array, *, rotate: bool) -> Coordinates:
    """Set aside the later of collinear columns, looking only `among` some, whose working Gram matrix is given."""
    if smallest_pivot(gram) >= WELL_CONDITIONED:
        return coordinates
    data = coordinates.restricted(among).data(raw)
    shift = (coordinates.shift / coordinates.scale)[coordinates.kept[among]]
    lengths = np.sqrt(gram.diagonal() + gram[0, 0] * shift**2)
    kept = independent_columns(gram, SUSPECT)
    triangle = None
    if not _are_collinear(data, gram, kept, lengths):
        kept, triangle = _by_qr(data, lengths)
    even = tempered(data) if rotate else None
    if even is not None:  # beside one outlying row, the others can pass for rounding
        mass, squares = even.sum(lambda block: (block.masses.sum(), block.X.squares(block.masses)))
        kept, _ = _by_qr(even, np.sqrt(squares + mass * shift**2))
    coordinates = replace(coordinates, kept=np.delete(coordinates.kept, among[~kept]))
    if not rotate or not kept.any():
        return coordinates
    if even is not None:
        # Columns orthogonal both with the outlying rows and without them suit a fit that may all but ignore those.
        basis = orthonormal(even.map(lambda block: replace(block, X=block.X.columns(np.flatnonzero(kept)))))
        _, sizes, axes = np.linalg.svd(_triangle(replace(coordinates, rotation=basis).data(raw)))
        return replace(coordinates, rotation=basis @ axes.T / sizes)
    if triangle is not None:
        return replace(coordinates, rotation=solve_triangular(triangle, np.eye(len(triangle))))
    gram = gram[np.ix_(kept, kept)]
    inverse = invert(gram) if smallest_pivot(gram) < WELL_CONDITIONED else None
    return coordinates if inverse is None else replace(coordinates, rotation=inverse.root)


def _are_collinear(data: Dataset, gram: Array, kept: Array, lengths: Array) -> bool:
    """The Gram matrix cannot tell collinear from ill-conditioned. The suspects' residuals, from the rows, can."""
    inverse = invert(gram[np.ix_(kept, kept)])
    if inverse is None or smallest_pivot(gram[np.ix_(kept, kept)]) < UNRELIABLE_PIVOT:
        return False
    suspects = gram.diagonal()[~kept] > 0
    if not suspects.any():
        return True
    vectors = (null_vectors(gram, kept) * np.sqrt(gram.diagonal()[~kept]))[:, suspects]

    def residuals(block: Block) -> tuple[Array, Array]:
        left = block.X.dot(vectors)
        return block.total(left * left), block.X.tdot(left * block.masses[:, None])

    squares, products = data.sum(residuals)
    explained = np.square(inverse.root.T @ products[kept]).sum(axis=0)
    return bool((squares - explained <= np.square(COLLINEAR * lengths[~kept][suspects])).all())


def _upper(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True)
class _Triangle:
    """The R of a QR factorisation, which merges by `+`."""

    values: Array

    def __add__(self, other: _Triangle) -> _Triangle:
        return _Triangle(_upper(np.vstack([self.values, other.values])))


def _triangle(data: Dataset) -> Array:
    return data.sum(lambda block: _Triangle(_upper(block.X.dense() * np.sqrt(block.masses)[:, None]))).values


def orthonormal(data: Dataset) -> Array:
    """The rotation that makes independent columns orthonormal."""
    triangle = _triangle(data)
    return np.asarray(solve_triangular(triangle, np.eye(len(triangle))))


def _by_qr(data: Dataset, lengths: Array) -> tuple[Array, Array]:
    columns = _triangle(data)
    basis = np.zeros((len(columns), len(columns)))
    kept = np.zeros(len(lengths), bool)
    rank = 0
    for at, column in enumerate(columns.T):
        for _ in range(2):  # once more removes what rounding left
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if rank < len(basis) and np.linalg.norm(column) > COLLINEAR * lengths[at]:
            basis[rank] = column / np.linalg.norm(column)
            kept[at] = True
            rank += 1
    return kept, _upper(columns[:, kept])


def row_space(coordinates: Coordinates, raw: Dataset, l2: Array) -> tuple[Coordinates, Array]:
    """For ridge with more columns than rows: the solution lies in the span of the rows. Gives the new penalty too."""
    free, scale = np.flatnonzero(l2 == 0), np.sqrt(np.where(l2 > 0, l2, np.inf))
    rows = coordinates.data(raw).gather().X.dense() / scale
    kernel, lengths = unit_diagonal(rows @ rows.T)
    values, vectors = np.linalg.eigh(kernel)
    spans = values > NULL_EIGENVALUE * values[-1]
    basis = rows.T @ (vectors[:, spans] / np.sqrt(values[spans]) / lengths[:, None])
    inverse = invert(basis.T @ basis)
    assert inverse is not None
    rotation = np.hstack([np.arange(len(l2))[:, None] == free, basis @ inverse.root / scale[:, None]])
    return replace(coordinates, rotation=rotation), (np.arange(rotation.shape[1]) >= len(free)).astype(float)
