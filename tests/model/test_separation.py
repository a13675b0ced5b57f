"""Data is called separated if, and only if, it is."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, simulated
from scipy.optimize import linprog

import riskfit as rf
from riskfit.model.posing import pose
from riskfit.model.solve import solve
from riskfit.terms import formula as design


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("right", ["x + g", "x * g", "x + g * side"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_penalised_design_without_its_penalty_has_separated_levels(loss, right, level):
    data = simulated(300).assign(side=lambda d: np.where(d.z > 2, "l", "r"))
    data["event"] *= data.g != level
    penalised = rf.fit(
        f"event ~ {right}", data, loss=loss, penalty=rf.ridge(0.1)
    )._state.attached.regression.solution.problem
    solution = solve(pose(penalised.bound, penalised.model, None))
    plain = rf.fit(f"event ~ {right}", data, loss=loss)._state.attached.regression.solution
    assert f"g[{level}]" in solution.separation.labels()
    close(solution.problem.raw.collect(solution.eta), plain.problem.raw.collect(plain.eta))


def is_separated(X, y, kind):
    """By one linear programme over every row."""
    if kind == "binary":
        margins = X * (2 * y - 1)[:, None]
    elif kind == "count":
        margins = np.vstack([-X, X[y > 0]])
    else:
        codes = np.eye(3)[:, 1:]
        margins = np.array([np.kron(codes[own] - other, x) for x, own in zip(X, y, strict=True) for other in codes])
    return -linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun > 1e-6


def called_separated(formula, data, **options):
    try:
        rf.fit(formula, data, **options)
    except rf.NoOptimumError as error:
        assert "separated by" in str(error)
        return True
    return False


KINDS = {"logistic": "binary", "probit": "binary", "poisson": "count", "tweedie(1.9)": "count", "multinomial": "class"}


@pytest.mark.parametrize("loss", KINDS)
@pytest.mark.parametrize("variant", ["plain", "units", "weights", "lasso", "ridge"])
def test_the_verdict_is_that_of_a_linear_programme(loss, variant):
    verdicts = set()
    for seed in range(12):
        rng, kind = np.random.default_rng(seed), KINDS[loss]
        a, b = rng.integers(-2, 3, 24), rng.integers(2, 4, 24) * (np.arange(24) < 4)
        y = {
            "binary": (2 * a + rng.logistic(size=24) > 0) * 1,
            "count": rng.poisson(np.exp(a / 2 - 1)),
            "class": (np.outer(a, [0, 1, -1]) / 2 + rng.gumbel(size=(24, 3))).argmax(axis=1),
        }[kind]
        data, formula = pd.DataFrame({"a": a, "b": b, "y": y, "z": rng.normal(size=24)}), "y ~ a + b"
        options = {"weights": np.exp(4 * data.z)} if variant == "weights" else {}
        if variant == "units":
            data = data.assign(a=a * 2.0**-30, b=b * 2.0**20 + 2.0**30)
        if variant in ("lasso", "ridge"):
            formula, options = "y ~ a + b + z", {"penalty": getattr(rf, variant)(0.05, free=["a", "b"])}
        expected = is_separated(np.column_stack([np.ones(24), a, b]), y, kind)
        assert called_separated(formula, data, loss=loss, **options) == expected
        verdicts.add(expected)
    assert True in verdicts


@pytest.mark.parametrize("storage", ["memory", "file", "codes"])
@pytest.mark.parametrize("right", ["x + g", "poly(x, 3, raw=True) + g", "x + I(x + 1e-5 * z) + g"])
def test_one_row_in_thousands_decides(storage, right, tmp_path, monkeypatch):
    data = simulated(5000).assign(x=lambda d: d.x + 30, event=lambda d: (d.x > 30) * 1)
    data.loc[data.g == "c", "event"] = 0  # a separated level has no say
    if storage == "codes":
        monkeypatch.setattr(design, "SPARSE_FROM_CELLS", 0)
        monkeypatch.setattr(design, "SPARSE_FROM_COLUMNS", 0)

    def verdict():
        data.to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
        rows = tmp_path / "rows.parquet" if storage == "file" else data
        return called_separated(f"event ~ {right}", rows, loss="logistic")

    assert verdict()
    if right == "x + g":
        data.loc[data.x[(data.g == "a") & (data.x > 30.01)].idxmin(), "event"] = 0
        data.loc[data.x[(data.g == "b") & (data.x > 30.01)].idxmin(), "event"] = 0
        assert not verdict()


@pytest.mark.parametrize("wild", [1e6, 1e12, 1e17])
@pytest.mark.parametrize("loss", ["logistic", "probit", "poisson"])
def test_a_wild_predictor_neither_makes_nor_hides_separation(wild, loss):
    data = simulated()
    data.loc[0, ["x", "event"]] = -wild, 0
    close(rf.fit("event ~ x + z", data, loss=loss).coef, rf.fit("event ~ x + z", data[1:], loss=loss).coef)
    if loss != "poisson":
        assert called_separated("event ~ x + z", data.assign(event=data.x > 0), loss=loss)


@pytest.mark.parametrize("size", [1e6, 1e13, 1e30])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie(1.5)", "negative_binomial(2)", "negative_binomial"])
def test_large_outcomes_and_offsets_are_not_separation(size, loss):
    rng = np.random.default_rng(15)
    x = rng.uniform(0, 1, 200)
    y = np.ceil(rng.gamma(0.7, size * np.exp(3 * x)))
    fit = rf.fit("y ~ x", {"x": x, "y": y}, loss=loss, offset=-800.0)
    like = "gamma" if loss.startswith("negative") else loss  # which it becomes as the counts grow
    expected = rf.fit("y ~ x", {"x": x, "y": y / size}, loss=like).coef
    close(fit.coef - [800 + np.log(size), 0], expected, 1e-4)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "tweedie(1.9)", "multinomial"])
def test_a_wild_row_in_a_separated_level_has_no_say(loss):
    data = simulated(300)
    data["event"] *= data.g != "c"
    data.loc[(data.g == "c").idxmax(), "x"] = 500
    fit, rest = (rf.fit("event ~ x + g", rows, loss=loss) for rows in (data, data[data.g != "c"]))
    close(fit.coef.iloc[:3], rest.coef)
    assert np.isfinite(fit.table("model").se.iloc[1])


@pytest.mark.parametrize("penalty", [None, rf.lasso(0.01, free="x")])
@pytest.mark.parametrize("loss", ["softplus(eta) - y * eta", "exp(eta) - y * eta", "exp((1 - 2 * y) * eta)"])
def test_a_written_loss_does_not_settle_on_a_huge_coefficient(loss, penalty):
    data = simulated().assign(y=lambda d: d.event * (d.x < 0), x=lambda d: np.maximum(d.x, 0))
    with pytest.raises(rf.NoOptimumError, match="keeps falling along x"):
        rf.fit("y ~ x + z", data, loss=loss, penalty=penalty)
