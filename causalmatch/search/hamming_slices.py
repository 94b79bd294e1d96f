"""Distances from one query to 512 references at once, with neither XOR nor popcount in the inner loop.

A *slice* is a vector that holds one bit position of all 512 references. With every code taken relative to
a base code,

    distance = bits set in the query + bits set in the reference - 2 * bits set in both,

and the last term is the sum of the slices at which the query has a bit set: about half of them for
unrelated codes, and far fewer near the base. The 512 sums are held in slices too, one for each binary digit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalmatch.compiled import inlined, kernel
from causalmatch.search.hamming_cells import BLOCK
from causalmatch.search.hamming_scan import CHUNK, Kernel, Scan, allowed, next_block, offer
from causalmatch.search.hamming_words import NO_BITS, word_of
from causalmatch.search.simd import INTEGER_LANES as SLICE
from causalmatch.search.simd import (
    aligned_empty,
    keep_loops_rolled,
    least,
    load,
    lowest_bit,
    nonzero_lanes,
    popcount,
    splat,
    store,
    without_lowest_bit,
)
from causalmatch.search.structs import Struct

# The work area holds the slices of each word of a chunk, then of the references' spare bits, then a slice of
# zeros, then the adders' carries. A gap after each word keeps the words out of each other's cache sets.
_WORD_STRIDE = 65 * SLICE
_SPARE = CHUNK * _WORD_STRIDE
_ZEROS = _SPARE + 64 * SLICE
_CARRIES = _ZEROS + SLICE

# For each byte, the positions of the slices of its set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint16
) * np.uint16(SLICE)
# For each byte of a chunk, the position of its first slice, in every lane.
_BYTE_STARTS = (np.arange(CHUNK)[:, None] * _WORD_STRIDE + np.arange(64) // 8 * 8 * SLICE).astype(np.uint16)


@dataclass
class _Scratch(Struct):
    """Working memory. A pair's distance so far is `ceiling[query] - spare[lane] - 2 * its sum`."""

    ceiling: np.ndarray
    spare: np.ndarray
    base: np.ndarray
    marks: np.ndarray
    listed: np.ndarray
    set_bits: np.ndarray
    byte_starts: np.ndarray
    work: np.ndarray
    sums: np.ndarray
    digits: int


def _scratch(n_queries: int, n_words: int) -> _Scratch:
    digits = 4 * -(-(64 * n_words).bit_length() // 4)
    work = aligned_empty(_CARRIES + 4 * CHUNK * SLICE, np.uint64)
    work[_ZEROS:_CARRIES] = 0
    return _Scratch(
        ceiling=np.empty(n_queries, np.int64),
        spare=np.empty(BLOCK, np.int64),
        base=np.empty(n_words, np.uint64),
        marks=np.empty(SLICE, np.int64),
        listed=np.empty(64 * CHUNK + 32, np.uint16),
        set_bits=_SET_BITS,
        byte_starts=_BYTE_STARTS,
        work=work,
        sums=aligned_empty(n_queries * digits * SLICE, np.uint64),
        digits=digits,
    )


@kernel
def _scan_slices(scan: Scan, scratch: _Scratch) -> None:
    """Go through the codes chunk by chunk, and drop a query once every reference is beyond its bound."""
    keep_loops_rolled()
    n_words = (scan.n_bytes + 7) >> 3
    while True:
        n_active, start, size = next_block(scan)
        if n_active == 0:
            return
        first: Any = np.int64(0)
        while n_active:
            last = least(first + CHUNK, n_words)
            _slice_chunk(scan, scratch, start, size, first, last)
            racing, n_active = n_active, 0
            for place in range(racing):
                query = scan.active[place]
                at = query * scratch.digits * SLICE if n_words > CHUNK else 0
                count = _list_slices(scan, scratch, scan.rows[query], first, last)
                ceiling = count + (scratch.ceiling[query] if first else 64 * n_words)
                _add_slices(scratch, count, at, first > 0)
                words = _mark_reaching(scratch, at, ceiling - scan.bounds[query])
                if last < n_words:
                    scratch.ceiling[query], scan.active[n_active] = ceiling, query
                    n_active += words != 0
                    continue
                while words:
                    word, bound = lowest_bit(words), scan.bounds[query]
                    words = without_lowest_bit(words)
                    marks = scratch.marks[word]
                    while marks:
                        lane = 64 * word + lowest_bit(marks)
                        marks = without_lowest_bit(marks)
                        if lane < size and allowed(scan, query, scan.order[start + lane]):
                            found = ceiling - _closeness(scratch, at, lane)
                            offer(scan, query, scan.order[start + lane], found)
                    if words and scan.bounds[query] < bound:
                        words &= _mark_reaching(scratch, at, ceiling - scan.bounds[query])
            first = last
            if last == n_words:
                break


@inlined
def _slice_chunk(scan: Scan, scratch: _Scratch, start: int, size: int, first: int, last: int) -> None:
    """Slice a block's words from `first` to `last`. Their set bits come off `spare`, which is sliced too."""
    keep_loops_rolled()
    codes, n_bytes, base, work = scan.references, scan.n_bytes, scratch.base, scratch.work
    for word in range(first, last):
        base[word] = word_of(scan.middles, start // BLOCK, n_bytes, word)
    for lane in range(BLOCK):
        at = (lane & 63) * SLICE + (lane >> 6)
        # Lanes beyond the last member repeat it, so they never keep a query in the race.
        row = scan.order[start + least(lane, size - 1)]
        left = scratch.spare[lane] if first else 64 * ((n_bytes + 7) >> 3)
        for word in range(first, last):
            bits = word_of(codes, row, n_bytes, word) ^ base[word]
            work[(word - first) * _WORD_STRIDE + at] = bits
            left -= popcount(bits)
        scratch.spare[lane] = work[_SPARE + at] = left
    for word in range(first, last + 1):
        _transpose(work, (word - first) * _WORD_STRIDE if word < last else _SPARE)


@inlined
def _transpose(work: np.ndarray, start: int) -> None:
    """Transpose the 64 by 64 bits in each lane of 64 vectors, by swapping ever smaller corners."""
    keep_loops_rolled()
    size, mask = 32, splat(np.uint64(0xFFFFFFFF))
    while size:
        shift = splat(np.uint64(size))
        for pair in range(32):
            upper = start + (pair + (pair & -size)) * SLICE
            lower = upper + size * SLICE
            a, b = load(work, upper), load(work, lower)
            moved = ((a >> shift) ^ b) & mask
            store(work, upper, a ^ (moved << shift))
            store(work, lower, b ^ moved)
        size >>= 1
        mask = mask ^ (mask << splat(np.uint64(size)))


@inlined
def _list_slices(scan: Scan, scratch: _Scratch, row: int, first: int, last: int) -> int:
    """List the slices of a chunk at which a query differs from the base, and return their number."""
    count = 0
    for word in range(first, last):
        bits = np.int64(word_of(scan.queries, row, scan.n_bytes, word) ^ scratch.base[word])
        for byte in range(8):
            starts = load(scratch.byte_starts, (word - first) * 64 + 8 * byte)
            store(scratch.listed, count, load(scratch.set_bits, (bits & 255) * 8) + starts)
            count += popcount(bits & 255)
            bits >>= 8
    return count


@inlined
def _add(digit: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """A full adder in each bit: the new digit, and the carry."""
    odd = a ^ b
    return digit ^ odd, a ^ ((a ^ digit) & odd)


@inlined
def _add_four(work: np.ndarray, listed: np.ndarray, at: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    ones, a = _add(ones, load(work, listed[at]), load(work, listed[at + 1]))
    ones, b = _add(ones, load(work, listed[at + 2]), load(work, listed[at + 3]))
    twos, carry = _add(twos, a, b)
    return ones, twos, carry


@inlined
def _add_slices(scratch: _Scratch, count: int, at: int, carry_on: bool) -> None:
    """Add the listed slices to the sums whose digits, a multiple of four, start at `sums[at]`.

    A tree of carry-save adders takes sixteen slices into four digits and one carry. The carries are then
    added to the next four digits in the same way.
    """
    keep_loops_rolled()
    work, listed, sums, padding = scratch.work, scratch.listed, scratch.sums, splat(np.uint16(_ZEROS))
    for group in range(scratch.digits >> 2):
        low = at + 4 * SLICE * group
        store(listed, count, padding)
        store(listed, count + 8, padding)
        ones = twos = fours = eights = splat(NO_BITS)
        if carry_on:
            ones, twos = load(sums, low), load(sums, low + SLICE)
            fours, eights = load(sums, low + 2 * SLICE), load(sums, low + 3 * SLICE)
        count = (count + 15) >> 4
        for step in range(count):
            ones, twos, a = _add_four(work, listed, 16 * step, ones, twos)
            ones, twos, b = _add_four(work, listed, 16 * step + 4, ones, twos)
            fours, c = _add(fours, a, b)
            ones, twos, a = _add_four(work, listed, 16 * step + 8, ones, twos)
            ones, twos, b = _add_four(work, listed, 16 * step + 12, ones, twos)
            fours, d = _add(fours, a, b)
            eights, carry = _add(eights, c, d)
            store(work, _CARRIES + step * SLICE, carry)
            listed[step] = _CARRIES + step * SLICE
        store(sums, low, ones)
        store(sums, low + SLICE, twos)
        store(sums, low + 2 * SLICE, fours)
        store(sums, low + 3 * SLICE, eights)


@inlined
def _mark_reaching(scratch: _Scratch, at: int, target: int) -> int:
    """Mark the references with `spare + 2 * sum >= target`. Return a bit for each word that has a mark."""
    keep_loops_rolled()
    target = target if target > 0 else 0
    carry = splat(NO_BITS)
    reached = load(scratch.work, _SPARE) | splat(np.uint64((target & 1) - 1))
    for digit in range(scratch.digits):
        spare = load(scratch.work, _SPARE + (digit + 1) * SLICE)
        total, carry = _add(carry, spare, load(scratch.sums, at + digit * SLICE))
        target >>= 1
        _, reached = _add(reached, total, splat(np.uint64((target & 1) - 1)))
    store(scratch.marks, 0, reached)
    return nonzero_lanes(reached)


@inlined
def _closeness(scratch: _Scratch, at: int, lane: int) -> int:
    """One reference's `spare + 2 * sum`, as a number."""
    keep_loops_rolled()
    total: Any = 0
    for place in range(at + (scratch.digits - 1) * SLICE + (lane >> 6), at - 1, -SLICE):
        total = 2 * total + (np.int64(scratch.sums[place]) >> (lane & 63) & 1)
    return scratch.spare[lane] + 2 * total


# Slicing a block costs about twenty queries, and a sliced pair about a third of a plain one.
SLICES = Kernel(_scan_slices, _scratch, setup=20, gain=3, width=BLOCK)
