import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import close, left_out_losses, refused, simulated
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import riskfit as rf

DATA = simulated(150)


def test_the_risk_interval_follows_its_formula():
    fit, n = rf.fit("y ~ x + z", DATA), len(DATA)
    X, rows = np.column_stack([np.ones(n), DATA.x, DATA.z]), fit.rows()
    losses, u = rows.loo_loss, 2 * (rows.loo_prediction - DATA.y) / np.sqrt(1 - rows.leverage)
    pairs = np.square(np.outer(u, u) * (X @ np.linalg.solve(2 * X.T @ X, X.T)))
    se = np.sqrt(losses.var() / n + (pairs.sum() - pairs.trace()) / n**2)
    skew, kurtosis = stats.skew(losses), stats.kurtosis(losses, fisher=False)
    c = stats.t.ppf(0.975, min(n - 1, 2 * n / (kurtosis - (n - 3) / (n - 1))))
    hall = 3 * np.sqrt(n) / skew * (np.cbrt(1 + skew * (np.array([c, -c]) / np.sqrt(n) - skew / (6 * n))) - 1)
    *largest, base = np.sort(losses - losses.min())[::-1][:11]
    index = min(np.log(np.array(largest) / base).mean(), 0.8)
    unseen = base * 10**index * index * (20**index - 1) / n * min(kurtosis / 15, 1) ** 2
    close(list(vars(fit.risk()).values()), [losses.mean(), se, *(losses.mean() - se * hall + [0, unseen])], 1e-9)


def test_criteria():
    fit, n = rf.fit("count ~ x + g", DATA, loss="poisson"), len(DATA)
    trace = np.trace(np.linalg.solve(fit.hessian, fit.score_cov))
    close([fit.optimism("trace"), fit.tic - fit.aic], [trace / n, 2 * (trace - 4)])
    squared = rf.fit("y ~ x + g", DATA)
    close(squared.risk("gcv").value, squared.risk("train").value / (1 - 4 / n) ** 2)
    assert squared.risk("bootstrap").value == pytest.approx(squared.risk().value, rel=0.03)
    for other in (rf.fit("y ~ x", DATA, loss="huber"), rf.fit("event ~ x", DATA, loss="logistic", weights="w")):
        with refused("AIC"):
            _ = other.aic


@pytest.mark.parametrize("kind", ["probit", "gamma", "nonlinear"])
def test_the_cluster_sandwich_uses_the_observed_hessian(kind):
    y = DATA["event" if kind == "probit" else "amount"].to_numpy(float)
    if kind == "nonlinear":
        fit = rf.fit(rf.nonlinear("amount ~ a * exp(b * x)", a=1, b=0), DATA, cluster="firm")
    else:
        fit = rf.fit("y ~ x", DATA.assign(y=y), loss=kind, cluster="firm")

    def losses(theta):
        x = DATA.x.to_numpy()
        return fit.loss.value(y, theta[0] * np.exp(theta[1] * x) if kind == "nonlinear" else theta[0] + theta[1] * x)

    bread = np.linalg.inv(approx_hess(fit.coef.to_numpy(), lambda theta: losses(theta).sum()))
    scores = pd.DataFrame(approx_fprime(fit.coef.to_numpy(), losses, centered=True)).groupby(DATA.firm).sum().to_numpy()
    close(fit.cov("CR0"), bread @ scores.T @ scores @ bread, 1e-5)


@pytest.mark.parametrize(("outcome", "loss"), [("event", "logistic"), ("label", "multinomial"), ("count", "poisson")])
def test_leaving_clusters_out_matches_refits(outcome, loss):
    fit = rf.fit(f"{outcome} ~ x + z", DATA, loss=loss, cluster="firm")
    assert fit.risk().value == pytest.approx(
        left_out_losses(f"{outcome} ~ x + z", DATA, DATA.firm, loss=loss).sum() / 150, rel=0.005
    )
    close(rf.fit(f"{outcome} ~ x + z", DATA, loss=loss, cluster="t").cov(), fit.cov("HC2"))


def test_cluster_dummies_do_not_flatter_a_logistic_fit():
    data = DATA.assign(event=DATA.event * (DATA.firm > 3))
    fit = rf.fit("event ~ x + C(firm)", data, loss="logistic", cluster="firm")
    assert fit.risk().value == pytest.approx(fit.risk("loo_exact").value, rel=0.05)
    assert fit.risk().value > 1.05 * fit.risk(new="row").value


def test_a_single_cluster_is_refused():
    with refused("two clusters"):
        rf.fit("y ~ x", DATA.assign(firm="acme"), cluster="firm")


def test_derive_test_and_bands():
    fit, other = rf.fit("y ~ x + g", DATA), smf.ols("y ~ x + g", DATA).fit(cov_type="HC3", use_t=True)
    wald = other.f_test("g[T.b] = 0, g[T.c] = 0")
    test = fit.test("g")
    close(test.statistic, wald.fvalue * test.df_denominator / (test.df_denominator + 1))
    x, b = fit.coef[["x", "g[T.b]"]]
    gradient = np.array([0, np.exp(x) / b, -np.exp(x) / b**2, 0])
    derived = fit.derive("exp(x) / `g[T.b]`")
    close([derived.value, derived.se], [np.exp(x) / b, np.sqrt(gradient @ fit.cov() @ gradient)])
    line, grid = rf.fit("y ~ x", DATA), pd.DataFrame({"x": np.linspace(-2, 2, 50)})
    band = line.predict(grid, "band")
    assert 2.3 < ((band.high - band.estimate) / band.se).iloc[0] < np.sqrt(2 * stats.f.ppf(0.95, 2, 148 / 3)) + 0.03


def test_an_unseen_level_is_refused_or_averaged():
    fit, new = rf.fit("y ~ x + g", DATA), pd.DataFrame({"x": [0.0], "g": ["zebra"]})
    with refused("'zebra'"):
        fit.predict(new)
    close(fit.predict(new, unseen="average").estimate, [fit.predict(DATA.assign(x=0.0)).estimate.mean()])


def test_metrics():
    fit, y = rf.fit("event ~ x + z", DATA, loss="logistic"), DATA.event
    held = fit.rows().loo_prediction
    found = [fit.risk(metric=metric).value for metric in ("brier", "error", "deviance", lambda y, p: 5 * y * (p < 0.3))]
    close(
        found,
        [np.square(y - held).mean(), ((held > 0.5) != y).mean(), 2 * fit.risk().value, (5 * y * (held < 0.3)).mean()],
    )
    close(fit.risk("train", "auc").value, roc_auc_score(y, fit.predict(DATA).estimate))
    close(fit.risk("train", "calibration_slope").value, 1)
    assert 0.5 < fit.risk(metric="calibration_slope").value < 1
    curve = fit.calibration(5)
    close([curve.n.sum(), curve.n @ curve.observed], [len(y), y.sum()])
    line = rf.fit("y ~ x", DATA)
    close(line.risk(metric="r2").value, 1 - line.risk().value / DATA.y.var())
    with refused("two-valued"):
        line.risk(metric="auc")


def test_auc_matches_really_leaving_pairs_out():
    data, wins = DATA[:30], []
    for event in data.index[data.event == 1]:
        for other in data.index[data.event == 0]:
            slopes = rf.fit(
                data[["x", "z"]].drop([event, other]).to_numpy(), data.event.drop([event, other]), loss="logistic"
            ).coef
            wins.append((data.loc[event, ["x", "z"]] - data.loc[other, ["x", "z"]]) @ slopes.to_numpy()[1:] > 0)
    assert rf.fit("event ~ x + z", data, loss="logistic").risk(metric="auc").value == pytest.approx(
        np.mean(wins), abs=0.02
    )


def test_minimize_equals_a_built_in_loss(tmp_path):
    import jax
    import jax.numpy as jnp

    def log_loss(params, row):
        eta = params["a"] + params["b"] @ jnp.array([row["x"], row["z"]])
        return jnp.logaddexp(0, eta) - row["event"] * eta

    own, twin = (
        rf.minimize(log_loss, DATA, {"a": 0, "b": [0, 0]}, weights="w"),
        rf.fit("event ~ x + z", DATA, loss="logistic", weights="w"),
    )
    close(own.table().iloc[:, :3], twin.table().iloc[:, :3])
    assert own.risk().value == pytest.approx(twin.risk().value, rel=0.003)
    assert own.risk("cv").value == pytest.approx(twin.risk("cv").value)
    assert (
        own.risk(data=DATA).value
        == pytest.approx(own.risk("train").value)
        == pytest.approx(own.rows().loss @ DATA.w / DATA.w.sum())
    )
    assert not jax.config.jax_enable_x64
    own.save(tmp_path / "model.json")
    assert rf.load(tmp_path / "model.json").derive("exp(`b[0]`)") == own.derive("exp(`b[0]`)")
    with refused("no predictions"):
        own.predict(DATA)
    with refused("flat|moving"):
        rf.minimize(lambda params, row: jnp.abs(row["y"] - params["m"]), DATA, {"m": 0.3})


@pytest.mark.parametrize(
    ("curve", "start", "match"),
    [
        ("a * log(x - b)", {"a": 1, "b": 0}, "not finite at the start"),
        ("a * b * x", {"a": 1, "b": 1}, "a, b apart"),
        ("a * q", {"a": 1}, "'q'"),
    ],
)
def test_bad_nonlinear_models_are_named(curve, start, match):
    with refused(match):
        rf.fit(rf.nonlinear(f"y ~ {curve}", **start), DATA)
