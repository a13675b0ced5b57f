"""Intervals for new outcomes, against known laws and counted coverage."""

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, dataset, simulated
from scipy import stats
from scipy.signal import lfilter

import riskfit as rf

pytestmark = pytest.mark.filterwarnings("ignore::riskfit.RiskfitWarning")

GRID = pd.DataFrame({"x": np.linspace(-1.5, 1.5, 7)})


def ends(fit, new, level=0.95):
    return fit.predict(new, "outcome", level)[["low", "high"]].to_numpy()


def by_fifth(fit, data, outcome):
    found = fit.predict(data, "outcome")
    fifth = pd.qcut(found.estimate.rank(method="first"), 5, labels=False)
    return data[outcome].between(found.low, found.high).groupby(fifth).mean()


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_normal_noise_that_grows_with_an_input(level):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 8000)
    fit = rf.fit("y ~ x", {"x": x, "y": x + np.exp(x / 2) * rng.normal(size=8000)})
    scores = (ends(fit, GRID, level) - GRID.to_numpy()) / np.exp(GRID.to_numpy() / 2)
    assert scores.mean(axis=0) == pytest.approx(stats.norm.interval(level), rel=0.06)
    assert np.ptp(scores, axis=0).max() < 0.4


@pytest.mark.parametrize("loss", ["poisson", "negative_binomial", rf.tweedie(1.3)])
def test_counts_get_their_own_quantiles_at_any_exposure(loss):
    rng = np.random.default_rng(1)
    x, years = rng.normal(size=5000), np.exp(rng.normal(size=5000))
    data = {"x": x, "years": years, "y": rng.poisson(years * np.exp(x / 2 - 1))}
    new = pd.DataFrame({"x": 0.0, "years": [0.001, 0.3, 1, 3, 10, 30]})
    found = ends(rf.fit("y ~ x + offset(log(years))", data, loss=loss), new)
    exact = np.transpose(stats.poisson.interval(0.95, new.years / np.e))
    assert (found[:3] == exact[:3]).all() and (found % 1 == 0).all()
    assert np.abs(found - exact).max() <= 1


def test_a_count_s_interval_holds_its_commonest_value():
    y = np.random.default_rng(2).negative_binomial(0.9, 0.06, 3000)  # 0 is the commonest, with 8%
    assert ends(rf.fit("y ~ 1", {"y": y}, loss="poisson"), GRID, 0.5)[0, 0] == 0


@pytest.mark.parametrize("loss", ["gamma", "squared"])
def test_gamma_amounts_stay_positive(loss):
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, 6000)
    fit = rf.fit("y ~ x", {"x": x, "y": rng.gamma(2, np.exp(x) / 2)}, loss=loss)
    exact = np.transpose(stats.gamma.interval(0.95, 2, scale=np.exp(GRID.x) / 2))
    assert ends(fit, GRID) == pytest.approx(exact, rel=0.3)


@pytest.mark.parametrize("loss", [rf.tweedie(1.5), "squared", "absolute"])
def test_amounts_with_zeros(loss):
    def draw(n):
        x = rng.uniform(-2, 2, n)
        claims = rng.poisson(np.exp(0.5 + x))
        return pd.DataFrame({"x": x, "y": rng.gamma(2 * claims, 300.0)})

    rng = np.random.default_rng(4)
    fit = rf.fit("y ~ x", draw(4000), loss=loss)
    low = ends(fit, pd.DataFrame({"x": [-2, -1, 0, 1.8]}))[:, 0]
    assert (low[:3] == 0).all() and low[3] > 0
    assert by_fifth(fit, draw(20_000), "y").between(0.93, 0.99).all()


@pytest.mark.parametrize("loss", ["poisson", "squared", "absolute"])
def test_visits_to_a_doctor_in_each_fifth(loss):
    people = dataset("AER", "NMES1988")
    fit = rf.fit("visits ~ chronic + age + school + insurance", people[::3], loss=loss)
    found = ends(fit, people)
    assert (found % 1 == 0).all() and found.min() == 0
    assert by_fifth(fit, people, "visits").between(0.95, 0.99).all()


def test_a_scale_keeps_its_ends():
    data = simulated(400).assign(stars=lambda own: np.clip(np.rint(3 + 1.3 * own.y), 1, 5))
    assert set(ends(rf.fit("stars ~ x", data), data).ravel()) <= {1, 2, 3, 4, 5}


def test_sampling_weights_stand_for_the_population():
    def draw(n, share):
        noisy, x = rng.random(n) < share, rng.normal(size=n)
        y = x + rng.normal(size=n) * np.where(noisy, 3, 1)
        return pd.DataFrame({"x": x, "y": y, "w": np.where(noisy, 10.0, 1)})

    rng = np.random.default_rng(5)
    covered = by_fifth(rf.fit("y ~ x", draw(12_000, 1 / 11), weights="w"), draw(20_000, 0.5), "y")
    assert covered.mean() == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("name", ["squared", "poisson", "gamma", "huber"])
def test_counts_are_repeated_rows_in_any_order(name):
    data, (loss, outcome) = simulated(300), LOSSES[name]
    repeated = data.loc[data.index.repeat(data.c)].sample(frac=1, random_state=0)
    counted = rf.fit(f"{outcome} ~ x + z", data, loss=loss, counts="c")
    close(ends(counted, data), ends(rf.fit(f"{outcome} ~ x + z", repeated, loss=loss), data), 1e-4)


@pytest.mark.parametrize("outcome", ["y", "amount", "count"])
@pytest.mark.parametrize("loss", [rf.huber(), "absolute"])
def test_how_wild_one_outcome_is_does_not_matter(outcome, loss):
    data = simulated(60)
    tame, wild, wilder = (
        ends(rf.fit(f"{outcome} ~ x", data.assign(**{outcome: np.r_[first, data[outcome][1:]]}), loss=loss), GRID)
        for first in (data[outcome][0], 1e3, 1e9)
    )
    close(wild, wilder, 1e-3)
    assert np.diff(wild).mean() < 2 * np.diff(tame).mean()


@pytest.mark.parametrize("n", [12, 45])
def test_few_rows(n):
    rng, covered = np.random.default_rng(6), []
    for _ in range(120):
        low, high = ends(rf.fit("y ~ 1", {"y": rng.normal(size=n)}), GRID[:1])[0]
        covered.append(stats.norm.cdf(high) - stats.norm.cdf(low))
    assert 0.935 < np.mean(covered) < 0.97


def test_few_clusters_are_few_rows():
    rng, covered, cluster = np.random.default_rng(7), [], np.repeat(np.arange(6), 30)
    for _ in range(120):
        y = 0.9 * rng.normal(size=6)[cluster] + 0.19**0.5 * rng.normal(size=180)
        low, high = ends(rf.fit("y ~ 1", {"y": y, "g": cluster}, cluster="g"), GRID[:1])[0]
        covered.append(stats.norm.cdf(high) - stats.norm.cdf(low))
    assert 0.925 < np.mean(covered) < 0.975


def test_a_persistent_series_is_few_rows():
    rng, covered = np.random.default_rng(8), []
    for _ in range(120):
        y = lfilter([0.19**0.5], [1, -0.9], rng.normal(size=300))[100:]
        low, high = ends(rf.fit("y ~ 1", {"y": y, "t": np.arange(200)}, time="t"), GRID[:1])[0]
        covered.append(stats.norm.cdf(high) - stats.norm.cdf(low))
    assert 0.93 < np.mean(covered) < 0.975


@pytest.mark.parametrize(("outcome", "loss"), [("count", "poisson"), ("amount", "gamma"), ("some", "squared")])
def test_a_saved_model_gives_the_same_ends(outcome, loss, tmp_path):
    data = simulated().eval("some = amount * event")
    fit = rf.fit(f"{outcome} ~ x + offset(o)", data, loss=loss)
    fit.save(tmp_path / "model.json")
    assert (ends(rf.load(tmp_path / "model.json"), data) == ends(fit, data)).all()


def test_levels_of_two_rows_do_not_give_their_own_noise_away():
    data, covered = dataset("nlme", "Machines"), []
    for seed in range(10):
        data = data.sample(frac=1, random_state=seed)
        seen = data.groupby(["Worker", "Machine"]).cumcount() < 2
        low, high = ends(rf.fit("score ~ C(Worker):Machine", data[seen]), data[~seen]).T
        covered.append(data.score[~seen].between(low, high).mean())
    assert np.mean(covered) > 0.9


def test_a_row_far_from_the_data_has_its_own_estimation_error():
    data = dataset("MASS", "Insurance")
    fit = rf.fit("Claims ~ C(District) + Group + Age + offset(log(Holders))", data, loss="poisson")
    new = data[3:4].assign(Holders=1e6)
    (low, high), mean = ends(fit, new)[0], fit.predict(new).iloc[0]
    assert (high - low) / 2 > 1.96 * mean.se


def test_outcomes_that_happened_to_be_positive_can_be_negative_beyond_the_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    fit = rf.fit("y ~ x", {"x": x, "y": 2 + x + rng.normal(0, 0.7, 200)})
    low, high = ends(fit, {"x": [-8.0]})[0]
    assert -8 < low < -6.5 and -5.5 < high < -4
