"""The path, its curve and the chosen fit. The gap is in the chosen models' loss on 20,000 new rows."""

import numpy as np
from harness import InR, Row, design, gap, job, timed, within

import riskfit as rf


def contest(name, shape, active, loss, penalty, target, peers):
    """Each peer gives its chosen coefficients, with the intercept first."""
    X, eta, rng = design(shape[0] + 20_000, shape[1], active)
    y = eta + rng.standard_normal(len(X)) if loss == "squared" else (2 * eta + rng.logistic(size=len(X)) > 0) * 1.0
    (X, new_X), (y, new_y) = np.split(X, shape[:1]), np.split(y, shape[:1])

    def ours():
        fit = rf.fit(X, y, loss=loss, penalty=penalty)
        fit.table()
        return fit

    def held_out(beta):
        return fit.loss.value(new_y, beta[0] + new_X @ beta[1:]).mean()

    seconds, fit = timed(ours)
    results = {}
    for peer, make in peers.items():  # one that is already slower than an earlier peer is stopped
        limit = min((own[0] for own in results.values()), default=600)
        if found := run() if isinstance(run := make(X, y), InR) else within(run, limit):
            results[peer] = found
    fastest = min(results, key=lambda peer: results[peer][0])
    differ = gap(held_out(fit.coef.to_numpy()), held_out(np.asarray(results[fastest][1])))
    assert differ < 0.02, f"{name}: riskfit and {fastest} chose models whose risks differ by {differ:.1%}"
    yield Row(
        name,
        f"{fastest}, the fastest of {len(peers)}" if len(peers) > 1 else fastest,
        seconds,
        results[fastest][0],
        target,
        differ,
    )
    yield Row(
        "The same with risk()",
        "11 times that peer's time, for nested folds",
        timed(lambda: ours().risk(), 0)[0],
        11 * results[fastest][0],
        None,
    )


def coefficients(model):
    return np.append(model.intercept_, model.coef_)


def lasso_peers(family):
    import adelie
    from sklearn.linear_model import LassoCV

    def with_adelie(X, y):
        X = np.asfortranarray(X)

        def run():
            glm = (adelie.glm.gaussian if family == "gaussian" else adelie.glm.binomial)(y)
            options = {"progress_bar": False, "n_threads": 2, "min_ratio": 1e-4 if len(X) > X.shape[1] else 1e-2}
            folds = adelie.cv_grpnet(X, glm, n_folds=10, seed=0, **options)
            state = folds.fit(X, glm, progress_bar=False, n_threads=2)
            return np.append(state.intercepts[-1], state.betas[-1].toarray())

        return run

    code = f'coef(cv.glmnet(X, y, family = "{family}"), "lambda.min")'
    peers = {"cv.glmnet": lambda X, y: InR("glmnet", code, X, y), "adelie": with_adelie}
    return peers | (
        {"LassoCV": lambda X, y: lambda: coefficients(LassoCV(cv=10).fit(X, y))} if family == "gaussian" else {}
    )


@job
def lasso():
    yield from contest("Lasso, 10,000 × 1,000", (10_000, 1000), 50, "squared", rf.lasso(), 4, lasso_peers("gaussian"))


@job
def wide_lasso():
    yield from contest("Lasso, 1,000 × 5,000", (1000, 5000), 20, "squared", rf.lasso(), 3, lasso_peers("gaussian"))


@job
def logistic_lasso():
    yield from contest(
        "Logistic lasso, 10,000 × 500", (10_000, 500), 30, "logistic", rf.lasso(), 4, lasso_peers("binomial")
    )


@job
def ridge():
    import bbai.glm
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV

    peers = {
        "bbai": lambda X, y: lambda: coefficients(fitted(bbai.glm.LogisticRegression(), X, y.astype(int))),
        "LogisticRegressionCV": lambda X, y: (
            lambda: coefficients(LogisticRegressionCV(scoring="neg_log_loss").fit(X, y))
        ),
    }
    yield from contest("Logistic ridge, 5,000 × 200", (5000, 200), None, "logistic", rf.ridge(), 5, peers)
    peers = {"RidgeCV": lambda X, y: lambda: coefficients(RidgeCV(np.geomspace(1e-2, 1e6, 100)).fit(X, y))}
    yield from contest("Squared ridge, 100,000 × 200", (100_000, 200), None, "squared", rf.ridge(), 20, peers)


def fitted(model, X, y):
    model.fit(X, y)
    return model
