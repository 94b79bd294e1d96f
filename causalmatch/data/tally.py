"""Medians and other order statistics of all the columns of a band at once, the same for dense and sparse storage."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from causalmatch.contracts import FloatArray, IntArray


@dataclass(frozen=True)
class Tally:
    """Each column's distinct values in ascending order, and how often they occur. The columns follow one another.

    Attributes
    ----------
    levels, counts : (distinct values,)
    ends : (p + 1,) column `j` lies at `ends[j] : ends[j + 1]`
    """

    levels: FloatArray
    counts: IntArray
    ends: IntArray

    @classmethod
    def of(cls, band: Any) -> Self:
        """Count the values of a dense or CSC band that has rows."""
        n_rows, width = band.shape
        if isinstance(band, np.ndarray):
            values, ends = np.sort(band.T).ravel(), n_rows * np.arange(width + 1)
        else:
            # One zero stands for all that aren't stored.
            has_gaps = np.diff(band.indptr) < n_rows
            values = np.insert(band.data, band.indptr[:-1][has_gaps], 0)
            ends = band.indptr + np.cumsum(np.append(0, has_gaps))
            for start, stop in pairwise(ends.tolist()):
                values[start:stop].sort()
        opens = np.ones(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=opens[1:-1])
        opens[ends] = True
        firsts = np.flatnonzero(opens)
        levels, counts, level_ends = values[firsts[:-1]], np.diff(firsts), np.searchsorted(firsts, ends)
        zeros = np.flatnonzero(levels == 0)
        levels[zeros] = 0
        counts[zeros] += (n_rows - np.diff(ends))[np.searchsorted(level_ends, zeros, "right") - 1]
        return cls(levels, counts, level_ends)

    def distinct(self) -> Self:
        """The same values, each counted once."""
        return replace(self, counts=np.ones_like(self.counts))

    def column(self, number: int) -> tuple[FloatArray, IntArray]:
        """One column's levels and counts."""
        part = slice(self.ends[number], self.ends[number + 1])
        return self.levels[part], self.counts[part]

    def sums(self, terms: FloatArray) -> FloatArray:
        """Each column's sum of `terms`, which has one for each level. Row order changes no bit of it."""
        return np.add.reduceat(terms * self.counts, self.ends[:-1])

    @cached_property
    def sizes(self) -> IntArray:
        """The number of values in each column."""
        return np.diff(self._passed[self.ends])

    @cached_property
    def median(self) -> FloatArray:
        """Of each column."""
        return (self._ranked((self.sizes - 1) // 2) + self._ranked(self.sizes // 2)) / 2

    @cached_property
    def n_off_median(self) -> IntArray:
        """How many of each column's values differ from its median."""
        # The mean of two middle values may round to either.
        lower = (self.sizes - 1) // 2
        middle = self._place(np.where(self._ranked(lower) == self.median, lower, self.sizes // 2))
        return self.sizes - self.counts[middle] * (self.levels[middle] == self.median)

    def deviation(self, ranks: IntArray) -> FloatArray:
        """Each column's `ranks`-th least non-zero distance from its median, counting from 1, or 0 if it has none."""
        # The values within that distance are consecutive, so bisection finds where they begin.
        length = (ranks + self.sizes - self.n_off_median).clip(1, self.sizes)
        low, high = np.zeros_like(length), self.sizes - length
        while (undecided := low < high).any():
            first = (low + high) // 2
            beyond = self._ranked(first + length * undecided)
            later = undecided & (self.median - self._ranked(first) > beyond - self.median)
            low, high = np.where(later, first + 1, low), np.where(later, high, first)
        return np.maximum(self.median - self._ranked(low), self._ranked(low + length - 1) - self.median)

    @cached_property
    def _passed(self) -> IntArray:
        """How many values come before each level, and then their number in all."""
        passed = np.zeros(len(self.counts) + 1, np.int64)
        np.cumsum(self.counts, out=passed[1:])
        return passed

    def _place(self, ranks: IntArray) -> IntArray:
        return np.searchsorted(self._passed, self._passed[self.ends[:-1]] + ranks, "right") - 1

    def _ranked(self, ranks: IntArray) -> FloatArray:
        return self.levels[self._place(ranks)]
