"""Which of the user's rows a fit uses, and how they become blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.blocks import Block, Dataset, Part
from riskfit.data.columns import Column
from riskfit.data.labels import sorted_labels
from riskfit.data.matrix import DenseMatrix, Rows
from riskfit.data.quantiles import Summer
from riskfit.data.table import Source, Table, summing
from riskfit.expressions import Name, Node
from riskfit.linalg import Array
from riskfit.losses.outcomes import Outcome
from riskfit.terms.design import Design

MULTIPLIERS = ("weights", "counts")


@dataclass(frozen=True)
class UsedRows:
    """One mask over every input."""

    source: Source
    design: Design
    roles: Mapping[str, str]  # weights, counts, offset, time, cluster and cluster2 -> a column
    outcome: Outcome | None  # None for rows that are only to be predicted
    shared: tuple[str, ...] = ()  # other models' inputs, when several must have the same rows
    gappy: tuple[str, ...] = ()  # the inputs that some row lacks

    @property
    def others(self) -> tuple[str, ...]:
        """The inputs that are not the design's."""
        outcome = expressions.names(self.design.response) if self.outcome else ()
        return tuple(dict.fromkeys([*outcome, *self.roles.values(), *self.shared]))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.design.columns_read, *self.others]))

    def screen(self, table: Table, names: tuple[str, ...]) -> tuple[Array | None, dict[str, Array]]:
        """The places of the rows to use (None for all), and the rows that lack each of these inputs."""
        gaps = {}
        for name in names:
            gap = self.design.gaps(table, name)
            if gap.any():
                gaps[name] = gap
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

    def outcome_columns(self, table: Table) -> list[Column]:
        """The parts of the left of the formula."""
        assert self.outcome is not None
        return [self._outcome_column(part, table) for part in self.outcome.parts(self.design.response)]

    def _outcome_column(self, part: Node, table: Table) -> Column:
        if isinstance(part, Name):
            return table[part.name]
        return Column(expressions.render(part), "number", self.design.evaluate(part, table))

    def in_order(self, tree: Node, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        """Some labels of an expression, in the order that its column declares, or else sorted."""
        return self.source.head[tree.name].in_order(labels) if isinstance(tree, Name) else sorted_labels(labels)

    def sum(self, function: Callable[[Table], Any], columns: tuple[str, ...] | None = None) -> Any:
        """Sum over the tables of rows used, reading only these inputs and what decides the mask."""

        def on_used(table: Table) -> Any:
            used = self.used(table)
            return function(used) if len(used) else None

        return self.source.sum(on_used, self._read(columns))

    def _read(self, columns: tuple[str, ...] | None) -> list[str]:
        multipliers = [self.roles[role] for role in MULTIPLIERS if role in self.roles]
        inputs = self.columns if columns is None else (*columns, *self.gappy, *multipliers)
        return [name for name in self.columns if name in inputs]

    def summing(self, prepare: Callable[[Table], Any], columns: tuple[str, ...]) -> Callable[[Callable], Any]:
        """For several sums over what `prepare` makes of the rows used."""

        def prepare_used(table: Table) -> Any:
            used = self.used(table)
            return prepare(used) if len(used) else None

        return summing(self.source, prepare_used, self._read(columns))

    def summer(self, tree: Node) -> Summer:
        """For learning from an expression's values, each with its count."""
        total = self.summing(
            lambda table: (self.design.evaluate(tree, table), self.counts(table)), expressions.names(tree)
        )
        return lambda function: total(lambda prepared: function(*prepared))


@dataclass(frozen=True)
class Reader:
    """Builds blocks from tables, anew on each pass."""

    rows: UsedRows
    unseen: str = "error"
    cells: bool = False
    mean_weight: float = 1.0
    units: Mapping[str, pd.Index] = field(default_factory=dict)  # cluster, cluster2 and time -> their sorted labels

    def dataset(self) -> Dataset:
        return Dataset.of_source(self.rows.source, self.rows.columns, self.part)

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
        if given is not None:
            offset = given if offset is None else offset + given
        clusters = [codes[role] for role in ("cluster", "cluster2") if role in codes]
        block = Block(
            X,
            self._outcomes(table),
            table.positions,
            weight=None if weight is None else weight / self.mean_weight,
            count=self.rows.role(table, "counts"),
            offset=offset,
            cluster=np.column_stack(clusters) if clusters else None,
            time=codes.get("time"),
            cells=cells,
        )
        return block if self.rows.outcome is None else self.rows.outcome.rows(block, self.rows.design.classes)

    def _outcomes(self, table: Table) -> Array:
        if self.rows.outcome is None:
            return np.full(len(table), np.nan)
        return self.rows.outcome.values(self.rows.outcome_columns(table), self.rows.design.classes)


def unit_codes(column: Column, known: pd.Index) -> Array:
    codes, labels = column.distinct()
    return np.append(known.get_indexer(labels), -1)[codes]
