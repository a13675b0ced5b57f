"""Regret, learning curves and the rows needed, against their formulas and against refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import close, simulated
from scipy import stats
from scipy.special import logit
from sklearn.tree import DecisionTreeRegressor

import riskfit as rf
from riskfit.evaluation.learning_curve import EstimationError
from riskfit.learners.regression import Regression
from riskfit.learners.slope import SlopeForecast

N = 120
DATA = simulated(N)
X, Y = np.column_stack([np.ones(N), DATA.x, DATA.z]), DATA.y.to_numpy()
HESSIAN = 2 * X.T @ X
Z = stats.norm.ppf(0.975)


def least_squares(X, y, weights):
    return np.linalg.lstsq(X * np.sqrt(weights)[:, None], y * np.sqrt(weights))[0]


def by_refits(groups):
    """The coefficients' jackknife covariance, and the standard error of its trace against the Hessian."""
    moves = np.array([least_squares(X, Y, groups != own) for own in np.unique(groups)]) - np.linalg.lstsq(X, Y)[0]
    sizes = np.vecdot(moves @ HESSIAN, moves)
    return moves.T @ moves, np.sqrt(len(sizes) * sizes.var())


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"time": "t"}], ids=str)
def test_estimation_error_and_its_two_ranges(options):
    fit = rf.fit("y ~ x + z", DATA, **options)
    if "time" in options:
        values = np.linalg.eigvals(HESSIAN @ fit.cov().to_numpy())
        se = np.sqrt(2 * values @ values / fit.table().df.median())
    else:
        covariance, se = by_refits(DATA[options.get("cluster", "t")].to_numpy())
        values = np.linalg.eigvals(HESSIAN @ covariance)
    mean, shape, own = values.sum() / (2 * N), values.sum() ** 2 / (values @ values), fit.regret().estimation
    close([own.value, own.low, own.high], mean * np.array([1, *stats.chi2.interval(0.95, shape) / shape]))
    needed, means = fit.rows_needed(excess=1e-6), mean * np.exp(np.array([0, -Z, Z]) * se / values.sum())
    close([needed.value, needed.low, needed.high], np.ceil(4 + (N - 4) * means / 1e-6))


def test_estimation_error_is_held_under_the_gap_to_the_training_risk():
    fit = rf.fit("y ~ x + z", DATA.assign(x=DATA.x.mask(DATA.t == 0, 100.0)))
    rows = fit.rows()
    assert (rows.loo_loss * rows.leverage).mean() > 0.9 * fit.optimism()
    close(fit.regret().estimation.value, 0.9 * fit.optimism())


def test_classes_do_not_multiply_the_rows_that_coefficients_use_up():
    fit = rf.fit("label ~ x + z", DATA, loss="multinomial")
    assert fit.rows_needed(excess=fit.regret().estimation.value / 10).value == pytest.approx(4 + 10 * (N - 4), abs=1)


def test_a_forecast_and_the_rows_for_a_risk_allow_for_both_errors():
    fit = rf.fit("y ~ x + z", DATA)
    risk, regret, (_, se) = fit.risk(), fit.regret(), by_refits(np.arange(N))
    error, floor = regret.estimation.value, regret.best_in_class
    least, most = error * np.exp(np.array([-Z, Z]) * se / (2 * N * error))
    gained = 1 - (N - 4) / (1000 - 4)
    value = risk.value - gained * error
    down, up = np.hypot(
        [risk.value - risk.low, risk.high - risk.value], [gained * (most - error), gained * (error - least)]
    )
    close(fit.learning_curve([1000]).iloc[0], [1000, value, value - down, value + up])
    target = floor.high + 0.001
    needed, spare = fit.rows_needed(risk=target), target - np.array([floor.value, floor.low, floor.high])
    close([needed.value, needed.low, needed.high], np.ceil(4 + (N - 4) * np.array([error, least, most]) / spare))


def test_a_richer_model_wins_where_the_learning_curves_cross():
    data = DATA.assign(y=DATA.y + 0.1 * DATA.z)
    simple, rich = rf.fit("y ~ x + g", data), rf.fit("y ~ x + g + z + o + w", data)
    needed = rich.rows_needed(beat=simple)
    assert needed.low < N < needed.value < needed.high
    sizes = [0.99 * needed.value, 1.01 * needed.value]
    before, after = rich.learning_curve(sizes).risk - simple.learning_curve(sizes).risk
    assert before > 0 > after


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}], ids=str)
def test_the_risk_with_fewer_rows_is_that_of_refits_on_the_rows_that_they_left(options, monkeypatch):
    data, refit, subsamples = DATA.assign(firm=DATA.t // 6), Regression.fit, []

    def recorded(learner, view):
        subsamples.append(np.isin(np.arange(N), view(learner.solution.problem.raw.gather()).index))
        return refit(learner, view)

    monkeypatch.setattr(Regression, "fit", recorded)
    fit, weights = rf.fit("y ~ x + z", data, **options), data.w.to_numpy() ** ("weights" in options)
    found, risk, held = fit.learning_curve([24]).iloc[0], fit.risk(), fit.rows().loo_loss
    assert all(drawn.sum() == 24 for drawn in subsamples)
    assert all(data.firm[drawn].nunique() == 4 for drawn in subsamples) == ("cluster" in options)
    gaps = [
        np.average(np.square(Y - X @ least_squares(X, Y, weights * drawn)) - held, weights=weights * ~drawn)
        for drawn in subsamples
    ]
    value, noise = risk.value + np.mean(gaps), stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    down, up = np.hypot(value * np.array([1 - risk.low / risk.value, risk.high / risk.value - 1]), noise)
    close(found, [24, value, value - down, value + up])


@pytest.mark.parametrize(
    "options",
    [{"cluster": "firm"}, {"cluster": "firm", "weights": "w", "counts": "c", "offset": "o"}, {"time": "t"}],
    ids=str,
)
def test_an_estimators_gain_is_that_on_real_folds_less_the_folds_estimation_error(options):
    data = DATA.assign(y=DATA.y + 3 * np.sign(DATA.x), firm=DATA.t % 5)
    y, full = data.y.to_numpy(), "offset" in options
    mass, offset = (data.w * data.c).to_numpy() ** full, data.o.to_numpy() * full
    inputs, stump = data[["x", "o"] if full else ["x"]].to_numpy(), DecisionTreeRegressor(max_depth=2, random_state=0)
    if "time" in options:
        folds = [(data.t < start, data.t // 20 == start // 20) for start in (60, 80, 100)]
    else:
        folds = [(data.firm != own, data.firm == own) for own in range(5)]
    gains = []
    for seen, out in folds:
        line = offset + X[:, :2] @ least_squares(X[:, :2], y - offset, mass * seen.to_numpy())
        tree = stump.fit(inputs[seen], y[seen], mass[seen]).predict(inputs)
        gains.append(np.average(np.square(y - line) - np.square(y - tree), weights=mass * out))
    fit = rf.fit("y ~ x", data, **options)
    regret = fit.regret(stump)
    growth = (fit.n - 3) / (0.8 * fit.n - 3)
    gain = np.average(gains, weights=[mass[out].sum() for _, out in folds])
    close(regret.approximation.value, gain - growth * regret.estimation.value)
    if options == {"cluster": "firm"}:
        close(regret.approximation.se, np.hypot(stats.sem(gains), growth * regret.estimation.se))


@pytest.mark.parametrize(("formula", "missing"), [("y ~ c + d", "c * d"), ("y ~ x", "sin(4 * x)")])
def test_the_default_reference_finds_a_product_and_a_wave(formula, missing):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 400), "c": [-1, 1] * 200, "d": [-1, -1, 1, 1] * 100})
    part = data.eval(missing)
    found = rf.fit(formula, data.assign(y=part + rng.normal(0, 0.5, 400))).regret().approximation
    assert abs(found.value - rf.fit(formula, data.assign(y=part)).risk("train").value) < 3 * found.se < found.value


def test_shrinkage_is_what_the_penalty_adds_to_the_best_risk():
    plain, shrunk = (rf.fit("y ~ x + z", DATA, penalty=penalty).regret("y ~ x + z") for penalty in (None, rf.ridge(3)))
    close(shrunk.shrinkage, shrunk.best_in_class.value - plain.best_in_class.value)
    assert f"about {shrunk.shrinkage + shrunk.estimation.value:.2g}," in shrunk.advice


@pytest.mark.parametrize(
    ("n", "size", "advice"),
    [(200, 0.0, "More data would help"), (9000, 0.0, "More data would barely"), (200, 0.7, "Both"), (200, 2.0, "Try")],
)
def test_the_advice_weighs_more_data_against_a_richer_model(n, size, advice):
    data = simulated(n).assign(firm=np.arange(n) // 2 % 25, flag=np.arange(n) % 2 * 2 - 1)
    fit = rf.fit("y ~ x + z + g + C(firm)", data.assign(y=data.y + size * data.flag))
    assert fit.regret("y ~ x + z + g + C(firm) + flag").advice.startswith(advice)


def test_the_rows_for_a_slope_near_one_follow_the_delta_method():
    """Each group has its own log odds, so the calibration slope is a function of independent shares."""
    shares, step = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.9, 0.97]), 1e-4

    def slope(found):
        return sm.GLM(shares, sm.add_constant(logit(found)), sm.families.Binomial()).fit(tol=1e-14).params[1]

    bends = np.array([slope(shares + move) + slope(shares - move) - 2 for move in step * np.eye(8)]) / step**2
    shortfall = -8 * bends @ (shares * (1 - shares)) / 2  # times 1 / n
    fit = rf.fit("p ~ g", pd.DataFrame({"p": shares, "g": list("abcdefgh"), "n": 10**6}), loss="logistic", counts="n")
    close(fit.rows_needed(slope=0.9999).value, shortfall / 0.0001, 0.002)


def test_the_range_for_a_slope_has_students_tails():
    error = EstimationError(mean=0.02, se=0.002, shape=8.0, n=500, df=9.0, dispersion=1.0)
    few, many = (SlopeForecast(200.0, 30.0, 8.0, 8.0, df) for df in (4, np.inf))
    level = 2 * stats.t.cdf(Z, 4) - 1
    assert few.rows(error, 0.9, level) == many.rows(error, 0.9, 0.95)
