"""Linear algebra on scaled columns, block by block, with a free level for each cell of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from causalmatch.contracts import Block, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, is_sparse, map_blocks, sum_blocks
from causalmatch.data.scaling import ROUNDING

# Directions with less than this share of the largest variance are collinear.
COLLINEAR = 1e-11


@dataclass(frozen=True)
class Columns:
    """The matrix `X` that `expand` makes of each block of `matrix`. It is never stored."""

    matrix: Matrix
    expand: Callable[[Block], Block]
    names: Sequence[str]

    @classmethod
    def scaled(cls, matrix: Matrix, names: Sequence[str], *, squares: bool = False) -> Self:
        """The columns that vary, each mapped linearly to a range of 1, and the `squares` of those that can have any."""
        lows, highs = zip(*map_blocks(_block_range, matrix), strict=True)
        low, high = np.min(lows, axis=0), np.max(highs, axis=0)
        # The point nearest to zero takes a large constant out, and leaves a sparse column sparse.
        origin = np.clip(0, low, high)
        kept = np.flatnonzero(high - low > ROUNDING * np.abs(origin))
        scale = partial(_scale, kept, origin[kept], 1 / (high - low)[kept])
        linear = cls(matrix, scale, [names[column] for column in kept.tolist()])
        if not squares:
            return linear
        inside = sum_blocks(partial(_count_inside, low, high), matrix, width=matrix.shape[1])
        squared = np.flatnonzero(inside[kept])
        labels = [*linear.names, *(f"{linear.names[column]}²" for column in squared.tolist())]
        return cls(matrix, partial(_with_squares, scale, squared), labels)

    def __len__(self) -> int:
        return len(self.names)

    def times(self, slopes: FloatArray) -> FloatArray:
        """`X slopes`, with a row for each row."""
        expand = self.expand
        return np.concatenate(list(map_blocks(lambda block: expand(block) @ slopes, self.matrix)))

    def totals(self, factors: FloatArray) -> FloatArray:
        """`factorsᵀ X`, for `factors` of shape (n,) or (n, k)."""
        expand = self.expand
        return sum_blocks(lambda block, part: part.T @ expand(block), self.matrix, factors)

    def ranges(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """The least and the greatest value of each column among some rows."""
        expand, chosen = self.expand, np.isin(np.arange(self.matrix.shape[0]), rows)
        parts = map_blocks(
            lambda block, part: _block_range(expand(block)[part]) if part.any() else None, self.matrix, chosen
        )
        lows, highs = zip(*(part for part in parts if part is not None), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def scatter(self, weights: FloatArray, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        """The weighted means of each cell, shape (cells, p), and the sums of products about them, shape (p, p)."""
        masses = np.bincount(cells, weights)
        shares = weights / np.where(masses > 0, masses, 1)[cells]
        means = sum_blocks(partial(_cell_sums, self.expand, len(masses)), self.matrix, shares, cells)
        if is_sparse(self.matrix):
            products = sum_blocks(partial(_products, self.expand, None), self.matrix, weights, cells)
            return means, products - means.T @ (masses[:, None] * means)
        return means, sum_blocks(partial(_products, self.expand, means), self.matrix, weights, cells)


@dataclass(frozen=True)
class Projection:
    """Weighted least squares on `Z`: the columns, and a dummy for each cell. Collinear columns do no harm."""

    columns: Columns
    weights: FloatArray
    cells: IntArray
    means: FloatArray
    inverse: FloatArray

    @classmethod
    def of(cls, columns: Columns, weights: FloatArray, cells: IntArray) -> Self:
        """Factor `Zᵀ W Z`."""
        means, scatter = columns.scatter(weights, cells)
        # A column that is constant within cells keeps a variance of pure rounding, which must not be scaled up.
        sizes = np.sqrt(scatter.diagonal().clip(0) + 1e-4 * np.bincount(cells, weights) @ means**2)
        # One that is zero in all weighted rows has no slope.
        factors = 1 / np.where(sizes > 1e-100, sizes, np.inf)
        scale = np.outer(factors, factors)
        inverse = linalg.pinvh(scatter * scale, atol=COLLINEAR) * scale if len(sizes) else scatter
        return cls(columns, weights, cells, means, inverse)

    def solve(self, terms: FloatArray) -> FloatArray:
        """`Z (Zᵀ W Z)⁻¹ Zᵀ terms`, shape (n,). For `terms = weights * y` these are the fitted values."""
        sums = np.bincount(self.cells, terms)
        slopes = self.inverse @ (self.columns.totals(terms) - sums @ self.means)
        return self.columns.times(slopes) + (sums / self._masses - self.means @ slopes)[self.cells]

    def leverage(self) -> FloatArray:
        """Each row's part in its own fitted value, shape (n,)."""
        reach = partial(_reach, self.columns.expand, self.means, self.inverse)
        parts = map_blocks(reach, self.columns.matrix, self.cells, width=2 * len(self.columns))
        return self.weights * (np.concatenate(list(parts)) + 1 / self._masses[self.cells])

    @property
    def _masses(self) -> FloatArray:
        masses = np.bincount(self.cells, self.weights)
        return np.where(masses > 0, masses, np.inf)


def _block_range(block: Block) -> tuple[FloatArray, FloatArray]:
    return dense(block.min(axis=0)).ravel(), dense(block.max(axis=0)).ravel()


def _count_inside(low: FloatArray, high: FloatArray, block: Block) -> IntArray:
    values = dense(block)
    return np.count_nonzero((values > low) & (values < high), axis=0)


def _scale(kept: IntArray, origin: FloatArray, factor: FloatArray, block: Block) -> Block:
    if isinstance(block, np.ndarray):
        return (block[:, kept] - origin) * factor
    values = block[:, kept]
    values.data = (values.data - origin[values.indices]) * factor[values.indices]
    return values


def _with_squares(scale: Callable[[Block], Block], squared: IntArray, block: Block) -> Block:
    values = scale(block)
    parts = [values, values[:, squared] ** 2]
    return np.hstack(parts) if isinstance(values, np.ndarray) else sparse.hstack(parts, format="csr")


def _cell_sums(expand: Any, n_cells: int, block: Block, shares: FloatArray, cells: IntArray) -> FloatArray:
    members = sparse.csc_array((shares, cells, np.arange(len(cells) + 1)), (n_cells, len(cells)))
    return dense(members @ expand(block))


def _products(
    expand: Any, means: FloatArray | None, block: Block, weights: FloatArray, cells: IntArray
) -> FloatArray:
    rows = np.flatnonzero(weights)
    values = expand(block[rows]) if means is None else expand(block[rows]) - means[cells[rows]]
    rooted = values * np.sqrt(weights[rows])[:, None]
    return dense(rooted.T @ rooted)


def _reach(expand: Any, means: FloatArray, inverse: FloatArray, block: Block, cells: IntArray) -> FloatArray:
    centred = dense(expand(block)) - means[cells]
    return np.sum(centred @ inverse * centred, axis=1)
