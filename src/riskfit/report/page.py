"""The report: one HTML file with nothing to fetch and nothing to run."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jinja2

from riskfit.data.files.writing import atomic_path, check_writable
from riskfit.errors import RiskfitError, counted, listing
from riskfit.learners.fitted import Fitted
from riskfit.report import plots, text
from riskfit.terms.nonlinear import Nonlinear

MOST_ROWS_DRAWN = 5_000_000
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


def _or_none(compute: Callable[[], Any]) -> Any:
    """A part that this fit cannot give is left out of the page."""
    try:
        return compute()
    except RiskfitError:
        return None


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
    return (
        f"{kept}{len(clear):,} of {counted(len(slopes), 'coefficient')} {'has' if len(clear) == 1 else 'have'} a "
        f"95% interval that excludes 0{names}."
    )


def _performance(fit: Any, state: Fitted) -> str:
    risk, constant, new = fit.risk(), state.optional("constant"), state.new
    answer = (
        f"Expect a mean {fit.loss.title} of {text.figure(risk.value)} on a new {new} (95% interval "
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
    chosen = ", ".join(f"{name} = {value}" for name, value in (fit.choice or {}).items())
    chosen = chosen or (f"a strength of {text.figure(fit.strength)}" if fit.strength else "each term's smoothness")
    return f"Of {counted(len(state.path), 'candidate')}, leaving rows out chose {chosen}. {spent}"


def _image(figure: Any) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of glyphs that the font lacks
        figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _call(state: Fitted) -> str:
    """Python that gives this fit."""
    recipe = state.winner
    model, penalty = recipe.model, recipe.penalty
    if not state.loss.predicts:
        return "rf.minimize(your_function, data, start)"
    first = "X, y" if model is None else f"{model!r}, data"
    if isinstance(model, Nonlinear):
        first = (
            f"rf.nonlinear({model.formula!r}, "
            f"{', '.join(f'{name}={value!r}' for name, value in model.start.items())}), data"
        )
    settings = {name: value for name, value in recipe.loss.settings().items() if isinstance(value, float)}
    loss = (
        repr(recipe.loss.describe())
        if not settings
        else f"rf.{recipe.loss.name}({', '.join(f'{name}={value!r}' for name, value in settings.items())})"
    )
    options = [f"loss={loss}"]
    if penalty is not None:
        size = penalty.radius or penalty.strength
        parts = [repr(size)] * (size is not None) + [f"l1_ratio={penalty.l1_ratio}"] * (penalty.name == "elastic_net")
        usual = {"standardize": True, "free": (), "rule": "min"}
        parts += [
            f"{name}={getattr(penalty, name)!r}" for name, value in usual.items() if getattr(penalty, name) != value
        ]
        options.append(f"penalty=rf.{penalty.name}({', '.join(parts)})")
    roles = {role: role if name == f"({role})" else repr(name) for role, name in state.roles.items()}
    if "cluster2" in roles:
        roles["cluster"] = f"[{roles['cluster']}, {roles.pop('cluster2')}]"
    others = {
        "missing": (recipe.request.missing, "drop"),
        "intercept": (recipe.intercept, True),
        "lag": (recipe.lag, None),
        "seed": (recipe.seed, 0),
    }
    options += [f"{role}={value}" for role, value in roles.items()] + [
        f"{name}={value!r}" for name, (value, usual) in others.items() if value != usual
    ]
    return (
        f"rf.fit({first}, {', '.join(options)})"
        + f"\n# the winner of rf.select among {len(state.candidates):,} candidates" * (state.choice is not None)
    )


def write(fit: Any, state: Fitted, path: str | os.PathLike[str], command: str | None) -> None:
    check_writable(path)
    regret = fit.regret()
    advice = _or_none(lambda: regret.advice)
    drawings: dict[str, Any] = plots.PLOTS | {"regret": lambda fit, state: advice and plots.regret(fit, state, regret)}
    kinds = [kind for kind in CAPTIONS if kind not in ("influence", "calibration") or state.n_rows <= MOST_ROWS_DRAWN]
    figures = {kind: figure for kind in kinds if (figure := _or_none(lambda kind=kind: drawings[kind](fit, state)))}  # type: ignore[misc]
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
            (
                "More data, or a richer model?",
                advice
                or (
                    f"Unlimited data would lower the risk by about {text.figure(regret.estimation.value, 2)}. "
                    "No richer model was tried."
                ),
            ),
        ],
        figures=[(kind.replace("_", " "), _image(figure), CAPTIONS[kind]) for kind, figure in figures.items()],
        header=header,
        coefficients=coefficients[:500],
        more=max(0, len(coefficients) - 500),
        diagnostics=state.diagnostics,
        intervals=text.about_intervals(state),
        method=state,
        reference=advice and regret.reference,
        command=command or f"import riskfit as rf\n{_call(state)}",
        version=version("riskfit"),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
