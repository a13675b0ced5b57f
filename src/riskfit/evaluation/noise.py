"""The distribution of new outcomes about the prediction, learnt from the held-out residuals.

A law that suits the outcome's values turns outcomes into residuals. The log of a residual's size is modelled on the
design's columns, the offset and a curve in η. The interval is that size times the quantiles of the standardised
residuals, among rows with similar predictions where there are enough, taken back through the law.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.data.quantiles import quantiles
from riskfit.errors import RiskfitError
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.laws import LEAST_MEAN, NODE_WEIGHTS, Amounts, Counts, Given, Plain
from riskfit.evaluation.outliers import outlying, winsorised
from riskfit.evaluation.ridged import fit_ridged
from riskfit.evaluation.scored import ROUNDING, offsets
from riskfit.intervals import critical
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.losses.deviances import Gamma

MOST_ROWS = 20_000  # sampled, which trades the quantiles' precision against time
MOST_COLUMNS = 60  # in a wider design, a residual's size is modelled on η and the offset alone, to save time
# Fewer than the rows, so that a saved model does not hold their residuals.
SHARES = (1 - np.cos(np.linspace(0, np.pi, 101))) / 2
ROWS_TO_A_TABLE = 200  # of quantiles. With fewer, under five residuals lie beyond each end of a 95% interval
MOST_TABLES = 10  # of quantiles; more would follow the prediction more closely, and enlarge a saved model
SAME_SHAPE = 0.05  # above this p-value one table serves for all, since it is less noisy than several
FEWEST_ROWS = 3.0  # that dependent rows are taken to be worth. With two, t is 12.7 and the interval is of no use
MOST_FOLDS = 20  # that clusters are dealt into, to be left out of the helper regressions
SMALL_COUNT = 30  # whole numbers whose positive median is larger are as good as continuous
HEAP = 0.05  # a least or greatest value that this share of the rows have, and `HEAP_ROWS` of them, is a bound
HEAP_ROWS = 5
SHOW_A_BOUND = 2.0  # negative outcomes that were to be expected, where none was seen
FEWEST_APART = 10  # rows that a column must set apart to have a say in the residuals' size
LARGEST_SIZE = 5.0  # times the residuals' 95th percentile: no residual counts for more in the model of their size
# A gamma regression cannot take a size of 0, so sizes are raised to these shares of their median and 95th percentile.
LEAST_OF_MEDIAN = 0.01
LEAST_OF_LARGE = 1e-6
KNOTS = 11  # the deciles of η, with both ends
CLEAR_OF_ZERO = 0.99  # if plain intervals at this level are all above 0, no law is needed to keep them there

Law = Plain | Counts | Amounts


def _scaled(values: Array, low: Array, high: Array) -> Array:
    """From −1 to 1 over the range, and constant beyond it."""
    return (2 * np.clip(values, low, high) - low - high) / np.maximum(high - low, 1e-300)


@dataclass(frozen=True, eq=False)
class Noise:
    """All that an interval for an outcome needs. Format version 1 has the fields up to `standardised`."""

    knots: Array  # of η
    low: Array  # for each input, the range that it is held to
    high: Array
    n: float  # the rows that each table of quantiles is worth
    coefficients: Any = None
    limits: Any = None  # of the log size
    standardised: Any = None  # quantiles at SHARES, in a table for each equal part of the predictions
    offsets: Any = None  # their range
    effective: Any = None  # the independent rows that all the residuals are worth, and how many rows there are
    bounds: Any = (-np.inf, np.inf)  # of the outcome
    whole: int = 0  # 1 if the outcome is a whole number
    open_below: int = 0  # 1 if nothing shows that the lower bound still holds where predictions are lower than any seen
    leverage: Any = None  # the share of a held-out residual's variance that is estimation error, on average
    softness: float = 0.0  # this and the rest are the law's
    mean: Any = None
    dispersion: Any = None
    amount: Any = None
    nonzero: Any = None

    @property
    def law(self) -> Law:
        """The one whose fields are set."""
        if self.mean is None:
            return Plain()
        if self.amount is None:
            return Counts(self.softness, self.mean, self.dispersion)
        return Amounts(self.softness, self.mean, self.dispersion, self.amount, self.nonzero)

    def _place(self, eta: Array) -> Array:
        return np.interp(eta, self.knots, np.linspace(-1, 1, len(self.knots)))

    def curve(self, block: Block, eta: Array) -> Array:
        """Bounded functions of η and the offset."""
        place = self._place(eta)
        columns = [2 * place, 2 * np.abs(place), place**3]
        if self.offsets is not None:
            offset = _scaled(offsets(block), *self.offsets)
            columns += [2 * _scaled(eta, self.knots[0], self.knots[-1]), 2 * offset, np.abs(offset)]
        return np.column_stack(columns)

    def given(self, loss: Loss, block: Block, eta: Array) -> Given:
        """What the law knows of these rows."""
        return Given(loss.link.mean(eta), DenseMatrix(self.curve(block, eta), True))

    def features(self, block: Block, eta: Array) -> DenseMatrix:
        """What a residual's size may depend on."""
        scaled = _scaled(block.X.dense() if len(self.low) else np.empty((len(block), 0)), self.low, self.high)
        return DenseMatrix(np.column_stack([self.curve(block, eta), scaled, np.abs(scaled)]), True)

    def blend(self, eta: Array, tables: int) -> Array:
        """Tables × rows: how much each table counts for each row. It falls off evenly from the table's middle."""
        middles, place = (2 * np.arange(tables) + 1) / tables - 1, self._place(eta)
        return np.array([np.interp(place, middles, own) for own in np.eye(tables)])

    def size(self, block: Block, eta: Array) -> Array:
        """Of each row's residual."""
        return np.exp(np.clip(self.features(block, eta).dot(self.coefficients), *self.limits))

    def ends(self, loss: Loss, block: Block, eta: Array, level: float, se: Any = 0.0) -> Array:
        """The low and high end for each row's outcome: 2 × rows. `se` is that of η."""
        below = np.minimum(eta - self.knots[0], 0.0) * self.open_below
        eta = eta - below
        # A new residual is as likely to take any of n + 1 ranks.
        tail = np.clip(((1 - level) / 2 * (self.n + 1) - 1) / max(self.n - 1, 1), 0, 0.5)
        tables = np.array([np.interp([tail, 0.5, 1 - tail], SHARES, own) for own in np.atleast_2d(self.standardised)])
        low, middle, high = tables.T @ self.blend(eta, len(tables))
        residuals = (middle + (np.array([low, high]) - middle) * self._stretch(level)) * self.size(block, eta)
        ends = self._widened(self.law.ends(residuals, self.given(loss, block, eta)), loss, eta, level, se) + below
        ends = np.clip(ends, np.where(below < 0, -np.inf, self.bounds[0]), self.bounds[1])
        ends = np.rint(ends) if self.whole else ends
        return np.maximum(ends, 0) if loss.link.multiplies else ends

    def _widened(self, ends: Array, loss: Loss, eta: Array, level: float, se: Any) -> Array:
        """Held-out residuals hold the average row's estimation error. A row far from the data has more."""
        if self.leverage is None:
            return ends
        sides, mean = np.array([[-1.0], [1.0]]), loss.link.mean
        centre = np.clip(mean(eta), *ends)
        error = mean(eta + sides * critical(level, np.inf) * np.nan_to_num(se)) - mean(eta)
        excess = np.sqrt(np.maximum(np.square(error) - self.leverage * np.square(np.diff(ends, axis=0) / 2), 0.0))
        widened = centre + sides * np.hypot(ends - centre, excess)
        if self.amount is not None:  # amounts fall by a share, so as to stay above 0
            low, high = np.maximum(ends, LEAST_MEAN)
            fall = np.log(high / low) / 2
            widened[0] = ends[0] * np.exp(fall - np.hypot(fall, np.log1p(excess[0] / np.sqrt(low * high))))
        return widened

    def _stretch(self, level: float) -> float:
        """Ranks allow for the number of rows. This allows for their dependence, and for a level beyond their reach."""
        if self.effective is None:
            return 1.0
        independent, rows = np.maximum(self.effective, min(FEWEST_ROWS, max(self.effective[1], 2.0)))
        reached = min(level, 1 - 2 / (max(self.n, 2.0) + 1))
        wanted = critical(level, independent - 1) * np.sqrt(1 + 1 / independent)
        return float(wanted / (critical(reached, rows - 1) * np.sqrt(1 + 1 / rows)))


class _Sample(NamedTuple):
    loss: Loss
    rows: Block  # in working coordinates; `cluster` holds the folds
    fitted: Array  # η. Features are learnt on it, because a held-out η gives its own row's outcome away
    held: Array
    unit: Array | None  # codes from 0
    outliers: Any = None  # which rows had an outlying outcome, since winsorised


def learn_noise(evaluation: Evaluation, features: Callable[[Block], Block], coefficients: int) -> Noise:
    """From a sample of the held-out rows. `features` gives them the columns that a residual's size may depend on."""
    loss = evaluation.learner.loss
    if loss.outcome.is_class or not loss.predicts:
        raise RiskfitError('An outcome that is a class has no interval. Use interval="mean" for its probability.')
    if loss.outcome.function is not None:
        raise RiskfitError(f'An outcome in {loss.outcome.function}() has no interval. Use interval="mean".')
    sample = _sample(evaluation, features)
    rows, whole = sample.rows, bool((sample.rows.y % 1 == 0).all())
    knots = np.unique(_quantiles(sample.fitted, rows.masses, _worth(rows), np.linspace(0, 1, KNOTS)))
    span = np.array([offsets(rows).min(), offsets(rows).max()])
    noise = Noise(knots, *_ranges(rows), 0.0, offsets=span, bounds=_bounds(rows, loss), whole=int(whole))
    noise = replace(noise, leverage=min(coefficients / evaluation.learner.rows.n, 1.0))
    sample = _with_winsorised_outcomes(sample)
    rows = sample.rows
    if rows.y.min() < 0 or not np.ptp(rows.y):
        return _calibrated(noise, sample)
    if loss.link.multiplies or _is_heap(rows, 0.0):
        return _calibrated(_with_law(noise, sample), sample)
    plain = _calibrated(noise, sample)
    best = plain
    if not (plain.ends(loss, rows, sample.fitted, CLEAR_OF_ZERO) > 0).all():
        best = min(plain, _calibrated(_with_law(noise, sample), sample), key=lambda own: _interval_score(own, sample))
    bounded = _is_heap(rows, rows.y.min()) or _negatives_expected(plain, sample) >= SHOW_A_BOUND
    return replace(best, open_below=int(not bounded))


def _ranges(rows: Block) -> tuple[Array, Array]:
    """Of the columns. One that sets few rows apart gets none: there the residuals mirror each other's size."""
    if rows.X.shape[1] > MOST_COLUMNS:
        return np.empty(0), np.empty(0)
    (low, high), values = rows.X.ranges(), rows.X.dense()
    apart = rows.counts @ (values != np.median(values, axis=0))
    return low, np.where(apart < FEWEST_APART, low, high)


def _negatives_expected(plain: Noise, sample: _Sample) -> float:
    """How many outcomes would be negative if nothing held them above 0."""
    rows, eta = sample.rows, sample.fitted
    return float(rows.counts @ np.interp(-eta / plain.size(rows, eta), plain.standardised.mean(axis=0), SHARES))


def _sample(evaluation: Evaluation, features: Callable[[Block], Block]) -> _Sample:
    learner, held = evaluation.learner, evaluation.held_out(evaluation.units)

    def columns(block: Block, eta: Array) -> tuple[list[Array], ...]:
        return [block.keys], [block.counts], [eta], [block.index if held.units is None else held.units(block)]

    share = MOST_ROWS / learner.rows.n_rows
    predictor, loss = learner.predictor, learner.loss
    keys, counts, eta, unit = map(np.concatenate, held.sampled(share).sum(columns))
    raw = predictor.data.sample(share).gather()
    raw = replace(raw.rows(np.searchsorted(raw.keys, keys)), count=counts, cluster=None)
    block, fitted = features(raw), predictor.eta(raw)
    eta = np.where(np.isfinite(loss.link.mean(eta)), eta, fitted)
    if held.units is None:
        return _Sample(loss, block, fitted, eta, None)
    unit = np.unique(unit, return_inverse=True)[1]
    # Clusters are dealt by their mean prediction, so that their names do not matter.
    rank = np.argsort(np.argsort(np.bincount(unit, block.masses * eta) / np.bincount(unit, block.masses)))
    return _Sample(loss, replace(block, cluster=rank[unit, None] % MOST_FOLDS), fitted, eta, unit)


def _worth(rows: Block) -> float:
    """How many rows of equal weight these are worth, by Kish's formula."""
    return float(rows.masses.sum() ** 2 / (np.square(rows.masses) @ (1 / rows.counts)))


def _quantiles(values: Array, mass: Array, worth: float, shares: Any) -> Array:
    """Of weighted values, as if they were `worth` values of equal weight."""
    return quantiles(values, mass * (max(round(worth, 6), 1.0) / mass.sum()), shares)


def _is_heap(rows: Block, value: float) -> bool:
    there = rows.y == value
    return bool(rows.counts @ there >= HEAP_ROWS and rows.total(there) >= HEAP * rows.masses.sum())


def _bounds(rows: Block, loss: Loss) -> Array:
    """0 if no outcome is negative; and the ends of a scale, or a top code, unless an offset could move them."""
    least, most = rows.y.min(), rows.y.max()
    low = 0.0 if least >= 0 else -np.inf
    if rows.offset is not None or least == most:
        return np.array([low, np.inf])
    capped = loss.link.has_units and _is_heap(rows, most)
    return np.array([least if _is_heap(rows, least) else low, most if capped else np.inf])


def _with_winsorised_outcomes(sample: _Sample) -> _Sample:
    rows = sample.rows
    outliers = outlying(rows.y - _quantiles(rows.y, rows.masses, _worth(rows), [0.5]), rows.counts)
    return sample._replace(rows=replace(rows, y=winsorised(rows.y, outliers)), outliers=outliers)


def _with_law(noise: Noise, sample: _Sample) -> Noise:
    """For an outcome that is never negative."""
    loss, rows = sample.loss, sample.rows
    positive = rows.y > 0
    small = noise.whole and quantiles(rows.y[positive], rows.counts[positive], [0.5])[0] <= SMALL_COUNT
    fitted, held = (noise.given(loss, rows, eta) for eta in (sample.fitted, sample.held))
    law = (Counts if small else Amounts).learn(rows, fitted, held, logged=loss.link.multiplies)
    return replace(noise, **vars(law))


def _calibrated(noise: Noise, sample: _Sample) -> Noise:
    """With the model of the residuals' size, and the tables of their quantiles."""
    rows, worth = sample.rows, _worth(sample.rows)
    residuals = winsorised(noise.law.residuals(rows.y, noise.given(sample.loss, rows, sample.held)), sample.outliers)
    nodes = NODE_WEIGHTS if residuals.shape[1] > 1 else np.ones(1)
    sizes = np.abs(residuals) @ nodes
    median, large = _quantiles(sizes, rows.masses, worth, [0.5, 0.95])
    sizes = np.clip(sizes, LEAST_OF_MEDIAN * median + LEAST_OF_LARGE * large + 1e-150, LARGEST_SIZE * large + 1e-150)
    block = replace(rows, X=noise.features(rows, sample.fitted), y=sizes, offset=None)
    coefficients, left_out = fit_ridged(Gamma(), block, np.log(np.average(sizes, weights=rows.masses)))
    fitted = block.X.dot(coefficients)
    limits = np.array([fitted.min(), fitted.max()])
    standardised = residuals / np.exp(np.clip(left_out, *limits))[:, None]
    standardised = winsorised(standardised, sample.outliers | outlying(standardised @ nodes, rows.counts))
    independent = _independent_rows(standardised @ nodes, sample)
    count = int(np.clip(independent // ROWS_TO_A_TABLE, 1, min(MOST_TABLES, len(noise.knots))))
    values, mass = standardised.ravel(), np.outer(rows.masses, nodes).ravel()
    blends = np.repeat(noise.blend(sample.fitted, count), len(nodes), axis=1)
    if not _shapes_differ(values, mass, blends, independent):
        blends = np.ones((1, len(values)))
    n = worth / len(blends)
    tables = [_quantiles(values, mass * own, n, SHARES) for own in blends]
    effective = np.array([independent, worth])
    return replace(
        noise, n=n, coefficients=coefficients, limits=limits, standardised=np.array(tables), effective=effective
    )


def _shapes_differ(values: Array, mass: Array, blends: Array, independent: float) -> bool:
    """Whether the residuals' law changes with the prediction, by Pearson's test on the tails and the quartiles."""
    cuts = _quantiles(values, mass, independent, [0.025, 0.25, 0.5, 0.75, 0.975])
    counts = np.zeros((len(blends), len(cuts) + 1))
    np.add.at(
        counts, (blends.argmax(axis=0), np.searchsorted(cuts, values + ROUNDING)), mass * independent / mass.sum()
    )
    if len(blends) == 1 or counts.sum(axis=1).min() < ROWS_TO_A_TABLE / 4:  # tied predictions can starve a table
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / independent
    statistic = np.sum(np.square(counts - expected) / np.maximum(expected, ROUNDING))
    return bool(chdtrc((len(blends) - 1) * len(cuts), statistic) < SAME_SHAPE)


def _independent_rows(residuals: Array, sample: _Sample) -> float:
    """How many independent rows would show the residuals' scale as surely as these do.

    Clusters may differ in their residuals' mean or in their size. The squares of normal residuals whose correlation
    is ρ have correlation ρ².
    """
    rows, unit, worth = sample.rows, sample.unit, _worth(sample.rows)
    if unit is None:
        return worth
    masses = np.bincount(unit, rows.masses)
    pairs = masses @ masses - np.square(rows.masses) @ (1 / rows.counts)

    def correlation(values: Array) -> float:
        values = values - np.average(values, weights=rows.masses)
        variance = np.average(np.square(values), weights=rows.masses)
        if not variance * pairs > 0:
            return 0.0
        within = np.square(np.bincount(unit, rows.masses * values)).sum()
        return float(np.clip((within - np.square(rows.masses * values) @ (1 / rows.counts)) / (pairs * variance), 0, 1))

    shared = max(correlation(residuals) ** 2, correlation(np.abs(residuals)))
    independent = float(1 / (shared * (masses @ masses) / masses.sum() ** 2 + (1 - shared) / worth))
    if rows.time is None:
        return independent
    # In a series the residuals' centre is as unsure as their scale, so this is what they are worth for a mean.
    persistence = _persistence(residuals, rows.masses, rows.time)
    return min(independent, worth * (1 - persistence) / (1 + persistence))


def _persistence(residuals: Array, mass: Array, time: Array) -> float:
    """The correlation of rows at neighbouring times, which can outlast a block. It has Kendall's correction."""
    codes = np.unique(time, return_inverse=True)[1]
    residuals = residuals - np.average(residuals, weights=mass)
    totals, masses = np.bincount(codes, mass * residuals), np.bincount(codes, mass)
    scale = (masses[1:] @ masses[:-1]) * np.average(np.square(residuals), weights=mass)
    found = totals[1:] @ totals[:-1] / scale if scale > 0 else 0.0
    return float(np.clip(found + (1 + 3 * found) / len(totals), 0, 1 - 1 / len(totals)))


def _interval_score(noise: Noise, sample: _Sample) -> float:
    """Winkler's score, summed over three levels: width, and a charge for each miss."""
    rows, total = sample.rows, 0.0
    for level in (0.5, 0.8, 0.95):
        low, high = noise.ends(sample.loss, rows, sample.fitted, level)
        total += rows.total((high - low) * (1 - level) / 2 + np.maximum(low - rows.y, 0) + np.maximum(rows.y - high, 0))
    return total
