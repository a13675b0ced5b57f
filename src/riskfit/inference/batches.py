"""Each cluster's curvature and score, in coordinates where the whole Hessian is the identity.

With sampling weights a, the small-sample corrections need the rows both with and without them: these are the wide
batches, whose columns are [z, a·z].
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.matrix import BLOCK_CELLS
from riskfit.data.summing import Keyed, stable_order, sum_in_order
from riskfit.errors import RiskfitError
from riskfit.linalg import LEVERAGE_ONE, Array
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

LARGE_UNIT = 2000  # rows, beyond which summing each block's share of a unit is quicker than regrouping the rows
MOST_SUMMED_CELLS = 50_000_000  # 400 MB of per-cluster sums, which streamed data must hold at once
JITTER = 2e-14  # of a Gram matrix's trace, added to its diagonal so that a singular one has a Cholesky factor
SHORTEST_RUN = 16  # rows, so that a very wide design is not taken a row at a time


class Batch:
    """Some units. For each, factor' factor is its curvature."""

    def __init__(self, keys: Array, factor: Array, score: Array) -> None:
        self.keys, self.factor, self.score = keys, factor, score

    @staticmethod
    def from_grams(keys: Array, grams: Array, score: Array) -> Batch:
        np.einsum("gii->gi", grams)[:] += JITTER * np.einsum("gii->g", grams)[:, None] + 1e-300
        return Batch(keys, np.ascontiguousarray(np.linalg.cholesky(grams).mT), score)

    @cached_property
    def leverages(self) -> Array:
        return self.factor @ np.ascontiguousarray(self.factor.mT)

    @cached_property
    def singletons(self) -> tuple[Array, Array]:
        """The units on which some directions rest entirely, and those directions, padded with zeros."""
        units = np.flatnonzero(np.einsum("gii->g", self.leverages) > 1 - LEVERAGE_ONE)
        values, vectors = np.linalg.eigh(self.leverages[units])
        ones = values > 1 - LEVERAGE_ONE
        some = ones.any(axis=1)
        last = slice(ones.shape[1] - ones.sum(axis=1).max(initial=0), None)
        return units[some], (self.factor[units].mT @ (vectors * ones[:, None])[:, :, last])[some]


def sum_over_units(
    solution: Solution, codes: Callable[[Block], Array], count: int, job: Callable[[Batch], Any], *, wide: bool
) -> Any:
    """Add up `job` over batches that together hold each of about `count` units once."""
    width = solution.gauss_newton.root.shape[1] * (2 if wide else 1)
    cells = count * width * (width + 1)
    if solution.n < LARGE_UNIT * count:
        whole = solution.data.sum_by_group(
            codes, lambda block: [sum_in_order(job, _whole_units(solution, block, codes(block), wide))]
        )
        if whole is not None:
            return sum_in_order(lambda total: total, whole)
    if cells > MOST_SUMMED_CELLS:
        raise RiskfitError(
            f"{count:,} clusters with {width:,} coefficients need {cells:,} sums, "
            "and the limit for data that is not in "
            f"memory is {MOST_SUMMED_CELLS:,}. Read the data with rf.read, or use coarser clusters."
        )

    def on_block(block: Block) -> Keyed:
        return sum_in_order(lambda run: _summed(solution, *run, wide), _runs(block, codes(block), width, whole=False))

    found = solution.data.sum(on_block)
    pieces = np.array_split(np.arange(len(found.keys)), min(len(found.keys), 1 + cells // BLOCK_CELLS))
    return sum_in_order(
        job, (Batch.from_grams(found.keys[at], found.values[at, 1:], found.values[at, 0]) for at in pieces)
    )


def _runs(block: Block, codes: Array, width: int, *, whole: bool) -> Iterator[tuple[Block, Array]]:
    """The rows sorted by unit, in runs short enough to spell out."""
    if (np.diff(codes) < 0).any():
        order = stable_order(codes)
        block, codes = block.rows(order), codes[order]
    cuts = np.arange(0, len(codes), max(SHORTEST_RUN, 2 * BLOCK_CELLS // width))
    cuts = np.append(np.unique(np.searchsorted(codes, codes[cuts])) if whole else cuts, len(codes))
    for start, stop in pairwise(cuts):
        yield block.rows(slice(start, stop)), codes[start:stop]


def _features(solution: Solution, block: Block, codes: Array, wide: bool) -> tuple[Array, Array, Array, Array]:
    """The units' keys, where their rows start in the stacked factors, those factors, and the units' scores."""
    local, starts = solution.local(block), np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
    projected = local.projected(solution.gauss_newton.root)
    scores = np.einsum("nk,nkr->nr", local.gradient.reshape(len(block), -1), projected)
    factors, mass = local.factors(projected), block.count if wide else block.mass
    if wide:
        factors, scores = (np.concatenate([own, times(block.weight, own)], axis=-1) for own in (factors, scores))
    factors = times(None if mass is None else np.sqrt(mass), factors)
    edges = np.append(starts, len(block)) * factors.shape[1]
    return codes[starts], edges, factors.reshape(-1, factors.shape[2]), np.add.reduceat(times(mass, scores), starts)


def _grams(factors: Array, starts: Array, stops: Array) -> Array:
    grams = np.empty((len(starts), factors.shape[1], factors.shape[1]))
    for gram, start, stop in zip(grams, starts.tolist(), stops.tolist(), strict=True):
        own = factors[start:stop]
        np.dot(own.T, own, out=gram)
    return grams


def _summed(solution: Solution, block: Block, codes: Array, wide: bool) -> Keyed:
    keys, edges, factors, scores = _features(solution, block, codes, wide)
    return Keyed(keys, np.concatenate([scores[:, None], _grams(factors, edges[:-1], edges[1:])], axis=1))


def _whole_units(solution: Solution, block: Block, codes: Array, wide: bool) -> Iterator[Batch]:
    """A unit with fewer rows than columns is its own factor, padded to a power of two."""
    for rows, own in _runs(block, codes, len(solution.theta) * solution.objective.outputs, whole=True):
        keys, edges, factors, scores = _features(solution, rows, own, wide)
        sizes, width = np.diff(edges), factors.shape[1]
        padded = np.minimum(2 ** np.ceil(np.log2(sizes)).astype(int), width)
        for size in np.unique(padded):
            at = np.flatnonzero(padded == size)
            if size == width:
                yield Batch.from_grams(keys[at], _grams(factors, edges[at], edges[at + 1]), scores[at])
            else:
                places = edges[at, None] + np.arange(size)
                factor = factors[np.minimum(places, len(factors) - 1)] * (places < edges[at + 1, None])[:, :, None]
                yield Batch(keys[at], factor, scores[at])
