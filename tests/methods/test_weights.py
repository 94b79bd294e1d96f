"""Entropy balancing, inverse probability weights and the propensity score, against closed forms and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.neighbors import KNeighborsClassifier

import causalmatch as cm
from tests.studies import numbers, simulate

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.CausalMatchWarning")

DATA = simulate(400).assign(survey=np.arange(400) % 3 + 1.0)
FORMULA = "treat ~ age + earnings + region"
TILTS = {"ate": np.ones_like, "att": lambda e: e, "atc": lambda e: 1 - e, "ato": lambda e: e * (1 - e)}


def design_of(data=DATA, **options):
    return cm.Design.from_formula(FORMULA, data, **options)


def glm(link="Logit", formula=FORMULA, weights=None):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    return smf.glm(formula, DATA, family=family, var_weights=weights).fit(tol=1e-13)


def with_mean_one(weights):
    return weights / weights.groupby(DATA["treat"]).transform("mean")


def jackknifed_error(estimate):
    """The infinitesimal jackknife's standard error of `estimate(survey weights)`."""
    slopes = optimize.approx_fprime(np.ones(len(DATA)), estimate, 1e-5)
    return np.linalg.norm(slopes)


@pytest.mark.parametrize("estimand", TILTS)
@pytest.mark.parametrize("survey", [None, "survey"])
def test_inverse_probability_weights_have_their_closed_form(estimand, survey):
    counts = DATA["survey"] ** bool(survey)
    chance = glm(weights=counts).fittedvalues
    expected = counts * TILTS[estimand](chance) / np.where(DATA["treat"], chance, 1 - chance)
    design = design_of(method="ipw", estimand=estimand, sample_weight=survey)
    np.testing.assert_allclose(design.weights, with_mean_one(expected), rtol=1e-7)


@pytest.mark.parametrize(("estimand", "link"), [("ate", "Logit"), ("att", "Probit"), ("ato", "Logit")])
def test_the_error_of_a_weighted_difference_allows_for_the_fitted_score(estimand, link):
    start, treated = glm(link), DATA["treat"].to_numpy()
    endog = (DATA["y"] + treated * DATA["age"]).to_numpy()
    model, steps = start.model, np.linalg.inv(-start.model.hessian(start.params, observed=True))
    scores = model.score_obs(start.params)

    def estimate(counts):
        chance = model.predict(start.params + steps @ (counts @ scores))
        weights = counts * TILTS[estimand](chance) / np.where(treated, chance, 1 - chance)
        return np.average(endog, weights=weights * treated) - np.average(
            endog, weights=weights * (1 - treated)
        )

    design = design_of(method="ipw", estimand=estimand, representation=cm.Propensity(link=link.lower()))
    found = numbers(design.estimate(endog, estimator="difference"))
    assert found[0] == pytest.approx(estimate(np.ones(len(DATA))))
    # The allowance for leverage is the difference.
    assert found[1] == pytest.approx(jackknifed_error(estimate), rel=0.01)


def test_the_error_of_the_ato_allows_for_the_fitted_target():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    treatment = rng.random(4000) < special.expit(1.5 * x)
    design = cm.Design(x[:, None], treatment, method="ipw", estimand="ato")
    results = design.estimate(treatment * x, estimator=cm.BiasCorrected(outcome_model="ols"))
    start = sm.Logit(treatment, sm.add_constant(x)).fit(disp=False)

    def effect(params):
        chance = start.model.predict(params)
        return np.average(x, weights=chance * (1 - chance))

    tilt = design.propensity * (1 - design.propensity)
    fixed = tilt * (x - effect(start.params)) / tilt.sum()
    moved = (
        start.model.score_obs(start.params)
        @ start.cov_params()
        @ optimize.approx_fprime(start.params, effect)
    )
    assert results.bse.iloc[0] == pytest.approx(np.linalg.norm(fixed + moved), rel=0.01)
    assert results.bse.iloc[0] > 1.2 * np.linalg.norm(fixed)


def test_overlap_weights_balance_the_means_exactly():
    assert design_of(method="ipw", estimand="ato").balance()["smd_after"].abs().max() < 1e-7


def test_exact_strata_get_intercepts_in_the_score():
    design = design_of(method="ipw", exact=["married"])
    np.testing.assert_allclose(design.propensity, glm(formula=f"{FORMULA} + married").fittedvalues, rtol=1e-7)
    shares = DATA.groupby("treat").apply(
        lambda arm: np.average(arm["married"], weights=design.weights[arm.index])
    )
    np.testing.assert_allclose(shares, DATA["married"].mean())


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["att", "ate", "atc"]), st.sampled_from([1, 2]))
def test_entropy_weights_are_balanced_and_log_linear(seed, estimand, moments):
    """These two conditions characterise the solution."""
    rng = np.random.default_rng(seed)
    exog, strata, survey = rng.normal(size=(300, 3)), rng.integers(3, size=300), rng.uniform(1, 3, 300)
    treatment = rng.random(300) < special.expit(0.5 * exog[:, 0] + 0.3 * strata - 0.5)
    options = {"estimand": estimand, "exact": strata, "sample_weight": survey}
    weights = cm.Design(exog, treatment, method=cm.Entropy(moments=moments), **options).weights.to_numpy()
    terms = np.hstack([np.eye(3)[strata], *(exog**power for power in range(1, moments + 1))])
    target = survey * {"att": treatment, "atc": ~treatment, "ate": 1}[estimand]
    for arm in treatment, ~treatment:
        means = np.average(terms[arm], axis=0, weights=weights[arm])
        np.testing.assert_allclose(means, np.average(terms, axis=0, weights=target), atol=1e-9)
        assert np.abs(sm.OLS(np.log(weights / survey)[arm], terms[arm]).fit().resid).max() < 1e-8


def test_the_error_of_entropy_balancing_is_that_of_its_estimating_equations():
    treated, exog, endog = DATA["treat"].to_numpy() == 1, DATA[["age", "earnings"]], DATA["y"].to_numpy()
    scaled = ((exog - exog.mean()) / exog.std()).to_numpy()

    def estimate(counts):
        centred = scaled[~treated] - np.average(scaled, axis=0, weights=counts * treated)
        slopes = optimize.fsolve(
            lambda b: counts[~treated] * np.exp(centred @ b) @ centred, [0, 0], xtol=1e-11
        )
        weights = counts[~treated] * np.exp(centred @ slopes)
        return np.average(endog, weights=counts * treated) - np.average(endog[~treated], weights=weights)

    results = cm.Design(exog, treated, method="entropy", estimand="att").estimate(
        endog, estimator="difference"
    )
    assert results.bse.iloc[0] == pytest.approx(jackknifed_error(estimate), rel=0.015)


def test_entropy_names_columns_that_can_each_be_balanced_but_not_together():
    rng = np.random.default_rng(0)
    treatment, frame = np.arange(200) < 50, pd.DataFrame(rng.uniform(size=(200, 4)), columns=list("abcd"))
    frame["b"] = frame["a"] + 0.05 * frame["b"] + 0.2 * treatment
    with pytest.raises(cm.DataError, match="means of 'a', 'b' together"):
        cm.Design(frame, treatment, method="entropy", estimand="att")


def test_entropy_gives_up_a_level_that_the_target_lacks():
    data = DATA[(DATA["region"] != "west") | (DATA["treat"] == 0)]
    assert design_of(data, method="entropy", estimand="att").weights[data["region"] == "west"].max() < 1e-7


@pytest.mark.parametrize("link", ["Logit", "Probit"])
def test_the_coefficients_are_those_of_a_glm(link):
    design, expected = design_of(representation=cm.Propensity(link=link.lower())), glm(link)
    params = design.propensity_model.params
    assert params["region[north]"] == 0
    np.testing.assert_allclose(
        params[expected.params.index.str.replace("T.", "")], expected.params, rtol=1e-6
    )
    np.testing.assert_allclose(design.propensity, expected.fittedvalues, rtol=1e-7)


def test_any_design_has_a_score_and_only_those_that_use_it_export_it():
    data = DATA.assign(age=DATA["age"].mask(DATA.index == 0))
    design = design_of(data, method="entropy", missing="drop")
    assert design.propensity.isna().tolist() == data["age"].isna().tolist()
    assert "propensity" not in design.matched_data()
    assert design.matched_data(propensity="ps")["ps"].equals(design.propensity.dropna())
    used = design_of(representation="mahalanobis", caliper={"propensity": 0.2}).matched_data()
    np.testing.assert_allclose(used["propensity"], glm().fittedvalues[used.index], rtol=1e-7)


def test_given_probabilities_are_the_score():
    chance = DATA["age"] / 100
    design = design_of(method="ipw", representation=chance)
    np.testing.assert_allclose(
        design.weights, with_mean_one(1 / chance.where(DATA["treat"] == 1, 1 - chance))
    )
    assert design.propensity_model is None


def test_another_representation_supplies_the_columns_of_the_score():
    scores = [
        design_of(method="ipw", representation=each).propensity for each in ("pca", cm.Propensity(on="pca"))
    ]
    np.testing.assert_allclose(*scores)


def test_a_matching_score_takes_survey_weights_when_asked():
    for weighted, counts in (None, None), (True, DATA["survey"]):
        design = design_of(representation=cm.Propensity(weighted=weighted), sample_weight="survey")
        np.testing.assert_allclose(design.propensity, glm(weights=counts).fittedvalues, rtol=1e-7)
    with pytest.raises(ValueError, match="weighted=False"):
        design_of(method="ipw", representation=KNeighborsClassifier(), sample_weight="survey")


@pytest.mark.parametrize(
    "method", ["balanced", "nearest", "full", "subclass", "cardinality", "entropy", "ipw"]
)
def test_trimming_leaves_rows_out_and_says_so(method):
    with pytest.warns(cm.CausalMatchWarning, match="trimmed for their propensity score"):
        design = design_of(method=method, trim=(0.35, 0.5))
    outside = ~glm().fittedvalues.between(0.35, 0.5)
    assert outside.any()
    assert not design.weights[outside].any()


def test_failing_overlap_offers_the_ato():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    treatment = rng.random(1500) < special.expit(5 * x[:, 0])
    assert 'estimand="ato" with method="ipw"' in cm.Design(x, treatment, method="ipw").overlap().message
    assert not cm.Design(x, treatment, method="ipw", estimand="ato").overlap().fails
