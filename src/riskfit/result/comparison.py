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
    """Several models' risks on the same rows, as `rf.compare` returns.

    Attributes
    ----------
    fits : dict of str to Fit
        The models, by name.
    level : float
        The confidence level of the printout and the plot, and the default for `table`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> comparison = rf.compare(["y ~ 1", "y ~ x"], data)
    >>> comparison.fits["y ~ x"].coef.round(2).to_dict()
    {'Intercept': 0.1, 'x': 1.0}
    """

    def __init__(self, fits: Mapping[str, Fit], level: float) -> None:
        self.fits = dict(fits)
        self.level = level
        self._table = self._compute(level)

    @quiet
    def _compute(self, level: float) -> pd.DataFrame:
        return comparison_table(
            {name: fit._state.rows("Comparing").evaluation for name, fit in self.fits.items()}, level
        )

    def table(self, level: float | None = None) -> pd.DataFrame:
        """Each model's risk and its difference from the best, with the best first.

        Parameters
        ----------
        level : float, optional
            The joint confidence level, shared among the differences by Bonferroni's rule. By default it is the
            comparison's.

        Returns
        -------
        DataFrame
            `risk`, `difference`, the difference's `low` and `high`, and a `verdict` of "best", "worse" or "cannot
            tell".

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> rf.compare(["y ~ 1", "y ~ x"], data).table()["difference"].round(2).to_dict()
        {'y ~ x': 0.0, 'y ~ 1': 6.77}
        """
        if level is None or level == self.level:
            return self._table.copy()
        return self._compute(level)

    def plot(self) -> Figure:
        """Draw each model's difference from the best, with its interval.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> figure = rf.compare(["y ~ 1", "y ~ x"], data).plot()
        """
        from riskfit.report import plots

        return plots.comparison(self._table, self.level)

    def __repr__(self) -> str:
        return text.comparison(self._table, [fit._state for fit in self.fits.values()], self.level)

    def _repr_html_(self) -> str:
        return text.preformatted(repr(self))
