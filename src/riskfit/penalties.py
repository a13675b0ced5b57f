"""A penalty sees only the coefficients."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, choice, number
from riskfit.expressions.settings import call_from_text
from riskfit.linalg import Array

Free = Iterable[str | int] | str


@dataclass(frozen=True)
class Penalty:
    """strength × (l1_ratio ‖β‖₁ + (1 − l1_ratio) ‖β‖² / 2), or the constraint that a norm is at most `radius`."""

    name: str
    l1_ratio: float
    strength: float | None = None
    radius: float | None = None
    standardize: bool = True
    free: tuple[str | int, ...] = ()
    rule: str = "min"

    @property
    def tuned(self) -> bool:
        return self.strength is None and self.radius is None

    def describe(self) -> str:
        size = self.radius if self.strength is None else self.strength
        parts = []
        if size is not None:
            parts.append(f"{size:.4g}")
        if self.name == "elastic_net":
            parts.append(f"l1_ratio={self.l1_ratio:g}")
        return f"{self.name}({', '.join(parts)})"


@dataclass(frozen=True, eq=False)
class Quadratic:
    """strength × θ[places]' matrix θ[places] / 2, for each output alike. Ridge and every smooth take this form."""

    name: str
    places: slice  # among the working columns
    matrix: Array  # positive semi-definite; or its diagonal, if it has nothing else
    strength: float = 0.0

    @property
    def is_diagonal(self) -> bool:
        return self.matrix.ndim == 1

    def diagonal(self, size: int, outputs: int) -> Array:
        """The matrix's diagonal among all of θ, which has `size` columns for each output."""
        diagonal = np.zeros(size)
        diagonal[self.places] = self.matrix if self.is_diagonal else self.matrix.diagonal()
        return np.tile(diagonal, outputs)

    def off_diagonal(self, size: int) -> Array:
        """The rest of the matrix, among one output's columns."""
        rest = np.zeros((size, size))
        rest[self.places, self.places] = self.matrix - np.diag(self.matrix.diagonal())
        return rest

    def restricted(self, kept: Array) -> Quadratic:
        """The same, once only the columns at these increasing places are left."""
        first, stop = np.searchsorted(kept, [self.places.start, self.places.stop])
        own = kept[first:stop] - self.places.start
        matrix = self.matrix[own] if self.is_diagonal else self.matrix[np.ix_(own, own)]
        return replace(self, places=slice(int(first), int(stop)), matrix=matrix)


def _penalty(
    name: str,
    l1_ratio: float,
    strength: float | None,
    standardize: bool,
    free: Free,
    rule: str,
    radius: float | None = None,
) -> Penalty:
    if not isinstance(free, Iterable):
        raise RiskfitError(f"free must be a list of terms or column positions, not {free!r}.")
    if strength is not None:
        strength = number("The strength", strength, 0, closed=True)
    if isinstance(free, str):
        free = [free]
    terms = tuple(term if isinstance(term, str) else int(term) for term in free)
    return Penalty(name, l1_ratio, strength, radius, bool(standardize), terms, choice("rule", rule, ["min", "1se"]))


def ridge(strength: float | None = None, *, standardize: bool = True, free: Free = (), rule: str = "min") -> Penalty:
    """The ridge penalty, strength × ‖β‖² / 2, which is added to the mean loss.

    Parameters
    ----------
    strength : float, optional
        0 or more. By default it is chosen by the leave-one-out risk.
    standardize : bool, default True
        Whether β is for columns scaled to a standard deviation of 1. Coefficients are reported on the data's scale
        either way.
    free : str, or list of str or int, default ()
        Terms, or positions of an array's columns, to leave unpenalised. The intercept is always free.
    rule : {"min", "1se"}, default "min"
        In tuning, take the lowest risk, or the largest strength within one standard error of it.

    Returns
    -------
    Penalty
        For `penalty=` in `rf.fit`.

    References
    ----------
    Hoerl and Kennard (1970). Ridge regression: biased estimation for nonorthogonal problems. Technometrics 12.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.fit("y ~ x", data, penalty=rf.ridge(0.5)).coef.round(2).to_dict()
    {'Intercept': 0.99, 'x': 0.8}
    """
    return _penalty("ridge", 0.0, strength, standardize, free, rule)


def lasso(strength: float | None = None, *, standardize: bool = True, free: Free = (), rule: str = "min") -> Penalty:
    """The lasso penalty, strength × ‖β‖₁, which is added to the mean loss.

    Parameters
    ----------
    strength : float, optional
        0 or more. By default it is chosen by the leave-one-out risk.
    standardize : bool, default True
        Whether β is for columns scaled to a standard deviation of 1. Coefficients are reported on the data's scale
        either way.
    free : str, or list of str or int, default ()
        Terms, or positions of an array's columns, to leave unpenalised. The intercept is always free.
    rule : {"min", "1se"}, default "min"
        In tuning, take the lowest risk, or the largest strength within one standard error of it.

    Returns
    -------
    Penalty
        For `penalty=` in `rf.fit`.

    References
    ----------
    Tibshirani (1996). Regression shrinkage and selection via the lasso. Journal of the Royal Statistical Society B 58.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.fit("y ~ x", data, penalty=rf.lasso(0.5)).coef.round(2).to_dict()
    {'Intercept': 0.59, 'x': 0.89}
    """
    return _penalty("lasso", 1.0, strength, standardize, free, rule)


def elastic_net(
    strength: float | None = None,
    l1_ratio: float = 0.5,
    *,
    standardize: bool = True,
    free: Free = (),
    rule: str = "min",
) -> Penalty:
    """The elastic net penalty, strength × (l1_ratio ‖β‖₁ + (1 − l1_ratio) ‖β‖² / 2).

    Parameters
    ----------
    strength : float, optional
        0 or more. By default it is chosen by the leave-one-out risk.
    l1_ratio : float, default 0.5
        The lasso's share, from 0 (ridge) to 1 (the lasso). It is not tuned.
    standardize : bool, default True
        Whether β is for columns scaled to a standard deviation of 1. Coefficients are reported on the data's scale
        either way.
    free : str, or list of str or int, default ()
        Terms, or positions of an array's columns, to leave unpenalised. The intercept is always free.
    rule : {"min", "1se"}, default "min"
        In tuning, take the lowest risk, or the largest strength within one standard error of it.

    Returns
    -------
    Penalty
        For `penalty=` in `rf.fit`.

    References
    ----------
    Zou and Hastie (2005). Regularization and variable selection via the elastic net. Journal of the Royal Statistical
    Society B 67.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.fit("y ~ x", data, penalty=rf.elastic_net(0.5, l1_ratio=0.8)).coef.round(2).to_dict()
    {'Intercept': 0.68, 'x': 0.86}
    """
    return _penalty("elastic_net", number("l1_ratio", l1_ratio, 0, 1, closed=True), strength, standardize, free, rule)


def l1_ball(radius: float, *, standardize: bool = True, free: Free = ()) -> Penalty:
    """The constraint ‖β‖₁ ≤ radius. The fit reports the lasso strength that gives the same coefficients.

    Parameters
    ----------
    radius : float
        The largest norm allowed, above 0.
    standardize : bool, default True
        Whether β is for columns scaled to a standard deviation of 1. Coefficients are reported on the data's scale
        either way.
    free : str, or list of str or int, default ()
        Terms, or positions of an array's columns, to leave unpenalised. The intercept is always free.

    Returns
    -------
    Penalty
        For `penalty=` in `rf.fit`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.fit("y ~ x", data, penalty=rf.l1_ball(0.6, standardize=False)).coef.round(3).to_dict()
    {'Intercept': 1.875, 'x': 0.6}
    """
    return _penalty("l1_ball", 1.0, None, standardize, free, "min", number("The radius", radius, 0))


def l2_ball(radius: float, *, standardize: bool = True, free: Free = ()) -> Penalty:
    """The constraint ‖β‖₂ ≤ radius. The fit reports the ridge strength that gives the same coefficients.

    Parameters
    ----------
    radius : float
        The largest norm allowed, above 0.
    standardize : bool, default True
        Whether β is for columns scaled to a standard deviation of 1. Coefficients are reported on the data's scale
        either way.
    free : str, or list of str or int, default ()
        Terms, or positions of an array's columns, to leave unpenalised. The intercept is always free.

    Returns
    -------
    Penalty
        For `penalty=` in `rf.fit`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.fit("y ~ x", data, penalty=rf.l2_ball(0.6, standardize=False)).coef.round(3).to_dict()
    {'Intercept': 1.875, 'x': 0.6}
    """
    return _penalty("l2_ball", 0.0, None, standardize, free, "min", number("The radius", radius, 0))


def as_penalty(given: Any) -> Penalty | None:
    """A penalty from itself, its name, or a call such as "lasso(0.1)"."""
    if given is None or isinstance(given, Penalty):
        return given
    if not isinstance(given, str):
        raise RiskfitError(f"The penalty must be one such as rf.ridge() or rf.lasso(0.1), not {given!r}.")
    makers: dict[str, Any] = {make.__name__: make for make in (ridge, lasso, elastic_net, l1_ball, l2_ball)}
    return call_from_text(
        "penalty", given if "(" in given else given.replace("-", "_"), makers | {"none": lambda: None}
    )
