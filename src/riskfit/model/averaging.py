"""What a level gets when no row says anything about it: the row-weighted mean of its term's other effects.

The model is split into its analysis-of-variance components, which do not depend on the baseline. In the null space
of the rows, the highest-order components are made as small as they can be, and then the next.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from riskfit.linalg import Array
from riskfit.model.coordinates import Coordinates
from riskfit.terms.design import Design, FactorCoding

# Eigenvalues, of matrices scaled to about 1, below which there is only rounding.
DEPENDENT = 1e-13  # the null direction repeats others
UNDECIDED = 1e-12  # components of this order do not change along it, so the next order decides


@dataclass(frozen=True)
class Averager:
    design: Design
    coordinates: Coordinates

    def settle(self, thetas: Array, null_directions_of: Array) -> Array:
        """Each θ (cases × size), moved along its own directions (cases × size × any number; zeros are ignored)."""
        cases, size, count = null_directions_of.shape
        if not count or not cases:
            return thetas
        stacked = np.concatenate([thetas[:, :, None], null_directions_of], axis=2).transpose(1, 0, 2).reshape(size, -1)
        tiers = [tier.reshape(-1, cases, count + 1).transpose(1, 0, 2) for tier in self._tiers(stacked)]
        grams = [tier.mT @ tier for tier in tiers]
        total = sum(gram[:, 1:, 1:] for gram in grams)
        lengths = np.sqrt(np.einsum("gii->gi", total)) + 1e-300
        values, vectors = np.linalg.eigh(total / lengths[:, None] / lengths[:, :, None])
        left = vectors / lengths[:, :, None] * (np.where(values > DEPENDENT, values, np.inf) ** -0.5)[:, None]
        left[lengths < 1e-299] = 0.0
        moves = np.zeros((cases, count, 1))
        for gram in grams:
            values, vectors = np.linalg.eigh(left.mT @ gram[:, 1:, 1:] @ left)
            left = left @ vectors
            decided = values > UNDECIDED
            pull = left.mT @ (gram[:, 1:, :1] + gram[:, 1:, 1:] @ moves)
            moves -= left @ (pull / np.where(decided, values, np.inf)[:, :, None])
            left = left * ~decided[:, None]
        return thetas + (null_directions_of @ moves)[:, :, 0]

    def _tiers(self, thetas: Array) -> list[Array]:
        """The components of each column of `thetas`, gathered by their order, the highest first."""
        width = self.coordinates.width
        beta = self.coordinates.coefficients(thetas).reshape(-1, width, thetas.shape[1]).transpose(1, 0, 2)
        if beta.shape[1] > 1:  # contrasts of classes, of which the first is like any other
            beta = np.pad(beta, ((0, 0), (1, 0), (0, 0)))
            beta -= beta.mean(axis=1, keepdims=True)
        ranges = self.design.ranges()
        sizes = np.maximum(np.abs(ranges.low), np.abs(ranges.high))
        components: dict[tuple[int, tuple[str, ...]], Any] = {}
        for group in self.design.groups:
            effects = beta[group.start : group.stop].reshape([*(part.width for part in group.parts), -1], order="F")
            order = sorted(range(len(group.parts)), key=lambda at: group.parts[at].name)
            parts = [group.parts[at] for at in order]
            effects = effects.transpose(*order, len(order)) * (sizes[group.start] or 1.0)
            effects = np.pad(effects, [*((int(getattr(part, "reduced", 0)), 0) for part in parts), (0, 0)])
            factors = [at for at, part in enumerate(parts) if isinstance(part, FactorCoding)]
            for subset in (some for size in range(len(factors) + 1) for some in combinations(factors, size)):
                component = effects
                for at in factors:
                    shares = parts[at].shares.reshape(-1, *[1] * (len(parts) - at))  # type: ignore[union-attr]
                    mean = (component * shares).sum(axis=at, keepdims=True)
                    component = (component - mean) * np.sqrt(shares) if at in subset else mean
                names = tuple(part.name for at, part in enumerate(parts) if at in subset or at not in factors)
                key = (len(subset) + bool(names), names)
                components[key] = components.get(key, 0) + component.reshape(-1, component.shape[-1])
        ranks = sorted({rank for rank, _ in components}, reverse=True)
        joined = [np.concatenate([rows for (own, _), rows in components.items() if own == rank]) for rank in ranks]
        return [
            rows.reshape(len(rows), thetas.shape[1], -1).transpose(0, 2, 1).reshape(-1, thetas.shape[1])
            for rows in joined
        ]
