"""Cluster-robust covariances, CR0 to CR3, with Satterthwaite's degrees of freedom.

A cluster's residuals have covariance I + F C F' under the working model, where F is its factor. CR2 multiplies them
by that matrix to the power −1/2, and CR3 by the inverse of I minus its leverages. Γ is the covariance between two
clusters' corrected scores, along some contrasts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from riskfit.data.blocks import Block
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.covariance import RESTS_ON, Covariance, non_estimable_directions, whitened_bread
from riskfit.inference.degrees import (
    MOST_MOMENTS,
    Concentration,
    ContrastDf,
    SandwichMoments,
    diffuse_leverage,
    squared_weights,
    unit_contrasts,
)
from riskfit.linalg import Array, power_excess, psd_root
from riskfit.model.solution import Solution

POWERS = {"CR0": 0.0, "CR1": 0.0, "CR2": -0.5, "CR3": -1.0}
MOST_DF_CELLS = 4_000_000  # bounds the memory of exact degrees of freedom; beyond it they are approximated
MOST_DF_WORK = 5e10  # cells × clusters, which bounds their time in the same way
NEGLIGIBLE = 1e-10  # an eigenvalue this small beside the largest is rounding


class _Corrected:
    """A batch of clusters under one small-sample correction. `middle` is C for wide batches, and C is −I for others."""

    def __init__(self, batch: Batch, kind: str, middle: Array | None) -> None:
        self.factor, self.middle = batch.factor, middle
        self.half, self.narrow = 0, batch
        self.undo: Any = None
        self.leverages: Any = None
        score = batch.score[:, :, None]
        if middle is not None:
            self.half = half = len(middle) // 2
            grams = self.factor[:, :, :half].mT @ self.factor[:, :, half:]
            self.narrow = Batch.from_grams(batch.keys, (grams + grams.mT) / 2, batch.score[:, half:])
        if middle is not None and kind == "CR3":
            narrow = self.narrow
            self.undo = np.eye(self.half) + narrow.factor.mT @ power_excess(narrow.leverages, -1) @ narrow.factor
            score = self.undo @ score[:, self.half :]
        elif POWERS[kind]:
            self.leverages = batch.leverages if middle is None else -(self.factor @ middle @ self.factor.mT)
            self.excess = power_excess(self.leverages, POWERS[kind])
            score = score - self.factor.mT @ (self.excess @ (self.factor @ self.times_middle(score)))
        self.score = score[:, -self.narrow.score.shape[1] :, 0]

    def times_middle(self, values: Array) -> Array:
        return -values if self.middle is None else self.middle @ values

    def along(self, contrasts: Array) -> tuple[Array, Array]:
        """A and B, such that Γ is A'A + B'CB within a cluster, and B'CB between two."""
        seen = self.factor[:, :, self.half :] @ (contrasts if self.undo is None else self.undo @ contrasts)
        if self.leverages is not None:
            seen = seen + self.leverages @ (self.excess @ seen)
        return seen, self.factor.mT @ seen


class _Sums(NamedTuple):
    meat: Array
    clusters: int
    non_estimable: list[Array]
    crowded: Array


class _Way:
    """One way of clustering the rows."""

    def __init__(self, solution: Solution, kind: str, codes: Callable[[Block], Array], count: int) -> None:
        self.solution, self.kind, self.codes, self.count = solution, kind, codes, count
        self.root = solution.gauss_newton.root
        self.rank = self.root.shape[1]

    @cached_property
    def middle(self) -> Array | None:
        if "weights" not in self.solution.problem.bound.rows.roles:
            return None
        twice, identity = self.root.T @ squared_weights(self.solution) @ self.root, np.eye(self.rank)
        return np.block([[twice, -identity], [-identity, 0 * identity]])

    def _affordable(self, products: int) -> bool:
        """Whether so many matrices of products can be summed over the clusters."""
        width = self.rank if self.middle is None else 2 * self.rank
        return products * width**2 <= min(MOST_DF_CELLS, MOST_DF_WORK / self.count)

    def _sum(self, job: Callable[[_Corrected], Any], also: Callable[[Batch], Any] | None = None) -> Any:
        kind, middle = self.kind, self.middle

        def both(batch: Batch) -> Any:
            found = job(_Corrected(batch, kind, middle))
            if also is None or middle is not None:
                return found, None
            return found, also(batch)

        return sum_over_units(self.solution, self.codes, self.count, both, wide=middle is not None)

    def _satterthwaite_job(self, contrasts: Array) -> Callable[[_Corrected], Any]:
        exact = self._affordable(contrasts.shape[1])

        def job(batch: _Corrected) -> tuple[Array, Array | None]:
            seen, shared = batch.along(contrasts)
            own = np.einsum("grc,grc->gc", seen, seen)
            cross = np.einsum("gmc,gmc->gc", shared, batch.times_middle(shared))
            traces = np.array([own + cross, own * (own + 2 * cross), np.square(own + cross)]).sum(axis=1)
            by_contrast = np.ascontiguousarray(shared.transpose(2, 0, 1))
            return traces, by_contrast.mT @ by_contrast if exact else None

        return job

    def _satterthwaite(self, traces: Array, products: Array | None) -> Array:
        trace, partial, diagonal = traces
        if products is None:  # without the terms between clusters, which take about one degree of freedom
            return np.maximum(trace**2 / diagonal - 1, 1.0)
        products = products if self.middle is None else self.middle @ products
        return trace**2 / (partial + np.einsum("cij,cji->c", products, products))

    def meat(self) -> Array:
        return self._scaled(self._sum(_sums)[0])

    def _scaled(self, sums: _Sums) -> Array:
        return sums.meat * (sums.clusters / (sums.clusters - 1) if self.kind == "CR1" else 1.0)

    def sandwich(self, also: Callable[[Batch], Any] | None = None) -> tuple[Array, Array, Array, Array, Any]:
        """Whitened: the middle, the non-estimable directions and Σ leverages². Then each df, and the sum of `also`."""
        contrasts = unit_contrasts(self.solution, self.root)
        job = self._satterthwaite_job(contrasts) if self._affordable(contrasts.shape[1]) else None
        (sums, found), extra = self._sum(lambda batch: (_sums(batch), None if job is None else job(batch)), also)
        non_estimable = np.hstack([np.empty((self.rank, 0)), *sums.non_estimable])
        non_estimable = non_estimable[:, non_estimable.any(axis=0)]
        live = np.square(non_estimable.T @ contrasts).sum(axis=0) < RESTS_ON * np.square(contrasts).sum(axis=0)
        df = np.full(len(live), np.nan)
        if found is not None:
            df[live] = self._satterthwaite(*found)[live]
        elif live.any():
            df[live] = self._satterthwaite(*self._sum(self._satterthwaite_job(contrasts[:, live]))[0])
        return self._scaled(sums), non_estimable, sums.crowded, df, extra

    def contrasts(self, terms: Mapping[str, Array]) -> ContrastDf:
        """`terms` has each term's contrasts, one to a row."""
        if self.rank <= MOST_MOMENTS and self._affordable(self.rank**2):
            return ContrastDf(self._moments([np.eye(self.rank)], [self.root])[0], {})
        terms = {
            name: own for name, own in terms.items() if len(own) <= MOST_MOMENTS and self._affordable(len(own) ** 2)
        }
        found = self._moments(
            [self.root.T @ own.T for own in terms.values()], [np.eye(len(own)) for own in terms.values()]
        )
        return ContrastDf(None, {name: own.df_of(own.basis) for name, own in zip(terms, found, strict=True)})

    def _moments(self, sets: list[Array], bases: list[Array]) -> list[SandwichMoments]:
        def sums(batch: _Corrected, contrasts: Array) -> tuple[Array, Array, Array]:
            seen, shared = batch.along(contrasts)
            own, cross, flat = (
                part.reshape(len(seen), -1) for part in (seen.mT @ seen, shared.mT @ batch.times_middle(shared), shared)
            )
            return (own + cross).sum(axis=0), own.T @ (own + cross) + cross.T @ own, flat.T @ flat

        totals = self._sum(lambda batch: tuple(sums(batch, own) for own in sets))[0] if sets else ()
        found = []
        for basis, (mean, within, flat) in zip(bases, totals, strict=True):
            count = basis.shape[1]
            pairs = flat.reshape(-1, count, len(flat) // count, count)
            turned = pairs
            if self.middle is not None:
                turned = np.einsum("mi,iajb,nj->manb", self.middle, pairs, self.middle, optimize=True)
            products = within.reshape([count] * 4) + np.einsum("manb,mcnd->acbd", pairs, turned, optimize=True)
            found.append(SandwichMoments.of(basis, mean.reshape(count, count), products))
        return found


def _sums(batch: _Corrected) -> _Sums:
    narrow, directions = batch.narrow, batch.narrow.singletons[1]
    non_estimable = [directions.transpose(1, 0, 2).reshape(directions.shape[1], -1)] if directions.size else []
    width = narrow.factor.shape[2]
    crowded = narrow.factor.reshape(-1, width).T @ (narrow.leverages @ narrow.factor).reshape(-1, width)
    return _Sums(batch.score.T @ batch.score, len(batch.score), non_estimable, crowded)


def _ways(solution: Solution, kind: str) -> list[_Way]:
    units = solution.problem.bound.units
    roles = [role for role in ("cluster", "cluster2") if role in units]
    return [_Way(solution, kind, _column(at), len(units[role])) for at, role in enumerate(roles)]


def _column(at: int) -> Callable[[Block], Array]:
    return lambda block: np.asarray(block.cluster)[:, at]


def cluster_contrast_df(solution: Solution, kind: str, terms: Mapping[str, Array]) -> ContrastDf:
    """By the way with the fewest clusters."""
    return min(_ways(solution, kind), key=lambda way: way.count).contrasts(terms)


def cluster_covariance(
    solution: Solution, kind: str, df: float, also: Callable[[Batch], Any] | None = None
) -> tuple[Covariance, Any]:
    """Where it can, this sums `also` over the first way's batches in the same pass. `df` is the model's."""
    ways = _ways(solution, kind)
    meat, non_estimable, crowded, dfs, extra = ways[0].sandwich(also)
    if len(ways) == 2:
        other_meat, other_non_estimable, other_crowded, other_dfs, _ = ways[1].sandwich()
        non_estimable, dfs = np.hstack([non_estimable, other_non_estimable]), np.minimum(dfs, other_dfs)
        if ways[1].count < ways[0].count:
            crowded = other_crowded
        meat = _two_way(meat + other_meat, _cells(*ways).meat(), non_estimable)
    root, bread = solution.gauss_newton.root, whitened_bread(solution)
    most = min(way.count for way in ways) - 1.0
    bound = Concentration(root @ root.T, root @ crowded @ root.T, diffuse_leverage(solution, df), 1.0, most)
    directions, separated = non_estimable_directions(solution, root @ non_estimable)
    return Covariance(kind, bread @ meat @ bread.T, dfs, directions, separated, bound), extra


def _cells(first: _Way, second: _Way) -> _Way:
    count = min(first.count * second.count, first.solution.problem.bound.census.n_rows)
    return _Way(
        first.solution, first.kind, lambda block: first.codes(block) * second.count + second.codes(block), count
    )


def _two_way(total: Array, overlap: Array, non_estimable: Array) -> Array:
    """total − overlap need not be positive. Its negative part, relative to the total, is dropped.

    That is done among the contrasts that have a variance, so that the others, such as a cluster's own dummy, cannot
    change them.
    """
    estimable = null_space(non_estimable.T, rcond=np.sqrt(NEGLIGIBLE)) if non_estimable.size else np.eye(len(total))
    values, vectors = np.linalg.eigh(estimable.T @ total @ estimable)
    spanned = values > NEGLIGIBLE * values.max(initial=0.0)
    vectors, lengths = estimable @ vectors[:, spanned], np.sqrt(values[spanned])
    factor = (vectors * lengths) @ psd_root(
        np.eye(len(lengths)) - (vectors / lengths).T @ overlap @ (vectors / lengths)
    )
    return factor @ factor.T
