"""A loss sees only (y, η). It gives its value, two derivatives in η, and its domain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from riskfit.linalg import Array


class Link(NamedTuple):
    """How η becomes a prediction on the outcome's scale."""

    name: str
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    of: Callable[[Any], Array]


def normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)


IDENTITY = Link("identity", np.asarray, np.ones_like, np.asarray)
LOG = Link("log", np.exp, np.exp, np.log)
LOGIT = Link("logit", special.expit, lambda eta: special.expit(eta) * special.expit(-eta), special.logit)
PROBIT = Link("probit", special.ndtr, normal_density, special.ndtri)


class Likelihood(NamedTuple):
    log: float
    per_loss: float  # the negative log-likelihood is this multiple of the loss, plus a constant
    extra: int = 0  # estimated parameters that are not coefficients


@dataclass(frozen=True)
class Loss(ABC):
    """Subclass this, and give `value` and `expand`. The fields of a subclass are its settings."""

    name: ClassVar[str]
    title: ClassVar[str]  # what the risk is the mean of
    outcome: ClassVar[str] = "number"
    link: ClassVar[Link] = IDENTITY
    domain: ClassVar[str] = "any number"
    quadratic: ClassVar[bool] = False
    predicts: ClassVar[bool] = True  # false if η is the parameters themselves
    predicts_mean: ClassVar[bool] = True
    floor: ClassVar[float] = 0.0

    @abstractmethod
    def value(self, y: Array, eta: Array) -> Array: ...

    @abstractmethod
    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The value, and its first and second derivatives in η."""

    @property
    def convex(self) -> bool:
        return True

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

    def evidence(self, y: Array) -> Array:
        """For an outcome or a prediction, how much it holds of each outcome that a level can lack."""
        return y[:, None]

    def from_evidence(self, evidence: Array) -> Array:
        return evidence[:, 0]

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        shown = [f"{key}={value:.4g}" for key, value in self.settings().items() if isinstance(value, float)]
        return self.name + (f"({', '.join(shown)})" if shown else "")


@dataclass(frozen=True)
class LikelihoodLoss(Loss):
    """A negative log-likelihood up to a constant, with no dispersion to estimate."""

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood | None:
        return Likelihood(constant - total, 1.0)
