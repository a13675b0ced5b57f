"""The objective, Σ mass × loss + Σ l1 |θ| + Σ l2 θ² / 2, and what one pass over the data tells of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.summing import Span
from riskfit.linalg import Array
from riskfit.solvers.classes import own_coefficients, tiled
from riskfit.solvers.hessians import DenseHessian, Hessian, SubspaceHessian
from riskfit.solvers.model import Model

# Values of `hessian_cost`. Forming a Hessian saves steps, and reusing one saves work in each step.
CHEAP_HESSIAN = 2  # up to this, it is formed at every step
COSTLY_HESSIAN = 20  # from this on, it is put off for as long as possible


class Ask(NamedTuple):
    theta: Array
    hessian: bool = False
    probe: Array | None = None  # a step, whose largest effect on η is wanted


class Sums(NamedTuple):
    loss: float  # without the penalty, as are the gradient and the Hessian
    gradient: Array
    curvature: Any  # the Gauss-Newton part of the Hessian, if asked for
    second_order: Any  # the rest, if there is any
    squared_gradient: float
    absolute_curvature: float
    squared_eta: float
    reach: Span | None = None

    @property
    def dispersion(self) -> float:
        """What turns a change in the loss into a change in log-likelihood, whatever the outcome's units."""
        return self.squared_gradient / self.absolute_curvature if self.absolute_curvature > 0 else 0.0

    @property
    def hessian(self) -> Any:
        return self.curvature if self.second_order is None else self.curvature + self.second_order


@dataclass(frozen=True)
class Objective:
    model: Model
    data: Dataset
    n: float  # the summed mass
    size: int  # of θ
    l1: Array | None = None
    l2: Array | None = None
    l2_cross: Array | None = None  # what the quadratic penalty has off its diagonal `l2`, among one output's columns
    null_space: Array | None = None  # directions that no row sees. They are added to the Hessian to keep it invertible
    subspace: Array | None = None  # if given, θ moves along these directions alone
    expansion: tuple[Array, Sums] | None = None  # of a quadratic objective about some θ, which saves every other pass
    hessian_cost: float = 1.0  # of a pass with the Hessian, in passes without
    bounded: bool = False  # a minimum is known to exist

    def measure(self, block: Block, ask: Ask) -> Sums:
        local = self.model.local(block, ask.theta)
        curvature = second_order = reach = None
        if ask.hessian and self.model.quadratic:
            curvature = 2 * block.X.gram(block.mass)
        elif ask.hessian:
            curvature, second_order = local.total_curvature(), self.model.second_order(local, ask.theta)
        if ask.probe is not None:
            reach = Span.of(np.abs(local.projected(ask.probe[:, None])))
        squared_gradient, absolute_curvature, squared_eta = local.sizes()
        if not self.model.loss.link.has_units:  # a link rounds as if η were at least 1
            squared_eta += absolute_curvature
        loss = block.total(local.value)
        gradient = local.total_gradient()
        return Sums(loss, gradient, curvature, second_order, squared_gradient, absolute_curvature, squared_eta, reach)

    def sums(self, ask: Ask) -> Sums:
        if self.expansion is None or ask.probe is not None:
            return self.data.sum(lambda block: self.measure(block, ask))
        origin, known = self.expansion
        gradient = known.gradient + known.curvature @ (ask.theta - origin)
        loss = max(known.loss + (known.gradient + gradient) @ (ask.theta - origin) / 2, 0.0)
        squared_eta = max(known.squared_eta, known.loss)
        return known._replace(loss=loss, gradient=gradient, squared_gradient=4 * loss, squared_eta=squared_eta)

    @property
    def has_minimum(self) -> bool:
        return self.bounded or (self.model.linear and self.model.loss.coercive)

    def expanded(self, theta: Array) -> Objective:
        return self if self.expansion else replace(self, expansion=(theta, self.sums(Ask(theta, hessian=True))))

    @property
    def outputs(self) -> int:
        """How many coefficients each column has."""
        return self.model.outputs

    @property
    def symmetric(self) -> bool:
        """Whether θ holds contrasts of classes, and the penalty is on the classes' own coefficients."""
        return self.model.loss.is_symmetric

    @property
    def coupling(self) -> Array | None:
        """How the ridge penalty joins the outputs, if it does."""
        outputs = self.model.outputs
        return np.eye(outputs) - 1 / (outputs + 1) if self.symmetric else None

    def _across_columns(self, theta: Array) -> Array:
        """The quadratic penalty's matrix times θ, one output at a time."""
        product = self.l2 * theta
        if self.l2_cross is not None:
            product += (theta.reshape(-1, len(self.l2_cross)) @ self.l2_cross).ravel()
        return product

    def ridge_gradient(self, theta: Array) -> Array:
        """The gradient of the quadratic penalty."""
        if self.l2 is None:
            return np.zeros(len(theta))
        if self.coupling is not None:
            theta = (self.coupling @ theta.reshape(len(self.coupling), -1)).ravel()
        return self._across_columns(theta)

    def penalty(self, theta: Array) -> float:
        l1, l2 = self.l1, self.l2
        if self.l2_cross is not None:
            return float((0.0 if l1 is None else l1 @ np.abs(theta)) + theta @ self.ridge_gradient(theta) / 2)
        if self.symmetric:
            theta = own_coefficients(theta, self.outputs, l1, l2)
            l1, l2 = (None if part is None else tiled(part, self.outputs) for part in (l1, l2))
        lasso = 0.0 if l1 is None else l1 @ np.abs(theta)
        ridge = 0.0 if l2 is None else theta @ (l2 * theta) / 2
        return float(lasso + ridge)

    def value(self, sums: Sums, theta: Array) -> float:
        return sums.loss + self.penalty(theta)

    def gradient(self, sums: Sums, theta: Array) -> Array:
        """Of the smooth part."""
        return sums.gradient if self.l2 is None else sums.gradient + self.ridge_gradient(theta)

    def penalised(self, hessian: Array) -> Array:
        if self.l2 is not None and self.coupling is not None:
            hessian = hessian + np.kron(self.coupling, np.diag(self.l2[: len(self.l2) // len(self.coupling)]))
        elif self.l2 is not None:
            hessian = hessian.copy()
            np.einsum("ii->i", hessian)[:] += self.l2
        if self.l2_cross is not None:
            hessian = hessian + np.kron(np.eye(self.outputs) if self.coupling is None else self.coupling, self.l2_cross)
        return hessian if self.null_space is None else hessian + self.null_space @ self.null_space.T

    def factorise(self, hessian: Array) -> Hessian | None:
        """With the penalty's added. None if the sum is not positive definite."""
        if self.subspace is None:
            return DenseHessian.of(self.penalised(hessian))
        return SubspaceHessian.of(self.penalised(hessian), self.subspace)

    def places(self, columns: Array) -> Array:
        """Where some columns' coefficients are in θ."""
        return (np.arange(self.outputs)[:, None] * (self.size // self.outputs) + columns).ravel()

    def columns(self, chosen: Array) -> Array:
        """The columns that have any of the chosen coefficients."""
        return np.flatnonzero(chosen.reshape(self.outputs, -1).any(axis=0))

    def restricted(self, columns: Array) -> Objective:
        """With the other columns' coefficients held at 0."""
        places = self.places(columns)
        if len(places) == self.size:
            return self
        expansion = None
        if self.expansion is not None:
            zero = np.zeros(self.size)
            zero[places] = self.expansion[0][places]
            known = self.sums(Ask(zero))
            curvature = known.curvature.take(places, axis=0).take(places, axis=1)
            expansion = zero[places], known._replace(gradient=known.gradient[places], curvature=curvature)
        l1, l2, null_space = (None if part is None else part[places] for part in (self.l1, self.l2, self.null_space))
        cross = None if self.l2_cross is None else self.l2_cross[np.ix_(columns, columns)]
        data = self.data.map(lambda block: replace(block, X=block.X.columns(columns)))
        return replace(
            self, data=data, size=len(places), l1=l1, l2=l2, l2_cross=cross, null_space=null_space, expansion=expansion
        )
