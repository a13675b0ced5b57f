"""AUC and the calibration slope, by leaving out pairs of an event and a non-event.

Pooling leave-one-out predictions is biased: each row is scored by a fit that leans away from it. Both rows of a pair
must be scored by one fit. With many rows, each row meets a random tile of partners rather than all of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.inference.estimates import Estimate, critical, pair_variance
from riskfit.inference.held_out import HeldOut, Piece
from riskfit.linalg import Array
from riskfit.losses.base import Loss, normal_density
from riskfit.losses.classification import Logistic
from riskfit.objective.local import Local
from riskfit.objective.model import Model
from riskfit.objective.sums import Objective
from riskfit.solvers.newton import newton
from riskfit.solvers.runs import run_alone

PAIRS = 400_000
PARTNERS = 3
MOST_CELLS = 30_000_000


@dataclass(frozen=True)
class _Rows:
    y: Array
    mass: Array
    copies: Array
    unit: Array | None
    eta: Array
    left: Array
    right: Array

    def variance(self, shares: Array) -> float:
        """Of a sum, from each row's share of it."""
        return float(
            np.square(shares / np.sqrt(self.copies) if self.unit is None else np.bincount(self.unit, shares)).sum()
        )

    def pair_variance(self, sensitivity: Array) -> float:
        """What the rows' effect on each other's predictions adds, given the statistic's derivative in each η."""
        if not self.left.size or self.unit is not None:
            return 0.0
        left = (self.left - np.average(self.left, axis=0, weights=np.abs(sensitivity) + 1e-300)) * sensitivity[:, None]
        return pair_variance(left.T @ self.right, (np.square(np.vecdot(left, self.right)) / self.copies).sum(), 1.0)


def _collect(held: HeldOut, piece: Piece, *, pairs: bool = True) -> _Rows | None:
    def columns(block: Block) -> tuple[list[Array], ...]:
        nothing = np.empty((len(block), 0))
        eta = piece.pairs(block) if pairs and piece.pairs else (piece.eta(block), nothing, nothing)
        unit = block.index if held.units is None else held.units(block)
        return tuple([own] for own in (block.y, block.masses, block.counts, unit, *eta))

    cells = piece.data.sum(lambda block: len(block) * block.X.shape[1]) if pairs and piece.pairs else 0
    found = piece.data.sample(MOST_CELLS / max(cells, 1)).sum(columns)
    if found is None:
        return None
    rows = _Rows(*map(np.concatenate, found))
    return replace(rows, unit=None) if held.units is None else rows


class _Tiles:
    """tiles × events × non-events: the differences in η, and each pair's weight. Each class's weights sum to 1."""

    def __init__(self, rows: _Rows) -> None:
        sides = [np.flatnonzero(rows.y == 1), np.flatnonzero(rows.y == 0)]
        sizes, rng = [len(side) for side in sides], np.random.default_rng(0)
        count = int(np.clip(sizes[0] * sizes[1] // max(PAIRS, PARTNERS * sum(sizes)), 1, min(sizes)))
        places, weights = [], []
        for side in sides:
            dealt = np.pad(
                rng.permutation(side[np.argsort(rows.eta[side])]), (0, -len(side) % count), constant_values=-1
            )
            places.append(dealt.reshape(-1, count).T)
            weights.append(np.where(places[-1] < 0, 0.0, rows.mass[places[-1]]))
        self.n_rows, (self.events, self.others) = len(rows.y), places
        self.weight = weights[0][:, :, None] * weights[1][:, None]
        self.weight /= self.weight.sum()
        self.pooled = rows.eta[self.events][:, :, None] - rows.eta[self.others][:, None]
        cross = (
            rows.left[self.events] @ rows.right[self.others].mT - rows.right[self.events] @ rows.left[self.others].mT
        )
        if rows.unit is not None:
            cross *= rows.unit[self.events][:, :, None] != rows.unit[self.others][:, None]
        self.gap = self.pooled + cross

    def by_row(self, values: Array, other_sign: float = 1.0) -> Array:
        """Each row's weighted sum over its pairs."""
        weighted, totals = self.weight * values, np.zeros(self.n_rows + 1)
        totals[self.events], totals[self.others] = weighted.sum(axis=2), other_sign * weighted.sum(axis=1)
        return totals[:-1]


def _wins(gap: Array) -> Array:
    return (np.sign(gap) * (np.abs(gap) > 1e-9) + 1) / 2


def _both_classes(held: HeldOut, loss: Loss, what: str) -> list[_Rows]:
    if loss.outcome != "binary":
        raise RiskfitError(f"{what} needs a two-valued outcome, under logistic, probit or hinge loss.")
    found = [rows for piece in held.pieces if (rows := _collect(held, piece)) and 0 < rows.y.sum() < len(rows.y)]
    if not found:
        raise RiskfitError(
            f"{what} needs both outcomes among the rows that one fit scores. Use fewer folds, or more rows."
        )
    return found


def _pair_masses(parts: list[_Rows]) -> Array:
    masses = np.array([(rows.mass @ rows.y) * (rows.mass @ (1 - rows.y)) for rows in parts])
    return masses / masses.sum()


def _auc_shares(rows: _Rows) -> tuple[float, Array, Array, float]:
    """The AUC, each row's wins and weight, and the pair variance. Ranks give the pooled value; tiles correct it."""
    _, rank = np.unique(rows.eta, return_inverse=True)
    weight = rows.mass / np.where(rows.y == 1, rows.mass @ rows.y, rows.mass @ (1 - rows.y))
    events, others = np.bincount(rank, weight * rows.y), np.bincount(rank, weight * (1 - rows.y))
    wins = weight * np.where(
        rows.y == 1, (np.cumsum(others) - others / 2)[rank], (1 - np.cumsum(events) + events / 2)[rank]
    )
    extra = 0.0
    if rows.left.size:
        tiles = _Tiles(rows)
        won = _wins(tiles.gap)
        few = len(tiles.gap) == 1 or not (np.abs(tiles.gap) > 1e-9).any()
        wins = tiles.by_row(won) if few else wins + tiles.by_row(won - (np.sign(tiles.pooled) + 1) / 2)
        weight = tiles.by_row(np.ones(1)) if few else weight
        bandwidth = np.std(tiles.gap) * len(rows.y) ** -0.2
        if bandwidth > 1e-9:
            extra = rows.pair_variance(tiles.by_row(normal_density(tiles.gap / bandwidth) / bandwidth, -1.0))
    return float(wins @ rows.y), wins, weight, extra


def auc(held: HeldOut, loss: Loss, level: float) -> Estimate:
    parts = _both_classes(held, loss, "AUC")
    found, masses = [_auc_shares(rows) for rows in parts], _pair_masses(parts)
    value = float(np.clip(masses @ [own[0] for own in found], 0, 1))
    variance = sum(
        mass**2 * (rows.variance(wins - value * weight) + extra)
        for mass, rows, (_, wins, weight, extra) in zip(masses, parts, found, strict=True)
    )
    fewer = min(sum(rows.copies @ (rows.y == side) for rows in parts) for side in (0, 1))
    units = min(fewer, sum(len(np.unique(rows.unit)) for rows in parts if rows.unit is not None) or fewer)
    se = np.sqrt(variance * units / max(units - 1, 1))
    if not 1e-9 < value < 1 - 1e-9:
        reach = 1 - ((1 - level) / 2) ** (1 / fewer)
        return Estimate(value, se, max(value - reach, 0.0), min(value + reach, 1.0))
    reach = critical(level, max(units - 1, 1)) * se / (value * (1 - value))
    return Estimate(value, se, expit(logit(value) - reach), expit(logit(value) + reach))


def _slope_fit(loss: Loss, block: Block) -> tuple[Array, Local, Any]:
    objective = Objective(Model(loss), Dataset.of(block, 65_536), block.masses.sum(), block.X.shape[1])
    try:
        theta, _, inverse, *_ = run_alone(objective, newton(objective, np.eye(objective.size)[-1], tolerance=1e-12))
    except NoOptimumError:
        raise RiskfitError(
            "The calibration slope has no finite value: the predictions are constant, or never wrong."
        ) from None
    return theta, objective.model.local(block, theta), inverse


def calibration_slope(held: HeldOut, loss: Loss, level: float) -> Estimate:
    """By pairs for a logistic fit's own rows. Otherwise, the slope of the outcome on η under the model's loss."""
    if not loss.predicts_mean or loss.outcome == "classes":
        raise RiskfitError(f"A calibration slope needs a model of one mean, which {loss.name} loss does not give.")
    if isinstance(loss, Logistic) and (len(held.pieces) > 1 or held.pieces[0].pairs):
        value, variance = _paired_slope(_both_classes(held, loss, "The calibration slope"))
    else:
        parts = [rows for piece in held.pieces if (rows := _collect(held, piece, pairs=False))]
        y, mass, eta = (np.concatenate([getattr(rows, name) for rows in parts]) for name in ("y", "mass", "eta"))
        theta, local, inverse = _slope_fit(loss, Block(DenseMatrix(eta[:, None], True), y, np.arange(len(y)), mass))
        shares = np.split(
            local.scores(mass * local.slope, inverse.matrix)[:, 1], np.cumsum([len(rows.y) for rows in parts])
        )
        value, variance = theta[1], sum(rows.variance(own) for rows, own in zip(parts, shares, strict=False))
    reach = critical(level, np.inf) * np.sqrt(variance)
    return Estimate(value, np.sqrt(variance), value - reach, value + reach)


def _paired_slope(parts: list[_Rows]) -> tuple[float, float]:
    """The b that maximises Σ log sigmoid(b × gap), in which the intercept cancels."""
    tiles, masses = [_Tiles(rows) for rows in parts], _pair_masses(parts)
    gap = np.concatenate([own.gap.ravel() for own in tiles])
    weight = np.concatenate([mass * own.weight.ravel() for mass, own in zip(masses, tiles, strict=True)])
    gap[np.abs(gap) < 1e-9] = 0.0
    (slope,), _, inverse = _slope_fit(
        Logistic(), Block(DenseMatrix(gap[:, None]), np.ones(len(gap)), np.arange(len(gap)), weight)
    )
    variance = 0.0
    for mass, rows, own in zip(masses, parts, tiles, strict=True):
        miss = expit(-slope * own.gap)
        sensitivity = own.by_row(miss * (1 - slope * own.gap * (1 - miss)), -1.0)
        variance += mass**2 * (rows.variance(own.by_row(miss * own.gap)) + rows.pair_variance(sensitivity))
    return slope, variance * inverse.matrix[0, 0] ** 2
