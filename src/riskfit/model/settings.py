"""What a loss needs of the data before a fit: settings that are learnt once and frozen, and rows to be checked on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.table import Table
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.losses.checks import check_derivatives
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.subclasses import is_ours
from riskfit.terms.binding import Bound

SAMPLED_OUTCOMES = 64  # from each table
CHECKED_ROWS = 200  # from each block: enough to show a slip that touches one row in fifty

# Solves a problem. Given a solution to start from it keeps that one's strengths, and otherwise it chooses them.
Fitter = Callable[[Problem, Solution | None], Solution]


def for_outcomes(loss: Loss, bound: Bound) -> Loss:
    """The loss with what can be settled before any fit."""

    def some(table: Table) -> list[Array]:
        return [bound.rows.outcome_columns(table)[0].numbers()[:SAMPLED_OUTCOMES].copy()]

    return loss.for_outcomes(bound.design.classes, lambda: np.concatenate(bound.rows.sum(some, bound.rows.others)))


def check_own_loss(problem: Problem) -> None:
    """A user's smooth loss with one output must have the right derivatives."""
    model = problem.model
    if is_ours(type(model.loss)) or not model.loss.smooth or model.is_vector:
        return

    def some(block: Block) -> tuple[list[Array], list[Array]]:
        rows = block.rows(np.arange(0, len(block), 1 + len(block) // CHECKED_ROWS))
        return [rows.y], [model.eta(rows, problem.start)]

    y, start = problem.base.data.sum(some)
    check_derivatives(model.loss, np.concatenate(y), np.concatenate(start))


@dataclass
class _Trial:
    """A problem, as a loss sees it while it learns."""

    problem: Problem
    fitter: Fitter
    last: Solution | None = None

    @property
    def data(self) -> Dataset:
        return self.problem.raw

    @property
    def n_rows(self) -> int:
        return self.problem.bound.census.n_rows

    @property
    def mean_outcome(self) -> float:
        census = self.problem.bound.census
        assert census.outcomes is not None
        return census.outcomes.total / census.mass

    @property
    def chooses_strengths(self) -> bool:
        penalty = self.problem.penalty
        return bool(self.problem.smooths) or (penalty is not None and penalty.strength is None)

    def fit(self, loss: Loss, *, afresh: bool) -> Solution:
        self.last = self.fitter(self.problem.under(loss), None if afresh else self.last)
        return self.last


def with_settings(problem: Problem, fitter: Fitter) -> tuple[Problem, Solution | None]:
    """The problem with its loss's settings learnt, and a solution to start from if that took any fits."""
    trial = _Trial(problem, fitter)
    loss = problem.model.loss.learn(trial)
    return (problem if loss is problem.model.loss else problem.under(loss)), trial.last
