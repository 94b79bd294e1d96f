import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from causalmatch.contracts import Sample
from causalmatch.learners import kernels
from causalmatch.learners.kernels import Kernel
from causalmatch.learners.process import ExactProcess, LandmarkProcess
from causalmatch.learners.training import Training


@pytest.fixture(scope="module")
def training():
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(90, 4))
    treatment = exog[:, 0] + rng.normal(size=90) > 0
    endog = np.sin(exog[:, 0]) + exog[:, 1] * exog[:, 2] + 0.5 * rng.normal(size=90)
    return Training.from_sample(Sample(endog, exog, treatment, "ate", None, None, None, None))


@pytest.fixture(scope="module", params=[False, True], ids=["kernel", "ridge"])
def kernel(request, training):
    return Kernel.fit(training, linear=request.param)


@pytest.fixture(scope="module", params=[ExactProcess, LandmarkProcess])
def process(request, training, kernel):
    return request.param(training, kernel)


def smoother(training, kernel, arm, rows):
    """The prior covariance, and the matrix that takes the outcomes of `rows` to every row's prediction."""
    points = kernel.points(training.exog)
    prior = kernel.covariances(points, points)[arm]
    covariance = prior[np.ix_(rows, rows)] + kernel.noise[arm] * np.eye(len(rows))
    return prior, np.linalg.solve(covariance, prior[rows]).T


def test_residuals_equal_those_of_refitting_without_each_row(training, kernel, process):
    for row, arm in enumerate(training.treatment.astype(int)):
        others = np.setdiff1d(np.flatnonzero(training.treatment == arm), row)
        predicted = smoother(training, kernel, arm, others)[1][row] @ training.endog[others]
        assert process.residuals[row] == pytest.approx(training.endog[row] - predicted, abs=0.01)


def test_the_model_predicts_the_fitted_means(training, process):
    np.testing.assert_allclose(process.model.predict(training.exog), process.means, atol=1e-8)


def test_the_posterior_variance_is_the_prior_variance_of_what_smoothing_leaves(training, kernel, process):
    gaps = ~training.in_arm - training.in_arm * (~training.in_arm).sum(axis=0) / training.in_arm.sum(axis=0)
    for arm, in_arm in enumerate(training.in_arm.T):
        prior, matrix = smoother(training, kernel, arm, np.flatnonzero(in_arm))
        left, weights = gaps[:, arm].copy(), gaps[:, arm] @ matrix
        left[in_arm] -= weights
        expected = left @ prior @ left + kernel.noise[arm] * weights @ weights
        assert process.posterior_variance(gaps)[arm] == pytest.approx(expected, rel=0.05)


def test_mean_leverages_are_the_response_to_shifting_a_group(training, kernel, process, monkeypatch):
    # Blocks of a few rows, so that groups span them.
    monkeypatch.setattr("causalmatch.data.blocks.BLOCK_BYTES", 2**13)
    rows = np.flatnonzero(training.treatment)
    groups = np.arange(len(rows)) % 7
    hat = smoother(training, kernel, 1, rows)[1][rows]
    expected = [hat[np.ix_(groups == group, groups == group)].sum(axis=1).mean() for group in range(7)]
    np.testing.assert_allclose(process.mean_leverages(1, groups), expected, atol=0.005)


def test_tuned_variances_reach_the_mode_that_scipy_finds():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(120, 10))
    endog = 0.5 * features.sum(axis=1) + 0.3 * rng.normal(size=120)
    grams, prior = np.array([features @ features.T, np.eye(120)]), np.array([0.01, 1.0])

    def loss(logs):
        covariance = np.tensordot(np.exp(logs), grams, 1) + kernels.INTERCEPT_VARIANCE
        penalty = np.sum(np.square(logs - np.log(prior))) / (2 * kernels.PRIOR_SD**2)
        return penalty - multivariate_normal.logpdf(endog, cov=covariance)

    variances, decided = kernels.tune_variances(
        [kernels.VarianceTerm(gram, slice(None)) for gram in grams], endog, prior
    )
    assert loss(np.log(variances)) < minimize(loss, np.log(prior)).fun + 0.1
    assert 1.8 < decided < 2
