"""Held-out predictions gathered in memory, for the metrics that compare rows with each other.

Each row is scored by a fit that leans away from it: without an event, every prediction falls a little. Pooled as they
are, the predictions of a weak model therefore rank the rows backwards. `Scored.shift` measures that lean.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block, ByRow, Dataset
from riskfit.errors import RiskfitError
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.evaluation.outliers import masses_without_outliers
from riskfit.intervals import pair_variance
from riskfit.linalg import Array
from riskfit.losses.base import Loss

MOST_CELLS = 30_000_000  # of `left` and of `right`, which bounds the memory
MOST_MAGNIFIED = 5.0  # beyond a leverage of 0.8, one step says little about a unit
FAR_OFF = 0.5  # a refit that goes less than this share of one step's way shows that the step is wrong
LEVELLING_ROWS = 20_000  # on which the fits that forecast are brought to the same mean
ROUNDING = 1e-10  # predictions that differ by less than this share of their size are the same


def check_predicts_mean(loss: Loss, what: str) -> None:
    """Refuse a loss whose predictions cannot be held against the mean outcome."""
    if not loss.predicts_mean or loss.outputs is not None:
        raise RiskfitError(f"{what} needs a model of one mean, which {loss.name} loss does not give.")


def offsets(block: Block) -> Array:
    """The rows' offsets, with zeros spelt out."""
    return np.zeros(len(block)) if block.offset is None else block.offset


def exposures(loss: Loss, offset: Array) -> Array:
    """What turns a rate into a mean: exp(offset) under a log link, and otherwise 1."""
    return np.exp(offset) if loss.link.multiplies else np.ones(len(offset))


def totals_by(codes: Array, values: Array) -> Array:
    """Σ values for each code from 0, along the first axis."""
    totals = np.zeros((codes.max() + 1, *values.shape[1:]))
    np.add.at(totals, codes, values)
    return totals


@dataclass(frozen=True)
class Scored:
    """Leaving row j out, with its cluster or fold, moves row i's η by left[i] @ right[j]. They may have no columns."""

    y: Array
    mass: Array
    copies: Array
    offset: Array
    keys: Array
    eta: Array
    step: Array  # η by one Newton step, where `eta` may come from a refit
    left: Array
    right: Array
    unit: Array | None = None  # codes from 0
    fold: Array | None = None
    drift: Array | None = None  # for forecasts, the shift of the fit that made each

    def rows(self, chosen: Array) -> Scored:
        """Some of the rows."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: own[chosen] for name, own in columns.items() if own is not None})

    @cached_property
    def shift(self) -> Array:
        """How far leaving each row out moves the mean prediction of all the rows."""
        if not self.left.size:
            return np.zeros(len(self.y)) if self.drift is None else self.drift
        return self.right @ np.average(
            self.left, axis=0, weights=masses_without_outliers(self.fitted, self.mass, self.copies)
        )

    @cached_property
    def levelled(self) -> Array:
        """η without its offset, and with every fit brought to the same mean. It is 0 if the fits are constants."""
        if np.ptp(self.step - self.offset - self.shift) <= ROUNDING * np.abs(self.step).max():
            return np.zeros(len(self.y))
        return self.eta - self.offset - self.shift

    @property
    def fitted(self) -> Array:
        """η without its offset, with the row left in."""
        return self.step - self.offset - np.vecdot(self.left, self.right)

    def by_unit(self, values: Array) -> tuple[Array, Array]:
        """Each independent unit's total, and how many times the unit stands."""
        if self.unit is None:
            return (values.T / self.copies).T, self.copies
        totals = totals_by(self.unit, values)
        return totals, np.ones(len(totals))

    def _magnified(self, loss: Loss) -> Array | float:
        """1 / (1 − leverage): the other rows move a row's η that much more once its own unit has left the fit."""
        if self.fold is not None or not loss.predicts_mean:
            return 1.0
        _, gradient, curvature = loss.expand(self.y, self.fitted + self.offset)
        moved = np.vecdot(self.left, self.right)
        held, pull = (self.mass * own * moved for own in (curvature * moved, gradient))
        if self.unit is not None:
            held, pull = (np.bincount(self.unit, own)[self.unit] for own in (held, pull))
        return np.minimum(1 + held / np.where(pull > 0, pull, np.inf), MOST_MAGNIFIED)

    def pair_variance(self, loss: Loss, sensitivity: Array) -> float:
        """What the rows' effect on each other's predictions adds, given the statistic's derivative in each η."""
        if not self.left.size:
            return 0.0
        sensitivity = sensitivity * self._magnified(loss)
        left = (self.left - np.average(self.left, axis=0, weights=np.abs(sensitivity) + 1e-300)) * sensitivity[:, None]
        right, copies = self.right, self.copies
        together = self.unit if self.fold is None else self.fold
        if together is not None:
            present, first, codes = np.unique(together, return_index=True, return_inverse=True)
            left, right, copies = totals_by(codes, left), right[first], np.ones(len(present))
        return pair_variance(left.T @ right, (np.square(np.vecdot(left, right)) / copies).sum(), 1.0)


def jackknife(steps: Array, shares: Array, copies: Array) -> tuple[float, float]:
    """The variance and its degrees of freedom, from each unit's effect on a statistic and its share of the weight.

    The degrees of freedom are the fewer of those that the units' sizes allow, and those that their effects show.
    """
    squares = copies @ np.square(steps)
    by_size = 1 / (copies @ np.square(shares)) - 1
    if not squares > 0:
        return 0.0, max(by_size, 1.0)
    # Normal effects have a kurtosis of 3, and then this is the number of units.
    by_effect = 2 / max(copies @ np.square(np.square(steps) / squares) - 1 / copies.sum(), 1e-300)
    return float(squares), max(min(by_size, by_effect), 1.0)


def gather(held: HeldOut, *, sample: bool = True) -> Scored:
    """All the pieces' rows. Beyond `MOST_CELLS`, a sample of them; or without `sample`, no `left` and `right`."""
    pieces = held.pieces
    paired = len(pieces) == 1 and pieces[0].pairs is not None
    sizes = [piece.data.sum(_size) for piece in pieces]
    n_rows, cells = np.sum([size for size in sizes if size is not None], axis=0)
    folded = len(pieces) > 1 and not held.in_time
    if not paired:
        cells = n_rows * len(pieces) if folded else 0
    share = MOST_CELLS / max(cells, 1)
    if share < 1 and not sample:
        paired = folded = False
        share = 1.0
    found = [(piece, _columns(held, piece, share, paired=paired)) for piece in pieces]
    kept = [(piece, own) for piece, own in found if own is not None]
    unit, *columns = map(np.concatenate, zip(*(own for _, own in kept), strict=True))
    rows = Scored(*columns)
    if held.units is not None:
        rows = replace(rows, unit=np.unique(unit, return_inverse=True)[1])
    if held.in_time:
        return replace(rows, drift=_drifts(held, LEVELLING_ROWS / n_rows)[rows.unit])
    if not folded:
        return _checked_by_refits(rows)
    fold = np.repeat(np.arange(len(kept)), [len(own[0]) for _, own in kept])
    every = np.column_stack([_predictions(piece, share, rows.keys) for piece, _ in kept])
    return replace(rows, fold=fold, left=every - every.mean(axis=1, keepdims=True), right=np.eye(len(kept))[fold])


def _checked_by_refits(rows: Scored) -> Scored:
    """Shorten the steps of units whose refit moved their own rows much less than one step does."""
    moved = np.vecdot(rows.left, rows.right)
    codes = np.arange(len(rows.y)) if rows.unit is None else rows.unit
    stepped, refitted = (np.bincount(codes, rows.mass * moved * own) for own in (moved, moved + rows.eta - rows.step))
    share = np.clip(refitted / np.where(stepped > 0, stepped, np.inf), 0, 1)[codes]
    share = np.where(share < FAR_OFF, share, 1.0)
    return replace(rows, step=rows.step - (1 - share) * moved, right=rows.right * share[:, None])


def _drifts(held: HeldOut, share: float) -> Array:
    """For each block of time, how far the fit that forecast it lies above the others, on the same rows."""
    assert held.units is not None
    units, means = held.units, {}
    same = Block.stack([own for piece in held.pieces for own in piece.data.sample(share).sum(lambda b: [b]) or []])
    for piece in held.pieces:
        # A row's time decides which fit predicts it.
        for unit, time in dict(piece.data.sum(lambda block: _first_times(block, units(block))) or []).items():
            eta = piece.eta(replace(same, time=np.full(len(same), time))) - offsets(same)
            means[unit] = np.average(eta, weights=masses_without_outliers(eta, same.masses, same.counts))
    found = np.array([means[unit] for unit in sorted(means)])
    return found - found.mean()


def _first_times(block: Block, units: Array) -> list[tuple[int, int]]:
    present, first = np.unique(units, return_index=True)
    return list(zip(present.tolist(), np.asarray(block.time)[first].tolist(), strict=True))


def _size(block: Block) -> Array:
    return np.array([len(block), len(block) * block.X.shape[1]])


def _columns(held: HeldOut, piece: Predictor, share: float, *, paired: bool) -> list[Array] | None:
    def columns(block: Block) -> tuple[list[Array], ...]:
        eta, nothing = piece.eta(block), np.empty((len(block), 0))
        steps = piece.pairs(block) if paired and piece.pairs else (eta, nothing, nothing)
        unit = block.index if held.units is None else held.units(block)
        return tuple(
            [own] for own in (unit, block.y, block.masses, block.counts, offsets(block), block.keys, eta, *steps)
        )

    found = piece.data.sample(share).sum(columns)
    return None if found is None else [np.concatenate(own) for own in found]


def _predictions(piece: Predictor, share: float, keys: Array) -> Array:
    """One fold's fit, on the rows of every fold."""
    everyone = Dataset(piece.data.storage).sample(share)
    known = ByRow.of(*map(np.concatenate, everyone.sum(lambda block: ([block.keys], [piece.eta(block)]))))
    return known.values[np.searchsorted(known.keys, keys)]
