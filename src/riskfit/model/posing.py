"""From bound data to a `Problem`: its coordinates, its start and the shape of its penalty."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riskfit.data.blocks import Dataset
from riskfit.data.medians import typical_outcome
from riskfit.data.table import Table
from riskfit.errors import RiskfitError
from riskfit.linalg import Array, smallest_pivot
from riskfit.model.checks import check_outcome, check_rows, check_width
from riskfit.model.coordinates import WELL_CONDITIONED, Coordinates, full_rank, row_space
from riskfit.model.problem import Problem, model_rows
from riskfit.penalties import Penalty, Quadratic
from riskfit.solvers.model import Model
from riskfit.solvers.objective import Objective
from riskfit.terms.binding import Bound
from riskfit.terms.design import is_constant
from riskfit.terms.nonlinear import ColumnsDesign

MOST_EXPANDED = 3000  # columns whose Gram matrix is worth forming once, for a penalised least squares fit
ROW_SPACE_SHARE = 0.8  # rows to a column, below which ridge saves enough in the rows' span to pay for the rotation
MOST_ROTATED_SPARSE = 200  # columns: rotating improves the conditioning, but makes a sparse design dense
CONSTANT_VARIANCE = 1e-14  # a variance below this share of the mean square is rounding
# A Hessian counts as free below this many products, or up to this many sparse coefficients. Only speed is at stake.
CHEAP_PRODUCTS = 2e6
CHEAP_SPARSE_SIZE = 600
# A pilot fit to a sample saves passes over all rows, which pays only where they are many, in all and to a coefficient.
PILOT_ROWS = 40_000
PILOT_ROWS_PER_COEFFICIENT = 400
PILOT_MARGIN = 100  # a sample's conditioning only estimates the data's


def pose(bound: Bound, model: Model, penalty: Penalty | None = None) -> Problem:
    design, n = bound.design, bound.census.n
    check_outcome(bound, model)
    if isinstance(design, ColumnsDesign):
        raw, size = model_rows(bound), len(design.names)
        check_rows(n, size)
        coordinates = Coordinates.plain(size // model.outputs)
        return Problem(bound, raw, coordinates, Objective(model, raw, n, size), np.array(design.start), penalty_n=n)
    check_width(bound, model, penalty)
    problem = _in_standardised_columns(bound, model, penalty)
    problem = _in_coordinates(problem, _of_full_rank(problem))
    if penalty is not None and penalty.l1_ratio == 0 and penalty.strength != 0 and not problem.smooths:
        return _in_row_space(problem) if bound.census.n_rows < ROW_SPACE_SHARE * len(design.names) else problem
    return problem


def _objective(bound: Bound, model: Model, coordinates: Coordinates) -> Objective:
    n, size = bound.census.n, coordinates.size * model.outputs
    if n * coordinates.size**2 < CHEAP_PRODUCTS or (bound.is_sparse and size <= CHEAP_SPARSE_SIZE):
        cost = 1.0
    elif bound.is_sparse:
        cost = 1 + (size / 300) ** 2
    else:
        cost = 1 + size / 12
    return Objective(model, coordinates.data(bound.data), n, size, hessian_cost=bound.data.relative_cost(cost))


def _in_standardised_columns(bound: Bound, model: Model, penalty: Penalty | None) -> Problem:
    design, census, outputs = bound.design, bound.census, model.outputs
    width = len(design.names)
    coordinates = _standardised(bound)
    base = _objective(bound, model, coordinates)
    start = _start(bound, model)
    pilot = None
    if model.quadratic and (width <= min(census.n, MOST_EXPANDED) or penalty is None):
        base = base.expanded(start)
    elif model.loss.smooth and census.n_rows > max(PILOT_ROWS, PILOT_ROWS_PER_COEFFICIENT * base.size):
        pilot = _pilot(base, bound, coordinates)
    smooths = tuple(
        Quadratic(group.term, slice(group.start, group.stop), group.penalty)
        for group in design.groups
        if group.penalty is not None
    )
    problem = Problem(bound, bound.data, coordinates, base, start, smooths=smooths, penalty_n=census.n, pilot=pilot)
    if penalty is None:
        return problem
    sizes = np.tile(_penalty_sizes(bound, coordinates, penalty), outputs)
    return replace(problem, penalty=penalty, sizes=sizes, strength=penalty.strength or 0.0)


def _standardised(bound: Bound) -> Coordinates:
    design, ranges = bound.design, bound.design.ranges()
    finite = np.isfinite(ranges.low) & np.isfinite(ranges.high)
    if not finite.all():
        raise RiskfitError(
            f"The column {design.names[finite.argmin()]} overflows. Rescale the inputs that it is made of."
        )
    shiftable = np.zeros(len(design.names), bool)
    if design.intercept and (design.sparse or not bound.is_sparse):
        for group in design.groups[1:]:
            shiftable[group.start : group.stop] = not (design.sparse and group.has_factor)
    return Coordinates.standardised(ranges, shiftable)


def _of_full_rank(problem: Problem) -> Coordinates:
    """Only columns that no penalty touches can be collinear. Any can be the intercept again, but for rounding."""
    width = problem.coordinates.width
    shapes = [smooth.diagonal(width, problem.model.outputs) for smooth in problem.smooths]
    if problem.penalty is not None and problem.sizes is not None and problem.penalty.strength != 0:
        shapes.append(problem.sizes)
    free = np.flatnonzero(sum(shapes, np.zeros(problem.base.size))[:width] == 0)
    rotate = len(free) == width and not (problem.bound.is_sparse and width > MOST_ROTATED_SPARSE)
    coordinates, ranges = problem.coordinates, problem.bound.design.ranges()
    noise = (coordinates.shift != 0) & (ranges.low < ranges.high) & is_constant(ranges.low, ranges.high)
    if noise.any():
        coordinates, free = coordinates.restricted(np.flatnonzero(~noise)), free[~noise[free]]
    gram = _free_gram(problem.base, problem.pilot, free)
    chosen = full_rank(coordinates, problem.raw, gram, np.searchsorted(coordinates.kept, free), rotate=rotate)
    check_rows(problem.n, len(np.intersect1d(chosen.kept, free)))
    if not chosen.size:
        raise RiskfitError("Every column is 0 in the rows used, so there is nothing to fit.")
    return chosen


def _in_coordinates(problem: Problem, chosen: Coordinates) -> Problem:
    if chosen is problem.coordinates:
        return problem
    places = problem.base.places(chosen.kept)
    start = problem.start[places]
    if chosen.rotation is not None:
        start = np.linalg.solve(chosen.rotation, start.reshape(-1, chosen.size).T).T.ravel()
    smooths = tuple(smooth.restricted(chosen.kept) for smooth in problem.smooths)
    sizes = None if problem.sizes is None else problem.sizes[places]
    return _moved(replace(problem, sizes=sizes, smooths=smooths), chosen, start)


def _in_row_space(problem: Problem) -> Problem:
    assert problem.sizes is not None
    columns, outputs = problem.sizes[: problem.coordinates.size], problem.base.outputs
    chosen, sizes = row_space(problem.coordinates, problem.raw, columns**2)
    start = np.pad(problem.start.reshape(outputs, -1)[:, columns == 0], ((0, 0), (0, int(sizes.sum()))))
    return _moved(replace(problem, sizes=np.tile(sizes, outputs), column_sizes=columns), chosen, start.ravel())


def _moved(problem: Problem, coordinates: Coordinates, start: Array) -> Problem:
    base = _objective(problem.bound, problem.model, coordinates)
    base = replace(base, data=base.data.held(problem.n * coordinates.size))
    if problem.model.quadratic and (coordinates.size <= MOST_EXPANDED or problem.penalty is None):
        base = base.expanded(start)
    return replace(problem, coordinates=coordinates, base=base, start=start, pilot=None)


def _start(bound: Bound, model: Model) -> Array:
    """The intercept alone: near the outcome's mean, or its median for a loss that may resist outliers."""
    outcomes, classes, loss = bound.census.outcomes, bound.design.classes, model.loss
    start = np.zeros((model.outputs, len(bound.design.names)))
    if outcomes is None or not bound.design.intercept:
        return start.ravel()
    if classes is None and loss.link.has_units and not loss.predicts_mean:
        start[:, 0] = typical_outcome(bound.data, bound.census.n_rows).centre
        return start.ravel()
    if classes is not None and outcomes.tally is not None:
        shares = np.array([[outcomes.tally[label] for label in classes]]) / bound.census.mass
        start[:, 0] = loss.start(shares)
    else:
        start[:, 0] = loss.start(outcomes.total / bound.census.mass)
    if bound.has_offset:
        start[:, 0] -= _typical_offset(bound, loss.link.multiplies)
    return start.ravel()


def _typical_offset(bound: Bound, exposure: bool) -> float:
    rows, trees = bound.rows, bound.design.offsets

    def sums(table: Table) -> tuple[float, list[float]]:
        given, mass = rows.role(table, "offset"), rows.masses(table) / bound.census.mass
        offset = sum((bound.design.evaluate(tree, table) for tree in trees), 0.0 if given is None else given)
        largest = np.max(offset)  # taken out, so that no exposure overflows
        return float(np.sum(mass * offset)), [largest + np.log(mass @ np.exp(offset - largest))]

    mean, log_exposures = rows.sum(sums)
    return float(np.logaddexp.reduce(log_exposures) if exposure else mean)


def _penalty_sizes(bound: Bound, coordinates: Coordinates, penalty: Penalty) -> Array:
    design = bound.design
    sizes = 1 / coordinates.scale
    if penalty.standardize:
        data = coordinates.data(bound.data)
        sums = data.sum(lambda block: np.array([block.X.tdot(block.masses), block.X.squares(block.masses)]))
        mean, square = sums / bound.census.n
        variance = square - mean * mean
        sizes = np.sqrt(np.where(variance > CONSTANT_VARIANCE * square, variance, np.where(square > 0, square, 1.0)))
    for columns in [range(design.intercept), *map(design.term_columns, penalty.free)]:
        sizes[list(columns)] = 0.0
    for group in design.groups:
        if group.penalty is not None:  # a smooth term has a penalty of its own
            sizes[group.start : group.stop] = 0.0
    return sizes


def _pilot(base: Objective, bound: Bound, coordinates: Coordinates) -> Objective | None:
    n_rows = bound.census.n_rows
    share = max(10_000, 100 * base.size, min(n_rows / 25, 4e6 / base.size)) / n_rows
    sample = bound.data.gather_sample(share)
    if sample is None:
        return None
    block = coordinates.block(sample)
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
    if pilot is not None:
        sampled = gram(pilot)
        if smallest_pivot(sampled) > PILOT_MARGIN * WELL_CONDITIONED:
            return sampled
    return gram(base)
