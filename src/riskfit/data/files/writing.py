"""Writing files whole or not at all, and tables a piece at a time."""

from __future__ import annotations

import csv
import gzip
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from riskfit.errors import RiskfitError

if TYPE_CHECKING:
    import pandas as pd

PARQUET_SUFFIXES = (".parquet", ".pq")
_NOT_WRITTEN = (
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".dta", ".sav", ".sas7bdat", ".xpt", ".rds", ".rda"),
    *(".json", ".feather", ".arrow", ".zip", ".bz2", ".xz"),
)
# What a spreadsheet takes for the start of a formula, unless the whole cell is a plain number.
_FORMULA = r"^(?![-+]?\d+\.?\d*$)(?=[\t\r]|\s*[-=+@])"


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Where `path` leads, if a file can be written there."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise RiskfitError(f"The path of a file to write is needed, not {path!r:.60}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.path.isdir(target):
        raise RiskfitError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not os.path.isdir(target.parent):
        raise RiskfitError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not _is_device(path) and not os.access(target if os.path.exists(target) else target.parent, os.W_OK):
        raise RiskfitError(f"Cannot write {path}: permission denied.")
    return target


def _is_device(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to. It replaces `path` if the block ends normally, and is removed otherwise."""
    target = check_writable(path)
    temporary = target.with_name(f".{secrets.token_hex(6)}.part{target.suffix[:20]}")
    try:
        if _is_device(path):  # a pipe is written to, never replaced
            yield Path(path)
            return
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RiskfitError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that promises a format which `write_frames` does not write."""
    if Path(path).suffix.lower() in _NOT_WRITTEN:
        raise RiskfitError(f"Cannot write {path}: tables are written as .csv, .tsv, .csv.gz or .parquet.")


def write_frames(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> int:
    """Write successive frames, without their index, as one CSV, TSV or Parquet file. Returns the number of rows."""
    check_table_path(path)
    name = Path(path).name.lower()
    with atomic_path(path) as temporary:
        if name.endswith(PARQUET_SUFFIXES):
            return _write_parquet(frames, temporary)
        opener = gzip.open if name.endswith(".gz") else open
        delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        with opener(temporary, "wt", encoding="utf-8", newline="") as stream:
            return write_csv(frames, stream, delimiter=delimiter)


def write_csv(frames: Iterable[pd.DataFrame], stream: IO[str], *, delimiter: str = ",") -> int:
    """Write successive frames to a text stream. Text that a spreadsheet would run gets a leading apostrophe."""
    import pandas as pd

    n_rows = 0
    for at, frame in enumerate(map(flatten, frames)):
        if at == 0:
            csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerow(_inert(pd.Series(frame.columns)))
        texts = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"])
        for name in texts:
            frame[name] = _inert(texts[name])
        frame.to_csv(stream, sep=delimiter, header=False, index=False, lineterminator="\n")
        n_rows += len(frame)
    return n_rows


def flatten(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with plain names: a (statistic, class) column becomes `statistic[class]`."""
    names = list(frame)
    if frame.columns.nlevels > 1:
        names = [f"{name[0]}[{name[1]}]" if name[1] != "" else name[0] for name in names]
    return frame.set_axis([str(name) for name in names], axis="columns")


def _inert(texts: pd.Series) -> pd.Series:
    return texts.astype("string[python]").str.replace(_FORMULA, "'", regex=True)


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(flatten(frame), preserve_index=False) for frame in frames)
    first = next(tables, pa.table({}))
    n_rows = len(first)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise RiskfitError(f"A column changes its type along the rows ({error}). Write CSV instead.") from None
            n_rows += len(table)
    return n_rows
