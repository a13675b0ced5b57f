"""The files in a folder or a pattern, and the columns that folders such as year=2024 name."""

from __future__ import annotations

import glob
import os
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from riskfit.data.files.failures import reading
from riskfit.data.files.writing import PARQUET_SUFFIXES
from riskfit.errors import RiskfitError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".csv.gz", ".tsv.gz")


def is_many(path: str) -> bool:
    """Whether a path is a folder or a pattern."""
    return os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path))


def _root(path: str) -> str:
    """The folder itself, or the part of a pattern that has no wildcard."""
    if os.path.isdir(path):
        return os.path.abspath(path)
    return os.path.abspath(Path(*takewhile(lambda part: not glob.has_magic(part), Path(path).parts)))


def files_at(path: str) -> list[str]:
    """The data files, in order. Arrow passes over those whose name or folder starts with a dot or an underscore."""
    if not is_many(path):
        return [path]
    import pyarrow.dataset as ds

    found: list[str] = []
    root = _root(path)
    if os.path.isdir(root):
        with reading(path):
            found = ds.dataset(root, pa.schema([])).files if os.path.isdir(path) else _visible_matches(path, root)
    paths = sorted(own for own in found if own.lower().endswith(PARQUET_SUFFIXES + TEXT_SUFFIXES))
    tables = [own for own in paths if not own.lower().endswith((".txt", ".dat"))]
    if tables and os.path.isdir(path):  # a folder's README is no part of its data
        paths = tables
    if not paths:
        raise RiskfitError(f"There is no Parquet or CSV file at {path}.")
    if len({own.lower().endswith(PARQUET_SUFFIXES) for own in paths}) > 1:
        raise RiskfitError(f"{path} has both Parquet and CSV files. Choose one kind with a pattern, such as *.parquet.")
    return paths


def _visible_matches(pattern: str, root: str) -> list[str]:
    import pyarrow.dataset as ds

    hidden = tuple(ds.FileSystemFactoryOptions().selector_ignore_prefixes)
    matches = (os.path.abspath(own) for own in glob.glob(pattern, recursive=True) if os.path.isfile(own))
    return [own for own in matches if not any(part.startswith(hidden) for part in Path(own).relative_to(root).parts)]


def folder_cells(path: str, files: list[str]) -> dict[str, pa.Array]:
    """For each column that the folders below `path` name, its text in each of the files."""
    if not is_many(path):
        return {}
    import pyarrow.dataset as ds

    below = [Path(os.path.relpath(file, _root(path))) for file in files]
    names = dict.fromkeys(part.partition("=")[0] for own in below for part in own.parent.parts if "=" in part)
    with reading(path):
        folders = ds.partitioning(pa.schema([(unquote(name), pa.string()) for name in names]), flavor="hive")
        keys = [ds.get_partition_keys(folders.parse(f"/{own.as_posix()}")) for own in below] if names else []
    return {name: pa.array([own.get(name) for own in keys], pa.string()) for name in folders.schema.names}
