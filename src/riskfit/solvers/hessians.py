"""The objective's Hessian H, factorised once and applied often."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.linalg import Array, Root, independent_columns, invert
from riskfit.solvers.classes import contrasts
from riskfit.solvers.local import Local

COPY = 1e-9  # an active column with less than this share unexplained by the others is a copy, but for rounding
COPY_MARGIN = 10  # the search for copies is costly, so it waits for a Cholesky pivot this many times below COPY


class Hessian(ABC):
    """A subclass gives `factor` and `log_determinant`. One with structure also overrides what it can do faster."""

    @property
    @abstractmethod
    def factor(self) -> Root:
        """H⁻¹ as a root: size × rank."""

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """Of H, among the directions in which θ can move."""

    @property
    def root(self) -> Array:
        """R with R R' = H⁻¹. Scores times R are whitened."""
        return self.factor.root

    @property
    def inverse(self) -> Array:
        """H⁻¹."""
        return self.factor.matrix

    def solve(self, values: Array) -> Array:
        """H⁻¹ times a vector or a matrix."""
        return self.factor.solve(values)

    def quadratic_form(self, local: Local) -> Array:
        """J H⁻¹ J' for each row. Times the row's weight and curvature, it is the leverage."""
        return local.quadratic_form(self.factor)

    def covariance(self, weights: Array) -> Array:
        """C H⁻¹ C' for the contrasts in the rows of C."""
        return weights @ self.solve(weights.T)


@dataclass(frozen=True)
class DenseHessian(Hessian):
    """By Cholesky's factorisation."""

    cholesky: Root  # of the inverse: triangular, or diagonal

    @staticmethod
    def of(matrix: Array) -> DenseHessian | None:
        """None if the matrix is not positive definite."""
        inverse = invert(matrix)
        return None if inverse is None else DenseHessian(inverse)

    @property
    def factor(self) -> Root:
        return self.cholesky

    @property
    def log_determinant(self) -> float:
        return float(-2 * np.log(self.root.diagonal()).sum())


@dataclass(frozen=True)
class SubspaceHessian(Hessian):
    """θ moves only along the columns of `basis`, and `inner` is the Hessian in those coordinates."""

    inner: Hessian
    basis: Array

    @staticmethod
    def of(matrix: Array, basis: Array) -> SubspaceHessian | None:
        """None if the matrix is not positive definite along the basis."""
        inner = DenseHessian.of(basis.T @ matrix @ basis)
        return None if inner is None else SubspaceHessian(inner, basis)

    @cached_property
    def factor(self) -> Root:
        return Root(self.basis @ self.inner.root)

    @property
    def log_determinant(self) -> float:
        return self.inner.log_determinant


@dataclass(frozen=True)
class ActiveSetHessian(Hessian):
    """Only the `active` entries of θ move, as under an L1 penalty. `inner` is their Hessian."""

    inner: Hessian
    active: Array
    size: int

    @staticmethod
    def of(matrix: Array, active: Array) -> Hessian | None:
        """Of copies of a column, only the first stays active. None if the rest is not positive definite."""
        part = matrix.take(active, axis=0).take(active, axis=1)
        inner = DenseHessian.of(part)
        if inner is None or (np.square(inner.root.diagonal()) * part.diagonal() > COPY_MARGIN / COPY).any():
            kept = independent_columns(part, COPY)
            active, inner = active[kept], DenseHessian.of(part[np.ix_(kept, kept)])
        if inner is None or len(active) == len(matrix):
            return inner
        return ActiveSetHessian(inner, active, len(matrix))

    @cached_property
    def factor(self) -> Root:
        root = np.zeros((self.size, len(self.active)))
        root[self.active] = self.inner.root
        return Root(root)

    @property
    def log_determinant(self) -> float:
        return self.inner.log_determinant


@dataclass(frozen=True)
class ContrastHessian(Hessian):
    """θ holds contrasts with a first class, and `inner` is the Hessian in every class's own coefficients."""

    inner: Hessian
    outputs: int

    @cached_property
    def factor(self) -> Root:
        return Root(contrasts(self.inner.root, self.outputs))

    @property
    def log_determinant(self) -> float:
        return self.inner.log_determinant
