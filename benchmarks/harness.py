"""Timing riskfit and its peers in one run, and checking that their answers agree."""

import contextlib
import json
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np

JOBS = {}
SLOWING = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"}
PATIENCE = 2.0  # seconds of repeats for each timing


def as_users_run_it():
    """Start again without any settings that would hold a library back."""
    if SLOWING & os.environ.keys():
        os.execve(
            sys.executable,
            [sys.executable, *sys.argv],
            {name: os.environ[name] for name in os.environ.keys() - SLOWING},
        )


def job(function):
    """A job yields rows of results."""
    JOBS[function.__name__] = function
    return function


@dataclass
class Row:
    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None  # the least theirs / ours that meets it
    gap: float = np.nan  # the largest relative difference between the answers
    peak: float = np.nan  # MB that riskfit allocated
    unit: str = "s"

    def cells(self):
        ratio = self.theirs / self.ours
        verdict = (
            "" if self.target is None else f"{self.target:.2g}×, {'met' if ratio >= self.target else '**missed**'}"
        )
        extras = [
            "" if np.isnan(value) else format(value, spec) for value, spec in ((self.gap, ".0e"), (self.peak, ".0f"))
        ]
        return [
            self.job,
            self.peer,
            f"{self.ours:.3g} {self.unit}",
            f"{self.theirs:.3g} {self.unit}",
            f"{ratio:.2f}×",
            verdict,
            *extras,
        ]


HEADINGS = ["Job", "Peer", "riskfit", "Peer's", "Ratio", "Target", "Gap", "Peak MB"]


def timed(run: Callable, patience=PATIENCE):
    """The best time of several calls, and the answer. The first, which may compile or import, counts only if slow."""
    times, began = [], time.perf_counter()
    while (
        not times or (len(times) < 2 and times[0] < 8) or (time.perf_counter() - began < patience and len(times) < 200)
    ):
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    time.sleep(0.2)  # lets a library's idle threads stop spinning before the next is timed
    return min(times), answer


def _report(pickled, results):
    run = cloudpickle.loads(pickled)
    results.put(None)
    for _ in range(2):
        start = time.perf_counter()
        answer = run()
        results.put((time.perf_counter() - start, answer))


def within(run, limit):
    """Like `timed`, in a process of its own that is stopped once a call passes the limit. None if the first does."""
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    process = context.Process(target=_report, args=(cloudpickle.dumps(run), results))
    process.start()
    found = []
    with contextlib.suppress(queue.Empty):
        results.get(timeout=60)
        while len(found) < 2 and not (found and found[0][0] > 8):
            found.append(results.get(timeout=limit + 1))
    process.kill()
    return min(found, key=lambda own: own[0], default=None)


def peak(run):
    tracemalloc.start()
    run()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / 1e6


def gap(ours, theirs):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def race(name, ours, peers, *, memory=True):
    """Each peer is (name, target, run, from the two answers their gap, the gap allowed)."""
    seconds, answer = timed(ours)
    used = peak(ours) if memory else np.nan
    for peer, target, run, differ, allowed in peers:
        theirs, other = run() if isinstance(run, InR) else timed(run)
        if theirs < 1.5 and not isinstance(run, InR):  # a second round of both evens out the machine's moods
            seconds, theirs = min(seconds, timed(ours)[0]), min(theirs, timed(run)[0])
        found = np.nan if differ is None else differ(answer, other)
        if found > allowed:
            raise AssertionError(f"{name}: riskfit and {peer} disagree by {found:.1e}")
        yield Row(name, peer, seconds, theirs, target, found, used)


@dataclass
class InR:
    """R code, timed inside R so that starting it and loading the data do not count."""

    package: str
    code: str
    X: np.ndarray
    y: np.ndarray

    def __call__(self):
        with tempfile.TemporaryDirectory() as folder:
            np.column_stack([self.y, self.X]).T.astype(float).tofile(path := Path(folder) / "data")
            script = f"""suppressMessages(library({self.package})); set.seed(1)
                m <- matrix(readBin("{path}", "double", {self.X.size + len(self.y)}), {len(self.y)})
                y <- m[, 1]; X <- m[, -1]; times <- c()
                while (length(times) < 5 && sum(times) < {PATIENCE})
                    times <- c(times, system.time(answer <- {{{self.code}}})[[3]])
                cat("\\n", jsonlite::toJSON(c(min(times), as.vector(answer)), digits = NA))"""
            done = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
        seconds, *answer = json.loads(done.stdout.splitlines()[-1])
        return seconds, answer


def whole(fit):
    """riskfit's time is always that of the whole answer."""
    fit.table()
    fit.risk()
    return fit


def design(n, p, active=None, correlation=0.3):
    """Columns that share a factor, and a linear predictor with a standard deviation of 1."""
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    X += np.sqrt(correlation / (1 - correlation)) * rng.standard_normal((n, 1))
    eta = X[:, :active] @ rng.standard_normal(active or p)
    return X, eta / eta.std(), rng
