"""What a column is. This is decided here alone, from its Arrow type and what its source declares."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.labels import (
    common_order,
    label_codes,
    looks_numeric,
    plain_label,
    sort_as_times,
    sorted_labels,
    spelt_twice,
)
from riskfit.data.matrix import Rows
from riskfit.data.typed import Typed, is_text, typed_vector, unusable
from riskfit.errors import RiskfitError
from riskfit.linalg import Array

Kind = Literal[
    "number",
    "id",  # a number whose spelling is its label, such as 00501
    "date",  # in days since 1970
    "duration",  # in days
    "boolean",
    "label",  # listed in sorted order
    "category",  # listed in a declared order, which sets the baseline and the event
    "ordered",  # and that order is one of size or time, so the labels can be compared
]
LABEL_KINDS = ("label", "category", "ordered")

_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Column:
    """A view of the user's values. It is converted only when asked, so slice it first."""

    name: str
    kind: Kind
    values: Any  # a NumPy or Arrow array; with `labels`, their codes, and -1 where one is missing
    labels: tuple[Any, ...] | None = None
    given: Callable[[], Any] | None = None  # the Arrow array as it came: of a text file, the cells as they are spelt
    notes: tuple[str, ...] = ()
    ambiguity: str | None = None
    codes: tuple[float, ...] | None = None  # the number that each label stands for

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, rows: Rows) -> Column:
        given = self.given
        part = None if given is None else lambda: _rows(given(), rows)
        values = _rows(self.values, rows)
        return Column(self.name, self.kind, values, self.labels, part, self.notes, self.ambiguity, self.codes)

    def numbers(self) -> Array:
        """Float64 values, with NaN where one is missing. This may be the user's own memory: never write to it."""
        if self.labels is not None:
            return np.append(self._label_numbers(), np.nan)[self.values]
        values = np.asarray(self.values)
        if values.dtype.kind in "mM":
            return (values - np.datetime64("1970-01-01") if values.dtype.kind == "M" else values) / _DAY
        return values.astype(np.float64, copy=False)

    def _label_numbers(self) -> Array:
        labels = self.codes or self.labels or ()
        words = [label for label in labels if isinstance(label, str)]
        if words:
            word = next((word for word in words if not looks_numeric(word)), words[0])
            raise RiskfitError(f"Column {self.name!r} holds text such as {word!r}, where numbers are needed.")
        return np.array(labels, dtype=np.float64)

    def rounded(self, number: float) -> float:
        """A number as this column would hold it. In single precision, 0.2 is a little more than 0.2."""
        held = self.values.dtype if isinstance(self.values, np.ndarray) else self.values.type
        is_single = held == np.float32 if isinstance(held, np.dtype) else held == pa.float32()
        return float(np.float32(number)) if is_single and abs(number) < np.finfo(np.float32).max else number

    def missing(self) -> Array:
        return self.values < 0 if self.labels is not None else np.isnan(self.numbers())

    def coded(self) -> tuple[Array, tuple[Any, ...]]:
        """Codes from 0 (-1 where missing), and their labels. Whole numbers are labelled as integers."""
        if self.labels is not None:
            return self.values, self.labels
        if self.kind == "id":
            return self.as_spelt()
        codes, distinct = self.distinct()
        labels = distinct.to_pytimedelta() if self.kind == "duration" else distinct.tolist()
        return codes, tuple(map(plain_label, labels))

    def distinct(self) -> tuple[Array, pd.Index]:
        """As `coded`, without a Python object for each number."""
        if self.labels is not None or self.kind == "id":
            codes, labels = self.coded()
            return codes, pd.Index(labels, dtype=np.int64 if all(map(_is_small_whole, labels)) else object)
        values = self.values
        if not isinstance(values, np.ndarray):  # NumPy would round large integers beside a null
            values = pd.arrays.ArrowExtensionArray(values) if pa.types.is_integer(values.type) else np.asarray(values)
        codes, found = pd.factorize(values)
        found = np.asarray(found)
        self._check_exact(found)
        return codes, pd.Index(found)

    def _check_exact(self, distinct: Array) -> None:
        if distinct.dtype.kind != "f":
            return
        rounded = distinct[np.isfinite(distinct) & (np.abs(distinct) >= 2.0 ** (np.finfo(distinct.dtype).nmant + 1))]
        if len(rounded):
            raise RiskfitError(
                f"Column {self.name!r} holds IDs such as {rounded[0]:.6g} as decimal numbers, which have too few "
                "digits to tell them apart. Read them again from their source, as text or as integers."
            )

    @property
    def is_parsed(self) -> bool:
        """Whether these are values that were read from text, and so have a spelling too."""
        return self.kind not in LABEL_KINDS and self.given is not None and is_text(self.given().type)

    def as_spelt(self) -> tuple[Array, tuple[Any, ...]]:
        """As `coded`, with the text that the values were read from as their labels."""
        assert self.given is not None
        text = pc.utf8_trim_whitespace(self.given().cast(pa.large_string()))
        text = pc.if_else(self.missing(), pa.scalar(None, text.type), text)
        return _recoded(_chunked(text).dictionary_encode())[:2]

    def among(self, known: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...], Array]:
        """As `coded`, and where each label is among the known ones, or −1.

        A file may hold only those known labels that pass for numbers or dates, so its spelling is tried too.
        """
        codes, labels = self.coded()
        places = label_codes(labels, known)
        if self.codes is not None and (places < 0).all():
            labels = tuple(map(plain_label, self.codes))
            return codes, labels, label_codes(labels, known)
        if ((places < 0).any() or spelt_twice(known)) and self.is_parsed:
            own_codes, spelt = self.as_spelt()
            own_places = label_codes(spelt, known)
            if (own_places >= 0).sum() >= (places >= 0).sum():
                return own_codes, spelt, own_places
        return codes, labels, places

    def for_output(self, *, as_text: bool) -> pd.api.extensions.ExtensionArray:
        """The values as they came. A text file's numbers are given as numbers, unless `as_text` or they are IDs."""
        values = pa.array(self.values) if self.given is None else self.given()
        if self.is_parsed and not as_text and self.kind in ("number", "boolean"):
            values = self.values if self.labels is None else pa.array(self.values == 1, mask=self.values < 0)
        values = _chunked(pa.array(values) if isinstance(values, np.ndarray) else values)
        held = values.type
        if pa.types.is_dictionary(held) or isinstance(held, pa.BaseExtensionType) or _is_bytes(held):
            codes, labels = self.coded()
            if labels:
                values = pa.array(labels).take(pa.array(codes, mask=codes < 0))
            else:
                values = pa.nulls(len(self), pa.string())
        return pd.arrays.ArrowExtensionArray(values)

    def in_order(self, labels: Iterable[Any]) -> tuple[Any, ...]:
        """Some of this column's labels, in the order that it declares, or else sorted."""
        ordered = sorted_labels(labels, numerals=self.kind == "id")
        if self.kind not in ("category", "ordered"):
            return ordered
        rank = {label: at for at, label in enumerate(self.labels or ())}
        return tuple(sorted(ordered, key=lambda label: rank.get(label, len(rank))))

    def sorts_by_size(self, labels: Iterable[Any]) -> bool:
        """Whether sorting these labels of an unordered column puts the smaller or earlier first."""
        labels = list(labels)
        if self.kind == "id":
            return spelt_twice(tuple(labels)) is None
        is_words = self.kind in LABEL_KINDS and any(isinstance(label, str) for label in labels)
        return not is_words or sort_as_times(labels)


def _is_small_whole(label: Any) -> bool:
    return type(label) is int and abs(label) < 2**63


def _is_bytes(held: pa.DataType) -> bool:
    return held in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(held)


def _rows(values: Any, rows: Rows) -> Any:
    return values[rows] if isinstance(rows, slice) or isinstance(values, np.ndarray) else values.take(rows)


def _chunked(values: Any) -> pa.ChunkedArray:
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def to_column(name: str, values: Any) -> Column:
    """Wrap a list, or a NumPy, pandas, Polars or Arrow vector."""
    return column_of(name, typed_vector(name, values))


def column_of(name: str, typed: Typed) -> Column:
    """The column that a source's values make."""
    if isinstance(typed.values, np.ndarray):
        values = typed.values.astype(np.float32) if typed.values.dtype == np.float16 else typed.values
        return Column(name, "id" if typed.is_id else "number", values, None, typed.written, typed.notes)
    column = _from_arrow(name, _chunked(typed.values), typed.declared)
    kind = "id" if typed.is_id else column.kind
    given = typed.written or (lambda: typed.values)
    return Column(name, kind, column.values, column.labels, given, typed.notes, typed.ambiguity, typed.codes)


def _from_arrow(name: str, values: pa.ChunkedArray, declared: bool) -> Column:
    held = values.type
    if pa.types.is_integer(held) or held in (pa.float32(), pa.float64()):
        whole = values.num_chunks == 1 and not values.null_count
        return Column(name, "number", values.chunk(0).to_numpy() if whole else values)
    if pa.types.is_decimal(held):
        return _from_decimals(name, values)
    if pa.types.is_floating(held) or pa.types.is_null(held):
        return Column(name, "number", values.cast(pa.float64()).to_numpy())
    if pa.types.is_timestamp(held) or pa.types.is_date(held):
        return Column(name, "date", values.to_numpy())
    if pa.types.is_time(held):  # the time since midnight
        ticks = values.cast(pa.time64("ns")).cast(pa.int64())
        return Column(name, "duration", ticks.cast(pa.duration("ns")).to_numpy())
    if pa.types.is_duration(held):
        return Column(name, "duration", values.to_numpy())
    if pa.types.is_boolean(held):
        return Column(name, "boolean", values.cast(pa.int8()).fill_null(-1).to_numpy(), (False, True))
    if pa.types.is_dictionary(held):
        codes, labels, agreed = _recoded(values)
        kind: Kind = "label"
        if agreed and held.ordered:
            kind = "ordered"
        elif agreed and declared:
            kind = "category"
        return Column(name, kind, codes, labels)
    if isinstance(held, pa.BaseExtensionType):
        return _from_extension(name, values)
    if pa.types.is_run_end_encoded(held):
        return _from_arrow(name, pc.run_end_decode(values), declared)
    if pa.types.is_nested(held):
        raise unusable(name, held)
    if pa.types.is_string_view(held):
        values = values.cast(pa.large_string())
    return Column(name, "label", *_recoded(values.dictionary_encode())[:2])


def _from_decimals(name: str, values: pa.ChunkedArray) -> Column:
    """Databases keep their keys as decimals with no places."""
    numbers = values.cast(pa.float64()).to_numpy()
    if values.type.scale != 0:
        return Column(name, "number", numbers)
    if not (np.abs(numbers) >= 2.0**63).any():
        return _from_arrow(name, values.cast(pa.int64()), False)
    return Column(name, "id", numbers)


def _from_extension(name: str, values: pa.ChunkedArray) -> Column:
    stored = pa.chunked_array([chunk.storage for chunk in values.chunks], values.type.storage_type)
    if values.type.extension_name == "pandas.period":
        periods = pd.PeriodIndex.from_ordinals(stored.fill_null(pd.NaT.value).to_numpy(), freq=values.type.freq)
        return Column(name, "date", periods.to_timestamp().to_numpy())
    if values.type.extension_name in ("pandas.interval", "arrow.uuid"):
        return to_column(name, [own if own is None else str(own) for own in _listed(values)])
    return _from_arrow(name, stored, False)


def _listed(values: Any) -> list[Any]:
    """Arrow alone would spell pandas' intervals and periods as the numbers that they are stored in."""
    if not getattr(values.type, "extension_name", "").startswith("pandas."):
        return values.to_pylist()
    return [None if pd.isna(own) else own for own in values.to_pandas()]


def _recoded(values: pa.ChunkedArray) -> tuple[Array, tuple[Any, ...], bool]:
    """Codes, labels, and whether the chunks' dictionaries agree on that order. A dictionary may hold a null."""
    own_labels: list[list[Any]] = []
    for at, chunk in enumerate(values.chunks):
        if at and chunk.dictionary.equals(values.chunk(at - 1).dictionary):
            own_labels.append(own_labels[-1])
        else:
            listed = _listed(chunk.dictionary)
            own_labels.append([None if label is None or label != label else plain_label(label) for label in listed])
    different = {id(own): own for own in own_labels}
    orders = [tuple(dict.fromkeys(label for label in own if label is not None)) for own in different.values()]
    common = common_order(orders)
    labels = tuple(dict.fromkeys(label for order in orders for label in order)) if common is None else common
    indices = [chunk.indices for chunk in values.chunks]
    if len(indices) == 1 and len(labels) == len(own_labels[0]) and pa.types.is_signed_integer(indices[0].type):
        filled = indices[0].fill_null(-1) if indices[0].null_count else indices[0]
        return filled.to_numpy(), labels, True
    code_of = {label: at for at, label in enumerate(labels)}
    recode = {key: np.array([*(code_of.get(one, -1) for one in own), -1], np.int32) for key, own in different.items()}
    codes = [
        recode[id(own)][part.cast(pa.int32()).fill_null(-1).to_numpy()]
        for own, part in zip(own_labels, indices, strict=True)
    ]
    return np.concatenate([np.empty(0, np.int32), *codes]), labels, common is not None
