"""R's .rds and .rda files. They are parsed as data: R is not needed, and nothing in them is run."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.files.options import ReadOptions
from riskfit.data.files.workbook import chosen_part
from riskfit.errors import RiskfitError, listing

_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def is_r_file(name: str, start: bytes) -> bool:
    """Whether a file with this name and these first bytes, once gunzipped, is one of R's."""
    return start.startswith((b"RDX2\n", b"RDX3\n", b"X\n\0\0\0")) or Path(name).suffix.lower() in (
        ".rds",
        ".rda",
        ".rdata",
    )


def read_r(name: str, content: Any, options: ReadOptions) -> pd.DataFrame:
    """The file's data frame. Of several, `options.sheet` names one."""
    import rdata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of each class, such as a tibble's, that is read as its parent is
        found = rdata.conversion.convert(
            rdata.parser.parse_data(content.to_pybytes()), _CLASSES, default_encoding=options.encoding or "utf-8"
        )
    if isinstance(found, pd.DataFrame):
        return found
    parts = found if isinstance(found, Mapping) else {}
    frames = {str(title): part for title, part in parts.items() if isinstance(part, pd.DataFrame)}
    if not frames:
        raise RiskfitError(f"{name} holds no data frame. Convert its data with as.data.frame, and save that.")
    if options.sheet is None and len(frames) > 1:
        raise RiskfitError(f"{name} holds the data frames {listing(frames)}. Choose one with --sheet.")
    return frames[chosen_part("data frame", options.sheet or 1, list(frames))]


def _numbers(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)


def _microseconds(values: Any, seconds: int) -> Any:
    ticks = np.round(_numbers(values) * seconds * 1e6)
    return np.where(np.isfinite(ticks), ticks, np.nan).astype("timedelta64[us]")


def _factor(codes: Any, about: Mapping[str, Any]) -> pd.Categorical:
    levels = [None if level is None else str(level) for level in about["levels"]]
    named = pd.Index([level for level in levels if level is not None]).unique()
    places = np.append(named.get_indexer(levels), -1)[np.ma.filled(codes, 0) - 1]
    return pd.Categorical.from_codes(places, named, ordered="ordered" in about["class"])


def _haven_labelled(values: Any, about: Mapping[str, Any]) -> Any:
    """A column that R read from Stata or SPSS follows the same rules as in those files."""
    import pyarrow as pa

    from riskfit.data.files.labelled import with_labels

    values = np.asanyarray(values)
    if values.dtype.kind not in "iuf":
        return values
    numbers = _numbers(values)
    low, high = about.get("na_range", (np.inf, -np.inf))
    numbers[np.isin(numbers, about.get("na_values", ())) | ((numbers >= low) & (numbers <= high))] = np.nan
    named = about.get("labels")
    labels = {} if named is None else dict(zip(_numbers(named.values), named.coords[named.dims[0]].values, strict=True))
    labels = {code: str(label) for code, label in labels.items() if code == code}
    return with_labels(pa.array(numbers, from_pandas=True), labels).to_pandas().array


def _column(values: Any) -> Any:
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    values = values if isinstance(values, np.ndarray) else np.asarray(getattr(values, "values", values))
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values  # as scale() gives
    if not isinstance(values, np.ma.MaskedArray) or values.dtype.kind not in "bi":
        return values
    masked = pd.arrays.BooleanArray if values.dtype.kind == "b" else pd.arrays.IntegerArray
    return masked(values.data, np.ma.getmaskarray(values))


def _data_frame(parts: Mapping[str, Any], about: Mapping[str, Any]) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for heading, values in parts.items():
        if isinstance(values, list | pd.DataFrame | Mapping):
            continue  # no model can use a list in each row
        values = _column(values)
        if values.ndim == 2:
            columns |= {f"{heading}.{at}": _column(own) for at, own in enumerate(values.T, 1)}
        else:
            columns[str(heading)] = values
    row_names = np.asanyarray(about["row.names"])
    return pd.DataFrame(columns, index=row_names if row_names.dtype.kind in "OU" else None)


_EPOCH = np.datetime64("1970-01-01", "us")
_CLASSES: dict[Any, Any] = {
    "data.frame": _data_frame,
    "factor": _factor,
    "Date": lambda days, about: _EPOCH + _microseconds(days, _SECONDS["days"]),
    "POSIXct": lambda seconds, about: _EPOCH + _microseconds(seconds, 1),
    "difftime": lambda values, about: _microseconds(values, _SECONDS[str(about["units"][0])]),
    "integer64": lambda bits, about: np.ma.masked_equal(np.asarray(bits, np.float64).view(np.int64), -(2**63)),
    "haven_labelled": _haven_labelled,
}
