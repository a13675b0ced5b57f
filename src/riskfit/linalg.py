"""Factorisations: factor a Hessian once, and apply it often."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from riskfit.runtime import blas

Array = NDArray[Any]

# Columns eliminated one by one before a single matrix product updates the rest. Wider panels leave less to BLAS.
PANEL_COLUMNS = 64
# An eigenvalue of a leverage matrix that is this near to 1 counts as 1: its rows alone determine that direction.
LEVERAGE_ONE = 1e-9
# Below this Frobenius norm, which bounds the eigenvalues, a few terms of a series replace an eigendecomposition.
SERIES_BELOW = 0.05
SERIES_TOLERANCE = 1e-11  # the size of the first power left out; a smaller one costs more matrix products


@dataclass(frozen=True)
class Root:
    """A positive semi-definite matrix, such as an inverse Hessian or a covariance, as root @ root.T."""

    root: Array
    triangular: bool = False  # upper

    @cached_property
    def matrix(self) -> Array:
        with blas.parallel(self.root.size * len(self.root) / 2):
            return self.root @ self.root.T

    def solve(self, values: Array) -> Array:
        return self.root @ (self.root.T @ values)


def invert(matrix: Array) -> Root | None:
    """Invert by Cholesky; None if the matrix is not positive definite."""
    if not matrix.size:
        return Root(matrix)
    if not np.isfinite(matrix.trace()):
        return None
    with blas.parallel(len(matrix) ** 3 / 2):
        upper, failed = lapack.dpotrf(matrix.T, clean=True)
        return None if failed else Root(lapack.dtrtri(upper, overwrite_c=True)[0], triangular=True)


def product(left: Array, right: Array) -> Array:
    """Of two matrices that may be large."""
    with blas.parallel(left.size * right.shape[1]):
        return left @ right


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix scaled to have ones on its diagonal (zeros stay), and the scales that it was divided by."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale = np.where(scale > 0, scale, 1.0)
    return matrix / scale / scale[:, None], scale


def smallest_pivot(gram: Array) -> float:
    """The least share of any column that the others leave unexplained; 0 if the matrix is singular."""
    inverse = invert(unit_diagonal(gram)[0])
    return 0.0 if inverse is None else float(1 / np.vecdot(inverse.root, inverse.root).max(initial=1.0))


def independent_columns(gram: Array, tolerance: float) -> Array:
    """Which columns have more than this share unexplained by the earlier ones that were kept."""
    rest = unit_diagonal(gram)[0]
    kept = np.zeros(len(rest), bool)
    for start in range(0, len(rest), PANEL_COLUMNS):
        panel = rest[:, :PANEL_COLUMNS].copy()
        for at in range(panel.shape[1]):
            panel[:, at] -= panel[:, :at] @ panel[at, :at]
            kept[start + at] = panel[at, at] > tolerance
            panel[:, at] *= panel[at, at] ** -0.5 if kept[start + at] else 0.0
        below = panel[PANEL_COLUMNS:]
        rest = rest[PANEL_COLUMNS:, PANEL_COLUMNS:] - below @ below.T
    return kept


def null_vectors(gram: Array, kept: Array) -> Array:
    """For each column that is not kept, the combination of columns that cancels it."""
    scaled, scale = unit_diagonal(gram)
    vectors = np.zeros((len(gram), int((~kept).sum())))
    vectors[~kept] = np.eye(vectors.shape[1])
    vectors[kept] = -np.linalg.solve(scaled[np.ix_(kept, kept)], scaled[np.ix_(kept, ~kept)])
    return vectors / scale[:, None]


def psd_root(matrices: Array) -> Array:
    """R with R R' equal to each symmetric matrix, once its negative eigenvalues are taken as 0."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]


def scaled_root(matrix: Array) -> Root:
    """`psd_root` of one matrix whose rows may be of any sizes."""
    scaled, scale = unit_diagonal(matrix)
    return Root(psd_root(scaled) * scale[:, None])


def power_excess(matrices: Array, exponent: float) -> Array:
    """((I − B)^exponent − I) B⁻¹ for each symmetric B, with the pseudo-inverse where an eigenvalue is 1."""
    sizes = np.sqrt(np.einsum("gij,gij->g", matrices, matrices))
    small = sizes < SERIES_BELOW
    if small.all():
        return _binomial_series(matrices, exponent, sizes.max(initial=0.0))
    result = np.empty_like(matrices)
    result[small] = _binomial_series(matrices[small], exponent, sizes[small].max(initial=0.0))
    values, vectors = np.linalg.eigh(matrices[~small])
    values = np.where(np.abs(values) < 1e-100, 1e-100, values)
    powers = np.expm1(exponent * np.log1p(-np.minimum(values, 1 - LEVERAGE_ONE)))
    ratios = np.where(values > 1 - LEVERAGE_ONE, -1.0, powers / values)
    result[~small] = (vectors * ratios[:, None, :]) @ vectors.mT
    return result


def _binomial_series(matrices: Array, exponent: float, size: float) -> Array:
    terms = max(2, int(np.ceil(np.log(SERIES_TOLERANCE) / np.log(max(size, SERIES_TOLERANCE)))))
    coefficients = np.cumprod((np.arange(terms) - exponent) / np.arange(1, terms + 1))
    result = coefficients[-1] * matrices
    for power in range(terms - 2, -1, -1):
        np.einsum("gii->gi", result)[:] += coefficients[power]
        if power:
            result = result @ matrices
    return result
