"""The least and greatest value of an expression over an ellipsoid of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from riskfit import expressions
from riskfit.expressions import Call, Node, Number, Operation
from riskfit.expressions.derivatives import differentiate
from riskfit.linalg import Array

STARTS = 500  # points that are looked at before the best one is polished
HALVINGS = 80  # of a bisection, more than a double has bits
TOUCHES = 1e-10  # an operand that comes within this share of its range of 0 reaches it
_GUARDED = {"/": 1, "**": 0, **dict.fromkeys(["log", "log2", "log10", "sqrt", "logit", "power"], 0)}  # which operand
# The polish stops near rounding, or after enough steps from so good a start.
POLISH_TOLERANCE = 1e-13
MOST_POLISH_STEPS = 50


@dataclass(frozen=True)
class Ellipsoid:
    """The points centre + axes @ u, for |u| ≤ 1."""

    names: Sequence[str]
    centre: Array
    axes: Array

    def range_of(self, tree: Node) -> tuple[float, float]:
        """An end is infinite where the ellipsoid holds a pole, as it does for a ratio whose denominator may be 0."""
        values = [self._value(tree, self._lowest(tree, sign)) for sign in (1.0, -1.0)]
        for operand in _guarded(tree):
            values += self._at_zero(tree, operand)
        return float(np.nanmin(values)), float(np.nanmax(values))

    def _inputs(self, points: Array) -> dict[str, Array]:
        return dict(zip(self.names, (self.centre + points @ self.axes.T).T, strict=True))

    def _value(self, tree: Node, point: Array) -> float:
        return float(expressions.evaluate(tree, self._inputs(point)))

    def _gradient(self, tree: Node, point: Array) -> Array:
        return self.axes.T @ differentiate(tree, self._inputs(point), self.names, second=False)[1][:, 0]

    def _lowest(self, tree: Node, sign: float) -> Array:
        """The u at which sign × the expression is least."""
        from scipy.optimize import minimize

        rng, size = np.random.default_rng(0), self.axes.shape[1]
        steepest = -sign * self._gradient(tree, np.zeros(size))
        points = np.vstack([steepest, rng.normal(size=(STARTS, size))])
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        points = np.vstack([np.zeros(size), points, points * rng.uniform(size=(len(points), 1))])
        values = sign * np.broadcast_to(expressions.evaluate(tree, self._inputs(points)), len(points))
        start = points[np.nanargmin(values)]
        scale = sign * (values[0] - np.nanmin(values) or 1.0)
        polished = minimize(
            lambda u: self._value(tree, u) / scale,
            start,
            jac=lambda u: self._gradient(tree, u) / scale,
            method="SLSQP",
            constraints={"type": "ineq", "fun": lambda u: 1 - u @ u, "jac": lambda u: -2 * u},
            options={"ftol": POLISH_TOLERANCE, "maxiter": MOST_POLISH_STEPS},
        ).x
        polished /= max(np.linalg.norm(polished), 1.0)
        return polished if sign * self._value(tree, polished) < np.nanmin(values) else start

    def _at_zero(self, tree: Node, operand: Node) -> list[float]:
        """The expression's limits where one of its operands reaches 0, if it does."""
        inside = np.zeros(self.axes.shape[1])
        centre = self._value(operand, inside)
        side = 1.0 if centre >= 0 else -1.0
        beyond = self._lowest(operand, side)
        nearest = side * self._value(operand, beyond)
        if nearest > TOUCHES * abs(centre):
            return []
        crosses = nearest < 0
        for _ in range(HALVINGS if crosses else 0):
            middle = (inside + beyond) / 2
            if side * self._value(operand, middle) > 0:
                inside = middle
            else:
                beyond = middle

        def limit(zero: float) -> float:
            return self._value(
                expressions.rewrite(tree, lambda node: Number(zero) if node == operand else node), beyond
            )

        return [limit(0.0), limit(-0.0)] if crosses else [limit(side * 0.0)]


def _guarded(tree: Node) -> Iterator[Node]:
    """The operands at whose 0 the expression has a pole, or its domain ends."""
    for node in expressions.walk(tree):
        if isinstance(node, Operation | Call):
            name = node.operator if isinstance(node, Operation) else node.function
            if name in _GUARDED and expressions.names(node.operands[_GUARDED[name]]):
                yield node.operands[_GUARDED[name]]
