from __future__ import annotations

from typing import Annotated

from typer import Option

import riskfit
from riskfit.cli import inputs, outputs
from riskfit.cli.options import Data, Fitting, Formula, Output, Reading, grouped

Starts = Annotated[
    list[str] | None, Option("--start", help="Such as k=0.1. Makes the formula a nonlinear one. Repeatable.")
]


@grouped
def command(
    data: Data, formula: Formula, fitting: Fitting, output: Output, reading: Reading, start: Starts = None
) -> None:
    """Fit a model: its coefficients, their intervals, and its risk on new data."""
    inputs.check_outputs([data], [output.save, output.report, output.rows])
    with inputs.opened(data, reading, fitting) as source:
        fit = riskfit.fit(inputs.model(formula, start), source, **inputs.keywords(fitting))
        outputs.deliver(fit, output)
