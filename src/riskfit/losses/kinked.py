"""Losses made of two straight lines. They are solved exactly, and a kernel stands in for their curvature."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.quantiles import median_deviation, quantiles
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.losses.base import Discrepancy, Loss, TrustedStep, normal_density
from riskfit.losses.fits import Fitted, Sampling
from riskfit.losses.outcomes import TwoClasses

ON_KINK = 1e-8  # a residual below this share of the outcome's scale is the solver's tolerance
BETWEEN_SLOPES = 1e-3  # only a row on the kink has a subgradient this far from both slopes
TILT = 2.0  # standard errors by which a quantile's level is moved each way
SAME = 1e-6  # a residual below this share of the step between outcomes is the solver's tolerance
KERNEL_STEP = TrustedStep(np.inf, 3.0, 0.9)  # a kernel's step is less noisy than a refit, so it is trusted further
EXACT_FIT = 1e-8  # of the size of η: the solver's tolerance
# A kernel has too few rows to go by if more than this share lie on the kink,
MOST_ON_KINK = 0.35
# or if a tail that holds less than this share has no more than so many rows for each degree of freedom.
THIN_TAIL = 0.4
TAIL_ROWS = 1.501
LEAST_DENSITY = 1e-6  # keeps the Hessian invertible when no row of some level is near the kink
ROUNDING = 1e-11  # of a residual, as a share of the outcome
TIED_QUARTILES = 1e-6  # as a share of the median residual


class Kink(NamedTuple):
    """With r = at − η, the loss is high·r for r > 0 and low·r for r < 0, up to a constant."""

    at: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Kinked(Loss):
    """A subclass gives `kink` in place of `value` and `expand`."""

    bandwidth: float = field(default=1.0, kw_only=True, compare=False, repr=False)  # set once the fit is known

    smooth = False
    streams = False

    @abstractmethod
    def kink(self, y: Array) -> Kink:
        """Where each row's two lines meet, and their slopes."""

    def value(self, y: Array, eta: Array) -> Array:
        at, low, high = self.kink(y)
        return np.maximum(low * (at - eta), high * (at - eta))

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        at, low, high = self.kink(y)
        density = np.maximum(normal_density((at - eta) / self.bandwidth), LEAST_DENSITY) / self.bandwidth
        return self.value(y, eta), -np.where(at > eta, high, low), (high - low) * density

    def smoothed(self, block: Block, eta: Array, duals: Array) -> Kinked:
        """With a kernel's bandwidth by Silverman's rule, from all the rows at their solution."""
        at, low, high = self.kink(block.y)
        between = np.minimum(duals - low, high - duals) > BETWEEN_SLOPES * (high - low)
        return replace(self, bandwidth=_bandwidth(block, at - eta, between))

    def start(self, mean: Any) -> Any:
        """Of two classes, the mean of their kinks."""
        return mean @ self.kink(np.array([0.0, 1.0])).at if self.outcome.is_class else super().start(mean)

    def trusted_step(self, convex: bool) -> TrustedStep:
        return KERNEL_STEP

    def one_step_fails(self, fit: Fitted) -> bool:
        """Whether there are too few rows beyond the kink, or too many on it, for a kernel to give the curvature."""
        _, low, high = self.kink(np.ones(1))
        tail = float(np.minimum(-low, high)[0] / (high - low)[0])
        df = np.sum(fit.hessian.inverse * fit.sums.curvature)
        return bool(df > MOST_ON_KINK * fit.n or (0 < tail < THIN_TAIL and fit.n * tail <= TAIL_ROWS * df))

    def fits_exactly(self, fit: Fitted, train: float) -> bool:
        return bool(train <= EXACT_FIT * np.sqrt(fit.sums.squared_eta / fit.sums.absolute_curvature))

    def corrected_covariance(self, fit: Fitted, sampling: Sampling) -> Array:
        jumps = None if fit.is_penalised or self.outcome.is_class else _jumps(self, fit, sampling)
        return sampling.covariance if jumps is None else sampling.covariance + jumps @ jumps.T

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in super().settings().items() if key != "bandwidth"}


@dataclass(frozen=True)
class Quantile(Kinked, Discrepancy):
    tau: float = 0.5

    name = "quantile"
    title = "pinball loss"

    def kink(self, y: Array) -> Kink:
        return Kink(y, np.full(y.shape, self.tau - 1), np.full(y.shape, self.tau))


@dataclass(frozen=True)
class Newsvendor(Kinked, Discrepancy):
    under: float = 1.0
    over: float = 1.0

    name = "newsvendor"
    title = "cost"

    def kink(self, y: Array) -> Kink:
        return Kink(y, np.full(y.shape, -self.over), np.full(y.shape, self.under))


@dataclass(frozen=True)
class Absolute(Kinked, Discrepancy):
    name = "absolute"
    title = "absolute error"

    def kink(self, y: Array) -> Kink:
        return Kink(y, np.full(y.shape, -1.0), np.ones(y.shape))


@dataclass(frozen=True)
class Hinge(Kinked, Discrepancy):
    name = "hinge"
    title = "hinge loss"
    outcome = TwoClasses()
    zero_is_separation = True

    def eta_of(self, prediction: Array, mean_outcome: float) -> Array:
        return 2 * prediction - 1

    def kink(self, y: Array) -> Kink:
        return Kink(2 * y - 1, y - 1, y)


def _bandwidth(block: Block, residual: Array, on_kink: Array) -> float:
    """No step of this uses a mean or a maximum where one outlier could move it."""
    scale = median_deviation(block.y)
    off_kink = ~on_kink & (np.abs(residual) > ON_KINK * scale + ROUNDING * np.abs(block.y))
    residual_scale = ON_KINK * scale
    if off_kink.any():
        rest, mass = residual[off_kink], block.masses[off_kink]
        sd = np.sqrt(np.average(np.square(rest - np.average(rest, weights=mass)), weights=mass))
        quartiles = np.ptp(quantiles(rest, mass * block.counts[off_kink].sum() / mass.sum(), [0.25, 0.75])) / 1.349
        typical = float(quantiles(np.abs(rest), block.counts[off_kink], [0.5])[0])
        # With ties, as among counts, the quartiles can be equal.
        residual_scale = min(sd, quartiles) if quartiles > TIED_QUARTILES * typical else typical
    return 0.9 * residual_scale * block.masses.sum() ** -0.2


def _jumps(loss: Kinked, fit: Fitted, sampling: Sampling) -> Array | None:
    """A quantile of tied outcomes moves in steps. Refits at the levels that chance could give show how far."""
    size = len(fit.theta)
    block = fit.data.gather()
    at, low, high = loss.kink(block.y)
    local = fit.local(block)
    gaps = np.diff(np.unique(at))
    if not len(gaps) or np.ptp(low) or np.ptp(high) or (at != block.y).any():
        return None
    step = np.median(gaps)
    width = high[0] - low[0]
    curvature = block.total(local.curvature)
    total_variance = np.sum(sampling.covariance * fit.sums.hessian)  # over `curvature`, the mean variance of η
    if block.counts @ (np.abs(at - local.eta) < SAME * step) <= 2 * size or total_variance / curvature > step**2:
        return None
    tau, n = high[0] / width, fit.n
    tilt = TILT * np.sqrt(max(tau * (1 - tau) * size, total_variance * curvature / n / width**2) / n)
    moves = []
    for level in (max(tau - tilt, tau / 2), min(tau + tilt, (1 + tau) / 2)):
        try:
            tilted = sampling.refit(Quantile(level))
        except NoOptimumError:
            continue
        moves.append((tilted.theta - fit.theta) / TILT)
    return np.array(moves).reshape(-1, size).T
