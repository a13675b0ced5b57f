"""One candidate's score, of which a path is made."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from riskfit.data.units import Units
from riskfit.inference.row_influence import leave_rows_out
from riskfit.inference.unit_influence import leave_units_out
from riskfit.intervals import TAIL
from riskfit.learners.leaving import rows_held_out, units_held_out
from riskfit.losses.base import Loss
from riskfit.model.solution import Solution

STRENGTHS = 100  # on a grid, which trades its fineness against time
INTERPOLATES = 0.9  # degrees of freedom to a row, from which a fit all but passes through every one
OUTLYING = 10.0  # a loss this many times the least of the largest few is an outlier
TOLERANCE = 1e-7  # along the path; the chosen fit is solved in full


class Point(NamedTuple):
    strength: float
    df: float
    train: float
    loo: float
    se: float
    solution: Solution | None = None


def score(
    solution: Solution, units: Units | None, strength: float = np.nan, *, loss: Loss | None = None, refits: bool = False
) -> Point:
    """By the solution's own loss, or by another with the same link."""
    rows = leave_rows_out(solution, refits=refits and units is None, intervals=False)
    if units is None:
        held = rows_held_out(solution, rows)
    else:
        held = units_held_out(leave_units_out(solution, units, refits=refits), units)
    loss = loss or solution.model.loss
    is_own = loss == solution.model.loss
    train = rows.train
    moments = rows.moments if is_own and units is None else held.moments(loss.value)
    if not is_own:
        train = solution.problem.raw.sum(lambda raw: raw.total(loss.value(raw.y, solution.eta(raw)))) / solution.n
    risk = moments.estimate()
    usual, *_, largest = moments.extremes.values if len(moments.extremes.values) > TAIL else (np.inf, 0.0)
    if not loss.predicts_mean and largest > OUTLYING * usual > 0:
        # Under a robust loss an outlier adds the same to every candidate, so it is no reason to doubt their order.
        risk = risk._replace(se=held.moments(lambda y, eta: np.minimum(loss.value(y, eta), usual)).estimate().se)
    return Point(
        strength,
        rows.df,
        train,
        float(np.nan_to_num(risk.value, nan=np.inf, posinf=np.inf)),
        risk.se,
        solution,
    )
