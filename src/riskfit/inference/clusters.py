"""Cluster-robust covariances, CR0 to CR3, with Satterthwaite's degrees of freedom.

A cluster's residuals have covariance I + F C F' under the working model, where F is its factor. CR2 multiplies them
by that matrix to the power −1/2, and CR3 by the inverse of I minus its leverages.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block
from riskfit.fitting.solution import Solution
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.covariance import RESTS_ON, Covariance, blind_directions
from riskfit.linalg import Array, power_excess, psd_root, unit_diagonal

POWERS = {"CR0": 0.0, "CR1": 0.0, "CR2": -0.5, "CR3": -1.0}
MOST_DF_CELLS = 4_000_000
MOST_DF_WORK = 5e10


class _Sums(NamedTuple):
    meat: Array
    clusters: int
    blind: list[Array]
    traces: Any = None  # for each contrast, sums over clusters that make up tr Γ and tr Γ²
    products: Any = None


def _job(kind: str, middle: Array | None, contrasts: Array | None, *, exact: bool) -> Callable[[Batch], _Sums]:
    """`middle` is C for wide batches. For narrow ones C is −I."""
    power = POWERS[kind]

    def job(batch: Batch) -> _Sums:
        factor, score = batch.factor, batch.score[:, :, None]
        half = 0 if middle is None else len(middle) // 2
        narrow = batch
        if middle is not None:
            grams = factor[:, :, :half].mT @ factor[:, :, half:]
            narrow = Batch.from_grams(batch.keys, (grams + grams.mT) / 2, batch.score[:, half:])
        targets = contrasts
        if middle is not None and kind == "CR3":
            undo = np.eye(half) + narrow.factor.mT @ power_excess(narrow.leverages, -1) @ narrow.factor
            score, targets = undo @ score[:, half:], None if contrasts is None else undo @ contrasts
        seen = None if targets is None else factor[:, :, half:] @ targets
        if power and (middle is None or kind == "CR2"):
            leverages = batch.leverages if middle is None else -(factor @ middle @ factor.mT)
            excess = power_excess(leverages, power)
            score = score + factor.mT @ (excess @ (factor @ (score if middle is None else -middle @ score)))
            seen = None if seen is None else seen + leverages @ (excess @ seen)
        score, directions = score[:, -narrow.score.shape[1] :, 0], narrow.alone[1]
        blind = [directions.transpose(1, 0, 2).reshape(directions.shape[1], -1)] * bool(directions.size)
        sums = _Sums(score.T @ score, len(score), blind)
        if seen is None:
            return sums
        shared = factor.mT @ seen
        own = np.einsum("grc,grc->gc", seen, seen)
        cross = np.einsum("gmc,gmc->gc", shared, -shared if middle is None else middle @ shared)
        traces = np.array([own + cross, own * (own + 2 * cross), np.square(own + cross)]).sum(axis=1)
        by_contrast = np.ascontiguousarray(shared.transpose(2, 0, 1))
        return sums._replace(traces=traces, products=by_contrast.mT @ by_contrast if exact else None)

    return job


def _satterthwaite(sums: _Sums, middle: Array | None) -> Array:
    trace, partial, diagonal = sums.traces
    if sums.products is None:  # without the terms between clusters, which take about one degree of freedom
        return np.maximum(trace**2 / diagonal - 1, 1.0)
    products = sums.products if middle is None else middle @ sums.products
    return trace**2 / (partial + np.einsum("cij,cji->c", products, products))


def _one_way(
    solution: Solution,
    kind: str,
    codes: Callable[[Block], Array],
    count: int,
    also: Callable[[Batch], Any] | None,
    *,
    df: bool = True,
) -> tuple[Covariance, Any]:
    root, middle = solution.leverage_inverse.root, None
    rank = root.shape[1]
    if "weights" in solution.problem.bound.rows.roles:
        twice = solution.data.sum(
            lambda block: solution.local(replace(block, weight=np.square(block.masses / block.counts))).curvature()
        )
        middle, also = np.block([[root.T @ twice @ root, -np.eye(rank)], [-np.eye(rank), np.zeros((rank, rank))]]), None
    width = rank if middle is None else 2 * rank

    def affordable(contrasts: int) -> bool:
        return contrasts * width**2 <= min(MOST_DF_CELLS, MOST_DF_WORK / count)

    def run(contrasts: Array | None, also: Callable[[Batch], Any] | None) -> Any:
        job = _job(kind, middle, contrasts, exact=contrasts is not None and affordable(contrasts.shape[1]))

        def both(batch: Batch) -> Any:
            return job(batch), None if also is None else also(batch)

        return sum_over_units(
            solution, lambda block: (block, codes(block)), count, both, wide=middle is not None, overlap=False
        )

    contrasts = solution.coordinates.coefficients(root).T
    contrasts = contrasts / np.maximum(np.abs(contrasts).max(axis=0, initial=0.0), 1e-300)
    at_once = df and affordable(contrasts.shape[1])
    sums, extra = run(contrasts if at_once else None, also)
    blind = np.hstack([np.empty((rank, 0)), *sums.blind])
    blind = blind[:, blind.any(axis=0)]
    dfs = _satterthwaite(sums, middle) if at_once else np.full(contrasts.shape[1], np.nan)
    live = np.square(blind.T @ contrasts).sum(axis=0) < RESTS_ON * np.square(contrasts).sum(axis=0)
    if df and not at_once and live.any():
        dfs[live] = _satterthwaite(run(contrasts[:, live], None)[0], middle)
    bread = (
        root
        if solution.model.linear
        else solution.inverse.solve(solution.objective.penalised(solution.sums.curvature) @ root)
    )
    matrix = bread @ sums.meat @ bread.T * (sums.clusters / (sums.clusters - 1) if kind == "CR1" else 1.0)
    return Covariance(kind, matrix, np.where(live, dfs, np.nan), blind_directions(solution, root @ blind)), extra


def cluster_covariance(
    solution: Solution, kind: str, also: Callable[[Batch], Any] | None = None
) -> tuple[Covariance, Any]:
    """Where it can, this sums `also` over the first way's batches in the same pass."""
    units = solution.problem.bound.units
    count = len(units["cluster"])
    first, extra = _one_way(solution, kind, lambda block: block.cluster[:, 0], count, also)  # type: ignore[index]
    if "cluster2" not in units:
        return first, extra
    others = len(units["cluster2"])
    second, _ = _one_way(solution, kind, lambda block: block.cluster[:, 1], others, None)  # type: ignore[index]
    cells = min(count * others, solution.problem.bound.census.n_rows)
    both, _ = _one_way(solution, kind, lambda block: block.cluster @ np.array([others, 1]), cells, None, df=False)
    # The difference need not be positive. Its negative part, relative to the sum, is dropped.
    total, scale = unit_diagonal(first.matrix + second.matrix)
    values, vectors = np.linalg.eigh(total)
    vectors, lengths = vectors[:, values > 1e-12], np.sqrt(values[values > 1e-12])
    overlap = (vectors / lengths).T @ (both.matrix / scale / scale[:, None]) @ (vectors / lengths)
    factor = scale[:, None] * (vectors * lengths) @ psd_root(np.eye(len(lengths)) - overlap)
    return Covariance(
        kind, factor @ factor.T, np.minimum(first.df, second.df), np.hstack([first.blind, second.blind])
    ), extra
