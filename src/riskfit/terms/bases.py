"""Bases that turn a variable into several columns. Each is learnt from the training rows, and is then plain data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import comb
from typing import Any, ClassVar

import numpy as np

from riskfit.data.quantiles import Summer, summed_quantiles
from riskfit.data.summing import Span
from riskfit.errors import RiskfitError, number, whole
from riskfit.linalg import Array
from riskfit.terms.design import MOST_COLUMNS, is_constant


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    kind: ClassVar[str]

    @abstractmethod
    def columns(self, *values: Array) -> Array: ...

    @property
    def width(self) -> int:
        return len(self.suffixes)

    @property
    @abstractmethod
    def suffixes(self) -> list[str]: ...

    @property
    def roughness(self) -> Array | None:
        return None


Learner = Callable[[Sequence[Summer], str], Basis]  # from each variable's values, and the term's label


@dataclass(frozen=True, eq=False)
class Polynomial(Basis):
    """Products of orthonormal polynomials, from the recurrence b[k+1] p[k+1] = (x − a[k]) p[k] − b[k] p[k−1]."""

    kind = "polynomial"
    exponents: Array  # columns × variables
    centres: Array  # variables × degree: a. Empty for raw powers
    norms: Array  # variables × (degree + 1): b, after the constant's norm

    def columns(self, *values: Array) -> Array:
        result = np.ones((len(values[0]), len(self.exponents)), order="F")
        for at, x in enumerate(values):
            powers = self.exponents[:, at].astype(int)
            if self.centres.size:
                table = _orthonormal(x, self.centres[at], self.norms[at])
                table[0] = 1.0
                result *= table[powers].T
            else:
                result *= x[:, None] ** powers
        return result

    @property
    def suffixes(self) -> list[str]:
        return [".".join(f"{power:.0f}" for power in powers) for powers in self.exponents]


def _orthonormal(x: Array, centres: Sequence[float] | Array, norms: Sequence[float] | Array) -> Array:
    table = np.empty((len(norms), len(x)))
    table[0] = 1 / norms[0]
    for k in range(len(norms) - 1):
        table[k + 1] = ((x - centres[k]) * table[k] - (norms[k] * table[k - 1] if k else 0)) / norms[k + 1]
    return table


def _recurrence(summer: Summer, degree: int, label: str) -> tuple[list[float], list[float]]:
    span, n, total = summer(lambda x, counts: (Span.of(x), counts.sum(), counts @ x))
    centres, norms, width = [total / n], [np.sqrt(n)], (span.high - span.low) or 1.0

    def moments(x: Array, counts: Array) -> Array:
        squares = counts * np.square(_orthonormal(x, centres, [*norms, width])[-1])
        return np.array([squares.sum(), squares @ (x - centres[0])])

    for reached in range(degree):
        size, first = summer(moments)
        if not size > 1e-18 or is_constant(span.low, span.high):
            raise RiskfitError(
                f"{label} needs {degree + 1} distinct values, but there are {reached + 1}. Lower the degree."
            )
        norms.append(np.sqrt(size) * width)
        centres.append(centres[0] + first / size)
    return centres[:degree], norms


def poly(degree: Any = 1, raw: Any = False) -> Learner:
    degree = whole("The degree of poly", degree, 0, 50)

    def learn(summers: Sequence[Summer], label: str) -> Basis:
        if comb(degree + len(summers), degree) > MOST_COLUMNS:
            raise RiskfitError(f"{label} has more than {MOST_COLUMNS:,} columns. Lower the degree.")
        exponents: list[tuple[int, ...]] = [()]
        for _ in summers:
            exponents = [(*old, new) for new, old in product(range(degree + 1), exponents) if sum(old) + new <= degree]
        learnt = [] if raw else [_recurrence(summer, degree, label) for summer in summers]
        powers = np.array(exponents[1:], float).reshape(-1, len(summers))
        return Polynomial(powers, np.array([one for one, _ in learnt]), np.array([other for _, other in learnt]))

    return learn


@dataclass(frozen=True, eq=False)
class Spline(Basis):
    """Combinations of cubic B-splines, continued as straight lines beyond the outer knots."""

    kind = "spline"
    knots: Array  # the outer ones included
    mixture: Array  # B-splines × columns

    def columns(self, *values: Array) -> Array:
        low, high = self.knots[[0, -1]]
        curve, x = _b_splines(self.knots, self.mixture), (values[0] - low) / (high - low)
        inside = np.clip(x, 0, 1)
        result = curve(inside)
        beyond = np.flatnonzero(x != inside)
        result[beyond] += (x - inside)[beyond, None] * curve(inside[beyond], 1)
        return result

    @property
    def suffixes(self) -> list[str]:
        return [str(at + 1) for at in range(self.mixture.shape[1])]


@dataclass(frozen=True, eq=False)
class Smooth(Spline):
    """A straight line, then curves whose squared coefficients add up to the integral of the squared bend."""

    kind = "smooth"

    @property
    def roughness(self) -> Array:
        return np.sign(np.arange(self.width), dtype=float)


def _b_splines(knots: Array, mixture: Array | None = None) -> Any:
    from scipy.interpolate import BSpline

    places = np.pad((knots - knots[0]) / (knots[-1] - knots[0]), 3, "edge")
    return BSpline(places, np.eye(len(knots) + 2) if mixture is None else mixture, 3)


def _natural(knots: Array) -> Array:
    """The combinations that are 0 at the first knot and straight at both ends, as R's ns chooses them."""
    bends = _b_splines(knots)([0.0, 1.0], 2)[:, 1:]
    return np.pad(np.linalg.qr(bends.T, mode="complete")[0][:, 2:], ((1, 0), (0, 0)))


def _knots(summers: Sequence[Summer], pieces: int, label: str) -> Array:
    if len(summers) != 1:
        raise RiskfitError(f"{label} takes one variable. Cross two with *, as in spline(a, df=3) * spline(b, df=3).")
    knots = summed_quantiles(summers[0], np.linspace(0, 1, pieces + 1))
    if is_constant(knots[0], knots[-1]):
        raise RiskfitError(f"{label} needs a variable that varies, but it is always {knots[0]:g}.")
    return knots


def spline(df: Any = 4, knots: Any = None) -> Learner:
    df = whole("The df of a spline", df, 1, 500)

    def learn(summers: Sequence[Summer], label: str) -> Basis:
        low, *found, high = _knots(summers, df if knots is None else 1, label)
        if knots is not None:
            found = sorted(number(f"A knot of {label}", knot, low, high) for knot in np.ravel(knots).tolist())
        inner = np.array(found)
        # Ties can put a knot on a boundary. R's ns moves it an eighth of the way to the next one.
        inner[inner == low] += (np.append(inner[inner > low], high).min() - low) / 8
        inner[inner == high] -= (high - np.append(inner[inner < high], low).max()) / 8
        distinct, repeats = np.unique(inner, return_counts=True)
        placed = np.concatenate([[low], np.repeat(distinct, np.minimum(repeats, 3)), [high]])
        return Spline(placed, _natural(placed))

    return learn


def smooth(df: Any = 20) -> Learner:
    df = whole("The df of a smooth", df, 2, 500)

    def learn(summers: Sequence[Summer], label: str) -> Basis:
        knots = np.unique(_knots(summers, df, label))
        knots = knots[np.r_[True, np.diff(knots) > 1e-4 * np.ptp(knots)]] if len(knots) > 2 else knots
        natural, places = _natural(knots), (knots - knots[0]) / np.ptp(knots)
        # The bend is piecewise linear, so two Gauss points to a piece integrate its square exactly.
        half = np.diff(places) / 2
        points = (places[:-1] + half + np.outer([-1, 1], half) / np.sqrt(3)).ravel()
        bends = _b_splines(knots, natural)(points, 2) * np.sqrt(np.tile(half, 2))[:, None]
        _, sizes, directions = np.linalg.svd(bends)
        curves = natural @ (directions[-2::-1].T / sizes[-2::-1])
        line = np.convolve(np.pad(places, 2, "edge"), np.ones(3) / 3, "valid")
        if curves.size:  # the curves are freed of any trend, which the line carries
            trends = np.polynomial.polynomial.polyfit(places, _b_splines(knots, curves)(places), 1)
            curves -= trends[0] + np.outer(line, trends[1])
        mixture = np.column_stack([line, curves * np.where(curves[0] < 0, -1, 1)])
        return Smooth(knots, mixture)

    return learn


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    kind = "fourier"
    frequencies: Array

    def columns(self, *values: Array) -> Array:
        angles = 2 * np.pi * np.outer(values[0], self.frequencies)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(angles), self.width)
        # A wave that is 0 at every value, as sin(πx) at whole x, must not be left as rounding noise.
        return np.where(np.abs(waves) < 1e-15 * np.repeat(np.abs(angles), 2, axis=1), 0.0, waves)

    @property
    def suffixes(self) -> list[str]:
        return [f"{wave}{at + 1}" for at in range(len(self.frequencies)) for wave in ("sin", "cos")]


def fourier(k: Any = 1, period: Any = None) -> Learner:
    k = whole("The number of Fourier pairs", k, 0, 1000)

    def learn(summers: Sequence[Summer], label: str) -> Basis:
        length = np.ptp(_knots(summers, 1, label)) if period is None else number("The period", period, 0)
        return Fourier(np.arange(1, k + 1) / length)

    return learn


MAKERS: dict[str, Callable[..., Learner]] = {
    "poly": poly,
    "spline": spline,
    "ns": spline,
    "smooth": smooth,
    "fourier": fourier,
}
KINDS: dict[str, type[Basis]] = {kind.kind: kind for kind in (Polynomial, Spline, Smooth, Fourier)}
