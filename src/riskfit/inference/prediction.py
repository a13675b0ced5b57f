"""Predictions for new rows. Intervals for the mean are built on the link scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from riskfit.data.blocks import Block
from riskfit.data.summing import sum_in_order
from riskfit.inference.covariance import Covariance
from riskfit.inference.estimates import critical
from riskfit.inference.estimator import Estimator
from riskfit.inference.noise import Noise
from riskfit.linalg import Array, Inverse
from riskfit.objective.local import Local
from riskfit.strategies.binding import Bound

STATISTICS = ("estimate", "se", "low", "high")
BAND_DRAWS = 10_000
MOST_BAND_ROWS = 2000


@dataclass(frozen=True)
class Predictor:
    estimator: Estimator
    covariance: Covariance
    level: float
    link_scale: bool
    noise: Noise | None = None  # for an interval for the outcome
    multiplier: float | None = None  # for a simultaneous band

    def frame(self, bound: Bound, *, band: bool, seed: int) -> pd.DataFrame:
        """One row for each that was given, with NaN where an input is missing."""
        predictor = (
            replace(self, multiplier=self._band_multiplier(bound, seed)) if band and bound.census.n_rows else self
        )
        labels = self.estimator.classes[self.link_scale :]
        head, size = bound.rows.source.head, len(self.estimator.theta) * bool(labels or self.covariance.df.ndim)
        values = np.full((len(STATISTICS) * max(len(labels), 1), bound.census.n_given), np.nan)
        _ = self.covariance.factor

        def on_piece(raw: Block) -> None:
            values[:, raw.index - head.start] = predictor._statistics(raw).reshape(len(values), -1)

        bound.data.sum(lambda raw: sum_in_order(on_piece, raw.pieces(size)))
        columns = (
            pd.MultiIndex.from_product([STATISTICS, labels], names=["statistic", "class"])
            if labels
            else list(STATISTICS)
        )
        return pd.DataFrame(values.T, head.labels, columns, copy=False)

    def _local(self, raw: Block) -> Local:
        estimator = self.estimator
        return estimator.model.local(estimator.coordinates.block(raw), estimator.theta)

    @cached_property
    def _blind(self) -> Inverse | None:
        return Inverse(self.covariance.blind) if self.covariance.blind.size else None

    def _statistics(self, raw: Block) -> Array:
        local, link = self._local(raw), self.estimator.model.loss.link
        eta, variance = local.eta, local.spread(self.covariance.factor)
        unknown = np.zeros(variance.shape) if self._blind is None else local.spread(self._blind)
        t = self.multiplier or critical(self.level, self._df(raw, local))
        if eta.ndim == 2:
            slopes = np.eye(eta.shape[1])[None] if self.link_scale else link.slope(eta)
            se = np.sqrt(self.covariance.known(*(np.vecdot(slopes @ own, slopes) for own in (variance, unknown)))).T
            if self.link_scale:
                return np.array([eta.T, se, eta.T - t * se, eta.T + t * se])
            shares = link.mean(eta).T
            reach = t * se / np.maximum(shares * (1 - shares), 1e-300)
            return np.array(
                [shares, se, np.fmin(expit(logit(shares) - reach), shares + 0 * se), expit(logit(shares) + reach)]
            )
        se = np.sqrt(self.covariance.known(variance, unknown))
        if self.link_scale:
            return np.array([eta, se, eta - t * se, eta + t * se])
        mean = link.mean(eta)
        ends = link.mean(np.array([eta - t * se, eta + t * se]))
        if self.noise is not None:
            ends = self.noise.ends(self.estimator.model.loss, local.block, eta, self.level)
        return np.array([mean, se * link.slope(eta), *ends])

    def _df(self, raw: Block, local: Local) -> Any:
        if not self.covariance.df.ndim:
            return self.covariance.df
        weights = raw.X.dense() if self.estimator.model.linear else local.jacobian.dense()
        return self.estimator.df_of(self.covariance, np.tile(weights, max(self.estimator.model.outputs, 1)))

    def _band_multiplier(self, bound: Bound, seed: int) -> float:
        """The quantile of the largest |t| over these rows, by simulation."""
        raw = bound.data.sample(MOST_BAND_ROWS / bound.census.n_rows).gather()
        local, rng = self._local(raw), np.random.default_rng(seed)
        directions = local.projected(self.covariance.factor.root)
        if self.estimator.classes and not self.link_scale:
            directions = self.estimator.model.loss.link.slope(local.eta) @ directions
        directions = directions.reshape(-1, directions.shape[-1])
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        draws = (
            np.abs(directions @ rng.standard_normal((directions.shape[1], BAND_DRAWS // 10))).max(axis=0)
            for _ in range(10)
        )
        df = min(float(np.min(self._df(raw, local))), 1e9)
        largest = np.concatenate(list(draws)) / np.sqrt(rng.chisquare(df, BAND_DRAWS) / df)
        return max(float(np.quantile(largest, self.level)), float(critical(self.level, df)))
