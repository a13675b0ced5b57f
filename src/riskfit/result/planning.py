"""More rows, or a richer model: which summaries each question about that refers to."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from riskfit.errors import RiskfitError
from riskfit.evaluation.comparing import check_comparable, common_loss, difference_interval, held_alike
from riskfit.evaluation.learning_curve import FORMULA_FROM, RowsNeeded, forecast, rows_to_win
from riskfit.evaluation.subsampling import subsampled
from riskfit.learners.fitted import Fitted

MULTIPLES = (1, 2, 4, 8, 16)  # of today's rows, on the default curve
FEWEST_PER_DF = 3  # rows, below which half of today's would say little
NEARLY_ALL = 0.9  # of today's rows: a larger subsample leaves too few to score


def _default_sizes(fitted: Fitted) -> list[float]:
    n = round(fitted.n)
    sizes: list[float] = [n * times for times in MULTIPLES]
    if fitted.attached is not None and n // 2 > FEWEST_PER_DF * fitted.summary("estimation").df:
        with suppress(RiskfitError):
            fitted.attached.evaluation.learner.rows.data.check_in_memory("Half the rows may need subsamples.")
            sizes.insert(0, n // 2)
    return sizes


def learning_curve(fitted: Fitted, sizes: Iterable[float] | float | None, level: float) -> pd.DataFrame:
    """By the formula, but from subsamples where there are too few rows for it."""
    risk = fitted.summary("risk")
    error = fitted.summary("estimation")
    sizes = _default_sizes(fitted) if sizes is None else sizes
    curve = forecast(list(sizes) if isinstance(sizes, Iterable) else [sizes], risk, error, level)
    subsample_below = min(NEARLY_ALL * round(fitted.n), FORMULA_FROM * error.df)
    for at in np.flatnonzero(curve["n"] < subsample_below):
        evaluation = fitted.rows("The risk with fewer rows").evaluation
        curve.loc[at, ["risk", "low", "high"]] = subsampled(evaluation, int(curve["n"][at]), risk, level)
    return curve


def rows_to_beat(fitted: Fitted, simpler: Fitted, level: float) -> RowsNeeded:
    """The rows from which the first has the lower risk."""
    pair = [simpler.rows().evaluation, fitted.rows().evaluation]
    learners = [own.learner for own in pair]
    check_comparable(dict(zip(("the simpler fit", "this fit"), learners, strict=True)))
    lead = difference_interval(learners, held_alike(pair), common_loss([simpler.loss, fitted.loss]), level)
    return rows_to_win(fitted.summary("estimation"), simpler.summary("estimation"), lead)
