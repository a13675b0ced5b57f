from __future__ import annotations

from typing import Annotated

from typer import Argument

import riskfit
from riskfit.cli import inputs, outputs
from riskfit.cli.options import Data, Fitting, Json, Level, Reading, grouped


@grouped
def command(
    data: Data,
    formulas: Annotated[list[str], Argument(metavar="FORMULA...", help="Two or more, with the same outcome.")],
    fitting: Fitting,
    reading: Reading,
    level: Level = 0.95,
    json: Json = False,
) -> None:
    """Compare formulas by their risk on new data, using the rows that they all can."""
    with inputs.opened(data, reading, fitting) as source:
        comparison = riskfit.compare(formulas, source, level=level, **inputs.keywords(fitting))
    fits = comparison.fits.values()
    if json:
        distinct = dict.fromkeys(diagnostic for fit in fits for diagnostic in fit.diagnostics)
        notes = [vars(diagnostic) for diagnostic in distinct]
        outputs.print_json(
            {
                "n": next(iter(fits)).n,
                "models": comparison.table().reset_index().to_dict("records"),
                "diagnostics": notes,
            }
        )
    else:
        print(comparison)
