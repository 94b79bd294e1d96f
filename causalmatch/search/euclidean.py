"""Exact Euclidean search, by whichever of a sort, a tree and a scan suits the codes."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from causalmatch.contracts import Block, FloatArray
from causalmatch.data.blocks import dense
from causalmatch.exceptions import check_count, require_memory
from causalmatch.parallel import one_thread, run_tasks, spans
from causalmatch.search.euclidean_line import LineSearch
from causalmatch.search.euclidean_scan import ScanSearch, sparse_squares
from causalmatch.search.euclidean_ties import (
    FEW_PAIRS,
    PILOT_QUERIES,
    ROUNDING,
    TOLERANCE,
    PairBudget,
    forecast_pairs,
    keep_nearest,
    require_pairs,
)
from causalmatch.search.euclidean_tree import TreeSearch
from causalmatch.search.neighbors import Neighbors, Window

# Up to this many products of coordinates, measuring every pair beats setting up a search.
DIRECT_PRODUCTS = 2**21
DIRECT_PAIRS = 2**17
LARGEST_CODE = 1e150


def euclidean_nearest(
    queries: Block,
    references: Block,
    k: int = 1,
    *,
    window: Window | None = None,
    tolerance: float = TOLERANCE,
    n_jobs: int | None = None,
) -> Neighbors:
    """Find each query's `k` nearest references, and all that are tied with the last of them.

    Parameters
    ----------
    queries : (n_queries, d) array or CSR array
    references : (n_references, d) array or CSR array
    k : int
        A query with fewer allowed references gets them all.
    window : Window, optional
        The pairs that are allowed.
    tolerance : float
        Squared distances this close to the k-th, give or take rounding, are tied with it.
    n_jobs : int, optional
        Threads, by default one a core. They never change the result.

    Returns
    -------
    Neighbors
        The distances are unsquared, and summed directly from the differences of the coordinates.
    """
    check_count("k", k)
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be zero or a positive number; got {tolerance!r}.")
    queries, references = _checked_codes(queries, references)
    (n_queries, n_dimensions), n_references = queries.shape, references.shape[0]
    window = checked_window(window, n_queries, n_references)
    k, tolerance, n_pairs = min(int(k), n_references), float(tolerance), n_queries * n_references
    if n_pairs == 0:
        return Neighbors.from_counts(np.zeros(n_queries, np.int64), np.empty(0, np.int64), np.empty(0))
    if n_pairs <= DIRECT_PAIRS and n_pairs * n_dimensions <= DIRECT_PRODUCTS:
        return _among_all_pairs(_squares(queries, references), k, tolerance, window)

    if not len(window.widths):
        require_pairs(n_queries * k)
    search = _choose_search(queries, references, k, tolerance, window)
    blocks, budget = spans(n_queries, search.step), PairBudget()
    # The blocks run on threads of their own, which BLAS's threads would only get in the way of.
    with one_thread("blas") if len(blocks) > 1 else nullcontext():
        if n_pairs > 64 * FEW_PAIRS and n_queries > 32 * PILOT_QUERIES:
            forecast_pairs(search, n_queries)
        parts = run_tasks(lambda rows: search(rows, budget), blocks, n_jobs=n_jobs, label="Matching")
        return Neighbors.stack(list(parts))


def euclidean_distances(queries: Block, references: Block) -> FloatArray:
    """The distance of every pair, shape (n_queries, n_references), as `euclidean_nearest` measures it."""
    queries, references = _checked_codes(queries, references)
    n_queries, n_references = queries.shape[0], references.shape[0]
    if n_queries * n_references > FEW_PAIRS:
        require_memory(
            8 * n_queries * n_references,
            f"A matrix of {n_queries:,} by {n_references:,} distances",
            "Use euclidean_nearest, or pass fewer rows at a time.",
        )
    distances = np.empty((n_queries, n_references))
    for rows in spans(n_queries, max(1, DIRECT_PAIRS // max(n_references, 1))):
        np.sqrt(_squares(queries[rows], references), out=distances[rows])
    return distances


def suits_tree(n_references: int, n_dimensions: int) -> bool:
    """Whether a tree beats a scan. Each further dimension about doubles the points that a tree visits."""
    return 0 < n_dimensions <= max(3, n_references.bit_length() - 8)


def checked_window(window: Window | None, n_queries: int, n_references: int) -> Window:
    """A window in the layout that the kernels take. None becomes one without columns."""
    if window is None:
        return Window(np.empty((n_queries, 0)), np.empty((n_references, 0)), np.empty(0))
    parts = [
        np.require(part, np.float64, ["C", "W"])
        for part in (window.queries, window.references, window.widths)
    ]
    shapes, n_columns = [part.shape for part in parts], parts[2].size
    expected = [(n_queries, n_columns), (n_references, n_columns), (n_columns,)]
    if shapes != expected:
        raise ValueError(f"window must hold arrays of shapes {expected}; got {shapes}.")
    return Window(*parts)


def _choose_search(
    queries: Any, references: Any, k: int, tolerance: float, window: Window
) -> LineSearch | TreeSearch | ScanSearch:
    # Sparse codes narrow enough for a sort or a tree take little more room as its points.
    if queries.shape[1] == 1 and not len(window.widths):
        return LineSearch(dense(queries), dense(references), k, tolerance)
    if suits_tree(*references.shape):
        return TreeSearch(dense(queries), dense(references), k, tolerance, window)
    return ScanSearch(queries, references, k, tolerance, window)


def _among_all_pairs(squares: FloatArray, k: int, tolerance: float, window: Window) -> Neighbors:
    for column, width in enumerate(window.widths):
        squares[np.abs(window.queries[:, column, None] - window.references[:, column]) > width] = np.inf
    kth = np.partition(squares, k - 1, axis=1)[:, k - 1, None]
    owner, indices = np.nonzero((squares <= (kth * ROUNDING + tolerance) * ROUNDING) & (squares < np.inf))
    return keep_nearest(len(squares), owner, indices, squares[owner, indices], k, tolerance)


def _squares(queries: Any, references: Any) -> FloatArray:
    if not sparse.issparse(queries):
        return cdist(queries, references, "sqeuclidean")
    shape = queries.shape[0], references.shape[0]
    return sparse_squares(queries, references, *np.indices(shape).reshape(2, -1)).reshape(shape)


def _checked_codes(queries: Any, references: Any) -> tuple[Any, Any]:
    """Both as C-ordered float64 arrays or, if either is sparse, as canonical CSR arrays."""
    either_sparse = sparse.issparse(queries) or sparse.issparse(references)
    checked = []
    for name, codes in ("queries", queries), ("references", references):
        if np.ndim(codes) != 2:
            raise ValueError(f"{name} must have two dimensions, a row a code; got shape {np.shape(codes)}.")
        if either_sparse:
            codes = sparse.csr_array(codes, dtype=np.float64)
            if not codes.has_canonical_format:
                codes = codes.copy()
                codes.sum_duplicates()
        else:
            codes = np.ascontiguousarray(codes, dtype=np.float64)
        values = codes.data if either_sparse else codes
        if values.size and not -LARGEST_CODE < values.min() <= values.max() < LARGEST_CODE:
            raise ValueError(
                f"{name} must be finite and smaller than {LARGEST_CODE:g} in size; "
                f"got values from {values.min():g} to {values.max():g}."
            )
        checked.append(codes)
    queries, references = checked
    if queries.shape[1] != references.shape[1]:
        raise ValueError(
            "queries and references must have the same number of columns; "
            f"got {queries.shape[1]} and {references.shape[1]}."
        )
    if queries.shape[1] == 0:
        return np.zeros((queries.shape[0], 1)), np.zeros((references.shape[0], 1))
    return queries, references
