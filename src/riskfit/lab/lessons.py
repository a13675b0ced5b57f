"""One simulation, table and figure for each idea of the theory.

A lesson's docstring is printed as its moral, and its first line in the list of lessons.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from riskfit import api, penalties
from riskfit.errors import choice
from riskfit.lab import worlds
from riskfit.lab.studies import Study, study
from riskfit.losses.base import normal_density
from riskfit.report import text
from riskfit.report.canvas import BLUE, COLOURS, GREEN, GREY, ORANGE, label, panels
from riskfit.runtime import quiet

HISTOGRAM_QUANTILES = (0.002, 0.998)  # the range that is drawn, so that a few extreme runs do not squeeze the rest
MOST_LOGISTIC_REPS = 300  # logistic fits cannot be batched, so this trades Monte Carlo error for time


@dataclass(frozen=True, repr=False)
class Lesson:
    """What `lesson` returns. Printing it gives the moral and the table, and a notebook shows the figure.

    Attributes
    ----------
    moral : str
        The idea, in a few sentences.
    table : pandas.DataFrame
        The simulated quantities, with Monte Carlo errors.
    figure : matplotlib.figure.Figure
        The idea, drawn.

    Examples
    --------
    >>> from riskfit import lab
    >>> lab.lesson("df", reps=2).table.columns.tolist()
    ['covariance', 'mc_error', 'leverages']
    """

    moral: str
    table: pd.DataFrame
    figure: Figure

    def __repr__(self) -> str:
        return "\n".join([*text.wrapped([self.moral], 100), "", *text.frame(self.table)])

    def _repr_png_(self) -> bytes:
        return self.figure._repr_png_()  # type: ignore[attr-defined]


Taught = tuple[pd.DataFrame, Figure]


def _means(columns: dict[str, Any]) -> pd.DataFrame:
    rows = {name: (np.mean(values), np.std(values) / np.sqrt(np.size(values))) for name, values in columns.items()}
    return pd.DataFrame(rows, ["mean", "mc_error"]).T.rename_axis("quantity")


def _swept(found: Study, names: list[str]) -> pd.DataFrame:
    summary = found.summary()
    columns = {}
    for name in names:
        columns[name] = summary[name, "mean"]
        columns[f"{name} ±"] = summary[name, "mc_error"]
    return pd.DataFrame(columns)


def _histogram(axes: Any, values: Any, colour: str, name: str, *, mean: bool = True) -> None:
    axes.hist(
        values,
        50,
        range=tuple(np.quantile(values, HISTOGRAM_QUANTILES)),
        density=True,
        color=colour,
        alpha=0.45,
        label=name,
    )
    if mean:
        axes.axvline(np.mean(values), color=colour, linestyle="--")


def toy(noise: str, seed: int, n: int = 20, reps: int = 20_000) -> Taught:
    """Estimating a mean: why the training risk is too low.

    At a fixed parameter the training risk is unbiased. The minimiser seeks out the place where it is low, so there it
    is σ²/n too small while the true risk is σ²/n above the best.
    """
    world = worlds.toy(noise=noise)
    runs = study(world, "y ~ 1", n, reps, seed).runs
    figure, (curves, deviations, laws) = panels(3)
    theta = np.linspace(6, 8, 101)
    rng = np.random.default_rng(seed)
    true = 1 + (theta - 7) ** 2
    for at in range(12):
        own = np.square(world.sample(n, rng)["y"].to_numpy()[:, None] - theta).mean(axis=0)
        for axes, values in ((curves, own), (deviations, own - true)):
            axes.plot(theta, values, color=BLUE, alpha=0.35, linewidth=1, label=None if at else "one sample")
            axes.plot(
                theta[own.argmin()],
                values[own.argmin()],
                "o",
                color=ORANGE,
                markersize=4,
                label=None if at else "its minimiser",
            )
    curves.plot(theta, true, color="black", label="true risk")
    deviations.axhline(0, color="black")
    _histogram(laws, runs["lln"], GREY, "at the best θ")
    _histogram(laws, -runs["generalization"], ORANGE, "at the minimiser")
    label(curves, "Training and true risk", "θ", "risk")
    label(deviations, "Their difference, a random function", "θ", "training − true")
    label(laws, "Its distribution", "training − true")
    quantities = {
        "training risk": runs["train"],
        "true risk": runs["true"],
        "optimism": runs["generalization"],
        "leave-one-out": runs["loo"],
        "deviation at the best θ": runs["lln"],
    }
    return _means(quantities), figure


def sandwich(noise: str, seed: int, n: int = 100, reps: int = 5000) -> Taught:
    """Gaussian fluctuations: the sandwich gets their width right.

    With unequal noise the slope is still close to normal, but its variance is k⁻¹jk⁻¹/n, and not the classical one.
    """
    world = worlds.linear(1, sd=lambda frame: np.sqrt(0.2 + 0.8 * np.square(frame["x1"])), noise=noise)
    slopes = study(world, "y ~ x1", n, reps, seed).runs["x1"]
    large = api.fit("y ~ x1", world.sample(200_000, np.random.default_rng(seed)))
    widths = {
        name: large.table(kind)["se"]["x1"] * np.sqrt(large.n / n)
        for name, kind in (("sandwich", "HC0"), ("classical", "model"))
    }
    figure, (axes,) = panels()
    _histogram(axes, slopes, GREY, "estimates", mean=False)
    grid = np.linspace(slopes.min(), slopes.max(), 200)
    for (name, width), colour in zip(widths.items(), COLOURS, strict=False):
        axes.plot(grid, normal_density((grid - 1) / width) / width, color=colour, label=name)
    label(axes, f"A slope over {reps:,} samples of {n} rows", "estimate", "density")
    rows = {"simulated": (slopes.std(), slopes.std() / np.sqrt(2 * reps))}
    for name, width in widths.items():
        rows[name] = (width, np.nan)
    return pd.DataFrame(rows, ["sd", "mc_error"]).T.rename_axis("source"), figure


def rates(noise: str, seed: int, n: int = 25, reps: int = 1000) -> Taught:
    """Two rates: coefficients err as 1/√n, and the risk as 1/n.

    The risk is flat at its minimum, so an error in the coefficients costs only its square.
    """
    found = study(worlds.linear(3, noise=noise), "y ~ .", [n * 2**at for at in range(6)], reps, seed)
    table = _swept(found, ["estimation"]).assign(**{"sd of a slope": found.runs.groupby("n")["x1"].std()})
    figure, (axes,) = panels()
    axes.loglog(table.index, table["sd of a slope"], "o", color=BLUE, label="sd of a slope")
    axes.loglog(table.index, table.index**-0.5, color=BLUE, linewidth=1, label="1/√n")
    axes.loglog(table.index, table["estimation"], "o", color=ORANGE, label="estimation error")
    axes.loglog(table.index, 4 / table.index, color=ORANGE, linewidth=1, label="p/n")
    axes.set_xticks(table.index, [*map(str, table.index)])
    axes.minorticks_off()
    label(axes, "Errors against the number of rows", "n")
    return table, figure


def criteria(noise: str, seed: int, n: int = 200, reps: int = 2000) -> Taught:
    """Cp and AIC are special cases of the trace formula.

    Counting coefficients gives the optimism only for a right model with equal noise. tr(jk⁻¹)/n needs neither.
    """
    unequal = worlds.linear(2, sd=lambda frame: np.abs(frame["x1"]), noise=noise)
    cases = {
        "equal noise (Cp)": worlds.linear(2, noise=noise),
        "unequal noise (Cp)": unequal,
        "logistic (AIC)": worlds.classification(2),
    }
    rows = {}
    for name, world in cases.items():
        if world.loss == "squared":
            runs = study(world, "y ~ .", n, reps, seed).runs
            counted = 6 * runs["train"].mean() / (n - 3)  # Cp's 2pσ²/n, with p = 3
        else:
            runs = study(world, "y ~ .", n, min(reps, MOST_LOGISTIC_REPS), seed).runs
            counted = 3 / n  # AIC's p/n
        # The best fit's own deviation has mean 0, so taking it away leaves the mean and removes most of the noise.
        optimism = runs["generalization"] + runs["lln"]
        rows[name] = (optimism.mean(), optimism.sem(), (runs["trace"] - runs["train"]).mean(), counted)
    table = pd.DataFrame(rows, ["true optimism", "mc_error", "trace", "by counting"]).T.rename_axis("case")
    figure, (axes,) = panels()
    for at, (name, colour) in enumerate([("true optimism", GREY), ("trace", BLUE), ("by counting", ORANGE)]):
        axes.bar(np.arange(3) + 0.27 * (at - 1), table[name], 0.25, color=colour, label=name)
    axes.set_xticks(range(3), table.index)
    label(axes, "Optimism, and two estimates of it")
    return table, figure


def df(noise: str, seed: int, n: int = 40, reps: int = 300) -> Taught:
    """Degrees of freedom are a covariance.

    Σ Cov(y, fitted y)/σ² says how far the fit follows its own noise. For ridge it equals the sum of the leverages.
    """
    rng = np.random.default_rng(seed)
    rows = {}
    X = rng.standard_normal((n, max(2, n // 4)))
    errors = worlds.NOISES[choice("noise law", noise, worlds.NOISES)](rng, reps * n).reshape(reps, n)
    for strength in (0.01, 0.3, 1.0, 3.0, 10.0, 100.0):
        fits = [api.fit(X, X[:, 0] + own, penalty=penalties.ridge(strength)) for own in errors]
        fitted = np.array([fit.coef.iloc[0] + X @ fit.coef.to_numpy()[1:] for fit in fits])
        products = np.vecdot(errors, fitted - fitted.mean(axis=0))
        rows[strength] = (products.mean(), products.std() / np.sqrt(reps), fits[0].effective_df)
    table = pd.DataFrame(rows, ["covariance", "mc_error", "leverages"]).T.rename_axis("strength")
    figure, (axes,) = panels()
    axes.semilogx(table.index, table["leverages"], color=BLUE, label="sum of leverages")
    axes.errorbar(
        table.index, table["covariance"], 2 * table["mc_error"], fmt="o", color=ORANGE, label="simulated covariance"
    )
    label(axes, "Degrees of freedom of a ridge fit", "strength")
    return table, figure


def _trade_off(axes: Any, table: pd.DataFrame, title: str, x: str) -> None:
    for name, colour in (("approximation", ORANGE), ("estimation", BLUE), ("regret", "black")):
        axes.plot(table.index, table[name], "o-", color=colour, markersize=3, label=name)
    label(axes, title, x, "risk above the best possible")


def degree(noise: str, seed: int, n: int = 100, reps: int = 2000) -> Taught:
    """The trade-off over a polynomial's degree.

    A larger class can only lower approximation error, and it raises estimation error. Their sum has a minimum.
    """
    found = study(
        worlds.regression(noise=noise), "y ~ poly(x, {degree})", n, reps, seed, grid={"degree": range(min(10, n // 4))}
    )
    table = _swept(found, ["approximation", "estimation", "regret"])
    figure, (axes,) = panels()
    _trade_off(axes, table, f"Polynomials fitted to {n} rows of a sine", "degree")
    axes.set(yscale="log", ylim=(table["estimation"].min() / 3, None))
    return table, figure


def radius(noise: str, seed: int, n: int = 40, reps: int = 20) -> Taught:
    """The same trade-off over the radius of an L1 or an L2 ball.

    The number of columns stays the same. A bound on their size is enough to make a class smaller.
    """
    figure, axes = panels(2)
    world = worlds.linear(15, noise=noise)
    balls = [("L1", penalties.l1_ball, 4.5), ("L2", penalties.l2_ball, 1.6)]
    tables = []
    for own, (name, make, largest) in zip(axes, balls, strict=True):
        radii = np.linspace(largest / 8, largest, 8).round(2)
        found = study(world, "y ~ .", n, reps, seed, penalty=make(1), grid={"radius": radii}, population=20_000)
        tables.append(_swept(found, ["approximation", "estimation", "regret"]))
        _trade_off(own, tables[-1], f"{name} ball, 15 columns and {n} rows", "radius")
    return pd.concat(tables, keys=["L1", "L2"], names=["ball"]).reset_index("radius"), figure


def deviation(noise: str, seed: int, n: int = 20, reps: int = 20_000) -> Taught:
    """The largest deviation grows with the class.

    Twice the largest gap between training and true risk bounds the estimation error. The bound keeps growing with the
    radius, while the error itself levels off.
    """
    runs = study(worlds.toy(noise=noise), "y ~ 1", n, reps, seed).runs
    miss = (runs["Intercept"] - 7).abs()
    rows = {}
    for size in (0.05, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0):  # the deviation is linear in θ, so it is largest at an end
        largest = runs["lln"].abs() + 2 * size * miss
        error = np.minimum(miss, size) ** 2
        rows[size] = (largest.mean(), largest.sem(), error.mean(), error.sem())
    table = pd.DataFrame(rows, ["largest deviation", "its error", "estimation", "estimation ±"]).T.rename_axis("radius")
    figure, (axes,) = panels()
    axes.plot(
        table.index, table["largest deviation"], "o-", color=ORANGE, label="largest |training − true| in the class"
    )
    axes.plot(table.index, table["estimation"], "o-", color=BLUE, label="estimation error")
    label(axes, "A mean that may lie within a radius of the truth", "radius")
    return table, figure


def decomposition(noise: str, seed: int, n: int = 50, reps: int = 10_000) -> Taught:
    """Estimation error in three terms.

    It is the generalization gap, plus a term that is never positive because the fit minimises the training risk, plus
    the best fit's own sampling error, which averages to 0.
    """
    runs = study(worlds.regression(noise=noise), "y ~ poly(x, 3)", n, reps, seed).runs
    figure, (terms, total) = panels(2)
    for name, colour in (("generalization", ORANGE), ("lln", GREY), ("negative", GREEN)):
        _histogram(terms, runs[name], colour, name)
    _histogram(total, runs["estimation"], BLUE, "estimation")
    label(terms, "The three terms", "risk")
    label(total, "Their sum, never negative", "risk")
    return _means({name: runs[name] for name in ("generalization", "negative", "lln", "estimation")}), figure


# The ideas that `lesson` can run, by name.
LESSONS: dict[str, Callable[..., Taught]] = {
    teach.__name__: teach for teach in (toy, sandwich, rates, criteria, df, degree, radius, deviation, decomposition)
}


@quiet
def lesson(idea: str, *, n: int | None = None, reps: int | None = None, noise: str = "normal", seed: int = 0) -> Lesson:
    """Simulate one idea of the theory, in a world where the truth is known.

    Parameters
    ----------
    idea : str
        A key of `LESSONS`: "toy", "sandwich", "rates", "criteria", "df", "degree", "radius", "deviation" or
        "decomposition".
    n : int, optional
        The rows in each sample (for "rates", in the smallest). By default, the lesson's own choice.
    reps : int, optional
        The number of samples. By default, the lesson's own choice.
    noise : str, default "normal"
        The noise's law: "normal", "uniform", "laplace", "t5", "exponential" or "lognormal".
    seed : int, default 0
        The seed of the samples.

    Returns
    -------
    Lesson
        The moral, a table and a figure.

    Examples
    --------
    >>> from riskfit import lab
    >>> taught = lab.lesson("df", n=20, reps=2)
    >>> taught.moral.partition(".")[0]
    'Degrees of freedom are a covariance'
    """
    teach = LESSONS[choice("idea", idea, LESSONS)]
    sizes = {}
    if n is not None:
        sizes["n"] = n
    if reps is not None:
        sizes["reps"] = reps
    table, figure = teach(noise, seed, **sizes)
    moral = " ".join((teach.__doc__ or "").split())
    return Lesson(moral, table, figure)
