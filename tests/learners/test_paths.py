"""A search's scores and choices, against scikit-learn's lasso, fits at fixed strengths and searches from scratch."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, simulated
from sklearn.linear_model import Lasso

import riskfit as rf
from riskfit.learners import lasso_paths

DATA = simulated(120)


def regression(n, p, size, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X @ rng.normal(0, size, p) + rng.normal(size=n)


def lasso(X, y, strength, weights=None):
    return Lasso(strength / 2, tol=1e-10, max_iter=100_000).fit(X, y, weights)


def test_a_lasso_path_starts_where_the_first_column_enters_and_smooths_its_optimism():
    X, y = regression(100, 12, 0.2)
    path = rf.fit(X, y, penalty=rf.lasso(standardize=False)).path
    close(path.strength[0], np.abs(2 * X.T @ (y - y.mean()) / 100).max(), 1e-5)
    optimism = []
    for strength in path.strength:
        fit = lasso(X, y, strength)
        active, squares = np.column_stack([np.ones(100), X[:, fit.coef_ != 0]]), np.square(y - fit.predict(X))
        leverage = np.diag(active @ np.linalg.pinv(active))
        optimism.append(np.mean(squares / np.square(1 - leverage) - squares))
    logs = np.log(path.strength)
    lines = [np.polyfit(logs - at, np.log(optimism), 1, w=np.exp(-np.square((logs - at) / 0.25) / 4)) for at in logs]
    close(path.loo - path.train, np.exp(lines)[:, 1], 1e-4)


def test_a_crowded_lassos_score_is_averaged_with_that_of_real_folds(monkeypatch):
    (X, y), fold = regression(40, 30, 1.0), np.arange(40) // 4  # ten clusters make ten folds, whatever the seed
    weights = (DATA.w * DATA.c)[:40].to_numpy()
    options = {"penalty": rf.lasso(standardize=False), "cluster": fold, "weights": DATA.w[:40], "counts": DATA.c[:40]}
    checked = rf.fit(X, y, **options).path
    monkeypatch.setattr(lasso_paths, "is_crowded", lambda solution: False)
    one_step = rf.fit(X, y, **options).path

    def by_folds(strength):
        errors = np.zeros(40)
        for out in np.arange(10)[:, None] == fold:
            fit = lasso(X[~out], y[~out], strength * np.sqrt(weights.sum() / weights[~out].sum()), weights[~out])
            errors[out] = y[out] - fit.predict(X[out])
        return np.average(errors**2, weights=weights)

    close(checked.loo[::10], (one_step.loo[::10] + [by_folds(own) for own in checked.strength[::10]]) / 2, 1e-4)


def test_a_lasso_path_goes_on_while_its_score_falls():
    X, noisy = regression(60, 3, 0.0)
    fit = rf.fit(X, 1e4 * X[:, 0] + X[:, 1] + 0.5 * noisy, penalty=rf.lasso())
    assert fit.path.loo.min() < 1.1 * rf.fit(X, 0.5 * noisy).risk().value


def test_a_ridge_path_has_the_df_and_standard_error_of_repeated_rows():
    X, y = regression(40, 6, 0.3)
    counts = DATA.c[:40].to_numpy()
    path = rf.fit(X, y, counts=counts, penalty=rf.ridge(standardize=False)).path
    X, y = np.repeat(np.column_stack([np.ones(40), X]), counts, axis=0), np.repeat(y, counts)
    for point in path[::10].itertuples():
        hat = X @ np.linalg.solve(X.T @ X + len(y) * point.strength / 2 * np.diag([0] + [1] * 6), X.T)
        losses = np.square((y - hat @ y) / (1 - hat.diagonal()))
        close([point.df, point.loo, point.se], [hat.trace(), losses.mean(), losses.std(ddof=1) / np.sqrt(len(y))])


def test_a_walked_ridge_path_also_tries_the_vertex_between_its_best_steps():
    path = rf.fit(*regression(120, 15, 0.2), cluster=DATA.firm, penalty=rf.ridge()).path
    places = 5 * np.log10(path.strength / path.strength[0])
    on_grid = np.isclose(places, places.round())
    best = path.loo[on_grid].argmin()
    square, linear, _ = np.polyfit(*(own[on_grid].iloc[best - 1 : best + 2] for own in (places, path.loo)), 2)
    close(places[~on_grid], [-linear / (2 * square)])


def test_the_rule_of_one_standard_error_goes_that_far_and_no_farther():
    X, y = regression(120, 2, 4.0)
    fit = rf.fit(X, y, cluster=DATA.firm, penalty=rf.ridge(rule="1se"))
    best = fit.path.loc[fit.path.loo.idxmin()]
    chosen, stronger = (
        rf.fit(X, y, cluster=DATA.firm, penalty=rf.ridge(fit.strength * factor)).risk().value for factor in (1, 10**0.2)
    )
    assert chosen <= best.loo + best.se < stronger


def test_one_standard_error_reaches_the_constant_if_that_is_near_enough():
    X, y = regression(120, 4, 0.25)
    fit = rf.fit(X, y, cluster=DATA.firm, penalty=rf.ridge(rule="1se"))
    best, constant = fit.path.loc[fit.path.loo.idxmin()], rf.fit("y ~ 1", DATA.assign(y=y), cluster="firm")
    assert best.df > 2 and constant.risk().value < best.loo + best.se
    assert fit.effective_df == pytest.approx(1, abs=0.001)


def test_a_candidates_standard_error_is_that_of_its_left_out_losses():
    formulas = ["y ~ x", "y ~ x + z"]
    close(rf.select(formulas, DATA).path.se, [rf.fit(own, DATA).rows().loo_loss.sem() for own in formulas])


def test_a_candidate_gets_the_refits_that_its_own_fit_would():
    data, formulas = DATA.assign(x=DATA.x.mask(DATA.t == 0, 12.0)), ["count ~ x", "count ~ x + z"]
    fits = [rf.fit(own, data, loss="poisson") for own in formulas]
    assert all(fit.rows().refitted[0] for fit in fits)
    close(rf.select(formulas, data, loss="poisson").path.loo, [fit.risk().value for fit in fits])


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_the_risk_of_a_search_repeats_it_by_its_own_rule(rule):
    data = DATA.assign(firm=DATA.t % 6)

    def search(rows):
        return rf.select(["y ~ 1", "y ~ x", "y ~ x + z", "y ~ x + z + g"], rows, rule=rule, cluster="firm")

    errors = [own.y - search(data.drop(own.index)).predict(own).estimate for _, own in data.groupby("firm")]
    close(search(data).risk().value, np.square(errors).mean())


def test_correlated_smooths_are_tuned_until_neither_would_move():
    rng = np.random.default_rng(0)
    a = rng.uniform(-1, 1, 150)
    data = pd.DataFrame({"a": a, "b": a + rng.normal(0, 0.2, 150)})
    data["y"] = np.sin(6 * data.b) + rng.normal(0, 0.2, 150)
    one, other = (rf.fit(f"y ~ smooth({first}) + smooth({second})", data) for first, second in ("ab", "ba"))
    assert one.effective_df == pytest.approx(other.effective_df, abs=0.3)
