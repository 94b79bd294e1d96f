import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import causalmatch as cm
from causalmatch.methods.pools import Rules
from tests.studies import numbers, simulate

NUMERIC = ["age", "earnings", "married"]


class Fitted:
    """A representation that stays as it was fitted."""

    def __init__(self, representation):
        self.metric, self.transform = representation.metric, copy.deepcopy(representation).transform

    def fit(self, exog, treatment, *, rng):
        return self


@given(
    seed=st.integers(0, 1000),
    representation=st.sampled_from(["euclidean", "mahalanobis", cm.RHPT(n_bits=40)]),
    estimand=st.sampled_from(["ate", "att", "atc"]),
    n_neighbors=st.integers(1, 3),
    exact=st.sampled_from([None, "region"]),
    caliper=st.sampled_from([None, {"age": 8}]),
    sample_weight=st.sampled_from([None, "weight"]),
)
def test_extending_equals_a_full_match_under_the_same_representation(seed, representation, **options):
    data = simulate(90, seed).assign(weight=lambda d: 1 + d.index % 3, age=lambda d: d["age"] // 5 * 5)
    data.loc[85:, "region"] = "east"
    options |= {"caliper_units": "raw"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.CausalMatchWarning)
        start = cm.Design.from_formula(
            "treat ~ age + married", data[:60], representation=representation, **options
        )
        before = start.pairs()
        grown = start.extend(data[60:61], "treat").extend(data[61:], data["treat"][61:])
        whole = cm.Design.from_formula(
            "treat ~ age + married", data, representation=Fitted(start.representation), **options
        )
    by_pair = [design.pairs().set_index(["unit", "match"]).sort_index() for design in (grown, whole)]
    pd.testing.assert_frame_equal(*by_pair, atol=1e-9)
    pd.testing.assert_frame_equal(grown.matched_data(), whole.matched_data())
    np.testing.assert_allclose(*(numbers(d.estimate("y", estimator="difference")) for d in (grown, whole)))
    assert start.pairs().equals(before)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_only_pairs_with_a_new_row_are_searched(container, monkeypatch):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(404, 5)), np.arange(404) % 2
    design, searched, nearest = cm.Design(container(x[:400]), t[:400], estimand="att"), [], Rules.nearest

    def counting(self, queries, references, window=None):
        searched.append(len(queries) * len(references))
        return nearest(self, queries, references, window)

    monkeypatch.setattr(Rules, "nearest", counting)
    grown = design.extend(x[400:], t[400:])
    assert sum(searched) == 202**2 - 200**2
    assert grown.pairs()["unit"].max() == 403


def test_strata_and_weights_given_by_row_are_asked_for_again():
    data = simulate()
    old, new = data[:150], data[150:]
    design = cm.Design(old[NUMERIC], old["treat"], exact=old["region"].to_numpy(), sample_weight=old["age"])
    with pytest.raises(cm.DataError, match="exact="):
        design.extend(new[NUMERIC], new["treat"])
    with pytest.raises(cm.DataError, match="sample_weight="):
        design.extend(new[NUMERIC], new["treat"], exact=new["region"])
    pairs = design.extend(new[NUMERIC], new["treat"], exact=new["region"], sample_weight=new["age"]).pairs()
    assert (data["region"][pairs["unit"]].to_numpy() == data["region"][pairs["match"]].to_numpy()).all()


def test_new_rows_follow_the_designs_rule_for_missing_values():
    data = simulate()
    data.loc[[4, 160], "age"] = np.nan
    design = cm.Design(data[NUMERIC][:150], data["treat"][:150], missing="drop")
    grown = design.extend(data[150:], "treat")
    assert grown.estimate(data["y"]).nobs == 198
    assert list(grown.weights.index[grown.weights == 0]) == [4, 160]
    with pytest.raises(cm.DataError, match="'age'"):
        cm.Design(data[NUMERIC][5:150], data["treat"][5:150]).extend(data[150:], "treat")


def test_a_design_without_replacement_is_refused_with_the_reason():
    data = simulate()
    design = cm.Design(data[NUMERIC], data["treat"], estimand="att", replace=False)
    with pytest.raises(ValueError, match="change every pair"):
        design.extend(data[NUMERIC], data["treat"])
