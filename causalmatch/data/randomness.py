"""Random streams, and keys and folds that follow what a row holds, not where it is."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from causalmatch.contracts import Block, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import map_blocks, map_columns, reduce_columns

Keys: TypeAlias = NDArray[np.uint64]

_COLUMN_STEP = 0x9E3779B97F4A7C15


STORED_VALUES = 2**22
FEWEST_STORED_A_COLUMN = 64


@dataclass(frozen=True)
class RowHasher:
    """Hashes where each of a row's values falls among the values that its column held in fitting.

    Only comparisons enter a key, so units and storage don't change it. Unlike `row_keys`, it can be
    applied to one block at a time.

    Attributes
    ----------
    edges : for each column, sorted floats
        Each value is followed by the next float, so that a value and the gap above it rank apart.
    salts : (p,) uint64
    zero_ranks : (p,) where zero falls among the edges
    """

    edges: list[FloatArray]
    salts: Keys
    zero_ranks: IntArray

    @classmethod
    def fit(cls, matrix: Matrix, rng: np.random.Generator) -> Self:
        """Store the distinct values of each column, thinned evenly where they are very many."""
        limit = max(FEWEST_STORED_A_COLUMN, STORED_VALUES // matrix.shape[1])
        edges = [edges for band in map_columns(partial(_band_edges, limit=limit), matrix) for edges in band]
        salts = rng.integers(2**64, size=len(edges), dtype=np.uint64)
        return cls(edges, salts, np.array([column.searchsorted(0, "right") for column in edges]))

    def keys(self, block: Block) -> Keys:
        """A key for each row of a block."""
        columns = sparse.csc_array(block)
        counts = np.diff(columns.indptr)
        ranks = np.empty(columns.nnz, np.uint64)
        for column in np.flatnonzero(counts):
            start, stop = columns.indptr[column : column + 2]
            # Searching in ascending order stays in the cache, which more than repays the sort.
            stored = start + np.argsort(columns.data[start:stop])
            ranks[stored] = self.edges[column].searchsorted(columns.data[stored], "right")
        # Zeros aren't visited: every row starts from their hashes, and other values add the difference.
        of_zero = scramble(self.salts + self.zero_ranks.astype(np.uint64))
        changes = scramble(np.repeat(self.salts, counts) + ranks) - np.repeat(of_zero, counts)
        totals = np.full(block.shape[0], of_zero.sum())
        np.add.at(totals, columns.indices, changes)
        return scramble(totals)

    def all_keys(self, matrix: Matrix) -> Keys:
        """A key for each row of a whole matrix."""
        return np.concatenate(list(map_blocks(self.keys, matrix)))


def child_seed(seed: int, use: str) -> np.random.SeedSequence:
    """A child of `seed`, which never repeats data that were simulated from `seed` or from its first children."""
    return np.random.SeedSequence(seed, spawn_key=(crc32(use.encode()),))


def stream(seed: int, use: str) -> np.random.Generator:
    """The generator for one use of `seed`."""
    return np.random.default_rng(child_seed(seed, use))


def row_keys(matrix: Matrix, *extra: FloatArray, seed: int = 0, n_jobs: int | None = 1) -> Keys:
    """Hash each row's ranks in the columns of `matrix` and in the `extra` vectors.

    Equal rows get equal keys, and neither row order, units nor storage changes one. For other keys on the
    same rows, `scramble(keys + 1)` is far cheaper than another call.
    """
    total = reduce_columns(_band_hash, _side_by_side, matrix, n_jobs=n_jobs)
    for values in extra:
        total = _side_by_side(total, _band_hash(np.asarray(values, dtype=np.float64)[:, None]))
    return scramble(total[0] + scramble(np.array([seed], np.uint64)))


def scramble(values: Keys) -> Keys:
    """The SplitMix64 finaliser: a one-to-one map under which near values land far apart."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return np.bitwise_xor(values, values >> 31)


def evenly_spaced(items: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the items. Of rows sorted by key, this sample keeps twins in proportion."""
    return items if len(items) <= limit else items[np.linspace(0, len(items) - 1, limit).astype(np.int64)]


def _column_factor(column: int) -> np.uint64:
    return np.uint64(pow(_COLUMN_STEP, column, 2**64))


def _side_by_side(left: tuple[Keys, int], right: tuple[Keys, int]) -> tuple[Keys, int]:
    return left[0] + right[0] * _column_factor(left[1]), left[1] + right[1]


def _band_hash(band: Any) -> tuple[Keys, int]:
    n_rows, width = band.shape
    total = np.zeros(n_rows, np.uint64)
    for j in range(width):
        if isinstance(band, np.ndarray):
            rows = np.flatnonzero(band[:, j])
            values = band[rows, j]
        else:
            stored = slice(band.indptr[j], band.indptr[j + 1])
            nonzero = band.data[stored] != 0
            rows, values = band.indices[stored][nonzero], band.data[stored][nonzero]
        order = np.argsort(values)
        values = values[order]
        ranks = np.searchsorted(values, values) + (n_rows - len(values)) * (values > 0)
        # Zeros aren't visited: every row gets their hash, and the others the difference.
        hashes = scramble(np.append(ranks, np.searchsorted(values, 0)).astype(np.uint64) + 1)
        hashes *= _column_factor(j)
        total[rows[order]] += hashes[:-1] - hashes[-1]
        total += hashes[-1]
    return total, width


def _band_edges(band: Any, limit: int) -> list[FloatArray]:
    if isinstance(band, np.ndarray):
        columns = list(band.T)
    else:
        stored = np.split(band.data, band.indptr[1:-1])
        columns = [np.append(values, 0) if len(values) < band.shape[0] else values for values in stored]
    distinct = (evenly_spaced(np.unique(column), limit) for column in columns)
    return [np.column_stack([values, np.nextafter(values, np.inf)]).ravel() for values in distinct]
