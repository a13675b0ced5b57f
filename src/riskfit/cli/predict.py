from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from riskfit.cli import inputs, outputs
from riskfit.cli.options import Data, Json, Level, Reading, grouped
from riskfit.errors import RiskfitError


@grouped
def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A file written by --save.")],
    data: Data,
    reading: Reading,
    output: Annotated[
        str | None, Option("--output", "--out", "-o", help="A CSV or Parquet file. By default, CSV is printed.")
    ] = None,
    interval: Annotated[str, Option(help="For the mean, a new outcome, or a band over all rows.")] = "mean",
    scale: Annotated[str, Option(help="response or link.")] = "response",
    unseen: Annotated[str, Option(help="For a level that training never saw: error or average.")] = "error",
    offset: Annotated[str | None, Option(help="The column of offsets, if its name differs from training.")] = None,
    keep: Annotated[
        list[str] | None, Option(help="A column, such as an ID, to copy beside the predictions. Repeatable.")
    ] = None,
    level: Level = 0.95,
    json: Json = False,
) -> None:
    """Predict from a saved model: one row for each row of the data, in order."""
    from riskfit.data.files.writing import PARQUET_SUFFIXES, flatten, write_csv, write_frames
    from riskfit.result import new_data
    from riskfit.result.loading import load_whole

    if json and output:
        raise RiskfitError("--json prints the predictions, so it cannot go with --output.")
    inputs.check_outputs([model, data], [output])
    state = load_whole(model)
    with inputs.opened(data, reading) as given:
        source = new_data.new_source(state, given, with_outcome=False)
        found = new_data.predictions(
            state, source, interval=interval, level=level, scale=scale, unseen=unseen, offset=offset, also=keep or ()
        )

        typed = json or (output or "").lower().endswith(PARQUET_SUFFIXES)

        def frames() -> Iterator[Any]:
            for table, predicted in found:
                frame = flatten(predicted)
                frame.attrs = {}
                for at, name in enumerate(dict.fromkeys(keep or ())):
                    kept = table.fetch(name).for_output(as_text=not typed)
                    frame.insert(at, f"input {name}" if name in frame else name, kept)
                yield frame

        if json:
            outputs.print_json([row for frame in frames() for row in frame.to_dict("records")])
        elif output:
            print(f"Wrote {write_frames(frames(), output):,} rows to {output}.", file=sys.stderr)
        else:
            write_csv(frames(), sys.stdout)
