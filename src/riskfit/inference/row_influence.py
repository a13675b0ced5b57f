"""Leaving one row out: one Newton step for every row, and real refits for the few where that could be off."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block, ByRow
from riskfit.data.summing import Span, add
from riskfit.intervals import Moments, pair_variance
from riskfit.linalg import Array, product
from riskfit.model.refits import (
    dealt,
    one_step_fails,
    refit_cap,
    refit_groups,
    refit_rows,
    rests_on_a_number,
)
from riskfit.model.solution import Solution
from riskfit.solvers.local import times

# With more rows than this to a coefficient, the pair variance is so small that the sandwich's middle serves for it.
MANY_ROWS = 200
HIGH_LEVERAGE = 0.5  # the row counts for as much in its own prediction as all the others do
UNFELT = 2e-5  # a row that cannot move the risk by this share is not refitted
UNFELT_FROM = 5000  # rows, from which that rule applies; with fewer, refits are cheap
FLAT = 4.0  # a dispersion of more than this many mean losses shows a flat minimum; normal noise gives 2
NO_RESIDUAL = 1e-7  # of the typical gradient
CANDIDATE_GROUPS = 5  # refits for one candidate of many
NEAR_SINGLETON = 0.99  # a leverage below this is clearly not 1, so the exact check is skipped
MOST_KINKED_LEVERAGE = 0.9  # caps 1 / √(1 − leverage) where the gradients are a kinked loss's subgradients


def loss_unit(solution: Solution) -> float:
    """The change in the summed loss that counts as one unit of log-likelihood.

    That is the dispersion. But a robust loss may have no curvature at its minimum, and then its own size must serve.
    """
    loss, sums = solution.model.loss, solution.sums
    if loss.link.has_units and np.isfinite(loss.floor):
        return min(sums.dispersion, FLAT * (sums.loss / solution.n - loss.floor)) or np.inf
    return sums.dispersion or np.inf


class OneStep:
    """What leaving out each of a block's rows does, to first order."""

    def __init__(self, solution: Solution, block: Block) -> None:
        self.solution, self.block = solution, block
        self.local = local = solution.local(block)
        self.quadratic_form = solution.gauss_newton.quadratic_form(local)
        self.leverage = local.leverage(self.quadratic_form)
        self.highest = self.leverage.max()
        self.gradient = times(block.weight, local.gradient)
        self.full_quadratic_form = (
            self.quadratic_form if solution.model.linear else solution.hessian.quadratic_form(local)
        )
        self.corrected = local.corrected(self.gradient, self.quadratic_form, -1)
        self.step = local.apply(self.full_quadratic_form, self.corrected)
        self.loss = local.value if block.limit is None else solution.model.loss.value(block.y, local.eta)

    @cached_property
    def singletons(self) -> tuple[Array, Array]:
        """The rows of leverage 1, and the direction of θ that rests on each."""
        if self.highest < NEAR_SINGLETON:
            return np.empty(0, int), np.empty((0, len(self.solution.theta)))
        rows, gradients = self.local.singletons(self.quadratic_form)
        root = self.solution.gauss_newton.root
        whitened = self.solution.local(self.block.rows(rows)).scores(gradients, root) if len(rows) else root[:0]
        return rows, whitened / np.linalg.norm(whitened, axis=1, keepdims=True) @ root.T

    @cached_property
    def eta(self) -> Array:
        solution, eta = self.solution, self.local.eta + self.step
        if solution.separation is not None and solution.separation.left_out is not None:
            rows, values = solution.separation.left_out.find(self.block)
            eta[rows] = values + self.step[rows]
        rows, directions = self.singletons
        averager = solution.averager if len(rows) else None
        if averager is not None:
            thetas = averager.settle(np.broadcast_to(solution.theta, directions.shape), directions[:, :, None])
            eta[rows] = solution.model.eta_each(self.block.rows(rows), thetas)
        return eta

    def influence(self, eta: Array) -> Array:
        """The gradient at the left-out prediction, over √(1 − leverage): how a row bears on the others' losses."""
        solution, block = self.solution, self.block
        if solution.n > MANY_ROWS * len(solution.theta):
            return self.corrected
        if block.score is not None:
            capped = np.minimum(self.quadratic_form, MOST_KINKED_LEVERAGE * self.quadratic_form / self.leverage)
            return self.local.corrected(self.gradient, capped, -0.5)
        gradient = solution.model.loss.expand(block.y, solution.model.loss.at_limit(eta, block.limit))[1]
        return self.local.corrected(times(block.weight, gradient), self.quadratic_form, -0.5)

    def _decrement(self) -> Array:
        return np.abs(self.local.inner(self.gradient, self.step)) / loss_unit(self.solution)

    def _far_off(self) -> Array:
        """The rows whose step may be far from a refit's. The rule does not depend on the outcome's units."""
        solution, sums, model = self.solution, self.solution.sums, self.solution.model
        if model.quadratic and solution.objective.l1 is None:
            return np.zeros(len(self.block), bool)
        decrement = self._decrement()
        step = np.abs(self.step) if self.step.ndim == 1 else np.ptp(np.pad(self.step, ((0, 0), (1, 0))), axis=1)
        if model.loss.link.has_units:
            step = step * np.sqrt(sums.squared_gradient / solution.n) / loss_unit(solution) * (not model.is_vector)
        most = model.loss.trusted_step(model.convex)
        flagged = (decrement > most.decrement) | (step > most.step) | (self.leverage > most.leverage)
        if solution.n >= UNFELT_FROM and flagged.any():
            flagged &= (decrement * np.maximum(step, 1) > UNFELT * solution.n) | (self.leverage > HIGH_LEVERAGE)
        return flagged

    def needing_refit(self) -> Array:
        """The places of the rows that need a real refit."""
        solution, flagged = self.solution, self._far_off()
        rows, directions = self.singletons
        if len(rows):
            settles = solution.averager is not None and solution.objective.l1 is None
            flagged[rows] = rests_on_a_number(solution, directions) if settles else True
        return np.flatnonzero(flagged)

    def exact(self) -> Array:
        """The places of the rows that are fitted exactly, other than by being singletons or separated."""
        gradient, solution = self.local.gradient, self.solution
        if gradient.ndim > 1:
            return np.empty(0, int)
        rows = (np.abs(gradient) < NO_RESIDUAL * (solution.sums.squared_gradient / solution.n) ** 0.5).nonzero()[0]
        if not len(rows):
            return rows
        return rows[(self.leverage[rows] > NO_RESIDUAL) & (self.leverage[rows] < NEAR_SINGLETON)]

    def total_influence(self) -> Array:
        """How much each row bears on the fit."""
        return np.nan_to_num(self._decrement() + self.leverage)


def fingerprint(block: Block, eta: Array) -> Array:
    """Sums that change if the rows do, and their sizes."""
    mixer = ((block.index * 40503 & 1023) + 1024.0) * block.masses
    parts = [eta, block.y, *(own for own in (block.cluster, block.time) if own is not None)]
    return np.array([[(mixer @ part).sum(), (mixer @ np.abs(part)).sum()] for part in parts] + [[mixer.sum()] * 2])


def fingerprint_of(solution: Solution) -> Array:
    """From the rows as they are now, and not as an earlier pass kept them."""
    rows = solution.problem.raw if solution.averager is None else solution.problem.bound.data
    return replace(rows).sum(lambda raw: fingerprint(raw, solution.eta(raw)))


class _LeftOut(NamedTuple):
    moments: Moments
    products: Any
    own: float


class _Sums(NamedTuple):
    loss: float
    limit_loss: float
    df: float
    trace: float
    meat: Any
    neighbours: Array
    fingerprint: Array
    left_out: _LeftOut | None
    to_refit: list[Block]
    singletons: list[tuple[Array, Array]]
    high: list[Array]
    exact: list[Array]
    leverages: Span


@dataclass(frozen=True)
class RowInfluence:
    """Everything that one pass after the fit gives."""

    train: float
    limit_loss: float  # summed, with separated rows at their limit
    df: float
    trace: float  # tr(J K⁻¹) / n
    bread_meat: Any  # H⁻¹ times HC3's middle
    fourth: float  # Σ |u|⁴ of the whitened scores in it
    autocorrelation: float
    fingerprint: Array
    moments: Moments
    pair_variance: float  # what the left-out losses' dependence adds to their mean's variance
    refitted: ByRow
    failed: Array  # the positions of rows whose refit has no optimum
    singletons: Array
    high: Array
    exact: Array  # the keys of rows that have no residual, though they share the fit with others
    highest_leverage: float
    non_estimable: Array  # size × any number: the directions that rest on one row


def _left_out(one: OneStep, eta: Array, kept: Array | slice, *, intervals: bool) -> _LeftOut | None:
    block, solution = one.block, one.solution
    losses = solution.model.loss.value(block.y, eta)[kept]
    if not len(losses):
        return None
    moments = Moments.of(losses, *(None if own is None else own[kept] for own in (block.weight, block.count)))
    if not intervals or solution.n > MANY_ROWS * len(solution.theta):
        return _LeftOut(moments, None, 0.0)
    influence = np.zeros_like(one.gradient)
    influence[kept] = one.influence(eta)[kept]
    return _LeftOut(moments, one.local.outer(influence), _fourth(one, influence))


def _fourth(one: OneStep, influence: Array) -> float:
    sizes = one.local.inner(influence, one.local.apply(one.full_quadratic_form, influence))
    return float(one.block.counts @ np.square(sizes))


def leave_rows_out(solution: Solution, *, refits: bool = True, intervals: bool = True) -> RowInfluence:
    """Without `intervals`, this scores one candidate of many."""
    n = solution.n
    _ = solution.sums, solution.gauss_newton, solution.hessian  # before threads, or workers, each compute them
    everyone = False
    if refits:
        everyone = one_step_fails(solution)
    elif not intervals:
        everyone = solution.model.loss.one_step_fails(solution)

    def on_block(block: Block) -> tuple[_Sums, float]:
        one, counts = OneStep(solution, block), block.counts
        local, to_refit = one.local, np.empty(0, int)
        if everyone:
            to_refit = np.arange(len(block))
        elif refits:
            to_refit = one.needing_refit()
        kept = np.delete(np.arange(len(block)), to_refit) if len(to_refit) else slice(None)
        gradient = local.gradient if local.gradient.ndim == 1 else local.gradient[:, 0]
        exact = one.exact() if intervals else to_refit[:0]
        sums = _Sums(
            loss=block.total(one.loss),
            limit_loss=block.total(local.value),
            df=float(counts @ one.leverage),
            trace=float(counts @ local.inner(one.gradient, local.apply(one.full_quadratic_form, one.gradient))),
            meat=local.outer(one.corrected) if intervals else None,
            neighbours=np.array([gradient[1:] @ gradient[:-1], gradient @ gradient]),
            fingerprint=fingerprint(block, local.eta),
            left_out=_left_out(one, one.eta, kept, intervals=intervals),
            to_refit=[block.rows(to_refit)] if len(to_refit) else [],
            singletons=[(block.index[one.singletons[0]], one.singletons[1])] if len(one.singletons[0]) else [],
            high=[block.index[one.leverage > HIGH_LEVERAGE]] if one.highest > HIGH_LEVERAGE else [],
            exact=[block.keys[exact]] if len(exact) else [],
            leverages=Span(0.0, one.highest),
        )
        return sums, _fourth(one, one.corrected)

    sums, fourth = solution.data.sum(on_block)
    left_out = sums.left_out
    refitted = ByRow(np.empty(0, int), np.empty(0))
    failed = np.empty(0, int)
    if sums.to_refit:
        one = OneStep(solution, Block.stack(sums.to_refit))
        refitted, failed = _refitted(one, refit_cap(solution) if refits else CANDIDATE_GROUPS)
        left_out = add(left_out, _left_out(one, overlaid(one, refitted), slice(None), intervals=intervals))
    assert left_out is not None
    bread_meat = product(solution.hessian.inverse, sums.meat) if intervals else None
    pairs = 0.0 if bread_meat is None else pair_variance(bread_meat, fourth, n)
    if left_out.products is not None:
        pairs = pair_variance(product(solution.hessian.inverse, left_out.products), left_out.own, n)
    if sums.singletons:
        singletons, directions = (np.concatenate(part) for part in zip(*sums.singletons, strict=True))
    else:
        singletons = np.empty(0, int)
        directions = np.empty((0, len(solution.theta)))
    return RowInfluence(
        train=float(sums.loss / n),
        limit_loss=float(sums.limit_loss),
        df=float(sums.df) + (0 if solution.separation is None else _null_dimension(solution)),
        trace=float(sums.trace / n),
        fourth=float(fourth),
        bread_meat=bread_meat,
        autocorrelation=float(sums.neighbours[0] / (sums.neighbours[1] or np.inf)),
        fingerprint=sums.fingerprint,
        moments=left_out.moments,
        pair_variance=pairs,
        refitted=refitted,
        failed=failed,
        singletons=singletons,
        high=np.concatenate([np.empty(0, int), *sums.high]),
        exact=np.concatenate([np.empty(0, int), *sums.exact]),
        highest_leverage=float(sums.leverages.high),
        non_estimable=directions.T,
    )


def _refitted(one: OneStep, cap: int) -> tuple[ByRow, Array]:
    """These rows' η from real refits, in groups if they pass the cap; and where they have no optimum."""
    solution, rows = one.solution, one.block
    if len(rows) > cap:
        etas, separated = refit_groups(solution, rows, dealt(one.total_influence(), cap)), np.zeros(len(rows), bool)
    else:
        etas, separated = refit_rows(solution, rows, rows.index[one.singletons[0]])
    solved = np.isfinite(etas.reshape(len(etas), -1)).all(axis=1)
    return ByRow.of(rows.keys[solved], etas[solved]), rows.index[separated | ~solved]


def _null_dimension(solution: Solution) -> int:
    return 0 if solution.objective.null_space is None else solution.objective.null_space.shape[1]


def overlaid(one: OneStep, refitted: ByRow) -> Array:
    eta = one.eta.copy()
    rows, values = refitted.find(one.block)
    if len(rows):
        eta[rows] = values
    return eta
