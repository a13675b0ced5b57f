"""Degrees of freedom, derived quantities, and intervals after a penalty or a search."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import close, dataset, refused, simulated
from scipy import stats

import riskfit as rf

DATA = simulated(150).assign(rare=lambda d: np.select([d.t < 6, d.t < 15], ["few", "some"], "most"))
MANY = DATA.assign(level=lambda d: d.t * 7 % 15)


def design(data, *columns):
    return np.column_stack([np.ones(len(data)), pd.get_dummies(data[list(columns)], drop_first=True)]).astype(float)


def df_by_shares(X, contrasts, curvature=1.0, weights=1.0, *, term=False):
    """q(q + 1) / (2 Σ m²), where m is a row's leverage within the contrasts, or for a term m / √(1 − m)."""
    parts = (X.T * weights * np.sqrt(curvature)).T @ np.linalg.solve(X.T * curvature * weights @ X, contrasts.T)
    shares, count = np.square(np.linalg.qr(parts)[0]).sum(axis=1), len(contrasts)
    shares = shares / np.sqrt(np.maximum(1 - shares, 0.5)) if term else shares
    return count * (count + 1) / (2 * shares @ shares)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("outcome", "loss"), [("y", "squared"), ("count", "poisson")])
def test_each_coefficient_contrast_and_test_has_its_own_df(outcome, loss, weights):
    fit, X = rf.fit(f"{outcome} ~ x + rare", DATA, loss=loss, weights=weights), design(DATA, "x", "rare")
    rows = (fit.predict(DATA).estimate.to_numpy() if loss == "poisson" else 1.0, DATA.w.to_numpy() if weights else 1.0)
    table = fit.table(level=0.9)
    close(table.df, [df_by_shares(X, own[None], *rows) for own in np.eye(4)])
    close(table.high, table.estimate + stats.t.ppf(0.95, table.df) * table.se)
    close(table.p, 2 * stats.t.sf(abs(table.estimate / table.se), table.df))
    gap = fit.derive("`rare[T.most]` - `rare[T.some]`")
    close(gap.high, gap.value + gap.se * stats.t.ppf(0.975, df_by_shares(X, np.array([[0, 0, 1, -1.0]]), *rows)))
    df, beta = df_by_shares(X, np.eye(4)[2:], *rows, term=True), fit.coef.to_numpy()[2:]
    statistic = beta @ np.linalg.solve(fit.cov().iloc[2:, 2:], beta) * (df - 1) / (2 * df)
    close(fit.test("rare"), [statistic, 2, df - 1, stats.f.sf(statistic, 2, df - 1)])


def test_a_large_models_term_has_exact_df_and_other_contrasts_a_bound(tmp_path):
    fit, X = rf.fit("y ~ x + C(level)", MANY), design(MANY.astype({"level": "category"}), "x", "level")
    close(fit.test("C(level)").df_denominator, df_by_shares(X, np.eye(16)[2:], term=True) - 13)
    both = df_by_shares(X, np.eye(16)[1:]) - 14
    assert 0.8 * both < fit.test(["x", "C(level)"]).df_denominator < 1.1 * both
    fit.save(tmp_path / "model.json")
    loaded = rf.load(tmp_path / "model.json")
    assert loaded.test("C(level)") == fit.test("C(level)") and loaded.derive("x / Intercept") == fit.derive(
        "x / Intercept"
    )


def test_a_predictions_df_is_near_its_own():
    X = np.random.default_rng(0).normal(size=(200, 12))
    for fit, new, low, high in [
        (rf.fit("y ~ rare", DATA), {"rare": ["few", "some"]}, [6, 9], [6, 9]),
        (rf.fit(X, X[:, 0] ** 3), X[:1] * 0.5, 40, 187),
    ]:
        found = fit.predict(new)
        t = (found.high - found.estimate) / found.se
        assert (stats.t.ppf(0.975, high) - 1e-6 < t).all() and (t < stats.t.ppf(0.975, low) + 1e-6).all()
    many = fit.predict(np.tile(X, (20, 1)))
    close(many[:200], fit.predict(X))


def test_counts_give_the_df_of_repeated_rows():
    one, other = rf.fit("y ~ x + rare", DATA, counts="c"), rf.fit("y ~ x + rare", DATA.loc[DATA.index.repeat(DATA.c)])
    close(one.table(), other.table())
    close(one.test("rare"), other.test("rare"))
    close(one.predict(DATA[:12]), other.predict(DATA[:12]))
    close(list(vars(one.risk()).values()), list(vars(other.risk()).values()))


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm"}, {"time": "t"}, {"weights": "w"}, {"cluster": ["firm", "level"]}]
)
@pytest.mark.parametrize(("outcome", "loss"), [("y", "squared"), ("label", "multinomial")])
def test_no_interval_depends_on_the_baseline(outcome, loss, options):
    one, other = (rf.fit(f'{outcome} ~ x + C(g, ref="{ref}")', MANY, loss=loss, **options) for ref in "ac")
    close(one.predict(DATA[:9]), other.predict(DATA[:9]), 1e-5)
    close(one.test("C(g, ref='a')"), other.test("C(g, ref='c')"), 1e-5)


def test_two_way_clusters_ignore_the_dummies_baselines():
    states = dataset("causaldata", "castle")
    for dummies in ("C(sid) + C(year)", "C(sid, ref=10) + C(year, ref=2005)"):
        fit = rf.fit(f"l_homicide ~ post + {dummies}", states, cluster=["sid", "year"])
        assert fit.table("CR0").se["post"] == pytest.approx(0.0525, rel=2e-3)  # sandwich::vcovCL


def test_a_level_of_one_row_is_left_out_of_its_terms_test():
    for lone in ("!first", "~last"):
        fit = rf.fit("y ~ g", DATA.assign(g=DATA.g.mask(DATA.t == 0, lone)))
        close(fit.test("g"), rf.fit("y ~ g", DATA[1:]).test("g"))
    with refused("separated level"):
        rf.fit("event ~ g", DATA.assign(event=DATA.event * (DATA.g != "b")), loss="logistic").test("g")


def test_small_levels_hold_their_error_rate():
    rng, level = np.random.default_rng(0), np.r_[np.repeat(np.arange(20), 3), np.arange(140) % 17 + 3]
    fits = [rf.fit("y ~ C(level)", {"level": level, "y": rng.normal(size=200)}) for _ in range(250)]
    assert 0.015 < np.mean([fit.test("C(level)").p < 0.05 for fit in fits]) < 0.085
    assert 0.015 < np.mean([fit.table().p < 0.05 for fit in fits]) < 0.07


def test_an_extreme_quantile_covers():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        x = rng.normal(size=200)
        found.append(rf.fit(x, x + rng.exponential(size=200), loss=rf.quantile(0.95)).table().loc["x0"])
    found = pd.DataFrame(found)
    assert 0.9 < ((found.low < 1) & (found.high > 1)).mean() < 0.995


@pytest.mark.parametrize("options", [{}, {"counts": "c"}, {"weights": "c"}])
def test_a_quantiles_curvature_is_a_kernel_at_silvermans_bandwidth(options):
    fit = rf.fit("amount ~ x", DATA, loss=rf.quantile(0.3), **options)
    residual = (DATA.amount - fit.predict(DATA).estimate).to_numpy()
    mass = DATA.c.to_numpy() if options else np.ones(len(DATA), int)
    off = abs(residual) > 1e-8
    quartiles = np.quantile(np.repeat(residual[off], mass[off]), [0.25, 0.75])
    bandwidth = 0.9 * np.ptp(quartiles) / 1.349 * fit.n**-0.2
    close(
        fit.hessian.iloc[0, 0],
        np.average(stats.norm.pdf(residual, scale=bandwidth), weights=mass),
        0.01 if "weights" in options else 1e-5,
    )


@pytest.mark.parametrize("loss", [rf.quantile(0.47), rf.quantile(0.83)])
def test_a_quantiles_interval_ignores_how_wild_an_outlier_is(loss):
    mild, wild = (rf.fit("y ~ x + g", DATA.assign(y=DATA.y.mask(DATA.t == 0, size)), loss=loss) for size in (1e3, 1e12))
    close(wild.table(), mild.table(), 1e-4)


def test_derive_transforms_the_ends():
    fit = rf.fit("event ~ x + z", DATA[:60], loss="logistic")
    row, odds, inverse = fit.table(level=0.8).loc["x"], fit.derive("exp(x)", 0.8), fit.derive("exp(-2 * x)", 0.8)
    close([odds.low, odds.high, inverse.low], np.exp([row.low, row.high, -2 * row.high]), 1e-9)


def test_a_ratio_has_fiellers_interval():
    fit = rf.fit("y ~ x + z + o", DATA)
    (z, x), cov = fit.coef[["z", "x"]], fit.cov("model")
    t = stats.t.ppf(0.975, 146) ** 2
    ends = np.roots([x * x - t * cov.x.x, -2 * (x * z - t * cov.x.z), z * z - t * cov.z.z])
    ratio = fit.derive("z / x", kind="model")
    close([ratio.low, ratio.high], np.sort(ends), 1e-7)


def test_a_range_that_meets_a_pole_or_a_turning_point():
    fit = rf.fit("y ~ x + o", DATA)
    row = fit.table().loc["o"]
    assert row.low < 0 < row.high
    reach = max(-row.low, row.high)
    for expression, ends in [
        ("x / o", [-np.inf, np.inf]),
        ("o^2", [0, reach**2]),
        ("1 / o^2", [reach**-2, np.inf]),
        ("exp(x / o)", [0, np.inf]),
        (f"log({np.sign(row.estimate)} * o)", [-np.inf, np.log(reach)]),
    ]:
        found = fit.derive(expression)
        assert [found.low, found.high] == pytest.approx(ends, abs=1e-9), expression


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "offset": "o"}, {"counts": "c"}, {"cluster": "firm"}, {"time": "t"}]
)
@pytest.mark.parametrize("penalty", [rf.ridge(2), rf.lasso(0.15), rf.l2_ball(0.1)])
def test_after_a_penalty_the_intervals_are_the_plain_fits(penalty, options):
    shrunk, plain = (
        rf.fit("count ~ x + z + g", DATA, loss="poisson", penalty=own, **options) for own in (penalty, None)
    )
    table, expected = shrunk.table().loc[["x", "z"]], plain.table().loc[["x", "z"]]
    close(table[["unshrunk", "df", "low", "high", "p"]], expected.drop(columns="se"))
    assert (abs(table.estimate) < abs(table.unshrunk)).all()
    assert shrunk.table().drop(["x", "z"])[["unshrunk", "low", "high", "p"]].isna().all(axis=None)
    close(shrunk.test("g"), plain.test("g"))
    close(shrunk.table("model").low["x"], plain.table("model").low["x"])
    ratio, expected = shrunk.derive("exp(`g[b]` - `g[a]`)"), plain.derive("exp(`g[T.b]`)")
    close([ratio.low, ratio.high], [expected.low, expected.high])
    assert np.isnan(shrunk.derive("`g[b]`").low)
    found, expected = shrunk.predict(DATA), plain.predict(DATA)
    close(
        [found.low, found.high], [np.minimum(expected.low, found.estimate), np.maximum(expected.high, found.estimate)]
    )


def test_what_a_penalty_alone_identifies_has_no_interval():
    twins = rf.fit("y ~ x + copy + z", DATA.assign(copy=DATA.x * 3 + 1e6), penalty=rf.ridge(0.1))
    assert twins.table().low.notna().tolist() == [False, False, False, True]
    assert twins.predict({"x": [1, 1], "copy": [1e6 + 3, 1e6 - 3], "z": 2}).low.notna().tolist() == [True, False]
    X = np.random.default_rng(0).normal(size=(30, 40))
    wide = rf.fit(X, X[:, 0], penalty=rf.ridge(1))
    assert wide.table().p.isna().all() and wide.predict(X).high.isna().all() and "no intervals" in str(wide)
    assert wide.predict(X, "outcome").high.notna().all()
    with refused("no test"):
        wide.test("x0")


def test_a_separated_level_does_not_cost_a_penalised_fit_its_intervals():
    data = DATA.assign(event=DATA.event * (DATA.g != "a"))
    shrunk, plain = (rf.fit("event ~ x + g", data, loss="logistic", penalty=own) for own in (rf.ridge(0.1), None))
    close(shrunk.table().low["x"], plain.table().low["x"], 1e-4)


def test_a_search_shares_the_error_rate_among_its_designs():
    best = rf.select("y ~ g + {v}", DATA, {"v": ["x", "z", "o", "w"]}, penalty=[None, rf.ridge(50)])
    plain, level = rf.fit("y ~ g + x", DATA), 1 - 0.05 / 4
    close(best.table().drop(columns="p"), plain.table(level=level).drop(columns="p"))
    close(best.table().p, np.minimum(4 * plain.table().p, 1))
    close(best.test("g").p, 4 * plain.test("g").p)
    close(best.derive("exp(x)").high, plain.derive("exp(x)", level).high)
    for interval in ("mean", "band"):
        close(best.predict(DATA[:5], interval), plain.predict(DATA[:5], interval, level))
    assert "search among 4 models" in " ".join(str(best).split())


def test_classical_errors_estimate_a_dispersion_under_weights_and_for_a_function():
    cells = dataset("MASS", "Insurance").eval("rate = Claims / Holders")
    fit = rf.fit("rate ~ C(District) + Group + Age", cells, loss="poisson", weights="Holders")
    counted = rf.fit("Claims ~ C(District) + Group + Age + offset(log(Holders))", cells, loss="poisson")
    expected = counted.predict(cells).estimate
    close(
        fit.table("model").se,
        counted.table("model").se * np.sqrt(((cells.Claims - expected) ** 2 / expected).sum() / 54),
    )
    data = DATA.assign(y=100 * DATA.y)
    own = rf.minimize(lambda p, row: (row["y"] - p["a"] - p["b"] * row["x"]) ** 2, data, {"a": 0.0, "b": 0.0})
    close(own.table("model").se, rf.fit("y ~ x", data).table("model").se, 0.1)


def test_a_copy_keeps_its_rows_and_a_mistyped_option_is_named():
    assert len(copy.copy(rf.fit("y ~ x", DATA)).rows()) == len(DATA)
    for call in (rf.select, rf.compare):
        with pytest.raises(TypeError, match="'clustr'"):
            call(["y ~ x", "y ~ z"], DATA, clustr="firm")


@pytest.mark.parametrize("weights", [None, "w"])
def test_effects_hold_the_other_inputs_at_their_medians(weights, tmp_path):
    data = DATA.assign(z=np.exp(3 * DATA.z), w=np.where(DATA.z > 2, 5.0, 1.0))
    fit = rf.fit("event ~ x + z", data, loss="logistic", weights=weights)
    median = np.quantile(data.z, 0.5, weights=data.w if weights else None, method="inverted_cdf")
    fit.save(tmp_path / "model.json")
    for own in (fit, rf.load(tmp_path / "model.json")):
        at, drawn = own.plot("effects").axes[0].lines[0].get_data()
        close(drawn, fit.predict({"x": at, "z": median}).estimate)


@pytest.mark.parametrize(("outcome", "loss"), [("y", "squared"), ("label", "multinomial")])
def test_an_empty_cell_gets_the_average_effect_whatever_the_baseline(outcome, loss, tmp_path):
    data = simulated(400).assign(h=lambda d: d.t % 2).query("g != 'a' or h == 1")
    cells = pd.DataFrame({"g": list("aabc"), "h": [0, 1, 0, 0]})
    one, other = (rf.fit(f"{outcome} ~ C(g, ref='{ref}') * C(h)", data, loss=loss) for ref in "ac")
    other.save(tmp_path / "model.json")
    found = one.predict(cells)
    close(found, rf.load(tmp_path / "model.json").predict(cells))
    assert found.low.iloc[:1].isna().all(axis=None) and found.iloc[1:].notna().all(axis=None)
    if loss == "squared":
        means, shares = data.groupby(["g", "h"]).y.mean().unstack().drop("a"), data.g.value_counts().drop("a")
        close(found.estimate[0], found.estimate[1] + np.average(means[0] - means[1], weights=shares[means.index]))


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}])
def test_hubers_errors_allow_for_its_learnt_scale(options):
    rng, found = np.random.default_rng(0), []
    for _ in range(120):
        data = {"x": rng.normal(size=600), "w": rng.uniform(0.5, 2, 600), "firm": np.arange(600) // 3}
        data["y"] = data["x"] + np.exp(
            1.5 * (rng.normal(size=600) + rng.normal(size=200).repeat(3) * ("cluster" in options))
        )
        fit = rf.fit("y ~ x", data, loss="huber", **options)
        found.append([fit.coef["Intercept"], fit.table().se["Intercept"], fit.table("HC0").se["Intercept"]])
    estimates, errors, plain = np.array(found).T
    assert 0.85 < errors.mean() / estimates.std() < 1.2 and plain.mean() / estimates.std() < 0.7
