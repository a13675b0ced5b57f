"""A multinomial model treats its classes alike, though it reports coefficients against the first."""

import numpy as np
import pytest
from helpers import close, simulated

import riskfit as rf
from riskfit.losses.classification import Multinomial


def with_classes(classes, seed=0):
    data, rng = simulated(150, seed), np.random.default_rng(seed)
    scores = np.column_stack([data.x, data.z - 2, 3 * data.o]) @ rng.normal(size=(3, classes))
    return data.assign(label=np.array(list("uvwxy"))[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)])


def assert_symmetric(right, data, **options):
    renamed = data.assign(label=data.label.replace({"u": "z"}))
    first, last = (rf.fit(f"label ~ {right}", rows, loss="multinomial", **options) for rows in (data, renamed))
    close(first.predict(data)["estimate"]["v"], last.predict(data)["estimate"]["v"])
    close([first.risk().value, first.effective_df], [last.risk().value, last.effective_df])


@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize(
    "penalty", ["ridge(0.1)", "lasso(0.02)", "elastic_net(0.03)", "l1_ball(1)", "l2_ball(0.7)", "ridge", "elastic_net"]
)
def test_renaming_a_class_changes_nothing(classes, penalty):
    assert_symmetric("x + z + o + g", with_classes(classes, classes), penalty=penalty)


@pytest.mark.parametrize("penalty", [None, "lasso(0.02)"])
def test_nor_with_a_smooth_term(penalty):
    assert_symmetric("smooth(x, df=5) + z", with_classes(3), penalty=penalty)


@pytest.mark.parametrize("penalty", [None, rf.lasso(0.02, free="g"), rf.ridge(0.02, free="g")])
@pytest.mark.parametrize("rows", [3, 150])
def test_nor_where_a_level_lacks_it(penalty, rows):
    data = with_classes(5, 5)
    data.loc[(data.g == "c") & (data.g.eq("c").cumsum() > rows), "g"] = "b"
    data.loc[(data.g == "c") & (data.label == "u"), "label"] = "v"
    assert_symmetric("x + z + g", data, penalty=penalty)


GLMNET = {  # by alpha, at lambda 0.05, with each class's coefficients less the first's
    1.0: [
        [-0.15661059, -0.2018572, 0.19160485, -1.47111066],
        [-0.54800993, 0.20874096, 0.27824195, 0.15545065],
        [-0.29986169, 0, 0.19160485, 2.32584329],
    ],
    0.5: [
        [-0.47435222, -0.27142516, 0.3429746, -1.28391656],
        [-1.22903995, 0.31305076, 0.60210141, 1.25559918],
        [-0.60482666, 0, 0.3429746, 3.23274747],
    ],
}


@pytest.mark.parametrize("share", GLMNET)
def test_coefficients_agree_with_glmnet(share):
    penalty = rf.elastic_net(0.05, share)
    fit = rf.fit("label ~ x + z + o", with_classes(4), loss="multinomial", penalty=penalty, weights="w")
    close(fit.coef, np.ravel(GLMNET[share]))


def test_the_path_starts_where_glmnet_does():
    data = with_classes(4).replace({"label": {"x": "a"}})  # the class that enters first is now the baseline
    fit = rf.fit("label ~ x + z + o", data, loss="multinomial", penalty="lasso", weights="w")
    close(fit.path.strength.iloc[0], 0.14786953, 2e-6)


@pytest.mark.parametrize("share", [1.0, 0.5])
def test_the_inverse_is_how_the_coefficients_respond(share):
    """Classes whose coefficients the penalty holds at 0 move together."""
    data, penalty = with_classes(4), rf.elastic_net(0.02, share, standardize=False)

    def solved(weights):
        fit = rf.fit("label ~ x + z + o", data, loss="multinomial", penalty=penalty, weights=weights)
        return fit._state.attached.regression.solution

    change = np.r_[1e-5, -1e-5, np.zeros(148)]
    solution = solved(np.ones(150))
    local = solution.local(solution.data.gather())
    predicted = -solution.hessian.solve(change @ local.scores(local.gradient, np.eye(len(solution.theta))))
    assert np.linalg.matrix_rank(solution.hessian.root) < len(solution.theta)
    close((solved(1 + change).theta - solved(1 - change).theta) / 2, predicted, 1e-3)


def test_the_loss_of_format_version_1_keeps_its_penalty_on_the_contrasts():
    data = with_classes(3)
    penalty = rf.ridge(0.1, standardize=False)
    fit = rf.fit("label ~ 0 + x", data, loss=Multinomial(symmetric=False), penalty=penalty)
    misses = fit.predict(data)["estimate"][["v", "w"]].to_numpy() - (data.label.to_numpy()[:, None] == ["v", "w"])
    close(-data.x.to_numpy() @ misses / 150, 0.1 * fit.coef)
