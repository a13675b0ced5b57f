"""A solver's run is a generator that asks for sums. Many runs can so share each pass over the data."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from riskfit.data.blocks import Block
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.solvers.hessians import Hessian
from riskfit.solvers.objective import Ask, Objective, Sums


class Minimum(NamedTuple):
    theta: Array
    sums: Sums  # at θ, to within the solver's tolerance
    hessian: Hessian | None = None  # there, if the solver has it
    duals: Array | None = None  # for a kinked loss, minus each row's subgradient
    nearby: tuple[Array, Array] | None = None  # some places in θ, and their curvature at a θ close to this one


class Diverged(NoOptimumError):
    """The objective keeps falling along a direction."""

    def __init__(self, direction: Array) -> None:
        super().__init__("The risk has no finite minimum.")
        self.direction = direction


Run = Generator[Ask, Sums, Minimum]


def run_alone(objective: Objective, run: Run) -> Minimum:
    try:
        ask = next(run)
        while True:
            ask = run.send(objective.sums(ask))
    except StopIteration as done:
        return done.value


def run_together(
    objective: Objective, runs: Sequence[Run], views: Sequence[Callable[[Block], Block]]
) -> list[Array | None]:
    """Each run sees the blocks through its own view. Gives each one's θ, or None where it found no optimum."""
    found: list[Array | None] = [None] * len(runs)
    asks = {at: next(run) for at, run in enumerate(runs)}
    while asks:
        waiting, asks = asks, {}

        def measure(block: Block, waiting: dict[int, Ask] = waiting) -> dict[int, Sums]:
            return {at: objective.measure(views[at](block), ask) for at, ask in waiting.items()}

        for at, sums in objective.data.sum(measure).items():
            try:
                asks[at] = runs[at].send(sums)
            except StopIteration as done:
                found[at] = done.value.theta
            except NoOptimumError:
                continue
    return found
