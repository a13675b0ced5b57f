"""What a user's own term gives is checked, so that a slip is an error and not a wrong fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from riskfit.data.table import Table
from riskfit.errors import RiskfitError, listing
from riskfit.linalg import Array

ROUNDING = 1e-9  # of the largest entry


def checked_columns(
    label: str, columns: Callable[..., Array], values: Sequence[Array], width: int, table: Table
) -> Array:
    """Finite, of the right shape, and the same for a row whatever rows are beside it."""
    found = np.asarray(columns(*(own.copy() for own in values)), np.float64)
    if found.shape != (len(table), width):
        raise RiskfitError(
            f"The columns of {label} have the shape {found.shape}, not {(len(table), width)}. "
            "Give a row for each value, and a column for each suffix."
        )
    finite = np.isfinite(found).all(axis=1)
    if not finite.all():
        raise RiskfitError(
            f"{label} is not a finite number in row {listing(table.name_rows(table.positions[~finite]))}. "
            "Correct or drop those rows, or use a term that allows their values."
        )
    if len(table) < 2:
        return found
    for at in (0, len(table) // 2, len(table) - 1):
        by_itself = columns(*(own[at : at + 1].copy() for own in values))
        if not np.allclose(by_itself, found[at], ROUNDING, ROUNDING * np.abs(found).max(initial=0.0)):
            raise RiskfitError(
                f"The columns of {label} for one row depend on the other rows. "
                "Work out means, ranges and knots in `learn`, and keep them as fields."
            )
    return found


def check_penalty(label: str, penalty: Any, width: int) -> None:
    """A symmetric matrix with no negative eigenvalue, or its diagonal."""
    if not isinstance(penalty, np.ndarray) or penalty.shape not in ((width,), (width, width)):
        raise RiskfitError(f"The penalty of {label} must be a property that gives a {width} × {width} NumPy array.")
    matrix = np.diag(penalty) if penalty.ndim == 1 else penalty
    rounding = ROUNDING * np.abs(matrix).max(initial=0.0)
    is_symmetric = np.isfinite(matrix).all() and np.allclose(matrix, matrix.T, 0.0, rounding)
    if not is_symmetric or np.linalg.eigvalsh(matrix).min(initial=0.0) < -rounding:
        raise RiskfitError(f"The penalty of {label} must be symmetric and positive semi-definite, as D'D is.")
