import numpy as np
import pandas as pd
import pytest
from helpers import close, codes, refused, simulated

import riskfit as rf

DATA = simulated(150).assign(y=lambda d: d.y + d.x**3)


def test_select_finds_the_degree_and_keeps_the_scores_apart():
    fit = rf.select("y ~ poly(x, {d})", DATA, grid={"d": range(7)}, rule="1se")
    assert fit.choice == {"d": 3}
    close(fit.path.loo, [rf.fit(f"y ~ poly(x, {d})", DATA).risk().value for d in range(7)], 1e-8)
    assert (np.diff(fit.path.train) <= 0).all()
    assert fit.risk().value != fit.path.loo[3] and "allowing for the tuning" in str(fit)


def test_select_crosses_formulas_with_penalties_on_common_rows():
    data = DATA.assign(z=DATA.z.mask(DATA.t < 9))
    fit = rf.select(["y ~ x", "y ~ z", "y ~ poly(x, 3)"], data, penalty=[None, rf.ridge(), rf.lasso(5)])
    assert (fit.n, len(fit.path), fit.choice["formula"]) == (141, 9, "y ~ poly(x, 3)")


def test_a_candidate_that_cannot_be_fitted_is_named():
    fit = rf.select("y ~ poly(c, {d})", DATA, grid={"d": range(5)})
    assert "candidate_failed" in codes(fit) and fit.path.loo.isna().sum() == 2
    with refused("no values for {k}"):
        rf.select("y ~ poly(x, {k})", DATA, grid={"d": [1]})


def test_the_best_of_many_useless_models_is_not_flattered():
    rng, gaps = np.random.default_rng(0), []
    for _ in range(6):
        data = pd.DataFrame(rng.normal(size=(50, 41)), columns=["y", *(f"x{at}" for at in range(40))])
        fit = rf.select([f"y ~ x{at} + x{at + 1}" for at in range(0, 40, 2)], data)
        gaps.append(fit.risk().value / fit.path.loo.min())
    assert np.mean(gaps) > 1.08


def test_verdicts():
    comparison = rf.compare({"line": "y ~ x", "cubic": "y ~ poly(x, 3)", "quartic": "y ~ poly(x, 4)"}, DATA)
    table = comparison.table()
    assert table.verdict.tolist() == ["best", "cannot tell", "worse"] and table.index[-1] == "line"
    close(table.risk, [comparison.fits[name].risk().value for name in table.index], 1e-10)
    assert (
        rf.compare({name: comparison.fits[name] for name in table.index[[0, 2]]}).table().low.iloc[1]
        > table.low.iloc[2]
    )


def test_a_tuned_rival_puts_everyone_on_folds():
    plain, tuned = rf.fit("y ~ x", DATA), rf.fit("y ~ poly(x, 5)", DATA, penalty=rf.ridge())
    close(
        rf.compare({"plain": plain, "tuned": tuned}).table().risk, [tuned.risk().value, plain.risk("cv").value], 1e-10
    )


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("amount ~ x", {}, "outcomes"),
        ("y ~ x", {"loss": "absolute"}, "losses"),
        ("y ~ x", {"weights": "w"}, "weights"),
        ("y ~ x", {"cluster": "firm"}, "clusters"),
    ],
)
def test_unlike_fits_are_refused(formula, options, cause):
    with refused(cause):
        rf.compare([rf.fit("y ~ x", DATA), rf.fit(formula, DATA, **options)])
