"""Calls with constant arguments, such as `quantile(0.9)` on the command line or `spline(x, df=4)` in a formula."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from riskfit.errors import RiskfitError, choice
from riskfit.expressions.evaluation import check, evaluate
from riskfit.expressions.parsing import excerpt, read
from riskfit.expressions.tree import Call, Name, Node, Number, Text, names, render

Made = TypeVar("Made")


def constant(node: Node) -> Any:
    """A number, a truth value, a text (quoted or bare), None, or a list of them."""
    if isinstance(node, Text):
        return node.value
    if isinstance(node, Name):
        return None if node.name == "None" else node.name
    if isinstance(node, Number) and node.spelling.casefold() in ("true", "false"):
        return bool(node.value)
    if isinstance(node, Call) and node.function == "list":
        return [constant(item) for item in node.operands]
    if names(node):
        raise RiskfitError(f"{excerpt(render(node))} must be a fixed value here.")
    value = float(evaluate(check(node), {}))
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def call_checked(function: Callable[..., Made], label: str, /, *arguments: Any, **options: Any) -> Made:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(function).parameters) or "nothing"
        raise RiskfitError(f"In {excerpt(label)}: {error}. It takes: {accepted}.") from None
    return function(*arguments, **options)


def call_from_text(kind: str, text: str, makers: Mapping[str, Callable[..., Made]]) -> Made:
    tree = read(text)
    if isinstance(tree, Name):
        tree = Call(tree.name, ())
    if not isinstance(tree, Call):
        raise RiskfitError(f"Cannot read the {kind} {excerpt(text)}. Choose from: {', '.join(makers)}.")
    options = {name: constant(value) for name, value in tree.options}
    return call_checked(makers[choice(kind, tree.function, makers)], text, *map(constant, tree.operands), **options)
