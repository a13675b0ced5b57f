"""True risks, taken over one large sample that stands for the world.

The best in a class is the exact minimiser over that sample, so no fit can beat it by chance. Where the loss is linear
in the outcome, the outcome is replaced by its mean, which removes its noise from every difference of risks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.blocks import Block, Dataset
from riskfit.data.sources import open_source
from riskfit.data.table import Source
from riskfit.errors import RiskfitError
from riskfit.lab.worlds import World
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.model.balls import norm_of, solve_in_ball
from riskfit.model.problem import Problem
from riskfit.model.solution import Solution
from riskfit.model.solve import solve
from riskfit.terms.binding import Request, bind
from riskfit.terms.design import Design
from riskfit.terms.formula import FormulaDesign

# Further samples lower the Monte Carlo error of the Bayes risk. These two cap the time that they take.
MOST_BAYES_SAMPLES = 20
MOST_BAYES_CELLS = 12_000_000
BOUNDARY_MARGIN = 1e-15  # keeps the link finite where the best prediction is a mean of 0, or a probability of 0 or 1
ZERO_RADIUS_STRENGTH = 1e6  # times the fit's own strength: a penalty heavy enough to stand for a ball of radius 0


class Population:
    """One large sample from a world, with the best prediction for each row."""

    def __init__(self, world: World, size: int, seed: int) -> None:
        self.world = world
        self.seed = seed
        self._bayes: dict[Loss, float] = {}
        self.frame = world.sample(size, np.random.default_rng([seed, 2**32]))
        self.source = open_source(self.frame)
        self.best = self._best(self.frame)

    def _best(self, frame: pd.DataFrame) -> Array:
        best = np.asarray(self.world.best(frame), dtype=np.float64)
        if best.ndim and len(best) != len(frame):
            raise RiskfitError(f"The world's best prediction has {len(best):,} values for {len(frame):,} rows.")
        return best if best.ndim else np.full(len(frame), best)

    def _bayes_risk(self, design: Design, loss: Loss) -> float:
        """From several further samples: its error would shift every run's true risk alike."""
        if loss not in self._bayes:
            outcome = FormulaDesign(
                description="",
                response=design.response,
                classes=design.classes,
                intercept=True,
                numeric=(),
                terms=(),
                interactions=(),
            )
            rng = np.random.default_rng([self.seed, 2**33])
            risks = []
            for _ in range(max(1, min(MOST_BAYES_SAMPLES, MOST_BAYES_CELLS // self.frame.size))):
                frame = self.world.sample(len(self.frame), rng)
                block = _rows(outcome, open_source(frame), loss)
                risks.append(loss.value(block.y, _link(loss, self._best(frame)[block.index])).mean())
            self._bayes[loss] = float(np.mean(risks))
        return self._bayes[loss]

    def seen_by(self, design: Design, loss: Loss) -> Truth:
        """The population in one design's columns."""
        block = _rows(design, self.source, loss)
        eta = _link(loss, self.best[block.index])
        if self.world.bayes is not None:
            bayes = self.world.bayes
        elif loss.settings().get("learnt"):  # each run has a loss of its own, so further samples could not be shared
            bayes = float(loss.value(block.y, eta).mean())
        else:
            bayes = self._bayes_risk(design, loss)
        if loss.predicts_mean:
            block = replace(block, y=loss.link.mean(eta))
        return Truth(block, bayes, bayes - float(loss.value(block.y, eta).mean()))


def _rows(design: Design, source: Source, loss: Loss) -> Block:
    return bind(design, source, Request(loss.outcome), learn=False, unseen="average").data.gather()


def _link(loss: Loss, best: Array) -> Array:
    if loss.link.has_units:
        return loss.link.of(best)
    highest = np.inf if loss.link.multiplies else 1 - BOUNDARY_MARGIN
    return loss.link.of(np.clip(best, BOUNDARY_MARGIN, highest))


@dataclass(frozen=True)
class Truth:
    """The population in one design's columns, from which a fit's true risk is found."""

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
        own = solution.problem
        n = len(self.block)
        if own.smooths or (own.penalty is not None and 0 < own.penalty.l1_ratio < 1):
            raise RiskfitError(
                "The lab knows the class of a ridge, lasso or ball fit, but not of an elastic net or a smooth term."
            )
        base = replace(own.base, data=own.coordinates.data(self.data), n=n, expansion=None, hessian_cost=1.0)
        if own.model.quadratic:
            base = base.expanded(own.start)
        plain = replace(own.bound, request=replace(own.bound.request, cells=False))
        problem: Problem = replace(own, bound=plain, raw=self.data, base=base, penalty_n=n, pilot=None)
        if own.penalty is None or own.penalty.strength == 0:
            return solve(problem)
        radius = own.penalty.radius or norm_of(solution)
        if radius > 0:
            return solve_in_ball(problem, radius)
        return solve(replace(problem, strength=ZERO_RADIUS_STRENGTH * own.strength))


def decomposed(train: Any, true: Any, best: float, best_on_sample: Any, bayes: float) -> dict[str, Any]:
    """estimation = (true − train) + (train − best's training risk) + (best's training risk − its true risk)."""
    # Adding 0 * true gives a constant the shape of the runs.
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
