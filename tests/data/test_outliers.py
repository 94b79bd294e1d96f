"""Far values: which columns they rule, and that they no longer rule the result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import causalmatch as cm
from benchmarks.hard_designs import mistyped
from causalmatch.data.outliers import Outliers


def copies(column):
    found = Outliers.find(column[:, None])
    return found.copy_block(column[:, None]).T if found.copies else []


def test_ordinary_columns_get_no_copy():
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(size=2000),
        rng.exponential(size=2000),
        rng.standard_t(5, 2000),
        rng.poisson(0.02, 2000),
        rng.random(2000) < 0.001,
        rng.lognormal(size=2000) * (rng.random(2000) < 0.3),
        np.full(2000, 3.0),
    ]
    assert not Outliers.find(np.column_stack(columns)).copies


@given(
    code=st.sampled_from([-999.0, 999.0, 9999999.0]),
    share=st.sampled_from([0.002, 0.05, 0.3, 0.6]),
    unit=st.sampled_from([1e-6, -1, 3.7]),
)
def test_a_code_is_replaced_by_a_typical_value_and_the_rest_are_kept(code, share, unit):
    age, coded = np.random.default_rng(1).normal(50, 10, 500), np.arange(500) < 500 * share
    [copy] = copies(unit * np.where(coded, code, age))
    assert np.diff(copy[~coded]) == pytest.approx(unit * np.diff(age[~coded]))
    assert np.ptp(copy[coded]) == 0
    assert 0.2 < np.mean(copy[~coded] < copy[0]) < 0.8


def test_a_long_tail_is_copied_as_normal_scores_in_either_storage():
    rng = np.random.default_rng(2)
    cost = rng.lognormal(0, 2, 3000)
    assert np.corrcoef(copies(cost)[-1], stats.norm.ppf(stats.rankdata(cost) / 3001))[0, 1] > 0.999
    matrix = (cost * (rng.random(3000) < 0.6))[:, None]
    stored = sparse.csr_array(matrix)
    assert Outliers.find(stored).copy_block(stored).toarray() == pytest.approx(copies(matrix[:, 0]).T)


@pytest.mark.parametrize("share", [0, 0.02])
def test_wild_cells_give_about_the_clean_result_and_a_note(share):
    endog, exog, treatment, _, _ = mistyped(np.random.default_rng(3), share=share)
    clean = mistyped(np.random.default_rng(3), share=0)[1]
    clean[0, 0] = 0
    wild, expected = (cm.Matching(endog, each, treatment).fit() for each in (exog, clean))
    assert wild.params["ATE"] == pytest.approx(expected.params["ATE"], abs=0.75 * expected.bse["ATE"])
    assert wild.bse["ATE"] == pytest.approx(expected.bse["ATE"], rel=0.2)
    text = " ".join(str(wild.summary()).split())
    assert "Far values: 'x1' has" in text
    assert "9999999" in text
    assert "Far values" not in str(expected.summary())


def test_nearest_matches_still_follow_a_column_with_a_wild_cell():
    _, exog, treatment, _, _ = mistyped(np.random.default_rng(4))

    def median_gap(representation):
        pairs = cm.Design(exog, treatment, representation=representation, method="nearest").pairs()
        return np.median(np.abs(exog[pairs["unit"], 0] - exog[pairs["match"], 0]))

    assert median_gap("rhpt") < 0.4 < 0.8 < median_gap(cm.RHPT(robust=False))


@pytest.mark.filterwarnings("error")
def test_a_far_value_is_found_where_the_others_are_tiny():
    column = np.append(np.random.default_rng(0).normal(size=500) * 1e-170, 1)
    (copy,) = Outliers.find(column[:, None]).copies
    assert (copy.farthest, copy.is_stray) == (1, True)
