"""From specifications and data to a learner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskfit.data.progress import track
from riskfit.data.table import Source
from riskfit.data.units import Units
from riskfit.errors import Diagnostic, RiskfitError
from riskfit.evaluation.comparing import common_loss
from riskfit.evaluation.learner import Learner
from riskfit.inference.sandwich import Sandwich
from riskfit.learners.paths import Point, score
from riskfit.learners.regression import Regression
from riskfit.learners.search import Search, Tuning
from riskfit.learners.specification import Specification, on_common_rows
from riskfit.learners.tuning import Tuned, choose, is_tuned, tune
from riskfit.model.problem import Problem
from riskfit.model.settings import with_settings
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.terms.binding import units_of

_SCORES = ("df", "train", "loo", "se")


class Trained(NamedTuple):
    """A learner, with the regression that it came to on all the rows, and how."""

    learner: Learner
    regression: Regression
    path: pd.DataFrame | None = None
    choice: Mapping[str, Any] | None = None
    notes: Sequence[Diagnostic] = ()
    searched: int = 1  # the different designs among the candidates


def train(specification: Specification, source: Source, *, with_intervals: bool = False) -> Trained:
    """One model, with any strengths that it leaves open tuned. See `Sandwich` for `with_intervals`."""
    problem = specification.pose(specification.plan(source), source)
    solution, path = _solved(problem, units_of(problem.bound, specification.lag))
    tuned = is_tuned(solution.problem)
    regression = Regression(Sandwich(solution, specification.lag, not tuned, with_intervals))
    table = pd.DataFrame([point[:5] for point in path], columns=["strength", *_SCORES]) if path else None
    return Trained(Tuning(regression) if tuned else regression, regression, table)


def _solved(problem: Problem, units: Units | None) -> Tuned:
    """Learn the loss's settings, at the strengths that suit its first trial, and then tune."""

    def fit(problem: Problem, warm: Solution | None) -> Solution:
        if warm is None or (problem.penalty is not None and problem.penalty.radius is not None):
            return tune(problem, units, warm).solution
        return solve(replace(problem, strength=warm.problem.strength, smooths=warm.problem.smooths), warm)

    problem, warm = with_settings(problem, fit)
    return tune(problem, units, warm)


def train_search(candidates: Sequence[Specification], rule: str, source: Source) -> Trained:
    """Every candidate on the rows that they can all use, and the best by leaving out."""
    designs = [candidate.plan(source) for candidate in candidates]
    if len({design.response for design in designs}) > 1:
        raise RiskfitError("The candidates have different outcomes, so their risks cannot be compared.")
    candidates = on_common_rows(candidates, designs)
    fitted: dict[int, Regression] = {}
    failures: dict[int, RiskfitError] = {}
    for at in track(range(len(candidates)), "Fitting the candidates"):
        try:
            problem, lag = candidates[at].pose(designs[at], source), candidates[at].lag
            solution = _solved(problem, units_of(problem.bound, lag)).solution
            fitted[at] = Regression(Sandwich(solution, lag, refits=False, with_intervals=True))
        except RiskfitError as error:
            failures[at] = error
    if not fitted:
        raise failures[0]
    loss = common_loss([own.solution.problem.model.loss for own in fitted.values()])
    points = {at: score(own.solution, own.sandwich.units, loss=loss, refits=True) for at, own in fitted.items()}
    best = choose(list(points.values()), rule)
    winner = next(at for at, point in points.items() if point is best)
    path = [_path_row(own, points.get(at)) | {"chosen": at == winner} for at, own in enumerate(candidates)]
    notes = []
    if failures:
        first = min(failures)
        message = (
            f"{len(failures):,} of the candidates could not be fitted, "
            f"such as {dict(candidates[first].choice)}: {failures[first]}"
        )
        notes.append(Diagnostic("candidate_failed", message))
    search = Search(fitted[winner], list(fitted.values()), loss, rule)
    searched = len({designs[at].description for at in fitted})
    return Trained(search, fitted[winner], pd.DataFrame(path), candidates[winner].choice, notes, searched)


def _path_row(candidate: Specification, point: Point | None) -> dict[str, Any]:
    if point is None or point.solution is None:
        return {**candidate.choice, **dict.fromkeys(["strength", *_SCORES], np.nan)}
    strength = point.solution.problem.strength if candidate.penalty else np.nan
    return {**candidate.choice, "strength": strength, **{name: getattr(point, name) for name in _SCORES}}
