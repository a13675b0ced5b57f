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

STRENGTHS = 100
INTERPOLATES = 0.9  # degrees of freedom to a row, from which a fit all but passes through every one
WILD = 10.0  # times the least of the largest few losses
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
    is_own, train = loss == solution.model.loss, rows.train
    moments = rows.moments if is_own and units is None else held.moments(loss.value)
    if not is_own:
        train = solution.problem.raw.sum(lambda raw: raw.total(loss.value(raw.y, solution.eta(raw)))) / solution.n
    spread = moments.estimate()
    usual, *_, largest = moments.extremes.values if len(moments.extremes.values) > TAIL else (np.inf, 0.0)
    if not loss.predicts_mean and largest > WILD * usual > 0:
        # Under a robust loss a wild outcome adds the same to every candidate, so it is no reason to doubt their order.
        spread = spread._replace(se=held.moments(lambda y, eta: np.minimum(loss.value(y, eta), usual)).estimate().se)
    return Point(
        strength,
        rows.df,
        train,
        float(np.nan_to_num(spread.value, nan=np.inf, posinf=np.inf)),
        spread.se,
        solution,
    )
