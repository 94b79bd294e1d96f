"""The projection on the anchors, which is never formed, and in which a factor stays a column of codes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from causalmatch.contracts import FloatArray, IntArray
from causalmatch.data.scaling import ROUNDING
from causalmatch.exceptions import DataError

# A column is redundant if the others leave less than this share of its spread.
COLLINEAR = 1e-7
# Crossed factors with more levels than this, the largest aside, are solved by iteration.
DIRECT_LEVELS = 500
MAX_ITERATIONS = 20_000


@dataclass(frozen=True)
class Anchors:
    """The anchors of n rows.

    Attributes
    ----------
    factors : (n, f) ints
        A column of non-negative codes for each categorical anchor.
    numeric : (n, q) floats
    """

    factors: IntArray
    numeric: FloatArray

    def take(self, rows: IntArray) -> Self:
        """The anchors of some rows."""
        return type(self)(self.factors[rows], self.numeric[rows])


class Projection:
    """Least squares on a constant and the anchors. On centred values, that is `P`.

    It works on blocks of rows in three steps: add up `totals` over the blocks, turn the sum into `effects`,
    and `expand` those on each block. `apply` does all three on values that are in memory.

    Attributes
    ----------
    levels : (n, max(f, 1)) ints
        Each row's levels, numbered through all factors, the largest factor first.
    counts : (levels,) floats
        The rows of each level.
    basis : (n, k) floats
        Orthonormal columns that span what the numeric anchors add to the factors.
    rank : int
        Of the centred anchors. With three factors or more it is an upper bound.
    """

    def __init__(self, anchors: Anchors) -> None:
        factors = [compact(codes) for codes in anchors.factors.T] or [np.zeros(len(anchors.numeric), int)]
        factors.sort(key=lambda codes: -codes.max())
        sizes = [int(codes.max()) + 1 for codes in factors]
        self.levels = np.column_stack(factors) + np.cumsum([0, *sizes[:-1]])
        self.counts = np.bincount(self.levels.ravel()).astype(float)
        self._n_first = sizes[0]
        self._dummies = self._indicators(self.levels)
        self._crossed = _CrossedFactors(self._dummies, self.counts, sizes[0]) if sizes[1:] else None
        self.basis: FloatArray = np.empty((len(self.levels), 0))
        if anchors.numeric.shape[1]:
            self.basis = self._numeric_basis(anchors.numeric)
        added = sum(_added_rank(factors[0], codes) for codes in factors[1:])
        self.rank = min(sizes[0] + added + self.basis.shape[1], len(self.levels)) - 1

    @property
    def n_levels(self) -> int:
        """The dimensions that the factors span, with the constant."""
        return self.rank + 1 - self.basis.shape[1]

    def totals(self, values: FloatArray, levels: IntArray, basis: FloatArray) -> FloatArray:
        """The sums of a block of `values` by level, above its products with its rows of the basis."""
        return np.vstack([self._indicators(levels).T @ values, basis.T @ values])

    def effects(self, totals: FloatArray) -> FloatArray:
        """The coefficients of the levels and of the basis, in the shape of `totals`."""
        first, rest, loadings = np.split(totals, [self._n_first, len(self.counts)])
        means = first / self.counts[: self._n_first, None]
        if self._crossed is not None:
            means, rest = self._crossed.solve(means, rest)
        return np.vstack([means, rest, loadings])

    def centre(self, totals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean of each column, and the `effects` of the centred columns."""
        mean = totals[: self._n_first].sum(axis=0) / len(self.levels)
        centred = totals.copy()
        centred[: len(self.counts)] -= np.outer(self.counts, mean)
        return mean, self.effects(centred)

    def expand(self, effects: FloatArray, levels: IntArray, basis: FloatArray) -> FloatArray:
        """The fitted values of a block of rows."""
        fitted = effects.take(levels[:, 0], axis=0)
        for codes in levels.T[1:]:
            fitted += effects.take(codes, axis=0)
        if basis.shape[1]:
            fitted += basis @ effects[len(self.counts) :]
        return fitted

    def apply(self, values: FloatArray) -> FloatArray:
        """The fitted values of all rows, for `values` of shape (n,) or (n, k)."""
        columns = values.reshape(len(values), -1)
        effects = self.effects(np.vstack([self._dummies.T @ columns, self.basis.T @ columns]))
        return self.expand(effects, self.levels, self.basis).reshape(values.shape)

    def _indicators(self, levels: IntArray) -> sparse.csr_array:
        starts = np.arange(0, levels.size + 1, levels.shape[1])
        return sparse.csr_array(
            (np.ones(levels.size), levels.ravel(), starts), shape=(len(levels), len(self.counts))
        )

    def _numeric_basis(self, numeric: FloatArray) -> FloatArray:
        mean = numeric.mean(axis=0)
        columns = numeric - mean
        columns *= inverse_spread(np.linalg.norm(columns, axis=0), mean, len(columns))
        columns -= self.apply(columns)
        left, singular, _ = linalg.svd(columns, full_matrices=False, overwrite_a=True, check_finite=False)
        basis = np.ascontiguousarray(left[:, singular > COLLINEAR])
        # Dividing by a small singular value magnified what rounding had left of the factors.
        return basis - self.apply(basis) if basis.size else basis


class _CrossedFactors:
    """The normal equations of the smaller factors, after the largest is swept out by its group means."""

    def __init__(self, dummies: sparse.csr_array, counts: FloatArray, n_first: int) -> None:
        self.first_counts = counts[:n_first, None]
        self.scale = 1 / np.sqrt(counts[n_first:, None])
        rest = dummies[:, n_first:] @ sparse.diags_array(self.scale[:, 0])
        self.own = sparse.csr_array(rest.T @ rest)
        self.cross = sparse.csr_array(rest.T @ dummies[:, :n_first])
        self.cross_means = sparse.csr_array(sparse.diags_array(1 / counts[:n_first]) @ self.cross.T)
        self.inverse = None
        if len(self.scale) <= DIRECT_LEVELS:
            reduced = (self.own - self.cross @ self.cross_means).toarray()
            self.inverse = linalg.pinvh(reduced, atol=1e-11, rtol=0)

    def solve(self, means: FloatArray, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The effects of the largest factor and of the others, from its group means and their sums."""
        sums = self.scale * sums
        target = sums - self.cross @ means
        if self.inverse is not None:
            effects = self.inverse @ target
        else:
            sizes = np.sqrt(np.sum(self.first_counts * means**2, axis=0) + np.sum(sums**2, axis=0))
            effects = np.column_stack(list(map(self._iterate, target.T, sizes)))
        return means - self.cross_means @ effects, self.scale * effects

    def _iterate(self, target: FloatArray, size: float) -> FloatArray:
        def multiply(effects: FloatArray) -> FloatArray:
            # The equations are singular, and the ridge keeps rounding from making them unsolvable.
            return self.own @ effects - self.cross @ (self.cross_means @ effects) + 1e-14 * effects

        operator = LinearOperator(self.own.shape, multiply, dtype=float)
        effects, failed = cg(operator, target, rtol=0, atol=1e-13 * size, maxiter=MAX_ITERATIONS)
        if failed:
            raise DataError(
                f"The projection on the categorical anchors did not converge in {MAX_ITERATIONS:,} steps, "
                "because few rows link their levels. Merge levels, or leave one of the anchors out."
            )
        return effects


def compact(codes: IntArray) -> IntArray:
    """The codes renumbered from 0 without gaps, in the same order."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def inverse_spread(norm: FloatArray, mean: FloatArray, n_rows: int) -> FloatArray:
    """Factors that give centred columns of length `norm` a length of 1, or 0 if they are constant.

    A column far from zero comes out shorter, so that its rounding errors stay below `COLLINEAR`.
    """
    size = np.sqrt(n_rows) * np.abs(mean)
    return np.divide(1, np.maximum(norm, 1e-8 * size), out=np.zeros_like(norm), where=norm > ROUNDING * size)


def _added_rank(first: IntArray, other: IntArray) -> int:
    """The levels of `other`, less one for each set of levels that shares no row with the rest."""
    n_first, n_other = first.max() + 1, other.max() + 1
    links = sparse.coo_array((np.ones(len(first)), (first, n_first + other)), shape=(n_first + n_other,) * 2)
    return int(n_other - connected_components(links, directed=False, return_labels=False))
