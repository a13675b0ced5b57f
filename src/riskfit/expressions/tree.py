"""The syntax tree of an expression. Two trees are equal when they mean the same, however they were spelt."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Number:
    value: float
    spelling: str = field(default="", compare=False)


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Operation:
    """One of + - * / // % ** < <= > >= == != and or, with two operands; or one of - not, with one."""

    operator: str
    operands: tuple[Node, ...]
    spelling: str = field(default="", compare=False)


@dataclass(frozen=True)
class Call:
    """A function under its one listed name. Options, and the function "list", occur only in formulas' terms."""

    function: str
    operands: tuple[Node, ...]
    options: tuple[tuple[str, Node], ...] = ()
    spelling: str = field(default="", compare=False)


Node = Number | Text | Name | Operation | Call

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# How tightly each operator binds. `&` and `|` bind as `and` and `or` do, so comparisons need no brackets.
BINARY = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "**": 8}
UNARY = {"not": 3, "-": 7}
PLAIN_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"


def children(tree: Node) -> tuple[Node, ...]:
    if isinstance(tree, Call):
        return (*tree.operands, *(value for _, value in tree.options))
    return tree.operands if isinstance(tree, Operation) else ()


def walk(tree: Node) -> Iterator[Node]:
    """Every node, from left to right, each before its children."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(reversed(children(node)))


def names(tree: Node) -> tuple[str, ...]:
    """The variables, in the order in which they first appear."""
    return tuple(dict.fromkeys(node.name for node in walk(tree) if isinstance(node, Name)))


def rewrite(tree: Node, change: Callable[[Node], Node]) -> Node:
    """Apply `change` to each node, after its operands."""
    if isinstance(tree, Operation | Call):
        tree = replace(tree, operands=tuple([rewrite(operand, change) for operand in tree.operands]))
    return change(tree)


def quote(name: str) -> str:
    """A name between backticks, which means that name whatever it holds."""
    return "`" + name.replace("`", "``") + "`"


def render(tree: Node, *, exact: bool = False) -> str:
    """The text of a tree, spaced as Python would. With `exact`, it parses back to the same tree in any context."""
    if isinstance(tree, Number):
        return tree.spelling if tree.spelling and not exact else repr(tree.value)
    if isinstance(tree, Text):
        return "'" + tree.value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    if isinstance(tree, Name):
        return tree.name if not exact and re.fullmatch(PLAIN_NAME, tree.name) else quote(tree.name)
    if isinstance(tree, Operation):
        return _render_operation(tree, exact)
    arguments = [render(operand, exact=exact) for operand in tree.operands]
    arguments += [f"{option}={render(value, exact=exact)}" for option, value in tree.options]
    inside = ", ".join(arguments)
    return f"[{inside}]" if tree.function == "list" else f"{tree.spelling or tree.function}({inside})"


def _render_operation(tree: Operation, exact: bool) -> str:
    def operand(node: Node, least: int) -> str:
        text = render(node, exact=exact)
        return f"({text})" if _binding(node) < least else text

    spelling = tree.spelling or tree.operator
    binding = _binding(tree)
    if len(tree.operands) == 1:
        space = " " if spelling.isalpha() else ""
        return spelling + space + operand(tree.operands[0], binding)
    left, right = tree.operands
    if tree.operator == "**":
        return f"{operand(left, binding + 1)} {spelling} {operand(right, binding)}"
    left_binding = binding + 1 if tree.operator in COMPARISONS else binding  # comparisons do not chain
    return f"{operand(left, left_binding)} {spelling} {operand(right, binding + 1)}"


def _binding(tree: Node) -> int:
    if isinstance(tree, Operation):
        bindings = UNARY if len(tree.operands) == 1 else BINARY
        return bindings[tree.operator]
    if isinstance(tree, Number) and tree.value < 0:
        return UNARY["-"]
    return max(BINARY.values()) + 1
