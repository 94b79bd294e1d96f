import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import causalmatch as cm
from benchmarks.anchor_coverage import Sites, coverage
from causalmatch.anchor.covariance import Sandwich
from causalmatch.anchor.problem import Problem
from causalmatch.anchor.projection import Anchors
from causalmatch.data import blocks
from causalmatch.exceptions import CausalMatchWarning


def draw(n, levels, p=2, seed=0):
    rng = np.random.default_rng(seed)
    site, hidden = rng.permutation(n) % levels, rng.normal(size=n)
    exog = 2 * rng.normal(size=(levels, p))[site] + hidden[:, None] + rng.normal(size=(n, p))
    endog = exog[:, 0] + 2 * hidden + rng.normal(size=levels)[site] + exog[:, 1] * rng.normal(size=n) / 2
    return Problem(endog, exog, Anchors(site[:, None], np.empty((n, 0))))


def model_of(problem, gamma):
    labels = np.char.add("site ", problem.anchors.factors[:, 0].astype(str))
    return cm.AnchorRegression(problem.endog, problem.exog, labels, gamma=gamma)


def jackknife(problem, gamma, groups):
    fits = [problem.take(np.flatnonzero(groups != group)).decomposition for group in np.unique(groups)]
    changes = np.array([fit.params(gamma) for fit in fits]) - problem.decomposition.params(gamma)
    return changes.T @ changes * (1 - 1 / len(fits))


def test_least_squares_gets_hc3():
    problem = draw(80, 5)
    expected = sm.OLS(problem.endog, sm.add_constant(problem.exog)).fit(cov_type="HC3")
    assert_allclose(model_of(problem, 1).fit().cov_params(), expected.cov_params())


@pytest.mark.parametrize(("levels", "p", "gamma"), [(6, 2, 0), (6, 2, 5), (6, 2, np.inf), (3, 4, np.inf)])
def test_rows_agree_with_refitting_without_each(levels, p, gamma):
    problem = draw(400, levels, p)
    found = Sandwich(problem.decomposition, gamma).by_row().matrix
    assert_allclose(np.diag(found), np.diag(jackknife(problem, gamma, np.arange(400))), rtol=0.04)


@pytest.mark.parametrize("gamma", [0, 1, 5, np.inf])
def test_clusters_agree_with_refitting_without_each(monkeypatch, gamma):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 10_000)
    problem = draw(200, 8)
    site = problem.anchors.factors[:, 0]
    found = Sandwich(problem.decomposition, gamma).by_cluster(site).matrix
    assert_allclose(found, jackknife(problem, gamma, site), rtol=1e-5)


def test_clusters_that_cross_the_levels():
    problem, groups = draw(1200, 6), np.arange(1200) % 100
    found = Sandwich(problem.decomposition, 5).by_cluster(groups).matrix
    assert_allclose(np.diag(found), np.diag(jackknife(problem, 5, groups)), rtol=0.05)


@pytest.mark.parametrize(("n", "levels"), [(1000, 6), (600, 150)])
def test_bootstrap_agrees_with_the_sandwich(n, levels):
    model = model_of(draw(n, levels), 5)
    assert_allclose(model.fit(cov_type="bootstrap").bse, model.fit().bse, rtol=0.12)


@pytest.mark.parametrize(
    ("sites", "gamma"),
    [(Sites(10, 200), 5), (Sites(50, 60, shift=0.5, direct=0), np.inf), (Sites(200, 3, redrawn=True), 100)],
    ids=["many rows", "noisy projection", "few rows"],
)
def test_default_intervals_cover(sites, gamma):
    assert 0.92 <= coverage(sites, gamma, draws=150)["covered"] <= 0.985


def test_weak_anchors_get_no_standard_error():
    problem = draw(1000, 10)
    problem.exog[:, 0] = np.random.default_rng(1).normal(size=1000)
    with pytest.warns(CausalMatchWarning, match="No valid standard error.*'x1'.*weak|unbounded"):
        result = model_of(problem, np.inf).fit()
    assert np.isnan(result.bse["x1"])
    assert result.conf_int().loc["x1"].tolist() == [-np.inf, np.inf]
    assert "No valid standard error" in result.summary().as_text()
    assert model_of(problem, 3).fit().bse.notna().all()


@pytest.mark.parametrize(("rows", "cov_type"), [([7], "robust"), ([7], "bootstrap"), (None, "cluster")])
def test_a_coefficient_of_one_row_or_cluster_gets_no_standard_error(rows, cov_type):
    problem = draw(600, 12)
    dummy = np.isin(np.arange(600), rows) if rows else problem.anchors.factors[:, 0] == 3
    problem = Problem(problem.endog, np.column_stack([problem.exog, dummy]), problem.anchors)
    with pytest.warns(CausalMatchWarning, match="'x3': a single row or cluster"):
        result = model_of(problem, 3).fit(cov_type=cov_type)
    assert result.bse.isna().tolist() == [False, False, False, True]


def test_a_covariate_balanced_by_design_keeps_its_standard_error():
    problem = draw(600, 6)
    arm = np.argsort(np.argsort(problem.anchors.factors[:, 0], kind="stable")) % 2
    problem = Problem(problem.endog, np.column_stack([problem.exog, arm]), problem.anchors)
    assert 0.8 < model_of(problem, np.inf).fit().bse["x3"] / model_of(problem, 1).fit().bse["x3"] < 1.5


@pytest.mark.filterwarnings("ignore::causalmatch.CausalMatchWarning")
def test_many_weak_numeric_anchors_are_not_taken_for_small_levels():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        anchors, hidden, noise = rng.normal(size=(400, 25)), rng.normal(size=400), rng.normal(size=(2, 400))
        x = 0.15 * anchors[:, 0] + hidden + noise[0] / 2
        results = cm.AnchorRegression(x + hidden + noise[1] / 2, x, anchors, gamma=np.inf).fit()
        covered.append(any(low < 1 < high for low, high in results.conf_set()["x1"]))
    assert np.mean(covered) >= 0.9
    assert "few rows" not in str(results.summary())
