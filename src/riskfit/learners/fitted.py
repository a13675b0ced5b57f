"""What a fit holds: the model, facts about how it was made, and summaries that are computed when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from riskfit.errors import Diagnostic, RiskfitError
from riskfit.evaluation.learning_curve import estimation_error
from riskfit.evaluation.noise import learn_noise
from riskfit.inference.coefficients import Estimator
from riskfit.inference.covariance import Covariance
from riskfit.inference.criteria import closed_form_risk, information_criteria
from riskfit.inference.degrees import ContrastDf
from riskfit.inference.effects import typical_values
from riskfit.inference.wald import Inference, Wald
from riskfit.learners.regression import Analysis
from riskfit.learners.slope import slope_forecast
from riskfit.learners.specification import Candidate, Recipe, Result
from riskfit.linalg import Array
from riskfit.runtime import quiet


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
    searched: int  # the different designs that a search looked at


class Unshrunk(NamedTuple):
    """A penalised fit's twin without the penalty."""

    estimator: Estimator
    covariance: Covariance

    @staticmethod
    def of(analysis: Analysis, kind: str | None = None, lag: int | None = None) -> Unshrunk:
        twin = analysis.target
        if twin is analysis:
            raise RiskfitError("The fit has no penalty.")
        return Unshrunk(twin.estimator, twin.covariance(kind or twin.default_kind, lag))


def _closed_form(method: str) -> Callable[[Analysis, State], float]:
    return lambda analysis, _: closed_form_risk(analysis, method)


def _contrast_df(analysis: Analysis, state: State) -> ContrastDf:
    target = state.inference().target
    return ContrastDf(None, {}) if target is None else analysis.target.contrast_df(target.covariance)


SUMMARIES: dict[str, Callable[[Analysis, State], Any]] = {
    **{method: _closed_form(method) for method in ("train", "trace", "cp", "gcv")},
    "covariance": lambda analysis, _: analysis.default_covariance,
    "unshrunk": lambda analysis, _: Unshrunk.of(analysis),
    "contrast_df": _contrast_df,
    "risk": lambda analysis, _: analysis.risk(analysis.units),
    "estimation": lambda analysis, _: estimation_error(analysis),
    "slope": lambda analysis, _: slope_forecast(analysis),
    "constant": lambda analysis, _: analysis.constant_risk(),
    "criteria": lambda analysis, _: information_criteria(analysis),
    "noise": lambda analysis, _: learn_noise(analysis.solution, analysis.held_out(analysis.units)),
    "typical": lambda analysis, _: typical_values(analysis.bound),
}
# Rows × coefficients². Up to this size the twin is fitted at once, so that predictions never need the rows again.
TWIN_AT_ONCE = 1e9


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
        summaries: dict[str, Any] = {"covariance": analysis.default_covariance}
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
            searched=result.searched,
        )
        state = State(recipe, analysis.estimator, facts, result.path, summaries, analysis)
        if not analysis.tuned:
            summaries["risk"] = analysis.risk(analysis.units)
        if penalty is not None and facts.n_rows * len(state.estimator.index) ** 2 <= TWIN_AT_ONCE:
            state._compute("unshrunk", analysis)
        return state

    @property
    def winner(self) -> Candidate:
        """The candidate that was fitted, or that a search chose."""
        choice = self.facts.choice
        return next(own for own in self.recipe.candidates if choice is None or dict(own.choice) == dict(choice))

    def rows(self, purpose: str = "This") -> Analysis:
        """The analysis, for another pass over rows that are as they were."""
        if self.analysis is None:
            raise RiskfitError(
                f"{purpose} needs the training rows, which a saved model does not hold. Use rf.load(path, data=...)."
            )
        self.analysis.check_unchanged()
        return self.analysis

    def _needs_a_pass(self, name: str) -> bool:
        if name == "trace":
            return self.facts.new == "cluster"
        if name == "estimation":
            return self.facts.tuned
        return name not in ("train", "cp", "gcv")

    def _compute(self, name: str, analysis: Analysis) -> None:
        try:
            self.summaries[name] = quiet(SUMMARIES[name])(analysis, self)
        except RiskfitError as error:
            self.summaries[name] = error

    def summary(self, name: str) -> Any:
        if name not in self.summaries:
            self._compute(name, self.rows() if self.analysis is None or self._needs_a_pass(name) else self.analysis)
        found = self.summaries[name]
        if isinstance(found, RiskfitError):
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

    def available(self, name: str) -> Any:
        """A summary that the caller can do without: None too if it needs rows that have gone or changed."""
        try:
            return self.summary(name)
        except RiskfitError:
            return None

    def _is_default(self, kind: str | None, lag: int | None) -> bool:
        if lag is not None and kind not in (None, "HAC"):
            raise RiskfitError('lag= is for kind="HAC".')
        return kind in (None, self.summary("covariance").kind) and lag is None

    def covariance(self, kind: str | None = None, lag: int | None = None) -> Covariance:
        if self._is_default(kind, lag):
            return self.summary("covariance")
        return self.rows("Another kind of covariance").covariance(kind or "HAC", lag)

    def inference(self, kind: str | None = None, lag: int | None = None) -> Inference:
        """Intervals and tests, under the default covariance or another."""
        penalised, default = self.facts.penalty is not None, self._is_default(kind, lag)
        centre = Unshrunk(self.estimator, self.covariance(kind, lag))
        own = Wald(*centre)
        if penalised and self.analysis is None and "unshrunk" not in self.summaries:  # saved in format version 1
            return Inference(own, own, penalised)
        if penalised and self.optional("unshrunk") is None:
            return Inference(own, None, penalised)
        if penalised:
            centre = self.summary("unshrunk") if default else Unshrunk.of(self.rows(), kind or "HAC", lag)

        def exact_df() -> ContrastDf | None:
            return self.available("contrast_df") if default else self.rows().target.contrast_df(centre.covariance)

        target = Wald(*centre, exact_df, self.facts.searched)
        return Inference(own if penalised else target, target, penalised)
