"""The methods of `Fit` about the coefficients, and how sure they are."""

from __future__ import annotations

import pandas as pd

from riskfit.inference.criteria import hessian_and_scores
from riskfit.inference.wald import Test
from riskfit.intervals import Estimate
from riskfit.result.base import FitBase
from riskfit.runtime import quiet


class EstimateMethods(FitBase):
    @property
    def coef(self) -> pd.Series:
        """The coefficients by name, on the data's scale. A column that was set aside as collinear has NaN."""
        estimator = self._state.coefficients
        return pd.Series(estimator.values, estimator.index, name="estimate", copy=True)

    @property
    def hessian(self) -> pd.DataFrame:
        """The mean Hessian of the loss, with the penalty's: k in the sandwich k⁻¹jk⁻¹/n. It needs the training rows."""
        return self._matrix(0)

    @property
    def score_cov(self) -> pd.DataFrame:
        """The mean outer product of the rows' scores: j in the sandwich k⁻¹jk⁻¹/n. It needs the training rows."""
        return self._matrix(1)

    @quiet
    def _matrix(self, which: int) -> pd.DataFrame:
        estimator = self._state.coefficients
        aside = estimator.values * 0  # NaN for a column that was set aside, and otherwise 0
        matrix = hessian_and_scores(self._state.rows().regression.solution)[which]
        return pd.DataFrame(matrix + aside + aside[:, None], estimator.index, estimator.index)

    @quiet
    def cov(self, kind: str | None = None, *, lag: int | None = None) -> pd.DataFrame:
        """The coefficients' covariance matrix.

        Parameters
        ----------
        kind : str, optional
            "HC0" to "HC3", "CR0" to "CR3", "EWC", "HAC" or "model". The default is "HC3" for independent rows, "CR2"
            with clusters, "EWC" with times, and "HAC" with a lag. Any other needs the training rows.
        lag : int, optional
            The lag for "HAC", which it implies. The default is the fit's, or else ⌊4(T/100)^(2/9)⌋ for T times.

        Returns
        -------
        DataFrame
            A row and a column for each coefficient.

        References
        ----------
        MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with improved finite
        sample properties. Journal of Econometrics 29.

        Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.
        Survey Methodology 28.

        Newey and West (1987). A simple, positive semi-definite, heteroskedasticity and autocorrelation consistent
        covariance matrix. Econometrica 55.

        Lazarus, Lewis, Stock and Watson (2018). HAR inference: recommendations for practice. Journal of Business &
        Economic Statistics 36.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.cov("model").round(4)
                   Intercept       x
        Intercept     0.0439 -0.0078
        x            -0.0078  0.0017
        """
        return self._state.coefficients.cov(self._state.covariance(kind, lag))

    @quiet
    def table(self, kind: str | None = None, level: float = 0.95, *, lag: int | None = None) -> pd.DataFrame:
        """Each coefficient with its standard error, interval and p-value.

        Parameters
        ----------
        kind : str, optional
            The covariance, as in `cov` and with the same default.
        level : float, default 0.95
            The confidence level.
        lag : int, optional
            The lag for "HAC", which it implies. The default is the fit's, or else ⌊4(T/100)^(2/9)⌋ for T times.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `df`, `low`, `high` and `p`. After a penalty, `estimate` and `se` are the shrunken
            coefficient's. The interval and p are then for the true one, around a further column, `unshrunk`.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> fit.table().round(2)
                   estimate    se    df   low  high     p
        Intercept       0.1  0.20  3.75 -0.49  0.68  0.66
        x               1.0  0.05  4.54  0.87  1.12  0.00
        """
        return self._state.inference(kind, lag).table(level)

    @quiet
    def test(self, term: str | list[str], kind: str | None = None) -> Test:
        """The joint Wald test that a term, or several, has no effect.

        After a penalty, it tests the same model fitted without the penalty.

        Parameters
        ----------
        term : str or list of str
            The terms whose coefficients are all 0 under the null hypothesis.
        kind : str, optional
            The covariance, as in `cov` and with the same default.

        Returns
        -------
        Test
            `statistic` (an F), `df`, `df_denominator` and `p`.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> test = fit.test("x")
        >>> round(test.statistic), test.df
        (429, 1)
        """
        return self._state.inference(kind).test(term)

    @quiet
    def derive(self, expression: str, level: float = 0.95, kind: str | None = None) -> Estimate:
        """Estimate a smooth function of the coefficients.

        The interval is the function's range over the Wald region. So `exp(b)` has the ends of b, transformed, and a
        ratio has Fieller's interval.

        Parameters
        ----------
        expression : str
            Arithmetic on the coefficients' names. Backticks quote a name that has spaces or symbols.
        level : float, default 0.95
            The confidence level.
        kind : str, optional
            The covariance, as in `cov` and with the same default.

        Returns
        -------
        Estimate
            `value`, `se`, `low` and `high`.

        References
        ----------
        Fieller (1954). Some problems in interval estimation. Journal of the Royal Statistical Society B 16.

        Examples
        --------
        >>> import riskfit as rf
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
        >>> fit = rf.fit("y ~ x", data)
        >>> round(fit.derive("Intercept + 10 * x").value, 2)
        10.05
        """
        return self._state.inference(kind).derive(expression, level)
