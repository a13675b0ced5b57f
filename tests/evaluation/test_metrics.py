"""Metrics and their intervals, against brute force, closed forms and counted coverage."""

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, simulated
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import r2_score, roc_auc_score

import riskfit as rf

pytestmark = pytest.mark.filterwarnings("ignore::riskfit.RiskfitWarning")

DATA, NEW = simulated(), simulated(150, seed=1)
MEANS = ["squared", "logistic", "probit", "poisson", "gamma", "tweedie"]


def numbers(estimate):
    return list(vars(estimate).values())


def jackknife_se(statistic, groups):
    values = np.array([statistic(groups != group) for group in np.unique(groups)])
    return np.sqrt((len(values) - 1) * values.var())


def centres(rng, count, size=30):
    g = np.repeat(np.arange(count), np.ceil(size * np.exp(0.7 * rng.normal(size=count))).astype(int))
    x, z = rng.normal(size=len(g)), rng.normal(size=count)[g]
    eta = (0.8 + 0.3 * rng.normal(size=count)[g]) * x + 0.3 * z + 0.7 * rng.normal(size=count)[g]
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": 1 * (eta + rng.logistic(size=len(g)) > 1)})


# On new data


def test_the_auc_has_delong_s_standard_error():
    fit = rf.fit("event ~ I(x > 0) + g", DATA, loss="logistic")  # with ties
    eta = fit.predict(NEW).estimate
    wins = (np.sign(np.subtract.outer(eta[NEW.event == 1].to_numpy(), eta[NEW.event == 0].to_numpy())) + 1) / 2
    se = np.sqrt(sum(wins.mean(axis=1 - side).var(ddof=1) / wins.shape[side] for side in (0, 1)))
    found = fit.risk(metric="auc", data=NEW)
    close([found.value, found.se], [wins.mean(), se])
    reach = stats.t.ppf(0.975, min(wins.shape) - 1) * se / (wins.mean() * (1 - wins.mean()))
    close([found.low, found.high], expit(logit(wins.mean()) + np.array([-reach, reach])))


def test_with_clusters_the_auc_and_slope_have_the_jackknife_s():
    rng = np.random.default_rng(0)
    fit, new = rf.fit("y ~ x + z", centres(rng, 20), loss="logistic", cluster="g"), centres(rng, 15)
    eta = fit.predict(new, scale="link").estimate.to_numpy()
    statistics = {
        "auc": lambda rows: roc_auc_score(new.y[rows], eta[rows]),
        "calibration_slope": lambda rows: rf.fit(eta[rows, None], new.y[rows].to_numpy(), loss="logistic").coef.iloc[1],
    }
    for metric, statistic in statistics.items():
        found = fit.risk(metric=metric, data=new)
        close(found.value, statistic(new.g >= 0), 1e-5)
        assert found.se == pytest.approx(jackknife_se(statistic, new.g), rel=0.1)
        assert stats.t.ppf(0.975, 14) < (found.high - found.low) / (2 * found.se) < stats.t.ppf(0.975, 3)


@pytest.mark.parametrize("name", MEANS)
def test_the_slope_is_a_regression_with_the_offset_held(name):
    loss, outcome = LOSSES[name]
    fit = rf.fit(f"{outcome} ~ x + z + offset(3 * o)", DATA, loss=loss)
    own = NEW.assign(u=fit.predict(NEW, scale="link").estimate - 3 * NEW.o)
    row = rf.fit(f"{outcome} ~ u + offset(3 * o)", own, loss=loss).table("HC3").loc["u"]
    found = fit.risk(metric="calibration_slope", data=NEW)
    close([found.value, found.se], [row.estimate, row.se * np.sqrt(149 / 150)], 1e-4)
    close(fit.risk("train", "calibration_slope").value, 1, 1e-5)


@pytest.mark.parametrize("metric", ["brier", "mae", "error"])
def test_a_mean_score_has_the_standard_error_of_a_mean(metric):
    fit = rf.fit("event ~ x + z", DATA, loss="logistic")

    def scores(data, predicted):
        miss = np.abs(data.event - predicted)
        return {"brier": miss**2, "mae": miss, "error": 1.0 * (miss > 0.5)}[metric]

    close(fit.risk(metric=metric, data=NEW).se, stats.sem(scores(NEW, fit.predict(NEW).estimate)))
    rows = fit.rows()
    widening = fit.risk().se / stats.sem(rows.loo_loss)
    close(fit.risk(metric=metric).se, widening * stats.sem(scores(DATA, rows.loo_prediction)))


def test_r2_with_an_exposure_is_of_the_rate():
    fit, years = rf.fit("count ~ x + offset(4 * o)", DATA, loss="poisson"), np.exp(4 * NEW.o)
    rates = np.array([NEW["count"], fit.predict(NEW).estimate]) / years.to_numpy()

    def statistic(rows):
        return r2_score(*rates[:, rows], sample_weight=years[rows])

    found = fit.risk(metric="r2", data=NEW)
    close(found.value, statistic(NEW.t >= 0))
    assert found.se == pytest.approx(jackknife_se(statistic, NEW.t), rel=0.1)


@pytest.mark.parametrize("name", MEANS)
def test_an_offset_alone_explains_nothing(name):
    (loss, outcome), data = LOSSES[name], DATA.eval("known = 0.6 * x")
    fit = rf.fit(f"{outcome} ~ offset(known)", data, loss=loss)
    assert abs(fit.risk("train", "r2").value) < 0.01 and abs(fit.risk(metric="r2").value) < 0.02
    assert len(fit.calibration()) == 1


def test_an_identity_offset_is_a_subtraction():
    one, other = rf.fit("y ~ x + offset(z)", DATA), rf.fit("I(y - z) ~ x", DATA)
    for metric in ("r2", "calibration_slope"):
        close(numbers(one.risk(metric=metric)), numbers(other.risk(metric=metric)))
    close(one.calibration(), other.calibration())


# Left out


@pytest.mark.parametrize("tuned", [False, True])
def test_standard_errors_match_the_errors_under_a_null(tuned):
    """With no signal the truth is known, and half the variance is from the rows' effect on each other."""
    rng, scores = np.random.default_rng(1), []
    for _ in range(120 if tuned else 250):
        fit = rf.fit(rng.normal(size=(120, 12)), rng.random(120) < 0.4, loss="logistic")
        auc, slope = (fit.risk("cv" if tuned else "loo", metric, folds=5) for metric in ("auc", "calibration_slope"))
        scores.append([(auc.value - 0.5) / auc.se, slope.value / slope.se])
    assert np.abs(np.mean(scores, axis=0)).max() < 0.25
    assert np.std(scores, axis=0) == pytest.approx([1, 1], abs=0.13)


def test_rows_of_high_leverage_bear_more_on_each_other():
    rng, scores = np.random.default_rng(6), []
    for _ in range(120):
        fit = rf.fit(rng.normal(size=(50, 100)), rng.random(50) < 0.5, loss="logistic", penalty=rf.ridge(0.1))
        found = fit.risk(metric="auc")
        scores.append((found.value - 0.5) / found.se)
    assert np.std(scores) == pytest.approx(1, abs=0.2)


def test_fifteen_centres():
    rng, covered = np.random.default_rng(2), []
    everyone = centres(rng, 1500, size=2).drop(columns="g")
    for _ in range(200):
        fit = rf.fit("y ~ x + z", centres(rng, 15, size=20), loss="logistic", cluster="g")
        pairs = [(fit.risk(metric=own), fit.risk(metric=own, data=everyone)) for own in ("auc", "calibration_slope")]
        covered.append([found.low < truth.value < found.high for found, truth in pairs])
    assert ((np.mean(covered, axis=0) > 0.92) & (np.mean(covered, axis=0) < 0.99)).all()


def test_r2_of_a_null_covers_its_known_truth():
    rng, scores = np.random.default_rng(3), []
    for _ in range(250):
        fit = rf.fit(rng.normal(size=(100, 10)), rng.normal(size=100))
        found = fit.risk(metric="r2")
        scores.append((found.value + fit.coef @ fit.coef) / found.se)
    assert np.std(scores) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("method", ["loo", "cv"])
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_a_constant_ranks_nothing(method, cluster):
    fit = rf.fit("event ~ 1", DATA, loss="logistic", cluster=cluster)
    assert fit.risk(method, "auc").value == pytest.approx(0.5)
    with pytest.raises(rf.RiskfitError, match="constant"):
        fit.risk(method, "calibration_slope")


def test_folds_of_clusters_compare_rows_across_clusters():
    data = centres(np.random.default_rng(4), 12).eval("x = x + 3 * z").eval("y = 1 * (x + y > 0.5)")
    fit = rf.fit("y ~ z", data, loss="logistic", cluster="g")  # within a cluster, every prediction is the same
    for metric in ("auc", "calibration_slope"):
        assert fit.risk("loo_exact", metric).value == pytest.approx(fit.risk(metric=metric).value, abs=0.03)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_counts_order_and_the_choice_of_event_do_not_matter(cluster):
    repeated = DATA.loc[DATA.index.repeat(DATA.c)].sample(frac=1, random_state=0)
    options = {"loss": "logistic", "weights": "w", "cluster": cluster}
    one, other = (
        rf.fit("event ~ x + g", DATA, counts="c", **options),
        rf.fit("I(1 - event) ~ x + g", repeated, **options),
    )
    for metric in ("auc", "calibration_slope", "brier", "error", "r2"):
        close(numbers(one.risk(metric=metric)), numbers(other.risk(metric=metric)), 1e-5)
    close(one.calibration().iloc[:, :4], 1 - other.calibration()[::-1][["predicted", "observed", "high", "low"]], 1e-5)


# The curve


def test_the_curve_does_not_sort_a_level_s_rows_by_outcome():
    curve = rf.fit("event ~ g", DATA, loss="logistic").calibration()
    close(curve.observed, np.sort(DATA.groupby("g").event.mean()))


def test_a_share_has_wilson_s_interval():
    row = rf.fit("event ~ 1", DATA, loss="logistic").calibration().iloc[0]
    close([row.low, row.high], stats.binomtest(DATA.event.sum(), len(DATA)).proportion_ci(method="wilson"), 2e-3)


def test_rare_counts_have_the_exact_interval_of_a_rate():
    data = pd.DataFrame({"x": np.linspace(0, 1, 900), "years": 2.0, "y": 0})
    data.loc[[400, 500, 700, 750, 800, 850, 899], "y"] = 1
    curve = rf.fit("y ~ x + offset(log(years))", data, loss="poisson").calibration(3)
    events, years = curve.observed * 2 * curve.n, 2 * curve.n
    close(events, [0, 2, 5])
    close(curve.low, np.nan_to_num(stats.gamma.ppf(0.025, events)) / years, 0.04)
    close(curve.high, stats.gamma.ppf(0.975, events + 1) / years, 0.04)


def test_the_curve_of_real_numbers_has_a_t_interval():
    row = rf.fit("y ~ 1", DATA).calibration().iloc[0]
    close(row.high - row.low, np.ptp(stats.t.interval(0.95, 199, scale=stats.sem(DATA.y))), 0.01)


@pytest.mark.parametrize(("loss", "clustered"), [("gamma", False), ("gamma", True), ("logistic", True)])
def test_the_curve_covers_with_skew_or_clusters(loss, clustered):
    rng, covered, g = np.random.default_rng(5), [], np.arange(180) // 15
    for _ in range(250):
        noise = 0.6 * rng.normal(size=12)[g] + 0.8 * rng.normal(size=180) if clustered else rng.normal(size=180)
        y, truth = (np.exp(noise), np.exp(0.5)) if loss == "gamma" else (noise > 1, stats.norm.sf(1))
        data = {"x": rng.normal(size=180), "y": y, "g": g}
        curve = rf.fit("y ~ x", data, loss=loss, cluster="g" if clustered else None).calibration(3)
        assert curve.low.min() >= 0
        covered.append(((curve.low < truth) & (truth < curve.high)).mean())
    assert 0.92 < np.mean(covered) < 0.98


def test_no_interval_has_no_width():
    fit = rf.fit("y ~ x", DATA)
    assert np.isnan(numbers(fit.risk(data=NEW[:1]))[1:]).all()
    close(numbers(fit.risk(metric=lambda y, prediction: abs(y - prediction) < 100))[2:], [0.025 ** (1 / 200), 1])
    assert np.isnan(fit.risk(metric=lambda y, prediction: 0 * y + 7).high)


def test_the_skewness_of_five_clusters_does_not_blow_their_interval_up():
    rng = np.random.default_rng(0)
    for _ in range(30):
        risk = rf.fit("y ~ 1", {"y": rng.normal(size=500), "g": np.arange(500) % 5}, cluster="g").risk()
        assert risk.high - risk.value < 1.4 * stats.t.ppf(0.975, 4) * risk.se
