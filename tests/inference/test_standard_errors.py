"""Standard errors, multipliers and criteria, each against a closed form or a separate computation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import close, codes, simulated
from scipy import optimize, stats
from scipy.signal import lfilter

import riskfit as rf
from riskfit.inference.serial import cosine_count
from riskfit.intervals import Moments

DATA = simulated(160)


def autocorrelation(values):
    centred = values - values.mean()
    return centred[1:] @ centred[:-1] / (centred @ centred)


@pytest.mark.parametrize(("growth", "noise"), [(0.0, 0.1), (0.003, 0.2), (0.01, 0.01)])
def test_a_forecasts_risk_allows_for_its_blocks_autocorrelation(growth, noise):
    data = DATA.assign(y=np.exp(growth * DATA.t) * ((-1.0) ** DATA.t + noise * DATA.y))
    fit = rf.fit("y ~ 1", data, time="t", lag=0)  # in 40 blocks of 4
    means = np.array([np.square(data.y[at : at + 4] - data.y[:at].mean()).mean() for at in range(80, 160, 4)])
    persistence = np.clip(autocorrelation(means) + 2 / 20, 0, 0.8)
    close(
        [fit.risk().value, fit.risk().se],
        [means.mean(), stats.sem(means) * np.sqrt((1 + persistence) / (1 - persistence))],
    )


@pytest.mark.parametrize(
    ("length", "rhos"), [(256, (0, 0)), (1024, (0.8, 0)), (1024, (0, 0.8)), (1024, (0.9, 0.9)), (28, (0.3, 0))]
)
def test_the_number_of_cosines_follows_its_rule(length, rhos):
    rng = np.random.default_rng(0)
    series = [lfilter([1], [1, -rho], rng.normal(size=length)) for rho in rhos]
    counts = [0.4 * length ** (2 / 3)]
    for sums in [length // 2**halvings for halvings in range(10) if length // 2**halvings >= 16]:
        a = max(0, *(autocorrelation(own.reshape(sums, -1).sum(axis=1)) for own in series)) + 2 / sums
        if sums == length or a > 2 / np.sqrt(sums):
            counts.append(sums * (1 - a) / (3.5 * (1 + a)))
    assert cosine_count(*(own[:, None] for own in series)) == max(int(min(counts)), 2)


@pytest.mark.parametrize(("kind", "lag"), [("EWC", None), ("HAC", 3)])
def test_weights_in_time_are_scaled_rows(kind, lag):
    root = np.sqrt(DATA.w)
    weighted = rf.fit("y ~ x", DATA, time="t", weights="w")
    scaled = rf.fit(np.column_stack([root, root * DATA.x]), root * DATA.y, time=DATA.t, intercept=False)
    close(weighted.cov(kind, lag=lag), scaled.cov(kind, lag=lag))


@pytest.mark.parametrize("power", [0.5, 3.0])
def test_a_tails_index_is_hills_up_to_a_cap_and_its_scale_has_the_tails_weight(power):
    rng = np.random.default_rng(0)
    values, weights = np.sort(rng.uniform(size=200) ** -power), np.linspace(0.2, 1.8, 200)
    spread, excess = Moments.of(values, weights).estimate(), values - values[0]
    index = min(np.log(excess[-10:] / excess[-11]).mean(), 0.8)
    close([spread.tail_index, spread.tail_scale], [index, excess[-11] * 10**index * index * weights[-10:].mean() / 200])


@pytest.mark.parametrize("searched", [1, 4])
def test_a_band_over_a_whole_line_is_scheffes(searched):
    data = DATA[:40].assign(y=DATA.y + 3 * DATA.x)
    fit = rf.select(["y ~ x", "y ~ z", "y ~ w", "y ~ o"][:searched], data)
    line = pd.DataFrame({"x": np.tan(np.linspace(-1.55, 1.55, 100))})
    with pytest.warns(rf.RiskfitWarning):
        band, mean = fit.predict(line, "band", 0.8), fit.predict(line, level=0.8)
    level, widest = 1 - 0.2 / searched, ((mean.high - mean.estimate) / mean.se).max()
    df = optimize.brentq(lambda df: stats.t.ppf(0.5 + level / 2, df) - widest, 2, 38)
    close((band.high - band.estimate) / band.se, np.sqrt(2 * stats.f.ppf(level, 2, df)), 0.02)


def test_a_probabilitys_standard_error_is_the_delta_methods():
    fit, other = rf.fit("event ~ x", DATA, loss="logistic"), np.column_stack([np.ones(160), DATA.x])
    found = fit.predict(DATA)
    close(found.se, found.estimate * (1 - found.estimate) * np.sqrt(np.vecdot(other @ fit.cov().to_numpy(), other)))


def test_two_classes_have_the_logistic_fits_intervals():
    binary, classes = (rf.fit("event ~ x", DATA, loss=loss).predict(DATA) for loss in ("logistic", "multinomial"))
    close(classes.iloc[:, 1::2], binary)


@pytest.mark.parametrize(
    ("options", "y", "units"),
    [
        ({}, [-1, 1] * 10, 20),
        ({"counts": [15, 5, 5, 5]}, [-1, 1, 1, 1], 30),
        ({"cluster": np.arange(40) // 4}, [-1] * 20 + [1] * 20, 10),
    ],
    ids=["rows", "counts", "clusters"],
)
def test_the_bootstraps_optimism_of_a_mean_is_twice_its_variance(options, y, units):
    fit = rf.fit("y ~ 1", pd.DataFrame({"y": y}), **options)
    assert fit.risk("bootstrap", resamples=500).value - 1 == pytest.approx(2 / units, rel=0.19)  # 3 standard errors


def test_folds_of_one_row_are_leave_one_out_and_other_folds_follow_the_seed():
    fit = rf.fit("y ~ x + z", DATA[:20])
    close(list(vars(fit.risk("cv", folds=20)).values()), list(vars(fit.risk()).values()))
    first, again, second = (fit.risk("cv", folds=4, seed=seed).value for seed in (1, 1, 2))
    assert first == again != second


def test_the_trace_allows_for_clusters():
    fit, X = rf.fit("y ~ x", DATA, cluster="firm"), np.column_stack([np.ones(160), DATA.x])
    scores = pd.DataFrame(2 * X * (X @ fit.coef - DATA.y).to_numpy()[:, None]).groupby(DATA.firm).sum().to_numpy()
    close(fit.optimism("trace"), np.trace(np.linalg.solve(2 * X.T @ X, scores.T @ scores)) / 160)


def test_weighted_least_squares_has_its_criteria_and_its_two_matrices():
    fit, other = rf.fit("y ~ x", DATA, weights="w"), smf.wls("y ~ x", DATA, weights=DATA.w / DATA.w.mean()).fit()
    X, errors = other.model.wexog, other.wresid.to_numpy()
    k, j = 2 * X.T @ X / 160, 4 * (X.T * errors**2) @ X / 160
    close([fit.hessian, fit.score_cov], [k, j])
    trace = np.trace(np.linalg.solve(k, j)) / (2 * np.mean(errors**2))
    close([fit.aic, fit.bic, fit.tic], -2 * other.llf + np.array([2 * 3, np.log(160) * 3, 2 * (trace + 1)]), 1e-9)
    shrunk = rf.fit("y ~ x", DATA, weights="w", penalty=rf.ridge(0.7, standardize=False))
    close(shrunk.hessian, k + np.diag([0, 0.7]))


def test_a_metric_that_is_the_loss_has_the_losss_interval():
    fit = rf.fit("y ~ x + z + g", DATA[:30])
    close(list(vars(fit.risk(metric="mse")).values()), list(vars(fit.risk()).values()))


def test_a_perfect_score_has_clopper_and_pearsons_end():
    fit, new = rf.fit("event ~ x", DATA, loss="logistic"), pd.DataFrame({"x": [-2.0] * 25 + [2.0] * 15})
    new["event"] = 1 * (new.x > 0)
    close(fit.risk(data=new, metric="error").high, stats.binomtest(0, 40).proportion_ci().high)
    close(fit.risk(data=new, metric="auc").low, stats.binomtest(15, 15).proportion_ci().low)


def test_a_row_of_leverage_over_a_half_is_pointed_out():
    others = DATA.x[1:]
    for leverage in (0.45, 0.55):
        far = others.mean() + np.sqrt((leverage / (1 - leverage) - 1 / 159) * 159 * others.var(ddof=0))
        fit = rf.fit("y ~ x", DATA.assign(x=[far, *others]))
        close(fit.rows().leverage[0], leverage)
        assert ("leverage" in codes(fit)) == (leverage > 0.5)


def test_a_few_independent_rows_are_not_called_dependent():
    rng = np.random.default_rng(0)
    assert not any("dependence" in codes(rf.fit(*rng.normal(size=(2, 30)))) for _ in range(60))


def test_an_exact_median_fit_is_pointed_out():
    assert "exact_fit" in codes(rf.fit("y ~ x", DATA.assign(y=1 + 2 * DATA.x), loss="absolute"))
    assert "exact_fit" not in codes(rf.fit("y ~ x", DATA, loss="absolute"))
