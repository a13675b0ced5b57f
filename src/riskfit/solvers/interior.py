"""Kinked losses, solved exactly by a primal-dual interior point method with Mehrotra's correction.

Each row's residual is split as over − under, and its dual lies between the loss's two slopes. An L1 penalty is one
more row for each coefficient.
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

GAP = 1e-12
MOST_STEPS = 200
WILD = 100.0  # a residual counts towards a scale or a tolerance as at most this many times the median one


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
        for jitter in (1e-15, 1e-12, 1e-8):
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
    n_rows, variance = (
        len(index),
        float(np.mean(np.maximum(-whole.low * whole.high / (whole.high - whole.low) ** 2, 0.05))),
    )
    sampled = int((9 * variance * objective.size) ** (1 / 3) * n_rows ** (2 / 3)) + 20 * objective.size
    if n_rows < max(5000, 4 * sampled):
        return _solve(objective, whole, theta, gap)
    sample = whole.rows(np.flatnonzero(uniform(index, 1) < sampled / n_rows))
    theta, _ = _solve(objective, sample._replace(mass=sample.mass * n_rows / sampled), theta, 1e-3)
    residual = whole.at - whole.X.dot(theta)
    doubt = np.abs(residual) / np.sqrt(whole.X.quad(sample.invert(objective, sample.mass)) + 1e-300)
    share, unsure = 7 * np.sqrt(variance * objective.size / sampled), np.zeros(n_rows, bool)
    while share < 0.8:
        unsure |= doubt <= np.quantile(doubt, share)
        for _ in range(3):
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
            if wrong.sum() > 0.2 * unsure.sum():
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
    """A typical residual, and the size beyond which one is wild.

    A warm start may pass through every row, and the path must begin well inside, so the outcomes' spread counts too.
    """
    n_rows = rows.X.shape[0]
    at, mass, sizes = rows.at[:n_rows], rows.mass[:n_rows], np.abs(residual[:n_rows])
    spreads, spread = np.abs(at - np.median(at)), median_deviation(at)
    wild = WILD * float(max(np.median(sizes), spread))
    typical = max(np.average(np.minimum(own, wild), weights=mass) for own in (sizes, 0.05 * spreads))
    return float(typical or spread), wild


def _follow_path(objective: Objective, rows: Programme, theta: Array, gap: float) -> tuple[Array, Array, float]:
    mass, width = rows.mass, rows.high - rows.low
    residual = rows.at - rows.dot(theta)
    typical, wild = _scales(rows, residual)
    inside = max(typical, mass @ np.abs(residual) / mass.sum()) / 4
    over, under = np.maximum(residual, 0) + inside, np.maximum(-residual, 0) + inside
    above = np.clip(-rows.low, 0.02 * width, 0.98 * width)  # how far each dual is above its lower bound
    below = width - above
    rounding, infeasible = 1e-15 * typical * (mass @ width), 1.0
    for _ in range(MOST_STEPS):
        slack = mass @ (over * below + under * above)
        value = mass @ (np.minimum(over, wild) * rows.high - np.minimum(under, wild) * rows.low)
        value += np.sum(objective.ridge_gradient(theta) * theta) / 2
        if slack <= gap * value + rounding and infeasible < 1e3 * gap:
            return theta, rows.low + above, typical
        if slack > WILD * value:  # θ may have been far off, and the updated residuals keep the rounding of that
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
                centre = max(mass @ left / slack, 1e-3) ** 3 * slack / (2 * mass.sum())
                to_over, to_under = (centre + more_over * dual) / below, (centre - more_under * dual) / above
        primal_length, dual_length = 0.9995 * primal_length, 0.9995 * dual_length
        theta, residual = theta + primal_length * step, residual - primal_length * moved
        over, under = over + primal_length * more_over, under + primal_length * more_under
        above, below = above + dual_length * dual, below - dual_length * dual
        infeasible *= 1 - dual_length
    raise NoOptimumError(f"The linear programme was not solved in {MOST_STEPS} steps.")
