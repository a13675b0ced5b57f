"""The parts of a fit's risk, and the advice that follows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from riskfit.evaluation.learning_curve import EstimationError, best_in_class
from riskfit.intervals import Estimate, MeanEstimate, critical
from riskfit.runtime import quiet

# These choose the advice's words alone, trading brevity against mention of small gains.
NOTABLE_SHRINKAGE = 0.2  # of what more data would gain
NOTABLE_GAIN = 0.01  # of the risk


class Reference(Protocol):
    """A richer model that a learner is set against."""

    @property
    def name(self) -> str: ...

    def gap(self) -> MeanEstimate | None:
        """How much lower its risk is than the best in the learner's class; None if it has nothing to add."""

    def shrinkage(self) -> float:
        """What the learner's penalty adds to the best risk in its class; NaN with too few rows to tell."""


@dataclass(frozen=True, repr=False)
class Regret:
    """The parts of a fit's risk, as `Fit.regret` returns them.

    The reference model is fitted only when `approximation`, `shrinkage` or `advice` is first read, as printing
    does. Those need the training rows.

    Attributes
    ----------
    risk : Estimate
        The risk on new data.
    estimation : Estimate
        How far that risk exceeds the best in the model's class.
    best_in_class : Estimate
        The risk less the mean estimation error.
    approximation : Estimate
        A lower bound on what a richer model gains over the best in the class.
    shrinkage : float
        What the penalty adds to the best risk in the class.
    reference : str
        A description of the richer model.
    advice : str
        Whether more data or a richer model would help more.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> import numpy as np
    >>> import riskfit as rf
    >>> x = np.linspace(0, 3, 60)
    >>> y = x + np.sin(40 * x)
    >>> fit = rf.fit("y ~ x", {"x": x, "y": y})
    >>> regret = fit.regret()
    >>> round(regret.risk.value, 1), round(regret.estimation.value, 2)
    (0.5, 0.02)
    """

    _risk: Callable[[], MeanEstimate]
    _error: EstimationError
    _reference: Reference
    level: float

    @property
    def risk(self) -> Estimate:
        """The risk on new data."""
        return self._risk().at(self.level)

    @property
    def estimation(self) -> Estimate:
        """The estimation error: its mean over samples like this one, and the likely range of this fit's own."""
        return self._error.own(self.level, self.risk.high - self._risk().floor)

    @property
    def best_in_class(self) -> Estimate:
        """The risk that this model would reach with unlimited data, at its present penalty."""
        return best_in_class(self._risk(), self._error).at(self.level)

    @property
    def reference(self) -> str:
        """A description of the richer model that `approximation` is measured against."""
        return self._reference.name

    @cached_property
    def approximation(self) -> Estimate:
        """A lower bound on approximation error, so `high` is infinite. It is detected if `low` is above 0."""
        gap = quiet(self._reference.gap)()
        if gap is None or not np.isfinite(gap.value):
            return Estimate(0.0, np.nan, 0.0, np.inf)
        return Estimate(
            max(gap.value, 0.0), gap.se, max(gap.value - critical(self.level, gap.df) * gap.se, 0.0), np.inf
        )

    @cached_property
    def shrinkage(self) -> float:
        """What the penalty adds to the best risk in the class: 0 without one, and NaN with too few rows to tell."""
        return quiet(self._reference.shrinkage)()

    @property
    def advice(self) -> str:
        """A sentence on whether more data or a richer model would help more."""
        found, shrunk = self.approximation.low, np.nan_to_num(self.shrinkage)
        data = self.estimation.value + shrunk
        by_data = f"about {data:.2g}"
        if shrunk > NOTABLE_SHRINKAGE * data:
            by_data += ", part of it by allowing a lighter penalty"
        if found > data:
            return (
                f"Try a richer model: one lowers the risk by at least {found:.2g}, "
                f"where unlimited data would lower it by {by_data}."
            )
        if found > 0:
            return (
                f"Both would help: unlimited data would lower the risk by {by_data}, "
                f"and a richer model by at least {found:.2g}."
            )
        if data > NOTABLE_GAIN * abs(self.risk.value):
            return (
                f"More data would help, lowering the risk by up to {by_data}; "
                "no gain from added flexibility was detected."
            )
        return (
            f"More data would barely help (by {by_data}) and no gain from added flexibility was detected, "
            "so look for new predictors."
        )

    def parts(self) -> list[tuple[str, str]]:
        """The rows of the printout.

        Returns
        -------
        list of (str, str)
            Each part's name, and its size in words.

        Examples
        --------
        >>> import numpy as np
        >>> import riskfit as rf
        >>> x = np.linspace(0, 3, 60)
        >>> y = x + np.sin(40 * x)
        >>> fit = rf.fit("y ~ x", {"x": x, "y": y})
        >>> fit.regret("y ~ poly(x, 2)").parts()[0][0]
        'Risk on new data'
        """
        found = self.approximation
        rows = [
            ("Risk on new data", f"{self.risk}"),
            ("Best that this model can reach", f"{self.best_in_class}"),
            ("Estimation error", f"{self.estimation:.2g}"),
            (
                "Approximation error",
                f"at least {found.low:.2g} (estimate {found.value:.2g})" if found.low > 0 else "none detected",
            ),
        ]
        if self.shrinkage != 0:
            cost = "too few rows to tell" if np.isnan(self.shrinkage) else f"about {self.shrinkage:.2g}"
            rows.append(("Cost of shrinkage", cost))
        return [*rows, ("Reference", self.reference)]

    def __repr__(self) -> str:
        return "\n".join([*(f"{name:<32}{value}" for name, value in self.parts()), "", self.advice])

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(repr(self))}</pre>"
