"""Sums on Dask's workers. The function goes to each partition, and only its sums come back."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import dask.dataframe
import numpy as np
import pandas as pd

from riskfit.data.columns import Column
from riskfit.data.dask_graphs import is_opaque, is_shuffled, types_before_text
from riskfit.data.frames import table_of
from riskfit.data.progress import task
from riskfit.data.streams import StreamSource, Stretch
from riskfit.data.summing import add, sum_in_order
from riskfit.data.table import PIECE_ROWS, PartedIndex, Table
from riskfit.errors import RiskfitError
from riskfit.runtime import blas

FAN_IN = 8  # sums merged by one task; more make fewer tasks, each of which holds more in memory
CHECKED_ROWS = 64  # hashed in each partition on each pass; more would catch smaller changes, at more cost


class _Partition(NamedTuple):
    frame: Any  # delayed
    start: int
    checksum: tuple[int, int]


class _Remote:
    is_remote = True

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions that are sent to workers refer to their source, which must stay behind."""
        return object, ()


class DaskSource(_Remote):
    """A Dask data frame. Its rows must come in one order on every pass, so one that may not is computed and kept."""

    notes: Sequence[str] = ()

    def __init__(self, frame: Any) -> None:
        self._restorers = types_before_text(frame)
        self._splits: dict[tuple[Any, ...], list[_Partition]] = {}
        self._frame = frame
        self.is_reordered = is_shuffled(frame)
        if not self.is_reordered and is_opaque(frame):
            self.is_reordered = len({tuple(_checksums(frame.to_delayed())) for _ in range(2)}) > 1
        if self.is_reordered:
            self._frame = frame.persist()
        meta = table_of(frame._meta)
        labels = PartedIndex(lambda: [part.start for part in self._partitions(())], self._index)
        self.head = Table.of(meta.headings, 0, self._head_column, labels=labels)

    def _head_column(self, name: str) -> Column:
        column = _table(self._frame._meta, 0, self._restorers).fetch(name)
        if column.kind == "number" and _dtype(self._frame._meta, name) == np.dtype(object):  # no rows, so no type
            first = next((table for table in self.tables([name]) if not table[name].missing().all()), None)
            return column if first is None else first[name].rows(slice(0, 0))
        is_unknown = dask.dataframe.utils.UNKNOWN_CATEGORIES in (column.labels or ())
        return replace(column, kind="label", labels=()) if is_unknown else column

    def _index(self, at: int) -> pd.Index:
        return dask.delayed(getattr)(self._partitions(())[at].frame, "index").compute()

    def _partitions(self, columns: Sequence[str]) -> list[_Partition]:
        """Dask splits the rows anew for each choice of columns."""
        frame = self._frame
        headings = {self.head.headings.resolve(name) for name in columns}
        if not headings and self._splits:
            return next(iter(self._splits.values()))
        wanted = tuple(name for name in frame.columns if str(name) in headings) or tuple(frame.columns[:1])
        if wanted not in self._splits:
            if len(wanted) != len(frame.columns):
                frame = frame[list(wanted)]
            parts = frame.to_delayed()
            checksums = _checksums(parts)
            starts = accumulate((n_rows for n_rows, _ in checksums), initial=0)
            self._splits[wanted] = list(map(_Partition, parts, starts, checksums))
        return self._splits[wanted]

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        restorers = self._restorers

        def on_partition(frame: pd.DataFrame, start: int, checksum: tuple[int, int]) -> Any:
            table = _table(_unchanged(frame, checksum), start, restorers)
            pieces = (table.rows(slice(at, at + PIECE_ROWS)) for at in range(0, len(table), PIECE_ROWS))
            return sum_in_order(function, pieces)

        return _sum_on_workers(on_partition, self._partitions(columns))

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        for frame, start, checksum in self._partitions(columns):
            yield _table(_unchanged(frame.compute(), checksum), start, self._restorers)


class RemoteStream(_Remote):
    """Files that the workers read for themselves, by the same rules as any stream."""

    def __init__(self, stream: StreamSource) -> None:
        self._stream = stream
        self.head = stream.head
        self.notes = stream.notes

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        headings, stretches = self._stream.plan(columns)

        def on_stretch(stretch: _Opaque, start: int) -> Any:
            own: Stretch = stretch.value
            return sum_in_order(function, own.tables(headings, start))

        return _sum_on_workers(on_stretch, [(_Opaque(stretch), start) for stretch, start in stretches])

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        return self._stream.tables(columns)


class _Opaque:
    """Hides a value from Dask, which would otherwise search it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _sum_on_workers(function: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> Any:
    work = dask.delayed(_Opaque(function), pure=False, traverse=False)
    sums = [dask.delayed(_on_one_thread)(work, *own) for own in arguments]
    while len(sums) > 1:
        sums = [dask.delayed(_merge)(*sums[at : at + FAN_IN]) for at in range(0, len(sums), FAN_IN)]
    with task("Summing on the workers"):
        return sums[0].compute() if sums else None


def _on_one_thread(work: _Opaque, *arguments: Any) -> Any:
    with blas.serial():
        return work.value(*arguments)


def _merge(*sums: Any) -> Any:
    return reduce(add, sums)


def _dtype(frame: pd.DataFrame, name: str) -> Any:
    return next((dtype for key, dtype in frame.dtypes.items() if str(key) == name), None)


def _table(frame: pd.DataFrame, start: int, restorers: dict[str, Callable[[Any], Any]]) -> Table:
    table = table_of(frame)

    def read(name: str) -> Column:
        return restorers[name](frame[name]) if name in restorers else table.fetch(name)

    labels = PartedIndex(lambda: [start], lambda _: frame.index)
    return Table.of(table.headings, len(frame), read, start=start, labels=labels)


def _checksum(frame: pd.DataFrame) -> tuple[int, int]:
    """The number of rows, and a hash of some that are evenly spaced."""
    some = frame.iloc[:: max(len(frame) // CHECKED_ROWS, 1)]
    numbers, others = some.select_dtypes("number"), some.select_dtypes(exclude="number")
    content = numbers.to_numpy(np.float32, na_value=np.nan).tobytes() + repr(others.to_numpy().tolist()).encode()
    return len(frame), zlib.crc32(content)


def _checksums(parts: Sequence[Any]) -> Sequence[tuple[int, int]]:
    return dask.compute(*map(dask.delayed(_checksum, pure=False), parts))


def _unchanged(frame: pd.DataFrame, checksum: tuple[int, int]) -> pd.DataFrame:
    if _checksum(frame) != tuple(checksum):
        raise RiskfitError(
            "The Dask frame gave other rows, or another order, when it was computed again. "
            "Call .persist() on it, or write it to Parquet, and pass that."
        )
    return frame
