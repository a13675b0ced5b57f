"""Giving a saved model its training rows again. Nothing is learnt or chosen anew."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import View
from riskfit.data.table import Source
from riskfit.errors import RiskfitError
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.held_out import Predictor
from riskfit.evaluation.learner import Learner
from riskfit.inference.row_influence import fingerprint, fingerprint_of
from riskfit.inference.sandwich import Sandwich
from riskfit.learners.fitted import Attached, Fitted
from riskfit.learners.regression import Regression
from riskfit.learners.search import Selection
from riskfit.learners.training import train, train_search
from riskfit.linalg import Array
from riskfit.model.balls import solve_in_ball
from riskfit.model.coordinates import Coordinates
from riskfit.model.posing import pose
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.runtime import quiet
from riskfit.terms.binding import bind

SAME_ROWS = 1e-7  # the share by which a sum over the rows may differ between machines and storages


class _SavedSelection(Selection):
    """The winner is the saved one. The search is set up again only if its folds are needed."""

    def __init__(self, winner: Learner, state: Fitted, source: Source) -> None:
        super().__init__(winner)
        self._state, self._source = state, source

    @cached_property
    def _search(self) -> Learner:
        state = self._state
        if state.rule is None:
            return train(state.winner, self._source).learner
        return train_search(state.candidates, state.rule, self._source).learner

    def fit(self, view: View) -> Predictor:
        return self._search.fit(view)


@quiet
def attached(state: Fitted, source: Source, name: str) -> Fitted:
    """The state with the training rows, at its saved solution. `name` is the model's, for a message."""
    coefficients, winner = state.coefficients, state.winner
    bound = bind(coefficients.design, source, winner.reading, learn=False)
    # All but the first sum are of the rows alone.
    if not _agrees(bound.data.sum(lambda raw: fingerprint(raw, raw.y))[1:], state.fingerprint[1:]):
        raise _other_data(name)
    problem = pose(bound, coefficients.model, state.winner.penalty)
    strength = 0.0 if problem.penalty is None else state.strength or 0.0
    problem = replace(problem, strength=strength).with_smoothing(state.smoothing.values())
    regression = Regression(Sandwich(_saved_solution(problem, state, name), winner.lag, refits=not state.tuned))
    learner = _SavedSelection(regression, state, source) if state.tuned else regression
    return replace(state, attached=Attached(Evaluation(learner, winner.seed), regression))


def _saved_solution(problem: Problem, state: Fitted, name: str) -> Solution:
    """The solver starts at the saved coefficients, and supplies what a file does not hold, such as subgradients."""
    coefficients = state.coefficients
    beta = np.nan_to_num(coefficients.values)
    if problem.model.loss.smooth:
        solution = solve(replace(problem, start=_theta_of(problem.coordinates, beta), pilot=None))
    elif problem.penalty is not None and problem.penalty.radius:  # there are many solutions at a ball's strength
        solution = solve_in_ball(problem, problem.penalty.radius)
    else:  # an interior point gains nothing from a start on the boundary
        solution = solve(problem)
    solution = replace(solution, problem=replace(solution.problem, start=problem.start))
    saved = replace(solution, theta=_theta_of(solution.coordinates, beta))
    # `assess` keeps another library's coefficients, but the sums of the exact solution.
    for own in (saved, solution):
        if _agrees(fingerprint_of(own), state.fingerprint):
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
