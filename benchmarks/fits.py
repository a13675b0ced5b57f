"""One fit, with its covariance and its new-data risk."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import InR, Row, design, gap, job, peak, race, timed, whole

import riskfit as rf

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"


def coefficients(fit, other):
    return gap(fit.coef, np.append(other.intercept_, other.coef_))


def errors(fit, other):
    return gap(fit.table("HC1").se, np.sqrt(np.diag(other.covariance_matrix_)))


def robust_glum(X, y, family, **options):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family=family, alpha=0, robust=True, **options).fit(
        X, y, store_covariance_matrix=True
    )


@job
def squared():
    from sklearn.linear_model import RidgeCV

    X, eta, rng = design(1_000_000, 50)
    y, frame = eta + rng.standard_normal(len(X)), pd.DataFrame(X).add_prefix("x")
    frame["y"] = y
    peers = [
        (
            "RidgeCV, one alpha",
            2,
            lambda: RidgeCV([1e-6]).fit(X, y),
            lambda fit, other: gap(fit.risk().value, -other.best_score_),
            1e-8,
        ),
        ("glum, robust", 5, lambda: robust_glum(X, y, "normal"), errors, 1e-4),
    ]
    yield from race("Squared, 1,000,000 × 50", lambda: whole(rf.fit(X, y)), peers)
    yield Row("Its memory", "the input's size", peak(lambda: whole(rf.fit(X, y))), X.nbytes / 1e6, 4, unit="MB")
    arrays = (
        "riskfit from arrays",
        1 / 1.3,
        lambda: whole(rf.fit(X, y)),
        lambda fit, other: gap(fit.coef, other.coef),
        1e-9,
    )
    yield from race("The same from a formula", lambda: whole(rf.fit("y ~ .", frame)), [arrays])


@job
def logistic():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    X, eta, rng = design(1_000_000, 50)
    y = (eta + rng.logistic(size=len(X)) > 0) * 1.0
    solvers = {name: LogisticRegression(C=np.inf, solver=name) for name in ("lbfgs", "newton-cholesky", "newton-cg")}
    fastest = min(solvers, key=lambda name: timed(lambda: solvers[name].fit(X, y), 0)[0])
    peers = [
        (f"scikit-learn {fastest}, bare fit", 2, lambda: solvers[fastest].fit(X, y), coefficients, 0.02),
        ("glum, robust", 5, lambda: robust_glum(X, y, "binomial"), errors, 1e-3),
    ]
    yield from race("Logistic, 1,000,000 × 50", lambda: whole(rf.fit(X, y, loss="logistic")), peers)
    X, eta, rng = design(1000, 10)
    y = (eta + rng.logistic(size=len(X)) > 0) * 1.0

    def folds():
        return -cross_val_score(LogisticRegression(C=np.inf), X, y, cv=10, scoring="neg_log_loss").mean()

    peer = ("cross_val_score, 10 folds", 10, folds, lambda fit, other: gap(fit.risk().value, other), 0.02)
    yield from race("Logistic, 1,000 × 10", lambda: whole(rf.fit(X, y, loss="logistic")), [peer])


@job
def command():
    import pyarrow.csv

    formula, program = "body_mass_g ~ species + sex + flipper_length_mm", str(Path(sys.executable).with_name("riskfit"))
    script = (
        f"import pandas, statsmodels.formula.api as smf; print(smf.ols('{formula}', "
        f"pandas.read_csv('{PENGUINS}')).fit().summary())"
    )

    def process(*arguments):
        return lambda: subprocess.run(arguments, check=True, capture_output=True)

    peer = ("statsmodels script", 1, process(sys.executable, "-c", script), None, 0)
    yield from race("riskfit fit, whole process", process(program, "fit", PENGUINS, formula), [peer], memory=False)
    yield Row("riskfit --help", "the limit", timed(process(program, "--help"))[0], 0.3, 1)
    X, _, rng = design(1_000_000, 8)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/clean.csv"
        pd.DataFrame(X).add_prefix("x").round(6).assign(
            region=rng.choice(["north", "south", "east"], len(X)), n=rng.poisson(3, len(X))
        ).to_csv(path, index=False)
        peer = (
            "pyarrow.csv",
            1 / 1.3,
            lambda: pyarrow.csv.read_csv(path),
            lambda frame, table: gap(frame.x0, table["x0"]),
            0,
        )
        yield from race("Reading a clean CSV, 1,000,000 × 10", lambda: rf.read(path), [peer], memory=False)


@job
def quantile():
    import statsmodels.api as sm

    X, eta, rng = design(100_000, 20)
    y = eta + rng.standard_t(4, len(X)) * (1 + 0.3 * np.abs(X[:, 0]))
    peers = [
        (
            "statsmodels QuantReg",
            10,
            lambda: sm.QuantReg(y, sm.add_constant(X)).fit(0.9).params,
            lambda fit, other: gap(fit.coef, other),
            1e-3,
        ),
        (
            "quantreg pfn, bare fit",
            1,
            InR("quantreg", 'rq.fit(cbind(1, X), y, 0.9, "pfn")$coef', X, y),
            lambda fit, other: gap(fit.coef, other),
            1e-4,
        ),
    ]
    yield from race("Quantile 0.9, 100,000 × 20", lambda: whole(rf.fit(X, y, loss=rf.quantile(0.9))), peers)


@job
def expression():
    from delicatessen import MEstimator

    X, eta, rng = design(100_000, 10)
    y, full = eta + rng.standard_t(3, len(X)), np.vstack([np.ones(len(X)), X.T])

    def estimate():
        estimator = MEstimator(lambda theta: full * np.tanh(y - np.asarray(theta) @ full), init=[0.0] * 11)
        estimator.estimate()
        return np.sqrt(np.diag(estimator.variance))

    peer = ("delicatessen", 5, estimate, lambda fit, other: gap(fit.table("HC0").se, other), 1e-4)
    yield from race(
        "Log-cosh as an expression, 100,000 × 10",
        lambda: whole(rf.fit(X, y, loss=rf.loss("log(cosh(y - eta))"))),
        [peer],
    )


@job
def clusters():
    import pyfixest

    X, eta, rng = design(1_000_000, 20)
    firm = rng.integers(0, 10_000, len(X))
    y = eta + rng.standard_normal(10_000)[firm] + rng.standard_normal(len(X))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, firm=firm)
    formula = "y ~ " + " + ".join(frame.columns[:20])
    peer = (
        "pyfixest, CRV1 alone",
        2,
        lambda: pyfixest.feols(formula, frame, vcov={"CRV1": "firm"}).se(),
        lambda fit, other: gap(fit.table("CR1").se, other),
        1e-4,
    )
    yield from race("Squared, 1,000,000 × 20, 10,000 clusters", lambda: whole(rf.fit(X, y, cluster=firm)), [peer])


@job
def multinomial():
    import statsmodels.api as sm

    X, _, rng = design(100_000, 20)
    y = (X @ rng.normal(0, 0.2, (20, 5)) + rng.gumbel(size=(len(X), 5))).argmax(axis=1)
    peer = (
        "statsmodels MNLogit",
        3,
        lambda: sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).params,
        lambda fit, other: gap(fit.coef, other.T.ravel()),
        1e-6,
    )
    yield from race("Multinomial, 100,000 × 20, 5 classes", lambda: whole(rf.fit(X, y, loss="multinomial")), [peer])


@job
def planning():
    import statsmodels.api as sm
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import learning_curve

    X, eta, rng = design(5000, 20)
    y = (eta + rng.logistic(size=len(X)) > 0) * 1.0

    def metrics():
        fit = rf.fit(X, y, loss="logistic")
        return [fit.risk(metric=metric).value for metric in ("auc", "brier", "calibration_slope")]

    validate = InR(
        "rms",
        'v <- validate(lrm(y ~ X, x = TRUE, y = TRUE), B = 200)[, 5]; c(v["Dxy"] / 2 + 0.5, v["B"], v["Slope"])',
        X,
        y,
    )
    yield from race(
        "AUC, Brier and slope, 5,000 × 20", metrics, [("rms::validate, 200 resamples", 20, validate, gap, 0.02)]
    )
    X, eta, rng = design(100_000, 20)
    y, sizes = eta + rng.standard_normal(len(X)), [8000, 26_000, 44_000, 62_000, 80_000]

    def curve():
        fit = rf.fit(X, y)
        return fit.regret().estimation, fit.learning_curve([*sizes, 400_000]).risk[:5]

    def theirs():
        return -learning_curve(LinearRegression(), X, y, train_sizes=sizes, scoring="neg_mean_squared_error")[2].mean(
            axis=1
        )

    yield from race(
        "Learning curve, 100,000 × 20",
        curve,
        [("scikit-learn learning_curve", 10, theirs, lambda ours, other: gap(ours[1], other), 0.01)],
    )

    def loop():
        fits = (sm.OLS(7 + rng.standard_normal(20), np.ones(20)).fit() for _ in range(100_000))
        return np.mean([(fit.ssr / 20, 1 + (fit.params[0] - 7) ** 2) for fit in fits], axis=0)

    peer = (
        "a loop over statsmodels OLS",
        10,
        loop,
        lambda runs, other: gap(runs[["train", "true"]].mean(), other),
        0.01,
    )
    yield from race(
        "Toy study, 100,000 repetitions", lambda: rf.lab.study(rf.lab.toy(), "y ~ 1", 20, 100_000).runs, [peer]
    )
