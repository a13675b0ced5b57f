"""Data is called separated if, and only if, it is."""

import numpy as np
import pytest
from helpers import close, simulated

import riskfit as rf
from riskfit.fitting.posing import pose
from riskfit.fitting.solve import solve


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("right", ["x + g", "x * g", "x + g * side"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_penalised_design_without_its_penalty_has_separated_levels(loss, right, level):
    data = simulated(300).assign(side=lambda d: np.where(d.z > 2, "l", "r"))
    data["event"] *= data.g != level
    penalised = rf.fit(f"event ~ {right}", data, loss=loss, penalty=rf.ridge(0.1))._state.analysis.solution.problem
    solution = solve(pose(penalised.bound, penalised.model, None))
    plain = rf.fit(f"event ~ {right}", data, loss=loss)._state.analysis.solution
    assert f"g[{level}]" in solution.separation.labels()
    close(solution.problem.raw.collect(solution.eta), plain.problem.raw.collect(plain.eta))
