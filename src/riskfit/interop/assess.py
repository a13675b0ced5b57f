"""A `Fit` for a model that another library has fitted."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskfit import api
from riskfit.errors import Diagnostic, RiskfitError, listing
from riskfit.interop.readers import Foreign, from_glum, from_sklearn, from_statsmodels
from riskfit.result.fit import Fit
from riskfit.runtime import quiet
from riskfit.solvers.objective import Ask

# How far above its minimum, in units of the log-likelihood per row, a solver's tolerance may leave the objective.
TOLERANCE = 1e-4


@quiet
def assess(estimator: Any, X: Any = None, y: Any = None, **options: Any) -> Fit:
    """Read a fitted scikit-learn, statsmodels or glum linear model, and check that it is the optimum for this data.

    A statsmodels result holds its own data. The options are those of `fit`: give the weights or offset that the
    model was fitted with, and any cluster or time.
    """
    notes: list[Diagnostic] = []
    estimator, steps = _unwrapped(estimator, notes)
    library = type(estimator).__module__.partition(".")[0]
    if library == "statsmodels" and hasattr(estimator, "params"):
        foreign, held = from_statsmodels(estimator)
        X, y, foreign = _statsmodels_data(estimator.model, X, y, foreign)
        options = held | options
    elif library in ("sklearn", "glum"):
        if X is None or y is None:
            raise RiskfitError("assess needs the X and y that the model was fitted on.")
        weights = options.get("weights", options.get("counts"))
        foreign = (
            from_glum(estimator)
            if library == "glum"
            else from_sklearn(estimator, len(y) if weights is None else np.sum(weights))
        )
        X = _transformed(steps, X)
        if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):  # these libraries sort the classes
            y = y.astype(object)
    else:
        raise RiskfitError(
            f"assess reads fitted scikit-learn, statsmodels and glum models, not {type(estimator).__name__}."
        )
    if foreign.tuned:
        notes.append(_TUNED)
    fit = api.fit(X, y, loss=foreign.loss, penalty=foreign.penalty, intercept=foreign.intercept, **options)
    state = fit._state
    state = replace(state, diagnostics=(*notes, *state.diagnostics))
    state = replace(state, coefficients=_adopted(fit, foreign))
    if steps:
        return Fit(replace(state, transform=partial(_transformed, steps), is_pipeline=True))
    by_formula = library == "statsmodels" and hasattr(estimator.model, "formula")
    return Fit(replace(state, transform=partial(_by_its_formula, estimator, list(X))) if by_formula else state)


def _by_its_formula(result: Any, names: list[str], new: Any) -> Any:
    if not isinstance(new, pd.DataFrame) or set(names) <= set(new):
        return new
    design, index = result._transform_predict_exog(new)
    return pd.DataFrame(design, index, result.model.exog_names[: design.shape[1]])


_TUNED = Diagnostic(
    "tuned",
    "The model's settings were tuned on these rows, and the risk here takes them as given, so it is too hopeful. "
    "rf.fit with a penalty and no strength gives the risk of the whole search.",
)


def _unwrapped(estimator: Any, notes: list[Diagnostic]) -> tuple[Any, list[Any]]:
    """The last estimator of a search or a pipeline, and the steps before it."""
    steps: list[Any] = []
    while hasattr(estimator, "best_estimator_") or hasattr(estimator, "steps"):
        if hasattr(estimator, "best_estimator_"):
            estimator, notes[:] = estimator.best_estimator_, [*notes, _TUNED]
            continue
        steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
        estimator = estimator.steps[-1][1]
    parts = [part for step in steps for part in (step, *step.get_params().values()) if hasattr(part, "transform")]
    if leaky := dict.fromkeys(type(part).__name__ for part in parts if _saw_outcome(part)):
        message = (
            f"{listing(leaky)} saw the outcome before the model did. Leaving a row out does not undo that, "
            "so the risk is too hopeful."
        )
        notes.append(Diagnostic("leakage", f"{message} Cross-validate the whole pipeline instead."))
    return estimator, steps


def _saw_outcome(step: Any) -> bool:
    """Steps from outside scikit-learn are not trusted to say."""
    from sklearn.utils import get_tags

    home = type(step).__module__
    selects = home.startswith("sklearn.feature_selection") and type(step).__name__ != "VarianceThreshold"
    return not home.startswith("sklearn.") or selects or get_tags(step).target_tags.required


def _transformed(steps: list[Any], X: Any) -> Any:
    names, index = (list(X.columns), X.index) if isinstance(X, pd.DataFrame) else (None, None)
    for step in steps:
        X = step.transform(X)
        names = (
            list(step.get_feature_names_out(names))
            if names is not None and hasattr(step, "get_feature_names_out")
            else None
        )
    usable = steps and names is not None and isinstance(X, np.ndarray) and len(set(names)) == X.shape[1]
    return pd.DataFrame(X, index, names) if usable else X


def _statsmodels_data(model: Any, X: Any, y: Any, foreign: Foreign) -> tuple[Any, Any, Foreign]:
    """Its design has the constant among its columns. riskfit keeps that first and apart."""
    if X is not None and len(X) < len(model.exog):
        raise RiskfitError(
            f"The model was fitted on {len(model.exog):,} rows, but X has {len(X):,}. Leave X and y out: "
            "the model holds its own."
        )
    design = pd.DataFrame(model.exog, getattr(model.data, "row_labels", None), model.exog_names[: model.exog.shape[1]])
    constant = np.flatnonzero((model.exog == 1).all(axis=0))[:1]
    order = np.concatenate([constant, np.delete(np.arange(design.shape[1]), constant)])
    coefficients = foreign.coefficients.reshape(-1, len(order))[:, order].ravel()
    return (
        design.iloc[:, order[len(constant) :]],
        model.endog,
        foreign._replace(coefficients=coefficients, intercept=bool(len(constant))),
    )


def _adopted(fit: Fit, foreign: Foreign) -> Any:
    """The fit's estimator with the other library's coefficients, once they are shown to be as good as the optimum."""
    state = fit._state
    assert state.attached is not None
    solution, estimator = state.attached.regression.solution, state.coefficients
    if len(foreign.coefficients) != len(estimator.values):
        raise RiskfitError(
            f"The model has {len(foreign.coefficients):,} coefficients, but X gives {len(estimator.values):,}. "
            "Pass the numeric columns that it was fitted on."
        )
    objective = solution.problem.in_columns
    theirs, ours = (
        objective.value(objective.sums(Ask(beta)), beta)
        for beta in (foreign.coefficients, np.nan_to_num(estimator.values))
    )
    gap = (theirs - ours) / solution.n
    scale = max(solution.sums.dispersion, 1e-12 * solution.sums.squared_eta / solution.n)
    if not gap <= scale * max(TOLERANCE, 0.05 / solution.n):
        raise RiskfitError(
            "The model's coefficients do not minimise its own objective on this data: "
            f"it is {gap:.3g} above the minimum. "
            "Check that X, y, weights and offset are those of the fit, "
            "and that its solver converged (raise max_iter, or scale the columns)."
        )
    if (
        solution.separation is not None
        or len(estimator.aside)
        or (estimator.coordinates.size < estimator.coordinates.width and not estimator.selected)
    ):
        return estimator  # the optimum is not one point, and riskfit's conventions choose among them
    theta = np.linalg.lstsq(
        estimator.coordinates.coefficients(np.eye(len(estimator.theta))), foreign.coefficients, rcond=1e-300
    )[0]
    exact = np.allclose(
        estimator.coordinates.coefficients(theta),
        foreign.coefficients,
        1e-9,
        1e-12 * np.abs(foreign.coefficients).max(),
    )
    return replace(estimator, theta=theta) if exact else estimator
