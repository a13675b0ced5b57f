"""All that depends on the kind of outcome. A loss sees (y, η), and gives its value and two derivatives in η."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from riskfit.data.blocks import Dataset
from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.losses.fits import Fitted, Sampling, Trial
from riskfit.losses.outcomes import Classes, Outcome
from riskfit.subclasses import as_fields, check_saveable, check_unchanged, is_ours, probed, undeclared


class Link(NamedTuple):
    """How η becomes a prediction on the outcome's scale."""

    name: str
    mean: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    of: Callable[[Any], Array]
    has_units: bool = False  # η is on the outcome's own scale
    multiplies: bool = False  # η is a logarithm, so an offset is an exposure and the mean is above 0


def normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)


IDENTITY = Link("identity", np.asarray, np.ones_like, np.asarray, has_units=True)
LOG = Link("log", np.exp, np.exp, np.log, multiplies=True)
LOGIT = Link("logit", special.expit, lambda eta: special.expit(eta) * special.expit(-eta), special.logit)
PROBIT = Link("probit", special.ndtr, normal_density, special.ndtri)

# Distances from the outcome at which a loss's shape is examined, whatever the outcome's units.
OFFSETS = np.concatenate([-np.geomspace(1e8, 1e-8, 400), np.geomspace(1e-8, 1e8, 400)])
# A negative curvature below this share of the curvature near the outcome is rounding.
ROUNDED_CURVATURE = 1e-9
# A convex loss that has not begun to rise at this many times the outcome's size is taken never to.
FAR_BEYOND = 1e12
LARGEST_LOG = 700  # exp overflows a little beyond this


class Likelihood(NamedTuple):
    log: float
    per_loss: float  # the negative log-likelihood is this multiple of the loss, plus a constant
    extra: int = 0  # estimated parameters that are not coefficients


class RowMetric(NamedTuple):
    """A score that is a mean over the rows."""

    score: Callable[[Array, Array], Array]  # of (y, η)
    ceiling: float = np.inf


class TrustedStep(NamedTuple):
    """Leaving a row out takes one Newton step while these are below their limits. Beyond them the fit is redone."""

    decrement: float  # in log-likelihood
    step: float  # in η, or in noise standard deviations where η has units
    leverage: float


# These kept the risk within 1% of real refits. Without convexity, the quadratic holds over a shorter way.
CONVEX_STEP = TrustedStep(0.5, 1.0, 0.5)
NOT_CONVEX_STEP = TrustedStep(0.05, 1.0, 0.5)
EXACT_FIT = 1e-24  # of the mean squared η: residuals of 12 digits less are rounding

LEAST_OF_MEAN = 1e-3  # another model may predict 0 or less, where a log link has no η

REGISTERED: dict[str, type[Loss]] = {}


@dataclass(frozen=True)
class Loss(ABC):
    """The base of every loss. Subclass it as a frozen dataclass, and give `name`, `title`, `value` and `expand`.

    The fields of a subclass are its settings. One that has a `name` of its own is registered when it is defined, so
    its fits can be saved, pickled, and loaded wherever its class has been imported. The defaults claim nothing that
    could be false: declare `floor`, `predicts_mean` and `link` where they are known. A fit first checks the
    derivatives against finite differences, on some of its rows.

    Attributes
    ----------
    name : str
        What `loss=` and a saved model call it.
    title : str
        What the risk is the mean of, for the printout.
    outcome : Outcome
        How the left of the formula is read: by default, as one number.
    link : Link
        How η becomes a prediction, which must rise with it.
    floor : float
        No value is lower.
    predicts_mean : bool
        Whether the link turns the best η into the outcome's mean.
    coercive : bool
        Whether it grows without end both ways in η, so that a minimum always exists.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import numpy as np
    >>> import riskfit as rf
    >>> @dataclass(frozen=True)
    ... class Quartic(rf.Loss):
    ...     name = "quartic"
    ...     title = "fourth power of the error"
    ...
    ...     def value(self, y, eta):
    ...         return (eta - y) ** 4
    ...
    ...     def expand(self, y, eta):
    ...         return self.value(y, eta), 4 * (eta - y) ** 3, 12 * (eta - y) ** 2
    >>> rf.fit("y ~ 1", {"y": [0, 1, 5, 6]}, loss=Quartic()).coef.round(6).tolist()
    [3.0]
    """

    name: ClassVar[str]
    title: ClassVar[str]
    outcome: ClassVar[Outcome] = Outcome()
    link: ClassVar[Link] = IDENTITY
    floor: ClassVar[float] = -np.inf
    predicts_mean: ClassVar[bool] = False
    coercive: ClassVar[bool] = False
    domain: ClassVar[str] = "any number"  # for the message about an outcome that is `outside`
    quadratic: ClassVar[bool] = False  # (y − η)², so one pass over the rows gives every fit
    predicts: ClassVar[bool] = True  # false if η is the parameters themselves
    smooth: ClassVar[bool] = True  # false if it is `Kinked`, for the interior point method
    streams: ClassVar[bool] = True  # false if a fit needs all the rows at once
    known_dispersion: ClassVar[bool] = False  # true of a likelihood with no scale to estimate
    zero_is_separation: ClassVar[bool] = False  # true if a loss of 0 shows that the classes are separated

    def __init_subclass__(cls) -> None:
        name = vars(cls).get("name")
        if not isinstance(name, str):
            return
        if name in REGISTERED and is_ours(REGISTERED[name]):
            return  # a user's loss of that name works, but cannot be saved
        REGISTERED[name] = cls

    @abstractmethod
    def value(self, y: Array, eta: Array) -> Array:
        """Each row's loss."""

    @abstractmethod
    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The value, and its first and second derivatives in η."""

    @property
    def outputs(self) -> int | None:
        """The columns of η, or None if it is one number for each row."""
        return None

    @property
    def convex(self) -> bool:
        """Unless a subclass says, this is read from the curvature over a wide range of η."""
        return self._never_curves_down

    @cached_property
    def _never_curves_down(self) -> bool:
        outcomes = np.array([0.0, 1.0] if self.outcome.is_class else [0.5, 1.0, 2.0])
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

    def for_outcomes(self, classes: Classes, sample: Callable[[], Array]) -> Loss:
        """With what can be settled before any fit. `sample` reads some of the outcomes."""
        return self

    def start(self, mean: Any) -> Any:
        """The intercept that the solver starts from, given the outcome's mean or a row of the classes' shares."""
        return self.link.of(mean[0, 1] if self.outcome.is_binary else mean)

    def learn(self, trial: Trial[Any]) -> Loss:
        """With any settings that are learnt from trial fits. They are then frozen."""
        return self

    def unlearnt(self) -> Loss:
        """As it was before `learn`. Fits can be compared if these are equal."""
        return self

    @property
    def learnt_noise(self) -> float:
        """Greater if what was learnt says that the outcome is noisier. Fits are compared on the least noisy scale."""
        return 0.0

    def corrected_covariance(self, fit: Fitted, sampling: Sampling) -> Array:
        """The default sandwich, with any variance that this loss hides from it."""
        return sampling.covariance

    def trusted_step(self, convex: bool) -> TrustedStep:
        """For a model that is `convex` or not."""
        return CONVEX_STEP if convex else NOT_CONVEX_STEP

    def one_step_fails(self, fit: Fitted) -> bool:
        """Whether one step is far off for most rows."""
        return False

    def fits_exactly(self, fit: Fitted, train: float) -> bool:
        """Whether this training risk is 0, but for rounding."""
        return bool(self.floor == 0 and train <= EXACT_FIT * fit.sums.squared_eta / fit.n)

    def row_metrics(self) -> dict[str, RowMetric]:
        """The scores that suit this loss and are means over the rows."""
        mean = self.link.mean
        squared = RowMetric(lambda y, eta: np.square(y - mean(eta)))
        absolute = RowMetric(lambda y, eta: np.abs(y - mean(eta)))
        if not self.outcome.is_class and self.outcome.function is None:
            return {"mse": squared, "mae": absolute}
        if not self.outcome.is_binary:
            return {}
        gives_probabilities = self.predicts_mean or not self.link.has_units
        cut = self.link.of(0.5) if gives_probabilities else 0.0
        metrics = {"error": RowMetric(lambda y, eta: ((eta > cut) != y) * 1.0, 1.0)}
        if gives_probabilities:
            brier = squared._replace(ceiling=1.0)
            metrics |= {"brier": brier, "mse": brier, "mae": absolute._replace(ceiling=1.0)}
        return metrics

    def eta_of(self, prediction: Array, mean_outcome: float) -> Array:
        """η for another model's predictions of the outcome, or its classes if this loss gives no probabilities."""
        if self.link.multiplies:
            prediction = np.maximum(prediction, LEAST_OF_MEAN * mean_outcome)
        return self.link.of(prediction)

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

    @property
    def can_separate(self) -> bool:
        """Whether a level that lacks some outcome has no finite estimate."""
        return self.limits is not None

    def event_size(self, data: Dataset) -> float:
        """What one event adds to the outcome. A separated level is given half of it."""
        return 1.0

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
            may_fall = self.expand(y, -far)[1] >= 0
            may_rise = self.expand(y, far)[1] <= 0
        else:
            lacking = self.evidence(y) == 0
            may_fall = lacking[:, self.limits < 0].any(axis=1)
            may_rise = lacking[:, self.limits > 0].any(axis=1)
        margins = np.column_stack([moves[:, 0] * ~may_fall, -moves[:, 0] * ~may_rise])
        return margins if limit is None else margins * (limit == 0)[:, None]

    def settings(self) -> dict[str, Any]:
        """The fields, as they are saved; and any other attributes, since they too tell one loss from another."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | undeclared(self)

    def to_json(self) -> dict[str, Any]:
        """As plain data."""
        registered = REGISTERED.get(self.name)
        if registered is None or registered.__qualname__ != type(self).__qualname__:
            raise RiskfitError(f"{type(self).__name__} needs a `name` of its own before its fit can be saved.")
        saved: dict[str, Any] = {"name": self.name, "settings": self.settings()}
        if not is_ours(type(self)):
            check_saveable(self, saved["settings"])
            saved["probes"] = self._probed()
        return saved

    def _probed(self) -> list[Array]:
        """Its values and predictions at fixed places, which show whether the class has changed."""

        def answer(probe: float) -> Array:
            y = np.array([0.0, 1.0, 1.0 if self.outcome.is_class else abs(probe)])
            eta = np.full(3 if self.outputs is None else (3, self.outputs), probe)
            return np.append(self.value(y, eta), self.link.mean(eta))

        return probed(answer)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Loss:
        """The inverse of `to_json`. Only a class that is already imported is used."""
        if saved["name"] not in REGISTERED:
            raise RiskfitError(f"it has the loss {saved['name']!r}. Import that loss's class first")
        loss = REGISTERED[saved["name"]](**as_fields(saved["settings"]))
        if not is_ours(type(loss)):
            check_unchanged(loss, loss._probed(), saved["probes"])
        return loss

    def describe(self) -> str:
        """Its name and settings, for the printout."""
        shown = [f"{key}={value:.4g}" for key, value in self.settings().items() if isinstance(value, float)]
        return self.name + (f"({', '.join(shown)})" if shown else "")


@dataclass(frozen=True)
class Discrepancy(Loss):
    """A convex loss that is 0 for a perfect fit. One that `predicts_mean` is half a deviance, or is `quadratic`."""

    floor = 0.0

    @property
    def convex(self) -> bool:
        return True

    def row_metrics(self) -> dict[str, RowMetric]:
        if not self.predicts_mean:
            return super().row_metrics()
        factor = 1 if self.quadratic else 2
        return {"deviance": RowMetric(lambda y, eta: factor * self.value(y, eta))} | super().row_metrics()


@dataclass(frozen=True)
class LikelihoodLoss(Loss):
    """A negative log-likelihood up to a constant, with no dispersion to estimate."""

    known_dispersion = True

    def pearson(self, y: Array, eta: Array) -> Array:
        """The squared score over its variance, which is the curvature at an outcome equal to its mean."""
        return np.square(self.expand(y, eta)[1]) / np.maximum(self.expand(self.link.mean(eta), eta)[2], 1e-300)

    def likelihood(self, total: float, constant: float, n: float) -> Likelihood | None:
        return Likelihood(constant - total, 1.0)
