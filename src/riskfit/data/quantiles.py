"""Exact quantiles of values that may not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from riskfit.data.summing import Keyed, Span
from riskfit.linalg import Array

# Sums a function of (values, how many times each stands) over the pieces of some data.
Summer = Callable[[Callable[[Array, Array], Any]], Any]

MOST_COLLECTED = 2_000_000  # values held in memory at once; fewer would take more passes
BINS = 4096  # each pass narrows a quantile's range by about this factor
MOST_REFINEMENTS = 8  # no histogram can split ties, so the narrowing has to stop


def quantiles(values: Array, counts: Array, shares: Sequence[float] | Array) -> Array:
    """R's default quantiles, as if each value were repeated."""
    order = np.argsort(values)
    ordered = values[order]
    ends = np.cumsum(counts[order])
    ranks = _ranks(ends[-1], shares)
    return _between(ordered[np.minimum(np.searchsorted(ends, np.floor(ranks) + 0.5), len(ends) - 1)], ranks)


def _ranks(total: float, shares: Sequence[float] | Array) -> Array:
    place = np.asarray(shares) * (total - 1)
    return np.stack([place, np.minimum(place + 1, total - 1)])


def _between(neighbours: Array, ranks: Array) -> Array:
    return neighbours[0] + ranks[0] % 1 * (neighbours[1] - neighbours[0])


def summed_quantiles(summer: Summer, shares: Sequence[float] | Array) -> Array:
    """`quantiles` in a few passes: histograms narrow each one down until its neighbours can be collected."""
    span, total, n_values = summer(lambda values, counts: (Span.of(values), counts.sum(), len(values)))
    if n_values <= MOST_COLLECTED:
        values, counts = map(np.concatenate, summer(lambda values, counts: ([values], [counts])))
        return quantiles(values, counts, shares)
    ranks = _ranks(total, shares)
    wanted = np.floor(ranks).ravel() + 0.5
    edges = np.unique(np.linspace(span.low, span.high, BINS))
    for _ in range(MOST_REFINEMENTS):
        mass = _histogram(summer, edges)
        bins = np.unique(np.searchsorted(np.cumsum(mass), wanted))
        if mass[bins].sum() <= MOST_COLLECTED:
            break
        uppers = np.append(edges[1:], span.high)
        edges = np.unique(np.concatenate([edges, *(np.linspace(edges[at], uppers[at], BINS) for at in bins)]))
    else:  # only ties are left, and they are collected as one value
        mass = _histogram(summer, edges)
        bins = np.unique(np.searchsorted(np.cumsum(mass), wanted))

    def collect(values: Array, counts: Array) -> Keyed | None:
        inside = np.isin(np.searchsorted(edges, values, "right") - 1, bins)
        distinct, codes = np.unique(values[inside], return_inverse=True)
        return Keyed(distinct, np.bincount(codes, counts[inside])) if inside.any() else None

    found = summer(collect)
    mass[bins] = 0
    ends = np.cumsum(found.values) + np.cumsum(mass)[np.searchsorted(edges, found.keys, "right") - 1]
    return _between(found.keys[np.searchsorted(ends, wanted)].reshape(ranks.shape), ranks)


def _histogram(summer: Summer, edges: Array) -> Array:
    return summer(lambda values, counts: np.bincount(np.searchsorted(edges, values, "right") - 1, counts, len(edges)))


def median_deviation(values: Array) -> float:
    """The median distance from the median, of the values that differ from it. If none does, their size, or else 1."""
    deviations = np.abs(values - np.median(values))
    if deviations.any():
        return float(np.median(deviations[deviations > 0]))
    return float(abs(values[0])) or 1.0
