"""A richer model on the same inputs.

What it gains over the best in the class is a lower bound on approximation error.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from riskfit import penalties
from riskfit.data.blocks import uniform
from riskfit.data.table import Source, Table
from riskfit.errors import RiskfitError
from riskfit.evaluation.comparing import check_comparable, difference, held_alike
from riskfit.evaluation.evaluation import Evaluation
from riskfit.evaluation.held_out import HeldOut
from riskfit.evaluation.learning_curve import EstimationError
from riskfit.intervals import MeanEstimate
from riskfit.learners.estimation_error import estimation_error
from riskfit.learners.fitted import Attached, Fitted
from riskfit.learners.outside import OutsideModel
from riskfit.learners.specification import Specification
from riskfit.learners.training import train
from riskfit.linalg import Array
from riskfit.penalties import Penalty
from riskfit.terms.arrays import array_source
from riskfit.terms.binding import Request
from riskfit.terms.kinds.splines import natural_spline

# Each cap trades the reference's flexibility or precision against time and memory. Its gain stays a lower bound.
MOST_ROWS = 10_000
MOST_CELLS = 20_000_000
MOST_INPUTS = 1000
MOST_LEVELS = 50  # of a factor, commonest first
MOST_CURVES = 400  # linear terms, squares and spline bases
MOST_INTERACTING_INPUTS = 40
MOST_INTERACTING_LEVELS = 8
MOST_PRODUCTS = 600  # pairs of inputs
MOST_EXTRA = 300  # added columns, once they have more than `FEW_CELLS`
FEW_CELLS = 2e6
FOLDS = 5

ROWS_PER_COLUMN = 4  # with fewer, the class without its penalty is too noisy to be the baseline
WINSORISED = (0.005, 0.995)  # quantiles that an input is clipped to, so that no outlier dominates a product
SPLINE_DFS = (4, 9)  # a coarse basis and a fine one
FEW_VALUES = 20  # an input needs more distinct values than this to support the splines' knots
DEFAULT = "a tuned, penalised model with splines and interactions of the same inputs"


class RicherModel:
    """A `Reference`: the default, another formula or fit on the same rows, or a scikit-learn estimator."""

    def __init__(self, fitted: Fitted, given: Attached | str | Any | None) -> None:
        self._fitted, self._given = fitted, given

    @property
    def name(self) -> str:
        given = self._given
        if isinstance(given, Attached):
            return given.sandwich.bound.design.description
        if given is None:
            return DEFAULT
        return given if isinstance(given, str) else type(given).__name__

    def _own(self) -> Attached:
        return self._fitted.rows("Approximation error")

    @cached_property
    def _contest(self) -> Contest:
        return Contest(self._own())

    def gap(self) -> MeanEstimate | None:
        given = self._given
        if given is None:
            return self._contest.against_default()
        if not isinstance(given, Attached | str):
            return self._contest.against_estimator(given)
        own = self._own()
        pair = [own.evaluation, (given if isinstance(given, Attached) else _fit_beside(own, given)).evaluation]
        learners = [one.learner for one in pair]
        check_comparable(dict(zip(("the fit", "the reference"), learners, strict=True)))
        gap = difference(learners, held_alike(pair), own.regression.loss)
        if np.isnan(self.shrinkage()):
            raise RiskfitError(
                "With so many columns, the penalty's cost cannot be told from approximation error. "
                "Use the default reference."
            )
        return gap._replace(value=gap.value - self._fitted.summary("estimation").mean - self.shrinkage())

    def shrinkage(self) -> float:
        return self._shrinkage

    @cached_property
    def _shrinkage(self) -> float:
        return self._contest.shrinkage() if self._own().regression.solution.is_penalised else 0.0


def _attached(specification: Specification, source: Source) -> Attached:
    trained = train(specification, source)
    return Attached(Evaluation(trained.learner, specification.seed), trained.regression)


def _estimation_error(fit: Attached) -> EstimationError:
    return estimation_error(fit.sandwich, fit.evaluation)


def _fit_beside(fit: Attached, formula: str) -> Attached:
    """Another formula on the same rows."""
    bound, loss = fit.sandwich.bound, fit.regression.solution.problem.model.loss
    request = replace(bound.request, shared=bound.rows.gappy)
    specification = Specification(formula, loss, None, request, True, fit.sandwich.lag, fit.evaluation.seed)
    return _attached(specification, bound.rows.source)


class Contest:
    """The model's class without its penalty, on a sample of the rows, and rivals to it on the same folds."""

    def __init__(self, fit: Attached) -> None:
        solution, bound = fit.regression.solution, fit.sandwich.bound
        if not solution.model.loss.predicts:
            raise RiskfitError("A fit from rf.minimize makes no predictions, so no richer model can be set against it.")
        self.fit, self.solution = fit, solution
        self.share = min(MOST_ROWS, MOST_CELLS / len(bound.design.names)) / bound.census.n_rows
        self.block = block = solution.problem.raw.sample(self.share).gather()
        self.intercept, self.offset = bound.design.intercept, block.offset
        self.own = block.X.dense()[:, self.intercept :]
        if not solution.model.linear:  # near its solution, a curve is its tangent plane
            local = solution.local(block)
            self.own, self.offset = local.jacobian.dense(), local.eta
        penalty = solution.problem.penalty
        self.is_wide = (penalty is not None or bool(solution.problem.smooths)) and self.own.shape[1] > len(
            block
        ) / ROWS_PER_COLUMN
        try:
            self.base = self._fit(self.own, self._retuned if self.is_wide else None, self.intercept)
            self.base_held = self._folded(self.base.evaluation)
        except RiskfitError:  # without a penalty, some fold has no finite fit
            self.is_wide = True
            self.base = self._fit(self.own, self._retuned, self.intercept)
            self.base_held = self._folded(self.base.evaluation)

    @property
    def _retuned(self) -> Penalty:
        penalty = self.solution.problem.penalty
        return penalties.lasso() if penalty is not None and penalty.l1_ratio else penalties.ridge()

    def _fit(self, X: Array, penalty: Penalty | None, intercept: bool) -> Attached:
        block = self.block
        cluster = None if block.cluster is None else block.cluster[:, 0]
        request = Request(
            weights=block.weight, counts=block.count, offset=self.offset, cluster=cluster, time=block.time
        )
        loss, lag = self.solution.problem.model.loss, self.fit.sandwich.lag
        specification = Specification(None, loss, penalty, request, intercept, lag, self.fit.evaluation.seed)
        return _attached(specification, array_source(X, block.y))

    @cached_property
    def inputs(self) -> tuple[list[Array], list[Array]]:
        """The numeric inputs, and for each factor the dummies of its commonest levels."""
        bound, design = self.fit.sandwich.bound, self.fit.sandwich.bound.design
        names = design.predictors[:MOST_INPUTS]

        def values(table: Table) -> tuple[list[Array], ...] | None:
            rows = table.rows(np.flatnonzero(uniform(table.positions, 0) < self.share))
            if not len(rows):
                return None
            found = []
            for name in names:
                if name in design.labelled:
                    codes, levels = design.labels(rows, name).coded()
                    found.append(np.array([*map(str, levels)], object)[codes])
                else:
                    found.append(design.numbers(rows, name))
            return tuple([own] for own in (rows.positions, *found))

        positions, *columns = map(np.concatenate, bound.rows.sum(values))
        columns = [column[np.searchsorted(positions, self.block.index)] for column in columns]
        factors = []
        for column in (column for column in columns if column.dtype == object):
            levels, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            factors.append(
                1.0 * (codes[:, None] == np.argsort(-counts, kind="stable")[: min(MOST_LEVELS, len(levels))])
            )
        return [column for column in columns if column.dtype != object and np.ptp(column) > 0], factors

    def _expansion(self) -> Array:
        numbers, factors = self.inputs
        counts = self.block.counts
        curves, parts = [], []
        for x in numbers:
            x = (x - x.mean()) / x.std()
            parts.append(np.clip(x, *np.quantile(x, WINSORISED))[:, None])
            distinct = len(np.unique(x))
            curves.append(x[:, None])
            if distinct > 2:
                curves.append(np.square(x)[:, None])
            if distinct > FEW_VALUES:
                curves += [natural_spline(x, counts, df) for df in SPLINE_DFS]
        for dummies in factors:
            commonest = dummies[:, :MOST_INTERACTING_LEVELS]
            parts.append(commonest - commonest.mean(axis=0))
        products = [
            (one[:, :, None] * other[:, None]).reshape(len(one), -1)
            for one, other in combinations(parts[:MOST_INTERACTING_INPUTS], 2)
        ]
        columns = np.hstack([np.empty((len(counts), 0)), *curves[:MOST_CURVES], *factors, *products[:MOST_PRODUCTS]])
        return columns[:, np.ptp(columns, axis=0) > 0]

    def against_default(self) -> MeanEstimate | None:
        extra = self._expansion()
        if not extra.shape[1]:
            return None
        if extra.shape[1] > MOST_EXTRA and len(extra) * extra.shape[1] > FEW_CELLS:
            # Chosen without looking at the outcome.
            extra = extra[:, np.sort(np.random.default_rng(0).choice(extra.shape[1], MOST_EXTRA, replace=False))]
        make = penalties.lasso if self.base.regression.loss.smooth else penalties.ridge
        free = () if self.is_wide else range(self.own.shape[1])
        rival = self._fit(np.hstack([self.own, extra]), make(free=free), True)
        return self._gap(self._folded(rival.evaluation))

    def against_estimator(self, estimator: Any) -> MeanEstimate:
        base = self.base
        numbers, factors = self.inputs
        offsets = [] if self.block.offset is None else [self.block.offset]
        X = np.column_stack([*numbers, *factors, *offsets] or [np.zeros(len(self.block))])
        classes = base.sandwich.bound.design.classes or ()
        rival = OutsideModel(estimator, X, base.regression.loss, base.regression.rows, len(classes))
        return self._gap(self._folded(Evaluation(rival, base.evaluation.seed)))

    def _folded(self, evaluation: Evaluation) -> HeldOut:
        return evaluation.folded(self.base.evaluation.units, FOLDS)

    def _gap(self, rival: HeldOut) -> MeanEstimate:
        loss, error = self.base.regression.loss, _estimation_error(self.base)
        gap = difference(None, [self.base_held, rival], loss)
        own = error.mean * float(error.share_at(error.n * (1 - 1 / FOLDS)))
        return gap._replace(value=gap.value - own, se=np.sqrt(gap.se**2 + 2 * own**2 / error.shape))

    def shrinkage(self) -> float:
        """How much lower the best risk would be without the penalty; NaN if there are too few rows to tell."""
        if self.is_wide:
            return np.nan
        regression = self.fit.regression
        own = regression.leave_out(self.fit.evaluation.units).sampled(self.share).moments(regression.loss.value).mean
        free = self.base.evaluation.risk.value - _estimation_error(self.base).mean
        return max(0.0, own - _estimation_error(self.fit).mean - free)
