"""One piece of a formula. It learns from the training rows once, and is then plain data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from riskfit import expressions
from riskfit.data.table import Table
from riskfit.errors import Diagnostic, RiskfitError, unknown
from riskfit.expressions import FUNCTIONS, Call, Name, Node, Text, render
from riskfit.expressions.evaluation import check
from riskfit.expressions.settings import call_checked, constant
from riskfit.linalg import Array
from riskfit.subclasses import as_fields, check_saveable, check_unchanged, is_ours, probed
from riskfit.terms.checks import checked_columns
from riskfit.terms.design import Design, FactorCoding, NumberCoding, Training
from riskfit.terms.scalars import LEARNT, learn_scalars

KINDS: dict[str, type[Term]] = {}  # by the name that a saved model has
FUNCTION_TERMS: dict[str, type[Term]] = {}  # by the function that a formula calls
_OTHER_SPELLINGS = {"bs": "spline", "cr": "spline", "rcs": "spline", "s": "smooth"}


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """A frozen dataclass whose fields, which must be numbers, text or arrays, are its settings and what it learns.

    A subclass with a `kind` of its own is registered when it is defined, and can then be used in formulas and saved.

    Attributes
    ----------
    label : str
        The term as the formula spells it.
    trees : tuple
        The expressions that it is a function of.
    kind : str
        Its name in a saved model.
    functions : tuple of str
        The functions that stand for it in a formula.
    """

    label: str
    trees: tuple[Node, ...]

    kind: ClassVar[str]
    functions: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            if "functions" in vars(cls):
                raise RiskfitError(f"{cls.__name__} needs a `kind` of its own, to go with its `functions`.")
            return
        own = dict.fromkeys(vars(cls).get("functions", ()), cls)
        taken = [KINDS.get(cls.kind), *(FUNCTION_TERMS.get(function) for function in own)]
        if any(other is not None and is_ours(other) for other in taken) or own.keys() & {*FUNCTIONS, *LEARNT}:
            raise RiskfitError(f"{cls.__name__} has the kind or a function of one of riskfit's own. Choose another.")
        KINDS[cls.kind] = cls
        FUNCTION_TERMS.update(own)

    @classmethod
    def plan(cls, call: Call) -> Term:
        """The term that a call in a formula stands for. Its columns come first, and then the `settings`."""
        label = render(call)
        variables = [operand for operand in call.operands if expressions.names(operand) and not _is_list(operand)]
        if not variables:
            raise RiskfitError(f"{label} needs a column as its first argument.")
        given = [constant(operand) for operand in call.operands[len(variables) :]]
        options = {name: constant(value) for name, value in call.options}
        settings = call_checked(cls.settings, label, *given, **options)
        return cls(label, tuple(map(plain_tree, variables)), **settings)

    @staticmethod
    def settings() -> dict[str, Any]:
        """Check the call's other arguments, which a subclass takes as parameters, and give them as fields."""
        return {}

    def survey(self, design: Design, table: Table, mass: Array) -> Any:
        """What `learn` needs summed, in the pass that checks and counts the rows."""
        return None

    def learn(self, rows: Training, survey: Any) -> Self:
        """This term with what it learns from the training rows."""
        return self

    def notes(self, rows: Training) -> list[Diagnostic]:
        """What a reader should know of what was learnt."""
        return []

    def with_scalars(self, rows: Training) -> Self:
        """With the means and standard deviations in its expressions replaced by their values in training."""
        return replace(self, trees=tuple(learn_scalars(tree, rows) for tree in self.trees))

    @abstractmethod
    def encode(self, design: Design, table: Table, unseen: str) -> Array:
        """Its columns, one to a row; or a factor's codes, with −1 for an unseen level unless that is an "error"."""

    @abstractmethod
    def column_names(self, reduced: bool) -> list[str]:
        """A factor that is `reduced` has no column for its first level."""

    def coding(self, reduced: bool) -> FactorCoding | NumberCoding:
        """How it enters a group of columns."""
        return NumberCoding(self.label, len(self.column_names(reduced)))

    @property
    def is_factor(self) -> bool:
        """Whether its columns mark levels, which sum to the intercept."""
        return False

    @property
    def levels(self) -> tuple[str, ...]:
        """A factor's."""
        return ()

    @property
    def bounds(self) -> tuple[float, float]:
        """About the range of its columns in training, by which the solver centres and scales them."""
        return -1.0, 1.0

    @property
    def penalty(self) -> Array | None:
        """S, or its diagonal, if its coefficients are penalised by strength × β'Sβ / 2. The strength is tuned."""
        return None

    def to_json(self) -> dict[str, Any]:
        """As plain data."""
        if KINDS.get(self.kind) is not type(self) and KINDS[self.kind].__qualname__ != type(self).__qualname__:
            raise RiskfitError(f"{type(self).__name__} needs a `kind` of its own before it can be saved.")
        own = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        trees = [render(tree, exact=True) for tree in self.trees]
        saved: dict[str, Any] = {"kind": self.kind, "label": self.label, "trees": trees, "fields": own}
        if not is_ours(type(self)):
            check_saveable(self, own)
            saved["probes"] = self._probed()
        return saved

    def _probed(self) -> list[Array]:
        """Its columns at fixed values, where it has such a thing, which show whether the class has changed."""
        return []

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Term:
        """The inverse of `to_json`. Only a class that is already imported is used."""
        if saved["kind"] not in KINDS:
            raise RiskfitError(f"it has a term of the kind {saved['kind']!r}. Import that term's class first")
        trees = tuple(map(expressions.parse, saved["trees"]))
        term = KINDS[saved["kind"]](str(saved["label"]), trees, **as_fields(saved["fields"]))
        if not is_ours(type(term)):
            check_unchanged(term, term._probed(), saved["probes"])
        return term


@dataclass(frozen=True, eq=False)
class Basis(Term):
    """A term whose columns are functions of numbers. Give `columns` and `suffixes`, and `learn` if it learns."""

    @abstractmethod
    def columns(self, *values: Array) -> Array:
        """Rows × columns, from each variable's values."""

    @property
    @abstractmethod
    def suffixes(self) -> Sequence[str]:
        """What each column's name has in brackets after the label."""

    def encode(self, design: Design, table: Table, unseen: str) -> Array:
        values = [design.evaluate(tree, table) for tree in self.trees]
        if is_ours(type(self)):
            return np.asarray(self.columns(*values), np.float64).T
        return checked_columns(self.label, self.columns, values, len(self.suffixes), table).T

    def _probed(self) -> list[Array]:
        # Each variable gets a value of its own, so that swapping two of them shows.
        return probed(lambda probe: self.columns(*(np.array([probe * (1 + at)]) for at in range(len(self.trees)))))

    def column_names(self, reduced: bool) -> list[str]:
        return [f"{self.label}[{suffix}]" for suffix in self.suffixes]


def plain_tree(node: Node, *, learnt: tuple[str, ...] = LEARNT) -> Node:
    """A checked expression, without its I() and Q() wrappers."""

    def unwrap(inner: Node) -> Node:
        match inner:
            case Call("I", (only,), ()):
                return only
            case Call("Q", (Text(name),), ()):
                return Name(name)
            case Call(function) if function not in (*FUNCTIONS, *learnt, "list"):
                raise _misplaced(function, learnt)
        return inner

    return check(expressions.rewrite(node, unwrap), learnt=learnt)


def _misplaced(function: str, learnt: tuple[str, ...]) -> RiskfitError:
    if function in (*FUNCTION_TERMS, "offset"):
        return RiskfitError(f"{function}() must be a term or part of an interaction, not inside a function.")
    if function in _OTHER_SPELLINGS:
        return RiskfitError(f"Unknown function {function!r}. Did you mean {_OTHER_SPELLINGS[function]!r}?")
    return unknown("function", function, [*FUNCTION_TERMS, *FUNCTIONS, *learnt])


def _is_list(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "list"
