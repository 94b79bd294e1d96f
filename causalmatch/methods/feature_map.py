"""From a block of covariates to its features `Φ`, and to products with them that never form `Φ`."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.compiled import inlined, kernel
from causalmatch.contracts import Block, FloatArray, IntArray
from causalmatch.search.simd import keep_loops_rolled

LINEAR, SQUARE, STEP, POINT = range(4)


def evaluate(block: FloatArray, columns: IntArray, table: np.ndarray) -> FloatArray:
    """The features in `table`, each read from its entry of `columns`."""
    features = np.empty((len(block), len(columns)))
    _evaluate(*map(_plain, (block, columns, table["kind"], table["centre"], table["factor"])), features)
    return features


def expand(table: np.ndarray, block: Block) -> Block:
    """The features of a block, which are sparse if it is."""
    if isinstance(block, np.ndarray):
        return evaluate(block, table["column"], table)
    values = block[:, table["column"]]
    [stored] = evaluate(values.data[None], np.arange(values.nnz), table[values.indices])
    # A constant added to a feature changes no weight, so zeros can stay zeros.
    values.data = stored - _of_zero(table)[values.indices]
    return values


class Layers(NamedTuple):
    """A table of features, stacked so that a layer has one kind and at most one feature of each column.

    Attributes
    ----------
    kinds : (layers,)
    centres, factors, of_zero : (layers, p)
    places : (features,) where each feature lies in those arrays, once they are flat
    """

    kinds: IntArray
    centres: FloatArray
    factors: FloatArray
    of_zero: FloatArray
    places: IntArray

    @classmethod
    def of(cls, table: np.ndarray, n_columns: int) -> Self:
        """Stack the features of a matrix of `n_columns`."""
        repeat = pd.Series(table["kind"]).groupby([table["kind"], table["column"]]).cumcount()
        keys, layer = np.unique(table["kind"] * len(table) + repeat.to_numpy(np.intp), return_inverse=True)
        places, values = layer * n_columns + table["column"], np.zeros((3, len(keys) * n_columns))
        values[:, places] = table["centre"], table["factor"], _of_zero(table)
        centres, factors, of_zero = values.reshape(3, len(keys), n_columns)
        return cls(keys // max(len(table), 1), centres, factors, of_zero, places)

    def spread(self, values: FloatArray, empty: float = 0) -> FloatArray:
        """A value for each feature, in the shape of `centres`."""
        layered = np.full(self.centres.shape, empty, float)
        layered.flat[self.places] = values
        return layered

    def times(self, slopes: FloatArray, block: Block) -> FloatArray:
        """`expand(block) @ slopes`, for slopes that have been `spread`."""
        if isinstance(block, np.ndarray):
            terms = np.zeros(block.shape)
            _dense_times(*map(_plain, (block, *self[:3], slopes)), terms)
            return np.einsum("ij->i", terms)
        products = np.zeros(block.shape[0])
        _sparse_times(*_entries(block), *map(_plain, (*self[:4], slopes)), products)
        return products

    def totals(self, block: Block, weights: FloatArray) -> FloatArray:
        """`weights @ expand(block)`."""
        totals = np.zeros(self.centres.shape)
        if isinstance(block, np.ndarray):
            _dense_totals(*map(_plain, (block, *self[:3], weights)), totals)
        else:
            _sparse_totals(*_entries(block), *map(_plain, (*self[:4], weights)), totals)
        return totals.flat[self.places]

    def moments(self, block: Block, weights: FloatArray) -> FloatArray:
        """For a sparse block: the weighted products of each column's features, and as a last row their sums.

        The shape is (p, layers + 1, layers).
        """
        moments = np.zeros((block.shape[1], len(self.kinds) + 1, len(self.kinds)))
        _sparse_moments(
            *_entries(block), *map(_plain, (*self[:4], weights)), np.empty(len(self.kinds)), moments
        )
        return moments


def _plain(array: np.ndarray) -> np.ndarray:
    """One layout, so that each kernel is compiled once."""
    return np.require(array, requirements=["C", "W"])


def _entries(block: sparse.csr_array) -> tuple[IntArray, IntArray, FloatArray]:
    return block.indptr.astype(np.uintp), block.indices.astype(np.uint32), _plain(block.data)


def _of_zero(table: np.ndarray) -> FloatArray:
    return evaluate(np.zeros((1, 1)), np.zeros(len(table), np.intp), table)[0]


@inlined
def _feature(kind: int, offset: float, factor: float) -> float:
    """Shape is expected to matter less than location, so its features are smaller."""
    if kind == LINEAR:
        return offset * factor
    if kind == SQUARE:
        square = (offset * factor) * (offset * factor)
        # The cap keeps a wild value from ruling the square.
        return (square if square < 9 else 9.0) / 4
    if kind == STEP:
        # Rows on the cut count half, so that negating a column changes nothing.
        return (0.25 if offset > 0 else 0.0) - (0.25 if offset < 0 else 0.0)
    return 0.5 if offset == 0 else 0.0


@kernel
def _evaluate(
    block: FloatArray,
    columns: IntArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    features: FloatArray,
) -> None:
    keep_loops_rolled()
    for row in range(len(block)):
        for at in range(len(columns)):
            features[row, at] = _feature(kinds[at], block[row, columns[at]] - centres[at], factors[at])


@kernel
def _dense_times(
    block: FloatArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    slopes: FloatArray,
    terms: FloatArray,
) -> None:
    for row in range(len(block)):
        for layer in range(len(kinds)):
            kind = kinds[layer]
            for at in range(block.shape[1]):
                feature = _feature(kind, block[row, at] - centres[layer, at], factors[layer, at])
                terms[row, at] += slopes[layer, at] * feature


@kernel
def _dense_totals(
    block: FloatArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    weights: FloatArray,
    totals: FloatArray,
) -> None:
    for row in range(len(block)):
        weight = weights[row]
        for layer in range(len(kinds) if weight else 0):
            kind = kinds[layer]
            for at in range(block.shape[1]):
                feature = _feature(kind, block[row, at] - centres[layer, at], factors[layer, at])
                totals[layer, at] += weight * feature


@kernel
def _sparse_times(
    indptr: IntArray,
    columns: IntArray,
    values: FloatArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    of_zero: FloatArray,
    slopes: FloatArray,
    products: FloatArray,
) -> None:
    for layer in range(len(kinds)):
        kind = kinds[layer]
        for row in range(len(products)):
            total = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                at = columns[entry]
                feature = _feature(kind, values[entry] - centres[layer, at], factors[layer, at])
                total += slopes[layer, at] * (feature - of_zero[layer, at])
            products[row] += total


@kernel
def _sparse_totals(
    indptr: IntArray,
    columns: IntArray,
    values: FloatArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    of_zero: FloatArray,
    weights: FloatArray,
    totals: FloatArray,
) -> None:
    for layer in range(len(kinds)):
        kind = kinds[layer]
        for row in range(len(weights)):
            weight = weights[row]
            for entry in range(indptr[row], indptr[row + 1] if weight else indptr[row]):
                at = columns[entry]
                feature = _feature(kind, values[entry] - centres[layer, at], factors[layer, at])
                totals[layer, at] += weight * (feature - of_zero[layer, at])


@kernel
def _sparse_moments(
    indptr: IntArray,
    columns: IntArray,
    values: FloatArray,
    kinds: IntArray,
    centres: FloatArray,
    factors: FloatArray,
    of_zero: FloatArray,
    weights: FloatArray,
    features: FloatArray,
    moments: FloatArray,
) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        for entry in range(indptr[row], indptr[row + 1] if weight else indptr[row]):
            at = columns[entry]
            for layer in range(len(kinds)):
                feature = _feature(kinds[layer], values[entry] - centres[layer, at], factors[layer, at])
                features[layer] = feature - of_zero[layer, at]
            for layer in range(len(kinds)):
                moments[at, len(kinds), layer] += weight * features[layer]
                for other in range(len(kinds) if features[layer] else 0):
                    moments[at, layer, other] += weight * features[layer] * features[other]
