"""A loss together with the map from θ to η."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.matrix import Matrix
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.solvers.local import ClassLocal, Local, VectorLocal


@dataclass(frozen=True)
class Model:
    """η = Xθ: one number for each row, or a row of `columns` numbers."""

    loss: Loss
    columns: int | None = None

    @property
    def is_vector(self) -> bool:
        return self.columns is not None

    @property
    def outputs(self) -> int:
        """How many coefficients each column of the design has."""
        return self.columns or 1

    @property
    def linear(self) -> bool:
        return True

    @property
    def quadratic(self) -> bool:
        return self.linear and self.loss.quadratic

    @property
    def convex(self) -> bool:
        return self.linear and self.loss.convex

    def eta(self, block: Block, theta: Array) -> Array:
        return with_offset(block, block.X.dot(theta.reshape(self.outputs, -1).T if self.is_vector else theta))

    def eta_each(self, block: Block, thetas: Array) -> Array:
        """η when each row has a θ of its own."""
        design = block.X.dense()
        if self.is_vector:
            return with_offset(block, np.vecdot(thetas.reshape(len(block), self.outputs, -1), design[:, None]))
        return with_offset(block, np.vecdot(thetas, design))

    def linearised(self, block: Block, theta: Array) -> tuple[Matrix, Array]:
        """η's Jacobian in θ, and η."""
        return block.X, self.eta(block, theta)

    def local(self, block: Block, theta: Array) -> Local:
        jacobian, eta = self.linearised(block, theta)
        value, gradient, curvature = self.loss.expand(block.y, self.loss.at_limit(eta, block.limit))
        if block.score is not None:
            gradient = block.score
        return self._local_class(block, jacobian, eta, value, gradient, curvature)

    def local_without_loss(self, block: Block, theta: Array) -> Local:
        """For new rows, which have no outcome."""
        jacobian, eta = self.linearised(block, theta)
        unknown = np.empty(0)
        return self._local_class(block, jacobian, eta, unknown, unknown, unknown)

    @property
    def _local_class(self) -> type[Local]:
        if self.loss.is_symmetric:
            return ClassLocal
        return VectorLocal if self.is_vector else Local

    def second_order(self, local: Local, theta: Array) -> Array | None:
        """What the Hessian has beyond the Gauss-Newton curvature."""
        return None


def with_offset(block: Block, eta: Array) -> Array:
    return eta if block.offset is None else eta + block.offset
