"""The negative binomial's theta, by maximum likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import digamma, zeta

from riskfit.data.blocks import Block
from riskfit.linalg import Array
from riskfit.losses.deviances import NegativeBinomial
from riskfit.model.problem import Problem
from riskfit.model.solution import Fitter, Solution

SETTLED = 1e-9  # the squared change in theta, in standard errors
# At this theta the negative binomial is the Poisson, for a mean up to SMALL_MEAN. It grows in step with larger means.
MOST_THETA = 1e7
SMALL_MEAN = 100.0
SERIES_FROM = 100.0  # beyond this, four terms of the digamma function's series are exact to rounding


def with_theta(problem: Problem, fit: Fitter) -> tuple[Problem, Solution]:
    """The first fit has a theta of 1, which unlike the Poisson suits counts of any size."""

    def at(theta: float) -> Problem:
        return problem.with_model(replace(problem.model, loss=NegativeBinomial(theta, learnt=True)))

    census = problem.bound.census
    assert census.outcomes is not None
    most = MOST_THETA * max(1.0, census.outcomes.total / census.mass / SMALL_MEAN)
    theta, solution = 1.0, None
    for _ in range(50):
        solution, previous = fit(at(theta), solution), theta
        theta, information = _likeliest_theta(solution, min(theta, most / 1000), most)
        if np.log(theta / previous) ** 2 * information < SETTLED:
            break
    assert solution is not None
    return at(theta), solution


def _digamma_excess(x: Array) -> Array:
    """ψ(x) − log x and its derivative, without the cancellation that large x brings."""
    r = 1 / x
    series = [-r / 2 - r**2 / 12 + r**4 / 120 - r**6 / 252, r**2 / 2 + r**3 / 6 - r**5 / 30 + r**7 / 42]
    return np.where(x > SERIES_FROM, series, [digamma(x) - np.log(x), zeta(2, x) - r])


def _likeliest_theta(solution: Solution, theta: float, most: float) -> tuple[float, float]:
    """Newton's method on log θ, with the means held fixed. Also gives the information about log θ."""

    def derivatives(block: Block) -> Array:
        eta = solution.model.eta(block, solution.theta)
        y, mean = block.y, np.exp(np.minimum(solution.model.loss.at_limit(eta, block.limit), 700))
        codes, distinct = pd.factorize(y)
        excess = _digamma_excess(distinct + theta) - _digamma_excess(np.array([theta]))
        first, second = excess @ np.bincount(codes, block.masses)
        gap = (y - mean) / (mean + theta)
        first += block.total(np.where(gap > -0.5, np.log1p(gap), np.log((y + theta) / (mean + theta))) - gap)
        second += block.total(gap * gap / (y + theta))
        return np.array([theta * first, theta * first + theta**2 * second])

    for _ in range(40):
        slope, bend = solution.data.sum(derivatives)
        step = float(np.clip(-slope / bend, -2, 2)) if bend < 0 else 2 * np.sign(slope)
        theta = float(theta * np.exp(step))
        if theta > most / 100:
            return most, 1.0
        if step**2 * abs(bend) < 10 * SETTLED:
            break
    return theta, abs(bend)
