"""Which trees are allowed, and their values in float64. Truth is 1 and falsehood 0."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskfit.errors import RiskfitError, unknown
from riskfit.expressions.parsing import excerpt
from riskfit.expressions.tree import COMPARISONS, Call, Name, Node, Number, Operation, Text, render, walk

Values = NDArray[np.float64]
TextComparison = Callable[[str, str, str], Any]  # (a variable's name, operator, text) -> true or false for each row


class Function(NamedTuple):
    compute: Callable[..., Any]
    least: int = 1  # how many arguments it takes
    most: int = 1


MOST_ARGUMENTS = 50  # of maximum and minimum: far above a typed formula's needs, and a bound on the work

_UNARY_UFUNCS = (
    *("log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square", "abs", "sign", "floor", "ceil"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arctanh"),
)
FUNCTIONS: dict[str, Function] = {
    **{name: Function(getattr(np, name)) for name in _UNARY_UFUNCS},
    "log": Function(np.log),
    "round": Function(np.rint),
    "sigmoid": Function(lambda x: np.exp(-np.logaddexp(0.0, -x))),
    "logit": Function(lambda p: np.log(p) - np.log1p(-p)),
    "softplus": Function(lambda x: np.logaddexp(0.0, x)),
    "logcosh": Function(lambda x: np.abs(x) + np.log1p(np.expm1(-2 * np.abs(x)) / 2)),
    "power": Function(np.power, 2, 2),
    "maximum": Function(lambda *values: reduce(np.maximum, values), 2, MOST_ARGUMENTS),
    "minimum": Function(lambda *values: reduce(np.minimum, values), 2, MOST_ARGUMENTS),
    "clip": Function(np.clip, 3, 3),
    "where": Function(lambda test, yes, no: np.where(test != 0, yes, no), 3, 3),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal},
    **{"**": lambda base, power: base**power, "and": np.logical_and, "or": np.logical_or},
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def check(tree: Node, *, learnt: Collection[str] = ()) -> Node:
    """Refuse what `evaluate` cannot compute, but for one-argument functions that the caller will replace."""
    _constant(tree, learnt)
    return tree


def _constant(tree: Node, learnt: Collection[str]) -> float | None:
    """Check a tree, and give its value if it has no variables."""
    if isinstance(tree, Text):
        raise RiskfitError(
            f"The text {excerpt(tree.value)} can only be compared with a column. Quote a name with `backticks`."
        )
    if isinstance(tree, Number):
        return tree.value
    if isinstance(tree, Name) or _text_comparison(tree):
        return None
    if isinstance(tree, Call):
        _check_call(tree, learnt)
    operands = [_constant(operand, learnt) for operand in tree.operands]
    if None in operands or (isinstance(tree, Call) and tree.function in learnt):
        return None
    with np.errstate(all="ignore"):
        value = float(_apply(tree, [np.float64(operand) for operand in operands]))
    if not np.isfinite(value):
        raise RiskfitError(f"{excerpt(render(tree))} is not a finite number.")
    return value


def _check_call(call: Call, learnt: Collection[str]) -> None:
    if call.function == "list":
        raise RiskfitError(f"A list such as {excerpt(render(call))} cannot be used as a number.")
    if call.function not in FUNCTIONS and call.function not in learnt:
        raise unknown("function", call.spelling or call.function, [*FUNCTIONS, *learnt])
    _, least, most = FUNCTIONS.get(call.function, (None, 1, 1))
    if call.options or not least <= len(call.operands) <= most:
        if most == 1:
            wanted = "one argument"
        elif least == most:
            wanted = f"{least} arguments"
        else:
            wanted = f"{least} to {most} arguments"
        raise RiskfitError(f"In {excerpt(render(call))}, {call.function} takes {wanted} and no options.")


def _text_comparison(tree: Node) -> tuple[str, str, str] | None:
    if isinstance(tree, Operation) and tree.operator in COMPARISONS:
        left, right = tree.operands
        if isinstance(left, Name) and isinstance(right, Text):
            return left.name, tree.operator, right.value
        if isinstance(left, Text) and isinstance(right, Name):
            return right.name, _MIRRORED[tree.operator], left.value
    return None


def size_comparisons(tree: Node) -> Iterator[tuple[str, str | float]]:
    """Each name that a tree compares by size with a constant, and that text or number."""
    for node in walk(tree):
        if isinstance(node, Operation) and node.operator in ("<", "<=", ">", ">="):
            for one, other in (node.operands, node.operands[::-1]):
                if isinstance(one, Name) and isinstance(other, Text | Number):
                    yield one.name, other.value


def _apply(tree: Operation | Call, operands: list[Any]) -> Values:
    if isinstance(tree, Call):
        compute = FUNCTIONS[tree.function].compute
    elif len(operands) == 1:
        compute = np.negative if tree.operator == "-" else np.logical_not
    else:
        compute = OPERATORS[tree.operator]
    return np.asarray(compute(*operands), dtype=np.float64)


def evaluate(tree: Node, values: Mapping[str, Any], *, compare_text: TextComparison | None = None) -> Values:
    """The value of a checked tree, broadcast as NumPy does. NaN and infinity are left for the caller to find."""

    def lookup(name: str) -> Any:
        if name not in values:
            raise unknown("name", name, values)
        return values[name]

    def compare(name: str, operator: str, text: str) -> Any:
        return OPERATORS[operator](np.asarray(lookup(name)).astype(str), text)

    def value(node: Node) -> Values:
        if isinstance(node, Name):
            return np.asarray(lookup(node.name), dtype=np.float64)
        if isinstance(node, Number | Text):
            return np.asarray(node.value, dtype=np.float64)
        if comparison := _text_comparison(node):
            return np.asarray((compare_text or compare)(*comparison), dtype=np.float64)
        return _apply(node, [value(operand) for operand in node.operands])

    with np.errstate(all="ignore"):
        return value(tree)
