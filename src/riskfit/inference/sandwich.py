"""A solution's coefficients, how each row or cluster bears on them, and the covariances that follow."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.units import Units, default_lag
from riskfit.errors import RiskfitError, choice, whole
from riskfit.inference import clusters, serial
from riskfit.inference.coefficients import Coefficients
from riskfit.inference.covariance import Covariance, model_covariance, row_covariance, row_shares
from riskfit.inference.degrees import ContrastDf
from riskfit.inference.row_influence import RowInfluence, leave_rows_out
from riskfit.inference.ties import with_ties
from riskfit.inference.unit_influence import UnitInfluence, leave_units_out, leaving_job
from riskfit.inference.unshrunk import without_penalty
from riskfit.inference.wald import Wald
from riskfit.losses.fits import Sampling
from riskfit.model.null_space import empty_cells, null_directions
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.terms.binding import Bound, units_of

KINDS = ("HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3", "EWC", "HAC", "model")
_ROLE_NEEDED = {"CR": "cluster", "EW": "time", "HA": "time"}  # by a kind's first letters
MOST_LAG = 10**9  # only a bound for the argument's check; the number of times is the real limit


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Each pass over the rows is made once, when its result is first needed."""

    solution: Solution
    lag: int | None = None
    refits: bool = True  # whether rows or clusters that one step cannot be trusted with are really refitted
    with_intervals: bool = False  # if they will be asked for, the clusters' pass for them serves their influence too
    is_twin: bool = False  # a penalised fit without its penalty, of which only the covariance is wanted

    @property
    def bound(self) -> Bound:
        return self.solution.problem.bound

    @cached_property
    def units(self) -> Units | None:
        return units_of(self.bound, self.lag)

    @cached_property
    def rows(self) -> RowInfluence:
        return leave_rows_out(self.solution, refits=self.refits and self.units is None)

    @cached_property
    def unit_influence(self) -> UnitInfluence | None:
        if self.units is None:
            return None
        shared = self._cluster_pass[1] if self.with_intervals and not self.units.in_time else None
        return leave_units_out(self.solution, self.units, refits=self.refits, found=shared)

    @cached_property
    def _cluster_pass(self) -> tuple[Covariance, Any]:
        """The default cluster covariance, and the sums for `unit_influence` if that pass can give them."""
        assert self.units is not None
        also = leaving_job(self.solution, self.units) if self.with_intervals else None
        return clusters.cluster_covariance(self.solution, self.default_kind, self.rows.df, also)

    @cached_property
    def coefficients(self) -> Coefficients:
        solution, coordinates = self.solution, self.solution.problem.coordinates
        aside = np.setdiff1d(np.arange(coordinates.width), coordinates.kept, assume_unique=True)
        selected = solution.objective.l1 is not None
        found = Coefficients(self.bound.design, solution.model, solution.coordinates, solution.theta, aside, selected)
        if self.is_twin:
            return replace(found, aside=aside[:0], null=null_directions(solution.problem))
        if len(aside):
            return replace(found, empty_cells=empty_cells(solution.problem, np.nan_to_num(found.values)))
        return found

    @cached_property
    def target(self) -> Sandwich:
        """What intervals are built around: this fit, or if it has a penalty, its twin without."""
        if self.solution.problem.penalty is None:
            return self
        return Sandwich(without_penalty(self.solution.problem), self.lag, refits=False, is_twin=True)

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
        solution = self.solution
        found = self.default_covariance if self.units.in_time else self.covariance("CR0")
        return float(np.sum(found.matrix * solution.penalised(solution.sums.hessian)) / solution.n)

    def covariance(self, kind: str, lag: int | None = None) -> Covariance:
        """The default kind also has the variance that ties, or a setting that the loss learnt, would hide."""
        kind, solution = choice("kind of covariance", kind, KINDS), self.solution
        found = self._by_formula(kind, lag)
        if kind != self.default_kind:
            return found
        found = with_ties(solution, self.rows, found)
        unit_of = None if self.units is None else self.units.of
        sampling = Sampling(found.matrix, unit_of, lambda loss: solve(solution.problem.under(loss)))
        return replace(found, matrix=solution.model.loss.corrected_covariance(solution, sampling))

    def _by_formula(self, kind: str, lag: int | None) -> Covariance:
        needed = _ROLE_NEEDED.get(kind[:2])
        if needed and needed not in self.bound.units:
            raise RiskfitError(f"{kind} needs {needed}= in the fit.")
        if kind == "EWC":
            return serial.cosine_covariance(self.solution, self.rows)
        if kind == "HAC":
            lag = self.lag if lag is None else whole("lag", lag, 0, MOST_LAG)
            if lag is None:
                lag = default_lag(len(self.bound.units["time"]))
            return serial.newey_west(self.solution, self.rows, lag)
        if needed and kind == self.default_kind:
            return self._cluster_pass[0]
        if needed:
            return clusters.cluster_covariance(self.solution, kind, self.rows.df)[0]
        if kind == "model":
            return model_covariance(self.solution, self.rows)
        return row_covariance(self.solution, self.rows, kind)

    def contrast_df(self, found: Covariance) -> ContrastDf:
        """Exact degrees of freedom for tests and derived quantities, under one of this fit's covariances."""
        if found.concentration is None:
            return ContrastDf(None, {})
        terms = Wald(self.coefficients, found).term_contrasts()
        if found.kind in clusters.POWERS:
            return clusters.cluster_contrast_df(self.solution, found.kind, terms)
        return row_shares(self.solution, self.rows).contrasts(terms)
