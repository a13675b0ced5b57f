"""A block's rows at one θ: their losses, gradients and curvatures, and the Jacobian J of η.

With Q = J H⁻¹ J' for a row, W its curvature and a its weight, the row's leverage is aWQ.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.matrix import Matrix
from riskfit.linalg import LEVERAGE_ONE, Array, Root, power_excess, psd_root

# A design this narrow is made dense once, for all pairs of outputs. That trades memory for speed.
MOST_DENSE_COLUMNS = 64
# Up to this leverage a series of three terms replaces an eigendecomposition. Its error is about leverage⁴.
SERIES_LEVERAGE = 0.004


def times(mass: Array | None, values: Array) -> Array:
    """Per-row values multiplied by an optional per-row number."""
    return values if mass is None else (values.T * mass).T


@dataclass(frozen=True)
class Local:
    """η is one number for each row."""

    block: Block
    jacobian: Matrix
    eta: Array
    value: Array
    gradient: Array
    curvature: Array

    def total_gradient(self) -> Array:
        return self.jacobian.tdot(times(self.block.mass, self.gradient))

    def total_curvature(self) -> Array:
        return self.jacobian.gram(times(self.block.mass, self.curvature))

    def sizes(self) -> tuple[float, float, float]:
        """The summed squared gradient, curvature, and curvature × η², which set the scales of tolerances."""
        gradient = times(self.block.mass, self.gradient)
        curvature = np.abs(times(self.block.mass, self.curvature))
        return float(gradient @ self.gradient), float(curvature.sum()), float(curvature @ np.square(self.eta))

    def outer(self, gradients: Array) -> Array:
        """The sum of the products of scores, over copies of rows, given each row's gradient with its weight."""
        return self.jacobian.gram(times(self.block.count, gradients * gradients))

    def projected(self, directions: Array) -> Array:
        """J times each direction: rows × outputs × directions."""
        return self.jacobian.dot(directions)[:, None, :]

    def scores(self, gradients: Array, root: Array) -> Array:
        """Each row's score, J' gradient, in the directions of `root`."""
        return self.jacobian.dot(root) * gradients[:, None]

    def factors(self, projected: Array) -> Array:
        """`projected`, times the square root of each row's curvature."""
        return projected * np.sqrt(np.maximum(self.curvature, 0.0))[:, None, None]

    def quadratic_form(self, inverse: Root) -> Array:
        """Q for each row."""
        return self.jacobian.quad(inverse)

    def apply(self, form: Array, gradients: Array) -> Array:
        return form * gradients

    def inner(self, gradients: Array, steps: Array) -> Array:
        return gradients * steps

    def leverage(self, form: Array) -> Array:
        return times(self.block.weight, self.curvature * form)

    def singletons(self, form: Array) -> tuple[Array, Array]:
        """The rows on which some direction of θ rests entirely, and for each a gradient whose score points that way."""
        rows = np.flatnonzero(np.abs(1 - self.leverage(form)) < LEVERAGE_ONE)
        return rows, np.ones(len(rows))

    def corrected(self, gradients: Array, form: Array, power: float) -> Array:
        """(1 − leverage)^power × gradient; 0 for a row that is a singleton."""
        left = np.abs(1 - self.leverage(form))
        left[left < LEVERAGE_ONE] = np.inf
        return gradients / (left if power == -1 else left**-power)


@dataclass(frozen=True)
class VectorLocal(Local):
    """η has K columns. θ holds the first column's coefficients, then the next's; `jacobian` is the design."""

    @property
    def outputs(self) -> int:
        return self.eta.shape[1]

    def total_gradient(self) -> Array:
        return super().total_gradient().T.ravel()

    def total_curvature(self) -> Array:
        return self._kronecker(times(self.block.mass, self.curvature))

    def _kronecker(self, middles: Array) -> Array:
        design = self.jacobian.dense() if self.jacobian.shape[1] <= MOST_DENSE_COLUMNS else None
        width = self.jacobian.shape[1]
        total = np.empty((self.outputs, width, self.outputs, width))
        columns = None if design is None else np.ascontiguousarray(design.T)
        for one, other in combinations_with_replacement(range(self.outputs), 2):
            weights = middles[:, one, other]
            gram = self.jacobian.gram(weights) if columns is None else (columns * weights) @ columns.T
            total[one, :, other] = total[other, :, one] = gram
        return total.reshape(self.outputs * width, -1)

    def sizes(self) -> tuple[float, float, float]:
        curvature = np.abs(times(self.block.mass, np.einsum("nkk->nk", self.curvature)))
        return (
            (times(self.block.mass, self.gradient) * self.gradient).sum(),
            curvature.sum(),
            (curvature * np.square(self.eta)).sum(),
        )

    def outer(self, gradients: Array) -> Array:
        return self._kronecker(times(self.block.count, (gradients.T[:, None] * gradients.T).transpose(2, 0, 1)))

    def projected(self, directions: Array) -> Array:
        by_column = directions.reshape(self.outputs, self.jacobian.shape[1], -1).transpose(1, 0, 2)
        return self.jacobian.dot(by_column.reshape(len(by_column), -1)).reshape(len(self.eta), self.outputs, -1)

    def scores(self, gradients: Array, root: Array) -> Array:
        return (gradients[:, :, None] * self.jacobian.dense()[:, None, :]).reshape(len(gradients), -1) @ root

    def factors(self, projected: Array) -> Array:
        return psd_root(self.curvature).mT @ projected

    def quadratic_form(self, inverse: Root) -> Array:
        width = self.jacobian.shape[1]
        blocks = inverse.matrix.reshape(self.outputs, width, self.outputs, width)
        columns = np.ascontiguousarray(self.jacobian.dense().T)
        form = np.empty((self.outputs, self.outputs, len(self.eta)))
        for one, other in combinations_with_replacement(range(self.outputs), 2):
            form[one, other] = form[other, one] = np.einsum("pn,pn->n", blocks[one, :, other] @ columns, columns)
        return form.transpose(2, 0, 1)

    def apply(self, form: Array, gradients: Array) -> Array:
        return np.einsum("nkl,nl->nk", form, gradients)

    def inner(self, gradients: Array, steps: Array) -> Array:
        return np.einsum("nk,nk->n", gradients, steps)

    def leverage(self, form: Array) -> Array:
        return times(self.block.weight, np.einsum("nkl,nkl->n", self.curvature, form))

    def _whitened(self, form: Array, rows: Array) -> tuple[Array, Array, Array]:
        """For some rows: L with LL' = Q, aWL, and the symmetric leverage matrix L'aWL."""
        root = psd_root(form[rows])
        curved = times(self.block.weight, self.curvature)[rows] @ root
        return root, curved, root.mT @ curved

    def singletons(self, form: Array) -> tuple[Array, Array]:
        rows = np.flatnonzero(self.leverage(form) > 1 - LEVERAGE_ONE)
        _, curved, leverages = self._whitened(form, rows)
        values, vectors = np.linalg.eigh(leverages)
        found, which = np.nonzero(np.abs(1 - values) < LEVERAGE_ONE)
        return rows[found], (curved @ vectors)[found, :, which]

    def corrected(self, gradients: Array, form: Array, power: float) -> Array:
        leverage, result, term = np.abs(self.leverage(form)), gradients.copy(order="K"), gradients
        for order in range(1, 4):  # a binomial series, for small leverages
            leveraged = times(self.block.weight, self.apply(self.curvature, self.apply(form, term)))
            term = leveraged * (order - 1 - power) / order
            result += term
        rows = np.flatnonzero(leverage > SERIES_LEVERAGE)
        root, curved, leverages = self._whitened(form, rows)
        result[rows] = gradients[rows] + self.apply(curved @ power_excess(leverages, power) @ root.mT, gradients[rows])
        return result


@dataclass(frozen=True)
class ClassLocal(VectorLocal):
    """η holds contrasts with a first class, which counts towards the scales as the others do."""

    def sizes(self) -> tuple[float, float, float]:
        gradient, curvature, squared_eta = super().sizes()
        gradient += self.block.total(np.square(self.gradient.sum(axis=1)))
        return gradient, curvature + abs(self.block.total(np.einsum("nkl->n", self.curvature))), squared_eta
