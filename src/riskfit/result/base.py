"""What each group of a fit's methods has to work with."""

from __future__ import annotations

from riskfit.learners.fitted import Fitted


class FitBase:
    def __init__(self, state: Fitted) -> None:
        self._state = state
