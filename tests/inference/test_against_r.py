import numpy as np
import pytest
from cases import MODELS, frames
from helpers import close, from_r, left_out_losses

import riskfit as rf

DATA = frames()


@pytest.mark.parametrize("name", MODELS)
def test_linear_and_generalised_linear_models(name):
    data, formula, options = MODELS[name]
    fit, r = rf.fit(formula, DATA[data], **options), from_r()["models"][name]
    close(fit.coef, r["coef"])
    for kind, se in r["se"].items():
        close(fit.table(kind).se, se)
    predicted = fit.predict(DATA[data].loc[fit.rows().index[:5]])
    close(predicted.estimate, r["fitted"])
    close(predicted.se, r["fitted_se"])
    if name != "weighted_logistic":
        close([fit.aic, fit.bic], [r["aic"], r["bic"]])


@pytest.mark.parametrize("kind", ["CR0", "CR1", "CR2", "CR3"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_cluster_covariances_and_their_df(kind, weights):
    table = rf.fit("invest ~ value + capital", DATA["grunfeld"], cluster="firm", weights=weights).table(kind)
    r = from_r()["clusters"]["weighted" if weights else "plain"][kind]
    close(table.se, r["se"])
    close(table.df, r["df"])


def test_other_cluster_cases():
    r, grunfeld = from_r()["clusters"], DATA["grunfeld"]
    table = rf.fit("invest ~ value + capital + firm", grunfeld, cluster="firm").table()
    close(table.se[1:3], r["dummies"]["se"])
    close(table.df[1:3], r["dummies"]["df"])
    assert table.se[3:].isna().all()
    close(rf.fit("invest ~ value + capital", grunfeld, cluster=["firm", "year"]).table("CR0").se, r["two_way"])
    close(rf.fit(MODELS["logistic"][1], DATA["birthwt"], loss="logistic", cluster="age").table("CR0").se, r["logistic"])


@pytest.mark.parametrize(
    ("name", "right", "terms", "weights"),
    [
        ("plain", "value + capital", ["value", "capital"], None),
        ("weighted", "value + capital", ["value", "capital"], DATA["grunfeld"].year % 4 + 1),
        ("years", "poly(value, 2) + capital + C(year)", "poly(value, 2)", None),
    ],
)
def test_joint_tests_with_few_clusters(name, right, terms, weights):
    test = rf.fit(f"invest ~ {right}", DATA["grunfeld"], cluster="firm", weights=weights).test(terms)
    close([test.statistic, test.df_denominator, test.p], from_r()["clusters"]["tests"][name])


def test_a_contrast_and_a_logistic_fit_with_few_clusters():
    r = from_r()["clusters"]
    gap = rf.fit("invest ~ value + capital", DATA["grunfeld"], cluster="firm").derive("value - capital")
    close([gap.low, gap.high], r["contrast"])
    table = rf.fit("outcome ~ rx + age", DATA["indo"], loss="logistic", cluster="site").table()
    close([table.se, table.df], [r["working"]["se"], r["working"]["df"]], 1e-5)


def test_newey_west_in_any_row_order():
    shuffled = DATA["elecdaily"].sample(frac=1, random_state=0)
    fit = rf.fit("Demand ~ WorkDay + Temperature + I(Temperature^2)", shuffled, time="day")
    close(fit.table("HAC").se, from_r()["hac"]["5"])
    close(rf.fit(fit.to_dict()["model"], shuffled, time="day", lag=12).table().se, from_r()["hac"]["12"])
    for lag, se in from_r()["hac"].items():
        close(np.sqrt(np.diag(fit.cov("HAC", lag=int(lag)))), se)


def test_quantile_objectives():
    engel = rf.fit("foodexp ~ income", DATA["engel"], loss=rf.quantile(0.9))
    tied = rf.fit("Days ~ Eth + Sex + Age", DATA["quine"], loss=rf.quantile(0.25))
    close([fit.risk("train").value * fit.n for fit in (engel, tied)], list(from_r()["quantile"].values()), 1e-9)
    assert (tied.table().se > 0).all()


def test_glmnet():
    X, y = DATA["boston"].drop(columns="medv"), DATA["boston"].medv
    for loss, outcome, penalty in [
        ("squared", y, rf.lasso(0.1)),
        ("logistic", y > 22, rf.elastic_net(0.05, 0.5)),
        ("poisson", y.round(), rf.elastic_net(0.05, 0.3)),
    ]:
        close(rf.fit(X, outcome, loss=loss, penalty=penalty).coef, from_r()["glmnet"][loss], 1e-5)


def test_other_likelihoods():
    r = from_r()
    gamma = rf.fit("bwt ~ lwt + smoke", DATA["birthwt"], loss="gamma")
    close(gamma.coef, r["gamma"]["coef"])
    close(gamma.aic, r["gamma"]["aic"])
    close(rf.fit("low ~ lwt + smoke", DATA["birthwt"], loss="probit").coef, r["probit"])
    counts = rf.fit("Days ~ Eth + Age", DATA["quine"], loss=rf.negative_binomial())
    close(counts.coef, r["negative_binomial"]["coef"])
    close([counts.loss.theta, counts.aic], [r["negative_binomial"]["theta"], r["negative_binomial"]["aic"]])
    classes = rf.fit("Sat ~ Infl + Type", DATA["housing"], loss="multinomial", counts="Freq")
    close(classes.coef, r["multinomial"]["coef"], 1e-4)
    close(classes.table("model").se, r["multinomial"]["se"], 1e-4)
    close(classes.aic, r["multinomial"]["aic"])


def test_nls():
    fit = rf.fit(rf.nonlinear("rate ~ vmax * conc / (k + conc)", vmax=200, k=0.1), DATA["puromycin"])
    close(fit.coef, from_r()["nls"]["coef"])
    close(fit.table("model").se, from_r()["nls"]["se"])


@pytest.mark.parametrize("name", ["missing", "interactions", "logistic", "offset", "poisson"])
def test_leave_one_out_matches_refits_on_real_data(name):
    data, formula, options = MODELS[name]
    fit = rf.fit(formula, DATA[data], **options)
    brute = left_out_losses(formula, DATA[data].loc[fit.rows().index], **options).mean()
    assert fit.risk().value == pytest.approx(brute, rel=0.01 if options else 1e-8)
