"""A fit's figures."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from riskfit.errors import RiskfitError, choice
from riskfit.inference.effects import effect_grids, mid_range
from riskfit.learners.fitted import Fitted
from riskfit.report import text
from riskfit.report.canvas import BLUE, COLOURS, GREEN, GREY, ORANGE, intervals, label, literal, panels

# More than these would crowd a figure.
MOST_COEFFICIENTS = 40
MOST_EFFECTS = 8
MOST_POINTS = 3000  # evenly spaced rows in the influence figure
MOST_INFLUENTIAL = 200  # rows that are drawn as well, so that thinning does not hide the ones that matter
MOST_LEVEL_CHARACTERS = 28  # of a factor's levels together, before their labels are slanted to fit

# More calibration groups show more of the curve's shape, but each has a wider interval.
ROWS_PER_GROUP = 20
FEWEST_GROUPS = 3
MOST_GROUPS = 10


def _risk_name(state: Fitted) -> str:
    return f"mean {state.loss.title}"


def coefficients(fit: Any, state: Fitted) -> Figure:
    table = fit.table().dropna(subset="estimate")
    slopes = table[(table.index.get_level_values(-1) != "Intercept") & (table["estimate"] != 0)]
    if len(slopes):
        table = slopes
    shown = table.head(MOST_COEFFICIENTS)
    colours = [BLUE if clear else GREY for clear in shown["low"] * shown["high"] > 0]
    figure, (axes,) = panels(height=1.4 + 0.28 * len(shown))
    intervals(axes, [*map(text.name_of, shown.index)], shown["estimate"], shown["low"], shown["high"], colours)
    axes.secondary_yaxis("right").set_yticks(range(len(shown)), [text.figure(value, 3) for value in shown["estimate"]])
    axes.axvline(0, color=GREY, linewidth=1)
    title = "Coefficients, with 95% intervals"
    if len(shown) < len(table):
        title += f" (the first {len(shown)} of {len(table):,})"
    figure.suptitle(title, fontsize=11)
    axes.set_xlabel(f"{'shrunken ' if state.penalty else ''}estimate, in each column's own units (blue if clear of 0)")
    return figure


def _effect_scale(fit: Any, state: Fitted) -> str:
    design = state.design
    outcome = literal(design.outcome_name, 30)
    if design.classes is None:
        return outcome
    if state.coefficients.classes:
        return "probability"
    scale = "probability" if fit.loss.predicts_mean else "score"
    return f"{outcome} = {literal(design.classes[-1], 20)}, {scale}"


def effects(fit: Any, state: Fitted) -> Figure:
    design = state.design
    held = "at their medians"
    values = state.available("typical")
    if values is None:
        held = "mid-range"
        values = mid_range(design)
    grids = list(islice(effect_grids(design, values), MOST_EFFECTS))
    if not grids:
        raise RiskfitError("The model has no input whose effect could be drawn.")
    figure, panel = panels(len(grids), across=2, height=3.1)
    for axes, (name, grid) in zip(panel, grids, strict=True):
        axes.sharey(panel[0])
        predicted = fit.predict(grid, "band", unseen="average", offset=0.0 if "offset" in state.roles else None)
        classes = state.coefficients.classes[: len(COLOURS)]
        x = grid[name]
        if name in design.dates and name in design.numeric:
            x = pd.to_datetime(x, unit="D")
        for at, (own, colour) in enumerate(zip(classes or [None], cycle(COLOURS))):
            curve = predicted if own is None else predicted.xs(own, axis="columns", level="class")
            legend = f" {literal(own)}" if own is not None and axes is panel[0] else None
            if name in design.numeric:
                axes.plot(x, curve["estimate"], color=colour, label=legend)
                axes.fill_between(x, curve["low"], curve["high"], color=colour, alpha=0.18, linewidth=0)
            else:
                places = np.arange(len(x)) + 0.1 * at
                axes.vlines(places, curve["low"], curve["high"], color=colour, linewidth=2)
                axes.plot(places, curve["estimate"], "o", color=colour, label=legend)
                slanted = {"rotation": 40, "ha": "right"} if sum(map(len, x)) > MOST_LEVEL_CHARACTERS else {}
                axes.set_xticks(range(len(x)), [literal(level, 16) for level in x], **slanted)
                axes.margins(x=0.2)
        if name in design.dates:
            axes.tick_params(axis="x", rotation=30)
        label(axes, "", literal(name))
    figure.supylabel(_effect_scale(fit, state), fontsize=10)
    figure.suptitle(f"Each input's effect, others {held} (95% simultaneous bands)", fontsize=11)
    return figure


def _interval_rows(axes: Any, rows: list[tuple[str, float, float, float, str]]) -> None:
    names, values, lows, highs, colours = map(list, zip(*rows, strict=True))
    intervals(axes, names, values, lows, highs, colours)


def risk(fit: Any, state: Fitted) -> Figure:
    new = fit.risk()
    constant = state.optional("constant")
    rows = [
        ("training rows", state.summary("train"), np.nan, np.nan, GREY),
        ("new data", new.value, new.low, new.high, BLUE),
    ]
    if constant is not None:
        rows.append(("constant prediction", constant, np.nan, np.nan, ORANGE))
    figure, (axes,) = panels(height=2.3)
    _interval_rows(axes, rows)
    for at, row in enumerate(rows):
        axes.annotate(text.figure(row[1]), (row[1], at), (0, 7), textcoords="offset points", ha="center", fontsize=9)
    axes.margins(x=0.1)
    axes.set_ylim(len(rows) - 0.5, -0.7)
    label(axes, "Risk, with a 95% interval for new data", f"{_risk_name(state)} (lower is better)")
    return figure


def path(fit: Any, state: Fitted) -> Figure:
    if state.path is None:
        raise RiskfitError("Only a tuned fit has a path. Leave the penalty's strength out, or use rf.select.")
    points = state.path.dropna(subset="loo")
    searched = state.choice is not None
    figure, (axes,) = panels()
    names = list(state.choice or ())
    if not searched:
        key = "strength"
    elif len(names) == 1 and points[names[0]].dtype.kind in "if":
        key = names[0]
    else:
        key = "df"
    if key == "df":
        style = "o"
    elif searched:
        style = "o-"
    else:
        style = "-"
    points = points.sort_values(key)
    axes.plot(points[key], points["train"], style, color=GREY, markersize=4, label="training")
    axes.plot(
        points[key], points["loo"], style, color=BLUE, markersize=4, label="leave-out score (flatters the winner)"
    )
    if key != "df":
        axes.fill_between(
            points[key], points["loo"] - points["se"], points["loo"] + points["se"], color=BLUE, alpha=0.15, linewidth=0
        )
    if searched:
        chosen = points[key][points["chosen"]].iloc[0]
    elif fit.strength:
        chosen = fit.strength
    else:
        chosen = list(fit.smoothing.values())[-1]
    axes.axvline(chosen, color=ORANGE, linestyle="--", label="chosen")
    # Cut off extreme scores, which would flatten the curve near its minimum.
    low = points["train"].min()
    simplest = points["loo"].iloc[0 if searched else -1]
    ceiling = max(simplest, points["loo"].median(), points["loo"].min() + 2 * points["se"].min())
    if points["loo"].max() > ceiling + (ceiling - low):
        axes.set_ylim(low - 0.05 * (ceiling - low), ceiling + 0.5 * (ceiling - low))
    axes.set_xscale("linear" if searched else "log")
    label(
        axes,
        "The candidates' scores",
        {"df": "effective degrees of freedom", "strength": "penalty strength"}.get(key, literal(key)),
        _risk_name(state),
        below=True,
    )
    return figure


def regret(fit: Any, state: Fitted, parts: Any = None) -> Figure:
    parts = parts or fit.regret()
    estimation = parts.estimation
    approximation = parts.approximation
    rows = [
        ("more data\n(estimation error)", estimation.value, estimation.low, estimation.high, BLUE),
        ("a richer model\n(approximation error)", approximation.value, approximation.low, approximation.value, ORANGE),
    ]
    if parts.shrinkage > 0:
        rows.append(("a lighter penalty\n(shrinkage)", parts.shrinkage, np.nan, np.nan, GREEN))
    figure, (axes,) = panels(height=1.3 + 0.6 * len(rows))
    _interval_rows(axes, rows)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    if approximation.low > 0:
        words = f"at least {text.figure(approximation.low, 2)}; there may be more"
    else:
        words = "none detected; there may be some"
    axes.annotate(words, (0.02, 1), (0, 8), axes.get_yaxis_transform(), "offset points", fontsize=9)
    axes.axvline(0, color=GREY, linewidth=1)
    label(
        axes,
        f"What could be gained, from a risk of {text.figure(parts.risk.value)}",
        f"reduction in {_risk_name(state)}",
    )
    return figure


def learning_curve(fit: Any, state: Fitted) -> Figure:
    curve = fit.learning_curve()
    curve = curve[np.isfinite(curve["high"])]
    figure, (axes,) = panels()
    axes.fill_between(
        curve["n"], curve["low"], curve["high"], color=BLUE, alpha=0.15, linewidth=0, label="95% interval"
    )
    axes.plot(curve["n"], curve["risk"], "o-", color=BLUE, markersize=4, label="expected risk")
    axes.axhline(fit.regret().best_in_class.value, color=GREY, linestyle="--", label="best this model can reach")
    axes.plot(fit.n, fit.risk().value, "o", color=ORANGE, label="today")
    axes.set_xscale("log")
    axes.set_xticks(curve["n"], [f"{n:,}" for n in curve["n"]])
    axes.xaxis.set_minor_formatter(NullFormatter())
    label(axes, "Risk on new data, by the size of the training set", "rows", _risk_name(state), below=True)
    return figure


def calibration(fit: Any, state: Fitted) -> Figure:
    curve = fit.calibration(int(np.clip(fit.n // ROWS_PER_GROUP, FEWEST_GROUPS, MOST_GROUPS)))
    figure, (axes,) = panels(height=4.2)
    ends = [curve["predicted"].min(), curve["predicted"].max()]
    axes.plot(ends, ends, "--", color=GREY, label="perfect")
    axes.vlines(curve["predicted"], curve["low"], curve["high"], color=BLUE)
    axes.plot(curve["predicted"], curve["observed"], "o", color=BLUE, label="groups of rows, with 95% intervals")
    label(axes, "Calibration of held-out predictions", "mean prediction", "mean outcome")
    return figure


def influence(fit: Any, state: Fitted) -> Figure:
    rows = fit.rows().dropna(subset="loo_loss")
    rise = (rows["loo_loss"] - rows["loss"]).to_numpy()
    order = np.argsort(-rise)
    evenly_spaced = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).astype(int)
    shown = np.union1d(order[:MOST_INFLUENTIAL], evenly_spaced)
    figure, (axes,) = panels()
    axes.scatter(rows["leverage"].iloc[shown], rise[shown], s=14, color=BLUE, alpha=0.5, linewidths=0)
    for rank, at in enumerate(order[:4]):
        axes.annotate(
            literal(rows.index[at], 16),
            (rows["leverage"].iloc[at], rise[at]),
            (4, 2) if rank % 2 else (4, -9),
            textcoords="offset points",
            fontsize=9,
        )
    axes.margins(0.08)
    label(
        axes,
        "Rows that the fit leans on, the top four named",
        "leverage",
        f"rise in loss when the {state.new} is left out",
    )
    return figure


def comparison(table: pd.DataFrame, level: float) -> Figure:
    figure, (axes,) = panels(height=1.6 + 0.4 * len(table))
    colours = table["verdict"].map({"best": GREEN, "worse": ORANGE, "cannot tell": GREY}).tolist()
    intervals(axes, list(table.index), table["difference"], table["low"], table["high"], colours)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.secondary_yaxis("right").set_yticks(range(len(table)), list(table["verdict"]))
    figure.suptitle(f"Extra risk over the best model, with {100 * level:g}% intervals", fontsize=11)
    return figure


PLOTS: dict[str, Callable[[Any, Fitted], Figure]] = {
    draw.__name__: draw for draw in (coefficients, effects, risk, path, regret, learning_curve, calibration, influence)
}


def plot(fit: Any, state: Fitted, kind: str) -> Figure:
    return PLOTS[choice("kind of plot", kind, PLOTS)](fit, state)
