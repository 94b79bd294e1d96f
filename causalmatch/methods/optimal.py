"""Optimal matching without replacement: the most matches, and then the least total distance."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import dense
from causalmatch.data.randomness import Keys
from causalmatch.exceptions import TooLargeError, require_memory
from causalmatch.methods.greedy import levels
from causalmatch.methods.people import People
from causalmatch.methods.pools import Pool, Rules, Shard
from causalmatch.parallel import run_tasks, spans
from causalmatch.search.euclidean_ties import ROUNDING
from causalmatch.search.neighbors import Neighbors

MAX_PAIRS = 50_000_000
BYTES_PER_PAIR = 25
# Costs are whole numbers up to this, so that rounding can't choose between equally good matchings.
COST_STEPS = 2.0**36
GREEDY_CURE = 'Use method="nearest", or split the sample into smaller strata with exact=.'


def check_optimal_size(treatment: BoolArray, strata: IntArray, focal_arm: int, n_neighbors: int) -> None:
    """Refuse a problem whose largest stratum is beyond the size limit, or beyond the free memory."""
    units, donors = (
        np.bincount(strata[treatment == arm], minlength=strata.max() + 1)
        for arm in (focal_arm, 1 - focal_arm)
    )
    largest = np.argmax(units * donors)
    n_units, n_donors = int(units[largest]), int(donors[largest])
    pairs = n_units * n_donors * n_neighbors
    if pairs > MAX_PAIRS:
        raise TooLargeError(
            f'method="optimal" has a limit of {MAX_PAIRS:,} pairs in a stratum. Here {n_units:,} units, '
            f"{n_donors:,} possible matches and n_neighbors={n_neighbors} make {pairs:,}, which would need "
            f"{BYTES_PER_PAIR * pairs / 2**30:,.1f} GiB of memory. {GREEDY_CURE}"
        )
    require_memory(BYTES_PER_PAIR * pairs, f"Optimal matching among {pairs:,} pairs", GREEDY_CURE)


def match_optimal(
    units: Pool, donors: Pool, rules: Rules, *, keys: Keys, people: People | None = None
) -> Neighbors:
    """Give a donor to as many units as can have one, then a second likewise, at the least total distance.

    `keys` has an entry for each row of the sample, and settles which of several equal matchings is found.
    With `people`, each of them is a donor once at most, and never their own.
    The result has a query for each of `units.rows`, and its indices are positions in `donors.rows`.
    """
    (unit_shard,), (donor_shard,) = units.shards, donors.shards
    unit_order, donor_order = (np.argsort(keys[pool.rows], kind="stable") for pool in (units, donors))
    unit_groups, donor_groups = units.group[unit_order], donors.group[donor_order]
    unit_rows, donor_rows = units.rows[unit_order], donors.rows[donor_order]
    problems: IntArray = np.empty(len(keys), np.int64)
    problems[unit_rows], problems[donor_rows] = (
        unit_shard.strata[unit_groups],
        donor_shard.strata[donor_groups],
    )
    if people is not None:
        problems = people.linked_strata(problems, int(people.treatment[donor_rows[0]]))

    def solve(stratum: tuple[IntArray, IntArray]) -> tuple[IntArray, IntArray, FloatArray]:
        asking, offered = stratum
        persons = (
            None if people is None else (people.person[unit_rows[asking]], people.person[donor_rows[offered]])
        )
        rows, columns, distances = _solve(
            unit_shard.take(unit_groups[asking]), donor_shard.take(donor_groups[offered]), rules, persons
        )
        return unit_order[asking[rows]], donor_order[offered[columns]], distances

    asking, offered = (
        pd.Series(labels).groupby(labels).indices for labels in (problems[unit_rows], problems[donor_rows])
    )
    strata = [(asking[label], offered[label]) for label in asking if label in offered]
    none = np.empty(0, np.int64)
    pairs = [(none, none, np.empty(0)), *run_tasks(solve, strata, n_jobs=1, label="Matching")]
    return Neighbors.from_pairs(len(units.rows), *map(np.concatenate, zip(*pairs, strict=True)))


def _solve(
    units: Shard, donors: Shard, rules: Rules, persons: tuple[IntArray, IntArray] | None
) -> tuple[IntArray, IntArray, FloatArray]:
    distances = np.asarray(rules.distances(units.codes, donors.codes), dtype=np.float64)
    allowed = distances <= rules.reach
    for block in spans(len(units), 2**20 // len(donors) + 1):
        for column, width in enumerate(rules.widths):
            allowed[block] &= (
                np.abs(units.caliper_values[block, column, None] - donors.caliper_values[:, column]) <= width
            )
    if persons is None:
        rows, columns = linear_sum_assignment(_costs(distances, allowed, rules))
        rows %= len(units)
    else:
        allowed &= (units.strata[:, None] == donors.strata) & (persons[0][:, None] != persons[1])
        rows, columns = _assign_people(distances, allowed, persons[1], rules)
    rows, columns = rows[allowed[rows, columns]], columns[allowed[rows, columns]]
    if rules.metric == "euclidean" and units.codes.shape[1] == 1 and len(rows) > 1:
        # On a line, many pairings of the same rows have the same total. Sorted order has the evenest pairs.
        in_order = _by_score(units, rows), _by_score(donors, columns)
        if allowed[in_order].all():
            rows, columns = in_order
    return rows, columns, distances[rows, columns]


def _assign_people(
    distances: FloatArray, allowed: BoolArray, person: IntArray, rules: Rules
) -> tuple[IntArray, IntArray]:
    """Assign each `person` once, at the distance of their nearest allowed row, and return that row."""
    # People come in the order of their first rows, which is the seeded one.
    own_rows = list(pd.Series(person).groupby(person, sort=False).indices.values())
    own_rows.sort(key=lambda rows: rows[0])
    best = np.empty((len(distances), len(own_rows)), np.int32)
    for column, rows in enumerate(own_rows):
        offered = np.where(allowed[:, rows], distances[:, rows], np.inf)
        best[:, column] = rows[
            np.argmax(offered <= offered.min(axis=1)[:, None] * ROUNDING + rules.slack, axis=1)
        ]
    costs = _costs(np.take_along_axis(distances, best, 1), np.take_along_axis(allowed, best, 1), rules)
    units, people = linear_sum_assignment(costs)
    return units % len(best), best[units % len(best), people].astype(np.int64)


def _costs(distances: FloatArray, allowed: BoolArray, rules: Rules) -> FloatArray:
    """A row for each unit in each round. A forbidden pair stands for no match, and costs nothing.

    Every match earns a reward that outweighs all distances, and a larger one the earlier its round.
    """
    n_units, n_donors = distances.shape
    n_rounds = min(rules.n_neighbors, n_donors)
    costs = np.empty((n_rounds, n_units, n_donors))
    steps = np.multiply(distances, allowed, out=costs[0])
    steps *= COST_STEPS / max(steps.max(), np.sqrt(rules.tolerance), 1e-100)
    costs[1:] = np.rint(steps, out=steps)
    if not (allowed.all() and (n_rounds == 1 or n_rounds * n_units <= n_donors)):
        reward = COST_STEPS * (min(n_rounds * n_units, n_donors) + 1)
        costs -= reward * np.arange(n_rounds, 0, -1)[:, None, None]
        costs *= allowed
    return costs.reshape(-1, n_donors)


def _by_score(shard: Shard, items: IntArray) -> IntArray:
    return items[np.lexsort((items, levels(dense(shard.codes[items])[:, 0])))]
