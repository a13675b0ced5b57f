"""Estimates, and the interval for a mean of leave-out losses."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from riskfit.errors import number
from riskfit.linalg import Array

MOST_QUANTILES = 2048  # more are interpolated in 1 / df, to about 7 digits, since each takes microseconds
TAIL = 10  # the largest values, from which a tail's index is estimated
SQUARED_NORMAL = 15  # the kurtosis of squared errors under normal noise
SHOW_SKEWNESS = 10  # values, from which their skewness counts in full
HEAVIEST = 0.8  # a tail's index is held below 1, where the mean would be infinite
NORMAL_DF = 1e12  # stands for infinity: at this many, the t law is the normal law to rounding
LARGEST_N = 1e15  # stands for an infinite n, which would make the degrees of freedom NaN
NO_VARIANCE = 1e-20  # of values scaled to at most 1; below it, skewness and kurtosis are rounding


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error and interval.

    `float(estimate)` gives the value, and a format such as `.2f` applies to the value and both ends.

    Parameters
    ----------
    value : float
        The point estimate.
    se : float, default NaN
        Its standard error; NaN where there is none.
    low, high : float, default NaN
        The ends of the interval; NaN where there is none. They may allow for skewness or come from a
        transformed scale, and so need not be symmetric about the value.

    Attributes
    ----------
    value, se, low, high : float
        As given, converted to Python floats.

    Examples
    --------
    >>> import riskfit as rf
    >>> estimate = rf.Estimate(2.0, se=0.5, low=1.1, high=3.2)
    >>> f"{estimate:.2f}"
    '2.00 (1.10 to 3.20)'
    >>> float(estimate)
    2.0
    """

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
        if np.isnan(self.low):
            return f"{self.value:{spec}}"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)


def critical(level: float, df: Any) -> Any:
    """The two-sided t quantile."""
    share = 0.5 + number("level", level, 0, 1) / 2
    df = np.where(np.asarray(df) > 0, np.minimum(df, NORMAL_DF), np.nan)
    if df.size <= MOST_QUANTILES:
        return stdtrit(df, share)
    grid = np.linspace(1 / np.nanmax(df), 1 / np.nanmin(df), MOST_QUANTILES)
    return np.exp(np.interp(1 / df, grid, np.log(stdtrit(1 / grid, share))))


def tail_of(largest: Array, n: Any) -> tuple[Any, Any]:
    """A heavy tail's index, and the scale of what values too rare to have been seen add to a mean of n.

    `largest` has the greatest values along its last axis, the smallest of them first, measured from some origin.
    """
    base = largest[..., 0]
    index = np.log(largest[..., 1:] / np.maximum(base, 1e-300)[..., None] + 1e-300).mean(axis=-1)  # Hill's
    index = np.where(base > 0, np.minimum(index, HEAVIEST), 0.0)
    return index, base * TAIL**index * index / n


def shrunken_skewness(skewness: Any, n: float) -> Any:
    """That of a few values is mostly noise, which their large t would magnify."""
    return skewness * np.clip((n - 2) / (SHOW_SKEWNESS - 2), 0, 1)


def _unseen(index: Any, scale: Any, level: float) -> Any:
    return scale * ((1 - level) ** -index - 1)


class MeanEstimate(NamedTuple):
    """A mean, with what its interval needs at any level. The fields may be arrays."""

    value: Any
    se: Any = nan
    skewness: Any = 0.0
    kurtosis: Any = 3.0
    n: Any = np.inf
    floor: Any = -np.inf
    ceiling: Any = np.inf
    effective_n: Any = np.inf  # of units with unequal weights
    tail_index: Any = 0.0
    tail_scale: Any = 0.0

    def symmetric(self) -> MeanEstimate:
        return self._replace(skewness=0.0, tail_scale=0.0)

    @property
    def df(self) -> Any:
        """Of the t law whose estimated variance is as noisy as this one."""
        n = np.minimum(self.n, LARGEST_N)
        matched = 2 * n / np.maximum(self.kurtosis - (n - 3) / np.maximum(n - 1, 1), 1e-9)
        return np.minimum(np.maximum(np.minimum(n, self.effective_n) - 1, 1), matched)

    def ends(self, level: float) -> tuple[Any, Any]:
        """Hall's cubic transformation undoes the skewness. The upper end allows for a heavy tail's unseen part."""
        t, tilt = critical(level, self.df), self.skewness / np.sqrt(self.n)

        def end(x: Any) -> Any:
            root = np.cbrt(1 + tilt * (x - tilt / 6))
            return self.value - self.se * 3 * (x - tilt / 6) / (root * root + root + 1)

        # Hill's index overstates a light tail, which a low kurtosis gives away.
        unseen = _unseen(self.tail_index, self.tail_scale, level) * np.minimum(self.kurtosis / SQUARED_NORMAL, 1) ** 2
        return np.clip(end(t), self.floor, self.ceiling), np.clip(end(-t) + unseen, self.floor, self.ceiling)

    def at(self, level: float) -> Estimate:
        return Estimate(self.value, self.se, *self.ends(level))


_POWERS = np.arange(5)
_EXCESS = np.maximum(_POWERS - _POWERS[:, None], 0)
_BINOMIALS = np.array([[comb(power, lower) for power in range(5)] for lower in range(5)], float)


@dataclass(frozen=True)
class Extremes:
    """The least value, and the greatest few in increasing order with their weights. They merge by `+`."""

    least: float
    values: Array
    weights: Array

    @staticmethod
    def of(values: Array, weight: Array | None, count: Array | None) -> Extremes:
        least_of_top = np.partition(values, -TAIL - 1)[-TAIL - 1] if len(values) > TAIL else -np.inf
        top = np.flatnonzero(~(values < least_of_top))
        if count is not None:
            top = np.repeat(top, np.minimum(np.ceil(count[top]), TAIL + 1).astype(int))
        return Extremes(
            float(values.min()), values[top], np.ones(len(top)) if weight is None else weight[top]
        )._trimmed()

    def _trimmed(self) -> Extremes:
        top = np.lexsort([self.weights, self.values])[-TAIL - 1 :]
        return Extremes(self.least, self.values[top], self.weights[top])

    def __add__(self, other: Extremes) -> Extremes:
        values, weights = np.concatenate([self.values, other.values]), np.concatenate([self.weights, other.weights])
        return Extremes(min(self.least, other.least), values, weights)._trimmed()

    def tail(self, mass: float, origin: float) -> tuple[float, float]:
        if len(self.values) <= TAIL:
            return 0.0, 0.0
        index, scale = tail_of(self.values - origin, mass / self.weights[1:].mean())
        return float(index), float(scale)


@dataclass(frozen=True)
class Moments:
    """Σ count × weight^k × ((value − centre) / scale)^j for k and j up to 4. They merge by `+`."""

    centre: float
    scale: float
    sums: Array
    extremes: Extremes
    serial: float = 1.0  # what autocorrelation multiplies the mean's variance by
    of_clusters: bool = False  # each value is a cluster's mean, and its weight the cluster's size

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
            sums = (powers @ (powers[0] if count is None else count))[None].repeat(5, axis=0)
        else:
            weights = np.vander(weight, 5, increasing=True).T
            sums = (weights if count is None else weights * count) @ powers.T
        return Moments(centre, scale, sums, Extremes.of(values, weight, count))

    def _about(self, centre: float, scale: float) -> Array:
        shift = ((self.centre - centre) / scale) ** _EXCESS
        return self.sums * (self.scale / scale) ** _POWERS @ (_BINOMIALS * shift)

    def __add__(self, other: Moments) -> Moments:
        share = other.sums[1, 0] / (self.sums[1, 0] + other.sums[1, 0])
        centre = self.centre + share * (other.centre - self.centre)
        scale = max(self.scale, other.scale, abs(other.centre - self.centre))
        sums = self._about(centre, scale) + other._about(centre, scale)
        return Moments(centre, scale, sums, self.extremes + other.extremes)

    @property
    def mean(self) -> float:
        if not np.isfinite(self.centre):
            return self.centre
        return float(self.centre + self.scale * self.sums[1, 1] / self.sums[1, 0])

    def estimate(self, pair_variance: float = 0.0, *, inflation: float = 1.0, floor: float = -np.inf) -> MeanEstimate:
        """`pair_variance` is what the dependence between leave-out losses adds."""
        n, mass = self.sums[0, 0], self.sums[1, 0]
        about = self._about(self.mean, self.scale)
        second, third, fourth = about.diagonal()[2:] / n
        if self.of_clusters:
            # A few large clusters may be alike by luck. Then the variance among all of them is the better guide.
            second = max(second, about[1, 2] / mass * about[2, 0] / n)
        if second > NO_VARIANCE:
            skewness = third / second**1.5
            kurtosis = fourth / second**2
        else:
            skewness, kurtosis = 0.0, 3.0
        # A heavy unit draws the mean towards itself. With equal weights the correction is n / (n − 1).
        squares, cubes = self.sums[2, 0] / mass**2, self.sums[3, 0] / mass**3
        correction = squares / max(squares - 2 * cubes + squares**2, 1e-12)
        variance = (
            max(second, 0.0) * n * (self.scale / mass) ** 2 * correction * inflation * self.serial + pair_variance
        )
        se = float(np.sqrt(variance)) if n > 1 else nan
        return MeanEstimate(
            self.mean,
            se,
            shrunken_skewness(skewness, n),
            kurtosis,
            n,
            floor,
            np.inf,
            1 / squares,
            *self.extremes.tail(mass, self.extremes.least),
        )


def either_way(up: Moments, down: Moments, pair_variance: float, level: float) -> Estimate:
    """A mean of differences, from their moments and their negatives'.

    A sample's skewness says little of theirs, so it may only widen the interval; and either tail may be heavy.
    """

    def reach(moments: Moments) -> float:
        estimate = moments.estimate(pair_variance)
        seen = (
            max(estimate._replace(tail_scale=0.0).ends(level)[1], estimate.symmetric().ends(level)[1]) - estimate.value
        )
        return float(np.hypot(seen, _unseen(*moments.extremes.tail(moments.sums[1, 0], estimate.value), level)))

    return Estimate(up.mean, up.estimate(pair_variance).se, up.mean - reach(down), up.mean + reach(up))


def pair_variance(products: Array, own: float, n: float) -> float:
    """Σ over i ≠ j of (uᵢ·uⱼ)² / n², from Σ uu' (or a matrix similar to it) and Σ |u|⁴."""
    return max(0.0, float(np.sum(products * products.T) - own)) / n**2
