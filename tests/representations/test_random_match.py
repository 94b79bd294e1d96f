import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import causalmatch as cm
from causalmatch.data import randomness
from causalmatch.data.randomness import RowHasher


def keys(exog, new=None):
    return RowHasher.fit(exog, np.random.default_rng(0)).keys(exog if new is None else new)


@given(seed=st.integers(0, 10**6), n_columns=st.integers(1, 6))
def test_keys_tell_rows_apart_whatever_the_order_units_and_storage(seed, n_columns):
    rng = np.random.default_rng(seed)
    exog, order = rng.integers(-1, 2, (40, n_columns)).astype(float), rng.permutation(40)
    expected = keys(exog)
    np.testing.assert_array_equal(expected[:, None] == expected, (exog[:, None] == exog).all(axis=2))
    np.testing.assert_array_equal(keys(sparse.csr_array(exog[order])), expected[order])
    np.testing.assert_array_equal(keys(exog / 1000 + 1e9), expected)


def test_a_new_value_gets_a_key_of_its_own():
    assert len(set(keys(np.array([[0.0], [1.0]]), np.array([[-1], [0], [0.5], [1], [2]])))) == 5


def test_thinned_columns_still_tell_wide_rows_apart(monkeypatch):
    monkeypatch.setattr(randomness, "STORED_VALUES", 1)
    exog = np.random.default_rng(0).normal(size=(500, 5))
    assert len(set(keys(exog))) == 500


def test_random_matches_are_unrelated_to_the_covariates_and_follow_the_seed():
    x = np.random.default_rng(0).normal(size=(2000, 1))
    first, second = (
        cm.Design(x, np.arange(2000) % 2, representation="random", rng=seed).pairs() for seed in (0, 1)
    )
    assert abs(stats.pearsonr(x[first["unit"], 0], x[first["match"], 0]).statistic) < 0.1
    assert first["match"].nunique() / 2000 == pytest.approx(1 - 1 / np.e, abs=0.05)
    assert np.mean(first["match"] == second["match"]) < 0.01
