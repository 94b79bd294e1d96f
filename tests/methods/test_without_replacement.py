"""Greedy and optimal matching against plain loops, on inputs large enough to reach every route."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from causalmatch.exceptions import TooLargeError
from causalmatch.methods.greedy import match_greedy
from causalmatch.methods.optimal import check_optimal_size, match_optimal
from causalmatch.methods.pools import Rules, Shard, gather_pools

problems = {
    "seed": st.integers(0, 2**32),
    "kind": st.sampled_from(["smooth", "tied", "far apart", "sparse", "bits"]),
    "width": st.sampled_from([1, 2, 9]),
    "k": st.integers(1, 3),
    "n_strata": st.sampled_from([1, 1, 2, 40]),
    "n_calipers": st.integers(0, 2),
    "limited": st.booleans(),
}


def make_problem(n_units, n_donors, seed, kind, width, k, n_strata, n_calipers, limited):
    """The pools, rules and keys, and the matrix of distances with infinity for each forbidden pair."""
    rng, n = np.random.default_rng(seed), n_units + n_donors
    treatment = rng.permutation(n) < n_units
    if kind == "bits":
        values = rng.random((n, 3 * width)) < 0.5
        codes = np.packbits(values, axis=1)
    else:
        values = rng.normal(size=(n, width)) if kind != "tied" else rng.integers(0, 4, (n, width)) / 10
        values += 30 * treatment[:, None] * (kind == "far apart")
        codes = sparse.csr_array(values := values * (values > 0)) if kind == "sparse" else values
    strata, positions = rng.integers(0, n_strata, n), rng.integers(0, 9, (n, n_calipers)).astype(float)
    distances = cdist(values[treatment], values[~treatment], "cityblock" if kind == "bits" else "euclidean")
    limit = np.quantile(distances, 0.3, method="lower") if limited else np.inf
    distances[distances**2 > limit**2 + 1e-10] = np.inf
    distances[strata[treatment, None] != strata[~treatment]] = np.inf
    distances[(abs(positions[treatment, None] - positions[~treatment]) > 2).any(axis=2)] = np.inf
    rules = Rules(
        metric="hamming" if kind == "bits" else "euclidean",
        tolerance=0.0 if kind == "bits" else 1e-10,
        n_neighbors=k,
        widths=np.full(n_calipers, 2.0),
        max_distance=limit,
    )
    donors, units = gather_pools([Shard(codes, strata, positions)], treatment)
    return units, donors, rules, rng.permutation(n).astype(np.uint64), distances


@settings(max_examples=80)
@given(sizes=st.sampled_from([(1, 1), (9, 4), (300, 500), (500, 300)]), scored=st.booleans(), **problems)
def test_greedy_equals_a_plain_loop(sizes, scored, **problem):
    units, donors, rules, keys, distances = make_problem(*sizes, **problem)
    score = np.random.default_rng(0).integers(0, 50, len(keys)) * float(scored)
    found = match_greedy(units, donors, rules, score=score if scored else None, keys=keys)

    expected, left = [], distances.copy()
    for _, unit in product(range(rules.n_neighbors), np.lexsort((keys[units.rows], -score[units.rows]))):
        if left[unit].min() < np.inf:
            donor = min(np.flatnonzero(left[unit] <= left[unit].min() + 1e-10), key=keys[donors.rows].item)
            expected.append((unit, donor))
            left[:, donor] = np.inf
    assert sorted(zip(found.queries, found.indices, strict=True)) == sorted(expected)
    np.testing.assert_allclose(found.distances, distances[found.queries, found.indices], rtol=1e-12)


def merit(owners, distances, k):
    """Smaller is better: minus the units with at least 1, ..., k donors, and then the total distance."""
    counts = np.bincount(np.array(owners, int), minlength=1)
    return (*(-int((counts > done).sum()) for done in range(k)), float(np.sum(distances)))


@settings(max_examples=80)
@given(sizes=st.sampled_from([(1, 3), (2, 6), (3, 5), (5, 3)]), **problems)
def test_optimal_equals_the_best_of_all_matchings(sizes, **problem):
    units, donors, rules, keys, distances = make_problem(*sizes, **problem)
    found, k = match_optimal(units, donors, rules, keys=keys), rules.n_neighbors

    merits = []
    for owners in product(*([None, *np.flatnonzero(column < np.inf)] for column in distances.T)):
        pairs = [(unit, donor) for donor, unit in enumerate(owners) if unit is not None]
        if all(owners.count(unit) <= k for unit, _ in pairs):
            merits.append(merit([unit for unit, _ in pairs], [distances[pair] for pair in pairs], k))
    assert len(set(found.indices)) == len(found.indices)
    assert found.counts.max() <= k
    np.testing.assert_allclose(found.distances, distances[found.queries, found.indices], rtol=1e-12)
    assert merit(found.queries, found.distances, k) == pytest.approx(min(merits))


def test_the_size_limit_of_optimal_matching_holds_for_each_stratum():
    treatment = np.arange(20_000) % 2 == 0
    with pytest.raises(TooLargeError, match=r"limit of 50,000,000 pairs.*make 100,000,000.*exact="):
        check_optimal_size(treatment, np.zeros(20_000, int), 1, 1)
    check_optimal_size(treatment, np.arange(20_000) // 2000, 1, 1)
