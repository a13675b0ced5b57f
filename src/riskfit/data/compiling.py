"""Compiling loops with Numba. Importing this costs about half a second, so do it only when a loop is needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and keep the machine code on disk if any cache folder can be written."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # Numba found no folder to write to, as in a read-only container
        return numba.njit(function, nogil=True, error_model="numpy")
