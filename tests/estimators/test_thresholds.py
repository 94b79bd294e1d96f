import numpy as np
import pytest
from scipy import sparse

import causalmatch as cm
from tests.studies import numbers


def fit(y, x, treatment):
    return cm.Matching(y, x, treatment, representation="euclidean").fit()


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (500, 4))
    return x, rng.random(500) < 0.3 + 0.3 * rules(x).clip(0, 1), rng.normal(0, 0.3, 500)


def rules(x):
    return 2.0 * (x[:, 0] > 65) + ((x[:, 1] > 30) & (x[:, 2] > 60))


def test_thresholds_are_found_in_any_order_units_and_storage(study):
    x, treatment, noise = study
    y = rules(x) + treatment + noise
    results = fit(y, x, treatment)
    assert "splines" in results.summary().facts["Outcome model"]
    assert abs(results.params["ATE"] - 1) < 2.5 * results.bse["ATE"] < 0.12
    either_side = np.array([[62.5, 10, 10, 50], [67.5, 10, 10, 50]])
    np.testing.assert_allclose(results.predict_outcomes(either_side)["control"], [0, 2], atol=0.3)
    backwards = fit(y[::-1], sparse.csr_array(x[::-1] / 100), treatment[::-1])
    np.testing.assert_allclose(numbers(backwards), numbers(results), rtol=1e-5)
