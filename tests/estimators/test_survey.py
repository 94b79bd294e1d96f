import numpy as np
import pandas as pd
import pytest

import causalmatch as cm

RIDGE = cm.BiasCorrected(outcome_model="ridge")


def survey(n=1500):
    """Rows with a hidden trait, which adds 2 to the outcome, weigh 5 times the rest. The effect is 1."""
    rng = np.random.default_rng(0)
    x, trait, treated = rng.normal(size=(n, 2)), rng.random(n) < 0.3, rng.random(n) < 0.3
    return x[:, 0] + 2 * trait + treated + 0.3 * rng.normal(size=n), x, treated, trait


def fit(*data, estimator=RIDGE, **options):
    return cm.Matching(*data, **{"representation": "euclidean", "estimand": "att"} | options).fit(
        estimator=estimator
    )


@pytest.mark.parametrize(
    "options", [{}, {"estimand": "ate"}, {"method": "nearest"}, {"n_neighbors": 2}, {"replace": False}]
)
def test_sampling_on_an_unmatched_cause_leaves_no_bias(options):
    *data, trait = survey()
    result = fit(*data, sample_weight=1 + 4 * trait, **options)
    assert abs(result.params.item() - 1) < 2.5 * result.bse.item() < 0.3


def test_that_sampling_biases_the_plain_difference():
    *data, trait = survey()
    assert (
        fit(*data, sample_weight=1 + 4 * trait, method="nearest", estimator="difference").params.item() > 1.6
    )


def test_a_cause_held_by_a_caliper_is_not_corrected_twice():
    endog, x, treated, trait = survey(600)
    frame = pd.DataFrame({"y": endog, "a": x[:, 0], "t": treated, "trait": trait * 1.0, "w": 1 + 4 * trait})
    options = {"representation": "euclidean", "estimand": "att", "caliper": {"trait": 0.1}}
    model = cm.Matching.from_formula("y ~ a", frame, treatment="t", sample_weight="w", **options)
    assert model.fit(estimator=RIDGE).params.item() == pytest.approx(1, abs=0.15)


def test_weights_that_are_constant_in_exact_strata_need_no_correction():
    *data, trait = survey(400)
    results = fit(
        *data, sample_weight=1 + 4 * trait, exact=trait, method="nearest", estimator=cm.BiasCorrected("ols")
    )
    np.testing.assert_allclose(results.weights, results.design.weights)


def test_full_cells_give_the_weighted_stratified_difference():
    endog, x, treated, trait = survey(400)
    cell, weight = x[:, 0] > 0, 1 + 4 * trait

    def mean(rows):
        return np.average(endog[rows], weights=weight[rows])

    gaps = [mean(treated & (cell == each)) - mean(~treated & (cell == each)) for each in (False, True)]
    expected = np.average(gaps, weights=np.bincount(cell, weight * treated))
    assert fit(endog, cell, treated, sample_weight=weight).params.item() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::causalmatch.CausalMatchWarning")
@pytest.mark.parametrize("options", [{"caliper": {"x1": 0.1, "x2": 0.1}}, {"exact": np.arange(1500) % 500}])
def test_short_lists_of_candidates_leave_no_bias(options):
    *data, trait = survey()
    design = {"sample_weight": 1 + 4 * trait, "representation": "rhpt"} | options
    assert fit(*data, estimator="difference", **design).params.item() > 1.2
    result = fit(*data, **design)
    assert abs(result.params.item() - 1) < 2.5 * result.bse.item() < 0.35


def test_weight_does_not_pass_to_the_strata_that_were_sampled_lightly():
    rng = np.random.default_rng(0)
    family, treated = np.repeat(np.arange(1000), 4), np.arange(4000) % 2 == 0
    wealth, x = rng.normal(size=1000)[family], rng.normal(size=(4000, 2))
    weight = np.exp((wealth + rng.normal(size=4000)) / 2)
    used = fit(x[:, 0] + 3 * wealth + treated, x, treated, exact=family, sample_weight=weight).weights
    gap = np.diff([np.average(wealth[arm], weights=used[arm]) for arm in (treated, ~treated)]).item()
    assert abs(gap) < 0.07
