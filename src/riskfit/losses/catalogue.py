"""The losses, by name and by their settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from riskfit.errors import RiskfitError, number
from riskfit.expressions.settings import call_from_text
from riskfit.losses import classification as classification  # importing a loss registers it
from riskfit.losses.base import REGISTERED, Loss
from riskfit.losses.deviances import Gamma, Poisson, Tweedie
from riskfit.losses.huber import Huber
from riskfit.losses.kinked import Newsvendor, Quantile
from riskfit.losses.negative_binomial import NegativeBinomial
from riskfit.losses.regression import Expectile
from riskfit.losses.traced import Traced
from riskfit.losses.written import Written, WrittenKinked


def quantile(tau: float) -> Loss:
    """Pinball loss, whose best prediction is the tau quantile."""
    return Quantile(number("The quantile", tau, 0, 1))


def newsvendor(under: float, over: float) -> Loss:
    """A cost of `under` for each unit that the prediction falls short, and of `over` for each unit too many."""
    return Newsvendor(number("under", under, 0), number("over", over, 0))


def expectile(tau: float) -> Loss:
    """Squared error, weighted by tau above the prediction and by 1 − tau below it."""
    return Expectile(number("The expectile", tau, 0, 1))


def huber(k: float = 1.345, *, threshold: float | None = None) -> Loss:
    """r²/2 within k robust standard deviations (or within `threshold`, in the units of y), and linear beyond."""
    return Huber(number("k", k, 0), None if threshold is None else number("threshold", threshold, 0))


def tweedie(power: float = 1.5) -> Loss:
    """Half the deviance of a variance proportional to mean ** power, for a power from 1 to 2."""
    power = number("The Tweedie power", power, 1, 2, closed=True)
    return Poisson() if power == 1 else Gamma() if power == 2 else Tweedie(power)


def negative_binomial(theta: float | None = None) -> Loss:
    """Half the deviance of counts with variance mean + mean² / theta. By default theta is estimated."""
    return NegativeBinomial(None if theta is None else number("theta", theta, 0))


def loss(expression: str) -> Loss:
    """Your own loss, as an expression in y and eta."""
    written = Written(expression)
    _ = written.tree
    return written


# A loss that is not listed here is made by calling its class.
_MAKERS: dict[str, Callable[..., Loss]] = {
    make.__name__: make for make in (quantile, newsvendor, expectile, huber, tweedie, negative_binomial)
}
_NOT_BY_NAME = (Written.name, WrittenKinked.name, Traced.name)
_OTHER_NAMES = {"binomial": "logistic", "logit": "logistic", "gaussian": "squared", "mse": "squared"}


def as_loss(given: Any) -> Loss:
    """A loss from itself, its name, a call such as "quantile(0.9)", or an expression in y and eta."""
    if isinstance(given, Loss):
        return given
    if not isinstance(given, str):
        raise RiskfitError(
            f'The loss must be a name such as "logistic", or an object such as rf.huber(), not {given!r}.'
        )
    if given.casefold() in _OTHER_NAMES:
        raise RiskfitError(f"Unknown loss {given!r}. Did you mean {_OTHER_NAMES[given.casefold()]!r}?")
    makers = {name: kind for name, kind in REGISTERED.items() if name not in _NOT_BY_NAME} | _MAKERS
    if given.strip().replace("-", "_").isidentifier() or given.partition("(")[0].strip().casefold() in makers:
        return call_from_text("loss", given if "(" in given else given.replace("-", "_"), makers)
    return loss(given)
