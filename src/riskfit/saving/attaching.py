"""Giving a saved model its training rows again. Nothing is learnt or chosen anew."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from riskfit.data.table import Source
from riskfit.errors import RiskfitError
from riskfit.evaluation.resampling import Refit, View
from riskfit.inference.row_influence import fingerprint, fingerprint_of
from riskfit.learners.fitted import State
from riskfit.learners.regression import Analysis
from riskfit.learners.specification import request_of, run
from riskfit.linalg import Array
from riskfit.losses.kinked import Kinked
from riskfit.model.balls import solve_in_ball
from riskfit.model.coordinates import Coordinates
from riskfit.model.posing import pose
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.runtime import quiet
from riskfit.terms.binding import bind

SAME_ROWS = 1e-7  # the share by which a sum over the rows may differ between machines and storages


@quiet
def attached(state: State, source: Source, name: str) -> State:
    """The state with an analysis of its saved solution. `name` is the model's, for a message."""
    estimator, recipe = state.estimator, state.recipe
    bound = bind(estimator.design, source, request_of(recipe), learn=False)
    # All but the first sum are of the rows alone.
    if not _agrees(bound.data.sum(lambda raw: fingerprint(raw, raw.y))[1:], state.facts.fingerprint[1:]):
        raise _other_data(name)
    problem = pose(bound, estimator.model, state.winner.penalty)
    strength = 0.0 if problem.penalty is None else state.facts.strength or 0.0
    problem = replace(problem, strength=strength, smoothing=tuple(state.facts.smoothing.values()))

    @cache
    def repeated() -> Refit:
        found = run(recipe, source).analysis.search
        assert found is not None
        return found

    def search(view: View) -> Solution:
        return repeated()(view)

    analysis = Analysis(
        _saved_solution(problem, state, name), recipe.lag, recipe.seed, search if state.facts.tuned else None
    )
    return replace(state, analysis=analysis)


def _saved_solution(problem: Problem, state: State, name: str) -> Solution:
    """The solver starts at the saved coefficients, and supplies what a file does not hold, such as subgradients."""
    estimator = state.estimator
    beta = np.nan_to_num(estimator.coefficients)
    if not isinstance(problem.model.loss, Kinked):
        solution = solve(replace(problem, start=_theta_of(problem.coordinates, beta), pilot=None))
    elif problem.penalty is not None and problem.penalty.radius:  # there are many solutions at a ball's strength
        solution = solve_in_ball(problem, problem.penalty.radius)
    else:  # an interior point gains nothing from a start on the boundary
        solution = solve(problem)
    solution = replace(solution, problem=replace(solution.problem, start=problem.start))
    saved = replace(solution, theta=_theta_of(solution.coordinates, beta))
    # `assess` keeps another library's coefficients, but the sums of the exact solution.
    for own in (saved, solution):
        if _agrees(fingerprint_of(own), state.facts.fingerprint):
            return own
    raise _other_data(name)


def _agrees(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and bool((np.abs(found - expected) <= SAME_ROWS * expected[:, 1:]).all())


def _other_data(name: str) -> RiskfitError:
    return RiskfitError(
        f"This is not the data that {name} was fitted on. For other rows, use predict or risk(data=...)."
    )


def _theta_of(coordinates: Coordinates, beta: Array) -> Array:
    """The inverse of `Coordinates.coefficients`."""
    columns = beta.reshape(-1, coordinates.width).copy()
    columns[:, 0] += columns @ coordinates.shift
    columns = (columns * coordinates.scale)[:, coordinates.kept]
    if coordinates.rotation is not None:
        columns = np.linalg.lstsq(coordinates.rotation, columns.T, rcond=1e-300)[0].T
    return columns.ravel()
