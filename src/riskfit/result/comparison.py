"""Several models, compared on the same rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from riskfit.evaluation.comparing import comparison_table
from riskfit.report import text
from riskfit.result.fit import Fit
from riskfit.runtime import quiet

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison:
    def __init__(self, fits: Mapping[str, Fit], level: float) -> None:
        self.fits, self.level = dict(fits), level
        self._table = self._compute(level)

    @quiet
    def _compute(self, level: float) -> pd.DataFrame:
        return comparison_table(
            {name: fit._state.rows("Comparing").evaluation for name, fit in self.fits.items()}, level
        )

    def table(self, level: float | None = None) -> pd.DataFrame:
        """Best first: each model's risk, its difference from the best with an interval, and a verdict."""
        return self._table.copy() if level in (None, self.level) else self._compute(level)

    def plot(self) -> Figure:
        from riskfit.report import plots

        return plots.comparison(self._table, self.level)

    def __repr__(self) -> str:
        return text.comparison(self._table, [fit._state for fit in self.fits.values()], self.level)

    def _repr_html_(self) -> str:
        return text.preformatted(repr(self))
