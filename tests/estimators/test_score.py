"""The estimate is one score on the weights that users see."""

import numpy as np
import pandas as pd
import pytest

import causalmatch as cm
from tests.studies import simulate

FORMULA = "y ~ age + earnings + married + region"


def model(data, **options):
    return cm.Matching.from_formula(FORMULA, data, treatment="treat", **options)


def recomputed(data, weights, fitted, target):
    treated = data["treat"] == 1
    residuals = data["y"] - fitted["treated"].where(treated, fitted["control"])
    return (
        np.average(fitted["treated"] - fitted["control"], weights=target)
        + np.average(residuals[treated], weights=weights[treated])
        - np.average(residuals[~treated], weights=weights[~treated])
    )


@pytest.mark.parametrize("survey", [None, "survey"])
@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_the_default_estimate_follows_from_the_designs_weights_and_the_fitted_values(estimand, survey):
    data = simulate().assign(survey=np.linspace(1, 4, 200))
    results = model(data, estimand=estimand, sample_weight=survey).fit()
    target = {"ate": 1 + 0 * data["treat"], "att": data["treat"], "atc": 1 - data["treat"]}[estimand]
    target = target * data[survey] if survey else target
    expected = recomputed(data, results.design.weights, results.fittedvalues, target)
    assert results.params.item() == pytest.approx(expected, abs=1e-10)
    pd.testing.assert_series_equal(results.weights, results.design.weights)
    pd.testing.assert_frame_equal(results.balance(), results.design.balance())
    assert "weights differ" not in " ".join(str(results.summary()).split())


@pytest.mark.parametrize("options", [{"method": "nearest"}, {"replace": False}, {"representation": "random"}])
def test_reweighted_matches_show_the_weights_really_used(options):
    data = simulate()
    results = model(data, estimand="att", **options).fit()
    expected = recomputed(data, results.weights, results.fittedvalues, data["treat"])
    assert results.params.item() == pytest.approx(expected, abs=1e-10)
    assert ((results.weights > 0) == (results.design.weights > 0)).all()
    assert results.balance()["smd_after"].abs().max() < results.design.balance()["smd_after"].abs().max()
    assert "weights differ" in " ".join(str(results.summary()).split())


def test_residuals_are_outcomes_less_fitted_values_and_dropped_rows_have_neither():
    data = simulate()
    data.loc[3, "age"] = np.nan
    results = model(data, missing="drop").fit()
    own = results.fittedvalues["treated"].where(data["treat"] == 1, results.fittedvalues["control"])
    np.testing.assert_allclose(results.resid, data["y"] - own)
    assert results.resid.index[results.resid.isna()].tolist() == [3]


@pytest.mark.parametrize("estimator", ["bias_corrected", "difference"])
def test_the_sample_interval_leaves_out_the_spread_of_the_effects(estimator):
    rng = np.random.default_rng(0)
    cell, treatment = rng.integers(2, size=2000), rng.random(2000) < 0.5
    matching = cm.Matching(10 * cell * treatment + rng.normal(size=2000), cell, treatment)
    sample, population = (matching.fit(estimator=estimator, target=each) for each in ("sample", "population"))
    assert sample.params.item() == population.params.item()
    assert sample.bse.item() == pytest.approx(np.sqrt(4 / 2000), rel=0.1)
    assert population.bse.item() == pytest.approx(np.sqrt((4 + 25) / 2000), rel=0.1)


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match=r"target.*population"):
        model(simulate()).fit(target="rows")


def test_the_abadie_imbens_error_follows_the_weights_really_used():
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(600, 6))
    treatment = rng.logistic(size=600) < exog.sum(axis=1) * 0.7
    matching = cm.Matching(rng.normal(size=600), exog, treatment, estimand="att", n_neighbors=30)
    results = matching.fit(estimator=cm.BiasCorrected("ridge"), cov_type="abadie-imbens")
    true, untilted = (
        np.linalg.norm(weights / weights.groupby(treatment).transform("sum"))
        for weights in (results.weights, results.design.weights)
    )
    assert 0.9 < results.bse.item() / true < 1.3
    assert untilted < 0.7 * true


def test_rosenbaum_bounds_without_confounding_are_no_shorter_than_the_interval():
    results = model(simulate(60), estimand="att", replace=False).fit()
    [[low, high]] = results.sensitivity(strengths=[1]).table[["ci_lower", "ci_upper"]].to_numpy()
    assert high - low > 0.999 * np.ptp(results.conf_int().to_numpy())
