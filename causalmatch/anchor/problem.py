"""One data set, fitted at any γ and penalty, on all of its rows or on some."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from causalmatch.anchor.elastic_net import ElasticNet, Penalty, Solution, predict
from causalmatch.anchor.least_squares import Decomposition
from causalmatch.anchor.projection import Anchors, Projection
from causalmatch.contracts import FloatArray, IntArray, Matrix
from causalmatch.data.blocks import take_rows
from causalmatch.exceptions import DataError, spelled

Setting: TypeAlias = tuple[float, Penalty]
"""A γ and a penalty."""


@dataclass(frozen=True)
class Problem:
    """An outcome of shape (n,), covariates of shape (n, p) without an intercept, and the anchors."""

    endog: FloatArray
    exog: Matrix
    anchors: Anchors

    @cached_property
    def projection(self) -> Projection:
        """The projection on the anchors."""
        return Projection(self.anchors)

    @cached_property
    def decomposition(self) -> Decomposition:
        """What all unpenalised fits share."""
        n_rows, n_columns = self.exog.shape
        if n_columns + 1 >= n_rows:
            raise DataError(
                f"{n_rows:,} rows are too few for {n_columns + 1:,} unpenalised coefficients. "
                f"Use a penalty, as in {spelled('fit_regularized(alpha=0.1)', r='alpha = 0.1')}, or fewer columns."
            )
        return Decomposition(self.endog, self.exog, self.projection)

    def take(self, rows: IntArray) -> Self:
        """The problem on some rows, which may repeat. It has a projection of its own."""
        return type(self)(self.endog[rows], take_rows(self.exog, rows), self.anchors.take(rows))

    def solve(self, gamma: float, penalty: Penalty) -> Solution:
        """Minimise the objective."""
        return next(self.path([(gamma, penalty)]))

    def path(self, settings: Sequence[Setting]) -> Iterator[Solution]:
        """Solve for each setting in turn. It is quickest when neighbours are alike and alpha falls."""
        net = ElasticNet(self.endog, self.exog, self.projection)
        for gamma, penalty in settings:
            yield net.solve(gamma, penalty) if penalty.alpha else Solution(self.decomposition.params(gamma))

    def risk_parts(self, params: FloatArray) -> tuple[float, float]:
        """`‖(I - P) r‖² / n` and `‖P r‖² / n`. The second is 0 where only rounding is left of it."""
        residuals = self.endog - predict(self.exog, params)
        residuals -= residuals.mean()
        between = self.projection.apply(residuals)
        rounding = 1e-9 * self.endog.std() + 1e-15 * (abs(params[0]) + abs(self.endog.mean()))
        shifted = float(np.mean(between**2))
        return float(np.mean((residuals - between) ** 2)), shifted if shifted > rounding**2 else 0.0
