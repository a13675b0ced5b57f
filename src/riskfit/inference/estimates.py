"""Estimates, and the interval for a mean of leave-out losses."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from riskfit.errors import number
from riskfit.linalg import Array


@dataclass(frozen=True)
class Estimate:
    """A value with its interval. The standard error is that before any transformation; NaN where there is none."""

    value: float
    se: float = nan
    low: float = nan
    high: float = nan

    def __post_init__(self) -> None:
        for name in ("value", "se", "low", "high"):
            object.__setattr__(self, name, float(getattr(self, name)))

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        return f"{self.value:{spec}}" + ("" if np.isnan(self.low) else f" ({self.low:{spec}} to {self.high:{spec}})")

    def __str__(self) -> str:
        return format(self)


def critical(level: float, df: Any) -> Any:
    """The two-sided t quantile."""
    return stdtrit(np.where(np.asarray(df) > 0, np.minimum(df, 1e12), np.nan), 0.5 + number("level", level, 0, 1) / 2)


class Spread(NamedTuple):
    """A mean, with what its interval needs at any level. The fields may be arrays."""

    value: Any
    se: Any = nan
    skewness: Any = 0.0
    kurtosis: Any = 3.0
    n: Any = np.inf
    floor: Any = -np.inf
    ceiling: Any = np.inf

    @property
    def df(self) -> Any:
        """Of the t law whose estimated variance is as noisy as this one."""
        n = np.minimum(self.n, 1e15)
        return np.minimum(n - 1, 2 * n / np.maximum(self.kurtosis - (n - 3) / np.maximum(n - 1, 1), 1e-9))

    def ends(self, level: float) -> tuple[Any, Any]:
        """Hall's cubic transformation undoes the skewness."""
        t, tilt = critical(level, self.df), self.skewness / np.sqrt(self.n)

        def end(x: Any) -> Any:
            root = np.cbrt(1 + tilt * (x - tilt / 6))
            return np.clip(
                self.value - self.se * 3 * (x - tilt / 6) / (root * root + root + 1), self.floor, self.ceiling
            )

        return end(t), end(-t)

    def at(self, level: float) -> Estimate:
        return Estimate(self.value, self.se, *self.ends(level))


_POWERS = np.arange(5)
_BINOMIALS = np.array([[comb(power, lower) for power in range(5)] for lower in range(5)], float)


@dataclass(frozen=True)
class Moments:
    """Σ count × weight^k × ((value − centre) / scale)^j for k and j up to 4. They merge by `+`."""

    centre: float
    scale: float
    sums: Array

    @staticmethod
    def of(values: Array, weight: Array | None = None, count: Array | None = None) -> Moments:
        centre = float(values.mean())
        powers = np.ones((5, len(values)))
        np.subtract(values, centre, out=powers[1])
        scale = float(np.abs(powers[1]).max()) or 1e-300
        powers[1] /= scale
        for power in range(2, 5):
            np.multiply(powers[power - 1], powers[1], out=powers[power])
        if weight is None:
            return Moments(centre, scale, np.tile(powers.sum(axis=1) if count is None else powers @ count, (5, 1)))
        weights = np.vander(weight, 5, increasing=True).T
        return Moments(centre, scale, (weights if count is None else weights * count) @ powers.T)

    def _about(self, centre: float, scale: float) -> Array:
        shift = ((self.centre - centre) / scale) ** np.maximum(_POWERS - _POWERS[:, None], 0)
        return self.sums * (self.scale / scale) ** _POWERS @ (_BINOMIALS * shift)

    def __add__(self, other: Moments) -> Moments:
        share = other.sums[1, 0] / (self.sums[1, 0] + other.sums[1, 0])
        centre = self.centre + share * (other.centre - self.centre)
        scale = max(self.scale, other.scale, abs(other.centre - self.centre))
        return Moments(centre, scale, self._about(centre, scale) + other._about(centre, scale))

    @property
    def mean(self) -> float:
        return (
            float(self.centre + self.scale * self.sums[1, 1] / self.sums[1, 0])
            if np.isfinite(self.centre)
            else self.centre
        )

    def spread(self, pair_variance: float = 0.0, *, inflation: float = 1.0, floor: float = -np.inf) -> Spread:
        """`pair_variance` is what the dependence between leave-out losses adds."""
        n, mass = self.sums[0, 0], self.sums[1, 0]
        second, third, fourth = self._about(self.mean, self.scale).diagonal()[2:] / n
        if n < 2 or not np.isfinite(second):
            return Spread(self.mean)
        variance = max(second, 0.0) * (self.scale * n / mass) ** 2 / (n - 1) * inflation + pair_variance
        skewness, kurtosis = (third / second**1.5, fourth / second**2) if second > 1e-20 else (0.0, 3.0)
        return Spread(self.mean, float(np.sqrt(variance)), skewness, kurtosis, n, floor)


def pair_variance(products: Array, own: float, n: float) -> float:
    """Σ over i ≠ j of (uᵢ·uⱼ)² / n², from Σ uu' (or a matrix similar to it) and Σ |u|⁴."""
    return max(0.0, float(np.sum(products * products.T) - own)) / n**2
