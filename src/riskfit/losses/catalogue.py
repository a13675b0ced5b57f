"""The losses, by name and by their settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from riskfit.errors import RiskfitError, number
from riskfit.expressions.settings import call_from_text
from riskfit.losses import classification as classification  # importing a loss registers it
from riskfit.losses.base import REGISTERED, Loss
from riskfit.losses.checks import check_declared
from riskfit.losses.deviances import Gamma, Poisson, Tweedie
from riskfit.losses.huber import Huber
from riskfit.losses.kinked import Newsvendor, Quantile
from riskfit.losses.negative_binomial import NegativeBinomial
from riskfit.losses.regression import Expectile
from riskfit.losses.traced import Traced
from riskfit.losses.written import Written, WrittenKinked
from riskfit.subclasses import is_ours


def quantile(tau: float) -> Loss:
    """The pinball loss, whose best prediction is a quantile.

    Parameters
    ----------
    tau : float
        The quantile, strictly between 0 and 1. At 0.5 the loss is half the absolute error.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    References
    ----------
    Koenker and Bassett (1978). Regression quantiles. Econometrica 46.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> rf.fit("y ~ 1", data, loss=rf.quantile(0.75)).coef.round(2).to_dict()
    {'Intercept': 7.0}
    """
    return Quantile(number("The quantile", tau, 0, 1))


def newsvendor(under: float, over: float) -> Loss:
    """The cost of predicting too little or too much. The best prediction is the under / (under + over) quantile.

    Parameters
    ----------
    under : float
        The positive cost of each unit by which the prediction falls short.
    over : float
        The positive cost of each unit too many.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> rf.fit("y ~ 1", data, loss=rf.newsvendor(under=3, over=1)).coef.round(2).to_dict()
    {'Intercept': 7.0}
    """
    return Newsvendor(number("under", under, 0), number("over", over, 0))


def expectile(tau: float) -> Loss:
    """Squared error, weighted by tau above the prediction and by 1 − tau below it.

    Parameters
    ----------
    tau : float
        Strictly between 0 and 1. At 0.5 the best prediction is the mean.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    References
    ----------
    Newey and Powell (1987). Asymmetric least squares estimation and testing. Econometrica 55.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> rf.fit("y ~ 1", data, loss=rf.expectile(0.75)).coef.round(2).to_dict()
    {'Intercept': 9.09}
    """
    return Expectile(number("The expectile", tau, 0, 1))


def huber(k: float = 1.345, *, threshold: float | None = None) -> Loss:
    """Huber's loss: r² / 2 for a residual r within a threshold, and linear beyond it.

    Parameters
    ----------
    k : float, default 1.345
        The threshold in robust standard deviations, which are learnt with the fit. The default is 95% efficient under
        normal noise.
    threshold : float, optional
        A fixed threshold in the outcome's units. By default it comes from `k`.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    References
    ----------
    Huber (1964). Robust estimation of a location parameter. Annals of Mathematical Statistics 35.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> rf.fit("y ~ 1", data, loss=rf.huber(threshold=3)).coef.round(2).to_dict()
    {'Intercept': 4.2}
    """
    return Huber(number("k", k, 0), None if threshold is None else number("threshold", threshold, 0))


def tweedie(power: float = 1.5) -> Loss:
    """Half the Tweedie deviance, with a log link, for a variance proportional to mean ** power.

    Parameters
    ----------
    power : float, default 1.5
        From 1 (Poisson) to 2 (gamma). In between, the outcome is an amount that may be exactly 0.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    References
    ----------
    Jørgensen (1987). Exponential dispersion models. Journal of the Royal Statistical Society B 49.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> fit = rf.fit("y ~ 1", data, loss=rf.tweedie(1.5))
    >>> round(fit.derive("exp(Intercept)").value, 2)
    6.0
    """
    power = number("The Tweedie power", power, 1, 2, closed=True)
    if power == 1:
        return Poisson()
    if power == 2:
        return Gamma()
    return Tweedie(power)


def negative_binomial(theta: float | None = None) -> Loss:
    """Half the negative binomial deviance, with a log link, for counts with variance mean + mean² / theta.

    Parameters
    ----------
    theta : float, optional
        Positive, and smaller for more overdispersion. By default it is estimated by maximum likelihood, and `fit.loss`
        shows it.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> fit = rf.fit("y ~ 1", data, loss=rf.negative_binomial(theta=2))
    >>> round(fit.derive("exp(Intercept)").value, 2)
    6.0
    """
    return NegativeBinomial(None if theta is None else number("theta", theta, 0))


def loss(expression: str) -> Loss:
    """Your own loss, written as an expression.

    Parameters
    ----------
    expression : str
        One row's loss, in terms of the outcome `y` and the linear predictor `eta`. It may use a formula's functions,
        and is never run as code.

    Returns
    -------
    Loss
        For `loss=` in `rf.fit`.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"y": [0, 1, 2, 3, 4, 5, 7, 9, 23]}
    >>> rf.fit("y ~ 1", data, loss=rf.loss("logcosh(y - eta)")).coef.round(2).to_dict()
    {'Intercept': 4.02}
    """
    written = Written(expression)
    _ = written.tree  # parse it now, so that a mistake is reported here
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
        if not is_ours(type(given)):
            check_declared(given)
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
