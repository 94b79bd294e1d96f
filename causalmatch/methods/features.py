"""The functions of the covariates whose means are balanced, and how much imbalance each may keep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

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
from causalmatch.data.ordering import ascending, run_starts
from causalmatch.data.outliers import Outliers
from causalmatch.data.scaling import ROUNDING, Scaler
from causalmatch.methods.feature_map import LINEAR, POINT, SQUARE, STEP, Layers, evaluate, expand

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
    The matrix `Φ` of all rows is kept if it is small and local, and is otherwise never formed.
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
        bands = map_columns(
            partial(_band_features, np.ascontiguousarray(shares.T), sizes, estimand), matrix, n_jobs=n_jobs
        )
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
            partial(expand, table),
            matrix,
            len(table),
            n_jobs,
        )
        stored = len(table) * (matrix.nnz / matrix.shape[1] if is_sparse(matrix) else matrix.shape[0])
        small = stored <= STORED_VALUES and not isinstance(matrix, Sharded)
        width = 16 * int(stored / matrix.shape[0])
        self._whole: Any = map_rows(self._expand, matrix, width=width) if small else None
        self._table = table

    def __len__(self) -> int:
        return self._width

    def penalty(self, n_donors: float) -> Penalty:
        """The cost of the slopes, for an arm whose weights start with the effective size `n_donors`."""
        return Penalty(*np.hstack([_penalty(*part, self._size, n_donors) for part in self._parts]))

    def times(self, slopes: FloatArray) -> FloatArray:
        """`Φ λ`, shape (n,)."""
        if self._whole is not None:
            return self._whole @ slopes
        times = partial(self._layers.times, self._layers.spread(slopes))
        return np.concatenate(list(map_blocks(times, self._matrix, **self._passes)))

    def totals(self, weights: FloatArray) -> FloatArray:
        """`Φᵀ w`, shape (features,)."""
        if self._whole is not None:
            return weights @ self._whole
        return sum_blocks(self._layers.totals, self._matrix, weights, **self._passes)

    def sum_over(self, function: Callable[..., Any], rows: IntArray, *aligned: Any) -> Any:
        """The sum of `function(Φ[block], *parts)` over blocks of some `rows`, taken where the covariates are."""
        if self._whole is not None:
            return function(self._whole[rows], *aligned)
        order, expanded = np.argsort(rows), self._expand
        return sum_blocks(
            lambda block, *parts: function(expanded(block), *parts),
            self._matrix[rows[order]],
            *(values[order] for values in aligned),
            width=0 if is_sparse(self._matrix) else self._width,
            n_jobs=self._n_jobs,
        )

    def within_columns(self, weights: FloatArray, ridge: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """For sparse covariates: the inverse of `ridge` plus the covariance among each column's own features."""
        layers = self._layers
        moments = sum_blocks(layers.moments, self._matrix, weights, **self._passes)
        second, first = moments[:, :-1], moments[:, -1]
        blocks, each = second - first[:, :, None] * first[:, None], np.arange(len(layers.kinds))
        # Places without a feature get a 1, so that every block has an inverse.
        blocks[:, each, each] += 1e-10 * second[:, each, each] + layers.spread(ridge, empty=1).T
        inverses = np.linalg.inv(blocks)
        return lambda vector: np.einsum("pab,bp->ap", inverses, layers.spread(vector)).flat[layers.places]

    @property
    def are_sparse(self) -> bool:
        """Whether the blocks of `Φ` are."""
        return is_sparse(self._matrix)

    def take(self, rows: IntArray) -> Block:
        """Some rows of `Φ`."""
        return self._expand(take_rows(self._matrix, rows))

    @cached_property
    def _layers(self) -> Layers:
        return Layers.of(self._table, self._matrix.shape[1])

    @property
    def _passes(self) -> dict[str, Any]:
        """Dense blocks are kept small enough for the cache."""
        width = 0 if is_sparse(self._matrix) else 16 * self._matrix.shape[1]
        return {"width": width, "n_jobs": self._n_jobs}


def _band_features(shares: FloatArray, sizes: FloatArray, estimand: Estimand, band: Any) -> list[np.ndarray]:
    return [
        _column_features(values, masses, sizes, estimand) for values, masses in _distributions(band, shares)
    ]


def _distributions(band: Any, shares: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Each column's distinct values, and their masses under each column of `shares`, shape (n, 4)."""
    for column in range(band.shape[1]):
        if isinstance(band, np.ndarray):
            entries, weights = band[:, column], shares
        else:
            stored = slice(band.indptr[column], band.indptr[column + 1])
            entries, weights = band.data[stored], shares.take(band.indices[stored], axis=0)
            if len(entries) < band.shape[0]:
                rest = 1 - np.ones(len(weights)) @ weights
                entries, weights = np.append(entries, 0), np.vstack([weights, rest * (rest > SLACK)])
        order, values = ascending(entries)
        starts, masses = run_starts(values), np.ascontiguousarray(weights.take(order, axis=0).T)
        if len(starts) < len(values):
            values, masses = values[starts], _run_sums(masses, starts)
        yield values, masses


def _run_sums(masses: FloatArray, starts: IntArray) -> FloatArray:
    """The sums from each of `starts` to the next. Most runs of a continuous column hold one value."""
    sums, lengths = masses.take(starts, axis=1), np.diff(starts, append=masses.shape[1])
    long = np.flatnonzero(lengths > 1)
    edges = np.column_stack([starts[long], starts[long] + lengths[long]]).ravel()
    sums[:, long] = np.add.reduceat(masses, edges[edges < masses.shape[1]], axis=1)[:, ::2]
    return sums


def _column_features(
    values: FloatArray, masses: FloatArray, sizes: FloatArray, estimand: Estimand
) -> np.ndarray:
    """The rows of `masses` are for the controls, the treated, the target and everyone."""
    if np.ptp(values) <= ROUNDING * np.abs(values).max():
        return np.empty(0, _FEATURE)
    arms, (target, everyone) = masses[:2], masses[2:]
    median = values[_quantiles(everyone, 0.5)].mean()
    centred = values - median
    spreads = np.array([arm @ (centred - arm @ centred) ** 2 * (np.count_nonzero(arm) > 1) for arm in arms])
    spreads *= sizes / np.maximum(sizes - 1, SLACK)
    # The SD that the balance table divides by.
    sd = np.sqrt({"atc": spreads[0], "att": spreads[1], "ate": 0}[estimand] or spreads.mean()) or np.ptp(
        values
    )
    # Rare words and levels aren't inflated: a 0/1 column is divided by at least a half (Gelman 2008).
    # The deviations fall and then rise, so a stable sort only has to merge them.
    order = np.argsort(np.abs(centred), kind="stable")[np.count_nonzero(centred == 0) :]
    outwards = everyone[order]
    typical = np.abs(centred[order[_quantiles(outwards / outwards.sum(), 0.5)]]).mean()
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
    # Steps and points are flat between their cuts, so each stretch of values counts as one.
    edges = [np.searchsorted(values, table["centre"][2:], side) for side in ("left", "right")]
    starts = np.setdiff1d(np.concatenate([[0], *edges]), len(values))
    _add_moments(table[:2], values, masses)
    _add_moments(table[2:], values[starts], np.add.reduceat(masses, starts, axis=1))
    return table


def _add_moments(table: np.ndarray, values: FloatArray, masses: FloatArray) -> None:
    """Fill in each feature's gap between the arms, and its variance."""
    features = np.ascontiguousarray(evaluate(values[:, None], table["column"], table).T)
    means = features @ masses.T
    table["gap"], table["variance"] = means[:, 1] - means[:, 0], (features - means[:, 3:]) ** 2 @ masses[3]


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
