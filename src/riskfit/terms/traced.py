"""Finding out what a user's JAX function reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from riskfit.data.table import Table
from riskfit.errors import RiskfitError
from riskfit.expressions import Number
from riskfit.losses.traced import Traced, import_jax
from riskfit.terms.nonlinear import MOST_PARAMETERS, ColumnsDesign


class _WatchedRow(Mapping[str, Any]):
    def __init__(self, head: Table, value: Any, read: dict[str, None]) -> None:
        self.head, self.value, self.read = head, value, read

    def __getitem__(self, name: str) -> Any:
        self.head.headings.resolve(name)
        self.read[name] = None
        return self.value

    def __iter__(self) -> Iterator[str]:
        return iter(self.head.names)

    def __len__(self) -> int:
        return len(self.head.names)


def plan_function(function: Callable[..., Any], start: Mapping[str, Any], head: Table) -> tuple[ColumnsDesign, Traced]:
    jax = import_jax()
    try:
        starts = {str(name): np.asarray(value, dtype=np.float64) for name, value in start.items()}
    except (AttributeError, TypeError, ValueError):
        raise RiskfitError('start must be a dict of numbers or arrays, such as {"mean": 0.0}.') from None
    names = [f"{name}{list(at) if at else ''}" for name, value in starts.items() for at in np.ndindex(value.shape)]
    if not 0 < len(names) <= MOST_PARAMETERS:
        raise RiskfitError(f"minimize takes from 1 to {MOST_PARAMETERS} parameters, not {len(names)}.")
    read: dict[str, None] = {}
    try:
        with jax.enable_x64(True):
            result = jax.eval_shape(
                lambda params, value: function(params, _WatchedRow(head, value, read)), starts, np.float64(1)
            )
    except (TypeError, KeyError) as error:
        cause = f"start has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise RiskfitError(
            f"JAX cannot trace the function: {cause.rstrip('.')}. Use jax.numpy, and jnp.where for an if."
        ) from error
    if getattr(result, "size", None) != 1 or not read:
        raise RiskfitError("The function must read at least one column of its row, and return one number.")
    design = ColumnsDesign(
        description=f"{getattr(function, '__name__', 'function')}({', '.join(starts)})",
        response=Number(0.0),
        intercept=False,
        numeric=tuple(read),
        parameters=tuple(names),
        start=tuple(np.concatenate([value.ravel() for value in starts.values()]).tolist()),
    )
    return design, Traced(function, {name: value.shape for name, value in starts.items()}, tuple(read))
