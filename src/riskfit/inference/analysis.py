"""A solution with the passes over its rows that have been made, each made once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.errors import Diagnostic, RiskfitError, choice, whole
from riskfit.fitting.balls import solve_in_ball
from riskfit.fitting.posing import pose
from riskfit.fitting.problem import model_of
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.inference import clusters, covariance, resampling
from riskfit.inference.covariance import Covariance
from riskfit.inference.diagnostics import diagnose
from riskfit.inference.estimates import Spread
from riskfit.inference.estimator import Estimator
from riskfit.inference.held_out import HeldOut
from riskfit.inference.resampling import Refit, View
from riskfit.inference.rowwise import OneStep, Rowwise, fingerprint, held_rows, leave_rows_out, overlaid
from riskfit.inference.units import TimeBlocks, Units, UnitsOut, default_lag, leave_units_out, leaving_job, units_of
from riskfit.linalg import Array
from riskfit.strategies.binding import Bound
from riskfit.strategies.formula.design import FormulaDesign

KINDS = ("HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3", "HAC", "model")
FOLDS = 10


@dataclass(frozen=True, eq=False)
class Analysis:
    solution: Solution
    lag: int | None = None
    seed: int = 0
    search: Refit | None = None  # for a tuned fit: repeats the whole selection
    _known: dict[Any, Any] = field(default_factory=dict)

    @property
    def bound(self) -> Bound:
        return self.solution.problem.bound

    @property
    def tuned(self) -> bool:
        return self.search is not None

    @cached_property
    def units(self) -> Units | None:
        return units_of(self.bound, self.lag)

    @cached_property
    def rows(self) -> Rowwise:
        return leave_rows_out(self.solution, refits=self.units is None and not self.tuned)

    @cached_property
    def rows_refitted(self) -> Rowwise:
        return self.rows if self.units is None else leave_rows_out(self.solution)

    @cached_property
    def units_out(self) -> UnitsOut | None:
        if self.units is None:
            return None
        return leave_units_out(self.solution, self.units, refits=not self.tuned, found=self._known.pop("leaving", None))

    @cached_property
    def estimator(self) -> Estimator:
        solution, whole_problem = self.solution, self.solution.problem.coordinates
        aside = np.setdiff1d(np.arange(whole_problem.width), whole_problem.kept, assume_unique=True)
        selected = solution.objective.l1 is not None
        return Estimator(self.bound.design, solution.model, solution.coordinates, solution.theta, aside, selected)

    def diagnostics(self) -> list[Diagnostic]:
        return list(diagnose(self.solution, self.estimator, self.rows, self.units, self.units_out))

    def check_unchanged(self, expected: Array | None = None) -> None:
        """A later pass must find the rows that were fitted."""
        solution, expected = self.solution, self.rows.fingerprint if expected is None else expected
        try:
            rows = self.bound.data if solution.averager is not None else solution.problem.raw
            found = replace(rows).sum(lambda raw: fingerprint(raw, solution.eta(raw)))
        except IndexError:
            found = None
        if (
            found is None
            or found.shape != expected.shape
            or not (np.abs(found - expected) <= 1e-11 * expected[:, 1:]).all()
        ):
            raise RiskfitError(
                "The data has changed since the model was fitted. Fit again, or keep a copy of the data."
            )

    @property
    def default_kind(self) -> str:
        return "CR2" if "cluster" in self.bound.units else "HAC" if "time" in self.bound.units else "HC3"

    def covariance(self, kind: str, lag: int | None = None) -> Covariance:
        kind = choice("kind of covariance", kind, KINDS)
        needed = {"CR": "cluster", "HA": "time"}.get(kind[:2])
        if needed and needed not in self.bound.units:
            raise RiskfitError(f"{kind} needs {needed}= in the fit.")
        if kind == "HAC":
            lag = self.lag if lag is None else whole("lag", lag, 0, 10**9)
            return covariance.time_covariance(
                self.solution, self.rows, default_lag(len(self.bound.units["time"])) if lag is None else lag
            )
        if needed:
            also = (
                None if "units_out" in self.__dict__ or self.units is None else leaving_job(self.solution, self.units)
            )
            found, self._known["leaving"] = clusters.cluster_covariance(self.solution, kind, also)
            return found
        if kind == "model":
            return covariance.model_covariance(self.solution, self.rows)
        return covariance.row_covariance(self.solution, self.rows, kind)

    def refit(self, view: View) -> Solution:
        if self.search is not None:
            return self.search(view)
        problem = self.solution.problem.on_rows(view)
        # A kinked loss's solution jumps at a ball's equivalent strength, so there the ball itself is held.
        if problem.penalty is not None and problem.penalty.radius and self.solution.scores is not None:
            return solve_in_ball(problem, problem.penalty.radius, self.solution)
        return solve(problem, self.solution)

    def leaving(self, new: str | None) -> Units | None:
        """The units that count as new: the fit's own, unless rows are asked for."""
        if new is None:
            return self.units
        own = {"cluster": "cluster" in self.bound.units, "time": "time" in self.bound.units, "row": True}
        if not own[new := choice("kind of new data", new, own)]:
            raise RiskfitError(f'new="{new}" needs {new}= in the fit.')
        return None if new == "row" else self.units

    def one_step(self, units: Units | None) -> HeldOut:
        return self.units_out.held_out if units is not None and self.units_out else self.rows_refitted.held_out

    def folded(self, units: Units | None, folds: int = FOLDS, seed: int | None = None) -> HeldOut:
        key = (units, folds, self.seed if seed is None else seed)
        if key not in self._known:
            views = resampling.fold_views(units, folds, key[2], self.bound.census.n_given)
            pairs = (self.rows.held_out if units is None else self.one_step(units)).pair_variance
            self._known[key] = replace(resampling.cross_validate(self.refit, views, units), pair_variance=pairs)
        return self._known[key]

    def exact(self, units: Units | None) -> HeldOut:
        if units is not None:
            if units.count > 2000:
                raise RiskfitError(
                    f'Refitting without each of {units.count:,} clusters would take too long. Use "loo".'
                )
            return self.folded(units, units.count)
        return replace(
            held_rows(self.solution, resampling.exact_rows(self.solution, self.rows.alone)),
            pair_variance=self.rows.held_out.pair_variance,
        )

    def held_out(self, units: Units | None) -> HeldOut:
        """By the default method."""
        return self.folded(units) if self.tuned else self.one_step(units)

    def risk(self, units: Units | None) -> Spread:
        held, loss = self.held_out(units), self.solution.model.loss
        moments = self.rows_refitted.moments if units is None and not self.tuned else held.moments(loss.value)
        return moments.spread(held.pair_variance, floor=loss.floor)

    def constant_risk(self) -> float:
        """The new-data risk of the intercept alone, with any offset."""
        bound, design = self.bound, self.bound.design
        if not self.solution.model.loss.predicts:
            raise RiskfitError("A fit from rf.minimize has no constant prediction to compare with.")
        shared = {
            name: getattr(design, name) for name in ("response", "numeric", "labelled", "offsets", "classes", "fills")
        }
        constant = FormulaDesign(description="1", intercept=True, atoms=(), terms=(), **shared)
        data = bound.data.map(lambda block: replace(block, X=DenseMatrix(np.empty((len(block), 0)), True)))
        bound = replace(
            bound, rows=replace(bound.rows, design=constant), data=data, request=replace(bound.request, cells=False)
        )
        solution = solve(pose(bound, model_of(self.solution.model.loss, constant)))
        if self.units is None:
            return leave_rows_out(solution, refits=False, intervals=False).moments.mean
        return leave_units_out(solution, self.units, refits=False).held_out.moments(solution.model.loss.value).mean

    def row_results(self, block: Block) -> Array:
        """Position, mass, loss, left-out loss, leverage, whether refitted, and the left-out prediction."""
        solution, loss, units, out = self.solution, self.solution.model.loss, self.units, self.units_out
        one = OneStep(solution, solution.working(block))
        if units is None or out is None:
            eta, refitted = overlaid(one, self.rows.refitted), np.isin(block.keys, self.rows.refitted.keys)
        else:
            eta, refitted = out.held_out.pieces[0].eta(block), np.isin(units.of(block), out.refitted)
        leverage = one.leverage + (0 if solution.separation is None else solution.separation.leverage(block))
        values = [one.loss, loss.value(block.y, eta), leverage, refitted, loss.link.mean(eta)]
        return np.column_stack([block.index, block.counts, *values])

    @property
    def new_noun(self) -> str:
        return "row" if self.units is None else "period" if isinstance(self.units, TimeBlocks) else "cluster"
