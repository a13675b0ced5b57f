"""What a learnt Huber threshold adds to the covariance. Under skewed noise the coefficients move with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.summing import Keyed
from riskfit.inference.covariance import Covariance
from riskfit.inference.unit_influence import Units
from riskfit.linalg import Array, invert
from riskfit.losses.base import normal_density
from riskfit.losses.regression import Huber
from riskfit.model.huber_scale import NORMAL_MEDIAN
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

MOST_FEEDBACK = 0.8  # of a change in the scale that comes back to it through the coefficients


def with_learnt_scale(solution: Solution, units: Units | None, found: Covariance) -> Covariance:
    """The sandwich of the coefficients' equations together with that of the median absolute residual."""
    loss = solution.model.loss
    if not isinstance(loss, Huber) or not loss.learnt or loss.threshold is None:
        return found
    threshold, inverse, size = loss.threshold, solution.inverse, len(solution.theta)
    median = threshold * NORMAL_MEDIAN / loss.k
    bandwidth = median * solution.n**-0.2 / 2

    def sums(block: Block) -> tuple[Any, ...]:
        local = solution.local(block)
        residual = block.y - local.eta
        sign, beyond = np.sign(residual), np.abs(residual) > threshold
        density = normal_density((np.abs(residual) - median) / bandwidth) / bandwidth
        along = [local.jacobian.tdot(block.masses * sign * own) for own in (beyond, density)]
        return *along, block.total(density), block.total(beyond * 1.0), block.total((np.abs(residual) > median) * 1.0)

    clipped, near_median, density, beyond, above = solution.data.sum(sums)
    # Under symmetric noise this is about χ² on `size` degrees of freedom, and there is nothing to add.
    skewed = clipped @ inverse.solve(clipped) > (size + 2 * np.sqrt(2 * size)) * beyond / (solution.n - beyond + 1)
    if not skewed or abs(above / solution.n - 0.5) > 0.25:  # the latter where ties left no median to go by
        return found
    # How θ moves with the count of rows above the median, and how that count moves with θ.
    push = inverse.solve(clipped) * threshold / median / density
    feedback = np.eye(size) - np.outer(push, near_median) / max(1 + near_median @ push, 1 - MOST_FEEDBACK)
    explained, rest = _count_on_scores(solution, units, median, above / solution.n)
    hessian = solution.objective.penalised(solution.sums.hessian)
    linear = np.eye(size) + np.outer(push, hessian @ explained)
    matrix = feedback @ (linear @ found.matrix @ linear.T + rest * np.outer(push, push)) @ feedback.T
    return replace(found, matrix=(matrix + matrix.T) / 2)


def _count_on_scores(solution: Solution, units: Units | None, median: float, share: float) -> tuple[Array, float]:
    """The regression of being above the median on the rows' scores, and the variance of the total that it leaves."""

    def parts(block: Block) -> tuple[Any, Array, Array]:
        local = solution.local(block)
        above = (np.abs(block.y - local.eta) > median) - share
        return local, times(block.weight, -local.gradient), times(block.weight, above)

    def products(block: Block) -> tuple[Array, Array]:
        local, slope, above = parts(block)
        return local.outer(slope), local.jacobian.tdot(block.counts * slope * above)

    meat, cross = solution.data.sum(products)
    # A level that is fitted exactly has no scores, so a trace of the curvature keeps this invertible.
    inverse = invert(meat + 1e-6 * solution.sums.dispersion * solution.objective.penalised(solution.sums.curvature))
    explained = np.zeros(len(cross)) if inverse is None else inverse.solve(cross)

    def left(block: Block) -> Any:
        local, slope, above = parts(block)
        own = above - slope * local.jacobian.dot(explained)
        return (
            block.counts @ np.square(own) if units is None else Keyed.of(units.of(block), (block.counts * own)[:, None])
        )

    totals = solution.data.sum(left)
    return explained, float(totals if units is None else len(totals.keys) * totals.values.var(ddof=1))
