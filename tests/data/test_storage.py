"""Every storage gives the dense in-memory answer."""

import os
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from helpers import SMOOTH, close, refused, simulated

import riskfit as rf
from riskfit.cli import main
from riskfit.data import quantiles
from riskfit.terms import formula as design

DATA = simulated(600).sort_values("event", ignore_index=True, kind="stable")  # the default sort varies by processor
DATA.loc[590:, "g"] = "late"
DATA.loc[::50, "x"] = np.nan
PARTS = [DATA[:250], DATA[:0], DATA[250:560], DATA[560:]]
RIGHT = "spline(x, df=3) + poly(z, 2) + g * o"
CASES = {name: (f"{outcome} ~ {RIGHT}", {"loss": loss, "weights": "w"}) for name, (loss, outcome) in SMOOTH.items()} | {
    "clusters": (f"y ~ {RIGHT}", {"cluster": "firm", "counts": "c"}),
    "weighted_clusters": ("event ~ x + z", {"cluster": "firm", "weights": "w", "loss": "logistic"}),
    "ridge": (f"y ~ {RIGHT}", {"penalty": rf.ridge(), "missing": "impute"}),
    "lasso": ("count ~ x + g + offset(o)", {"penalty": rf.lasso(0.02), "loss": "poisson"}),
    "nonlinear": (rf.nonlinear("amount ~ a * exp(b * x)", a=1, b=0.1), {}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for at, part in enumerate(PARTS):
        part.to_parquet(folder / f"{at}.parquet", index=False, row_group_size=200)
        part.to_csv(folder / f"{at}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def same(fit, expected):
    close(fit.table().iloc[:, :3], expected.table().iloc[:, :3], 1e-8)
    close(list(vars(fit.risk()).values()), list(vars(expected.risk()).values()), 1e-8)
    close(fit.regret().estimation.high, expected.regret().estimation.high, 1e-8)


@pytest.mark.parametrize("storage", ["polars", "arrow", "codes", "parquet", "csv", "dataset"])
@pytest.mark.parametrize("case", CASES)
def test_storages_agree(case, storage, folder, monkeypatch):
    formula, options = CASES[case]
    expected = rf.fit(formula, DATA, **options)
    if storage == "codes":
        monkeypatch.setattr(design, "SPARSE_FROM_CELLS", 0)
        monkeypatch.setattr(design, "SPARSE_FROM_COLUMNS", 0)
    data = {
        "polars": lambda: pl.from_pandas(DATA),
        "arrow": lambda: pa.Table.from_pandas(DATA),
        "codes": lambda: DATA,
        "dataset": lambda: pyarrow.dataset.dataset(sorted(folder.glob("*.parquet"))),
    }.get(storage, lambda: folder / f"*.{storage}")()
    same(rf.fit(formula, data, **options), expected)


def test_dask_agrees_even_when_a_worker_dies(client, folder, tmp_path, capsys):
    frame = dd.from_map(lambda at: PARTS[at], range(4), meta=DATA[:0])
    for case in ("squared", "logistic", "clusters", "lasso"):
        formula, options = CASES[case]
        same(rf.fit(formula, frame, **options), rf.fit(formula, DATA, **options))
    formulas = ["y ~ x", "y ~ z + g"]
    close(rf.compare(formulas, frame).table().iloc[:, :4], rf.compare(formulas, DATA).table().iloc[:, :4], 1e-8)
    main_of = ["fit", str(folder / "*.parquet"), "y ~ x", "--scheduler", client.scheduler.address]
    with pytest.raises(SystemExit, match="0"):
        main(main_of)
    assert "588 of 600 rows" in capsys.readouterr().out

    def dies_once(part, calls=tmp_path / "calls"):
        with open(calls, "a") as file:
            file.write(".")
        if calls.stat().st_size > 12 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return part

    fit = rf.fit("event ~ x + z", frame.map_partitions(dies_once, meta=DATA[:0]), loss="logistic")
    assert (tmp_path / "died").exists()
    same(fit, rf.fit("event ~ x + z", DATA, loss="logistic"))


@pytest.mark.parametrize("penalty", [None, rf.ridge(0.01), rf.lasso(0.003)])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_sparse_arrays_agree(loss, penalty):
    X = scipy.sparse.random_array((500, 12), density=0.2, random_state=0)
    y = np.random.default_rng(0).binomial(1, 0.2 + 0.6 * X.toarray()[:, 0])
    same(rf.fit(X, y, loss=loss, penalty=penalty), rf.fit(X.toarray(), y, loss=loss, penalty=penalty))


def test_many_blocks_on_threads_agree_with_closed_forms_in_little_memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 40))
    y = rng.binomial(1, 1 / (1 + np.exp(-X[:, 0])))
    tracemalloc.start()
    fit = rf.fit(X, y, loss="logistic", intercept=False)
    assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    tracemalloc.stop()
    mean = 1 / (1 + np.exp(-X @ fit.coef.to_numpy()))
    assert np.abs(X.T @ (y - mean)).max() < 1e-4
    close(fit.cov("model").to_numpy().diagonal(), np.linalg.inv((X.T * mean * (1 - mean)) @ X).diagonal(), 1e-8)


def test_streamed_results_and_predictions(folder, tmp_path):
    fit, expected = (rf.fit("y ~ x + g", data) for data in (folder / "*.parquet", DATA))
    pd.testing.assert_frame_equal(fit.predict(folder / "*.csv"), expected.predict(DATA))
    fit.write_rows(tmp_path / "rows.parquet")
    close(pd.read_parquet(tmp_path / "rows.parquet").loo_loss, expected.rows().loo_loss, 1e-8)


@pytest.mark.parametrize("ties", [False, True])
def test_quantiles_by_histograms_are_exact(ties, monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_COLLECTED", 20)
    rng, shares = np.random.default_rng(0), np.linspace(0, 1, 8)
    values, counts = np.round(rng.lognormal(0, 4, 3000), 0 if ties else 12), rng.integers(1, 4, 3000)
    found = quantiles.summed_quantiles(lambda function: function(values, counts * 1.0), shares)
    close(found, np.quantile(np.repeat(values, counts), shares), 1e-12)


@pytest.mark.parametrize(
    ("options", "match"), [({"loss": "absolute"}, "absolute loss needs"), ({"time": "t"}, "time=")]
)
def test_what_cannot_stream_is_refused_by_name(options, match, folder):
    with refused(match):
        rf.fit("y ~ x", folder / "*.parquet", **options)


def test_a_bad_file_is_named(tmp_path):
    DATA.to_parquet(tmp_path / "a.parquet")
    DATA.drop(columns="z").to_parquet(tmp_path / "b.parquet")
    with refused("b.parquet differ.*z"):
        rf.fit("y ~ x", tmp_path)
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-200])
    with refused("Cannot read .*b.parquet"):
        rf.fit("y ~ x", tmp_path)


def test_an_id_as_a_factor_is_refused():
    data = pd.DataFrame({"y": np.arange(30_000.0), "id": np.arange(30_000).astype(str)})
    for rows in (data, data[:500]):
        with refused("'id'.*ID"):
            rf.fit("y ~ id", rows)
