"""Each training row's loss, leverage and held-out prediction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from riskfit.data.blocks import Block
from riskfit.evaluation.evaluation import Evaluation
from riskfit.inference.row_influence import OneStep, overlaid
from riskfit.inference.sandwich import Sandwich
from riskfit.linalg import Array


def row_results(sandwich: Sandwich, evaluation: Evaluation) -> Callable[[Block], list[Array]]:
    """A function to sum: position, count, loss, leverage, whether refitted, and the held-out loss and prediction."""
    solution, units, of_units = sandwich.solution, sandwich.units, sandwich.unit_influence
    loss, refitted_rows = solution.model.loss, sandwich.rows.refitted
    by_folds = not evaluation.learner.has_shortcut
    # Not every row is scored once, so the predictions are gathered first.
    gathered = evaluation.by_row if by_folds or (units is not None and units.in_time) else None

    def results(block: Block) -> list[Array]:
        one = OneStep(solution, solution.working(block))
        if gathered is not None:
            rows, values = gathered.find(block)
            held = np.full((len(block), values.shape[1]), np.nan)
            held[rows] = values
        else:
            eta = overlaid(one, refitted_rows) if of_units is None else of_units.eta(block)
            held = np.column_stack([loss.value(block.y, eta), loss.link.mean(eta)])
        if by_folds:
            refitted = np.isfinite(held[:, 0])
        elif units is not None and of_units is not None:
            refitted = np.isin(units.of(block), of_units.refitted)
        else:
            refitted = np.isin(block.keys, refitted_rows.keys)
        leverage = one.leverage + (0 if solution.separation is None else solution.separation.leverage(block))
        return [np.column_stack([block.index, block.counts, one.loss, leverage, refitted, held])]

    return results
