"""The columns that are derived from the treatment find what confounds in wide data."""

import numpy as np
import pytest
from scipy.special import expit

import causalmatch as cm
from benchmarks.hard_designs import HARD_DATA
from causalmatch.contracts import Sample
from causalmatch.learners.derived import TreatmentRules, principal_components, treatment_index
from causalmatch.learners.training import Training


def training_of(exog, logit, rng):
    treatment = rng.random(len(exog)) < expit(logit)
    return Training.from_sample(
        Sample(rng.normal(size=len(exog)), exog, treatment, "ate", None, None, None, None)
    )


def best_correlation(columns, truth):
    return max(abs(np.corrcoef(column, truth)[0, 1]) for column in columns.T)


def test_a_rule_without_main_effects_is_found_among_more_columns_than_splines_search():
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(1000, 400))
    rule = (exog[:, 17] > 0) != (exog[:, 333] > 0)
    assert best_correlation(TreatmentRules.fit(training_of(exog, 2.0 * rule - 1, rng))(exog), rule) > 0.85


def test_components_turn_to_a_trait_in_which_only_the_spreads_differ():
    rng = np.random.default_rng(1)
    traits = rng.normal(size=(1500, 6))
    exog = traits @ rng.normal(size=(6, 150)) + rng.normal(size=(1500, 150))
    components = principal_components(training_of(exog, traits[:, 2] ** 2 - 1, rng))
    assert 6 <= len(components) < 15
    assert best_correlation(components(exog), traits[:, 2]) > 0.95


def test_the_index_follows_many_small_slopes_and_noise_has_no_components():
    rng = np.random.default_rng(2)
    exog = rng.normal(size=(600, 120))
    score = exog.sum(axis=1) / 8
    training = training_of(exog, score, rng)
    assert len(principal_components(training)) == 0
    assert best_correlation(treatment_index(training, range(0))(exog), score) > 0.6


@pytest.mark.parametrize("name", ["embedding-beside-age", "rule-both", "many-words"])
def test_wide_confounding_is_removed(name):
    endog, exog, treatment, _, _ = HARD_DATA[name](np.random.default_rng(3))
    results = cm.Matching(endog, exog, treatment).fit()
    naive = endog[treatment].mean() - endog[~treatment].mean()
    assert abs(results.params["ATE"] - 1) < min(2.5 * results.bse["ATE"], (naive - 1) / 2)
    assert results.bse["ATE"] < (naive - 1) / 2


@pytest.mark.parametrize(("n_treated", "seed"), [(3, 0), (3, 1), (10, 2), (10, 3)])
def test_a_rare_arm_keeps_an_interval_near_that_of_a_trial(n_treated, seed):
    rng = np.random.default_rng(seed)
    exog, treatment = rng.normal(size=(200, 20)), np.arange(200) < n_treated
    results = cm.Matching(exog[:, 0] + rng.normal(size=200), exog, treatment, estimand="att").fit()
    assert results.bse.item() < 2 / np.sqrt(n_treated)


def test_rules_that_all_but_part_the_arms_are_left_out():
    rng = np.random.default_rng(4)
    exog = rng.normal(size=(600, 5))
    rule = 2.0 * ((exog[:, 0] > 0) & (exog[:, 1] > -0.5)) - 1
    assert len(TreatmentRules.fit(training_of(exog, 1.2 * rule, rng))) > 0
    assert len(TreatmentRules.fit(training_of(exog, 4 * rule, rng))) == 0
