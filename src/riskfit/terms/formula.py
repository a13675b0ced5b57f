"""The design that a formula describes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from riskfit import expressions
from riskfit.data.columns import LABEL_KINDS, Column
from riskfit.data.matrix import DenseMatrix, dense_block_rows
from riskfit.data.sparse import Codes, SparseMatrix, sparse_block_rows
from riskfit.data.summing import Span
from riskfit.data.table import Table
from riskfit.errors import Diagnostic, RiskfitError, listing
from riskfit.expressions import Call, Name, Node
from riskfit.linalg import Array
from riskfit.terms import grammar
from riskfit.terms.atoms import Atom, is_learnt, learn_factor, learn_scalars, plain_tree, plan_atom
from riskfit.terms.census import tally
from riskfit.terms.coding import Layout, Term, lay_out, term_label
from riskfit.terms.design import CellTerm, ColumnGroup, Design, Encoded, FactorCoding, same_term
from riskfit.terms.rows import UsedRows

# Below this many dummy cells, spelling factors out is quicker than loading the compiled kernels.
SPARSE_FROM_CELLS = 1_000_000
SPARSE_FROM_COLUMNS = 24


def plan_formula(text: str, head: Table, reserved: Collection[str], *, intercept: bool = True) -> FormulaDesign:
    """A design that has yet to learn from its rows. A dot leaves out the outcome and the `reserved` columns."""
    response, parser = grammar.split(text, (*head.names, *head.headings.unlisted))
    if isinstance(response, Call) and response.function == "cbind":
        raise RiskfitError("For events out of trials, make the outcome their ratio and pass the trials as counts=.")
    response = plain_tree(response, learnt=())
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
    atoms = tuple(plan_atom(part, head) for part in places)
    offsets = tuple(plain_tree(tree, learnt=()) for tree in formula.offsets)
    inputs = _inputs([tree for atom in atoms for tree in atom.trees] + list(offsets))
    as_labels = {atom.trees[0].name for atom in atoms if atom.is_factor and isinstance(atom.trees[0], Name)}
    kinds = {name: head[name].kind for name in inputs}
    labelled = {name: None for name in inputs if name in as_labels or kinds[name] in LABEL_KINDS}
    return FormulaDesign(
        description=description,
        response=formula.response,
        intercept=formula.intercept,
        numeric=tuple(name for name in inputs if name not in labelled),
        labelled=tuple(labelled),
        dates=tuple(name for name in inputs if kinds[name] == "date"),
        atoms=atoms,
        terms=tuple(tuple(places[part] for part in term) for term in formula.terms),
        offsets=offsets,
    )


def _inputs(trees: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for tree in trees for name in expressions.names(tree)))


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaDesign(Design):
    kind = "formula"

    atoms: tuple[Atom, ...]
    terms: tuple[Term, ...]
    full: frozenset[Term] = frozenset()  # the terms that keep a column for every level

    def penalised(self, free: Collection[str | int]) -> FormulaDesign:
        kept = (term for term in self.terms if not any(same_term(term_label(self.atoms, term), name) for name in free))
        return replace(self, full=frozenset(kept))

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.atoms, self.terms, intercept=self.intercept, full=self.full)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def groups(self) -> tuple[ColumnGroup, ...]:
        return self.layout.groups

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return _inputs([tree for atom in self.atoms for tree in atom.trees])

    @property
    def trees(self) -> tuple[Node, ...]:
        return (*super().trees, *(tree for atom in self.atoms for tree in atom.trees))

    @cached_property
    def _factor_terms(self) -> list[Term]:
        terms = (term for term in self.terms if all(self.atoms[at].is_factor for at in term))
        return sorted(terms, key=lambda term: (term in self.full, len(term)))

    @cached_property
    def cell_terms(self) -> tuple[CellTerm, ...]:
        atoms = self.atoms
        return tuple(
            CellTerm(
                term_label(atoms, term),
                tuple(atoms[at].label for at in term),
                tuple(atoms[at].levels for at in term),
                term in self.full,
            )
            for term in self._factor_terms
        )

    def survey(self, table: Table, mass: Array) -> Any:
        for tree in self.offsets:
            self.evaluate(tree, table)
        found: dict[Any, Any] = {"n": len(table)}
        for at, atom in enumerate(self.atoms):
            if atom.is_factor:
                found[at] = tally(self._factor_column(atom, table), mass)
            elif (
                atom.is_plain and not is_learnt(tree := atom.trees[0]) and getattr(tree, "name", "") not in self.numeric
            ):
                found[at] = Span.of(self.evaluate(tree, table))
        return found

    def learn(self, rows: UsedRows, survey: Any) -> tuple[Self, list[Diagnostic]]:
        assert self.seen is not None
        spans = {name: Span(*ends) for name, *ends in zip(self.numeric, self.seen.low, self.seen.high, strict=True)}
        atoms, notes = [], []
        for at, atom in enumerate(self.atoms):
            atom = replace(atom, trees=tuple(learn_scalars(tree, rows) for tree in atom.trees))
            if atom.is_factor:
                may_be_unique = "counts" in rows.roles or bool(self.full)
                atom, doubts = learn_factor(atom, survey[at], rows, 0 if may_be_unique else survey["n"])
                notes += doubts
            elif atom.learner is not None:
                atom = replace(atom, basis=atom.learner([*map(rows.summer, atom.trees)], atom.label), learner=None)
            else:
                span = survey.get(at) or spans.get(getattr(atom.trees[0], "name", ""))
                span = span or rows.summer(atom.trees[0])(lambda values, _: Span.of(values))
                atom = replace(atom, bounds=(span.low, span.high))
            atoms.append(atom)
        design = replace(self, atoms=tuple(atoms))
        dummies = sum(group.stop - group.start for group in design.groups if group.has_factor)
        if len(set(design.names)) < len(design.names):
            twice = {name for name in design.names if design.names.count(name) > 1}
            raise RiskfitError(f"Two coefficients would be named {listing(twice)}. Rename that column.")
        return (
            replace(design, sparse=True)
            if dummies > SPARSE_FROM_COLUMNS and dummies * survey["n"] > SPARSE_FROM_CELLS
            else design
        ), notes

    def ranges(self) -> Span:
        low, high = np.ones(len(self.names)), np.ones(len(self.names))
        for group, members in zip(self.groups, self.layout.members, strict=True):
            ends = [1.0]
            for atom in (self.atoms[at] for at in members):
                ends = [end * other for end in ends for other in ((0.0, 1.0) if atom.is_factor else atom.bounds)]
            low[group.start : group.stop], high[group.start : group.stop] = min(ends), max(ends)
        return Span(low, high)

    def block_rows(self, table: Table) -> int:
        if not self.sparse:
            return dense_block_rows(len(self.names))
        stored = sum(np.prod([part.width for part in _numbers(group)]) for group in self.groups)
        return sparse_block_rows(len(self.names), stored=float(stored))

    def _factor_column(self, atom: Atom, table: Table) -> Column:
        tree = atom.trees[0]
        return (
            self.labels(table, tree.name)
            if isinstance(tree, Name)
            else Column(atom.label, "number", self.evaluate(tree, table))
        )

    def _values(self, atom: Atom, table: Table, unseen: str) -> Array:
        """A factor's codes, with −1 for an unseen level; a number's values; or a basis's columns, one to a row."""
        if not atom.is_factor:
            values = [self.evaluate(tree, table) for tree in atom.trees]
            return values[0][None] if atom.basis is None else atom.basis.columns(*values).T
        own, labels, lookup = self._factor_column(atom, table).among(atom.levels)
        codes = own.astype(np.int32) if np.array_equal(lookup, np.arange(len(lookup))) else lookup.take(own)
        if unseen == "error" and lookup.min() < 0 and codes.min() < 0:
            new = [repr(labels[code]) for code in np.unique(own[codes < 0])]
            raise RiskfitError(
                f"{atom.label} is {listing(new)} in row "
                f"{listing(table.name_rows(table.positions[codes < 0]), most=3)}, "
                f'which training never saw (it had {listing(atom.levels)}). unseen="average" uses the average level.'
            )
        return codes

    def encode(self, table: Table, *, unseen: str = "error", cells: bool = False) -> Encoded:
        values = [self._values(atom, table, unseen) for atom in self.atoms]
        has_unseen = unseen != "error" and any(own.ndim == 1 and own.min() < 0 for own in values)
        groups = list(zip(self.groups, self.layout.members, strict=True))[self.intercept :]
        coded = [self.sparse and not has_unseen and group.has_factor for group, _ in groups]
        spelt = [
            _spelt_out(group, [values[at] for at in members])
            for (group, members), is_coded in zip(groups, coded, strict=True)
            if not is_coded
        ]
        dense = (_stacked(spelt) if spelt else np.empty((0, len(table)))).T
        codes = [
            one
            for (group, members), is_coded in zip(groups, coded, strict=True)
            if is_coded
            for one in _coded(group, [values[at] for at in members])
        ]
        X = (
            SparseMatrix.from_codes(dense, codes, intercept=self.intercept)
            if codes
            else DenseMatrix(dense, self.intercept)
        )
        offset = sum(self.evaluate(tree, table) for tree in self.offsets) if self.offsets else None
        by_term = [
            _cell([values[at] for at in term], [len(self.atoms[at].levels) for at in term])
            for term in (self._factor_terms if cells else ())
        ]
        return Encoded(X, offset, np.stack(by_term).T if by_term else None)  # type: ignore[arg-type]

    def own_json(self) -> dict[str, Any]:
        return {
            "atoms": [atom.to_json() for atom in self.atoms],
            "terms": self.terms,
            "full": sorted(self.full),
        }

    @classmethod
    def own_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            "atoms": tuple(map(Atom.from_json, saved["atoms"])),
            "terms": tuple(tuple(term[: grammar.MOST_ORDER]) for term in saved["terms"]),
            "full": frozenset(map(tuple, saved["full"])),
        }


def _numbers(group: ColumnGroup) -> list[Any]:
    return [part for part in group.parts if not isinstance(part, FactorCoding)]


def _stacked(tables: Sequence[Array]) -> Array:
    """One above the other.

    Columns that lie evenly spaced in one array, as a pandas frame's often do, are not copied.
    """
    first = tables[0]
    if len(tables) > 4 and first.base is not None and first.strides[1] == 8:
        alike = all(
            own.base is first.base and own.shape == (1, first.shape[1]) and own.strides[1] == 8 for own in tables
        )
        steps = set(np.diff([own.__array_interface__["data"][0] for own in tables]).tolist()) if alike else set()
        if len(steps) == 1 and (step := steps.pop()) >= first.nbytes:
            return np.lib.stride_tricks.as_strided(first, (len(tables), first.shape[1]), (step, 8), writeable=False)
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
