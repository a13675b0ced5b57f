"""A frozen solution: all that inference needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block, ByRow, Dataset
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, Root, independent_columns, invert
from riskfit.model.averaging import Averager
from riskfit.model.coordinates import Coordinates
from riskfit.model.problem import Problem
from riskfit.model.separation.cells import Separation
from riskfit.solvers.by_class import ByClass
from riskfit.solvers.classes import contrasts, own_coefficients
from riskfit.solvers.local import Local
from riskfit.solvers.model import Model
from riskfit.solvers.objective import Ask, Objective, Sums
from riskfit.solvers.runs import Minimum

COPY = 1e-9  # an active column with less than this share unexplained by the others is a copy, but for rounding


@dataclass(frozen=True, eq=False)
class Solution:
    """With an L1 penalty, `objective`, `coordinates` and `theta` are cut down to the columns in use."""

    problem: Problem
    minimum: Minimum  # in the problem's own coordinates, for a warm start
    objective: Objective  # as it was solved: with the limits of separated rows, or a kinked loss's subgradients
    coordinates: Coordinates
    theta: Array
    separation: Separation | None = None
    scores: ByRow | None = None  # a kinked loss's subgradients

    @property
    def model(self) -> Model:
        return self.objective.model

    @property
    def data(self) -> Dataset:
        return self.objective.data

    @property
    def n(self) -> float:
        return self.objective.n

    @property
    def averager(self) -> Averager | None:
        return self.problem.averager and Averager(self.problem.bound.design, self.coordinates)

    def local(self, block: Block) -> Local:
        return self.model.local(block, self.theta)

    def working(self, raw: Block) -> Block:
        """Training rows in the design's own columns, as `data` has them."""
        block = self.coordinates.block(raw if self.separation is None else self.separation.limited(raw))
        return block if self.scores is None else replace(block, score=self.scores.find(block)[1])

    def eta(self, raw: Block) -> Array:
        """For rows in the design's own columns."""
        return self.model.eta(self.coordinates.block(raw), self.theta)

    @cached_property
    def sums(self) -> Sums:
        if self.minimum.inverse is not None and self.minimum.sums.curvature is not None:
            return self.minimum.sums
        if self.minimum.nearby is not None:
            (places, curvature), whole = self.minimum.nearby, self.problem.objective
            used = whole.places(np.searchsorted(self.problem.coordinates.kept, self.coordinates.kept))
            if np.isin(used, places).all():
                at = np.searchsorted(places, used)
                return self.minimum.sums._replace(curvature=curvature.take(at, axis=0).take(at, axis=1))
        return self.objective.sums(Ask(self.theta, hessian=True))

    @cached_property
    def inverse(self) -> Root:
        """Of the observed Hessian, with the penalty's."""
        return self.minimum.inverse or self._invert(self.sums.hessian)

    @cached_property
    def leverage_inverse(self) -> Root:
        """Of the Gauss-Newton curvature."""
        return self.inverse if self.model.linear else self._invert(self.sums.curvature)

    def _invert(self, hessian: Array) -> Root:
        objective = self.objective
        if objective.l1 is None:
            return _determined(objective.invert(hessian))
        if not objective.symmetric:
            return _determined(_on_active_set(objective, self.theta, hessian))
        # The penalty sees every class's own coefficients, where θ holds their contrasts.
        own, by_class = (
            own_coefficients(self.theta, objective.outputs, objective.l1, objective.l2),
            ByClass.of(objective),
        )
        inverse = _determined(_on_active_set(by_class, own, by_class.widened_matrix(hessian)))
        return Root(contrasts(inverse.root, objective.outputs))


def _determined(inverse: Root | None) -> Root:
    if inverse is None:
        raise NoOptimumError(
            "The risk is flat at its minimum, so the coefficients are not determined. Add a ridge penalty."
        )
    return inverse


def _on_active_set(objective: Objective, theta: Array, hessian: Array) -> Root | None:
    """The inverse for the coefficients that an L1 penalty leaves free to move. They can hold copies of a column."""
    active = np.flatnonzero((theta != 0) | (objective.l1 == 0))
    part = objective.penalised(hessian).take(active, axis=0).take(active, axis=1)
    inverse = invert(part)
    if inverse is None or (np.square(inverse.root.diagonal()) * part.diagonal() > 10 / COPY).any():
        kept = independent_columns(part, COPY)
        active, inverse = active[kept], invert(part[np.ix_(kept, kept)])
    if inverse is None or len(active) == len(theta):
        return inverse
    root = np.zeros((len(theta), len(active)))
    root[active] = inverse.root
    return Root(root)


# Solves a problem. Given a solution to start from it keeps that one's strengths, and otherwise it chooses them.
Fitter = Callable[[Problem, Solution | None], Solution]
