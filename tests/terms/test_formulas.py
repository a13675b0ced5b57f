import formulaic
import numpy as np
import pandas as pd
import pytest
from helpers import close, codes, message, refused, simulated

import riskfit as rf

DATA = simulated(120).assign(h=lambda d: np.where(d.w > 1.2, "hi", "lo"), flag=lambda d: d.o > 0)


@pytest.mark.parametrize(
    "right",
    [
        *(
            "x + g",
            "g * h",
            "0 + g + h",
            "g:h",
            "x:g",
            "g / x",
            "h + g:h",
            "(x + g + h)**2",
            "g * h * x - g:h:x",
            "x:g:h",
        ),
        *("np.log(z) + I(x**2) + flag", "C(c) + x - 1", "poly(x, 3):h", "g:h + g + h", "{x + z} + center(w)"),
    ],
)
def test_names_and_coefficients_are_formulaics(right):
    X = formulaic.model_matrix(right, DATA)
    expected = pd.Series(np.linalg.lstsq(X, DATA.y)[0], X.columns.str.replace("x + z", "I(x + z)"))
    found = rf.fit(f"y ~ {right}", DATA).coef
    assert set(found.index) == set(expected.index)
    close(found[expected.index], expected, 1e-8)


def test_terms_stay_in_order_and_a_dot_skips_the_roles():
    assert list(rf.fit("y ~ x:z + z + x", DATA).coef.index) == ["Intercept", "x:z", "z", "x"]
    assert list(rf.fit("y ~ . - z", DATA[["x", "y", "z", "w"]], weights="w").coef.index) == ["Intercept", "x"]


def test_awkward_names_and_declared_orders():
    data = DATA.rename(columns={"x": "Sepal.Length", "z": "a b", "w": "a-b", "o": "class"})
    data["g"] = pd.Categorical(data.g, ["c", "unused", "a", "b"])
    fit = rf.fit("y ~ scale(Sepal.Length) + scale(`a b`) + scale(`a-b`) + class + g", data)
    close(fit.predict(data[:3]).estimate, rf.fit("y ~ x + z + w + o + g", DATA).predict(DATA[:3]).estimate)
    assert list(fit.coef.index[-2:]) == ["g[T.a]", "g[T.b]"]


def test_other_bases_span_what_they_should():
    for basis, spelt in [
        ("poly(x, z, degree=2)", "x * z + I(x^2) + I(z^2)"),
        ("fourier(t, 1, period=12)", "sin(2 * pi * t / 12) + cos(2 * pi * t / 12)"),
        ("poly(x, 0)", "1"),
        ("spline(x, df=1)", "x"),
    ]:
        close(*(rf.fit(f"y ~ {right}", DATA).predict(DATA).estimate for right in (basis, spelt)))


def test_a_date_is_a_number_of_days():
    data = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.t, "D"))
    close(rf.fit("y ~ day", data, time="day").table().iloc[1], rf.fit("y ~ t", data, time="t").table().iloc[1])


def test_missing_values():
    data = DATA.assign(x=DATA.x.mask(DATA.t < 5), g=DATA.g.mask(DATA.t > 116))
    fit = rf.fit("y ~ x + g", data, missing="impute")
    filled = data.fillna({"x": data.x.median(), "g": data.g.mode()[0]})
    close(fit.predict(data), rf.fit("y ~ x + g", filled).predict(filled))
    close(rf.fit(data[["x"]].to_numpy(), data.y, missing="impute").coef, rf.fit("y ~ x", filled).coef)
    with refused("'x' is missing in row 0"):
        rf.fit("y ~ x", data, missing="error")


def test_later_collinear_columns_are_set_aside():
    fit = rf.fit("y ~ x + z + I(x + z) + k + w", DATA.assign(k=3.3))
    assert "I(x + z), k" in message(fit, "collinear")
    close(fit.table().dropna(), rf.fit("y ~ x + z + w", DATA).table())
    for unit in (1e-6, 1, 1e6):
        assert "collinear" not in codes(rf.fit("y ~ x + I(x + 1e-7 * z * mean(abs(x)))", DATA.assign(x=DATA.x * unit)))


@pytest.mark.parametrize(
    ("formula", "match"),
    [
        ("y ~ amuont", "Did you mean 'amount'"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ log(x)", r"log\(x\) is not a finite number in row \d"),
        ("y ~ x + (1 | g)", "cluster="),
        ("y ~ __import__('os')", "function|text"),
        ("y ~ I(x * 9**9**9)", "not a finite number"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested"),
        ("y ~ poly(x, 10**9)", "degree"),
        ("y ~ poly(c, 3)", "4 distinct values"),
        ("y ~ spline(x, dof=3)", "df, knots"),
        ("y ~ log(g)", "'g' holds text"),
        ("y ~ y + x", "also a predictor"),
        ("y ~ 0", "no terms"),
        ("x + z", "~"),
    ],
)
def test_bad_formulas_are_explained(formula, match):
    with refused(match):
        rf.fit(formula, DATA)


def test_iso_text_can_be_the_time():
    data = DATA.assign(day=pd.date_range("2024-01-01", periods=len(DATA)).astype(str)).sample(frac=1, random_state=0)
    close(rf.fit("y ~ x", data, time="day").table(), rf.fit("y ~ x", DATA, time="t").table())


@pytest.mark.parametrize("formula", ["y ~ text", "text ~ y"])
@pytest.mark.parametrize("n", [100, 30_000])
def test_a_stray_word_is_named_at_any_size_even_in_a_dropped_row(formula, n):
    data = simulated(n).assign(text=lambda d: d.x.astype(str).mask(d.t == 7, "oops"), y=lambda d: d.y.mask(d.t == 7))
    with refused("'text' holds numbers and also 'oops'"):
        rf.fit(formula, data)
