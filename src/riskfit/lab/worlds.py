"""Worlds: a way to draw samples, and the best prediction there is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from riskfit.errors import choice, number, whole
from riskfit.linalg import Array

Noise = Callable[[np.random.Generator, int], Array]
Curve = Callable[[Array], Array]

# Each has mean 0 and variance 1.
NOISES: dict[str, Noise] = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "uniform": lambda rng, n: rng.uniform(-np.sqrt(3), np.sqrt(3), n),
    "laplace": lambda rng, n: rng.laplace(0, np.sqrt(0.5), n),
    "t5": lambda rng, n: rng.standard_t(5, n) * np.sqrt(0.6),
    "exponential": lambda rng, n: rng.exponential(1, n) - 1,
    "lognormal": lambda rng, n: (rng.lognormal(0, 1, n) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
}


@dataclass(frozen=True)
class World:
    """`sample(n, rng)` draws a data frame.

    `best(frame)` is the best prediction for each row, on the outcome's scale.
    """

    sample: Callable[[int, np.random.Generator], pd.DataFrame]
    best: Callable[[pd.DataFrame], Any]
    loss: Any = "squared"
    bayes: float | None = None  # the best prediction's risk, if it is known exactly
    independent: bool = False  # whether one large draw can be cut into many samples, which is faster


def _noise(noise: str | Noise) -> Noise:
    return noise if callable(noise) else NOISES[choice("noise law", noise, NOISES)]


def _squared_world(
    inputs: Callable[..., dict[str, Array]], best: Callable[[Any], Any], sd: Any, noise: str | Noise
) -> World:
    draw = _noise(noise)
    size = sd if callable(sd) else lambda frame: number("sd", sd, 0)

    def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = inputs(n, rng)
        return pd.DataFrame({**columns, "y": best(columns) + size(columns) * draw(rng, n)}, copy=False)

    return World(sample, best, bayes=None if callable(sd) or callable(noise) else sd**2, independent=True)


def toy(mean: float = 7.0, sd: float = 1.0, noise: str | Noise = "normal") -> World:
    """An outcome `y` with no inputs. A noise function takes (rng, n), and must have mean 0."""
    return _squared_world(lambda n, rng: {}, lambda frame: mean, sd, noise)


def regression(curve: Curve = lambda x: np.sin(np.pi * x), sd: Any = 0.5, noise: str | Noise = "normal") -> World:
    """y = curve(x) + noise, with x uniform on (−1, 1). `sd` may be a function of the frame."""
    return _squared_world(
        lambda n, rng: {"x": rng.uniform(-1, 1, n)}, lambda frame: curve(np.asarray(frame["x"])), sd, noise
    )


def _linear_parts(
    p: int, signal: float, intercept: float
) -> tuple[Callable[..., dict[str, Array]], Callable[[Any], Array]]:
    names = [f"x{at + 1}" for at in range(whole("p", p, 1, 10_000))]
    slopes = 1 / np.arange(1, p + 1)
    slopes *= signal / np.linalg.norm(slopes)
    return (
        lambda n, rng: dict(zip(names, rng.standard_normal((p, n)), strict=True)),
        lambda frame: intercept + slopes @ np.array([frame[name] for name in names]),
    )


def linear(p: int = 5, signal: float = 1.0, sd: Any = 1.0, noise: str | Noise = "normal") -> World:
    """Normal inputs x1 to xp, whose slopes fall off as 1, 1/2, 1/3 and together give a signal of this sd."""
    return _squared_world(*_linear_parts(p, signal, 0.0), sd, noise)


def _generalised(loss: str, mean: Curve, draw: Callable[..., Array], p: int, signal: float, intercept: float) -> World:
    inputs, eta = _linear_parts(p, signal, intercept)

    def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = inputs(n, rng)
        return pd.DataFrame({**columns, "y": draw(rng, mean(eta(columns)))})

    return World(sample, lambda frame: mean(eta(frame)), loss, independent=True)


def classification(p: int = 5, signal: float = 1.5, intercept: float = 0.0) -> World:
    """The inputs of `linear`, and a 0/1 outcome from a logistic model."""
    return _generalised("logistic", expit, lambda rng, mean: rng.binomial(1, mean), p, signal, intercept)


def counts(p: int = 5, signal: float = 0.5, intercept: float = 1.0) -> World:
    """The inputs of `linear`, and a Poisson count."""
    return _generalised("poisson", np.exp, lambda rng, mean: rng.poisson(mean), p, signal, intercept)
