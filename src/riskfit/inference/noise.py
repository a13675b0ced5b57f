"""The spread of new outcomes about the prediction, learnt from the held-out residuals.

The log of a residual's size is modelled on the design's columns, their squares and a curve in η, with a ridge penalty
chosen by leave-one-out. The interval is that size times the quantiles of the standardised residuals.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.data.quantiles import quantiles
from riskfit.errors import NoOptimumError, RiskfitError
from riskfit.fitting.solution import Solution
from riskfit.inference.held_out import HeldOut
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.losses.deviances import Gamma
from riskfit.objective.model import Model
from riskfit.objective.sums import Objective
from riskfit.solvers.newton import newton
from riskfit.solvers.runs import run_alone

MOST_ROWS = 20_000
MOST_COLUMNS = 60
# Fewer than the rows, so that a saved model does not hold their residuals.
SHARES = (1 - np.cos(np.linspace(0, np.pi, 101))) / 2


@dataclass(frozen=True, eq=False)
class Noise:
    knots: Array  # of η
    low: Array  # for each input, the range that it is held to
    high: Array
    n: float
    coefficients: Any = None
    limits: Any = None  # of the log size
    standardised: Any = None  # its quantiles at SHARES

    def features(self, block: Block, eta: Array) -> Array:
        inputs = block.X.dense() if len(self.low) else np.empty((len(block), 0))
        scaled = (2 * np.clip(inputs, self.low, self.high) - self.low - self.high) / np.maximum(
            self.high - self.low, 1e-300
        )
        place = np.interp(eta, self.knots, np.linspace(-1, 1, len(self.knots)))
        return np.column_stack([2 * place, 2 * np.abs(place), place**3, scaled, np.abs(scaled)])

    def ends(self, loss: Loss, block: Block, eta: Array, level: float) -> Array:
        """The low and high end for each row's outcome: 2 × rows."""
        size = np.exp(np.clip(DenseMatrix(self.features(block, eta), True).dot(self.coefficients), *self.limits))
        # A new residual is as likely to take any of n + 1 ranks.
        tail = np.clip(((1 - level) / 2 * (self.n + 1) - 1) / max(self.n - 1, 1), 0, 0.5)
        ends = loss.link.mean(eta) + np.interp([tail, 1 - tail], SHARES, self.standardised)[:, None] * size
        return np.maximum(ends, 0) if loss.link.name == "log" else ends


def learn_noise(solution: Solution, held: HeldOut) -> Noise:
    loss = solution.model.loss
    if loss.outcome != "number" or solution.model.outputs:
        raise RiskfitError('An outcome that is a class has no interval. Use interval="mean" for its probability.')
    share = MOST_ROWS / solution.problem.bound.census.n_rows
    sampled = replace(held, pieces=[piece._replace(data=piece.data.sample(share)) for piece in held.pieces])
    keys, counts, residual = map(
        np.concatenate, sampled.sum(lambda b, eta: ([b.keys], [b.counts], [b.y - loss.link.mean(eta)]))
    )
    block = solution.coordinates.data(solution.problem.raw.sample(share)).gather()
    block = replace(block.rows(np.searchsorted(block.keys, keys)), count=counts)
    residual = np.nan_to_num(residual, posinf=1e100, neginf=-1e100)
    eta = solution.model.eta(block, solution.theta)
    low, high = block.X.ranges() if block.X.shape[1] <= MOST_COLUMNS else (np.empty(0), np.empty(0))
    noise = Noise(np.unique(quantiles(eta, counts, np.linspace(0, 1, 11))), low, high, float(counts.sum()))
    sizes = np.maximum(np.abs(residual), 0.01 * np.median(np.abs(residual)) + 1e-6 * np.abs(residual).mean() + 1e-150)
    rows = Block(DenseMatrix(noise.features(block, eta), True), sizes, keys, block.weight, counts)
    coefficients, left_out = _log_sizes(rows)
    fitted = rows.X.dot(coefficients)
    standardised = quantiles(residual / np.exp(np.clip(left_out, fitted.min(), fitted.max())), counts, SHARES)
    return replace(
        noise, coefficients=coefficients, limits=np.array([fitted.min(), fitted.max()]), standardised=standardised
    )


def _log_sizes(rows: Block) -> tuple[Array, Array]:
    """The coefficients at the best strength, and each row's value when it is left out."""
    model, size, n = Model(Gamma()), rows.X.shape[1], rows.masses.sum()
    theta, found = np.eye(size)[0] * np.log(rows.total(rows.y) / n), []
    for strength in (1e6 * n, 300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03):
        objective = Objective(model, Dataset.of(rows), n, size, l2=strength * np.sign(np.arange(size)))
        try:
            theta, _, inverse, *_ = run_alone(objective, newton(objective, theta, tolerance=1e-14))
        except NoOptimumError:
            break
        assert inverse is not None
        local = model.local(rows, theta)
        spread = local.spread(inverse)
        left_out = local.eta + spread * local.corrected(local.slope * rows.masses / rows.counts, spread, -1)
        found.append((rows.total(model.loss.value(rows.y, left_out)), theta, left_out))
    return min(found, key=lambda one: np.nan_to_num(one[0], nan=np.inf))[1:]
