"""No scale, start or tolerance is moved by one wild value, or by the outcome's size."""

import numpy as np
import pytest
from helpers import close, message, refused, simulated
from scipy.optimize import minimize_scalar
from scipy.stats import nbinom

import riskfit as rf

DATA = simulated()
RESISTANT = [
    "absolute",
    "quantile(0.8)",
    "huber",
    "huber(threshold=1)",
    "log(cosh(y - eta))",
    "max(2*(y-eta), eta-y)",
]
PENALTIES = [None, "ridge(0.05)", "lasso(0.02)"]


def with_first(data, **values):
    return data.assign(**{name: np.r_[value, data[name][1:]] for name, value in values.items()})


@pytest.mark.parametrize("wild", [1e3, 1e12])
@pytest.mark.parametrize(
    ("options", "expected"),
    [  # MASS::rlm(acc=1e-15, maxit=5000): plain, on repeated rows, and with wt.method="case". The scale is last
        ({}, [0.1798406078995, 0.5590393050482, -0.0082871901385, 0.8572171612861]),
        ({"counts": "c"}, [0.0808365624326, 0.5801491487564, 0.0029016911152, 0.9236086374106]),
        ({"weights": DATA.w * 1e-6}, [0.067698243155, 0.532891817948, 0.058688575929, 0.846544089966]),
        ({"weights": np.full(200, 0.3)}, [0.1798406078995, 0.5590393050482, -0.0082871901385, 0.8572171612861]),
    ],
)
def test_huber_agrees_with_rlm(wild, options, expected):
    fit = rf.fit("y ~ x + z", with_first(DATA, y=wild), loss="huber", **options)
    close([*fit.coef, fit.loss.threshold / 1.345], expected)


@pytest.mark.parametrize("wild", [1e3, 1e12])
def test_huber_keeps_a_scale_when_most_rows_fit_exactly(wild):
    fit = rf.fit("y ~ x", with_first(DATA.assign(y=2 * DATA.x + 1), y=wild), loss="huber")
    close(fit.coef, [1, 2], 1e-3)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", RESISTANT)
@pytest.mark.parametrize("unit", [1, 1000])
def test_how_wild_an_outlier_is_does_not_matter(loss, penalty, unit):
    data = DATA.assign(y=DATA.y * unit)
    mild, wild = (
        rf.fit("y ~ x + z + g", with_first(data, y=value), loss=loss, penalty=penalty, weights="w").coef
        for value in (1e3 * unit, 1e12)
    )
    close(wild, mild)


@pytest.mark.parametrize(("right", "penalty"), [("x + z + g", "ridge"), ("x + z + g", "lasso"), ("smooth(x)", None)])
def test_nor_does_it_move_a_chosen_strength(right, penalty):
    mild, wild = (
        rf.fit(f"y ~ {right}", with_first(DATA, y=value), loss="huber", penalty=penalty).predict(DATA).estimate
        for value in (1e3, 1e9)
    )
    np.testing.assert_allclose(wild, mild, atol=1e-4)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", [*RESISTANT, "squared", "expectile(0.8)"])
def test_a_huge_constant_moves_only_the_intercept(loss, penalty):
    plain, moved = (rf.fit("y ~ x + z", DATA.assign(y=DATA.y + by), loss=loss, penalty=penalty).coef for by in (0, 1e9))
    np.testing.assert_allclose(moved - [1e9, 0, 0], plain, atol=1e-5)


@pytest.mark.parametrize("penalty", [None, rf.lasso(0.01, standardize=False)])
@pytest.mark.parametrize("loss", ["absolute", "huber", "squared"])
def test_a_wild_row_on_the_line_fixes_the_slope_and_no_more(loss, penalty):
    data = with_first(simulated(seed=2), x=1e10, y=-3e10)
    mild = rf.fit("y ~ x + z", with_first(data, x=1e7, y=-3e7), loss=loss, penalty=penalty)
    close(rf.fit("y ~ x + z", data, loss=loss, penalty=penalty).coef, mild.coef, 1e-3)


@pytest.mark.parametrize("wild", [1e9, 1e12])
@pytest.mark.parametrize(
    ("formula", "loss"), [("y ~ x * g", "squared"), ("y ~ x * z", "absolute"), ("event ~ x * g", "logistic")]
)
def test_a_wild_predictor_does_not_make_its_interactions_collinear(formula, loss, wild):
    mild, fit = (
        rf.fit(formula, DATA.assign(x=DATA.x.mask(DATA.t == 2, value)), loss=loss).coef for value in (1e6, wild)
    )
    np.testing.assert_allclose(fit, mild, atol=1e-3)


def test_theta_of_huge_counts():
    fit = rf.fit("y ~ x", DATA.assign(y=np.ceil(DATA.amount * 1e12)), loss="negative_binomial")
    close([*fit.coef, fit.loss.theta], [27.8164366797, 0.5554681409, 2.2179932646])  # MASS::glm.nb


def test_a_huge_theta_is_not_the_poisson_if_the_counts_are_larger_still():
    y = np.random.default_rng(0).negative_binomial(1e8, 1 / 101, 200)
    fit = rf.fit("y ~ 1", {"y": y}, loss="negative_binomial")
    likeliest = minimize_scalar(
        lambda log: -np.log(nbinom.pmf(y, np.exp(log), 1 / (1 + y.mean() / np.exp(log)))).sum(), bounds=(16, 21)
    )
    close(fit.loss.theta, np.exp(likeliest.x), 1e-3)


ROUNDED = DATA.assign(c=[0.3, 0.1 + 0.2] * 100)


@pytest.mark.parametrize("penalty", [None, "ridge(0.05)", "lasso(0.001)", "ridge"])
@pytest.mark.parametrize("term", ["c", "scale(c)", "center(c)", "I(c^2)", "c:I(2 * c)", "x:scale(c)"])
def test_a_column_that_varies_only_by_rounding_has_no_effect(term, penalty):
    fit, without = (rf.fit(formula, ROUNDED, penalty=penalty) for formula in (f"y ~ x + {term}", "y ~ x"))
    close(fit.coef[:2], without.coef, 1e-3 if penalty == "ridge" else 1e-6)
    assert np.isnan(fit.coef.iloc[2]) or (penalty and fit.coef.iloc[2] == 0)


def test_rounding_in_arrays_and_bases():
    assert np.isnan(rf.fit(ROUNDED[["c", "x"]].to_numpy(), ROUNDED.y).coef["x0"])
    assert np.isnan(rf.fit("y ~ x + x:c", ROUNDED).coef["x:c"])
    for term, match in [("poly(c, 1)", "distinct values"), ("spline(c)", "always 0.3")]:
        with refused(match):
            rf.fit(f"y ~ {term}", ROUNDED)


def test_a_column_far_from_zero_is_kept():
    close(rf.fit("y ~ t", DATA.assign(t=DATA.t + 1.7e15)).coef["t"], rf.fit("y ~ t", DATA).coef["t"])


def test_filling_in_is_not_advised_and_is_flagged():
    data = with_first(DATA, x=np.nan)
    assert "impute" not in message(rf.fit("y ~ x", data), "dropped")
    assert "can mislead" in message(rf.fit("y ~ x", data, missing="impute"), "imputed")


def test_a_wild_input_that_fits_leaves_the_calibration_slope_alone():
    wild = DATA.assign(x=DATA.x.mask(DATA.index == DATA.event.idxmax(), 999_999))
    found, plain = (
        rf.fit("event ~ x", own, loss="logistic").risk(metric="calibration_slope") for own in (wild, wild[wild.x < 999])
    )
    close([found.value, found.se], [plain.value, plain.se], 0.02)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_wild_outcome_does_not_make_every_model_look_alike(loss):
    wild = DATA.assign(y=(DATA.y + DATA.x).mask(DATA.index == 3, 1e5))
    assert rf.fit("y ~ x + z", wild, loss=loss, penalty=rf.lasso(rule="1se")).coef["x"] > 1
