"""Saying in the user's terms why there is no solution."""

from __future__ import annotations

import numpy as np

from riskfit.data.blocks import Block
from riskfit.errors import NoOptimumError, RiskfitError, listing
from riskfit.linalg import Array, unit_diagonal
from riskfit.model.problem import Problem
from riskfit.solvers.objective import Ask
from riskfit.solvers.runs import Diverged

# These decide only what a message names. Smaller shares name more that is beside the point.
NAMED_EFFECT = 0.01  # of the largest effect along the direction of divergence
NAMED_LOADING = 0.1  # on a flat direction
FLAT = 1e-12  # an eigenvalue of the scaled curvature that is only rounding


def explained(problem: Problem, error: NoOptimumError) -> RiskfitError:
    design, rows = problem.bound.design, _not_finite(problem)
    if len(rows):
        remedy = "Choose other starting values" if problem.averager is None else "Check the loss, and those outcomes"
        return NoOptimumError(
            f"The loss or its slope is not finite at the start, in {problem.bound.list_rows(rows)}. {remedy}."
        )
    if problem.averager is None:
        return NoOptimumError(
            f"{error} {_flat_parameters(problem)}Try starting values nearer the answer, or fewer parameters."
        )
    if not isinstance(error, Diverged):
        return NoOptimumError(
            f"The fit did not converge: {error} Use fewer terms, or a larger penalty such as rf.ridge()."
        )
    ranges = design.ranges()
    beta = problem.coordinates.coefficients(error.direction).reshape(-1, len(design.names))
    effects = np.abs(beta).max(axis=0) * (ranges.high - ranges.low)
    terms = [
        group.term for group in design.groups if effects[group.start : group.stop].max() > NAMED_EFFECT * effects.max()
    ]
    named = listing(dict.fromkeys(terms)) or "the intercept"
    loss = problem.model.loss
    separates = loss.can_separate or loss.outcome.is_class
    cause = "The outcomes are separated by" if separates else "The risk keeps falling along"
    return NoOptimumError(
        f"{cause} {named}, so the coefficients have no finite estimate. "
        "Add a penalty such as rf.ridge() (--penalty ridge), or drop a term."
    )


def _not_finite(problem: Problem) -> Array:
    def rows(block: Block) -> list[Array]:
        local = problem.model.local(block, problem.start)
        return [block.index[~np.isfinite(local.value + local.gradient.reshape(len(block), -1).sum(axis=1))][:1000]]

    return np.concatenate(problem.base.data.sum(rows))


def _flat_parameters(problem: Problem) -> str:
    curvature = problem.objective.sums(Ask(problem.start, hessian=True)).curvature
    if not np.isfinite(curvature).all():
        return ""
    values, vectors = np.linalg.eigh(unit_diagonal(curvature)[0])
    flat = np.abs(vectors[:, np.abs(values) < FLAT]).max(axis=1, initial=0.0) > NAMED_LOADING
    return f"The data cannot tell {listing(np.array(problem.bound.design.names)[flat])} apart. " if flat.any() else ""
