"""Exact first and second derivatives of an expression, carried forward beside its value.

Zero times infinity is taken as zero, so that a curve with a limit at a dose of 0 has derivatives there too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from riskfit.expressions.evaluation import FUNCTIONS, evaluate
from riskfit.expressions.tree import Call, Name, Node, Number, Operation, names


class Jet(NamedTuple):
    """A value for each row, with derivatives in the leading axes. A derivative that is 0 throughout may be None."""

    value: Any
    first: Any = None
    second: Any = None


# From the argument and the value, the first and second derivatives.
_RULES: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "log": lambda x, f: (1 / x, -1 / x**2),
    "log2": lambda x, f: (1 / x / np.log(2), -1 / x**2 / np.log(2)),
    "log10": lambda x, f: (1 / x / np.log(10), -1 / x**2 / np.log(10)),
    "log1p": lambda x, f: (1 / (1 + x), -1 / (1 + x) ** 2),
    "exp": lambda x, f: (f, f),
    "expm1": lambda x, f: (f + 1, f + 1),
    "sqrt": lambda x, f: (0.5 / f, -0.25 / (f * x)),
    "cbrt": lambda x, f: (1 / (3 * f**2), -2 / (9 * f**2 * x)),
    "square": lambda x, f: (2 * x, 2.0),
    "abs": lambda x, f: (np.where(x < 0, -1.0, 1.0), None),
    "sin": lambda x, f: (np.cos(x), -f),
    "cos": lambda x, f: (-np.sin(x), -f),
    "tan": lambda x, f: (1 + f**2, 2 * f * (1 + f**2)),
    "arcsin": lambda x, f: ((1 - x**2) ** -0.5, x * (1 - x**2) ** -1.5),
    "arccos": lambda x, f: (-((1 - x**2) ** -0.5), -x * (1 - x**2) ** -1.5),
    "arctan": lambda x, f: (1 / (1 + x**2), -2 * x / (1 + x**2) ** 2),
    "sinh": lambda x, f: (np.cosh(x), f),
    "cosh": lambda x, f: (np.sinh(x), f),
    "logcosh": lambda x, f: (np.tanh(x), np.exp(-2 * f)),
    "tanh": lambda x, f: (1 - f**2, -2 * f * (1 - f**2)),
    "arcsinh": lambda x, f: ((1 + x**2) ** -0.5, -x * (1 + x**2) ** -1.5),
    "arctanh": lambda x, f: (1 / (1 - x**2), 2 * x / (1 - x**2) ** 2),
    "sigmoid": lambda x, f: (f * expit(-x), f * expit(-x) * (1 - 2 * f)),
    "logit": lambda x, f: (1 / (x * (1 - x)), (2 * x - 1) / (x * (1 - x)) ** 2),
    "softplus": lambda x, f: (expit(x), expit(x) * expit(-x)),
}


def _times(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return None
    product = left * right
    if np.isnan(np.sum(product)):
        product = np.where((left == 0) | (right == 0), 0.0, product)
    return product


def _plus(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return reduce(np.add, present) if present else None


class _Algebra:
    """Arithmetic on jets, of the first order or the second."""

    def __init__(self, second_order: bool) -> None:
        self.second_order = second_order

    def outer(self, left: Any, right: Any) -> Any:
        if not self.second_order or left is None or right is None:
            return None
        return _times(left[:, None], right[None])

    def chain(self, inner: Jet, value: Any, gradient: Any, curvature: Any) -> Jet:
        """The chain rule, given the outer function's value and its two derivatives."""
        curved = None if curvature is None else _times(curvature, self.outer(inner.first, inner.first))
        return Jet(value, _times(gradient, inner.first), _plus(_times(gradient, inner.second), curved))

    def call(self, function: str, inner: Jet) -> Jet:
        value = FUNCTIONS[function].compute(inner.value)
        if function not in _RULES:  # a step function, such as floor
            return Jet(value)
        return self.chain(inner, value, *_RULES[function](inner.value, value))

    def negative(self, inner: Jet) -> Jet:
        return Jet(*(None if part is None else -part for part in inner))

    def add(self, left: Jet, right: Jet) -> Jet:
        return Jet(*map(_plus, left, right))

    def multiply(self, left: Jet, right: Jet) -> Jet:
        crossed = self.outer(left.first, right.first), self.outer(right.first, left.first)
        first = _plus(_times(left.value, right.first), _times(right.value, left.first))
        second = _plus(_times(left.value, right.second), _times(right.value, left.second), *crossed)
        return Jet(left.value * right.value, first, second)

    def power(self, base: Jet, exponent: Jet) -> Jet:
        x, k = base.value, exponent.value
        if exponent.first is None:
            return self.chain(base, x**k, _times(k, x ** (k - 1)), _times(k * (k - 1), x ** (k - 2)))
        value = x**k
        return self.chain(self.multiply(exponent, self.call("log", base)), value, value, value)

    def divide(self, left: Jet, right: Jet) -> Jet:
        return self.multiply(left, self.power(right, Jet(np.float64(-1))))._replace(value=left.value / right.value)

    def pick(self, test: Any, yes: Jet, no: Jet) -> Jet:
        def either(one: Any, other: Any) -> Any:
            if one is None and other is None:
                return None
            return np.where(test, 0.0 if one is None else one, 0.0 if other is None else other)

        return Jet(*map(either, yes, no))

    def apply(self, name: str, jets: list[Jet]) -> Jet | None:
        """None for what is constant between its jumps, such as a comparison."""
        match name, jets:
            case "-", [only]:
                return self.negative(only)
            case "-", [left, right]:
                return self.add(left, self.negative(right))
            case "+", [left, right]:
                return self.add(left, right)
            case "*", [left, right]:
                return self.multiply(left, right)
            case "/", [left, right]:
                return self.divide(left, right)
            case "%", [left, right]:
                return self.add(left, self.multiply(Jet(-np.floor(left.value / right.value)), right))
            case "**" | "power", [base, exponent]:
                return self.power(base, exponent)
            case "where", [test, yes, no]:
                return self.pick(test.value != 0, yes, no)
            case "maximum", _:
                return reduce(lambda left, right: self.pick(left.value >= right.value, left, right), jets)
            case "minimum", _:
                return reduce(lambda left, right: self.pick(left.value <= right.value, left, right), jets)
            case "clip", [inner, low, high]:
                raised = self.pick(inner.value >= low.value, inner, low)
                return self.pick(raised.value <= high.value, raised, high)
            case _, [only] if name in FUNCTIONS:
                return self.call(name, only)
        return None


def differentiate(tree: Node, values: Mapping[str, Any], by: Sequence[str], *, second: bool = True) -> Jet:
    """The value (rows), gradient (len(by) × rows) and Hessian (len(by) × len(by) × rows) of a checked tree."""
    algebra = _Algebra(second)
    basis = np.eye(len(by))[:, :, None]

    def jet(node: Node) -> Jet:
        if isinstance(node, Name) and node.name in by:
            return Jet(evaluate(node, values), basis[by.index(node.name)])
        if isinstance(node, Operation | Call) and not set(by).isdisjoint(names(node)):
            name = node.operator if isinstance(node, Operation) else node.function
            found = algebra.apply(name, [jet(operand) for operand in node.operands])
            if found is not None:
                return found
        return Jet(evaluate(node, values))

    with np.errstate(all="ignore"):
        value, gradient, hessian = jet(tree)
    value = np.atleast_1d(value)
    return Jet(
        value,
        np.broadcast_to(0.0 if gradient is None else gradient, (len(by), len(value))),
        np.broadcast_to(0.0 if hessian is None else hessian, (len(by), len(by), len(value))),
    )


def stabilised(node: Node) -> Node:
    """For `rewrite`: spell log(cosh(x)) and log(1 + exp(x)) as functions that do not overflow."""
    match node:
        case Call("log", (Call("cosh", inner),)):
            return Call("logcosh", inner)
        case Call("log1p", (Call("exp", inner),)) | Call(
            "log", (Operation("+", (Number(1.0), Call("exp", inner)) | (Call("exp", inner), Number(1.0))),)
        ):
            return Call("softplus", inner)
    return node
