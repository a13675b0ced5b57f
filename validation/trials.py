"""One sample from a population, and every interval that riskfit gives for it, each beside its true value."""

import warnings
import zlib
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import pandas as pd
import truth

import riskfit as rf

KINDS = ["coefficients", "tests", "predictions", "outcomes", "risk", "metrics", "differences", "penalised"]
SLOW_KINDS = ["tuned"]
PREDICTED_ROWS, OUTCOME_ROWS = 20, 400
OVERSAMPLING = 3
# The rows after a window that its model is scored on, in windows: at least, and at most.
HORIZON = (2, 4)
JUDGED_SAMPLES = 21
# What is listed apart where a few rows dominate the risk.
APART = {
    "risk": "risk: dominated",
    "metrics: r2": "metrics: r2, dominated",
    "differences: nested": "differences: nested, dominated",
    "differences: not nested": "differences: not nested, dominated",
}


class Trial:
    """A sample, and the fit of the population's model to it. `new` marks the rows that stand for new data."""

    def __init__(self, population, size, number):
        self.population, self.model, self.number = population, population.model, number
        self.key = [zlib.crc32(self.model.data.encode()), size, number]
        self.new, self.options = slice(None), {"offset": "offset"} if self.model.exposure else {}
        draw = {"series": self._window, "clusters": self._clusters, "weighted": self._unequal}
        rows, null_rows, extra = draw.get(self.model.stratum, self._rows)(size, np.random.default_rng(self.key))
        self.sample = (
            population.frame.iloc[rows].reset_index(drop=True).assign(null=population.null[null_rows], **extra)
        )
        self.options |= {name: name for name in extra}

    def _rows(self, size, rng):
        return *rng.integers(len(self.population.y), size=(2, size)), {}

    def _unequal(self, size, rng):
        """A survey that favours high outcomes. Its weights undo that, so the truth is the plain population's."""
        y = self.population.y
        chance = np.where(y > y.mean(), OVERSAMPLING, 1.0)
        rows = rng.choice(len(y), size, p=chance / chance.sum())
        return rows, rng.integers(len(y), size=size), {"weights": 1 / chance[rows]}

    def _clusters(self, size, rng):
        """Each cluster takes its null column from one other, so that the column is as clustered as the real one."""
        clusters = self.population.clusters
        chosen, donors = ([clusters[at] for at in row] for row in rng.integers(len(clusters), size=(2, size)))
        null_rows = [rng.choice(donor, len(own)) for own, donor in zip(chosen, donors, strict=True)]
        labels = np.repeat(np.arange(size), [len(own) for own in chosen])
        return np.concatenate(chosen), np.concatenate(null_rows), {"cluster": labels}

    def _window(self, size, rng):
        length, times = len(self.population.y), np.arange(size)
        end = rng.integers(size, length + 1)
        self.new = slice(end, end + HORIZON[1] * size) if end + HORIZON[0] * size <= length else None
        return end - size + times, self._wandering(size, rng), {"time": times}

    def _wandering(self, size, rng):
        """Rows for a null column as persistent as the real one: each follows some row with the last one's level.

        Another window would not do. It shares the outcome's daily or yearly cycle, so the null would be false.
        """
        null, followers = self.population.null, self.population.followers
        rows = [rng.integers(len(null))]
        for share in rng.random(size - 1):
            among = followers[null[rows[-1]]]
            rows.append(among[int(share * len(among))])
        return rows

    def fitted(self, inputs, **options):
        loss = rf.quantile(self.model.tau) if self.model.tau else self.model.loss
        return rf.fit(f"y ~ {' + '.join(inputs)}", self.sample, **({"loss": loss} | self.options | options))

    @cached_property
    def fit(self):
        return self.fitted(self.population.inputs)

    @cached_property
    def setting(self):
        return self.fit.loss.threshold if self.model.loss == "huber" else self.model.tau

    def eta_of(self, fit):
        """On the new rows. The model is additive, so a few predictions give the rest, unseen levels included."""
        rows, to_coefficients = self.population.probe
        coef = to_coefficients @ fit.predict(rows, scale="link", unseen="average").estimate.to_numpy()
        return self.population.X[self.new] @ coef + self.population.offset[self.new]

    @cached_property
    def eta(self):
        return self.eta_of(self.fit)

    def risk_of(self, eta):
        return truth.row_losses(self.model.loss, self.population.y[self.new], eta, self.setting).mean()

    @cached_property
    def smaller(self):
        """The model without its last input, and without its first. Huber's threshold is the full model's."""
        inputs = self.population.inputs
        same = {"loss": rf.huber(threshold=self.setting)} if self.model.loss == "huber" else {}
        fits = {"first": self.fitted(inputs[:-1], **same), "last": self.fitted(inputs[1:], **same)}
        fits["full"] = self.fitted(inputs, **same) if same else self.fit
        risks = {name: self.risk_of(self.eta if fit is self.fit else self.eta_of(fit)) for name, fit in fits.items()}
        return fits, risks


def judged(item, estimate, low, high, true):
    """A record: the item, whether it is covered (NaN if no interval is given), the width and the error."""
    return item, np.nan if np.isnan(low) or np.isnan(high) else float(low <= true <= high), high - low, estimate - true


def true_coefficients(trial):
    """Where the sample lacks a factor's baseline, its first level takes that part."""
    coef = trial.population.coef.copy()
    for name, levels in trial.population.levels.items():
        first = trial.sample[name].min()
        if first != levels[0]:
            shift = coef[f"{name}[T.{first}]"]
            coef[[f"{name}[T.{level}]" for level in levels[1:]]] -= shift
            coef["Intercept"] += shift
    return coef


def coefficients(trial):
    true = true_coefficients(trial)
    return [
        judged(row.Index, row.estimate, row.low, row.high, true[row.Index]) for row in trial.fit.table().itertuples()
    ]


def penalised(trial, *, tuned=False):
    """Ridge and lasso by turns. A penalised factor has no baseline, so only the other inputs are judged."""
    population = trial.population
    # Ridge shrinks by about a fifth, and the lasso by half of the median standardised coefficient.
    typical = np.median(np.abs(population.coef * population.X.std(axis=0)).iloc[1:])
    penalty, strength = (rf.lasso, typical / 2) if trial.number % 2 else (rf.ridge, 0.25)
    table = trial.fitted(population.inputs, penalty=penalty(None if tuned else strength * population.curvature)).table()
    centre = table.get("unshrunk", table.estimate)
    return [
        judged(f"{penalty.__name__} {name}", centre[name], table.low[name], table.high[name], population.coef[name])
        for name in population.inputs
        if name not in population.levels
    ]


def tests(trial):
    p = trial.fitted([*trial.population.inputs, "null"]).test("null").p
    return [("null", np.nan if np.isnan(p) else float(p > 0.05), np.nan, np.nan)]


def predictions(trial):
    """At the same rows in every sample. A row with a level that the sample lacks is refused by default."""
    population = trial.population
    at = np.random.default_rng(0).choice(len(population.y), PREDICTED_ROWS, replace=False)
    rows, true = population.frame.iloc[at], truth.mean_of(trial.model.loss, population.eta[at])
    found = trial.fit.predict(rows, unseen="average")[["estimate", "low", "high"]].to_numpy(copy=True)
    for name in population.levels:
        found[~rows[name].isin(trial.sample[name].unique()).to_numpy()] = np.nan
    return [judged(f"row {row}", *own, value) for row, own, value in zip(at, found, true, strict=True)]


def outcomes(trial):
    """One record for each fifth of the predictions. Its error is that of one row, picked at random."""
    rng, new = np.random.default_rng([*trial.key, 1]), trial.population.frame.iloc[trial.new]
    rows = new.iloc[rng.integers(len(new), size=OUTCOME_ROWS)]
    found = trial.fit.predict(rows, interval="outcome", unseen="average")
    y, (estimate, low, high) = rows.y.to_numpy(), found[["estimate", "low", "high"]].to_numpy().T
    covered = np.where(np.isnan(low) | np.isnan(high), np.nan, (low <= y) & (y <= high))
    return [
        (f"fifth {number}", np.nanmean(covered[at]), np.nanmedian((high - low)[at]), (estimate - y)[at.min()])
        for number, at in enumerate(np.array_split(np.argsort(estimate, kind="stable"), 5), 1)
    ]


def risk(trial):
    found = trial.fit.risk()
    return [judged("risk", found.value, found.low, found.high, trial.risk_of(trial.eta))]


def metric(trial, name):
    found = trial.fit.risk(metric=name)
    try:
        true = truth.metric(name, trial.model.loss, trial.population.y[trial.new], trial.eta)
    except (ArithmeticError, np.linalg.LinAlgError):  # constant predictions have no calibration slope
        return []
    return [judged(name, found.value, found.low, found.high, true)]


def difference(trial, pair):
    fits, risks = trial.smaller
    table = rf.compare({name: fits[name] for name in pair}).table()
    (best, other), row = table.index, table.iloc[1]
    # The table puts the winner first. Errors need one direction in every sample.
    sign = 1 if other == pair[0] else -1
    low, high = np.sort([sign * row.low, sign * row.high])
    return [judged("difference", sign * row.difference, low, high, sign * (risks[other] - risks[best]))]


def metrics_for(model):
    """R² is left out where the fit is not of a mean, and with an offset, where it is of the rate."""
    if model.loss == "logistic":
        return ["auc", "brier", "calibration_slope"]
    return ["mae"] if model.loss in ("huber", "quantile") or model.exposure else ["mae", "r2"]


def measures(model, kinds):
    """Each line of the report that applies to this model, and the function that gives its records."""
    by_kind = {
        "coefficients": {"coefficients": coefficients},
        "tests": {"tests": tests},
        "predictions": {"predictions": predictions},
        "outcomes": {} if model.loss == "logistic" else {"outcomes": outcomes},
        "risk": {"risk": risk},
        "metrics": {f"metrics: {name}": partial(metric, name=name) for name in metrics_for(model)},
        "differences": {
            "differences: nested": partial(difference, pair=("first", "full")),
            "differences: not nested": partial(difference, pair=("first", "last")),
        },
        "penalised": {"penalised": penalised},
        "tuned": {"tuned": partial(penalised, tuned=True)},
    }
    return {line: function for kind in kinds for line, function in by_kind[kind].items()}


def records_of(trial, kinds):
    for line, measure in measures(trial.model, kinds).items():
        if trial.new is None and line.startswith(("outcomes", "risk", "metrics", "differences")):
            continue
        found = [("refused", np.nan, np.nan, np.nan)]
        try:
            with suppress(rf.RiskfitError):
                found = measure(trial)
        except Exception as error:
            error.add_note(f"In {line} for {trial.model.data}, size {trial.key[1]}, sample {trial.number}.")
            raise
        yield from ((line, trial.number, *record) for record in found)


def is_dominated(population, size, *, absolute=False):
    """By a few rows: the best model's risk, or that of most fitted ones, as where a log link extrapolates.

    With `absolute`, the mean absolute error takes the risk's place.
    """
    loss, found = population.model.loss, []

    def errors(eta):
        return np.abs(population.y - truth.mean_of(loss, eta))

    for number in range(0 if population.model.stratum == "series" else JUDGED_SAMPLES):
        trial = Trial(population, size, number)
        with suppress(rf.RiskfitError), warnings.catch_warnings(action="ignore"):
            losses = errors(trial.eta) if absolute else truth.row_losses(loss, population.y, trial.eta, trial.setting)
            found.append(population.dominated(size, losses))
    best = errors(population.eta) if absolute else population.best_losses()
    return population.dominated(size, best) or sum(found) > len(found) / 2


def run_case(population, size, samples, kinds):
    with warnings.catch_warnings(action="ignore"):
        found = [record for number in range(samples) for record in records_of(Trial(population, size, number), kinds)]
    records = pd.DataFrame(found, columns=["kind", "sample", "item", "covered", "width", "error"])
    if is_dominated(population, size):
        records["kind"] = records.kind.replace(APART)
    if (records.kind == "metrics: mae").any() and is_dominated(population, size, absolute=True):
        records["kind"] = records.kind.replace({"metrics: mae": "metrics: mae, dominated"})
    model = population.model
    return records.assign(data=model.data, size=size, stratum=model.stratum, loss=model.loss)
