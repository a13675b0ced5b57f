"""True risks, taken over one large sample that stands for the world.

The best in a class is the exact minimiser over that sample, so no fit can beat it by chance. Where the loss is linear
in the outcome, the outcome is replaced by its mean, which removes its noise from every difference of risks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.sources import open_source
from riskfit.errors import RiskfitError
from riskfit.fitting.balls import norm_of, solve_in_ball
from riskfit.fitting.problem import Problem
from riskfit.fitting.solution import Solution
from riskfit.fitting.solve import solve
from riskfit.lab.worlds import World
from riskfit.losses.base import Loss
from riskfit.strategies.binding import Request, bind
from riskfit.strategies.design import Design


class Population:
    def __init__(self, world: World, size: int, seed: int) -> None:
        self.world = world
        self.frame = world.sample(size, np.random.default_rng([seed, 2**32]))
        self.source = open_source(self.frame)
        best = np.asarray(world.best(self.frame), dtype=np.float64)
        if best.ndim and len(best) != len(self.frame):
            raise RiskfitError(f"The world's best prediction has {len(best):,} values for {len(self.frame):,} rows.")
        self.best = best if best.ndim else np.full(len(self.frame), best)

    def seen_by(self, design: Design, loss: Loss) -> Truth:
        """The population in one design's columns."""
        block = bind(design, self.source, Request(loss.outcome), learn=False, unseen="average").data.gather()
        best = self.best[block.index]
        if loss.link.name != "identity":
            best = np.clip(best, 1e-15, np.inf if loss.link.name == "log" else 1 - 1e-15)
        eta = loss.link.of(best)
        bayes = float(loss.value(block.y, eta).mean()) if self.world.bayes is None else self.world.bayes
        block = replace(block, y=best) if loss.predicts_mean else block
        return Truth(block, bayes, bayes - float(loss.value(block.y, eta).mean()))


@dataclass(frozen=True)
class Truth:
    block: Block
    bayes: float
    shift: float  # what the mean loss over the block lacks of the true risk

    @cached_property
    def data(self) -> Dataset:
        return Dataset.of(self.block)

    def risk(self, solution: Solution) -> float:
        return float(solution.model.loss.value(self.block.y, solution.eta(self.block)).mean()) + self.shift

    def best_in_class(self, solution: Solution) -> Solution:
        """A penalised fit's class is the ball through its solution, in that fit's own basis and scaling."""
        own, n = solution.problem, len(self.block)
        if own.roughness or (own.penalty is not None and 0 < own.penalty.l1_ratio < 1):
            raise RiskfitError(
                "The lab knows the class of a ridge, lasso or ball fit, but not of an elastic net or a smooth term."
            )
        base = replace(own.base, data=own.coordinates.data(self.data), n=n, expansion=None, hessian_cost=1.0)
        base = base.expanded(own.start) if own.model.quadratic else base
        plain = replace(own.bound, request=replace(own.bound.request, cells=False))
        problem: Problem = replace(own, bound=plain, raw=self.data, base=base, penalty_n=n, pilot=None)
        if own.penalty is None or own.penalty.strength == 0:
            return solve(problem)
        radius = own.penalty.radius or norm_of(solution)
        return solve_in_ball(problem, radius) if radius > 0 else solve(replace(problem, strength=1e6 * own.strength))


def decomposed(train: Any, true: Any, best: float, best_on_sample: Any, bayes: float) -> dict[str, Any]:
    """estimation = (true − train) + (train − best's training risk) + (best's training risk − its true risk)."""
    return {
        "train": train,
        "true": true,
        "best_in_class": best + 0 * true,
        "bayes": bayes + 0 * true,
        "regret": true - bayes,
        "estimation": true - best,
        "approximation": best - bayes + 0 * true,
        "generalization": true - train,
        "negative": train - best_on_sample,
        "lln": best_on_sample - best,
    }
