"""Levels, cells and 0/1 columns in which some outcome never occurs.

Their rows are sent to their limit, so the other coefficients are as if those rows were absent. Afterwards θ moves in
the null space so that each such cell expects half an event, or as many as at the average level if that is fewer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from riskfit.data.blocks import Block, ByRow, Dataset
from riskfit.linalg import Array
from riskfit.losses.base import LARGEST_LOG, Loss
from riskfit.model.minimising import minimise
from riskfit.model.problem import Problem
from riskfit.solvers.objective import Objective
from riskfit.terms.design import Design, FactorCoding

ROUNDING = 1e-13  # a difference of two sums that is below this share of them is 0
BINARY = 1e-9  # Σ x(1 − x) below this shows that a column between 0 and 1 holds nothing in between
LEAST_SHARE = 1e-9  # of half an event: a floor on what a row expects, which keeps its η finite
NULL_EIGENVALUE = 1e-12  # a share of the largest that is only rounding
PLACING_TOLERANCE = 1e-14  # the solver's, for effects that are set by convention and not estimated


@dataclass(frozen=True)
class Cells:
    """Sets of rows that have a free parameter of their own: the factor terms' cells, and the 0/1 columns' two sides."""

    design: Design
    terms: tuple[int, ...]  # the number of cells in each term
    columns: Array

    @staticmethod
    def of(problem: Problem) -> Cells:
        design, coordinates = problem.bound.design, problem.coordinates
        ranges, binary = design.ranges(), np.zeros(coordinates.width, bool)
        unpenalised = problem.free.all()
        if unpenalised or coordinates.rotation is None:
            binary[coordinates.kept if unpenalised else coordinates.kept[problem.free[: coordinates.size]]] = True
        for group in design.groups:
            binary[group.start : group.stop] &= not all(isinstance(part, FactorCoding) for part in group.parts)
        binary &= (ranges.low == 0) & (ranges.high == 1)
        binary[0] |= problem.partial and design.intercept  # a fold can lack an outcome altogether
        shrinks = problem.penalty is not None and problem.penalty.strength != 0
        terms = design.cell_terms if problem.bound.request.cells else ()
        return Cells(design, tuple(term.size for term in terms if not (term.full and shrinks)), np.flatnonzero(binary))

    def totals(self, block: Block, values: Array) -> Array:
        """The sums of per-row values (rows × any number) in each cell."""
        found = [
            np.column_stack([np.bincount(_cell(block, at), column, size) for column in values.T])
            for at, size in enumerate(self.terms)
        ]
        if len(self.columns):
            inside = block.X.tdot(values)[self.columns]
            outside = values.sum(axis=0) - inside
            found += [inside, np.where(outside > ROUNDING * inside, outside, 0.0) * self.design.intercept]
        return np.concatenate(found)

    def by_row(self, block: Block, values: Array) -> Array:
        """For each row, the sum of the values of the cells that it is in."""
        *by_term, inside, outside = np.split(values, np.cumsum([*self.terms, len(self.columns)]))
        found = sum((own[_cell(block, at)] for at, own in enumerate(by_term)), np.zeros((len(block), values.shape[1])))
        if not len(self.columns):
            return found
        by_column = np.zeros((block.X.shape[1], values.shape[1]))
        by_column[self.columns] = inside - outside
        return found + block.X.dot(by_column) + outside.sum(axis=0)

    def label(self, cell: int) -> str:
        for term, size in zip(self.design.cell_terms, self.terms, strict=False):
            if cell < size:
                return term.label(cell)
            cell -= size
        return f"{self.design.names[self.columns[cell % len(self.columns)]]} = {int(cell < len(self.columns))}"


@dataclass(frozen=True)
class Separation:
    loss: Loss
    cells: Cells
    rounds: tuple[Array, ...]  # cells × outcomes: which never occur. Setting some rows aside can expose more
    average: Array | None = None  # θ with the separated cells at the average level
    left_out: ByRow | None = None  # for each separated row, its η when it is left out
    df_per_row: float = 0.0

    def absent(self, block: Block) -> Array:
        """For each row, the outcomes that get no probability in the limit."""
        absent = np.zeros((len(block), len(np.asarray(self.loss.limits))), np.bool_)
        for lacking in self.rounds:
            absent |= (self.cells.by_row(block, lacking * 1.0) > 0.5) & _undecided(absent)
        return absent

    def holds(self, block: Block) -> Array:
        """Which rows are separated."""
        return np.asarray(self.absent(block).any(axis=1))

    def limited(self, block: Block) -> Block:
        return replace(block, limit=self.absent(block) @ self.loss.limits)

    def leverage(self, block: Block) -> Array:
        """The separated rows share the degrees of freedom of their effects equally."""
        return self.holds(block) * self.df_per_row

    def labels(self) -> list[str]:
        return [self.cells.label(int(cell)) for cell in np.flatnonzero(np.sum(self.rounds, axis=(0, 2)))]


def _cell(block: Block, term: int) -> Array:
    assert block.cells is not None
    return block.cells[:, term]


def _undecided(absent: Array) -> Array:
    """Which rows have a choice of outcomes left. Of several classes, one must remain."""
    fewest = 1 if absent.shape[1] > 1 else 0
    return ((~absent).sum(axis=1) > fewest)[:, None]


def find_separation(problem: Problem) -> Separation | None:
    loss = problem.model.loss
    if loss.limits is None or problem.averager is None:
        return None
    cells = Cells.of(problem)
    if not cells.terms and not len(cells.columns):
        return None
    found = Separation(loss, cells, ())
    while True:

        def count(block: Block, found: Separation = found) -> tuple[Array, Array]:
            occurs = loss.evidence(block.y) > 0
            absent = found.absent(block)
            possible = ~absent & _undecided(absent) if found.rounds else np.ones((len(block), 1), bool)
            ones = np.ones(len(block))
            fractions = np.empty(0)
            if len(cells.columns):
                fractions = (block.X.tdot(ones) - block.X.squares(ones))[cells.columns]
            return cells.totals(block, np.hstack([occurs & possible, possible]) * 1.0), fractions

        totals, fractions = problem.raw.sum(count)
        lacking = (totals[:, : len(loss.limits)] < 0.5) & (totals[:, len(loss.limits) :] > 0.5)
        lacking[sum(cells.terms) :] &= np.tile(fractions < BINARY, 2)[:, None]
        if not lacking.any():
            return found if found.rounds else None
        found = replace(found, rounds=(*found.rounds, lacking))


def place(
    separation: Separation, problem: Problem, average: Array, directions: Array
) -> tuple[Array, Array, Separation]:
    """Move θ from the average level to half an event. Also gives the directions that no row sees at all."""
    loss, model, cells = separation.loss, problem.model, separation.cells
    raw = problem.raw.where(separation.holds).gather()
    block = problem.coordinates.block(raw)
    absent = separation.absent(raw)
    lacking = np.any(separation.rounds, axis=0)
    expected = loss.evidence(loss.link.mean(model.eta(block, average)))
    in_cell = cells.totals(raw, expected * raw.masses[:, None] * absent) * lacking
    # A row in several such cells goes by the mean of their totals.
    around = cells.by_row(raw, in_cell) / np.maximum(cells.by_row(raw, lacking * 1.0), 1.0)
    half = 0.5 * loss.event_size(problem.raw)

    def shrunk(total: Array) -> Array:
        wanted = np.where(absent, expected * half / np.maximum(total, half), 0.0)
        rest = np.where(absent, 0.0, np.maximum(expected, 1e-290))
        rest *= (1 - wanted.sum(axis=1, keepdims=True)) / np.maximum(rest.sum(axis=1, keepdims=True), 1e-300)
        return loss.from_evidence(np.maximum(wanted + rest, LEAST_SHARE * half))

    own = expected * (1.0 if raw.weight is None else raw.weight[:, None])
    left_out = ByRow.of(raw.keys, np.clip(loss.link.of(shrunk(around - own)), -LARGEST_LOG, LARGEST_LOG))
    pseudo = Objective(model, Dataset.of(replace(block, y=shrunk(around))), raw.masses.sum(), len(average))
    # Which directions these rows see does not depend on their η, which an outlier could have sent anywhere.
    level = model.local(replace(block, offset=None), np.zeros(len(average)))
    values, vectors = np.linalg.eigh(directions.T @ level.total_curvature() @ directions)
    seen = values > NULL_EIGENVALUE * values.max(initial=0.0)
    pseudo = replace(pseudo, subspace=directions @ vectors[:, seen], bounded=True)
    theta = minimise(pseudo, average, None, None, PLACING_TOLERANCE).theta
    placed = replace(separation, average=average, left_out=left_out, df_per_row=seen.sum() / raw.counts.sum())
    return theta, directions @ vectors[:, ~seen], placed
