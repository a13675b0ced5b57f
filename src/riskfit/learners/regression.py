"""A solution with the passes over its rows that have been made, each made once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, ByRow
from riskfit.data.matrix import DenseMatrix
from riskfit.data.summing import Keyed
from riskfit.errors import Diagnostic, RiskfitError, choice, whole
from riskfit.evaluation import resampling
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.resampling import Refit, View
from riskfit.inference import clusters, covariance, serial, ties, unshrunk
from riskfit.inference.coefficients import Estimator
from riskfit.inference.covariance import Covariance
from riskfit.inference.degrees import ContrastDf
from riskfit.inference.diagnostics import diagnose
from riskfit.inference.learnt_scale import with_learnt_scale
from riskfit.inference.row_influence import OneStep, RowInfluence, fingerprint_of, held_rows, leave_rows_out, overlaid
from riskfit.inference.unit_influence import (
    TimeBlocks,
    UnitInfluence,
    Units,
    default_lag,
    leave_units_out,
    leaving_job,
    units_of,
)
from riskfit.inference.wald import Wald
from riskfit.intervals import MeanEstimate
from riskfit.linalg import Array
from riskfit.model.balls import solve_in_ball
from riskfit.model.null_space import empty_cells, null_directions
from riskfit.model.posing import pose
from riskfit.model.problem import model_of
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.terms.binding import Bound
from riskfit.terms.formula import FormulaDesign

KINDS = ("HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3", "EWC", "HAC", "model")
FOLDS = 10


@dataclass(frozen=True, eq=False)
class Analysis:
    solution: Solution
    lag: int | None = None
    seed: int = 0
    search: Refit | None = None  # for a tuned fit: repeats the whole selection
    is_twin: bool = False  # a penalised fit without its penalty, of which only the covariance is wanted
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
    def rows(self) -> RowInfluence:
        return leave_rows_out(self.solution, refits=self.units is None and not self.tuned and not self.is_twin)

    @cached_property
    def rows_refitted(self) -> RowInfluence:
        return self.rows if self.units is None else leave_rows_out(self.solution)

    @cached_property
    def units_out(self) -> UnitInfluence | None:
        if self.units is None:
            return None
        return leave_units_out(self.solution, self.units, refits=not self.tuned, found=self._known.pop("leaving", None))

    @cached_property
    def estimator(self) -> Estimator:
        solution, whole_problem = self.solution, self.solution.problem.coordinates
        aside = np.setdiff1d(np.arange(whole_problem.width), whole_problem.kept, assume_unique=True)
        selected = solution.objective.l1 is not None
        found = Estimator(self.bound.design, solution.model, solution.coordinates, solution.theta, aside, selected)
        if self.is_twin:
            return replace(found, aside=aside[:0], null=null_directions(solution.problem))
        if len(aside):
            return replace(found, empty_cells=empty_cells(solution.problem, np.nan_to_num(found.coefficients)))
        return found

    @cached_property
    def target(self) -> Analysis:
        """What intervals are built around: this fit, or if it has a penalty, its twin without."""
        if self.solution.problem.penalty is None:
            return self
        return Analysis(unshrunk.without_penalty(self.solution.problem), self.lag, self.seed, is_twin=True)

    def diagnostics(self) -> list[Diagnostic]:
        return list(diagnose(self.solution, self.estimator, self.rows, self.units, self.units_out))

    def check_unchanged(self) -> None:
        """A later pass must find the rows that were fitted."""
        expected = self.rows.fingerprint
        try:
            found = fingerprint_of(self.solution)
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
        if "time" in self.bound.units:
            return "EWC" if self.lag is None else "HAC"
        return "CR2" if "cluster" in self.bound.units else "HC3"

    @cached_property
    def default_covariance(self) -> Covariance:
        return self.covariance(self.default_kind)

    @cached_property
    def trace(self) -> float:
        """tr(jk⁻¹) / n, where j allows for clusters or time."""
        if self.units is None:
            return self.rows.trace
        found = self.default_covariance if isinstance(self.units, TimeBlocks) else self.covariance("CR0")
        return float(
            np.sum(found.matrix * self.solution.objective.penalised(self.solution.sums.hessian)) / self.solution.n
        )

    def covariance(self, kind: str, lag: int | None = None) -> Covariance:
        kind = choice("kind of covariance", kind, KINDS)
        found = self._by_formula(kind, lag)
        if kind != self.default_kind:
            return found
        return with_learnt_scale(self.solution, self.units, ties.with_ties(self.solution, self.rows, found))

    def _by_formula(self, kind: str, lag: int | None) -> Covariance:
        needed = {"CR": "cluster", "EW": "time", "HA": "time"}.get(kind[:2])
        if needed and needed not in self.bound.units:
            raise RiskfitError(f"{kind} needs {needed}= in the fit.")
        if kind == "EWC":
            return serial.cosine_covariance(self.solution, self.rows)
        if kind == "HAC":
            lag = self.lag if lag is None else whole("lag", lag, 0, 10**9)
            lag = default_lag(len(self.bound.units["time"])) if lag is None else lag
            return serial.newey_west(self.solution, self.rows, lag)
        if needed:
            also = None
            if self.units is not None and "units_out" not in self.__dict__ and not self.is_twin:
                also = leaving_job(self.solution, self.units)
            found, self._known["leaving"] = clusters.cluster_covariance(self.solution, kind, self.rows.df, also)
            return found
        if kind == "model":
            return covariance.model_covariance(self.solution, self.rows)
        return covariance.row_covariance(self.solution, self.rows, kind)

    def contrast_df(self, found: Covariance) -> ContrastDf:
        """Exact degrees of freedom for tests and derived quantities, under one of this fit's covariances."""
        if found.concentration is None:
            return ContrastDf(None, {})
        terms = Wald(self.estimator, found).term_contrasts()
        if found.kind in clusters.POWERS:
            return clusters.cluster_contrast_df(self.solution, found.kind, terms)
        return covariance.row_shares(self.solution, self.rows).contrasts(terms)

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

    def folded(self, units: Units | None, folds: int | None = None, seed: int | None = None) -> HeldOut:
        if folds is None:  # blocks of time are scored one by one, so that every fit forecasts equally far
            folds = units.count if isinstance(units, TimeBlocks) else FOLDS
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
            held_rows(self.solution, resampling.exact_rows(self.solution, self.rows)),
            pair_variance=self.rows.held_out.pair_variance,
        )

    def held_out(self, units: Units | None) -> HeldOut:
        """By the default method."""
        return self.folded(units) if self.tuned else self.one_step(units)

    def risk(self, units: Units | None) -> MeanEstimate:
        key = ("risk", units)
        if key not in self._known:
            held, loss = self.held_out(units), self.solution.model.loss
            moments = self.rows_refitted.moments if units is None and not self.tuned else held.moments(loss.value)
            self._known[key] = moments.estimate(held.pair_variance, floor=loss.floor)
        return self._known[key]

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
            return leave_rows_out(solution, intervals=False).moments.mean
        return leave_units_out(solution, self.units).held_out.moments(solution.model.loss.value).mean

    @cached_property
    def held_by_row(self) -> ByRow:
        """Each scored row's held-out loss and prediction, averaged over its copies."""
        loss = self.solution.model.loss

        def sums(block: Block, eta: Array) -> tuple[list[Array], list[Array]]:
            values = np.column_stack([np.ones(len(block)), loss.value(block.y, eta), loss.link.mean(eta)])
            return [block.keys], [values * block.counts[:, None]]

        totals = Keyed.of(*map(np.concatenate, self.held_out(self.units).sum(sums)))
        return ByRow(totals.keys, totals.values[:, 1:] / totals.values[:, :1])

    def row_results(self, block: Block) -> Array:
        """Position, count, loss, leverage, whether refitted, and the held-out loss and prediction."""
        solution, loss, units = self.solution, self.solution.model.loss, self.units
        one = OneStep(solution, solution.working(block))
        if self.tuned or isinstance(units, TimeBlocks):
            rows, values = self.held_by_row.find(block)
            held = np.full((len(block), values.shape[1]), np.nan)
            held[rows] = values
        else:
            eta = overlaid(one, self.rows.refitted) if units is None else self.one_step(units).pieces[0].eta(block)
            held = np.column_stack([loss.value(block.y, eta), loss.link.mean(eta)])
        if self.tuned:
            refitted = np.isfinite(held[:, 0])
        elif units is not None and self.units_out is not None:
            refitted = np.isin(units.of(block), self.units_out.refitted)
        else:
            refitted = np.isin(block.keys, self.rows.refitted.keys)
        leverage = one.leverage + (0 if solution.separation is None else solution.separation.leverage(block))
        return np.column_stack([block.index, block.counts, one.loss, leverage, refitted, held])

    def row_job(self) -> Callable[[Block], list[Array]]:
        """`row_results`, ready to be summed: what its blocks share is computed first."""
        if self.tuned or isinstance(self.units, TimeBlocks):
            _ = self.held_by_row
        return lambda block: [self.row_results(block)]

    @property
    def new_noun(self) -> str:
        return "row" if self.units is None else "period" if isinstance(self.units, TimeBlocks) else "cluster"
