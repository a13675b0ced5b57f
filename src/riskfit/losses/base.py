"""A loss sees only (y, η). It gives its value, two derivatives in η, and its domain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from riskfit.linalg import Array


class Link(NamedTuple):
    """How η becomes a prediction on the outcome's scale."""

    name: str
    mean: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    of: Callable[[Any], Array]


def normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)


IDENTITY = Link("identity", np.asarray, np.ones_like, np.asarray)
LOG = Link("log", np.exp, np.exp, np.log)
LOGIT = Link("logit", special.expit, lambda eta: special.expit(eta) * special.expit(-eta), special.logit)
PROBIT = Link("probit", special.ndtr, normal_density, special.ndtri)

# Distances from the outcome at which a loss's shape is examined, whatever the outcome's units.
OFFSETS = np.concatenate([-np.geomspace(1e8, 1e-8, 400), np.geomspace(1e-8, 1e8, 400)])
# A negative curvature below this share of the curvature near the outcome is rounding.
ROUNDED_CURVATURE = 1e-9
# A convex loss that has not begun to rise at this many times the outcome's size is taken never to.
FAR_BEYOND = 1e12


class Likelihood(NamedTuple):
    log: float
    per_loss: float  # the negative log-likelihood is this multiple of the loss, plus a constant
    extra: int = 0  # estimated parameters that are not coefficients


@dataclass(frozen=True)
class Loss(ABC):
    """Subclass this, and give `value` and `expand`. The fields of a subclass are its settings.

    The defaults claim nothing that could be false: declare `floor`, `predicts_mean` and `link` where they are known.
    """

    name: ClassVar[str]
    title: ClassVar[str]  # what the risk is the mean of
    outcome: ClassVar[str] = "number"
    link: ClassVar[Link] = IDENTITY
    domain: ClassVar[str] = "any number"
    quadratic: ClassVar[bool] = False
    predicts: ClassVar[bool] = True  # false if η is the parameters themselves
    predicts_mean: ClassVar[bool] = False  # true if the link turns the best η into the outcome's mean
    coercive: ClassVar[bool] = False  # true if it grows without end both ways in η, so that a minimum always exists
    floor: ClassVar[float] = -np.inf  # no value is lower

    @abstractmethod
    def value(self, y: Array, eta: Array) -> Array: ...

    @abstractmethod
    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The value, and its first and second derivatives in η."""

    @property
    def convex(self) -> bool:
        """Unless a subclass says, this is read from the curvature over a wide range of η."""
        return self._never_curves_down

    @cached_property
    def _never_curves_down(self) -> bool:
        outcomes = np.array([0.5, 1.0, 2.0] if self.outcome == "number" else [0.0, 1.0])
        outcomes = outcomes[~self.outside(outcomes)]
        y, offsets = np.repeat(outcomes, len(OFFSETS)), np.tile(OFFSETS, len(outcomes))
        with np.errstate(all="ignore"):
            curvature = np.broadcast_to(self.expand(y, y + offsets)[2], y.shape)
        near = np.abs(curvature[np.isfinite(curvature) & (np.abs(offsets) < 1)]).max(initial=0.0)
        return not (curvature[np.isfinite(curvature)] < -ROUNDED_CURVATURE * near).any()

    @property
    def is_symmetric(self) -> bool:
        """Whether η holds contrasts with a first class, which penalties must treat like any other."""
        return False

    def outside(self, y: Array) -> Array:
        """Which outcomes are outside the domain, which is an interval."""
        return np.zeros(len(y), bool)

    def pearson(self, y: Array, eta: Array) -> Array | None:
        """Each row's share of the dispersion in the classical covariance; None if there is no variance function."""
        return None

    def log_constant(self, y: Array) -> Array:
        """The part of each row's log-likelihood that does not depend on the fit."""
        return np.zeros(len(y))

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood | None:
        """From the summed loss and `log_constant`; None if this loss is no likelihood."""
        return None

    @property
    def limits(self) -> Array | None:
        """For each column of `evidence`, what to add to η so that the outcome gets no probability at all."""
        return None

    def at_limit(self, eta: Array, limit: Array | None) -> Array:
        """η with separated rows sent to their limit, however far the other way it was."""
        return eta if limit is None else np.where(eta * limit < 0, limit, eta + limit)

    def evidence(self, y: Array) -> Array:
        """For an outcome or a prediction, how much it holds of each outcome that a level can lack."""
        return y[:, None]

    def from_evidence(self, evidence: Array) -> Array:
        return evidence[:, 0]

    def margins(self, y: Array, moves: Array, limit: Array | None) -> Array:
        """For a convex loss: linear functions of a move in η (rows × outputs), as rows × any number.

        A row's loss never rises along the move, however far, if none of its margins is negative.
        """
        if self.limits is None:
            far = FAR_BEYOND * (1 + np.abs(y))
            may_fall, may_rise = self.expand(y, -far)[1] >= 0, self.expand(y, far)[1] <= 0
        else:
            lacking = self.evidence(y) == 0
            may_fall, may_rise = lacking[:, self.limits < 0].any(axis=1), lacking[:, self.limits > 0].any(axis=1)
        margins = np.column_stack([moves[:, 0] * ~may_fall, -moves[:, 0] * ~may_rise])
        return margins if limit is None else margins * (limit == 0)[:, None]

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        shown = [f"{key}={value:.4g}" for key, value in self.settings().items() if isinstance(value, float)]
        return self.name + (f"({', '.join(shown)})" if shown else "")


@dataclass(frozen=True)
class Discrepancy(Loss):
    """A loss that is convex and never negative, as all the built-in ones are."""

    floor = 0.0

    @property
    def convex(self) -> bool:
        return True


@dataclass(frozen=True)
class LikelihoodLoss(Loss):
    """A negative log-likelihood up to a constant, with no dispersion to estimate."""

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood | None:
        return Likelihood(constant - total, 1.0)
