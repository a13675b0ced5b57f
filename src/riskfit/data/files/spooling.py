"""Large CSV files are parsed once. The columns in use go to a temporary Parquet file, which the passes then read."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from riskfit.data.files.cells import Doubt, convert
from riskfit.data.files.layout import SAMPLE_BYTES, Layout
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.reading import arrow_options, check_options, layout_of, unreadable
from riskfit.data.files.tidying import is_text, tidy, without_blank_rows, without_footer
from riskfit.data.progress import task
from riskfit.data.streams import StreamSource, check_same_columns, open_parquet
from riskfit.data.table import Table
from riskfit.errors import RiskfitError

GROUP_ROWS = 131_072


class CsvSource:
    """The first rows decide what each column holds."""

    def __init__(self, paths: Sequence[str], options: ReadOptions) -> None:
        check_options(options)
        self._options, self._files = options, [(path, *_layout(path, options)) for path in paths]
        for path, layout, _ in self._files[1:]:
            check_same_columns(paths[0], self._files[0][1].names, path, layout.names)
        self._files = [file for file in self._files if file[1].sample] or self._files
        path, layout, decimal = self._files[0]
        first = next(self._batches(path, layout, decimal, layout.names), None)
        if first is None:
            raise RiskfitError(f"{path} has a header but no rows.")
        self._first, doubts = tidy(first, layout.names, path, options, decimal, [])
        self.head = Table.from_frame(self._first.slice(0, 0), any_case=True, doubts=doubts)
        self.notes = list(layout.notes)
        self._folder = tempfile.TemporaryDirectory(prefix="riskfit-")
        self._spooled: StreamSource | None = None

    def _batches(self, path: str, layout: Layout, decimal: str | None, names: Sequence[str]) -> Iterator[pa.Table]:
        places = [str(at) for at in range(len(layout.names))]
        if names is not layout.names:
            places = [str([" ".join(name.split()) for name in layout.names].index(name)) for name in names]
        options = arrow_options(
            layout, self._options, decimal, include_columns=places, column_types=dict.fromkeys(places, pa.string())
        )
        try:
            with pa.input_stream(path) as stream:
                yield from (pa.table(batch.columns, list(names)) for batch in pyarrow.csv.open_csv(stream, **options))
        except (OSError, pa.ArrowException) as error:
            raise unreadable(path, error) from None

    def _typed(self, name: str, column: Any, path: str, decimal: str | None) -> Any:
        wanted = self._first.schema.field(name).type
        if is_text(self._first[name]) and self._first[name].null_count < len(self._first):
            trimmed = pc.utf8_trim_whitespace(column)
            return pc.if_else(pc.equal(trimmed, ""), pa.scalar(None, pa.string()), trimmed)
        wanted = pa.float64() if is_text(self._first[name]) else wanted
        try:
            if decimal != ",":
                return column.cast(wanted)
        except pa.ArrowInvalid:
            pass  # some cell needs cleaning first
        try:
            return convert(name, column, self._options, decimal, []).cast(wanted)
        except (pa.ArrowException, Doubt) as error:
            raise RiskfitError(
                f"Column {name!r} of {path} does not go on as it starts: {error}. Correct that, or use --na."
            ) from None

    def _spool(self, columns: Sequence[str]) -> StreamSource:
        names = [self.head[name].name for name in columns] or [self.head.names[0]]
        if self._spooled is not None and set(names) <= set(self._spooled.head.names):
            return self._spooled
        names = list(dict.fromkeys([*(self._spooled.head.names if self._spooled else ()), *names]))
        target, writer = str(Path(self._folder.name) / f"{len(names)}.parquet"), None
        with task("Parsing the data") as advance:
            for table in _grouped(self._tidy_batches(names)):
                texts = [name for name in names if is_text(table[name])]
                writer = writer or pq.ParquetWriter(target, table.schema, compression="none", use_dictionary=texts)
                writer.write_table(table)
                advance(len(table))
        assert writer is not None
        writer.close()
        self._spooled = open_parquet([target])
        return self._spooled

    def _tidy_batches(self, names: list[str]) -> Iterator[pa.Table]:
        for path, layout, decimal in self._files:
            label = " ".join(layout.names[0].split())  # where a totals row says what it is
            read = list(dict.fromkeys([*names, label]))
            for table, following in pairwise(chain(self._batches(path, layout, decimal, read), [None])):
                assert table is not None
                if all(column.null_count for column in table.columns):
                    table = without_blank_rows(table, read)
                notes: list[str] = []
                table = table if following is not None else without_footer(table, notes)
                self.notes += [note for note in notes if note not in self.notes]
                yield pa.table([self._typed(name, table[name], path, decimal) for name in names], names)

    def sum(self, function: Callable[[Table], Any], columns: Sequence[str]) -> Any:
        return self._spool(columns).sum(function, [self.head[name].name for name in columns])

    def tables(self, columns: Sequence[str]) -> Iterator[Table]:
        return self._spool(columns).tables([self.head[name].name for name in columns])


def _layout(path: str, options: ReadOptions) -> tuple[Layout, str | None]:
    try:
        with pa.input_stream(path) as stream:
            return layout_of(stream.read(SAMPLE_BYTES), path, options)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(path, error) from None


def _grouped(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= GROUP_ROWS or sum(own.nbytes for own in waiting) > 30e6:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
