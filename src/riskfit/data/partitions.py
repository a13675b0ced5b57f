"""A Dask data frame. The function goes to each partition, and only its sums come back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import dask

from riskfit.data.progress import task
from riskfit.data.summing import add, sum_in_order
from riskfit.data.table import PIECE_ROWS, Table
from riskfit.runtime import blas

FAN_IN = 8


class DaskSource:
    notes: Sequence[str] = ()
    is_remote = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._splits: dict[tuple[Any, ...], list[tuple[Any, int]]] = {}
        self.head = _table(frame._meta, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions that are sent to workers refer to their source, which must stay behind."""
        return object, ()

    def _partitions(self, columns: Sequence[str]) -> list[tuple[Any, int]]:
        """Each with its first row's position. Dask splits the rows anew for each choice of columns."""
        wanted = tuple(name for name in self._frame.columns if str(name) in columns) or tuple(self._frame.columns[:1])
        if wanted not in self._splits:
            parts = (self._frame if len(wanted) == len(self._frame.columns) else self._frame[list(wanted)]).to_delayed()
            starts = accumulate(dask.compute(*map(dask.delayed(len), parts)), initial=0)
            self._splits[wanted] = list(zip(parts, starts, strict=False))
        return self._splits[wanted]

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        work = dask.delayed(_Work(function), pure=False, traverse=False)
        sums = [dask.delayed(_on_partition)(work, *pair) for pair in self._partitions(columns)]
        while len(sums) > 1:
            sums = [dask.delayed(_merge)(*sums[at : at + FAN_IN]) for at in range(0, len(sums), FAN_IN)]
        with task("Summing on the workers"):
            return sums[0].compute()

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        for partition, start in self._partitions(columns):
            yield _table(partition.compute(), start)


class _Work:
    """Hides a function from Dask, which would otherwise search it for tasks."""

    def __init__(self, function: Callable[[Table], Any]) -> None:
        self.function = function


def _table(frame: Any, start: int) -> Table:
    """Rows are named by position, since partitions often repeat an index."""
    table = Table.from_frame(frame, start)
    return Table(table.names, table.n_rows, table.fetch, start)


def _on_partition(work: _Work, frame: Any, start: int) -> Any:
    table = _table(frame, start)
    with blas.serial():
        return sum_in_order(
            work.function, (table.rows(slice(at, at + PIECE_ROWS)) for at in range(0, len(table), PIECE_ROWS))
        )


def _merge(*sums: Any) -> Any:
    return reduce(add, sums)
