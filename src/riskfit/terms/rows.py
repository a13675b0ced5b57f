"""Which of the user's rows a fit uses, and how they become blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.blocks import Block, Dataset, Part, Stream
from riskfit.data.columns import Column
from riskfit.data.labels import sorted_labels
from riskfit.data.matrix import DenseMatrix, Rows
from riskfit.data.quantiles import Summer
from riskfit.data.table import MemorySource, Source, Table
from riskfit.errors import RiskfitError
from riskfit.expressions import Name, Node
from riskfit.linalg import Array
from riskfit.terms.design import Design

MULTIPLIERS = ("weights", "counts")


@dataclass(frozen=True)
class UsedRows:
    """One mask over every input."""

    source: Source
    design: Design
    roles: Mapping[str, str]  # weights, counts, offset, time, cluster and cluster2 -> a column
    with_outcome: bool = True
    shared: tuple[str, ...] = ()  # other models' inputs, when several must have the same rows
    gappy: tuple[str, ...] = ()  # the inputs that some row lacks

    @property
    def others(self) -> tuple[str, ...]:
        """The inputs that are not the design's."""
        outcome = expressions.names(self.design.response) if self.with_outcome else ()
        return tuple(dict.fromkeys([*outcome, *self.roles.values(), *self.shared]))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.design.columns_read, *self.others]))

    def screen(self, table: Table, names: tuple[str, ...]) -> tuple[Array | None, dict[str, Array]]:
        """The places of the rows to use (None for all), and the rows that lack each of these inputs."""
        gaps = {name: gap for name in names if (gap := self.design.gaps(table, name)).any()}
        zeros = [table[self.roles[role]].numbers() == 0 for role in MULTIPLIERS if role in self.roles]
        unused = [*gaps.values(), *(zero for zero in zeros if zero.any())]
        return (np.flatnonzero(~np.logical_or.reduce(unused)) if unused else None), gaps

    def used(self, table: Table) -> Table:
        places, _ = self.screen(table, self.gappy)
        return table if places is None else table.rows(places)

    def role(self, table: Table, role: str) -> Array | None:
        return table[self.roles[role]].numbers() if role in self.roles else None

    def counts(self, table: Table) -> Array:
        counts = self.role(table, "counts")
        return np.ones(len(table)) if counts is None else counts

    def masses(self, table: Table) -> Array:
        weights = self.role(table, "weights")
        return self.counts(table) if weights is None else self.counts(table) * weights

    def outcome(self, table: Table) -> Column:
        response = self.design.response
        if isinstance(response, Name):
            return table[response.name]
        return Column(self.design.outcome_name, "number", self.design.evaluate(response, table))

    def in_order(self, tree: Node, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        """Some labels of an expression, in the order that its column declares, or else sorted."""
        return self.source.head[tree.name].in_order(labels) if isinstance(tree, Name) else sorted_labels(labels)

    def sum(self, function: Callable[[Table], Any], columns: tuple[str, ...] | None = None) -> Any:
        """Sum over the tables of rows used, reading only these inputs and what decides the mask."""
        multipliers = [self.roles[role] for role in MULTIPLIERS if role in self.roles]
        inputs = self.columns if columns is None else (*columns, *self.gappy, *multipliers)
        read = [name for name in self.columns if name in inputs]
        return self.source.sum(lambda table: function(used) if len(used := self.used(table)) else None, read)

    def summer(self, tree: Node) -> Summer:
        """For learning from an expression's values, each with its count."""

        def values(table: Table) -> tuple[Array, Array]:
            return self.design.evaluate(tree, table), self.counts(table)

        if not isinstance(self.source, MemorySource):
            return lambda function: self.sum(lambda table: function(*values(table)), expressions.names(tree))
        held = values(self.used(self.source.head))
        return lambda function: function(*held)


@dataclass(frozen=True)
class Reader:
    """Builds blocks from tables, anew on each pass."""

    rows: UsedRows
    unseen: str = "error"
    cells: bool = False
    mean_weight: float = 1.0
    proportions: bool = False
    units: Mapping[str, pd.Index] = field(default_factory=dict)  # cluster, cluster2 and time -> their sorted labels

    def dataset(self) -> Dataset:
        source = self.rows.source
        if isinstance(source, MemorySource):
            return Dataset(self.part(source.head))
        return Dataset(Stream(source, self.rows.columns, self.part))

    def part(self, table: Table) -> Part:
        codes = {role: unit_codes(table[self.rows.roles[role]], labels) for role, labels in self.units.items()}
        return Part(len(table), partial(self._load, table, codes), self.rows.design.block_rows(table))

    def _load(self, whole: Table, codes: dict[str, Array], rows: Rows) -> Block:
        table, codes = whole.rows(rows), {role: values[rows] for role, values in codes.items()}
        places, _ = self.rows.screen(table, self.rows.gappy)
        if places is not None:
            table, codes = table.rows(places), {role: values[places] for role, values in codes.items()}
        if not len(table):
            return Block(DenseMatrix(np.empty((0, 0))), np.empty(0), np.empty(0, np.int64))
        X, offset, cells = self.rows.design.encode(table, unseen=self.unseen, cells=self.cells)
        weight, given = self.rows.role(table, "weights"), self.rows.role(table, "offset")
        clusters = [codes[role] for role in ("cluster", "cluster2") if role in codes]
        block = Block(
            X,
            self._outcomes(table),
            table.positions,
            weight=None if weight is None else weight / self.mean_weight,
            count=self.rows.role(table, "counts"),
            offset=given if offset is None else offset if given is None else offset + given,
            cluster=np.column_stack(clusters) if clusters else None,
            time=codes.get("time"),
            cells=cells,
        )
        return _split_proportions(block) if self.proportions else block

    def _outcomes(self, table: Table) -> Array:
        if not self.rows.with_outcome:
            return np.full(len(table), np.nan)
        column, classes = self.rows.outcome(table), self.rows.design.classes
        if classes is None or (classes == (0, 1) and column.kind in ("number", "id", "boolean")):
            return column.numbers()
        codes, _, places = column.among(classes)
        return places[codes].astype(np.float64)


def unit_codes(column: Column, known: pd.Index) -> Array:
    codes, labels = column.distinct()
    return np.append(known.get_indexer(labels), -1)[codes]


def _split_proportions(block: Block) -> Block:
    """A proportion of a count becomes two rows: so many events, and so many others."""
    events = block.counts * block.y
    events = np.where(np.abs(events - np.rint(events)) < 1e-9 * block.counts, np.rint(events), events)
    counts = np.column_stack([block.counts - events, events]).ravel()
    kept = np.flatnonzero(counts)
    return replace(block.rows(kept // 2), y=kept % 2 * 1.0, count=counts[kept])


def refuse_rows(table: Table, bad: Array, values: Array, what: str, remedy: str) -> None:
    if bad.any():
        at = int(np.argmax(bad))
        row = table.name_rows(table.positions[at : at + 1])[0]
        raise RiskfitError(f"{what} is {values[at]:g} in row {row}. {remedy}")
