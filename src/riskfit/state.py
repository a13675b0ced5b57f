"""What a fit holds: the model, facts about how it was made, and summaries that are computed when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from riskfit.errors import Diagnostic, RiskfitError
from riskfit.inference.analysis import Analysis
from riskfit.inference.criteria import closed_form_risk, information_criteria
from riskfit.inference.estimator import Estimator
from riskfit.inference.noise import learn_noise
from riskfit.linalg import Array
from riskfit.regret.estimation import estimation_error
from riskfit.regret.slope import slope_forecast
from riskfit.runtime import quiet
from riskfit.selection.recipe import Recipe, Result


@dataclass(frozen=True)
class Facts:
    n: float  # rows used, with counts
    n_rows: int
    n_given: int
    df: float
    roles: Mapping[str, str]  # weights, counts, offset, cluster, cluster2 and time -> a column
    clusters: int
    new: str  # what the new-data risk is the risk on: a "row", "cluster" or "period"
    tuned: bool
    penalty: str | None
    strength: float | None
    smoothing: Mapping[str, float]
    choice: Mapping[str, Any] | None
    diagnostics: tuple[Diagnostic, ...]
    fingerprint: Array


def _closed_form(method: str) -> Callable[[Analysis], float]:
    return lambda analysis: closed_form_risk(analysis.solution, analysis.rows, method)


SUMMARIES: dict[str, Callable[[Analysis], Any]] = {
    **{method: _closed_form(method) for method in ("train", "trace", "cp", "gcv")},
    "covariance": lambda analysis: analysis.covariance(analysis.default_kind),
    "risk": lambda analysis: analysis.risk(analysis.units),
    "estimation": estimation_error,
    "slope": slope_forecast,
    "constant": Analysis.constant_risk,
    "criteria": lambda analysis: information_criteria(analysis.solution, analysis.rows),
    "noise": lambda analysis: learn_noise(analysis.solution, analysis.one_step(analysis.units)),
}
_WITHOUT_A_PASS = ("train", "trace", "cp", "gcv", "estimation")


@dataclass(frozen=True, eq=False)
class State:
    recipe: Recipe
    estimator: Estimator
    facts: Facts
    path: pd.DataFrame | None
    summaries: dict[str, Any] = field(default_factory=dict)  # a RiskfitError stands for one that does not exist
    analysis: Analysis | None = None
    transform: Callable[[Any], Any] | None = None  # another library's way from new rows to the design. It is not saved
    is_pipeline: bool = False

    @staticmethod
    def of(recipe: Recipe, result: Result) -> State:
        analysis, problem = result.analysis, result.analysis.solution.problem
        bound, penalty = analysis.bound, problem.penalty
        summaries = {
            name: SUMMARIES[name](analysis) for name in (["covariance"] if analysis.tuned else ["covariance", "risk"])
        }
        smoothing = {term: strength for (term, _), strength in zip(problem.roughness, problem.smoothing, strict=True)}
        facts = Facts(
            n=bound.census.n,
            n_rows=bound.census.n_rows,
            n_given=bound.census.n_given,
            df=analysis.rows.df,
            roles=bound.rows.roles,
            clusters=len(bound.units.get("cluster", ())),
            new=analysis.new_noun,
            tuned=analysis.tuned,
            penalty=None if penalty is None else penalty.describe(),
            strength=problem.strength if penalty is not None else problem.smoothing[0] if len(smoothing) == 1 else None,
            smoothing=smoothing,
            choice=result.choice,
            diagnostics=(*analysis.diagnostics(), *result.notes),
            fingerprint=analysis.rows.fingerprint,
        )
        return State(recipe, analysis.estimator, facts, result.path, summaries, analysis)

    def rows(self, purpose: str = "This") -> Analysis:
        """The analysis, for another pass over rows that are as they were."""
        if self.analysis is None:
            raise RiskfitError(
                f"{purpose} needs the training rows, which a saved model does not hold. Use rf.load(path, data=...)."
            )
        self.analysis.check_unchanged()
        return self.analysis

    def summary(self, name: str) -> Any:
        if name not in self.summaries:
            analysis = self.analysis if self.analysis is not None and name in _WITHOUT_A_PASS else self.rows()
            try:
                self.summaries[name] = quiet(SUMMARIES[name])(analysis)
            except RiskfitError as error:
                self.summaries[name] = error
        if isinstance(found := self.summaries[name], RiskfitError):
            raise RiskfitError(str(found))
        return found

    def optional(self, name: str) -> Any:
        """A summary, or None if this fit has no such thing."""
        try:
            return self.summary(name)
        except RiskfitError:
            if name not in self.summaries:
                raise
            return None
