"""Functions such as scale(x), whose constants are learnt from the training rows."""

from __future__ import annotations

import numpy as np

from riskfit import expressions
from riskfit.data.summing import Span
from riskfit.expressions import Call, Node, Number, Operation
from riskfit.terms.design import Training, is_constant

LEARNT = ("scale", "center", "mean", "sd")


def learn_scalars(tree: Node, rows: Training) -> Node:
    """Replace means and standard deviations by their values in training."""

    def freeze(node: Node) -> Node:
        if not isinstance(node, Call) or node.function not in LEARNT:
            return node
        summer = rows.summer(node.operands[0])
        span, n, total = summer(lambda x, counts: (Span.of(x), counts.sum(), counts @ x))
        deviation = float(np.sqrt(summer(lambda x, counts: counts @ np.square(x - total / n)) / max(n - 1, 1)))
        mean, sd = Number(float(total / n)), Number(deviation or 1.0)
        centred = Operation("-", (node.operands[0], mean))
        if is_constant(span.low, span.high):  # centring would leave nothing but the rounding
            sd, centred = Number(1.0), Operation("*", (node.operands[0], Number(0.0)))
        frozen: dict[str, Node] = {"mean": mean, "sd": sd, "center": centred, "scale": Operation("/", (centred, sd))}
        return frozen[node.function]

    return expressions.rewrite(tree, freeze)


def is_learnt(tree: Node) -> bool:
    return any(isinstance(node, Call) and node.function in LEARNT for node in expressions.walk(tree))
