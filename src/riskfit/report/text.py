"""The printout, for a reader who has never heard of a sandwich."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskfit.errors import Diagnostic, counted, inert
from riskfit.learners.fitted import Fitted

# What is printed stays near one screen. The tables hold the rest.
MOST_SHOWN = 24  # coefficients
MOST_CANDIDATES = 12
LONGEST_DESCRIPTION = 400  # characters of the formula

EXPONENT_FROM = 1e10  # a longer number is easier to read with an exponent
SMALLEST_P = 0.001  # the least that three decimals can show
_ROBUST = {
    "HC": "allow for unequal noise",
    "CR": "allow for dependence within clusters",
    "EW": "allow for dependence over time",
    "HA": "allow for dependence over time",
}


def figure(value: float, digits: int = 4) -> str:
    """A number as people write it; nothing for NaN."""
    if np.isnan(value):
        return ""
    if 10**digits <= abs(value) + 0.5 < EXPONENT_FROM:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0 turns −0 into 0


def between(low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{figure(low)} to {figure(high)}"


def p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    if p < SMALLEST_P:
        return f"<{SMALLEST_P}"
    return f"{p:.3f}"


def name_of(label: Any) -> str:
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def preformatted(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def aligned(rows: Sequence[Sequence[str]], *, left: int = 1) -> list[str]:
    """A table whose first columns are flush left, and the rest flush right."""
    cells = [[inert(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for at, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padded.append(cell.ljust(width) if at < left else cell.rjust(width))
        lines.append("  ".join(padded).rstrip())
    return lines


def wrapped(texts: Iterable[str], width: int, bullet: str = "") -> list[str]:
    indent = " " * len(bullet)
    lines = []
    for text in texts:
        lines += textwrap.wrap(
            inert(text), width, break_on_hyphens=False, initial_indent=bullet, subsequent_indent=indent
        )
    return lines


def what_was_fitted(state: Fitted) -> list[str]:
    design = state.design
    if state.n_rows == state.n_given:
        rows = counted(state.n_rows, "row")
    else:
        rows = f"{state.n_rows:,} of {counted(state.n_given, 'row')}"
    parts = [f"Fitted by {state.loss.describe()} loss on {rows}"]
    if "counts" in state.roles:
        parts.append(f"standing for {state.n:,.0f}")
    if state.clusters:
        parts.append(f"in {counted(state.clusters, 'cluster')}")
    if "weights" in state.roles:
        parts.append("with sampling weights")
    lines = [", ".join(parts) + "."]
    if design.classes is not None:
        if state.coefficients.classes:
            lines.append(f"Each class is set against {design.classes[0]}.")
        else:
            lines.append(f"The event is {design.outcome_name} = {design.classes[-1]}.")
    if state.penalty is not None:
        lines.append(f"Penalty: {state.penalty.removesuffix('()')}, at a strength of {figure(state.strength or 0.0)}.")
    if state.choice is not None:
        lines.append(f"Chosen: {', '.join(f'{name} = {value}' for name, value in state.choice.items())}.")
    if state.penalty is not None or state.smoothing:
        lines.append(f"Effective degrees of freedom: {state.df:.1f}.")
    return lines


def about_intervals(state: Fitted) -> str:
    kind = state.summary("covariance").kind
    inference = state.inference()
    if inference.target is None:
        reason = str(state.summaries["unshrunk"]).partition(". ")[0].rstrip(".")
        return f"There are no intervals: they need the model without its penalty. {reason}."
    sentences = [f"Intervals {_ROBUST[kind[:2]]} ({kind})."]
    if inference.is_shrunken:
        sentences.append("They are for the shrunken coefficients. Load the model with data= for the true ones'.")
    elif inference.penalised:
        sentences.append("They and p are for the true coefficients, around the estimates without the penalty.")
        if inference.target.coefficients.null is not None:
            sentences.append("A blank one is not identified alone, as a penalised factor's level is not: use test().")
    if state.smoothing:
        sentences.append("For a smooth term they are for the curve as it is smoothed.")
    if state.searched > 1:
        sentences.append(f"They allow for the search among {state.searched:,} models.")
    return " ".join(sentences)


def coefficient_rows(state: Fitted, level: float, *, everything: bool) -> tuple[list[list[str]], str]:
    """The table's cells, and what was left out of it."""
    coefficients = state.coefficients
    table = state.inference().table(level)
    hidden = np.zeros(len(coefficients.design.names), bool)
    for group in coefficients.design.groups:
        hidden[group.start : group.stop] = group.penalty is not None
    zeros = coefficients.selected & (table["estimate"] == 0).to_numpy()
    shown = table if everything else table[~(np.resize(hidden, len(table)) | zeros)].head(MOST_SHOWN)
    beside = "unshrunk" if "unshrunk" in table else "se"
    heading = "std. error" if beside == "se" else beside
    rows = [["", "estimate", heading, f"{100 * level:g}% interval", "p"]]
    for name, (estimate, second, low, high, p) in shown[["estimate", beside, "low", "high", "p"]].iterrows():
        rows.append([name_of(name), figure(estimate) or "set aside", figure(second), between(low, high), p_value(p)])
    if len(rows) > 1:
        filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
        rows = [list(row) for row in zip(*filled, strict=True)]
    rest = len(table) - len(shown)
    if not rest:
        return rows, ""
    of_them = f", {zeros.sum():,} of them 0" if zeros.any() else ""
    return rows, f"... and {rest:,} more{of_them}; table() or --all shows them."


def risk_rows(state: Fitted, level: float) -> list[list[str]]:
    risk = state.optional("risk")
    constant = state.available("constant")
    new = f"on new {'data' if state.new == 'row' else state.new + 's'}"
    rows = [["on the training rows", figure(state.summary("train")), ""]]
    if risk is None:
        rows.append([new, "", f"unknown: {state.summaries['risk']}"])
    else:
        estimate = risk.at(level)
        remark = f"{100 * level:g}% interval {between(estimate.low, estimate.high)}"
        if state.tuned:
            remark += ", allowing for the tuning"
        rows.append([new, figure(risk.value), remark])
    if constant is not None:
        rows.append(["of a constant prediction", figure(constant), ""])
    return rows


def printout(state: Fitted, level: float, width: int, *, everything: bool) -> str:
    rows, rest = coefficient_rows(state, level, everything=everything)
    risks = risk_rows(state, level)
    description = textwrap.shorten(state.design.description, LONGEST_DESCRIPTION, placeholder=" ...")
    lines = [
        *wrapped([description, " ".join(what_was_fitted(state))], width),
        "",
        *aligned(rows),
        *wrapped([rest, about_intervals(state)], width),
        "",
        f"Risk (mean {state.loss.title}; lower is better)",
    ]
    for line, (_, _, remark) in zip(aligned([row[:2] for row in risks]), risks, strict=True):
        lines.append(f"  {line}   {inert(remark)}".rstrip())
    return "\n".join(lines + notes(state.diagnostics, width))


def notes(diagnostics: Iterable[Diagnostic], width: int) -> list[str]:
    lines = wrapped(dict.fromkeys(own.message for own in diagnostics), width, "- ")
    return ["", "Notes", *lines] if lines else []


def frame(table: pd.DataFrame) -> list[str]:
    def cell(value: Any) -> str:
        return figure(value) if isinstance(value, float) else str(value)

    flat = table.reset_index() if table.index.name else table
    header = [str(name) for name in flat.columns]
    rows = [[cell(value) for value in row] for row in flat.itertuples(index=False)]
    return aligned([header, *rows])


def candidates(path: pd.DataFrame) -> str:
    best = path.dropna(axis="columns", how="all").nsmallest(MOST_CANDIDATES, "loo").sort_index()
    best = best.assign(chosen=best["chosen"].map({True: "<-", False: ""})).rename(
        columns={"loo": "score", "chosen": ""}
    )
    heading = (
        f"The best {len(best)} of {counted(len(path), 'candidate')}. The score chose the winner, and so flatters it."
    )
    return "\n".join([heading, *frame(best)])


def learning_curve(curve: pd.DataFrame, level: float) -> list[str]:
    rows = [[f"{n:,}", figure(risk), between(low, high)] for n, risk, low, high in curve.itertuples(index=False)]
    return aligned([["rows", "risk", f"{100 * level:g}% interval"], *rows], left=0)


def comparison(table: pd.DataFrame, states: Sequence[Fitted], level: float) -> str:
    rows = [["", "risk", "difference", f"{100 * level:g}% interval", "verdict"]]
    for name, (risk, gap, low, high, verdict) in table.iterrows():
        if verdict == "best":
            rows.append([str(name), figure(risk), "", "", verdict])
        else:
            rows.append([str(name), figure(risk), figure(gap), between(low, high), verdict])
    first = states[0]
    if first.new == "period":
        how = "scoring each later period from the rows before it"
    elif any(state.tuned for state in states):
        how = "on shared folds"
    else:
        how = f"leaving each {first.new} out"
    heading = f"Mean {states[0].loss.title} on new data, from {counted(first.n_rows, 'row')}, {how}."
    lines = [heading, "", *aligned(rows), f"The intervals allow for comparing {len(table)} models."]
    return "\n".join(lines + notes((own for state in states for own in state.diagnostics), 100))


def json_ready(value: Any) -> Any:
    """With None for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {name_of(key): json_ready(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(own) for own in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not np.isfinite(value) else value


def as_data(state: Fitted, level: float) -> dict[str, Any]:
    coefficients = state.coefficients
    covariance = state.summary("covariance")
    risks = {"train": {"value": state.summary("train"), "low": None, "high": None}}
    if not state.tuned:
        risks["trace"] = {"value": state.summary("trace"), "low": None, "high": None}
    risks["nested" if state.tuned else "loo"] = vars(state.summary("risk").at(level))
    constant = state.optional("constant")
    if constant is not None:
        risks["constant"] = {"value": constant, "low": None, "high": None}
    return json_ready(
        {
            "model": coefficients.design.description,
            "loss": coefficients.model.loss.describe(),
            "classes": coefficients.design.classes,
            "n": round(state.n),
            "rows_given": state.n_given,
            "effective_df": state.df,
            "level": level,
            "covariance": covariance.kind,
            "coefficients": state.inference().table(level).to_dict("index"),
            "risk": risks,
            "new": state.new,
            "penalty": state.penalty,
            "strength": state.strength,
            "choice": state.choice,
            "path": None if state.path is None else state.path.to_dict("records"),
            "diagnostics": [vars(own) for own in state.diagnostics],
        }
    )
