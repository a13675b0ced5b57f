"""With `time=`, new data is the future, and the covariance adapts to persistence."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, dataset, refused, simulated
from scipy.signal import lfilter

import riskfit as rf

DATA = simulated(120)  # in 6 blocks of 20
LONG = simulated(240)  # in 12 blocks of 20


def autoregressive(rng, rho, n):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 200))[200:]


def forecasts(fit_to, data, length=20):
    """Each later block's predictions, by a fit from scratch to the rows before it."""
    starts = range(len(data) // 2, len(data), length)
    return pd.concat(
        [fit_to(data[:start]).predict(data[start : start + length], unseen="average").estimate for start in starts]
    )


@pytest.mark.filterwarnings("ignore::riskfit.RiskfitWarning")
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "c", "offset": "o"}])
@pytest.mark.parametrize(("outcome", "loss"), [("y", "squared"), ("count", "poisson"), ("y", rf.quantile(0.77))])
def test_each_later_block_is_scored_from_the_rows_before_it(outcome, loss, options):
    formula = f"{outcome} ~ x + z + t"
    fit = rf.fit(formula, LONG.sample(frac=1, random_state=0), loss=loss, time="t", **options)
    held = fit.rows().loo_prediction.sort_index()
    assert held[:120].isna().all()
    close(held[120:], forecasts(lambda rows: rf.fit(formula, rows, loss=loss, **options), LONG), 1e-5)
    close(fit.risk("loo_exact").value, fit.risk().value)


@pytest.mark.parametrize("penalty", [None, rf.ridge(standardize=False), rf.lasso(standardize=False)])
def test_no_forecast_sees_a_later_outcome(penalty):
    one, other = (
        rf.fit("y ~ x + z + o", data, time="t", penalty=penalty).rows().loo_prediction
        for data in (LONG, LONG.assign(y=LONG.y.mask(LONG.t >= 160, 5 * LONG.z)))
    )
    close(one[120:180], other[120:180], 1e-5)
    assert abs(one - other)[180:].min() > 0.01


def test_the_covariance_follows_its_formula():
    rng, n = np.random.default_rng(1), 120
    data = pd.DataFrame({"t": range(n), "x": autoregressive(rng, 0.3, n), "y": autoregressive(rng, 0.3, n)})
    fit, X = rf.fit("y ~ x", data, time="t"), np.column_stack([np.ones(n), data.x])
    basis, triangle = np.linalg.qr(X)
    count = int(fit.table().df["Intercept"])
    assert 4 < count <= 0.4 * n ** (2 / 3)
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5) / n)
    projections = waves @ (basis * (data.y - X @ fit.coef).to_numpy()[:, None])
    left = np.mean([(basis.T * wave) @ (np.eye(n) - basis @ basis.T) @ (basis.T * wave).T for wave in waves], axis=0)
    seen, constant = projections.T @ projections / count, basis.sum(axis=0)
    rowwise = np.mean(np.square(data.y - X @ fit.coef))
    variance = max(rowwise, seen.trace() / left.trace(), constant @ seen @ constant / (constant @ left @ constant))
    values, vectors = np.linalg.eigh(np.eye(2) - left)
    bread = np.linalg.inv(triangle)
    close(fit.cov(), bread @ (seen + variance * vectors * values.clip(0) @ vectors.T) @ bread.T)


@pytest.mark.parametrize(
    ("n", "make"),
    [
        (600, lambda rng, n: (autoregressive(rng, 0.9, n), autoregressive(rng, 0.9, n))),
        (300, lambda rng, n: (np.arange(n) / n, autoregressive(rng, 0.9, n))),
        (1000, lambda rng, n: (autoregressive(rng, 0.97, n), autoregressive(rng, 0.97, n) + 2 * rng.normal(size=n))),
    ],
    ids=["persistent", "trend", "hidden by noise"],
)
def test_a_slope_in_a_persistent_series_covers(n, make):
    rng = np.random.default_rng(0)
    kept = [rf.fit(*make(rng, n), time=np.arange(n)).table().p["x0"] > 0.05 for _ in range(200)]
    assert 0.89 < np.mean(kept) < 0.985


def test_a_test_has_no_more_contrasts_than_cosines():
    fit = rf.fit("y ~ x + g + C(firm)", DATA, time="t")
    assert fit.test("g").df_denominator == fit.table().df["x"] - 1
    with refused("too few"):
        fit.test("C(firm)")


def test_a_periods_own_dummy_has_no_standard_error():
    table = rf.fit("invest ~ value + C(year)", dataset("AER", "Grunfeld"), time="year").table()
    assert table.se["value"] > 0 and table.se.drop("value").isna().all()


def test_estimation_error_allows_for_persistence_and_fits_under_the_risk():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        fit = rf.fit(autoregressive(rng, 0.7, 600), autoregressive(rng, 0.7, 600), time=np.arange(600))
        found.append([fit.regret().estimation.value, fit.optimism("trace") / 2])
    close(np.mean(found, axis=0), [(1.7 / 0.3 + 1.49 / 0.51) / 600] * 2, 0.3)
    days = dataset("fpp2", "elecdaily").assign(day=range(365), before=lambda d: d.Demand.shift(1))
    fit = rf.fit("Demand ~ WorkDay + spline(Temperature, df=3) + before", days, time="day", loss=rf.quantile(0.9))
    assert 0 < fit.regret().estimation.value < fit.risk().value / 5


def test_the_risk_with_fewer_rows_is_that_of_the_latest_ones():
    fit, gaps = rf.fit("y ~ x + z + g", LONG, time="t"), []
    for start in range(120, 240, 20):
        block = LONG[start : start + 20]
        gaps.append(rf.fit("y ~ x + z + g", LONG[start - 40 : start]).risk(data=block.drop(columns="t")).value)
    close(fit.learning_curve([40]).risk, np.mean(gaps))


def test_held_out_rows_are_in_time_too():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": range(2000), "y": autoregressive(rng, 0.95, 2000)})
    fit = rf.fit("y ~ 1", data[:1000], time="t")
    in_time, by_rows = fit.risk(data=data[1000:]), fit.risk(data=data[1000:][["y"]])
    assert in_time.value == pytest.approx(by_rows.value) and in_time.se > 2.5 * by_rows.se


@pytest.mark.parametrize("rows", [slice(-10, None), slice(400, 415)], ids=["step", "window"])
def test_a_short_spell_in_noise_is_no_effect(rows):
    rng, spell = np.random.default_rng(0), np.zeros(1000)
    spell[rows] = 1
    found = [rf.fit(spell, rng.normal(size=1000), time=np.arange(1000)).table().loc["x0"] for _ in range(100)]
    found = pd.DataFrame(found)
    assert (found.p < 0.05).sum() <= 8 and 1 < found.se.median() * np.sqrt(spell.sum()) < 1.3


@pytest.mark.parametrize("method", ["loo", "cv"])
def test_a_constant_ranks_nothing_however_the_series_drifts(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": range(1200), "x": rng.normal(size=1200)})
    data["event"] = rng.uniform(size=1200) < np.interp(data.t, [0, 600, 1200], [0.1, 0.1, 0.95])
    assert rf.fit("event ~ 1", data, loss="logistic", time="t").risk(method, metric="auc").value == pytest.approx(0.5)
    assert rf.fit("event ~ x", data, loss="logistic", time="t").risk(method, metric="auc").low < 0.5
    assert rf.fit("event ~ t", data, loss="logistic", time="t").risk(method, metric="auc").low > 0.5
