"""AUC, by leaving out pairs of an event and a non-event.

Pooling leave-one-out predictions is biased: each row is scored by a fit that leans away from it. Both rows of a pair
must be scored by one fit. With many rows, each row meets a random tile of partners rather than all of them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from riskfit.errors import RiskfitError
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.scored import Scored, gather, jackknife
from riskfit.intervals import Estimate, critical
from riskfit.linalg import Array
from riskfit.losses.base import Loss, normal_density

PAIRS = 400_000  # about as many are formed, which trades the tiles' sampling error against memory
PARTNERS = 3  # pairs to a row at least, however many rows there are
TIE = 1e-9  # a smaller gap in η, or from an AUC of 0 or 1, is rounding


class _Tiles:
    """tiles × events × non-events: the differences in η, and each pair's weight. The weights sum to 1."""

    def __init__(self, rows: Scored) -> None:
        sides = [np.flatnonzero(rows.y == 1), np.flatnonzero(rows.y == 0)]
        sizes = [len(side) for side in sides]
        rng = np.random.default_rng(0)
        count = int(np.clip(sizes[0] * sizes[1] // max(PAIRS, PARTNERS * sum(sizes)), 1, min(sizes)))
        places, weights = [], []
        for side in sides:
            dealt = np.pad(
                rng.permutation(side[np.argsort(rows.eta[side])]), (0, -len(side) % count), constant_values=-1
            )
            places.append(dealt.reshape(-1, count).T)
            weights.append(np.where(places[-1] < 0, 0.0, rows.mass[places[-1]]))
        self.n_rows = len(rows.y)
        self.events, self.others = places
        self.weight = weights[0][:, :, None] * weights[1][:, None]
        self.weight /= self.weight.sum()
        self.gap = self.pooled = self._gaps(rows.eta)
        if rows.fold is None:
            events, others = self.events, self.others
            cross = rows.left[events] @ rows.right[others].mT - rows.right[events] @ rows.left[others].mT
            if rows.unit is not None:
                cross *= self._gaps(rows.unit) != 0
            # Rows that one step cannot tell apart are alike, whatever their separate refits say.
            self.gap = np.where(np.abs(self._gaps(rows.step) + cross) > TIE, self.pooled + cross, 0.0)

    def _gaps(self, values: Array) -> Array:
        return values[self.events][:, :, None] - values[self.others][:, None]

    def by_row(self, values: Array, other_sign: float = 1.0) -> Array:
        """Each row's weighted sum over its pairs."""
        weighted, totals = self.weight * values, np.zeros(self.n_rows + 1)
        totals[self.events] = weighted.sum(axis=2)
        totals[self.others] = other_sign * weighted.sum(axis=1)
        return totals[:-1]


def _wins(gap: Array) -> Array:
    return (np.sign(gap) * (np.abs(gap) > TIE) + 1) / 2


def _class_weights(rows: Scored) -> Array:
    """Each row's share of its class."""
    return rows.mass / np.where(rows.y == 1, rows.mass @ rows.y, rows.mass @ (1 - rows.y))


def _pair_sums(rows: Scored) -> Array:
    """Each row's wins, weight, and effect on the AUC as its η moves. Ranks give the pooled wins; tiles correct them."""
    _, rank = np.unique(rows.eta, return_inverse=True)
    weight, sensitivity = _class_weights(rows), np.zeros(len(rows.y))
    events, others = np.bincount(rank, weight * rows.y), np.bincount(rank, weight * (1 - rows.y))
    wins = weight * np.where(
        rows.y == 1, (np.cumsum(others) - others / 2)[rank], (1 - np.cumsum(events) + events / 2)[rank]
    )
    if not rows.left.size:
        return np.array([wins, weight, sensitivity])
    tiles = _Tiles(rows)
    typical = np.sqrt(np.sum(tiles.weight * np.square(tiles.gap - np.sum(tiles.weight * tiles.gap))))
    if len(tiles.gap) == 1 or typical <= TIE:
        wins, weight = tiles.by_row(_wins(tiles.gap)), tiles.by_row(np.ones(1))
    else:
        wins += tiles.by_row(_wins(tiles.gap) - (np.sign(tiles.pooled) + 1) / 2)
    if typical > TIE:
        bandwidth = typical * rows.copies.sum() ** -0.2  # the usual rate for a kernel density
        sensitivity = tiles.by_row(normal_density(tiles.gap / bandwidth) / bandwidth, -1.0)
    return np.array([wins, weight, sensitivity])


def _sums_in_strata(rows: Scored) -> Array:
    """Random folds of rows are alike, so pairs within one fold stand for all. Folds of clusters are not."""
    strata = np.zeros(len(rows.y), int)
    if rows.fold is not None and rows.unit is None:
        strata = rows.fold
    elif rows.fold is not None or rows.drift is not None:
        rows = replace(rows, eta=rows.levelled + rows.offset)
    pairs = np.bincount(strata, rows.mass * rows.y) * np.bincount(strata, rows.mass * (1 - rows.y))
    if not pairs.any():
        raise RiskfitError("AUC needs both outcomes among the rows that one fit scores. Use fewer folds, or more rows.")
    sums = np.zeros((3, len(rows.y)))
    for stratum in np.flatnonzero(pairs):
        inside = strata == stratum
        sums[:, inside] = pairs[stratum] / pairs.sum() * _pair_sums(rows if inside.all() else rows.rows(inside))
    return sums


def auc(held: HeldOut, loss: Loss, level: float) -> Estimate:
    """The chance that an event outranks a non-event. For independent rows of new data, the variance is DeLong's."""
    if not loss.outcome.is_binary:
        raise RiskfitError("AUC needs a two-valued outcome, under logistic, probit or hinge loss.")
    rows = gather(held)
    wins, weight, sensitivity = _sums_in_strata(rows)
    value = float(np.clip(wins @ rows.y, 0, 1))
    classes = np.column_stack([rows.y, 1 - rows.y])
    excess, copies = rows.by_unit((wins - value * weight)[:, None] * classes)
    shares, _ = rows.by_unit(weight[:, None] * classes)
    present = copies @ (shares > 0)
    if present.min() < 2:  # one row or cluster holds a whole class, so nothing shows how another would differ
        return Estimate(value)
    steps = (excess / (1 - shares)) @ np.sqrt(1 - 1 / present)
    crowding = copies @ np.square(shares)
    if not TIE < value < 1 - TIE:
        reach = 1 - ((1 - level) / 2) ** crowding.max()
        return Estimate(value, 0.0, max(value - reach, 0.0), min(value + reach, 1.0))
    variance, df = jackknife(steps, shares[:, crowding.argmax()], copies)
    se = np.sqrt(variance + rows.pair_variance(loss, sensitivity))
    reach = critical(level, df) * se / (value * (1 - value))
    return Estimate(value, se, expit(logit(value) - reach), expit(logit(value) + reach))
