"""A loss together with a strategy, which maps θ to η."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit import expressions
from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.expressions.derivatives import Jet, differentiate
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.solvers.local import ClassLocal, Local, VectorLocal, times
from riskfit.terms.nonlinear import ColumnsDesign


@dataclass(frozen=True)
class Model:
    """η = Xθ, with one column or with `outputs` of them."""

    loss: Loss
    outputs: int = 0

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
        return _offset(block, block.X.dot(theta.reshape(self.outputs, -1).T if self.outputs else theta))

    def eta_each(self, block: Block, thetas: Array) -> Array:
        """η when each row has a θ of its own."""
        design = block.X.dense()
        if self.outputs:
            return _offset(block, np.vecdot(thetas.reshape(len(block), self.outputs, -1), design[:, None]))
        return _offset(block, np.vecdot(thetas, design))

    def local(self, block: Block, theta: Array) -> Local:
        return self._local(block, block.X, self.eta(block, theta))

    def _local(self, block: Block, jacobian: Any, eta: Array) -> Local:
        value, slope, bend = self.loss.expand(block.y, self.loss.at_limit(eta, block.limit))
        kind = ClassLocal if self.loss.is_symmetric else VectorLocal if self.outputs else Local
        return kind(block, jacobian, eta, value, slope if block.score is None else block.score, bend)

    def bending(self, local: Local, theta: Array) -> Array | None:
        """What the Hessian has beyond the Gauss-Newton curvature."""
        return None


@dataclass(frozen=True, kw_only=True)
class CurveModel(Model):
    """η is an expression in the parameters and in the block's columns."""

    design: ColumnsDesign

    @property
    def linear(self) -> bool:
        return False

    def _values(self, block: Block, theta: Array) -> dict[str, Any]:
        inputs = dict(zip(self.design.numeric, block.X.dense().T, strict=True))
        return inputs | dict(zip(self.design.names, theta, strict=True))

    def _jet(self, block: Block, theta: Array, *, second: bool) -> Jet:
        jet = differentiate(self.design.stable_curve, self._values(block, theta), self.design.names, second=second)
        return Jet(*(np.broadcast_to(part, (*part.shape[:-1], len(block))) for part in jet))

    def eta(self, block: Block, theta: Array) -> Array:
        curve = expressions.evaluate(self.design.stable_curve, self._values(block, theta))
        return _offset(block, np.broadcast_to(curve, len(block)).copy())

    def eta_each(self, block: Block, thetas: Array) -> Array:
        return self.eta(block, thetas.T)

    def local(self, block: Block, theta: Array) -> Local:
        value, gradient, _ = self._jet(block, theta, second=False)
        return self._local(block, DenseMatrix(np.ascontiguousarray(gradient).T), _offset(block, value))

    def bending(self, local: Local, theta: Array) -> Array:
        return self._jet(local.block, theta, second=True).second @ times(local.block.mass, local.gradient)


def _offset(block: Block, eta: Array) -> Array:
    return eta if block.offset is None else eta + block.offset
