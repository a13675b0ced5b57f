"""One contract over every learner, ours or another library's."""

import numpy as np
import pytest
from helpers import close, simulated
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import riskfit as rf
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.evaluation.learner import Learner
from riskfit.learners.outside import OutsideModel
from riskfit.learners.search import Search

DATA = simulated(120)
X = DATA[["x", "z"]].to_numpy()


class Mean(Learner):
    """The least that a learner must give."""

    loss = rows = None

    def __init__(self, like):
        self.loss, self.rows = like.loss, like.rows

    def fit(self, view):
        rows = self.rows.data.map(view).gather()
        mean = np.average(rows.y, weights=rows.masses)
        return Predictor(self.rows.data, lambda block: np.full(len(block), mean))


def learner_of(fit):
    return fit._state.attached.evaluation.learner


def regression(data, **options):
    return learner_of(rf.fit("y ~ x + z", data, **options))


def outside(estimator, like):
    return OutsideModel(estimator, X, like.loss, like.rows)


def mixed_search(data, **options):
    ours = regression(data, **options)
    return Search(ours, [Mean(ours), outside(DecisionTreeRegressor(max_depth=1), ours), ours], ours.loss, "min")


LEARNERS = {
    "regression": regression,
    "tuning": lambda data, **options: regression(data, penalty=rf.ridge(), **options),
    "search": lambda data, **options: learner_of(rf.select(["y ~ x", "y ~ x + z"], data, **options)),
    "outside": lambda data, **options: outside(DecisionTreeRegressor(max_depth=2), regression(data, **options)),
    "minimal": lambda data, **options: Mean(regression(data, **options)),
    "mixed search": mixed_search,
}
each_learner = pytest.mark.parametrize("name", LEARNERS)
each_treatment = pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"counts": "c"}, {"cluster": "firm"}, {"time": "t"}], ids=str
)


def predictions(predictor):
    return np.concatenate(predictor.data.sum(lambda block: [predictor.eta(block)]))


def first_rows(block):
    return block.rows(np.flatnonzero(block.index < 80))


@each_learner
def test_a_fit_to_every_row_is_the_predictor(name):
    learner = LEARNERS[name](DATA)
    close(predictions(learner.fit(lambda block: block)), predictions(learner.predictor))


@each_learner
def test_a_fit_never_sees_the_outcomes_outside_its_view(name):
    changed = DATA.assign(y=DATA.y.where(DATA.t < 80, -DATA.y))
    one, other = (predictions(LEARNERS[name](data).fit(first_rows)) for data in (DATA, changed))
    close(one, other)


@each_learner
@each_treatment
def test_the_risk_is_the_mean_of_the_rows_held_out_losses(name, options):
    learner = LEARNERS[name](DATA, **options)
    evaluation = Evaluation(learner, seed=0)
    held, risk = evaluation.held_out(evaluation.units), evaluation.risk

    def totals(block, eta):
        return block.masses @ np.square(block.y - eta), block.masses.sum(), block.counts.sum()

    total, mass, count = held.sum(totals)
    close(risk.value, total / mass)
    assert count == learner.rows.n * (0.5 if "time" in options else 1)
    assert learner.has_shortcut == isinstance(learner.leave_out(evaluation.units), HeldOut)


@each_treatment
def test_the_same_procedure_has_the_same_risk_whoever_wrote_it(options):
    ours, constant = regression(DATA, **options), learner_of(rf.fit("y ~ 1", DATA, **options))
    for one, other in ((ours, outside(LinearRegression(), ours)), (constant, Mean(ours))):
        held = [Evaluation(learner, seed=3).folded(ours.rows.units) for learner in (one, other)]
        close(*(own.moments(ours.loss.value).mean for own in held))


def test_the_shortcut_equals_refits_by_the_base_class():
    ours = regression(DATA[:40])
    close(*(own.moments(ours.loss.value).mean for own in (ours.leave_out(None), Learner.leave_out_exactly(ours))))
