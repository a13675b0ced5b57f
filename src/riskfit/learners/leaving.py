"""A solution as a predictor, and its one-step leave-out as held-out predictions."""

from __future__ import annotations

from riskfit.data.blocks import Block, ByRow
from riskfit.data.units import Units
from riskfit.evaluation.held_out import HeldOut, Predictor
from riskfit.inference.row_influence import OneStep, RowInfluence, overlaid
from riskfit.inference.unit_influence import UnitInfluence
from riskfit.linalg import Array
from riskfit.model.problem import model_rows
from riskfit.model.solution import Solution


def predictor_of(solution: Solution) -> Predictor:
    """For all the rows that were bound, whichever it was fitted to. It holds θ alone, and not the solution."""
    model, coordinates, theta = solution.model, solution.coordinates, solution.theta
    return Predictor(model_rows(solution.problem.bound), lambda raw: model.eta(coordinates.block(raw), theta))


def stepped(solution: Solution, refitted: ByRow) -> Predictor:
    """Each row's η without it: by one step, unless it was `refitted`."""

    def eta(raw: Block) -> Array:
        return overlaid(OneStep(solution, solution.working(raw)), refitted)

    def pairs(raw: Block) -> tuple[Array, Array, Array]:
        one = OneStep(solution, solution.working(raw))
        whitened = one.local.jacobian.dot(solution.hessian.root)
        return one.eta, whitened, whitened * one.corrected[:, None]

    return Predictor(solution.problem.raw, eta, pairs)


def rows_held_out(solution: Solution, rows: RowInfluence) -> HeldOut:
    return HeldOut([stepped(solution, rows.refitted)], pair_variance=rows.pair_variance, losses=rows.moments)


def units_held_out(influence: UnitInfluence, units: Units) -> HeldOut:
    predictor = Predictor(influence.data, influence.eta, influence.pairs)
    return HeldOut.of([predictor], units, influence.pair_variance)
