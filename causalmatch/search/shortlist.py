"""Good neighbours among very many codes: shortlist on a part of the bits, then rank on all.

This is the filtering by sketches of Lv, Josephson, Wang, Charikar and Li (2006). A shortlist orders references by
their distance on the sketch, and those that tie there by their whole distance. Both are held in one integer, the
*key*, so shortlists from different parts of the references merge like any other neighbours.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from causalmatch.compiled import kernel
from causalmatch.contracts import IntArray, PackedBits
from causalmatch.exceptions import TooLargeError, require_memory
from causalmatch.parallel import progress, run_tasks, spans
from causalmatch.search.hamming import FEW_NEIGHBORS, NEIGHBOR_BYTES, hamming_nearest
from causalmatch.search.hamming_words import distance
from causalmatch.search.neighbors import Neighbors, Window
from causalmatch.search.simd import least, prefetch

# Hadamard planes come in orthogonal sets of at least 256, and a whole set measures better than scattered planes.
RUN_BYTES = 32
FEWEST_RUNS = 4
BITS_PER_SKETCHED_BIT = 10
# A search holds about this many neighbours at a time, and a task measures about this many on all bits.
NEIGHBORS_AT_ONCE, MEASURED_AT_ONCE = 2**22, 2**17
PROBED_QUERIES = 9


def sketched_bytes(n_bytes: int) -> IntArray:
    """The bytes of a code that make its sketch: a tenth, but at least 1,024 bits, in runs.

    Three runs in four come from the first half. RHPT's planes there split the rows evenly, and so tell more than the
    shifted ones, of which a few are enough to tell lengths apart.
    """
    n_runs = n_bytes // RUN_BYTES
    if n_runs < 2 * FEWEST_RUNS:
        return np.arange(n_bytes)
    taken, half = max(FEWEST_RUNS, n_runs // BITS_PER_SKETCHED_BIT), -(-n_runs // 2)
    late = (taken + 2) // 4
    early = taken - late
    runs = np.append(np.arange(early) * half // early, half + np.arange(late) * (n_runs - half) // late)
    return (runs[:, None] * RUN_BYTES + np.arange(RUN_BYTES)).ravel()


def hamming_shortlist(
    queries: PackedBits,
    references: PackedBits,
    length: int,
    *,
    window: Window | None = None,
    n_jobs: int | None = None,
) -> Neighbors:
    """Each query's `length` allowed references with the least keys, and all that tie. `distances` holds the keys."""
    queries, references = np.ascontiguousarray(queries), np.ascontiguousarray(references)
    columns = sketched_bytes(queries.shape[1])
    sketches = references.take(columns, axis=1)

    def shortlists(rows: IntArray) -> Iterator[Neighbors]:
        asking, own = queries[rows], window and replace(window, queries=window.queries[rows])
        try:
            found = hamming_nearest(asking.take(columns, axis=1), sketches, length, window=own, n_jobs=n_jobs)
        except TooLargeError:
            if len(rows) < 2:
                raise
        else:
            step = max(1, len(rows) * MEASURED_AT_ONCE // max(len(found.indices), 1))
            cut = partial(_cut, asking, references, found, length)
            yield from run_tasks(cut, spans(len(rows), step) or [slice(0, 0)], n_jobs=n_jobs)
            return
        # Many codes share a sketch. If their whole distances part them, a few queries at a time will fit.
        probes = rows[np.linspace(0, len(rows) - 1, PROBED_QUERIES).astype(np.int64), None]
        typical = np.median([len(each.indices) for probe in probes for each in shortlists(probe)])
        _require_room(int(typical) * len(rows), NEIGHBOR_BYTES)
        for half in np.array_split(rows, 2):
            yield from shortlists(half)

    def while_they_fit(parts: list[IntArray]) -> Iterator[Neighbors]:
        held = 0
        for rows in progress(parts, label="Shortlisting", total=len(parts)):
            for found in shortlists(rows):
                held += len(found.indices)
                # To merge them takes a second copy.
                _require_room(held, found.indices.itemsize + found.distances.itemsize)
                yield found

    n_parts = int(np.clip(-(-len(queries) * length // NEIGHBORS_AT_ONCE), 1, max(len(queries), 1)))
    return Neighbors.stack(while_they_fit(np.array_split(np.arange(len(queries)), n_parts)))


def ranked(shortlists: Neighbors, n_bytes: int) -> Neighbors:
    """The same references, with their whole distances and in that order."""
    distances = shortlists.distances.astype(np.int64) & (2 ** _whole_bits(n_bytes) - 1)
    return Neighbors.from_pairs(
        len(shortlists.counts), shortlists.queries, shortlists.indices.astype(np.int64), distances
    )


def _cut(
    queries: PackedBits, references: PackedBits, found: Neighbors, length: int, rows: slice
) -> Neighbors:
    """The shortlists of some `rows` of the queries, from the references that were `found` by their sketches."""
    found, shift = found.part(rows), _whole_bits(queries.shape[1])
    keys = found.distances.astype(np.int64) << shift
    _add_distances(queries[rows], references, found.indptr, found.indices, keys)
    found = Neighbors.from_pairs(len(found.counts), found.queries, found.indices, keys)
    last = np.minimum(found.indptr[:-1] + length, found.indptr[1:]) - 1
    found = found.where(found.distances <= found.distances[last[found.queries]])
    # Shortlists are long, and are kept for `extend`.
    keys_end = (8 * len(sketched_bytes(queries.shape[1])) + 1) << shift
    narrow = np.int32 if max(keys_end, len(references)) < 2**31 else np.int64
    return Neighbors(found.indptr, found.indices.astype(narrow), found.distances.astype(narrow))


def _require_room(n_entries: int, bytes_each: int) -> None:
    if n_entries > FEW_NEIGHBORS:
        require_memory(
            n_entries * bytes_each,
            f"Shortlists of about {n_entries:,} rows in all, ties included,",
            'Lower n_candidates. Where many rows are equal, use method="cem" or "entropy", which list no pairs.',
        )


def _whole_bits(n_bytes: int) -> int:
    """The number of a key's low bits that hold the whole distance."""
    return (8 * n_bytes).bit_length()


@kernel
def _add_distances(
    queries: PackedBits, references: PackedBits, indptr: IntArray, indices: IntArray, keys: IntArray
) -> None:
    n_bytes = references.shape[1]
    for query in range(len(queries)):
        for entry in range(indptr[query], indptr[query + 1]):
            # The references lie all over the memory, and waiting for one takes longer than measuring it.
            coming = indices[least(entry + 2, len(indices) - 1)]
            for at in range(0, n_bytes, 64):
                prefetch(references, coming * n_bytes + at)
            keys[entry] += distance(queries, query, references, indices[entry])
