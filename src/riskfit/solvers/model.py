"""A loss together with the map from θ to η."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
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

    def local(self, block: Block, theta: Array) -> Local:
        return self._local(block, block.X, self.eta(block, theta))

    def _local(self, block: Block, jacobian: Any, eta: Array) -> Local:
        value, gradient, curvature = self.loss.expand(block.y, self.loss.at_limit(eta, block.limit))
        kind: type[Local]
        if self.loss.is_symmetric:
            kind = ClassLocal
        elif self.is_vector:
            kind = VectorLocal
        else:
            kind = Local
        return kind(block, jacobian, eta, value, gradient if block.score is None else block.score, curvature)

    def bending(self, local: Local, theta: Array) -> Array | None:
        """What the Hessian has beyond the Gauss-Newton curvature."""
        return None


def with_offset(block: Block, eta: Array) -> Array:
    return eta if block.offset is None else eta + block.offset
