"""From text to a syntax tree, by precedence climbing.

Python's own parser does not fit: columns may be called `class` or `Sepal.Length`, and `^` is a power.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container
from typing import NamedTuple

from riskfit.errors import RiskfitError
from riskfit.expressions.tree import (
    BINARY,
    COMPARISONS,
    PLAIN_NAME,
    UNARY,
    Call,
    Name,
    Node,
    Number,
    Operation,
    Text,
    children,
)

# Limits far above a typed formula's needs, which bound the work and keep within Python's limit on recursion.
MOST_CHARACTERS = 20_000
MOST_NESTING = 50
MOST_DEPTH = 120  # a sum of k terms is k deep
EXCERPT_CHARACTERS = 80  # about a line of a message

CONSTANTS = {"pi": math.pi, "True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
_QUALIFIED_CONSTANTS = {"np.pi": math.pi, "math.pi": math.pi, "np.e": math.e, "math.e": math.e}
_MODULES = ("np.", "numpy.", "math.")
_SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not", "%%": "%"}
_SYNONYMS = {
    **{"atan": "arctan", "asin": "arcsin", "acos": "arccos", "asinh": "arcsinh", "atanh": "arctanh"},
    **{"max": "maximum", "pmax": "maximum", "min": "minimum", "pmin": "minimum", "absolute": "abs", "fabs": "abs"},
    **{"expit": "sigmoid", "plogis": "sigmoid", "qlogis": "logit", "ifelse": "where", "ceiling": "ceil"},
    **{"ln": "log", "pow": "power", "c": "list"},
}

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>{PLAIN_NAME})
      | (?P<quoted>`(?:[^`]|``)*`)
      | (?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<symbol>%in%|\*\*|//|%%|[<>=!]=|&&|\|\||\S)
    )""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    kind: str  # number, name, quoted, text, symbol or end
    text: str
    start: int


def tokenize(text: str) -> list[Token]:
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = match.lastgroup or "symbol"
        tokens.append(Token(kind, match[kind], match.start(kind)))
    return [*tokens, Token("end", "", len(text))]


def excerpt(text: str) -> str:
    """Enough of the user's text for a message."""
    return repr(text if len(text) <= EXCERPT_CHARACTERS else text[: EXCERPT_CHARACTERS - 3] + "...")


def read(text: str, *, known: Container[str] = ()) -> Node:
    """Parse without asking which functions exist."""
    if not isinstance(text, str):
        raise RiskfitError(f"An expression must be text, not {type(text).__name__}.")
    if len(text) > MOST_CHARACTERS:
        raise RiskfitError(f"The expression has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    parser = Parser(text, known)
    tree = parser.expression()
    parser.expect("")
    return parser.shallow(tree)


class Parser:
    """A cursor over the tokens of a text. The formula grammar moves it too."""

    def __init__(self, text: str, known: Container[str]) -> None:
        self.text = text
        self.known = known
        self._tokens = tokenize(text)
        self._at = self._nesting = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self._at += 1
        return token

    def expect(self, symbol: str) -> None:
        if self.peek().text != symbol:
            raise self.unexpected(self.peek(), f"Expected {symbol!r}." if symbol else "")
        self.take()

    def unexpected(self, token: Token, advice: str = "") -> RiskfitError:
        if token.text == "=":
            advice = "To compare, write ==."
        elif not advice and token.kind != "end":
            advice = "Put a name with spaces or symbols between `backticks`."
        found = f"{excerpt(token.text)} at character {token.start + 1} is out of place"
        problem = "it ends too soon" if token.kind == "end" else found
        return RiskfitError(f"Cannot read {excerpt(self.text)}: {problem}. {advice}".rstrip())

    def shallow(self, tree: Node) -> Node:
        """Refuse a tree that is too deep to recurse over."""
        level = [tree]
        for _ in range(MOST_DEPTH):
            level = [child for node in level for child in children(node)]
            if not level:
                return tree
        raise RiskfitError(f"{excerpt(self.text)} chains more than {MOST_DEPTH} operations. Compute it as a column.")

    def expression(self, least: int = 0) -> Node:
        """The longest expression whose operators bind at least this tightly."""
        self._nesting += 1
        if self._nesting > MOST_NESTING:
            raise RiskfitError(f"{excerpt(self.text)} is nested more than {MOST_NESTING} deep. Simplify it.")
        tree = self._signed()
        compared = False
        while BINARY.get(self._operator(), -1) >= least:
            operator = self._operator()
            token = self.take()
            if compared and operator in COMPARISONS:
                raise self.unexpected(token, "Write a range as two comparisons: a < x and x < b.")
            compared = operator in COMPARISONS
            # Only a power groups from the right.
            right = self.expression(BINARY[operator] if operator == "**" else BINARY[operator] + 1)
            tree = Operation(operator, (tree, right), token.text)
        self._nesting -= 1
        return tree

    def _operator(self) -> str:
        """The next token, in an operator's standard spelling."""
        spelling = self.peek().text
        return _SPELLINGS.get(spelling, spelling)

    def _signed(self) -> Node:
        spelling = self.peek().text
        operator = self._operator()
        if operator != "+" and operator not in UNARY:
            return self.primary()
        self.take()
        operand = self.expression(UNARY.get(operator, UNARY["-"]))
        return operand if operator == "+" else Operation(operator, (operand,), spelling)

    def primary(self) -> Node:
        """A number, a text, a name, a call, a list, or an expression in brackets."""
        token = self.take()
        if token.kind == "number":
            value = float(token.text)
            if not math.isfinite(value):
                raise RiskfitError(f"The number {excerpt(token.text)} is too large.")
            return Number(value, token.text if token.text.isdigit() else repr(value))
        if token.kind == "text":
            return Text(re.sub(r"\\(.)", r"\1", token.text[1:-1], flags=re.DOTALL))
        if token.kind == "quoted":
            return Name(token.text[1:-1].replace("``", "`"))
        if token.kind == "name":
            return self._call(token.text) if self.peek().text == "(" else self._name(token.text)
        if token.text == "[":
            return Call("list", *self._arguments("]"))
        if token.text != "(":
            raise self.unexpected(token)
        inside = self.expression()
        self.expect(")")
        return inside

    def _name(self, text: str) -> Node:
        constant = CONSTANTS.get(text, _QUALIFIED_CONSTANTS.get(text))
        return Name(text) if constant is None or text in self.known else Number(constant, text)

    def _call(self, spelling: str) -> Node:
        self.take()
        function = spelling.partition(".")[2] if spelling.startswith(_MODULES) else spelling
        operands, options = self._arguments(")")
        return Call(_SYNONYMS.get(function, function), operands, options, spelling)

    def _arguments(self, closer: str) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        operands: list[Node] = []
        options: dict[str, Node] = {}
        while self.peek().text != closer:
            if self.peek().kind == "name" and self.peek(1).text == "=":
                option = self.take()
                if option.text in options:
                    raise self.unexpected(option, "That option is given twice.")
                self.take()
                options[option.text] = self.expression()
            else:
                operands.append(self.expression())
            if self.peek().text != ",":
                break
            self.take()
        self.expect(closer)
        return tuple(operands), tuple(options.items())
