"""What a Dask frame's graph shows: whether its rows keep their order, and which columns Dask turned into text."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import dask.dataframe
import pandas as pd

from riskfit.data.columns import Column, to_column
from riskfit.errors import RiskfitError

_OPAQUE = {"MapPartitions", "FromDelayed", "FromMap", "FromMapProjectable"}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "date": pd.Timestamp,
    "datetime": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "time": pd.Timedelta,
    "boolean": {"True": True, "False": False}.__getitem__,
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], Decimal),
}


def _steps(expression: Any) -> set[str]:
    return {type(step).__name__ for step in expression.walk()}


def is_shuffled(frame: Any) -> bool:
    """Whether rows pass between partitions, as in most merges. They then arrive in no fixed order."""
    return any("Shuffle" in step for step in _steps(frame.expr.lower_completely()))


def is_opaque(frame: Any) -> bool:
    """Whether a function of the user's makes the rows."""
    return bool(_steps(frame.expr) & _OPAQUE)


def types_before_text(frame: Any) -> dict[str, Callable[[pd.Series], Column]]:
    """Dask makes text of a column of Python's dates, truth values or numbers. For each, the function that undoes it."""
    texts = [
        name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype) and isinstance(name, str)
    ]
    restorers: dict[str, Callable[[pd.Series], Column]] = {}
    if not texts:
        return restorers
    for step in frame.expr.walk():
        if type(step).__name__ == "FromPandas":
            original = pd.DataFrame(step.operand("frame")._data)
        elif type(step).__name__ == "ArrowStringConversion" and (pd.DataFrame(step.frame._meta).dtypes == "O").any():
            original = pd.DataFrame(dask.dataframe.dask_expr.new_collection(step.frame).partitions[0].compute())
        else:
            continue
        for name in original.columns[original.dtypes == "O"].intersection(texts):
            held = pd.api.types.infer_dtype(original[name], skipna=True)
            if held in _PARSERS:
                restorers[name] = partial(_restored, _PARSERS[held], original[name].dropna().iloc[0])
    return restorers


def _restored(parse: Callable[[str], Any], example: Any, column: pd.Series) -> Column:
    codes, spelt = pd.factorize(column)
    try:
        values = [*map(parse, spelt), parse(str(example)), None]  # the example gives an empty partition its type
    except (ValueError, KeyError, ArithmeticError):
        raise RiskfitError(
            f"Column {column.name!r} held values such as {example!r}, which Dask has turned into text. "
            "Give it a pandas type before Dask sees it, or give the text another name."
        ) from None
    return to_column(str(column.name), values).rows(codes % len(values))
