import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, dataset, refused, simulated

import riskfit as rf

DATA = simulated(120)
X = np.column_stack([DATA.x, DATA.z * 10, DATA.o, np.random.default_rng(1).normal(size=(120, 3))])
PENALTIES = [rf.ridge(0.1), rf.lasso(0.04), rf.elastic_net(0.06, 0.4), rf.l1_ball(0.3), rf.l2_ball(0.2)]


def convex_loss(name, loss, y, eta):
    r = y - eta if name != "multinomial" else None
    return {
        "squared": lambda: cp.square(r),
        "logistic": lambda: cp.logistic(eta) - cp.multiply(y, eta),
        "poisson": lambda: cp.exp(eta) - cp.multiply(y, eta),
        "gamma": lambda: cp.multiply(y, cp.exp(-eta)) + eta,
        "tweedie": lambda: 2 * cp.multiply(y, cp.exp(-eta / 2)) + 2 * cp.exp(eta / 2),
        "negative_binomial": lambda: (
            cp.multiply(y + loss.theta, cp.logistic(eta - np.log(loss.theta))) - cp.multiply(y, eta)
        ),
        "multinomial": lambda: cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(y, eta), axis=1),
        "huber": lambda: cp.huber(r, loss.threshold) / 2,
        "expectile": lambda: 0.8 * cp.square(cp.pos(r)) + 0.2 * cp.square(cp.neg(r)),
        "expression": lambda: cp.logistic(2 * r) - r,
        "absolute": lambda: cp.abs(r),
        "quantile": lambda: cp.maximum(0.8 * r, -0.2 * r),
        "newsvendor": lambda: cp.maximum(3 * r, -r),
        "hinge": lambda: cp.pos(1 - cp.multiply(2 * y - 1, eta)),
        "kinked_expression": lambda: cp.maximum(2 * r, -r),
    }[name]()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("penalty", PENALTIES, ids=lambda penalty: penalty.name)
@pytest.mark.parametrize("name", [name for name in LOSSES if name != "probit"])
def test_coefficients_agree_with_cvxpy(name, penalty):
    loss, outcome = LOSSES[name]
    weights = DATA.w.to_numpy() / DATA.w.sum()
    fit = rf.fit(X, DATA[outcome], loss=loss, penalty=penalty, weights=DATA.w)
    sd = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    design = np.column_stack([np.ones(len(X)), X / sd])
    y = pd.get_dummies(DATA.label).to_numpy(float) if name == "multinomial" else DATA[outcome].to_numpy(float)
    beta = cp.Variable((7, 3) if name == "multinomial" else 7)
    risk, slopes = weights @ convex_loss(name, fit.loss, y, design @ beta), cp.vec(beta[1:], "F")
    if penalty.radius:
        problem = cp.Problem(cp.Minimize(risk), [cp.norm(slopes, 1 if penalty.l1_ratio else 2) <= penalty.radius])
    else:
        size = penalty.l1_ratio * cp.norm1(slopes) + (1 - penalty.l1_ratio) * cp.sum_squares(slopes) / 2
        problem = cp.Problem(cp.Minimize(risk + penalty.strength * size))
    problem.solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13)
    expected = beta.value.T[1:] - beta.value.T[0] if name == "multinomial" else beta.value[None]
    np.testing.assert_allclose(fit.coef.to_numpy().reshape(-1, 7) * np.r_[1, sd], expected, atol=1e-5)


def test_probit_meets_the_optimality_conditions():
    fit = rf.fit(X, DATA.event, loss="probit", penalty=rf.lasso(0.05))
    beta = fit.coef.to_numpy()
    pull = -(X / X.std(axis=0)).T @ fit.loss.expand(DATA.event.to_numpy(float), beta[0] + X @ beta[1:])[1] / len(X)
    active = beta[1:] != 0
    close(pull[active], 0.05 * np.sign(beta[1:][active]))
    assert 0 < active.sum() < 6 and (np.abs(pull[~active]) < 0.05).all()


@pytest.mark.parametrize("shape", [(60, 8), (30, 90)])
def test_ridge_leave_one_out_and_its_sandwich_are_exact(shape):
    rng, n = np.random.default_rng(0), shape[0]
    X = rng.normal(5, 2, shape)
    y = X[:, 0] + rng.normal(size=n)
    fit = rf.fit(X, y, penalty=rf.ridge(0.3, free=[1]))
    design, ridge = np.column_stack([np.ones(n), X]), np.diag(np.r_[0, X.var(axis=0)] * 0.3 * n / 2)
    ridge[2, 2] = 0
    others = [np.arange(n) != row for row in range(n)]
    left_out = [
        design[~keep][0] @ np.linalg.solve(design[keep].T @ design[keep] + ridge, design[keep].T @ y[keep])
        for keep in others
    ]
    close(fit.rows().loo_prediction, left_out, 1e-8)
    close(fit.hessian, 2 * (design.T @ design + ridge) / n, 1e-8)
    bread = np.linalg.inv(fit.hessian)
    close(fit.cov("HC0"), bread @ fit.score_cov.to_numpy() @ bread / n)
    assert fit.risk("cp").value == pytest.approx(
        fit.risk("train").value * (1 + 2 * fit.effective_df / (n - fit.effective_df))
    )


def test_a_wide_lasso_is_optimal_and_shows_no_p_values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 400))
    y = X[:, :3].sum(axis=1) + rng.normal(size=40)
    fit = rf.fit(X, y, penalty=rf.lasso(0.2, standardize=False))
    pull = 2 * X.T @ (y - fit.predict(X).estimate) / 40
    assert np.abs(pull).max() == pytest.approx(0.2)
    assert fit.table().p.isna().all() and "no intervals" in " ".join(str(fit).split())
    assert fit.effective_df == pytest.approx((fit.coef != 0).sum())


@pytest.mark.parametrize("ball", [rf.l1_ball, rf.l2_ball])
def test_nested_classes_lower_the_training_risk_and_a_ball_has_a_strength(ball):
    fits = [rf.fit(X, DATA.y, penalty=ball(radius)) for radius in (0.1, 0.2, 0.3, 100)]
    assert (np.diff([fit.risk("train").value for fit in fits]) < 0).all()
    assert fits[-1].strength == 0
    close(fits[-1].coef, rf.fit(X, DATA.y).coef)
    twin = (rf.lasso if ball is rf.l1_ball else rf.ridge)(fits[1].strength)
    close(rf.fit(X, DATA.y, penalty=twin).coef, fits[1].coef)


def test_a_penalised_factor_keeps_every_level_unless_it_is_free():
    assert list(rf.fit("y ~ g", DATA, penalty=rf.ridge(1)).coef.index) == ["Intercept", "g[a]", "g[b]", "g[c]"]
    free = rf.fit("y ~ g + x", DATA, penalty=rf.lasso(100, free=["g"]))
    close(free.coef[:3], rf.fit("y ~ g", DATA).coef)
    with refused("Unknown term 'gg'"):
        rf.fit("y ~ g + x", DATA, penalty=rf.lasso(1, free=["gg"]))


@pytest.mark.parametrize(
    "options", [{}, {"weights": DATA.w, "counts": DATA.c}, {"cluster": DATA.firm}, {"time": DATA.t}]
)
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_the_path_holds_each_strengths_own_score(loss, options):
    fit = rf.fit(X, DATA.y, loss=loss, penalty=rf.ridge(), **options)
    best = fit.path.loo.idxmin()
    assert 0 < best < len(fit.path) - 1 and fit.strength == fit.path.strength[best]
    fixed = rf.fit(X, DATA.y, loss=fit.loss, penalty=rf.ridge(fit.strength), **options)
    close(fit.coef, fixed.coef)
    assert fit.path.loo[best] == pytest.approx(fixed.risk().value, rel=1e-8 if loss == "squared" else 0.01)
    with refused("flatters"):
        fit.risk("loo")


@pytest.mark.parametrize("make", [rf.ridge, rf.lasso, rf.elastic_net])
def test_one_standard_error_shrinks_more(make):
    least, simple = (rf.fit(X, DATA.event, loss="logistic", penalty=make(rule=rule)) for rule in ("min", "1se"))
    assert simple.strength > least.strength
    assert least.risk().value == least.risk("nested").value > least.risk("train").value


def test_the_lasso_path_reaches_columns_that_help_only_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 40))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    y = 100 * (X[:, 1] - X[:, 0]) + 0.5 * X[:, 2] + 0.3 * rng.normal(size=200)
    assert rf.fit(X, y, penalty=rf.lasso()).path.loo.min() < 0.2


def test_smooth_terms_find_their_own_smoothness():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (400, 2)), columns=["a", "b"])
    truth = np.sin(6 * data.a) + data.b
    fit = rf.fit("y ~ smooth(a) + smooth(b)", data.assign(y=truth + rng.normal(0, 0.3, 400)))
    assert fit.smoothing["smooth(b)"] > 100 * fit.smoothing["smooth(a)"]
    assert np.square(fit.predict(data).estimate - truth).mean() < 0.006
    assert 8 < rf.fit("accel ~ smooth(times)", dataset("MASS", "mcycle")).effective_df < 16


def test_a_ball_that_does_not_bind_leaves_a_negative_binomial_alone():
    data = simulated()
    bounded, free = (
        rf.fit("count ~ x + z", data, loss=rf.negative_binomial(), penalty=own) for own in (rf.l2_ball(100), None)
    )
    close(bounded.coef, free.coef, 1e-5)
