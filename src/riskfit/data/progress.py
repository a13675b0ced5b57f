"""Long work says how far it has got. Nothing is shown unless a listener, such as the terminal's bar, is installed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[float], None]  # reports some more of the total as done; any thread may call it
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("riskfit_progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the tasks that start inside to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A piece of work of known or unknown size: `with task("Reading", rows) as advance: ...`."""
    listener = _listener.get()
    return nullcontext(lambda done: None) if listener is None else listener(description, total)


def track(items: Iterable[Item], description: str, *, total: float | None = None) -> Iterator[Item]:
    """The items, each reported as one step of a task."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with task(description, total) as advance:
        for item in items:
            yield item
            advance(1)
