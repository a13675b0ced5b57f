"""A fitted model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from riskfit.data.files.writing import write_frames
from riskfit.data.pairing import joined
from riskfit.errors import Diagnostic, RiskfitError, number
from riskfit.evaluation import learning_curve as estimation
from riskfit.evaluation.calibration import calibration_curve
from riskfit.evaluation.learning_curve import RowsNeeded
from riskfit.evaluation.metrics import measure
from riskfit.evaluation.regret import Regret
from riskfit.inference.criteria import hessian_and_scores
from riskfit.inference.wald import Test
from riskfit.intervals import Estimate
from riskfit.learners.fitted import Fitted
from riskfit.learners.reference import RicherModel
from riskfit.losses.base import Loss
from riskfit.report import text
from riskfit.result import new_data, planning, risks
from riskfit.runtime import quiet
from riskfit.saving import format as persistence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metric = str | Callable[[Any, Any], Any] | None


class Fit:
    """How sure the estimates are, how well the model will do on new data, and what would make it do better."""

    def __init__(self, state: Fitted) -> None:
        self._state = state

    @property
    def coef(self) -> pd.Series:
        estimator = self._state.coefficients
        return pd.Series(estimator.values, estimator.index, name="estimate", copy=True)

    @property
    def n(self) -> int:
        """The rows used, with counts."""
        return round(self._state.n)

    @property
    def loss(self) -> Loss:
        """With any setting that was learnt, such as a negative binomial's theta."""
        return self._state.loss

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The outcome's labels. Of two, the last is the event."""
        return self._state.design.classes

    @property
    def effective_df(self) -> float:
        return self._state.df

    @property
    def aic(self) -> float:
        return self._state.summary("criteria")["aic"]

    @property
    def bic(self) -> float:
        return self._state.summary("criteria")["bic"]

    @property
    def tic(self) -> float:
        return self._state.summary("criteria")["tic"]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return list(self._state.diagnostics)

    @property
    def strength(self) -> float | None:
        """The penalty's: given, tuned, or equivalent to a ball's radius."""
        return self._state.strength

    @property
    def smoothing(self) -> dict[str, float]:
        """The tuned strength of each `smooth` term."""
        return dict(self._state.smoothing)

    @property
    def choice(self) -> dict[str, Any] | None:
        """What `rf.select` chose."""
        return None if self._state.choice is None else dict(self._state.choice)

    @property
    def path(self) -> pd.DataFrame | None:
        """The candidates of a tuned fit. Their `loo` is the score that chose the winner, and so not its risk."""
        if self._state.path is None:
            return None
        path = self._state.path.copy()
        path.attrs["note"] = (
            "loo is the score that chose the winner, which it flatters. risk() gives the winner's risk."
        )
        return path

    @property
    def hessian(self) -> pd.DataFrame:
        """k: the mean Hessian of the loss, with the penalty's."""
        return self._matrix(0)

    @property
    def score_cov(self) -> pd.DataFrame:
        """j: the mean outer product of the rows' scores."""
        return self._matrix(1)

    @quiet
    def _matrix(self, which: int) -> pd.DataFrame:
        estimator = self._state.coefficients
        aside = estimator.values * 0
        return pd.DataFrame(
            hessian_and_scores(self._state.rows().regression.solution)[which] + aside + aside[:, None],
            estimator.index,
            estimator.index,
        )

    @quiet
    def cov(self, kind: str | None = None, *, lag: int | None = None) -> pd.DataFrame:
        """The coefficients' covariance: "HC0" to "HC3", "CR0" to "CR3", "EWC", "HAC" or "model"."""
        return self._state.coefficients.cov(self._state.covariance(kind, lag))

    @quiet
    def table(self, kind: str | None = None, level: float = 0.95, *, lag: int | None = None) -> pd.DataFrame:
        """Each coefficient's estimate, se, df, low, high and p.

        After a penalty, `estimate` and `se` are the shrunken coefficient's. The interval and p are for the true one,
        around a further column, `unshrunk`.
        """
        return self._state.inference(kind, lag).table(level)

    @quiet
    def test(self, term: str | list[str], kind: str | None = None) -> Test:
        """The joint Wald test that a term, or several, has no effect."""
        return self._state.inference(kind).test(term)

    @quiet
    def derive(self, expression: str, level: float = 0.95, kind: str | None = None) -> Estimate:
        """A smooth function of the coefficients, and its range over their Wald region. `Backticks` quote a name."""
        return self._state.inference(kind).derive(expression, level)

    def predict(
        self,
        new: Any,
        interval: str = "mean",
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        offset: Any = None,
    ) -> pd.DataFrame:
        """estimate, se, low and high for each row.

        The interval is for the "mean", a new "outcome", or a "band" over all rows.
        """
        source = new_data.new_source(self._state, new, with_outcome=False)
        found = new_data.predictions(
            self._state, source, interval=interval, level=level, scale=scale, unseen=unseen, offset=offset
        )
        return joined(source, [frame for _, frame in found])

    @quiet
    def risk(
        self,
        method: str | None = None,
        metric: Metric = None,
        level: float = 0.95,
        *,
        data: Any = None,
        new: str | None = None,
        folds: int | None = None,
        resamples: int = risks.RESAMPLES,
        seed: int | None = None,
        unseen: str = "error",
        offset: Any = None,
        weights: Any = None,
    ) -> Estimate:
        """The mean loss, or another metric, on new data. `unseen`, `offset` and `weights` go with held-out `data`."""
        number("level", level, 0, 1)
        if data is None:
            return risks.risk(self._state, method, metric, level, new, folds, resamples, seed)
        if method is not None:
            raise RiskfitError("Give a method or held-out data, not both.")
        return measure(
            new_data.held_out(self._state, data, unseen=unseen, offset=offset, weights=weights),
            self.loss,
            metric,
            level,
        )

    def optimism(self, method: str | None = None) -> float:
        """How much the training risk flatters the model."""
        return self.risk(method).value - self.risk("train").value

    @quiet
    def calibration(self, bins: int = 10, level: float = 0.95) -> pd.DataFrame:
        """The calibration curve, from held-out predictions: predicted, observed, low, high and n."""
        evaluation = self._state.rows("The calibration curve").evaluation
        return calibration_curve(evaluation.held_out(evaluation.units), self.loss, bins, level)

    @quiet
    def rows(self) -> pd.DataFrame:
        """For each row used: loss, loo_loss, loo_prediction, leverage and refitted."""
        return joined(self._state.rows("rows()").sandwich.bound.rows.source, list(risks.row_frames(self._state)))

    @quiet
    def write_rows(self, path: str | os.PathLike[str]) -> None:
        """Write `rows()` to CSV or Parquet, a piece at a time."""
        write_frames(
            (
                frame.set_axis(frame.index.to_flat_index()).reset_index(names="row")
                for frame in risks.row_frames(self._state)
            ),
            path,
        )

    @quiet
    def regret(self, reference: Any = None, level: float = 0.95) -> Regret:
        """Split the risk into its parts. The reference is a richer formula, fit or scikit-learn estimator."""
        state = self._state
        if isinstance(reference, Fit):
            reference = reference._state.rows("A reference")
        elif not isinstance(reference, str | None) and not hasattr(reference, "get_params"):
            raise RiskfitError("The reference must be a formula, a fit or a scikit-learn estimator.")
        error, level = state.summary("estimation"), number("level", level, 0, 1)
        return Regret(lambda: state.summary("risk"), error, RicherModel(state, reference), level)

    @quiet
    def learning_curve(self, sizes: Iterable[float] | float | None = None, level: float = 0.95) -> pd.DataFrame:
        """The risk with other numbers of rows: n, risk, low and high. By default, from half of today's to 16 times."""
        return planning.learning_curve(self._state, sizes, level)

    @quiet
    def rows_needed(
        self,
        excess: float | None = None,
        *,
        risk: float | None = None,
        slope: float | None = None,
        beat: Fit | None = None,
        level: float = 0.95,
    ) -> RowsNeeded:
        """The rows at which estimation error falls to `excess`, the risk to `risk`, the expected calibration slope
        reaches `slope`, or this model starts to `beat` a simpler one."""
        state, error = self._state, self._state.summary("estimation")
        if sum(target is not None for target in (excess, risk, slope, beat)) != 1:
            raise RiskfitError("Give one target: excess=, risk=, slope= or beat=.")
        if excess is not None:
            return estimation.rows_for_excess(error, excess, level)
        if risk is not None:
            return estimation.rows_for_risk(error, state.summary("risk"), risk, level)
        if slope is not None:
            return state.summary("slope").rows(error, slope, level)
        if not isinstance(beat, Fit):
            raise RiskfitError("beat= takes the fit of a simpler model.")
        return planning.rows_to_beat(state, beat._state, level)

    @quiet
    def plot(self, kind: str = "coefficients") -> Figure:
        """One of: coefficients, effects, risk, path, regret, learning_curve, calibration and influence."""
        from riskfit.report import plots

        return plots.plot(self, self._state, kind)

    @quiet
    def report(self, path: str | os.PathLike[str], *, command: str | None = None) -> None:
        """Write one HTML file that opens offline. `command` is what the page says reproduces it."""
        from riskfit.report import page

        page.write(self, self._state, path, command)

    @quiet
    def save(self, path: str | os.PathLike[str]) -> None:
        persistence.save(self._state, path)

    @quiet
    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The printout as plain data, with None for a number that does not exist."""
        return text.as_data(self._state, level)

    @quiet
    def summary(self, level: float = 0.95, *, width: int = 100, everything: bool = False) -> str:
        """The printout. With `everything`, no coefficient is left out to save room."""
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
