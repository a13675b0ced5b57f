from __future__ import annotations

import re
from typing import Annotated, Any

from typer import Argument, Option

import riskfit
from riskfit.cli import inputs, outputs
from riskfit.cli.options import Data, Fitting, Output, Reading, grouped


@grouped
def command(
    data: Data,
    formulas: Annotated[
        list[str], Argument(metavar="FORMULA...", help="A template such as 'y ~ poly(x, {d})', or several formulas.")
    ],
    fitting: Fitting,
    output: Output,
    reading: Reading,
    grid: Annotated[list[str] | None, Option(help="A slot's values, such as d=0..10 or d=2,4,8. Repeatable.")] = None,
    rule: Annotated[str, Option(help="min, or 1se for the simplest model within a standard error of it.")] = "min",
) -> None:
    """Choose among models by leave-one-out, and give the risk of that whole procedure."""
    from riskfit.report.text import candidates

    inputs.check_outputs([data], [output.save, output.report, output.rows])
    axes = {}
    for assignment in grid or ():
        name, text = inputs.assignment(assignment, "--grid", "d=0..10")
        axes[name] = _values(text)
    with inputs.opened(data, reading, fitting) as source:
        template = formulas[0] if len(formulas) == 1 else formulas
        fit = riskfit.select(template, source, axes, rule=rule, **inputs.keywords(fitting, many_penalties=True))
        outputs.deliver(fit, output)
    if not output.json and fit.path is not None:
        print(f"\n{candidates(fit.path)}")


def _values(text: str) -> Any:
    """The values of a --grid: a range with both its ends, such as 0..10, or a list with commas."""
    if span := re.fullmatch(r"(-?\d{1,9}) ?(?:\.\.|:|-) ?(-?\d{1,9})", text):
        return range(int(span[1]), int(span[2]) + 1)
    return [int(value) if re.fullmatch(r" *-?\d{1,18} *", value) else value.strip() for value in text.split(",")]
