"""The rows needed for a calibration slope, against refitting at that size."""

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, dataset, refused, simulated
from scipy.special import expit

import riskfit as rf

DATA = simulated(400)
# name -> the mean, and its derivative, of η
CANONICAL = {
    "logistic": (expit, lambda eta: expit(eta) * expit(-eta)),
    "poisson": (np.exp, np.exp),
    "squared": (np.asarray, np.ones_like),
}


def newton(loss, X, y, offset, start):
    mean, slope = CANONICAL[loss]
    theta = np.array(start, float)
    for _ in range(7):
        eta = X @ theta + offset
        theta += np.linalg.solve((X.T * slope(eta)) @ X, X.T @ (y - mean(eta)))
    return theta


def population(loss, inputs, intercept, signal, rng, n=12_000):
    X, offset = rng.normal(size=(n, inputs)), rng.normal(size=n) / 2 * (loss == "poisson")
    mean = CANONICAL[loss][0](intercept + signal * X.sum(axis=1) / inputs**0.5 + offset)
    if loss == "squared":
        return X, mean + rng.normal(size=n), offset
    return X, rng.poisson(mean) if loss == "poisson" else 1.0 * (rng.random(n) < mean), offset


def mean_slope(loss, X, y, offset, n, rng, samples=300):
    """Over fits to samples of n rows, each recalibrated on all the rows."""
    design, slopes = np.column_stack([np.ones(len(y)), X]), []
    start = rf.fit(X, y, loss=loss, offset=offset).coef
    for _ in range(samples):
        rows = rng.integers(len(y), size=n)
        eta = design @ newton(loss, design[rows], y[rows], offset[rows], start)
        slopes.append(newton(loss, np.column_stack([design[:, 0], eta]), y, offset, [0, 0.6])[1])
    return np.mean(slopes)


@pytest.mark.parametrize(
    "world",
    [
        ("logistic", 10, -1.5, 2.5),
        ("logistic", 12, -3.5, 1.0),
        ("logistic", 8, 0, 0.5),
        ("poisson", 10, -1, 0.6),
        ("squared", 25, 0, 1.0),
    ],
)
def test_the_mean_slope_at_the_advised_size(world):
    rng, loss = np.random.default_rng(0), world[0]
    X, y, offset = population(*world, rng, 6000)
    needed = rf.fit(X, y, loss=loss, offset=offset).rows_needed(slope=0.9).value
    assert mean_slope(loss, X, y, offset, int(needed), rng) == pytest.approx(0.9, abs=0.02)


def test_overdispersed_visits_to_a_doctor():
    people, rng = dataset("AER", "NMES1988"), np.random.default_rng(1)
    X, y = people[["chronic", "age", "school", "income"]].to_numpy(), people.visits.to_numpy()
    X = np.column_stack([X, people.insurance == "yes", people.gender == "male"])
    needed = rf.fit(X, y, loss="poisson").rows_needed(slope=0.9).value
    assert mean_slope("poisson", X, y, np.zeros(len(y)), int(needed), rng) == pytest.approx(0.9, abs=0.02)


def test_the_range_covers_and_is_no_wider_than_it_needs():
    """For least squares, the slope is θ'θ̂ / θ̂'θ̂, so the true size can be found without fitting."""
    rng, theta = np.random.default_rng(2), np.full(8, 0.5 / 8**0.5)
    errors, sizes = rng.normal(size=(20_000, 8)), np.arange(150, 350, 4)
    fitted = (theta + errors / np.sqrt(size - 10) for size in sizes)
    truth = np.interp(0.9, [np.mean(own @ theta / np.vecdot(own, own)) for own in fitted], sizes)
    found = []
    for _ in range(200):
        X = rng.normal(size=(600, 8))
        found.append(rf.fit(X, X @ theta + rng.normal(size=600)).rows_needed(slope=0.9, level=0.8))
    assert np.median([own.value for own in found]) == pytest.approx(truth, rel=0.05)
    assert 0.73 < np.mean([own.low < truth < own.high for own in found]) < 0.88


def test_a_small_strong_pilot_is_not_misled():
    rng = np.random.default_rng(3)
    X, y, _ = population("logistic", 20, 0, 4.0, rng, 40_000)
    pilots = [rf.fit(X[at::50], y[at::50], loss="logistic").rows_needed(slope=0.9).value for at in range(50)]
    assert np.median(pilots) == pytest.approx(rf.fit(X, y, loss="logistic").rows_needed(slope=0.9).value, rel=0.05)


@pytest.mark.parametrize("name", ["squared", "logistic", "probit", "poisson", "gamma", "tweedie"])
def test_counts_are_repeated_rows(name):
    loss, outcome = LOSSES[name]
    formula = f"{outcome} ~ x + z + g + offset(o)"
    counted = rf.fit(formula, DATA, loss=loss, counts="c", weights="w").rows_needed(slope=0.9)
    repeated = rf.fit(formula, DATA.loc[DATA.index.repeat(DATA.c)], loss=loss, weights="w").rows_needed(slope=0.9)
    close(list(vars(counted).values()), list(vars(repeated).values()), 1e-4)


def test_the_outcome_s_units_do_not_matter():
    plain, moved = (rf.fit(f"{outcome} ~ x + z + g", DATA) for outcome in ("y", "I(1e9 + 30 * y)"))
    assert moved.rows_needed(slope=0.9).value == plain.rows_needed(slope=0.9).value


def test_copies_in_a_cluster_and_wasted_weights_add_nothing():
    data, formula = simulated(3000), "event ~ x + z + g + o"
    alone = rf.fit(formula, data, loss="logistic").rows_needed(slope=0.95).value
    copied = rf.fit(formula, pd.concat([data] * 3), loss="logistic", cluster="t")
    diluted = rf.fit(formula, pd.concat([data.assign(w=1), data.assign(w=1e-9)]), loss="logistic", weights="w")
    assert copied.rows_needed(slope=0.95).value == pytest.approx(3 * alone, rel=0.03)
    assert diluted.rows_needed(slope=0.95).value == pytest.approx(2 * alone, rel=0.03)


@pytest.mark.parametrize(
    ("formula", "options", "match"),
    [
        ("y ~ x + z", {"penalty": rf.ridge(0.1)}, "penalty"),
        ("y ~ smooth(x)", {}, "smooth"),
        ("y ~ x", {"loss": "absolute"}, "one mean"),
        ("label ~ x", {"loss": "multinomial"}, "one mean"),
        ("count ~ offset(o)", {"loss": "poisson"}, "constant"),
        ("I(2 * x) ~ x + z", {"cluster": "firm"}, "every outcome"),
        ("I(y + 5) ~ 0 + z", {}, "intercept"),
    ],
)
def test_refusals(formula, options, match):
    with refused(match):
        rf.fit(formula, DATA, **options).rows_needed(slope=0.9)
