"""What the user asked to have fitted, and the running of it on some data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskfit.data.frames import is_frame
from riskfit.data.pairing import beside
from riskfit.data.progress import track
from riskfit.data.sources import open_source
from riskfit.data.table import MemorySource, Source
from riskfit.errors import Diagnostic, RiskfitError, listing
from riskfit.evaluation.comparing import common_loss
from riskfit.evaluation.resampling import View
from riskfit.expressions import Name
from riskfit.inference.unit_influence import Units, units_of
from riskfit.learners.paths import Point, score
from riskfit.learners.regression import Analysis
from riskfit.learners.tuning import Tuned, choose, is_tuned, tune
from riskfit.losses.base import Loss
from riskfit.losses.kinked import Kinked
from riskfit.model.posing import pose
from riskfit.model.problem import Problem, model_of
from riskfit.model.settings import for_outcomes, with_settings
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.penalties import Penalty
from riskfit.terms.arrays import ArrayDesign, array_source
from riskfit.terms.binding import Request, bind
from riskfit.terms.design import Design
from riskfit.terms.formula import FormulaDesign, plan_formula, plan_terms
from riskfit.terms.grammar import Formula
from riskfit.terms.nonlinear import ColumnsDesign, Nonlinear

OUTCOME = "(y)"  # the column that holds an outcome given beside a frame of predictors


class Candidate(NamedTuple):
    model: str | Nonlinear | Design | None  # None for predictors and an outcome that are given apart
    penalty: Penalty | None = None
    choice: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Recipe:
    candidates: Sequence[Candidate]
    loss: Loss
    request: Request = field(default_factory=Request)
    intercept: bool = True
    lag: int | None = None
    seed: int = 0
    rule: str | None = None  # how one candidate is chosen; None if there is no choosing


class Result(NamedTuple):
    analysis: Analysis
    path: pd.DataFrame | None
    choice: Mapping[str, Any] | None
    notes: list[Diagnostic]
    searched: int = 1  # the different designs among the candidates


def source_of(data: Any, *, apart: bool, whole: bool = False, width: int | None = None) -> Source:
    """With `apart`, the data is the pair (X, y), where y may be None."""
    if not apart:
        return open_source(data, whole=whole)
    X, y = data
    if width is not None or not is_frame(X):
        return array_source(X, y, width=width)
    source = open_source(X)
    return source if y is None else MemorySource(beside(source.head, OUTCOME, y, "y"), source.notes)


def plan(candidate: Candidate, recipe: Recipe, source: Source) -> Design:
    model, head = candidate.model, source.head
    reserved = [name for name in recipe.request.given().values() if isinstance(name, str)]
    if isinstance(model, Design):
        design = model
    elif isinstance(model, Nonlinear):
        design = model.plan(head)
    elif model is not None:
        design = plan_formula(model, head, reserved, intercept=recipe.intercept)
    elif head.array is not None:
        design = ArrayDesign.of(head.array.shape[1], intercept=recipe.intercept)
    else:
        terms: list[Any] = [(Name(name),) for name in head.names if name not in reserved]
        design = plan_terms(
            f"y on {listing(term[0].name for term in terms)}",
            Formula(Name(OUTCOME), terms, recipe.intercept, [], []),
            head,
        )
    penalty = candidate.penalty
    if isinstance(design, FormulaDesign) and penalty is not None and penalty.strength != 0:
        design = design.penalised(penalty.free)
    return design


def shared_inputs(designs: Sequence[Design], missing: str) -> tuple[str, ...]:
    """The columns whose gaps must drop a row from every one of several models."""
    names = (
        name
        for design in designs
        for name in design.columns_read
        if missing != "impute" or name not in design.predictors
    )
    return tuple(dict.fromkeys(names))


def request_of(recipe: Recipe) -> Request:
    """How the rows are read for this recipe's loss."""
    loss = recipe.loss
    can_separate = loss.outcome != "number" or loss.limits is not None
    return replace(recipe.request, outcome=loss.outcome, cells=can_separate and not isinstance(loss, Kinked))


def _pose(design: Design, penalty: Penalty | None, recipe: Recipe, source: Source) -> Problem:
    _check_supported(design, penalty, recipe.loss, recipe, source)
    bound = bind(design, source, request_of(recipe))
    loss = for_outcomes(recipe.loss, bound)
    _check_supported(bound.design, penalty, loss, recipe, source)
    return pose(bound, model_of(loss, bound.design), penalty)


def _check_supported(design: Design, penalty: Penalty | None, loss: Loss, recipe: Recipe, source: Source) -> None:
    given, curved = recipe.request.given(), isinstance(design, ColumnsDesign)
    refusals = {
        f"The kinked {loss.name} loss needs the data in memory. Read it with rf.read first, or use a smooth loss.": (
            isinstance(loss, Kinked) and not isinstance(source, MemorySource)
        ),
        "time= needs the data in memory. Read it with rf.read first.": "time" in given
        and not isinstance(source, MemorySource),
        "Give cluster= or time=, not both. To cluster by unit and by period, pass both columns to cluster=.": (
            "time" in given and "cluster" in given
        ),
        "lag= needs time=.": recipe.lag is not None and "time" not in given,
        f"A nonlinear model needs a smooth loss with one output, which {loss.name} is not.": (
            curved and (isinstance(loss, Kinked) or loss.outcome == "classes")
        ),
        "A penalty needs a model that is linear in its coefficients, and a convex loss.": (
            penalty is not None and (curved or not loss.convex)
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise RiskfitError(message)


def _settled(problem: Problem, units: Units | None) -> Tuned:
    """Learn the loss's settings, at the strengths that suit the pilot loss, and then tune."""

    def fit(problem: Problem, warm: Solution | None) -> Solution:
        if warm is None or (problem.penalty is not None and problem.penalty.radius is not None):
            return tune(problem, units, warm).solution
        return solve(replace(problem, strength=warm.problem.strength, smoothing=warm.problem.smoothing), warm)

    problem, warm = with_settings(problem, fit)
    return tune(problem, units, warm)


def run(recipe: Recipe, source: Source) -> Result:
    designs = [plan(candidate, recipe, source) for candidate in recipe.candidates]
    if recipe.rule is not None:
        return _select(designs, recipe, source)
    problem = _pose(designs[0], recipe.candidates[0].penalty, recipe, source)
    units = units_of(problem.bound, recipe.lag)
    solution, path = _settled(problem, units)
    posed, search = solution.problem, None
    if is_tuned(posed):

        def search(view: View) -> Solution:
            return tune(posed.on_rows(view), units).solution

    table = pd.DataFrame([point[:5] for point in path], columns=Point._fields[:5]) if path else None
    return Result(Analysis(solution, recipe.lag, recipe.seed, search), table, None, [])


def _select(designs: list[Design], recipe: Recipe, source: Source) -> Result:
    if len({design.response for design in designs}) > 1:
        raise RiskfitError("The candidates have different outcomes, so their risks cannot be compared.")
    recipe = replace(recipe, request=replace(recipe.request, shared=shared_inputs(designs, recipe.request.missing)))
    solved: dict[int, Solution] = {}
    failures: dict[int, RiskfitError] = {}
    for at in track(range(len(designs)), "Fitting the candidates"):
        try:
            problem = _pose(designs[at], recipe.candidates[at].penalty, recipe, source)
            units = units_of(problem.bound, recipe.lag)
            solved[at] = _settled(problem, units).solution
        except RiskfitError as error:
            failures[at] = error
    if not solved:
        raise failures[0]
    loss = common_loss([own.problem.model.loss for own in solved.values()])
    points = {at: score(own, units, loss=loss, refits=True) for at, own in solved.items()}
    best = choose(list(points.values()), recipe.rule or "min")
    winner = next(at for at, point in points.items() if point is best)

    def search(view: View) -> Solution:
        refits = (_refitted(own, view, units, loss) for own in solved.values())
        if not (found := [point for point in refits if point is not None]):
            raise RiskfitError(
                "No candidate can be fitted once a fold is left out. Use more rows, or simpler candidates."
            )
        return choose(found, recipe.rule or "min").solution  # type: ignore[return-value]

    rows = []
    for at, candidate in enumerate(recipe.candidates):
        point = points.get(at, Point(np.nan, np.nan, np.nan, np.nan, np.nan))
        strength = solved[at].problem.strength if at in solved and candidate.penalty else np.nan
        rows.append(
            {
                **candidate.choice,
                "strength": strength,
                **dict(zip(Point._fields[1:5], point[1:5], strict=True)),
                "chosen": at == winner,
            }
        )
    notes = [
        Diagnostic(
            "candidate_failed",
            f"{len(failures):,} of the candidates could not be fitted, "
            f"such as {dict(recipe.candidates[at].choice)}: {failures[at]}",
        )
        for at in sorted(failures)[:1]
    ]
    return Result(
        Analysis(solved[winner], recipe.lag, recipe.seed, search),
        pd.DataFrame(rows),
        recipe.candidates[winner].choice,
        notes,
        len({designs[at].description for at in solved}),
    )


def _refitted(solution: Solution, view: View, units: Units | None, loss: Loss) -> Point | None:
    try:
        problem = solution.problem.on_rows(view)
        return score(tune(problem, units, solution).solution, units and units.within(problem), loss=loss)
    except RiskfitError:
        return None
