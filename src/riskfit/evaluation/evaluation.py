"""A learner's held-out predictions, by each method, and the risk that they give."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block, ByRow
from riskfit.data.summing import Keyed
from riskfit.data.units import Units
from riskfit.errors import RiskfitError, choice
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.learner import Learner
from riskfit.evaluation.resampling import FOLDS, cross_validate, fold_views
from riskfit.intervals import MeanEstimate
from riskfit.linalg import Array

MOST_EXACT_UNITS = 2000  # refits, one for each cluster


class Evaluation:
    """Refits on folds are kept, so that every metric and comparison shares them."""

    def __init__(self, learner: Learner, seed: int) -> None:
        self.learner, self.seed = learner, seed
        self._folds: dict[tuple[Units | None, int, int], HeldOut] = {}

    @property
    def units(self) -> Units | None:
        return self.learner.rows.units

    def units_for(self, new: str | None) -> Units | None:
        """The units that count as new: the learner's own, unless rows are asked for."""
        if new is None:
            return self.units
        new = choice("kind of new data", new, ["cluster", "time", "row"])
        if new == "row":
            return None
        if self.units is None or self.units.in_time != (new == "time"):
            raise RiskfitError(f'new="{new}" needs {new}= in the fit.')
        return self.units

    def held_out(self, units: Units | None) -> HeldOut:
        """By the default method: the learner's shortcut, or else folds."""
        return self.learner.leave_out(units) or self.folded(units)

    def folded(self, units: Units | None, folds: int | None = None, seed: int | None = None) -> HeldOut:
        if folds is None:  # blocks of time are scored one by one, so that every fit forecasts equally far
            folds = units.count if units is not None and units.in_time else FOLDS
        seed = self.seed if seed is None else seed
        if (units, folds, seed) not in self._folds:
            dependence = self.learner.dependence(units)
            held = cross_validate(self.learner.fit, fold_views(units, folds, seed, self.learner.rows.n_given), units)
            pair_variance = 0.0 if dependence is None else dependence.pair_variance
            self._folds[units, folds, seed] = replace(held, pair_variance=pair_variance)
        return self._folds[units, folds, seed]

    def exact(self, units: Units | None) -> HeldOut:
        """By a real refit without each row or unit."""
        if units is None:
            return self.learner.leave_out_exactly()
        if units.count > MOST_EXACT_UNITS:
            raise RiskfitError(f'Refitting without each of {units.count:,} clusters would take too long. Use "loo".')
        return self.folded(units, units.count)

    @cached_property
    def risk(self) -> MeanEstimate:
        """On new rows or units, by the default method."""
        held, loss = self.held_out(self.units), self.learner.loss
        losses = held.losses or held.moments(loss.value)
        return losses.estimate(held.pair_variance, floor=loss.floor)

    @cached_property
    def by_row(self) -> ByRow:
        """Each scored row's held-out loss and prediction, averaged over its copies."""
        loss = self.learner.loss

        def sums(block: Block, eta: Array) -> tuple[list[Array], list[Array]]:
            values = np.column_stack([np.ones(len(block)), loss.value(block.y, eta), loss.link.mean(eta)])
            return [block.keys], [values * block.counts[:, None]]

        totals = Keyed.of(*map(np.concatenate, self.held_out(self.units).sum(sums)))
        return ByRow(totals.keys, totals.values[:, 1:] / totals.values[:, :1])
