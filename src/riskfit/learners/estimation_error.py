"""How much a regression's risk exceeds the best in its class."""

from __future__ import annotations

import numpy as np

from riskfit.data.units import TimeBlocks
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.learning_curve import EstimationError
from riskfit.inference.degrees import outputs_of
from riskfit.inference.sandwich import Sandwich
from riskfit.linalg import Array

# Estimation error is about half of the gap from the training risk to the risk, and nears all of it at a leverage of 1.
MOST_OF_GAP = 0.9
BARTLETT_DF = 1.5  # times T / (lag + 1): the equivalent degrees of freedom of Bartlett's window


def estimation_error(sandwich: Sandwich, evaluation: Evaluation) -> EstimationError:
    """Half the trace of the Hessian times the coefficients' covariance, held to what the risks leave room for."""
    solution, rows = sandwich.solution, sandwich.rows
    products, variance = _whitened_covariance(sandwich)
    total = max(float(products.trace()), 0.0)
    shape = total**2 / np.sum(products * products.T) if total else 1.0
    mean, se = total / (2 * solution.n), np.sqrt(max(variance, 0.0)) / (2 * solution.n)
    room = _room(sandwich, evaluation)
    if mean > room:
        mean, se = room, se * room / mean
    df = rows.df / outputs_of(solution)
    return EstimationError(mean, float(se), float(shape), solution.n, df, solution.sums.dispersion)


def _whitened_covariance(sandwich: Sandwich) -> tuple[Array, float]:
    """A matrix that is similar to the Hessian times the covariance, and the variance of its trace."""
    solution, rows = sandwich.solution, sandwich.rows
    if isinstance(sandwich.units, TimeBlocks):
        covariance = sandwich.default_covariance
        products = covariance.matrix @ solution.objective.penalised(solution.sums.hessian)
        if covariance.kind == "EWC":
            df = np.nanmedian(covariance.df)
        else:
            df = BARTLETT_DF * sandwich.units.times / (1 + (sandwich.lag or 0))
        return products, 2 * np.sum(products * products.T) / df
    if sandwich.unit_influence is None:
        return rows.bread_meat, rows.fourth - rows.bread_meat.trace() ** 2 / solution.n
    influence = sandwich.unit_influence.influence
    sizes = np.vecdot(influence, influence)
    return influence.T @ influence, sizes @ sizes - sizes.sum() ** 2 / len(sizes)


def _room(sandwich: Sandwich, evaluation: Evaluation) -> float:
    """The most that estimation error can be. One step can overshoot where real refits replaced it in the risk."""
    solution, rows = sandwich.solution, sandwich.rows
    risk = evaluation.risk.value
    gap = risk - rows.train
    most = MOST_OF_GAP * max(risk - solution.model.loss.floor, 0.0)
    if not evaluation.learner.has_shortcut or isinstance(sandwich.units, TimeBlocks):
        # By folds, or over the later rows alone, the gap is noisy. One too small for independent rows says nothing.
        gap = gap if MOST_OF_GAP * gap > rows.bread_meat.trace() / (2 * solution.n) else 0.0
    return min(MOST_OF_GAP * gap, most) if gap > 0 else most
