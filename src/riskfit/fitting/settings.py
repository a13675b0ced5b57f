"""A loss's settings that are learnt from the data, once, and then frozen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import digamma, zeta

from riskfit.data.blocks import Block
from riskfit.data.quantiles import summed_quantiles
from riskfit.fitting.problem import Problem
from riskfit.fitting.solution import Solution
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.losses.classification import Multinomial
from riskfit.losses.deviances import NegativeBinomial, Poisson
from riskfit.losses.regression import Huber, Squared
from riskfit.losses.written import Written
from riskfit.strategies.binding import Bound

Fitter = Callable[[Problem, Solution | None], Solution]
SETTLED = 1e-9  # the squared change in theta, in standard errors
MOST_THETA = 1e7  # beyond this the negative binomial is the Poisson


def for_outcomes(loss: Loss, bound: Bound) -> Loss:
    """What can be settled before any fit."""
    if isinstance(loss, Multinomial):
        return replace(loss, classes=len(bound.design.classes or ()))
    if type(loss) is Written:
        some = bound.rows.sum(lambda table: [bound.rows.outcome(table).numbers()[:64].copy()], bound.rows.others)
        distinct = np.unique(np.concatenate(some))
        return loss.examined(distinct[np.unique(np.linspace(0, len(distinct) - 1, 7).astype(int))])
    return loss


def with_settings(problem: Problem, fit: Fitter) -> tuple[Problem, Solution | None]:
    """The problem with its loss's settings learnt, and a solution to start from."""
    loss = problem.model.loss

    def under(loss: Loss) -> Problem:
        return problem.with_model(replace(problem.model, loss=loss))

    if isinstance(loss, Huber) and loss.threshold is None:
        solution, scale = fit(under(Squared()), None), np.inf
        for _ in range(20):
            previous, scale = scale, _robust_scale(solution)
            learnt = under(Huber(loss.k, loss.k * scale, learnt=True))
            if abs(scale / previous - 1) < 1e-3:
                break
            solution = fit(learnt, solution)
        return learnt, solution
    if isinstance(loss, NegativeBinomial) and loss.theta is None:
        solution, theta = fit(under(Poisson()), None), 1.0
        for _ in range(50):
            previous, (theta, information) = theta, _likeliest_theta(solution, min(theta, MOST_THETA / 1000))
            learnt = under(NegativeBinomial(theta, learnt=True))
            if np.log(theta / previous) ** 2 * information < SETTLED and solution.model.loss.name == loss.name:
                break
            solution = fit(learnt, solution)
        return learnt, solution
    return problem, None


def _robust_scale(solution: Solution) -> float:
    """The median absolute residual, as a normal standard deviation. Where most are 0, the mean one."""

    def summer(function: Callable[[Array, Array], Any]) -> Any:
        def sizes(block: Block) -> Any:
            return function(np.abs(block.y - solution.model.eta(block, solution.theta)), block.counts)

        return solution.data.sum(sizes)

    median, mean = summed_quantiles(summer, [0.5])[0], summer(np.dot) / solution.n
    size = solution.data.sum(lambda block: block.total(np.abs(block.y))) / solution.n
    return float(max(median / 0.6744897501960817, 0.01 * mean, 1e-12 * size) or 1.0)


def _likeliest_theta(solution: Solution, theta: float) -> tuple[float, float]:
    """Newton's method on log θ, with the means held fixed. Also gives the information about log θ."""

    def derivatives(block: Block) -> Array:
        y, mean = (
            block.y,
            np.exp(solution.model.eta(block, solution.theta) + (0 if block.limit is None else block.limit)),
        )
        codes, distinct = pd.factorize(y)
        mass = np.bincount(codes, block.masses)
        first = mass @ (digamma(distinct + theta) - digamma(theta))
        first += block.total((mean - y) / (mean + theta) - np.log1p(mean / theta))
        second = mass @ (zeta(2, distinct + theta) - zeta(2, theta))
        second += block.total(mean / theta / (mean + theta) - (mean - y) / (mean + theta) ** 2)
        return np.array([theta * first, theta * first + theta**2 * second])

    for _ in range(40):
        slope, bend = solution.data.sum(derivatives)
        step = float(np.clip(-slope / bend, -2, 2)) if bend < 0 else 2 * np.sign(slope)
        theta = float(theta * np.exp(step))
        if theta > MOST_THETA / 100:
            return MOST_THETA, 1.0
        if step**2 * abs(bend) < 1e-8:
            break
    return theta, abs(bend)
