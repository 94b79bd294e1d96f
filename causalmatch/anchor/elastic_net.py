"""Penalised anchor regression on a working set of columns, so that the covariates are never transformed."""

from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from causalmatch.anchor.active_set import descend, violations
from causalmatch.anchor.projection import Projection
from causalmatch.contracts import FloatArray, IntArray, Matrix
from causalmatch.data.blocks import BLOCK_BYTES, dense, map_blocks
from causalmatch.data.scaling import ROUNDING
from causalmatch.exceptions import check_count, require_memory
from causalmatch.parallel import spans

FIRST_COLUMNS = 100
# A larger γ, up to ∞, is reached by the method of multipliers, which keeps the Gram matrix well conditioned.
LARGEST_WEIGHT = 1e6
# Ridge keeps every column, so beyond this many it does without a Gram matrix.
RIDGE_COLUMNS = 2000


@dataclass(frozen=True)
class Penalty:
    """`alpha · (L1_wt ‖β‖₁ + (1 - L1_wt) ‖β‖² / 2)`, and when its solver stops."""

    alpha: float
    L1_wt: float = 1.0
    maxiter: int = 1000
    tol: float = 1e-9

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_number("L1_wt", self.L1_wt, 1)
        check_count("maxiter", self.maxiter)
        check_number("tol", self.tol)


def check_number(name: str, value: object, upper: float | None = None) -> None:
    """Refuse an option that isn't a number from 0 to `upper`, or finite if there is no `upper`."""
    largest = np.finfo(float).max if upper is None else upper
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= largest:
        allowed = "a finite number of at least 0" if upper is None else f"a number from 0 to {upper:g}"
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")


@dataclass(frozen=True)
class Solution:
    """The intercept and the slopes, and whether they meet the optimality conditions."""

    params: FloatArray
    converged: bool = True
    iterations: int = 0


class ElasticNet:
    """Solves for one γ and penalty after another, each from the last solution.

    One pass over the covariates finds the columns that break the optimality conditions. Only those are
    copied, as sparse as they came, and projected.
    """

    def __init__(self, endog: FloatArray, exog: Matrix, projection: Projection) -> None:
        self.exog, self.projection = exog, projection
        self.endog_mean = endog.mean()
        self.endog = endog - self.endog_mean
        self.columns: IntArray = np.empty(0, dtype=int)
        self.coef, self.means = np.empty(0), np.empty(0)
        self.total, self.between = np.empty((0, 0)), np.empty((0, 0))
        self.bands: list[Any] = []

    def solve(self, gamma: float, penalty: Penalty) -> Solution:
        """Minimise the objective."""
        wide_ridge = penalty.L1_wt == 0 and self.exog.shape[1] > RIDGE_COLUMNS
        minimise = self._ridge if wide_ridge else self._minimise
        weight = min(gamma, LARGEST_WEIGHT)
        multiplier = np.zeros_like(self.endog)
        used = 0
        while True:
            solution = minimise(weight, multiplier, penalty, penalty.maxiter - used)
            used += max(solution.iterations, 1)
            if weight == gamma or not solution.converged:
                return Solution(solution.params, solution.converged, used)
            fitted = predict(self.exog, np.append(0, solution.params[1:])) if wide_ridge else self._fitted()
            residuals = self.endog - fitted
            between = self.projection.apply(residuals - residuals.mean())
            change = (1 - weight / gamma) * (between + multiplier) - multiplier
            multiplier += change
            settled = self._is_orthogonal(change, penalty.tol * 1e-2)
            if settled or used >= penalty.maxiter:
                return Solution(solution.params, settled, used)

    def largest_alpha(self, gamma: float) -> float:
        """The smallest alpha at which the lasso keeps no column, for a finite γ."""
        return float(np.abs(self._products(self._weighted(self.endog, gamma))).max())

    def _minimise(self, weight: float, multiplier: FloatArray, penalty: Penalty, budget: int) -> Solution:
        l1, l2 = penalty.alpha * penalty.L1_wt, penalty.alpha * (1 - penalty.L1_wt)
        tolerance = (penalty.tol + 1e-13 * weight) * self.endog.std()
        used = 0
        while True:
            pull = self._weighted(self.endog - self._fitted(), weight) + weight * multiplier
            outside = np.abs(self._products(pull)) - l1
            outside[self.columns] = 0
            entering = np.flatnonzero(outside > 0)
            room = max(FIRST_COLUMNS, np.count_nonzero(self.coef)) if l1 else len(entering)
            if used < budget:
                self._add(np.sort(entering[np.argsort(-outside[entering], kind="stable")[:room]]))
            slope = np.concatenate([[], *(pull @ band for band in self.bands)]) / len(pull) - l2 * self.coef
            limit = tolerance * np.sqrt(np.diag(self.total))
            optimal = len(entering) == 0 and bool(np.all(violations(self.coef, slope, l1) <= limit))
            if optimal or used >= budget:
                slopes = np.zeros(self.exog.shape[1])
                slopes[self.columns] = self.coef
                return Solution(np.append(self.endog_mean - self.means @ self.coef, slopes), optimal, used)
            # While columns still enter, a precise solution on the present ones would be wasted.
            rounds = min(2 if len(entering) else 50, budget - used)
            used += self._improve(weight, slope, l1, l2, limit, rounds)

    def _improve(
        self, weight: float, slope: FloatArray, l1: float, l2: float, limit: FloatArray, rounds: int
    ) -> int:
        """Lower the objective over the working set, and return the number of rounds taken."""
        gram = self.total + (weight - 1) * self.between
        gram.flat[:: len(gram) + 1] += l2
        # At γ = 0, only rounding is left of a column that the anchors determine.
        usable = np.diag(gram) > 1e-13 * np.diag(self.total)
        scale = usable / np.sqrt(np.where(usable, np.diag(gram), 1))
        gram *= scale
        gram *= scale[:, None]
        coef = np.divide(self.coef, scale, out=np.zeros_like(scale), where=usable)
        slope, penalties = slope * scale, l1 * scale
        taken = 0
        while taken < rounds:
            descend(gram, coef, slope, penalties)
            taken += 1
            if np.all(violations(coef, slope, penalties) <= limit * scale / 2):
                break
        self.coef = coef * scale
        return taken

    def _add(self, columns: IntArray) -> None:
        """Copy some columns into the working set, and extend both Gram matrices."""
        if len(columns) == 0:
            return
        n_rows, old = len(self.endog), len(self.columns)
        require_memory(
            48 * (old + len(columns)) ** 2,
            f"An elastic net with {old + len(columns):,} candidate columns",
            "Raise alpha or L1_wt.",
        )
        band, means = self._gather(columns)
        self.bands.append(band)
        self.columns, self.means = np.append(self.columns, columns), np.append(self.means, means)
        self.coef = np.append(self.coef, np.zeros(len(columns)))
        self.total, self.between = (np.pad(gram, (0, len(columns))) for gram in (self.total, self.between))
        for part in spans(len(columns), max(8, BLOCK_BYTES // (8 * n_rows))):
            values = dense(band[:, part])
            values = values - values.mean(axis=0)
            new = slice(old + part.start, old + part.stop)
            for gram, right in (self.total, values), (self.between, self.projection.apply(values)):
                gram[:, new] = np.vstack([left.T @ right for left in self.bands]) / n_rows
                gram[new] = gram[:, new].T

    def _gather(self, columns: IntArray) -> tuple[Any, FloatArray]:
        """Some columns and their means. Dense ones are centred, and sparse ones only if they have no zero."""
        blocks = list(map_blocks(lambda block: block[:, columns], self.exog))
        if isinstance(blocks[0], np.ndarray):
            band = np.vstack(blocks)
            means = band.mean(axis=0)
            band -= means
            band *= np.ptp(band, axis=0) > ROUNDING * np.abs(means)
            return band, means
        band = sparse.vstack(blocks, format="csc")
        means, stored = band.mean(axis=0), np.diff(band.indptr)
        varies = (band.max(axis=0) - band.min(axis=0)).toarray() > ROUNDING * np.abs(means)
        band.data -= np.repeat(means * (stored == band.shape[0]), stored)
        band.data *= np.repeat(varies, stored)
        return band, means

    def _fitted(self) -> FloatArray:
        parts = np.split(self.coef, np.cumsum([band.shape[1] for band in self.bands], dtype=int))
        return sum((band @ part for band, part in zip(self.bands, parts, strict=False)), 0 * self.endog)

    def _weighted(self, values: FloatArray, weight: float) -> FloatArray:
        """`(I - P + weight P)` times the centred values."""
        centred = values - values.mean()
        weighted = centred + (weight - 1) * self.projection.apply(centred)
        return weighted - weighted.mean()

    def _products(self, values: FloatArray) -> FloatArray:
        return reduce(np.add, map_blocks(lambda block, part: part @ block, self.exog, values)) / len(values)

    def _is_orthogonal(self, values: FloatArray, tolerance: float) -> bool:
        """Whether every covariate is uncorrelated with `values`, on the scale of the outcome."""
        means = self._products(np.ones_like(values))
        squares = reduce(np.add, map_blocks(lambda block: (block * block).sum(axis=0), self.exog))
        spread = np.sqrt(np.maximum(squares / len(values) - means**2, 0))
        limit = (tolerance * spread + ROUNDING * np.abs(means)) * self.endog.std()
        return bool(np.all(np.abs(self._products(values - values.mean())) <= limit))

    def _ridge(self, weight: float, multiplier: FloatArray, penalty: Penalty, budget: int) -> Solution:
        def multiply(slopes: FloatArray) -> FloatArray:
            fitted = predict(self.exog, np.append(0, slopes))
            return self._products(self._weighted(fitted, weight)) + penalty.alpha * slopes

        steps: list[None] = []
        slopes, failed = cg(
            LinearOperator((self.exog.shape[1],) * 2, multiply, dtype=float),
            self._products(self._weighted(self.endog, weight) + weight * multiplier),
            rtol=penalty.tol / max(weight, 1) + 1e-14,
            maxiter=10 * budget,
            callback=lambda _: steps.append(None),
        )
        intercept = self.endog_mean - self._products(np.ones_like(self.endog)) @ slopes
        return Solution(np.append(intercept, slopes), not failed, len(steps) // 10)


def predict(exog: Matrix, params: FloatArray) -> FloatArray:
    """The fitted values for `params` of shape (p + 1,) or (p + 1, fits), intercept first."""
    return np.concatenate(list(map_blocks(lambda block: block @ params[1:] + params[0], exog)))
