"""Which held-out predictions a question about risk refers to."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from riskfit.errors import RiskfitError, choice, whole
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.metrics import measure
from riskfit.evaluation.resampling import bootstrap_optimism
from riskfit.intervals import Estimate
from riskfit.learners.fitted import Fitted
from riskfit.learners.row_results import row_results
from riskfit.typing import Metric

CLOSED_FORMS = ("train", "trace", "cp", "gcv")
METHODS = (*CLOSED_FORMS, "loo", "loo_exact", "cv", "bootstrap", "nested")
RESAMPLES = 200  # of the bootstrap. Each is a refit, so this trades Monte Carlo error against time


def default_method(state: Fitted) -> str:
    return "nested" if state.tuned else "loo"


def risk(
    state: Fitted,
    method: str | None,
    metric: Metric | None,
    level: float,
    new: str | None,
    folds: int | None,
    resamples: int,
    seed: int | None,
) -> Estimate:
    method = default_method(state) if method is None else choice("method", method, METHODS)
    loss = state.loss
    if state.tuned and method in ("loo", "loo_exact"):
        raise RiskfitError(
            "This fit was chosen for its leave-one-out score, so that score flatters it. risk() gives the risk of the "
            "whole procedure; the candidates' own scores are in path."
        )
    if method in CLOSED_FORMS and (metric is None or (metric == "mse" and loss.quadratic)):
        return Estimate(state.summary(method))
    if method in CLOSED_FORMS[1:]:
        raise RiskfitError(f'"{method}" corrects the fitted loss alone. For a metric, use the default method.')
    own_unit = "time" if state.new == "period" else state.new
    default_folds = method == "loo" or (folds is None and seed is None)
    if method == default_method(state) and metric is None and new in (None, own_unit) and default_folds:
        return state.summary("risk").at(level)
    evaluation = state.rows("This risk").evaluation
    learner = evaluation.learner
    units = evaluation.units_for(new)
    training = HeldOut([learner.predictor])
    seed = evaluation.seed if seed is None else whole("seed", seed, 0, 2**63)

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
    if method == "loo":
        return measure(evaluation.held_out(units), loss, metric, level)
    return measure(evaluation.exact(units), loss, metric, level)


def row_frames(state: Fitted) -> Iterator[pd.DataFrame]:
    """The per-row results, a table of the source at a time."""
    rows = state.rows("rows()")
    raw = rows.regression.rows.data
    classes = state.coefficients.classes
    if not state.loss.predicts:
        predictions = []
    elif len(classes):
        predictions = [f"loo_prediction[{label}]" for label in classes]
    else:
        predictions = ["loo_prediction"]

    results = row_results(rows.sandwich, rows.evaluation)
    for part in raw.by_table():
        found = part.sum(results)
        if found is None:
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
        labels = rows.regression.rows.table.labels
        at = position[starts].astype(np.int64)
        yield pd.DataFrame(columns, at if labels is None else labels[at])
