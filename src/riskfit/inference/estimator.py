"""The fitted model without its rows: coefficients, and the delta method on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc, stdtr

from riskfit import expressions
from riskfit.errors import RiskfitError, unknown
from riskfit.expressions.derivatives import differentiate
from riskfit.fitting.coordinates import Coordinates
from riskfit.inference.covariance import Covariance
from riskfit.inference.estimates import Estimate, critical
from riskfit.linalg import Array, unit_diagonal
from riskfit.objective.model import Model
from riskfit.strategies.design import Design


class Test(NamedTuple):
    """A Wald test that all of a term's coefficients are 0. The statistic has an F law."""

    statistic: float
    df: int
    df_denominator: float
    p: float


@dataclass(frozen=True, eq=False)
class Estimator:
    design: Design
    model: Model
    coordinates: Coordinates
    theta: Array
    aside: Array  # the design's columns that are collinear with earlier ones
    selected: bool  # by an L1 penalty

    @property
    def classes(self) -> tuple[Any, ...]:
        """For a multinomial model; otherwise none."""
        return self.design.classes or () if self.model.outputs else ()

    @cached_property
    def index(self) -> pd.Index:
        if not self.classes:
            return pd.Index(self.design.names, dtype=object)
        pairs = [(label, name) for label in self.classes[1:] for name in self.design.names]
        return pd.MultiIndex.from_tuples(pairs, names=["class", "term"])

    @cached_property
    def coefficients(self) -> Array:
        beta = self.coordinates.coefficients(self.theta)
        beta.reshape(-1, len(self.design.names))[:, self.aside] = np.nan
        return beta

    @cached_property
    def _gradients(self) -> Array:
        """Of each coefficient in θ."""
        return self.coordinates.coefficients(np.eye(len(self.theta)))

    def standard_errors(self, covariance: Covariance, gradients: Array | None = None) -> Array:
        """Of the coefficients, or of functions with these gradients in θ."""
        coordinates = self.coordinates
        if gradients is None and coordinates.rotation is None and not coordinates.shift.any():
            scale = np.tile(coordinates.scale[coordinates.kept], len(self.theta) // coordinates.size)
            variances = covariance.known(covariance.matrix.diagonal(), np.square(covariance.blind).sum(axis=1))
            errors = np.zeros((len(self.theta) // coordinates.size, coordinates.width))
            errors[:, coordinates.kept] = (np.sqrt(variances) / scale).reshape(len(errors), -1)
            return self._estimated(errors.ravel())
        rows = self._gradients if gradients is None else gradients
        scale = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)  # squares of extreme scales would overflow
        rows = rows / scale
        variances = covariance.known(
            np.vecdot(rows @ covariance.matrix, rows), np.square(rows @ covariance.blind).sum(axis=1)
        )
        return (
            self._estimated(np.sqrt(variances) * scale[:, 0]) if gradients is None else np.sqrt(variances) * scale[:, 0]
        )

    def _estimated(self, errors: Array) -> Array:
        return np.where(np.isnan(self.coefficients) | (self.selected & (self.coefficients == 0)), np.nan, errors)

    def cov(self, covariance: Covariance) -> pd.DataFrame:
        unknown = self.standard_errors(covariance) * 0
        matrix = self.coordinates.coefficients(self.coordinates.coefficients(covariance.matrix).T)
        return pd.DataFrame(matrix + unknown + unknown[:, None], self.index, self.index)

    def table(self, covariance: Covariance, level: float) -> pd.DataFrame:
        estimate, se = self.coefficients, self.standard_errors(covariance)
        df = covariance.df + se * 0
        reach = critical(level, covariance.df) * se
        p = 2 * stdtr(np.minimum(df, 1e12), -np.abs(estimate / se)) * (np.nan if self.selected else 1)
        return pd.DataFrame(np.array([estimate, se, df, estimate - reach, estimate + reach, p]).T, self.index, _COLUMNS)

    def df_of(self, covariance: Covariance, weights: Array) -> Array:
        """For combinations of coefficients: a mean of theirs, by how much each contributes to the variance."""
        if not covariance.df.ndim:
            return covariance.df
        shares = np.square(weights * np.nan_to_num(self.standard_errors(covariance))) + 1e-300
        dfs = np.where(np.isfinite(covariance.df), covariance.df, np.inf)
        return shares.sum(axis=-1) / (shares / dfs).sum(axis=-1)

    def derive(self, expression: str, covariance: Covariance, level: float) -> Estimate:
        known = [":".join(map(str, name)) for name in self.index] if self.classes else list(self.index)
        tree = expressions.parse(expression, known=known)
        used = expressions.names(tree)
        if not used:
            raise RiskfitError(f"{expression!r} names no coefficient.")
        for name in used:
            if name not in known:
                raise RiskfitError(f"{unknown('coefficient', name, known)} Put `backticks` around a name with symbols.")
        places = [known.index(name) for name in used]
        value, gradient, _ = differentiate(
            tree, dict(zip(used, self.coefficients[places], strict=True)), used, second=False
        )
        if not np.isfinite([*value, *gradient[:, 0]]).all():
            raise RiskfitError(f"{expression!r} has no finite value or slope at the estimates.")
        weights = np.zeros(len(known))
        weights[places] = gradient[:, 0]
        se = self.standard_errors(covariance, weights[None] @ self._gradients)[0]
        se += (self._estimated(np.zeros(len(known)))[places]).sum()
        reach = se * critical(level, self.df_of(covariance, weights))
        return Estimate(value[0], se, value[0] - reach, value[0] + reach)

    def test(self, terms: Any, covariance: Covariance) -> Test:
        if self.selected:
            raise RiskfitError("After a lasso has selected terms, a Wald test would be too eager. Use rf.compare.")
        listed = [terms] if not isinstance(terms, list | tuple) else terms
        columns = np.setdiff1d([at for term in listed for at in self.design.term_columns(term)], self.aside).astype(int)
        places = (np.arange(0, len(self.index), len(self.design.names))[:, None] + columns).ravel()
        if not len(places) or np.isnan(self.standard_errors(covariance)[places]).any():
            raise RiskfitError(
                f"{terms} has a coefficient with no standard error, so it cannot be tested. See the diagnostics."
            )
        correlation, scale = unit_diagonal(self._gradients[places] @ covariance.matrix @ self._gradients[places].T)
        values, vectors = np.linalg.eigh(correlation)
        count, df = len(places), float(covariance.df) if not covariance.df.ndim else float(covariance.df[places].mean())
        if values[0] < 1e-13:
            raise RiskfitError(f"There are too few clusters or rows to test {count} coefficients at once.")
        statistic = float(np.square(vectors.T @ (self.coefficients[places] / scale)) @ (1 / values)) / count
        if covariance.df.ndim:  # Hotelling's correction, for a covariance estimated from few clusters
            statistic, df = statistic * max(df - count + 1, 1) / max(df, count), max(df - count + 1, 1)
        return Test(statistic, count, df, float(fdtrc(count, min(df, 1e9), statistic)))


_COLUMNS = pd.Index(["estimate", "se", "df", "low", "high", "p"])
