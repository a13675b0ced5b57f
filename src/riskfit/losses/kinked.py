"""Losses made of two straight lines. They are solved exactly, and a kernel stands in for their curvature."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from riskfit.linalg import Array
from riskfit.losses.base import Discrepancy, Loss, normal_density


class Kink(NamedTuple):
    """With r = at − η, the loss is high·r for r > 0 and low·r for r < 0, up to a constant."""

    at: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Kinked(Loss):
    bandwidth: float = field(default=1.0, kw_only=True, compare=False, repr=False)  # set once the fit is known

    @abstractmethod
    def kink(self, y: Array) -> Kink: ...

    def value(self, y: Array, eta: Array) -> Array:
        at, low, high = self.kink(y)
        return np.maximum(low * (at - eta), high * (at - eta))

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        at, low, high = self.kink(y)
        # The floor keeps the Hessian invertible when no row of some level is near the kink.
        density = np.maximum(normal_density((at - eta) / self.bandwidth), 1e-6) / self.bandwidth
        return self.value(y, eta), -np.where(at > eta, high, low), (high - low) * density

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
    outcome = "binary"

    def kink(self, y: Array) -> Kink:
        return Kink(2 * y - 1, y - 1, y)
