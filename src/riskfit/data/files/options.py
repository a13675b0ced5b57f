"""What a user can say about a file, when the file itself leaves room for doubt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None  # lines above the header
    na: Sequence[str] = ()
    dates: str | None = None  # "dmy" or "mdy"
