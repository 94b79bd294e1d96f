from pathlib import Path

import pandas as pd
import pytest

import causalmatch as cm

REFERENCE = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(REFERENCE / "matching_data.csv")
FROZEN = list(pd.read_csv(REFERENCE / "matching.csv").itertuples(index=False))


@pytest.mark.parametrize("r", FROZEN, ids=lambda r: "-".join(map(str, r[:5])))
def test_estimate_and_se_equal_those_of_r_matching(r):
    results = cm.Matching.from_formula(
        "y ~ .",
        DATA,
        treatment="treat",
        estimand=r.estimand,
        n_neighbors=r.neighbors,
        representation=cm.Euclidean(scale="sd") if r.weight == 1 else cm.Mahalanobis(covariance="total"),
    ).fit(
        estimator=cm.BiasCorrected(outcome_model="ols") if r.bias_adjust else "difference",
        cov_type="abadie-imbens",
        cov_kwds={"n_neighbors": r.variance_neighbors},
    )
    assert results.params[r.estimand] == pytest.approx(r.estimate, abs=1e-8)
    assert results.bse[r.estimand] == pytest.approx(r.se, abs=1e-8)
    assert len(results.design.pairs()) == r.pairs
