"""Tuning, selection and comparison."""

import subprocess
import tempfile

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tools import covers, percent, ratio, repeat, topic

import riskfit as rf


def glmnet_choices(samples, alpha):
    """The coefficients that 10-fold cv.glmnet chooses for each (X, y)."""
    n, p = samples[0][0].shape
    with tempfile.TemporaryDirectory() as folder:
        np.array([np.vstack([y, X.T]) for X, y in samples]).tofile(f"{folder}/in")
        script = f"""suppressMessages(library(glmnet)); set.seed(1)
            a <- array(readBin("{folder}/in", "double", {n * (p + 1) * len(samples)}), c({n}, {p + 1}, {len(samples)}))
            choose <- function(m) as.vector(coef(cv.glmnet(m[, -1], m[, 1], alpha = {alpha}), "lambda.min"))
            writeBin(as.vector(apply(a, 3, choose)), "{folder}/out")"""
        subprocess.run(["Rscript", "-e", script], check=True)
        return np.fromfile(f"{folder}/out").reshape(len(samples), p + 1)


@topic
def tuning():
    """Tuning without folds

    The true risk of riskfit's choice, over that of 10-fold cv.glmnet's on the same samples. There are 100 rows, and the
    noise has variance 1.
    """
    cases = [
        ("lasso", 30, 5, 1),
        ("lasso", 60, 40, 4),
        ("lasso", 200, 5, 1.25),
        ("lasso", 200, 25, 9),
        ("lasso", 500, 10, 4),
    ]
    for name, p, active, signal in [*cases, ("ridge", 30, 30, 1), ("ridge", 200, 200, 4)]:
        rng, truth = np.random.default_rng(p), np.r_[0, np.full(active, np.sqrt(signal / active)), np.zeros(p - active)]
        samples = [(X := rng.normal(size=(100, p)), X @ truth[1:] + rng.normal(size=100)) for _ in range(100)]
        ours = Parallel(-1)(
            delayed(lambda X, y, name=name: rf.fit(X, y, penalty=name).coef.to_numpy())(*sample) for sample in samples
        )
        halves = Parallel(2, "threading")(
            delayed(glmnet_choices)(half, int(name == "lasso")) for half in (samples[:50], samples[50:])
        )
        risks = [1 + np.square(np.array(found) - truth).sum(axis=1) for found in (ours, np.concatenate(halves))]
        yield {
            "Penalty": name,
            "Columns": p,
            "That matter": active,
            "Signal variance": signal,
            "Risk ratio": ratio(*risks),
        }


@topic
def winners():
    """The risk of a tuned fit

    There are 100 rows. The ratios are to the chosen model's true risk.
    """

    def useless(rng):
        data = pd.DataFrame(rng.normal(size=(100, 100))).add_prefix("x").assign(y=rng.normal(size=100))
        fit = rf.select(
            [f"y ~ {' + '.join(rng.choice(data.columns[:100], 3, replace=False))}" for _ in range(100)], data
        )
        return fit, 1 + np.square(fit.coef).sum()

    def penalised(rng, name):
        X, truth = rng.normal(size=(100, 30)), np.r_[0, np.full(5, 0.5), np.zeros(25)]
        fit = rf.fit(X, X @ truth[1:] + rng.normal(size=100), penalty=name)
        return fit, 1 + np.square(fit.coef - truth).sum()

    cases = {"The best of 100 useless three-column models": useless}
    cases |= {f"A tuned {name}, 30 columns": lambda rng, name=name: penalised(rng, name) for name in ("ridge", "lasso")}
    for name, make in cases.items():

        def experiment(rng, make=make):
            fit, true = make(rng)
            return {
                "risk": fit.risk().value,
                "score": fit.path.loo.min(),
                "true": true,
                "covered": covers(fit.risk(), true),
            }

        runs = repeat(experiment, 150)
        yield {
            "Search": name,
            "risk()": ratio(runs.risk, runs.true),
            "The winner's score": ratio(runs.score, runs.true),
            "Interval covers": percent(runs.covered),
        }


@topic
def differences():
    """The difference between two models

    The larger model has extra columns. They are useless, or just useful enough for a tie, or clearly useful. "Usual"
    is the mean difference ± 1.96 standard errors.
    """
    for n, extra, kind in [(50, 1, "useless"), (200, 1, "useless"), (200, 1, "tie"), (200, 5, "tie"), (50, 1, "clear")]:
        truth = np.r_[0, 1, np.full(extra, {"useless": 0, "tie": n**-0.5, "clear": 0.5}[kind])]

        def experiment(rng, n=n, truth=truth):
            X = rng.normal(size=(n, len(truth) - 1))
            y = X @ truth[1:] + rng.normal(size=n)
            fits = {"small": rf.fit(X[:, :1], y), "large": rf.fit(X, y)}
            table = rf.compare(fits).table()
            risks = [
                np.square(np.pad(fits[name].coef, (0, len(truth) - len(fits[name].coef))) - truth).sum()
                for name in table.index
            ]
            gaps = fits[table.index[1]].rows().loo_loss - fits[table.index[0]].rows().loo_loss
            return {
                "Covers": covers(table.iloc[1], risks[1] - risks[0]),
                "Usual": abs(gaps.mean() - risks[1] + risks[0]) < 1.96 * gaps.sem(),
            }

        yield {"n": n, "Extra columns": f"{extra}, {kind}", **repeat(experiment, 800).apply(percent)}
