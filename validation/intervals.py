"""Coverage of intervals, and bias of risk estimates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tools import covers, mean, percent, ratio, repeat, topic

import riskfit as rf
from riskfit import lab


def unequal(frame):
    return np.sqrt(0.2 + 0.8 * np.square(frame["x1"]))


@topic
def risk():
    """Risk and estimation error

    p counts the intercept. The ratios are of means: estimate over truth. A penalised fit's class is the ball through
    its solution.
    """
    squared = {
        "normal noise": lambda p: lab.linear(p),
        "unequal noise": lambda p: lab.linear(p, sd=unequal),
        "t5 noise": lambda p: lab.linear(p, noise="t5"),
    }
    cases = [(name, make(4), n, None) for name, make in squared.items() for n in (50, 200, 1000)]
    cases += [(name, squared[name](int(0.3 * n) - 1), n, None) for name in list(squared)[:2] for n in (50, 200)]
    cases += [
        ("normal noise", lab.linear(299), 1000, None),
        ("lognormal noise", lab.linear(4, noise="lognormal"), 200, None),
    ]
    for name, make in (("logistic", lab.classification), ("Poisson", lab.counts)):
        cases += [(name, make(4), n, None) for n in (50, 200, 1000)] + [(name, make(19), 200, None)]
    cases += [
        ("Poisson", lab.counts(29), 100, None),
        ("median", replace(lab.linear(9), loss="absolute", bayes=None), 100, None),
    ]
    cases += [("ridge", lab.linear(29), 100, rf.ridge(0.5)), ("lasso", lab.linear(29), 100, rf.lasso(0.15))]
    cases += [("logistic ridge", lab.classification(19), 100, rf.ridge(0.05))]
    for name, world, n, penalty in cases:
        p = world.sample(2, np.random.default_rng(0)).shape[1]
        reps = 300 if penalty else 600 if world.loss != "squared" or p > 100 else 4000
        runs = lab.study(
            world, "y ~ .", n, reps, penalty=penalty, population=10_000 if penalty else 40_000
        ).runs.dropna(subset="true")
        yield {
            "Case": name,
            "n": n,
            "p": p,
            "Interval covers": percent(runs.true.between(runs.loo_low, runs.loo_high)),
            "Leave-one-out": ratio(runs.loo, runs.true),
            "Trace formula": ratio(runs.trace, runs.true),
            "Estimation error": ratio(runs.estimated_estimation, runs.estimation),
        }


def clustered(rng, clusters, loss="squared"):
    """Clusters of 5 to 35 rows. Half the variance of x, and of the noise, is shared within one."""
    firm = np.repeat(np.arange(clusters), rng.integers(5, 36, clusters))
    x, noise = ((rng.normal(size=clusters)[firm] + rng.normal(size=len(firm))) / np.sqrt(2) for _ in range(2))
    z = rng.normal(size=clusters)[firm]
    return pd.DataFrame({"firm": firm, "x": x, "z": z, "y": x + noise if loss == "squared" else x + noise > 0})


def series(rng, n):
    x, noise = lfilter([np.sqrt(0.75)], [1, -0.5], rng.normal(size=(2, n + 50)))[:, 50:]
    return pd.DataFrame({"t": np.arange(n), "x": x, "y": x + noise})


@topic
def dependent():
    """Risk with dependent rows

    Clusters have 5 to 35 rows, and share half their noise. The series have an autocorrelation of 0.5.
    """
    rng = np.random.default_rng(0)
    cases = [(f"{count} clusters", count, "squared", "x + z") for count in (10, 50)]
    cases += [
        ("50 clusters, with their dummies", 50, "squared", "x + C(firm)"),
        ("50 clusters, logistic", 50, "logistic", "x + z"),
    ]
    for name, count, loss, right in [*cases, ("a series of 300", 300, "squared", "x")]:
        in_time = right == "x"
        new = None if loss == "squared" else clustered(rng, 20_000, loss).drop(columns="firm")

        def experiment(rng, count=count, loss=loss, right=right, in_time=in_time, new=new):
            data, unit = (
                (series(rng, count), {"time": "t"}) if in_time else (clustered(rng, count, loss), {"cluster": "firm"})
            )
            fit = rf.fit(f"y ~ {right}", data, loss=loss, **unit)
            if loss == "squared":  # the inputs and the noise have variance 1, and the slope of x is 1
                at = fit.predict({"x": [0, 1, 0], "z": [0, 0, 1], "firm": -1}, unseen="average").estimate
                true = 1 + at[0] ** 2 + (at[1] - at[0] - 1) ** 2 + (at[2] - at[0]) ** 2
            else:
                true = fit.risk(data=new).value
            return {
                "covered": covers(fit.risk(), true),
                "risk": fit.risk().value,
                "rows": fit.risk(new="row").value,
                "true": true,
            }

        runs = repeat(experiment, 600)
        yield {
            "Case": name,
            "Interval covers": percent(runs.covered),
            "Risk": ratio(runs.risk, runs.true),
            "By rows instead": ratio(runs.rows, runs.true),
        }


@topic
def coefficients():
    """Coefficients and curves"""
    grid = pd.DataFrame({"x": np.linspace(-0.95, 0.95, 40)})

    def slope(fit, name="x1", truth=1.0):
        return covers(fit.table().loc[name], truth)

    def band(rng):
        predicted = rf.fit("y ~ poly(x, 4)", lab.regression(np.square).sample(150, rng)).predict(grid, "band")
        return float((grid.x**2).between(predicted.low, predicted.high).all())

    def logistic(rng):
        return rf.fit("y ~ x1", lab.classification(1, 1.0).sample(150, rng), loss="logistic")

    one, noisy = lab.linear(1), lab.linear(1, sd=unequal)
    cases = {
        "HC3, unequal noise, n = 50": lambda rng: slope(rf.fit("y ~ x1", noisy.sample(50, rng))),
        "HC3, logistic, n = 150": lambda rng: slope(logistic(rng)),
        "derive, its odds ratio": lambda rng: covers(logistic(rng).derive("exp(x1)"), np.e),
        "predict, its probability at x = 1": lambda rng: covers(
            logistic(rng).predict({"x1": 1}).iloc[0], 1 / (1 + 1 / np.e)
        ),
        "CR2, 10 clusters": lambda rng: slope(rf.fit("y ~ x + z", clustered(rng, 10), cluster="firm"), "x"),
        "CR2, 10 clusters, a cluster-level input": lambda rng: slope(
            rf.fit("y ~ x + z", clustered(rng, 10), cluster="firm"), "z", 0
        ),
        "EWC, a series of 300": lambda rng: slope(rf.fit("y ~ x", series(rng, 300), time="t"), "x"),
        "Median, n = 200": lambda rng: slope(rf.fit("y ~ x1", one.sample(200, rng), loss="absolute")),
        "Median, unequal noise, n = 200": lambda rng: slope(rf.fit("y ~ x1", noisy.sample(200, rng), loss="absolute")),
        "Quantile 0.9, n = 200": lambda rng: slope(rf.fit("y ~ x1", one.sample(200, rng), loss=rf.quantile(0.9))),
        "Quantile 0.99, n = 200": lambda rng: slope(rf.fit("y ~ x1", one.sample(200, rng), loss=rf.quantile(0.99))),
        "A simultaneous band, n = 150": band,
        "A true null of 4 terms is kept, n = 100": lambda rng: (
            rf.fit("y ~ .", lab.linear(4, 0.0).sample(100, rng)).test(["x1", "x2", "x3", "x4"]).p > 0.05
        ),
    }
    for name, experiment in cases.items():
        yield {"Case": name, "Covers": percent(repeat(experiment, 1000)[0])}


@topic
def outcomes():
    """Intervals for a new outcome

    The halves are the new rows with less and with more noise than the median.
    """
    cases = {
        "noise rising with x": (lab.regression(sd=lambda frame: 0.1 + (frame["x"] + 1) / 2), "poly(x, 5)", "x"),
        "noise high at both ends of one of 4 inputs": (lab.linear(4, sd=unequal), ".", "abs(x1)"),
        "equal, skewed noise": (lab.linear(4, noise="exponential"), ".", "x1"),
    }
    for name, (world, right, noisiness) in cases.items():
        for n in (100, 500):

            def experiment(rng, world=world, right=right, noisiness=noisiness, n=n):
                new = world.sample(2000, rng)
                predicted = rf.fit(f"y ~ {right}", world.sample(n, rng)).predict(new, "outcome")
                inside, noisy = (
                    new.y.between(predicted.low, predicted.high),
                    new.eval(noisiness) > new.eval(noisiness).median(),
                )
                return {"Quiet half": inside[~noisy].mean(), "Noisy half": inside[noisy].mean()}

            yield {"Case": name, "n": n, **repeat(experiment, 200).apply(percent)}


@topic
def metrics():
    """Metrics

    There are 5 inputs and 100 rows. The error is the estimate minus the truth. A calibration slope has no finite mean
    error without signal, so only its median is given.
    """
    cases = [
        (f"logistic, signal {signal}", lab.classification(5, signal), ["auc", "brier", "error", "calibration_slope"])
        for signal in (0, 1.5)
    ]
    for name, world, names in [*cases, ("squared", lab.linear(5), ["mae", "r2", "calibration_slope"])]:
        new = world.sample(30_000, np.random.default_rng(0))

        def experiment(rng, world=world, names=names, new=new):
            fit, found = rf.fit("y ~ .", world.sample(100, rng), loss=world.loss), {}
            for metric in names:
                estimate, true = fit.risk(metric=metric), fit.risk(metric=metric, data=new).value
                found |= {metric: estimate.value - true, f"{metric} covered": covers(estimate, true)}
            return found

        runs = repeat(experiment, 800)
        for metric in names:
            error = f"{runs[metric].median():+.3f}" if metric == "calibration_slope" else mean(runs[metric])
            yield {"Case": name, "Metric": metric, "Error": error, "Covers": percent(runs[f"{metric} covered"])}
