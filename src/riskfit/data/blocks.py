"""Data is something you can sum a function over, one block of rows at a time.

Memory, files and Dask differ in `Dataset.sum` alone, so no statistic is written twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from riskfit.data.matrix import BLOCK_CELLS, DenseMatrix, Matrix, Rows
from riskfit.data.summing import stable_order, sum_in_order, sum_on_threads
from riskfit.data.table import MemorySource, Source, Table
from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.runtime import blas

Total = TypeVar("Total")

MOST_HELD_CELLS = 8_000_000  # 64 MB: keeping rows saves building them on each pass, at the cost of a copy
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Block:
    """Some of the rows that a fit uses."""

    X: Matrix
    y: Array
    index: Array  # each row's position in the user's data
    weight: Array | None = None  # sampling weights, with mean 1 over all the rows used
    count: Array | None = None  # how many times each row stands
    offset: Array | None = None
    cluster: Array | None = None  # codes from 0, with a column for each way of clustering
    time: Array | None = None  # the rank of each row's time among the distinct times
    cells: Array | None = None  # codes from 0, with a column for each term that is made of factors alone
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

    @property
    def counts(self) -> Array:
        """`count`, with ones spelt out."""
        return np.ones(len(self)) if self.count is None else self.count

    @cached_property
    def keys(self) -> Array:
        """What tells rows apart. A proportion stands as two rows, its events and the rest, with one position."""
        return 2 * self.index + (self.y == 1 if self.y.ndim == 1 else 0)

    def recounted(self, count: Array) -> Block:
        """The rows with new counts, but for those that no longer stand."""
        block = replace(self, count=count)
        return block if count.all() else block.rows(np.flatnonzero(count))

    def pieces(self, width: int) -> list[Block]:
        """Runs of rows that are short enough to spell out with this many numbers each."""
        rows = max(16, 4 * BLOCK_CELLS // max(width, 1))
        return [self] if len(self) <= rows else [self.rows(slice(at, at + rows)) for at in range(0, len(self), rows)]

    def total(self, values: Array) -> Any:
        """The sum of per-row values, with weights and counts."""
        return values.sum(axis=0) if self.mass is None else self.mass @ values

    def rows(self, rows: Rows) -> Block:
        return Block(self.X.rows(rows), **{name: values[rows] for name, values in self._arrays().items()})

    def _arrays(self) -> dict[str, Array]:
        arrays = {}
        for name in _ARRAY_FIELDS:
            values = getattr(self, name)
            if values is not None:
                arrays[name] = values
        return arrays

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        arrays = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in blocks[0]._arrays()}
        return Block(blocks[0].X.stack([block.X for block in blocks]), **arrays)


View = Callable[[Block], Block]  # leaves some of a block's rows, or changes their counts

_ARRAY_FIELDS = [field.name for field in fields(Block) if field.name != "X"]


@dataclass(frozen=True)
class ByRow:
    """Values for some rows, found again by the rows' keys."""

    keys: Array  # increasing
    values: Array

    @staticmethod
    def of(keys: Array, values: Array) -> ByRow:
        order = np.argsort(keys, kind="stable")
        return ByRow(keys[order], values[order])

    def find(self, block: Block) -> tuple[Array, Array]:
        """The places in the block that have a value, and those values."""
        if not len(self.keys):
            return np.empty(0, int), self.values
        at = np.minimum(np.searchsorted(self.keys, block.keys), len(self.keys) - 1)
        places = np.flatnonzero(self.keys[at] == block.keys)
        return places, self.values[at[places]]


@dataclass(frozen=True)
class Part:
    """A run of the user's rows that is in memory. Blocks are built from it on demand, so it is never copied whole."""

    n_rows: int
    load: Callable[[Rows], Block]  # those of these rows that the fit uses; may be empty
    block_rows: int
    index: Array | None = None  # the rows' positions in the user's data, unless they are all of it


@dataclass(frozen=True)
class Stream:
    """Rows that are read, and encoded, anew on each pass."""

    source: Source
    columns: tuple[str, ...]
    encode: Callable[[Any], Part]


@dataclass(frozen=True)
class Dataset:
    """Stored rows, and the steps that each block goes through before a function sees it."""

    storage: Part | Stream
    steps: tuple[Callable[[Block], Block], ...] = ()

    @staticmethod
    def of(block: Block, block_rows: int | None = None) -> Dataset:
        return Dataset(Part(len(block), block.rows, block_rows or max(len(block), 1), block.index))

    @staticmethod
    def of_source(source: Source, columns: tuple[str, ...], encode: Callable[[Table], Part]) -> Dataset:
        """The rows that `encode` makes of these columns of a source's tables."""
        return Dataset(encode(source.head) if isinstance(source, MemorySource) else Stream(source, columns, encode))

    @property
    def _in_memory(self) -> bool:
        return isinstance(self.storage, Part)

    def check_in_memory(self, refusal: str) -> None:
        """For work that picks rows at will. Rows that have to be read in order are refused with this message."""
        if not self._in_memory:
            raise RiskfitError(refusal)

    def relative_cost(self, arithmetic: float) -> float:
        """Of a pass that does so many times a plain one's arithmetic. Reading a stream outweighs any of that."""
        return arithmetic if self._in_memory else 1.0

    def pairs_with(self, other: Dataset) -> bool:
        """Whether `sum_together` can take the two, given that they hold the same rows."""
        return self._in_memory == other._in_memory

    def gather_sample(self, share: float) -> Block | None:
        """About this share of the rows in one block; None where they would have to come from other machines."""
        is_remote = isinstance(self.storage, Stream) and getattr(self.storage.source, "is_remote", False)
        return None if is_remote else self.sample(share).gather()

    def map(self, step: Callable[[Block], Block]) -> Dataset:
        return replace(self, steps=(*self.steps, step))

    def where(self, keep: Callable[[Block], Array]) -> Dataset:
        return self.map(lambda block: block.rows(np.flatnonzero(keep(block))))

    def sum(self, function: Callable[[Block], Total]) -> Total:
        """Add up `function` over the non-empty blocks, in row order, as `summing.add` does; None if there are none."""
        if self._only_block is not None:
            n_rows, width = self._only_block.X.shape
            products = n_rows * width**2 if isinstance(self._only_block.X, DenseMatrix) else 0
            with blas.parallel(products):
                return sum_in_order(function, [self._only_block] if n_rows else [])
        return sum_together([self], function)

    def collect(self, function: Callable[[Block], Array]) -> Array:
        """Per-row results for every row."""
        return np.concatenate(self.sum(lambda block: [function(block)]))

    def sum_by_group(self, group: Callable[[Block], Array], function: Callable[[Block], Total]) -> Total | None:
        """Like `sum`, over blocks that each hold whole groups. None for a stream, whose rows cannot be regrouped."""
        part = self.storage
        if not isinstance(part, Part):
            return None
        if self._only_block is not None:
            return self.sum(function)
        index, groups = map(np.concatenate, self.sum(lambda block: ([block.index], [group(block)])))
        by_position = np.full(part.n_rows if part.index is None else part.index.max() + 1, -1)
        by_position[index] = groups
        by_row = by_position if part.index is None else by_position[part.index]
        order = stable_order(by_row + 1)
        ordered = by_row[order]
        first = np.searchsorted(ordered, 0)
        cuts = np.unique(np.searchsorted(ordered, ordered[first :: part.block_rows]))
        return sum_on_threads(lambda rows: function(_load(part, self.steps, rows)), np.split(order, cuts)[1:])

    def by_table(self) -> Iterator[Dataset]:
        """The source's tables, one at a time, each as data in memory."""
        stream = self.storage
        if not isinstance(stream, Stream):
            return iter([self])
        return (replace(self, storage=stream.encode(table)) for table in stream.source.tables(stream.columns))

    def sample(self, share: float, seed: int = 0) -> Dataset:
        """About this share of the rows, chosen by their positions, so that any storage gives the same ones."""
        stored = self.storage
        if share >= 1:
            return self
        if self.steps or (isinstance(stored, Part) and stored.index is not None):
            return self.where(lambda block: uniform(block.index, seed) < share)
        if isinstance(stored, Part):
            return Dataset(_sampled(stored, 0, share, seed))
        return Dataset(replace(stored, encode=lambda table: _sampled(stored.encode(table), table.start, share, seed)))

    def gather(self) -> Block:
        """Every row in one block. This copies, so it is for a few rows or for solvers that need them all."""
        if isinstance(self.storage, Part) and self._only_block is None and not self.steps:
            return self.storage.load(slice(0, self.storage.n_rows))
        return Block.stack(self.sum(lambda block: [block]))

    def held(self, cells: float) -> Dataset:
        """The same rows, built once and kept, if they are in memory and the number of their cells is small."""
        if not self._in_memory or cells > MOST_HELD_CELLS or self._only_block is not None:
            return self
        block = self.gather()
        return Dataset.of(block, max(-(-len(block) // 2), 4 * BLOCK_CELLS // max(block.X.shape[1], 1)))

    @cached_property
    def _only_block(self) -> Block | None:
        """Data that fits in one block is built once."""
        if isinstance(self.storage, Part) and self.storage.n_rows <= self.storage.block_rows:
            return _load(self.storage, self.steps, slice(0, self.storage.n_rows))
        return None


def uniform(positions: Array, seed: int) -> Array:
    """A random number in [0, 1) that depends on a position and the seed alone, by multiplicative hashing."""
    state = (positions.astype(np.uint64) + np.uint64((seed * 0x632BE59BD9B4E019 + 1) % 2**64)) * _ODD
    state = (state ^ (state >> np.uint64(31))) * _ODD
    return (state >> np.uint64(11)).view(np.int64) / 2.0**53


def _sampled(part: Part, start: int, share: float, seed: int) -> Part:
    """The other rows are never built."""
    chosen = np.flatnonzero(uniform(np.arange(start, start + part.n_rows), seed) < share)
    return Part(len(chosen), lambda rows: part.load(chosen[rows]), part.block_rows, chosen + start)


def _load(part: Part, steps: Sequence[Callable[[Block], Block]], rows: Rows) -> Block:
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
