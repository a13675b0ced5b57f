"""What must not change an answer, degenerate input, and fuzzing of all that reads a user's text."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, close, refused, simulated
from hypothesis import given, settings
from hypothesis import strategies as st

import riskfit as rf

DATA = simulated(80)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


@pytest.fixture(autouse=True)
def no_stray_warnings():
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        warnings.simplefilter("ignore", rf.RiskfitWarning)
        yield


@pytest.mark.parametrize("penalty", [None, rf.ridge(0.05)])
@pytest.mark.parametrize("name", LOSSES)
def test_order_units_names_and_labels_do_not_matter(name, penalty):
    loss, outcome = LOSSES[name]
    changed = DATA.sample(frac=1, random_state=1).assign(
        w=lambda d: d.w * 1e6, x=lambda d: d.x * -1e-120, z=lambda d: d.z + 1e6
    )
    changed = changed.assign(g=changed.g.map({"a": "2", "b": "k", "c": "!"})).rename(columns={"x": "new name"})
    before = changed.copy()
    one = rf.fit(f"{outcome} ~ x + z + g", DATA, loss=loss, weights="w", penalty=penalty)
    other = rf.fit(f"{outcome} ~ `new name` + z + g", changed, loss=loss, weights="w", penalty=penalty)
    close(other.predict(changed).sort_index()[["estimate", "se"]], one.predict(DATA)[["estimate", "se"]], 1e-5)
    close(list(vars(other.risk()).values()), list(vars(one.risk()).values()), 1e-5)
    pd.testing.assert_frame_equal(changed, before)


@pytest.mark.parametrize("loss", ["huber", "gamma", "absolute"])
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_the_outcomes_units_do_not_choose_the_refits(loss, unit):
    one, other = (
        rf.fit("amount ~ x + z + g", DATA[:30].assign(amount=DATA.amount * by), loss=loss) for by in (1, unit)
    )
    assert one.rows().refitted.equals(other.rows().refitted)
    close(other.risk().high / other.risk().value, one.risk().high / one.risk().value, 1e-5)


@pytest.mark.parametrize("size", [1e150, 1e-150])
def test_extreme_columns(size):
    close(rf.fit("y ~ x", DATA.assign(x=DATA.x * size)).table().se * [1, size], rf.fit("y ~ x", DATA).table().se)


def test_any_array_layout_and_dtype():
    X = DATA[["x", "z"]].to_numpy(np.float32)
    expected = rf.fit(X.astype(float), DATA.y).table()
    frozen = X.astype(float)
    frozen.flags.writeable = False
    for other in (
        X,
        frozen,
        np.asfortranarray(frozen),
        np.repeat(frozen, 2, axis=1)[:, ::2],
        X.tolist(),
        pd.DataFrame(X).astype("Float32"),
    ):
        close(rf.fit(other, DATA.y.tolist()).table(), expected, 1e-10)


def test_a_constant_outcome_and_an_exact_fit():
    assert rf.fit("y ~ x", DATA.assign(y=2.0)).risk().value == pytest.approx(0, abs=1e-25)
    for loss in ("squared", "absolute"):
        assert "reproduces every outcome" in str(rf.fit("y ~ x", DATA.assign(y=3 * DATA.x + 1), loss=loss))


@pytest.mark.parametrize(
    ("data", "options", "match"),
    [
        (DATA[:0], {}, "no rows"),
        (DATA[:1], {}, "1 row"),
        (DATA[:2], {}, "2 rows"),
        (DATA.assign(x=np.nan), {}, r"x \(80\)"),
        (DATA.assign(x=DATA.x.mask(DATA.t == 3, np.inf)), {}, "'x' is inf in row 3"),
        (DATA.assign(y=DATA.y * 1e150), {}, "Rescale"),
        (DATA.assign(y=1), {"loss": "logistic"}, "1 in every row"),
        (DATA.assign(y=0), {"loss": "poisson"}, "0 in every row"),
        (DATA, {"weights": -DATA.w}, "negative"),
        (DATA, {"weights": 0 * DATA.w}, "every weight"),
        (DATA, {"weights": DATA.w[:5]}, "5 values"),
        (DATA, {"weights": DATA.w[::-1].iloc[np.r_[1:80, 0]]}, "another order"),
        (DATA, {"counts": "w"}, "whole numbers"),
        (DATA.rename(columns={"z": "x"}), {}, "2 columns named 'x'"),
        (None, {}, "must be a pandas"),
    ],
)
def test_degenerate_input_is_explained(data, options, match):
    with refused(match):
        rf.fit("y ~ x", data, **options)


def test_threads_may_fit_at_once():
    data = simulated(70_000)
    with ThreadPoolExecutor(4) as pool:
        risks = list(pool.map(lambda _: rf.fit("event ~ x + z + g", data, loss="logistic").risk(), range(4)))
    assert len(set(risks)) == 1


WORDS = [
    *"xzgc+-*/:^()~.,=|`'[]{}01 ",
    "y",
    "eta",
    "2.5",
    "1e308",
    "**",
    "poly(",
    "spline(",
    "smooth(",
    "fourier(",
    "C(",
    "I(",
]
WORDS += [
    "log(",
    "exp(",
    "abs(",
    "where(",
    "offset(",
    "scale(",
    "df=",
    "==",
    "<",
    "'a'",
    "None",
    "__import__",
    "lambda",
    "\0",
    "é",
]
texts = st.lists(st.sampled_from(WORDS), max_size=9).map("".join)
leaves = st.sampled_from(["x", "z", "g", "c", "y", "eta", "0", "1", "3", "-1", "1e200", "'a'", "[1, 2]", "None"])
calls = [
    "poly({}, {})",
    "spline({}, {})",
    "fourier({}, {})",
    "C({}, {})",
    "I({} ** {})",
    "I({} / {})",
    "log({} - {})",
    "max({}, {})",
]
calls += ["{} + {}", "{} * {}", "{}:{}", "smooth({}):{}", "offset({}) + {}", "scale({} == {})", "spline({}, knots={})"]
phrases = st.recursive(leaves, lambda inner: st.builds(str.format, st.sampled_from(calls), inner, inner), max_leaves=5)


@seeded
@given(texts | phrases)
def test_any_text_gives_a_fit_or_our_own_error(text):
    for attempt in (
        lambda: rf.fit(f"y ~ {text}", DATA),
        lambda: rf.fit(f"{text} ~ x", DATA),
        lambda: rf.fit("y ~ x", DATA, loss=text),
        lambda: rf.fit("y ~ x", DATA, penalty=text),
    ):
        with contextlib.suppress(rf.RiskfitError):
            assert np.isfinite(attempt().risk("train").value)
