"""Fitting a kinked loss, and smoothing it afterwards for inference."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from riskfit.data.blocks import ByRow
from riskfit.linalg import Array
from riskfit.losses.kinked import Kinked
from riskfit.solvers.interior import kinked_sums, solve_kinked
from riskfit.solvers.lasso import on_working_set
from riskfit.solvers.objective import Objective, Sums
from riskfit.solvers.runs import Minimum

TIE_BREAKING_RIDGE = 1e-9  # as a share of each column's centred sum of squares
MOST_SOLVED_WHOLE = 100  # coefficients: with more, several solves on a working set are preferred to one on all


def minimise_kinked(objective: Objective, start: Array, known: Sums | None) -> Minimum:
    loss, block = cast(Kinked, objective.model.loss), objective.data.gather()
    if not (loss.kink(block.y).low * loss.kink(block.y).high).all():
        # Beyond the margin the loss is flat. A ridge too small to move a corner picks the nearest solution.
        tiny = TIE_BREAKING_RIDGE * np.abs(
            block.X.squares(block.masses) - np.square(block.X.tdot(block.masses)) / objective.n
        )
        objective = replace(
            objective, l2=tiny if objective.l2 is None else np.where(objective.l2 > 0, objective.l2, tiny)
        )
    if objective.l1 is None or objective.size <= MOST_SOLVED_WHOLE:
        return solve_kinked(objective, start)
    signs = -replace(loss, bandwidth=1.0).expand(block.y, objective.model.eta(block, start))[1]
    return on_working_set(
        objective,
        start,
        known or kinked_sums(objective, block, start, signs),
        solve_kinked,
        lambda theta, part: kinked_sums(objective, block, theta, np.asarray(part.duals)),
    )


def smoothed(objective: Objective, theta: Array, duals: Array) -> tuple[Objective, ByRow]:
    """Give a kinked loss the solver's subgradients, and a kernel's bandwidth by Silverman's rule."""
    loss, block = cast(Kinked, objective.model.loss), objective.data.gather()
    model = replace(objective.model, loss=loss.smoothed(block, objective.model.eta(block, theta), duals))
    scores = ByRow.of(block.keys, -duals)
    data = objective.data.map(lambda rows: replace(rows, score=scores.find(rows)[1]))
    return replace(objective, model=model, data=data), scores
