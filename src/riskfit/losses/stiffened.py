"""A loss with more curvature than it has, to guide a solver where the loss itself is straight."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from riskfit.linalg import Array
from riskfit.losses.base import Link, Loss


@dataclass(frozen=True)
class Stiffened(Loss):
    """The value and the gradient are the loss's own, and so is the minimum.

    Each row gains a share of its gradient over its distance from a perfect fit, which is its weight in iteratively
    reweighted least squares. An outlier so counts for little.
    """

    loss: Loss
    share: float

    @property
    def link(self) -> Link:  # type: ignore[override]
        return self.loss.link

    @property
    def is_symmetric(self) -> bool:
        return self.loss.is_symmetric

    @property
    def outputs(self) -> int | None:
        return self.loss.outputs

    def value(self, y: Array, eta: Array) -> Array:
        return self.loss.value(y, eta)

    def expand(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        value, gradient, curvature = self.loss.expand(y, eta)
        if eta.ndim > 1:
            lent = np.abs(gradient) / (1 + np.abs(eta))
            return value, gradient, curvature + self.share * lent[:, :, None] * np.eye(eta.shape[1])
        if self.link.has_units:
            distance = np.abs(eta - y)
        else:  # a perfect fit may be infinitely far, and a link's η has no units
            distance = 1 + np.abs(eta - np.nan_to_num(self.link.of(y), posinf=0.0, neginf=0.0))
        return value, gradient, curvature + self.share * np.abs(gradient) / np.where(distance > 0, distance, np.inf)
