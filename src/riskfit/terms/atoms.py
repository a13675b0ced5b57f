"""The parts that terms are made of: a number, a basis of several, or a factor."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from riskfit import expressions
from riskfit.data.columns import LABEL_KINDS
from riskfit.data.labels import folded, label_codes, looks_numeric
from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.errors import Diagnostic, RiskfitError, listing, unknown
from riskfit.expressions import FUNCTIONS, Call, Name, Node, Number, Operation, Text, render
from riskfit.expressions.evaluation import check
from riskfit.expressions.settings import call_checked, constant
from riskfit.linalg import Array
from riskfit.terms import bases
from riskfit.terms.census import TooManyLevels, numbers_as_text, present_labels
from riskfit.terms.design import MOST_COLUMNS, is_constant
from riskfit.terms.rows import UsedRows

LEARNT = ("scale", "center", "mean", "sd")
_FACTORS = ("C", "factor", "as.factor")


@dataclass(frozen=True, eq=False)
class Atom:
    label: str
    trees: tuple[Node, ...]
    is_factor: bool = False
    levels: tuple[str, ...] = ()  # before learning, those that the user put first
    shares: Array = field(default_factory=lambda: np.empty(0))
    basis: bases.Basis | None = None
    learner: bases.Learner | None = None
    bounds: tuple[float, float] = (-1.0, 1.0)

    @property
    def is_plain(self) -> bool:
        return not self.is_factor and self.basis is None and self.learner is None

    @property
    def width(self) -> int:
        return 1 if self.basis is None else self.basis.width

    def to_json(self) -> dict[str, Any]:
        basis = None if self.basis is None else {"kind": self.basis.kind, "fields": asdict(self.basis)}
        trees = [render(tree, exact=True) for tree in self.trees]
        return {"label": self.label, "trees": trees, "levels": self.levels, "shares": self.shares, "basis": basis}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Atom:
        basis = saved["basis"] and bases.KINDS[saved["basis"]["kind"]](**saved["basis"]["fields"])
        trees, levels = tuple(map(expressions.parse, saved["trees"])), tuple(map(str, saved["levels"]))
        return Atom(str(saved["label"]), trees, bool(levels), levels, saved["shares"].reshape(len(levels)), basis)


def plain_tree(node: Node, *, learnt: tuple[str, ...] = LEARNT) -> Node:
    """A checked expression, without its I() and Q() wrappers."""

    def unwrap(inner: Node) -> Node:
        match inner:
            case Call("I", (only,), ()):
                return only
            case Call("Q", (Text(name),), ()):
                return Name(name)
            case Call(function) if function not in (*FUNCTIONS, *learnt, "list"):
                if function in (*bases.MAKERS, *_FACTORS, "offset"):
                    raise RiskfitError(f"{function}() must be a term or part of an interaction, not inside a function.")
                near = {"bs": "spline", "cr": "spline", "rcs": "spline", "s": "smooth"}.get(function)
                raise (
                    unknown("function", function, [*bases.MAKERS, *_FACTORS, *FUNCTIONS, *learnt])
                    if not near
                    else (RiskfitError(f"Unknown function {function!r}. Did you mean {near!r}?"))
                )
        return inner

    return check(expressions.rewrite(node, unwrap), learnt=learnt)


def plan_atom(node: Node, head: Table) -> Atom:
    label = node.name if isinstance(node, Name) else render(node)
    if isinstance(node, Call) and node.function in bases.MAKERS:
        variables = [operand for operand in node.operands if expressions.names(operand) and not _is_list(operand)]
        if not variables:
            raise RiskfitError(f"{label} needs a column as its first argument.")
        settings = [constant(operand) for operand in node.operands[len(variables) :]]
        options = {name: constant(value) for name, value in node.options}
        learner = call_checked(bases.MAKERS[node.function], label, *settings, **options)
        return Atom(label, tuple(map(plain_tree, variables)), learner=learner)
    if isinstance(node, Call) and node.function in _FACTORS and node.operands:
        settings = [_baseline(operand) for operand in node.operands[1:]]
        first = call_checked(_first_levels, label, *settings, **{name: constant(value) for name, value in node.options})
        return Atom(label, (plain_tree(node.operands[0], learnt=()),), True, first)
    tree = plain_tree(node)
    return Atom(label, (tree,), isinstance(tree, Name) and head[tree.name].kind in LABEL_KINDS)


def _is_list(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "list"


def _baseline(node: Node) -> Any:
    """The level in "b", Treatment("b") or contr.treatment(base="b")."""
    if isinstance(node, Call) and node.function.casefold().endswith("treatment"):
        return next(map(constant, expressions.tree.children(node)), None)
    return constant(node)


def _first_levels(ref: Any = None, levels: Any = ()) -> tuple[str, ...]:
    listed = levels if isinstance(levels, list | tuple) else [levels]
    return tuple(dict.fromkeys(str(level) for level in [ref, *listed] if level is not None))


def learn_factor(atom: Atom, totals: dict[Any, float], rows: UsedRows, n: float) -> tuple[Atom, list[Diagnostic]]:
    tree = atom.trees[0]
    kind = rows.source.head[tree.name].kind if isinstance(tree, Name) else "number"
    mass: dict[str, float] = {}
    for label in rows.in_order(tree, present_labels(totals)):
        mass[str(label)] = mass.get(str(label), 0.0) + totals[label]
    if len(mass) > MOST_COLUMNS:
        raise TooManyLevels(atom.label)
    found = tuple(mass)
    first = label_codes(atom.levels, found)
    if (first < 0).any():
        raise unknown(f"level of {atom.label}:", atom.levels[first.argmin()], mass)
    levels = tuple(dict.fromkeys([*(found[at] for at in first), *found]))
    shares = np.array([mass[level] for level in levels]) / sum(mass.values())
    implicit = isinstance(tree, Name) and atom.label == tree.name and kind == "label"
    implicit = implicit and all(isinstance(label, str) for label in totals)
    spelt = rows.source.head[atom.label].labels if implicit else None
    doubts = _doubts(atom.label, levels, shares, spelt)
    if len(mass) == n > 20:
        raise RiskfitError(
            f"{atom.label!r} has a different label in every row, like an ID. Leave it out of the formula."
        )
    return replace(atom, levels=levels, shares=shares), doubts


def _doubts(name: str, levels: tuple[str, ...], shares: Array, spelt: tuple[Any, ...] | None) -> list[Diagnostic]:
    """`spelt` is every label of a text column that became a factor without being asked to."""
    notes = []
    if len(levels) == 1:
        notes.append(
            Diagnostic("collinear", f"{name} is {levels[0]!r} in every row used, so it has no effect to estimate.")
        )
    numeric = np.array([looks_numeric(level) for level in levels])
    if spelt is not None and shares[numeric].sum() > 0.5:
        error = numbers_as_text(name, dict.fromkeys([*levels, *spelt]), factor=True)
        if not all(map(looks_numeric, [*levels, *spelt])) and (numeric.sum() > 5 or shares[~numeric].sum() < 0.03):
            raise error
        notes.append(Diagnostic("text_numbers", f"{name} was used as a factor. {error}"))
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(folded(level), []).append(repr(level))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        message = (
            f"{name} has levels that differ only in case or spacing: {listing(alike, most=3)}. They were kept apart."
        )
        notes.append(Diagnostic("similar_labels", message + " If they mean the same, spell them alike."))
    return notes


def learn_scalars(tree: Node, rows: UsedRows) -> Node:
    """Replace means and standard deviations by their values in training."""

    def freeze(node: Node) -> Node:
        if not isinstance(node, Call) or node.function not in LEARNT:
            return node
        summer = rows.summer(node.operands[0])
        span, n, total = summer(lambda x, counts: (Span.of(x), counts.sum(), counts @ x))
        spread = float(np.sqrt(summer(lambda x, counts: counts @ np.square(x - total / n)) / max(n - 1, 1)))
        mean, sd = Number(float(total / n)), Number(spread or 1.0)
        centred = Operation("-", (node.operands[0], mean))
        if is_constant(span.low, span.high):  # centring would leave nothing but the rounding
            sd, centred = Number(1.0), Operation("*", (node.operands[0], Number(0.0)))
        frozen: dict[str, Node] = {"mean": mean, "sd": sd, "center": centred, "scale": Operation("/", (centred, sd))}
        return frozen[node.function]

    return expressions.rewrite(tree, freeze)


def is_learnt(tree: Node) -> bool:
    return any(isinstance(node, Call) and node.function in LEARNT for node in expressions.walk(tree))
