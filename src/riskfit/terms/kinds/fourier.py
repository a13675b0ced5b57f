"""Waves, for seasons."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from riskfit.errors import number, whole
from riskfit.linalg import Array
from riskfit.terms.design import Training
from riskfit.terms.kinds.splines import quantile_knots
from riskfit.terms.term import Basis


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    """Pairs of a sine and a cosine. The default period is the variable's range."""

    pairs: int = 1
    period: float | None = None
    frequencies: Array = field(default_factory=lambda: np.empty(0))

    kind = "fourier"
    functions = ("fourier",)

    @staticmethod
    def settings(k: Any = 1, period: Any = None) -> dict[str, Any]:
        pairs = whole("The number of Fourier pairs", k, 0, 1000)
        return {"pairs": pairs, "period": None if period is None else number("The period", period, 0)}

    def learn(self, rows: Training, survey: Any) -> Self:
        period = np.ptp(quantile_knots(self, rows, 1)) if self.period is None else self.period
        return replace(self, frequencies=np.arange(1, self.pairs + 1) / period)

    def columns(self, *values: Array) -> Array:
        angles = 2 * np.pi * np.outer(values[0], self.frequencies)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(angles), len(self.suffixes))
        # A wave that is 0 at every value, as sin(πx) at whole x, must not be left as rounding noise.
        return np.where(np.abs(waves) < 1e-15 * np.repeat(np.abs(angles), 2, axis=1), 0.0, waves)

    @property
    def suffixes(self) -> list[str]:
        return [f"{wave}{at + 1}" for at in range(len(self.frequencies)) for wave in ("sin", "cos")]
