"""Losses × penalties × ways of treating rows × every method, and again after saving."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, refused, simulated

import riskfit as rf

DATA = simulated(120)
PENALTIES = {
    "none": None,
    "ridge": rf.ridge(0.05),
    "lasso": rf.lasso(0.02),
    "ball": rf.l1_ball(0.6),
    "tuned": rf.ridge(),
}
ROWS = {
    "plain": {},
    "weights": {"weights": "w", "offset": "o"},
    "counts": {"counts": "c"},
    "cluster": {"cluster": "firm", "weights": "w", "counts": "c"},
    "time": {"time": "t"},
}
# A Latin square: each pair of a loss, a penalty and a treatment of rows meets once. validation/cross.py runs all.
CELLS = [
    (name, penalty, list(ROWS)[(first + second) % len(ROWS)])
    for (first, name), (second, penalty) in itertools.product(enumerate(LOSSES), enumerate(PENALTIES))
    if penalty != "tuned" or name in ("squared", "logistic", "poisson", "multinomial", "huber", "quantile")
]


def numbers(estimate):
    return list(vars(estimate).values())


def check_cell(name, penalty, rows, path):
    (loss, outcome), options = LOSSES[name], dict(ROWS[rows])
    if name == "multinomial":
        options.pop("offset", None)
    fit = rf.fit(f"{outcome} ~ x + z + g", DATA, loss=loss, penalty=PENALTIES[penalty], **options)
    risk, table, per_row = fit.risk(), fit.table(), fit.rows()
    mass = np.ones(len(DATA)) * DATA.get(options.get("weights"), 1) * DATA.get(options.get("counts"), 1)
    assert risk.low < risk.value < risk.high
    assert (table.se[table.estimate != 0] > 0).all()
    assert (
        fit.risk(data=DATA).value
        == pytest.approx(fit.risk("train").value)
        == pytest.approx(np.average(per_row.loss, weights=mass))
    )
    assert per_row.leverage @ DATA.get(options.get("counts"), np.ones(len(DATA))) == pytest.approx(fit.effective_df)
    held = per_row.loo_loss.notna()
    assert held.tolist() == [rows != "time" or at >= 60 for at in range(len(DATA))]
    assert np.average(per_row.loo_loss[held], weights=mass[held]) == pytest.approx(risk.value)
    assert 0 < fit.regret().estimation.value < risk.value
    if penalty != "tuned":
        assert fit.risk("cv").value == pytest.approx(risk.value, rel=0.15)
    close(np.sqrt(np.diag(fit.cov())), table.se)
    assert fit.hessian.shape == fit.score_cov.shape == fit.cov("model").shape
    assert np.isfinite(fit.risk(metric="mae" if fit.classes is None else "error").high)
    assert fit.learning_curve([fit.n, 4 * fit.n]).risk.diff().iloc[1] < 0

    fit.save(path)
    loaded = rf.load(path)
    assert str(loaded) == str(fit)
    assert numbers(loaded.risk(level=0.8)) == numbers(fit.risk(level=0.8))
    assert loaded.rows_needed(excess=0.001) == fit.rows_needed(excess=0.001)
    for interval in ["mean", "band"] + ["outcome"] * (fit.classes is None):
        predicted = fit.predict(DATA[:9], interval)
        pd.testing.assert_frame_equal(loaded.predict(DATA[:9], interval), predicted, check_exact=True)
        assert (predicted["low"] < predicted["high"]).to_numpy().all()
    with refused("data="):
        loaded.rows()
    pd.testing.assert_frame_equal(rf.load(path, data=DATA).rows(), per_row)


@pytest.mark.parametrize(("name", "penalty", "rows"), CELLS)
def test_cell(name, penalty, rows, tmp_path):
    check_cell(name, penalty, rows, tmp_path / "model.json")


def test_other_kinds_of_model_survive_saving(tmp_path):
    X, path = DATA[["x", "z"]], tmp_path / "model.json"
    dated = DATA.assign(day=pd.date_range("2020-01-01", periods=len(DATA)))
    for fit, data, new in [
        (rf.fit(X.to_numpy(), DATA.y), (X.to_numpy(), DATA.y), X.to_numpy()),
        (rf.fit(X, DATA.label, loss="multinomial"), (X, DATA.label), X),
        (rf.fit(rf.nonlinear("amount ~ a * exp(b * x)", a=1, b=0), DATA), DATA, DATA),
        (rf.select("y ~ poly(x, {d})", DATA, {"d": [1, 2]}), DATA, DATA),
        (rf.fit("y ~ smooth(x) + fourier(day, 2, period=7) + scale(z):C(c, ref=2) + I(g == 'b')", dated), dated, dated),
    ]:
        fit.save(path)
        for twin in (rf.load(path), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
            pd.testing.assert_frame_equal(twin.predict(new), fit.predict(new))
            assert twin.to_dict() == fit.to_dict()
        close(rf.load(path, data=data).cov("HC0"), fit.cov("HC0"))


def test_a_saved_model_holds_no_rows_and_knows_its_data(tmp_path):
    fit = rf.fit("y ~ x", simulated(20_000))
    fit.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 8000
    with refused("not the data"):
        rf.load(tmp_path / "model.json", data=simulated(20_000, seed=1))


def test_a_later_pass_notices_changed_data():
    X = DATA[["x", "z"]].to_numpy(copy=True)
    fit = rf.fit(X, DATA.y)
    X[5, 0] += 0.01
    assert np.isfinite(fit.risk().value)
    with refused("has changed"):
        fit.rows()
