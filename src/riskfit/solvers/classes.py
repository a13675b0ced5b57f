"""A multinomial θ holds contrasts with the first class. A symmetric penalty is on each class's own coefficients.

Adding a number to one column's coefficient in every class changes no probability, so the penalty chooses that number.
Everything here works along the first axis, which holds one class's coefficients after another's.
"""

from __future__ import annotations

import numpy as np

from riskfit.linalg import Array


def own_coefficients(theta: Array, outputs: int, l1: Array | None, l2: Array | None) -> Array:
    """The coefficients with these contrasts whose penalty is least. In a free column the first class's is 0."""
    classes, scores = outputs + 1, np.pad(theta.reshape(outputs, -1), ((1, 0), (0, 0)))
    width = scores.shape[1]
    l1, l2 = (np.zeros(width) if part is None else part[:width] for part in (l1, l2))
    # The c that minimises Σ l1 |s − c| + l2 (s − c)² / 2 is the median of the s and of K + 1 more points.
    pulls = np.outer(classes - 2 * np.arange(classes + 1), l1) / classes
    unopposed = np.where(pulls > 0, np.inf, -np.inf)  # a lasso so takes the lower median, and leaves a class at 0
    points = scores.mean(axis=0) + np.divide(pulls, l2, out=unopposed, where=l2 > 0)
    centre = np.sort(np.vstack([scores, points]), axis=0)[classes]
    return (scores - np.where(l1 + l2 > 0, centre, 0.0)).ravel()


def contrasts(own: Array, outputs: int) -> Array:
    """Each class's coefficients less the first's."""
    by_class = own.reshape(outputs + 1, len(own) // (outputs + 1), *own.shape[1:])
    return (by_class[1:] - by_class[0]).reshape(outputs * by_class.shape[1], *own.shape[1:])


def for_every_class(gradient: Array, outputs: int) -> Array:
    """A gradient in the contrasts, as one in every class's own coefficients."""
    by_class = gradient.reshape(outputs, len(gradient) // outputs, *gradient.shape[1:])
    return np.concatenate([-by_class.sum(axis=0), gradient])


def tiled(weights: Array, outputs: int) -> Array:
    """A penalty's weights, which are alike in every class, for the first class too."""
    return np.tile(weights[: len(weights) // outputs], outputs + 1)
