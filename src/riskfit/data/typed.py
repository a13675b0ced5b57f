"""Any library's vector as an Arrow column of its own type, with what Arrow cannot say beside it."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfit.data.labels import EXACT_BELOW, plain_label
from riskfit.errors import RiskfitError
from riskfit.linalg import Array


class Typed(NamedTuple):
    """What every source gives for a column."""

    values: Any  # an Arrow array, chunked or not; or NumPy numbers, which Arrow would copy if they are strided
    declared: bool = False  # a dictionary's order was chosen, and is not an accident of encoding
    written: Callable[[], Any] | None = None  # the text that the values were read from
    is_id: bool = False  # numbers that would lose something without that text, such as 00501
    notes: tuple[str, ...] = ()  # what was cleaned
    ambiguity: str | None = None  # why the column cannot be used
    codes: tuple[float, ...] | None = None  # the number that each of a dictionary's labels stands for, as in Stata


def is_text(held: pa.DataType) -> bool:
    """Whether an Arrow type is one of those for strings."""
    return held in (pa.string(), pa.large_string(), pa.string_view())


def typed_vector(name: str, values: Any) -> Typed:
    """A list, or a NumPy, pandas, Polars or Arrow vector. `name` is for messages."""
    try:
        return _typed_vector(name, values)
    except RiskfitError:
        raise
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise unusable(name, f"values of no one type ({error})") from None


def unusable(name: str, held: object) -> RiskfitError:
    """The error for a column that holds something which no model can use."""
    return RiskfitError(f"Column {name!r} holds {held}. Convert it to real numbers, dates or labels.")


def _typed_vector(name: str, values: Any) -> Typed:
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values)
    if isinstance(values, list | tuple):  # NumPy would turn a NaN beside text into the text "nan"
        return _from_numpy(name, np.array(values, dtype=object))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return Typed(values)
    if isinstance(values, pd.arrays.DatetimeArray):
        return _from_numpy(name, (values if values.tz is None else values.tz_convert(None)).to_numpy())
    if isinstance(values, pd.Categorical):
        return _from_categories(name, values)
    if isinstance(values, pd.api.extensions.ExtensionArray) and hasattr(values, "__arrow_array__"):
        return Typed(pa.array(values))
    from narwhals.dependencies import is_polars_series

    if not is_polars_series(values):
        return _from_numpy(name, np.asarray(values))
    if values.dtype.is_object():
        return _typed_vector(name, values.to_list())
    return Typed(pa.chunked_array([chunk.to_arrow() for chunk in values.get_chunks() or [values]]))


def _from_numpy(name: str, values: Array) -> Typed:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise RiskfitError(f"{name!r} must have one value for each row, but its shape is {values.shape}.")
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        blank: Any = None
        if kind == "f":
            blank = np.nan
        elif kind in "mM":
            blank = np.array("NaT", values.dtype)
        return _from_numpy(name, np.where(np.ma.getmaskarray(values), blank, values.data))
    if kind in "iuf":
        return Typed(values if values.dtype.isnative else values.astype(values.dtype.newbyteorder()))
    if kind in "OUST":
        return _from_objects(name, values.astype(object, copy=False))
    if kind in "mM" and np.datetime_data(values.dtype)[0] not in ("s", "ms", "us", "ns"):
        values = values.astype(f"{kind}8[s]")
    if kind not in "bmM":
        raise unusable(name, values.dtype)
    return Typed(pa.array(values))


def _from_categories(name: str, values: pd.Categorical) -> Typed:
    levels = _typed_vector(name, values.categories)
    dictionary = levels.written() if levels.written else levels.values
    dictionary = dictionary.combine_chunks() if isinstance(dictionary, pa.ChunkedArray) else pa.array(dictionary)
    codes = pa.array(values.codes, mask=values.codes < 0)
    coded = pa.DictionaryArray.from_arrays(codes, dictionary, ordered=bool(values.ordered), safe=False)
    return Typed(coded, declared=True, ambiguity=levels.ambiguity)


def _from_objects(name: str, values: Array) -> Typed:
    """Arrow's own guess would cut the times off a mixture of dates and times, so the types are looked at first."""
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held in ("string", "bytes", "boolean", "time"):
        return Typed(pa.array(values, from_pandas=True))
    if held in ("date", "datetime", "datetime64"):
        return _typed_vector(name, pd.to_datetime(values, utc=True))
    if held in ("timedelta", "timedelta64"):
        return _typed_vector(name, pd.to_timedelta(values))
    if held == "period":
        return _typed_vector(name, pd.array(values))
    if held == "complex":
        raise unusable(name, "complex numbers")
    present = ~pd.isna(values)
    if held != "floating" and not all(issubclass(kind, Number) for kind in set(map(type, values[present]))):
        return _as_labels(name, values)
    numbers = np.where(present, values, np.nan).astype(np.float64)
    if held == "floating" or not (np.abs(numbers) >= EXACT_BELOW).any():
        return Typed(numbers)
    if any(isinstance(value, float) and abs(value) >= EXACT_BELOW for value in values):
        return Typed(numbers)  # already rounded
    digits = _as_labels(name, values).values
    return Typed(numbers, written=lambda: digits, is_id=True)


def _as_labels(name: str, values: Array) -> Typed:
    codes, distinct = pd.factorize(values)
    spelt = [str(plain_label(value)) for value in distinct]
    ambiguity = None
    if len(set(spelt)) < len(spelt):
        twice = pd.Index(spelt)[pd.Index(spelt).duplicated()][0]
        ambiguity = (
            f"Column {name!r} has mixed types: it holds {twice} both as text and as a value. "
            "If they are the same, convert it with astype(str) or pd.to_numeric."
        )
    return Typed(pa.array(spelt, pa.string()).take(pa.array(codes, mask=codes < 0)), ambiguity=ambiguity)
