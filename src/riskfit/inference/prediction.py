"""Predictions for new rows. Intervals for the mean are built on the link scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from riskfit.data.blocks import Block
from riskfit.data.summing import sum_in_order
from riskfit.inference.estimates import Estimates, RowJacobian
from riskfit.inference.wald import Inference, Wald
from riskfit.intervals import critical
from riskfit.linalg import Array
from riskfit.losses.base import IDENTITY, Loss
from riskfit.solvers.local import Local
from riskfit.terms.binding import Bound

STATISTICS = ("estimate", "se", "low", "high")
BAND_DRAWS = 10_000  # trades the simulation error of a band's multiplier against time
MOST_BAND_ROWS = 2000  # sampled for that simulation, whose cost is rows × draws
BAND_BATCHES = 10  # in which the draws are made, to bound the memory
MOST_BAND_DF = 1e9  # stands for infinity, which the χ² sampler cannot take


class Noise(Protocol):
    """How new outcomes lie about their prediction."""

    def ends(self, loss: Loss, block: Block, eta: Array, level: float, se: Any) -> Array:
        """The low and high end for each row's outcome. `se` is that of η."""


@dataclass(frozen=True)
class Predictions:
    inference: Inference
    level: float
    link_scale: bool
    noise: Noise | None = None  # for an interval for the outcome

    def frame(self, bound: Bound, *, band: bool, seed: int) -> pd.DataFrame:
        """One row for each that was given, with NaN where an input is missing."""
        own, target = _Means(self.inference.own, self.level, self.link_scale), None
        if self.inference.target is not None and self.noise is None:
            target = own if self.inference.target is own.wald else replace(own, wald=self.inference.target)
            if band and bound.census.n_rows:
                target = replace(target, multiplier=target.band_multiplier(bound, seed))
        coefficients, head = own.wald.coefficients, bound.rows.source.head
        labels = coefficients.classes[1:] if self.link_scale else coefficients.classes
        values = np.full((len(STATISTICS) * max(len(labels), 1), bound.census.n_given), np.nan)

        def on_piece(raw: Block) -> None:
            values[:, raw.index - head.start] = self._statistics(raw, own, target).reshape(len(values), -1)

        spelt_out = len(coefficients.index) if labels or self.inference.penalised or coefficients.empty_cells else 0
        bound.data.sum(lambda raw: sum_in_order(on_piece, raw.pieces(spelt_out)))
        columns = list(STATISTICS)
        if labels:
            columns = pd.MultiIndex.from_product([STATISTICS, labels], names=["statistic", "class"])
        return pd.DataFrame(values.T, head.index, columns, copy=False)

    def _statistics(self, raw: Block, own: _Means, target: _Means | None) -> Array:
        if target is not None and target.wald is own.wald:
            return target.statistics(raw)
        found = replace(own, multiplier=np.nan).statistics(raw)
        if self.noise is not None:
            local, loss = own.local(raw), own.wald.coefficients.model.loss
            se = found[1] / (1.0 if self.link_scale else np.maximum(loss.link.derivative(local.eta), 1e-300))
            found[2:] = self.noise.ends(loss, local.block, local.eta, self.level, se)
        elif target is not None:  # the unshrunk interval, stretched to hold the shrunken prediction
            _, _, low, high = target.statistics(raw)
            found[2:] = np.minimum(low, found[0]), np.maximum(high, found[0])
        return found


@dataclass(frozen=True)
class _Means:
    """Intervals for the mean, from one set of estimates."""

    wald: Wald
    level: float
    link_scale: bool
    multiplier: float | None = None  # in place of t, for a simultaneous band

    def local(self, raw: Block) -> Local:
        coefficients = self.wald.coefficients
        return coefficients.model.local_without_loss(coefficients.working(raw), coefficients.theta)

    def _derivatives(self, local: Local) -> Array | None:
        """With several outputs, the derivatives in them of each thing that is predicted."""
        if local.eta.ndim == 1:
            return None
        link = self.wald.coefficients.model.loss.link
        return np.eye(local.eta.shape[1])[None] if self.link_scale else link.derivative(local.eta)

    def _estimates(self, local: Local, estimable: Array | bool = True) -> Estimates:
        """Of η; or of the classes' probabilities, if those are predicted."""
        derivatives = self._derivatives(local)
        on_link = derivatives is None or self.link_scale
        values = local.eta if on_link else self.wald.coefficients.model.loss.link.mean(local.eta)
        return Estimates(values.T, RowJacobian(local, derivatives), self.wald.covariance, estimable)

    def statistics(self, raw: Block) -> Array:
        """estimate, se, low and high."""
        link = IDENTITY if self.link_scale else self.wald.coefficients.model.loss.link
        found = self._estimates(self.local(raw), self.wald.coefficients.identifies_rows(raw))
        reach = found.reach(self.wald.level(self.level), self.multiplier)
        if self.link_scale or found.values.ndim == 1:
            return found.transformed(link.mean, link.derivative, reach)
        shares, se = found.values, found.se  # their intervals are built on the logit scale
        reach /= np.maximum(shares * (1 - shares), 1e-300)
        low, high = np.fmin(expit(logit(shares) - reach), shares + 0 * reach), expit(logit(shares) + reach)
        return np.array([shares, se, low, high])

    def band_multiplier(self, bound: Bound, seed: int) -> float:
        """The quantile of the largest |t| over these rows, by simulation."""
        local = self.local(bound.data.sample(MOST_BAND_ROWS / bound.census.n_rows).gather())
        rng, level, derivatives = np.random.default_rng(seed), self.wald.level(self.level), self._derivatives(local)
        directions = local.projected(self.wald.covariance.factor.root)
        directions = (directions if derivatives is None else derivatives @ directions).reshape(-1, directions.shape[-1])
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        draws = (rng.standard_normal((directions.shape[1], BAND_DRAWS // BAND_BATCHES)) for _ in range(BAND_BATCHES))
        largest = np.concatenate([np.abs(directions @ own).max(axis=0) for own in draws])
        df = min(float(np.min(self._estimates(local).df)), MOST_BAND_DF)
        largest /= np.sqrt(rng.chisquare(df, BAND_DRAWS) / df)
        return max(float(np.quantile(largest, level)), float(critical(level, df)))
