"""Distances from 4 queries to 32 references at once, for processors that count bits in vectors.

The references are laid out word by word in a *panel*, over which all the queries pass. The 128 sums of a
*tile* fill sixteen 512-bit registers, so each word that is loaded serves many pairs, and nothing is stored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalmatch.compiled import inlined, kernel
from causalmatch.search.hamming_scan import CHUNK, Kernel, Scan, allowed, next_block, offer
from causalmatch.search.hamming_words import word_of
from causalmatch.search.simd import WIDE_LANES as PANEL
from causalmatch.search.simd import (
    aligned_empty,
    keep_loops_rolled,
    least,
    load_wide,
    load_word,
    lowest_bit,
    negative_lanes,
    popcounts,
    splat_wide,
    store,
    without_lowest_bit,
)
from causalmatch.search.structs import Struct


@dataclass
class _Scratch(Struct):
    """The panel, and the distances of a tile that has a near pair."""

    panel: np.ndarray
    found: np.ndarray


def _scratch(n_queries: int, n_words: int) -> _Scratch:
    return _Scratch(aligned_empty(n_words * PANEL, np.uint64), aligned_empty(4 * PANEL, np.int64))


@kernel
def _scan_tiles(scan: Scan, scratch: _Scratch) -> None:
    keep_loops_rolled()
    while True:
        n_active, start, size = next_block(scan)
        if n_active == 0:
            return
        for first in range(start, start + size, PANEL):
            n_lanes = least(start + size - first, PANEL)
            _lay_out(scan, scratch.panel, first, n_lanes)
            for place in range(0, n_active, 4):
                near, later = _measure_tile(scan, scratch, place, n_active - 1)
                # One loop takes the pairs of all four queries, since each loop's end is a mispredicted branch.
                while near | later:
                    pair = lowest_bit(near) if near else 64 + lowest_bit(later)
                    near, later = without_lowest_bit(near), later if near else without_lowest_bit(later)
                    slot, lane = place + pair // PANEL, pair % PANEL
                    if slot < n_active and lane < n_lanes:
                        query, reference = scan.active[slot], scan.order[first + lane]
                        if allowed(scan, query, reference):
                            offer(scan, query, reference, scratch.found[pair])


@inlined
def _lay_out(scan: Scan, panel: np.ndarray, first: int, n_lanes: int) -> None:
    """Fill the panel. Lanes beyond the last reference repeat it, so they never delay an early exit."""
    keep_loops_rolled()
    codes, n_bytes, whole = scan.references, scan.n_bytes, scan.n_bytes >> 3
    for lane in range(PANEL):
        row = scan.order[first + least(lane, n_lanes - 1)]
        for word in range(whole):
            panel[word * PANEL + lane] = load_word(codes, row * n_bytes + 8 * word)
        if n_bytes & 7:
            panel[whole * PANEL + lane] = word_of(codes, row, n_bytes, whole)


@inlined
def _measure_tile(scan: Scan, scratch: _Scratch, place: int, last: int) -> tuple[int, int]:
    """Return 128 bits that mark the pairs within their bounds, and if there is one, store all the distances."""
    keep_loops_rolled()
    codes, n_bytes, whole = scan.queries, scan.n_bytes, scan.n_bytes >> 3
    row_a, start_a = _enter(scan, place, last)
    row_b, start_b = _enter(scan, place + 1, last)
    row_c, start_c = _enter(scan, place + 2, last)
    row_d, start_d = _enter(scan, place + 3, last)
    a, b, c, d = start_a, start_b, start_c, start_d
    if n_bytes & 7:
        words = load_wide(scratch.panel, whole * PANEL)
        a = _count(a, words, word_of(codes, row_a, n_bytes, whole))
        b = _count(b, words, word_of(codes, row_b, n_bytes, whole))
        c = _count(c, words, word_of(codes, row_c, n_bytes, whole))
        d = _count(d, words, word_of(codes, row_d, n_bytes, whole))
    for first in range(0, whole, CHUNK):
        for word in range(first, least(first + CHUNK, whole)):
            words = load_wide(scratch.panel, word * PANEL)
            a = _count(a, words, load_word(codes, row_a * n_bytes + 8 * word))
            b = _count(b, words, load_word(codes, row_b * n_bytes + 8 * word))
            c = _count(c, words, load_word(codes, row_c * n_bytes + 8 * word))
            d = _count(d, words, load_word(codes, row_d * n_bytes + 8 * word))
        if not negative_lanes(a | b | c | d):
            return 0, 0
    store(scratch.found, 0, a - start_a)
    store(scratch.found, PANEL, b - start_b)
    store(scratch.found, 2 * PANEL, c - start_c)
    store(scratch.found, 3 * PANEL, d - start_d)
    return negative_lanes(a) | negative_lanes(b) << PANEL, negative_lanes(c) | negative_lanes(d) << PANEL


@inlined
def _enter(scan: Scan, place: int, last: int) -> tuple[int, Any]:
    """An active query's row, and a start for its sums that keeps them negative just while they are in bounds."""
    query = scan.active[least(place, last)]
    return scan.rows[query], splat_wide(-1 - scan.bounds[query])


@inlined
def _count(sums: Any, words: Any, word: np.uint64) -> Any:
    return sums + popcounts(words ^ splat_wide(word))


# Counted in instructions, a panel costs about twelve queries, and a tiled pair about a third of a plain one.
TILES = Kernel(_scan_tiles, _scratch, setup=12, gain=3, width=PANEL)
