"""The largest selection of items within linear limits: an integer program, cut down by its linear relaxation."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from causalmatch.contracts import BoolArray, FloatArray

# The integer search has this many items to choose among at first. Its limit is on work, since time would vary.
FIRST_CORE, MOST_NODES = 200, 500


@dataclass(frozen=True)
class Selection:
    """The chosen items, how many more might have been possible, and which limits held the number down."""

    chosen: BoolArray
    n_short: int
    binding: BoolArray


def largest_selection(limits: FloatArray, ties: sparse.csr_array, costs: FloatArray, step: int) -> Selection:
    """The most items `z` with `limits @ z ≤ 0` and `ties @ z = 0`, which makes their number a multiple of `step`.

    Many selections are usually as large. Random `costs` then pick one like a random sample, and not an extreme one.
    """
    n_items, n_limits = len(costs), len(limits)
    rules = {"A_ub": sparse.csr_array(limits), "b_ub": np.zeros(n_limits), "bounds": (0, 1)}
    relaxed = optimize.linprog(-np.ones(n_items), A_eq=ties, b_eq=np.zeros(ties.shape[0]), **rules)
    most, pulls = int(-relaxed.fun / step + 1e-6) * step, np.abs(relaxed.ineqlin.marginals)
    binding, chosen = pulls > pulls.max(initial=0) / 4, np.zeros(n_items, bool)
    if most == 0:
        return Selection(chosen, 0, binding)
    sized, totals = sparse.vstack([ties, np.ones((1, n_items))]), np.zeros(ties.shape[0] + 1)
    totals[-1] = min(most, -relaxed.fun)
    guide = optimize.linprog(costs, A_eq=sized, b_eq=totals, **rules)
    guide = guide if guide.success else relaxed
    # Items that the relaxation is sure of stay as it has them.
    doubt = np.argsort((guide.lower.marginals - guide.upper.marginals).round(6), kind="stable")
    rows = sparse.csc_array(sparse.vstack([rules["A_ub"], sized]))
    low = np.r_[np.full(n_limits, -np.inf), np.zeros(len(totals))]
    high, size = (
        np.r_[np.zeros(n_limits + ties.shape[0]), most],
        max(FIRST_CORE, n_limits + 3 * ties.shape[0]),
    )
    while True:
        core, chosen = np.sort(doubt[:size]), guide.x > 0.5
        chosen[core] = False
        used = rows @ chosen
        found = optimize.milp(
            -np.ones(len(core)),
            integrality=1,
            bounds=(0, 1),
            constraints=(rows[:, core], low - used, high - used),
            options={"mip_rel_gap": 0, "node_limit": MOST_NODES},
        )
        if found.x is not None:
            chosen[core] = found.x > 0.5
            proved = found.success and size >= n_items
            return Selection(chosen, 0 if proved else most - int(chosen.sum()), binding)
        if size >= n_items:
            return Selection(np.zeros(n_items, bool), 0, binding)
        size *= 2
