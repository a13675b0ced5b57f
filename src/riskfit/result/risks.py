"""Which held-out predictions a question about risk refers to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from riskfit.errors import RiskfitError, choice, whole
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.metrics import measure
from riskfit.evaluation.resampling import bootstrap_optimism
from riskfit.intervals import Estimate
from riskfit.learners.fitted import Fitted
from riskfit.learners.row_results import row_results

CLOSED_FORMS = ("train", "trace", "cp", "gcv")
METHODS = (*CLOSED_FORMS, "loo", "loo_exact", "cv", "bootstrap", "nested")
RESAMPLES = 200


def default_method(state: Fitted) -> str:
    return "nested" if state.tuned else "loo"


def risk(
    state: Fitted,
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
        state.loss,
    )
    if state.tuned and method in ("loo", "loo_exact"):
        raise RiskfitError(
            "This fit was chosen for its leave-one-out score, so that score flatters it. risk() gives the risk of the "
            "whole procedure; the candidates' own scores are in path."
        )
    if method in CLOSED_FORMS and (metric is None or (metric == "mse" and loss.quadratic)):
        return Estimate(state.summary(method))
    if method in CLOSED_FORMS[1:]:
        raise RiskfitError(f'"{method}" corrects the fitted loss alone. For a metric, use the default method.')
    own_units = new is None or new == {"period": "time"}.get(state.new, state.new)
    if (
        method == default_method(state)
        and metric is None
        and own_units
        and (method == "loo" or (folds, seed) == (None, None))
    ):
        return state.summary("risk").at(level)
    evaluation = state.rows("This risk").evaluation
    learner, units = evaluation.learner, evaluation.units_for(new)
    training, seed = HeldOut([learner.predictor]), evaluation.seed if seed is None else whole("seed", seed, 0, 2**63)

    def value(held: HeldOut) -> float:
        return measure(held, loss, metric, level).value

    if method == "train":
        return Estimate(value(training))
    if method == "bootstrap":
        count = whole("resamples", resamples, 2, 100_000)
        return Estimate(value(training) + bootstrap_optimism(learner.fit, learner.rows.data, units, value, count, seed))
    if method in ("cv", "nested"):
        folds = None if folds is None else whole("folds", folds, 2, 10_000)
        return measure(evaluation.folded(units, folds, seed), loss, metric, level)
    return measure(evaluation.held_out(units) if method == "loo" else evaluation.exact(units), loss, metric, level)


def row_frames(state: Fitted) -> Iterator[pd.DataFrame]:
    """The per-row results, a table of the source at a time."""
    rows = state.rows("rows()")
    raw, classes = rows.regression.rows.data, state.coefficients.classes
    if not state.loss.predicts:
        predictions = []
    else:
        predictions = [f"loo_prediction[{label}]" for label in classes] or ["loo_prediction"]

    results = row_results(rows.sandwich, rows.evaluation)
    for part in raw.by_table():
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
        labels, at = rows.regression.rows.table.labels, position[starts].astype(np.int64)
        yield pd.DataFrame(columns, at if labels is None else labels[at])
