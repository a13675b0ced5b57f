"""Which columns each term gets, so that together they span the model without repeating each other."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.terms.atoms import Atom
from riskfit.terms.design import MOST_COLUMNS, ColumnGroup, FactorCoding, NumberCoding

Term = tuple[int, ...]  # places among the atoms
Coding = dict[int, bool]  # for each factor that is present, whether it drops its first level


class Layout(NamedTuple):
    groups: tuple[ColumnGroup, ...]
    members: tuple[Term, ...]  # each group's atoms, in the order of its parts
    names: tuple[str, ...]


def term_label(atoms: Sequence[Atom], term: Term) -> str:
    return ":".join(atoms[at].label for at in term) or "Intercept"


def lay_out(atoms: Sequence[Atom], terms: Sequence[Term], *, intercept: bool, full: Collection[Term]) -> Layout:
    """The terms in `full` keep a column for every level."""
    terms = [()] * intercept + list(terms)
    spanned: set[frozenset[int]] = set()
    codings = {
        term: [{at: False for at in term if atoms[at].is_factor}] if term in full else _codings(atoms, term, spanned)
        for term in sorted(terms, key=len)
    }
    groups: list[ColumnGroup] = []
    members, start = [], 0
    for term in terms:
        for coding in codings[term]:
            present = tuple(at for at in term if at in coding or not atoms[at].is_factor)
            parts = tuple(_part(atoms[at], coding.get(at, False)) for at in present)
            width = prod(part.width for part in parts)
            if start + width > max(MOST_COLUMNS, len(terms)):
                raise RiskfitError(
                    f"With {term_label(atoms, term)} the model has {start + width:,} columns, and the limit is "
                    f"{MOST_COLUMNS:,}. Drop that term, or pool rare levels."
                )
            if width:
                rough = _roughness([atoms[at] for at in present], parts)
                groups.append(ColumnGroup(term_label(atoms, term), start, start + width, parts, rough))
                members.append(present)
                start += width
    names = [name for group, own in zip(groups, members, strict=True) for name in _names(atoms, group, own)]
    return Layout(tuple(groups), tuple(members), tuple(names))


def _codings(atoms: Sequence[Atom], term: Term, spanned: set[frozenset[int]]) -> list[Coding]:
    """A term spans one space of contrasts for each subset of its factors. It gets those that are not yet taken."""
    factors = [at for at in term if atoms[at].is_factor]
    numbers = frozenset(term) - frozenset(factors)
    codings: list[Coding] = []
    for size in range(len(factors) + 1):
        for subset in combinations(factors, size):
            if (space := numbers | frozenset(subset)) in spanned:
                continue
            spanned.add(space)
            coding = dict.fromkeys(subset, True)
            # A space together with the same space times a factor's contrasts is that space times all its levels.
            while merged := next(_merges(codings, coding), None):
                codings.remove(merged[1])
                coding[merged[0]] = False
            codings.append(coding)
    return codings


def _merges(earlier: list[Coding], coding: Coding) -> Iterator[tuple[int, Coding]]:
    return ((at, rest) for rest in earlier for at in coding if at not in rest and coding == rest | {at: True})


def _part(atom: Atom, reduced: bool) -> FactorCoding | NumberCoding:
    return FactorCoding(atom.label, atom.shares, reduced) if atom.is_factor else NumberCoding(atom.label, atom.width)


def _roughness(atoms: Sequence[Atom], parts: Sequence[FactorCoding | NumberCoding]) -> np.ndarray | None:
    own = [None if atom.basis is None else atom.basis.roughness for atom in atoms]
    if all(rough is None for rough in own):
        return None
    padded = [np.zeros(part.width) if rough is None else rough for rough, part in zip(own, parts, strict=True)]
    roughness = reduce(lambda earlier, later: np.add.outer(later, earlier).ravel(), padded)
    return roughness if roughness.any() else None


def _names(atoms: Sequence[Atom], group: ColumnGroup, members: Term) -> list[str]:
    options = []
    for at, part in zip(members, group.parts, strict=True):
        atom = atoms[at]
        if isinstance(part, FactorCoding):
            options.append([f"{atom.label}[{'T.' * part.reduced}{level}]" for level in atom.levels[part.reduced :]])
        else:
            options.append([f"{atom.label}[{end}]" for end in atom.basis.suffixes] if atom.basis else [atom.label])
    return [":".join(reversed(names)) or "Intercept" for names in product(*reversed(options))]
