"""fit, minimize, select, compare and load."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from riskfit.data.frames import is_frame
from riskfit.data.pairing import index_of
from riskfit.data.table import Source
from riskfit.errors import RiskfitError, choice, whole
from riskfit.learners.fitted import Fitted
from riskfit.learners.specification import Specification, on_common_rows, source_of
from riskfit.learners.training import train, train_search
from riskfit.losses.base import Loss
from riskfit.losses.catalogue import as_loss
from riskfit.penalties import Penalty, as_penalty
from riskfit.result import new_data
from riskfit.result.comparison import Comparison
from riskfit.result.fit import Fit
from riskfit.result.loading import load_whole
from riskfit.runtime import quiet
from riskfit.saving.attaching import attached
from riskfit.terms.binding import Request
from riskfit.terms.design import Design
from riskfit.terms.nonlinear import Nonlinear
from riskfit.terms.traced import plan_function
from riskfit.typing import Clusters, Column, Data, FilePath, LabelledData, Predictors

# Every candidate is fitted again in each fold of the search's risk. The limit also stops an endless grid.
MOST_CANDIDATES = 10_000

SLOT = re.compile(r"\{(\w+)\}")  # in a template, such as {degree}


def _specification(
    model: str | Nonlinear | Design | None,
    *,
    loss: Loss | str = "squared",
    penalty: Penalty | str | None = None,
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Specification:
    request = Request(weights=weights, counts=counts, offset=offset, cluster=cluster, time=time, missing=missing)
    lag = None if lag is None else whole("lag", lag, 0, 10**9)
    seed = whole("seed", seed, 0, 2**63)
    return Specification(model, as_loss(loss), as_penalty(penalty), request, bool(intercept), lag, seed)


def _source(specification: Specification, data: Any) -> Source:
    return source_of(data, apart=specification.model is None, whole=not specification.streams)


@quiet
def _fit(specification: Specification, source: Source) -> Fit:
    return Fit(Fitted.of(train(specification, source, with_intervals=True), [specification]))


def fit(
    model: str | Nonlinear | Predictors,
    data: Data | ArrayLike,
    *,
    loss: Loss | str = "squared",
    penalty: Penalty | str | None = None,
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Fit:
    """Fit a model by minimising a mean loss, as `fit(formula, data)` or `fit(X, y)`.

    Parameters
    ----------
    model : str, Nonlinear, array or data frame
        A formula such as "y ~ x + C(group)", a model from `rf.nonlinear`, or the predictors X, dense or sparse.
    data : table, path or array
        With a formula: a pandas, Polars, Arrow or Dask table, a dict of columns, a path, a pattern of paths, an Arrow
        dataset or a stream from `rf.stream`. With X: the outcome y.
    loss : str or Loss, default "squared"
        A name ("squared", "logistic", "probit", "multinomial", "poisson", "gamma", "absolute" or "hinge"), an object
        such as `rf.huber()`, a call as text such as "quantile(0.9)", or an expression in y and eta.
    penalty : Penalty or str, optional
        Such as `rf.ridge()` or "lasso(0.1)". One without a strength is tuned. By default there is none.
    weights : str or array, optional
        Sampling weights, as a column's name or its values. Scaling them changes nothing. By default they are equal.
    counts : str or array, optional
        How many times each row occurs. By default, once.
    offset : str or array, optional
        A known part of the linear predictor, such as the logarithm of an exposure. By default, 0.
    cluster : str or array, or a list of two, optional
        Groups of dependent rows. New data then means a new cluster. By default rows are independent.
    time : str or array, optional
        The rows' times, for a series. New data then means the future. It does not go with `cluster`.
    lag : int, optional
        With `time`, the lag of a Newey-West covariance. By default the covariance is from cosine transforms (EWC).
    missing : {"drop", "impute", "error"}, default "drop"
        Leave out a row that lacks an input, fill a predictor with its median or commonest level, or raise an error.
    intercept : bool, default True
        Whether the model has an intercept. A formula can also remove it.
    seed : int, default 0
        The seed of all randomness, such as folds.

    Returns
    -------
    Fit
        The coefficients with their intervals, and the risk on new data.

    Raises
    ------
    RiskfitError
        If the model, the data or an option cannot be used.
    NoOptimumError
        If the loss has no minimum or the solver does not reach it.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> fit = rf.fit("y ~ x", data)
    >>> fit.coef.round(2).to_dict()
    {'Intercept': 0.1, 'x': 1.0}
    >>> round(fit.risk().value, 3)
    0.095

    From arrays, with another loss:

    >>> X = [[x] for x in data["x"]]
    >>> rf.fit(X, data["y"], loss="gamma").coef.round(2).to_dict()
    {'Intercept': 0.2, 'x0': 0.26}
    """
    formula = model if isinstance(model, str | Nonlinear) else None
    if formula is None and not _could_be_outcome(data):
        raise RiskfitError("Call fit(formula, data), with the formula first, or fit(X, y).")
    specification = _specification(
        formula,
        loss=loss,
        penalty=penalty,
        weights=weights,
        counts=counts,
        offset=offset,
        cluster=cluster,
        time=time,
        lag=lag,
        missing=missing,
        intercept=intercept,
        seed=seed,
    )
    if formula is not None:
        return _fit(specification, _source(specification, data))
    if is_frame(data) and index_of(data) is None:
        data = np.asarray(data)
    return _fit(specification, _source(specification, (model, data)))


def _could_be_outcome(data: Any) -> bool:
    if data is None or isinstance(data, str):
        return False
    return not is_frame(data) or np.shape(data)[1:] == (1,)


def minimize(
    row_loss: Callable[[Mapping[str, Any], Mapping[str, Any]], ArrayLike],
    data: Data,
    start: Mapping[str, ArrayLike],
    *,
    weights: Column | None = None,
    counts: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    seed: int = 0,
) -> Fit:
    """Minimise the mean over rows of any smooth JAX function.

    This needs the `jax` extra.

    Parameters
    ----------
    row_loss : callable
        `row_loss(params, row)` gives one row's loss. `params` maps the names in `start` to values, and `row` maps the
        columns' names to numbers.
    data : table or path
        The rows, in any form that `fit` takes with a formula.
    start : dict
        Each parameter's starting value, which is a number or an array. There may be up to 100 numbers in all.
    weights, counts, cluster, time, lag, missing, seed
        As in `fit`, with the same defaults.

    Returns
    -------
    Fit
        It has intervals and a risk, but makes no predictions and cannot be compared with another fit.

    Examples
    --------
    >>> import riskfit as rf
    >>> def squared_error(params, row):
    ...     return (row["y"] - params["mean"]) ** 2
    >>> fit = rf.minimize(squared_error, {"y": [1.0, 2.0, 4.0, 5.0]}, start={"mean": 0.0})  # doctest: +SKIP
    >>> fit.coef.round(2).to_dict()  # doctest: +SKIP
    {'mean': 3.0}
    """
    source = source_of(data, apart=False)
    design, loss = plan_function(row_loss, start, source.head)
    specification = _specification(
        design,
        loss=loss,
        weights=weights,
        counts=counts,
        cluster=cluster,
        time=time,
        lag=lag,
        missing=missing,
        seed=seed,
    )
    return _fit(specification, source)


def select(
    template: str | Sequence[str],
    data: Data,
    grid: Mapping[str, Iterable[object]] | None = None,
    *,
    penalty: Penalty | str | Sequence[Penalty | str | None] | None = None,
    rule: str = "min",
    loss: Loss | str = "squared",
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Fit:
    """Fit several formulas or penalties, and keep the best by its leave-one-out risk.

    The candidates are all the combinations of the grid's values, the formulas and the penalties, up to 10,000.

    Parameters
    ----------
    template : str or list of str
        A formula with slots, such as "y ~ poly(x, {d})", or a list of formulas.
    data : table or path
        The rows, in any form that `fit` takes with a formula.
    grid : dict, optional
        The values to try in each slot. It is not needed with a list of formulas or of penalties.
    penalty : Penalty, str or list of them, optional
        One penalty for every candidate, or a list to choose from, in which None means no penalty. By default there is
        none.
    rule : {"min", "1se"}, default "min"
        Take the lowest risk, or the simplest candidate within one standard error of it.
    loss, weights, counts, offset, cluster, time, lag, missing, intercept, seed
        As in `fit`, with the same defaults. They apply to every candidate.

    Returns
    -------
    Fit
        The winner. `choice` names it, `path` has each candidate's score, and `risk()` is the risk of the whole search.
        Intervals share their error rate among the formulas, by Bonferroni's rule.

    References
    ----------
    Stone (1974). Cross-validatory choice and assessment of statistical predictions. Journal of the Royal Statistical
    Society B 36.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 3.9, 9.3, 15.8, 25.1, 36.2, 48.7, 64.1]}
    >>> rf.select("y ~ poly(x, {d})", data, grid={"d": [1, 2, 3]}).choice
    {'d': 2}
    """
    axes = _axes(template, grid or {}, penalty)
    common = _specification(
        None,
        loss=loss,
        weights=weights,
        counts=counts,
        offset=offset,
        cluster=cluster,
        time=time,
        lag=lag,
        missing=missing,
        intercept=intercept,
        seed=seed,
    )
    rule = choice("rule", rule, ["min", "1se"])
    candidates = [
        _candidate(common, template, dict(zip(axes, values, strict=True)), penalty)
        for values in itertools.product(*axes.values())
    ]
    return _search(candidates, rule, _source(candidates[0], data))


def _axes(template: str | Sequence[str], grid: Mapping[str, Iterable[object]], penalty: Any) -> dict[str, list[Any]]:
    """The values of each thing that a search varies."""
    axes = {name: _values(name, values) for name, values in grid.items()}
    if not isinstance(template, str):
        axes["formula"] = _values("formula", template)
    if isinstance(penalty, list | tuple):
        axes["penalty"] = _values("penalty", penalty)
    if not axes or math.prod(map(len, axes.values())) > MOST_CANDIDATES:
        raise RiskfitError(
            "select needs a grid, or a list of formulas or penalties, "
            f"with up to {MOST_CANDIDATES:,} candidates in all."
        )
    return axes


@quiet
def _search(candidates: list[Specification], rule: str, source: Source) -> Fit:
    return Fit(Fitted.of(train_search(candidates, rule, source), candidates, rule))


def _values(name: str, values: Any) -> list[Any]:
    listed = []
    if isinstance(values, Iterable) and not isinstance(values, str):
        listed = list(itertools.islice(values, MOST_CANDIDATES + 1))
    if not listed:
        raise RiskfitError(f"The grid's {name!r} must be a list of values, not {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _candidate(common: Specification, template: Any, chosen: dict[str, Any], penalty: Any) -> Specification:
    formula = template if isinstance(template, str) else str(chosen["formula"])
    slots = set(SLOT.findall(formula))
    if unfilled := slots - chosen.keys():
        raise RiskfitError(f"The grid has no values for {{{min(unfilled)}}}.")
    unused = chosen.keys() - slots - {"penalty"}
    if unused and isinstance(template, str):
        raise RiskfitError(f"The formula has no {{{min(unused)}}} to fill in.")
    penalty = as_penalty(chosen.get("penalty", penalty))
    labels = dict(chosen)
    if "penalty" in chosen:
        labels["penalty"] = penalty.describe() if penalty else "none"
    formula = SLOT.sub(lambda slot: str(chosen[slot[1]]), formula)
    return replace(common, model=formula, penalty=penalty, choice=labels)


def compare(
    models: Mapping[str, Fit | str | Nonlinear] | Sequence[Fit | str | Nonlinear],
    data: Data | None = None,
    *,
    level: float = 0.95,
    loss: Loss | str = "squared",
    penalty: Penalty | str | None = None,
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Comparison:
    """Compare models by their risk on new data, with an interval for each difference.

    Parameters
    ----------
    models : dict or list
        Two or more fits that were made on the same rows, or else formulas or nonlinear models. A dict's keys name them.
        In a list a formula names itself, and others are "model 1", "model 2" and so on.
    data : table or path, optional
        As in `fit`. Formulas are fitted to the rows that they can all use. Leave it out with fits.
    level : float, default 0.95
        The intervals' joint confidence level.
    loss, penalty, weights, counts, offset, cluster, time, lag, missing, intercept, seed
        As in `fit`, with the same defaults. They apply to every formula. Leave them out with fits.

    Returns
    -------
    Comparison
        The models' risks and differences, and their fits.

    Examples
    --------
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> rf.compare({"constant": "y ~ 1", "line": "y ~ x"}, data).table()["risk"].round(2).to_dict()
    {'line': 0.09, 'constant': 6.86}
    """
    if isinstance(models, str | Fit) or len(models) < 2:
        raise RiskfitError("compare needs a dict or a list of at least two fits or formulas.")
    named = models if isinstance(models, Mapping) else _named(models)
    fits = {name: model for name, model in named.items() if isinstance(model, Fit)}
    formulas = [model for model in named.values() if isinstance(model, str | Nonlinear)]
    asks_for_fitting = any(
        given is not None for given in (data, penalty, weights, counts, offset, cluster, time, lag)
    ) or (loss, missing, intercept, seed) != ("squared", "drop", True, 0)
    if len(fits) == len(named) and not asks_for_fitting:
        return Comparison(fits, level)
    if data is None or len(formulas) < len(named):
        raise RiskfitError("Give compare either fits alone, or formulas together with their data.")
    common = _specification(
        None,
        loss=loss,
        penalty=penalty,
        weights=weights,
        counts=counts,
        offset=offset,
        cluster=cluster,
        time=time,
        lag=lag,
        missing=missing,
        intercept=intercept,
        seed=seed,
    )
    specifications = [replace(common, model=formula) for formula in formulas]
    source = _source(specifications[0], data)
    designs = [own.plan(source) for own in specifications]
    fitted = [_fit(own, source) for own in on_common_rows(specifications, designs)]
    return Comparison(dict(zip(named, fitted, strict=True)), level)


def _named(models: Sequence[Fit | str | Nonlinear]) -> dict[str, Fit | str | Nonlinear]:
    """A formula is its own name, unless it is repeated."""
    named: dict[str, Fit | str | Nonlinear] = {}
    for position, model in enumerate(models, start=1):
        if isinstance(model, str) and models.count(model) == 1:
            named[model] = model
        else:
            named[f"model {position}"] = model
    return named


def load(
    path: FilePath,
    data: LabelledData | None = None,
    *,
    weights: Column | None = None,
    counts: Column | None = None,
    offset: Column | None = None,
    cluster: Clusters | None = None,
    time: Column | None = None,
) -> Fit:
    """Open a model that `Fit.save` wrote.

    Parameters
    ----------
    path : str or path
        The saved model.
    data : table, path or (X, y), optional
        The training rows, which are checked against the model. Without them, methods that need rows, such as `rows` and
        `calibration`, raise an error.
    weights, counts, offset, cluster, time : str or array, optional
        With `data`, any of these that `fit` was given as an array. By default each is read from the column that it was
        fitted with.

    Returns
    -------
    Fit
        The model, with its saved coefficients.

    Raises
    ------
    RiskfitError
        If the file is damaged, or `data` is not the training data.

    Examples
    --------
    >>> import tempfile
    >>> import riskfit as rf
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.3, 3.8, 5.4, 5.9, 6.8, 8.3]}
    >>> fit = rf.fit("y ~ x", data)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/model.json")
    ...     loaded = rf.load(f"{folder}/model.json", data=data)
    >>> len(loaded.rows())
    8
    """
    state = load_whole(path)
    if data is None:
        return Fit(state)
    if not state.loss.predicts:
        raise RiskfitError("A saved model holds no code, so this one cannot use rows. Call rf.minimize again.")
    keywords = {"weights": weights, "counts": counts, "offset": offset, "cluster": cluster, "time": time}
    given: dict[str, Any] = {role: values for role, values in keywords.items() if values is not None}
    roles: dict[str, Any] = dict(state.roles)
    for role, name in state.roles.items():
        keyword = role.removesuffix("2")  # cluster= gives cluster2 too
        was_array = name == f"({role})"
        if was_array and keyword not in given:
            raise RiskfitError(f"The model was fitted with {keyword}= as an array. Pass it to load too.")
    if "cluster2" in roles:
        roles["cluster"] = [roles["cluster"], roles.pop("cluster2")]
    candidates = [replace(own, request=replace(own.request, **roles | given)) for own in state.candidates]
    source = new_data.new_source(state, data, with_outcome=True)
    return Fit(attached(replace(state, candidates=candidates), source, str(path)))
