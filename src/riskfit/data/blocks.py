"""Data is something you can sum a function over, one block of rows at a time.

Memory, files and Dask differ in `Dataset.sum` alone, so no statistic is written twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from riskfit.data.matrix import Matrix, Rows
from riskfit.data.summing import sum_in_order, sum_on_threads
from riskfit.linalg import Array

Total = TypeVar("Total")


@dataclass(frozen=True)
class Block:
    """Some of the rows that a fit uses."""

    X: Matrix
    y: Array
    index: Array  # each row's position in the user's data, increasing
    weight: Array | None = None  # sampling weights, with mean 1 over all the rows used
    count: Array | None = None  # how many times each row stands
    offset: Array | None = None
    cluster: Array | None = None  # codes from 0, with a column for each way of clustering
    time: Array | None = None
    score: Array | None = None  # a kinked loss's subgradient in η, as its solver found it
    limit: Array | None = None  # added to η while fitting, to send separated rows to their limit

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def mass(self) -> Array | None:
        """Each row's multiplier in a sum: weight × count."""
        if self.weight is None or self.count is None:
            return self.count if self.weight is None else self.weight
        return self.weight * self.count

    @property
    def masses(self) -> Array:
        """`mass`, with ones spelt out."""
        return np.ones(len(self)) if self.mass is None else self.mass

    def total(self, values: Array) -> Any:
        """The sum of per-row values, with weights and counts."""
        return values.sum(axis=0) if self.mass is None else self.mass @ values

    def rows(self, rows: Rows) -> Block:
        return Block(self.X.rows(rows), **{name: values[rows] for name, values in self._arrays().items()})

    def _arrays(self) -> dict[str, Array]:
        return {name: values for name in _ARRAY_FIELDS if (values := getattr(self, name)) is not None}

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        arrays = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in blocks[0]._arrays()}
        return Block(blocks[0].X.stack([block.X for block in blocks]), **arrays)


_ARRAY_FIELDS = [field.name for field in fields(Block) if field.name != "X"]


@dataclass(frozen=True)
class Part:
    """A run of the user's rows that is in memory. Blocks are built from it on demand, so it is never copied whole."""

    n_rows: int
    load: Callable[[slice], Block]  # the rows in a range that the fit uses; may be empty
    block_rows: int


class Partitioned(Protocol):
    """Storage that is visited a piece at a time, such as files or a Dask frame."""

    def sum(self, function: Callable[[Any], Total], columns: Sequence[str]) -> Total: ...


@dataclass(frozen=True)
class Stream:
    """Rows that are read, and encoded, anew on each pass."""

    source: Partitioned
    columns: tuple[str, ...]
    encode: Callable[[Any], Part]


@dataclass(frozen=True)
class Dataset:
    """Stored rows, and the steps that each block goes through before a function sees it."""

    storage: Part | Stream
    steps: tuple[Callable[[Block], Block], ...] = ()

    @staticmethod
    def of(block: Block, block_rows: int | None = None) -> Dataset:
        return Dataset(Part(len(block), block.rows, block_rows or max(len(block), 1)))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.storage, Part)

    def map(self, step: Callable[[Block], Block]) -> Dataset:
        return replace(self, steps=(*self.steps, step))

    def where(self, keep: Callable[[Block], Array]) -> Dataset:
        return self.map(lambda block: block.rows(np.flatnonzero(keep(block))))

    def sum(self, function: Callable[[Block], Total]) -> Total:
        """Add up `function` over the non-empty blocks, in row order, as `summing.add` does; None if there are none."""
        if self._only_block is not None:
            return sum_in_order(function, [self._only_block] if len(self._only_block) else [])
        return sum_together([self], function)

    def collect(self, function: Callable[[Block], Array]) -> Array:
        """Per-row results for every row."""
        return np.concatenate(self.sum(lambda block: [function(block)]))

    def take(self, index: Array) -> Block:
        """The rows at these positions in the user's data, in increasing order of position."""
        return self.where(lambda block: np.isin(block.index, index)).gather()

    def gather(self) -> Block:
        """Every row in one block. This copies, so it is for a few rows or for solvers that need them all."""
        return Block.stack(self.sum(lambda block: [block]))

    @cached_property
    def _only_block(self) -> Block | None:
        """Data that fits in one block is built once."""
        if isinstance(self.storage, Part) and self.storage.n_rows <= self.storage.block_rows:
            return _load(self.storage, self.steps, slice(0, self.storage.n_rows))
        return None


def _load(part: Part, steps: Sequence[Callable[[Block], Block]], rows: slice) -> Block:
    block = part.load(rows)
    for step in steps:
        if len(block):
            block = step(block)
    return block


def sum_together(datasets: Sequence[Dataset], function: Callable[..., Total]) -> Total:
    """Sum a function of one block from each dataset. They must be encodings of the same rows of the same storage."""
    steps = [dataset.steps for dataset in datasets]

    def over(parts: Sequence[Part], summer: Callable[..., Total]) -> Total:
        def on_range(rows: slice) -> Total | None:
            blocks = [_load(part, own, rows) for part, own in zip(parts, steps, strict=True)]
            return function(*blocks) if len(blocks[0]) else None

        n_rows = parts[0].n_rows
        pieces = max(1, -(-n_rows // min(part.block_rows for part in parts)))
        return summer(on_range, [slice(k * n_rows // pieces, (k + 1) * n_rows // pieces) for k in range(pieces)])

    streams = [dataset.storage for dataset in datasets if isinstance(dataset.storage, Stream)]
    if not streams:
        return over([dataset.storage for dataset in datasets if isinstance(dataset.storage, Part)], sum_on_threads)
    encoders = [stream.encode for stream in streams]
    columns = list(dict.fromkeys(name for stream in streams for name in stream.columns))
    return streams[0].source.sum(lambda table: over([encode(table) for encode in encoders], sum_in_order), columns)
