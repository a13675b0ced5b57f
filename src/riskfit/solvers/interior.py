"""Kinked losses, solved exactly by a primal-dual interior point method with Mehrotra's correction.

Each row's residual is split as over − under, and its dual lies between the loss's two one-sided gradients. An L1
penalty is one more row for each coefficient.
"""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from riskfit.data.blocks import Block, uniform
from riskfit.data.matrix import Matrix
from riskfit.data.quantiles import median_deviation
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, Root, invert
from riskfit.losses.kinked import Kinked
from riskfit.solvers.objective import Objective, Sums
from riskfit.solvers.runs import Minimum

GAP = 1e-12  # the duality gap at which to stop, as a share of the objective
MOST_STEPS = 200
OUTLYING = 100.0  # a residual counts towards a scale or a tolerance as at most this many times the median one
JITTERS = (1e-15, 1e-12, 1e-8)  # on the diagonal, the least that works: the weights grow very unequal near the end
GAP_ROUNDING = 1e-15  # of a typical residual in each row: the gap that is left when the fit is perfect
FEASIBLE = 1e3  # in gaps: how much of the start's infeasibility may remain
START_MARGIN = 0.02  # of its range: how far inside its bounds each dual starts
TO_BOUNDARY = 0.9995  # a step stops just short of the boundary, to stay interior
LEAST_CENTRING = 1e-3  # a floor on Mehrotra's ratio, so that some centring remains

# The shortlist. These trade the cost of the first solves against that of more rounds, and leave the minimum as it is.
FEWEST_SHORTLISTED_ROWS = 5000
LEAST_VARIANCE = 0.05  # of a row's dual over its range, which vanishes at extreme quantiles
SAMPLE_GAP = 1e-3  # the sample's solution only ranks the rows
MOST_UNSURE_SHARE = 0.8  # beyond this, merging the rest saves little
MOST_REPAIRS = 3
MOST_WRONG_SHARE = 0.2  # of the shortlist: with more wrong signs it is doubled rather than repaired


class Programme(NamedTuple):
    """The rows of X come first, then those of `extra`."""

    X: Matrix
    extra: Array
    at: Array
    low: Array
    high: Array
    mass: Array

    def dot(self, theta: Array) -> Array:
        return np.concatenate([self.X.dot(theta), self.extra @ theta])

    def tdot(self, values: Array) -> Array:
        rows = self.X.shape[0]
        return self.X.tdot(values[:rows]) + values[rows:] @ self.extra

    def invert(self, objective: Objective, weights: Array) -> Root:
        rows = self.X.shape[0]
        normal = objective.penalised(self.X.gram(weights[:rows]) + (self.extra.T * weights[rows:]) @ self.extra)
        for jitter in JITTERS:
            if inverse := invert(normal + np.diag(jitter * normal.diagonal() + (normal.diagonal() == 0))):
                return inverse
        raise NoOptimumError(
            "The linear programme is too ill-conditioned. Rescale the columns, or add a ridge penalty."
        )

    def rows(self, rows: Array) -> Programme:
        """Some rows of a programme that has no extra ones."""
        return Programme(self.X.rows(rows), self.extra, *(part[rows] for part in self[2:]))

    def with_rows(self, extra: Array, at: Array, mass: Array) -> Programme:
        """More rows, each with the loss mass × |at − extra θ|."""
        ones = np.ones(len(at))
        joined = (np.concatenate(pair) for pair in zip(self[1:], (extra, at, -ones, ones, mass), strict=True))
        return Programme(self.X, *joined)


def solve_kinked(objective: Objective, theta: Array) -> Minimum:
    loss, block = cast(Kinked, objective.model.loss), objective.data.gather()
    at, low, high = loss.kink(block.y)
    at = at if block.offset is None else at - block.offset
    whole = Programme(block.X, np.empty((0, objective.size)), at, low, high, block.masses)
    theta, duals = _by_shortlist(objective, whole, block.index, theta, GAP)
    return Minimum(theta, kinked_sums(objective, block, theta, duals), duals=duals)


def kinked_sums(objective: Objective, block: Block, theta: Array, duals: Array) -> Sums:
    loss = block.total(objective.model.loss.value(block.y, objective.model.eta(block, theta)))
    return Sums(loss, -block.X.tdot(block.masses * duals), None, None, 0.0, 0.0, 0.0)


def _by_shortlist(
    objective: Objective, whole: Programme, index: Array, theta: Array, gap: float
) -> tuple[Array, Array]:
    """Solve a sample, merge the rows whose residual's sign is then all but certain, and check that it was."""
    n_rows = len(index)
    variance = float(np.mean(np.maximum(-whole.low * whole.high / (whole.high - whole.low) ** 2, LEAST_VARIANCE)))
    sampled = int((9 * variance * objective.size) ** (1 / 3) * n_rows ** (2 / 3)) + 20 * objective.size
    if n_rows < max(FEWEST_SHORTLISTED_ROWS, 4 * sampled):
        return _solve(objective, whole, theta, gap)
    sample = whole.rows(np.flatnonzero(uniform(index, 1) < sampled / n_rows))
    theta, _ = _solve(objective, sample._replace(mass=sample.mass * n_rows / sampled), theta, SAMPLE_GAP)
    residual = whole.at - whole.X.dot(theta)
    studentised = np.abs(residual) / np.sqrt(whole.X.quad(sample.invert(objective, sample.mass)) + 1e-300)
    share = 7 * np.sqrt(variance * objective.size / sampled)
    unsure = np.zeros(n_rows, bool)
    while share < MOST_UNSURE_SHARE:
        unsure |= studentised <= np.quantile(studentised, share)
        for _ in range(MOST_REPAIRS):
            duals = np.where(unsure, 0.0, np.where(residual > 0, whole.high, whole.low))
            sides = np.column_stack([np.maximum(duals, 0), np.maximum(-duals, 0)]) * whole.mass[:, None]
            mass = sides.sum(axis=0)
            sides = sides[:, mass > 0] / mass[mass > 0]
            merged = whole.rows(np.flatnonzero(unsure)).with_rows(
                whole.X.tdot(sides).T, whole.at @ sides, mass[mass > 0]
            )
            theta, found = _solve(objective, merged, theta, gap)
            wrong = ~unsure & (residual * (whole.at - whole.X.dot(theta)) < 0)
            if not wrong.any():
                duals[unsure] = found
                return theta, duals
            if wrong.sum() > MOST_WRONG_SHARE * unsure.sum():
                break
            unsure |= wrong
        share *= 2
    return _solve(objective, whole, theta, gap)


def _solve(objective: Objective, rows: Programme, theta: Array, gap: float) -> tuple[Array, Array]:
    """θ, and the duals of the rows of X."""
    penalised = np.empty(0, int) if objective.l1 is None else np.flatnonzero(objective.l1)
    if objective.l1 is not None:
        sizes = np.sqrt(rows.X.squares(rows.mass[: rows.X.shape[0]])[penalised] / objective.n)
        sizes[sizes == 0] = 1.0
        extra = np.eye(objective.size)[penalised] * sizes[:, None]
        rows = rows.with_rows(extra, np.zeros(len(penalised)), objective.l1[penalised] / sizes)
    theta, duals, typical = _follow_path(objective, rows, theta, gap)
    last = slice(len(duals) - len(penalised), None)
    # Of a residual and its dual's distance from the bounds, one ends at 0: the smaller.
    theta[penalised[np.abs(rows.dot(theta)[last]) < typical * (1 - np.abs(duals[last]))]] = 0.0
    return theta, duals[: rows.X.shape[0]]


def _scales(rows: Programme, residual: Array) -> tuple[float, float]:
    """A typical residual, and the size beyond which one is outlying.

    A warm start may pass through every row, and the path must begin well inside, so the outcomes' scale counts too.
    """
    n_rows = rows.X.shape[0]
    at, mass = rows.at[:n_rows], rows.mass[:n_rows]
    sizes = np.abs(residual[:n_rows])
    deviations = np.abs(at - np.median(at))
    scale = median_deviation(at)
    cap = OUTLYING * float(max(np.median(sizes), scale))
    typical = max(np.average(np.minimum(own, cap), weights=mass) for own in (sizes, 0.05 * deviations))
    return float(typical or scale), cap


def _follow_path(objective: Objective, rows: Programme, theta: Array, gap: float) -> tuple[Array, Array, float]:
    mass, width = rows.mass, rows.high - rows.low
    residual = rows.at - rows.dot(theta)
    typical, cap = _scales(rows, residual)
    inside = max(typical, mass @ np.abs(residual) / mass.sum()) / 4
    over, under = np.maximum(residual, 0) + inside, np.maximum(-residual, 0) + inside
    above = np.clip(-rows.low, START_MARGIN * width, (1 - START_MARGIN) * width)  # from each dual's lower bound
    below = width - above
    rounding = GAP_ROUNDING * typical * (mass @ width)
    infeasible = 1.0
    for _ in range(MOST_STEPS):
        slack = mass @ (over * below + under * above)
        value = mass @ (np.minimum(over, cap) * rows.high - np.minimum(under, cap) * rows.low)
        value += np.sum(objective.ridge_gradient(theta) * theta) / 2
        if slack <= gap * value + rounding and infeasible < FEASIBLE * gap:
            return theta, rows.low + above, typical
        if slack > OUTLYING * value:  # θ may have been far off, and the updated residuals keep the rounding of that
            residual = rows.at - rows.dot(theta)
        per_over, per_under = over / below, under / above
        ease = 1 / (per_over + per_under)
        weights = mass * ease
        inverse = rows.invert(objective, weights)
        imbalance = rows.tdot(mass * (rows.low + above)) - objective.ridge_gradient(theta)
        to_over = to_under = 0.0
        for corrector in (False, True):
            wanted = residual - to_over + to_under
            step = inverse.solve(imbalance + rows.tdot(weights * wanted))
            moved = rows.dot(step)
            dual = ease * (wanted - moved)
            more_over, more_under = to_over - over + per_over * dual, to_under - under - per_under * dual
            primal_length = 1 / max(1.0, -(more_over / over).min(), -(more_under / under).min())
            dual_length = 1 / max(1.0, (dual / below).max(), -(dual / above).min())
            if objective.l2 is not None:
                primal_length = dual_length = min(primal_length, dual_length)
            if not corrector:
                left = (over + primal_length * more_over) * (below - dual_length * dual)
                left += (under + primal_length * more_under) * (above + dual_length * dual)
                centre = max(mass @ left / slack, LEAST_CENTRING) ** 3 * slack / (2 * mass.sum())
                to_over, to_under = (centre + more_over * dual) / below, (centre - more_under * dual) / above
        primal_length, dual_length = TO_BOUNDARY * primal_length, TO_BOUNDARY * dual_length
        theta, residual = theta + primal_length * step, residual - primal_length * moved
        over, under = over + primal_length * more_over, under + primal_length * more_under
        above, below = above + dual_length * dual, below - dual_length * dual
        infeasible *= 1 - dual_length
    raise NoOptimumError(f"The linear programme was not solved in {MOST_STEPS} steps.")
