"""Which held-out predictions a question about risk refers to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.blocks import Stream
from riskfit.errors import RiskfitError, choice, whole
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.metrics import measure
from riskfit.evaluation.resampling import bootstrap_optimism, scored
from riskfit.intervals import Estimate
from riskfit.learners.fitted import State

CLOSED_FORMS = ("train", "trace", "cp", "gcv")
METHODS = (*CLOSED_FORMS, "loo", "loo_exact", "cv", "bootstrap", "nested")
RESAMPLES = 200


def default_method(state: State) -> str:
    return "nested" if state.facts.tuned else "loo"


def risk(
    state: State,
    method: str | None,
    metric: Any,
    level: float,
    new: str | None,
    folds: int | None,
    resamples: int,
    seed: int | None,
) -> Estimate:
    method, loss = (
        default_method(state) if method is None else choice("method", method, METHODS),
        state.estimator.model.loss,
    )
    if state.facts.tuned and method in ("loo", "loo_exact"):
        raise RiskfitError(
            "This fit was chosen for its leave-one-out score, so that score flatters it. risk() gives the risk of the "
            "whole procedure; the candidates' own scores are in path."
        )
    if method in CLOSED_FORMS and (metric is None or (metric == "mse" and loss.quadratic)):
        return Estimate(state.summary(method))
    if method in CLOSED_FORMS[1:]:
        raise RiskfitError(f'"{method}" corrects the fitted loss alone. For a metric, use the default method.')
    own_units = new is None or new == {"period": "time"}.get(state.facts.new, state.facts.new)
    if (
        method == default_method(state)
        and metric is None
        and own_units
        and (method == "loo" or (folds, seed) == (None, None))
    ):
        return state.summary("risk").at(level)
    analysis = state.rows("This risk")
    units, training = analysis.leaving(new), HeldOut([scored(analysis.solution)])
    seed = analysis.seed if seed is None else whole("seed", seed, 0, 2**63)

    def value(held: HeldOut) -> float:
        return measure(held, loss, metric, level).value

    if method == "train":
        return Estimate(value(training))
    if method == "bootstrap":
        count = whole("resamples", resamples, 2, 100_000)
        return Estimate(
            value(training) + bootstrap_optimism(analysis.solution, analysis.refit, units, value, count, seed)
        )
    if method in ("cv", "nested"):
        folds = None if folds is None else whole("folds", folds, 2, 10_000)
        return measure(analysis.folded(units, folds, seed), loss, metric, level)
    return measure(analysis.one_step(units) if method == "loo" else analysis.exact(units), loss, metric, level)


def row_frames(state: State) -> Iterator[pd.DataFrame]:
    """The per-row results, a table of the source at a time."""
    analysis = state.rows("rows()")
    raw, classes = analysis.solution.problem.raw, state.estimator.classes
    if not analysis.solution.model.loss.predicts:
        predictions = []
    else:
        predictions = [f"loo_prediction[{label}]" for label in classes] or ["loo_prediction"]

    results = analysis.row_job()
    for part in raw.by_table() if isinstance(raw.storage, Stream) else [raw]:
        if (found := part.sum(results)) is None:
            continue
        position, count, *values = np.concatenate(found).T
        starts = np.flatnonzero(np.r_[True, position[1:] != position[:-1]])
        if len(starts) < len(position):  # a proportion stands as two rows
            values = [np.add.reduceat(count * own, starts) / np.add.reduceat(count, starts) for own in values]
        loss, leverage, refitted, loo_loss, *predicted = values
        columns = {
            "loss": loss,
            "loo_loss": loo_loss,
            **dict(zip(predictions, predicted, strict=False)),
            "leverage": leverage,
            "refitted": refitted > 0,
        }
        labels, at = analysis.bound.rows.source.head.labels, position[starts].astype(np.int64)
        yield pd.DataFrame(columns, at if labels is None else labels[at])
