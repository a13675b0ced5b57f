"""The interval for a difference of risks, against the formulas in docs/methods.md."""

import numpy as np
import pytest
from helpers import close, simulated
from scipy import stats
from scipy.special import huber

import riskfit as rf

DATA = simulated(80)
MODELS = {"x": "y ~ x", "z": "y ~ z + o", "all": "y ~ x + z + o + w"}


def design(formula, data):
    return np.column_stack([np.ones(len(data)), data[formula.split(" ~ ")[1].split(" + ")]])


def left_out(formula, data):
    """Least squares: each row's left-out loss, and how each pair of rows bear on each other."""
    X, y = design(formula, data), data.y.to_numpy()
    hat = X @ np.linalg.pinv(X)
    errors = (hat @ y - y) / (1 - hat.diagonal())
    u = 2 * errors / np.sqrt(1 - hat.diagonal())
    return errors**2, np.outer(u, u) * hat / 2


def paired(first, second, data):
    """The differences of the left-out losses, and their mean's standard error."""
    (one, one_pairs), (other, other_pairs), n = left_out(first, data), left_out(second, data), len(data)
    pairs = np.square(one_pairs - other_pairs)
    return one - other, np.sqrt(np.var(one - other, ddof=1) / n + (pairs.sum() - pairs.trace()) / n**2)


def t_quantile(values, level):
    n, kurtosis = len(values), stats.kurtosis(values, fisher=False)
    return stats.t.ppf(0.5 + level / 2, min(n - 1, 2 * n / (kurtosis - (n - 3) / (n - 1))))


def reach_up(values, se, level):
    """The farther of the symmetric end and Hall's, with the unseen tail."""
    n, t, skew = len(values), t_quantile(values, level), stats.skew(values)
    hall = -3 * np.sqrt(n) / skew * (np.cbrt(1 + skew * (-t / np.sqrt(n) - skew / (6 * n))) - 1)
    *largest, base = np.sort(values - values.mean())[::-1][:11]
    index = min(np.log(np.array(largest) / base).mean(), 0.8)
    return np.hypot(se * max(t, hall), base * 10**index * index * ((1 - level) ** -index - 1) / n)


@pytest.mark.parametrize("names", [("x", "z"), ("x", "all"), ("x", "z", "all")])
def test_each_difference_follows_its_formula_at_bonferronis_level(names):
    table = rf.compare({name: MODELS[name] for name in names}, DATA, level=0.9).table()
    level = 1 - 0.1 / (len(names) - 1)
    for name in table.index[1:]:
        gaps, se = paired(MODELS[name], MODELS[table.index[0]], DATA)
        reaches = [0, -reach_up(-gaps, se, level), reach_up(gaps, se, level)]
        close(table.loc[name, ["difference", "low", "high"]], gaps.mean() + np.array(reaches))


def test_counts_compare_as_repeated_rows():
    counted, repeated = rf.compare(MODELS, DATA, counts="c"), rf.compare(MODELS, DATA.loc[DATA.index.repeat(DATA.c)])
    close(counted.table().drop(columns="verdict"), repeated.table().drop(columns="verdict"))


def test_a_reference_gains_the_difference_less_estimation_error():
    data = DATA.assign(y=DATA.y + 2 * DATA.z)
    regret = rf.fit(MODELS["x"], data).regret(MODELS["all"])
    gaps, se = paired(MODELS["x"], MODELS["all"], data)
    gain, found = gaps.mean() - regret.estimation.value, regret.approximation
    close([found.value, found.se, found.low], [gain, se, gain - t_quantile(gaps, 0.95) * se])


def test_a_difference_between_clusters_has_their_pair_variance():
    data = DATA.assign(y=DATA.y + 2 * DATA.z, firm=DATA.t // 8)

    def by_refits(formula):
        X, y = design(formula, data), data.y.to_numpy()
        fits = np.array([np.linalg.lstsq(X[data.firm != own], y[data.firm != own])[0] for own in range(10)])
        moves = fits - np.linalg.lstsq(X, y)[0]
        losses = np.square(y - np.vecdot(X, fits[data.firm]))
        return losses.reshape(10, 8).mean(axis=1), moves @ (2 * X.T @ X) @ moves.T

    (one, one_pairs), (other, other_pairs) = by_refits(MODELS["x"]), by_refits(MODELS["all"])
    pairs = np.square(one_pairs - other_pairs)
    found = rf.fit(MODELS["x"], data, cluster="firm").regret(MODELS["all"]).approximation
    close(found.se**2, np.var(one - other, ddof=1) / 10 + (pairs.sum() - pairs.trace()) / 80**2)


def test_learnt_thresholds_are_compared_at_the_smallest():
    data = DATA.assign(y=DATA.y + 3 * DATA.x)
    comparison = rf.compare({name: MODELS[name] for name in ("z", "x")}, data, loss="huber")
    threshold = min(fit.loss.threshold for fit in comparison.fits.values())
    for name, fit in comparison.fits.items():
        losses = huber(threshold, data.y - fit.rows().loo_prediction)
        close(comparison.table().risk[name], losses.mean())
