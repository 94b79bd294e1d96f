"""Rows that are the same person: no one is their own match, and without replacement a person serves once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from causalmatch.contracts import BoolArray, IntArray
from causalmatch.methods.pools import Pool


@dataclass(frozen=True)
class People:
    """Whose each row is. `person` has shape (n,), with numbers from 0."""

    person: IntArray
    treatment: BoolArray

    @classmethod
    def of(cls, unit: IntArray | None, treatment: BoolArray) -> Self | None:
        """None unless someone has several rows."""
        return None if unit is None or np.bincount(unit).max() == 1 else cls(unit, treatment)

    @cached_property
    def counts(self) -> IntArray:
        """Shape (people, 2): each person's rows among the controls and among the treated."""
        return np.bincount(2 * self.person + self.treatment, minlength=2 * self.person.max() + 2).reshape(
            -1, 2
        )

    @cached_property
    def switcher(self) -> IntArray:
        """Each row's person if they have rows in both arms, and otherwise -1."""
        return np.where(self.counts[self.person].all(axis=1), self.person, -1)

    def most_own_rows(self, arm: int) -> int:
        """The most rows of `arm` that any unit of the other arm must pass over."""
        return int(self.counts[self.counts.all(axis=1), arm].max(initial=0))

    def owners(self, pool: Pool) -> IntArray:
        """The `switcher` of each group, in a pool that is split by it."""
        owners = np.empty(len(pool.sizes), np.int64)
        owners[pool.group] = self.switcher[pool.rows]
        return owners

    def have_only_themselves(self, strata: IntArray) -> BoolArray:
        """Whether all that a row's stratum holds of the other arm is the row's own person."""

        def opposite(cells: IntArray) -> IntArray:
            counts = np.bincount(2 * cells + self.treatment, minlength=2 * cells.max() + 2)
            return counts[2 * cells + ~self.treatment]

        own = np.unique(strata * len(self.counts) + self.person, return_inverse=True)[1]
        return opposite(own) == opposite(strata)

    def linked_strata(self, strata: IntArray, arm: int) -> IntArray:
        """Each row's stratum, once those that share a person's rows of `arm` are joined."""
        rows = self.treatment == arm
        members = sparse.csr_array(
            (np.ones(rows.sum()), (strata[rows], self.person[rows])), (strata.max() + 1, len(self.counts))
        )
        graph = sparse.block_array([[None, members], [members.T, None]])
        return sparse.csgraph.connected_components(graph)[1][strata]
