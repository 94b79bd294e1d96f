import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from causalmatch.data.randomness import Shuffle, row_keys
from causalmatch.data.scaling import Scaler

seeds = st.integers(0, 2**32)


def mixed_columns(seed, n=41):
    rng = np.random.default_rng(seed)
    rare = np.arange(n) == rng.integers(n)
    return np.column_stack([rng.normal(5, 2, n), rng.integers(-2, 3, n), 3 * rare, rng.poisson(1, n) + rare])


@given(seeds, st.sampled_from(["auto", "sd"]))
def test_scales_follow_their_definition(seed, scale):
    x = mixed_columns(seed)
    divisor = x.std(axis=0, ddof=1)
    if scale == "auto":
        deviations = np.abs(x - np.median(x, axis=0))
        divisor = np.maximum(divisor, [np.median(column[column > 0]) / 2 for column in deviations.T])
    scaler, expected = Scaler.fit(x, scale), (x - x.mean(axis=0)) / divisor
    np.testing.assert_allclose(scaler.standardize(x), expected, atol=1e-12)
    assert scaler.row_norm == pytest.approx(np.sqrt(expected.var(axis=0, ddof=1).sum()))


@given(seeds)
def test_storage_and_row_order_change_no_bit_and_rare_columns_stay_sparse(seed):
    x = mixed_columns(seed)
    shifted = Scaler.fit(sparse.csr_array(x[::-1])).shift(sparse.csr_array(x))
    np.testing.assert_array_equal(shifted.toarray(), Scaler.fit(x).shift(x))
    assert shifted[:, [2]].nnz == 1


def test_a_column_that_varies_by_rounding_alone_is_constant():
    x = np.array([[0.3], [0.1 + 0.2], [0.3], [0.3]])
    assert not Scaler.fit(x).standardize(x).any()


@given(seeds)
def test_row_keys_follow_the_content_alone(seed):
    x = mixed_columns(seed)[:, 1:]
    keys, order = row_keys(x), np.random.default_rng(seed).permutation(len(x))
    np.testing.assert_array_equal(row_keys(7 * x[order] - 3), keys[order])
    np.testing.assert_array_equal(row_keys(sparse.csr_array(x)), keys)
    np.testing.assert_array_equal(keys[:, None] == keys, (x[:, None] == x).all(axis=2))
    assert not np.isin(row_keys(x, seed=1), keys).any()


@given(seed=st.integers(0, 1000))
def test_the_shuffle_ignores_the_order_and_the_signs_of_columns(seed):
    rng = np.random.default_rng(seed)
    exog = np.column_stack([rng.normal(size=60), rng.random((60, 2)) < 0.3, rng.poisson(1, 60)])
    treatment, endog, order = rng.random(60) < 0.4, rng.normal(size=60), rng.permutation(60)
    first = Shuffle.of(exog, treatment, endog)
    second = Shuffle.of(sparse.csr_array(1 - exog[order, ::-1]), treatment[order], endog[order])
    np.testing.assert_array_equal(second.rank, first.rank[order])
    assert all(np.ptp(np.bincount(first.folds(4)[arm])) <= 1 for arm in (treatment, ~treatment))
