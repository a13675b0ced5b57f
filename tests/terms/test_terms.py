"""One contract over every term, ours or the user's own."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from helpers import close, left_out_losses, refused, simulated

import riskfit as rf
from riskfit.terms.term import KINDS, Basis

DATA = simulated()


@dataclass(frozen=True, eq=False)
class Bumps(Basis):
    """Learns its centres, and has a penalty that is not diagonal."""

    count: int = 6
    centres: np.ndarray = field(default_factory=lambda: np.empty(0))

    kind = "bumps"
    functions = ("bumps",)

    @staticmethod
    def settings(count=6):
        return {"count": int(count)}

    def learn(self, rows, survey):
        total, n = rows.summer(self.trees[0])(lambda values, counts: (counts @ values, counts.sum()))
        return replace(self, centres=total / n + np.linspace(-2, 2, self.count))

    def columns(self, values):
        return np.exp(-np.square(values[:, None] - self.centres))

    @property
    def suffixes(self):
        return range(self.count)

    @property
    def penalty(self):
        differences = np.diff(np.eye(self.count), axis=0)
        return differences.T @ differences


TERMS = ["x", "log(z)", "scale(x)", "g", "C(c)", "poly(x, 3)", "spline(x, df=3)", "fourier(z, 2)"]
PENALISED = ["smooth(x, df=6)", "bumps(x, 5)"]
each_term = pytest.mark.parametrize("term", TERMS + PENALISED)


def test_the_contract_covers_every_term():
    fit = rf.fit("y ~ " + " + ".join(TERMS + PENALISED), DATA)
    covered = {term.kind for term in fit._state.coefficients.design.terms}
    assert {name for name, kind in KINDS.items() if kind.__module__.startswith("riskfit.")} <= covered


@each_term
def test_a_row_is_encoded_alike_whatever_rows_are_beside_it(term):
    fit = rf.fit(f"y ~ {term}", DATA)
    close(fit.predict(DATA[7:8]), fit.predict(DATA)[7:8], 1e-10)
    close(np.mean(np.square(DATA.y - fit.predict(DATA).estimate)), fit.risk("train").value, 1e-10)


@each_term
def test_it_learns_the_same_from_counts_as_from_copies(term):
    counted, repeated = (
        rf.fit(f"y ~ {term}", DATA, counts="c"),
        rf.fit(f"y ~ {term}", DATA.loc[DATA.index.repeat(DATA.c)]),
    )
    close(counted.predict(DATA), repeated.predict(DATA))


@each_term
def test_it_learns_the_same_from_a_stream(term, tmp_path):
    DATA.to_parquet(tmp_path / "data.parquet", row_group_size=70)
    streamed = rf.fit(f"y ~ {term}", rf.stream(tmp_path / "data.parquet"))
    close(streamed.predict(DATA), rf.fit(f"y ~ {term}", DATA).predict(DATA))


@each_term
def test_it_is_saved_whole(term, tmp_path):
    fit = rf.fit(f"count ~ {term} + offset(o)", DATA, loss="poisson", weights="w", cluster="firm")
    fit.save(tmp_path / "model.json")
    loaded = rf.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    close(loaded.predict(DATA), fit.predict(DATA), 1e-12)


@pytest.mark.parametrize("term", TERMS)
def test_an_interaction_with_a_factor_is_a_fit_for_each_level(term):
    data = DATA.assign(half=np.where(DATA.t % 2, "odd", "even"))
    whole = rf.fit(f"y ~ half * {term}", data).predict(data).estimate
    one = rf.fit(f"y ~ {term}", data, weights=np.where(data.t % 2, 1, 1e-12)).predict(data).estimate
    close(whole[1::2], one[1::2], 1e-5)


@pytest.mark.parametrize("term", ["x", "g", "poly(x, 3)"])
def test_leaving_out_equals_learning_the_term_again(term):
    close(rf.fit(f"y ~ {term}", DATA[:40]).risk().value, left_out_losses(f"y ~ {term}", DATA[:40]).mean())


def test_a_penalty_matrix_gives_the_closed_form():
    fit, bumps = rf.fit("y ~ bumps(x, 5)", DATA), Bumps("", (), 5, DATA.x.mean() + np.linspace(-2, 2, 5))
    X = np.column_stack([np.ones(len(DATA)), bumps.columns(DATA.x.to_numpy())])
    penalty = fit.smoothing["bumps(x, 5)"] * np.pad(bumps.penalty, (1, 0))
    close(fit.coef, np.linalg.solve(2 * X.T @ X / len(X) + penalty, 2 * X.T @ DATA.y / len(X)))


def test_a_term_cannot_take_the_place_of_one_of_ours():
    with refused("Choose another"):
        type("Impostor", (Bumps,), {"kind": "impostor", "functions": ("spline",)})


def variant(**members):
    return type("Variant", (Bumps,), {"kind": "variant", "functions": ("variant",), **members})


@pytest.mark.parametrize(
    ("members", "match"),
    [
        ({"columns": lambda self, values: Bumps.columns(self, values).T}, "shape"),
        ({"suffixes": ("only",), "penalty": None}, "a column for each suffix"),
        ({"columns": lambda self, values: Bumps.columns(self, np.log(values))}, "not a finite number in row 1,"),
        ({"columns": lambda self, values: Bumps.columns(self, values - values.mean())}, "depend on the other rows"),
        ({"penalty": lambda self: np.eye(6)}, "must be a property"),
        ({"penalty": np.eye(5)}, "6 × 6"),
        ({"penalty": np.triu(np.ones((6, 6)))}, "symmetric"),
        ({"penalty": -np.ones(6)}, "positive semi-definite"),
    ],
)
def test_a_slip_is_named(members, match):
    variant(**members)
    with refused(match):
        rf.fit("y ~ variant(x)", DATA)


def test_what_would_not_come_back_is_not_saved(tmp_path):
    def learn_outside_the_fields(self, rows, survey):
        learnt = Bumps.learn(self, rows, survey)
        object.__setattr__(learnt, "knot", 1.0)
        return learnt

    variant(learn=learn_outside_the_fields)
    with refused("keeps 'knot' outside its fields"):
        rf.fit("y ~ variant(x)", DATA).save(tmp_path / "model.json")
    variant(learn=lambda self, rows, survey: replace(self, centres=list(range(6))))
    with refused("'centres' of Variant cannot be saved"):
        rf.fit("y ~ variant(x)", DATA).save(tmp_path / "model.json")


def test_a_class_that_has_changed_is_refused(tmp_path):
    variant()
    rf.fit("y ~ variant(x)", DATA).save(tmp_path / "model.json")
    variant(columns=lambda self, values: Bumps.columns(self, 2 * values))
    with refused("no longer gives the values"):
        rf.load(tmp_path / "model.json")
