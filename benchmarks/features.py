"""`python benchmarks/features.py` times each feature at three sizes, as a multiple of one plain fit."""

import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import as_users_run_it, design

import riskfit as rf

SHAPES = [(200, 5), (200, 50), (20_000, 5), (20_000, 100), (2_000_000, 5), (2_000_000, 30)]


def seconds(run):
    """The best of a few calls. The callers make a new fit each time wherever a result would be cached."""
    times = []
    while len(times) < 5 and sum(times) < 0.3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def features(n, p, folder):
    X, eta, rng = design(n, p)
    y, event, firm = (
        eta + rng.standard_normal(n),
        eta / 2 + rng.logistic(size=n) > 0,
        rng.integers(0, n // 10, n) % 10_000,
    )
    frame, path = pd.DataFrame(X).add_prefix("x").assign(y=y), f"{folder}/data.parquet"
    frame.to_parquet(path)
    fit, classifier = rf.fit(X, y), rf.fit(X, event, loss="logistic")
    smaller, counts, amounts = rf.fit(X[:, :2], y), rng.poisson(np.exp(eta / 2)), np.exp(y / 2)
    command = [Path(sys.executable).with_name("riskfit"), "fit", path, "y ~ ."]
    yield "plain fit", lambda: rf.fit(X, y)
    yield "from a formula", lambda: rf.fit("y ~ .", frame)
    yield "from the command line", lambda: subprocess.run(command, check=True, capture_output=True)
    yield "with a spline", lambda: rf.fit("y ~ . - x0 + spline(x0, df=5)", frame)
    yield "with a tuned smooth", lambda: rf.fit("y ~ . - x0 + smooth(x0)", frame)
    losses = {"logistic": event, "probit": event, "poisson": counts, "negative_binomial": counts, "gamma": amounts}
    for loss, outcome in (
        losses | {"huber": y, "absolute": y, "hinge": event, "multinomial": np.digitize(y, [-1, 1])}
    ).items():
        yield (
            loss,
            lambda loss=loss, outcome=outcome: rf.fit(
                X, outcome, loss=loss, penalty=rf.ridge(0.1) if n < 10 * p else None
            ),
        )
    yield "clusters", lambda: rf.fit(X, y, cluster=firm)
    yield "time", lambda: rf.fit(X, y, time=np.arange(n))
    for penalty in (rf.ridge(), rf.lasso(), rf.l1_ball(0.5)):
        yield penalty.describe(), lambda penalty=penalty: rf.fit(X, y, penalty=penalty)
    yield "tuned ridge, with risk()", lambda: rf.fit(X, y, penalty=rf.ridge()).risk()
    yield "select among 4", lambda: rf.select("y ~ . - x0 + poly(x0, {d})", frame, {"d": range(1, 5)})
    yield "compare", lambda: rf.compare([fit, smaller])
    yield "predict", lambda: fit.predict(X)
    yield "rows", fit.rows
    yield "HC2", lambda: fit.cov("HC2")
    yield "10-fold", lambda: fit.risk("cv", seed=next(SEEDS))
    yield "AUC", lambda: classifier.risk(metric="auc")
    yield "calibration slope", lambda: classifier.risk(metric="calibration_slope")
    yield "learning curve", fit.learning_curve
    yield "approximation error", lambda: fit.regret().approximation
    yield "fit, print and save", lambda: (str(own := rf.fit(X, y)), own.save(f"{folder}/model.json"))
    yield "report", lambda: fit.report(f"{folder}/report.html")


SEEDS = itertools.count(1)

if __name__ == "__main__":
    as_users_run_it()
    warnings.simplefilter("ignore")
    table = {}
    for n, p in [SHAPES[int(at)] for at in sys.argv[1:]] or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            table[f"{n:,} × {p}"] = {name: seconds(run) for name, run in features(n, p, folder)}
    times = pd.DataFrame(table)
    ratios = times / times.loc["plain fit"]
    print("| Feature |", " | ".join(times), "|\n|" + " --- |" * (1 + times.shape[1]))
    for name in ratios.iloc[:, -1].sort_values(ascending=False).index:
        cells = (
            f"{own:.2g} s ({ratio:.{int(ratio < 10)}f}×)"
            for own, ratio in zip(times.loc[name], ratios.loc[name], strict=True)
        )
        print(f"| {name} |", " | ".join(cells), "|")
