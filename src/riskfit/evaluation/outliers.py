"""The few values, if any, that are so far beyond the rest as to decide a mean alone."""

from __future__ import annotations

import numpy as np

from riskfit.data.quantiles import quantiles
from riskfit.linalg import Array

OUTLIER_SHARE = 0.01  # at most this share of the values that are not 0, or else one, can count as outliers
OUTLIER_GAP = 4.0  # and they do if they are this many times as large as the next


def outlying(values: Array, counts: Array) -> Array:
    """Which values are among a few that are far larger than all the rest."""
    sizes, codes = np.unique(np.abs(values), return_inverse=True)
    above = counts.sum() - np.cumsum(np.bincount(codes, counts))[:-1]
    few = above <= max(OUTLIER_SHARE * (counts @ (values != 0)), 1)
    gaps = few & (sizes[:-1] > 0) & (sizes[1:] > OUTLIER_GAP * sizes[:-1])
    return np.abs(values) > sizes[:-1][gaps].min(initial=np.inf)


def winsorised(values: Array, outliers: Array) -> Array:
    """Outliers keep their rank, but go no further than the others do."""
    return np.clip(values, values[~outliers].min(), values[~outliers].max())


def masses_without_outliers(values: Array, mass: Array, counts: Array) -> Array:
    """The masses, with none for the rows whose value is extremely far from the median."""
    return mass * ~outlying(values - quantiles(values, counts, [0.5])[0], counts)
