"""The report: one HTML file with nothing to fetch and nothing to run."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import jinja2

from riskfit.data.files.writing import atomic_path, check_writable
from riskfit.errors import RiskfitError, counted, listing
from riskfit.learners.fitted import Fitted
from riskfit.penalties import Penalty
from riskfit.report import plots, text
from riskfit.terms.nonlinear import Nonlinear

MOST_ROWS_DRAWN = 5_000_000  # the influence and calibration figures hold results for every row, which costs memory
MOST_COEFFICIENTS = 500  # a longer table would swamp the page, and table() has them all
CAPTIONS = {
    "risk": "The training rows flatter any model. The figure for new data is the one to quote.",
    "coefficients": "An interval that crosses 0 leaves the direction of that effect open.",
    "effects": "Numbers are held at their medians, and factors at their commonest level.",
    "path": "The lowest score chose the model, so it is a little too good. The risk above allows for that.",
    "regret": "Approximation error is a lower bound: it counts only what the reference model could find.",
    "learning_curve": "Beyond today's rows this is a forecast, which assumes that new rows resemble these.",
    "calibration": "Points on the dashed line mean that predictions can be taken at face value.",
    "influence": "Check the named rows for mistakes: the model fits them far better with them than without.",
}


def _certainty(fit: Any, state: Fitted) -> str:
    table = fit.table()
    slopes = table[table.index.get_level_values(-1) != "Intercept"]
    kept = ""
    if state.coefficients.selected:
        kept = f"The penalty kept {(slopes['estimate'] != 0).sum():,} of {counted(len(slopes), 'coefficient')}. "
    if table["low"].isna().all():
        return f"{kept}These rows give no interval for any coefficient."
    if not len(slopes):
        return (
            f"The intercept is {text.figure(table['estimate'].iloc[0])}, "
            f"with a 95% interval of {text.between(table['low'].iloc[0], table['high'].iloc[0])}."
        )
    clear = slopes.index[slopes["low"] * slopes["high"] > 0]
    names = f": {listing(map(text.name_of, clear), most=5)}" if len(clear) else ""
    verb = "has" if len(clear) == 1 else "have"
    return (
        f"{kept}{len(clear):,} of {counted(len(slopes), 'coefficient')} {verb} a 95% interval that excludes 0{names}."
    )


def _performance(fit: Any, state: Fitted) -> str:
    risk = fit.risk()
    constant = state.optional("constant")
    answer = (
        f"Expect a mean {fit.loss.title} of {text.figure(risk.value)} on a new {state.new} (95% interval "
        f"{text.between(risk.low, risk.high)}), "
        f"against {text.figure(state.summary('train'))} on the training rows."
    )
    return answer if constant is None else f"{answer} A constant prediction would score {text.figure(constant)}."


def _size(fit: Any, state: Fitted) -> str:
    spent = f"It spends {fit.effective_df:.1f} degrees of freedom on {counted(fit.n, 'row')}."
    if state.path is None:
        return (
            f"This model's size was given, not chosen. {spent} To choose one, tune a penalty or use select or compare."
        )
    if fit.choice:
        chosen = ", ".join(f"{name} = {value}" for name, value in fit.choice.items())
    elif fit.strength:
        chosen = f"a strength of {text.figure(fit.strength)}"
    else:
        chosen = "each term's smoothness"
    return f"Of {counted(len(state.path), 'candidate')}, leaving rows out chose {chosen}. {spent}"


def _image(figure: Any) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of glyphs that the font lacks
        figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _penalty_call(penalty: Penalty) -> str:
    arguments = []
    size = penalty.radius or penalty.strength
    if size is not None:
        arguments.append(repr(size))
    if penalty.name == "elastic_net":
        arguments.append(f"l1_ratio={penalty.l1_ratio}")
    for name, default in {"standardize": True, "free": (), "rule": "min"}.items():
        value = getattr(penalty, name)
        if value != default:
            arguments.append(f"{name}={value!r}")
    return f"rf.{penalty.name}({', '.join(arguments)})"


def _call(state: Fitted) -> str:
    """Python that gives this fit."""
    recipe = state.winner
    model = recipe.model
    if not state.loss.predicts:
        return "rf.minimize(your_function, data, start)"
    if model is None:
        arguments = ["X", "y"]
    elif isinstance(model, Nonlinear):
        arguments = [f"rf.nonlinear({model.formula!r}, {_keywords(model.start)})", "data"]
    else:
        arguments = [repr(model), "data"]

    settings = {name: value for name, value in recipe.loss.settings().items() if isinstance(value, float)}
    if settings:
        arguments.append(f"loss=rf.{recipe.loss.name}({_keywords(settings)})")
    else:
        arguments.append(f"loss={recipe.loss.describe()!r}")
    if recipe.penalty is not None:
        arguments.append(f"penalty={_penalty_call(recipe.penalty)}")

    # A role that was given as an array has no column's name, so it is shown as a variable.
    roles = {role: role if name == f"({role})" else repr(name) for role, name in state.roles.items()}
    if "cluster2" in roles:
        second = roles.pop("cluster2")
        roles["cluster"] = f"[{roles['cluster']}, {second}]"
    arguments += [f"{role}={value}" for role, value in roles.items()]
    for name, value, default in (
        ("missing", recipe.request.missing, "drop"),
        ("intercept", recipe.intercept, True),
        ("lag", recipe.lag, None),
        ("seed", recipe.seed, 0),
    ):
        if value != default:
            arguments.append(f"{name}={value!r}")

    call = f"rf.fit({', '.join(arguments)})"
    if state.choice is not None:
        call += f"\n# the winner of rf.select among {len(state.candidates):,} candidates"
    return call


def _figures(fit: Any, state: Fitted, regret: Any) -> dict[str, Any]:
    """Each figure that this fit can give. `regret` is None if there is no reference model to draw it against."""
    figures = {}
    for kind in CAPTIONS:
        if kind in ("influence", "calibration") and state.n_rows > MOST_ROWS_DRAWN:
            continue
        with suppress(RiskfitError):
            if kind != "regret":
                figures[kind] = plots.PLOTS[kind](fit, state)
            elif regret is not None:
                figures[kind] = plots.regret(fit, state, regret)
    return figures


def write(fit: Any, state: Fitted, path: str | os.PathLike[str], command: str | None) -> None:
    check_writable(path)
    regret = fit.regret()
    try:
        advice = regret.advice
    except RiskfitError:  # no richer model could be fitted
        advice = None
    figures = _figures(fit, state, regret if advice else None)
    reference = None
    if advice:
        reference = regret.reference
    else:
        gain = text.figure(regret.estimation.value, 2)
        advice = f"Unlimited data would lower the risk by about {gain}. No richer model was tried."
    header, *coefficients = text.coefficient_rows(state, 0.95, everything=True)[0]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("riskfit.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        model=state.design.description,
        fitted=" ".join(text.what_was_fitted(state)),
        answers=[
            ("How sure are we?", _certainty(fit, state)),
            ("How well will it do on new data?", _performance(fit, state)),
            ("Which model size?", _size(fit, state)),
            ("More data, or a richer model?", advice),
        ],
        figures=[(kind.replace("_", " "), _image(figure), CAPTIONS[kind]) for kind, figure in figures.items()],
        header=header,
        coefficients=coefficients[:MOST_COEFFICIENTS],
        more=max(0, len(coefficients) - MOST_COEFFICIENTS),
        diagnostics=state.diagnostics,
        intervals=text.about_intervals(state),
        method=state,
        reference=reference,
        command=command or f"import riskfit as rf\n{_call(state)}",
        version=version("riskfit"),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
