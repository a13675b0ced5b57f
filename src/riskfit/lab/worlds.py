"""Worlds: a way to draw samples, and the best prediction there is."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from riskfit.errors import choice, number, whole
from riskfit.linalg import Array
from riskfit.losses.base import Loss

Noise = Callable[[np.random.Generator, int], Array]
Curve = Callable[[Array], Array]
Scale = float | Callable[[dict[str, Array]], ArrayLike]  # the noise's standard deviation, or a function of the inputs

# Each has mean 0 and variance 1.
NOISES: dict[str, Noise] = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "uniform": lambda rng, n: rng.uniform(-np.sqrt(3), np.sqrt(3), n),
    "laplace": lambda rng, n: rng.laplace(0, np.sqrt(0.5), n),
    "t5": lambda rng, n: rng.standard_t(5, n) * np.sqrt(0.6),
    "exponential": lambda rng, n: rng.exponential(1, n) - 1,
    "lognormal": lambda rng, n: (rng.lognormal(0, 1, n) - np.exp(0.5)) / np.sqrt(math.e * (math.e - 1)),
}


@dataclass(frozen=True)
class World:
    """A distribution to draw samples from, with its best prediction.

    Parameters
    ----------
    sample : callable
        `sample(n, rng)` draws a data frame of n rows, with a NumPy generator.
    best : callable
        `best(frame)` is the best prediction for each row (or one for all), on the outcome's scale: a mean, a
        probability or a quantile, as the loss requires.
    loss : str or Loss, default "squared"
        The loss by which models are fitted and scored.
    bayes : float, optional
        The best prediction's risk, if it is known exactly. By default it is simulated.
    independent : bool, default False
        Whether one large draw can be cut into many samples, which is faster. By default each is drawn separately.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from riskfit import lab
    >>> def sample(n, rng):
    ...     x = rng.uniform(0, 2, n)
    ...     return pd.DataFrame({"x": x, "y": np.exp(x) + rng.normal(size=n)})
    >>> world = lab.World(sample, best=lambda frame: np.exp(frame["x"]), bayes=1.0)
    >>> len(lab.study(world, "y ~ x", n=30, reps=10, population=1000).runs)
    10
    """

    sample: Callable[[int, np.random.Generator], pd.DataFrame]
    best: Callable[[pd.DataFrame], ArrayLike]
    loss: str | Loss = "squared"
    bayes: float | None = None
    independent: bool = False


def _noise(noise: str | Noise) -> Noise:
    return noise if callable(noise) else NOISES[choice("noise law", noise, NOISES)]


def _squared_world(
    inputs: Callable[..., dict[str, Array]], best: Callable[[Any], Any], sd: Scale, noise: str | Noise
) -> World:
    draw = _noise(noise)

    def scale(columns: dict[str, Array]) -> Any:
        return sd(columns) if callable(sd) else number("sd", sd, 0)

    def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = inputs(n, rng)
        return pd.DataFrame({**columns, "y": best(columns) + scale(columns) * draw(rng, n)}, copy=False)

    return World(sample, best, bayes=None if callable(sd) or callable(noise) else sd**2, independent=True)


def toy(mean: float = 7.0, sd: float = 1.0, noise: str | Noise = "normal") -> World:
    """A world with no inputs: y = mean + noise.

    Parameters
    ----------
    mean : float, default 7.0
        The outcome's mean.
    sd : float, default 1.0
        The noise's standard deviation.
    noise : str or callable, default "normal"
        The law that `sd` multiplies: "normal", "uniform", "laplace", "t5", "exponential" or "lognormal", each with
        mean 0 and variance 1. Or a function of (rng, n), whose draws must have mean 0.

    Returns
    -------
    World
        With the column `y`, and squared loss.

    Examples
    --------
    >>> from riskfit import lab
    >>> lab.toy(sd=2.0).bayes
    4.0
    """
    return _squared_world(lambda n, rng: {}, lambda frame: mean, sd, noise)


def regression(curve: Curve = lambda x: np.sin(np.pi * x), sd: Scale = 0.5, noise: str | Noise = "normal") -> World:
    """A world with one input: y = curve(x) + noise, with x uniform on (−1, 1).

    Parameters
    ----------
    curve : callable, default sin(πx)
        The mean of y, as a function of an array of x.
    sd : float or callable, default 0.5
        The noise's standard deviation, or a function that gives it from the input columns, looked up by name.
    noise : str or callable, default "normal"
        The law that `sd` multiplies: "normal", "uniform", "laplace", "t5", "exponential" or "lognormal", each with
        mean 0 and variance 1. Or a function of (rng, n), whose draws must have mean 0.

    Returns
    -------
    World
        With the columns `x` and `y`, and squared loss.

    Examples
    --------
    >>> import numpy as np
    >>> from riskfit import lab
    >>> world = lab.regression(np.exp, sd=lambda frame: np.abs(frame["x"]))
    >>> world.sample(3, np.random.default_rng(0)).columns.tolist()
    ['x', 'y']
    """
    return _squared_world(
        lambda n, rng: {"x": rng.uniform(-1, 1, n)}, lambda frame: curve(np.asarray(frame["x"])), sd, noise
    )


def _linear_parts(
    p: int, signal: float, intercept: float
) -> tuple[Callable[..., dict[str, Array]], Callable[[Any], Array]]:
    names = [f"x{at + 1}" for at in range(whole("p", p, 1, 10_000))]
    slopes = 1 / np.arange(1, p + 1)
    slopes *= signal / np.linalg.norm(slopes)

    def inputs(n: int, rng: np.random.Generator) -> dict[str, Array]:
        return dict(zip(names, rng.standard_normal((p, n)), strict=True))

    def eta(frame: Any) -> Array:
        return intercept + slopes @ np.array([frame[name] for name in names])

    return inputs, eta


def linear(p: int = 5, signal: float = 1.0, sd: Scale = 1.0, noise: str | Noise = "normal") -> World:
    """A linear model with independent standard normal inputs, whose slopes fall off as 1, 1/2, 1/3 and so on.

    Parameters
    ----------
    p : int, default 5
        The number of inputs.
    signal : float, default 1.0
        The standard deviation of the linear predictor.
    sd : float or callable, default 1.0
        The noise's standard deviation, or a function that gives it from the input columns, looked up by name.
    noise : str or callable, default "normal"
        The law that `sd` multiplies: "normal", "uniform", "laplace", "t5", "exponential" or "lognormal", each with
        mean 0 and variance 1. Or a function of (rng, n), whose draws must have mean 0.

    Returns
    -------
    World
        With the columns `x1` to `xp` and `y`, and squared loss.

    Examples
    --------
    >>> import numpy as np
    >>> from riskfit import lab
    >>> world = lab.linear(2, noise="t5")
    >>> world.sample(3, np.random.default_rng(0)).columns.tolist()
    ['x1', 'x2', 'y']
    """
    return _squared_world(*_linear_parts(p, signal, 0.0), sd, noise)


def _generalised(loss: str, mean: Curve, draw: Callable[..., Array], p: int, signal: float, intercept: float) -> World:
    inputs, eta = _linear_parts(p, signal, intercept)

    def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = inputs(n, rng)
        return pd.DataFrame({**columns, "y": draw(rng, mean(eta(columns)))})

    return World(sample, lambda frame: mean(eta(frame)), loss, independent=True)


def classification(p: int = 5, signal: float = 1.5, intercept: float = 0.0) -> World:
    """The inputs of `linear`, and a 0/1 outcome from a logistic model.

    Parameters
    ----------
    p : int, default 5
        The number of inputs.
    signal : float, default 1.5
        The standard deviation of the linear predictor.
    intercept : float, default 0.0
        The log odds where every input is 0. The default balances the classes.

    Returns
    -------
    World
        With the columns `x1` to `xp` and `y`, and logistic loss.

    Examples
    --------
    >>> import numpy as np
    >>> from riskfit import lab
    >>> world = lab.classification(2)
    >>> world.sample(3, np.random.default_rng(0)).columns.tolist()
    ['x1', 'x2', 'y']
    """
    return _generalised("logistic", expit, lambda rng, mean: rng.binomial(1, mean), p, signal, intercept)


def counts(p: int = 5, signal: float = 0.5, intercept: float = 1.0) -> World:
    """The inputs of `linear`, and a Poisson count with a log link.

    Parameters
    ----------
    p : int, default 5
        The number of inputs.
    signal : float, default 0.5
        The standard deviation of the linear predictor.
    intercept : float, default 1.0
        The log of the mean count where every input is 0.

    Returns
    -------
    World
        With the columns `x1` to `xp` and `y`, and Poisson loss.

    Examples
    --------
    >>> import numpy as np
    >>> from riskfit import lab
    >>> world = lab.counts(2)
    >>> world.sample(3, np.random.default_rng(0)).columns.tolist()
    ['x1', 'x2', 'y']
    """
    return _generalised("poisson", np.exp, lambda rng, mean: rng.poisson(mean), p, signal, intercept)
