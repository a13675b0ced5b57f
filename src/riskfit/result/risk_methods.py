"""The methods of `Fit` about how well the model will do on new data."""

from __future__ import annotations

import pandas as pd

from riskfit.data.files.writing import write_frames
from riskfit.data.pairing import joined
from riskfit.errors import RiskfitError, number
from riskfit.evaluation.calibration import calibration_curve
from riskfit.evaluation.metrics import measure
from riskfit.intervals import Estimate
from riskfit.result import new_data, risks
from riskfit.result.base import FitBase
from riskfit.runtime import quiet
from riskfit.typing import Column, FilePath, LabelledData, Metric


class RiskMethods(FitBase):
    @property
    def aic(self) -> float:
        """Akaike's information criterion, as in R. The loss must be a likelihood."""
        return self._state.summary("criteria")["aic"]

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion, as in R. The loss must be a likelihood."""
        return self._state.summary("criteria")["bic"]

    @property
    def tic(self) -> float:
        """Takeuchi's information criterion: the AIC with tr(jk⁻¹) in place of the number of coefficients."""
        return self._state.summary("criteria")["tic"]

    @quiet
    def risk(
        self,
        method: str | None = None,
        metric: Metric | None = None,
        level: float = 0.95,
        *,
        data: LabelledData | None = None,
        new: str | None = None,
        folds: int | None = None,
        resamples: int = risks.RESAMPLES,
        seed: int | None = None,
        unseen: str = "error",
        offset: Column | None = None,
        weights: Column | None = None,
    ) -> Estimate:
        """Estimate the mean loss, or another metric, on new data.

        Parameters
        ----------
        method : str, optional
            The default is "loo" (leave-one-out, mostly without refitting), or for a tuned fit "nested", which repeats
            the search in each fold. "train" is the training risk, and "trace", "cp" and "gcv" correct it by a formula.
            "loo_exact", "cv" and "bootstrap" refit the model, and need the training rows.
        metric : str or callable, optional
            "mse", "mae", "r2", "deviance", "brier", "error", "auc", "calibration_slope", or `f(y, prediction)` on
            arrays, with classes coded from 0. The default is the fitted loss. Others need the training rows or `data`.
        level : float, default 0.95
            The confidence level.
        data : table, path or (X, y), optional
            Held-out rows to score, in place of a `method`. By default the estimate comes from the training rows.
        new : {"row", "cluster", "time"}, optional
            What counts as new data. The default is a cluster with `cluster=`, the future with `time=`, and otherwise a
            row.
        folds : int, optional
            For "cv" and "nested". The default is 10, or with `time=` one for each block of time.
        resamples : int, default 200
            For "bootstrap".
        seed : int, optional
            For the folds or resamples. The default is the fit's.
        unseen, offset
            For held-out `data`, as in `predict`.
        weights : str or array, optional
            For held-out `data`. The default is the column that weighted the training rows, if `data` has it.

        Returns
        -------
        Estimate
            `value`, `se`, `low` and `high`. "train", "trace", "cp", "gcv" and "bootstrap" give only the value, and NaN
            for the rest.

        References
        ----------
        Stone (1974). Cross-validatory choice and assessment of statistical predictions. Journal of the Royal
        Statistical Society B 36.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.risk().value, 3), round(fit.risk("train").value, 3)
        (0.095, 0.054)
        >>> round(fit.risk(metric="mae").value, 3)
        0.298
        """
        number("level", level, 0, 1)
        if data is None:
            return risks.risk(self._state, method, metric, level, new, folds, resamples, seed)
        if method is not None:
            raise RiskfitError("Give a method or held-out data, not both.")
        held = new_data.held_out(self._state, data, unseen=unseen, offset=offset, weights=weights)
        return measure(held, self._state.loss, metric, level)

    def optimism(self, method: str | None = None) -> float:
        """How much the training risk flatters the model.

        Parameters
        ----------
        method : str, optional
            How to estimate the risk on new data, as in `risk` and with the same default.

        Returns
        -------
        float
            The risk on new data less the training risk.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.optimism(), 3)
        0.041
        """
        return self.risk(method).value - self.risk("train").value

    @quiet
    def calibration(self, bins: int = 10, level: float = 0.95) -> pd.DataFrame:
        """The calibration curve: mean outcome against mean held-out prediction.

        It needs the training rows, and a loss that predicts a mean.

        Parameters
        ----------
        bins : int, default 10
            The number of groups, of about equal size, into which the predictions are sorted.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        DataFrame
            For each group: `predicted`, `observed`, the latter's `low` and `high`, and `n`.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.calibration(bins=2)[["predicted", "observed"]].round(2)
           predicted  observed
        0       2.58      2.55
        1       6.54      6.60
        """
        evaluation = self._state.rows("The calibration curve").evaluation
        return calibration_curve(evaluation.held_out(evaluation.units), self._state.loss, bins, level)

    @quiet
    def rows(self) -> pd.DataFrame:
        """Each training row's loss and leverage, and how it fares when it is left out.

        With clusters, a row leaves with its cluster. With `time=`, rows of the earlier half have no `loo_` values. It
        needs the training rows.

        Returns
        -------
        DataFrame
            For each row used: `loss`, `loo_loss`, `loo_prediction`, `leverage`, and `refitted`, which says whether
            leaving it out took a real refit.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.rows()[["loo_prediction", "leverage"]].head(2).round(2)
           loo_prediction  leverage
        0            1.01      0.42
        1            2.16      0.27
        """
        return joined(self._state.rows("rows()").sandwich.bound.rows.source, list(risks.row_frames(self._state)))

    @quiet
    def write_rows(self, path: FilePath) -> None:
        """Write `rows()` to a file a piece at a time, so that it need not fit in memory.

        Parameters
        ----------
        path : str or path
            A CSV, TSV or Parquet file. Its first column, `row`, holds each row's label.

        Examples
        --------
        >>> import tempfile
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.write_rows(f"{folder}/rows.csv")
        ...     print(list(rf.read(f"{folder}/rows.csv")))
        ['row', 'loss', 'loo_loss', 'loo_prediction', 'leverage', 'refitted']
        """
        frames = risks.row_frames(self._state)
        write_frames((frame.set_axis(frame.index.to_flat_index()).reset_index(names="row") for frame in frames), path)
