"""R's .rds and .rda files. They are parsed as data: R is not needed, and nothing in them is run."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfit.data.files.labelled import with_labels
from riskfit.data.files.options import ReadOptions
from riskfit.data.files.workbook import chosen_part
from riskfit.errors import RiskfitError, listing

_STARTS = (b"RDX2\n", b"RDX3\n", b"X\n\0\0\0")
_SUFFIXES = (".rds", ".rda", ".rdata")
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def is_r_file(name: str, start: bytes) -> bool:
    """Whether a file with this name and these first bytes, once gunzipped, is one of R's."""
    return start.startswith(_STARTS) or Path(name).suffix.lower() in _SUFFIXES


def read_r(name: str, content: Any, options: ReadOptions) -> pd.DataFrame:
    """The file's data frame. Of several, `options.sheet` names one."""
    import rdata

    try:
        with warnings.catch_warnings(action="ignore"):  # of each class, such as a tibble's, that is read as its parent
            parsed = rdata.parser.parse_data(content.to_pybytes())
            found = rdata.conversion.convert(parsed, _CLASSES, default_encoding=options.encoding or "utf-8")
    except RiskfitError:
        raise
    except (AssertionError, NotImplementedError, ValueError) as error:
        raise RiskfitError(
            f"Cannot read {name}: it is damaged, or holds more than data, such as a function or a model "
            f"({str(error) or type(error).__name__}). Save the data frame alone, with saveRDS."
        ) from None
    if isinstance(found, pd.DataFrame):
        return found
    parts = found if isinstance(found, Mapping) else {}
    frames = {str(title): part for title, part in parts.items() if isinstance(part, pd.DataFrame)}
    if not frames:
        raise RiskfitError(f"{name} holds no data frame. Convert its data with as.data.frame, and save that.")
    if options.sheet is None and len(frames) > 1:
        raise RiskfitError(f"{name} holds the data frames {listing(frames)}. Choose one with --sheet.")
    return frames[chosen_part("data frame", 1 if options.sheet is None else options.sheet, list(frames))]


def _numbers(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)


def _microseconds(values: Any, seconds: int) -> Any:
    ticks = np.round(_numbers(values) * seconds * 1e6)
    return np.where(np.isfinite(ticks), ticks, np.nan).astype("timedelta64[us]")


def _factor(codes: Any, about: Mapping[str, Any]) -> pd.Categorical:
    levels = ["NA" if level is None else str(level) for level in about["levels"]]  # addNA makes that a level
    named = pd.Index(levels).unique()
    places = np.append(named.get_indexer(levels), -1)[np.ma.filled(codes, 0) - 1]
    return pd.Categorical.from_codes(places, named, ordered="ordered" in about["class"])


def _haven_labelled(values: Any, about: Mapping[str, Any]) -> Any:
    """A column that R read from Stata or SPSS follows the same rules as in those files."""
    values = np.asanyarray(values)
    named = about.get("labels")
    cells = pd.Series(_numbers(values) if values.dtype.kind in "iuf" else values.astype(object))
    is_missing = cells.isin([*about.get("na_values", ()), ""])
    if "na_range" in about:
        is_missing |= cells.between(*about["na_range"])
    labels = {}
    if named is not None and values.dtype.kind in "iuf":  # rdata keeps the names of numbers, but not those of text
        names = named.coords[named.dims[0]].values
        labels = {code: str(name) for code, name in zip(_numbers(named.values), names, strict=True) if code == code}
    masked = pa.array(cells.to_numpy(), mask=(is_missing | cells.isna()).to_numpy())
    return with_labels(masked, labels).to_pandas().array


def _column(values: Any) -> Any:
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if not isinstance(values, np.ndarray):
        values = np.asarray(getattr(values, "values", values))
    if values.ndim == 2 and values.shape[1] == 1:  # as scale() gives
        values = values[:, 0]
    if not isinstance(values, np.ma.MaskedArray) or values.dtype.kind not in "bi":
        return values
    masked = pd.arrays.BooleanArray if values.dtype.kind == "b" else pd.arrays.IntegerArray
    return masked(values.data, np.ma.getmaskarray(values))


def _data_frame(parts: Mapping[str, Any], about: Mapping[str, Any]) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    if len(parts) < len(about["names"]):
        twice = Counter(map(str, about["names"])).most_common(1)[0][0]
        raise RiskfitError(f"The data frame has more than one column named {twice!r}. Rename or drop one in R.")
    for heading, values in parts.items():
        if isinstance(values, list | pd.DataFrame | Mapping):
            continue  # no model can use a list in each row
        values = _column(values)
        if values.ndim > 2 or values.dtype.kind == "c":
            continue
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
