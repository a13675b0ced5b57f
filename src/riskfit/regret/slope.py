"""The rows at which the expected calibration slope reaches a target."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from riskfit.errors import number
from riskfit.inference.analysis import Analysis
from riskfit.inference.estimates import Spread, critical
from riskfit.regret.estimation import EstimationError, RowsNeeded, best_in_class, estimation_error, rows_within


class SlopeForecast(NamedTuple):
    """The expected calibration slope is signal / (signal + the slopes' estimation error)."""

    signal: float
    se: float

    @staticmethod
    def from_risks(error: EstimationError, risk: Spread, constant: float) -> SlopeForecast:
        """From the gain over a constant prediction, which is all that format version 1 holds."""
        slopes = max(error.df - 1, 1e-9) / error.df
        signal = constant - error.mean * (1 - slopes) - best_in_class(risk, error).value
        se = np.sqrt(2 * max(signal, 0) * error.dispersion / error.n + 2 * (error.mean * slopes) ** 2 / error.shape)
        return SlopeForecast(signal / slopes, float(se / slopes))

    def rows(self, error: EstimationError, slope: float, level: float) -> RowsNeeded:
        signals = self.signal + np.array([0, 1, -1]) * critical(level, np.inf) * self.se
        return rows_within(error, signals * (1 / number("slope", slope, 0, 1) - 1), level)


def slope_forecast(analysis: Analysis) -> SlopeForecast:
    return SlopeForecast.from_risks(estimation_error(analysis), analysis.risk(analysis.units), analysis.constant_risk())
