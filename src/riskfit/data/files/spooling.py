"""A temporary file for the columns of a streamed text file, so that it is parsed once and not on each pass."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from riskfit.data.files.cells import Piece
from riskfit.errors import RiskfitError


class Spool:
    """The file has no name, so it goes with the process, however that ends."""

    def __init__(self) -> None:
        with _spooling():
            self._file = tempfile.TemporaryFile(prefix="riskfit-", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._size = 0
        weakref.finalize(self, self._file.close)

    def keep(self, values: Any) -> Piece:
        """Write an Arrow array, and give the function that reads it back."""
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        batch = pa.record_batch([values], ["values"])
        schema = batch.schema
        content = memoryview(batch.serialize())
        with self._lock, _spooling():
            start = self._file.seek(self._size)
            size = len(content)
            while content:
                content = content[self._file.write(content) :]
            self._size += size

        def read() -> Any:
            buffer = pa.allocate_buffer(size)
            with self._lock, _spooling():
                self._file.seek(start)
                self._file.readinto(buffer)
            return pa.ipc.read_record_batch(buffer, schema).column(0)

        return read


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RiskfitError(
            f"Cannot use a temporary file in {tempfile.tempdir or 'any folder'}: {error.strerror or error}. "
            "A streamed CSV file needs room there for the columns used. Set TMPDIR to a folder that has it."
        ) from None
