"""Predictions for rows from fits that did not see them, however they were made, and their mean scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block, Dataset, View, sum_together
from riskfit.data.summing import Keyed, sum_in_order
from riskfit.data.units import Units
from riskfit.intervals import Moments
from riskfit.linalg import Array

MOST_PERSISTENT = 0.8  # a few blocks cannot tell more, and the interval would have no end


class Predictor(NamedTuple):
    """A fit's predictions for the rows of `data`, which has them in the columns that this fit reads."""

    data: Dataset
    eta: Callable[[Block], Array]
    # (η, left, right), such that leaving row j out as well moves row i's η by left[i] @ right[j].
    pairs: Callable[[Block], tuple[Array, Array, Array]] | None = None

    def on(self, view: View) -> Predictor:
        """For the rows that a view leaves."""
        return self._replace(data=self.data.map(view))


@dataclass(frozen=True)
class HeldOut:
    """Predictions for rows that their predictors never saw: by one step, folds, forward in time, or new data."""

    pieces: Sequence[Predictor]
    units: Callable[[Block], Array] | None = None  # the clusters or blocks of time, if rows are not independent
    pair_variance: float = 0.0  # of the mean loss
    in_time: bool = False  # the units are blocks of time, in the order of their codes
    losses: Moments | None = None  # of the learner's own loss, if the pass that made the predictions summed it

    @staticmethod
    def of(pieces: Sequence[Predictor], units: Units | None, pair_variance: float = 0.0) -> HeldOut:
        """These predictions, with the rows' dependence on each other."""
        if units is None:
            return HeldOut(pieces, pair_variance=pair_variance)
        return HeldOut(pieces, units.of, pair_variance, units.in_time)

    def sampled(self, share: float) -> HeldOut:
        """For about this share of the rows."""
        return replace(self, pieces=[own._replace(data=own.data.sample(share)) for own in self.pieces], losses=None)

    def sum(self, function: Callable[[Block, Array], Any]) -> Any:
        return sum_in_order(lambda piece: piece.data.sum(lambda block: function(block, piece.eta(block))), self.pieces)

    def moments(self, score: Callable[[Array, Array], Array]) -> Moments:
        """Of a per-row function of (y, η)."""
        return paired_moments([self], lambda y, etas: score(y, etas[0])[None])[0]


def paired_moments(held: Sequence[HeldOut], scores: Callable[[Array, list[Array]], Array]) -> list[Moments]:
    """The moments of several per-row scores, each a function of y and of several models' η on the same rows."""
    units = held[0].units

    def on_pieces(pieces: Sequence[Predictor]) -> Any:
        def on_blocks(*blocks: Block) -> Any:
            block = blocks[0]
            values = scores(block.y, [piece.eta(own) for piece, own in zip(pieces, blocks, strict=True)])
            if units is None:
                return tuple(Moments.of(own, block.weight, block.count) for own in values)
            return Keyed.of(units(block), np.column_stack([block.masses, values.T * block.masses[:, None]]))

        return pieces[0].data.sum(on_blocks) if len(pieces) == 1 else sum_together([p.data for p in pieces], on_blocks)

    found = sum_in_order(on_pieces, zip(*(one.pieces for one in held), strict=True))
    if units is None:
        return list(found)
    mass, *totals = found.values.T
    found = [Moments.of(total / mass, mass / mass.mean()) for total in totals]
    if held[0].in_time:
        return [replace(own, serial=_serial(total / mass)) for own, total in zip(found, totals, strict=True)]
    return [replace(own, of_clusters=True) for own in found]


def _serial(means: Array) -> float:
    """What a first-order autoregression multiplies a mean's variance by. 2 / n undoes the autocorrelation's bias."""
    centred = means - means.mean()
    persistence = np.clip(
        centred[1:] @ centred[:-1] / (centred @ centred or np.inf) + 2 / len(means), 0, MOST_PERSISTENT
    )
    return float((1 + persistence) / (1 - persistence))
