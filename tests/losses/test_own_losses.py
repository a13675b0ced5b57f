"""A loss of the user's own is one class, and gets all that the built-in ones get."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import SMOOTH, close, left_out_losses, refused, simulated
from scipy.optimize import minimize

import riskfit as rf
from riskfit.losses.base import LOG, REGISTERED, Link
from riskfit.losses.outcomes import Outcome, TwoClasses

DATA = simulated()


@dataclass(frozen=True)
class Exponential(rf.Loss):
    name = title = "exponential"

    def value(self, y, eta):
        return eta + y * np.exp(-eta)

    def expand(self, y, eta):
        return self.value(y, eta), 1 - y * np.exp(-eta), y * np.exp(-eta)


@dataclass(frozen=True)
class Cauchy(rf.Loss):
    name = title = "cauchy"

    def value(self, y, eta):
        return np.log1p((eta - y) ** 2)

    def expand(self, y, eta):
        gap = eta - y
        return self.value(y, eta), 2 * gap / (1 + gap**2), 2 * (1 - gap**2) / (1 + gap**2) ** 2


def test_a_subclass_is_assumed_nothing_that_it_does_not_declare():
    data = simulated().assign(time=lambda d: np.exp(d.y / 4 - 3))
    risk = rf.fit("time ~ x", data, loss=Exponential()).risk()
    assert risk.low < risk.value < risk.high < 0
    assert Exponential().convex and not Cauchy().convex and not Cauchy().predicts_mean
    close(rf.fit("y ~ x", data, loss=Cauchy()).coef, rf.fit("y ~ x", data, loss="log1p((y - eta)^2)").coef)


@pytest.mark.parametrize("median", [690, 705, 715, 730, 745, 760])
def test_a_start_where_the_curvature_underflows_is_not_taken_for_the_minimum(median):
    y = DATA.amount * median / DATA.amount.median()
    close(rf.fit("y ~ 1", {"y": y}, loss=Exponential()).coef, np.log(y.mean()))


@dataclass(frozen=True)
class Hyperbola(rf.Loss):
    width: float = 1.0

    name = title = "hyperbola"

    def value(self, y, eta):
        return np.hypot(self.width, eta - y)

    def expand(self, y, eta):
        length = self.value(y, eta)
        return length, (eta - y) / length, self.width**2 / length**3


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "counts": "c", "offset": "o"}, {"cluster": "firm"}, {"time": "t"}], ids=str
)
def test_it_is_saved_and_pickled_with_its_settings(options, tmp_path):
    fit = rf.fit("y ~ x + g", DATA, loss=Hyperbola(0.7), **options)
    close(fit.table(), rf.fit("y ~ x + g", DATA, loss="sqrt(0.49 + (y - eta)^2)", **options).table())
    fit.save(tmp_path / "model.json")
    for copy in (
        rf.load(tmp_path / "model.json"),
        rf.load(tmp_path / "model.json", DATA),
        pickle.loads(pickle.dumps(fit)),
    ):
        assert copy.loss == Hyperbola(0.7) and str(copy) == str(fit)
        close(copy.predict(DATA), fit.predict(DATA))


def test_loading_imports_nothing(tmp_path):
    rf.fit("y ~ x", DATA, loss=Hyperbola()).save(tmp_path / "model.json")
    program = "import sys, riskfit; riskfit.load(sys.argv[1])"
    ran = subprocess.run([sys.executable, "-c", program, tmp_path / "model.json"], capture_output=True, text=True)
    assert "RiskfitError" in ran.stderr and "'hyperbola'. Import that loss's class first" in ran.stderr


@dataclass(frozen=True)
class Unnamed(Hyperbola):
    pass


@dataclass(frozen=True)
class Namesake(Hyperbola):
    name = "squared"


@pytest.mark.parametrize("loss", [Unnamed(), Namesake()], ids=repr)
def test_it_is_never_saved_as_another_loss(loss, tmp_path):
    with refused("a `name` of its own"):
        rf.fit("y ~ x", DATA, loss=loss).save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


class Censored(Outcome):
    function = "censored"


@dataclass(frozen=True)
class Lifetime(rf.Loss):
    """Exponential times, whose outcome has two columns: the time, and whether it was seen to end."""

    name = title = "lifetime"
    outcome = Censored()
    convex = True

    def value(self, y, eta):
        return y[:, 1] * eta + y[:, 0] * np.exp(-eta)

    def expand(self, y, eta):
        hazard = y[:, 0] * np.exp(-eta)
        return self.value(y, eta), y[:, 1] - hazard, hazard

    def margins(self, y, moves, limit):
        return np.column_stack([moves[:, 0], -moves[:, 0] * y[:, 1]])


def test_an_outcome_may_have_two_columns(tmp_path):
    data = DATA.assign(time=DATA.amount.clip(upper=1.5), ended=1 * (DATA.amount < 1.5))[:80]
    formula, X, y = "censored(time, ended) ~ x", np.column_stack([np.ones(80), data.x]), data[["time", "ended"]].values
    fit = rf.fit(formula, data, loss=Lifetime())
    close(fit.coef, minimize(lambda beta: Lifetime().value(y, X @ beta).mean(), [0, 0], tol=1e-10).x, 1e-5)
    assert fit.risk().value == pytest.approx(left_out_losses(formula, data, loss=Lifetime()).mean(), rel=0.01)
    fit.save(tmp_path / "model.json")
    assert str(rf.load(tmp_path / "model.json", data)) == str(fit)
    close(fit.predict(data[["x"]]).estimate, X @ fit.coef)
    with refused("no meaning"):
        fit.risk(metric="mse")


def variant(**members):
    return type("Variant", (Hyperbola,), members)


def altered(change):
    return variant(expand=lambda self, y, eta: change(*Hyperbola.expand(self, y, eta)))


def in_place(self, y, eta):
    eta -= y
    return Hyperbola.expand(self, 0, eta)


@pytest.mark.parametrize(
    ("kind", "match"),
    [
        (altered(lambda value, gradient, curvature: (value, gradient, 1 / value)), "second derivative is wrong"),
        (altered(lambda value, gradient, curvature: (value, gradient, 1.01 * curvature)), "second derivative is wrong"),
        (altered(lambda value, gradient, curvature: (value, gradient, 0 * curvature)), "second derivative is wrong"),
        (altered(lambda value, gradient, curvature: (value, -gradient, curvature)), "first derivative is wrong"),
        (altered(lambda value, gradient, curvature: (2 * value, gradient, curvature)), "`value` differs"),
        (altered(lambda value, gradient, curvature: (value, gradient, 2.0)), "a number for each row"),
        (variant(expand=in_place), "in place"),
        (variant(link="log"), "must be a Link"),
        (variant(link=LOG._replace(derivative=np.ones_like)), "not that of `mean`"),
        (variant(link=Link("inverse", np.reciprocal, lambda eta: -1 / eta**2, np.reciprocal)), "must rise"),
        (variant(title=None), "needs a `title`"),
    ],
)
def test_a_slip_is_named(kind, match):
    with refused(match):
        rf.fit("y ~ x", DATA, loss=kind())


@pytest.mark.parametrize("name", sorted(SMOOTH.keys() - {"multinomial", "expression"}))
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e7, 0), (1, 1e7)])
def test_right_derivatives_pass_in_any_units(name, scale, shift):
    loss, outcome = SMOOTH[name]
    data = DATA if outcome == "event" else DATA.assign(**{outcome: DATA[outcome] * scale + shift})
    ours = rf.fit(f"{outcome} ~ x", data, loss=rf.negative_binomial(2) if name == "negative_binomial" else loss)
    theirs = type("Theirs", (type(ours.loss),), {"__module__": __name__})(**ours.loss.settings())
    close(rf.fit(f"{outcome} ~ x", data, loss=theirs).coef, ours.coef, 1e-5)


def test_what_would_not_come_back_is_not_saved(tmp_path):
    def hide_the_width(self, width):
        object.__setattr__(self, "hidden", width)

    hidden = variant(name="hidden", __init__=hide_the_width)
    fits = [rf.fit("y ~ x", DATA, loss=hidden(width)) for width in (1, 2)]
    with refused("keeps 'hidden' outside its fields"):
        fits[0].save(tmp_path / "model.json")
    with refused("loss"):
        rf.compare(fits)
    with refused("'width' of Hyperbola cannot be saved"):
        rf.fit("y ~ x", DATA, loss=Hyperbola(np.array([True]))).save(tmp_path / "model.json")


def test_a_class_that_has_changed_is_refused(tmp_path, monkeypatch):
    rf.fit("y ~ x", DATA, loss=Hyperbola()).save(tmp_path / "model.json")
    monkeypatch.setitem(REGISTERED, "hyperbola", variant(link=LOG))
    with refused("no longer gives the values"):
        rf.load(tmp_path / "model.json")


@dataclass(frozen=True)
class LogLog(rf.Loss):
    """Its probability is a half where η is not 0."""

    name = title = "cloglog"
    outcome = TwoClasses()
    predicts_mean = True
    link = Link(
        "cloglog",
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
        lambda p: np.log(-np.log1p(-p)),
    )

    def value(self, y, eta):
        return (1 - y) * np.exp(eta) - y * np.log(self.link.mean(eta))

    def expand(self, y, eta):
        rate = np.exp(eta)
        ratio = rate / np.expm1(rate)
        return self.value(y, eta), (1 - y) * rate - y * ratio, (1 - y) * rate - y * ratio * (1 - rate - ratio)


def test_its_metrics_are_those_of_its_own_predictions():
    fit = rf.fit("event ~ x + z", DATA, loss=LogLog())
    chance = fit.predict(DATA).estimate
    close(fit.risk(metric="error", data=DATA).value, np.mean((chance > 0.5) != DATA.event))
    close(fit.risk(metric="brier", data=DATA).value, np.mean(np.square(chance - DATA.event)))
    with refused("no meaning"):
        fit.risk(metric="deviance")
