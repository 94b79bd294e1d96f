"""The largest selection of items within linear limits: an integer program, guided by its linear relaxation.

The relaxation is rounded, and swaps and drops then repair the limits. Where that falls short of the relaxation's
bound and the limits are few, branch and bound decides among the items in most doubt. Work is limited by counts, never
by time.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.exceptions import DataError

CORE, WIDER_CORE, MOST_NODES, FEW_LIMITS = 200, 1000, 500, 40
CANDIDATES, MOST_MOVES = 32, 5000
# The part of the random costs, beside an item's worth of 1.
TIE_BREAK = 1e-3


@dataclass(frozen=True)
class Selection:
    """The chosen items, how many more might have been possible, and which limits held the number down."""

    chosen: BoolArray
    n_short: int
    binding: BoolArray


@dataclass(frozen=True)
class SelectionProblem:
    """Choose the most items `z` with `limits @ z ≤ 0`.

    Attributes
    ----------
    limits : (limits, items) floats
    costs : (items,) random floats
        Many selections are usually as large. These pick one like a random sample, and not an extreme one.
    leading, cells : (items,) booleans, and ints from 0
    ratio : int or None
        Each cell must have this many other items for each leading one.
    """

    limits: FloatArray
    costs: FloatArray
    leading: BoolArray
    cells: IntArray
    ratio: int | None

    def solve(self) -> Selection:
        """The largest selection that was found. It is empty if there was none."""
        relaxed, step = self._relax(0), 1 + (self.ratio or 0)
        most, pulls = int(-relaxed.fun / step + 1e-6) * step, np.abs(relaxed.ineqlin.marginals)
        binding, chosen = pulls > pulls.max(initial=0) / 4, np.zeros(len(self.costs), bool)
        if most == 0:
            return Selection(chosen, 0, binding)
        guide = self._relax(TIE_BREAK)
        chosen = self._repaired(self._rounded(guide.x))
        if chosen.sum() < most and len(self.limits) <= FEW_LIMITS:
            searched, proved = self._searched(guide, most, CORE)
            if not (chosen.any() or searched.any()):
                searched, proved = self._searched(guide, most, WIDER_CORE)
            chosen = max(chosen, searched, key=np.count_nonzero)
            most = int(chosen.sum()) if proved else most
        return Selection(chosen, most - int(chosen.sum()), binding)

    @cached_property
    def _ties(self) -> sparse.csr_array:
        if self.ratio is None:
            return sparse.csr_array((0, len(self.cells)))
        signs = np.where(self.leading, self.ratio, -1.0)
        return sparse.csr_array((signs, (self.cells, np.arange(len(signs)))))

    @cached_property
    def _typical(self) -> FloatArray:
        return np.sqrt(np.square(self.limits).mean(axis=1))

    @cached_property
    def _kinds(self) -> IntArray:
        """Items of one kind can be swapped without breaking the ratio."""
        return 2 * self.cells + self.leading

    def _relax(self, tie_break: float) -> Any:
        rules = self.limits, np.zeros(len(self.limits)), self._ties, np.zeros(self._ties.shape[0])
        # Choosing nothing is allowed, so a solution exists. The simplex method can still stall among near ties.
        for method in "highs-ds", "highs-ipm":
            found = optimize.linprog(tie_break * self.costs - 1, *rules, bounds=(0, 1), method=method)
            if found.success:
                return found
        raise DataError(
            f"Cardinality matching's solver gave up ({found.message}). Try another rng, or tolerance."
        )

    def _rounded(self, shares: FloatArray) -> BoolArray:
        """The items with the largest shares, as many of each kind as the shares add up to."""
        quotas = np.floor(np.bincount(self._kinds, shares, 2 * self.cells.max() + 2) + 1e-6)
        if self.ratio is not None:
            quotas[::2] = self.ratio * quotas[1::2]
        ranks = pd.Series(-shares.round(6)).groupby(self._kinds).rank(method="first")
        return ranks.to_numpy() <= quotas[self._kinds]

    def _repaired(self, chosen: BoolArray) -> BoolArray:
        """Swap items, by steepest descent of the squared excess, until the limits hold. Drop some if that sticks."""
        for _ in range(MOST_MOVES):
            levels = self.limits @ chosen
            if (levels <= 1e-9).all():
                return chosen
            # Aiming a little inside ends the descent in finitely many steps.
            levels += self._typical / 20
            order = np.argsort((levels.clip(0) @ self.limits).round(9), kind="stable")
            spare = order[~chosen[order]]
            taken = order[chosen[order] & np.isin(self._kinds[order], self._kinds[spare])]
            best, swap = np.square(levels.clip(0)).sum() - 1e-9, None
            for leaving in taken[-CANDIDATES:]:
                entering = spare[self._kinds[spare] == self._kinds[leaving]][: 4 * CANDIDATES]
                trials = (levels - self.limits[:, leaving])[:, None] + self.limits[:, entering]
                if (excess := np.square(trials.clip(0)).sum(axis=0)).min() < best:
                    best, swap = excess.min(), [leaving, entering[excess.argmin()]]
            if swap is None:
                chosen[self._worst_set(order[chosen[order]])] = False
            else:
                chosen[swap] = False, True
        return np.zeros_like(chosen)

    def _worst_set(self, ranked: IntArray) -> IntArray:
        """The last of the `ranked` items, with as few more as the ratio requires."""
        if self.ratio is None:
            return ranked[-1:]
        ranked = ranked[self.cells[ranked] == self.cells[ranked[-1]]]
        return np.r_[ranked[self.leading[ranked]][-1:], ranked[~self.leading[ranked]][-self.ratio :]]

    def _searched(self, guide: Any, most: int, size: int) -> tuple[BoolArray, bool]:
        """The best selection that agrees with `guide` where that is sure, and whether none can be larger."""
        doubt = np.argsort((guide.lower.marginals - guide.upper.marginals).round(6), kind="stable")
        core, chosen = np.sort(doubt[:size]), guide.x > 0.5
        chosen[core] = False
        rows = sparse.vstack([sparse.csr_array(self.limits), self._ties, np.ones((1, len(chosen)))], "csc")
        low = np.r_[np.full(len(self.limits), -np.inf), np.zeros(self._ties.shape[0] + 1)]
        high, used = np.r_[np.zeros(len(low) - 1), most], rows @ chosen
        found = optimize.milp(
            -np.ones(len(core)),
            integrality=1,
            bounds=(0, 1),
            constraints=(rows[:, core], low - used, high - used),
            options={"mip_rel_gap": 0, "node_limit": MOST_NODES},
        )
        if found.x is None:
            return np.zeros_like(chosen), False
        chosen[core] = found.x > 0.5
        return chosen, found.success and len(core) == len(chosen)
