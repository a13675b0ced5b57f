"""What is to be minimised: a model, its rows in working coordinates, and the shape of any penalty."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.matrix import DenseMatrix
from riskfit.data.sparse import SparseMatrix
from riskfit.data.table import Table
from riskfit.errors import RiskfitError, counted
from riskfit.fitting.averaging import Averager
from riskfit.fitting.coordinates import WELL_CONDITIONED, Coordinates, full_rank, row_space
from riskfit.linalg import Array, smallest_pivot
from riskfit.losses.base import Loss
from riskfit.losses.classification import Multinomial
from riskfit.losses.kinked import Kinked
from riskfit.losses.traced import Traced
from riskfit.objective.model import CurveModel, Model
from riskfit.objective.sums import Objective
from riskfit.penalties import Penalty
from riskfit.strategies.binding import Bound
from riskfit.strategies.design import MOST_COLUMNS, Design
from riskfit.strategies.nonlinear import ColumnsDesign
from riskfit.strategies.rows import refuse_rows

MOST_PENALISED_COLUMNS = 200_000
OUTCOME_RANGE = 1e70  # the interval for a risk takes the fourth power of the outcome's scale


@dataclass(frozen=True, eq=False)
class Problem:
    bound: Bound
    raw: Dataset  # the rows, in the design's own columns
    coordinates: Coordinates
    base: Objective  # without a penalty
    start: Array
    penalty: Penalty | None = None
    sizes: Array | None = None  # what each entry of θ is multiplied by in the penalty; 0 if it is free
    roughness: tuple[tuple[str, Array], ...] = ()  # each smooth term's penalty, at a strength of 1
    strength: float = 0.0
    smoothing: tuple[float, ...] = ()
    penalty_n: float = 0.0  # the penalty stays as it was when rows are left out
    partial: bool = False  # some rows are left out, so some directions of θ may be open
    pilot: Objective | None = None  # a sample, whose solution is a good start
    column_sizes: Any = None  # `sizes` before any rotation

    @property
    def model(self) -> Model:
        return self.base.model

    @property
    def n(self) -> float:
        return self.base.n

    @cached_property
    def objective(self) -> Objective:
        l1, l2 = np.zeros(self.base.size), np.zeros(self.base.size)
        if self.penalty is not None and self.sizes is not None:
            l1 += self.strength * self.penalty.l1_ratio * self.sizes
            l2 += self.strength * (1 - self.penalty.l1_ratio) * self.sizes**2
        for (_, roughness), strength in zip(self.roughness, self.smoothing, strict=False):
            l2 += strength * roughness
        return replace(
            self.base, l1=self.penalty_n * l1 if l1.any() else None, l2=self.penalty_n * l2 if l2.any() else None
        )

    @property
    def in_columns(self) -> Objective:
        """The same objective as a function of β."""
        coordinates, outputs = self.coordinates, max(self.model.outputs, 1)

        def spread(weights: Array | None, power: int) -> Array | None:
            if weights is None:
                return None
            full = np.zeros((outputs, coordinates.width))
            rotated = coordinates.rotation is not None
            full[:, coordinates.kept] = (
                weights.max() * self.column_sizes**2 if rotated else weights.reshape(outputs, -1)
            )
            return (full * coordinates.scale**power).ravel()

        l1, l2 = spread(self.objective.l1, 1), spread(self.objective.l2, 2)
        return Objective(self.model, self.raw, self.n, outputs * coordinates.width, l1, l2)

    @cached_property
    def free(self) -> Array:
        """Which entries of θ no penalty touches."""
        parts = [self.objective.l1, self.objective.l2]
        return sum((part for part in parts if part is not None), np.zeros(self.base.size)) == 0

    @property
    def averager(self) -> Averager | None:
        return None if isinstance(self.bound.design, ColumnsDesign) else Averager(self.bound.design, self.coordinates)

    def with_model(self, model: Model) -> Problem:
        pilot = self.pilot and replace(self.pilot, model=model)
        return replace(self, base=replace(self.base, model=model, expansion=None), pilot=pilot)

    def on_rows(self, view: Callable[[Block], Block]) -> Problem:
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
    return Model(loss, loss.classes - 1 if isinstance(loss, Multinomial) else 0)


def model_rows(bound: Bound) -> Dataset:
    """A JAX function's row takes the outcome's place, and its parameters are the intercepts of several outputs."""
    if isinstance(bound.design, ColumnsDesign) and bound.design.curve is None:
        return bound.data.map(
            lambda block: replace(block, X=DenseMatrix(np.empty((len(block), 0)), True), y=block.X.dense())
        )
    return bound.data


def pose(bound: Bound, model: Model, penalty: Penalty | None = None) -> Problem:
    design, n = bound.design, bound.census.n
    check_outcome(bound, model)
    if isinstance(design, ColumnsDesign):
        raw, size = model_rows(bound), len(design.names)
        _check_rows(n, size)
        coordinates = Coordinates.plain(1 if isinstance(model.loss, Traced) else size)
        return Problem(bound, raw, coordinates, Objective(model, raw, n, size), np.array(design.start), penalty_n=n)
    width, outputs = len(design.names), max(model.outputs, 1)
    _check_width(bound, model, penalty)
    sparse = design.sparse or isinstance(bound.rows.source.head.array, SparseMatrix)
    shiftable = np.zeros(width, bool)
    for group in (
        design.groups[1:] if design.intercept and not isinstance(bound.rows.source.head.array, SparseMatrix) else ()
    ):
        shiftable[group.start : group.stop] = not (sparse and group.has_factor)
    ranges = design.ranges()
    for at in np.flatnonzero(~np.isfinite(ranges.low) | ~np.isfinite(ranges.high)):
        raise RiskfitError(f"The column {design.names[at]} overflows. Rescale the inputs that it is made of.")
    coordinates = Coordinates.tamed(ranges, shiftable)
    rough = [
        (group.term, _padded(group.roughness, group.start, width))
        for group in design.groups
        if group.roughness is not None
    ]
    sizes = None if penalty is None else _penalty_sizes(bound, coordinates, penalty, [own for _, own in rough])
    bound_by = sum((own for _, own in rough), np.zeros(width)) + (0 if sizes is None else sizes)
    free = np.flatnonzero(bound_by == 0 if penalty is None or penalty.strength != 0 else np.ones(width))
    cost = (
        1.0
        if not bound.data.in_memory or n * width**2 < 2e6
        else 1 + ((width * outputs / 300) ** 2 * (width > 600) if sparse else width * outputs / 12)
    )

    def objective(coordinates: Coordinates) -> Objective:
        return Objective(model, coordinates.data(bound.data), n, coordinates.size * outputs, hessian_cost=cost)

    base, start, pilot = objective(coordinates), _start(bound, model), None
    if model.quadratic and (width <= min(n, 3000) or penalty is None):
        base = base.expanded(start)
    elif not (isinstance(model.loss, Kinked) or hasattr(bound.rows.source, "is_remote")) and bound.census.n_rows > max(
        40_000, 400 * width * outputs
    ):
        pilot = _pilot(base, bound, coordinates)
    gram = _free_gram(base, pilot, free)
    chosen = full_rank(coordinates, bound.data, gram, free, rotate=len(free) == width and not (sparse and width > 200))
    _check_rows(n, len(np.intersect1d(chosen.kept, free)))
    if not chosen.size:
        raise RiskfitError("Every column is 0 in the rows used, so there is nothing to fit.")
    start, sizes = start.reshape(outputs, -1)[:, chosen.kept], None if sizes is None else sizes[chosen.kept]
    column_sizes = sizes
    rough = [(term, np.tile(own[chosen.kept], outputs)) for term, own in rough]
    if chosen.rotation is not None:
        start = np.linalg.solve(chosen.rotation, start.T).T
    elif penalty and sizes is not None and penalty.l1_ratio == 0 and not rough and bound.census.n_rows < 0.8 * width:
        chosen, new_sizes = row_space(chosen, bound.data, sizes**2)
        start, sizes = np.pad(start[:, sizes == 0], ((0, 0), (0, int(new_sizes.sum())))), new_sizes
    if chosen is not coordinates:
        base, pilot = objective(chosen), None
        base = replace(base, data=base.data.held(n * chosen.size))
        base = base.expanded(start.ravel()) if model.quadratic and chosen.size <= 3000 else base
    sizes = None if sizes is None else np.tile(sizes, outputs)
    strength = 0.0 if penalty is None else penalty.strength or 0.0
    return Problem(
        bound,
        bound.data,
        chosen,
        base,
        start.ravel(),
        penalty,
        sizes,
        tuple(rough),
        strength,
        (),
        n,
        pilot=pilot,
        column_sizes=column_sizes,
    )


def _padded(values: Array, start: int, width: int) -> Array:
    return np.pad(values, (start, width - start - len(values)))


def check_outcome(bound: Bound, model: Model, *, training: bool = True) -> None:
    outcomes, loss, rows = bound.census.outcomes, model.loss, bound.rows
    if outcomes is None or outcomes.span is None or loss.outcome != "number":
        return
    name, ends = bound.design.outcome_name, np.array([outcomes.span.low, outcomes.span.high])
    if loss.outside(ends).any():
        remedy = f"Under {loss.name} loss it must be {loss.domain}. Correct that row, or choose another loss."

        def refuse(table: Table) -> None:
            values = rows.outcome(table).numbers()
            refuse_rows(table, loss.outside(values), values, f"The outcome {name!r}", remedy)

        rows.sum(refuse)
    largest = np.abs(ends).max()
    if largest > OUTCOME_RANGE or 0 < largest < 1 / OUTCOME_RANGE:
        raise RiskfitError(f"The outcome {name!r} is of size {largest:.0e}, where its risk would overflow. Rescale it.")
    if training and largest == 0 and loss.link.name == "log":
        raise RiskfitError(f"The outcome {name!r} is 0 in every row used, so its logarithm has no finite estimate.")


def _check_width(bound: Bound, model: Model, penalty: Penalty | None) -> None:
    size = len(bound.design.names) * max(model.outputs, 1)
    if not size:
        raise RiskfitError("The model has no terms. Add one, or keep the intercept.")
    if model.outputs and bound.has_offset:
        raise RiskfitError("A multinomial model cannot take an offset. Use it as a predictor instead.")
    narrows = penalty is not None and (penalty.l1_ratio > 0 or bound.census.n_rows * size <= MOST_COLUMNS**2)
    if size > (MOST_PENALISED_COLUMNS if narrows else MOST_COLUMNS):
        raise RiskfitError(
            f"The model has {size:,} coefficients. The limit is {MOST_COLUMNS:,}, "
            f"or {MOST_PENALISED_COLUMNS:,} with a lasso."
        )
    if penalty is None and size > 2000 and bound.census.n <= size:
        _check_rows(bound.census.n, size)


def _check_rows(n: float, coefficients: int) -> None:
    if n <= max(coefficients, 1):
        raise RiskfitError(
            f"With {counted(n, 'row')} the model can fit every outcome exactly, so nothing can be said of new data. "
            "Use more rows, fewer terms, or a penalty such as rf.ridge()."
        )


def _start(bound: Bound, model: Model) -> Array:
    """The intercept alone, near the outcome's mean."""
    outcomes, classes, loss = bound.census.outcomes, bound.design.classes, model.loss
    start = np.zeros((max(model.outputs, 1), len(bound.design.names)))
    if outcomes is None or not bound.design.intercept:
        return start.ravel()
    if classes is not None and outcomes.tally is not None:
        shares = np.array([[outcomes.tally[label] for label in classes]]) / bound.census.mass
        start[:, 0] = loss.link.of(shares if model.outputs else shares[0, 1])
    else:
        start[:, 0] = loss.link.of(outcomes.total / bound.census.mass)
    if bound.has_offset:
        start[:, 0] -= _typical_offset(bound, loss.link.name == "log")
    return start.ravel()


def _typical_offset(bound: Bound, exposure: bool) -> float:
    rows, trees = bound.rows, bound.design.offsets

    def sums(table: Table) -> Array:
        given, mass = rows.role(table, "offset"), rows.masses(table)
        offset = sum((bound.design.evaluate(tree, table) for tree in trees), 0.0 if given is None else given)
        return np.array([mass @ offset, mass @ np.exp(offset)])

    mean, exposed = rows.sum(sums) / bound.census.mass
    return float(np.log(exposed) if exposure and 0 < exposed < np.inf else mean)


def _penalty_sizes(bound: Bound, coordinates: Coordinates, penalty: Penalty, rough: Sequence[Array]) -> Array:
    design = bound.design
    sizes = 1 / coordinates.scale
    if penalty.standardize:
        data = coordinates.data(bound.data)
        sums = data.sum(lambda block: np.array([block.X.tdot(block.masses), block.X.squares(block.masses)]))
        mean, square = sums / bound.census.n
        variance = square - mean * mean
        sizes = np.sqrt(np.where(variance > 1e-14 * square, variance, np.where(square > 0, square, 1.0)))
    for columns in [range(design.intercept), *map(design.term_columns, penalty.free)]:
        sizes[list(columns)] = 0.0
    for group in design.groups if rough else ():  # a smooth term has a penalty of its own
        sizes[group.start : group.stop] *= group.roughness is None
    return sizes


def _pilot(base: Objective, bound: Bound, coordinates: Coordinates) -> Objective:
    n_rows = bound.census.n_rows
    share = max(10_000, 100 * base.size, min(n_rows / 25, 4e6 / base.size)) / n_rows
    block = coordinates.data(bound.data.sample(share)).gather()
    scaled = replace(
        block, weight=(1.0 if block.weight is None else block.weight) * np.full(len(block), base.n / block.masses.sum())
    )
    return replace(
        base, data=Dataset.of(scaled, max(5000, len(block) // 2 + 1)), hessian_cost=max(base.hessian_cost, 3)
    )


def _free_gram(base: Objective, pilot: Objective | None, free: Array) -> Array:
    if base.expansion is not None:
        return base.expansion[1].curvature[np.ix_(free, free)] / 2

    def gram(objective: Objective) -> Array:
        return objective.restricted(free).data.sum(lambda block: block.X.gram(block.mass))

    # If a sample's columns are clearly independent, so are the data's.
    if pilot is not None and smallest_pivot(sampled := gram(pilot)) > 100 * WELL_CONDITIONED:
        return sampled
    return gram(base)
