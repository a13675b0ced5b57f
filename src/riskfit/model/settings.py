"""A loss's settings that are learnt from the data, once, and then frozen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.losses.base import Loss
from riskfit.losses.classification import Multinomial
from riskfit.losses.deviances import NegativeBinomial
from riskfit.losses.regression import Huber
from riskfit.losses.written import Written
from riskfit.model.huber_scale import with_huber_scale
from riskfit.model.overdispersion import with_theta
from riskfit.model.problem import Problem
from riskfit.model.solution import Fitter, Solution
from riskfit.terms.binding import Bound

# An outcome this many times the median one shows nothing of a loss's shape, which its rounding would hide.
WILD = 1e3


def for_outcomes(loss: Loss, bound: Bound) -> Loss:
    """What can be settled before any fit."""
    if isinstance(loss, Multinomial):
        return replace(loss, classes=len(bound.design.classes or ()))
    if type(loss) is Written:
        some = bound.rows.sum(lambda table: [bound.rows.outcome(table).numbers()[:64].copy()], bound.rows.others)
        distinct = np.unique(np.concatenate(some))
        distinct = distinct[np.abs(distinct) <= WILD * np.quantile(np.abs(distinct), 0.5, method="higher")]
        return loss.examined(distinct[np.unique(np.linspace(0, len(distinct) - 1, 7).astype(int))])
    return loss


def with_settings(problem: Problem, fit: Fitter) -> tuple[Problem, Solution | None]:
    """The problem with its loss's settings learnt, and a solution to start from."""
    loss = problem.model.loss
    if isinstance(loss, Huber) and loss.threshold is None:
        return with_huber_scale(problem, fit)
    if isinstance(loss, NegativeBinomial) and loss.theta is None:
        return with_theta(problem, fit)
    return problem, None
