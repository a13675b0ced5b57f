"""Many-level factors, sparse designs, files and Dask."""

import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from fits import coefficients, robust_glum
from harness import Row, design, gap, job, race, timed, whole

import riskfit as rf


@job
def factors():
    X, eta, rng = design(1_000_000, 5)
    frame, eta = pd.DataFrame(X).add_prefix("x"), 0.3 * eta - 1
    for at, levels in enumerate((300, 100, 50, 20, 10)):
        codes = rng.integers(0, levels, len(X))
        frame[f"f{at}"], eta = pd.Categorical(codes), eta + rng.normal(0, 0.2, levels)[codes]
    data = frame.assign(y=rng.poisson(np.exp(eta)))
    peer = ("glum, robust", 5, lambda: robust_glum(frame, data.y, "poisson", drop_first=True), coefficients, 1e-2)
    yield from race("Poisson, 1,000,000 rows, 480 levels", lambda: whole(rf.fit("y ~ .", data, loss="poisson")), [peer])


@job
def sparse():
    import scipy.sparse
    from glum import GeneralizedLinearRegressor

    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((500_000, 2000), density=0.005, format="csr", rng=rng)
    y = (X @ rng.normal(0, 0.5, 2000) + rng.logistic(size=X.shape[0]) > 0) * 1.0
    model, columns = GeneralizedLinearRegressor(family="binomial", alpha=1e-5, l1_ratio=0), scipy.sparse.csc_matrix(X)
    peer = ("glum, bare fit", 2, lambda: model.fit(columns, y), coefficients, 0.05)
    yield from race(
        "Logistic ridge, sparse 500,000 × 2,000",
        lambda: whole(rf.fit(X, y, loss="logistic", penalty=rf.ridge(1e-5, standardize=False))),
        [peer],
    )


def chunk(seed, rows=1_000_000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{at}": rng.standard_normal(rows) for at in range(20)})
    return frame.assign(y=(frame @ np.linspace(-0.4, 0.4, 20) + rng.logistic(size=rows) > 0) * 1.0)


def streamed(pattern):
    """Seconds, and the whole process's peak MB. The peak is read from Linux's record for the process."""
    script = f"""import re, time, riskfit as rf, riskfit.api, riskfit.data.streams
start = time.perf_counter()
fit = rf.fit("y ~ .", "{pattern}", loss="logistic"); fit.table(); fit.risk()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(time.perf_counter() - start, peak, fit.risk().value)"""
    return [
        *map(
            float,
            subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split(),
        )
    ]


@job
def parquet():
    with tempfile.TemporaryDirectory() as folder:
        for at in range(20):
            chunk(at).to_parquet(f"{folder}/{at:02}.parquet")
        (seconds, memory, risk), (tenth, small, _) = (
            streamed(f"{folder}/*.parquet"),
            streamed(f"{folder}/0[01].parquet"),
        )
        frame = pd.read_parquet(folder)
    held, fit = timed(lambda: whole(rf.fit("y ~ .", frame, loss="logistic")))
    yield Row(
        "Logistic, 20,000,000 × 20 in Parquet", "riskfit in memory", seconds, held, 1 / 2.5, gap(risk, fit.risk().value)
    )
    yield Row("Its process's memory", "the limit", memory, 700, 1, unit="MB")
    yield Row("Its time", "a tenth of the rows", seconds, tenth, 1 / 12)
    yield Row("Its memory", "a tenth of the rows", memory, small, None, unit="MB")


@job
def dask():
    import dask.dataframe as dd
    from dask_glm.algorithms import lbfgs, newton
    from distributed import Client, LocalCluster, wait

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        frame = dd.from_map(chunk, range(10), rows=500_000).persist()
        X = frame.drop(columns="y").assign(one=1.0).to_dask_array(lengths=True).persist()
        y = frame.y.to_dask_array(lengths=True).persist()
        wait([frame, X, y])
        solvers = {"newton": lambda: newton(X, y, tol=1e-6), "lbfgs": lambda: lbfgs(X, y, regularizer=None, tol=1e-6)}
        fastest = min(solvers, key=lambda name: timed(solvers[name], 0)[0])
        peer = (
            f"dask-glm {fastest}, bare fit",
            3,
            solvers[fastest],
            lambda fit, other: gap(fit.coef, np.roll(other, 1)),
            1e-4,
        )
        yield from race(
            "Logistic, 5,000,000 × 20 on two Dask workers",
            lambda: whole(rf.fit("y ~ .", frame, loss="logistic")),
            [peer],
            memory=False,
        )
