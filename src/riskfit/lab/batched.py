"""Least squares on many small samples at once. A test holds it to `rf.fit`, sample by sample."""

from __future__ import annotations

import numpy as np

from riskfit.inference.row_influence import MANY_ROWS
from riskfit.intervals import TAIL, MeanEstimate, shrunken_skewness, tail_of
from riskfit.linalg import Array

# A smaller ratio of QR pivots, or a leverage this near 1, would lose too many digits. Such a sample is fitted singly.
SINGULAR_TOLERANCE = 1e-7


def least_squares(X: Array, y: Array) -> tuple[Array, Array, dict[str, Array]]:
    """For samples × rows × columns: which samples are regular, their coefficients, and their risk estimates."""
    _, n, p = X.shape
    basis, triangle = np.linalg.qr(X)
    pivots = np.abs(np.einsum("sii->si", triangle))
    leverage = np.vecdot(basis, basis)
    full_rank = pivots.min(axis=1) > SINGULAR_TOLERANCE * pivots.max(axis=1)
    regular = full_rank & (leverage.max(axis=1) < 1 - SINGULAR_TOLERANCE)
    triangle[~regular] = np.eye(p)
    projections = basis.mT @ y[:, :, None]
    residual = y - (basis @ projections)[:, :, 0]
    squares = np.square(residual)
    losses = squares / np.square(1 - leverage)
    influence = 2 * losses / (1 - leverage if n <= MANY_ROWS * p else 1)
    products = basis.mT @ (basis * influence[:, :, None])
    pairs = np.maximum(np.square(products).sum(axis=(1, 2)) - np.square(influence * leverage).sum(axis=1), 0) / n**2
    loo = losses.mean(axis=1)
    centred = losses - loo[:, None]
    centred_squares = centred**2
    second = np.vecdot(centred, centred) / n
    third = np.vecdot(centred_squares, centred) / n
    fourth = np.vecdot(centred_squares, centred_squares) / n
    skewness = shrunken_skewness(third / second**1.5, n)
    estimate = MeanEstimate(loo, np.sqrt(second / (n - 1) + pairs), skewness, fourth / second**2, n, 0.0)
    if n > TAIL:
        ordered = np.partition(losses, [0, -TAIL - 1], axis=1)
        index, scale = tail_of(ordered[:, -TAIL - 1 :] - ordered[:, :1], n)
        estimate = estimate._replace(tail_index=index, tail_scale=scale)
    low, high = estimate.ends(0.95)
    train = squares.mean(axis=1)
    risks = {
        "train": train,
        "trace": train + 2 * np.vecdot(squares, leverage) / n,
        "loo": loo,
        "loo_low": low,
        "loo_high": high,
        "estimated_estimation": np.vecdot(losses, leverage) / n,
    }
    return regular, np.linalg.solve(triangle, projections)[:, :, 0], risks
