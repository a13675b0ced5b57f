"""What is to be minimised: a model, its rows in working coordinates, and the shape of any penalty."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.blocks import Dataset, View
from riskfit.data.matrix import DenseMatrix
from riskfit.data.units import Units
from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.model.averaging import Averager
from riskfit.model.coordinates import Coordinates
from riskfit.model.curves import CurveModel
from riskfit.penalties import Penalty, Quadratic
from riskfit.solvers.model import Model
from riskfit.solvers.objective import Objective
from riskfit.terms.binding import Bound
from riskfit.terms.design import Design
from riskfit.terms.nonlinear import ColumnsDesign


@dataclass(frozen=True, eq=False)
class Problem:
    bound: Bound
    raw: Dataset  # the rows, in the design's own columns
    coordinates: Coordinates
    base: Objective  # without a penalty
    start: Array
    penalty: Penalty | None = None
    sizes: Array | None = None  # what each entry of θ is multiplied by in the penalty; 0 if it is free
    strength: float = 0.0
    smooths: tuple[Quadratic, ...] = ()  # the terms' own penalties
    penalty_n: float = 0.0  # the penalty stays as it was when rows are left out
    partial: bool = False  # some rows are left out, so the rest may have a null space
    pilot: Objective | None = None  # a sample, whose solution is a good start
    column_sizes: Any = None  # `sizes` before any rotation

    @property
    def model(self) -> Model:
        return self.base.model

    @property
    def n(self) -> float:
        return self.base.n

    @property
    def ridge(self) -> Quadratic | None:
        """The quadratic part of the penalty."""
        if self.penalty is None or self.sizes is None:
            return None
        size = len(self.sizes) // self.model.outputs
        return Quadratic("ridge", slice(0, size), self.sizes[:size] ** 2, self.strength * (1 - self.penalty.l1_ratio))

    @property
    def smoothing(self) -> tuple[float, ...]:
        """The strength of each of the `smooths`."""
        return tuple(smooth.strength for smooth in self.smooths)

    def with_smoothing(self, strengths: Iterable[float]) -> Problem:
        smooths = (replace(own, strength=strength) for own, strength in zip(self.smooths, strengths, strict=True))
        return replace(self, smooths=tuple(smooths))

    @cached_property
    def objective(self) -> Objective:
        outputs, ridge = self.model.outputs, self.ridge
        size = self.base.size // outputs
        l1, l2 = np.zeros(self.base.size), np.zeros(self.base.size)
        cross = None
        if self.penalty is not None and self.sizes is not None:
            l1 += self.strength * self.penalty.l1_ratio * self.sizes
        for quadratic in self.smooths if ridge is None else (ridge, *self.smooths):
            l2 += quadratic.strength * quadratic.diagonal(size, outputs)
            if quadratic.strength and not quadratic.is_diagonal:
                own = self.penalty_n * quadratic.strength * quadratic.off_diagonal(size)
                cross = own if cross is None else cross + own
        if cross is not None and l1.any() and self.base.symmetric:
            raise RiskfitError("A multinomial lasso cannot go with a term whose penalty joins its columns. Use ridge.")
        return replace(
            self.base,
            l1=self.penalty_n * l1 if l1.any() else None,
            l2=self.penalty_n * l2 if l2.any() else None,
            l2_cross=cross,
        )

    @property
    def in_columns(self) -> Objective:
        """The same objective as a function of β."""
        coordinates, outputs = self.coordinates, self.model.outputs

        def for_columns(weights: Array | None, power: int) -> Array | None:
            if weights is None:
                return None
            full = np.zeros((outputs, coordinates.width))
            if coordinates.rotation is None:
                full[:, coordinates.kept] = weights.reshape(outputs, -1)
            else:
                full[:, coordinates.kept] = weights.max() * self.column_sizes**2
            return (full * coordinates.scale**power).ravel()

        l1, l2 = for_columns(self.objective.l1, 1), for_columns(self.objective.l2, 2)
        cross = None
        if self.objective.l2_cross is not None:
            cross = np.zeros((coordinates.width, coordinates.width))
            cross[np.ix_(coordinates.kept, coordinates.kept)] = self.objective.l2_cross
            cross *= np.outer(coordinates.scale, coordinates.scale)
        return Objective(self.model, self.raw, self.n, outputs * coordinates.width, l1, l2, cross)

    @cached_property
    def free(self) -> Array:
        """Which entries of θ no penalty touches."""
        parts = [self.objective.l1, self.objective.l2]
        return sum((part for part in parts if part is not None), np.zeros(self.base.size)) == 0

    @property
    def averager(self) -> Averager | None:
        return None if isinstance(self.bound.design, ColumnsDesign) else Averager(self.bound.design, self.coordinates)

    def under(self, loss: Loss) -> Problem:
        """The same problem with another loss."""
        model = replace(self.model, loss=loss)
        pilot = None if self.pilot is None else replace(self.pilot, model=model)
        return replace(self, base=replace(self.base, model=model, expansion=None), pilot=pilot)

    def units_within(self, units: Units | None) -> Units | None:
        """The units of these rows, which may be only some."""
        return units.within(self.raw) if units is not None and self.partial else units

    def on_rows(self, view: View) -> Problem:
        """The same problem on the rows, with the counts, that a view leaves. Knots and scales stay as they were."""
        raw = self.raw.map(view)
        n = raw.sum(lambda block: block.masses.sum())
        if not n:
            raise RiskfitError("Leaving those rows out leaves none to fit. Use more rows, or more clusters.")
        raw = raw.held(n * self.coordinates.width) if n < self.n / 2 else raw
        base = replace(self.base, data=self.coordinates.data(raw), n=n, expansion=None)
        return replace(self, raw=raw, base=base, partial=True, pilot=None)


def model_of(loss: Loss, design: Design) -> Model:
    if isinstance(design, ColumnsDesign):
        if design.curve is None:
            return Model(loss, len(design.names))
        return CurveModel(loss, design=design)
    return Model(loss, loss.outputs)


def model_rows(bound: Bound) -> Dataset:
    """A JAX function's row takes the outcome's place, and its parameters are the intercepts of several outputs."""
    if isinstance(bound.design, ColumnsDesign) and bound.design.curve is None:
        return bound.data.map(
            lambda block: replace(block, X=DenseMatrix(np.empty((len(block), 0)), True), y=block.X.dense())
        )
    return bound.data
