"""A procedure from rows to a predictor. Every risk, metric, comparison and curve is asked of one of these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskfit.data.blocks import Block, Dataset, View
from riskfit.data.table import Table
from riskfit.data.units import Units
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.evaluation.resampling import FOLDS, cross_validate, fold_views
from riskfit.linalg import Array
from riskfit.losses.base import Loss

INNER_SEED = 2**31 + 11  # for the folds that choose, which must not be those that judge the choice


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a learner is given."""

    data: Dataset
    n: float  # with counts
    n_rows: int
    n_given: int  # with those that were not used
    units: Units | None  # the clusters or blocks of time, if the rows are not independent
    fingerprint: Array  # sums, each with its size, of the outcome, of any clusters or times, and of the masses
    table: Table  # the user's columns
    inputs: Sequence[str] = ()  # those of them that are read as numbers


class Dependence(NamedTuple):
    """How leaving out one row or unit moves the others' predictions, which makes their losses dependent."""

    pair_variance: float  # what that adds to the variance of the mean loss
    width: int  # the directions in which a fit can move
    of_rows: Callable[[Block], Array]  # rows × width: each row's whitened influence
    of_units: Array | None = None  # the same for each unit, if there are units


class Score(NamedTuple):
    """How well a learner does by leaving out, which is what a search goes by."""

    strength: float
    df: float
    train: float
    loo: float
    se: float
    predictor: Predictor


class Learner(ABC):
    """A subclass gives `loss`, `rows` and `fit`. It is then judged on folds, unless it has a `leave_out`."""

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """What it is judged by."""

    @property
    @abstractmethod
    def rows(self) -> TrainingRows: ...

    @abstractmethod
    def fit(self, view: View) -> Predictor:
        """Repeat the whole procedure, any search included, on the rows that a view leaves."""

    @property
    def predictor(self) -> Predictor:
        """The fit to all the rows."""
        return self.fit(lambda block: block)

    @property
    def has_shortcut(self) -> bool:
        """Whether `leave_out` gives anything."""
        return False

    def leave_out(self, units: Units | None) -> HeldOut | None:
        """Each row's prediction without that row or its unit, from the one fit; None if that takes refits."""
        return None

    def leave_out_exactly(self) -> HeldOut:
        """Each row's prediction from a real refit without it."""
        n_given = self.rows.n_given
        return cross_validate(self.fit, fold_views(None, n_given, 0, n_given), None)

    def dependence(self, units: Units | None) -> Dependence | None:
        """None if it is not known."""
        return None

    def score(self, view: View, loss: Loss) -> Score:
        """The fit to the rows that a view leaves, with its risk under `loss` from those rows alone."""
        rows, predictor = self.rows, self.fit(view)
        units = None if rows.units is None else rows.units.within(rows.data.map(view))
        folds = fold_views(units, FOLDS, INNER_SEED, rows.n_given)
        inner = [(_after(view, fitted), _after(view, scored)) for fitted, scored in folds]
        risk = cross_validate(self.fit, inner, units).moments(loss.value).estimate()
        train = HeldOut([predictor.on(view)]).moments(loss.value).mean
        return Score(np.nan, np.nan, train, risk.value, risk.se, predictor)


def _after(first: View, second: View) -> View:
    return lambda block: second(first(block))
