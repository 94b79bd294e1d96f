"""The Hamming search of one batch of queries through some blocks of references."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from causalmatch.contracts import FloatArray, IntArray, PackedBits
from causalmatch.search import hamming_slices as slices
from causalmatch.search.hamming_cells import Cells
from causalmatch.search.hamming_slices import BLOCK, CHUNK, SLICE
from causalmatch.search.hamming_words import distance
from causalmatch.search.simd import aligned_empty, any_set, inlined, kernel, popcount, splat, store

# A hit is one integer, so that hits sort by query, then by distance, then by reference.
REFERENCE_BITS = 32
DISTANCE_BITS = 21
QUERY_SHIFT = REFERENCE_BITS + DISTANCE_BITS
MAX_BATCH = 2 ** (63 - QUERY_SHIFT)
FAR = 2**DISTANCE_BITS - 1


class SearchInput(NamedTuple):
    """The codes, and the window's arrays, which have no columns if there is no window."""

    queries: PackedBits
    references: PackedBits
    query_keys: FloatArray
    reference_keys: FloatArray
    widths: FloatArray


class Batch(NamedTuple):
    """Queries that are searched together.

    Attributes
    ----------
    rows : (m,) their rows in the problem
    homes : (m,) the block that each searches first, or -1
    heaps : (m, k) max-heaps of the least distances so far, so `heaps[:, 0]` bounds what is still of interest
    """

    rows: IntArray
    homes: IntArray
    heaps: IntArray


class _Scratch(NamedTuple):
    """Working memory. A pair's distance so far is `ceiling[query] - spare[lane] - 2 * its sum`."""

    hits: IntArray
    measured: IntArray
    active: IntArray
    ceiling: IntArray
    spare: IntArray
    base: np.ndarray
    marks: np.ndarray
    listed: np.ndarray
    work: np.ndarray
    sums: np.ndarray
    digits: int


def scan(
    problem: SearchInput, cells: Cells, batch: Batch, blocks: IntArray, at_home: bool
) -> Iterator[IntArray]:
    """Tighten the batch's heaps, and yield the hits that were within their query's bound when they were met.

    With `at_home`, a query searches only its home block, and without it, all the others.
    """
    n_queries, n_words = len(batch.rows), -(-problem.queries.shape[1] // 8)
    digits = 4 * -(-(64 * n_words).bit_length() // 4)
    scratch = _Scratch(
        hits=np.empty(2 * n_queries * min(BLOCK, len(cells.order)), np.int64),
        measured=np.full((n_queries, 2), -1),
        active=np.empty(n_queries, np.int64),
        ceiling=np.empty(n_queries, np.int64),
        spare=np.empty(BLOCK, np.int64),
        base=np.empty(n_words, np.uint64),
        marks=np.empty(SLICE, np.uint64),
        listed=np.empty(slices.LIST_SIZE, np.uint16),
        work=aligned_empty(slices.WORK_SIZE, np.uint64),
        sums=aligned_empty(n_queries * digits * SLICE, np.uint64),
        digits=digits,
    )
    while len(blocks):
        n_done, n_hits = _scan_blocks(problem, cells, batch, blocks, at_home, scratch)
        blocks = blocks[n_done:]
        yield scratch.hits[:n_hits]


@kernel
def _scan_blocks(
    problem: SearchInput, cells: Cells, batch: Batch, blocks: IntArray, at_home: bool, scratch: _Scratch
) -> tuple[int, int]:
    """Scan until the next block might not have room for its hits. Return the numbers of blocks and hits."""
    # Plain zeros would have numba compile every step twice, once for the literal.
    n_hits: Any = np.int64(0)
    for done in range(len(blocks)):
        block = blocks[done]
        members = cells.order[block * BLOCK : (block + 1) * BLOCK]
        n_active: Any = np.int64(0)
        for query in range(len(batch.rows)):
            if (batch.homes[query] == block) != at_home:
                continue
            if _may_hold_match(problem, cells, batch, query, block, scratch.measured[query]):
                scratch.active[n_active] = query
                n_active += 1
        pairs = n_active * len(members)
        if n_hits + pairs > len(scratch.hits):
            return done, n_hits
        # Slicing a block costs about twenty queries, and a sliced pair about a third of a plain one.
        if 3 * pairs < BLOCK * (n_active + 20):
            n_hits = _scan_pairs(problem, batch, scratch.active[:n_active], members, scratch.hits, n_hits)
        else:
            n_hits = _scan_slices(problem, batch, n_active, members, scratch, n_hits)
    return len(blocks), n_hits


@inlined
def _may_hold_match(
    problem: SearchInput, cells: Cells, batch: Batch, query: int, block: int, measured: IntArray
) -> bool:
    """False if the triangle inequality puts every ball of the block beyond the query's bound.

    `measured` remembers a cell and the query's distance from its centre, since a cell may span many blocks.
    """
    for ball in range(cells.first_ball[block], cells.first_ball[block + 1]):
        reach, cell = cells.radii[ball] + batch.heaps[query, 0], cells.cell[ball]
        if reach >= FAR:
            return True
        if measured[0] != cell:
            measured[0], measured[1] = cell, distance(problem.queries, batch.rows[query], cells.centres, cell)
        if measured[1] <= reach:
            return True
    return False


@inlined
def _scan_pairs(
    problem: SearchInput, batch: Batch, active: IntArray, members: IntArray, hits: IntArray, n_hits: int
) -> int:
    for reference in members:
        for query in active:
            row = batch.rows[query]
            if _allowed(problem, row, reference):
                found = distance(problem.queries, row, problem.references, reference)
                n_hits = _offer(batch.heaps, query, reference, found, hits, n_hits)
    return n_hits


@inlined
def _scan_slices(
    problem: SearchInput, batch: Batch, n_active: int, members: IntArray, scratch: _Scratch, n_hits: int
) -> int:
    """Go through the codes chunk by chunk, and drop a query once every reference is beyond its bound."""
    hits, _, active, ceiling, spare, base, marks, listed, work, sums, digits = scratch
    n_words = len(base)
    for query in range(len(ceiling)):
        ceiling[query] = 64 * n_words
    for lane in range(BLOCK):
        spare[lane] = 64 * n_words
    slices.choose_base(problem.references, members, base)

    for first in range(0, n_words, CHUNK):
        slices.slice_chunk(problem.references, members, base, first, spare, work)
        racing, n_active = n_active, 0
        for place in range(racing):
            query = active[place]
            row, at = batch.rows[query], (query * digits * SLICE if n_words > CHUNK else 0)
            if first == 0:
                for digit in range(digits):
                    store(sums, at + digit * SLICE, splat(np.uint64(0)))
            count = slices.list_slices(problem.queries, row, base, first, listed)
            ceiling[query] += count
            slices.add_slices(work, listed, count, sums, at, digits)
            near = slices.lanes_reaching(work, sums, at, digits, ceiling[query] - batch.heaps[query, 0])
            if not any_set(near):
                continue
            if first + CHUNK < n_words:
                active[n_active] = query
                n_active += 1
                continue
            store(marks, 0, near)
            for word in range(SLICE):
                bound, left = batch.heaps[query, 0], marks[word]
                while left:
                    lane = 64 * word + popcount(~left & (left - np.uint64(1)))
                    left &= left - np.uint64(1)
                    if lane < len(members) and _allowed(problem, row, members[lane]):
                        found = ceiling[query] - spare[lane] - 2 * slices.sum_of_lane(sums, at, digits, lane)
                        n_hits = _offer(batch.heaps, query, members[lane], found, hits, n_hits)
                if batch.heaps[query, 0] < bound:
                    target = ceiling[query] - batch.heaps[query, 0]
                    store(marks, 0, slices.lanes_reaching(work, sums, at, digits, target))
        if n_active == 0:
            break
    return n_hits


@inlined
def _allowed(problem: SearchInput, query: int, reference: int) -> bool:
    allowed = True
    for column in range(len(problem.widths)):
        gap = problem.query_keys[query, column] - problem.reference_keys[reference, column]
        allowed &= abs(gap) <= problem.widths[column]
    return allowed


@inlined
def _offer(heaps: IntArray, query: int, reference: int, found: int, hits: IntArray, n_hits: int) -> int:
    """Record a pair unless it is beyond the query's bound, and return the new number of hits."""
    if found > heaps[query, 0]:
        return n_hits
    hits[n_hits] = query << QUERY_SHIFT | found << REFERENCE_BITS | reference
    parent, child = 0, 1
    while child < heaps.shape[1]:
        child += child + 1 < heaps.shape[1] and heaps[query, child + 1] > heaps[query, child]
        if heaps[query, child] <= found:
            break
        heaps[query, parent] = heaps[query, child]
        parent, child = child, 2 * child + 1
    heaps[query, parent] = found
    return n_hits + 1
