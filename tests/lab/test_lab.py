import numpy as np
import pandas as pd
import pytest
from helpers import close

import riskfit as rf
from riskfit.lab import studies


def test_the_toy_example():
    means = rf.lab.study(rf.lab.toy(), "y ~ 1", n=20, reps=40_000).summary()
    for name, expected in {"train": 0.95, "true": 1.05, "generalization": 0.10, "loo": 1 + 1 / 19}.items():
        assert abs(means["mean"][name] - expected) < 4 * means.mc_error[name]


@pytest.mark.parametrize(
    ("world", "n"), [(rf.lab.linear(14), 50), (rf.lab.linear(4, sd=lambda frame: 0.3 + np.abs(frame["x1"])), 200)]
)
def test_the_risk_interval_covers_and_estimation_error_is_unbiased(world, n):
    means = rf.lab.study(world, "y ~ .", n, reps=3000).summary()["mean"]
    assert 0.93 < means.covered < 0.98
    assert 0.85 < means.estimated_estimation / means.estimation < 1.15


@pytest.mark.parametrize(
    ("world", "formula", "penalty"),
    [
        (rf.lab.regression(), "y ~ poly(x, 3)", None),
        (rf.lab.regression(), "y ~ spline(x, df=3)", None),
        (rf.lab.classification(3), "y ~ x1 + x2", None),
        (rf.lab.counts(3), "y ~ .", rf.ridge(0.5)),
        (rf.lab.linear(3), "y ~ .", rf.lasso(0.2)),
        (rf.lab.linear(3), "y ~ .", rf.l2_ball(0.5)),
    ],
)
def test_the_parts_add_up_in_every_run(world, formula, penalty):
    runs = rf.lab.study(world, formula, 60, reps=6, penalty=penalty, population=5000).runs
    close(runs.generalization + runs.negative + runs.lln, runs.estimation, 1e-9)
    close(runs.bayes + runs.approximation + runs.estimation, runs.true, 1e-12)
    assert (runs.negative < 1e-9).all() and (runs.estimation > -1e-9).all() and (runs.approximation > -1e-9).all()


def test_the_batched_path_equals_fitting_each_sample():
    samples = []

    def sample(n, rng):
        samples.append(rf.lab.regression().sample(n, rng))
        return samples[-1]

    world = rf.lab.World(sample=sample, best=lambda frame: np.sin(np.pi * frame.x))
    run = rf.lab.study(world, "y ~ x + I(x^2)", 25, reps=3).runs.iloc[-1]
    fit = rf.fit("y ~ x + I(x^2)", next(own for own in reversed(samples) if len(own) == 25))
    close(
        run[["loo", "loo_low", "loo_high", "trace", "x"]],
        [fit.risk().value, fit.risk().low, fit.risk().high, fit.risk("trace").value, fit.coef["x"]],
        1e-9,
    )
    assert run.true == pytest.approx(fit.risk(data=samples[0]).value, rel=0.02)


def test_a_richer_class_never_has_more_approximation_error():
    summary = rf.lab.study(rf.lab.regression(), "y ~ poly(x, {d})", 60, reps=300, grid={"d": range(6)}).summary()
    assert (np.diff(summary["approximation", "mean"]) < 1e-12).all()
    assert summary["estimation", "mean"][5] > summary["estimation", "mean"][3]


def test_the_number_of_workers_changes_nothing(monkeypatch):
    monkeypatch.setattr(studies, "PROCESSES_FROM", 1)
    one, two = (
        rf.lab.study(rf.lab.classification(2), "y ~ .", 40, 30, workers=count, population=2000).runs for count in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two, rtol=1e-12)


@pytest.mark.parametrize("idea", rf.lab.LESSONS)
def test_each_lesson_gives_a_table_and_a_figure(idea):
    lesson = rf.lab.lesson(idea, reps=3, noise="laplace")
    assert np.isfinite(lesson.table.iloc[:, 0]).all() and lesson.figure.axes
