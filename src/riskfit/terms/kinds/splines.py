"""Natural cubic splines, with and without a penalty on their curvature."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from riskfit.data.quantiles import summed_quantiles
from riskfit.errors import RiskfitError, number, whole
from riskfit.linalg import Array
from riskfit.terms.design import Training, is_constant
from riskfit.terms.term import Basis


@dataclass(frozen=True, eq=False)
class Spline(Basis):
    """Combinations of cubic B-splines, continued as straight lines beyond the outer knots."""

    df: int = 4
    inner: tuple[float, ...] | None = None  # the knots that the user gave
    knots: Array = field(default_factory=lambda: np.empty(0))  # the outer ones included
    mixture: Array = field(default_factory=lambda: np.empty(0))  # B-splines × columns

    kind = "spline"
    functions: ClassVar[tuple[str, ...]] = ("spline", "ns")

    @staticmethod
    def settings(df: Any = 4, knots: Any = None) -> dict[str, Any]:
        inner = None if knots is None else tuple(np.ravel(knots).tolist())
        return {"df": whole("The df of a spline", df, 1, 500), "inner": inner}

    def learn(self, rows: Training, survey: Any) -> Self:
        return self.through(quantile_knots(self, rows, self.df if self.inner is None else 1))

    def through(self, quantiles: Array) -> Self:
        """With its knots at these quantiles, or at the user's own between the first and the last."""
        low, *found, high = quantiles
        if self.inner is not None:
            found = sorted(number(f"A knot of {self.label}", knot, low, high) for knot in self.inner)
        inner = np.array(found)
        # Ties can put a knot on a boundary. R's ns moves it an eighth of the way to the next one.
        inner[inner == low] += (np.append(inner[inner > low], high).min() - low) / 8
        inner[inner == high] -= (high - np.append(inner[inner < high], low).max()) / 8
        distinct, repeats = np.unique(inner, return_counts=True)
        placed = np.concatenate([[low], np.repeat(distinct, np.minimum(repeats, 3)), [high]])
        return replace(self, knots=placed, mixture=_natural(placed))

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
    """A straight line, then curves whose squared coefficients add up to the integral of the squared curvature."""

    kind = "smooth"
    functions = ("smooth",)

    @staticmethod
    def settings(df: Any = 20) -> dict[str, Any]:  # type: ignore[override]
        return {"df": whole("The df of a smooth", df, 2, 500)}

    def learn(self, rows: Training, survey: Any) -> Self:
        knots = np.unique(quantile_knots(self, rows, self.df))
        knots = knots[np.r_[True, np.diff(knots) > 1e-4 * np.ptp(knots)]] if len(knots) > 2 else knots
        natural, places = _natural(knots), (knots - knots[0]) / np.ptp(knots)
        # The curvature is piecewise linear, so two Gauss points to a piece integrate its square exactly.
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
        return replace(self, knots=knots, mixture=mixture)

    @property
    def penalty(self) -> Array:
        return np.sign(np.arange(self.mixture.shape[1]), dtype=float)


def _b_splines(knots: Array, mixture: Array | None = None) -> Any:
    from scipy.interpolate import BSpline

    places = np.pad((knots - knots[0]) / (knots[-1] - knots[0]), 3, "edge")
    return BSpline(places, np.eye(len(knots) + 2) if mixture is None else mixture, 3)


def _natural(knots: Array) -> Array:
    """The combinations that are 0 at the first knot and straight at both ends, as R's ns chooses them."""
    bends = _b_splines(knots)([0.0, 1.0], 2)[:, 1:]
    return np.pad(np.linalg.qr(bends.T, mode="complete")[0][:, 2:], ((1, 0), (0, 0)))


def quantile_knots(term: Basis, rows: Training, pieces: int) -> Array:
    """The quantiles that cut a term's one variable into so many pieces, with its ends."""
    label = term.label
    if len(term.trees) != 1:
        raise RiskfitError(f"{label} takes one variable. Cross two with *, as in spline(a, df=3) * spline(b, df=3).")
    knots = summed_quantiles(rows.summer(term.trees[0]), np.linspace(0, 1, pieces + 1))
    if is_constant(knots[0], knots[-1]):
        raise RiskfitError(f"{label} needs a variable that varies, but it is always {knots[0]:g}.")
    return knots


def natural_spline(x: Array, counts: Array, df: int) -> Array:
    """The columns of spline(x, df), for values that are at hand."""
    quantiles = summed_quantiles(lambda function: function(x, counts), np.linspace(0, 1, df + 1))
    return Spline("a spline", ()).through(quantiles).columns(x)
