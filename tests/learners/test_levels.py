"""Factors of many levels: how they are found, and their fixed effects against least squares on dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import causalmatch as cm
from benchmarks.hard_designs import schools
from causalmatch.data.factors import many_level_factors
from causalmatch.data.scaling import Scaler
from causalmatch.learners.levels import WithinRegression


def crossed(rng, first=40, second=25, n_rows=300):
    codes = [rng.permutation(n_rows) % count for count in (first, second)]
    dummies = [np.eye(count)[each] for count, each in zip((first, second), codes, strict=True)]
    return codes, np.hstack([rng.normal(size=(n_rows, 2)), *dummies])


@given(
    first=st.integers(16, 100),
    second=st.integers(16, 60),
    store=st.sampled_from([np.array, sparse.csr_array]),
)
def test_dummies_are_found_as_the_factors_that_made_them(first, second, store):
    codes, matrix = crossed(np.random.default_rng(first), first, second)
    found = sorted(many_level_factors(store(matrix)), key=lambda factor: factor.columns[0])
    assert [factor.codes.tolist() for factor in found] == [(each + 1).tolist() for each in codes]


def test_rare_flags_and_large_levels_are_no_such_factor():
    rng = np.random.default_rng(0)
    assert not many_level_factors((rng.random((2000, 300)) < 0.002) * 1.0)
    assert not many_level_factors(np.eye(25)[np.arange(5000) % 25])


def test_fit_and_implied_weights_are_those_of_weighted_least_squares():
    rng = np.random.default_rng(1)
    _, matrix = crossed(rng)
    treatment, endog, survey = rng.random(300) < 0.4, rng.normal(size=300), rng.uniform(0.5, 2, 300)
    others = matrix[:, :2]
    within = WithinRegression(
        many_level_factors(matrix), others, Scaler.fit(others), treatment, endog, survey
    )
    solver = np.linalg.pinv(np.sqrt(survey)[:, None] * np.c_[treatment, matrix]) * np.sqrt(survey)
    smoothers = [np.c_[np.full(300, arm), matrix] @ solver for arm in (0, 1)]
    model, fitted = within.fit(endog)
    assert fitted == pytest.approx(np.column_stack([each @ endog for each in smoothers]))
    assert model.predict(matrix, others) == pytest.approx(fitted)
    gaps = rng.normal(size=(300, 2))
    gaps -= gaps.mean(axis=0)
    assert within.implied_weights(gaps) == pytest.approx(
        np.column_stack([gaps[:, k] @ smoothers[k] for k in (0, 1)])
    )


@pytest.mark.parametrize("clustered", [False, True])
def test_schools_give_the_fixed_effects_result_and_name_their_population(clustered):
    endog, exog, treatment, _, _ = schools(np.random.default_rng(2))
    data = exog.assign(y=endog, t=treatment * 1)
    fixed = smf.ols("y ~ t + x + school", data).fit()
    model = cm.Matching.from_formula("y ~ x + C(school)", data, treatment="t")
    results = model.fit(cov_kwds={"groups": "school"} if clustered else None)
    assert results.params["ATE"] == pytest.approx(fixed.params["t"], abs=fixed.bse["t"] / 2)
    assert results.bse["ATE"] == pytest.approx(fixed.bse["t"], rel=0.15)
    mixed = (data.groupby("school", observed=True)["t"].nunique() == 2).sum()
    assert f"the {mixed} of 250 levels of C(school) that hold both arms" in " ".join(
        str(results.summary()).split()
    )


def test_the_verdict_on_overlap_leaves_aside_levels_of_one_arm():
    _, exog, treatment, _, _ = schools(np.random.default_rng(3), n_rows=400, n_schools=100)
    report = cm.Design(exog[["school"]], treatment).overlap()
    assert not report.fails
    assert report.message.endswith("That leaves aside the levels that hold one arm only.")


def test_a_factor_alone_works_from_your_own_dummies():
    endog, exog, treatment, _, _ = schools(np.random.default_rng(3), n_rows=400, n_schools=100)
    results = cm.Matching(endog, pd.get_dummies(exog["school"], drop_first=True), treatment).fit()
    fixed = smf.ols("y ~ t + school", exog.assign(y=endog, t=treatment * 1)).fit()
    assert results.params["ATE"] == pytest.approx(fixed.params["t"], abs=fixed.bse["t"] / 2)


def test_a_factor_that_comes_as_a_block_of_dummies_gets_fixed_effects():
    rng = np.random.default_rng(0)
    _, matrix = crossed(rng, first=60)
    blocks = {"table": matrix[:, :2], "school": sparse.csr_array(matrix[:, 2:62])}
    results = cm.Matching(rng.normal(size=300), blocks, rng.random(300) < 0.5).fit()
    assert "fixed effects for 60 levels" in " ".join(str(results.summary()).split())
