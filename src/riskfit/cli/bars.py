"""Progress bars on a terminal."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from riskfit.data.progress import Advance, listening

PATIENCE = 0.5  # seconds of work before anything is drawn, so that a quick command does not flicker


@contextmanager
def shown() -> Iterator[None]:
    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    began = time.monotonic()

    @contextmanager
    def bar(description: str, total: float | None) -> Iterator[Advance]:
        own = bars.add_task(description, total=total)

        def advance(done: float) -> None:
            bars.advance(own, done)
            if time.monotonic() - began > PATIENCE:
                bars.start()

        try:
            advance(0)
            yield advance
        finally:
            bars.remove_task(own)
            if not bars.tasks and bars.live.is_started:
                bars.stop()

    with listening(bar):
        yield
