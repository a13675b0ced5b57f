"""Stata, SPSS and SAS files, whose numbers may have labels and declared codes for a missing value."""

from __future__ import annotations

import datetime as dt
import io
import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.data.files.spellings import without
from riskfit.data.frames import VALUE_CODES
from riskfit.data.labels import numeral_value, plain_label
from riskfit.data.typed import is_text, typed_vector

_STARTS = {
    b"<stata_dta>": "dta",
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"HEADER RECORD*******LIB": "xport",
    bytes(12) + b"\xc2\xea\x81\x60": "sas7bdat",
}
_SUFFIXES = {".dta": "dta", ".por": "por"}  # these may start with anything
_MONTHS = {"m": 1, "q": 3, "h": 6, "y": 12}  # in each of Stata's periods


def labelled_format(name: str, start: bytes) -> str | None:
    """pyreadstat's name for the format of a file that has this name and these first bytes, if it is one of its."""
    found = next((kind for mark, kind in _STARTS.items() if start.startswith(mark)), None)
    return found or _SUFFIXES.get(Path(name).suffix.lower())


def read_labelled(name: str, content: Any, kind: str, encoding: str | None) -> pa.Table:
    """The file's columns. A SAS file's labels are in a catalogue of the same name beside it."""
    import pyreadstat

    options: dict[str, Any] = {} if encoding is None or kind == "por" else {"encoding": encoding}
    read = partial(getattr(pyreadstat, f"read_{kind}"), output_format="dict", **options)
    columns, about = read(io.BytesIO(content))
    times = [name for name, cells in columns.items() if isinstance(next(filter(None, cells), None), dt.time)]
    if times and kind != "dta":  # these are durations, which pyreadstat wraps at 24 hours
        seconds = read(io.BytesIO(content), usecols=times, disable_datetime_conversion=True)[0]
        columns |= {name: pd.to_timedelta(np.array(seconds[name], float), unit="s") for name in times}
    labels = about.variable_value_labels
    if kind == "sas7bdat":
        catalogue = Path(name).expanduser().with_suffix(".sas7bcat")
        if catalogue.is_file():
            formats = pyreadstat.read_sas7bcat(str(catalogue), **options)[1].value_labels
            labels = {heading: formats.get(own, {}) for heading, own in about.variable_to_label.items()}
    arrays = []
    codes = {}
    for heading, cells in columns.items():
        values = pa.array(typed_vector(heading, cells).values, from_pandas=True)
        if is_text(values.type):
            values = without(values, pc.equal(values, ""))
        elif kind == "dta":
            values = _stata_periods(values, about.original_variable_types.get(heading) or "")
        stored = about.readstat_variable_types.get(heading, "")
        if stored.startswith("int") and values.type == pa.float64():
            values = values.cast(pa.int64())
        arrays.append(with_labels(values, labels.get(heading, {})))
        if pa.types.is_dictionary(arrays[-1].type) and not is_text(values.type):
            codes[heading] = sorted(code for code in labels[heading] if not isinstance(code, str))
    return pa.table(arrays, list(columns), metadata={VALUE_CODES: json.dumps(codes)})


def _stata_periods(values: Any, shown_as: str) -> Any:
    """Weeks, months, quarters and half years are counted from 1960, and become the dates on which they start."""
    period = re.match(r"%-?t([wmqhy])", shown_as)
    if period is None or values.type != pa.float64():
        return values
    counts = values.fill_null(0).to_numpy().astype(np.int64) - (1960 if period[1] == "y" else 0)
    if period[1] == "w":  # Stata's year has exactly 52 weeks
        months = counts // 52 * 12
        days = counts % 52 * 7
    else:
        months = counts * _MONTHS[period[1]]
        days = 0
    starts = (np.datetime64("1960-01") + months).astype("datetime64[D]") + days
    return without(pa.array(starts.astype("datetime64[s]")), values.is_null())


def with_labels(values: Any, labels: Mapping[Any, str]) -> Any:
    """Labels in the order of their codes, if every value has one. Age with "97 or older" stays a number."""
    present = pc.unique(values.drop_null()).to_pylist() if labels else []
    # Labels that are all numbers could be taken for the codes of another file, in which some value has no label.
    are_numerals = all(numeral_value(label) is not None for label in labels.values())
    if not present or are_numerals or not all(code in labels for code in present):
        return values
    codes = sorted(code for code in labels if isinstance(code, str) == isinstance(present[0], str))
    uses = Counter(labels[code] for code in codes)
    levels = [labels[code] if uses[labels[code]] == 1 else f"{labels[code]} ({plain_label(code)})" for code in codes]
    return pa.DictionaryArray.from_arrays(pc.index_in(values, pa.array(codes).cast(values.type)), levels, ordered=True)
