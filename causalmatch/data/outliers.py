"""Columns that a few far values rule, and copies of them in which the other values count again.

Values that a wide gap cuts off from the rest are taken for errors or codes. The copy has the median in their place,
and the column itself marks where they were, as in the missing-indicator method. A long tail without such a gap may
be real, so its column stays as it is, and the copy holds normal scores (van der Waerden 1952).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from causalmatch.contracts import Block, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import add_columns
from causalmatch.data.layout import join_columns, table_columns
from causalmatch.data.remembered import map_columns_once
from causalmatch.data.scaling import ROUNDING, Scaler
from causalmatch.data.tally import Tally

# Hampel's identifier, on the upper quartile of the absolute deviations: 6.9 SDs of a normal column.
FENCE = 6.0
# A far value is cut off if it lies this many times as far from the median as the next one in.
GAP, GAP_IN_LONG_TAIL = 3.0, 30.0
# How much values that are cut off, and those of a long tail, must inflate the spread to matter.
CUT_OFF_INFLATION, TAIL_INFLATION = 1.1, 2.0
# More values than this beyond a gap are a second mode, as in topic shares.
STRAY_SHARE = 0.05
KNOTS = np.linspace(-3, 3, 25)
# Whole numbers meet these ratios exactly, and must fall on the same side in any units.
SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Copy:
    """A copy of one column, with `centre` for the values further from it than `cut`.

    Attributes
    ----------
    count, farthest : how many far values the column has, and the most extreme
    is_stray : whether it replaces a few values, cut off from a column which is mostly off its median
    knots, scores : if there are any, the copy interpolates between them
    """

    column: int
    centre: float
    cut: float
    count: int
    farthest: float
    is_stray: bool = False
    knots: FloatArray | None = None
    scores: FloatArray | None = None

    def of(self, values: FloatArray) -> FloatArray:
        """The copy of some values. It is shifted to keep zero at zero, and so is as sparse as they are."""
        values = np.append(values, 0)
        values[np.abs(values - self.centre) > self.cut] = self.centre
        if self.knots is not None and self.scores is not None:
            values = np.interp(values, self.knots, self.scores)
        return values[:-1] - values[-1]


@dataclass(frozen=True)
class Outliers:
    """The copies for one matrix. A long tail with values cut off beyond it has both kinds."""

    copies: Sequence[Copy]

    @classmethod
    def find(cls, matrix: Matrix, *, n_jobs: int | None = 1) -> Self:
        """Search every column. Long tails and rare counts are the nature of a wide block, and get no copy there."""
        copies, start = [], 0
        for width, found in map_columns_once(_band_copies, matrix, n_jobs=n_jobs):
            copies += [replace(copy, column=start + copy.column) for copy in found]
            start += width
        in_table = table_columns(matrix)
        return cls([copy for copy in copies if in_table[copy.column] or copy.is_stray])

    def copy_block(self, block: Block) -> Block:
        """The copies, for a block of rows."""
        values = block[:, [copy.column for copy in self.copies]]
        if isinstance(values, np.ndarray):
            return np.column_stack([copy.of(each) for copy, each in zip(self.copies, values.T, strict=True)])
        values = sparse.csc_array(values)
        for copy, stored in zip(self.copies, np.split(values.data, values.indptr[1:-1]), strict=True):
            stored[:] = copy.of(stored)
        return sparse.csr_array(values)

    def widen_block(self, block: Block) -> Block:
        """A block of rows, followed by the copies."""
        return join_columns([block, self.copy_block(block)]) if self.copies else block

    def widen(self, matrix: Matrix) -> Matrix:
        """A whole matrix, followed by the copies. Each joins the block of its column."""
        columns = np.array([copy.column for copy in self.copies])
        return add_columns(self.copy_block, matrix, beside=columns) if self.copies else matrix

    def scaler(self, widened: Matrix, *, n_jobs: int | None = 1) -> Scaler:
        """The scales of a widened matrix. A column that only marks its cut-off values is scaled as a 0/1 one."""
        least = np.zeros(widened.shape[1])
        for copy in self.copies:
            least[copy.column] = abs(copy.farthest - copy.centre) / 2 * np.isfinite(copy.cut)
        return Scaler.fit(widened, least=least, n_jobs=n_jobs)


def _band_copies(band: Any) -> tuple[int, list[Copy]]:
    rows = Tally.of(band)
    found: dict[int, list[Copy]] = {}
    # A code that fills many rows moves the quantiles of the rows, but not those of the distinct values.
    for tally in (rows, rows.distinct()):
        reach = tally.deviation(-(-3 * tally.n_off_median // 4))
        farthest = tally.deviation(tally.n_off_median)
        suspects = (np.diff(rows.ends) > 2) & (farthest > FENCE * reach)
        for column in np.flatnonzero(suspects & (reach > ROUNDING * np.abs(tally.median))).tolist():
            found[column] = found.get(column) or _copies(
                column, *rows.column(column), tally.median[column], reach[column]
            )
    return band.shape[1], [copy for column in sorted(found) for copy in found[column]]


def _copies(column: int, levels: FloatArray, counts: IntArray, centre: float, reach: float) -> list[Copy]:
    """The copies of a column, if far values rule it. `reach` is the upper quartile of its non-zero deviations."""
    n_rows, deviations = counts.sum(), np.abs(levels - centre)
    ordered = np.sort(deviations)
    # The cap keeps squares finite in a column of p-values or likelihoods.
    cut, relative = _first_gap(ordered, reach, GAP), deviations.clip(max=1e100 * reach) / reach
    kept = counts * (deviations <= cut)
    inside, winsorised = kept @ relative**2, kept @ relative.clip(max=FENCE) ** 2
    # No column is scaled by less than this, so a rare one has no spread for far values to inflate.
    floor = n_rows / 4
    long_tail = inside > TAIL_INFLATION**2 * max(winsorised, floor)
    if long_tail:
        cut, n_far = _first_gap(ordered, reach, GAP_IN_LONG_TAIL), counts @ (relative > FENCE * SLACK)
    elif counts @ relative**2 > CUT_OFF_INFLATION**2 * max(inside, floor):
        n_far = n_rows - kept.sum()
    else:
        return []
    farthest = levels[0] if deviations[0] > deviations[-1] else levels[-1]
    copy, copies, within = Copy(column, centre, cut, int(n_far), farthest), [], deviations <= cut
    if cut < np.inf:
        is_stray = counts @ (deviations == 0) / n_rows < 1 / 2 and counts @ ~within / n_rows < STRAY_SHARE
        copies.append(replace(copy, is_stray=bool(is_stray)))
    if long_tail:
        knots, scores = _normal_scores(np.repeat(levels[within], counts[within]))
        copies.append(replace(copy, knots=knots, scores=scores))
    return copies


def _first_gap(ordered: FloatArray, reach: float, ratio: float) -> float:
    """The middle of the first step beyond the fence that multiplies the deviation by `ratio`, or infinity."""
    inner, outer = ordered[:-1], ordered[1:]
    is_gap = outer > SLACK * np.maximum(FENCE * reach, ratio * inner)
    return np.min((inner + outer)[is_gap] / 2, initial=np.inf)


def _normal_scores(ordered: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Some of the values, and the normal quantiles of their mid-ranks."""
    knots = np.unique(ordered[(special.ndtr(KNOTS) * (len(ordered) - 1)).round().astype(int)])
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    return knots, special.ndtri(ranks / len(ordered))
