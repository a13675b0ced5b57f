"""Estimation error, and the learning curve that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

from riskfit.errors import number
from riskfit.intervals import Estimate, MeanEstimate, critical
from riskfit.linalg import Array

# With this many rows to a coefficient, the formula is more exact than subsampling, downwards too.
FORMULA_FROM = 50
MOST_SPENT = 0.9  # of the rows, that the coefficients count as using up, so that n − df stays positive
# The grid on which two learning curves are compared, with steps of under 0.5%.
LARGEST_SIZE = 1e12
GRID_SIZES = 6000


class EstimationError(NamedTuple):
    mean: float  # over samples like this one
    se: float  # of that mean's estimate
    shape: float  # this fit's own error is about mean × χ²(shape) / shape
    n: float
    df: float
    dispersion: float

    def own(self, level: float, most: float = np.inf) -> Estimate:
        tail = (1 - number("level", level, 0, 1)) / 2
        ends = self.mean * chdtri(self.shape, np.array([1 - tail, tail])) / self.shape
        return Estimate(self.mean, self.mean * np.sqrt(2 / self.shape), *np.minimum(ends, most))

    def bounds(self, level: float) -> Array:
        """The mean, and the ends of its interval."""
        return self.mean * np.exp(np.array([0, -1, 1]) * critical(level, np.inf) * self.se / (self.mean or 1.0))

    def share_at(self, n: Array | float) -> Array:
        """The error with n rows, as a multiple of today's."""
        spent = min(self.df + 1, MOST_SPENT * self.n)
        return np.where(np.asarray(n) > spent, (self.n - spent) / (np.asarray(n) - spent), np.inf)

    def rows_for(self, excess: Array | float, mean: Array | float) -> Array:
        spent = min(self.df + 1, MOST_SPENT * self.n)
        return np.where(np.asarray(excess) > 0, np.ceil(spent + (self.n - spent) * np.asarray(mean) / excess), np.inf)


def best_in_class(risk: MeanEstimate, error: EstimationError) -> MeanEstimate:
    return risk._replace(value=max(risk.value - error.mean, risk.floor))


def forecast(sizes: Sequence[float], risk: MeanEstimate, error: EstimationError, level: float) -> pd.DataFrame:
    n = np.array([number("A number of rows", size, 1) for size in sizes])
    now, change = risk.at(level), error.share_at(n) - 1
    _, least, most = error.bounds(level)
    value = np.maximum(now.value + error.mean * change, risk.floor)
    low = value - np.hypot(now.value - now.low, change * np.where(change < 0, most - error.mean, error.mean - least))
    high = value + np.hypot(now.high - now.value, change * np.where(change < 0, error.mean - least, most - error.mean))
    return pd.DataFrame(
        {"n": np.rint(n).astype(np.int64), "risk": value, "low": np.maximum(low, risk.floor), "high": high}
    )


@dataclass(frozen=True)
class RowsNeeded(Estimate):
    """The number of rows that a target needs, as `Fit.rows_needed` returns it.

    Attributes
    ----------
    value : float
        The rows in all, today's included. It is infinite if no number will do.
    se : float
        Its standard error; NaN where there is none, as for `beat=`.
    low, high : float
        The ends of its range, either of which may be infinite.
    reachable : bool
        Whether `value` is finite.

    Examples
    --------
    >>> import numpy as np
    >>> import riskfit as rf
    >>> x = np.linspace(0, 3, 60)
    >>> y = x + np.sin(40 * x)
    >>> fit = rf.fit("y ~ x", {"x": x, "y": y})
    >>> needed = fit.rows_needed(excess=0.001)
    >>> needed.reachable, needed.value > 60
    (True, True)
    """

    @property
    def reachable(self) -> bool:
        """Whether some number of rows is expected to reach the target."""
        return bool(np.isfinite(self.value))

    def __format__(self, spec: str) -> str:
        if self.reachable:
            high = f"{self.high:,.0f}" if np.isfinite(self.high) else "unreachable"
            return f"{self.value:,.0f} rows ({self.low:,.0f} to {high})"
        if np.isfinite(self.low):
            return f"unreachable with this model, or at best {self.low:,.0f} rows"
        return "unreachable with this model"


def rows_within(error: EstimationError, excesses: Array, level: float) -> RowsNeeded:
    """From the excess risk that may be spent: its estimate, and its largest and smallest likely values."""
    value, low, high = error.rows_for(excesses, error.bounds(level))
    return RowsNeeded(value, (value - error.df) * error.se / (error.mean or 1.0), low, high)


def rows_for_excess(error: EstimationError, excess: float, level: float) -> RowsNeeded:
    return rows_within(error, np.full(3, number("excess", excess, 0)), level)


def rows_for_risk(error: EstimationError, risk: MeanEstimate, target: float, level: float) -> RowsNeeded:
    floor = best_in_class(risk, error).at(level)
    return rows_within(error, number("risk", target, -np.inf) - np.array([floor.value, floor.low, floor.high]), level)


def rows_to_win(richer: EstimationError, simpler: EstimationError, lead: Estimate) -> RowsNeeded:
    """`lead` is the simpler model's risk minus the richer one's today."""
    sizes = np.unique(np.ceil(np.geomspace(richer.df + 2, LARGEST_SIZE, GRID_SIZES)))
    change = simpler.mean * (simpler.share_at(sizes) - 1) - richer.mean * (richer.share_at(sizes) - 1)

    def first(today: float) -> float:
        losing = np.flatnonzero(~(today + change > 0))
        return float(np.append(sizes, np.inf)[losing[-1] + 1 if len(losing) else 0])

    return RowsNeeded(first(lead.value), np.nan, first(lead.high), first(lead.low))
