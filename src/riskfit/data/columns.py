"""One column of the user's data, seen as numbers or as labels, whichever library holds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from riskfit.data.matrix import Rows
from riskfit.errors import RiskfitError
from riskfit.linalg import Array

# "text" is sorted into levels; "category" has an order of its own. Dates and durations are counted in days.
Kind = Literal["number", "date", "boolean", "text", "category"]

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Column:
    """A view of the user's values. It is converted only when asked, so slice it first."""

    name: str
    kind: Kind
    values: Any  # a NumPy, pandas or Arrow array; with `labels`, their codes, and -1 where one is missing
    labels: tuple[Any, ...] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_factor(self) -> bool:
        return self.labels is not None

    def rows(self, rows: Rows) -> Column:
        indexable = isinstance(rows, slice) or isinstance(self.values, np.ndarray)
        return Column(self.name, self.kind, self.values[rows] if indexable else self.values.take(rows), self.labels)

    def numbers(self) -> Array:
        """Float64 values, with NaN where one is missing. This may be the user's own memory: never write to it."""
        if self.labels is not None:
            return np.append(self._label_numbers(), np.nan)[self.values]
        values = self.values
        if isinstance(values, pd.api.extensions.ExtensionArray):
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        values = np.asarray(values)
        if values.dtype.kind in "mM":
            return (values - np.datetime64("1970-01-01") if values.dtype.kind == "M" else values) / _DAY
        return values.astype(np.float64, copy=False)

    def _label_numbers(self) -> Array:
        labels = self.labels or ()
        words = [label for label in labels if not isinstance(label, int | float)]
        if words:
            word = next((word for word in words if not word.replace(".", "").lstrip("-").isdigit()), words[0])
            raise RiskfitError(f"Column {self.name!r} holds text such as {word!r}, where numbers are needed.")
        return np.array(labels, dtype=np.float64)

    def coded(self) -> tuple[Array, tuple[Any, ...]]:
        """Codes from 0 (-1 where missing), and their labels. Whole numbers are labelled as integers."""
        if self.labels is not None:
            return self.values, self.labels
        values = self.values
        if not isinstance(values, np.ndarray | pd.api.extensions.ExtensionArray):
            values = pd.arrays.ArrowExtensionArray(values)  # NumPy would round large integers beside a null
        codes, uniques = pd.factorize(values)
        if self.kind == "date":
            return codes, tuple(pd.DatetimeIndex(np.asarray(uniques)).astype(str))
        labels = tuple(map(plain_label, uniques.tolist()))
        not_numbers = [code for code, label in enumerate(labels) if label != label]
        return (np.where(np.isin(codes, not_numbers), -1, codes) if not_numbers else codes), labels

    def missing(self) -> Array:
        return self.values < 0 if self.labels is not None else np.isnan(self.numbers())


def plain_label(label: Any) -> Any:
    """A label as JSON can hold it, with 2.0 and 2 as the same label."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float):
        return int(label) if label.is_integer() and abs(label) < 2**53 else label
    return label if isinstance(label, str | int) else str(label)


def to_column(name: str, values: Any) -> Column:
    """Wrap a list, or a NumPy, pandas, Polars or Arrow vector."""
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return _from_extension(name, values)
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and hasattr(values, "get_chunks"):
        return _from_polars(name, values)
    if library == "pyarrow" and hasattr(values, "null_count"):
        return from_arrow(name, values)
    if isinstance(values, np.ma.MaskedArray):
        blank: Any = np.nan if values.dtype.kind in "iuf" else None
        values = np.where(np.ma.getmaskarray(values), blank, values.data)
    if isinstance(values, list | tuple):  # NumPy would turn a NaN beside text into the text "nan"
        values = np.array(values, dtype=object)
    return _from_numpy(name, np.asarray(values))


def _from_numpy(name: str, values: Array) -> Column:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise RiskfitError(f"{name!r} must have one value for each row, but its shape is {values.shape}.")
    kind = values.dtype.kind
    if kind in "iufm":
        return Column(name, "number", values.astype(np.float32) if values.dtype == np.float16 else values)
    if kind == "M":
        return Column(name, "date", values)
    if kind == "b":
        return Column(name, "boolean", values.view(np.int8), (False, True))
    if kind in "OUST":
        return _from_objects(name, values.astype(object, copy=False))
    raise _unusable(name, values.dtype)


def _from_objects(name: str, values: Array) -> Column:
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held == "string":
        return _text(name, values)
    try:
        if held in _NUMERIC_OBJECTS:
            return Column(name, "number", np.where(pd.isna(values), np.nan, values).astype(np.float64))
        if held == "boolean":
            return _from_extension(name, pd.array(values, dtype="boolean"))
        if held in ("date", "datetime", "datetime64"):
            return to_column(name, pd.to_datetime(values, utc=True))
        if held == "timedelta":
            return to_column(name, pd.to_timedelta(values))
        if held == "complex":
            raise TypeError(held)
        return _text(name, values)
    except (TypeError, ValueError, OverflowError):
        raise _unusable(name, f"{held} objects") from None


def _text(name: str, values: Any) -> Column:
    codes, uniques = pd.factorize(values)
    return Column(name, "text", codes.astype(np.int32), tuple(map(plain_label, uniques.tolist())))


def _from_extension(name: str, values: Any) -> Column:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(name, "category", values.codes, tuple(map(plain_label, values.categories.tolist())))
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(name, values.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Column(name, "date", values.tz_convert(None).to_numpy())
    if isinstance(dtype, pd.PeriodDtype):
        return Column(name, "date", values.to_timestamp().to_numpy())
    if isinstance(dtype, pd.BooleanDtype):
        return Column(name, "boolean", values.to_numpy(dtype=np.int8, na_value=-1), (False, True))
    if isinstance(dtype, pd.StringDtype):
        return _text(name, values)
    if dtype.kind in "iuf" and not isinstance(dtype, pd.SparseDtype):
        return Column(name, "number", values)
    return _from_numpy(name, np.asarray(values))


def _from_polars(name: str, series: Any) -> Column:
    import pyarrow as pa

    if series.dtype.is_object():
        return to_column(name, series.to_list())
    return from_arrow(name, pa.chunked_array([chunk.to_arrow() for chunk in series.get_chunks() or [series]]))


def from_arrow(name: str, values: Any, *, declared: bool = False) -> Column:
    """A dictionary's order is an accident of encoding, unless it is marked as ordered or `declared` by pandas."""
    import pyarrow as pa

    if not isinstance(values, pa.ChunkedArray):
        values = pa.chunked_array([values])
    held = values.type
    if pa.types.is_integer(held) or pa.types.is_float32(held) or pa.types.is_float64(held):
        whole = values.num_chunks == 1 and not values.null_count
        return Column(name, "number", values.chunk(0).to_numpy() if whole else values)
    if pa.types.is_floating(held) or pa.types.is_decimal(held) or pa.types.is_null(held):
        return Column(name, "number", values.cast(pa.float64()).to_numpy())
    if pa.types.is_timestamp(held) or pa.types.is_date(held) or pa.types.is_duration(held):
        return _from_numpy(name, values.to_numpy())
    if pa.types.is_boolean(held):
        return Column(name, "boolean", values.cast(pa.int8()).fill_null(-1).to_numpy(), (False, True))
    if pa.types.is_dictionary(held):
        column = _from_dictionary(name, values)
        return replace(column, kind="category") if declared or held.ordered else column
    if pa.types.is_nested(held):
        raise _unusable(name, held)
    if pa.types.is_string_view(held):
        values = values.cast(pa.large_string())
    return _from_dictionary(name, values.dictionary_encode())


def _from_dictionary(name: str, values: Any) -> Column:
    """Each chunk may have its own dictionary, and a dictionary may hold a null."""
    code_of: dict[Any, int] = {}
    codes, dictionary, recode = [np.empty(0, np.int32)], None, np.empty(0, np.int32)
    for chunk in values.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            own = [
                -1 if label is None or label != label else code_of.setdefault(plain_label(label), len(code_of))
                for label in dictionary.to_pylist()
            ]
            recode = np.array([*own, -1], dtype=np.int32)
        codes.append(recode[chunk.indices.cast("int32").fill_null(-1).to_numpy()])
    return Column(name, "text", np.concatenate(codes), tuple(code_of))


def _unusable(name: str, held: object) -> RiskfitError:
    return RiskfitError(f"Column {name!r} holds {held}. Convert it to real numbers, dates or labels.")
