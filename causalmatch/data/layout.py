"""Covariates that are stored in several matrices, and the named blocks that their columns belong to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, IntArray, Matrix


class ColumnBlock(NamedTuple):
    """A named group of covariates. A table's columns each have their own unit, and a wide block's share one."""

    name: str
    is_table: bool
    weight: float = 1.0


@dataclass(frozen=True)
class Layout:
    """Which of the `blocks` each column is in. `of_column` has shape (p,)."""

    blocks: Sequence[ColumnBlock]
    of_column: IntArray

    @property
    def in_table(self) -> BoolArray:
        """Whether each column belongs to a table."""
        return np.array([block.is_table for block in self.blocks])[self.of_column]

    def take(self, columns: IntArray) -> Self:
        """The layout of some columns, which may repeat."""
        return replace(self, of_column=self.of_column[columns])

    def with_table(self, width: int) -> Self:
        """This layout, followed by a further table."""
        numbers = np.append(self.of_column, np.full(width, len(self.blocks)))
        return type(self)([*self.blocks, ColumnBlock("", True)], numbers)


class SideBySide:
    """Local matrices with the same rows, read as one. Each stays in its own storage, so none is copied.

    Its blocks of rows are sparse if any part is.
    """

    def __init__(self, parts: Sequence[Matrix], layout: Layout | None = None) -> None:
        self.parts: list[Matrix] = [each for part in parts for each in parts_of(part)]
        self.layout, self.shape = layout, (parts[0].shape[0], sum(part.shape[1] for part in parts))
        is_sparse = any(map(sparse.issparse, self.parts))
        self.nnz = sum(part.size for part in self.parts) if is_sparse else None

    def __getitem__(self, rows: Any) -> Self:
        return type(self)([part[rows] for part in self.parts], self.layout)


def parts_of(matrix: Matrix) -> list[Matrix]:
    """The matrices that hold the columns, from left to right."""
    return matrix.parts if isinstance(matrix, SideBySide) else [matrix]


def layout_of(matrix: Matrix) -> Layout | None:
    """The blocks that the user declared, if any."""
    return matrix.layout if isinstance(matrix, SideBySide) else None


def pooled(matrix: Matrix) -> Matrix:
    """The matrix with all tables as one block, and no block with more weight than another."""
    if (layout := layout_of(matrix)) is None:
        return matrix
    blocks = [ColumnBlock("", True), *(block._replace(weight=1.0) for block in layout.blocks)]
    return SideBySide(matrix.parts, Layout(blocks, np.where(layout.in_table, 0, layout.of_column + 1)))


def table_columns(matrix: Matrix) -> BoolArray:
    """Marks the columns that aren't in a wide block."""
    return np.ones(matrix.shape[1], bool) if (layout := layout_of(matrix)) is None else layout.in_table


def join_columns(pieces: Sequence[Block]) -> Block:
    """The same rows of several matrices as one block, which is sparse if any piece is."""
    if any(map(sparse.issparse, pieces)):
        return sparse.hstack(list(map(sparse.csr_array, pieces)), format="csr")
    return np.hstack(pieces)
