"""The maths that users type is data: it is parsed into a small checked tree, and never run as code."""

from collections.abc import Container

from riskfit.expressions.evaluation import FUNCTIONS, check, evaluate, size_comparisons
from riskfit.expressions.parsing import read
from riskfit.expressions.tree import Call, Name, Node, Number, Operation, Text, names, render, rewrite, walk

__all__ = [
    "FUNCTIONS",
    "Call",
    "Name",
    "Node",
    "Number",
    "Operation",
    "Text",
    "evaluate",
    "names",
    "parse",
    "render",
    "rewrite",
    "size_comparisons",
    "walk",
]


def parse(text: str, *, known: Container[str] = ()) -> Node:
    """A tree that `evaluate` can compute. A name in `known` hides the constant of that name, such as `pi`."""
    return check(read(text, known=known))
