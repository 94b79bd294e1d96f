"""The cheapest links between two sides that give every item a number of links within its limits.

This is a minimum-cost flow, solved by shortest augmenting paths (Ahuja, Magnanti and Orlin 1993, section 9.7). Each
item has a price. No link costs less than its two prices, and one that is used costs just that. An item with a
positive price has its fewest links, and one with a negative price its most.
"""

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import IntArray
from causalmatch.parallel import run_tasks, spans

FORBIDDEN = -1
UNREACHED = 2**62
ITEMS_A_TASK = 16
# The fields of an item's record, and the end of a list of links.
PRICE, DEGREE, FIRST, NONE = 0, 1, 2, -1


def cheapest_cover(
    costs: IntArray, row_limits: tuple[int, int], column_limits: tuple[int, int]
) -> tuple[IntArray, IntArray]:
    """The rows and columns of the links. Each side's limits are the fewest and the most links of an item.

    `costs` are positive int32, or `FORBIDDEN`. Where the fewest can't all be had, as few as possible are missed.
    It is quickest with the larger side as the rows.
    """
    limits, most = (row_limits, column_limits), column_limits[1]
    if row_limits[0] == 1 and len(costs) > most * costs.shape[1] and costs.min() != FORBIDDEN:
        # Every column will be full. Letting them choose saves a search in vain for each row that is left over.
        return cheapest_cover(np.ascontiguousarray(costs.T), (most, most), (0, 1))[::-1]
    items = [np.tile(np.array([0, 0, NONE]), (count, 1)) for count in costs.shape]
    # Each link has its item on both sides, and the next link of that item. Unused links form a list of their own.
    capacity = 1 + sum(count * fewest for count, (fewest, _) in zip(costs.shape, limits, strict=True))
    ends, following = np.full((2, capacity + 1), NONE), np.tile(np.arange(1, capacity + 2), (2, 1))
    spare = np.zeros(1, np.int64)
    # Missing a link costs more than all links together.
    penalty = (int(costs.max()) + 2) * capacity

    def serve(task: tuple[int, slice]) -> None:
        near, span = task
        sides = [(items[side], ends[side], following[side], *limits[side]) for side in (near, 1 - near)]
        for item in range(span.start, span.stop):
            while items[near][item, DEGREE] < limits[near][0] and items[near][item, PRICE] < penalty:
                _augment(costs.T if near else costs, item, *sides, spare, penalty)

    tasks = [(side, span) for side in (0, 1) for span in spans(costs.shape[side], ITEMS_A_TASK)]
    list(run_tasks(serve, tasks, n_jobs=1, label="Matching"))
    rows, columns = ends[:, ends[0] != NONE]
    return rows, columns


@compiled
def _augment(costs: IntArray, root: int, near: tuple, far: tuple, spare: IntArray, penalty: int) -> None:
    """Give `root` one more link along the cheapest alternating path, or price it out. Dijkstra's search."""
    own, own_ends, _, own_fewest, _ = near
    other, _, other_following, other_fewest, other_most = far
    n_own, n_other = costs.shape
    prices, degrees = other[:, PRICE].copy(), other[:, DEGREE].copy()
    reach, source = np.full(n_other, UNREACHED), np.empty(n_other, np.int64)
    settled = np.zeros(n_other, np.bool_)
    # For the items of the root's side: how far they are, and the link by which they were reached.
    distance, arrival, queue = np.full(n_own, UNREACHED), np.empty(n_own, np.int64), np.empty(n_own, np.int64)
    distance[root], queue[0], n_queued, n_scanned = 0, root, 1, 0
    best, last_own, last_other = UNREACHED, NONE, NONE
    while True:
        for item in queue[n_scanned:n_queued]:
            # A path may end by taking a link from an item that can spare it or, at the penalty, from any.
            base = distance[item] - own[item, PRICE]
            ending = base if own[item, DEGREE] > own_fewest else base + penalty
            if ending < best:
                best, last_own, last_other = ending, item, NONE
            line = costs[item]
            for column in range(n_other):
                length = base + line[column] - prices[column]
                if (length < reach[column]) & (line[column] != FORBIDDEN):
                    reach[column], source[column] = length, item
        n_scanned, column, least = n_queued, NONE, best
        for candidate in range(n_other):
            if (reach[candidate] <= least) & ~settled[candidate]:
                # Of those that tie, the one with the fewest links ends the search soonest.
                emptier = column != NONE and degrees[candidate] < degrees[column]
                if reach[candidate] < least or emptier:
                    column, least = candidate, reach[candidate]
        if column == NONE:
            break
        settled[column] = True
        if other[column, DEGREE] < other_most:
            ending = least if other[column, DEGREE] < other_fewest else least + prices[column]
            if ending < best:
                best, last_own, last_other = ending, NONE, column
        if best == least:
            break
        link = other[column, FIRST]
        while link != NONE:
            item = own_ends[link]
            if distance[item] == UNREACHED:
                distance[item], arrival[item], queue[n_queued] = least, link, item
                n_queued += 1
            link = other_following[link]
    for item in queue[:n_queued]:
        own[item, PRICE] += best - distance[item]
    for column in range(n_other):
        other[column, PRICE] -= (best - reach[column]) * settled[column]
    _flip_path(root, last_own, last_other, source, arrival, near, far, spare)


@compiled
def _flip_path(
    root: int,
    item: int,
    column: int,
    source: IntArray,
    arrival: IntArray,
    near: tuple,
    far: tuple,
    spare: IntArray,
) -> None:
    """From the path's end, which is an `item` or a `column`, back to the root: swap its links and gaps."""
    while item != root:
        if item != NONE:
            link = arrival[item]
            column = far[1][link]
            for side in (near, far):
                _detach(side, link)
                side[2][link] = spare[0]
            spare[0] = link
        item, link = source[column], spare[0]
        spare[0] = near[2][link]
        _attach(near, link, item)
        _attach(far, link, column)


@compiled
def _attach(side: tuple, link: int, item: int) -> None:
    items, ends, following, _, _ = side
    ends[link], following[link], items[item, FIRST] = item, items[item, FIRST], link
    items[item, DEGREE] += 1


@compiled
def _detach(side: tuple, link: int) -> None:
    items, ends, following, _, _ = side
    item, ends[link] = ends[link], NONE
    items[item, DEGREE] -= 1
    if items[item, FIRST] == link:
        items[item, FIRST] = following[link]
        return
    before = items[item, FIRST]
    while following[before] != link:
        before = following[before]
    following[before] = following[link]
