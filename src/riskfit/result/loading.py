"""Opening a saved model, and making sure that it is whole."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from riskfit.errors import RiskfitError, RiskfitWarning
from riskfit.inference.effects import mid_range, typical_row
from riskfit.learners.fitted import Fitted
from riskfit.result.fit import Fit
from riskfit.saving import format as persistence

MOST_TRIED = 500  # coefficients, beyond which a trial prediction would slow the loading by factorising the covariance


def load_whole(path: str | os.PathLike[str]) -> Fitted:
    """A checksum shows an accident, but anyone can compute one. So each part is put to use once, here."""
    state = persistence.load(path)
    with persistence.reading(str(path)), warnings.catch_warnings(action="ignore", category=RiskfitWarning):
        _use(Fit(state), state)
    return state


def _use(fit: Fit, state: Fitted) -> None:
    design = state.design
    row = pd.DataFrame([typical_row(design, mid_range(design))])
    offset = 0.0 if "offset" in state.roles else None
    uses: list[Callable[[], object]] = [
        fit.summary,
        fit.to_dict,
        fit.learning_curve,
        lambda: fit.rows_needed(excess=1.0),
        lambda: fit.rows_needed(slope=0.9),
        lambda: state.winner,
        lambda: format(fit.regret().estimation),
        lambda: fit.test(list(design.names[-2:])),
    ]
    if len(state.coefficients.theta) <= MOST_TRIED:
        uses += [lambda: fit.predict(row, offset=offset), lambda: fit.predict(row, "outcome", offset=offset)]
    for use in uses:
        with suppress(RiskfitError):  # a question that this kind of model has no answer to
            use()
