"""A fit meets rows that it has not seen: predictions, and the risk on held-out data."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.frames import is_frame
from riskfit.data.table import MemorySource, Source, Table, in_memory
from riskfit.errors import RiskfitError, RiskfitWarning, choice, number
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.inference.prediction import Predictions
from riskfit.learners.fitted import Fitted
from riskfit.learners.specification import source_of
from riskfit.model.checks import check_outcome
from riskfit.model.problem import model_rows
from riskfit.terms.arrays import ArrayDesign
from riskfit.terms.binding import FEWEST_CLUSTERS, FEWEST_TIMES, Request, bind, units_of

UNSEEN = ("error", "average")


def new_source(state: Fitted, data: Any, *, with_outcome: bool) -> Source:
    if state.transform is not None and with_outcome:
        data = (state.transform(data[0]), data[1])
    elif state.transform is not None:
        data = state.transform(data)
    design = state.design
    has_formula = state.winner.model is not None
    has_named_columns = not isinstance(design, ArrayDesign) and not isinstance(data, np.ndarray | list)
    if has_formula or (has_named_columns and not with_outcome):
        return source_of(data, apart=False)
    if with_outcome and not (isinstance(data, tuple) and len(data) == 2):
        raise RiskfitError("This model was fitted from X and y, so its data is the pair (X, y).")
    X, y = data if with_outcome else (data, None)
    if isinstance(design, ArrayDesign):
        if isinstance(X, Source):  # a file, from the command line
            X = np.column_stack([X.head[name].numbers() for name in design.numeric])
        return source_of((X, y), apart=True, width=len(design.numeric))
    if not is_frame(X):
        if np.ndim(X) != 2 or np.shape(X)[1] != len(design.predictors):
            raise RiskfitError(f"X must have the {len(design.predictors):,} columns that the model was fitted on.")
        X = {name: own.to_numpy() for name, own in pd.DataFrame(X, columns=list(design.predictors)).items()}
    return source_of((X, y), apart=True)


def _offset(state: Fitted, given: Any) -> Any:
    name = state.roles.get("offset")
    if given is None and name == "(offset)":
        raise RiskfitError("The model was fitted with offset=, so new rows need theirs too. Pass offset=.")
    if given is not None and name is None:
        raise RiskfitError("The model was fitted without offset=. An offset in its formula is read from the new rows.")
    return name if given is None else given


def predictions(
    state: Fitted,
    source: Source,
    *,
    interval: str,
    level: float,
    scale: str,
    unseen: str,
    offset: Any,
    also: Sequence[str] = (),
) -> Iterator[tuple[Table, pd.DataFrame]]:
    """Each table of the source, with its predictions."""
    coefficients = state.coefficients
    interval = choice("interval", interval, ["mean", "outcome", "band"])
    if not coefficients.model.loss.predicts:
        raise RiskfitError(
            "A fit from rf.minimize makes no predictions. Use derive() for a function of its parameters."
        )
    on_link = choice("scale", scale, ["response", "link"]) == "link"
    unseen = choice("way to treat unseen levels", unseen, UNSEEN)
    if interval == "outcome" and on_link:
        raise RiskfitError('An interval for an outcome is on the outcome\'s scale. Use scale="response".')
    request = Request(outcome=None, offset=_offset(state, offset))
    if interval == "band" or not isinstance(request.offset, str | None):
        in_memory(source, "A band, or an offset given as an array, needs the new rows in memory.")
    noise = state.summary("noise") if interval == "outcome" else None
    predictor = Predictions(state.inference(), number("level", level, 0, 1), on_link, noise)
    columns = [*coefficients.design.columns_read, *also]
    if isinstance(request.offset, str):
        columns.append(request.offset)
    warned = False
    for table in source.tables(columns):
        with np.errstate(all="ignore"):
            bound = bind(coefficients.design, MemorySource(table, source.notes), request, learn=False, unseen=unseen)
            frame = predictor.frame(bound, band=interval == "band", seed=state.winner.seed)
        frame.attrs["diagnostics"] = list(bound.diagnostics)
        if not warned:
            for diagnostic in bound.diagnostics:
                warnings.warn(diagnostic.message, RiskfitWarning, stacklevel=4)
                warned = True
        yield table, frame


def held_out(state: Fitted, data: Any, *, unseen: str, offset: Any, weights: Any) -> HeldOut:
    """Weights, counts, clusters and times that were columns in training are read from the new data, if it has them."""
    coefficients = state.coefficients
    source = new_source(state, data, with_outcome=True)
    named = {role: name for role, name in state.roles.items() if role in ("weights", "counts") and name in source.head}
    if "counts" in state.roles and "counts" not in named and state.roles["counts"] != "(counts)":
        source.head[state.roles["counts"]]  # raises the error that names the missing column
    request = Request(
        coefficients.model.loss.outcome,
        named.get("weights") if weights is None else weights,
        named.get("counts"),
        _offset(state, offset),
    )
    unseen = choice("way to treat unseen levels", unseen, UNSEEN)
    bound = bind(coefficients.design, source, _with_units(state, source, request), learn=False, unseen=unseen)
    check_outcome(bound, coefficients.model, training=False)
    for diagnostic in bound.diagnostics:
        if diagnostic.code == "dropped":
            warnings.warn(f"In the held-out data, {diagnostic.message}", RiskfitWarning, stacklevel=4)
    piece = Predictor(
        model_rows(bound), lambda raw: coefficients.model.eta(coefficients.working(raw), coefficients.theta)
    )
    units = units_of(bound, state.winner.lag)
    return HeldOut.of([piece], units)


def _with_units(state: Fitted, source: Source, request: Request) -> Request:
    """Held-out rows depend on each other as the training rows did. Too few clusters or times count as rows."""
    for role, fewest in (("cluster", FEWEST_CLUSTERS), ("time", FEWEST_TIMES)):
        name = state.roles.get(role)
        if name is not None and name in source.head and _has_several(source, name, fewest, role):
            return replace(request, cluster=name) if role == "cluster" else replace(request, time=name)
    return request


def _has_several(source: Source, name: str, fewest: int, role: str) -> bool:
    def some(table: Table) -> dict[Any, int]:
        codes, labels = table[name].distinct()
        return dict.fromkeys(labels[np.unique(codes[codes >= 0])[:fewest]], 1)

    if len(source.sum(some, [name]) or ()) < fewest:
        return False
    if role == "time":
        in_memory(source, "A model with time= needs its held-out data in memory. Read it with rf.read first.")
    return True
