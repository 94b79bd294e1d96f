import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, stats
from scipy.spatial.distance import pdist

import causalmatch as cm
from causalmatch.testing import check_estimator, check_method, check_representation

pytestmark = pytest.mark.usefixtures("installed")


def study(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(n_rows, 4))
    treatment = exog[:, :2].sum(axis=1) / 2 + rng.logistic(size=n_rows) > 0
    return exog.sum(axis=1) + treatment * (2 + exog[:, 3]) + rng.normal(size=n_rows), exog, treatment


def test_all_conform():
    check_representation("ranks")
    check_estimator("calibrated")
    check_method("stable")
    check_method("stable", estimand="ate")


def test_ranks_give_rosenbaums_distance():
    _, exog, treatment = study(0, 60)
    exog[:, 0], exog[:, 1] = exog[:, 0] > 1, np.exp(5 * exog[:, 1])
    ranks = stats.rankdata(exog, axis=0)
    covariance = np.corrcoef(ranks.T) * np.var(np.arange(60), ddof=1)
    padded = np.column_stack([exog, np.ones(60)])
    fitted = cm.Design(sparse.csr_array(padded), treatment, representation="ranks").representation
    expected = pdist(ranks, "mahalanobis", VI=np.linalg.inv(covariance))
    np.testing.assert_allclose(pdist(fitted.transform(padded)), expected)


def test_calibration_equals_entropy_balancing_by_a_general_solver():
    endog, exog, treatment = study(0)
    design = cm.Design(exog, treatment, representation="euclidean", estimand="att")
    start, gaps = design.weights.to_numpy()[~treatment], exog[~treatment] - exog[treatment].mean(axis=0)
    tilt = optimize.minimize(lambda tilt: start @ np.exp(gaps @ tilt), np.zeros(4), tol=1e-10).x
    controls = sm.stats.DescrStatsW(endog[~treatment], start * np.exp(gaps @ tilt)).mean
    found = design.estimate(endog, estimator="calibrated").params["ATT"]
    assert found == pytest.approx(endog[treatment].mean() - controls, abs=1e-6)


def test_calibrated_intervals_cover():
    fits = [
        cm.Matching(*study(seed), representation="euclidean").fit(estimator="calibrated")
        for seed in range(100)
    ]
    estimates, errors = np.array([[fit.params["ATE"], fit.bse["ATE"]] for fit in fits]).T
    assert np.mean(np.abs(estimates - 2) < 1.96 * errors) >= 0.9
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.2)


def test_calibration_refuses_means_out_of_reach():
    endog, exog, treatment = study(0)
    exog[:, 0] += 10 * treatment
    with pytest.raises(ValueError, match="No positive weights"):
        cm.Matching(endog, exog, treatment, representation="euclidean").fit(estimator="calibrated")


def test_stable_weights_solve_the_quadratic_programme():
    _, exog, treatment = study(0, 80)
    gaps = (exog[~treatment] - exog[treatment].mean(axis=0)) / exog[treatment].std(axis=0)
    limits = [
        optimize.LinearConstraint(gaps.T, -0.02, 0.02),
        optimize.LinearConstraint(np.ones(len(gaps)), 1, 1),
    ]
    start = np.full(len(gaps), 1 / len(gaps))
    expected = optimize.minimize(
        lambda w: w @ w, start, bounds=optimize.Bounds(0, 1), constraints=limits, tol=1e-14
    ).x
    design = cm.Design(exog, treatment, estimand="att", method="stable")
    found = design.weights[~treatment]
    np.testing.assert_allclose(found / found.sum(), expected, atol=1e-6)
    assert design.summary().facts["Method"] == "stable (within 0.02 SDs; from causalmatch-stable 0.1.0)"


def test_stable_weights_name_a_column_out_of_reach():
    _, exog, treatment = study(0)
    exog[:, 2] += 10 * treatment
    with pytest.raises(cm.DataError, match=r"No weights balance.* x3"):
        cm.Design(exog, treatment, estimand="att", method="stable")


def test_an_estimator_of_matches_is_refused_for_weights_alone():
    with pytest.raises(ValueError, match=r"'calibrated' needs pairs.*'stable' gives weights only"):
        cm.Matching(*study(0), method="stable").fit(estimator="calibrated")
