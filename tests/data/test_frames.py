"""Rows pair up by index, only a declared order counts, and IDs stay apart."""

import datetime as dt
import json
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import close, refused, simulated

import riskfit as rf
from riskfit.cli import main

DATA = simulated(200).set_axis(1000 + 3 * np.arange(200))
SHUFFLED = DATA.sample(frac=1, random_state=0)
ROLES = {"weights": "w", "counts": "c", "offset": "o", "cluster": "firm", "time": "t"}
SIZES = pd.cut(DATA.z, [0, 1.7, 2.3, 9], labels=["low", "medium", "high"])


def same(fit, expected):
    close(fit.table().iloc[:, :2], expected.table().iloc[:, :2], 1e-9)


@pytest.mark.parametrize("role", ROLES)
def test_a_series_pairs_up_by_its_index(role):
    expected = rf.fit("y ~ x", DATA, **{role: ROLES[role]})
    same(rf.fit("y ~ x", DATA, **{role: SHUFFLED[ROLES[role]]}), expected)
    same(rf.fit(DATA[["x"]], SHUFFLED[["y"]], **{role: SHUFFLED[ROLES[role]]}), expected)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("index", [range(200), [7] * 200, DATA.index + 1], ids=["reset", "repeated", "other"])
def test_an_index_that_cannot_pair_is_refused(role, index):
    values = DATA[ROLES[role]].set_axis(index)
    for model, data in (("y ~ x", DATA), (DATA[["x"]].to_numpy(), DATA.y), ("y ~ x", dict(DATA.items()))):
        with refused(f"{role}= has another index.*to_numpy"):
            rf.fit(model, data, **{role: values})


def test_a_shuffle_beside_a_reset_index_is_ambiguous(tmp_path):
    plain = DATA.reset_index(drop=True)
    plain.to_csv(tmp_path / "data.csv", index=False)
    moved = plain.sample(frac=1, random_state=0)
    for call in (
        lambda: rf.fit(plain[["x"]], moved.y),
        lambda: rf.fit(plain.x, moved.y),
        lambda: rf.fit("y ~ x", {"x": plain.x, "y": moved.y}),
        lambda: rf.fit("y ~ x", tmp_path / "data.csv", weights=moved.w),
        lambda: rf.fit("y ~ x", plain, cluster=moved[["firm", "g"]]),
    ):
        with refused("rows in another order"):
            call()


def test_new_rows_pair_up_too():
    fit = rf.fit(DATA[["x"]], DATA["count"], loss="poisson", offset=DATA.o)
    pd.testing.assert_frame_equal(fit.predict(DATA, offset=SHUFFLED.o), fit.predict(DATA, offset=DATA.o))
    paired = fit.risk(data=(DATA[["x"]], SHUFFLED["count"]), offset=SHUFFLED.o, weights=SHUFFLED.w)
    assert paired == fit.risk(data=(DATA[["x"]].to_numpy(), DATA["count"]), offset=DATA.o, weights=DATA.w)


def test_an_index_is_found_by_name_and_is_no_predictor(tmp_path):
    indexed = DATA.set_index("firm")[["y", "x"]]
    indexed.to_parquet(tmp_path / "data.parquet", row_group_size=70)
    expected = rf.fit("y ~ x", DATA, cluster="firm")
    for data in (indexed, tmp_path / "data.parquet", rf.stream(tmp_path / "data.parquet"), pa.table(indexed)):
        same(rf.fit("y ~ .", data, cluster="firm"), expected)
        fit = rf.fit("y ~ .", data)
        assert fit.predict(data).index.equals(indexed.index) and fit.rows().index.equals(indexed.index)


def test_a_dask_frame_that_changes_its_order():
    def shuffle(part):
        return part.sample(frac=1)

    expected, formulas = rf.fit("y ~ x + g", DATA), ["y ~ x + g", "y ~ z"]
    for lazy in (dd.from_pandas(DATA, 4).shuffle("firm"), dd.from_pandas(DATA, 4).map_partitions(shuffle)):
        close(rf.compare(formulas, lazy).table().iloc[:, :4], rf.compare(formulas, DATA).table().iloc[:, :4], 1e-8)
        close(expected.predict(lazy).sort_index(), expected.predict(DATA), 1e-9)
        close(rf.fit("y ~ x + g", lazy).rows().sort_index().loo_loss, expected.rows().loo_loss, 1e-8)
    merged = dd.from_pandas(DATA, 4).merge(dd.from_pandas(pd.DataFrame({"firm": range(20)}), 4), on="firm")
    with refused("set_index"):
        expected.predict(merged)
    close(expected.predict(merged.set_index("t")).sort_index(), expected.predict(DATA), 1e-9)


def test_dask_rows_that_change_later_are_refused():
    calls = []

    def drifting(part):
        calls.append(None)
        return part[::-1] if len(calls) > 8 else part

    with refused("another order.*persist"):
        rf.fit("event ~ x", dd.from_pandas(DATA, 2).map_partitions(drifting, meta=DATA[:0]), loss="logistic")


def test_a_declared_order_sets_the_event_and_the_baseline(tmp_path):
    data = DATA.assign(
        v=pd.Categorical(np.where(DATA.event, "died", "lived"), ["lived", "died"]),
        g=pd.Categorical(DATA.g, ["unused", "c", "a", "b"]),
        k=pd.Categorical(DATA.c),
    )
    data.to_parquet(tmp_path / "data.parquet", row_group_size=30)
    path = tmp_path / "data.parquet"
    for source in (data, path, rf.stream(path), rf.read(path), pa.table(data), dd.from_pandas(data, 3)):
        fit = rf.fit("v ~ g + k", source, loss="logistic")
        assert fit.classes == ("lived", "died")
        assert list(fit.coef.index) == ["Intercept", "g[T.a]", "g[T.b]", "k[T.2]", "k[T.3]"]


def test_an_accident_of_encoding_declares_nothing(tmp_path):
    data = DATA.assign(v=np.where(DATA.event, "yes", "no")).sort_values("v", ascending=False)[["v", "x"]]
    polars = pl.from_pandas(data).with_columns(pl.col("v").cast(pl.Categorical))
    polars.write_parquet(tmp_path / "polars.parquet")
    (tmp_path / "parts").mkdir()
    for at, (_, part) in enumerate(data.groupby("v", sort=False)):
        part.astype({"v": "category"}).to_parquet(tmp_path / "parts" / f"{at}.parquet")
    unknown = dd.from_pandas(data, 4, sort=False).astype({"v": "category"})
    for source in (polars, polars.to_arrow(), rf.read(tmp_path / "polars.parquet"), tmp_path / "parts", unknown):
        assert rf.fit("v ~ x", source, loss="logistic").classes == ("no", "yes")


def test_labels_are_compared_in_their_order_and_it_is_saved(tmp_path):
    data = DATA.assign(size=SIZES, big=(SIZES >= "medium") * 1.0)
    expected = rf.fit("y ~ big", data)
    for term in ('I(size >= "medium")', 'I("low" < size)'):
        fit = rf.fit(f"y ~ {term}", data)
        same(fit, expected)
    same(rf.fit('I(size > "low") ~ x', data), rf.fit("big ~ x", data))
    fit.save(tmp_path / "model.json")
    loaded = rf.load(tmp_path / "model.json")
    close(loaded.predict({"size": ["high", "low"]}).estimate, expected.predict({"big": [1, 0]}).estimate)
    with refused("'huge', which has no place"):
        loaded.predict({"size": "huge"})
    with refused("Unknown level of size: 'mid'"):
        rf.fit('y ~ I(size > "mid")', data)
    for unordered in (SIZES.astype(str), SIZES.cat.as_unordered()):
        with refused("no declared order"):
            rf.fit('y ~ I(size >= "medium")', DATA.assign(size=unordered))
    with refused("order of its own"):
        rf.fit("y ~ I(c >= 2)", DATA.assign(c=pd.Categorical(DATA.c, [3, 2, 1], ordered=True)))
    quarters = DATA.assign(q=np.resize(["2023Q4", "2024Q1", "2024Q2"], 200))
    same(rf.fit('y ~ I(q > "2023Q4")', quarters), rf.fit('y ~ I(q != "2023Q4")', quarters))


def test_time_follows_a_true_order_or_is_refused():
    days = pd.Series(pd.date_range("2020-01-01", periods=200), SHUFFLED.index)
    expected, spelt = rf.fit("y ~ x", DATA, time=days), days.dt.strftime("%d/%m/%Y")
    counted = (days - days.min()).dt.days
    for time in (
        pd.Series(pd.Categorical(spelt, spelt, ordered=True), days.index),
        days.astype(str).astype(pd.CategoricalDtype(days.astype(str)[::-1])),
        counted.astype("category"),
        days - days.min(),
        days.dt.to_period("D"),
    ):
        same(rf.fit("y ~ x", DATA, time=time), expected)
    for time in (spelt, spelt.astype("category"), counted.astype(str), days.dt.strftime("%Y-%b-%d")):
        with refused("order is unknown"):
            rf.fit("y ~ x", DATA, time=time)


@pytest.mark.parametrize("first", [2**60, 2**63 + 5, 10**25])
@pytest.mark.parametrize("kind", [int, Decimal, "decimal128", "file"])
def test_long_ids_stay_apart(first, kind, tmp_path):
    ids = [first + int(firm) for firm in DATA.firm[:-1]] + [None]
    data = DATA.assign(id=np.array([own and Decimal(own) for own in ids] if kind is Decimal else ids, object))
    sources = [data]
    if kind == "decimal128":
        sources = [pa.table({"x": DATA.x, "y": DATA.y, "id": pa.array([own and Decimal(own) for own in ids])})]
    if kind == "file":
        data.to_csv(path := tmp_path / "ids.csv", index=False)
        sources = [path, rf.stream(path), rf.read(path)]
    for source in sources:
        same(rf.fit("y ~ x", source, cluster="id"), rf.fit("y ~ x", DATA[:-1], cluster="firm"))
        assert len(rf.fit("y ~ C(id)", source).coef) == 20


def test_ids_that_are_already_rounded_are_refused():
    for rounded in (DATA.firm * 300 + 2.0**60, (DATA.firm + 2**25).astype(np.float32)):
        with refused("too few digits"):
            rf.fit("y ~ x", DATA, cluster=rounded)


def test_mixed_types():
    with refused("'k' has mixed types"):
        rf.fit("y ~ x", DATA.assign(k=[1, "1", 2, 3] * 50), cluster="k")
    mixed = DATA.assign(k=[1, "a", 2.5, dt.date(2020, 1, 1)] * 50, plain=[0, 1, 2, 3] * 50)
    same(rf.fit("y ~ x", mixed, cluster="k"), rf.fit("y ~ x", mixed, cluster="plain"))
    with refused("'k' holds values of no one type|'k' holds list"):
        rf.fit("y ~ k", DATA.assign(k=[[1], [2]] * 100))


def test_intervals_and_periods_are_labelled_as_pandas_spells_them():
    bands = pd.cut(DATA.z, [1, 2, 3])
    for band in (bands, bands.astype("interval"), bands.astype(object)):
        fit = rf.fit("y ~ band", DATA.assign(band=band))
        assert fit.coef.index[1] == "band[T.(2, 3]]"
        close(fit.predict({"band": ["(1, 2]", pd.Interval(2, 3)]}).estimate, fit.coef.cumsum())
    months = pd.period_range("2020-01", periods=2, freq="M").repeat(100).astype("category")
    assert rf.fit("y ~ month", DATA.assign(month=months)).coef.index[1] == "month[T.2020-02]"


def test_single_precision_means_what_was_typed():
    typed = DATA.assign(dose=np.resize([0.1, 0.2, 0.3], 200))
    for formula in ("y ~ I(dose <= 0.2) + I(0.1 == dose)", "y ~ C(dose, ref=0.2)"):
        fit, expected = rf.fit(formula, typed.astype({"dose": np.float32})), rf.fit(formula, typed)
        pd.testing.assert_series_equal(fit.coef, expected.coef)
        close(fit.predict(typed), expected.predict(typed))


def test_fits_on_rows_in_other_orders_are_not_compared():
    one, other = DATA.sort_values("event", kind="stable"), DATA.sort_values(["event", "z"])
    for formulas, index in ((["event ~ x", "event ~ x + z"], range(200)), (["event ~ g", "event ~ z"], other.index)):
        first = one.reset_index(drop=True) if isinstance(index, range) else one
        with refused("another order"):
            rf.compare([rf.fit(formulas[0], first), rf.fit(formulas[1], other.set_axis(index))])


def test_parts_of_other_types_and_stored_ranges(tmp_path):
    data = DATA.assign(id=2**60 + DATA.firm, g=DATA.g.mask(DATA.t < 20)).set_axis(pd.RangeIndex(1, 201, name="pid"))
    data[:20].assign(g=np.nan).to_parquet(tmp_path / "part.2.parquet")
    data[20:].astype({"id": "uint64"}).to_parquet(tmp_path / "part.10.parquet")
    same(rf.fit("y ~ x", tmp_path, cluster="id"), rf.fit("y ~ x", data, cluster="firm"))
    fit = rf.fit("y ~ g + pid", data)
    same(rf.fit("y ~ g + pid", tmp_path), fit)
    same(rf.fit("y ~ g + pid", pa.table(data)), fit)
    pd.testing.assert_frame_equal(fit.predict(tmp_path).sort_index(), fit.predict(data), check_index_type=False)


def test_a_compared_order_is_drawn():
    assert len(rf.fit('y ~ x + I(size >= "medium")', DATA.assign(size=SIZES)).plot("effects").axes) >= 2


def test_another_librarys_classes_are_sorted():
    from sklearn.linear_model import LogisticRegression

    y = DATA.label.astype(pd.CategoricalDtype(["w", "u", "v"]))
    model = LogisticRegression(tol=1e-10).fit(DATA[["x"]], y)
    close(rf.assess(model, DATA[["x"]], y).predict(DATA).estimate, model.predict_proba(DATA[["x"]]))


def test_kept_columns_of_any_type_print_as_json(tmp_path, capsys):
    kept = {"day": dt.date(2024, 1, 31), "sum": Decimal("1.50"), "raw": b"\xff", "spent": dt.timedelta(hours=1)}
    DATA[:1].assign(**kept).to_parquet(tmp_path / "new.parquet")
    rf.fit("y ~ x", DATA).save(tmp_path / "model.json")
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "predict",
                *(str(tmp_path / name) for name in ("model.json", "new.parquet")),
                "--json",
                *(f"--keep={name}" for name in kept),
            ]
        )
    (row,) = json.loads(capsys.readouterr().out)
    assert [row[name] for name in kept] == ["2024-01-31", "1.50", "b'\\xff'", "0 days 01:00:00"]
