"""Greedy matching without replacement: in turn, each unit takes its nearest unused donor."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import dense
from causalmatch.data.randomness import Keys
from causalmatch.methods.people import People
from causalmatch.methods.pools import Pool, Rules, Shard, stratum_batches, window_between
from causalmatch.parallel import progress
from causalmatch.search.euclidean import checked_window, suits_tree
from causalmatch.search.euclidean_ties import ROUNDING
from causalmatch.search.euclidean_tree import (
    MAX_DEPTH,
    build_tree,
    push_children,
    side_by_side,
    square_between,
    square_to_box,
)
from causalmatch.search.neighbors import Neighbors

NONE = np.iinfo(np.int64).max


SHORTEST_LIST = 12
LONGEST_LIST = 256
SMALLEST_BLOCK = 128
LISTED_PAIRS = 2**21


UNITS_PER_CALL = 2**12


class UnusedDonors(NamedTuple):
    """Donor rows, known by their rank in the seeded order and queued within their groups.

    Attributes
    ----------
    first : (groups,) ints
        The lowest unused rank in each group, or `NONE`.
    following : (rows,) ints
        For each rank, the next one in its group, or `NONE`.
    """

    first: IntArray
    following: IntArray


class Persons(NamedTuple):
    """Whose the rows are, where a person may serve once and never themselves.

    Attributes
    ----------
    of_unit : (unit groups,) ints, or -1 for those with no rows among the donors
    of_donor : (rows,) ints, by rank
    used : (people,) booleans
    most_own : the most donor rows that are one unit's own
    """

    of_unit: IntArray
    of_donor: IntArray
    used: BoolArray
    most_own: int


class ListPicker:
    """One search lists the nearest unused donors of a block of units, who then choose in turn.

    The block ends early at a unit whose whole list has been taken. The sizes of blocks and lists adapt to
    how hard the units compete, and change only the speed.
    """

    def __init__(
        self, units: Shard, donors: Shard, unused: UnusedDonors, rules: Rules, persons: Persons | None
    ) -> None:
        self.units, self.donors, self.unused, self.rules = units, donors, unused, rules
        n_rows = len(unused.following)
        self.persons = persons or Persons(
            np.full(len(units), -1), np.arange(n_rows), np.zeros(n_rows, bool), 0
        )
        self.block, self.length = SMALLEST_BLOCK, SHORTEST_LIST

    def pick(self, waiting: IntArray) -> tuple[IntArray, FloatArray]:
        """Serve the first few of the `waiting` units. Return each one's donor, or `NONE`, and distance."""
        rules, persons, length = self.rules, self.persons, self.length + self.persons.most_own
        _skip_used(np.arange(len(self.donors)), *self.unused, persons.of_donor, persons.used)
        free = np.flatnonzero(self.unused.first != NONE)
        if len(free) == 0:
            return np.full(len(waiting), NONE), np.empty(len(waiting))
        asking, list_of = np.unique(waiting[: self.block], return_inverse=True)
        found = self.donors.take(free).nearest_to(self.units.take(asking), replace(rules, n_neighbors=length))
        ranks, distances = np.full(len(list_of), NONE), np.empty(len(list_of))
        lists = found.indptr, free[found.indices], found.distances.astype(np.float64)
        served = _pick_from_lists(
            *(*lists, length, list_of, *self.unused),
            *(persons.of_unit[asking], persons.of_donor, persons.used),
            *(rules.slack, rules.reach, ranks, distances),
        )
        if served == len(list_of):
            # A block that uses up many of the donors would outrun its lists.
            share = len(free) * served // (6 * len(asking))
            self.block = min(2 * served, share, LISTED_PAIRS * served // (len(found.indices) + 1))
        else:
            self.block = served
            if served < LONGEST_LIST:
                self.length = min(2 * self.length, LONGEST_LIST)
        self.block = max(self.block, SMALLEST_BLOCK, self.length)
        return ranks[:served], distances[:served]


class TreePicker:
    """Each node knows the box and the lowest rank of its unused donors.

    The boxes skip used and forbidden donors, and the ranks settle a tie without visiting all who share it.
    """

    def __init__(self, units: Shard, donors: Shard, unused: UnusedDonors, rules: Rules) -> None:
        window = checked_window(window_between(units, donors, rules), len(units), len(donors))
        self.queries, self.rules = side_by_side(dense(units.codes), window.queries), rules
        self.tree = tree = build_tree(dense(donors.codes), window)
        self.unused = UnusedDonors(unused.first[tree.order], unused.following)
        levels = [np.minimum.reduceat(self.unused.first, tree.extent[len(tree.box) // 2 :, 0])]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, 2).min(axis=1))
        self.lowest = np.concatenate(levels)

    def pick(self, waiting: IntArray) -> tuple[IntArray, FloatArray]:
        """Serve the first few of the `waiting` units. Return each one's donor, or `NONE`, and distance."""
        tree, served = self.tree, waiting[:UNITS_PER_CALL]
        ranks, distances = np.full(len(served), NONE), np.empty(len(served))
        _pick_from_tree(
            *(tree.points, tree.extent, tree.box, tree.widths, self.lowest, *self.unused),
            *(self.queries[served], self.rules.slack, self.rules.reach, ranks, distances),
        )
        return ranks, distances


def match_greedy(
    units: Pool,
    donors: Pool,
    rules: Rules,
    *,
    score: FloatArray | None,
    keys: Keys,
    people: People | None = None,
) -> Neighbors:
    """Give every unit one donor, then every unit a second, up to `rules.n_neighbors`.

    Units take their turns by descending `score`, and by ascending key where it is tied or None. Of equally
    near donors, the one with the lowest key is taken. Both arrays have an entry for each row of the sample.
    With `people`, a match uses up all the rows of its person.

    The result has a query for each of `units.rows`, and its indices are positions in `donors.rows`.
    """
    (unit_shard,), (donor_shard,) = units.shards, donors.shards
    turns = np.argsort(keys[units.rows], kind="stable")
    if score is not None:
        turns = turns[np.argsort(-levels(score[units.rows])[turns], kind="stable")]
    by_rank = np.argsort(keys[donors.rows], kind="stable")
    unused = queue_donors(donors.group[by_rank])

    none = np.empty(0, np.int64)
    pairs: list[tuple[IntArray, IntArray, np.ndarray]] = [(none, none, np.empty(0))]
    batches, persons = stratum_batches(unit_shard.strata[units.group[turns]], donor_shard.strata), None
    if people is not None:
        # Strata compete for the same people, so all units take their turns in one order.
        batches = iter([(np.arange(len(turns)), np.arange(len(donor_shard)))])
        persons = Persons(
            people.owners(units),
            people.person[donors.rows[by_rank]],
            np.zeros(len(people.counts), bool),
            people.most_own_rows(int(people.treatment[donors.rows[0]])),
        )
    with progress(label="Matching", total=len(turns) * rules.n_neighbors) as bar:
        for asking, offered in batches:
            batch = turns[np.sort(asking)]
            groups, waiting = np.unique(units.group[batch], return_inverse=True)
            batch_unused = UnusedDonors(unused.first[offered], unused.following)
            for served, ranks, distances in _rounds(
                unit_shard.take(groups), donor_shard.take(offered), batch_unused, rules, waiting, persons
            ):
                matched = ranks != NONE
                pairs.append((batch[served[matched]], by_rank[ranks[matched]], distances[matched]))
                bar.update(len(served))
    return Neighbors.from_pairs(len(turns), *map(np.concatenate, zip(*pairs, strict=True)))


def levels(score: FloatArray) -> IntArray:
    """Ranks from 0, shared by scores that only rounding sets apart."""
    order = np.argsort(score)
    ascending = score[order]
    noise = 1e-12 * (np.abs(ascending[1:]) + np.median(np.abs(ascending)))
    ranks = np.zeros(len(score), np.int64)
    ranks[order[1:]] = np.cumsum(np.diff(ascending) > noise)
    return ranks


def queue_donors(group_by_rank: IntArray) -> UnusedDonors:
    """Queue every donor. The groups are numbered from 0, and none is empty."""
    ranks = np.argsort(group_by_rank, kind="stable")
    ends = np.cumsum(np.bincount(group_by_rank))
    following = np.empty(len(ranks), np.int64)
    following[ranks[:-1]] = ranks[1:]
    following[ranks[ends - 1]] = NONE
    return UnusedDonors(ranks[np.append(0, ends[:-1])], following)


@compiled(inline="always")
def tied_up_to(nearest: float, slack: float, reach: float) -> float:
    """The greatest distance that only rounding sets apart from `nearest`, and that is within `reach`."""
    return min(nearest * ROUNDING + slack, reach)


def _rounds(
    units: Shard, donors: Shard, unused: UnusedDonors, rules: Rules, groups: IntArray, persons: Persons | None
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Yield the turns served, with their donors' ranks and distances. `groups` has the unit of each turn."""
    in_tree = persons is None and rules.metric == "euclidean" and suits_tree(*donors.codes.shape)
    picker = (
        TreePicker(units, donors, unused, rules)
        if in_tree
        else ListPicker(units, donors, unused, rules, persons)
    )
    turns = np.arange(len(groups))
    for _ in range(rules.n_neighbors):
        waiting, matched, done = groups[turns], np.empty(len(turns), bool), 0
        while done < len(turns):
            ranks, distances = picker.pick(waiting[done:])
            served = slice(done, done + len(ranks))
            matched[served], done = ranks != NONE, served.stop
            yield turns[served], ranks, distances
        # A unit that found no donor will find none later.
        turns = turns[matched]
        if len(turns) == 0:
            return


@compiled
def _skip_used(
    groups: IntArray, first: IntArray, following: IntArray, person: IntArray, used: BoolArray
) -> None:
    """Move the queue of each group on to a row whose person hasn't served."""
    for group in groups:
        while first[group] != NONE and used[person[first[group]]]:
            first[group] = following[first[group]]


@compiled
def _pick_from_lists(
    indptr: IntArray,
    listed: IntArray,
    listed_distances: FloatArray,
    length: int,
    list_of: IntArray,
    first: IntArray,
    following: IntArray,
    own: IntArray,
    person: IntArray,
    used: BoolArray,
    slack: float,
    reach: float,
    ranks: IntArray,
    distances: FloatArray,
) -> int:
    """Return the number of units served before one needs a new list."""
    for unit in range(len(list_of)):
        start, stop = indptr[list_of[unit]], indptr[list_of[unit] + 1]
        chosen, limit = -1, reach
        _skip_used(listed[start:stop], first, following, person, used)
        for entry in range(start, stop):
            if listed_distances[entry] > limit:
                break
            if first[listed[entry]] < ranks[unit] and person[first[listed[entry]]] != own[list_of[unit]]:
                if chosen < 0:
                    limit = tied_up_to(listed_distances[entry], slack, reach)
                chosen, ranks[unit] = entry, first[listed[entry]]
        if chosen >= 0:
            distances[unit], first[listed[chosen]] = listed_distances[chosen], following[ranks[unit]]
            used[person[ranks[unit]]] = True
        elif stop - start >= length and listed_distances[stop - 1] <= reach:
            return unit
    return len(list_of)


@compiled
def _pick_from_tree(
    points: FloatArray,
    extent: IntArray,
    box: FloatArray,
    widths: FloatArray,
    lowest: IntArray,
    first: IntArray,
    following: IntArray,
    queries: FloatArray,
    slack: float,
    reach: float,
    ranks: IntArray,
    distances: FloatArray,
) -> None:
    nodes, bounds = np.empty(MAX_DEPTH, np.int64), np.empty(MAX_DEPTH)
    for query in range(len(queries)):
        # The first descent finds the least distance.
        least, chosen, leaf = (reach * reach) * (1 + 1e-15) + 1e-300, -1, 0
        nodes[0], bounds[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = nodes[depth]
            if bounds[depth] >= least:
                continue
            if node < len(box) // 2:
                push_children(queries, query, box, node, widths, nodes, bounds, depth)
                depth += 2
                continue
            for place in range(extent[node, 0], extent[node, 1]):
                if first[place] != NONE:
                    square = square_between(queries, query, points, place, widths)
                    if square < least:
                        least, chosen, leaf = square, place, node
        if chosen < 0:
            continue

        # The second finds the lowest rank at that distance.
        limit = tied_up_to(np.sqrt(least), slack, reach) ** 2
        nodes[0], depth = 0, 1
        while depth:
            depth -= 1
            node = nodes[depth]
            if lowest[node] >= first[chosen] or square_to_box(queries, query, box, node, widths) > limit:
                continue
            if node < len(box) // 2:
                right_first = lowest[2 * node + 2] < lowest[2 * node + 1]
                nodes[depth], nodes[depth + 1] = 2 * node + 2 - right_first, 2 * node + 1 + right_first
                depth += 2
                continue
            for place in range(extent[node, 0], extent[node, 1]):
                if first[place] < first[chosen]:
                    square = square_between(queries, query, points, place, widths)
                    if square <= limit:
                        least, chosen, leaf = square, place, node

        ranks[query], distances[query] = first[chosen], np.sqrt(least)
        first[chosen] = following[first[chosen]]
        _refit(points, extent, box, lowest, first, leaf)


@compiled
def _refit(
    points: FloatArray, extent: IntArray, box: FloatArray, lowest: IntArray, first: IntArray, node: int
) -> None:
    """Shrink a leaf and its ancestors to their unused donors. An empty box is infinitely far away."""
    lowest[node] = NONE
    for column in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(extent[node, 0], extent[node, 1]):
            if first[place] != NONE:
                low, high = min(low, points[place, column]), max(high, points[place, column])
                lowest[node] = min(lowest[node], first[place])
        box[node, 0, column], box[node, 1, column] = low, high
    while node:
        node = (node - 1) // 2
        left, right = 2 * node + 1, 2 * node + 2
        lowest[node] = min(lowest[left], lowest[right])
        for column in range(points.shape[1]):
            box[node, 0, column] = min(box[left, 0, column], box[right, 0, column])
            box[node, 1, column] = max(box[left, 1, column], box[right, 1, column])
