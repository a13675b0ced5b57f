from __future__ import annotations

from typing import Annotated

from typer import Option

import riskfit
from riskfit.cli import inputs, outputs
from riskfit.cli.fit import Starts
from riskfit.cli.options import Data, Fitting, Formula, Json, Level, Reading, grouped


@grouped
def command(
    data: Data,
    formula: Formula,
    fitting: Fitting,
    reading: Reading,
    start: Starts = None,
    reference: Annotated[str | None, Option(help="A richer formula to measure approximation error against.")] = None,
    size: Annotated[list[int] | None, Option(help="A number of rows for the learning curve. Repeatable.")] = None,
    excess: Annotated[float | None, Option(help="Find the rows at which estimation error falls to this.")] = None,
    risk: Annotated[float | None, Option(help="Find the rows at which the risk falls to this.")] = None,
    slope: Annotated[float | None, Option(help="Find the rows at which the calibration slope reaches this.")] = None,
    level: Level = 0.95,
    json: Json = False,
) -> None:
    """Say whether more data or a richer model would help, and how many rows a target needs."""
    from riskfit.report import text

    with inputs.opened(data, reading, fitting) as source:
        fit = riskfit.fit(inputs.model(formula, start), source, **inputs.keywords(fitting))
        regret = fit.regret(reference, level)
        curve = fit.learning_curve(size or None, level)
        given = {"excess": excess, "risk": risk, "slope": slope}
        targets = {name: value for name, value in given.items() if value is not None}
        needed = {name: fit.rows_needed(**{name: value}, level=level) for name, value in targets.items()}  # type: ignore[arg-type]
        if json:
            outputs.print_json(
                {
                    "n": fit.n,
                    "risk": vars(regret.risk),
                    "best_in_class": vars(regret.best_in_class),
                    "estimation": vars(regret.estimation),
                    "approximation": vars(regret.approximation),
                    "shrinkage": regret.shrinkage,
                    "reference": regret.reference,
                    "advice": regret.advice,
                    "learning_curve": curve.to_dict("records"),
                    "rows_needed": {name: vars(rows) for name, rows in needed.items()},
                    "diagnostics": [vars(diagnostic) for diagnostic in fit.diagnostics],
                }
            )
            return
        lines = [repr(regret), "", *text.learning_curve(curve, level)]
    lines += [f"\nFor a target {name} of {targets[name]:g}: {own}" for name, own in needed.items()]
    print(*lines, *text.notes(fit.diagnostics, outputs.width()), sep="\n")
