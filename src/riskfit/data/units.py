"""Rows that depend on each other, and so leave together: clusters, and blocks of time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from riskfit.data.blocks import Block, Dataset, View
from riskfit.data.summing import Span
from riskfit.linalg import Array

FEWEST_BLOCKS, MOST_BLOCKS = 5, 40  # enough to show a variance, and few enough to refit for each
BLOCK_LAGS = 4  # so that neighbouring blocks are nearly independent


@dataclass(frozen=True)
class Units:
    """Clusters. Their codes run from 0."""

    count: int

    noun: ClassVar[str] = "cluster"
    new: ClassVar[str] = "cluster"  # what new data is a new one of
    in_time: ClassVar[bool] = False

    @property
    def scored(self) -> Array:
        """Which units get predictions."""
        return np.ones(self.count, bool)

    def of(self, block: Block) -> Array:
        assert block.cluster is not None
        return block.cluster[:, 0]

    def only(self, chosen: Array) -> View:
        """A view of the chosen units' rows."""
        return lambda block: block.rows(np.flatnonzero(chosen[self.of(block)]))

    def without(self, chosen: Array) -> View:
        """A view of the rows that a fit may use if the chosen units are to be scored."""
        return self.only(~chosen)

    def folds(self, count: int, seed: int) -> Array:
        """Each unit's fold, or −1."""
        return np.random.default_rng(seed).permutation(self.count) % count

    def within(self, data: Dataset) -> Units:
        """The units of some of the rows."""
        return self


@dataclass(frozen=True, kw_only=True)
class TimeBlocks(Units):
    """New data is the future. Each block of the later half is scored from all the rows before it."""

    times: int
    start: int = 0

    noun = "block of time"
    new = "period"
    in_time = True

    @staticmethod
    def over(times: int, lag: int | None) -> TimeBlocks:
        """The blocks for so many distinct times, each several times as long as the dependence reaches."""
        length = BLOCK_LAGS * ((default_lag(times) if lag is None else lag) + 1)
        return TimeBlocks(int(np.clip(times // length, FEWEST_BLOCKS, MOST_BLOCKS)), times=times)

    @property
    def scored(self) -> Array:
        return np.arange(self.count) >= self.count // 2

    def of(self, block: Block) -> Array:
        assert block.time is not None
        return (block.time - self.start) * self.count // self.times

    def without(self, chosen: Array) -> View:
        return self.only(np.cumsum(chosen) == 0)

    def folds(self, count: int, seed: int) -> Array:
        blocks = self.scored.sum()
        return np.append(np.full(self.count - blocks, -1), np.arange(blocks) * min(count, blocks) // blocks)

    def within(self, data: Dataset) -> Units:
        span = data.sum(lambda block: Span.of(np.asarray(block.time, float)))
        times = int(span.high - span.low) + 1
        count = min(max(round(self.count * times / self.times), FEWEST_BLOCKS), times)
        return replace(self, count=count, times=times, start=int(span.low))


def default_lag(times: int) -> int:
    """Newey and West's rule."""
    return int(4 * (times / 100) ** (2 / 9))
