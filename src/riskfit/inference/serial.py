"""Covariances for rows in time: by cosines, which adapt to persistence, and Newey and West's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.summing import Keyed
from riskfit.errors import RiskfitError
from riskfit.fitting.solution import Solution
from riskfit.inference.batches import Batch, sum_over_units
from riskfit.inference.covariance import Covariance, blind_directions, residual_df, row_shares, whitened_bread
from riskfit.inference.rowwise import Rowwise
from riskfit.linalg import Array
from riskfit.objective.local import times

MOST_SEGMENTS = 128  # of time, whose curvatures show how much slow variation the fit has absorbed
MOST_SEGMENT_CELLS = 2e7
FEWEST_SUMS = 16
CLEAR = 2.0  # standard errors of an autocorrelation
ABSORBED = 1e-6  # a direction with less than this share of its variation left in the residuals has no standard error


def _scores_by_time(solution: Solution) -> tuple[Array, Array]:
    """For each time, its rows' whitened scores and their slopes, summed."""
    root = solution.leverage_inverse.root

    def by_time(block: Block) -> list[Keyed]:
        found = []
        for piece in block.pieces(len(solution.theta)):
            local = solution.local(piece)
            slopes = times(piece.mass, local.slope)
            found.append(Keyed.of(piece.time, np.column_stack([local.scores(slopes, root), slopes])))
        return found

    parts = solution.data.sum(by_time)
    totals = np.zeros((len(solution.problem.bound.units["time"]), parts[0].values.shape[1]))
    for part in parts:
        totals[part.keys] += part.values
    return totals[:, : root.shape[1]], totals[:, root.shape[1] :]


def newey_west(solution: Solution, rows: Rowwise, lag: int) -> Covariance:
    """With Bartlett's weights. Rows that share a time are summed first."""
    if lag >= len(solution.problem.bound.units["time"]):
        raise RiskfitError(f"The lag must be less than the number of distinct times, not {lag}.")
    # Bartlett's weights count the windows of lag + 1 times that hold both of two times.
    totals = np.cumsum(np.pad(_scores_by_time(solution)[0], ((lag + 1, lag), (0, 0))), axis=0)
    windows = (totals[lag + 1 :] - totals[: -lag - 1]) @ whitened_bread(solution).T
    matrix = windows.T @ windows / (lag + 1)
    return Covariance("HAC", matrix, np.array(residual_df(solution, rows)), *blind_directions(solution, rows.blind))


def _persistence(series: Array) -> float:
    """The lag-one autocorrelation of some columns together."""
    centred = series - series.mean(axis=0)
    return float(np.vdot(centred[1:], centred[:-1]) / (np.vdot(centred, centred) or np.inf))


def cosine_count(scores: Array, slopes: Array) -> int:
    """As many cosines as lie where a first-order autoregression's spectrum is still near its value at 0.

    Noise or a short cycle can hide a slow wave from the lag-one autocorrelation. So sums of 2, 4, 8 and more times
    are looked at too, and count where they are clearly persistent.
    """
    count, summed = 0.4 * len(scores) ** (2 / 3), False
    while not summed or len(scores) >= FEWEST_SUMS:
        length = len(scores)
        persistence = min(max(_persistence(scores), _persistence(slopes), 0.0) + 2 / length, 1.0)
        if not summed or persistence > CLEAR / np.sqrt(length):
            count = min(count, length * (1 - persistence) / (3.5 * (1 + persistence)))
        scores, slopes = (own[length % 2 :: 2] + own[length % 2 + 1 :: 2] for own in (scores, slopes))
        summed = True
    return max(2, int(count))


def _left_in_residuals(solution: Solution, count: int) -> Array:
    """The share of the first cosines' variance that the fit leaves in its scores, as a whitened matrix.

    A trend, a season or a step takes up slow variation, which is the very part that the cosines measure.
    """
    length, size = len(solution.problem.bound.units["time"]), solution.leverage_inverse.root.shape[1]
    segments = int(min(length, np.clip(MOST_SEGMENT_CELLS / size**2, 8, MOST_SEGMENTS)))
    segment = np.arange(length) * segments // length

    def curvatures(batch: Batch) -> list[tuple[Array, Array]]:
        return [(batch.keys, batch.factor.mT @ batch.factor)]

    found = sum_over_units(solution, lambda block: segment[block.time], segments, curvatures, wide=False)
    keys, grams = map(np.concatenate, zip(*found, strict=True))
    left, whole = np.zeros((size, size)), np.zeros(len(keys))
    resolved = min(count, segments // 2)
    for order in range(1, resolved + 1):
        wave = np.sqrt(2) * np.cos(np.pi * order * (np.arange(length) + 0.5) / length)
        mean, square = (np.bincount(segment, own)[keys] / np.bincount(segment)[keys] for own in (wave, wave**2))
        taken = np.tensordot(mean, grams, 1)
        left -= taken @ taken
        whole += square
    left += np.tensordot(whole + count - resolved, grams, 1)
    # What a penalty adds to the Hessian is no variation, and needs no correction.
    return left / count + np.eye(size) - grams.sum(axis=0)


def cosine_covariance(solution: Solution, rows: Rowwise) -> Covariance:
    """The mean outer product of the scores' first cosine transforms (Lazarus, Lewis, Stock and Watson, 2018)."""
    from scipy.fft import dct

    scores, slopes = _scores_by_time(solution)
    count, root = cosine_count(scores, slopes), solution.leverage_inverse.root
    values, vectors = np.linalg.eigh(_left_in_residuals(solution, count))
    seen = values > ABSORBED
    restored = (vectors[:, seen] / np.sqrt(values[seen])) @ vectors[:, seen].T
    waves = dct(scores, norm="ortho", axis=0)[1 : count + 1] @ restored @ whitened_bread(solution).T
    blind = blind_directions(solution, np.hstack([rows.blind, root @ vectors[:, ~seen]]))
    row_df, bound = row_shares(solution, rows).coefficients()
    df = np.minimum(row_df, count)
    bound = bound and replace(bound, most=min(bound.most, count))
    return Covariance("EWC", waves.T @ waves * len(scores) / count, df, *blind, bound)
