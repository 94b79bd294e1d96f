"""Each arm's rows in groups that no search can tell apart, and the search between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.compiled import kernel
from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.parallel import spans
from causalmatch.search.euclidean import euclidean_distances, euclidean_nearest
from causalmatch.search.euclidean_ties import ROUNDING
from causalmatch.search.hamming import hamming_distances, hamming_nearest
from causalmatch.search.neighbors import Neighbors, Window
from causalmatch.search.shortlist import hamming_shortlist, ranked
from causalmatch.search.simd import keep_loops_rolled

Codes: TypeAlias = Any
"""Packed bits for the Hamming metric. A float64 array or a CSR array for the Euclidean one."""


# Strata with fewer groups than this are searched together, which saves a call for each.
BATCH_GROUPS = 512
# Lists are merged and cut, and codes hashed, this many at a time, which bounds the scratch space.
GROUPS_AT_ONCE = 2**12


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The settings of a search. Exact strata always hold.

    Attributes
    ----------
    metric : "hamming" or "euclidean"
    tolerance : float
        Squared Euclidean distances that differ by no more are tied.
    n_neighbors : int
    widths : (calipers,) floats
        The largest gap allowed in each column of `Shard.caliper_values`. Empty for a search without calipers.
    max_distance : float
    shortlist : bool
        Find shortlists of `n_neighbors` distinct groups, with the keys of `hamming_shortlist` for distances.
    """

    metric: str
    tolerance: float = 0.0
    n_neighbors: int = 1
    widths: FloatArray = field(default_factory=lambda: np.empty(0))
    max_distance: float = np.inf
    n_jobs: int | None = None
    shortlist: bool = False

    @property
    def reach(self) -> float:
        """The greatest distance that is `within` `max_distance`."""
        return float(np.hypot(self.max_distance * np.sqrt(ROUNDING), np.sqrt(self.tolerance)))

    @property
    def slack(self) -> float:
        """The gap within which greedy matching calls two distances tied: 1e-10 in standardised units.

        Its ties pass over a donor instead of sharing the weight, so they are kept to the size of rounding.
        """
        return 1e-5 * float(np.sqrt(self.tolerance))

    def nearest(self, queries: Codes, references: Codes, window: Window | None = None) -> Neighbors:
        """The `n_neighbors` nearest references of each query inside `window`, with ties, at any distance."""
        if self.metric == "hamming":
            search = hamming_shortlist if self.shortlist else hamming_nearest
            return search(queries, references, self.n_neighbors, window=window, n_jobs=self.n_jobs)
        return euclidean_nearest(
            queries, references, self.n_neighbors, window=window, tolerance=self.tolerance, n_jobs=self.n_jobs
        )

    def distances(self, queries: Codes, references: Codes) -> np.ndarray:
        """The whole matrix of distances."""
        measure = hamming_distances if self.metric == "hamming" else euclidean_distances
        return measure(queries, references)

    def within(self, distances: np.ndarray, limit: np.ndarray | float) -> BoolArray:
        """Whether each distance is below `limit` or tied with it."""
        squared, bound = np.square(distances, dtype=np.float64), np.square(limit, dtype=np.float64)
        return squared <= bound * ROUNDING + self.tolerance


@dataclass(frozen=True)
class Shard:
    """All that a search reads about some rows or groups.

    Attributes
    ----------
    codes : (m, width)
    strata : (m,) ints
    caliper_values : (m, calipers) floats
        The values that calipers limit.
    """

    codes: Codes
    strata: IntArray
    caliper_values: FloatArray

    def __len__(self) -> int:
        return len(self.strata)

    def take(self, items: IntArray) -> Self:
        """A copy that holds only `items`."""
        return type(self)(self.codes[items], self.strata[items], self.caliper_values[items])

    def unstratified(self) -> Self:
        """The same codes, all in one stratum."""
        return type(self)(self.codes, np.zeros_like(self.strata), self.caliper_values)

    def hashes(self) -> np.ndarray:
        """A fingerprint of each item, shape (m, 2)."""
        labels = np.column_stack([self.strata, self.caliper_values])
        parts = (_hashes(self.codes[items], labels[items]) for items in spans(len(self), GROUPS_AT_ONCE))
        return np.concatenate([np.empty((0, 2), np.uint64), *parts])

    def nearest_to(self, queries: "Shard", rules: Rules) -> Neighbors:
        """The `rules.n_neighbors` nearest allowed items for each query, with ties, at any distance."""
        if len(queries) and len(self) and not (queries.strata.any() or self.strata.any()):
            return self._search_batch(queries, rules)
        asked, answers = [], []
        for asking, offered in stratum_batches(queries.strata, self.strata):
            found = self.take(offered)._search_batch(queries.take(asking), rules)
            asked.append(asking)
            answers.append(replace(found, indices=offered.astype(found.indices.dtype)[found.indices]))
        if not answers:
            return Neighbors.from_pairs(
                len(queries), *np.empty((3, 0), np.int32 if rules.shortlist else np.int64)
            )
        return Neighbors.stack(answers).placed(np.concatenate(asked), len(queries))

    def _search_batch(self, queries: "Shard", rules: Rules) -> Neighbors:
        return rules.nearest(queries.codes, self.codes, window_between(queries, self, rules))


@dataclass(frozen=True)
class Pool:
    """One arm's rows in groups with equal code, stratum and caliper values.

    Groups are numbered through the shards in turn. Rows that come later, or live on another machine, make
    a shard of their own. A group that recurs there is simply tied with its twin.

    Attributes
    ----------
    rows : (n_arm,) ints
        Positions in the sample, ascending.
    group : (n_arm,) ints
    shards : tuple of Shard
    labels : (groups,) ints or None
        What else tells the groups apart, once they are `split`.
    """

    rows: IntArray
    group: IntArray
    shards: tuple[Shard, ...]
    labels: IntArray | None = None

    @cached_property
    def sizes(self) -> IntArray:
        """The number of rows in each group."""
        return np.bincount(self.group)

    @cached_property
    def distinct(self) -> BoolArray:
        """Marks the groups that have no twin in an earlier shard. Their number doesn't depend on the shards."""
        if len(self.shards) == 1:
            return np.ones(len(self.sizes), bool)
        hashes = pd.DataFrame(np.concatenate([shard.hashes() for shard in self.shards]))
        return ~hashes.assign(label=self.labels).duplicated().to_numpy()

    @property
    def strata(self) -> IntArray:
        """The stratum of each group."""
        return np.concatenate([shard.strata for shard in self.shards])

    @property
    def starts(self) -> list[int]:
        """The number of the first group of each shard."""
        return np.cumsum([0, *map(len, self.shards)])[:-1].tolist()

    def take(self, groups: IntArray) -> tuple[Shard, ...]:
        """Shards that hold only `groups`, which must ascend."""
        if len(groups) == len(self.sizes):
            return self.shards
        parts = np.split(groups, np.searchsorted(groups, self.starts[1:]))
        return tuple(
            shard.take(part - start)
            for shard, part, start in zip(self.shards, parts, self.starts, strict=True)
        )

    def split(self, labels: IntArray) -> Self:
        """The same rows, in groups that also have one of the `labels`, which run beside `rows`."""
        _, first, group = np.unique(
            self.group * (np.ptp(labels) + 1) + labels, return_index=True, return_inverse=True
        )
        return type(self)(self.rows, group, self.take(self.group[first]), labels[first])

    def subset(self, kept: BoolArray, strata: IntArray) -> Self:
        """This arm's part of a sample that holds only the `kept` rows. `strata` has each stratum's new number."""
        inside = kept[self.rows]
        groups, group = np.unique(self.group[inside], return_inverse=True)
        shards = tuple(replace(shard, strata=strata[shard.strata]) for shard in self.take(groups))
        return type(self)((np.cumsum(kept) - 1)[self.rows[inside]], group, shards)

    def joined(self, later: Self, first_row: int) -> Self:
        """This pool followed by another, whose rows start at `first_row`. No code is copied."""
        return type(self)(
            np.concatenate([self.rows, later.rows + first_row]),
            np.concatenate([self.group, later.group + len(self.sizes)]),
            self.shards + later.shards,
        )


class _Gatherer:
    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self.groups: list[IntArray] = []
        self.pieces: list[Shard] = []
        # Dense codes grow in place: joining pieces at the end would hold them all twice.
        self.dense_codes = bytearray()

    def add(self, block: Shard, keys: list[bytes], rows: IntArray) -> None:
        numbers, known = self.numbers, len(self.numbers)
        group = np.array([numbers.setdefault(keys[row], len(numbers)) for row in rows.tolist()], np.int64)
        self.groups.append(group)
        seen, first = np.unique(group, return_index=True)
        new = block.take(rows[first[seen >= known]])
        if isinstance(new.codes, np.ndarray):
            self.dense_codes += new.codes.tobytes()
            new = Shard(new.codes[:0].copy(), new.strata, new.caliper_values)
        self.pieces.append(new)

    def pool(self, rows: IntArray) -> Pool:
        empty = self.pieces[0].codes
        if isinstance(empty, np.ndarray):
            codes = np.frombuffer(self.dense_codes, empty.dtype).reshape(len(self.numbers), empty.shape[1])
        else:
            codes = sparse.vstack([piece.codes for piece in self.pieces], format="csr")
        strata = np.concatenate([piece.strata for piece in self.pieces])
        positions = np.concatenate([piece.caliper_values for piece in self.pieces])
        return Pool(rows, np.concatenate(self.groups), (Shard(codes, strata, positions),))


def stratum_batches(queries: IntArray, references: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the positions of the queries and references of one large stratum, or of several small ones."""
    shared = np.intersect1d(queries, references)
    if len(shared) == 0:
        return
    sides = []
    for strata in (queries, references):
        items = np.flatnonzero(np.isin(strata, shared))
        items = items[np.argsort(strata[items], kind="stable")]
        sides.append((items, np.searchsorted(strata[items], shared, side="right")))
    ends = sides[0][1] + sides[1][1]
    large = np.diff(ends, prepend=0) >= BATCH_GROUPS
    cuts = np.flatnonzero((np.diff(ends // BATCH_GROUPS) > 0) | large[:-1])
    yield from zip(*(np.split(items, side_ends[cuts]) for items, side_ends in sides), strict=True)


def window_between(queries: Shard, references: Shard, rules: Rules) -> Window | None:
    """The calipers and strata of a batch, in which every query's stratum has references."""
    widths = rules.widths
    left, right = queries.caliper_values[:, : len(widths)], references.caliper_values[:, : len(widths)]
    if np.ptp(references.strata) > 0:
        # A stratum is a caliper of width zero.
        left, right = np.column_stack([queries.strata, left]), np.column_stack([references.strata, right])
        widths = np.append(0.0, widths)
    return Window(np.ascontiguousarray(left), np.ascontiguousarray(right), widths) if len(widths) else None


def gather_pools(blocks: Iterable[Shard], treatment: BoolArray) -> tuple[Pool, Pool]:
    """Group the rows of consecutive encoded blocks, as they arrive. Returns the controls, then the treated."""
    gatherers, start = (_Gatherer(), _Gatherer()), 0
    for block in blocks:
        keys = fingerprints(block.codes, np.column_stack([block.strata, block.caliper_values]))
        for arm, gatherer in enumerate(gatherers):
            gatherer.add(block, keys, np.flatnonzero(treatment[start : start + len(block)] == arm))
        start += len(block)
    return gatherers[0].pool(np.flatnonzero(~treatment)), gatherers[1].pool(np.flatnonzero(treatment))


def fingerprints(codes: Codes, labels: FloatArray) -> list[bytes]:
    """A fingerprint of each row of `codes` with the same row of `labels`."""
    return _hashes(codes, labels).view("V16").ravel().tolist()


def merge_nearest(
    answers: Sequence[Neighbors], starts: Sequence[int], sizes: np.ndarray, rules: Rules
) -> Neighbors:
    """`keep_nearest` of all that was found for the same queries, in parts whose first references are `starts`."""

    def merge(queries: slice) -> Neighbors:
        parts = [answer.part(queries) for answer in answers]
        if len(parts) == 1:
            return keep_nearest(parts[0], sizes, rules)
        merged = Neighbors.from_pairs(
            len(parts[0].counts),
            np.concatenate([part.queries for part in parts]),
            np.concatenate([part.indices + start for part, start in zip(parts, starts, strict=True)]),
            np.concatenate([part.distances for part in parts]),
        )
        return keep_nearest(merged, sizes, rules)

    return Neighbors.stack(map(merge, _query_spans(answers[0])))


def best_of_shortlists(shortlists: Neighbors, donors: Pool, rules: Rules) -> Neighbors:
    """From each shortlist, the groups that hold the `rules.n_neighbors` nearest rows, and all that tie."""
    n_bytes = donors.shards[0].codes.shape[1]
    parts = (ranked(shortlists.part(queries), n_bytes) for queries in _query_spans(shortlists))
    return Neighbors.stack(keep_nearest(part, donors.sizes, rules) for part in parts)


def keep_nearest(found: Neighbors, sizes: np.ndarray, rules: Rules) -> Neighbors:
    """Cut each list at the distance where it reaches `n_neighbors` rows, rather than groups."""
    rows_before = np.concatenate([[0], np.cumsum(sizes[found.indices])])
    reached = np.searchsorted(rows_before, rows_before[found.indptr[:-1]] + rules.n_neighbors)
    last = np.minimum(reached, found.indptr[1:]) - 1
    return found.where(rules.within(found.distances, found.distances[last[found.queries]]))


def nearest_groups(
    queries: Sequence[Shard], donors: Pool, rules: Rules, known: Neighbors | None = None
) -> Neighbors:
    """For each query, the nearest allowed groups that hold `rules.n_neighbors` rows, and all that tie.

    `max_distance` is left to the caller. `known` is an earlier answer for the leading shards of both sides,
    so that only pairs with the last shard of either are searched.
    """
    if known is None:
        return Neighbors.stack([_scan(shard, donors, rules) for shard in queries])
    updated = merge_nearest(
        [known, Neighbors.stack([donors.shards[-1].nearest_to(shard, rules) for shard in queries[:-1]])],
        [0, donors.starts[-1]],
        _counted(donors, rules),
        rules,
    )
    return Neighbors.stack([updated, _scan(queries[-1], donors, rules)])


def _hashes(codes: Codes, labels: FloatArray) -> np.ndarray:
    """128 bits for each row, from its labels and then its code."""
    hashes = np.tile(np.array([1, 2], np.uint64), (len(labels), 1))
    for rows in (labels, codes):
        if isinstance(rows, np.ndarray):
            words = _words(rows)
            ends = np.arange(len(rows) + 1) * words.shape[1]
        else:
            words = np.column_stack([_words(rows.data), rows.indices.astype(np.uint64)])
            ends = 2 * rows.indptr.astype(np.int64)
        _absorb(words.ravel(), ends, hashes.ravel())
    return hashes


def _words(rows: np.ndarray) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0.
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 8)]) if rows.dtype == np.uint8 else rows + 0.0
    return np.ascontiguousarray(rows).view(np.uint64)


@kernel
def _absorb(words: np.ndarray, ends: IntArray, hashes: np.ndarray) -> None:
    """Mix each row's words into its two words of `hashes`."""
    keep_loops_rolled()
    for row in range(len(ends) - 1):
        low, high = hashes[2 * row], hashes[2 * row + 1]
        for at in range(ends[row], ends[row + 1]):
            low = (low ^ words[at]) * np.uint64(0xBF58476D1CE4E5B9)
            low = (low ^ low >> 32) * np.uint64(0x9E3779B97F4A7C15)
            high = (high + low) * np.uint64(0x94D049BB133111EB)
            low, high = low ^ low >> 29, high ^ high >> 31
        hashes[2 * row], hashes[2 * row + 1] = low, high


def _scan(queries: Shard, donors: Pool, rules: Rules) -> Neighbors:
    found = [references.nearest_to(queries, rules) for references in donors.shards]
    return merge_nearest(found, donors.starts, _counted(donors, rules), rules)


def _counted(donors: Pool, rules: Rules) -> np.ndarray:
    """What each group counts for. On a shortlist one of many rows counts once, or it would crowd out the rest."""
    return donors.distinct if rules.shortlist else donors.sizes


def _query_spans(found: Neighbors) -> list[slice]:
    return spans(len(found.counts), GROUPS_AT_ONCE) or [slice(0, 0)]
