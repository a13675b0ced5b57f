"""From a command's options to data and keywords."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from riskfit.cli.options import Fitting, Reading
from riskfit.errors import RiskfitError

CONNECT_TIMEOUT = 10  # seconds; longer would suit a slow scheduler, but a wrong address would take longer to report


@contextmanager
def opened(path: str, reading: Reading, fitting: Fitting | None = None) -> Iterator[Any]:
    """The data as a source, with progress shown on a terminal while it is in use."""
    from riskfit.data import sources
    from riskfit.data.files.options import ReadOptions
    from riskfit.losses.catalogue import as_loss

    options = {name: value for name, value in asdict(reading).items() if name not in ("stream", "scheduler")}
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from riskfit.cli.bars import shown

            stack.enter_context(shown())
        if reading.scheduler is not None:
            yield _on_cluster(path, options, reading.scheduler, stack)
        elif reading.stream:
            yield sources.stream(path, **options)
        else:
            whole = fitting is not None and (fitting.time is not None or not as_loss(fitting.loss).streams)
            yield sources.open_source(path, ReadOptions.checked(options), whole=whole)


def _on_cluster(path: str, options: dict[str, Any], address: str, stack: ExitStack) -> Any:
    from riskfit.data import sources

    try:
        from distributed import Client

        source = sources.remote_stream(path, options)
    except ImportError:
        raise RiskfitError('--scheduler needs Dask. Install it with: pip install "riskfit[dask]"') from None
    try:
        stack.enter_context(Client(address, timeout=CONNECT_TIMEOUT))
    except (OSError, ValueError, TypeError) as error:
        raise RiskfitError(f"Cannot reach the scheduler at {address}: {error}.") from None
    return source


def keywords(fitting: Fitting, *, many_penalties: bool = False) -> dict[str, Any]:
    penalty: str | list[str] | None
    if not fitting.penalty:
        penalty = None
    elif len(fitting.penalty) == 1:
        penalty = fitting.penalty[0]
    elif many_penalties:
        penalty = fitting.penalty
    else:
        raise RiskfitError("Give one --penalty. To choose among several, use riskfit select.")
    return asdict(fitting) | {"penalty": penalty, "cluster": fitting.cluster or None}


def model(formula: str, starts: list[str] | None) -> Any:
    """With starting values, the formula is a nonlinear one."""
    from riskfit.expressions import parse
    from riskfit.expressions.settings import constant
    from riskfit.terms.nonlinear import nonlinear

    if not starts:
        return formula
    pairs = [assignment(one, "--start", "k=0.1") for start in starts for one in start.split(",")]
    return nonlinear(formula, **{name: constant(parse(value)) for name, value in pairs})


def assignment(text: str, option: str, example: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise RiskfitError(f"{option} takes a name and a value, as in {option} {example}, not {text!r}.")
    return name.strip(), value.strip()


def check_outputs(inputs: list[str], outputs: list[str | None]) -> None:
    """Before any work: each output can be written, and none is an input or another output."""
    from riskfit.data.files.writing import check_writable

    taken = {os.path.realpath(os.path.expanduser(path)) for path in inputs}
    for path in filter(None, outputs):
        target = str(check_writable(path))
        if target in taken:
            raise RiskfitError(f"{path} is already an input or an output of this command. Choose another name.")
        taken.add(target)
