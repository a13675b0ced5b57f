"""Cases in which other tools, or a naive method, give a wrong answer without a word."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, codes, dataset, left_out_losses, message, refused, simulated

import riskfit as rf


def test_the_trace_formula_misses_high_leverage():
    fit = rf.fit("accel ~ poly(times, 12)", dataset("MASS", "mcycle"))
    assert [round(fit.risk(method).value) for method in ("train", "trace", "loo")] == [464, 519, 1556]


def test_exposure_follows_into_predictions_and_comparisons():
    data, right = dataset("MASS", "Insurance"), "C(District) + Group {} Age + offset(log(Holders))"
    main, crossed = (rf.fit(f"Claims ~ {right.format(sign)}", data, loss="poisson") for sign in "+*")
    assert main.predict(data).estimate.sum() == pytest.approx(3151)
    assert rf.compare({"crossed": crossed, "main": main}).table().index[0] == "main"
    with refused("Holders"):
        main.predict(data.drop(columns="Holders"))
    with refused("offset="):
        rf.fit("Claims ~ Age", data, loss="poisson", offset=np.log(data.Holders)).predict(data)


@pytest.fixture(scope="module")
def pbc():
    data = dataset("survival", "pbc").dropna()
    data = data[(data.time > 1461) | (data.status == 2)]
    return data.assign(died=np.where(data.time <= 1461, "dead", "alive"))


def test_a_level_without_deaths_is_fitted_as_if_absent(pbc):
    fit = rf.fit("died ~ age + log(bili) + C(stage)", pbc, loss="logistic")
    rest = rf.fit("died ~ age + log(bili) + C(stage)", pbc[pbc.stage > 1], loss="logistic")
    close(
        fit.table().loc[["age", "log(bili)"], ["estimate", "se"]],
        rest.table().loc[["age", "log(bili)"], ["estimate", "se"]],
    )
    assert "C(stage)[1]" in message(fit, "separation")
    assert np.isnan(fit.table().se["C(stage)[T.2]"])
    assert fit.predict(pbc[pbc.stage == 1]).estimate.sum() == pytest.approx(0.5)
    assert fit.derive("`C(stage)[T.4]` - `C(stage)[T.2]`").se == pytest.approx(rest.table().se["C(stage)[T.4]"])
    assert fit.rows().leverage.sum() == pytest.approx(fit.effective_df) == pytest.approx(6)
    assert "died = dead" in str(fit)


def test_a_row_that_alone_prevents_separation_is_left_out_as_a_refit_would(pbc):
    fit = rf.fit("died ~ age + log(bili) + C(edema)", pbc, loss="logistic")
    (survivor,) = pbc.index[(pbc.edema == 1) & (pbc.died == "alive")]
    refit = rf.fit("died ~ age + log(bili) + C(edema)", pbc.drop(index=survivor), loss="logistic")
    close(fit.rows().loo_loss[survivor], -np.log1p(-refit.predict(pbc).estimate[survivor]))
    assert np.isfinite(fit.risk().high)


@pytest.mark.parametrize(
    "loss", ["logistic", "probit", "poisson", rf.tweedie(), rf.negative_binomial(2), "multinomial"]
)
@pytest.mark.parametrize("right", ["x + g", "x * g", "x + flag", "x + I(1 - flag)", "x + g * side"])
def test_pure_levels_cells_and_flags_are_ordinary(loss, right):
    data = simulated(300).assign(side=lambda d: np.where(d.z > 2, "l", "r"))
    data["flag"] = (data.g == "c") & (data.side == "l") if "side" in right else data.g == "c"
    data["event"] *= ~data.flag
    fit = rf.fit(f"event ~ {right}", data, loss=loss)
    assert "separation" in codes(fit)
    slope = rf.fit(f"event ~ {right}", data[~data.flag], loss=loss).coef.iloc[1]
    assert fit.coef.iloc[1] == pytest.approx(slope, rel=1e-6)
    assert np.isfinite([*fit.coef, fit.risk().high, fit.risk("cv").value, fit.table().se.iloc[1]]).all()


def test_other_separation_raises_and_names_the_term():
    data = simulated().assign(event=lambda d: d.x > 0.3)
    for loss in ("logistic", "probit"):
        with refused("separated by x.*penalty"):
            rf.fit("event ~ x + z", data, loss=loss)
    assert rf.fit("event ~ x + z", data, loss="logistic", penalty=rf.ridge(0.01)).coef["x"] > 1


def test_a_new_firm_is_harder_than_a_new_row():
    data = dataset("AER", "Grunfeld")
    fit = rf.fit("invest ~ value + capital", data, cluster="firm")
    assert [round(fit.risk(new=new).value) for new in ("row", "cluster")] == [8753, 12721]
    assert fit.table().loc["capital", ["low", "high", "df"]].round(2).tolist() == pytest.approx(
        [-0.13, 0.59, 2.9], abs=0.05
    )
    dummies = rf.fit("invest ~ value + capital + firm", data, cluster="firm")
    close(
        dummies.risk().value,
        left_out_losses("invest ~ value + capital + firm", data, data.firm).sum() / len(data),
        1e-8,
    )
    close(dummies.risk("loo_exact").value, dummies.risk().value, 1e-8)


@pytest.mark.parametrize("lone", ["0", "z"])
@pytest.mark.parametrize("right", ["x + g", "0 + g + x", "x * g"])
def test_a_level_of_one_row_is_left_out_as_the_average(lone, right):
    data = simulated(40)
    data.loc[7, "g"] = lone
    fit = rf.fit(f"y ~ {right}", data)
    assert "row 7" in message(fit, "leverage")
    assert fit.table().se.isna().any()
    if right != "x * g":
        assert np.isfinite(fit.table().se["x"])
        close(fit.risk("loo_exact").value, fit.risk().value, 1e-8)
        close(fit.rows().loo_loss, left_out_losses(f"y ~ {right}", data), 1e-8)


def test_a_dose_of_zero_has_derivatives():
    data = dataset("drc", "ryegrass")
    curves = ["c + (d - c) / (1 + (conc / e)^b)", "c + (d - c) / (1 + exp(b * (log(conc) - log(e))))"]
    for curve in curves:
        fit = rf.fit(rf.nonlinear(f"rootl ~ {curve}", b=2, c=0.5, d=8, e=3), data)
        close(fit.coef, [2.98222, 0.48141, 7.79296, 3.05795], 1e-4)
        assert (fit.table().se > 0).all()


def test_significant_is_not_useful():
    data = dataset("sampleSelection", "RandHIE")
    formulas = {
        "small": "mdvis ~ logc + physlm + disea",
        "large": "mdvis ~ logc + physlm + disea + hlthg + hlthf + hlthp",
    }
    table = rf.compare(formulas, data, loss="poisson", cluster="zper").table()
    assert table.verdict.tolist() == ["best", "cannot tell"]


def test_rows_never_vanish():
    data = simulated().assign(x=lambda d: d.x.mask(d.t % 10 == 0))
    fit, complete = (rf.fit("y ~ x", rows, cluster=rows.firm.to_numpy()) for rows in (data, data.dropna()))
    assert "20 of 200 rows left out. Missing: x (20)" in message(fit, "dropped")
    close(fit.table(), complete.table(), 1e-10)
    assert fit.predict(data[:4]).estimate.isna().tolist() == [True, False, False, False]
    with refused("different rows"):
        rf.compare({"x": rf.fit("y ~ x", data), "z": rf.fit("y ~ z", data)})
    assert rf.compare({"x": "y ~ x", "z": "y ~ z"}, data).fits["z"].n == 180


def test_intervals_stay_in_range_and_warn_of_extrapolation():
    fit = rf.fit("event ~ x", simulated(), loss="logistic")
    with pytest.warns(rf.RiskfitWarning, match="x reaches"):
        predicted = fit.predict(pd.DataFrame({"x": [-12, 12]}))
    assert predicted.low.min() > 0 and predicted.high.max() < 1


def test_an_outcome_interval_follows_the_noise():
    data = dataset("MASS", "mcycle")
    predicted = rf.fit("accel ~ spline(times, df=10)", data).predict(data, interval="outcome")
    width = predicted.high - predicted.low
    assert width[data.times < 12].median() < 25 < 80 < width[data.times.between(25, 40)].median()
    assert data.accel.between(predicted.low, predicted.high).mean() > 0.92


def test_a_constant_has_an_auc_of_one_half():
    assert rf.fit("event ~ 1", simulated(), loss="logistic").risk(metric="auc").value == pytest.approx(0.5)


def test_dependent_rows_are_pointed_out_and_left_out_in_blocks():
    data = dataset("fpp2", "elecdaily").assign(day=np.arange(365))
    formula = "Demand ~ WorkDay + Temperature + I(Temperature^2)"
    assert "dependence" in codes(rf.fit(formula, data))
    fit = rf.fit(formula, data, time="day")
    assert fit.risk().value > 1.03 * fit.risk(new="row").value
    close(fit.risk().value, fit.risk("loo_exact").value, 1e-8)


@pytest.mark.parametrize(("loss", "outcome"), [("logistic", "event"), ("multinomial", "label")])
def test_a_fold_may_lack_a_rare_class(loss, outcome):
    data = simulated(60).assign(event=lambda d: d.t == 5, label=lambda d: d.label.mask(d.t == 5, "rare"))
    assert np.isfinite(rf.fit(f"{outcome} ~ x + z", data, loss=loss, penalty=rf.ridge()).risk().high)


def test_several_pure_levels_may_overlap():
    data = dataset("AER", "SportsCards")
    fit = rf.fit("good ~ education + dealer + trade + permonth + gender + years + income", data, loss="logistic")
    assert "separation" in codes(fit) and np.isfinite(fit.risk("cv").value)
