"""A symmetric multinomial objective in every class's own coefficients, where an L1 penalty is a plain sum again."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from riskfit.data.blocks import Block
from riskfit.linalg import Array
from riskfit.solvers.classes import contrasts, for_every_class, tiled
from riskfit.solvers.objective import Ask, Objective, Sums

# In a column that no penalty touches, this L1 weight holds the first class at 0, so that the minimum is one point.
HELD = 1e300


@dataclass(frozen=True)
class ByClass(Objective):
    @staticmethod
    def of(objective: Objective) -> ByClass:
        assert objective.l1 is not None
        outputs, width = objective.outputs, objective.size // objective.outputs
        l1 = tiled(objective.l1, outputs)
        l2 = None if objective.l2 is None else tiled(objective.l2, outputs)
        l1[np.flatnonzero((l1 if l2 is None else l1 + l2)[:width] == 0)] = HELD
        null_space = None if objective.null_space is None else for_every_class(objective.null_space, outputs)
        return replace(ByClass(**vars(objective)), size=objective.size + width, l1=l1, l2=l2, null_space=null_space)

    @property
    def outputs(self) -> int:
        return self.model.outputs + 1

    @property
    def symmetric(self) -> bool:
        """The penalty has nothing left to choose."""
        return False

    def measure(self, block: Block, ask: Ask) -> Sums:
        assert ask.probe is None
        return self.widened(super().measure(block, ask._replace(theta=contrasts(ask.theta, self.model.outputs))))

    def widened(self, sums: Sums) -> Sums:
        """From sums in the contrasts."""
        curvature = None if sums.curvature is None else self.widened_matrix(sums.curvature)
        return sums._replace(gradient=for_every_class(sums.gradient, self.model.outputs), curvature=curvature)

    def widened_matrix(self, curvature: Array) -> Array:
        return for_every_class(for_every_class(curvature, self.model.outputs).T, self.model.outputs)

    def narrowed(self, sums: Sums) -> Sums:
        """To sums in the contrasts, which are the other classes' coefficients when the first's are 0."""
        width = self.size // self.outputs
        curvature = None if sums.curvature is None else sums.curvature[width:, width:]
        return sums._replace(gradient=sums.gradient[width:], curvature=curvature)
