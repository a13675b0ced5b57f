"""Printing a fit, and writing the files that were asked for."""

from __future__ import annotations

import json
import shlex
import shutil
import sys
from typing import TYPE_CHECKING, Any

from riskfit.cli.options import Output
from riskfit.errors import inert

if TYPE_CHECKING:
    from riskfit.result.fit import Fit


def print_json(value: Any) -> None:
    from riskfit.report.text import json_ready

    print(json.dumps(json_ready(value), indent=2, allow_nan=False, default=str))


def width() -> int:
    return max(60, min(100, shutil.get_terminal_size((100, 24)).columns))


def deliver(fit: Fit, output: Output) -> None:
    from riskfit.report.text import p_value

    tests = {term: fit.test(term) for term in output.test or ()}
    derived = {text: fit.derive(text, output.level) for text in output.derive or ()}
    metrics = {name: fit.risk(metric=name, level=output.level) for name in output.metric or ()}
    if output.save:
        fit.save(output.save)
    if output.rows:
        fit.write_rows(output.rows)
    if output.report:
        fit.report(output.report, command=shlex.join(["riskfit", *sys.argv[1:]]))
    if output.json:
        extras = {
            "tests": {term: test._asdict() for term, test in tests.items()},
            "derived": {text: vars(own) for text, own in derived.items()},
            "metrics": {name: vars(own) for name, own in metrics.items()},
        }
        print_json(fit.to_dict(output.level) | {name: own for name, own in extras.items() if own})
        return
    lines = [
        f"Test of {term}: F({own.df}, {own.df_denominator:.4g}) = {own.statistic:.4g}, p {p_value(own.p)}"
        if p_value(own.p)
        else f"Test of {term}: too few rows or clusters bear on it to give a p-value"
        for term, own in tests.items()
    ]
    lines += [f"{text} = {own}" for text, own in derived.items()] + [
        f"{name} on new data: {own}" for name, own in metrics.items()
    ]
    print(
        fit.summary(output.level, width=width(), everything=output.everything),
        *[""] * bool(lines),
        *map(inert, lines),
        sep="\n",
    )
