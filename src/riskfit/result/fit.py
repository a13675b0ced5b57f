"""A fitted model. Pickles refer to `Fit` by this module's name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from riskfit.data.pairing import joined
from riskfit.errors import Diagnostic
from riskfit.losses.base import Loss
from riskfit.report import text
from riskfit.result import new_data
from riskfit.result.estimate_methods import EstimateMethods
from riskfit.result.planning_methods import PlanningMethods
from riskfit.result.risk_methods import RiskMethods
from riskfit.runtime import quiet
from riskfit.saving import format as persistence
from riskfit.typing import Column, Data, FilePath, Predictors

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(EstimateMethods, RiskMethods, PlanningMethods):
    """A fitted model: how sure its estimates are, how well it will do on new data, and what would improve it.

    Get one from `rf.fit`, `rf.select`, `rf.minimize`, `rf.assess` or `rf.load`. It never changes. A saved or pickled
    fit holds no rows, so methods that need them work only after `rf.load(path, data=...)`.

    Attributes
    ----------
    coef : Series
        The coefficients.
    n, effective_df
        The number of rows used, and the degrees of freedom spent.
    loss, classes
        The loss, and the outcome's labels if it has any.
    aic, bic, tic : float
        Information criteria.
    hessian, score_cov : DataFrame
        The two matrices of the sandwich covariance.
    strength, smoothing, choice, path
        What tuning chose, and from what.
    diagnostics : list of Diagnostic
        What to know before relying on the results.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> fit = rf.fit("y ~ x", data)
    >>> fit.n
    8
    >>> fit.coef.round(2).to_dict()
    {'Intercept': 0.1, 'x': 1.0}
    """

    @property
    def n(self) -> int:
        """The number of rows used, where a row with a count stands for that many."""
        return round(self._state.n)

    @property
    def loss(self) -> Loss:
        """The loss, with any setting that was learnt, such as a negative binomial's theta."""
        return self._state.loss

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The outcome's labels, or None if it has none. Of two, the last is the event."""
        return self._state.design.classes

    @property
    def effective_df(self) -> float:
        """The sum of the leverages. Without a penalty it is the number of coefficients estimated."""
        return self._state.df

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What to know before relying on the results, such as rows that were dropped."""
        return list(self._state.diagnostics)

    @property
    def strength(self) -> float | None:
        """The penalty's strength: given, tuned, or equivalent to a ball's radius.

        Without a penalty it is that of the model's only `smooth` term, or else None.
        """
        return self._state.strength

    @property
    def smoothing(self) -> dict[str, float]:
        """The tuned strength of each `smooth` term, by name."""
        return dict(self._state.smoothing)

    @property
    def choice(self) -> dict[str, Any] | None:
        """The values that `rf.select` chose, or None for any other fit."""
        return None if self._state.choice is None else dict(self._state.choice)

    @property
    def path(self) -> pd.DataFrame | None:
        """Each candidate's `df`, `train`, `loo` and `se`, or None if nothing was tuned.

        `loo` is the score that chose the winner, and so flatters it. `risk()` gives the winner's risk.
        """
        if self._state.path is None:
            return None
        path = self._state.path.copy()
        path.attrs["note"] = (
            "loo is the score that chose the winner, which it flatters. risk() gives the winner's risk."
        )
        return path

    def predict(
        self,
        new: Data | Predictors,
        interval: str = "mean",
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        offset: Column | None = None,
    ) -> pd.DataFrame:
        """Predict for new rows, with intervals.

        Parameters
        ----------
        new : table, path or array
            The rows, in the form that the model was fitted from. They need no outcome.
        interval : {"mean", "outcome", "band"}, default "mean"
            An interval for each row's fitted value, for a new outcome, or for all the rows' fitted values at once.
        level : float, default 0.95
            The confidence level.
        scale : {"response", "link"}, default "response"
            The outcome's scale, or the linear predictor's. An interval for an outcome needs "response".
        unseen : {"error", "average"}, default "error"
            For a level that training lacked: raise an error, or use the row-weighted mean of the term's effects.
        offset : str or array, optional
            The new rows' offset, if the model was fitted with `offset=`. By default it is read from the same column.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `low` and `high` for each row, and for each class under a multinomial loss. `se` is always
            the fitted value's. A row that lacks an input gets NaN, unless the fit imputes.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.predict({"x": [2.5, 7]}).round(2)
           estimate    se   low  high
        0      2.58  0.12  2.24  2.93
        1      7.06  0.19  6.49  7.63
        """
        source = new_data.new_source(self._state, new, with_outcome=False)
        found = new_data.predictions(
            self._state, source, interval=interval, level=level, scale=scale, unseen=unseen, offset=offset
        )
        return joined(source, [frame for _, frame in found])

    @quiet
    def plot(self, kind: str = "coefficients") -> Figure:
        """Draw one view of the fit.

        Parameters
        ----------
        kind : str, default "coefficients"
            One of "coefficients", "effects", "risk", "path" and "learning_curve"; or, with the training rows, "regret",
            "calibration" and "influence".

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> figure = fit.plot("coefficients")
        """
        from riskfit.report import plots

        return plots.plot(self, self._state, kind)

    @quiet
    def report(self, path: FilePath, *, command: str | None = None) -> None:
        """Write the results and their figures as one HTML file that opens offline.

        Parameters
        ----------
        path : str or path
            The file to write.
        command : str, optional
            A command for the page to show as the one that reproduces it. By default it shows the call in Python.

        Examples
        --------
        >>> import tempfile
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> with tempfile.TemporaryDirectory() as folder:  # doctest: +SKIP
        ...     fit.report(f"{folder}/report.html")
        """
        from riskfit.report import page

        page.write(self, self._state, path, command)

    @quiet
    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `rf.load`. The file holds no code and no rows.

        Parameters
        ----------
        path : str or path
            The file to write. It is written whole or not at all.

        Examples
        --------
        >>> import tempfile
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/model.json")
        ...     loaded = rf.load(f"{folder}/model.json")
        >>> loaded.coef.round(2).to_dict()
        {'Intercept': 0.1, 'x': 1.0}
        """
        persistence.save(self._state, path)

    @quiet
    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The printout as plain data, ready for JSON.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        dict
            `n`, `coefficients`, `risk` and `diagnostics` among other things, with None for a number that does not
            exist.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.to_dict()["coefficients"]["x"]["estimate"], 2)
        1.0
        """
        return text.as_data(self._state, level)

    @quiet
    def summary(self, level: float = 0.95, *, width: int = 100, everything: bool = False) -> str:
        """The printout: the coefficients, the risks and any diagnostics.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.
        width : int, default 100
            The number of characters at which sentences wrap.
        everything : bool, default False
            Whether to list every coefficient. By default a long table is cut short.

        Returns
        -------
        str

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.summary().splitlines()[0]
        'y ~ x'
        """
        return text.printout(self._state, level, width, everything=everything)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return text.preformatted(self.summary())

    @quiet
    def __getstate__(self) -> str:
        """A pickled fit is its saved form, without the rows."""
        return persistence.to_text(self._state)

    def __setstate__(self, saved: str) -> None:
        self._state = persistence.from_text(saved, "the pickle")

    def __copy__(self) -> Fit:
        """A fit never changes, so a copy shares its rows."""
        return Fit(self._state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Fit:
        return self.__copy__()
