import numpy as np
import pytest
from helpers import LOSSES, close, simulated
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import riskfit as rf

LINEAR = simulated(400)
CURVED = LINEAR.assign(y=LINEAR.y + LINEAR.x**2, event=LINEAR.y + LINEAR.x**2 * 2 > 1.5)


def test_estimation_error_follows_its_formula():
    fit = rf.fit("y ~ x + z + g", LINEAR)
    rows, regret = fit.rows(), fit.regret()
    error = (rows.loo_loss * rows.leverage).mean()
    close([regret.estimation.value, regret.best_in_class.value], [error, fit.risk().value - error])
    close(fit.learning_curve([1600]).risk, fit.risk().value + error * ((400 - 6) / (1600 - 6) - 1))
    assert fit.rows_needed(excess=error / 4).value == pytest.approx(6 + 4 * 394, abs=1)
    assert "none detected" in str(regret) and regret.approximation.high == np.inf


@pytest.mark.parametrize(
    "reference", [None, "y ~ poly(x, 2) + g", "fit", ExtraTreesRegressor(30, min_samples_leaf=5, random_state=0)]
)
def test_a_missing_square_is_found_by_each_kind_of_reference(reference):
    reference = rf.fit("y ~ smooth(x) + g", CURVED) if reference == "fit" else reference
    regret = rf.fit("y ~ x + g", CURVED).regret(reference)
    assert 0 < regret.approximation.low < 2
    assert regret.advice.startswith("Try a richer model")


def test_classifiers_and_curves_have_references_too():
    assert (
        rf.fit("event ~ x", CURVED, loss="logistic")
        .regret(ExtraTreesClassifier(30, min_samples_leaf=5, random_state=0))
        .approximation.low
        > 0
    )
    assert rf.fit(rf.nonlinear("y ~ a + b * x", a=0, b=0), CURVED).regret().approximation.low > 0
    assert rf.fit("y ~ 1", CURVED).regret().approximation.value == 0


@pytest.mark.parametrize("name", ["poisson", "multinomial", "quantile", "huber"])
def test_a_true_model_is_not_accused(name):
    loss, outcome = LOSSES[name]
    assert rf.fit(f"{outcome} ~ x + z + g", LINEAR[:200], loss=loss, cluster="firm").regret().approximation.low == 0


def test_shrinkage_is_not_taken_for_a_poor_model():
    fit = rf.fit("y ~ x + z + g", LINEAR, penalty=rf.ridge(30))
    for regret in (fit.regret(), fit.regret("y ~ x + z + g")):
        assert regret.shrinkage > 0.2 and regret.approximation.low == 0
        assert "richer" not in regret.advice


def test_the_curve_downwards_matches_theory():
    world = rf.lab.linear(9)
    fit = rf.fit("y ~ .", world.sample(2000, np.random.default_rng(0)))
    assert fit.learning_curve([30]).risk[0] / fit.risk().value == pytest.approx((1 + 1 / 30) * 28 / 19, rel=0.08)


def test_rows_needed():
    fit = rf.fit("event ~ x + z + g", LINEAR, loss="logistic")
    floor = fit.regret().best_in_class.value
    assert "unreachable" in str(fit.rows_needed(risk=floor - 0.001))
    close(fit.learning_curve(fit.rows_needed(risk=floor + 0.001).value).risk, floor + 0.001, 1e-4)
    slope = fit.rows_needed(slope=0.9)
    assert slope.low < slope.value < slope.high < np.inf and 200 < slope.value < 1000
    simple, rich = rf.fit("y ~ x", LINEAR), rf.fit("y ~ x + z + g", LINEAR)
    n = rich.rows_needed(beat=simple).value
    assert 10 < n < 400
