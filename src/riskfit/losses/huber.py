"""Huber's loss. Its scale is the median absolute residual of the fit that has this scale, as in MASS::rlm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.medians import Typical, median_of, typical_outcome
from riskfit.data.summing import Keyed
from riskfit.linalg import Array, invert
from riskfit.losses.base import Discrepancy, normal_density
from riskfit.losses.fits import Fitted, Sampling, Trial

NORMAL_MEDIAN = 0.6745  # of |z|, to the digits that MASS uses
SETTLED = 1e-9  # a relative change in the scale that is below the solver's own precision
ROUNDING = 4e-16  # of a residual, as a share of the outcome
# Where most rows are fitted exactly the scale is 0. This share of the others' residuals keeps the loss smooth.
SHARE_OF_THE_REST = 0.01
MOST_STEPS = 100
# Strengths are chosen for a scale, and the scale is found for those strengths, this many times at most.
MOST_ROUNDS = 3
RETUNE = 0.01  # a relative change in the scale that is worth choosing strengths again for
MOST_FEEDBACK = 0.8  # of a change in the scale that comes back to it through the coefficients

UnitOf = Callable[[Block], Array] | None
TRACE_CURVATURE = 1e-10  # beyond the threshold, where the loss has none
ZERO_SCALE = 10  # in roundings: a scale below this is 0
MOST_OFF_HALF = 0.25  # if the share of rows above the median is further from a half, ties left no median to go by
MEAT_JITTER = 1e-6  # of the curvature, in units of the dispersion


@dataclass(frozen=True)
class Huber(Discrepancy):
    k: float = 1.345
    threshold: float | None = None  # in the units of y; learnt from the data if not given
    learnt: bool = False

    name = "huber"
    title = "Huber loss"
    coercive = True

    def value(self, y: Array, eta: Array) -> Array:
        return self.expand(y, eta)[0]

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        assert self.threshold is not None
        gap = eta - y
        gradient = np.clip(gap, -self.threshold, self.threshold)
        # A trace of curvature keeps the Hessian invertible when all the rows of some level are outliers.
        # It never exceeds the row's weight in reweighted least squares, which would hold the solver back.
        trace = np.minimum(TRACE_CURVATURE, self.threshold / np.maximum(np.abs(gap), self.threshold))
        return gradient * (gap - gradient / 2), gradient, np.where(gradient == gap, 1.0, trace)

    def learn(self, trial: Trial[Huber]) -> Huber:
        """The search starts from the outcome's own scale, so that how far out an outlier is never matters."""
        if self.threshold is not None:
            return self
        typical = typical_outcome(trial.data, trial.n_rows)
        scale = typical.scale / NORMAL_MEDIAN
        for _ in range(MOST_ROUNDS if trial.chooses_strengths else 1):
            tuned_at = scale
            scale = _fixed_point(self, trial, scale, typical)
            if abs(scale / tuned_at - 1) < RETUNE:
                break
        return self.at_scale(scale)

    def at_scale(self, scale: float) -> Huber:
        """With the threshold that this learnt scale gives."""
        return Huber(self.k, self.k * scale, learnt=True)

    def unlearnt(self) -> Huber:
        return Huber(self.k) if self.learnt else self

    @property
    def learnt_noise(self) -> float:
        return self.threshold or 0.0

    def corrected_covariance(self, fit: Fitted, sampling: Sampling) -> Array:
        """Under skewed noise the coefficients move with a learnt threshold."""
        if not self.learnt or self.threshold is None:
            return sampling.covariance
        median = self.threshold * NORMAL_MEDIAN / self.k
        return _with_learnt_scale(fit, sampling.covariance, sampling.unit_of, self.threshold, median)


def _fixed_point(loss: Huber, trial: Trial[Huber], scale: float, typical: Typical) -> float:
    """The residuals' scale is piecewise linear in the fit's, so a secant ends on the answer."""
    rounding = ROUNDING * (abs(typical.centre) + typical.scale)
    last = None
    too_small, too_large = 0.0, np.inf
    for step in range(MOST_STEPS):
        fit = trial.fit(loss.at_scale(scale), afresh=step == 0)
        found = _median_residual(fit) / NORMAL_MEDIAN
        gap = found - scale
        secant = np.nan
        if last is not None and gap != last[1]:
            secant = scale - gap * (scale - last[0]) / (gap - last[1])
        if found <= ZERO_SCALE * rounding or abs(secant) < SETTLED * scale:
            rest = _median_residual(fit, beyond=max(scale, ZERO_SCALE * rounding))
            return SHARE_OF_THE_REST * float(np.fmin(rest, typical.scale))
        if abs(gap) <= SETTLED * scale + rounding:
            break
        if gap > 0:
            too_small = scale
        else:
            too_large = scale
        last = scale, gap
        # A secant is trusted for a factor of ten, within which the last fit is still a good start.
        guess = np.clip(secant, found / 10, found * 10) if secant > 0 else np.nan
        if too_small < guess < too_large:
            scale = float(guess)
        elif too_small < found < too_large:
            scale = float(found)
        else:
            scale = float((too_small + too_large) / 2)
    return scale


def _median_residual(fit: Fitted, beyond: float = 0.0) -> float:
    def sizes(block: Block) -> Array:
        size = np.abs(block.y - fit.fitted(block))
        return np.where(size >= beyond, size, np.nan)

    return median_of(fit.data, sizes)


def _with_learnt_scale(fit: Fitted, covariance: Array, unit_of: UnitOf, threshold: float, median: float) -> Array:
    """The sandwich of the coefficients' equations together with that of the `median` absolute residual."""
    inverse, size = fit.hessian, len(fit.theta)
    bandwidth = median * fit.n**-0.2 / 2

    def sums(block: Block) -> tuple[Any, ...]:
        local = fit.local(block)
        residual = block.y - local.eta
        sign, beyond = np.sign(residual), np.abs(residual) > threshold
        density = normal_density((np.abs(residual) - median) / bandwidth) / bandwidth
        along = [local.jacobian.tdot(block.masses * sign * own) for own in (beyond, density)]
        return *along, block.total(density), block.total(beyond * 1.0), block.total((np.abs(residual) > median) * 1.0)

    clipped, near_median, density, beyond, above = fit.data.sum(sums)
    # Under symmetric noise this is about χ² on `size` degrees of freedom, and there is nothing to add.
    skewed = clipped @ inverse.solve(clipped) > (size + 2 * np.sqrt(2 * size)) * beyond / (fit.n - beyond + 1)
    if not skewed or abs(above / fit.n - 0.5) > MOST_OFF_HALF:
        return covariance
    # How θ moves with the count of rows above the median, and how that count moves with θ.
    push = inverse.solve(clipped) * threshold / median / density
    feedback = np.eye(size) - np.outer(push, near_median) / max(1 + near_median @ push, 1 - MOST_FEEDBACK)
    explained, rest = _count_on_scores(fit, unit_of, median, above / fit.n)
    hessian = fit.penalised(fit.sums.hessian)
    linear = np.eye(size) + np.outer(push, hessian @ explained)
    matrix = feedback @ (linear @ covariance @ linear.T + rest * np.outer(push, push)) @ feedback.T
    return (matrix + matrix.T) / 2


def _count_on_scores(fit: Fitted, unit_of: UnitOf, median: float, share: float) -> tuple[Array, float]:
    """The regression of being above the median on the rows' scores, and the variance of the total that it leaves."""

    def parts(block: Block) -> tuple[Any, Array, Array]:
        local = fit.local(block)
        above = (np.abs(block.y - local.eta) > median) - share
        weight = 1.0 if block.weight is None else block.weight
        return local, -weight * local.gradient, weight * above

    def products(block: Block) -> tuple[Array, Array]:
        local, gradient, above = parts(block)
        return local.outer(gradient), local.jacobian.tdot(block.counts * gradient * above)

    meat, cross = fit.data.sum(products)
    # A level that is fitted exactly has no scores, so a trace of the curvature keeps this invertible.
    inverse = invert(meat + MEAT_JITTER * fit.sums.dispersion * fit.penalised(fit.sums.curvature))
    explained = np.zeros(len(cross)) if inverse is None else inverse.solve(cross)

    def left(block: Block) -> Any:
        local, gradient, above = parts(block)
        own = above - gradient * local.jacobian.dot(explained)
        if unit_of is None:
            return block.counts @ np.square(own)
        return Keyed.of(unit_of(block), (block.counts * own)[:, None])

    totals = fit.data.sum(left)
    return explained, float(totals if unit_of is None else len(totals.keys) * totals.values.var(ddof=1))
