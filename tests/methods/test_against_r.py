"""Pairs, weights and total distances against the frozen output of reference/matched_pairs.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalmatch as cm
from causalmatch.methods.greedy import match_greedy
from causalmatch.methods.pools import Rules, Shard, gather_pools

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")


def frozen(name, **options):
    return pd.read_csv(Path(__file__).parents[1] / "reference" / f"matched_pairs_{name}.csv", **options)


def design_for(**options):
    defaults = {"representation": "propensity", "estimand": "att", "replace": False}
    return cm.Design.from_formula("treat ~ a + b + c", frozen("data"), **defaults | options)


def matchit_pairs(case):
    matches = frozen("matches", dtype=str)[case].dropna()
    return {(unit, int(match)) for unit, text in matches.items() for match in text.split()}


MATCHIT = {
    "logit": {},
    "probability": {"representation": cm.Propensity(link="probability")},
    "atc": {"estimand": "atc"},
    "two": {"n_neighbors": 2},
    "three": {"n_neighbors": 3},
    "caliper": {"caliper": {"propensity": 0.1}, "n_neighbors": 2},
    "exact": {"exact": ["site"], "n_neighbors": 2},
    "raw_caliper": {"caliper": {"c": 2}, "caliper_units": "raw"},
    "together": {"caliper": {"propensity": 0.5, "c": 0.5}, "exact": ["site"], "n_neighbors": 2},
    "mahalanobis_caliper": {
        "representation": "mahalanobis",
        "caliper": {"propensity": 0.25},
        "n_neighbors": 2,
    },
    "replace": {"replace": True, "n_neighbors": 3, "caliper": {"propensity": 0.1}},
    "mahalanobis_replace": {
        "representation": "mahalanobis",
        "replace": True,
        "n_neighbors": 2,
        "exact": ["site"],
    },
}


@pytest.mark.parametrize("case", MATCHIT)
def test_pairs_and_weights_equal_matchit(case):
    design = design_for(**MATCHIT[case])
    pairs = design.pairs()
    assert set(zip(pairs["unit"], pairs["match"], strict=True)) == matchit_pairs(case)
    np.testing.assert_allclose(design.weights, frozen("weights")[case], atol=1e-10)


def test_without_a_score_pairs_equal_matchit_given_its_order():
    data = frozen("data")
    n, treatment, exog = len(data), data["treat"].to_numpy(bool), data[["a", "b", "c"]].to_numpy()
    codes = cm.Mahalanobis().fit(exog, treatment, rng=np.random.default_rng(0)).transform(exog)
    donors, units = gather_pools([Shard(codes, np.zeros(n, int), np.empty((n, 0)))], treatment)
    rules = Rules(metric="euclidean", n_neighbors=2)
    found = match_greedy(units, donors, rules, score=None, keys=np.arange(n, dtype=np.uint64))
    pairs = zip(units.rows[found.queries], donors.rows[found.indices], strict=True)
    assert set(pairs) == matchit_pairs("mahalanobis_in_row_order")


OPTMATCH = {
    "logit": {"representation": "propensity"},
    "logit_two": {"representation": "propensity", "n_neighbors": 2},
    "mahalanobis": {},
    "mahalanobis_two": {"n_neighbors": 2},
    "exact": {"exact": ["site"]},
    "caliper": {"caliper": {"c": 3}, "caliper_units": "raw"},
}


@pytest.mark.parametrize("case", OPTMATCH)
def test_total_distance_equals_optmatch(case):
    pairs = design_for(**{"method": "optimal", "representation": "mahalanobis"} | OPTMATCH[case]).pairs()
    expected = frozen("optimal", index_col="case").loc[case]
    assert len(pairs) == expected["pairs"]
    assert pairs["distance"].sum() == pytest.approx(expected["total"], rel=1e-7)
