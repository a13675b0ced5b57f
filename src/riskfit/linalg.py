"""Factorisations: factor a Hessian once, and apply it often."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

Array = NDArray[Any]


@dataclass(frozen=True)
class Inverse:
    """The inverse of a positive definite matrix, as root @ root.T with an upper triangular root."""

    root: Array

    @cached_property
    def matrix(self) -> Array:
        return self.root @ self.root.T

    def solve(self, values: Array) -> Array:
        return self.root @ (self.root.T @ values)


def invert(matrix: Array) -> Inverse | None:
    """Invert by Cholesky; None if the matrix is not positive definite."""
    if not matrix.size:
        return Inverse(matrix)
    if not np.isfinite(matrix.trace()):
        return None
    upper, failed = lapack.dpotrf(matrix.T, clean=True)
    if failed:
        return None
    return Inverse(lapack.dtrtri(upper, overwrite_c=True)[0])
