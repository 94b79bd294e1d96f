"""Sorting whole columns, and doing so only once for a design."""

import gc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import causalmatch as cm
from causalmatch.data import outliers, remembered
from causalmatch.data.ordering import ascending, run_starts
from causalmatch.data.scaling import Scaler


@given(st.sampled_from([32, 64]).flatmap(lambda width: st.lists(st.floats(-8, 8, width=width), max_size=70)))
def test_a_column_sorts_as_numpy_has_it(values):
    values = np.array(values, float)
    order, ordered = ascending(values)
    np.testing.assert_array_equal(np.sort(order), np.arange(len(values)))
    np.testing.assert_array_equal(ordered, np.sort(values))
    np.testing.assert_array_equal(values[order], ordered)
    np.testing.assert_array_equal(ordered[run_starts(ordered)], np.unique(values))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_fit_searches_for_far_values_once(container, monkeypatch):
    rng, calls, search = np.random.default_rng(0), Counter(), outliers._band_copies
    monkeypatch.setattr(outliers, "_band_copies", lambda band: calls.update([band.shape]) or search(band))
    exog, treatment, endog = rng.normal(size=(200, 3)), np.arange(200) % 2, rng.normal(size=200)
    cm.Matching(endog, container(exog), treatment).fit(estimator=cm.BiasCorrected("ridge")).summary()
    assert calls == {(200, 3): 1}


def test_nothing_is_kept_of_a_matrix_that_its_owner_may_change():
    exog, treatment = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
    gc.collect()
    before = set(remembered._known)
    first, direct = cm.Design(exog, treatment), Scaler.fit(exog)
    exog *= 4
    second = cm.Design(exog, treatment)
    np.testing.assert_allclose(second.representation.scaler_.factor, first.representation.scaler_.factor / 4)
    np.testing.assert_allclose(Scaler.fit(exog).factor, direct.factor / 4)
    assert set(remembered._known) - before
    del first, second
    gc.collect()
    assert set(remembered._known) <= before
