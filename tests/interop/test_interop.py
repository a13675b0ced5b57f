import glum
import joblib
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import close, codes, refused, simulated
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import riskfit as rf
from riskfit.sklearn import RiskClassifier, RiskRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
DATA = simulated(100)
X = DATA[["x", "z", "o"]]


@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [
        (lm.LinearRegression(), "y"),
        (lm.Ridge(10, fit_intercept=False), "y"),
        (lm.Lasso(0.05), "y"),
        (lm.ElasticNet(alpha=0.05, l1_ratio=0.3), "y"),
        (lm.LogisticRegression(C=0.5), "event"),
        (lm.LogisticRegression(C=np.inf), "event"),
        (lm.LogisticRegression(C=0.3, l1_ratio=1, solver="saga", max_iter=5000, random_state=0), "event"),
        (lm.LogisticRegression(C=0.2), "label"),
        (lm.LogisticRegression(C=0.3, l1_ratio=1, solver="saga", max_iter=5000, random_state=0), "label"),
        (lm.PoissonRegressor(alpha=0.1), "count"),
        (lm.GammaRegressor(alpha=0.1), "amount"),
        (lm.TweedieRegressor(power=1.4, alpha=0.1), "count"),
        (lm.QuantileRegressor(quantile=0.7, alpha=0.013), "y"),
        (glum.GeneralizedLinearRegressor(family="poisson", alpha=0.05, l1_ratio=0.5), "count"),
        (glum.GeneralizedLinearRegressor(family="normal", alpha=0.1, scale_predictors=True), "y"),
        (glum.GeneralizedLinearRegressor(family="binomial"), "event"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_predictions_and_real_refits_of_the_estimator(estimator, outcome):
    y, method = DATA[outcome], "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    fit = rf.assess(estimator.fit(X, y), X, y)
    own, held = (
        getattr(estimator, method)(X),
        cross_val_predict(estimator, X.to_numpy(), y, cv=LeaveOneOut(), method=method),
    )
    if own.shape[1:] == (2,):
        own, held = own[:, 1], held[:, 1]
    close(fit.predict(X)["estimate"], own, 1e-8)
    coded = np.unique(y, return_inverse=True)[1] * 1.0 if outcome == "label" else y.to_numpy(float)
    refits = fit.loss.value(coded, fit.loss.link.of(held)).mean()
    assert fit.risk().value == pytest.approx(refits, rel=0.03 if fit.loss.name == "quantile" else 0.01)


@pytest.mark.parametrize(
    "model",
    [
        smf.ols("y ~ x + g", DATA),
        smf.wls("y ~ x + g", DATA, weights=DATA.w),
        smf.probit("event ~ x + g", DATA),
        smf.glm("count ~ x + g", DATA, family=sm.families.Poisson(), freq_weights=DATA.c),
        smf.glm("amount ~ x", DATA, family=sm.families.Gamma(sm.families.links.Log())),
        smf.quantreg("y ~ x", DATA),
        smf.negativebinomial("count ~ x", DATA),
        sm.Logit(DATA.event, sm.add_constant(X, prepend=False)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_statsmodels(model):
    result = model.fit()
    fit, design = rf.assess(result), dict(zip(model.exog_names, model.exog.T, strict=False))
    close(fit.predict(design).estimate, result.predict(), 1e-8)
    if hasattr(model, "formula"):
        close(fit.predict(DATA).estimate, result.predict(), 1e-8)


def test_pipelines_and_what_they_hide():
    columns = make_column_transformer((OneHotEncoder(), ["g"]), (StandardScaler(), ["x", "z"]))
    pipeline = make_pipeline(columns, lm.Ridge()).fit(DATA, DATA.y, ridge__sample_weight=DATA.w)
    fit = rf.assess(pipeline, DATA, DATA.y, weights=DATA.w)
    close(fit.predict(DATA).estimate, pipeline.predict(DATA), 1e-8)
    assert not codes(fit) & {"leakage", "tuned"}
    for estimator, code in [
        (make_pipeline(SelectKBest(f_regression, k=2), lm.LinearRegression()), "leakage"),
        (GridSearchCV(lm.Ridge(), {"alpha": [1, 10]}), "tuned"),
        (lm.LassoCV(), "tuned"),
    ]:
        assert code in codes(rf.assess(estimator.fit(X, DATA.y), X, DATA.y))


def test_a_model_of_other_data_is_refused():
    with refused("do not minimise"):
        rf.assess(lm.Ridge().fit(X[:50], DATA.y[:50]), X, DATA.y)
    with refused("no coefficients"):
        rf.assess(lm.Ridge(), X, DATA.y)


@parametrize_with_checks([RiskRegressor(), RiskClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_estimators_in_pipelines_and_joblib(tmp_path):
    pipeline = clone(make_pipeline(StandardScaler(), RiskClassifier(penalty=rf.lasso(0.01)))).fit(X, DATA.label)
    joblib.dump(pipeline, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib")
    close(
        loaded.predict_proba(X),
        rf.fit(X, DATA.label, loss="multinomial", penalty=rf.lasso(0.01)).predict(X)["estimate"],
    )
    assert loaded[-1].fit_.risk() == pipeline[-1].fit_.risk()


def test_a_classifier_reads_its_loss_as_fit_does():
    close(RiskClassifier(loss="Logistic").fit(X, DATA.label).coef_, RiskClassifier().fit(X, DATA.label).coef_)
    for loss, match in (("squared", "Use RiskRegressor"), ("probit", "Only binary")):
        with refused(match):
            RiskClassifier(loss=loss).fit(X, DATA.label)
