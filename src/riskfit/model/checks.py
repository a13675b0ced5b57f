"""What must hold before a fit is worth starting."""

from __future__ import annotations

import numpy as np

from riskfit.data.table import Table
from riskfit.errors import NoOptimumError, RiskfitError, counted
from riskfit.penalties import Penalty
from riskfit.solvers.model import Model
from riskfit.terms.binding import Bound
from riskfit.terms.design import MOST_COLUMNS

MOST_PENALISED_COLUMNS = 200_000
OUTCOME_RANGE = 1e70  # the interval for a risk takes the fourth power of the outcome's scale
COSTLY_RANK_SIZE = 2000  # with more coefficients, too few rows are refused without first finding the rank


def check_outcome(bound: Bound, model: Model, *, training: bool = True) -> None:
    outcomes, loss, rows = bound.census.outcomes, model.loss, bound.rows
    if outcomes is None or outcomes.span is None or loss.outcome.is_class:
        return
    name, ends = bound.design.outcome_name, np.array([outcomes.span.low, outcomes.span.high])
    if loss.outside(ends).any():
        remedy = f"Under {loss.name} loss it must be {loss.domain}. Correct that row, or choose another loss."

        def refuse(table: Table) -> None:
            values = rows.outcome_columns(table)[0].numbers()
            table.refuse_rows(loss.outside(values), values, f"The outcome {name!r}", remedy)

        rows.sum(refuse)
    largest = np.abs(ends).max()
    if largest > OUTCOME_RANGE or 0 < largest < 1 / OUTCOME_RANGE:
        raise RiskfitError(f"The outcome {name!r} is of size {largest:.0e}, where its risk would overflow. Rescale it.")
    if training and largest == 0 and loss.link.multiplies:
        raise RiskfitError(f"The outcome {name!r} is 0 in every row used, so its logarithm has no finite estimate.")


def check_width(bound: Bound, model: Model, penalty: Penalty | None) -> None:
    size = len(bound.design.names) * model.outputs
    if not size:
        raise RiskfitError("The model has no terms. Add one, or keep the intercept.")
    if model.is_vector and bound.has_offset:
        raise RiskfitError("A multinomial model cannot take an offset. Use it as a predictor instead.")
    narrows = penalty is not None and (penalty.l1_ratio > 0 or bound.census.n_rows * size <= MOST_COLUMNS**2)
    if size > (MOST_PENALISED_COLUMNS if narrows else MOST_COLUMNS):
        raise RiskfitError(
            f"The model has {size:,} coefficients. The limit is {MOST_COLUMNS:,}, "
            f"or {MOST_PENALISED_COLUMNS:,} with a lasso."
        )
    if penalty is None and size > COSTLY_RANK_SIZE and bound.census.n <= size:
        check_rows(bound.census.n, size)


def check_rows(n: float, coefficients: int) -> None:
    if n <= max(coefficients, 1):
        raise NoOptimumError(
            f"With {counted(n, 'row')} the model can fit every outcome exactly, so nothing can be said of new data. "
            "Use more rows, fewer terms, or a penalty such as rf.ridge()."
        )
