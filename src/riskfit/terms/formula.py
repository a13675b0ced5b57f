"""The design that a formula describes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from riskfit import expressions
from riskfit.data.columns import LABEL_KINDS
from riskfit.data.matrix import DenseMatrix, Matrix, dense_block_rows
from riskfit.data.sparse import Codes, SparseMatrix, sparse_block_rows
from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.errors import Diagnostic, RiskfitError, listing
from riskfit.expressions import Call, Name, Node
from riskfit.linalg import Array
from riskfit.losses.outcomes import Outcome
from riskfit.terms import grammar
from riskfit.terms.coding import Interaction, Layout, lay_out, term_label
from riskfit.terms.design import CellTerm, ColumnGroup, Design, Encoded, FactorCoding, Training, same_term
from riskfit.terms.kinds import Factor, Numeric
from riskfit.terms.term import FUNCTION_TERMS, Term, plain_tree

# Below this many dummy cells, spelling factors out is quicker than loading the compiled kernels.
SPARSE_FROM_CELLS = 1_000_000
SPARSE_FROM_COLUMNS = 24
MOST_COPIED_COLUMNS = 4  # so few are copied without looking for a view of them


def plan_formula(
    text: str, head: Table, outcome: Outcome, reserved: Collection[str], *, intercept: bool
) -> FormulaDesign:
    """A design that has yet to learn from its rows. A dot leaves out the outcome and the `reserved` columns."""
    response, parser = grammar.split(text, (*head.names, *head.headings.unlisted))
    if isinstance(response, Call) and response.function == "cbind":
        raise RiskfitError("For events out of trials, make the outcome their ratio and pass the trials as counts=.")
    parts = tuple(plain_tree(part, learnt=()) for part in outcome.parts(response))
    is_joined = isinstance(response, Call) and response.function == outcome.function
    response = Call(outcome.function or "", parts) if is_joined else parts[0]
    if not expressions.names(response):
        raise RiskfitError(f"The outcome {expressions.render(response)} names no column.")
    taken = {head.headings.resolve(name) for name in (*expressions.names(response), *reserved)}
    formula = grammar.read_terms(response, parser, [name for name in head.names if name not in taken])
    for name in (name for part in formula.removed for name in expressions.names(part)):
        head.headings.resolve(name)
    head.expect([*taken, *_inputs([part for term in formula.terms for part in term] + list(formula.offsets))])
    if (response,) in formula.terms:
        raise RiskfitError(f"The outcome {expressions.render(response)} is also a predictor. Remove it from the right.")
    return plan_terms(" ".join(text.split()), formula._replace(intercept=formula.intercept and intercept), head)


def plan_terms(description: str, formula: grammar.Formula, head: Table) -> FormulaDesign:
    places = {part: at for at, part in enumerate(dict.fromkeys(part for term in formula.terms for part in term))}
    terms = tuple(_planned(part, head) for part in places)
    offsets = tuple(plain_tree(tree, learnt=()) for tree in formula.offsets)
    inputs = _inputs([tree for term in terms for tree in term.trees] + list(offsets))
    as_labels = {term.trees[0].name for term in terms if term.is_factor and isinstance(term.trees[0], Name)}
    kinds = {name: head[name].kind for name in inputs}
    labelled = {name: None for name in inputs if name in as_labels or kinds[name] in LABEL_KINDS}
    return FormulaDesign(
        description=description,
        response=formula.response,
        intercept=formula.intercept,
        numeric=tuple(name for name in inputs if name not in labelled),
        labelled=tuple(labelled),
        dates=tuple(name for name in inputs if kinds[name] == "date"),
        terms=terms,
        interactions=tuple(tuple(places[part] for part in term) for term in formula.terms),
        offsets=offsets,
    )


def _planned(node: Node, head: Table) -> Term:
    if isinstance(node, Call) and node.function in FUNCTION_TERMS:
        return FUNCTION_TERMS[node.function].plan(node)
    label = node.name if isinstance(node, Name) else expressions.render(node)
    tree = plain_tree(node)
    is_labels = isinstance(tree, Name) and head[tree.name].kind in LABEL_KINDS
    return Factor(label, (tree,)) if is_labels else Numeric(label, (tree,))


def _inputs(trees: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for tree in trees for name in expressions.names(tree)))


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaDesign(Design):
    kind = "formula"

    terms: tuple[Term, ...]
    interactions: tuple[Interaction, ...]
    full: frozenset[Interaction] = frozenset()  # those that keep a column for every level

    def penalised(self, free: Collection[str | int]) -> FormulaDesign:
        kept = (
            interaction
            for interaction in self.interactions
            if not any(same_term(term_label(self.terms, interaction), name) for name in free)
        )
        return replace(self, full=frozenset(kept))

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.terms, self.interactions, intercept=self.intercept, full=self.full)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def groups(self) -> tuple[ColumnGroup, ...]:
        return self.layout.groups

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return _inputs([tree for term in self.terms for tree in term.trees])

    @property
    def trees(self) -> tuple[Node, ...]:
        return (*super().trees, *(tree for term in self.terms for tree in term.trees))

    @cached_property
    def _factor_terms(self) -> list[Interaction]:
        of_factors = (
            interaction for interaction in self.interactions if all(self.terms[at].is_factor for at in interaction)
        )
        return sorted(of_factors, key=lambda interaction: (interaction in self.full, len(interaction)))

    @cached_property
    def cell_terms(self) -> tuple[CellTerm, ...]:
        terms = self.terms
        return tuple(
            CellTerm(
                term_label(terms, interaction),
                tuple(terms[at].label for at in interaction),
                tuple(terms[at].levels for at in interaction),
                interaction in self.full,
            )
            for interaction in self._factor_terms
        )

    @property
    def keeps_every_level(self) -> bool:
        return bool(self.full)

    def survey(self, table: Table, mass: Array) -> Any:
        for tree in self.offsets:
            self.evaluate(tree, table)
        return {"n": len(table)} | {at: term.survey(self, table, mass) for at, term in enumerate(self.terms)}

    def learn(self, rows: Training, survey: Any) -> tuple[Self, list[Diagnostic]]:
        terms = tuple(term.with_scalars(rows).learn(rows, survey[at]) for at, term in enumerate(self.terms))
        notes = [note for term in terms for note in term.notes(rows)]
        design = replace(self, terms=terms)
        dummies = sum(group.stop - group.start for group in design.groups if group.has_factor)
        if len(set(design.names)) < len(design.names):
            twice = {name for name in design.names if design.names.count(name) > 1}
            raise RiskfitError(f"Two coefficients would be named {listing(twice)}. Rename that column.")
        if dummies > SPARSE_FROM_COLUMNS and dummies * survey["n"] > SPARSE_FROM_CELLS:
            design = replace(design, sparse=True)
        return design, notes

    def ranges(self) -> Span:
        low, high = np.ones(len(self.names)), np.ones(len(self.names))
        for group, members in zip(self.groups, self.layout.members, strict=True):
            ends = [1.0]
            for term in (self.terms[at] for at in members):
                ends = [end * other for end in ends for other in term.bounds]
            low[group.start : group.stop], high[group.start : group.stop] = min(ends), max(ends)
        return Span(low, high)

    def block_rows(self, table: Table) -> int:
        if not self.sparse:
            return dense_block_rows(len(self.names))
        stored = sum(np.prod([part.width for part in _numbers(group)]) for group in self.groups)
        return sparse_block_rows(len(self.names), stored=float(stored))

    def encode(self, table: Table, *, unseen: str = "error", cells: bool = False) -> Encoded:
        values = [term.encode(self, table, unseen) for term in self.terms]
        has_unseen = unseen != "error" and any(own.ndim == 1 and own.min() < 0 for own in values)
        groups = list(zip(self.groups, self.layout.members, strict=True))[self.intercept :]
        spelt: list[Array] = []
        codes: list[Codes] = []
        for group, members in groups:
            parts = [values[at] for at in members]
            if self.sparse and not has_unseen and group.has_factor:
                codes += _coded(group, parts)
            else:
                spelt.append(_spelt_out(group, parts))
        dense = (_stacked(spelt) if spelt else np.empty((0, len(table)))).T
        X: Matrix
        if codes:
            X = SparseMatrix.from_codes(dense, codes, intercept=self.intercept)
        else:
            X = DenseMatrix(dense, self.intercept)
        offset = sum(self.evaluate(tree, table) for tree in self.offsets) if self.offsets else None
        by_term = [
            _cell([values[at] for at in interaction], [len(self.terms[at].levels) for at in interaction])
            for interaction in (self._factor_terms if cells else ())
        ]
        return Encoded(X, offset, np.stack(by_term).T if by_term else None)  # type: ignore[arg-type]

    def own_json(self) -> dict[str, Any]:
        return {
            "terms": [term.to_json() for term in self.terms],
            "interactions": self.interactions,
            "full": sorted(self.full),
        }

    @classmethod
    def own_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            "terms": tuple(map(Term.from_json, saved["terms"])),
            "interactions": tuple(tuple(interaction[: grammar.MOST_ORDER]) for interaction in saved["interactions"]),
            "full": frozenset(map(tuple, saved["full"])),
        }


def _numbers(group: ColumnGroup) -> list[Any]:
    return [part for part in group.parts if not isinstance(part, FactorCoding)]


def _stacked(tables: Sequence[Array]) -> Array:
    """One above the other.

    Columns that lie evenly spaced in one array, as a pandas frame's often do, are not copied.
    """
    first = tables[0]
    if len(tables) > MOST_COPIED_COLUMNS and first.base is not None and first.strides[1] == 8:
        alike = all(
            own.base is first.base and own.shape == (1, first.shape[1]) and own.strides[1] == 8 for own in tables
        )
        steps = set(np.diff([own.__array_interface__["data"][0] for own in tables]).tolist()) if alike else set()
        if len(steps) == 1 and min(steps) >= first.nbytes:
            shape = (len(tables), first.shape[1])
            return np.lib.stride_tricks.as_strided(first, shape, (min(steps), 8), writeable=False)
    return np.concatenate(tables)


def _products(tables: Sequence[Array]) -> Array:
    """Every product of one row from each table, the first varying fastest."""
    return reduce(lambda earlier, later: (later[:, None] * earlier).reshape(-1, earlier.shape[1]), tables)


def _cell(codes: Sequence[Array], sizes: Sequence[int]) -> Array:
    return codes[0] if len(codes) == 1 else codes[0] + sizes[0] * _cell(codes[1:], sizes[1:])


def _spelt_out(group: ColumnGroup, values: Sequence[Array]) -> Array:
    tables = []
    for part, own in zip(group.parts, values, strict=True):
        if isinstance(part, FactorCoding):
            dummies = (np.arange(part.reduced, len(part.shares))[:, None] == own).astype(np.float64)
            if own.min() < 0:
                dummies[:, own < 0] = part.shares[part.reduced :, None]
            own = dummies
        tables.append(own)
    return _products(tables)


def _coded(group: ColumnGroup, values: Sequence[Array]) -> list[Codes]:
    """One run of codes for each product of the group's numeric columns."""
    factors = [at for at, part in enumerate(group.parts) if isinstance(part, FactorCoding)]
    numbers = [at for at in range(len(values)) if at not in factors]
    places = np.arange(group.start, group.stop).reshape([part.width for part in group.parts], order="F")
    places = np.pad(places, [(int(getattr(part, "reduced", 0)), 0) for part in group.parts], constant_values=-1)
    codes = _cell([values[at] for at in factors], [places.shape[at] for at in factors])
    multipliers: Any = _products([values[at] for at in numbers]) if numbers else [None]
    columns = places.transpose(factors + numbers).reshape(-1, len(multipliers), order="F")
    return [Codes(codes, columns[:, at], multiplier) for at, multiplier in enumerate(multipliers)]
