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

POPULATION = 100_000  # rows; more make the true risks more exact, and each run slower
# The work in one task: more costs memory and balances the workers less well, and less costs overhead.
CHUNK_ROWS = 100_000  # where samples are fitted in a batch
CHUNK_FITS = 25  # where they are fitted singly
PILOT_ROWS = 5000  # of the population, to learn the shared design from: more would see rarer levels, but take longer
MOST_BATCHED_ROWS = 5000  # in a sample; batching saves the overhead of a fit, which matters less as samples grow
PROCESSES_FROM = 400  # fits; below this, starting processes costs more than it saves
ESTIMATES = ("trace", "loo", "loo_low", "loo_high")


@dataclass(frozen=True, repr=False)
class Study:
    """The runs of a simulation, as `study` returns them. Printing it gives their summary.

    Attributes
    ----------
    runs : pandas.DataFrame
        One row for each setting and repetition. Beside the swept settings, `rep` and the coefficients, it holds:

        - `train`, `true`, `best_in_class` and `bayes`: the fit's training risk and true risk, the least risk in its
          class, and the risk of the world's best prediction.
        - `regret` (true − bayes), the sum of `estimation` (true − best_in_class) and `approximation`.
        - The three terms of `estimation`: `generalization` (true − train), `negative` (train − the training risk of
          the best in the class) and `lln` (that training risk − best_in_class).
        - What the sample alone gives: the risk estimates `trace` and `loo`, the 95% interval `loo_low` to `loo_high`,
          and `estimated_estimation`.
        - `failure`: empty, or the reason why the sample could not be fitted, in which case its results are NaN.
    swept : tuple of str
        The columns of `runs` that hold the swept settings.

    Examples
    --------
    >>> from riskfit import lab
    >>> found = lab.study(lab.toy(), "y ~ 1", n=[10, 40], reps=50, population=1000)
    >>> found.swept, len(found.runs)
    (('n',), 100)
    """

    runs: pd.DataFrame
    swept: tuple[str, ...]

    def summary(self) -> pd.DataFrame:
        """The mean of each quantity and its Monte Carlo error, over the runs that could be fitted.

        Returns
        -------
        pandas.DataFrame
            With nothing swept, a row for each quantity, and the columns `mean` and `mc_error`. Otherwise a row for
            each setting, and those two columns under each quantity. The added quantity `covered` is whether the
            leave-one-out interval holds the true risk.

        Examples
        --------
        >>> from riskfit import lab
        >>> found = lab.study(lab.toy(), "y ~ 1", n=10, reps=500, population=1000)
        >>> found.summary().loc[["train", "true"], "mean"].round(1).tolist()
        [0.9, 1.1]
        """
        runs = self.runs[self.runs["failure"] == ""]
        covered = runs["true"].between(runs["loo_low"], runs["loo_high"]).astype(float)
        runs = runs.assign(covered=covered).drop(columns=["rep", "failure"])
        if not self.swept:
            return runs.agg(["mean", "sem"]).T.set_axis(["mean", "mc_error"], axis="columns").rename_axis("quantity")
        return runs.groupby(list(self.swept)).agg(["mean", "sem"]).rename(columns={"sem": "mc_error"})

    def __repr__(self) -> str:
        table = self.summary()
        if self.swept:
            table = table[["train", "true", "loo", "estimation", "approximation"]]
            headings = [name if part == "mean" else "±" for name, part in table.columns]
            table = table.set_axis(headings, axis="columns").reset_index()
        heading = f"{len(self.runs):,} runs"
        failed = (self.runs["failure"] != "").sum()
        if failed:
            heading += f", of which {failed:,} could not be fitted"
        return "\n".join([heading, *text.frame(table)])

    def _repr_html_(self) -> str:
        return text.preformatted(repr(self))


def study(
    world: World,
    formula: str,
    n: int | Iterable[int],
    reps: int = 1000,
    seed: int = 0,
    *,
    penalty: Penalty | str | None = None,
    grid: Mapping[str, Iterable[object]] | None = None,
    population: int = POPULATION,
    workers: int | None = None,
) -> Study:
    """Fit a formula to many samples from a world, and set each fit against the truth.

    Parameters
    ----------
    world : World
        The source of the samples, and the loss.
    formula : str
        The model. It may have slots for `grid` to fill, as in "y ~ poly(x, {degree})".
    n : int or iterable of int
        The rows in each sample, or several sizes to sweep.
    reps : int, default 1000
        The number of samples for each setting.
    seed : int, default 0
        A seed gives the same runs with any number of workers.
    penalty : Penalty or str, optional
        A ridge, lasso or ball; by default none. A penalised fit's class is the ball through its solution.
    grid : mapping of str to iterable, optional
        Values for each slot of the formula, and for the penalty's "strength" or "radius". Every combination is run.
        By default only `n` can be swept.
    population : int, default 100_000
        The size of the one large sample over which true risks are means. At least 1000.
    workers : int, optional
        The most threads or processes to use. By default, the cores available, or OMP_NUM_THREADS if that is fewer.

    Returns
    -------
    Study
        A row of results for each setting and repetition.

    Examples
    --------
    >>> from riskfit import lab
    >>> found = lab.study(lab.regression(), "y ~ poly(x, {d})", n=50, reps=20, grid={"d": [1, 3]}, population=2000)
    >>> found.summary()["approximation", "mean"].round(1).to_dict()
    {1: 0.2, 3: 0.0}
    """
    if not isinstance(world, World) or not isinstance(formula, str):
        raise RiskfitError("study takes a World and a formula.")
    axes: dict[str, list[Any]] = {"n": list(n) if isinstance(n, Iterable) else [n]}
    for name, values in (grid or {}).items():
        axes[name] = list(values)
    swept = tuple(name for name in axes if name != "n" or isinstance(n, Iterable))
    large_sample = Population(world, whole("population", population, 1000, 10**8), whole("seed", seed, 0, 2**63))
    settings = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    trials = [_Trial.of(large_sample, formula, as_penalty(penalty), setting, seed) for setting in settings]
    chunks = []
    for at, trial in enumerate(trials):
        for first in range(0, whole("reps", reps, 1, 10**8), trial.chunk):
            chunks.append((at, first))
    parallel = _pool(workers, single_fits=sum(reps for trial in trials if not trial.batched))
    with blas.serial():
        found = parallel(delayed(trials[at].run)(first, min(reps, first + trials[at].chunk)) for at, first in chunks)
        parts = []
        for part, (at, _) in zip(track(found, "Simulating", total=len(chunks)), chunks, strict=True):
            parts.append(part.assign(**{name: settings[at][name] for name in swept}))
        runs = pd.concat(parts, ignore_index=True)
    if (runs["failure"] != "").all():
        raise RiskfitError(f"No sample could be fitted. {runs['failure'].iloc[0]}")
    quantities = [name for name in runs if name not in (*swept, "failure")]
    return Study(runs[[*swept, *quantities, "failure"]], swept)


def _pool(workers: int | None, single_fits: int) -> Parallel:
    """Threads for batches, which spend their time in NumPy. Processes for single fits, if there are enough."""
    count = thread_count() if workers is None else whole("workers", workers, 1, 1024)
    if single_fits == 0:
        return Parallel(count, "threading", return_as="generator")
    if single_fits < PROCESSES_FROM:
        count = 1
    return Parallel(count, "loky", return_as="generator")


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
        if (sizes and penalty is None) or slots != (setting.keys() - {"n", *sizes}):
            raise RiskfitError(
                'The grid must give values for each {slot} of the formula, and "strength" or "radius" needs a penalty.'
            )
        formula = re.sub(r"\{(\w+)\}", lambda slot: str(setting[slot[1]]), template)
        if penalty is not None:
            penalty = replace(penalty, **sizes)
        return _Trial(population, formula, penalty, whole("n", setting["n"], 2, 10**8), seed)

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
        _, solution = self._solution(self.population.frame[:PILOT_ROWS])
        design = solution.problem.bound.design
        assert isinstance(design, FormulaDesign)
        bases = [term for term in design.terms if isinstance(term, Basis)]
        if any(not isinstance(term, Polynomial) for term in bases):
            return None
        has_interactions = any(len(own) > 1 for own in design.interactions)
        if bases and (not design.intercept or has_interactions):
            return None
        truth = self.population.seen_by(design, solution.problem.model.loss)
        return truth, truth.best_in_class(solution)

    @cached_property
    def batched(self) -> bool:
        """Whether this is plain least squares, so that many samples can be fitted at once."""
        if self.shared is None:
            return False
        best = self.shared[1]
        return (
            best.model.quadratic
            and not best.problem.bound.has_offset
            and len(best.theta) < self.n <= MOST_BATCHED_ROWS
            and not best.problem.bound.rows.gappy
        )

    @property
    def chunk(self) -> int:
        return max(1, CHUNK_ROWS // self.n) if self.batched else CHUNK_FITS

    @quiet
    def run(self, first: int, stop: int) -> pd.DataFrame:
        world = self.population.world
        n = self.n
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
            design = solution.problem.bound.design
            loss = solution.problem.model.loss
            if self.shared is None:
                truth = self.population.seen_by(design, loss)
                best_truth = truth
                best = truth.best_in_class(solution)
            else:
                best_truth, best = self.shared
                if isinstance(design, FormulaDesign) and all(isinstance(term, Numeric) for term in design.terms):
                    truth = best_truth  # plain numeric columns are the same in every sample's design
                else:
                    truth = self.population.seen_by(design, loss)
            own = bind(best.problem.bound.design, open_source(sample), Request(loss.outcome), learn=False).data.gather()
            risk = fit.risk()
            least = best_truth.risk(best)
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
        truth, best = self.shared
        n = self.n
        design = best.problem.bound.design
        block = best.coordinates.block(bind(design, open_source(rows), Request(), learn=False).data.gather())
        X = block.X.dense().reshape(-1, n, len(best.theta))
        y = block.y.reshape(-1, n)
        regular, theta, risks = least_squares(X, y)
        least = truth.risk(best)
        gap = theta - best.theta
        true = least + np.vecdot(gap @ best.sums.curvature, gap) / (2 * len(truth.block))
        parts = decomposed(risks["train"], true, least, np.square(y - X @ best.theta).mean(axis=1), truth.bayes)
        runs = pd.DataFrame(
            parts | risks | self._named(design.names, best.coordinates.coefficients(theta.T)) | {"failure": ""}
        )
        for at in np.flatnonzero(~regular):
            runs.loc[at] = pd.Series(self._one(rows[at * n : (at + 1) * n]))
        return runs
