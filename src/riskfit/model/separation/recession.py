"""Whether the outcomes are separated, decided by a linear programme and not by how far a solver got.

They are if some direction of the unpenalised coefficients leaves no row worse off, however far it is followed, and some
row better off. The programme looks for one that suits a few rows, and takes in the rows that object until none does.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.data.summing import sum_in_order
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array, Root, invert
from riskfit.model.coordinates import orthonormal
from riskfit.model.problem import Problem
from riskfit.model.tempering import column_lengths, row_lengths, tempered, typical_sizes
from riskfit.solvers.model import Model
from riskfit.solvers.newton import goal
from riskfit.solvers.objective import Objective
from riskfit.solvers.runs import Minimum

# Under separation every Newton step moves some η by a tenth or more. A far smaller bound on the step rules it out.
SUSPECT_STEP = 1e-3
# Curvature below this share of the total is lost in the Hessian's rounding.
LOST_CURVATURE = 1e-15
# On rows of unit length, a margin within this of 0 is a tie. HiGHS holds its constraints to a tenth of it.
TIE = 1e-9
# A direction separates if some row's margin is this clear of a tie.
CLEAR = 100 * TIE
# The least number of objections that a round takes in.
SOME_ROWS = 500


def may_be_separated(problem: Problem, objective: Objective, minimum: Minimum, tolerance: float) -> bool:
    """Whether the solver's last step could still have moved some η. This reads no rows.

    The step in η is at most √(x'H⁻¹x × decrement), and the solver has bounded the decrement.
    """
    inverse = minimum.hessian or _free_inverse(objective, minimum, problem.free)
    if inverse is None:
        return True
    decrement = goal(objective, minimum.sums, tolerance) + LOST_CURVATURE * minimum.sums.absolute_curvature
    reach = np.tile(problem.coordinates.reach(problem.bound.design.ranges()), objective.outputs)
    variances = np.vecdot(inverse.root, inverse.root) * reach**2
    return not variances[problem.free].max(initial=0.0) * decrement < SUSPECT_STEP**2


def _free_inverse(objective: Objective, minimum: Minimum, free: Array) -> Root | None:
    """Of the free coefficients' curvature, as an L1 solver left it."""
    if minimum.nearby is None:
        return None
    places, curvature = minimum.nearby
    chosen = free[places]
    curvature = curvature[np.ix_(chosen, chosen)]
    if objective.null_space is not None:
        curvature = curvature + objective.null_space[free] @ objective.null_space[free].T
    inverse = invert(curvature)
    if inverse is None:
        return None
    root = np.zeros((objective.size, len(curvature)))
    root[free] = inverse.root
    return Root(root)


@dataclass(frozen=True)
class _Margins:
    """Each row's margins, as linear functions of a direction.

    Columns are in units of their typical size and rows have unit length, so one outlier hides no other row.
    """

    model: Model
    sizes: Array
    tie: float = TIE

    @property
    def outputs(self) -> int:
        return self.model.outputs

    def along(self, block: Block, direction: Array) -> Array:
        """Rows × margins."""
        moves = block.X.dot((direction.reshape(self.outputs, -1) / self.sizes).T)
        moves = moves / row_lengths(block, self.sizes)[:, None]
        return self.model.loss.margins(block.y, moves, block.limit)

    def _eta_gradients(self, block: Block) -> Array:
        """Of the margins in η: rows × margins × outputs."""
        units = (np.broadcast_to(unit, (len(block), self.outputs)) for unit in np.eye(self.outputs))
        in_eta = np.stack([self.model.loss.margins(block.y, unit, block.limit) for unit in units], axis=2)
        return in_eta / row_lengths(block, self.sizes)[:, None, None]

    def total(self, block: Block) -> Array:
        """The gradient of the sum of all margins."""
        return (block.X.tdot(self._eta_gradients(block).sum(axis=1)).T / self.sizes).ravel()

    def gradients(self, block: Block, which: Array) -> Array:
        """Of one margin in each row."""
        in_eta = self._eta_gradients(block)[np.arange(len(block)), which]
        return (in_eta[:, :, None] * (block.X.dense() / self.sizes)[:, None]).reshape(len(block), -1)


@dataclass(frozen=True)
class _Objections:
    """The most negative margins and their gradients, and the largest margin. They merge by `+`."""

    margins: Array
    gradients: Array
    largest: float
    most: int

    def __add__(self, other: _Objections) -> _Objections:
        margins = np.concatenate([self.margins, other.margins])
        worst = np.argsort(margins, kind="stable")[: self.most]
        gradients = np.concatenate([self.gradients, other.gradients])[worst]
        return _Objections(margins[worst], gradients, max(self.largest, other.largest), self.most)


def separating_direction(problem: Problem, raw: Dataset) -> Array | None:
    """A direction of θ along which the risk falls for ever, or None. Rows that are at their limit have no say."""
    coordinates, objective = problem.coordinates, problem.objective
    columns = objective.columns(problem.free)
    if not len(columns):
        return None
    rotated = coordinates.rotation is not None and len(columns) == coordinates.size
    unrotated = replace(coordinates, rotation=None)
    even = tempered(unrotated.data(raw)) if rotated else None
    if even is not None:  # the solver's rotation is scaled by the outlying rows
        coordinates = replace(coordinates, rotation=orthonormal(even))
    data = replace(objective, data=coordinates.data(raw)).restricted(columns).data
    found = _by_programme(data, _Margins(objective.model, typical_sizes(data, column_lengths(data), rounded=rotated)))
    if found is None:
        return None
    if even is not None:
        found = np.linalg.solve(np.asarray(problem.coordinates.rotation), coordinates.rotation @ found.T).T
    direction = np.zeros(objective.size)
    direction[objective.places(columns)] = found.ravel()
    return direction


def _by_programme(data: Dataset, margins: _Margins) -> Array | None:
    """Outputs × columns."""
    from scipy import sparse

    gain = data.sum(lambda block: sum_in_order(margins.total, block.pieces(len(margins.sizes) + margins.outputs**2)))
    constraints = sparse.csr_array((0, len(gain)))
    direction = np.sign(gain)
    while True:
        found = _objections(data, margins, direction)
        if found.largest < CLEAR:
            return None
        if not len(found.margins):
            return direction.reshape(margins.outputs, -1) / margins.sizes
        constraints = sparse.vstack([constraints, sparse.csr_array(found.gradients)], format="csr")
        direction = _best_direction(gain, constraints)
        # HiGHS takes tiny entries as 0. A row that it has been shown is not brought up again for that.
        margins = replace(margins, tie=max(TIE, -2 * float((constraints @ direction).min())))


def _objections(data: Dataset, margins: _Margins, direction: Array) -> _Objections:
    most = max(SOME_ROWS, min(2 * len(direction), 4 * SOME_ROWS))

    def of(block: Block) -> _Objections:
        found = margins.along(block, direction)
        least = found.min(axis=1)
        rows = np.argsort(least, kind="stable")[: min(most, np.count_nonzero(least < -margins.tie))]
        gradients = np.empty((0, len(direction)))
        if len(rows):
            gradients = margins.gradients(block.rows(rows), found[rows].argmin(axis=1))
        return _Objections(least[rows], gradients, float(found.max()), most)

    return data.sum(lambda block: sum_in_order(of, block.pieces(len(margins.sizes) + margins.outputs**2)))


def _best_direction(gain: Array, constraints: Any) -> Array:
    """The direction within the unit cube that gains most and leaves none of these margins negative."""
    from scipy.optimize import linprog

    for method in ("highs-ds", "highs-ipm"):
        result = linprog(
            -gain / np.abs(gain).max(),
            A_ub=-constraints,
            b_ub=np.zeros(constraints.shape[0]),
            bounds=(-1, 1),
            method=method,
            options={"primal_feasibility_tolerance": TIE / 10, "dual_feasibility_tolerance": TIE / 10},
        )
        if result.success:
            return np.asarray(result.x)
    raise NoOptimumError("The columns are too ill-conditioned to tell whether the outcomes are separated.")
