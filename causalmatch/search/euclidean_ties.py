"""When Euclidean distances count as tied, and how many tied pairs may be held."""

from collections.abc import Callable

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.exceptions import require_memory
from causalmatch.search.neighbors import Neighbors

# Squared distances within this, in standardised units, are tied: the rule of R's Matching.
TOLERANCE = 1e-10
# Far from the origin, rounding alone moves a squared distance by more than any fixed tolerance.
ROUNDING = 1 + 1e-12

BYTES_PER_PAIR = 48
FEW_PAIRS = 2**22
PILOT_QUERIES = 32


class PairBudget:
    """A running count of the pairs found, which stops a search whose ties would fill the memory."""

    def __init__(self) -> None:
        self.pairs = 0

    def charge(self, pairs: int) -> None:
        """Add to the count."""
        self.pairs += pairs
        require_pairs(self.pairs)


def require_pairs(pairs: float) -> None:
    """Refuse a result of this many pairs unless it fits."""
    if pairs > FEW_PAIRS:
        require_memory(
            BYTES_PER_PAIR * pairs,
            f"Keeping {pairs:,.0f} or more nearest and tied neighbours",
            "Ask for fewer neighbours, or match on covariates that tell more of the rows apart.",
        )


def forecast_pairs(search: Callable[[slice, PairBudget], Neighbors], n_queries: int) -> None:
    """Refuse at once if a few evenly spaced queries show that the whole result can't fit."""
    counts = []
    for row in np.linspace(0, n_queries - 1, PILOT_QUERIES, dtype=int):
        counts.append(len(search(slice(row, row + 1), PairBudget()).indices))
        # One query with many ties says little about the others.
        require_pairs((sum(counts) - max(counts)) * n_queries / PILOT_QUERIES)


def keep_nearest(
    n_queries: int, queries: IntArray, indices: IntArray, squares: FloatArray, k: int, tolerance: float
) -> Neighbors:
    """Of candidate pairs and their squared distances, keep each query's `k` nearest and their ties."""
    found = Neighbors.from_pairs(n_queries, queries, indices, np.sqrt(squares))
    owner = found.queries
    kth = found.distances[np.minimum(found.indptr[:-1] + k, found.indptr[1:])[owner] - 1]
    return found.where(found.distances**2 <= kth**2 * ROUNDING + tolerance)


@compiled(inline="always")
def candidate_limit(square: float, tolerance: float) -> float:
    """A squared distance safely beyond all that `keep_nearest` would call tied with `square`."""
    return (square * ROUNDING + tolerance) * ROUNDING


@compiled(inline="always")
def insert_smallest(smallest: FloatArray, value: float) -> None:
    """Put `value` in its place in an ascending array, whose last entry drops out."""
    place = len(smallest) - 1
    while place > 0 and smallest[place - 1] > value:
        smallest[place] = smallest[place - 1]
        place -= 1
    smallest[place] = value
