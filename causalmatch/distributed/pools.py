"""Encoding and search on a cluster. The codes stay there, and the groups and matches are the local ones."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import BoolArray, FloatArray, IntArray, Matrix, Traits
from causalmatch.data.cohort import Constraints
from causalmatch.distributed.matrix import DaskMatrix, Partitions, even_runs
from causalmatch.distributed.workers import Future, Workers
from causalmatch.methods.encoding import Encoder, encode_pools
from causalmatch.methods.pools import Codes, Pool, Rules, Shard, merge_nearest
from causalmatch.parallel import spans
from causalmatch.search.neighbors import Neighbors

ENCODED_ROWS = 2**17
# A search task holds two runs of codes. The longer they are, the more it prunes and the fewer bytes move.
RUN_BYTES = 2**28
TASKS_A_THREAD = 4
# A task finds about this many neighbours at most, because a merge holds the answers of several.
ANSWERED_AT_ONCE = 2**24

_ONE_AT_A_TIME = Lock()


class _Grouping(NamedTuple):
    """What comes back about one arm of an encoded run: each row's group, and each group's fingerprint."""

    group: IntArray
    keys: np.ndarray
    width: int
    n_bytes: int


class RemoteShard(Shard):
    """A shard whose codes are a `DaskMatrix`."""

    def hashes(self) -> np.ndarray:
        workers = self.codes.workers
        futures = [workers.submit(_hashes, *run[:2]) for run in _runs(self)]
        return np.concatenate([np.empty((0, 2), np.uint64), *workers.results(futures)])

    def nearest_to(self, queries: Shard, rules: Rules) -> Neighbors:
        """Each run of queries meets each run of these codes, and the workers merge the answers."""
        if len(queries) == 0 or len(self) == 0:
            return super().nearest_to(queries, rules)
        workers, offered = self.codes.workers, _runs(self)
        merge = partial(_merge, rules, len(self))
        most = max(1, ANSWERED_AT_ONCE // min(rules.n_neighbors, len(self)))
        futures = [
            workers.fold(merge, [workers.submit(_search, rules, *asking[:2], *run) for run in offered])
            for asking in _runs(_in_short_runs(queries, most))
        ]
        return Neighbors.stack(workers.results(futures, "Searching"))


def encode_pools_on(
    workers: Workers,
    encoder: Encoder,
    matrix: Matrix,
    treatment: BoolArray,
    strata: IntArray,
    caliper_values: FloatArray,
) -> tuple[Pool, Pool]:
    """As `encode_pools`, with codes that stay on the workers."""
    covariates = matrix if isinstance(matrix, DaskMatrix) else DaskMatrix.upload(workers, matrix)
    submit = workers.ship(partial(_encode, encoder))
    encoded = [
        submit(run, rows, *(values[span][rows] for values in (treatment, strata, caliper_values)))
        for run, span in covariates.partitions
        for rows in spans(span.stop - span.start, ENCODED_ROWS)
    ]
    codes = [[workers.submit(_codes, run, arm) for run in encoded] for arm in (0, 1)]
    groupings = [workers.submit(_groupings, run) for run in encoded]
    del encoded
    controls, treated = zip(*workers.results(groupings, "Encoding"), strict=True)
    return (
        _pool(workers, codes[0], controls, np.flatnonzero(~treatment), strata, caliper_values),
        _pool(workers, codes[1], treated, np.flatnonzero(treatment), strata, caliper_values),
    )


def _pool(
    workers: Workers,
    codes: Sequence[Future],
    groupings: Sequence[_Grouping],
    rows: IntArray,
    strata: IntArray,
    caliper_values: FloatArray,
) -> Pool:
    """Number the groups of all runs in order of first appearance, and keep one code for each."""
    counts = [len(grouping.keys) for grouping in groupings]
    low, high = (pd.factorize(half)[0] for half in np.concatenate([each.keys for each in groupings]).T)
    numbers = pd.factorize(low * len(high) + high)[0]
    starts = np.cumsum([0, *counts[:-1]])
    group = numbers[
        np.concatenate([each.group + start for each, start in zip(groupings, starts, strict=True)])
    ]

    distinct = _first_appearances(numbers)
    n_bytes = sum(grouping.n_bytes for grouping in groupings) * len(distinct) / max(len(numbers), 1)
    busy = math.sqrt(TASKS_A_THREAD * workers.n_threads)
    cuts = even_runs(len(distinct), needed=n_bytes / RUN_BYTES, wanted=busy)
    runs = Partitions.of(workers, codes, counts).regroup([distinct[cut] for cut in cuts])
    matrix = DaskMatrix.of(runs) if len(runs) else DaskMatrix(runs, (0, groupings[0].width), None)
    first = rows[_first_appearances(group)]
    return Pool(rows, group, (RemoteShard(matrix, strata[first], caliper_values[first]),))


def _first_appearances(numbers: IntArray) -> IntArray:
    """Where each number first occurs, if new ones come in ascending order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def _in_short_runs(shard: Shard, most: int) -> Shard:
    """The same groups, in runs of at most `most`."""
    runs = shard.codes.partitions
    if max(runs.lengths) <= most:
        return shard
    short = runs.regroup([np.arange(span.start, span.stop) for span in spans(len(shard), most)])
    return replace(shard, codes=replace(shard.codes, partitions=short))


def _runs(shard: Shard) -> list[tuple[Future, Future, int]]:
    """For each run: its codes, its strata and caliper values, and the number of its first group."""
    return [
        (codes, shard.codes.workers.store((shard.strata[span], shard.caliper_values[span])), span.start)
        for codes, span in shard.codes.partitions
    ]


def _encode(
    encoder: Encoder,
    run: Any,
    rows: slice,
    treatment: BoolArray,
    strata: IntArray,
    caliper_values: FloatArray,
) -> list[tuple[Codes, _Grouping]]:
    with nullcontext() if Traits.of(encoder.representation).thread_safe else _ONE_AT_A_TIME:
        pools = encode_pools(encoder, run[rows], treatment, Constraints(strata, caliper_values), n_jobs=1)
    arms = []
    for pool in pools:
        (shard,) = pool.shards
        n_bytes = 16 * shard.codes.nnz if sparse.issparse(shard.codes) else shard.codes.nbytes
        arms.append((shard.codes, _Grouping(pool.group, shard.hashes(), shard.codes.shape[1], n_bytes)))
    return arms


def _codes(encoded: list[tuple[Codes, _Grouping]], arm: int) -> Codes:
    return encoded[arm][0]


def _groupings(encoded: list[tuple[Codes, _Grouping]]) -> list[_Grouping]:
    return [grouping for _, grouping in encoded]


def _hashes(codes: Codes, labels: Any) -> np.ndarray:
    return Shard(codes, *labels).hashes()


def _search(
    rules: Rules, queries: Codes, query_labels: Any, references: Codes, reference_labels: Any, start: int
) -> Neighbors:
    found = Shard(references, *reference_labels).nearest_to(Shard(queries, *query_labels), rules)
    return replace(found, indices=found.indices + start)


def _merge(rules: Rules, n_references: int, answers: list[Neighbors]) -> Neighbors:
    # A group counts as one row here, as it does in a local search.
    return merge_nearest(answers, [0] * len(answers), np.broadcast_to(1, n_references), rules)
