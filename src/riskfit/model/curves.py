"""A model whose η is an expression in its parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit import expressions
from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.expressions.derivatives import Jet, differentiate
from riskfit.linalg import Array
from riskfit.solvers.local import Local, times
from riskfit.solvers.model import Model, with_offset
from riskfit.terms.nonlinear import ColumnsDesign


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
        return with_offset(block, np.broadcast_to(curve, len(block)).copy())

    def eta_each(self, block: Block, thetas: Array) -> Array:
        return self.eta(block, thetas.T)

    def linearised(self, block: Block, theta: Array) -> tuple[DenseMatrix, Array]:
        value, gradient, _ = self._jet(block, theta, second=False)
        return DenseMatrix(np.ascontiguousarray(gradient).T), with_offset(block, value)

    def second_order(self, local: Local, theta: Array) -> Array:
        return self._jet(local.block, theta, second=True).second @ times(local.block.mass, local.gradient)
