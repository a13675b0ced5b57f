"""fit, minimize, select, compare and load."""

from __future__ import annotations

import inspect
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riskfit.data.frames import is_frame
from riskfit.data.pairing import index_of
from riskfit.data.table import Source
from riskfit.errors import RiskfitError, choice, unknown, whole
from riskfit.learners.fitted import Fitted
from riskfit.learners.specification import Specification, on_common_rows, source_of
from riskfit.learners.training import train, train_search
from riskfit.losses.catalogue import as_loss
from riskfit.penalties import as_penalty
from riskfit.result import new_data
from riskfit.result.comparison import Comparison
from riskfit.result.fit import Fit
from riskfit.result.loading import load_whole
from riskfit.runtime import quiet
from riskfit.saving.attaching import attached
from riskfit.terms.binding import Request
from riskfit.terms.nonlinear import Nonlinear
from riskfit.terms.traced import plan_function

MOST_CANDIDATES = 10_000


def _specification(
    model: Any,
    penalty: Any,
    *,
    loss: Any = "squared",
    weights: Any = None,
    counts: Any = None,
    offset: Any = None,
    cluster: Any = None,
    time: Any = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Specification:
    request = Request(weights=weights, counts=counts, offset=offset, cluster=cluster, time=time, missing=missing)
    lag = None if lag is None else whole("lag", lag, 0, 10**9)
    seed = whole("seed", seed, 0, 2**63)
    return Specification(model, as_loss(loss), as_penalty(penalty), request, bool(intercept), lag, seed)


def _checked(call: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Options that are passed on to `_specification`, with a mistyped one named."""
    known = list(inspect.signature(_specification).parameters)[2:]
    for name in options:
        if name not in known:
            raise unknown(f"option of {call}", name, known)
    return options


def _source(specification: Specification, data: Any) -> Source:
    return source_of(data, apart=specification.model is None, whole=not specification.streams)


@quiet
def _fit(specification: Specification, source: Source) -> Fit:
    return Fit(Fitted.of(train(specification, source, with_intervals=True), [specification]))


def fit(
    model: Any,
    data: Any,
    *,
    loss: Any = "squared",
    penalty: Any = None,
    weights: Any = None,
    counts: Any = None,
    offset: Any = None,
    cluster: Any = None,
    time: Any = None,
    lag: int | None = None,
    missing: str = "drop",
    intercept: bool = True,
    seed: int = 0,
) -> Fit:
    """Fit a formula (or `rf.nonlinear`) to a table, a path or a Dask frame; or fit `fit(X, y)` from arrays.

    `weights`, `counts`, `offset`, `cluster` and `time` each take a column's name or an array.
    """
    apart = not isinstance(model, str | Nonlinear)
    if apart and (isinstance(data, str) or data is None or (is_frame(data) and np.shape(data)[1:] != (1,))):
        raise RiskfitError("Call fit(formula, data), with the formula first, or fit(X, y).")
    roles = {"weights": weights, "counts": counts, "offset": offset, "cluster": cluster, "time": time}
    specification = _specification(
        None if apart else model, penalty, loss=loss, lag=lag, missing=missing, intercept=intercept, seed=seed, **roles
    )
    if apart and is_frame(data) and index_of(data) is None:
        data = np.asarray(data)
    return _fit(specification, _source(specification, (model, data) if apart else data))


def minimize(row_loss: Callable[..., Any], data: Any, start: Mapping[str, Any], **options: Any) -> Fit:
    """Minimise the mean of any JAX function `row_loss(params, row)`. Both arguments are dicts.

    The options are those of `fit` that concern rows: weights, counts, cluster, time, lag, missing and seed.
    """
    for name in options.keys() & {"loss", "offset", "intercept"}:
        raise RiskfitError(f"minimize takes no {name}=: write it into the function.")
    source = source_of(data, apart=False)
    design, loss = plan_function(row_loss, start, source.head)
    return _fit(_specification(design, None, loss=loss, **_checked("minimize", options)), source)


def select(
    template: str | Sequence[str],
    data: Any,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    penalty: Any = None,
    rule: str = "min",
    **options: Any,
) -> Fit:
    """Fit every formula that the grid fills in, with every penalty in a list, and keep the best by leave-one-out.

    The result's `risk()` is that of the whole search. The other options are those of `fit`.
    """
    axes = {name: _values(name, values) for name, values in (grid or {}).items()}
    if not isinstance(template, str):
        axes["formula"] = _values("formula", template)
    if isinstance(penalty, list | tuple):
        axes["penalty"] = _values("penalty", penalty)
    if not axes or math.prod(map(len, axes.values())) > MOST_CANDIDATES:
        raise RiskfitError(
            "select needs a grid, or a list of formulas or penalties, "
            f"with up to {MOST_CANDIDATES:,} candidates in all."
        )
    common, rule = _specification(None, None, **_checked("select", options)), choice("rule", rule, ["min", "1se"])
    candidates = [
        _candidate(common, template, dict(zip(axes, values, strict=True)), penalty)
        for values in itertools.product(*axes.values())
    ]
    return _search(candidates, rule, _source(candidates[0], data))


@quiet
def _search(candidates: list[Specification], rule: str, source: Source) -> Fit:
    return Fit(Fitted.of(train_search(candidates, rule, source), candidates, rule))


def _values(name: str, values: Any) -> list[Any]:
    if (
        isinstance(values, str)
        or not isinstance(values, Iterable)
        or not (listed := list(itertools.islice(values, MOST_CANDIDATES + 1)))
    ):
        raise RiskfitError(f"The grid's {name!r} must be a list of values, not {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _candidate(common: Specification, template: Any, chosen: dict[str, Any], penalty: Any) -> Specification:
    formula = template if isinstance(template, str) else str(chosen["formula"])
    slots = set(re.findall(r"\{(\w+)\}", formula))
    for name in slots - chosen.keys():
        raise RiskfitError(f"The grid has no values for {{{name}}}.")
    for name in chosen.keys() - slots - {"penalty"} if isinstance(template, str) else ():
        raise RiskfitError(f"The formula has no {{{name}}} to fill in.")
    penalty = as_penalty(chosen.get("penalty", penalty))
    labels = chosen | ({"penalty": penalty.describe() if penalty else "none"} if "penalty" in chosen else {})
    formula = re.sub(r"\{(\w+)\}", lambda slot: str(chosen[slot[1]]), formula)
    return replace(common, model=formula, penalty=penalty, choice=labels)


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    data: Any = None,
    *,
    level: float = 0.95,
    penalty: Any = None,
    **options: Any,
) -> Comparison:
    """Compare fits that were made on the same rows; or formulas, which are fitted to the rows that they all can use."""
    if isinstance(models, str | Fit) or len(models) < 2:
        raise RiskfitError("compare needs a dict or a list of at least two fits or formulas.")
    if not isinstance(models, Mapping):
        names = [
            model if isinstance(model, str) and models.count(model) == 1 else f"model {at + 1}"
            for at, model in enumerate(models)
        ]
        models = dict(zip(names, models, strict=True))
    _checked("compare", options)
    if all(isinstance(model, Fit) for model in models.values()) and data is None and penalty is None and not options:
        return Comparison(models, level)
    if data is None or not all(isinstance(model, str | Nonlinear) for model in models.values()):
        raise RiskfitError("Give compare either fits alone, or formulas together with their data.")
    specifications = [_specification(model, penalty, **options) for model in models.values()]
    source = _source(specifications[0], data)
    designs = [own.plan(source) for own in specifications]
    fits = [_fit(own, source) for own in on_common_rows(specifications, designs)]
    return Comparison(dict(zip(models, fits, strict=True)), level)


def load(path: str | os.PathLike[str], data: Any = None, **arrays: Any) -> Fit:
    """Open a saved model. With its training `data`, the methods that need rows work too.

    If weights, counts, offset, cluster or time were given as arrays, give them again.
    """
    for name in arrays:
        choice("option of load", name, ["weights", "counts", "offset", "cluster", "time"])
    state = load_whole(path)
    if data is None:
        return Fit(state)
    if not state.loss.predicts:
        raise RiskfitError("A saved model holds no code, so this one cannot use rows. Call rf.minimize again.")
    roles: dict[str, Any] = dict(state.roles)
    for role, name in state.roles.items():
        if name == f"({role})" and role.rstrip("2") not in arrays:
            raise RiskfitError(f"The model was fitted with {role.rstrip('2')}= as an array. Pass it to load too.")
    if "cluster2" in roles:
        roles["cluster"] = [roles["cluster"], roles.pop("cluster2")]
    candidates = [replace(own, request=replace(own.request, **roles | arrays)) for own in state.candidates]
    source = new_data.new_source(state, data, with_outcome=True)
    return Fit(attached(replace(state, candidates=candidates), source, str(path)))
