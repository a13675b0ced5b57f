"""Covariances for rows in time: by cosines, which adapt to persistence, and Newey and West's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.summing import Keyed
from riskfit.errors import RiskfitError
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.covariance import Covariance, non_estimable_directions, residual_df, row_shares, whitened_bread
from riskfit.inference.degrees import outputs_of
from riskfit.inference.row_influence import RowInfluence
from riskfit.linalg import Array
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

MOST_SEGMENTS = 128  # of time, whose curvatures show how much slow variation the fit has absorbed
MOST_SEGMENT_CELLS = 2e7  # segments × coefficients², which bounds the memory
FEWEST_SUMS = 16  # fewer say too little of their autocorrelation
CLEAR = 2.0  # standard errors of an autocorrelation
ABSORBED = 0.01  # scores with less than this share of their slow variation left say nothing of its size
FEWEST_SEGMENTS = 8  # kept however wide the model, at the cost of that memory
COSINE_RATE = 0.4  # times T^(2/3): the rule of Lazarus, Lewis, Stock and Watson
PERSISTENCE_MARGIN = 3.5  # a larger one keeps fewer cosines, for less bias and fewer degrees of freedom


def _scores_by_time(solution: Solution) -> tuple[Array, Array]:
    """For each time, its rows' whitened scores and their gradients, summed."""
    root = solution.gauss_newton.root

    def by_time(block: Block) -> list[Keyed]:
        found = []
        for piece in block.pieces(len(solution.theta)):
            local = solution.local(piece)
            gradients = times(piece.mass, local.gradient)
            found.append(Keyed.of(piece.time, np.column_stack([local.scores(gradients, root), gradients])))
        return found

    parts = solution.data.sum(by_time)
    totals = np.zeros((len(solution.problem.bound.units["time"]), parts[0].values.shape[1]))
    for part in parts:
        totals[part.keys] += part.values
    return totals[:, : root.shape[1]], totals[:, root.shape[1] :]


def newey_west(solution: Solution, rows: RowInfluence, lag: int) -> Covariance:
    """With Bartlett's weights. Rows that share a time are summed first."""
    if lag >= len(solution.problem.bound.units["time"]):
        raise RiskfitError(f"The lag must be less than the number of distinct times, not {lag}.")
    # Bartlett's weights count the windows of lag + 1 times that hold both of two times.
    totals = np.cumsum(np.pad(_scores_by_time(solution)[0], ((lag + 1, lag), (0, 0))), axis=0)
    windows = (totals[lag + 1 :] - totals[: -lag - 1]) @ whitened_bread(solution).T
    matrix = windows.T @ windows / (lag + 1)
    return Covariance(
        "HAC", matrix, np.array(residual_df(solution, rows)), *non_estimable_directions(solution, rows.non_estimable)
    )


def _persistence(series: Array) -> float:
    """The lag-one autocorrelation of some columns together."""
    centred = series - series.mean(axis=0)
    return float(np.vdot(centred[1:], centred[:-1]) / (np.vdot(centred, centred) or np.inf))


def cosine_count(scores: Array, gradients: Array) -> int:
    """As many cosines as lie where a first-order autoregression's spectrum is still near its value at 0.

    Noise or a short cycle can hide a slow wave from the lag-one autocorrelation. So sums of 2, 4, 8 and more times
    are looked at too, and count where they are clearly persistent.
    """
    count, summed = COSINE_RATE * len(scores) ** (2 / 3), False
    while not summed or len(scores) >= FEWEST_SUMS:
        length = len(scores)
        persistence = min(max(_persistence(scores), _persistence(gradients), 0.0) + 2 / length, 1.0)
        if not summed or persistence > CLEAR / np.sqrt(length):
            count = min(count, length * (1 - persistence) / (PERSISTENCE_MARGIN * (1 + persistence)))
        scores, gradients = (own[length % 2 :: 2] + own[length % 2 + 1 :: 2] for own in (scores, gradients))
        summed = True
    return max(2, int(count))


def _left_in_residuals(solution: Solution, count: int) -> tuple[Array, Array, Array]:
    """The whitened curvature, the part of it whose variance the cosines still show, and directions of a single time.

    A trend, a season or a step takes up slow variation, which is the very part that the cosines measure.
    """
    length, size = len(solution.problem.bound.units["time"]), solution.gauss_newton.root.shape[1]
    segments = int(min(length, np.clip(MOST_SEGMENT_CELLS / size**2, FEWEST_SEGMENTS, MOST_SEGMENTS)))
    segment = np.arange(length) * segments // length

    def curvatures(batch: Batch) -> list[tuple[Array, Array, Array]]:
        singletons = batch.singletons[1].mT.reshape(-1, size) if segments == length else np.empty((0, size))
        return [(batch.keys, batch.factor.mT @ batch.factor, singletons[singletons.any(axis=1)])]

    found = sum_over_units(solution, lambda block: segment[block.time], segments, curvatures, wide=False)
    keys, grams, singletons = map(np.concatenate, zip(*found, strict=True))
    middles = (np.bincount(segment, np.arange(length) + 0.5) / np.bincount(segment))[keys] / length
    # Cosines too fast for the segments are taken to lose as much as the others do.
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, max(min(count, segments // 2), 1) + 1), middles))
    taken = np.tensordot(waves, grams, 1).reshape(-1, size)
    left = np.tensordot(np.square(waves).mean(axis=0), grams, 1) - taken.T @ taken / len(waves)
    return grams.sum(axis=0), left, singletons.T


def _slow_variance(solution: Solution, seen: Array, left: Array) -> float:
    """For each unit of curvature: the most that the rows, all the scores, or the intercepts' scores show."""
    root, size = solution.gauss_newton.root, len(solution.theta)
    subspaces = [np.eye(len(seen))]
    if solution.averager is not None and solution.problem.bound.design.intercept:
        intercepts = solution.sums.curvature[:, :: size // outputs_of(solution)]
        subspaces.append(np.linalg.qr(root.T @ intercepts)[0])
    shown = [(np.trace(own.T @ seen @ own), np.trace(own.T @ left @ own)) for own in subspaces]
    return max([solution.sums.dispersion] + [part / share for part, share in shown if share > ABSORBED])


def cosine_covariance(solution: Solution, rows: RowInfluence) -> Covariance:
    """The mean outer product of the scores' first cosine transforms (Lazarus, Lewis, Stock and Watson, 2018).

    What the fit has absorbed of them is put back, at the variance of what it has left.
    """
    from scipy.fft import dct

    scores, gradients = _scores_by_time(solution)
    count, root, bread = cosine_count(scores, gradients), solution.gauss_newton.root, whitened_bread(solution)
    waves = dct(scores, norm="ortho", axis=0)[1 : count + 1]
    seen = waves.T @ waves * len(scores) / count
    whole, left, singletons = _left_in_residuals(solution, count)
    values, vectors = np.linalg.eigh(whole - left)
    absorbed = (vectors * np.maximum(values, 0.0)) @ vectors.T
    matrix = bread @ (seen + _slow_variance(solution, seen, left) * absorbed) @ bread.T
    row_df, bound = row_shares(solution, rows).coefficients()
    if bound is not None:
        bound = replace(bound, most=min(bound.most, count))
    non_estimable = non_estimable_directions(solution, np.hstack([rows.non_estimable, root @ singletons]))
    return Covariance("EWC", matrix, np.minimum(row_df, count), *non_estimable, bound)
