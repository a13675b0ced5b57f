"""One model at fixed strengths, as a learner. Its shortcut is one Newton step for each row or cluster."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block, ByRow, View
from riskfit.data.matrix import DenseMatrix
from riskfit.data.units import Units
from riskfit.errors import RiskfitError
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.evaluation.learner import Dependence, Learner, Score, TrainingRows
from riskfit.inference.row_influence import OneStep, RowInfluence, fingerprint_of, leave_rows_out, overlaid
from riskfit.inference.sandwich import Sandwich
from riskfit.inference.unit_influence import leave_units_out
from riskfit.learners.leaving import predictor_of, rows_held_out, stepped, units_held_out
from riskfit.learners.paths import score
from riskfit.learners.tuning import tune
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.model.balls import solve_in_ball
from riskfit.model.posing import pose
from riskfit.model.problem import model_of
from riskfit.model.refits import refit_rows
from riskfit.model.solve import solve
from riskfit.terms.formula import FormulaDesign

MOST_EXACT_WORK = 2e10  # rows² × (coefficients + ROW_OVERHEAD), which is about a minute
UNCHANGED = 1e-11  # the share by which a sum over the same rows may differ from pass to pass
ROW_OVERHEAD = 20  # a row's fixed cost in a refit, counted in coefficients


class Regression(Learner):
    """A solution, with the procedure that gave it."""

    def __init__(self, sandwich: Sandwich) -> None:
        self.sandwich, self.solution = sandwich, sandwich.solution

    @property
    def loss(self) -> Loss:
        return self.solution.model.loss

    @cached_property
    def rows(self) -> TrainingRows:
        sandwich, bound = self.sandwich, self.sandwich.bound
        census, head = bound.census, bound.rows.source.head
        of_rows = sandwich.rows.fingerprint[1:]  # the first sum is of η
        inputs = [name for name in bound.design.numeric if name in head]
        data = self.solution.problem.raw
        return TrainingRows(data, self.solution.n, census.n_rows, census.n_given, sandwich.units, of_rows, head, inputs)

    @property
    def predictor(self) -> Predictor:
        return predictor_of(self.solution)

    def fit(self, view: View) -> Predictor:
        problem = self.solution.problem.on_rows(view)
        # A kinked loss's solution jumps at a ball's equivalent strength, so there the ball itself is held.
        if problem.penalty is not None and problem.penalty.radius and self.solution.scores is not None:
            return predictor_of(solve_in_ball(problem, problem.penalty.radius, self.solution))
        return predictor_of(solve(problem, self.solution))

    def score(self, view: View, loss: Loss) -> Score:
        """Any strengths that were left open are chosen again, on those rows."""
        problem, units = self.solution.problem.on_rows(view), self.sandwich.units
        solution = tune(problem, units, self.solution).solution
        point = score(solution, problem.units_within(units), loss=loss)
        return Score(point.strength, point.df, point.train, point.loo, point.se, predictor_of(solution))

    @property
    def has_shortcut(self) -> bool:
        return True

    @cached_property
    def _rows_refitted(self) -> RowInfluence:
        """With units, the sandwich's own pass refits no row, since rows are seldom asked to leave singly."""
        return self.sandwich.rows if self.sandwich.units is None else leave_rows_out(self.solution)

    def leave_out(self, units: Units | None) -> HeldOut:
        if units is None or self.sandwich.unit_influence is None:
            return rows_held_out(self.solution, self._rows_refitted)
        return units_held_out(self.sandwich.unit_influence, units)

    def leave_out_exactly(self) -> HeldOut:
        known = self.sandwich.rows
        return HeldOut([stepped(self.solution, self._refit_every_row(known))], pair_variance=known.pair_variance)

    def _refit_every_row(self, known: RowInfluence) -> ByRow:
        """A row that is separated, or a level's only one, does not move the rest of the fit, so its step is exact."""
        solution, n_rows = self.solution, self.rows.n_rows
        refusal = f'Refitting without each of {n_rows:,} rows would take too long. Use "loo" or "cv".'
        if n_rows**2 * (len(solution.theta) + ROW_OVERHEAD) > MOST_EXACT_WORK:
            raise RiskfitError(refusal)
        solution.data.check_in_memory(refusal)
        rows = solution.data.gather()
        settled = np.isin(rows.index, known.singletons) & ~np.isin(rows.keys, known.refitted.keys)
        if rows.limit is not None and rows.limit.ndim == 1:
            settled |= rows.limit != 0
        rows = rows.rows(np.flatnonzero(~settled))
        etas, _ = refit_rows(solution, rows, known.singletons)
        solved = np.isfinite(etas.reshape(len(etas), -1)).all(axis=1)
        return ByRow.of(rows.keys[solved], etas[solved])

    def dependence(self, units: Units | None) -> Dependence:
        solution, rows = self.solution, self.sandwich.rows

        def of_rows(raw: Block) -> Array:
            step = OneStep(solution, solution.working(raw))
            return step.local.scores(step.influence(overlaid(step, rows.refitted)), solution.hessian.root)

        of_units = None if units is None else self.sandwich.unit_influence
        if of_units is None:
            return Dependence(rows.pair_variance, len(solution.theta), of_rows)
        return Dependence(of_units.pair_variance, len(solution.theta), of_rows, of_units.influence)

    def check_unchanged(self) -> None:
        """A later pass must find the rows that were fitted."""
        expected = self.sandwich.rows.fingerprint
        try:
            found = fingerprint_of(self.solution)
        except IndexError:
            found = np.empty(0)
        if found.shape != expected.shape or not (np.abs(found - expected) <= UNCHANGED * expected[:, 1:]).all():
            raise RiskfitError(
                "The data has changed since the model was fitted. Fit again, or keep a copy of the data."
            )

    def constant_risk(self) -> float:
        """The new-data risk of the intercept alone, with any offset."""
        bound, units = self.sandwich.bound, self.sandwich.units
        if not self.loss.predicts:
            raise RiskfitError("A fit from rf.minimize has no constant prediction to compare with.")
        kept = ("response", "numeric", "labelled", "offsets", "classes", "fills", "orders")
        shared = {name: getattr(bound.design, name) for name in kept}
        constant = FormulaDesign(description="1", intercept=True, terms=(), interactions=(), **shared)
        data = bound.data.map(lambda block: replace(block, X=DenseMatrix(np.empty((len(block), 0)), True)))
        request = replace(bound.request, cells=False)
        bound = replace(bound, rows=replace(bound.rows, design=constant), data=data, request=request)
        solution = solve(pose(bound, model_of(self.loss, constant)))
        if units is None:
            return leave_rows_out(solution, intervals=False).moments.mean
        return units_held_out(leave_units_out(solution, units), units).moments(self.loss.value).mean
