"""Degrees of freedom for a sandwich, which is noisy along any contrast that few rows or clusters decide.

With m a row's share of a contrast's variance under the working model, the contrast has 1 / Σ m² degrees of freedom.
For q contrasts at once the shares sum to q, and the degrees of freedom are q(q + 1) / (2 Σ m²).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from riskfit.data.blocks import Block
from riskfit.data.summing import sum_in_order
from riskfit.linalg import Array, Root, product, scaled_root
from riskfit.model.solution import Solution
from riskfit.solvers.local import Local, times

# Rows of less leverage than this cannot bring any contrast below 500 degrees of freedom, where t is 1.965.
LIGHT = 0.002
FEW_PRODUCTS = 1e7  # rows × coefficients², below which passing over the light rows saves nothing
MOST_MOMENTS = 12  # coefficients whose fourth moments are kept: there are about p⁴ / 4 of them


@dataclass(frozen=True, eq=False)
class Concentration:
    """Bounds Σ m² for any contrast c of θ, without the rows, by c' crowded c / c' variance c − diffuse.

    A row's share is at most its leverage. `diffuse` is the part of every leverage that other terms account for.
    """

    variance: Array
    crowded: Array  # the same, with each row's or cluster's part multiplied by its leverage
    diffuse: float
    lost: float  # degrees of freedom that centring takes: one for clusters
    most: float

    @cached_property
    def roots(self) -> tuple[Root, Root]:
        """Of `crowded` and `variance`."""
        return scaled_root(self.crowded), scaled_root(self.variance)

    def df(self, ratio: Any, count: int = 1) -> Any:
        """From the ratio of the two forms, or its trace for `count` contrasts at once."""
        squares = np.maximum(ratio - count * self.diffuse, count**2 / (self.most + self.lost))
        return np.clip(count * (count + 1) / (2 * squares) - self.lost, 1.0, self.most)

    def df_of(self, contrasts: Array) -> float:
        """For the rows of `contrasts` at once."""
        variance, crowded = (contrasts @ matrix @ contrasts.T for matrix in (self.variance, self.crowded))
        return float(self.df(np.linalg.lstsq(variance, crowded, rcond=None)[0].trace(), len(contrasts)))


@dataclass(frozen=True, eq=False)
class SandwichMoments:
    """The mean and covariance of a sandwich's entries under the working model, for the contrasts `basis.T @ c`."""

    basis: Array
    mean: Array
    covariance: Array  # of the entries on and above the diagonal

    @staticmethod
    def of(basis: Array, mean: Array, products: Array) -> SandwichMoments:
        """`products` is Σ Γ[a, c] Γ[b, d] at [a, c, b, d], where Γ is the covariance of two units' scores."""
        covariance = products.transpose(0, 2, 1, 3) + products.transpose(0, 2, 3, 1)
        rows, columns = np.triu_indices(len(mean))
        return SandwichMoments(basis, mean, covariance[rows, columns][:, rows, columns])

    def df_of(self, contrasts: Array) -> float:
        """Of the Wishart law with the same total variance, for the rows of `contrasts` at once."""
        own, size = contrasts @ self.basis, len(self.mean)
        projection = own.T @ np.linalg.pinv(own @ self.mean @ own.T, hermitian=True) @ own
        entries = np.zeros((size, size), int)
        entries[np.triu_indices(size)] = np.arange(len(self.covariance))
        entries = np.maximum(entries, entries.T)
        total = np.einsum("ac,bd,abcd->", projection, projection, self.covariance[entries][:, :, entries])
        return float(len(own) * (len(own) + 1) / total)


@dataclass(frozen=True, eq=False)
class ContrastDf:
    """Exact degrees of freedom: of each term's test, and in a small model, of any contrasts."""

    moments: SandwichMoments | None
    terms: Mapping[str, float]


def diffuse_leverage(solution: Solution, df: float) -> float:
    """The mean leverage beyond the widest term's. Columns of 0 and 1 count as one term, since they may be a factor."""
    design, widest = solution.problem.bound.design, 1
    if solution.averager is not None:
        ranges, groups, kept = design.ranges(), design.groups, np.zeros(len(design.names), bool)
        kept[solution.coordinates.kept] = True
        widths = [int(kept[group.start : group.stop].sum()) for group in groups]
        indicators = int(np.count_nonzero((ranges.low == 0) & (ranges.high == 1) & kept))
        dummies = sum(width for width, group in zip(widths, groups, strict=True) if group.has_factor)
        widest = design.intercept + max(indicators - dummies, *widths)
    return max(df / outputs_of(solution) - widest, 0.0) / solution.n


def outputs_of(solution: Solution) -> int:
    """How many coefficients each column of the design has."""
    return solution.objective.outputs if solution.averager else 1


def squared_weights(solution: Solution) -> Array:
    """The curvature with the sampling weights squared: the scores' covariance under the working model."""
    if "weights" not in solution.problem.bound.rows.roles:
        return solution.sums.curvature
    return solution.data.sum(lambda block: solution.local(weighted_twice(block)).total_curvature())


def weighted_twice(block: Block) -> Block:
    """With the sampling weights squared."""
    return block if block.weight is None else replace(block, weight=np.square(block.weight))


def unit_contrasts(solution: Solution, directions: Array) -> Array:
    """For each coefficient a column: its gradient along these directions of θ, scaled so that powers are safe."""
    contrasts = solution.coordinates.coefficients(directions).T
    return contrasts / np.maximum(np.abs(contrasts).max(axis=0, initial=0.0), 1e-300)


class RowShares:
    """Sums over the rows that are heavy enough to lower some contrast's degrees of freedom."""

    def __init__(self, solution: Solution, df: float, residual_df: float, highest_leverage: float) -> None:
        self.solution, self.df, self.residual_df = solution, df, residual_df
        self.weighted = "weights" in solution.problem.bound.rows.roles
        self.light = LIGHT if solution.n * len(solution.theta) ** 2 > FEW_PRODUCTS else 0.0
        self.all_light = highest_leverage < self.light and not self.weighted

    @cached_property
    def _middle(self) -> Array:
        return squared_weights(self.solution)

    @cached_property
    def _variance(self) -> Array:
        solution, bread = self.solution, self.solution.gauss_newton.inverse
        if self.weighted or solution.objective.l2 is not None:
            return product(product(bread, self._middle), bread)
        return bread

    def _sum(self, function: Callable[[Local, Array], Any], width: int) -> Any:
        """Add up a function of some heavy rows and their leverages, in pieces that hold `width` numbers a row."""
        solution, inverse = self.solution, self.solution.gauss_newton
        if self.weighted:
            inverse = solution.objective.factorise(self._middle) or inverse

        def on_block(block: Block) -> Any:
            local = solution.local(weighted_twice(block))
            leverage = np.abs(local.leverage(inverse.quadratic_form(local))) / outputs_of(solution)
            heavy = np.flatnonzero(leverage >= self.light)
            if len(heavy) == len(block) and len(block.pieces(width)) == 1:
                return function(local, leverage)
            parts = local.block.rows(heavy).pieces(width) if len(heavy) else []
            places = np.split(heavy, np.cumsum([len(part) for part in parts]))
            return sum_in_order(lambda at: function(solution.local(parts[at]), leverage[places[at]]), range(len(parts)))

        return solution.data.sum(on_block)

    @staticmethod
    def _factors(local: Local, directions: Array) -> Array:
        """Rows × outputs × directions, whose squares are the rows' parts of each direction's variance."""
        weight = local.block.weight
        return times(None if weight is None else np.sqrt(weight), local.factors(local.projected(directions)))

    def coefficients(self) -> tuple[Array, Concentration | None]:
        """Each coefficient's degrees of freedom, and the bound for other contrasts."""
        solution = self.solution
        if self.all_light or solution.problem.penalty is not None:  # then intervals come from the fit without it
            return np.array(self.residual_df), None
        bread = solution.gauss_newton.inverse
        directions = np.ascontiguousarray(unit_contrasts(solution, bread))

        def squared_shares(piece: Block) -> Array:
            factors = self._factors(solution.local(piece), directions)
            shares = np.einsum("nkc,nkc->nc", factors, factors)
            return piece.counts @ np.square(shares, out=shares)

        def sums(local: Local, leverage: Array) -> tuple[Array, Array]:
            pieces = local.block.pieces(directions.shape[1] * solution.objective.outputs)
            squares = sum_in_order(squared_shares, pieces)
            by_leverage = replace(local, curvature=times(leverage, local.curvature))
            return squares, by_leverage.total_curvature()

        found = self._sum(sums, 1)
        if found is None:
            return np.array(self.residual_df), None
        variances = (directions * product(self._middle, directions)).sum(axis=0)
        crowded = product(product(bread, found[1]), bread)
        bound = Concentration(self._variance, crowded, diffuse_leverage(solution, self.df), 0.0, self.residual_df)
        return np.fmin(variances**2 / found[0], self.residual_df), bound

    def contrasts(self, terms: Mapping[str, Array]) -> ContrastDf:
        """`terms` has each term's contrasts, one to a row."""
        solution, root = self.solution, self.solution.gauss_newton.root
        size, tests = root.shape[1], dict(zip(terms, self._tests(list(terms.values())), strict=True))
        # With fewer numbers in the rows than in the moments, a saved model could give the rows away.
        if size <= MOST_MOMENTS and solution.n * size > comb(size + 3, 4):

            def products(local: Local, leverage: Array) -> Array:
                factors = self._factors(local, root)
                grams = (factors.mT @ factors).reshape(len(factors), -1)
                return (grams.T * local.block.counts) @ grams

            found = self._sum(products, size**2).reshape([size] * 4)
            return ContrastDf(SandwichMoments.of(root, root.T @ self._middle @ root, found), tests)
        return ContrastDf(None, tests)

    def _tests(self, terms: Sequence[Array]) -> list[float]:
        """The degrees of freedom of each term's test.

        A level of few rows has a t of heavy tails, which decides a joint test. So m² counts as m² / (1 − m),
        which gives a level of k rows its k − 1 degrees of freedom.
        """
        bread, directions = self.solution.gauss_newton.inverse, []
        for contrasts in terms:
            values, vectors = np.linalg.eigh(contrasts @ self._variance @ contrasts.T)
            directions.append(bread @ contrasts.T @ vectors / np.sqrt(values))

        def variances(local: Local, leverage: Array) -> Array:
            totals = []
            for own in directions:
                factors = self._factors(local, own)
                grams = factors @ factors.mT
                shares = np.einsum("nkk->n", grams)
                left = np.maximum(1 - shares / grams.shape[1], 0.5)  # as in a level of two rows
                totals.append((np.square(grams).sum(axis=(1, 2)) + shares**2) / left)
            return np.array(totals) @ local.block.counts

        if not terms:
            return []
        counts = np.array([len(contrasts) for contrasts in terms])
        return (counts * (counts + 1) / self._sum(variances, counts.max() * outputs_of(self.solution))).tolist()
