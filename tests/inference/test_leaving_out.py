"""One step of leave-one-out is trusted only where it is near a real refit."""

import numpy as np
import pytest
from helpers import close, dataset, left_out_losses, simulated
from scipy import stats
from scipy.optimize import minimize_scalar
from sklearn.linear_model import Lasso

import riskfit as rf
from riskfit.inference import row_influence as rowwise
from riskfit.inference import unit_influence as units

DATA = simulated(90)


@pytest.mark.filterwarnings("ignore::riskfit.RiskfitWarning")
@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("wild", [1e4, 1e6, 1e10])
@pytest.mark.parametrize("loss", ["squared", "absolute", rf.huber(threshold=1.3)])
def test_a_wild_input_counts_in_the_risk(loss, wild, cluster):
    data = DATA.assign(x=DATA.x.mask(DATA.t == 5, wild))
    others = data[data.firm != data.firm[5]] if cluster else data.drop(5)
    its_own = rf.fit("y ~ x + z", others, loss=loss).risk(data=data[5:6]).value
    assert rf.fit("y ~ x + z", data, loss=loss, cluster=cluster).risk().value == pytest.approx(its_own / 90, rel=0.05)


def test_a_level_of_one_row_needs_no_refit():
    data = DATA.assign(g=DATA.g.mask(DATA.t == 5, "lone"))
    fit = rf.fit("y ~ x + g", data)
    assert not fit.rows().refitted.any()
    close(fit.rows().loo_loss, left_out_losses("y ~ x + g", data))


def test_the_risk_of_a_constant_where_huber_loss_is_flat():
    x = np.repeat([0.0, 1.0], 30)
    y = 10 * x + np.random.default_rng(0).normal(size=60)
    fit = rf.fit(x, y, loss=rf.huber())
    centres = [
        minimize_scalar(lambda c, at=at: fit.loss.value(np.delete(y, at), np.array(c)).sum(), bounds=(-5, 15)).x
        for at in range(60)
    ]
    assert fit.to_dict()["risk"]["constant"]["value"] == pytest.approx(
        fit.loss.value(y, np.array(centres)).mean(), rel=0.02
    )


@pytest.mark.parametrize(("density", "strength"), [(0.03, 0.1), (0.1, 0.1), (1.0, 0.06)])
def test_a_wide_lasso_matches_refits(density, strength):
    rng, n = np.random.default_rng(0), 70
    X = (rng.uniform(size=(n, 200)) < density) * rng.exponential(size=(n, 200))
    X, y = X[:, X.any(axis=0)] / X.std(axis=0)[X.any(axis=0)], rng.integers(0, 2, n)
    alpha = strength * n / (n - 1) / 2
    brute = [
        Lasso(alpha, tol=1e-8, max_iter=10**5).fit(np.delete(X, at, 0), np.delete(y, at)).predict(X[[at]])[0]
        for at in range(n)
    ]
    found = rf.fit(X, y, penalty=rf.lasso(strength, standardize=False)).risk().value
    assert found == pytest.approx(np.square(y - brute).mean(), rel=0.04)


def test_past_the_cap_rows_leave_in_groups(monkeypatch):
    formula, data = "count ~ poly(x, 3) + z + o + w + g", DATA[:50].eval("count = count * 3")
    whole = rf.fit(formula, data, loss="poisson").rows()
    monkeypatch.setattr(rowwise, "refit_cap", lambda solution: 3)
    rows = rf.fit(formula, data, loss="poisson").rows()
    assert rows.refitted.equals(whole.refitted) and rows.refitted.sum() > 3
    assert (rows.loo_loss != whole.loo_loss).equals(rows.refitted)
    assert rows.loo_loss.mean() == pytest.approx(whole.loo_loss.mean(), rel=0.1)
    shuffled = rf.fit(formula, data.sample(frac=1, random_state=0), loss="poisson").rows()
    close(shuffled.loo_loss.sort_index(), rows.loo_loss, 1e-5)


def test_past_the_cap_clusters_leave_in_groups(monkeypatch):
    data = DATA.assign(firm=DATA.t % 6, count=DATA["count"] * (1 + DATA.t % 6))
    monkeypatch.setattr(units, "refit_cap", lambda solution: 1)
    rows = rf.fit("count ~ x + z", data, loss="poisson", cluster="firm").rows()
    assert 1 < data.firm[rows.refitted].nunique() < 6
    rest = rf.fit("count ~ x + z", data[~rows.refitted], loss="poisson")
    close(rows.loo_prediction[rows.refitted], rest.predict(data[rows.refitted]).estimate, 1e-5)


@pytest.mark.parametrize("options", [{}, {"counts": "c", "weights": "w"}, {"cluster": "firm"}])
def test_a_searchs_rows_average_to_its_risk(options):
    fit = rf.select("o ~ {v}", DATA, {"v": ["x", "z", "g", "y", "amount", "event"]}, **options)
    mass = DATA.c * DATA.w if "counts" in options else None
    close(np.average(fit.rows().loo_loss, weights=mass), fit.risk().value)


def test_the_risk_on_a_new_cluster_follows_its_formula():
    data = DATA.assign(firm=np.floor(np.sqrt(DATA.t)))
    fit, X = rf.fit("y ~ x", data, cluster="firm"), np.column_stack([np.ones(90), data.x])
    means = fit.rows().loo_loss.groupby(data.firm).mean()
    shares = data.firm.value_counts(normalize=True).sort_index()
    parts = shares * (means - shares @ means)
    squares = shares @ shares
    moves = np.array(
        [np.linalg.lstsq(X[data.firm != own], data.y[data.firm != own])[0] - fit.coef for own in means.index]
    )
    pairs = np.square(moves @ (2 * X.T @ X) @ moves.T)
    variance = (
        max(parts @ parts, squares * (parts @ (parts / shares)))
        * squares
        / (squares - 2 * (shares**3).sum() + squares**2)
        + (pairs.sum() - pairs.trace()) / 90**2
    )
    risk = fit.risk()
    close([risk.value, risk.se], [shares @ means, np.sqrt(variance)])
    assert risk.high - risk.low >= 2 * stats.t.ppf(0.975, 1 / squares - 1) * risk.se * 0.999


def test_the_risk_covers_under_a_heavy_tail():
    houses, rng = dataset("modeldata", "ames"), np.random.default_rng(0)
    X, y = houses[["Gr_Liv_Area", "Year_Built", "Total_Bsmt_SF"]].to_numpy(float), houses.Sale_Price.to_numpy(float)
    covered = []
    for rows in rng.integers(len(y), size=(400, 200)):
        fit = rf.fit(X[rows], y[rows])
        true = np.square(y - fit.coef.iloc[0] - X @ fit.coef.iloc[1:].to_numpy()).mean()
        covered.append(fit.risk().low < true < fit.risk().high)
    assert 0.915 < np.mean(covered) < 0.985


def test_tuned_ridge_stops_short_of_interpolating_unless_there_is_no_noise():
    rng = np.random.default_rng(0)
    for X in rng.normal(size=(40, 40, 40)):
        assert rf.fit(X, X.sum(axis=1) / 3 + rng.normal(size=40), penalty=rf.ridge()).effective_df <= 36
    assert rf.fit(X[:, :37], X[:, :37].sum(axis=1), penalty=rf.ridge()).risk("train").value < 1e-4


@pytest.mark.parametrize(
    ("outcome", "loss", "setting"), [("count", "negative_binomial", "theta"), ("y", "huber", "threshold")]
)
def test_each_candidate_learns_its_own_setting_whatever_the_order(outcome, loss, setting):
    formulas = [f"{outcome} ~ x + g", f"{outcome} ~ o"]
    alone = rf.fit(formulas[0], DATA, loss=loss)
    for order in (formulas, formulas[::-1]):
        best = rf.select(order, DATA, loss=loss)
        close(getattr(best.loss, setting), getattr(alone.loss, setting))
        table = rf.compare(order, DATA, loss=loss).table()
        close([table.risk.iloc[0], best.path.loo.min()], [alone.risk().value] * 2)
        close(best.path.loo.max(), table.risk.iloc[1])
