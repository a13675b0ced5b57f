"""A frozen solution: all that inference needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskfit.data.blocks import Block, ByRow, Dataset
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.model.averaging import Averager
from riskfit.model.coordinates import Coordinates
from riskfit.model.problem import Problem
from riskfit.model.separation.cells import Separation
from riskfit.solvers.by_class import ByClass
from riskfit.solvers.classes import own_coefficients
from riskfit.solvers.hessians import ActiveSetHessian, ContrastHessian, Hessian
from riskfit.solvers.local import Local
from riskfit.solvers.model import Model
from riskfit.solvers.objective import Ask, Objective, Sums
from riskfit.solvers.runs import Minimum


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
        return None if self.problem.averager is None else Averager(self.problem.bound.design, self.coordinates)

    def local(self, block: Block) -> Local:
        return self.model.local(block, self.theta)

    def fitted(self, block: Block) -> Array:
        """η for some of `data`."""
        return self.model.eta(block, self.theta)

    @property
    def is_penalised(self) -> bool:
        return self.objective.l1 is not None or self.objective.l2 is not None

    def penalised(self, hessian: Array) -> Array:
        """A Hessian with the penalty's added."""
        return self.objective.penalised(hessian)

    def working(self, raw: Block) -> Block:
        """Training rows in the design's own columns, as `data` has them."""
        block = self.coordinates.block(raw if self.separation is None else self.separation.limited(raw))
        return block if self.scores is None else replace(block, score=self.scores.find(block)[1])

    def eta(self, raw: Block) -> Array:
        """For rows in the design's own columns."""
        return self.model.eta(self.coordinates.block(raw), self.theta)

    @cached_property
    def sums(self) -> Sums:
        if self.minimum.hessian is not None and self.minimum.sums.curvature is not None:
            return self.minimum.sums
        if self.minimum.nearby is not None:
            places, curvature = self.minimum.nearby
            whole = self.problem.objective
            used = whole.places(np.searchsorted(self.problem.coordinates.kept, self.coordinates.kept))
            if np.isin(used, places).all():
                at = np.searchsorted(places, used)
                return self.minimum.sums._replace(curvature=curvature.take(at, axis=0).take(at, axis=1))
        return self.objective.sums(Ask(self.theta, hessian=True))

    @cached_property
    def hessian(self) -> Hessian:
        """The observed Hessian, with the penalty's."""
        return self.minimum.hessian or self._factorised(self.sums.hessian)

    @cached_property
    def gauss_newton(self) -> Hessian:
        """Its Gauss-Newton part, from which leverages come."""
        return self.hessian if self.model.linear else self._factorised(self.sums.curvature)

    def _factorised(self, hessian: Array) -> Hessian:
        objective = self.objective
        if objective.l1 is None:
            return _determined(objective.factorise(hessian))
        if not objective.symmetric:
            return _determined(_on_active_set(objective, self.theta, hessian))
        # The penalty sees every class's own coefficients, where θ holds their contrasts.
        own = own_coefficients(self.theta, objective.outputs, objective.l1, objective.l2)
        by_class = ByClass.of(objective)
        inner = _determined(_on_active_set(by_class, own, by_class.widened_matrix(hessian)))
        return ContrastHessian(inner, objective.outputs)


def _determined(hessian: Hessian | None) -> Hessian:
    if hessian is None:
        raise NoOptimumError(
            "The risk is flat at its minimum, so the coefficients are not determined. Add a ridge penalty."
        )
    return hessian


def _on_active_set(objective: Objective, theta: Array, hessian: Array) -> Hessian | None:
    """For the coefficients that an L1 penalty leaves free to move."""
    return ActiveSetHessian.of(objective.penalised(hessian), np.flatnonzero((theta != 0) | (objective.l1 == 0)))
