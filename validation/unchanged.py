"""Checks that a change to the code changes no answer.

    python validation/unchanged.py record FILE     before the change
    python validation/unchanged.py check FILE      after it

Numbers must agree to 1e-9, and text and error messages exactly.
"""

import itertools
import json
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import riskfit as rf

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests" / "saved")]

from helpers import SMOOTH, dataset, simulated  # noqa: E402
from kinds import KINDS  # noqa: E402

TOLERANCE = 1e-9
LOSSES = SMOOTH | {"quantile": (rf.quantile(0.8), "count"), "absolute": ("absolute", "y"), "hinge": ("hinge", "event")}
PENALTIES = [None, rf.ridge(0.1), rf.lasso(0.02), None, rf.ridge(), None, rf.lasso(), rf.l2_ball(0.4)]
ROWS = [
    {},
    {"weights": "w"},
    {"counts": "c"},
    {"cluster": "firm"},
    {"time": "t"},
    {"offset": "o"},
    {"missing": "impute"},
]
RIGHT = ["x + z + g", "spline(x, df=3) + g * z", "poly(x, 2) + C(c)", "x + g", "smooth(x, df=6) + z"]
REAL = [
    ("MASS", "birthwt", "low ~ age + lwt + C(race) + C(ftv)", {"loss": "logistic"}),
    ("MASS", "quine", "Days ~ Eth * Age + Sex", {"loss": "negative_binomial"}),
    ("MASS", "Insurance", "Claims ~ C(District) + Group + Age + offset(log(Holders))", {"loss": "poisson"}),
    ("MASS", "Boston", "medv ~ .", {"loss": "huber"}),
    ("MASS", "Boston", "medv ~ smooth(lstat) + smooth(rm) + chas", {"cluster": "rad"}),
    ("MASS", "Cars93", "Price ~ Horsepower + Manufacturer", {}),
    ("MASS", "fgl", "type ~ RI + Na + Mg", {"loss": "multinomial", "penalty": "ridge(0.01)"}),
    ("datasets", "mtcars", "mpg ~ .", {"penalty": "lasso"}),
    ("datasets", "InsectSprays", "count ~ spray", {"loss": "absolute"}),
    ("datasets", "airquality", "Ozone ~ Wind + Temp + `Solar.R`", {"loss": "gamma"}),
]


def cases(folder):
    """name -> (how to fit it, rows to predict, how to fit a simpler model to the same rows)."""

    def case(formula, data, **options):
        simpler = f"{formula.partition('~')[0]} ~ 1"
        return (
            lambda: rf.fit(formula, data, **options),
            data[:5] if isinstance(data, pd.DataFrame) else data,
            lambda: rf.compare([formula, simpler], data, **options | {"penalty": None}),
        )

    found = {name: (make, None if new is None else new[:5], None) for name, (make, _, new, _) in KINDS.items()}
    data = simulated(150)
    data.loc[::30, "x"] = np.nan
    for at, (name, rows) in enumerate(itertools.product(LOSSES, ROWS)):
        loss, outcome = LOSSES[name]
        formula = f"{outcome} ~ {RIGHT[at % len(RIGHT)]}"
        found[f"{name} {at}"] = case(formula, data, loss=loss, penalty=PENALTIES[at % len(PENALTIES)], **rows)
    for at, (package, name, formula, options) in enumerate(REAL):
        found[f"{name} {at}"] = case(formula, dataset(package, name), **options)
    large = simulated(60_000).assign(k=lambda frame: frame.t % 40)
    found["large"] = case("event ~ x + z + C(k)", large, loss="logistic")
    data.to_parquet(folder / "data.parquet", row_group_size=60)
    for at, options in enumerate([{}, {"cluster": "firm"}, {"penalty": "ridge"}, {"loss": "huber"}]):
        found[f"streamed {at}"] = case("y ~ spline(x, df=3) + g", str(folder / "*.parquet"), **options)
    return found


def questions(fit, new, compare):
    asked = {
        "printout": lambda: fit.summary(everything=True),
        "to_dict": fit.to_dict,
        "table": fit.table,
        "criteria": lambda: [fit.aic, fit.bic, fit.tic],
        "matrices": lambda: [fit.hessian, fit.score_cov, fit.cov()],
        "test": lambda: fit.test(list(fit.coef.index.get_level_values(-1)[-2:])),
        "derive": lambda: fit.derive("exp(`{}`) / (3 + `{}`)".format(*names(fit)[-2:])),
        "path": lambda: fit.path,
        "rows": lambda: fit.rows()[:200],
        "calibration": fit.calibration,
        "regret": lambda: [vars(getattr(fit.regret(), part)) for part in ("estimation", "best_in_class")],
        "advice": lambda: [(found := fit.regret()).approximation, found.shrinkage, repr(found)],
        "curve": fit.learning_curve,
        "needed": lambda: fit.rows_needed(excess=1e-3),
        "slope": lambda: fit.rows_needed(slope=0.9),
        "bootstrap": lambda: fit.risk("bootstrap", resamples=3),
        "by row": lambda: fit.risk(new="row"),
        "held out": lambda: fit.risk(data=new),
        "compare": lambda: compare and compare().table(),
        "pickled": lambda: [(own := pickle.loads(pickle.dumps(fit))).summary(), own.table(), own.rows_needed(excess=1)],
    }
    asked |= {kind: lambda kind=kind: fit.table(kind) for kind in ("HC0", "HC2", "CR1", "CR3", "HAC", "model")}
    asked |= {way: lambda way=way: fit.risk(way) for way in (None, "trace", "gcv", "cv", "loo_exact")}
    for metric in ("mse", "mae", "r2", "deviance", "brier", "error", "auc", "calibration_slope"):
        asked[metric] = lambda metric=metric: fit.risk(metric=metric)
    for interval in ("mean", "outcome", "band") if new is not None else ():
        asked[interval] = lambda interval=interval: fit.predict(new, interval)
    return asked


def names(fit):
    return [
        ":".join(map(str, name)) if isinstance(name, tuple) else name for name in [fit.coef.index[0], *fit.coef.index]
    ]


def flat(value):
    """As a list of numbers and texts."""
    if isinstance(value, pd.DataFrame):
        return [str(list(value.index[:50])), str(list(value.columns)), *flat(value.to_numpy().tolist())]
    if isinstance(value, rf.Estimate):
        return flat(vars(value))
    if isinstance(value, dict | list | tuple):
        return [one for own in (value.values() if isinstance(value, dict) else value) for one in flat(own)]
    return [float(value) if isinstance(value, int | float | np.number) else str(value)]


def answer(call):
    try:
        return flat(call())
    except rf.RiskfitError as error:
        return [f"refused: {error}"]


def answers(make, new, compare):
    warnings.simplefilter("ignore")
    try:
        fit = make()
    except rf.RiskfitError as error:
        return {"fit": [f"refused: {error}"]}
    return {str(name): answer(call) for name, call in questions(fit, new, compare).items()}


def difference(found, expected):
    """The largest relative one. A number that is lost beside its answer's largest is measured against that."""
    texts = [[own for own in one if isinstance(own, str)] for one in (found, expected)]
    if len(found) != len(expected) or texts[0] != texts[1]:
        return np.inf
    new, old = (np.array([own for own in one if not isinstance(own, str)]) for one in (found, expected))
    finite = np.isfinite(old)
    if not np.array_equal(new[~finite], old[~finite], equal_nan=True):
        return np.inf
    scale = np.maximum(np.abs(old[finite]), 1e-6 * np.abs(old[finite]).max(initial=1e-300))
    return float(np.nan_to_num(np.abs(new[finite] - old[finite]) / scale, nan=np.inf).max(initial=0.0))


def main(action, path, *words):
    with tempfile.TemporaryDirectory() as folder:
        chosen = {name: case for name, case in cases(Path(folder)).items() if not words or any(map(name.count, words))}
        found = dict(zip(chosen, Parallel(2)(delayed(answers)(*case) for case in chosen.values()), strict=True))
    count = sum(not str(own[0]).startswith("refused") for fit in found.values() for own in fit.values())
    print(f"{sum('fit' not in own for own in found.values())} fits, {count:,} answers")
    if action == "record":
        Path(path).write_text(json.dumps(found))
        return
    recorded, worst = json.loads(Path(path).read_text()), 0.0
    for name, fit in found.items():
        for question, expected in recorded[name].items():
            gap = difference(own := fit.get(question, fit.get("fit", [])), expected)
            worst = max(worst, gap)
            if gap > TOLERANCE:
                print(f"{name}, {question}: {gap:.2g}\n  was {str(expected)[:200]}\n  now {str(own)[:200]}")
    print(f"The largest relative difference is {worst:.2g}.")
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main(*sys.argv[1:])
