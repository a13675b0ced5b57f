"""A table with awkward columns gives one fit, whichever way it arrives."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import close

import riskfit as rf
from riskfit.data.files import delimited

N = 150
SIZES = ["small", "medium", "large"]


def awkward_columns(rng):
    """name -> (values with None where missing, how they enter a formula)."""

    def drawn(values):
        return [values[at] for at in rng.integers(len(values), size=N)]

    day = dt.datetime(2023, 12, 20)
    return {
        "amount": (rng.lognormal(0, 2, N).round(3).tolist(), "log(amount)"),
        "thousandths": (drawn([1.234, 2.345, 3.0, 7.125]), "thousandths"),
        "whole": (drawn([-2, 0, 3, 10]), "C(whole)"),
        "dose": (drawn([0.5, 2.0, 12.25]), "C(dose, ref=2)"),
        "zip": (drawn(["00501", "02134", "10001"]), "C(zip)"),
        "code": (drawn(["250.1", "250.10", "250.2"]), "C(code)"),
        "word": (drawn(["pear", "Äpfel", 'say "a"', "a,b", "Zed"]), "word"),
        "flag": (drawn([True, False]), "flag"),
        "day": (drawn([(day + dt.timedelta(at)).date() for at in range(30)]), "day"),
        "shift": (drawn([day, day + dt.timedelta(hours=8), day + dt.timedelta(1)]), "C(shift)"),
        "spent": (drawn([dt.timedelta(minutes=at) for at in (5, 90, 600, 2000)]), "spent"),
        "late": ([None] * 60 + drawn(["u", "v"])[60:], "late"),
        "widening": (drawn([1, 2, 3])[:100] + rng.normal(size=N - 100).round(2).tolist(), "widening"),
        "size": (drawn(SIZES), 'size + I(size >= "medium"):x'),
    }


def drawn_case(seed):
    rng = np.random.default_rng(seed)
    columns = awkward_columns(rng)
    chosen = [list(columns)[at] for at in {seed % len(columns), *rng.integers(len(columns), size=2).tolist()}]
    x = rng.normal(size=N).round(6)
    table = {
        "x": x.tolist(),
        "y": (x + rng.normal(size=N)).round(6).tolist(),
        "event": np.where(x + 2 * rng.logistic(size=N) > 0, "yes", "no").tolist(),
        "w": rng.integers(1, 4, N).tolist(),
        "firm": [1234567890123456789 + 3 * int(at) for at in rng.integers(25, size=N)],
    }
    table["event"][0] = "yes"
    table["firm"][7] = None
    for name in chosen:
        table[name] = [None if rng.random() < 0.03 else value for value in columns[name][0]]
    options = [{}, {"weights": "w"}, {"counts": "w"}, {"cluster": "firm"}, {"offset": "w"}][seed % 5]
    outcome = "event" if seed % 2 else "y"
    formula = f"{outcome} ~ x + " + " + ".join(columns[name][1] for name in chosen)
    return table, formula, options | {"loss": "logistic" if seed % 2 else "squared"}


def as_arrow(table):
    arrays = {name: pa.array(values) for name, values in table.items()}
    if "size" in table:
        codes = pa.array([None if size is None else SIZES.index(size) for size in table["size"]], pa.int8())
        arrays["size"] = pa.DictionaryArray.from_arrays(codes, SIZES, ordered=True)
    return pa.table(arrays)


def as_objects(table):
    frame = pd.DataFrame(table, dtype=object)
    return frame.assign(size=pd.Categorical(table["size"], SIZES, ordered=True)) if "size" in table else frame


def typed_routes(table, folder):
    arrow, objects = as_arrow(table), as_objects(table)
    frame = arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    polars = pl.from_arrow(arrow).with_columns(pl.col("event").cast(pl.Categorical))
    polars = polars.with_columns(pl.col("size").cast(pl.Enum(SIZES))) if "size" in table else polars
    frame.to_parquet(folder / "pandas.parquet", row_group_size=40)
    polars.write_parquet(folder / "polars.parquet", row_group_size=40)
    frame.to_feather(folder / "table.feather")
    (folder / "parts").mkdir()
    for at in range(3):  # each with the types of its own rows
        part = as_arrow({name: values[50 * at : 50 * at + 50] for name, values in table.items()})
        pa.parquet.write_table(part, folder / "parts" / f"{at}.parquet")
    return {
        "objects": objects,
        "dict": {name: objects[name].array if name == "size" else values for name, values in table.items()},
        "pandas": frame,
        "pandas on arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": polars,
        "dask": dd.from_pandas(frame, 3),
        "dask of objects": dd.from_pandas(objects, 3),
        "feather": folder / "table.feather",
        "folder": folder / "parts",
        "folder read": rf.read(folder / "parts"),
        "dataset": pyarrow.dataset.dataset(folder / "pandas.parquet"),
        **by_each_call(folder / "pandas.parquet"),
        **by_each_call(folder / "polars.parquet"),
    }


def text_routes(table, folder):
    objects = as_objects(table)
    objects.to_csv(folder / "commas.csv", index=False)
    objects.to_csv(folder / "tabs.tsv.gz", index=False, sep="\t", na_rep="NA", encoding="cp1252")
    book = openpyxl.Workbook()
    book.active.append(list(table))
    for row in zip(*(table | {"firm": [firm and str(firm) for firm in table["firm"]]}).values(), strict=True):
        book.active.append(row)
    book.save(folder / "book.xlsx")
    return {
        **by_each_call(folder / "commas.csv"),
        "pattern read": rf.read(folder / "comma*.csv"),
        **by_each_call(folder / "tabs.tsv.gz", encoding="cp1252"),
        **by_each_call(folder / "book.xlsx"),
    }


def by_each_call(path, **options):
    routes = {f"{path.name} read": rf.read(path, **options), f"{path.name} streamed": rf.stream(path, **options)}
    return routes if options else routes | {path.name: path}


@pytest.mark.parametrize("seed", range(14))
def test_every_route_gives_one_fit(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 30)
    table, formula, options = drawn_case(seed)
    routes = typed_routes(table, tmp_path)
    if "size" not in table:  # text declares no order
        routes |= text_routes(table, tmp_path)
    expected = rf.fit(formula, as_arrow(table), **options)
    predicted = expected.predict(as_arrow(table)).estimate
    for name, data in routes.items():
        fit = rf.fit(formula, data, **options)
        assert (name, fit.n, fit.classes, fit.diagnostics) == (name, expected.n, expected.classes, expected.diagnostics)
        assert (name, *fit.coef.index) == (name, *expected.coef.index)
        close(fit.table().iloc[:, :2], expected.table().iloc[:, :2], 1e-7)
        close(fit.risk().value, expected.risk().value, 1e-7)
        close(expected.predict(data).estimate, predicted, 1e-9)
