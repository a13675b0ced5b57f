"""Adding up a function's results over pieces of data, on threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from riskfit.runtime import blas

Piece = TypeVar("Piece")
Total = TypeVar("Total")


def add(left: Any, right: Any) -> Any:
    """Merge two results: tuples and dicts entry by entry, None as nothing, and all else by `+` (so lists join)."""
    if left is None:
        return right
    if right is None:
        return left
    if isinstance(left, tuple):
        merged = [add(*pair) for pair in zip(left, right, strict=True)]
        return type(left)(*merged) if hasattr(left, "_fields") else tuple(merged)
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return left + right


@dataclass(frozen=True)
class Span:
    """Least and greatest values, which merge by `+`. A NaN stays."""

    low: Any
    high: Any

    @staticmethod
    def of(values: Any) -> Span:
        return Span(values.min(initial=np.inf), values.max(initial=-np.inf))

    def __add__(self, other: Span) -> Span:
        return Span(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class Keyed:
    """Sums by group, which merge by `+`. Only the groups that were met are held."""

    keys: Any  # increasing
    values: Any  # one entry along the first axis for each key

    @staticmethod
    def of(keys: Any, values: Any) -> Keyed:
        order = stable_order(keys)
        ordered = keys[order]
        starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
        return Keyed(ordered[starts], np.add.reduceat(values[order], starts))

    def __add__(self, other: Keyed) -> Keyed:
        keys = np.union1d(self.keys, other.keys)
        values = np.zeros((len(keys), *self.values.shape[1:]))
        values[np.searchsorted(keys, self.keys)] = self.values
        values[np.searchsorted(keys, other.keys)] += other.values
        return Keyed(keys, values)


def stable_order(codes: Any) -> Any:
    """`argsort` of codes from 0. NumPy sorts 16-bit integers by radix, several times faster."""
    return np.argsort(codes.astype(np.uint16) if codes.max(initial=0) < 2**16 else codes, kind="stable")


def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdigit() and int(asked) > 0 else cores


def sum_in_order(function: Callable[[Piece], Total], pieces: Iterable[Piece]) -> Total:
    """Sum on this thread. Overflow is left to show in the totals, which their users check."""
    total: Any = None
    with np.errstate(all="ignore"):
        for piece in pieces:
            total = add(total, function(piece))
    return total


def sum_on_threads(function: Callable[[Piece], Total], pieces: Sequence[Piece]) -> Total:
    """Sum with one thread to a run of pieces, merging in the pieces' order."""
    threads = 1 if len(pieces) < 2 else min(thread_count(), len(pieces))
    if threads == 1:
        return sum_in_order(function, pieces)
    abandoned = threading.Event()

    def run(share: int) -> Total:
        mine = pieces[share * len(pieces) // threads : (share + 1) * len(pieces) // threads]
        return sum_in_order(function, (piece for piece in mine if not abandoned.is_set()))

    with blas.serial(), ThreadPoolExecutor(threads - 1) as pool:
        try:
            others = [pool.submit(run, share) for share in range(1, threads)]
            total = run(0)
            for other in others:
                total = add(total, other.result())
            return total
        finally:
            abandoned.set()
