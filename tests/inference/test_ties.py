"""Tied outcomes must not pass for certainty."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, dataset

import riskfit as rf


@pytest.mark.parametrize("loss", ["absolute", rf.newsvendor(under=3, over=3)])
def test_a_coin_has_no_effect_on_the_median_of_whole_numbers(loss):
    years, rng, found = dataset("AER", "CPS1988").education.to_numpy(), np.random.default_rng(0), []
    for _ in range(60):
        table = rf.fit(rng.integers(0, 2, 500) * 1.0, rng.choice(years, 500), loss=loss).table()
        found.append(table.loc["x0", ["estimate", "p"]])
    estimate, p = np.array(found).T
    assert (abs(estimate) > 0.5).sum() >= 3 and (p < 0.05).sum() <= 3 and p.min() > 1e-3


def test_a_clear_step_in_the_median_of_whole_numbers_is_found():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 3000)
    row = rf.fit(x * 1.0, x + rng.binomial(4, 0.5, 3000), loss="absolute").table().loc["x0"]
    assert row.estimate == pytest.approx(1) and row.p < 1e-6


@pytest.mark.parametrize("options", [{}, {"cluster": "pair"}, {"weights": "w"}])
def test_a_level_with_no_events_is_as_noisy_as_the_others(options):
    y = np.r_[np.arange(400) % 5 == 0, np.zeros(6)]
    data = pd.DataFrame({"y": y, "g": ["a"] * 400 + ["b"] * 6, "pair": np.arange(406) // 2, "w": 2.0})
    fit = rf.fit("y ~ g", data, **options)
    close(fit.table().se.iloc[1], fit.table("model").se.iloc[1], 0.02)
    assert fit.table().p.iloc[1] > 0.2 and fit.table("HC0").p.iloc[1] < 0.001
