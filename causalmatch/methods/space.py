"""The space in which matches are sought: a fitted representation, and the codes and constraints of all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import (
    Block,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
)
from causalmatch.data.blocks import dense, is_sparse, map_blocks, take_rows
from causalmatch.data.cohort import Constraints
from causalmatch.data.frames import as_typed
from causalmatch.data.randomness import stream
from causalmatch.exceptions import require_memory
from causalmatch.methods.encoding import Encoder, encode_pools
from causalmatch.methods.people import People
from causalmatch.methods.pools import (
    Pool,
    Rules,
    Shard,
    best_of_shortlists,
    keep_nearest,
    merge_nearest,
    nearest_groups,
)
from causalmatch.methods.score import Score
from causalmatch.options import PROPENSITY, Backend, DesignOptions
from causalmatch.representations.euclidean import Euclidean
from causalmatch.representations.propensity import Propensity
from causalmatch.search.euclidean_ties import TOLERANCE
from causalmatch.search.neighbors import Neighbors
from causalmatch.search.shortlist import sketched_bytes

# A gap of exactly one caliper is allowed, though decimals may round it a little wider.
CALIPER_SLACK = 1 + 1e-9
BYTES_PER_MATCH = 100
# Fewer pairs than this take an exact search some seconds at most.
FEWEST_PAIRS_TO_SHORTLIST = 2**29
SHORTEST_SHORTLIST, SHORTLISTED_PER_CANDIDATE = 256, 4
# The noise around a row shows in any close neighbours, so their shortlists are shorter.
SHORTLISTED_PER_NEIGHBOR = 12
# A place on a shortlist costs as much as an exact search of some tens of donors.
FEWEST_DONORS_PER_PLACE = 64


class Search(NamedTuple):
    """What is sought: `n_rows` for each group of `arm`, among all that are allowed or from a shortlist."""

    arm: int
    n_rows: int
    shortlist: bool = False


class Found(NamedTuple):
    """The answer to a search, and the lists that it was taken from, which a search of further rows carries on."""

    nearest: Neighbors
    lists: Neighbors


@runtime_checkable
class UnevenShares(Protocol):
    """A method whose matches don't share a unit's weight evenly."""

    def shares_for(self, near: Neighbors, arm: int, donors: Pool, rules: Rules) -> FloatArray:
        """For new rows, the share of each of their candidates in `arm`, before survey weights and on any scale."""


@dataclass(frozen=True)
class Space:
    """All that a search needs, for the fitted rows and for new ones.

    Attributes
    ----------
    encoder : runs the fitted representation
    scorer : gives the propensity logit, if a caliper limits that
    client : where rows are encoded and their codes kept, if not here
    constraints : of the fitted rows, with the propensity score as the last caliper value
    pools : the controls and the treated
    rules : what every search obeys
    as_probability : whether the caliper holds the score as a probability, and not as a logit
    searches : what has been found
    earlier : what had been found before the last shard of each pool was added
    people : whose the rows are, if some have several. No search offers a row its own person.
    """

    encoder: Encoder
    scorer: Propensity | None
    client: Backend | None
    constraints: Constraints
    pools: tuple[Pool, Pool]
    rules: Rules
    as_probability: bool = False
    searches: dict[Search, Found] = field(default_factory=dict)
    earlier: dict[Search, Found] = field(default_factory=dict)
    people: People | None = None

    @classmethod
    def fit(
        cls,
        representation: Any,
        matrix: Matrix,
        names: Sequence[str],
        treatment: BoolArray,
        constraints: Constraints,
        scores: FloatArray | None,
        score: Score | None,
        options: DesignOptions,
    ) -> Self:
        """Fit the representation in place and encode the rows, unless the user gave their codes as `scores`.

        The propensity `score` is needed for a caliper on it. Its model may be the representation, which is then fitted.
        """
        if score is not None and score.model is representation:
            encoder = Encoder(representation, is_sparse(matrix))
        else:
            encoder = Encoder.fit(
                representation, matrix, names, treatment, stream(options.rng, "representation")
            )
        scorer, as_probability = None, options.caliper_scale == "probability"
        if score is not None and PROPENSITY in (options.caliper or {}):
            scorer, constraints = score.model, _with_score(constraints, score, as_probability)
        if scores is None:
            pools = _pools(options.client, encoder, matrix, treatment, constraints, options.n_jobs)
        else:
            unchanged = Encoder(
                Euclidean(scale=None).fit(scores, treatment, rng=np.random.default_rng()), False
            )
            pools = _pools(options.client, unchanged, scores, treatment, constraints, options.n_jobs)
        rules = Rules(
            metric=representation.metric,
            tolerance=_tie_tolerance(pools) if representation.metric == "euclidean" else 0.0,
            n_neighbors=int(options.n_neighbors or 1),
            widths=_caliper_widths(constraints, options),
            max_distance=np.inf if options.max_distance is None else float(options.max_distance),
            n_jobs=options.n_jobs,
        )
        return cls(encoder, scorer, options.client, constraints, pools, rules, as_probability)

    def extended(self, matrix: Matrix, treatment: BoolArray, constraints: Constraints) -> Self:
        """Add rows, under the fitted representation and calipers. Only pairs with a new row are searched."""
        added, later = self._place(matrix, treatment, constraints)
        first_row = len(self.constraints.strata)
        pools = self.pools[0].joined(later[0], first_row), self.pools[1].joined(later[1], first_row)
        earlier = dict(self.searches) if self.people is None else {}
        constraints = Constraints(
            np.concatenate([self.constraints.strata, added.strata]),
            np.concatenate([self.constraints.caliper_values, added.caliper_values]),
        )
        return replace(self, constraints=constraints, pools=pools, searches={}, earlier=earlier)

    def with_people(self, people: People | None) -> Self:
        """This space with those who are in both arms in groups of their own, so that a search can skip them."""
        if people is None:
            return self
        controls, treated = (pool.split(people.switcher[pool.rows]) for pool in self.pools)
        return replace(self, pools=(controls, treated), searches={}, earlier={}, people=people)

    def subset(self, kept: BoolArray) -> Self:
        """The space of some rows, under the fitted representation and calipers. It knows no people yet."""
        # Strata are numbered as they first appear, as those of new rows will be.
        strata, before = pd.factorize(self.constraints.strata[kept])
        numbers = np.zeros(before.max() + 1, np.int64)
        numbers[before] = np.arange(len(before))
        constraints = Constraints(strata, self.constraints.caliper_values[kept])
        pools = self.pools[0].subset(kept, numbers), self.pools[1].subset(kept, numbers)
        return replace(self, constraints=constraints, pools=pools, searches={}, earlier={}, people=None)

    @cached_property
    def group(self) -> IntArray:
        """Each row's group, with those of the treated numbered on from those of the controls."""
        group = np.empty(len(self.constraints.strata), np.int64)
        for pool, start in zip(self.pools, self.first_groups, strict=True):
            group[pool.rows] = pool.group + start
        return group

    @property
    def first_groups(self) -> tuple[int, int]:
        """The number, in `group`, of each arm's first group."""
        return 0, len(self.pools[0].sizes)

    def nearest(self, arm: int, count: int) -> Neighbors:
        """For each group of an arm, the nearest allowed groups of the other that hold `count` rows, with ties."""
        return self._answer(Search(arm, count))

    def candidates(self, arm: int, count: int) -> Neighbors:
        """As `nearest`, but from a shortlist where an exact search would take long."""
        return self._answer(Search(arm, count, self._repays_shortlist(arm, count)))

    @property
    def shortlisted(self) -> bool:
        """Whether any search has used a shortlist."""
        return any(search.shortlist for search in self.searches)

    def least_distances(self, arm: int, groups: IntArray) -> FloatArray:
        """From some groups of an arm to their nearest row within the strata and calipers, or NaN if there is none."""
        asked, which = np.arange(len(self.pools[arm].sizes)), groups
        found = next((found.nearest for search, found in self.searches.items() if search.arm == arm), None)
        if found is None:
            asked, which = np.unique(groups, return_inverse=True)
            found = self._search(Search(arm, 1), self.pools[arm], asked, self.people).nearest
        distances = np.full(len(asked), np.nan)
        distances[found.counts > 0] = found.distances[found.indptr[:-1][found.counts > 0]]
        return distances[which]

    def matched_means(
        self,
        matrix: Matrix,
        constraints: Constraints,
        values: FloatArray,
        sample_weight: FloatArray,
        method: object,
    ) -> FloatArray:
        """For new rows, the mean of `values` over their matches in each arm: shape (rows, 2), and NaN if none.

        They get as many matches as `method` searched for, and share between them as it says, or else evenly.
        """
        _, (queries, _) = self._place(matrix, np.zeros(matrix.shape[0], bool), constraints)
        rules = replace(
            self.rules,
            n_neighbors=max((search.n_rows for search in self.searches), default=self.rules.n_neighbors),
        )
        means = np.full((len(queries.sizes), 2), np.nan)
        for arm, donors in enumerate(self.pools):
            search = Search(1 - arm, rules.n_neighbors, shortlist=True)
            search = search._replace(shortlist=search in self.searches)
            found = self._within_reach(self._search(search, queries, np.arange(len(means)), None).nearest)
            shares = method.shares_for(found, arm, donors, rules) if isinstance(method, UnevenShares) else 1
            total, mass = (
                np.bincount(
                    found.queries,
                    shares * np.bincount(donors.group, each[donors.rows])[found.indices],
                    len(means),
                )
                for each in (sample_weight * values, sample_weight)
            )
            np.divide(total, mass, out=means[:, arm], where=mass > 0)
        return means[queries.group]

    def neighborhoods(
        self, arm: int, rows: IntArray, size: int, *, shortlist: bool = False
    ) -> tuple[IntArray, sparse.csr_array]:
        """The group of each row of an arm and, for some `rows` of it, which groups hold the `size` nearest.

        A row counts as its own nearest. The matrix has a row for each group, empty unless asked for.
        Neighbours come from the same stratum, unless the row is alone there, and if asked from a `shortlist`.
        """
        pool = self.pools[arm]
        rules = replace(self.rules, n_neighbors=size, widths=np.empty(0))
        asked = np.unique(pool.group[rows])
        if shortlist:
            widest = replace(rules, n_neighbors=SHORTLISTED_PER_NEIGHBOR * size, shortlist=True)
            found = best_of_shortlists(nearest_groups(pool.take(asked), pool, widest), pool, rules)
        else:
            found = nearest_groups(pool.take(asked), pool, rules)
        alone = np.bincount(found.queries, pool.sizes[found.indices], minlength=len(asked)) < 2
        queries, indices = asked[found.queries], found.indices
        if alone.any():
            merged = replace(pool, shards=tuple(map(Shard.unstratified, pool.shards)))
            wider = nearest_groups(merged.take(asked[alone]), merged, rules)
            queries = np.append(queries, asked[alone][wider.queries])
            indices = np.append(indices, wider.indices)
        shape = (len(pool.sizes),) * 2
        return pool.group, sparse.csr_array((np.ones(len(queries), bool), (queries, indices)), shape=shape)

    def _repays_shortlist(self, arm: int, count: int) -> bool:
        """It rests on the distinct groups of each stratum, so neither row order nor shards change it."""
        n_bytes = self.pools[0].shards[0].codes.shape[1]
        if self.rules.metric != "hamming" or 2 * len(sketched_bytes(n_bytes)) > n_bytes:
            return False
        units, donors = (
            np.bincount(pool.strata, pool.distinct, self.constraints.strata.max() + 1)
            for pool in (self.pools[arm], self.pools[1 - arm])
        )
        places = _shortlist_length(count) * units.sum()
        return bool(units @ donors >= max(FEWEST_PAIRS_TO_SHORTLIST, FEWEST_DONORS_PER_PLACE * places))

    def _answer(self, search: Search) -> Neighbors:
        if search not in self.searches:
            known = self.earlier.pop(search).lists if search in self.earlier else None
            units = self.pools[search.arm]
            self.searches[search] = self._search(
                search, units, np.arange(len(units.sizes)), self.people, known
            )
        return self._within_reach(self.searches[search].nearest)

    def _search(
        self,
        search: Search,
        units: Pool,
        groups: IntArray,
        people: People | None,
        known: Neighbors | None = None,
    ) -> Found:
        donors, rules = self.pools[1 - search.arm], replace(self.rules, n_neighbors=search.n_rows)
        spare = 0 if people is None else people.most_own_rows(1 - search.arm)
        wider = replace(rules, n_neighbors=search.n_rows + spare)
        if search.shortlist:
            widest = replace(rules, n_neighbors=_shortlist_length(search.n_rows) + spare, shortlist=True)
            lists = nearest_groups(units.take(groups), donors, widest, known)
            found = best_of_shortlists(lists, donors, wider)
        else:
            found = lists = nearest_groups(units.take(groups), donors, wider, known)
        if people is not None and spare:
            # Rows that are equal but for their person no longer share a group, so their ties are listed one by one.
            require_memory(
                BYTES_PER_MATCH * len(found.indices),
                f"Keeping people apart among {len(found.indices):,} candidate matches",
                'Where many rows are equal, use method="cem" or "entropy", which list no pairs.',
            )
            own = people.owners(units)[groups][found.queries]
            others = found.where((own < 0) | (own != people.owners(donors)[found.indices]))
            found = keep_nearest(others, donors.sizes, rules)
        if search.shortlist and (far := (found.counts > 0) & (self._within_reach(found).counts == 0)).any():
            # To drop a unit changes the estimand, so only an exact search may.
            exact = self._search(search._replace(shortlist=False), units, groups[far], people).nearest
            parts = [found.where(~far[found.queries]), exact.placed(np.flatnonzero(far), len(far))]
            found = merge_nearest(parts, [0, 0], donors.sizes, rules)
        return Found(found, lists)

    def _within_reach(self, found: Neighbors) -> Neighbors:
        limit = self.rules.max_distance
        return found if limit == np.inf else found.where(self.rules.within(found.distances, limit))

    def _place(
        self, matrix: Matrix, treatment: BoolArray, constraints: Constraints
    ) -> tuple[Constraints, tuple[Pool, Pool]]:
        if self.scorer is not None:
            constraints = _with_score(constraints, Score.of(self.scorer, matrix), self.as_probability)
        return constraints, _pools(
            self.client, self.encoder, matrix, treatment, constraints, self.rules.n_jobs
        )


def _shortlist_length(n_candidates: int) -> int:
    return max(SHORTEST_SHORTLIST, SHORTLISTED_PER_CANDIDATE * n_candidates)


def _pools(
    client: Backend | None,
    encoder: Encoder,
    matrix: Matrix,
    treatment: BoolArray,
    constraints: Constraints,
    n_jobs: int | None,
) -> tuple[Pool, Pool]:
    if client is None:
        return encode_pools(encoder, matrix, treatment, constraints, n_jobs)
    return client.encode_pools(encoder, matrix, treatment, constraints)


def _with_score(constraints: Constraints, score: Score, as_probability: bool) -> Constraints:
    values = score.probability if as_probability else score.logit
    return replace(constraints, caliper_values=np.column_stack([constraints.caliper_values, values]))


def _caliper_widths(constraints: Constraints, options: DesignOptions) -> FloatArray:
    """The calipers in the units of their values. An SD is that of all rows, as in MatchIt."""
    caliper = options.caliper or {}
    names = sorted(caliper, key=lambda name: name == PROPENSITY)
    widths = as_typed(np.array([caliper[name] for name in names], float))
    in_sds = np.array([options.caliper_unit(name) == "sd" for name in names], bool)
    sd = constraints.caliper_sds()
    widths = widths * np.where(in_sds & (sd > 0), sd, 1)
    return widths * CALIPER_SLACK


def _tie_tolerance(pools: tuple[Pool, Pool]) -> float:
    """`TOLERANCE` in the units of Euclidean codes, whose scale is that of their least variable column."""
    first = dense(take_rows(pools[0].shards[0].codes, slice(0, 1)))[0]
    sums = sum(
        moments
        for pool in pools
        for shard, start in zip(pool.shards, pool.starts, strict=True)
        for moments in map_blocks(partial(_moments, first), shard.codes, pool.sizes[start:])
    )
    mean, square = np.divide(sums, sum(len(pool.rows) for pool in pools))
    variances = square - mean**2
    varying = variances[variances > np.maximum(1e-12 * square, 1e-24 * variances.max())]
    return TOLERANCE * float(varying.min()) if len(varying) else 0.0


def _moments(origin: FloatArray, codes: Block, sizes: IntArray) -> FloatArray:
    if isinstance(codes, np.ndarray):
        codes = codes - origin
    return np.array([sizes @ codes, sizes @ codes**2])
