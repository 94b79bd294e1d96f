"""Factors with many small levels, found among the columns of a matrix whoever made its dummies."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, map_blocks, take_rows

# A level is small unless it has both this many rows and this share of them.
LARGE_ROWS, LARGE_SHARE = 100, 0.02
# Small levels are many once there is one for every `ROWS_PER_LEVEL` rows, within these bounds.
MANY_LEVELS, ROWS_PER_LEVEL = (8, 20), 20
# Columns count as one factor only if independent ones would have met in this many rows.
CHANCE_MEETINGS = 20
SCREENED_ROWS = 32


@dataclass(frozen=True)
class Factor:
    """Neighbouring 0/1 columns, of which no row has more than one.

    Attributes
    ----------
    columns : (levels,) ints
    small : (levels,) booleans
    codes : (n,) ints
        Each row's level, from 1. Rows with none, such as those of a reference level, have 0.
    """

    columns: IntArray
    small: BoolArray
    codes: IntArray


def many_level_factors(matrix: Matrix, *, n_jobs: int | None = 1) -> list[Factor]:
    """The factors with many small levels, the longest first."""
    n_rows, first = matrix.shape[0], dense(take_rows(matrix, slice(SCREENED_ROWS)))
    many = np.clip(n_rows / ROWS_PER_LEVEL, *MANY_LEVELS)
    columns = np.flatnonzero(np.isin(first, (0, 1)).all(axis=0))
    if len(columns) < many:
        return []
    others, counts = np.zeros((2, len(columns)))
    for block_others, block_counts in map_blocks(partial(_count, columns), matrix, n_jobs=n_jobs):
        others, counts = others + block_others, counts + block_counts
    is_dummy = (others == 0) & (counts > 0)
    columns, counts = columns[is_dummy], counts[is_dummy]
    if len(columns) < many:
        return []
    met = np.max(list(map_blocks(partial(_last_met, columns), matrix, n_jobs=n_jobs)), axis=0)
    # For each column, where the longest run of exclusive columns that ends with it starts.
    starts, places = np.maximum.accumulate(met + 1), np.arange(len(columns))
    small, factors = counts < max(LARGE_ROWS, LARGE_SHARE * n_rows), list[Factor]()
    n_small, sums, squares = (np.append(0, np.cumsum(each)) for each in (small, counts, counts**2))
    while True:
        meetings = ((sums[1:] - sums[starts]) ** 2 - (squares[1:] - squares[starts])) / (2 * n_rows)
        sizes = (n_small[1:] - n_small[starts]) * (meetings >= CHANCE_MEETINGS)
        if sizes.max() < many:
            return factors
        last = int(np.argmax(sizes))
        run = slice(starts[last], last + 1)
        numbers = map_blocks(partial(level_codes, columns[run]), matrix, n_jobs=n_jobs)
        factors.append(Factor(columns[run], small[run], np.concatenate(list(numbers))))
        starts = np.where(places >= run.start, np.maximum(starts, np.minimum(places, last) + 1), starts)


def in_shared_cells(cells: IntArray, treatment: BoolArray) -> BoolArray:
    """Whether each row's cell holds both arms."""
    treated = np.bincount(cells, treatment)
    return ((treated > 0) & (treated < np.bincount(cells)))[cells]


def level_codes(columns: IntArray, block: Block) -> IntArray:
    """`Factor.codes` for a block of rows."""
    return ((block[:, columns] == 1) @ np.arange(1, len(columns) + 1)).clip(max=len(columns))


def _count(columns: IntArray, block: Block) -> tuple[FloatArray, FloatArray]:
    """For each column, the values that are neither 0 nor 1, and the ones."""
    values = block[:, columns]
    ones = (values == 1).sum(axis=0)
    return (values != 0).sum(axis=0) - ones, ones


def _last_met(columns: IntArray, block: Block) -> IntArray:
    """For each of `columns`, the last earlier one that shares a row with it, or -1."""
    ones = sparse.csr_array(block[:, columns] != 0)
    ones.sort_indices()
    same_row = np.diff(np.repeat(np.arange(ones.shape[0]), np.diff(ones.indptr))) == 0
    met = np.full(len(columns), -1)
    np.maximum.at(met, ones.indices[1:][same_row], ones.indices[:-1][same_row])
    return met
