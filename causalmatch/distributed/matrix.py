"""A matrix of covariates or codes whose rows stay on the workers, in runs of consecutive rows."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import Block, IntArray, Matrix
from causalmatch.data.blocks import Result, Sharded, dense_whole, is_sparse, read_only, stack_rows, take_rows
from causalmatch.data.frames import is_nested
from causalmatch.data.layout import SideBySide, parts_of
from causalmatch.distributed.workers import Future, Workers
from causalmatch.exceptions import DataError
from causalmatch.parallel import spans

# A shorter run isn't worth a task of its own.
FEWEST_ROWS = 1_000


UPLOAD_BYTES = 2**25
# Every partition sends a piece to every band, so bands travel in bundles of about this size.
BUNDLE_BYTES = 2**28
MOST_FETCHED_ROWS = 250_000

STAYS = (
    "The covariates stay on the cluster, so they can't be used as one array. Read them through "
    "causalmatch.data.blocks, or bring them into memory with .compute(): client= works with that too."
)


@dataclass(frozen=True)
class Partitions:
    """The rows of `futures[i]` are those from `bounds[i]` up to `bounds[i + 1]`. None is empty."""

    workers: Workers
    futures: Sequence[Future]
    bounds: Sequence[int]

    @classmethod
    def of(cls, workers: Workers, futures: Sequence[Future], lengths: Sequence[int]) -> Self:
        """From runs of known lengths. Those with no rows are left out."""
        kept = [future for future, length in zip(futures, lengths, strict=True) if length]
        return cls(workers, kept, np.cumsum([0, *filter(None, lengths)]).tolist())

    @classmethod
    def persist(cls, workers: Workers, futures: Sequence[Future]) -> Self:
        """Keep the partitions of a user's collection, and refuse any that changes when it is computed again."""
        lengths, checksums = zip(
            *workers.results([workers.submit(_describe, f) for f in futures]), strict=True
        )
        checked = [workers.submit(_unchanged, *pair) for pair in zip(futures, checksums, strict=True)]
        return cls.of(workers, checked, lengths)

    def __len__(self) -> int:
        return self.bounds[-1]

    def __iter__(self) -> Iterator[tuple[Future, slice]]:
        """Each run, with its place among all rows."""
        return zip(self.futures, (slice(*ends) for ends in pairwise(self.bounds)), strict=True)

    @property
    def lengths(self) -> list[int]:
        """The number of rows in each run."""
        return np.diff(self.bounds).tolist()

    def map(self, function: Callable[[Any], Any]) -> Self:
        """New runs of the same lengths."""
        submit = self.workers.ship(function)
        return type(self)(self.workers, [submit(future) for future in self.futures], self.bounds)

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        """Fetch `function(run)` for each run."""
        return list(self.workers.results(self.map(function).futures))

    def select(self, rows: IntArray) -> Self:
        """Only the rows at these distinct, ascending positions."""
        futures, lengths = [], []
        for (future, span), ends in zip(self, pairwise(np.searchsorted(rows, self.bounds)), strict=True):
            if length := int(ends[1] - ends[0]):
                whole = length == span.stop - span.start
                within = rows[slice(*ends)] - span.start
                futures.append(future if whole else self.workers.submit(_select, future, _compact(within)))
                lengths.append(length)
        return self.of(self.workers, futures, lengths)

    def fetch(self, rows: IntArray) -> list[Any]:
        """The rows at these distinct, ascending positions, run by run."""
        return self.workers.client.gather(list(self.select(rows).futures))

    def regroup(self, groups: Sequence[IntArray]) -> Self:
        """For a matrix: a new run for each array of positions, with those rows in that order."""
        futures = []
        for rows in groups:
            distinct, order = np.unique(rows, return_inverse=True)
            futures.append(self.workers.submit(_stack, list(self.select(distinct).futures), _compact(order)))
        return self.of(self.workers, futures, list(map(len, groups)))

    def joined(self, later: Self) -> Self:
        """These runs followed by those of another."""
        return self.of(self.workers, [*self.futures, *later.futures], self.lengths + later.lengths)


@dataclass(frozen=True, eq=False)
class DaskMatrix(Sharded):
    """Runs of rows in their stored type: all arrays, or all CSR arrays."""

    partitions: Partitions
    shape: tuple[int, int]
    nnz: int | None

    @classmethod
    def of(cls, partitions: Partitions) -> Self:
        """Wait for at least one run, and take their measure."""
        widths, counts = zip(*partitions.collect(_measure), strict=True)
        if len(set(widths)) > 1 or len({count is None for count in counts}) > 1:
            raise DataError(
                "The chunks of exog must all have the same columns, and be all dense or all sparse."
            )
        return cls(partitions, (len(partitions), widths[0]), None if counts[0] is None else sum(counts))

    @classmethod
    def upload(cls, workers: Workers, matrix: Matrix) -> Self:
        """Send a matrix in memory to the workers, in runs that keep them all busy."""
        nnz = matrix.nnz if is_sparse(matrix) else None
        n_bytes = sum(part.nbytes for part in parts_of(matrix)) if nnz is None else 16 * nnz
        runs = even_runs(matrix.shape[0], needed=n_bytes / UPLOAD_BYTES, wanted=workers.n_threads)
        futures = [
            workers.store(take_rows(matrix, rows) if isinstance(matrix, SideBySide) else matrix[rows])
            for rows in runs
        ]
        return cls(
            Partitions.of(workers, futures, [rows.stop - rows.start for rows in runs]), matrix.shape, nnz
        )

    @property
    def workers(self) -> Workers:
        """Where the rows are."""
        return self.partitions.workers

    def map_blocks(
        self, function: Callable[..., Result], aligned: tuple[Any, ...], step: int
    ) -> Iterator[Result]:
        futures = self._on_runs(lambda *run: list(_map_blocks(function, step, *run)), aligned)
        return chain.from_iterable(self.workers.results(futures))

    def sum_blocks(self, function: Callable[..., Any], aligned: tuple[Any, ...], step: int) -> Any:
        futures = self._on_runs(lambda *run: sum(_map_blocks(function, step, *run)), aligned)
        return self.workers.fold(sum, futures).result()

    def map_rows(self, function: Callable[..., Block], aligned: tuple[Any, ...], step: int) -> Self:
        futures = self._on_runs(lambda *run: stack_rows(list(_map_blocks(function, step, *run))), aligned)
        return self.of(Partitions(self.workers, futures, self.partitions.bounds))

    def map_columns(self, function: Callable[[Any], Result], step: int) -> Iterator[Result]:
        futures = self._on_bundles(lambda pieces: list(map(function, _bands(pieces, step))), step)
        return chain.from_iterable(self.workers.results(futures))

    def reduce_columns(
        self, function: Callable[[Any], Result], combine: Callable[[Result, Result], Result], step: int
    ) -> Result:
        futures = self._on_bundles(lambda pieces: reduce(combine, map(function, _bands(pieces, step))), step)
        return self.workers.fold(partial(_reduce, combine), futures).result()

    def take_rows(self, rows: IntArray) -> Block:
        if len(rows) > MOST_FETCHED_ROWS:
            raise DataError(
                f"A fit asked for {len(rows):,} rows at once, which is more than a sample. {STAYS}"
            )
        if len(rows) == 0:
            return np.empty((0, self.shape[1])) if self.nnz is None else sparse.csr_array((0, self.shape[1]))
        distinct, order = np.unique(rows, return_inverse=True)
        return take_rows(stack_rows(self.partitions.fetch(distinct)), order)

    def joined(self, later: Matrix) -> Self:
        if self.nnz is not None:
            later = sparse.csr_array(later)
        elif sparse.issparse(later):
            later = dense_whole(later, "a design on dense covariates")
        return self.of(self.partitions.joined(self.upload(self.workers, later).partitions))

    def __getitem__(self, rows: Any) -> Self:
        positions = None if isinstance(rows, tuple) else np.arange(self.shape[0])[rows]
        if positions is None or positions.ndim != 1:
            raise DataError(STAYS)
        runs = self.partitions
        if (np.diff(positions) > 0).all():
            chosen = runs.select(positions)
        else:
            chosen = runs.regroup([positions[span] for span in spans(len(positions), max(runs.lengths))])
        if self.nnz is not None and len(chosen):
            return self.of(chosen)
        return replace(self, partitions=chosen, shape=(len(chosen), self.shape[1]))

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise DataError(STAYS)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no {name!r}. {STAYS}")

    def _on_runs(self, function: Callable[..., Any], aligned: tuple[Any, ...]) -> list[Future]:
        submit = self.workers.ship(function)
        return [submit(run, *(values[rows] for values in aligned)) for run, rows in self.partitions]

    def _on_bundles(self, function: Callable[[list[Any]], Any], step: int) -> list[Future]:
        """Bring some whole columns together on a worker, for each bundle of bands, and apply `function`."""
        n_rows, n_columns = self.shape
        column_bytes = 8 * n_rows if self.nnz is None else 1 + 16 * self.nnz // n_columns
        fair_share = -(-n_columns // self.workers.n_threads)
        width = max(1, min(fair_share, BUNDLE_BYTES // column_bytes))
        submit = self.workers.ship(function)
        return [
            submit([self.workers.submit(_columns, run, columns) for run in self.partitions.futures])
            for columns in spans(n_columns, width)
        ]


def even_runs(n_rows: int, *, needed: float, wanted: float) -> list[slice]:
    """At least as many runs as are `needed` to fit in memory, and up to as many as are `wanted` for speed."""
    n_runs = math.ceil(max(1, needed, min(wanted, n_rows // FEWEST_ROWS)))
    return spans(n_rows, max(1, math.ceil(n_rows / n_runs)))


def _compact(rows: IntArray) -> IntArray | slice:
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows


def _select(run: Any, rows: IntArray | slice) -> Any:
    # A view would keep the whole run in memory, out of Dask's sight.
    return (run.iloc[rows] if isinstance(run, pd.DataFrame) else run[rows]).copy()


def _stack(runs: list[Any], order: IntArray | slice) -> Any:
    return stack_rows(runs)[order]


def _describe(run: Any) -> tuple[int, int]:
    """The number of rows, and a checksum of their values in order."""
    if isinstance(run, pd.DataFrame):
        # Lists can't be hashed, and can't be covariates either.
        flat = run.loc[:, [not is_nested(column) for _, column in run.items()]]
        arrays = [pd.util.hash_pandas_object(flat, categorize=False).to_numpy()]
    else:
        arrays = [run.data, run.indices, run.indptr] if sparse.issparse(run) else [run]
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return run.shape[0], checksum


def _unchanged(run: Any, checksum: int) -> Any:
    if _describe(run)[1] != checksum:
        raise DataError(
            "A partition of the covariates was lost, and Dask computed it again with other values or in another "
            "order, so its rows no longer belong to their treatments. Write the data to storage, such as Parquet "
            "or Zarr, and read them from there."
        )
    return run


def _measure(run: Any) -> tuple[int, int | None]:
    return run.shape[1], run.nnz if sparse.issparse(run) else None


def _map_blocks(function: Callable[..., Result], step: int, run: Any, *aligned: Any) -> Iterator[Result]:
    # Other tasks read the same run.
    run = run if sparse.issparse(run) else read_only(run)
    for rows in spans(run.shape[0], step):
        yield function(take_rows(run, rows), *(values[rows] for values in aligned))


def _reduce(combine: Callable[[Result, Result], Result], results: list[Result]) -> Result:
    return reduce(combine, results)


def _columns(run: Any, columns: slice) -> Any:
    return run[:, columns].copy()


def _bands(pieces: list[Any], step: int) -> Iterator[Any]:
    for columns in spans(pieces[0].shape[1], step):
        band = stack_rows([piece[:, columns] for piece in pieces])
        yield np.asfortranarray(band, np.float64) if isinstance(band, np.ndarray) else sparse.csc_array(band)
