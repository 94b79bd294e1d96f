"""What every search takes and returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalmatch.contracts import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Window:
    """A limit applied during a search. A pair is allowed if `|query - reference| <= width` in every column.

    Attributes
    ----------
    queries : (n_queries, c) float64
    references : (n_references, c) float64
    widths : (c,) float64
    """

    queries: FloatArray
    references: FloatArray
    widths: FloatArray


@dataclass(frozen=True)
class Neighbors:
    """Each query's neighbours, laid out as in a CSR matrix, by distance and then by index.

    The neighbours of query `i` are `indices[indptr[i]:indptr[i + 1]]`, and `distances` runs beside them.
    """

    indptr: IntArray
    indices: IntArray
    distances: np.ndarray

    @classmethod
    def from_counts(cls, counts: IntArray, indices: IntArray, distances: np.ndarray) -> Self:
        """Build from the number of neighbours of each query."""
        return cls(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]), indices, distances)

    @classmethod
    def from_pairs(cls, n_queries: int, queries: IntArray, indices: IntArray, distances: np.ndarray) -> Self:
        """Build from pairs in any order."""
        counts = np.bincount(queries, minlength=n_queries)
        if distances.dtype.kind == "i":
            # Where a pair fits in one integer, sorting those is many times faster.
            low, middle = (int(each.max(initial=0)).bit_length() for each in (indices, distances))
            if low + middle + int(n_queries).bit_length() < 64:
                pairs = np.sort((queries.astype(np.int64) << middle | distances) << low | indices)
                return cls.from_counts(
                    counts,
                    (pairs & (2**low - 1)).astype(indices.dtype, copy=False),
                    (pairs >> low & (2**middle - 1)).astype(distances.dtype, copy=False),
                )
        order = np.lexsort((indices, distances, queries))
        return cls.from_counts(counts, indices[order], distances[order])

    @classmethod
    def stack(cls, parts: Iterable["Neighbors"]) -> "Neighbors":
        """Join the results of one or more consecutive blocks of queries. Those of an iterator are never held twice."""
        if isinstance(parts, list) and len(parts) == 1:
            return parts[0]
        counts, indices, distances = _Growing(), _Growing(), _Growing()
        for part in parts:
            counts.append(part.counts)
            indices.append(part.indices)
            distances.append(part.distances)
        return cls.from_counts(counts.values, indices.values, distances.values)

    @property
    def counts(self) -> IntArray:
        """The number of neighbours of each query."""
        return np.diff(self.indptr)

    @property
    def queries(self) -> IntArray:
        """The query of each entry."""
        return np.repeat(np.arange(len(self.indptr) - 1), self.counts)

    def part(self, queries: slice) -> Self:
        """The neighbours of some consecutive queries. They aren't copied."""
        indptr = self.indptr[queries.start : queries.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return type(self)(indptr - indptr[0], self.indices[entries], self.distances[entries])

    def placed(self, queries: IntArray, n_queries: int) -> Self:
        """These lists as those of the distinct `queries`, among `n_queries` whose other lists are empty."""
        counts = np.zeros(n_queries, np.int64)
        counts[queries] = self.counts
        placed = self.from_counts(counts, np.empty_like(self.indices), np.empty_like(self.distances))
        places = np.repeat(placed.indptr[queries] - self.indptr[:-1], self.counts)
        places += np.arange(len(places))
        placed.indices[places], placed.distances[places] = self.indices, self.distances
        return placed

    def where(self, keep: BoolArray) -> Self:
        """Only the entries that `keep` marks. If that is all, they aren't copied."""
        if keep.all():
            return self
        kept_before = np.concatenate([[0], np.cumsum(keep, dtype=np.int64)])
        return type(self)(kept_before[self.indptr], self.indices[keep], self.distances[keep])


class _Growing:
    """An array that grows in place, and has the type that `numpy.concatenate` would give."""

    def __init__(self) -> None:
        self._bytes, self._dtype = bytearray(), np.dtype(bool)

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype)

    def append(self, values: np.ndarray) -> None:
        if (wider := np.promote_types(self._dtype, values.dtype)) != self._dtype:
            self._bytes, self._dtype = bytearray(self.values.astype(wider).data), wider
        self._bytes += np.ascontiguousarray(values, wider).data
