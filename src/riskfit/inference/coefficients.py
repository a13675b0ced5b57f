"""The fitted model without its rows: its design, loss and coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.blocks import Block
from riskfit.inference.covariance import Covariance
from riskfit.inference.estimates import DenseJacobian, EntryJacobian, Estimates, Jacobian
from riskfit.linalg import Array
from riskfit.model.coordinates import Coordinates
from riskfit.solvers.model import Model
from riskfit.terms.design import Design

# A combination of coefficients is identified if its weights on a null direction cancel to within this share.
CANCELS = 1e-6


@dataclass(frozen=True, eq=False)
class Coefficients:
    """θ, with what turns it into named coefficients and into predictions."""

    design: Design
    model: Model
    coordinates: Coordinates
    theta: Array
    aside: Array  # the design's columns that are collinear with earlier ones
    selected: bool  # by an L1 penalty
    null: Array | None = None  # columns × any number: for the twin of a penalised fit, what no row can tell
    empty_cells: tuple[Array, Array] | None = None  # the same for cells without rows, and what to add to β for those

    @property
    def classes(self) -> tuple[Any, ...]:
        """For a multinomial model; otherwise none."""
        if not self.model.is_vector:
            return ()
        return self.design.classes or ()

    @cached_property
    def index(self) -> pd.Index:
        if not self.classes:
            return pd.Index(self.design.names, dtype=object)
        pairs = [(label, name) for label in self.classes[1:] for name in self.design.names]
        return pd.MultiIndex.from_tuples(pairs, names=["class", "term"])

    @cached_property
    def values(self) -> Array:
        """β, with NaN for a column that was set aside."""
        beta = self.coordinates.coefficients(self.theta)
        beta.reshape(-1, len(self.design.names))[:, self.aside] = np.nan
        return beta

    @cached_property
    def gradients(self) -> Array:
        """Of each coefficient in θ."""
        return self.coordinates.coefficients(np.eye(len(self.theta)))

    def estimates(self, covariance: Covariance) -> Estimates:
        """The coefficients, with NaN for each that the design does not identify."""
        coordinates, values = self.coordinates, self.identified()
        if coordinates.rotation is None and not coordinates.shift.any():
            outputs = len(self.theta) // coordinates.size
            places = (np.arange(outputs)[:, None] * coordinates.width + coordinates.kept).ravel()
            jacobian: Jacobian = EntryJacobian(places, len(values), np.tile(1 / coordinates.scale, outputs))
        else:
            jacobian = DenseJacobian(self.gradients)
        return Estimates(values, jacobian, covariance, ~self.is_dropped() & ~np.isnan(values), covariance.df)

    def is_dropped(self) -> Array:
        """Which coefficients were set aside as collinear, or made 0 by an L1 penalty."""
        return np.isnan(self.values) | (self.selected & (self.values == 0))

    def identifies(self, weights: Array) -> Array:
        """For each row of weights on the coefficients, or on one output's, whether the design identifies their sum."""
        return np.ones(len(weights), bool) if self.null is None else _cancels(weights, self.null)

    def identifies_rows(self, raw: Block) -> Array | bool:
        """Whether the training rows say anything of these rows' means."""
        null = self.null if self.empty_cells is None else self.empty_cells[0]
        return True if null is None else _cancels(raw.X.dense(), null)

    def working(self, raw: Block) -> Block:
        """New rows in the coordinates of θ. One in an empty cell has that cell's effect as an offset."""
        block = self.coordinates.block(raw)
        if self.empty_cells is None:
            return block
        effects = raw.X.dot(self.empty_cells[1].reshape(-1, raw.X.shape[1]).T)
        if self.model.is_vector:
            return replace(block, offset=effects)
        return replace(block, offset=effects[:, 0] + (0.0 if block.offset is None else block.offset))

    def identified(self) -> Array:
        """The coefficients, with NaN for each that the design does not identify."""
        if self.null is None:
            return self.values
        return np.where(np.resize(self.null.any(axis=1), len(self.index)), np.nan, self.values)

    def cov(self, covariance: Covariance) -> pd.DataFrame:
        unknown = self.estimates(covariance).se * 0  # NaN where there is no standard error
        matrix = self.coordinates.coefficients(self.coordinates.coefficients(covariance.matrix).T)
        return pd.DataFrame(matrix + unknown + unknown[:, None], self.index, self.index)


def _cancels(weights: Array, null: Array) -> Array:
    by_output = weights.reshape(len(weights), -1, len(null))
    return (np.abs(by_output @ null) <= CANCELS * np.abs(by_output) @ np.abs(null)).all(axis=(1, 2))
