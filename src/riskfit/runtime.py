"""The numerical settings that riskfit runs under.

NumPy and SciPy each bring a BLAS, whose idle threads spin against each other and against ours.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# Multiplications in one call. A smaller product gains too little from threads that go on spinning after it.
WORTH_THREADS = 2e9


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Blas:
    """BLAS has one thread while any caller is inside `serial`, unless some caller is inside `parallel`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = {"serial": 0, "parallel": 0}
        self._limit: Any = None

    def _count(self, kind: str, change: int) -> None:
        with self._lock:
            self._inside[kind] += change
            limited = self._inside["serial"] and not self._inside["parallel"]
            if limited and self._limit is None:
                self._limit = _controller().limit(limits=1)
            elif not limited and self._limit is not None:
                self._limit.restore_original_limits()
                self._limit = None

    @contextmanager
    def _within(self, kind: str, change: int) -> Iterator[None]:
        self._count(kind, change)
        try:
            yield
        finally:
            self._count(kind, -change)

    def serial(self) -> Any:
        return self._within("serial", 1)

    def parallel(self, work: float) -> Any:
        """For one large product, between passes over the data."""
        return self._within("parallel", int(work > WORTH_THREADS))


blas = _Blas()


def quiet(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Run a public call with BLAS on one thread, and without NumPy's warnings.

    Overflow and 0/0 are found in the results, and reported in the user's terms.
    """

    @wraps(function)
    def quietly(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with np.errstate(all="ignore"), blas.serial():
            return function(*arguments, **options)

    return quietly
