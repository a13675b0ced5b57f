"""A JAX function of parameters and a row. It is a loss whose η is the parameter vector itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.losses.base import Loss


def import_jax() -> Any:
    try:
        import jax
    except ImportError:
        raise RiskfitError('rf.minimize needs JAX. Install it with: pip install "riskfit[jax]"') from None
    return jax


@dataclass(frozen=True)
class Traced(Loss):
    """The outcome is a matrix, with a column for each of the data's columns that the function reads."""

    function: Callable[..., Any] | None = None  # None once saved and loaded
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    columns: tuple[str, ...] = ()

    name = "function"
    title = "loss"
    predicts = False

    @property
    def convex(self) -> bool:
        return False

    def unpack(self, theta: Any) -> dict[str, Any]:
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        return {
            name: theta[end - int(np.prod(shape)) : end].reshape(shape)
            for (name, shape), end in zip(self.shapes.items(), ends, strict=True)
        }

    @cached_property
    def _compiled(self) -> tuple[Any, Any]:
        jax, function = import_jax(), self.function
        if function is None:
            raise RiskfitError("A saved model holds no code. Call rf.minimize again to use its function.")

        def row_loss(theta: Any, row: Any) -> Any:
            return jax.numpy.reshape(function(self.unpack(theta), dict(zip(self.columns, row, strict=True))), ())

        def expansion(theta: Any, row: Any) -> Any:
            return *jax.value_and_grad(row_loss)(theta, row), jax.hessian(row_loss)(theta, row)

        return jax.jit(jax.vmap(row_loss)), jax.jit(jax.vmap(expansion))

    def _run(self, which: int, y: Array, eta: Array) -> Any:
        # JAX compiles once for each shape, so the rows are padded to a power of two.
        padding = ((0, max(64, 1 << (len(y) - 1).bit_length()) - len(y)), (0, 0))
        jax = import_jax()
        with jax.enable_x64(True):
            results = self._compiled[which](np.pad(eta, padding, "edge"), np.pad(y, padding, "edge"))
            return jax.tree.map(lambda result: np.asarray(result)[: len(y)], results)

    def value(self, y: Array, eta: Array) -> Array:
        return self._run(0, y, eta)

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        return self._run(1, y, eta)

    def settings(self) -> dict[str, Any]:
        return {}

    def describe(self) -> str:
        return "your own"
