"""Centres and scales of columns, the same for dense and sparse storage."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, FloatArray, Matrix
from causalmatch.data.blocks import dense
from causalmatch.data.layout import Layout, layout_of
from causalmatch.data.remembered import map_columns_once
from causalmatch.data.tally import Tally
from causalmatch.exceptions import DataError, check_choice

Scale: TypeAlias = Literal["auto", "sd"] | None

# A column whose values differ by less than this share of their size differs by rounding alone.
ROUNDING = 1e-14
# A block's columns don't share one unit if the largest SD is this many times their lower quartile.
MIXED_UNITS = 30


def check_scale(scale: object) -> None:
    """Refuse an unknown `scale` setting."""
    check_choice("scale", scale, ("auto", "sd", None))


@dataclass(frozen=True)
class Scaler:
    """Standardises columns in two steps: `standardize(x) == shift(x) + offset`.

    `shift` moves each column's median to zero. That keeps a mostly-zero column sparse, and takes any large
    constant out in float64. The dense remainder, `offset`, is the same for every row.

    Attributes
    ----------
    origin : (p,) the medians
    factor : (p,) one over each scale; 0 for a constant column, unless `scale` is None
    offset : (p,) where the origin lands
    variance : (p,) of the standardised columns
    mean : (p,) of the standardised columns; 0 unless `scale` is None
    """

    origin: FloatArray
    factor: FloatArray
    offset: FloatArray
    variance: FloatArray
    mean: FloatArray

    @classmethod
    def fit(cls, matrix: Matrix, scale: Scale = "auto", *, least: Any = 0.0, n_jobs: int | None = 1) -> Self:
        """Learn the columns' centres and scales.

        "sd" divides by the standard deviation. That inflates rare words and pixels, so "auto" divides by
        at least half the median of the non-zero absolute deviations, and by at least `least`. None neither centres
        nor scales.

        Declared blocks get a total variance in proportion to their weights, whatever their widths.
        """
        check_scale(scale)
        if matrix.shape[0] == 0:
            raise DataError("The covariates have no rows to take centres and scales from.")
        bands = map_columns_once(_band_statistics, matrix, n_jobs=n_jobs)
        median, excess, sd, deviation, off_median = np.hstack(bands)
        if scale is None:
            return cls(median, np.ones_like(sd), median, sd**2, median + excess)
        divisor = sd if scale == "sd" else np.maximum(np.maximum(sd, least), deviation / 2)
        factor = np.divide(1, divisor, out=np.zeros_like(sd), where=sd > ROUNDING * np.abs(median))
        if (layout := layout_of(matrix)) is not None:
            if scale == "auto":
                factor = _as_wholes(factor, sd, off_median, layout, (factor > 0) & (least == 0))
            factor = _by_block(factor, sd, layout)
        return cls(median, factor, -excess * factor, (sd * factor) ** 2, np.zeros_like(sd))

    def shift(self, block: Block) -> Block:
        """`(block - origin) * factor`, sparse if the block is, and equal bit for bit if it isn't."""
        if isinstance(block, np.ndarray):
            shifted = block - self.origin
            shifted *= self.factor
            return shifted
        moved = block - sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(self.origin[None])
        moved.sort_indices()
        moved.data *= self.factor[moved.indices]
        return moved

    def standardize(self, block: Block) -> FloatArray:
        """The block centred and scaled, as a dense array."""
        standardized = dense(self.shift(block))
        standardized += self.offset
        return standardized

    @property
    def row_norm(self) -> float:
        """The root mean square length of the standardised rows."""
        return float(np.sqrt(np.sum(self.variance + self.mean**2)))


def _as_wholes(
    factor: FloatArray, sd: FloatArray, off_median: FloatArray, layout: Layout, among: BoolArray
) -> FloatArray:
    """One factor for each embedding. Scaling its columns one by one would flatten its spectrum."""
    factor = factor.copy()
    for number, block in enumerate(layout.blocks):
        columns = np.flatnonzero((layout.of_column == number) & among)
        # Counts and pixels have no such spectrum, and nor has a table that came as a matrix.
        if block.is_table or 2 * off_median[columns].sum() <= len(columns):
            continue
        if sd[columns].max() < MIXED_UNITS * np.quantile(sd[columns], 1 / 4):
            factor[columns] = 1 / np.sqrt(np.mean(np.square(sd[columns])))
    return factor


def _by_block(factor: FloatArray, sd: FloatArray, layout: Layout) -> FloatArray:
    """Give each block its say. That of the widest table, or else of the narrowest block, stays as it is."""
    weights = np.array([block.weight for block in layout.blocks])
    totals = np.bincount(layout.of_column, np.square(sd * factor), len(weights)) / weights
    tables = totals[[block.is_table for block in layout.blocks]]
    unit = tables.max(initial=0) or totals[totals > 0].min(initial=np.inf)
    return (
        factor
        * np.sqrt(np.divide(unit, totals, out=np.zeros_like(totals), where=totals > 0))[layout.of_column]
    )


def _band_statistics(band: Any) -> FloatArray:
    """Rows of medians, means less medians, SDs, medians of the non-zero absolute deviations, and their shares."""
    tally, n_rows = Tally.of(band), band.shape[0]
    offsets, n_off = tally.levels - np.repeat(tally.median, np.diff(tally.ends)), tally.n_off_median
    total = tally.sums(offsets)
    sd = np.sqrt((tally.sums(offsets * offsets) - total * total / n_rows) / max(n_rows - 1, 1))
    deviation = (tally.deviation((n_off + 1) // 2) + tally.deviation(n_off // 2 + 1)) / 2
    return np.array([tally.median, total / n_rows, sd, deviation, n_off / n_rows])
