"""The missing-indicator method: each gap gets its column's median, and a 0/1 column says where the gaps were.

Balancing both balances the pattern of missingness and the values that were observed (Rosenbaum and Rubin 1984).
The median keeps a 0/1 column two-valued and a sparse one sparse, and no wild value moves it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import (
    dense,
    keep_columns,
    map_blocks,
    map_columns,
    map_rows,
    take_columns,
)
from causalmatch.data.covariates import Covariates
from causalmatch.data.frames import listed
from causalmatch.data.layout import ColumnBlock, Layout, SideBySide, join_columns, layout_of, parts_of
from causalmatch.data.sources import as_matrix, refuse_empty, with_gaps
from causalmatch.exceptions import require_memory, warn

NAMED_IN_INDICATOR = 4
INDICATOR_BLOCK = "(missing)"


@dataclass(frozen=True)
class Filling:
    """How covariates with gaps become complete ones.

    Attributes
    ----------
    supplied : the covariates as they were read, without their matrix
    medians : (p,) floats
    indicator : (p,) ints
        The number of each column's indicator, or -1 if it has no gaps. Columns with the same gaps share one.
    layout : the blocks of the supplied columns, if there are any
    """

    supplied: Covariates
    medians: FloatArray
    indicator: IntArray
    layout: Layout | None

    @classmethod
    def fit(cls, covariates: Covariates, medians: FloatArray | None = None) -> Self:
        """Find the patterns of gaps and, unless they are given, the medians."""
        matrix, patterns = covariates.matrix, dict[bytes, int]()
        gaps, indicator = sparse.csc_array(_gaps(matrix)), np.full(matrix.shape[1], -1)
        refuse_empty(compress(covariates.names, np.diff(gaps.indptr) == matrix.shape[0]))
        if medians is None:
            medians = np.concatenate(list(map_columns(_observed_medians, matrix)))
        for column, (start, stop) in enumerate(pairwise(gaps.indptr)):
            if stop > start:
                indicator[column] = patterns.setdefault(gaps.indices[start:stop].tobytes(), len(patterns))
        return cls(replace(covariates, matrix=None), medians, indicator, layout_of(matrix))

    @cached_property
    def subjects(self) -> list[str]:
        """What each indicator stands for, in the user's own names."""
        return [
            self._name(np.flatnonzero(self.indicator == each)) for each in range(self.indicator.max() + 1)
        ]

    @cached_property
    def is_indicator(self) -> BoolArray:
        """Marks the indicators among the columns of a filled matrix."""
        count, width = len(self.subjects), len(self.indicator)
        start = width if self.layout is None else int(np.sum(self.layout.of_column <= self._host))
        return np.repeat([False, True, False], [start, count, width - start])

    def covariates(self, matrix: Matrix) -> "FilledCovariates":
        """The fitted rows, from their matrix with gaps."""
        supplied, added = self.supplied, [f"missing({subject})" for subject in self.subjects]
        names, blocks = list(supplied.names), dict(supplied.blocks)
        if added:
            start = int(self.is_indicator.argmax())
            names[start:start] = added
        if added and blocks:
            name = [*blocks, INDICATOR_BLOCK][self._host]
            host = blocks.get(name, Covariates(None, [], as_matrix))
            blocks[name] = replace(host, names=[*host.names, *added])
        changed = {"matrix": self._fill(matrix), "names": names, "encode": self.encode, "blocks": blocks}
        return FilledCovariates(**(vars(supplied) | changed), filling=self)

    def encode(self, exog: Any) -> Matrix:
        """New rows in the fitted columns. A gap of a kind that no fitted row had is pointed out."""
        matrix = self.supplied.encode(exog)
        gaps = _gaps(matrix)
        marked = (gaps @ self._members > 0).sum(axis=0)
        counts, expected = gaps.sum(axis=0), np.append(marked, 0)[self.indicator]
        if len(new := np.flatnonzero((counts > 0) & (self.indicator < 0))):
            warn(
                f"The new rows have gaps in {self._name(new)}, and the fitted rows had none, so nothing was learnt "
                "about such rows. The fitted median stands in."
            )
        if len(parted := np.unique(self.indicator[counts < expected])):
            warn(
                f"The fitted rows missed {listed(self.subjects[each] for each in parted)} all together or not at "
                "all. New rows that miss only some are marked as missing all, and keep the values that they have."
            )
        return self._fill(matrix)

    def restore(self, matrix: Matrix) -> Matrix:
        """A filled matrix as it was supplied: without the indicators, and with NaN in the gaps."""
        if not self.subjects:
            return matrix
        flags = take_columns(matrix, np.flatnonzero(self.is_indicator)) > 0
        parts = parts_of(keep_columns(matrix, ~self.is_indicator))
        return self._joined(
            [with_gaps(part, flags, self._members[span].T) for part, span in _spans(parts)], self.layout
        )

    @cached_property
    def _members(self) -> sparse.csr_array:
        """Shape (p, indicators): 1 where a column has that indicator."""
        columns = np.flatnonzero(self.indicator >= 0)
        shape = len(self.indicator), len(self.subjects)
        return sparse.csr_array((np.ones(len(columns)), (columns, self.indicator[columns])), shape)

    @cached_property
    def _host(self) -> int:
        """The block that holds the indicators: the first table, or a new one. A wide block would drown them."""
        blocks = () if self.layout is None else self.layout.blocks
        return next((number for number, block in enumerate(blocks) if block.is_table), len(blocks))

    def _fill(self, matrix: Matrix) -> Matrix:
        gaps, parts, layout = _gaps(matrix), [], self.layout
        for part, span in _spans(parts_of(matrix)):
            if has_gaps := gaps[:, span].nnz > 0:
                require_memory(24 * part.size, "A copy of the covariates, filled in", "Use fewer columns.")
            parts.append(map_rows(partial(_filled, self.medians[span]), part) if has_gaps else part)
        if not self.subjects:
            return self._joined(parts, layout)
        flags = (gaps @ self._members > 0).astype(np.float64)
        if self._host == len(parts):
            parts.append(dense(flags))
        else:
            host = parts[self._host]
            parts[self._host] = join_columns([host, flags if sparse.issparse(host) else dense(flags)])
        if layout is not None:
            blocks = [*layout.blocks, ColumnBlock(INDICATOR_BLOCK, True)][: len(parts)]
            layout = Layout(blocks, np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts]))
        return self._joined(parts, layout)

    @staticmethod
    def _joined(parts: Sequence[Matrix], layout: Layout | None) -> Matrix:
        return as_matrix(parts[0]) if layout is None else SideBySide(list(map(as_matrix, parts)), layout)

    def _name(self, columns: IntArray) -> str:
        """The variables behind some columns. A block that they fill goes by its own name."""
        reads = {int(column): self.supplied.meaning(self.supplied.names[column]).inputs for column in columns}
        for number, block in enumerate(() if self.layout is None else self.layout.blocks):
            assert self.layout is not None
            own = np.flatnonzero(self.layout.of_column == number).tolist()
            if len(own) > 1 and all(column in reads for column in own):
                reads |= dict.fromkeys(own, (block.name,))
        # A product has the gaps of its parts, so it is named only where none of them has this pattern alone.
        fewest = min(map(len, reads.values()))
        names = list(dict.fromkeys(" or ".join(each) for each in reads.values() if len(each) == fewest))
        rest = f" and {len(names) - NAMED_IN_INDICATOR:,} more" if names[NAMED_IN_INDICATOR:] else ""
        return ", ".join(names[:NAMED_IN_INDICATOR]) + rest


@dataclass(frozen=True)
class FilledCovariates(Covariates):
    """Covariates whose gaps are filled in. The indicators are columns, so any subset of the rows knows its gaps."""

    filling: Filling = field(kw_only=True)

    @staticmethod
    def of(covariates: Covariates, medians: FloatArray | None = None) -> "FilledCovariates":
        """Fill covariates that hold NaN."""
        return Filling.fit(covariates, medians).covariates(covariates.matrix)

    @property
    def form(self) -> Covariates:
        return self.filling.supplied

    def as_supplied(self) -> Covariates:
        return replace(self.form, matrix=self.filling.restore(self.matrix))

    def flags(self) -> BoolArray:
        """The indicators, shape (n, patterns)."""
        return take_columns(self.matrix, np.flatnonzero(self.filling.is_indicator)) > 0

    def with_pattern(self, number: int) -> BoolArray:
        """Marks the columns that one indicator stands for."""
        marked = np.zeros(len(self.names), bool)
        marked[~self.filling.is_indicator] = self.filling.indicator == number
        return marked


def _spans(parts: Sequence[Matrix]) -> list[tuple[Matrix, slice]]:
    ends = np.cumsum([0, *(part.shape[1] for part in parts)])
    return [(part, slice(*span)) for part, span in zip(parts, pairwise(ends), strict=True)]


def _gaps(matrix: Matrix) -> sparse.csr_array:
    """True at each NaN."""
    parts = [sparse.vstack(list(map_blocks(_block_gaps, part))) for part in parts_of(matrix)]
    return sparse.csr_array(sparse.hstack(parts))


def _block_gaps(block: Block) -> sparse.csr_array:
    if isinstance(block, np.ndarray):
        return sparse.csr_array(np.isnan(block))
    gaps = sparse.csr_array((np.isnan(block.data), block.indices, block.indptr), block.shape, copy=True)
    gaps.eliminate_zeros()
    return gaps


def _filled(medians: FloatArray, block: Block) -> Block:
    if isinstance(block, np.ndarray):
        return np.where(np.isnan(block), medians, block)
    values = np.where(np.isnan(block.data), medians[block.indices], block.data)
    return sparse.csr_array((values, block.indices, block.indptr), block.shape)


def _observed_medians(band: Any) -> FloatArray:
    if isinstance(band, np.ndarray):
        return np.nanmedian(band, axis=0)
    medians = np.zeros(band.shape[1])
    # A column that is mostly zero has the median 0.
    for column in np.flatnonzero(2 * np.diff(band.indptr) >= band.shape[0]):
        medians[column] = np.nanmedian(band[:, [column]].toarray())
    return medians
