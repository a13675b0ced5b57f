"""Every kind of model, as each released format version saved it.

`python tests/saved/kinds.py FOLDER`, run with a release installed, writes that release's models and its answers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import riskfit as rf

DATA = pd.read_csv(Path(__file__).with_name("data.csv"))
GAPS = DATA.assign(x=DATA.x.mask(DATA.t % 9 == 0), g=DATA.g.mask(DATA.t % 13 == 0))
SEPARATED = DATA.assign(event=DATA.event * (DATA.g != "c"))
SHARES = DATA.assign(share=np.minimum(DATA["count"], 4) / 4, trials=4)
X = DATA[["x", "z"]]
WIDE = np.cos(np.outer(np.arange(1, 31), np.arange(1, 41)) ** 1.5)
RIGHT = "x + z + g"


def formula(text, data=DATA, **options):
    return lambda: rf.fit(text, data, **options), data, data, {}


def arrays(X, y, given=None, **options):
    return lambda: rf.fit(X, y, **(given or {}), **options), (X, y), X, given or {}


def squares(params, row):
    return (row["y"] - params["a"] - params["b"] * row["x"]) ** 2


def assessed():
    from sklearn.linear_model import LogisticRegression

    labels = DATA.label.to_numpy()
    return rf.assess(LogisticRegression(tol=1e-10).fit(X.to_numpy(), labels), X.to_numpy(), labels)


# name -> (how to fit it, its training data, rows to predict, the arrays that `load` needs again)
KINDS = {
    "squared": formula(f"y ~ {RIGHT}"),
    "logistic": formula(f"event ~ {RIGHT}", loss="logistic"),
    "probit": formula("event ~ x", loss="probit", weights="w"),
    "multinomial": formula("label ~ x + z", loss="multinomial"),
    "poisson": formula("count ~ x + g + offset(o)", loss="poisson"),
    "gamma": formula("amount ~ x", loss="gamma", offset="o"),
    "tweedie": formula("count ~ x", loss=rf.tweedie(1.3), counts="c"),
    "negative_binomial": formula("count ~ x + z", loss=rf.negative_binomial()),
    "huber": formula(f"amount ~ {RIGHT}", loss=rf.huber(), weights="w"),
    "expectile": formula("y ~ x", loss=rf.expectile(0.8)),
    "absolute": formula(f"y ~ {RIGHT}", loss="absolute"),
    "quantile_lasso": formula("y ~ x + z + o", loss=rf.quantile(0.8), penalty=rf.lasso(0.03)),
    "newsvendor": formula("y ~ x", loss=rf.newsvendor(3, 1), cluster="firm"),
    "hinge": formula("event ~ x + z", loss="hinge", penalty=rf.ridge(0.1)),
    "expression": formula("y ~ x", loss=rf.loss("log(cosh(y - eta))")),
    "kinked_expression": formula("y ~ x", loss=rf.loss("max(2 * (y - eta), eta - y)")),
    "ridge": formula(f"y ~ {RIGHT}", penalty=rf.ridge(0.2, free=["x"])),
    "tuned_ridge": formula(f"event ~ {RIGHT}", loss="logistic", penalty=rf.ridge()),
    "tuned_lasso": formula(f"y ~ {RIGHT} + o", penalty=rf.lasso(rule="1se")),
    "elastic_net": formula(f"count ~ {RIGHT}", loss="poisson", penalty=rf.elastic_net(0.05)),
    "l1_ball": formula(f"y ~ {RIGHT}", penalty=rf.l1_ball(0.5)),
    "l2_ball": formula(f"y ~ {RIGHT}", penalty=rf.l2_ball(0.3)),
    "multinomial_ridge": formula("label ~ x + z", loss="multinomial", penalty=rf.ridge(0.3)),
    "multinomial_lasso": formula("label ~ x + z + o", loss="multinomial", penalty=rf.lasso(0.05)),
    "smooth": formula("y ~ smooth(x, df=6) + g"),
    "bases": formula("y ~ spline(x, df=3) + poly(z, 2) + fourier(t, 1, period=7) + scale(o):C(g, ref='b')"),
    "collinear": formula("y ~ x + I(2 * x) + z"),
    "separated": formula("event ~ x + g", SEPARATED, loss="logistic"),
    "shares": formula("share ~ x", SHARES, loss="logistic", counts="trials"),
    "dropped": formula(f"y ~ {RIGHT}", GAPS),
    "imputed": formula(f"y ~ {RIGHT}", GAPS, missing="impute"),
    "clusters": formula("event ~ x + z", loss="logistic", cluster="firm", weights="w"),
    "two_way": formula("y ~ x + z", cluster=["firm", "c"]),
    "time": formula("y ~ x + z", time="t"),
    "lag": formula("count ~ x", loss="poisson", time="t", lag=2),
    "nonlinear": formula(rf.nonlinear("amount ~ a * exp(b * x)", a=1, b=0)),
    "select": (lambda: rf.select("y ~ poly(x, {d})", DATA, {"d": [1, 2, 3]}), DATA, DATA, {}),
    "select_theta": (
        lambda: rf.select(["count ~ x", "count ~ o"], GAPS, penalty=[None, rf.ridge()], loss="negative_binomial"),
        GAPS,
        GAPS,
        {},
    ),
    "array": arrays(X.to_numpy(), DATA.y.to_numpy(), {"weights": DATA.w.to_numpy()}, intercept=False),
    "frame": arrays(DATA[["x", "g"]], DATA.event, loss="logistic"),
    "wide_ridge": arrays(WIDE[:12], DATA.y.to_numpy()[:12], penalty=rf.ridge(1.0)),
    "wide_lasso": arrays(WIDE, DATA.y.to_numpy()[:30], penalty=rf.lasso(0.4)),
    "assessed": (assessed, (X.to_numpy(), DATA.label.to_numpy()), X.to_numpy(), {}),
    "minimize": (lambda: rf.minimize(squares, DATA, {"a": 0.0, "b": 0.0}), None, None, {}),
}


def answers(fit, new):
    """What a saved model must go on saying."""
    found = {"coef": fit.coef, "se": fit.table().se, "risk": list(vars(fit.risk()).values())}
    if new is not None:
        found["predicted"] = fit.predict(new[:4])[["estimate", "se"]]
    if new is not None and fit.classes is None:
        found["outcome"] = fit.predict(new[:4], "outcome")[["low", "high"]]
    return {name: np.asarray(values, float).ravel().tolist() for name, values in found.items()}


if __name__ == "__main__":
    folder, recorded = Path(sys.argv[1]), {}
    for name, (make, _, new, _) in KINDS.items():
        fit = make()
        fit.save(folder / f"{name}.json")
        recorded[name] = answers(fit, new)
    (folder / "answers.txt").write_text(json.dumps(recorded) + "\n")
