"""Labels, with a column for each level."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from riskfit import expressions
from riskfit.data.columns import Column
from riskfit.data.labels import folded, label_codes, looks_numeric
from riskfit.data.table import Table
from riskfit.data.tallies import MOST_LEVELS, TooManyLevels, numbers_as_text, present_labels, tally
from riskfit.errors import Diagnostic, RiskfitError, listing, unknown
from riskfit.expressions import Call, Name, Node, render
from riskfit.expressions.settings import call_checked, constant
from riskfit.linalg import Array
from riskfit.terms.design import Design, FactorCoding, Training
from riskfit.terms.term import Term, plain_tree

FEWEST_IDS = 21  # so few rows may each have a level of their own by design
# Text is numbers with a stray word, and not a list of choices, if it has more numbers than this or the words are rarer.
MOST_CHOICES, RARE_WORDS = 5, 0.03


@dataclass(frozen=True, eq=False)
class Factor(Term):
    """Before it learns, `order` has only the levels that the user put first."""

    order: tuple[str, ...] = ()
    shares: Array = field(default_factory=lambda: np.empty(0))  # of the training rows, with weights and counts
    of_text: bool = True  # false if the labels were numbers

    kind = "factor"
    functions = ("C", "factor", "as.factor")

    @classmethod
    def plan(cls, call: Call) -> Term:
        label = render(call)
        if not call.operands:
            raise RiskfitError(f"{label} needs a column as its first argument.")
        given = [_baseline(operand) for operand in call.operands[1:]]
        options = {name: constant(value) for name, value in call.options}
        return cls(
            label, (plain_tree(call.operands[0], learnt=()),), **call_checked(cls.settings, label, *given, **options)
        )

    @staticmethod
    def settings(ref: Any = None, levels: Any = ()) -> dict[str, Any]:
        listed = levels if isinstance(levels, list | tuple) else [levels]
        return {"order": tuple(dict.fromkeys(str(level) for level in [ref, *listed] if level is not None))}

    def _column(self, design: Design, table: Table) -> Column:
        (tree,) = self.trees
        if isinstance(tree, Name):
            return design.labels(table, tree.name)
        return Column(self.label, "number", design.evaluate(tree, table))

    def survey(self, design: Design, table: Table, mass: Array) -> tuple[dict[Any, float], int]:
        return tally(self._column(design, table), mass), len(table)

    def learn(self, rows: Training, survey: Any) -> Self:
        totals, n_rows = survey
        mass: dict[str, float] = {}
        for label in rows.in_order(self.trees[0], present_labels(totals)):
            mass[str(label)] = mass.get(str(label), 0.0) + totals[label]
        if len(mass) > MOST_LEVELS:
            raise TooManyLevels(self.label)
        found = tuple(mass)
        first = label_codes(self.order, found)
        if (first < 0).any():
            raise unknown(f"level of {self.label}:", self.order[first.argmin()], mass)
        order = tuple(dict.fromkeys([*(found[at] for at in first), *found]))
        shares = np.array([mass[level] for level in order]) / sum(mass.values())
        learnt = replace(self, order=order, shares=shares, of_text=all(isinstance(label, str) for label in totals))
        learnt._check_text(rows)
        may_be_unique = "counts" in rows.roles or rows.design.keeps_every_level
        if len(mass) == n_rows >= FEWEST_IDS and not may_be_unique:
            raise RiskfitError(
                f"{self.label!r} has a different label in every row, like an ID. Leave it out of the formula."
            )
        return learnt

    def _check_text(self, rows: Training) -> RiskfitError | None:
        """For text that became a factor unasked and is mostly numbers: raise, or else give what to note."""
        (tree,) = self.trees
        if not isinstance(tree, Name) or self.label != tree.name:
            return None
        column = rows.source.head[tree.name]
        if column.kind != "label" or not self.of_text:
            return None
        numeric = np.array([looks_numeric(level) for level in self.order])
        if self.shares[numeric].sum() <= 0.5:
            return None
        labels = dict.fromkeys([*self.order, *(column.labels or ())])
        error = numbers_as_text(self.label, labels, factor=True)
        are_choices = numeric.sum() <= MOST_CHOICES and self.shares[~numeric].sum() >= RARE_WORDS
        if not are_choices and not all(map(looks_numeric, labels)):
            raise error
        return error

    def notes(self, rows: Training) -> list[Diagnostic]:
        notes = []
        if len(self.order) == 1:
            message = f"{self.label} is {self.order[0]!r} in every row used, so it has no effect to estimate."
            notes.append(Diagnostic("collinear", message))
        if error := self._check_text(rows):
            notes.append(Diagnostic("text_numbers", f"{self.label} was used as a factor. {error}"))
        spellings: dict[str, list[str]] = {}
        for level in self.order:
            spellings.setdefault(folded(level), []).append(repr(level))
        if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
            message = (
                f"{self.label} has levels that differ only in case or spacing: {listing(alike, most=3)}. "
                "They were kept apart. If they mean the same, spell them alike."
            )
            notes.append(Diagnostic("similar_labels", message))
        return notes

    def encode(self, design: Design, table: Table, unseen: str) -> Array:
        own, labels, lookup = self._column(design, table).among(self.order)
        codes = own.astype(np.int32) if np.array_equal(lookup, np.arange(len(lookup))) else lookup.take(own)
        if unseen == "error" and lookup.min() < 0 and codes.min() < 0:
            new = [repr(labels[code]) for code in np.unique(own[codes < 0])]
            rows = listing(table.name_rows(table.positions[codes < 0]), most=3)
            raise RiskfitError(
                f"{self.label} is {listing(new)} in row {rows}, "
                f'which training never saw (it had {listing(self.order)}). unseen="average" uses the average level.'
            )
        return codes

    def column_names(self, reduced: bool) -> list[str]:
        if reduced:
            return [f"{self.label}[T.{level}]" for level in self.order[1:]]
        return [f"{self.label}[{level}]" for level in self.order]

    def coding(self, reduced: bool) -> FactorCoding:
        return FactorCoding(self.label, self.shares.reshape(len(self.order)), reduced)

    @property
    def is_factor(self) -> bool:
        return True

    @property
    def levels(self) -> tuple[str, ...]:
        return self.order

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0


def _baseline(node: Node) -> Any:
    """The level in "b", Treatment("b") or contr.treatment(base="b")."""
    if isinstance(node, Call) and node.function.casefold().endswith("treatment"):
        return next(map(constant, expressions.tree.children(node)), None)
    return constant(node)
