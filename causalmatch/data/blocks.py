"""The only ways to read a covariate matrix, so that none is ever copied or made dense whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix, Traits
from causalmatch.data.layout import SideBySide, join_columns, layout_of, parts_of
from causalmatch.exceptions import DataError, require_memory
from causalmatch.parallel import run_tasks, spans

Result = TypeVar("Result")

BLOCK_BYTES = 2**25
# So many rows stay in the cache while their columns are copied one by one.
TRANSPOSED_ROWS = 512


class Sharded(ABC):
    """Covariates that live on other machines. Each method serves the function of the same name below."""

    shape: tuple[int, int]
    nnz: int | None
    """The number of stored values if the blocks are sparse, and None if they are dense."""

    @abstractmethod
    def map_blocks(
        self, function: Callable[..., Result], aligned: tuple[Any, ...], step: int
    ) -> Iterator[Result]:
        """Apply `function` to blocks of at most `step` rows, where they are."""

    @abstractmethod
    def sum_blocks(self, function: Callable[..., Any], aligned: tuple[Any, ...], step: int) -> Any:
        """As `map_blocks`, with the results added up where they are."""

    @abstractmethod
    def map_columns(self, function: Callable[[FloatArray], Result], step: int) -> Iterator[Result]:
        """Apply `function` to bands of at most `step` whole columns."""

    @abstractmethod
    def reduce_columns(
        self, function: Callable[[Any], Result], combine: Callable[[Result, Result], Result], step: int
    ) -> Result:
        """As `map_columns`, with the results combined where they are."""

    @abstractmethod
    def map_rows(self, function: Callable[..., Block], aligned: tuple[Any, ...], step: int) -> "Sharded":
        """Turn blocks of at most `step` rows into those of a new matrix, which stays where this one is."""

    @abstractmethod
    def take_rows(self, rows: IntArray) -> Block:
        """Fetch a few rows."""

    @abstractmethod
    def joined(self, later: Matrix) -> "Sharded":
        """These rows, followed by some that are in memory."""

    @abstractmethod
    def __getitem__(self, rows: Any) -> "Sharded":
        """Some rows, which stay where they are: a slice, a mask or positions."""


def is_sparse(matrix: Matrix) -> bool:
    """Whether the blocks of a matrix are sparse, wherever it lives."""
    return matrix.nnz is not None if isinstance(matrix, Sharded | SideBySide) else sparse.issparse(matrix)


def map_blocks(
    function: Callable[..., Result],
    matrix: Matrix,
    *aligned: Any,
    width: int = 0,
    n_jobs: int | None = 1,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield `function(block, *parts)` for consecutive blocks of rows, in order.

    A block is float64, and sparse if the matrix is. `parts` are the same rows of the `aligned` arrays.
    `width` is the number of floats that `function` makes for each row, and counts towards the block's size:
    pass the number of columns if it makes the block dense. Blocks don't depend on `n_jobs`.
    """
    step = _rows_per_block(matrix, width)
    if isinstance(matrix, Sharded):
        return matrix.map_blocks(function, aligned, step)

    def apply(rows: slice) -> Result:
        return function(take_rows(matrix, rows), *(values[rows] for values in aligned))

    return run_tasks(apply, spans(matrix.shape[0], step), n_jobs=n_jobs, label=label)


def sum_blocks(
    function: Callable[..., Any],
    matrix: Matrix,
    *aligned: Any,
    width: int = 0,
    n_jobs: int | None = 1,
    label: str | None = None,
) -> Any:
    """The sum of the results of `map_blocks`. Of a matrix on a cluster, only that sum is fetched."""
    if isinstance(matrix, Sharded):
        return matrix.sum_blocks(function, aligned, _rows_per_block(matrix, width))
    return sum(map_blocks(function, matrix, *aligned, width=width, n_jobs=n_jobs, label=label))


def map_taken(
    function: Callable[..., Result], matrix: Matrix, rows: IntArray, *aligned: Any, width: int = 0
) -> Iterator[Result]:
    """As `map_blocks` on `matrix[rows]`, which is never in memory whole. `aligned` arrays run beside `rows`."""
    step = _rows_per_block(matrix, width)
    if isinstance(matrix, Sharded):
        return matrix[rows].map_blocks(function, aligned, step)
    return (
        function(take_rows(matrix, rows[span]), *(values[span] for values in aligned))
        for span in spans(len(rows), step)
    )


def map_rows(function: Callable[..., Block], matrix: Matrix, *aligned: Any, width: int = 0) -> Matrix:
    """A new matrix, with `function(block, *parts)` for each block of rows. It lives where `matrix` does."""
    if isinstance(matrix, Sharded):
        return matrix.map_rows(function, aligned, _rows_per_block(matrix, width))
    return stack_rows(list(map_blocks(function, matrix, *aligned, width=width)))


def map_columns(
    function: Callable[[Any], Result], matrix: Matrix, *, n_jobs: int | None = 1
) -> Iterator[Result]:
    """Yield `function(band)` for consecutive bands of whole columns, for statistics such as medians.

    A band is a float64 array in column order, or a CSC array if the columns are stored sparse.
    """
    if isinstance(matrix, SideBySide):
        return chain.from_iterable(map_columns(function, part, n_jobs=n_jobs) for part in matrix.parts)
    if sparse.issparse(matrix):
        return iter([function(sparse.csc_array(matrix, dtype=np.float64))])
    if isinstance(matrix, Sharded):
        return matrix.map_columns(function, _columns_per_band(matrix))

    def apply(columns: slice) -> Result:
        band = np.empty((matrix.shape[0], columns.stop - columns.start), order="F")
        for rows in spans(len(band), TRANSPOSED_ROWS):
            band[rows] = matrix[rows, columns]
        return function(band)

    return run_tasks(apply, spans(matrix.shape[1], _columns_per_band(matrix)), n_jobs=n_jobs)


def reduce_columns(
    function: Callable[[Any], Result],
    combine: Callable[[Result, Result], Result],
    matrix: Matrix,
    *,
    n_jobs: int | None = 1,
) -> Result:
    """The results of `map_columns`, joined in order by an associative `combine`, for those too large to list."""
    if isinstance(matrix, Sharded):
        return matrix.reduce_columns(function, combine, _columns_per_band(matrix))
    return reduce(combine, map_columns(function, matrix, n_jobs=n_jobs))


def take_rows(matrix: Matrix, rows: IntArray | slice) -> Block:
    """Some rows in float64, sparse if the matrix is. They may be a view, so don't write to them."""
    if isinstance(matrix, Sharded):
        return matrix.take_rows(np.arange(matrix.shape[0])[rows])
    if isinstance(matrix, SideBySide):
        return join_columns([take_rows(part, rows) for part in matrix.parts])
    if sparse.issparse(matrix):
        return sparse.csr_array(_sparse_rows(matrix, rows), dtype=np.float64)
    return np.ascontiguousarray(matrix[rows], dtype=np.float64)


def dense(block: Block) -> FloatArray:
    """A block as an array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


def stack_rows(blocks: list[Block]) -> Block:
    """Consecutive blocks as one."""
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def require_local(matrix: Matrix, user: str) -> None:
    """Refuse covariates on a cluster, for a `user` that would have to fetch them all."""
    if isinstance(matrix, Sharded):
        raise DataError(
            f"{user} needs all the covariates on one machine, and these stay on the cluster. Choose a built-in "
            "that works in blocks, or bring them into memory with .compute(): client= works with that too."
        )


def dense_whole(matrix: Matrix, user: str) -> FloatArray:
    """The whole matrix as a read-only float64 array, for a `user` that can take nothing else."""
    require_local(matrix, user)
    if not (isinstance(matrix, np.ndarray) and matrix.dtype == np.float64):
        require_memory(
            8 * matrix.shape[0] * matrix.shape[1],
            f"A dense copy of the covariates for {user}",
            "Choose one that accepts sparse input, or pass fewer columns.",
        )
        matrix = dense(take_rows(matrix, slice(None)))
    return read_only(matrix)


def take_columns(matrix: Matrix, columns: IntArray) -> FloatArray:
    """A few whole columns, dense."""
    return np.vstack(list(map_blocks(lambda block: dense(block[:, columns]), matrix)))


def add_columns(
    function: Callable[..., Block],
    matrix: Matrix,
    *aligned: Any,
    beside: IntArray | None = None,
    width: int = 0,
) -> Matrix:
    """The matrix, followed by the columns that `function` gives for each block of rows, as in `map_rows`.

    Among declared blocks, each joins that of its entry in `beside`, or else all form a new table.
    """
    if isinstance(matrix, Sharded):
        return map_rows(partial(_with_columns, function), matrix, *aligned, width=width)
    added, layout = map_rows(function, matrix, *aligned, width=width), layout_of(matrix)
    if layout is not None:
        layout = (
            layout.with_table(added.shape[1])
            if beside is None
            else layout.take(np.append(np.arange(matrix.shape[1]), beside))
        )
    return SideBySide([matrix, added], layout)


def keep_columns(matrix: Matrix, kept: BoolArray) -> Matrix:
    """The columns that `kept` marks. Only the parts that lose some are copied."""
    parts, start = [], 0
    for part in parts_of(matrix):
        columns, start = np.flatnonzero(kept[start : start + part.shape[1]]), start + part.shape[1]
        if len(columns) == part.shape[1]:
            parts.append(part)
        elif len(columns):
            parts.append(map_rows(partial(_some_columns, columns), part))
    layout = layout_of(matrix)
    return (
        parts[0]
        if layout is None and len(parts) == 1
        else SideBySide(parts, layout and layout.take(np.flatnonzero(kept)))
    )


def as_accepted(matrix: Matrix, instance: object) -> Matrix:
    """The covariates as stored, or dense for a representation, method or estimator that takes nothing else."""
    return matrix if Traits.of(instance).accepts_sparse else dense_whole(matrix, type(instance).__name__)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that can't be written through. The array itself stays as it was."""
    view = array.view()
    view.flags.writeable = False
    return view


def _sparse_rows(matrix: Any, rows: IntArray | slice) -> Any:
    if not isinstance(rows, slice) or rows.step is not None or matrix.format != "csr":
        return matrix[rows]
    # scipy's slices test the column of every value, and take three times as long as a copy.
    start, stop, _ = rows.indices(matrix.shape[0])
    ends = matrix.indptr[start : max(start, stop) + 1]
    stored = slice(ends[0], ends[-1])
    return sparse.csr_array(
        (matrix.data[stored].copy(), matrix.indices[stored].copy(), ends - ends[0]),
        (len(ends) - 1, matrix.shape[1]),
    )


def _with_columns(function: Callable[..., Block], block: Block, *parts: Any) -> Block:
    return join_columns([block, function(block, *parts)])


def _some_columns(columns: IntArray, block: Block) -> Block:
    return block[:, columns]


def _rows_per_block(matrix: Matrix, width: int) -> int:
    stored = 2 * matrix.nnz // max(matrix.shape[0], 1) if is_sparse(matrix) else matrix.shape[1]
    return _items_per_block(max(stored, width))


def _columns_per_band(matrix: Matrix) -> int:
    return _items_per_block(2 * matrix.nnz // matrix.shape[1] if is_sparse(matrix) else matrix.shape[0])


def _items_per_block(floats_per_item: int) -> int:
    return max(1, BLOCK_BYTES // (8 * max(floats_per_item, 1)))
