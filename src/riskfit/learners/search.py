"""Learners around other learners. The winner's own score flatters it, so they are judged on folds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from riskfit.data.blocks import View
from riskfit.data.units import Units
from riskfit.errors import RiskfitError
from riskfit.evaluation.held_out import Predictor
from riskfit.evaluation.learner import Dependence, Learner, TrainingRows
from riskfit.learners.leaving import predictor_of
from riskfit.learners.regression import Regression
from riskfit.learners.tuning import choose, tune
from riskfit.losses.base import Loss


class Selection(Learner):
    """A procedure that chose `winner` from all the rows, and chooses anew from any others."""

    def __init__(self, winner: Learner) -> None:
        self.winner = winner

    @property
    def loss(self) -> Loss:
        return self.winner.loss

    @property
    def rows(self) -> TrainingRows:
        return self.winner.rows

    @property
    def predictor(self) -> Predictor:
        return self.winner.predictor

    def dependence(self, units: Units | None) -> Dependence | None:
        """The winner's stands for the search's."""
        return self.winner.dependence(units)


class Tuning(Selection):
    """The choice of a regression's strengths."""

    winner: Regression

    def fit(self, view: View) -> Predictor:
        problem, units = self.winner.solution.problem, self.winner.sandwich.units
        return predictor_of(tune(problem.on_rows(view), units).solution)


class Search(Selection):
    """The choice among any learners on the same rows, by their `score` under one loss."""

    def __init__(self, winner: Learner, candidates: Sequence[Learner], scored_by: Loss, rule: str) -> None:
        super().__init__(winner)
        self.candidates, self.scored_by, self.rule = candidates, scored_by, rule

    def fit(self, view: View) -> Predictor:
        scores = []
        for candidate in self.candidates:
            with suppress(RiskfitError):  # one that these rows cannot fit is not chosen
                scores.append(candidate.score(view, self.scored_by))
        if not scores:
            raise RiskfitError(
                "No candidate can be fitted once a fold is left out. Use more rows, or simpler candidates."
            )
        return choose(scores, self.rule).predictor
