"""A loss that the user writes as an expression in y and eta."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit import expressions
from riskfit.errors import RiskfitError, unknown
from riskfit.expressions import Call, Node, Operation
from riskfit.expressions.derivatives import differentiate, stabilised
from riskfit.expressions.tree import COMPARISONS
from riskfit.linalg import Array
from riskfit.losses.base import OFFSETS, ROUNDED_CURVATURE, Loss
from riskfit.losses.kinked import Kink, Kinked
from riskfit.losses.outcomes import Classes

# An outcome this many times the median one shows nothing of a loss's shape, which its rounding would hide.
OUTLYING = 1e3
EXAMINED_OUTCOMES = 7
_PIECEWISE = {"abs", "maximum", "minimum", "where", "clip", "sign", "floor", "ceil", "round", "//", "%", *COMPARISONS}
NEAR = 30  # in sizes of the outcome: convexity is judged within this, since far out the curvature is mostly rounding
STRAIGHT = 1e-7  # two lines that match the loss to this share are the loss
ON_OUTCOME = 1e-13  # a kink this near the outcome, as a share of the distance that it was found from, is on it
BISECTIONS = 60  # more than a double has binary digits
# A jump is sought across a gap just wider than rounding, and then across a far wider one.
RELATIVE_GAP = 1e-11
ABSOLUTE_GAP = 1e-18
WIDER = 1e4
# A smaller jump is put down to rounding.
RELATIVE_JUMP = 1e-7
ABSOLUTE_JUMP = 1e-12


@dataclass(frozen=True)
class Written(Loss):
    expression: str = ""
    is_convex: bool = True

    name = "expression"
    title = "loss"

    @cached_property
    def tree(self) -> Node:
        tree = expressions.parse(self.expression)
        for name in expressions.names(tree):
            if name not in ("y", "eta"):
                raise RiskfitError(f"{unknown('name', name, ['y', 'eta'])} A loss is written in y and eta.")
        if "eta" not in expressions.names(tree):
            raise RiskfitError(f"The loss {self.expression!r} does not depend on eta, the model's prediction.")
        return expressions.rewrite(tree, stabilised)

    @property
    def convex(self) -> bool:
        return self.is_convex

    def value(self, y: Array, eta: Array) -> Array:
        return expressions.evaluate(self.tree, {"y": y, "eta": eta})

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        value, first, second = differentiate(self.tree, {"y": y, "eta": eta}, ["eta"])
        return value, first[0], second[0, 0]

    def describe(self) -> str:
        return self.expression

    def for_outcomes(self, classes: Classes, sample: Callable[[], Array]) -> Loss:
        if not self.smooth:
            return self
        distinct = np.unique(sample())
        distinct = distinct[np.abs(distinct) <= OUTLYING * np.quantile(np.abs(distinct), 0.5, method="higher")]
        return self.examined(distinct[np.unique(np.linspace(0, len(distinct) - 1, EXAMINED_OUTCOMES).astype(int))])

    def examined(self, outcomes: Array) -> Loss:
        """This loss as the solvers should see it, from its shape at some of the outcomes."""
        y = np.repeat(outcomes, 2 * len(OFFSETS))
        eta = np.sort(np.hstack([outcomes[:, None] + OFFSETS, np.tile(OFFSETS, (len(outcomes), 1))])).ravel()
        value, _, curvature = self.expand(y, eta)
        if not self._has_kink(y, eta):
            usable = np.isfinite(value) & (np.abs(eta - y) < NEAR * (1 + np.abs(y)))
            rounding = ROUNDED_CURVATURE * np.nanmax(np.abs(curvature[usable]), initial=0)
            return Written(self.expression, not (curvature[usable] < -rounding).any())
        straight = WrittenKinked(self.expression)
        at, low, high = straight.kink(y)
        lines = Kinked.value(straight, y, eta) + self.value(y, at)
        is_lowest = (low <= 0).all() and (high >= 0).all()
        if is_lowest and np.allclose(lines, value, rtol=STRAIGHT, atol=STRAIGHT * np.abs(y).max()):
            return straight
        raise RiskfitError(
            f"The loss {self.expression!r} has a kink or a jump, and is not two straight lines that meet at their "
            "lowest point, so no standard error would be right. Round off the kink, as sqrt(r**2 + 0.01) does abs(r)."
        )

    def _has_kink(self, y: Array, eta: Array) -> bool:
        """Bisect wherever a branch changes between neighbouring points, and look for a jump across it."""
        for node in expressions.walk(self.tree):
            for switch in _switches(node):

                def side(y: Array, eta: Array, switch: Node = switch) -> Array:
                    return np.broadcast_to(expressions.evaluate(switch, {"y": y, "eta": eta}), y.shape)

                sides = side(y, eta)
                at = np.flatnonzero((np.abs(np.diff(sides)) > 0) & (y[1:] == y[:-1]))
                left, right = eta[at], eta[at + 1]
                for _ in range(BISECTIONS):
                    middle = (left + right) / 2
                    same = side(y[at], middle) == sides[at]
                    left, right = np.where(same, middle, left), np.where(same, right, middle)
                if self._jumps(y[at], left, RELATIVE_GAP * (np.abs(left) + np.abs(y[at])) + ABSOLUTE_GAP):
                    return True
        return False

    def _jumps(self, y: Array, eta: Array, gap: Array) -> bool:
        """A smooth function's change shrinks with the gap; a jump's does not."""

        def changes(by: Array) -> list[Array]:
            return list(map(np.subtract, self.expand(y, eta + by), self.expand(y, eta - by)))

        near, far = changes(gap), changes(WIDER * gap)
        sizes = self.expand(y, eta + gap)
        for order in (0, 1):  # the value, and the gradient
            most = 0.5 * np.abs(far[order]) + RELATIVE_JUMP * np.abs(sizes[order]) + ABSOLUTE_JUMP
            if (np.abs(near[order]) > most).any():
                return True
        return False


def _switches(node: Node) -> list[Node]:
    """Expressions whose values change where this node changes branch."""
    if not isinstance(node, Call | Operation):
        return []
    name = node.function if isinstance(node, Call) else node.operator
    operands = node.operands
    if name == "abs":
        return [Operation(">", (operands[0], expressions.Number(0.0)))]
    if name in ("maximum", "minimum", "clip"):
        return [Operation(">", (one, other)) for at, one in enumerate(operands[:6]) for other in operands[at + 1 : 6]]
    if name == "sqrt":
        return [Operation(">", (expressions.Name("y"), expressions.Name("eta")))]
    if name == "%":
        return [Operation("//", operands)]
    return [node] if name in _PIECEWISE and name != "where" else []


@dataclass(frozen=True)
class WrittenKinked(Kinked, Written):
    name = "kinked_expression"

    def value(self, y: Array, eta: Array) -> Array:
        return Written.value(self, y, eta)

    def kink(self, y: Array) -> Kink:
        reach = 16 * (np.abs(y) + 1)
        left, falling, _ = Written.expand(self, y, -reach)
        right, rising, _ = Written.expand(self, y, reach)
        at = (left - right + reach * (falling + rising)) / (rising - falling)
        return Kink(np.where(np.abs(at - y) <= ON_OUTCOME * reach, y, np.nan_to_num(at)), -rising, -falling)
