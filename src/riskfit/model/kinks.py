"""Fitting a kinked loss, and smoothing it afterwards for inference."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Block, ByRow
from riskfit.data.quantiles import median_deviation, quantiles
from riskfit.linalg import Array
from riskfit.losses.kinked import Kinked
from riskfit.solvers.interior import kinked_sums, solve_kinked
from riskfit.solvers.lasso import on_working_set
from riskfit.solvers.objective import Objective, Sums
from riskfit.solvers.runs import Minimum

ON_KINK = 1e-8  # a residual below this share of the outcome's spread is the solver's tolerance
BETWEEN_SLOPES = 1e-3  # only a row on the kink has a subgradient this far from both slopes


def minimise_kinked(objective: Objective, start: Array, known: Sums | None) -> Minimum:
    loss, block = objective.model.loss, objective.data.gather()
    assert isinstance(loss, Kinked)
    if not (loss.kink(block.y).low * loss.kink(block.y).high).all():
        # Beyond the margin the loss is flat. A ridge too small to move a corner picks the nearest solution.
        tiny = 1e-9 * np.abs(block.X.squares(block.masses) - np.square(block.X.tdot(block.masses)) / objective.n)
        objective = replace(
            objective, l2=tiny if objective.l2 is None else np.where(objective.l2 > 0, objective.l2, tiny)
        )
    if objective.l1 is None or objective.size <= 100:
        return solve_kinked(objective, start)
    signs = -replace(loss, bandwidth=1.0).expand(block.y, objective.model.eta(block, start))[1]
    return on_working_set(
        objective,
        start,
        known or kinked_sums(objective, block, start, signs),
        solve_kinked,
        lambda theta, part: kinked_sums(objective, block, theta, np.asarray(part.duals)),
    )


def smoothed(objective: Objective, theta: Array, duals: Array) -> tuple[Objective, ByRow]:
    """Give a kinked loss the solver's subgradients, and a kernel's bandwidth by Silverman's rule."""
    loss, block = objective.model.loss, objective.data.gather()
    assert isinstance(loss, Kinked)
    at, low, high = loss.kink(block.y)
    residual = at - objective.model.eta(block, theta)
    between = np.minimum(duals - low, high - duals) > BETWEEN_SLOPES * (high - low)
    model = replace(objective.model, loss=replace(loss, bandwidth=_bandwidth(block, residual, between)))
    scores = ByRow.of(block.keys, -duals)
    return replace(
        objective, model=model, data=objective.data.map(lambda rows: replace(rows, score=scores.find(rows)[1]))
    ), scores


def _bandwidth(block: Block, residual: Array, on_kink: Array) -> float:
    """No step of this uses a mean or a maximum where one wild outcome could move it."""
    scale = median_deviation(block.y)
    off_kink = ~on_kink & (np.abs(residual) > ON_KINK * scale + 1e-11 * np.abs(block.y))
    spread = ON_KINK * scale
    if off_kink.any():
        rest, mass = residual[off_kink], block.masses[off_kink]
        sd = np.sqrt(np.average(np.square(rest - np.average(rest, weights=mass)), weights=mass))
        quartiles = np.ptp(quantiles(rest, mass * block.counts[off_kink].sum() / mass.sum(), [0.25, 0.75])) / 1.349
        typical = float(quantiles(np.abs(rest), block.counts[off_kink], [0.5])[0])
        # With ties, as among counts, the quartiles can be equal.
        spread = min(sd, quartiles) if quartiles > 1e-6 * typical else typical
    return 0.9 * spread * block.masses.sum() ** -0.2
