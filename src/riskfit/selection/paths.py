"""One candidate's score, of which a path is made."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from riskfit.fitting.solution import Solution
from riskfit.inference.rowwise import leave_rows_out
from riskfit.inference.units import Units, leave_units_out

STRENGTHS = 100
TOLERANCE = 1e-7  # along the path; the chosen fit is solved in full


class Point(NamedTuple):
    strength: float
    df: float
    train: float
    loo: float
    se: float
    solution: Solution | None = None


def score(solution: Solution, units: Units | None, strength: float = np.nan) -> Point:
    rows = leave_rows_out(solution, refits=False, intervals=False)
    moments = rows.moments
    if units is not None:
        moments = leave_units_out(solution, units, refits=False).held_out.moments(solution.model.loss.value)
    spread = moments.spread()
    return Point(
        strength,
        rows.df,
        rows.train,
        float(np.nan_to_num(spread.value, nan=np.inf, posinf=np.inf)),
        spread.se,
        solution,
    )
