"""What a reader of the fit should know, with the rows or columns concerned and the remedy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from riskfit.errors import Diagnostic, listing
from riskfit.inference.sandwich import Sandwich

# With fewer rows than this to a coefficient, high leverage is usual and singles out no row.
ROWS_PER_COEFFICIENT = 4
# Autocorrelation is reported if it is both large enough to matter and too many standard errors, 1 / √n, to be chance.
LEAST_AUTOCORRELATION = 0.2
AUTOCORRELATION_Z = 4


def diagnose(sandwich: Sandwich) -> Iterator[Diagnostic]:
    solution, bound, coefficients = sandwich.solution, sandwich.bound, sandwich.coefficients
    rows, units, out = sandwich.rows, sandwich.units, sandwich.unit_influence
    yield from bound.diagnostics
    if len(coefficients.aside):
        names = listing(bound.design.names[at] for at in coefficients.aside)
        yield Diagnostic(
            "collinear", f"Set aside, as constant or a combination of earlier columns: {names}. Drop or recode them."
        )
    if solution.separation is not None:
        yield Diagnostic(
            "separation",
            f"Some outcome never occurs where {listing(solution.separation.labels())}. "
            "Each gets a finite effect of about "
            "half an event, and no standard error. Pool it with another level, or add a penalty.",
        )
    if len(rows.singletons):
        yield Diagnostic(
            "leverage",
            f"Some coefficient rests on one row alone ({bound.list_rows(rows.singletons)}), "
            "and has no standard error. Pool rare levels.",
        )
    high = np.setdiff1d(rows.high, rows.singletons)
    if len(high) and rows.df < solution.n / ROWS_PER_COEFFICIENT:
        yield Diagnostic(
            "leverage", f"Leverage is above 0.5 in {bound.list_rows(high)}. Check those values, or use a simpler model."
        )
    if solution.model.loss.fits_exactly(solution, rows.train):
        yield Diagnostic(
            "exact_fit",
            "The model reproduces every outcome. Check that no predictor is made from it; if none is, add a penalty.",
        )
    failed = [bound.list_rows(rows.failed)] if len(rows.failed) else []
    if units is not None and out is not None and len(out.failed):
        labels = bound.units["cluster"][out.failed] if "cluster" in bound.units else out.failed
        failed.append(f"{units.noun} {listing(labels)}")
    if failed:
        yield Diagnostic(
            "refit_failed",
            f"Without {' or '.join(failed)} there is no finite fit. Half an event stands in for a separated level, and "
            "one step for any other, so the new-data risk may be too low. A penalty would steady it.",
        )
    if (
        units is None
        and rows.autocorrelation > max(LEAST_AUTOCORRELATION, AUTOCORRELATION_Z / np.sqrt(bound.census.n_rows))
        and not solution.model.loss.outcome.is_class
    ):
        yield Diagnostic(
            "dependence",
            f"Neighbouring rows have similar residuals (correlation {rows.autocorrelation:.2f}). "
            "If they are in time order "
            "or in groups, pass time= or cluster=: otherwise the intervals and the risk are too hopeful.",
        )
