"""What the user asked to have fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from riskfit.data.frames import is_frame
from riskfit.data.pairing import beside
from riskfit.data.sources import open_source
from riskfit.data.table import MemorySource, Source, in_memory
from riskfit.errors import RiskfitError, listing
from riskfit.expressions import Name
from riskfit.losses.base import Loss
from riskfit.model.posing import pose
from riskfit.model.problem import Problem, model_of
from riskfit.model.settings import check_own_loss, for_outcomes
from riskfit.penalties import Penalty
from riskfit.terms.arrays import ArrayDesign, array_source
from riskfit.terms.binding import Request, bind
from riskfit.terms.design import Design
from riskfit.terms.formula import FormulaDesign, plan_formula, plan_terms
from riskfit.terms.grammar import Formula
from riskfit.terms.nonlinear import ColumnsDesign, Nonlinear

OUTCOME = "(y)"  # the column that holds an outcome given beside a frame of predictors


@dataclass(frozen=True)
class Specification:
    """One model. A search has one of these for each candidate."""

    model: str | Nonlinear | Design | None  # None for predictors and an outcome that are given apart
    loss: Loss
    penalty: Penalty | None = None
    request: Request = field(default_factory=Request)
    intercept: bool = True
    lag: int | None = None
    seed: int = 0
    choice: Mapping[str, Any] = field(default_factory=dict)  # what sets it apart among a search's candidates

    @property
    def streams(self) -> bool:
        """Whether it can be fitted to rows that are read a piece at a time."""
        return self.loss.streams and self.request.time is None

    @property
    def reading(self) -> Request:
        """How the rows are read for this loss."""
        return replace(self.request, outcome=self.loss.outcome, cells=self.loss.can_separate)

    def plan(self, source: Source) -> Design:
        """The design, before it has learnt from the rows."""
        design, penalty = self._design(source), self.penalty
        if isinstance(design, FormulaDesign) and penalty is not None and penalty.strength != 0:
            return design.penalised(penalty.free)
        return design

    def _design(self, source: Source) -> Design:
        model, head = self.model, source.head
        reserved = [name for name in self.request.given().values() if isinstance(name, str)]
        if isinstance(model, Design):
            return model
        if isinstance(model, Nonlinear):
            return model.plan(head)
        if model is not None:
            return plan_formula(model, head, self.loss.outcome, reserved, intercept=self.intercept)
        if head.array is not None:
            return ArrayDesign.of(head.array.shape[1], intercept=self.intercept)
        names = [name for name in head.names if name not in reserved]
        formula = Formula(Name(OUTCOME), [(Name(name),) for name in names], self.intercept, [], [])
        return plan_terms(f"y on {listing(names)}", formula, head)

    def pose(self, design: Design, source: Source) -> Problem:
        """Bind a planned design to its rows. What cannot be done is refused before they are read, if it can be."""
        self._check_supported(design, self.loss, source)
        bound = bind(design, source, self.reading)
        loss = for_outcomes(self.loss, bound)
        self._check_supported(bound.design, loss, source)
        problem = pose(bound, model_of(loss, bound.design), self.penalty)
        check_own_loss(problem)
        return problem

    def _check_supported(self, design: Design, loss: Loss, source: Source) -> None:
        given, curved = self.request.given(), isinstance(design, ColumnsDesign)
        if not loss.streams:
            if loss.smooth:
                refusal = f"The {loss.name} loss needs the data in memory. Read it with rf.read first."
            else:
                refusal = (
                    f"The kinked {loss.name} loss needs the data in memory. "
                    "Read it with rf.read first, or use a smooth loss."
                )
            in_memory(source, refusal)
        if "time" in given:
            in_memory(source, "time= needs the data in memory. Read it with rf.read first.")
        if "time" in given and "cluster" in given:
            raise RiskfitError(
                "Give cluster= or time=, not both. To cluster by unit and by period, pass both columns to cluster=."
            )
        if self.lag is not None and "time" not in given:
            raise RiskfitError("lag= needs time=.")
        if curved and (not loss.smooth or loss.outputs is not None):
            raise RiskfitError(f"A nonlinear model needs a smooth loss with one output, which {loss.name} is not.")
        if self.penalty is not None and (curved or not loss.convex):
            raise RiskfitError("A penalty needs a model that is linear in its coefficients, and a convex loss.")


def on_common_rows(specifications: Sequence[Specification], designs: Sequence[Design]) -> list[Specification]:
    """The same models, each of which leaves out every row that any of them cannot use."""
    imputes = specifications[0].request.missing == "impute"
    inputs = (name for own in designs for name in own.columns_read if not imputes or name not in own.predictors)
    shared = tuple(dict.fromkeys(inputs))
    return [replace(own, request=replace(own.request, shared=shared)) for own in specifications]


def source_of(data: Any, *, apart: bool, whole: bool = False, width: int | None = None) -> Source:
    """With `apart`, the data is the pair (X, y), where y may be None."""
    if not apart:
        return open_source(data, whole=whole)
    X, y = data
    if width is not None or not is_frame(X):
        return array_source(X, y, width=width)
    source = open_source(X)
    return source if y is None else MemorySource(beside(source.head, OUTCOME, y, "y"), source.notes)
