"""The delta method: values with their Jacobian in θ, and the covariance of θ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtr

from riskfit.inference.covariance import Covariance
from riskfit.intervals import critical
from riskfit.linalg import Array, Root
from riskfit.solvers.local import Local

NORMAL_DF = 1e12  # SciPy's t law takes no infinite df, and at this many it is the normal law to rounding


class Jacobian(ABC):
    """The gradients in θ of some values. Each kind has its own way to a quadratic form, so none is spelt out."""

    scale: Any = 1.0  # what each gradient was divided by, so that no square overflows

    @abstractmethod
    def quadratic_form(self, matrix: Root) -> Array:
        """g' M g for each gradient g."""

    def variances(self, covariance: Covariance) -> Array:
        """The same for the covariance."""
        return self.quadratic_form(covariance.factor)


class DenseJacobian(Jacobian):
    """One gradient in each row of an array."""

    def __init__(self, gradients: Array) -> None:
        self.scale = np.maximum(np.abs(gradients).max(axis=1), 1e-300)
        self.rows = gradients / self.scale[:, None]

    def quadratic_form(self, matrix: Root) -> Array:
        return np.square(self.rows @ matrix.root).sum(axis=1)

    def variances(self, covariance: Covariance) -> Array:
        return np.vecdot(self.rows @ covariance.matrix, self.rows)


class EntryJacobian(Jacobian):
    """`size` values, of which those at `places` are θ's entries times `scale`, and the rest are fixed."""

    def __init__(self, places: Array, size: int, scale: Array) -> None:
        self.places, self.size, self.scale = places, size, scale

    def _placed(self, values: Array) -> Array:
        placed = np.zeros(self.size)
        placed[self.places] = values
        return placed

    def quadratic_form(self, matrix: Root) -> Array:
        return self._placed(np.square(matrix.root).sum(axis=1))

    def variances(self, covariance: Covariance) -> Array:
        return self._placed(covariance.matrix.diagonal())


class RowJacobian(Jacobian):
    """Of each row's η; or with several outputs, of the values whose `derivatives` in η are given: values × rows."""

    def __init__(self, local: Local, derivatives: Array | None = None) -> None:
        self.local, self.derivatives = local, derivatives

    def quadratic_form(self, matrix: Root) -> Array:
        of_eta = self.local.quadratic_form(matrix)
        return of_eta if self.derivatives is None else np.vecdot(self.derivatives @ of_eta, self.derivatives).T


@dataclass(frozen=True, eq=False)
class Estimates:
    """Coefficients, predictions or any smooth functions of θ."""

    values: Array
    jacobian: Jacobian
    covariance: Covariance
    estimable: Array | bool = True  # false for a value that the design does not identify
    known_df: Any = None  # each value's degrees of freedom, where they are known exactly

    @cached_property
    def se(self) -> Array:
        """NaN for a value that rests on a direction whose variance the rows cannot show."""
        covariance, variances = self.covariance, self.jacobian.variances(self.covariance)
        unknown = np.zeros(variances.shape)
        if covariance.non_estimable.size:
            unknown = self.jacobian.quadratic_form(Root(covariance.non_estimable))
        return np.where(self.estimable, np.sqrt(covariance.known(variances, unknown)) * self.jacobian.scale, np.nan)

    @cached_property
    def df(self) -> Any:
        """Unless they are known, a lower bound from how much few rows or clusters decide each value."""
        bound = self.covariance.concentration
        if self.known_df is not None:
            return self.known_df
        if bound is None:
            return self.covariance.df
        crowded, variance = (self.jacobian.quadratic_form(root) for root in bound.roots)
        return bound.df(crowded / np.maximum(variance, 1e-300))

    def reach(self, level: float, multiplier: float | None = None) -> Array:
        """Half the width of each interval. A `multiplier` takes the place of t, as for a simultaneous band."""
        return self.se * (multiplier or critical(level, self.df))

    @property
    def p(self) -> Array:
        """Of each value against 0."""
        return 2 * stdtr(np.minimum(self.df, NORMAL_DF), -np.abs(self.values / self.se))

    def transformed(
        self, function: Callable[[Array], Array], derivative: Callable[[Array], Array], reach: Array
    ) -> Array:
        """Value, se, low and high after an increasing function. The ends are transformed, and so stay in its range."""
        values = self.values
        return np.array(
            [function(values), self.se * derivative(values), function(values - reach), function(values + reach)]
        )
