from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from riskfit.cli import inputs, outputs
from riskfit.cli.options import Json
from riskfit.errors import choice


def command(
    idea: Annotated[str | None, Argument(metavar="IDEA", help="Leave it out to list them.")] = None,
    figure: Annotated[
        str | None, Option("--figure", "--out", "-o", help="Write the figure to this PNG, SVG or PDF file.")
    ] = None,
    n: Annotated[int | None, Option(min=5, max=100_000, help="Rows in each sample.")] = None,
    reps: Annotated[int | None, Option(min=2, max=10_000_000, help="How many samples.")] = None,
    noise: Annotated[str, Option(help="normal, uniform, laplace, t5, exponential or lognormal.")] = "normal",
    seed: Annotated[int, Option(min=0)] = 0,
    json: Json = False,
) -> None:
    """Simulate an idea of the theory where the truth is known, with a table and a figure."""
    from riskfit.lab.lessons import LESSONS, lesson
    from riskfit.report import canvas, text

    if idea is None:
        rows = [[name, (teach.__doc__ or "").splitlines()[0]] for name, teach in LESSONS.items()]
        print(*text.aligned(rows, left=2), sep="\n")
        return
    inputs.check_outputs([], [figure])
    taught = lesson(choice("idea", idea, LESSONS), n=n, reps=reps, noise=noise, seed=seed)
    if figure:
        canvas.save(taught.figure, figure)
    if json:
        outputs.print_json({"idea": idea, "table": taught.table.reset_index().to_dict("records")})
    else:
        print(*text.wrapped([taught.moral], outputs.width()), "", *text.frame(taught.table), sep="\n")
