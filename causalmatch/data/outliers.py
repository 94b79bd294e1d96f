"""Columns that a few far values rule, and copies of them in which the other values count again.

A far value may be a typing error, a code for "missing" or a true long tail, and the covariates can't tell which.
So the column stays as it is, and its copy stands beside it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import add_columns, map_columns
from causalmatch.data.layout import join_columns, table_columns
from causalmatch.data.scaling import ROUNDING, sorted_entries

# Hampel's identifier, on the upper quartile of the absolute deviations: 6.9 SDs of a normal column.
FENCE = 6.0
# A far value is cut off from the rest if it lies this many times as far from the median as the next one in.
GAP = 3.0
# How much values that are cut off, and those of a long tail, must inflate the spread to matter.
CUT_OFF_INFLATION, TAIL_INFLATION = 1.1, 2.0
# Whole numbers meet these ratios exactly, and must fall on the same side in any units.
SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Outliers:
    """How to make each ruled column's copy. All arrays have an entry for each such column.

    Attributes
    ----------
    columns : ints
    centres : floats
        A value further from its centre than `cuts` is replaced by the centre.
    cuts, fences : floats, which may be infinite
        The remaining values are winsorised at `fences` from the centre.
    counts, farthest : the number of values that are changed, and the most extreme of them
    """

    columns: IntArray
    centres: FloatArray
    cuts: FloatArray
    fences: FloatArray
    counts: IntArray
    farthest: FloatArray

    @classmethod
    def find(cls, matrix: Matrix, *, n_jobs: int | None = 1) -> Self:
        """Search every column but those of wide blocks."""
        found = np.vstack(list(map_columns(_band_outliers, matrix, n_jobs=n_jobs)))
        columns = np.flatnonzero((found[:, 3] > 0) & table_columns(matrix))
        centres, cuts, fences, counts, farthest = found[columns].T
        return cls(columns, centres, cuts, fences, counts.astype(np.intp), farthest)

    def copies(self, block: Block) -> Block:
        """The copies, for a block of rows. Each is shifted to keep zero at zero, and so is as sparse as the block."""
        values, each = block[:, self.columns], np.arange(len(self.columns))
        of_zero = self._tamed(np.zeros(len(each)), each)
        if isinstance(values, np.ndarray):
            return self._tamed(values, each) - of_zero
        values.data = self._tamed(values.data, values.indices) - of_zero[values.indices]
        return values

    def widen_block(self, block: Block) -> Block:
        """A block of rows, followed by the copies."""
        return join_columns([block, self.copies(block)]) if len(self.columns) else block

    def widen(self, matrix: Matrix) -> Matrix:
        """A whole matrix, followed by the copies. Each joins the block of its column."""
        return add_columns(self.copies, matrix, beside=self.columns) if len(self.columns) else matrix

    def _tamed(self, values: FloatArray, which: IntArray) -> FloatArray:
        deviations, fences = values - self.centres[which], self.fences[which]
        kept: BoolArray = np.abs(deviations) <= self.cuts[which]
        return deviations.clip(-fences, fences) * kept


def _band_outliers(band: Any) -> FloatArray:
    found = np.zeros((band.shape[1], 5))
    _fill_outliers(*sorted_entries(band), band.shape[0], found)
    return found


@compiled(error_model="numpy")
def _fill_outliers(nonzero: FloatArray, ends: IntArray, n_rows: int, found: FloatArray) -> None:
    for column in range(len(found)):
        values = nonzero[ends[column] : ends[column + 1]]
        levels, counts = np.zeros(len(values) + 1), np.zeros(len(values) + 1)
        size, zeros = 0, n_rows - len(values)
        for place in range(len(values) + 1):
            if zeros and (place == len(values) or values[place] > 0):
                counts[size], size, zeros = zeros, size + 1, 0
            if place < len(values):
                size += size == 0 or values[place] != levels[size - 1]
                levels[size - 1] = values[place]
                counts[size - 1] += 1
        if size > 2:
            levels, counts = levels[:size], counts[:size]
            # A code that fills many rows moves the quantiles of the rows, but not those of the distinct values.
            if not _judge(levels, counts, counts, found[column]):
                _judge(levels, counts, np.ones(size), found[column])


@compiled(error_model="numpy")
def _judge(levels: FloatArray, counts: FloatArray, masses: FloatArray, found: FloatArray) -> bool:
    """Fill `found` if far values rule the column, with quantiles taken under `masses`."""
    total, passed, centre = 0.0, 0.0, 0.0
    for mass in masses:
        total += mass
    for level, mass in zip(levels, masses):  # noqa: B905
        centre += level / 2 * ((passed < total / 2 <= passed + mass) + (passed <= total / 2 < passed + mass))
        passed += mass

    # Taking the further end each time meets the deviations in descending order.
    order, low, high = np.empty(len(levels), np.intp), 0, len(levels) - 1
    for place in range(len(levels) - 1, -1, -1):
        lower = centre - levels[low] > levels[high] - centre
        order[place] = low if lower else high
        low, high = low + lower, high - (not lower)
    total -= masses[order[0]] * (levels[order[0]] == centre)
    passed, reach, previous, cut = 0.0, 0.0, 0.0, np.inf
    for at in order:
        deviation = abs(levels[at] - centre)
        if passed < 0.75 * total:
            passed, reach = passed + masses[at] * (deviation > 0), deviation
        elif deviation > SLACK * max(FENCE * reach, GAP * previous):
            cut = (previous + deviation) / 2
            break
        previous = deviation
    if reach <= ROUNDING * abs(centre):
        return False

    whole = inside = winsorised = n_rows = n_cut = n_far = 0.0
    for level, count in zip(levels, counts):  # noqa: B905
        deviation = abs(level - centre) / reach
        kept = deviation * reach <= cut
        whole += count * deviation**2
        inside += count * deviation**2 * kept
        winsorised += count * min(deviation, FENCE) ** 2 * kept
        n_rows, n_cut, n_far = (
            n_rows + count,
            n_cut + count * (not kept),
            n_far + count * (deviation > FENCE * SLACK),
        )
    # No column is scaled by less than this, so a rare one has no spread for far values to inflate.
    floor = n_rows / 4
    long_tail = inside > TAIL_INFLATION**2 * max(winsorised, floor)
    if not long_tail and whole <= CUT_OFF_INFLATION**2 * max(inside, floor):
        return False
    found[0], found[1], found[2] = centre, cut, FENCE * reach if long_tail else np.inf
    found[3], found[4] = n_far if long_tail else n_cut, levels[order[-1]]
    return True
