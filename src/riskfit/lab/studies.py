"""Fitting a model to many samples from a world, and setting each fit against the truth."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from riskfit import api
from riskfit.data.progress import track
from riskfit.data.sources import open_source
from riskfit.data.summing import thread_count
from riskfit.errors import RiskfitError, whole
from riskfit.lab.batched import least_squares
from riskfit.lab.truth import Population, Truth, decomposed
from riskfit.lab.worlds import World
from riskfit.losses.catalogue import as_loss
from riskfit.model.solution import Solution
from riskfit.penalties import Penalty, as_penalty
from riskfit.report import text
from riskfit.runtime import blas, quiet
from riskfit.terms.binding import Request, bind
from riskfit.terms.formula import FormulaDesign
from riskfit.terms.kinds import Numeric, Polynomial
from riskfit.terms.term import Basis

POPULATION = 100_000
CHUNK_ROWS = 100_000
CHUNK_FITS = 25
PROCESSES_FROM = 400  # fits; below this, starting processes costs more than it saves
ESTIMATES = ("trace", "loo", "loo_low", "loo_high")


@dataclass(frozen=True, repr=False)
class Study:
    runs: pd.DataFrame  # one row for each repetition. A sample with no finite fit has NaN, and its reason in `failure`
    swept: tuple[str, ...]

    def summary(self) -> pd.DataFrame:
        """The mean of each quantity and its Monte Carlo error. `covered` is whether the interval holds the truth."""
        runs = self.runs[self.runs["failure"] == ""]
        runs = runs.assign(covered=runs["true"].between(runs["loo_low"], runs["loo_high"]) * 1.0).drop(
            columns=["rep", "failure"]
        )
        if not self.swept:
            return runs.agg(["mean", "sem"]).T.set_axis(["mean", "mc_error"], axis="columns").rename_axis("quantity")
        return runs.groupby(list(self.swept)).agg(["mean", "sem"]).rename(columns={"sem": "mc_error"})

    def __repr__(self) -> str:
        table = self.summary()
        if self.swept:
            table = table[["train", "true", "loo", "estimation", "approximation"]]
            table = table.set_axis(
                [name if part == "mean" else "±" for name, part in table.columns], axis="columns"
            ).reset_index()
        failed = (self.runs["failure"] != "").sum()
        return "\n".join(
            [
                f"{len(self.runs):,} runs" + f", of which {failed:,} could not be fitted" * bool(failed),
                *text.frame(table),
            ]
        )

    def _repr_html_(self) -> str:
        return text.preformatted(repr(self))


def study(
    world: World,
    formula: str,
    n: int | Iterable[int],
    reps: int = 1000,
    seed: int = 0,
    *,
    penalty: Any = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    population: int = POPULATION,
    workers: int | None = None,
) -> Study:
    """Sweep a list of n, and a grid that fills the formula's {slots} or sets the penalty's "strength" or "radius".

    True risks are means over `population` rows. Every setting with the same n sees the same samples.
    """
    if not isinstance(world, World) or not isinstance(formula, str):
        raise RiskfitError("study takes a World and a formula.")
    axes = {"n": list(n) if isinstance(n, Iterable) else [n]} | {
        name: list(values) for name, values in (grid or {}).items()
    }
    swept = tuple(name for name in axes if name != "n" or isinstance(n, Iterable))
    everyone = Population(world, whole("population", population, 1000, 10**8), whole("seed", seed, 0, 2**63))
    settings = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    trials = [_Trial.of(everyone, formula, as_penalty(penalty), setting, seed) for setting in settings]
    chunks = [
        (at, first) for at, trial in enumerate(trials) for first in range(0, whole("reps", reps, 1, 10**8), trial.chunk)
    ]
    count = thread_count() if workers is None else whole("workers", workers, 1, 1024)
    slow = sum(reps for trial in trials if not trial.batched)
    parallel = Parallel(
        count if slow == 0 or slow >= PROCESSES_FROM else 1, "threading" if slow == 0 else "loky", return_as="generator"
    )
    with blas.serial():
        found = parallel(delayed(trials[at].run)(first, min(reps, first + trials[at].chunk)) for at, first in chunks)
        parts = zip(track(found, "Simulating", total=len(chunks)), chunks, strict=True)
        runs = pd.concat(
            [part.assign(**{name: settings[at][name] for name in swept}) for part, (at, _) in parts], ignore_index=True
        )
    if (runs["failure"] != "").all():
        raise RiskfitError(f"No sample could be fitted. {runs['failure'].iloc[0]}")
    return Study(runs[[*swept, *(name for name in runs if name not in (*swept, "failure")), "failure"]], swept)


@dataclass(frozen=True)
class _Trial:
    """One setting of a study."""

    population: Population
    formula: str
    penalty: Penalty | None
    n: int
    seed: int

    @staticmethod
    def of(
        population: Population, template: str, penalty: Penalty | None, setting: dict[str, Any], seed: int
    ) -> _Trial:
        sizes: dict[str, Any] = {name: float(setting[name]) for name in ("strength", "radius") if name in setting}
        slots = set(re.findall(r"\{(\w+)\}", template))
        if (sizes and penalty is None) or slots ^ (setting.keys() - {"n", *sizes}):
            raise RiskfitError(
                'The grid must give values for each {slot} of the formula, and "strength" or "radius" needs a penalty.'
            )
        formula = re.sub(r"\{(\w+)\}", lambda slot: str(setting[slot[1]]), template)
        return _Trial(
            population, formula, penalty and replace(penalty, **sizes), whole("n", setting["n"], 2, 10**8), seed
        )

    def _solution(self, data: pd.DataFrame) -> tuple[Any, Solution]:
        fit = api.fit(self.formula, data, loss=self.population.world.loss, penalty=self.penalty)
        assert fit._state.attached is not None
        return fit, fit._state.attached.regression.solution

    @cached_property
    def shared(self) -> tuple[Truth, Solution] | None:
        """The best in the class, if every sample has the same class: no penalty, knots or learnt setting."""
        loss = as_loss(self.population.world.loss)
        if self.penalty is not None or "learnt" in loss.settings():
            return None
        _, solution = self._solution(self.population.frame[:5000])
        design = solution.problem.bound.design
        assert isinstance(design, FormulaDesign)
        if any(isinstance(term, Basis) and not isinstance(term, Polynomial) for term in design.terms):
            return None
        if any(isinstance(term, Basis) for term in design.terms) and (
            not design.intercept or any(len(own) > 1 for own in design.interactions)
        ):
            return None
        truth = self.population.seen_by(design, solution.problem.model.loss)
        return truth, truth.best_in_class(solution)

    @cached_property
    def batched(self) -> bool:
        if self.shared is None:
            return False
        best = self.shared[1]
        return (
            best.model.quadratic
            and not best.problem.bound.has_offset
            and len(best.theta) < self.n <= 5000
            and not best.problem.bound.rows.gappy
        )

    @property
    def chunk(self) -> int:
        return max(1, CHUNK_ROWS // self.n) if self.batched else CHUNK_FITS

    @quiet
    def run(self, first: int, stop: int) -> pd.DataFrame:
        world, n = self.population.world, self.n
        if self.batched and world.independent:
            rows = world.sample((stop - first) * n, np.random.default_rng([self.seed, n, first, 1]))
        else:
            samples = [world.sample(n, np.random.default_rng([self.seed, n, rep])) for rep in range(first, stop)]
            if not self.batched or any(len(sample) != n for sample in samples):
                return pd.DataFrame([self._one(sample) for sample in samples]).assign(rep=range(first, stop))
            rows = pd.concat(samples, ignore_index=True)
        return self._many(rows).assign(rep=range(first, stop))

    def _one(self, sample: pd.DataFrame) -> dict[str, Any]:
        try:
            fit, solution = self._solution(sample)
            design, loss = solution.problem.bound.design, solution.problem.model.loss
            same = isinstance(design, FormulaDesign) and all(isinstance(term, Numeric) for term in design.terms)
            truth = self.shared[0] if self.shared and same else self.population.seen_by(design, loss)
            best = self.shared[1] if self.shared else truth.best_in_class(solution)
            own = bind(best.problem.bound.design, open_source(sample), Request(loss.outcome), learn=False).data.gather()
            risk, least = fit.risk(), (self.shared[0] if self.shared else truth).risk(best)
        except RiskfitError as error:
            return {"failure": str(error)}
        parts = decomposed(
            fit.risk("train").value, truth.risk(solution), least, loss.value(own.y, best.eta(own)).mean(), truth.bayes
        )
        estimates = dict(zip(ESTIMATES, (fit.risk("trace").value, risk.value, risk.low, risk.high), strict=True))
        estimates["estimated_estimation"] = fit.regret().estimation.value
        return parts | estimates | self._named(fit.coef.index, fit.coef) | {"failure": ""}

    @staticmethod
    def _named(names: Any, values: Any) -> dict[str, Any]:
        taken = {*ESTIMATES, *decomposed(*np.zeros(5)), "n", "rep", "failure"}
        return {
            f"coef {name}" if name in taken else text.name_of(name): value
            for name, value in zip(names, values, strict=True)
        }

    def _many(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The coefficients are those of one basis, learnt from the population, so that they can be set side by side."""
        assert self.shared is not None
        (truth, best), n = self.shared, self.n
        design = best.problem.bound.design
        block = best.coordinates.block(bind(design, open_source(rows), Request(), learn=False).data.gather())
        X, y = block.X.dense().reshape(-1, n, len(best.theta)), block.y.reshape(-1, n)
        regular, theta, risks = least_squares(X, y)
        least, gap = truth.risk(best), theta - best.theta
        true = least + np.vecdot(gap @ best.sums.curvature, gap) / (2 * len(truth.block))
        parts = decomposed(risks["train"], true, least, np.square(y - X @ best.theta).mean(axis=1), truth.bayes)
        runs = pd.DataFrame(
            parts | risks | self._named(design.names, best.coordinates.coefficients(theta.T)) | {"failure": ""}
        )
        for at in np.flatnonzero(~regular):
            runs.loc[at] = pd.Series(self._one(rows[at * n : (at + 1) * n]))
        return runs
