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

# Prose wraps to the terminal within these widths: narrower lines are choppy, and wider ones are hard to follow.
NARROWEST = 60
WIDEST = 100


def print_json(value: Any) -> None:
    from riskfit.report.text import json_ready

    print(json.dumps(json_ready(value), indent=2, allow_nan=False, default=str))


def width() -> int:
    return max(NARROWEST, min(WIDEST, shutil.get_terminal_size((WIDEST, 24)).columns))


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
    lines = []
    for term, test in tests.items():
        if p := p_value(test.p):
            lines.append(f"Test of {term}: F({test.df}, {test.df_denominator:.4g}) = {test.statistic:.4g}, p {p}")
        else:
            lines.append(f"Test of {term}: too few rows or clusters bear on it to give a p-value")
    lines += [f"{text} = {estimate}" for text, estimate in derived.items()]
    lines += [f"{name} on new data: {estimate}" for name, estimate in metrics.items()]
    print(fit.summary(output.level, width=width(), everything=output.everything))
    if lines:
        print("", *map(inert, lines), sep="\n")
