"""One contract over every loss."""

import pickle

import numpy as np
import pytest
from helpers import KINKED, LOSSES, SMOOTH, close, left_out_losses, refused, simulated
from scipy.optimize import linprog, minimize

import riskfit as rf
from riskfit.losses.base import REGISTERED

DATA = simulated()


def fitted(name, right="x + z + g", data=DATA, **options):
    loss, outcome = LOSSES[name]
    return rf.fit(f"{outcome} ~ {right}", data, loss=loss, **options)


def coded(name):
    outcome = DATA[LOSSES[name][1]]
    return (outcome.map({"u": 0, "v": 1, "w": 2}) if name == "multinomial" else outcome).to_numpy(float)


def test_the_contract_covers_every_loss():
    ours = {kind for kind in REGISTERED.values() if kind.__module__.startswith("riskfit.")}
    covered = {type(fitted(name, "1").loss) for name in LOSSES}
    assert {kind.name for kind in ours - covered if kind.predicts} == set()


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_the_same_when_saved_or_pickled(name):
    fit = fitted(name)
    y, eta = coded(name), np.random.default_rng(1).normal(size=(len(DATA), 2) if name == "multinomial" else len(DATA))
    for copy in (rf.Loss.from_json(fit.loss.to_json()), pickle.loads(pickle.dumps(fit.loss))):
        assert copy == fit.loss and (copy.value(y, eta) == fit.loss.value(y, eta)).all()
    assert (fit.loss.value(y, eta) >= fit.loss.floor).all()


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_match_numerical_ones(name):
    loss, y = fitted(name).loss, coded(name)
    eta = np.random.default_rng(1).normal(size=(len(y), 2) if name == "multinomial" else len(y))
    step = 1e-6 * (np.array([1.0, 0.0]) if name == "multinomial" else 1.0)
    value, gradient, curvature = loss.expand(y, eta)
    above, below = loss.expand(y, eta + step), loss.expand(y, eta - step)
    close(value, loss.value(y, eta), 1e-12)
    close((above[0] - below[0]) / 2e-6, gradient[:, 0] if gradient.ndim == 2 else gradient, 1e-5)
    close((above[1] - below[1]) / 2e-6, curvature[:, 0] if curvature.ndim == 3 else curvature, 1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_the_intercept_alone_is_optimal(name):
    fit, y = fitted(name, "1"), coded(name)

    def risk(theta):
        return fit.loss.value(y, np.tile(theta, (len(y), 1)) if len(theta) > 1 else np.full(len(y), theta[0])).mean()

    best = minimize(risk, np.full(len(fit.coef), 0.1), method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14})
    assert fit.risk("train").value == pytest.approx(risk(fit.coef.to_numpy()), rel=1e-10)
    assert fit.risk("train").value <= best.fun + 1e-8


@pytest.mark.parametrize("name", LOSSES)
def test_counts_equal_repeated_rows(name):
    counted = fitted(name, "spline(x, df=2) + z + g", counts="c", weights="w")
    repeated = fitted(name, "spline(x, df=2) + z + g", DATA.loc[DATA.index.repeat(DATA.c)], weights="w")
    tolerance = 1e-4 if name in KINKED else 1e-7
    close(counted.table(), repeated.table(), tolerance)
    close(list(vars(counted.risk()).values()), list(vars(repeated.risk()).values()), tolerance)


@pytest.mark.parametrize("name", SMOOTH)
def test_leave_one_out_matches_real_refits(name):
    data = DATA[:70]
    fit = fitted(name, data=data)
    brute = left_out_losses(f"{LOSSES[name][1]} ~ x + z + g", data, loss=fit.loss)
    assert fit.risk().value == pytest.approx(brute.mean(), rel=1e-8 if name == "squared" else 0.01)
    assert fit.risk("loo_exact").value == pytest.approx(brute.mean(), rel=1e-6)
    assert fit.rows().loo_loss.mean() == pytest.approx(fit.risk().value, rel=1e-10)


@pytest.mark.parametrize("name", KINKED)
def test_a_kinked_loss_has_errors_and_a_risk_near_real_refits(name):
    fit = fitted(name)
    assert (fit.table().se > 0.01).all()
    assert fit.risk().value == pytest.approx(fit.risk("loo_exact").value, rel=0.05)


def test_quantile_regression_is_exact_on_a_shortlist_too():
    rng = np.random.default_rng(0)
    X = rng.standard_t(4, size=(12_000, 3))
    y = np.round(X.sum(axis=1) + rng.normal(size=len(X)) * (1 + np.abs(X[:, 0])), 1)
    design = np.column_stack([np.ones(len(X)), X])
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(4), bounds=(-0.1, 0.9))
    assert rf.fit(X, y, loss=rf.quantile(0.9)).risk("train").value == pytest.approx(-dual.fun / len(y), rel=1e-9)


def test_a_thin_tail_gets_real_refits():
    fit = fitted("quantile", data=DATA[:30])
    assert fit.rows().refitted.all()
    assert fit.risk().value == pytest.approx(fit.risk("loo_exact").value, rel=1e-6)


@pytest.mark.parametrize(
    ("expression", "loss", "factor"),
    [
        ("(y - eta)^2", "squared", 1),
        ("abs(y - eta)", "absolute", 1),
        ("where(y > eta, 0.9, -0.1) * (y - eta)", rf.quantile(0.9), 1),
        ("where(abs(y - eta) < 1, (y - eta)^2, 2 * abs(y - eta) - 1)", rf.huber(threshold=1), 2),
    ],
)
def test_an_expression_equals_its_built_in_twin(expression, loss, factor):
    own, twin = (rf.fit("y ~ x + z", DATA, loss=one) for one in (rf.loss(expression), loss))
    close(own.table(), twin.table())
    close(own.risk().value, factor * twin.risk().value, 1e-4)


def test_a_non_convex_expression_resists_outliers():
    data = DATA.assign(y=DATA.y + 50 * (DATA.t < 10))
    assert rf.fit("y ~ x", data, loss=rf.loss("log(1 + (y - eta)^2)")).coef["x"] == pytest.approx(0.6, abs=0.2)


@pytest.mark.parametrize("loss", [rf.huber(), rf.loss("log(cosh(y - eta))")])
def test_a_robust_loss_converges_from_far_away(loss):
    fit = rf.fit("y ~ x + g", DATA.assign(y=DATA.y * 300 + 1e5 * DATA.x), loss=loss)
    assert fit.coef["x"] == pytest.approx(1e5 + 180, abs=60)


@pytest.mark.parametrize("expression", ["abs(y - eta) + (y - eta)^2", "max(0, abs(y - eta) - 1)", "(y > eta) * 1"])
def test_other_kinks_are_refused(expression):
    with refused("kink"):
        rf.fit("y ~ x", DATA, loss=rf.loss(expression))


@pytest.mark.parametrize(
    ("formula", "loss", "match"),
    [
        ("y ~ x", "poisson", r"'y' is -.* in row \d+.*0 or more"),
        ("count ~ x", "gamma", "above 0"),
        ("count ~ x", "logistic", "two values"),
        ("label ~ x", "squared", "multinomial"),
        ("y ~ x", "logistc", "Did you mean 'logistic'"),
        ("y ~ x", "(y - mu)^2", "'mu'"),
        ("y ~ x", "quantile(2)", "below 1"),
    ],
)
def test_bad_outcomes_and_losses_are_named(formula, loss, match):
    with refused(match):
        rf.fit(formula, DATA, loss=loss)


def test_a_proportion_with_counts_equals_its_trials():
    trials = DATA.assign(x=DATA.x.round())
    grouped = trials.groupby(["x", "g"], as_index=False).agg(event=("event", "mean"), n=("event", "size"))
    one, other = rf.fit("event ~ x + g", grouped, loss="logistic", counts="n"), fitted("logistic", "x + g", trials)
    close(one.table(), other.table())
    close(
        [one.risk().high, one.aic, one.risk(metric="auc").value],
        [other.risk().high, other.aic, other.risk(metric="auc").value],
    )
    assert len(one.rows()) == len(grouped)


@pytest.mark.parametrize("penalty", [rf.lasso(0.05), rf.ridge(0.01), rf.lasso(), rf.ridge()])
def test_a_kinked_fit_through_most_of_its_rows_is_not_flattered(penalty):
    rng = np.random.default_rng(0)
    fit = rf.fit(rng.normal(size=(30, 60)), rng.normal(size=30), loss="absolute", penalty=penalty)
    assert (fit.path.loo.min() if penalty.tuned else fit.risk().value) > 0.6  # no prediction beats 0.8 in truth


def test_a_separated_hinge_fit_and_a_loss_with_no_value_are_explained():
    with refused("separated by x"):
        rf.fit("event ~ x", DATA.assign(event=DATA.x > 0), loss="hinge")
    with refused("not finite at the start, in rows"):
        rf.fit("y ~ x", DATA, loss=rf.loss("log(y) * (y - eta)^2"))


def test_a_tuned_hinge_does_not_depend_on_which_class_is_the_event():
    data = simulated()
    one, other = (rf.fit(f"I(event == {event}) ~ x + z", data, loss="hinge", penalty="ridge") for event in (0, 1))
    close(one.coef, -other.coef)
