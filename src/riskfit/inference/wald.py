"""Intervals and tests for coefficients, and for functions of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import fdtrc

from riskfit import expressions
from riskfit.errors import RiskfitError, number, unknown
from riskfit.expressions import Node
from riskfit.expressions.derivatives import differentiate
from riskfit.inference.coefficients import Coefficients
from riskfit.inference.covariance import Covariance
from riskfit.inference.degrees import ContrastDf
from riskfit.inference.estimates import DenseJacobian, Estimates
from riskfit.inference.ranges import Ellipsoid
from riskfit.intervals import Estimate, critical
from riskfit.linalg import Array, scaled_root, unit_diagonal

SINGULAR = 1e-13  # an eigenvalue of a correlation matrix that is rounding
NON_ESTIMABLE_SHARE = 1e-9  # of its variance, beyond which a combination of contrasts cannot be tested

_COLUMNS = pd.Index(["estimate", "se", "df", "low", "high", "p"])
_PENALISED_COLUMNS = pd.Index([*_COLUMNS, "unshrunk"])
NULL_RANK = 1e-8  # a singular value this small beside the largest is rounding in the null directions
LEAST_DF = 1 - 1e-9  # a test needs one denominator degree of freedom, to within rounding
MOST_DF = 1e9  # stands for infinity in the F law


class Test(NamedTuple):
    """A Wald test that all of a term's coefficients are 0, as `Fit.test` returns it.

    Attributes
    ----------
    statistic : float
        The F statistic. With too few rows or clusters, it is NaN, as are `df_denominator` and `p`.
    df : int
        The numerator's degrees of freedom: how many combinations of coefficients could be tested.
    df_denominator : float
        The denominator's, which allow for the noise in the covariance and need not be whole.
    p : float
        The p-value. After a search, it has Bonferroni's correction for the designs that were looked at.

    Examples
    --------
    >>> import numpy as np
    >>> import riskfit as rf
    >>> x = np.linspace(0, 3, 60)
    >>> y = x + np.sin(40 * x)
    >>> fit = rf.fit("y ~ x", {"x": x, "y": y})
    >>> test = fit.test("x")
    >>> test.df, test.p < 0.001
    (1, True)
    """

    statistic: float
    df: int
    df_denominator: float
    p: float


@dataclass(frozen=True, eq=False)
class Wald:
    """Estimates with their covariance, as the centre of intervals."""

    coefficients: Coefficients
    covariance: Covariance
    exact_df: Callable[[], ContrastDf | None] = lambda: None
    searched: int = 1  # the models that were looked at, which share the error rate by Bonferroni's rule

    def level(self, level: float) -> float:
        """The level that each of the models must hold."""
        return 1 - (1 - number("level", level, 0, 1)) / self.searched

    def intervals(self, level: float) -> Array:
        """For each coefficient: its estimate, df, low, high and p."""
        found = self.coefficients.estimates(self.covariance)
        reach, p = found.reach(self.level(level)), np.minimum(self.searched * found.p, 1.0)
        df = found.df + found.se * 0  # NaN where there is no standard error
        return np.array([found.values, df, found.values - reach, found.values + reach, p])

    def _df(self, weights: Array, term: str | None = None) -> float:
        """Of the combinations of coefficients in the rows of `weights`, at once."""
        covariance, bound = self.covariance, self.covariance.concentration
        used = np.flatnonzero(weights.any(axis=0))
        if bound is None or len(used) == 1:
            return float(covariance.df[used].min() if covariance.df.ndim else covariance.df)
        contrasts, exact = weights @ self.coefficients.gradients, self.exact_df()
        contrasts = contrasts / np.abs(contrasts).max(axis=1, keepdims=True)
        if exact is not None and term is not None and term in exact.terms:
            return min(exact.terms[term], bound.most)
        if exact is not None and exact.moments is not None:
            return min(exact.moments.df_of(contrasts), bound.most)
        return bound.df_of(contrasts)

    def linearised(self, tree: Node, places: list[int]) -> tuple[float, float, Array]:
        """A function of the coefficients at these places: its value, standard error and gradient in them all."""
        coefficients, used = self.coefficients, expressions.names(tree)
        inputs = dict(zip(used, coefficients.values[places], strict=True))
        value, gradient, _ = differentiate(tree, inputs, used, second=False)
        weights = np.zeros((1, len(coefficients.index)))
        weights[0, places] = gradient[:, 0]
        estimable = not coefficients.is_dropped()[places].any() and coefficients.identifies(weights)[0]
        found = Estimates(value, DenseJacobian(weights @ coefficients.gradients), self.covariance, estimable)
        return value[0], found.se[0], weights

    def range_of(self, tree: Node, places: list[int], level: float) -> tuple[float, float]:
        """Over the Wald region of radius t. That transforms the ends for exp(b), and is Fieller's for a ratio."""
        _, se, weights = self.linearised(tree, places)
        if not np.isfinite(se):
            return np.nan, np.nan
        if not weights.any():  # flat at the estimates, so any of its coefficients may decide the range
            weights[0, places] = 1.0
        gradients = self.coefficients.gradients[places]
        scale = np.abs(gradients).max(axis=1, keepdims=True).clip(1e-300)
        axes = scale * scaled_root((gradients / scale) @ self.covariance.matrix @ (gradients / scale).T).root
        radius = critical(self.level(level), self._df(weights))
        return Ellipsoid(expressions.names(tree), self.coefficients.values[places], radius * axes).range_of(tree)

    def testable(self, columns: Array) -> Array:
        """Rows of weights that span what can be tested of these columns' coefficients, with a variance of 1 each.

        A combination that the design does not identify is left out, and so is one that rests on one row or cluster.
        """
        coefficients, covariance = self.coefficients, self.covariance
        columns = np.setdiff1d(columns, coefficients.aside).astype(int)
        within = np.eye(len(columns))
        if coefficients.null is not None and len(columns):
            null = coefficients.null[columns]
            within = null_space((null / np.abs(null).max(axis=0).clip(1e-300)).T, rcond=NULL_RANK).T
        on_design = np.zeros((len(within), len(coefficients.design.names)))
        on_design[:, columns] = within
        weights = np.kron(np.eye(len(coefficients.index) // on_design.shape[1]), on_design)
        if not len(weights):
            return weights
        weights /= np.abs(weights @ coefficients.gradients).max(axis=1, keepdims=True)
        contrasts = weights @ coefficients.gradients
        non_estimable = contrasts @ covariance.non_estimable
        correlation, scale = unit_diagonal(
            contrasts @ covariance.matrix @ contrasts.T + non_estimable @ non_estimable.T
        )
        values, vectors = np.linalg.eigh(correlation)
        if values[0] < SINGULAR or (covariance.kind == "EWC" and len(weights) > covariance.df.max()):
            raise RiskfitError(
                f"There are too few clusters, rows or times to test {len(weights)} coefficients at once."
            )
        whitening = (vectors / np.sqrt(values)).T / scale
        non_estimable = whitening @ non_estimable
        if np.square(non_estimable[:, : covariance.separated]).sum() > NON_ESTIMABLE_SHARE:
            raise RiskfitError("The term has a separated level, so it cannot be tested. Pool it with another level.")
        shares, vectors = np.linalg.eigh(non_estimable @ non_estimable.T)
        return vectors[:, shares < NON_ESTIMABLE_SHARE].T @ whitening @ weights

    def term_contrasts(self) -> dict[str, Array]:
        """For each term of several coefficients that can be tested, its contrasts of θ."""
        design, found = self.coefficients.design, {}
        for term in dict.fromkeys(group.term for group in design.groups):
            columns = [at for group in design.groups if group.term == term for at in range(group.start, group.stop)]
            if len(columns) == 1 and not self.coefficients.classes:
                continue
            try:
                weights = self.testable(np.array(columns))
            except RiskfitError:
                continue
            if len(weights) > 1:
                found[term] = weights @ self.coefficients.gradients
        return found

    def test(self, terms: Any) -> Test:
        design = self.coefficients.design
        listed = terms if isinstance(terms, list | tuple) else [terms]
        columns = np.unique([at for term in listed for at in design.term_columns(term)])
        weights = self.testable(columns)
        if not len(weights):
            raise RiskfitError(f"{terms} has no coefficient with a standard error, so it cannot be tested.")
        count = len(weights)
        statistic = float(np.square(weights @ np.nan_to_num(self.coefficients.values)).sum()) / count
        names = {group.term for group in design.groups if np.isin(group.start, columns)}
        whole = len(names) == 1 and sum(g.stop - g.start for g in design.groups if g.term in names) == len(columns)
        df = self._df(weights, names.pop() if whole else None)
        if self.covariance.concentration is not None or self.covariance.kind == "EWC":
            # Hotelling's correction, for a covariance that is itself noisy.
            statistic, df = statistic * (df - count + 1) / df, df - count + 1
        if not df > LEAST_DF:
            return Test(np.nan, count, np.nan, np.nan)
        return Test(statistic, count, df, min(self.searched * float(fdtrc(count, min(df, MOST_DF), statistic)), 1.0))


@dataclass(frozen=True, eq=False)
class Inference:
    """A fit's own estimates, and the ones that its intervals are built around: the same, but for a penalty."""

    own: Wald
    target: Wald | None  # None if the model cannot be fitted without its penalty
    penalised: bool

    @property
    def is_shrunken(self) -> bool:
        """Whether the intervals are for the shrunken coefficients, as all are that format version 1 holds."""
        return self.penalised and self.target is self.own

    def table(self, level: float) -> pd.DataFrame:
        coefficients, level = self.own.coefficients, number("level", level, 0, 1)
        found = np.full((5, len(coefficients.index)), np.nan) if self.target is None else self.target.intervals(level)
        if self.is_shrunken:
            found[[0, -1]] = np.nan
        columns = [coefficients.values, coefficients.estimates(self.own.covariance).se, *found[1:]]
        if self.penalised:
            return pd.DataFrame(np.array([*columns, found[0]]).T, coefficients.index, _PENALISED_COLUMNS)
        return pd.DataFrame(np.array(columns).T, coefficients.index, _COLUMNS)

    def derive(self, expression: str, level: float) -> Estimate:
        coefficients, level = self.own.coefficients, number("level", level, 0, 1)
        if coefficients.classes:
            known = [":".join(map(str, name)) for name in coefficients.index]
        else:
            known = list(coefficients.index)
        tree = expressions.parse(expression, known=known)
        used = expressions.names(tree)
        if not used:
            raise RiskfitError(f"{expression!r} names no coefficient.")
        for name in used:
            if name not in known:
                raise RiskfitError(f"{unknown('coefficient', name, known)} Put `backticks` around a name with symbols.")
        places = [known.index(name) for name in used]
        value, se, weights = self.own.linearised(tree, places)
        if not np.isfinite([value, *weights[0]]).all():
            raise RiskfitError(f"{expression!r} has no finite value or slope at the estimates.")
        if self.target is None:
            return Estimate(value, se)
        return Estimate(value, se, *self.target.range_of(tree, places, level))

    def test(self, terms: Any) -> Test:
        if self.is_shrunken:
            raise RiskfitError("This model was saved without its unshrunk coefficients. Use rf.load(path, data=...).")
        if self.target is None:
            raise RiskfitError(
                "Without the penalty these rows cannot fit the model, so there is no test. Use rf.compare."
            )
        return self.target.test(terms)
