"""Which columns each interaction gets, so that together they span the model without repeating each other."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.subclasses import is_ours
from riskfit.terms.checks import check_penalty
from riskfit.terms.design import MOST_COLUMNS, ColumnGroup, FactorCoding, NumberCoding
from riskfit.terms.term import Term

Interaction = tuple[int, ...]  # places among the terms. A main effect has one
Coding = dict[int, bool]  # for each factor that is present, whether it drops its first level


class Layout(NamedTuple):
    groups: tuple[ColumnGroup, ...]
    members: tuple[Interaction, ...]  # each group's terms, in the order of its parts
    names: tuple[str, ...]


def term_label(terms: Sequence[Term], interaction: Interaction) -> str:
    return ":".join(terms[at].label for at in interaction) or "Intercept"


def lay_out(
    terms: Sequence[Term], interactions: Sequence[Interaction], *, intercept: bool, full: Collection[Interaction]
) -> Layout:
    """The interactions in `full` keep a column for every level."""
    if intercept:
        interactions = [(), *interactions]
    spanned: set[frozenset[int]] = set()
    codings: dict[Interaction, list[Coding]] = {}
    for interaction in sorted(interactions, key=len):
        if interaction in full:
            codings[interaction] = [{at: False for at in interaction if terms[at].is_factor}]
        else:
            codings[interaction] = _codings(terms, interaction, spanned)
    groups: list[ColumnGroup] = []
    members = []
    start = 0
    for interaction in interactions:
        for coding in codings[interaction]:
            present = tuple(at for at in interaction if at in coding or not terms[at].is_factor)
            parts = tuple(terms[at].coding(coding.get(at, False)) for at in present)
            width = prod(part.width for part in parts)
            if start + width > max(MOST_COLUMNS, len(interactions)):
                raise RiskfitError(
                    f"With {term_label(terms, interaction)} the model has {start + width:,} columns, and the limit is "
                    f"{MOST_COLUMNS:,}. Drop that term, or pool rare levels."
                )
            if width:
                penalty = _penalty([terms[at] for at in present], parts)
                groups.append(ColumnGroup(term_label(terms, interaction), start, start + width, parts, penalty))
                members.append(present)
                start += width
    names = [name for group, own in zip(groups, members, strict=True) for name in _names(terms, group, own)]
    return Layout(tuple(groups), tuple(members), tuple(names))


def _codings(terms: Sequence[Term], interaction: Interaction, spanned: set[frozenset[int]]) -> list[Coding]:
    """An interaction spans a space of contrasts for each subset of its factors, and gets those not yet taken."""
    factors = [at for at in interaction if terms[at].is_factor]
    numbers = frozenset(interaction) - frozenset(factors)
    codings: list[Coding] = []
    for size in range(len(factors) + 1):
        for subset in combinations(factors, size):
            space = numbers | frozenset(subset)
            if space in spanned:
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


def _penalty(terms: Sequence[Term], parts: Sequence[FactorCoding | NumberCoding]) -> Array | None:
    """Each term's penalty, repeated for every combination of the others' columns, and summed."""
    own = [term.penalty for term in terms]
    if all(penalty is None for penalty in own):
        return None
    for term, penalty, part in zip(terms, own, parts, strict=True):
        if penalty is not None and not is_ours(type(term)):
            check_penalty(term.label, penalty, part.width)
    padded = [np.zeros(part.width) if penalty is None else penalty for penalty, part in zip(own, parts, strict=True)]
    total = reduce(_kronecker_sum, padded)
    return total if total.any() else None


def _kronecker_sum(earlier: Array, later: Array) -> Array:
    """The earlier term's columns vary fastest. Two diagonals give a diagonal."""
    if earlier.ndim == later.ndim == 1:
        return np.add.outer(later, earlier).ravel()
    earlier, later = (np.diag(own) if own.ndim == 1 else own for own in (earlier, later))
    return np.kron(np.eye(len(later)), earlier) + np.kron(later, np.eye(len(earlier)))


def _names(terms: Sequence[Term], group: ColumnGroup, members: Interaction) -> list[str]:
    options = [
        terms[at].column_names(isinstance(part, FactorCoding) and part.reduced)
        for at, part in zip(members, group.parts, strict=True)
    ]
    return [":".join(reversed(names)) or "Intercept" for names in product(*reversed(options))]
