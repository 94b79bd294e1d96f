import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsqr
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
def test_each_penalty_gets_the_solution_of_scipy(shape, size):
    rng = np.random.default_rng(0)
    design, endog, damps = rng.normal(size=shape), size * rng.normal(size=shape[0]), np.array([30, 3, 0.3])
    expected = [lsqr(design, endog, damp, atol=1e-5, btol=0)[0] for damp in damps]
    np.testing.assert_allclose(damped_solutions(aslinearoperator(design), endog, damps), expected, atol=1e-11)


def test_it_joins_where_landmarks_stand_in_for_the_columns(monkeypatch):
    monkeypatch.setattr(blend, "ExactProcess", process.LandmarkProcess)
    assert "linear" not in cm.Matching(*study()).fit().summary().facts["Outcome model"]
    monkeypatch.setattr(process, "WIDEST_LINEAR", 10)
    assert "linear" in cm.Matching(*study()).fit().summary().facts["Outcome model"]
