"""A `Fit` for a model that another library has fitted."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskfit import api
from riskfit.errors import Diagnostic, RiskfitError, listing
from riskfit.inference.coefficients import Coefficients
from riskfit.interop.readers import Foreign, from_glum, from_sklearn, from_statsmodels
from riskfit.result.fit import Fit
from riskfit.runtime import quiet
from riskfit.solvers.objective import Ask
from riskfit.typing import Clusters, Column, Estimator, Predictors, StatsmodelsResult

# How far above its minimum, in units of the log-likelihood per row, a solver's tolerance may leave the objective.
TOLERANCE = 1e-4
# The same in the total log-likelihood, which is the wider allowance for few rows. One standard error costs 0.5.
TOTAL_TOLERANCE = 0.05
# An exact fit has no dispersion to measure the gap by, so this share of the mean squared η stands in.
LEAST_DISPERSION = 1e-12
# Coefficients are adopted only if a trip through the working coordinates changes them by no more than rounding:
# by these shares of each one, and of the largest.
ROUND_TRIP_RELATIVE = 1e-9
ROUND_TRIP_ABSOLUTE = 1e-12


@quiet
def assess(
    estimator: Estimator | StatsmodelsResult,
    X: Predictors | None = None,
    y: ArrayLike | None = None,
    *,
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    seed: int = 0,
) -> Fit:
    """Read a fitted scikit-learn, statsmodels or glum linear model as a `Fit`.

    The model is fitted again, to check that its coefficients minimise its own objective on this data.

    Parameters
    ----------
    estimator : fitted estimator or statsmodels result
        It may be the last step of a pipeline, or the best estimator of a search.
    X : array or data frame, optional
        The predictors that it was fitted on. A statsmodels result holds its own, so leave this out.
    y : array, optional
        The outcome that it was fitted on. Likewise.
    weights, counts, offset : array, optional
        Those that it was fitted with. By default there are none, or those that a statsmodels result holds.
    cluster, time, lag, missing, seed
        As in `fit`, with the same defaults.

    Returns
    -------
    Fit
        It keeps the model's coefficients where the optimum is unique. A diagnostic says if the risk is too hopeful,
        because the model was tuned or an earlier step saw the outcome.

    Raises
    ------
    RiskfitError
        If the model is of a kind that cannot be read, or is not at the optimum for this data.

    Examples
    --------
    >>> import riskfit as rf
    >>> from sklearn.linear_model import LinearRegression
    >>> X = [[1], [2], [3], [4], [5], [6], [7], [8]]
    >>> y = [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]
    >>> round(rf.assess(LinearRegression().fit(X, y), X, y).risk().value, 3)
    0.095
    """
    keywords = {"weights": weights, "counts": counts, "offset": offset, "cluster": cluster, "time": time}
    roles: dict[str, Any] = {role: values for role, values in keywords.items() if values is not None}
    notes: list[Diagnostic] = []
    model, steps = _unwrapped(estimator, notes)
    library = type(model).__module__.partition(".")[0]
    if library == "statsmodels" and hasattr(model, "params"):
        foreign, held = from_statsmodels(model)
        predictors, outcome, foreign = _statsmodels_data(model.model, X, foreign)
        roles = held | roles
    elif library in ("sklearn", "glum"):
        if X is None or y is None:
            raise RiskfitError("assess needs the X and y that the model was fitted on.")
        foreign = from_glum(model) if library == "glum" else from_sklearn(model, _total_weight(y, roles))
        predictors = _transformed(steps, X)
        outcome = y
        if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):  # these libraries sort the classes
            outcome = cast(pd.Series, y).astype(object)
    else:
        raise RiskfitError(
            f"assess reads fitted scikit-learn, statsmodels and glum models, not {type(model).__name__}."
        )
    if foreign.tuned:
        notes.append(_TUNED)
    fit = api.fit(
        predictors,
        outcome,
        loss=foreign.loss,
        penalty=foreign.penalty,
        intercept=foreign.intercept,
        lag=lag,
        missing=missing,
        seed=seed,
        **roles,
    )
    state = fit._state
    state = replace(state, diagnostics=(*notes, *state.diagnostics))
    state = replace(state, coefficients=_adopted(fit, foreign))
    if steps:
        return Fit(replace(state, transform=partial(_transformed, steps), is_pipeline=True))
    if library == "statsmodels" and hasattr(model.model, "formula"):
        return Fit(replace(state, transform=partial(_by_its_formula, model, list(predictors))))
    return Fit(state)


def _total_weight(y: Any, roles: dict[str, Any]) -> float:
    weights = roles.get("weights", roles.get("counts"))
    return len(y) if weights is None else np.sum(weights)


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
            estimator = estimator.best_estimator_
            notes.append(_TUNED)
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
    names = index = None
    if isinstance(X, pd.DataFrame):
        names = list(X.columns)
        index = X.index
    for step in steps:
        X = step.transform(X)
        if names is not None and hasattr(step, "get_feature_names_out"):
            names = list(step.get_feature_names_out(names))
        else:
            names = None
    if steps and names is not None and isinstance(X, np.ndarray) and len(set(names)) == X.shape[1]:
        return pd.DataFrame(X, index, names)
    return X


def _statsmodels_data(model: Any, X: Any, foreign: Foreign) -> tuple[Any, Any, Foreign]:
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


def _adopted(fit: Fit, foreign: Foreign) -> Coefficients:
    """The fit's estimator with the other library's coefficients, once they are shown to be as good as the optimum."""
    state = fit._state
    assert state.attached is not None
    solution = state.attached.regression.solution
    estimator = state.coefficients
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
    scale = max(solution.sums.dispersion, LEAST_DISPERSION * solution.sums.squared_eta / solution.n)
    if not gap <= scale * max(TOLERANCE, TOTAL_TOLERANCE / solution.n):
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
        rtol=ROUND_TRIP_RELATIVE,
        atol=ROUND_TRIP_ABSOLUTE * np.abs(foreign.coefficients).max(),
    )
    return replace(estimator, theta=theta) if exact else estimator
