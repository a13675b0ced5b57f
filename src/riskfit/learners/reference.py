"""A richer model on the same inputs.

What it gains over the best in the class is a lower bound on approximation error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from riskfit import penalties
from riskfit.data.blocks import Block, uniform
from riskfit.data.table import Table
from riskfit.errors import RiskfitError
from riskfit.evaluation.comparing import difference
from riskfit.evaluation.held_out import HeldOut, Piece
from riskfit.evaluation.learning_curve import estimation_error
from riskfit.evaluation.resampling import fold_views
from riskfit.intervals import MeanEstimate
from riskfit.learners.regression import Analysis
from riskfit.learners.specification import Candidate, Recipe, run
from riskfit.linalg import Array
from riskfit.losses.kinked import Kinked
from riskfit.penalties import Penalty
from riskfit.terms.arrays import array_source
from riskfit.terms.bases import spline
from riskfit.terms.binding import Request

MOST_ROWS = 10_000
MOST_CELLS = 20_000_000
MOST_EXTRA = 300
FOLDS = 5
DEFAULT = "a tuned, penalised model with splines and interactions of the same inputs"


class Contest:
    """The model's class without its penalty, on a sample of the rows, and rivals to it on the same folds."""

    def __init__(self, analysis: Analysis) -> None:
        solution, bound = analysis.solution, analysis.bound
        if not solution.model.loss.predicts:
            raise RiskfitError("A fit from rf.minimize makes no predictions, so no richer model can be set against it.")
        self.analysis = analysis
        self.share = min(MOST_ROWS, MOST_CELLS / len(bound.design.names)) / bound.census.n_rows
        self.block = block = solution.problem.raw.sample(self.share).gather()
        self.intercept, self.offset = bound.design.intercept, block.offset
        self.own = block.X.dense()[:, self.intercept :]
        if not solution.model.linear:  # near its solution, a curve is its tangent plane
            local = solution.local(block)
            self.own, self.offset = local.jacobian.dense(), local.eta
        penalty = solution.problem.penalty
        self.is_wide = (penalty is not None or bool(solution.problem.roughness)) and self.own.shape[1] > len(block) / 4
        try:
            self.base = self._fit(self.own, self._retuned if self.is_wide else None, self.intercept)
            self.base_held = self.base.folded(self.base.units, FOLDS)
        except RiskfitError:  # without a penalty, some fold has no finite fit
            self.is_wide, self.base = True, self._fit(self.own, self._retuned, self.intercept)
            self.base_held = self.base.folded(self.base.units, FOLDS)

    @property
    def _retuned(self) -> Penalty:
        penalty = self.analysis.solution.problem.penalty
        return penalties.lasso() if penalty is not None and penalty.l1_ratio else penalties.ridge()

    def _fit(self, X: Array, penalty: Penalty | None, intercept: bool) -> Analysis:
        block, analysis = self.block, self.analysis
        cluster = None if block.cluster is None else block.cluster[:, 0]
        request = Request(
            weights=block.weight, counts=block.count, offset=self.offset, cluster=cluster, time=block.time
        )
        recipe = Recipe(
            [Candidate(None, penalty)],
            analysis.solution.problem.model.loss,
            request,
            intercept,
            analysis.lag,
            analysis.seed,
        )
        return run(recipe, array_source(X, block.y)).analysis

    @cached_property
    def inputs(self) -> tuple[list[Array], list[Array]]:
        """The numeric inputs, and for each factor the dummies of its commonest levels."""
        bound, design = self.analysis.bound, self.analysis.bound.design
        names = design.predictors[:1000]

        def values(table: Table) -> tuple[list[Array], ...]:
            rows = table.rows(np.flatnonzero(uniform(table.positions, 0) < self.share))
            if not len(rows):
                return None  # type: ignore[return-value]
            coded = {name: design.labels(rows, name).coded() for name in names if name in design.labelled}
            found = [
                np.array([*map(str, coded[name][1])], object)[coded[name][0]]
                if name in coded
                else design.numbers(rows, name)
                for name in names
            ]
            return tuple([own] for own in (rows.positions, *found))

        positions, *columns = map(np.concatenate, bound.rows.sum(values))
        columns = [column[np.searchsorted(positions, self.block.index)] for column in columns]
        factors = []
        for column in (column for column in columns if column.dtype == object):
            levels, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            factors.append(1.0 * (codes[:, None] == np.argsort(-counts, kind="stable")[: min(50, len(levels))]))
        return [column for column in columns if column.dtype != object and np.ptp(column) > 0], factors

    def _expansion(self) -> Array:
        numbers, factors = self.inputs
        counts, curves, parts = self.block.counts, [], []
        for x in numbers:
            x = (x - x.mean()) / x.std()
            parts.append(np.clip(x, *np.quantile(x, [0.005, 0.995]))[:, None])
            curves += [x[:, None], np.square(x)[:, None]] if len(np.unique(x)) > 2 else [x[:, None]]
            for df in (4, 9) if len(np.unique(x)) > 20 else ():
                curves.append(spline(df)([lambda function, x=x: function(x, counts)], "a spline").columns(x))
        parts += [dummies[:, :8] - dummies[:, :8].mean(axis=0) for dummies in factors]
        products = [
            (one[:, :, None] * other[:, None]).reshape(len(one), -1) for one, other in combinations(parts[:40], 2)
        ]
        columns = np.hstack([np.empty((len(counts), 0)), *curves[:400], *factors, *products[:600]])
        return columns[:, np.ptp(columns, axis=0) > 0]

    def against_default(self) -> MeanEstimate | None:
        extra = self._expansion()
        if not extra.shape[1]:
            return None
        if extra.shape[1] > MOST_EXTRA and len(extra) * extra.shape[1] > 2e6:  # chosen without looking at the outcome
            extra = extra[:, np.sort(np.random.default_rng(0).choice(extra.shape[1], MOST_EXTRA, replace=False))]
        make = penalties.ridge if isinstance(self.base.solution.model.loss, Kinked) else penalties.lasso
        free = () if self.is_wide else range(self.own.shape[1])
        rival = self._fit(np.hstack([self.own, extra]), make(free=free), True)
        return self._gap(rival.folded(self.base.units, FOLDS))

    def against_estimator(self, estimator: Any) -> MeanEstimate:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        loss, base = self.base.solution.model.loss, self.base
        numbers, factors = self.inputs
        X = np.column_stack(
            [*numbers, *factors, *([] if self.block.offset is None else [self.block.offset])]
            or [np.zeros(len(self.block))]
        )
        wants_shares = loss.outcome != "number" and loss.limits is not None
        if wants_shares != hasattr(estimator, "predict_proba") and not isinstance(loss, Kinked):
            raise RiskfitError(
                f"Under {loss.name} loss the reference must be a "
                f"{'classifier with predict_proba' if wants_shares else 'regressor'}."
            )
        pieces = []
        for fit_view, score_view in fold_views(base.units, FOLDS, base.seed, base.bound.census.n_given):
            rows = base.bound.data.map(fit_view).gather()
            weighted = (
                {"sample_weight": rows.mass}
                if rows.mass is not None and has_fit_parameter(estimator, "sample_weight")
                else {}
            )
            fitted = clone(estimator).fit(X[rows.index], rows.y, **weighted)
            if wants_shares:
                shares = np.full((len(X), len(base.bound.design.classes or ())), 0.5 / len(rows))
                shares[:, fitted.classes_.astype(int)] += fitted.predict_proba(X)
                prediction = loss.from_evidence(shares)
            else:
                prediction = np.ravel(fitted.predict(X)) * 1.0
                prediction = 2 * prediction - 1 if loss.outcome == "binary" else prediction
                prediction = np.maximum(prediction, 1e-3 * rows.y.mean()) if loss.link.name == "log" else prediction
            pieces.append(Piece(base.bound.data.map(score_view), _lookup(loss.link.of(prediction))))
        return self._gap(HeldOut(pieces, self.base_held.units))

    def _gap(self, rival: HeldOut) -> MeanEstimate:
        loss, error = self.base.solution.model.loss, estimation_error(self.base)
        gap = difference([self.base] * 2, [self.base_held, rival], loss, dependent=False)
        own = error.mean * float(error.share_at(error.n * (1 - 1 / FOLDS)))
        return gap._replace(value=gap.value - own, se=np.sqrt(gap.se**2 + 2 * own**2 / error.shape))

    def shrinkage(self) -> float:
        """How much lower the best risk would be without the penalty; NaN if there are too few rows to tell."""
        analysis, problem = self.analysis, self.analysis.solution.problem
        if problem.objective.l1 is None and problem.objective.l2 is None:
            return 0.0
        if self.is_wide:
            return np.nan
        held, loss = analysis.one_step(analysis.units), analysis.solution.model.loss
        own = (
            replace(held, pieces=[piece._replace(data=piece.data.sample(self.share)) for piece in held.pieces])
            .moments(loss.value)
            .mean
        )
        free = self.base.risk(self.base.units).value - estimation_error(self.base).mean
        return max(0.0, own - estimation_error(analysis).mean - free)


def _lookup(etas: Array) -> Callable[[Block], Array]:
    return lambda block: etas[block.index]
