"""The functions of the covariates whose means are balanced, and how much imbalance each may keep."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import Block, BoolArray, Estimand, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import (
    Sharded,
    is_sparse,
    map_blocks,
    map_columns,
    map_rows,
    sum_blocks,
    take_rows,
)
from causalmatch.data.layout import Layout, layout_of
from causalmatch.data.outliers import Outliers
from causalmatch.data.scaling import ROUNDING, Scaler

LINEAR, SQUARE, STEP, POINT = range(4)
QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
POINT_MASS = 0.1
# Prior ratios of signal to noise in the outcome: one spread over all columns, one over those that part the arms.
SPREAD_SIGNAL, SELECTED_SIGNAL = 2.0, 10.0
# A little under the SMD of 0.05 that is aimed at, because the penalty beyond it is steep but not infinite.
TOLERANCE, STEEPNESS = 0.04, 10.0
ROWS_PER_COLUMN = 10
# Sums of weights round differently in another row order, and must not land on the other side of a cut.
SLACK = 1e-9
STORED_VALUES = 2**25

_FEATURE = np.dtype(
    [("column", np.intp), ("kind", np.intp)]
    + [(name, np.float64) for name in ("centre", "factor", "gap", "variance", "sd")]
)


@dataclass(frozen=True)
class Penalty:
    """A convex cost of the slopes `λ`. A feature keeps the imbalance `ridge * λ` up to the `knee`, and little more.

    Past `cap` a slope meets a wall, so a feature that needs a steeper one is given up without harm to the others.
    """

    ridge: FloatArray
    beyond: FloatArray
    knee: FloatArray
    cap: float = np.inf

    def at(self, slopes: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """The value, the gradient and the second derivatives."""
        inside = slopes.clip(-self.knee, self.knee)
        excess = slopes - inside
        value = self.ridge @ (inside * (inside / 2 + excess)) + self.beyond @ excess**2 / 2
        over, wall = slopes - slopes.clip(-self.cap, self.cap), STEEPNESS / self.cap
        return (
            value + wall * (over @ over) / 2,
            self.ridge * inside + self.beyond * excess + wall * over,
            np.where(excess == 0, self.ridge, self.beyond) + wall * (over != 0),
        )


class Features:
    """Each column that varies and, if it has more than two values, its `shapes`: square, quantiles and point masses.

    A column that far values rule has a copy without them, and the columns of a wide block have no shapes.
    The matrix `Φ` of all rows is kept if it is small and local, and is otherwise made again block by block.
    """

    def __init__(
        self,
        matrix: Matrix,
        treatment: BoolArray,
        estimand: Estimand,
        target: FloatArray,
        sample_weight: FloatArray,
        n_jobs: int | None,
        *,
        shapes: bool = True,
    ) -> None:
        outliers = Outliers.find(matrix, n_jobs=n_jobs)
        matrix = outliers.widen(matrix)
        shares = np.array([sample_weight * ~treatment, sample_weight * treatment, target, sample_weight])
        shares /= shares.sum(axis=1, keepdims=True)
        sizes = 1 / np.square(shares[:2]).sum(axis=1)
        bands = map_columns(partial(_band_features, shares, sizes, estimand), matrix, n_jobs=n_jobs)
        columns = [features for band in bands for features in band]
        table = np.concatenate(columns)
        table["column"] = np.repeat(np.arange(len(columns)), list(map(len, columns)))
        table = table[(table["kind"] == LINEAR) | shapes]
        parts = [table[np.argsort(table["kind"], kind="stable")]]
        if (layout := layout_of(matrix)) is not None:
            parts = _by_block(parts[0], layout, outliers.scaler(matrix, n_jobs=n_jobs))
        # Each block has a prior and a tolerance of its own, so a wide one loosens no other's balance.
        self._parts, self._size = [_choose(part, sizes) for part in parts], sizes.min()
        table = np.concatenate([part for part, _ in self._parts])
        self._expand, self._matrix, self._width, self._n_jobs = (
            partial(_expand, table),
            matrix,
            len(table),
            n_jobs,
        )
        stored = len(table) * (matrix.nnz / matrix.shape[1] if is_sparse(matrix) else matrix.shape[0])
        small = stored <= STORED_VALUES and not isinstance(matrix, Sharded)
        self._whole = map_rows(self._expand, matrix, width=self._block_width) if small else None

    def __len__(self) -> int:
        return self._width

    def penalty(self, n_donors: float) -> Penalty:
        """The cost of the slopes, for an arm whose weights start with the effective size `n_donors`."""
        return Penalty(*np.hstack([_penalty(*part, self._size, n_donors) for part in self._parts]))

    def times(self, slopes: FloatArray) -> FloatArray:
        """`Φ λ`, shape (n,)."""
        if self._whole is not None:
            return self._whole @ slopes
        expand = self._expand
        blocks = map_blocks(
            lambda block: expand(block) @ slopes, self._matrix, width=self._block_width, n_jobs=self._n_jobs
        )
        return np.concatenate(list(blocks))

    def totals(self, weights: FloatArray) -> FloatArray:
        """`Φᵀ w`, shape (features,)."""
        if self._whole is not None:
            return weights @ self._whole
        expand = self._expand
        return sum_blocks(
            lambda block, part: part @ expand(block),
            self._matrix,
            weights,
            width=self._block_width,
            n_jobs=self._n_jobs,
        )

    def take(self, rows: IntArray) -> Block:
        """Some rows of `Φ`."""
        return self._expand(take_rows(self._matrix, rows)) if self._whole is None else self._whole[rows]

    @property
    def _block_width(self) -> int:
        """Dense blocks are kept small enough for the cache."""
        return 0 if is_sparse(self._matrix) else 16 * self._width


@compiled
def _evaluate(
    block: FloatArray, columns: IntArray, kinds: IntArray, centres: FloatArray, factors: FloatArray
) -> FloatArray:
    """Shape is expected to matter less than location, so its features are smaller."""
    features = np.empty((len(block), len(columns)))
    for row in range(len(block)):
        for at in range(len(columns)):
            offset, kind = block[row, columns[at]] - centres[at], kinds[at]
            if kind == LINEAR:
                features[row, at] = offset * factors[at]
            elif kind == SQUARE:
                # The cap keeps a wild value from ruling the square.
                features[row, at] = min((offset * factors[at]) ** 2, 9.0) / 4
            elif kind == STEP:
                # Rows on the cut count half, so that negating a column changes nothing.
                features[row, at] = ((offset > 0) - (offset < 0)) / 4
            else:
                features[row, at] = (offset == 0) / 2
    return features


def _features(block: FloatArray, columns: IntArray, table: np.ndarray) -> FloatArray:
    """The features in `table`, each read from its entry of `columns`."""
    parts = (block, columns, table["kind"], table["centre"], table["factor"])
    # One layout, so that the kernel is compiled once.
    return _evaluate(*(np.require(part, requirements=["C", "W"]) for part in parts))


def _expand(table: np.ndarray, block: Block) -> Block:
    if isinstance(block, np.ndarray):
        return _features(block, table["column"], table)
    values = block[:, table["column"]]
    # A constant added to a feature changes no weight, so zeros can stay zeros.
    [of_zero] = _features(np.zeros((1, 1)), np.zeros(len(table), np.intp), table)
    [stored] = _features(values.data[None], np.arange(values.nnz), table[values.indices])
    values.data = stored - of_zero[values.indices]
    return values


def _band_features(shares: FloatArray, sizes: FloatArray, estimand: Estimand, band: Any) -> list[np.ndarray]:
    return [
        _column_features(values, masses, sizes, estimand) for values, masses in _distributions(band, shares)
    ]


def _distributions(band: Any, shares: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Each column's distinct values, and their masses under each row of `shares`."""
    for column in range(band.shape[1]):
        if isinstance(band, np.ndarray):
            entries, weights = band[:, column], shares
        else:
            stored = slice(band.indptr[column], band.indptr[column + 1])
            entries, weights = band.data[stored], shares[:, band.indices[stored]]
            if len(entries) < band.shape[0]:
                rest = 1 - weights.sum(axis=1)
                entries, weights = np.append(entries, 0), np.column_stack([weights, rest * (rest > SLACK)])
        values, position = np.unique(entries, return_inverse=True)
        yield values, np.array([np.bincount(position, each) for each in weights])


def _column_features(
    values: FloatArray, masses: FloatArray, sizes: FloatArray, estimand: Estimand
) -> np.ndarray:
    """The rows of `masses` are for the controls, the treated, the target and everyone."""
    if np.ptp(values) <= ROUNDING * np.abs(values).max():
        return np.empty(0, _FEATURE)
    arms, (target, everyone) = masses[:2], masses[2:]
    median = values[_quantiles(everyone, 0.5)].mean()
    centred = values - median
    spreads = np.sum(arms * (centred - (arms @ centred)[:, None]) ** 2, axis=1)
    spreads *= sizes / np.maximum(sizes - 1, SLACK) * (np.count_nonzero(arms, axis=1) > 1)
    # The SD that the balance table divides by.
    sd = np.sqrt({"atc": spreads[0], "att": spreads[1], "ate": 0}[estimand] or spreads.mean()) or np.ptp(
        values
    )
    # Rare words and levels aren't inflated: a 0/1 column is divided by at least a half (Gelman 2008).
    order = np.flatnonzero(centred)[np.argsort(np.abs(centred[centred != 0]))]
    typical = np.abs(centred[order[_quantiles(everyone[order] / everyone[order].sum(), 0.5)]]).mean()
    factor = 1 / max(sd, (np.ptp(values) if len(values) == 2 else typical) / 2)

    mean = median + target @ centred
    chosen = [(LINEAR, mean)]
    if len(values) > 2:
        heavy = np.flatnonzero(target > POINT_MASS + SLACK)
        # A mass at either end is its own cut.
        places = np.setdiff1d(
            _quantiles(target, QUANTILES).mean(axis=0), np.intersect1d(heavy, [0, len(values) - 1])
        )
        cuts = (values[np.floor(places).astype(int)] + values[np.ceil(places).astype(int)]) / 2
        chosen += [
            (SQUARE, mean),
            *((STEP, cut) for cut in cuts),
            *((POINT, value) for value in values[heavy]),
        ]
    table = np.array([(0, kind, centre, factor, 0, 0, sd * factor) for kind, centre in chosen], _FEATURE)
    features = _features(values[:, None], table["column"], table)
    means = masses @ features
    table["gap"], table["variance"] = means[1] - means[0], everyone @ (features - means[3]) ** 2
    return table


def _quantiles(mass: FloatArray, levels: Any) -> IntArray:
    """The places of the lower and of the upper quantiles."""
    return np.searchsorted(np.cumsum(mass), [levels - SLACK, levels + SLACK])


def _by_block(table: np.ndarray, layout: Layout, scaler: Scaler) -> list[np.ndarray]:
    """The features of each block. Those of a wide one are its columns, on the scale that distances give them."""
    parts = []
    for number, block in enumerate(layout.blocks):
        part = table[
            (layout.of_column[table["column"]] == number) & (block.is_table | (table["kind"] == LINEAR))
        ]
        if not block.is_table:
            ratios = scaler.factor[part["column"]] / part["factor"]
            for name, power in {"factor": 1, "gap": 1, "sd": 1, "variance": 2}.items():
                part[name] *= ratios**power
        parts.append(part)
    return parts


def _choose(table: np.ndarray, sizes: FloatArray) -> tuple[np.ndarray, FloatArray]:
    """The features worth balancing, and the prior variance of the outcome's slope on each, over the noise.

    A feature that parts the arms beyond chance gets a wider prior.
    """
    size, n_columns = sizes.min(), max(np.sum(table["kind"] == LINEAR), 1)
    # Chance rarely takes a squared z-score past the universal threshold (Donoho and Johnstone 1994).
    excess = np.maximum(
        table["gap"] ** 2 / (table["variance"] * np.sum(1 / sizes) + 1e-24) - 2 * np.log(n_columns), 0
    )
    kept = (table["kind"] == LINEAR) | (excess > 0) | (len(table) <= size)
    table, excess = table[kept], excess[kept]
    variances = table["variance"] * (table["kind"] == LINEAR)
    prior = SPREAD_SIGNAL / (variances.sum() or 1) + SELECTED_SIGNAL * excess / (
        (1 + excess) @ variances or 1
    )
    return table, prior


def _penalty(table: np.ndarray, prior: FloatArray, size: float, n_donors: float) -> FloatArray:
    """The rows of a `Penalty`, with the ridge that minimises the expected squared error of a weighted mean.

    That is the mean's noise over the prior (Ben-Michael, Feller, Hirshberg and Zubizarreta 2021). Shapes are
    judged by the `size` of the smaller arm, which can't show them any better.
    """
    linear = table["kind"] == LINEAR
    ridge = 1 / (np.where(linear, max(size, n_donors), size) * prior)
    # With few rows for each column, a fixed tolerance would spend the effective size on noise.
    tolerance = np.where(
        linear, TOLERANCE * max(1, ROWS_PER_COLUMN * linear.sum() / size) * table["sd"], np.inf
    )
    return np.array([ridge, np.minimum(ridge, table["sd"] ** 2 / (STEEPNESS * size)), tolerance / ridge])
