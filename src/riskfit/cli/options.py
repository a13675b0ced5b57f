"""The options that several commands share, declared once."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, Excel, Parquet, Stata, SPSS, SAS or R file; a folder; a quoted pattern; or - for stdin.",
    ),
]
Formula = Annotated[str, Argument(metavar="FORMULA", help="Such as 'y ~ spline(age, df=4) + sex'.")]
Level = Annotated[float, Option(help="The intervals' confidence level.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class Reading:
    sheet: Annotated[str | None, Option(help="A workbook's sheet or an .rda file's data frame, by name or number.")] = (
        None
    )
    separator: Annotated[str | None, Option("--separator", "--sep", help="Such as ';', 'tab' or 'space'.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark: '.' or ','.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp1252.")] = None
    skip: Annotated[int | None, Option(min=0, help="The number of lines above the header.")] = None
    until: Annotated[int | None, Option(min=2, help="The table's last line, if something else follows it.")] = None
    na: Annotated[list[str] | None, Option(help="Another spelling of a missing value. Repeatable.")] = None
    dates: Annotated[str | None, Option(help="The order in dates such as 01/02/2024: dmy, mdy or ymd.")] = None
    stream: Annotated[bool, Option("--stream", help="Read in pieces, however small the file.")] = False
    scheduler: Annotated[str | None, Option(help="Run on the Dask cluster at this address.")] = None


@dataclass(frozen=True)
class Fitting:
    loss: Annotated[str, Option(help="A name, a call such as 'quantile(0.9)', or an expression in y and eta.")] = (
        "squared"
    )
    penalty: Annotated[
        list[str] | None, Option(help="Such as ridge, 'lasso(0.1)' or 'l1_ball(2)'. select takes several.")
    ] = None
    weights: Annotated[str | None, Option(help="A column of sampling weights.")] = None
    counts: Annotated[str | None, Option(help="A column that says how many times each row stands.")] = None
    offset: Annotated[str | None, Option(help="A column that is added to the linear predictor.")] = None
    cluster: Annotated[list[str] | None, Option(help="A column of groups. Give it twice for two-way clustering.")] = (
        None
    )
    time: Annotated[str | None, Option(help="A column of dates or times.")] = None
    lag: Annotated[int | None, Option(help="How far dependence over time reaches.")] = None
    missing: Annotated[str, Option(help="drop, error or impute.")] = "drop"
    intercept: Annotated[bool, Option(help="Fit an intercept.")] = True
    seed: Annotated[int, Option(help="For folds and subsamples.")] = 0


@dataclass(frozen=True)
class Output:
    save: Annotated[str | None, Option(help="Write the model to this JSON file.")] = None
    report: Annotated[str | None, Option(help="Write an HTML report to this file.")] = None
    rows: Annotated[str | None, Option(help="Write per-row results to this CSV or Parquet file.")] = None
    test: Annotated[list[str] | None, Option(help="A term to test jointly. Repeatable.")] = None
    derive: Annotated[list[str] | None, Option(help="A function of the coefficients. Repeatable.")] = None
    metric: Annotated[list[str] | None, Option(help="Another new-data score, such as auc. Repeatable.")] = None
    everything: Annotated[bool, Option("--all", help="Show every coefficient.")] = False
    level: Level = 0.95
    json: Json = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a parameter that is one of the groups above as an option of its own."""
    hints = get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if hint in (Reading, Fitting, Output)}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if name not in groups:
            parameters.append(parameter.replace(annotation=hints[name]))
    for group in groups.values():
        types = get_type_hints(group, include_extras=True)
        for field in fields(group):
            parameters.append(
                inspect.Parameter(
                    field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=types[field.name]
                )
            )

    @wraps(command)
    def flat(**given: Any) -> None:
        built = {}
        for name, group in groups.items():
            values = {field.name: given.pop(field.name) for field in fields(group)}
            built[name] = group(**values)
        command(**given, **built)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
