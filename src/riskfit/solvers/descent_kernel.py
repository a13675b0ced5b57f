"""Coordinate descent on a quadratic with an L1 penalty."""

from __future__ import annotations

from riskfit.data.compiling import compiled
from riskfit.linalg import Array


@compiled
def descend(theta: Array, gradient: Array, hessian: Array, l1: Array, enough: float, most_sweeps: int) -> float:
    """Update θ and its gradient in place, until a sweep gains no more than `enough`. Returns the last gain."""
    gain = 0.0
    for _ in range(most_sweeps):
        gain = 0.0
        for at in range(len(theta)):
            curvature = hessian[at, at]
            if curvature <= 0:  # the column's rows have left, and a warm start must not remember them
                if l1[at] > 0:
                    theta[at] = 0.0
                continue
            pull = curvature * theta[at] - gradient[at]
            change = (max(pull - l1[at], 0.0) + min(pull + l1[at], 0.0)) / curvature - theta[at]
            if change != 0:
                theta[at] += change
                row = hessian[at]
                for other in range(len(theta)):
                    gradient[other] += change * row[other]
                gain += curvature * change * change
        if gain <= enough:
            break
    return gain
