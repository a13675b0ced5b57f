"""What a fit holds: its coefficients, how it was made, and summaries that are computed when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from riskfit.errors import Diagnostic, RiskfitError
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.noise import Noise, learn_noise
from riskfit.inference.coefficients import Coefficients
from riskfit.inference.covariance import Covariance
from riskfit.inference.criteria import closed_form_risk, information_criteria
from riskfit.inference.degrees import ContrastDf
from riskfit.inference.diagnostics import diagnose
from riskfit.inference.effects import typical_values
from riskfit.inference.sandwich import Sandwich
from riskfit.inference.wald import Inference, Wald
from riskfit.learners.estimation_error import estimation_error
from riskfit.learners.regression import Regression
from riskfit.learners.slope import slope_forecast
from riskfit.learners.specification import Specification
from riskfit.learners.training import Trained
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.runtime import quiet
from riskfit.terms.design import Design

# Rows × coefficients². Up to this size the twin is fitted at once, so that predictions never need the rows again.
TWIN_AT_ONCE = 1e9


class Attached(NamedTuple):
    """What a fit has while it has its training rows."""

    evaluation: Evaluation  # of the whole procedure
    regression: Regression  # that the procedure came to

    @property
    def sandwich(self) -> Sandwich:
        return self.regression.sandwich


class Unshrunk(NamedTuple):
    """A penalised fit's twin without the penalty."""

    coefficients: Coefficients
    covariance: Covariance

    @staticmethod
    def of(sandwich: Sandwich, kind: str | None = None, lag: int | None = None) -> Unshrunk:
        twin = sandwich.target
        if twin is sandwich:
            raise RiskfitError("The fit has no penalty.")
        return Unshrunk(twin.coefficients, twin.covariance(kind or twin.default_kind, lag))


def _closed_form(method: str) -> Callable[[Attached, Fitted], float]:
    return lambda rows, _: closed_form_risk(rows.sandwich, method)


def _contrast_df(rows: Attached, fitted: Fitted) -> ContrastDf:
    target = fitted.inference().target
    return ContrastDf(None, {}) if target is None else rows.sandwich.target.contrast_df(target.covariance)


def _noise(rows: Attached, _: Fitted) -> Noise:
    solution = rows.regression.solution
    return learn_noise(rows.evaluation, solution.coordinates.block, len(solution.theta))


# A saved model holds each of these, so that it can answer without its rows.
SUMMARIES: dict[str, Callable[[Attached, Fitted], Any]] = {
    **{method: _closed_form(method) for method in ("train", "trace", "cp", "gcv")},
    "covariance": lambda rows, _: rows.sandwich.default_covariance,
    "unshrunk": lambda rows, _: Unshrunk.of(rows.sandwich),
    "contrast_df": _contrast_df,
    "risk": lambda rows, _: rows.evaluation.risk,
    "estimation": lambda rows, _: estimation_error(rows.sandwich, rows.evaluation),
    "slope": lambda rows, _: slope_forecast(rows.sandwich, rows.evaluation),
    "constant": lambda rows, _: rows.regression.constant_risk(),
    "criteria": lambda rows, _: information_criteria(rows.sandwich),
    "noise": _noise,
    "typical": lambda rows, _: typical_values(rows.sandwich.bound),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """All but the last three fields are saved."""

    candidates: Sequence[Specification]  # one, unless there was a search
    rule: str | None  # by which a search chose
    coefficients: Coefficients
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
    path: pd.DataFrame | None
    summaries: dict[str, Any] = field(default_factory=dict)  # a RiskfitError stands for one that does not exist
    attached: Attached | None = None
    transform: Callable[[Any], Any] | None = None  # another library's way from new rows to the design
    is_pipeline: bool = False

    @staticmethod
    def of(trained: Trained, candidates: Sequence[Specification], rule: str | None = None) -> Fitted:
        sandwich, problem = trained.regression.sandwich, trained.regression.solution.problem
        census, penalty, units = sandwich.bound.census, problem.penalty, sandwich.units
        attached = Attached(Evaluation(trained.learner, candidates[0].seed), trained.regression)
        smoothing = {smooth.name: smooth.strength for smooth in problem.smooths}
        strength = problem.smoothing[0] if len(smoothing) == 1 else None
        fitted = Fitted(
            candidates=candidates,
            rule=rule,
            summaries={"covariance": sandwich.default_covariance},
            coefficients=sandwich.coefficients,
            n=census.n,
            n_rows=census.n_rows,
            n_given=census.n_given,
            df=sandwich.rows.df,
            roles=sandwich.bound.rows.roles,
            clusters=len(sandwich.bound.units.get("cluster", ())),
            new="row" if units is None else units.new,
            tuned=not trained.learner.has_shortcut,
            penalty=None if penalty is None else penalty.describe(),
            strength=strength if penalty is None else problem.strength,
            smoothing=smoothing,
            choice=trained.choice,
            diagnostics=(*diagnose(sandwich), *trained.notes),
            fingerprint=sandwich.rows.fingerprint,
            searched=trained.searched,
            path=trained.path,
            attached=attached,
        )
        if not fitted.tuned:
            fitted.summaries["risk"] = attached.evaluation.risk
        if penalty is not None and fitted.n_rows * len(fitted.coefficients.index) ** 2 <= TWIN_AT_ONCE:
            fitted._compute("unshrunk", attached)
        return fitted

    @property
    def design(self) -> Design:
        return self.coefficients.design

    @property
    def loss(self) -> Loss:
        """With any setting that was learnt."""
        return self.coefficients.model.loss

    @property
    def winner(self) -> Specification:
        """The model that was fitted, or that a search chose."""
        return next(own for own in self.candidates if self.choice is None or dict(own.choice) == dict(self.choice))

    def rows(self, purpose: str = "This") -> Attached:
        """For another pass over rows that are as they were."""
        if self.attached is None:
            raise RiskfitError(
                f"{purpose} needs the training rows, which a saved model does not hold. Use rf.load(path, data=...)."
            )
        self.attached.regression.check_unchanged()
        return self.attached

    def _needs_a_pass(self, name: str) -> bool:
        if name == "trace":
            return self.new == "cluster"
        if name == "estimation":
            return self.tuned
        return name not in ("train", "cp", "gcv")

    def _compute(self, name: str, rows: Attached) -> None:
        try:
            self.summaries[name] = quiet(SUMMARIES[name])(rows, self)
        except RiskfitError as error:
            self.summaries[name] = error

    def summary(self, name: str) -> Any:
        """One of the `SUMMARIES`."""
        if name not in self.summaries:
            self._compute(name, self.rows() if self.attached is None or self._needs_a_pass(name) else self.attached)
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
        return self.rows("Another kind of covariance").sandwich.covariance(kind or "HAC", lag)

    def inference(self, kind: str | None = None, lag: int | None = None) -> Inference:
        """Intervals and tests, under the default covariance or another."""
        penalised, default = self.penalty is not None, self._is_default(kind, lag)
        centre = Unshrunk(self.coefficients, self.covariance(kind, lag))
        own = Wald(*centre)
        if penalised and self.attached is None and "unshrunk" not in self.summaries:  # saved in format version 1
            return Inference(own, own, penalised)
        if penalised and self.optional("unshrunk") is None:
            return Inference(own, None, penalised)
        if penalised:
            centre = self.summary("unshrunk") if default else Unshrunk.of(self.rows().sandwich, kind or "HAC", lag)

        def exact_df() -> ContrastDf | None:
            if default:
                return self.available("contrast_df")
            return self.rows().sandwich.target.contrast_df(centre.covariance)

        target = Wald(*centre, exact_df, self.searched)
        return Inference(own if penalised else target, target, penalised)
