"""A blocked scan for wide codes. Matrix products rule pairs out, and the rest are measured directly."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from causalmatch.compiled import compiled
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.parallel import spans
from causalmatch.search.euclidean_ties import (
    FEW_PAIRS,
    PairBudget,
    candidate_limit,
    insert_smallest,
    keep_nearest,
    require_pairs,
)
from causalmatch.search.neighbors import Neighbors, Window

TILE_QUERIES = 256
TILE_REFERENCES = 1024
TASK_PRODUCTS = 2**33
STRIP = 64


class DenseScreen:
    """Lower bounds on squared distances, from single-precision products of centred codes.

    With `slack(x) = error * |x|²` plus a floor for underflow, a pair's squared distance times `scale²` lies
    between its bound and that plus twice the slacks of both rows. `error` covers the rounding of the inputs
    and of a dot product summed in any order.
    """

    def __init__(self, queries: FloatArray, references: FloatArray) -> None:
        self.queries, self.references = queries, references
        self.dtype: Any = np.float32 if references.shape[1] <= 2**13 else np.float64
        self.error = 2 * (references.shape[1] + 8) * float(np.finfo(self.dtype).eps)
        self.centre = np.median(references[:: len(references) // 64 + 1], axis=0)
        extremes = [limit(codes, axis=0) for codes in (queries, references) for limit in (np.min, np.max)]
        self.scale = 1 / max(float(np.abs(extremes - self.centre).max()), 1e-100)
        self.right = np.empty((len(references), references.shape[1] + 2), self.dtype)
        self.reference_slack = np.empty(len(references))
        for rows in spans(len(references), TILE_REFERENCES):
            centred, norms, self.reference_slack[rows] = self._centred(references[rows])
            self.right[rows, :-2], self.right[rows, -2], self.right[rows, -1] = centred, 1, norms

    def tiles(self, rows: slice) -> Iterator[tuple[int, FloatArray, FloatArray]]:
        """Yield each tile's first reference, its bounds, and the slack of the queries."""
        centred, norms, slack = self._centred(self.queries[rows])
        left = np.column_stack([-2 * centred, norms, np.ones(len(norms))]).astype(self.dtype)
        buffer = np.empty(len(left) * TILE_REFERENCES, self.dtype)
        for tile in spans(len(self.right), TILE_REFERENCES):
            out = buffer[: len(left) * (tile.stop - tile.start)].reshape(len(left), -1)
            yield tile.start, np.matmul(left, self.right[tile].T, out=out), slack

    def squares(self, queries: IntArray, references: IntArray) -> FloatArray:
        """The exact squared distances of some pairs."""
        return _dense_squares(self.queries, self.references, queries, references)

    def _centred(self, codes: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        centred = (codes - self.centre) * self.scale
        norms = np.einsum("ij,ij->i", centred, centred)
        slack = self.error * norms + 1e-30
        return centred, norms - slack, slack


class SparseScreen:
    """The bounds of `DenseScreen` for CSR codes, uncentred and in double precision."""

    scale = 1.0

    def __init__(self, queries: sparse.csr_array, references: sparse.csr_array) -> None:
        self.queries, self.references = queries, references
        self.reference_norms, self.reference_slack = self._norms(references)
        self.parts = [(tile, references[tile]) for tile in spans(references.shape[0], 4 * TILE_REFERENCES)]

    def tiles(self, rows: slice) -> Iterator[tuple[int, FloatArray, FloatArray]]:
        """Yield each tile's first reference, its bounds, and the slack of the queries."""
        block = self.queries[rows]
        norms, slack = self._norms(block)
        left = (-2 * block).T.tocsr()
        if np.prod(left.shape) <= min(2**22, 200 * left.nnz):
            left = left.toarray()
        for tile, part in self.parts:
            products = part @ left
            products = products.toarray() if sparse.issparse(products) else products
            bounds = np.add(products.T, self.reference_norms[tile], order="C")
            bounds += norms[:, None]
            yield tile.start, bounds, slack

    def squares(self, queries: IntArray, references: IntArray) -> FloatArray:
        """The exact squared distances of some pairs."""
        return sparse_squares(self.queries, self.references, queries, references)

    @staticmethod
    def _norms(codes: sparse.csr_array) -> tuple[FloatArray, FloatArray]:
        norms = codes.power(2).sum(axis=1)
        slack = 4 * (np.diff(codes.indptr) + 8) * np.finfo(np.float64).eps * norms + 1e-300
        return norms - slack, slack


class ScanSearch:
    """Search by passing every tile of references before a block of queries."""

    def __init__(self, queries: Any, references: Any, k: int, tolerance: float, window: Window) -> None:
        self.k, self.tolerance, self.window = k, tolerance, window
        self.screen = (SparseScreen if sparse.issparse(references) else DenseScreen)(queries, references)
        self.step = int(np.clip(TASK_PRODUCTS // max(references.size, 1), 32, TILE_QUERIES))

    def __call__(self, rows: slice, budget: PairBudget) -> Neighbors:
        screen, window, n_queries = self.screen, self.window, rows.stop - rows.start
        tolerance = self.tolerance * screen.scale**2
        allowed = window.queries[rows], window.references, window.widths
        smallest = np.full((n_queries, self.k), np.inf)
        limits = np.full(n_queries, np.finfo(np.float64).max)
        pairs, lower = np.empty((0, 2), np.int64), np.empty(0)
        kept = Neighbors.from_counts(np.zeros(n_queries, np.int64), np.empty(0, np.int64), np.empty(0))
        pending, n_pending = [], 0
        for first, bounds, slack in screen.tiles(rows):
            if len(lower) < bounds.size:
                pairs, lower = np.empty((bounds.size, 2), np.int64), np.empty(bounds.size)
            used = _screen_tile(
                bounds,
                first,
                slack,
                screen.reference_slack,
                tolerance,
                allowed,
                smallest,
                limits,
                pairs,
                lower,
            )
            pending.append((pairs[:used].copy(), lower[:used].copy()))
            n_pending += used
            last = first + bounds.shape[1] == len(screen.reference_slack)
            if last or n_pending > max(FEW_PAIRS // 4, len(kept.indices)):
                require_pairs(n_pending + len(kept.indices))
                kept = self._measure(rows.start, pending, limits, kept)
                pending, n_pending = [], 0
        budget.charge(len(kept.indices))
        return kept

    def _measure(
        self, offset: int, pending: list[tuple[Any, Any]], limits: FloatArray, kept: Neighbors
    ) -> Neighbors:
        """Merge into `kept` those pending candidates that the latest limits don't rule out."""
        pairs, lower = map(np.concatenate, zip(*pending, strict=True))
        owner, indices = np.ascontiguousarray(pairs[lower <= limits[pairs[:, 0]]].T)
        squares = self.screen.squares(owner + offset, indices)
        return keep_nearest(
            len(limits),
            np.concatenate([kept.queries, owner]),
            np.concatenate([kept.indices, indices]),
            np.concatenate([kept.distances**2, squares]),
            self.k,
            self.tolerance,
        )


def sparse_squares(
    queries: sparse.csr_array, references: sparse.csr_array, left: IntArray, right: IntArray
) -> FloatArray:
    """The squared distances from rows `left` of `queries` to rows `right` of `references`."""
    return _sparse_squares(
        *(queries.indptr, queries.indices, queries.data, left),
        *(references.indptr, references.indices, references.data, right),
    )


@compiled
def _screen_tile(
    bounds: FloatArray,
    first: int,
    query_slack: FloatArray,
    reference_slack: FloatArray,
    tolerance: float,
    window: tuple[FloatArray, FloatArray, FloatArray],
    smallest: FloatArray,
    limits: FloatArray,
    pairs: IntArray,
    lower: FloatArray,
) -> int:
    """Write the allowed pairs whose lower bound is within the k-th upper bound so far, and count them."""
    query_window, reference_window, widths = window
    used, n_columns = 0, bounds.shape[1]
    rounded = np.empty(1, bounds.dtype)
    for query in range(len(bounds)):
        limit = limits[query]
        for start in range(0, n_columns, STRIP):
            if start + STRIP <= n_columns:
                # Most strips hold no candidate, and this test of a whole strip is vectorised.
                rounded[0] = limit
                threshold, any_near = rounded[0], False
                for offset in range(STRIP):
                    any_near |= bounds[query, np.uint64(start + offset)] <= threshold
                if not any_near:
                    continue
            for column in range(start, min(start + STRIP, n_columns)):
                bound, reference = bounds[query, column], first + column
                if bound > limit:
                    continue
                allowed = True
                for each in range(len(widths)):
                    allowed &= (
                        abs(query_window[query, each] - reference_window[reference, each]) <= widths[each]
                    )
                if not allowed:
                    continue
                pairs[used, 0], pairs[used, 1], lower[used] = query, reference, bound
                used += 1
                upper = bound + 2 * (query_slack[query] + reference_slack[reference])
                if upper < smallest[query, -1]:
                    insert_smallest(smallest[query], upper)
                    limit = min(limit, candidate_limit(smallest[query, -1], tolerance))
        limits[query] = limit
    return used


@compiled
def _dense_squares(
    queries: FloatArray, references: FloatArray, left: IntArray, right: IntArray
) -> FloatArray:
    squares = np.empty(len(left))
    for pair in range(len(left)):
        total = 0.0
        for column in range(queries.shape[1]):
            gap = queries[left[pair], column] - references[right[pair], column]
            total += gap * gap
        squares[pair] = total
    return squares


@compiled
def _sparse_squares(
    a_indptr: IntArray,
    a_columns: IntArray,
    a_values: FloatArray,
    a_rows: IntArray,
    b_indptr: IntArray,
    b_columns: IntArray,
    b_values: FloatArray,
    b_rows: IntArray,
) -> FloatArray:
    """Sums run in column order, so they equal those of the dense rows to the last bit."""
    squares = np.empty(len(a_rows))
    for pair in range(len(a_rows)):
        a, a_stop = np.int64(a_indptr[a_rows[pair]]), a_indptr[a_rows[pair] + 1]
        b, b_stop = np.int64(b_indptr[b_rows[pair]]), b_indptr[b_rows[pair] + 1]
        total = 0.0
        while a < a_stop or b < b_stop:
            in_a = b == b_stop or (a < a_stop and a_columns[a] <= b_columns[b])
            in_b = a == a_stop or (b < b_stop and b_columns[b] <= a_columns[a])
            gap = (a_values[a] if in_a else 0.0) - (b_values[b] if in_b else 0.0)
            total += gap * gap
            a, b = a + in_a, b + in_b
        squares[pair] = total
    return squares
