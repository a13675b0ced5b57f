"""The methods of `Fit` about what would make the model do better."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import pandas as pd

from riskfit.errors import RiskfitError, number
from riskfit.evaluation import learning_curve as estimation
from riskfit.evaluation.learning_curve import RowsNeeded
from riskfit.evaluation.regret import Regret
from riskfit.learners.reference import RicherModel
from riskfit.result import planning
from riskfit.result.base import FitBase
from riskfit.runtime import quiet
from riskfit.typing import Estimator


class PlanningMethods(FitBase):
    @quiet
    def regret(self, reference: str | Self | Estimator | None = None, level: float = 0.95) -> Regret:
        """Split the risk into what more rows would remove, what a richer model would, and the rest.

        Parameters
        ----------
        reference : str, Fit or scikit-learn estimator, optional
            A richer model, whose gain is a lower bound on the approximation error. The default adds squares, splines
            and pairwise products of the same inputs, under a tuned lasso.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Regret
            `risk`, `estimation` and `best_in_class`; and with the training rows, `approximation`, `shrinkage` and
            `advice`. The reference is fitted when one of those three is first read.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.regret().estimation.value, 3)
        0.024
        """
        state = self._state
        richer: Any = reference
        if isinstance(reference, FitBase):
            richer = reference._state.rows("A reference")
        elif not isinstance(reference, str | None) and not hasattr(reference, "get_params"):
            raise RiskfitError("The reference must be a formula, a fit or a scikit-learn estimator.")
        error = state.summary("estimation")
        level = number("level", level, 0, 1)
        return Regret(lambda: state.summary("risk"), error, RicherModel(state, richer), level)

    @quiet
    def learning_curve(self, sizes: Iterable[float] | float | None = None, level: float = 0.95) -> pd.DataFrame:
        """Forecast the risk with other numbers of training rows.

        Parameters
        ----------
        sizes : number or list of numbers, optional
            The default is 1, 2, 4, 8 and 16 times the rows used, and half of them where that can be estimated. Small
            sizes are refitted on subsamples, and so need the training rows.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        DataFrame
            `n`, `risk`, `low` and `high` for each size.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.learning_curve([8, 80])[["n", "risk"]].round(3)
            n   risk
        0   8  0.095
        1  80  0.073
        """
        return planning.learning_curve(self._state, sizes, level)

    @quiet
    def rows_needed(
        self,
        excess: float | None = None,
        *,
        risk: float | None = None,
        slope: float | None = None,
        beat: Self | None = None,
        level: float = 0.95,
    ) -> RowsNeeded:
        """Forecast the number of training rows that would reach a target. Give exactly one target.

        Parameters
        ----------
        excess : float, optional
            The estimation error to fall to, in the loss's units.
        risk : float, optional
            The risk on new data to fall to.
        slope : float, optional
            The expected calibration slope to reach, such as 0.9. The fit must have no penalty.
        beat : Fit, optional
            A simpler model of the same rows, whose risk this one is to fall below. Both need their training rows.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        RowsNeeded
            An `Estimate` of the total number of rows. If no number will do, it is infinite and `reachable` is False.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.rows_needed(excess=0.005).value)
        27
        """
        state = self._state
        error = state.summary("estimation")
        if sum(target is not None for target in (excess, risk, slope, beat)) != 1:
            raise RiskfitError("Give one target: excess=, risk=, slope= or beat=.")
        if excess is not None:
            return estimation.rows_for_excess(error, excess, level)
        if risk is not None:
            return estimation.rows_for_risk(error, state.summary("risk"), risk, level)
        if slope is not None:
            return state.summary("slope").rows(error, slope, level)
        if not isinstance(beat, FitBase):
            raise RiskfitError("beat= takes the fit of a simpler model.")
        return planning.rows_to_beat(state, beat._state, level)
