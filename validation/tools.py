"""Repeating an experiment on every core, and reporting its means with their Monte Carlo errors."""

import warnings
from itertools import groupby

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import riskfit as rf

TOPICS = {}


def topic(function):
    """A topic yields rows of tables, and any text between them. Its docstring is the section's heading and text."""
    TOPICS[function.__name__] = function
    return function


def repeat(experiment, reps):
    """One row for each seed. A sample that riskfit refuses is left out."""

    def once(seed):
        with warnings.catch_warnings(action="ignore"):
            try:
                return experiment(np.random.default_rng([2027, seed]))
            except rf.NoOptimumError:
                return None

    return pd.DataFrame([row for row in Parallel(-1)(delayed(once)(seed) for seed in range(reps)) if row is not None])


def covers(estimate, truth):
    return float(estimate.low <= truth <= estimate.high)


def percent(values):
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values) / np.sqrt(len(values)):.1f}"


def ratio(estimates, truths):
    value = np.mean(estimates) / np.mean(truths)
    return f"{value:.3f} ± {np.std(estimates - value * truths) / np.sqrt(len(truths)) / abs(np.mean(truths)):.3f}"


def mean(values):
    return f"{np.mean(values):+.3f} ± {np.std(values) / np.sqrt(len(values)):.3f}"


def markdown(parts):
    """Each run of rows becomes a table, and text stays as it is."""
    runs = groupby(parts, lambda part: isinstance(part, str))
    return "\n\n".join("\n\n".join(run) if is_text else markdown_table(list(run)) for is_text, run in runs)


def markdown_table(rows):
    table = pd.DataFrame(rows).fillna("")
    lines = [list(table.columns), ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
