"""From a formula's text to its terms. Nothing is evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from riskfit.errors import RiskfitError, unknown
from riskfit.expressions import Call, Name, Node, Number, render
from riskfit.expressions.parsing import MOST_NESTING, Parser, excerpt

# Crossing multiplies terms, so these bound the time and memory that reading a formula can take.
MOST_CHARACTERS = 500_000
MOST_TERMS = 10_000
MOST_ORDER = 10

Term = tuple[Node, ...]  # the intercept has no parts
Terms = dict[frozenset[Node], Term]  # in order; a:b and b:a are one term

_NO_INTERCEPT: Term = (Number(0.0),)


class Formula(NamedTuple):
    response: Node
    terms: list[Term]
    intercept: bool
    offsets: list[Node]
    removed: list[Node]  # the parts that were subtracted, which must exist too


def split(text: str, columns: Sequence[str]) -> tuple[Node, Parser]:
    """The left side of a formula, and a parser that stands at the start of the right side."""
    if len(text) > MOST_CHARACTERS:
        raise RiskfitError(f"The formula has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    if "~" not in text or text.lstrip().startswith("~"):
        raise RiskfitError(f"The formula {excerpt(text)} needs an outcome and a ~, as in 'y ~ x'.")
    parser = Parser(text, frozenset(columns))
    response = parser.shallow(parser.expression())
    parser.expect("~")
    return response, parser


def read_terms(response: Node, parser: Parser, others: Sequence[str]) -> Formula:
    """`others` are the columns that a dot stands for."""
    grammar = _Grammar(parser, others)
    found = grammar.sum(_terms([()]))
    if parser.peek().text == "|":
        raise RiskfitError("Formulas have no | for random effects. For grouped rows, pass cluster= instead.")
    parser.expect("")
    terms, offsets = [], []
    for term in found.values():
        calls = [part for part in term if isinstance(part, Call) and part.function == "offset"]
        if calls and (len(term) > 1 or len(calls[0].operands) != 1 or calls[0].options):
            raise RiskfitError("An offset is a term of its own with one argument, as in + offset(log(t)).")
        offsets += [call.operands[0] for call in calls]
        if term and not calls:
            terms.append(term)
    return Formula(response, terms, frozenset() in found, offsets, grammar.removed)


def _terms(terms: Sequence[Term]) -> Terms:
    found: Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    _check_size(len(found), max(map(len, found), default=0))
    return found


def _check_size(terms: int, order: int = 0) -> None:
    if terms > MOST_TERMS or order > MOST_ORDER:
        raise RiskfitError(f"A formula can have {MOST_TERMS:,} terms, each of up to {MOST_ORDER} parts. Simplify it.")


def _crossed(left: Terms, right: Terms) -> list[Term]:
    _check_size(len(left) * len(right) // 4)
    return [tuple(dict.fromkeys(one + other)) for one in left.values() for other in right.values()]


def _starred(left: Terms, right: Terms) -> Terms:
    return _terms(sorted([*left.values(), *right.values(), *_crossed(left, right)], key=len))


def _nested(outer: Terms, inner: Terms) -> list[Term]:
    return _crossed(_terms([tuple(dict.fromkeys(part for term in outer.values() for part in term))]), inner)


class _Grammar:
    def __init__(self, parser: Parser, others: Sequence[str]) -> None:
        self.parser, self.others = parser, others
        self.removed: list[Node] = []
        self.nesting = 0

    def sum(self, found: Terms) -> Terms:
        sign = self.parser.take().text if self.parser.peek().text in ("+", "-") else "+"
        while True:
            for key, term in self.product().items():
                adding = sign == "+"
                if term == _NO_INTERCEPT:
                    key, term = frozenset(), ()  # adding 0 removes the intercept, and removing it adds one
                    adding = not adding
                if adding:
                    found.setdefault(key, term)
                else:
                    found.pop(key, None)
                    self.removed += term
            _check_size(len(found))
            if self.parser.peek().text not in ("+", "-"):
                return found
            sign = self.parser.take().text

    def product(self) -> Terms:
        found = self.interaction()
        while self.parser.peek().text in ("*", "/", "%in%"):
            operator = self.parser.take().text
            right = self.interaction()
            if operator == "*":
                found = _starred(found, right)
            elif operator == "/":
                found = _terms([*found.values(), *_nested(found, right)])
            else:
                found = _terms(_nested(right, found))
        return found

    def interaction(self) -> Terms:
        found = self.power()
        while self.parser.peek().text == ":":
            self.parser.take()
            found = _terms(_crossed(found, self.power()))
        return found

    def power(self) -> Terms:
        base = found = self.primary()
        if self.parser.peek().text not in ("^", "**"):
            return base
        self.parser.take()
        order = self.parser.take().text
        if len(base) == 1:
            part = ":".join(map(render, next(iter(base.values()))))
            raise RiskfitError(
                f"In a formula, ^ crosses terms. For a power, write I({part}^{order}) or poly({part}, 2)."
            )
        if not (order.isascii() and order.isdigit() and len(order) < 3 and 1 <= int(order) <= MOST_ORDER):
            raise RiskfitError(f"Terms can be crossed to a whole power from 1 to {MOST_ORDER}, not {excerpt(order)}.")
        for _ in range(int(order) - 1):
            found = _starred(found, base)
        return found

    def primary(self) -> Terms:
        token = self.parser.peek()
        if token.text in (".", "(", "{") or token.kind == "number":
            self.parser.take()
        if token.text == ".":
            return _terms([(Name(name),) for name in self.others])
        if token.text in ("0", "1"):
            return _terms([() if token.text == "1" else _NO_INTERCEPT])
        if token.text == "(":
            self.nesting += 1
            if self.nesting > MOST_NESTING:
                raise RiskfitError(f"The formula is nested more than {MOST_NESTING} deep. Simplify it.")
            inside = self.sum({})
            if self.parser.peek().text != "|":
                self.parser.expect(")")
            self.nesting -= 1
            return inside
        if token.text == "{":
            part: Node = Call("I", (self.parser.expression(),))
            self.parser.expect("}")
        elif token.kind in ("name", "quoted"):
            part = self.parser.primary()
        else:
            advice = "Arithmetic goes inside I(), as in I(2 * x)." if token.kind == "number" else ""
            raise self.parser.unexpected(token, advice)
        if isinstance(part, Number):
            raise unknown("column", token.text, self.others)
        return _terms([(self.parser.shallow(part),)])
