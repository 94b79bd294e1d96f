import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.linear_model import Ridge

import causalmatch as cm
from causalmatch.contracts import Sample
from causalmatch.learners import blend, process, ridge
from causalmatch.learners.lsqr import damped_solutions
from causalmatch.learners.training import Training


def study(n=600, p=100):
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.4)
    treatment = rng.random(n) < 0.4
    return exog @ rng.normal(size=p) / 3 + treatment + rng.normal(size=n), exog, treatment


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_the_fit_is_that_of_scikit_learn_on_shared_and_departing_slopes(monkeypatch, store):
    monkeypatch.setattr(ridge, "SIGNALS", (1.0,))
    endog, exog, treatment = study()
    training = Training.from_sample(Sample(endog, store(exog), treatment, "ate", None, None, None, None))
    model = ridge.learn_ridge(training, np.ones(600, bool))

    shifted, rows = training.scaler.shift(exog), training.rank // 4 % 10 != 9
    sign = 2.0 * treatment[:, None] - 1
    design = np.hstack([shifted, ridge.DEPARTURE * sign * shifted, 1e5 * sign])
    expected = Ridge(training.scaler.row_norm**2).fit(design[rows], training.endog[rows]).predict(design)
    np.testing.assert_allclose(model.predict(store(exog))[training.in_arm], expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(200, 30), (30, 200), (5, 1)])
@pytest.mark.parametrize("size", [1, 0])
def test_each_penalty_gets_the_solution_of_the_normal_equations(shape, size):
    rng = np.random.default_rng(0)
    design, endog, damps = rng.normal(size=shape), size * rng.normal(size=shape[0]), np.array([30, 3, 0.3])
    expected = [
        np.linalg.solve(design.T @ design + damp**2 * np.eye(shape[1]), endog @ design) for damp in damps
    ]
    np.testing.assert_allclose(damped_solutions(aslinearoperator(design), endog, damps), expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(900, 150), (200, 300)])
def test_row_order_units_and_storage_change_only_the_rounding(shape):
    """The columns are correlated, as in an embedding, so that the solver takes many steps."""
    rng, (n, p) = np.random.default_rng(0), shape
    exog = rng.normal(size=shape) / np.arange(1, p + 1) @ rng.normal(size=(p, p))
    endog, treatment = exog @ rng.normal(size=p), rng.random(n) < 0.4

    def predictions(endog, stored, treatment):
        training = Training.from_sample(Sample(endog, stored, treatment, "ate", None, None, None, None))
        return ridge.learn_ridge(training, np.ones(n, bool)).predict(exog)

    turned = predictions(3.7 * endog[::-1], sparse.csr_array(exog[::-1]), treatment[::-1])
    np.testing.assert_allclose(turned, predictions(endog, exog, treatment), rtol=0, atol=1e-10)


def test_it_joins_where_landmarks_stand_in_for_the_columns(monkeypatch):
    monkeypatch.setattr(blend, "ExactProcess", process.LandmarkProcess)
    assert "linear" not in cm.Matching(*study()).fit().summary().facts["Outcome model"]
    monkeypatch.setattr(process, "WIDEST_LINEAR", 10)
    assert "linear" in cm.Matching(*study()).fit().summary().facts["Outcome model"]
