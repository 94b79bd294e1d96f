from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn import decomposition
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from causalmatch.data import blocks
from causalmatch.exceptions import CausalMatchWarning, DataError
from causalmatch.representations import ridge_logit
from causalmatch.representations.pca import PCA
from causalmatch.representations.propensity import Propensity
from causalmatch.representations.rhpt import RHPT

pytestmark = pytest.mark.filterwarnings("error")

GLM = pd.read_csv(Path(__file__).parents[1] / "reference" / "propensity_glm.csv")
PLAIN = ["age", "educ", "black", "hispan", "married", "nodegree", "re74", "re75"]
TREAT = GLM["treat"].to_numpy() == 1


def fitted(exog, treatment, names=None, **options):
    return Propensity(**options).fit(exog, treatment, rng=np.random.default_rng(0), names=names)


def logits(exog, treatment, names=None, **options):
    return fitted(exog, treatment, names, **options).logit(exog)


def simulate(n_rows, n_columns, strength=1.0, seed=0):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_columns))
    truth = strength * exog.mean(axis=1) - 0.5
    return exog, rng.random(n_rows) < expit(truth), truth


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("case", "extra", "tolerance"),
    [
        ("plain", [], 1e-7),
        ("collinear", ["white", "constant", "total"], 1e-7),
        ("cubic", ["born", "born2", "born3"], 1e-6),
    ],
)
def test_equals_glm(case, extra, tolerance, container):
    found = logits(container(GLM[PLAIN + extra].to_numpy(float)), TREAT)
    np.testing.assert_allclose(found, GLM[f"logit_{case}"], atol=tolerance)


def test_a_level_of_one_arm_warns_and_gives_the_scores_of_glm():
    names = [*PLAIN, "over50"]
    with pytest.warns(CausalMatchWarning, match=f"by 'over50': 0 treated and {GLM.over50.sum()} control"):
        found = logits(GLM[names].to_numpy(float), TREAT, names)
    np.testing.assert_allclose(found, GLM["logit_rare"], atol=1e-6)


def test_a_reference_level_of_one_arm_is_named_by_the_other_levels():
    exog, treatment, _ = simulate(300, 1)
    level = np.where(np.cumsum(treatment) * treatment == 1, 0, 1 + np.arange(300) % 2)
    exog = np.column_stack([exog, level == 1, level == 2])
    with pytest.warns(CausalMatchWarning, match=r"by '[bc]' and '[bc]': 1 treated and 0 control"):
        fitted(exog, treatment, ["x", "b", "c"])


@given(seed=st.integers(0, 10**6), n_columns=st.integers(1, 6), factor=st.sampled_from([1e-6, 1, 1e6]))
def test_equals_statsmodels_in_any_units(seed, n_columns, factor):
    exog, treatment, _ = simulate(150, n_columns, seed=seed)
    expected = sm.Logit(treatment, sm.add_constant(exog)).fit(disp=False).fittedvalues
    np.testing.assert_allclose(logits((exog + 1e4) * factor, treatment), expected, atol=1e-7)


def test_balanced_arms_get_exactly_equal_scores():
    exog = np.random.default_rng(0).normal(size=(50, 3))
    assert np.ptp(logits(np.vstack([exog, exog[::-1]]), np.arange(100) < 50)) == 0


def test_blocks_add_up(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)
    np.testing.assert_allclose(logits(GLM[PLAIN].to_numpy(float), TREAT), GLM["logit_plain"], atol=1e-7)


def test_the_link_changes_the_codes_and_not_the_logit():
    exog = GLM[PLAIN].to_numpy(float)
    model = fitted(exog, TREAT, link="probability")
    np.testing.assert_allclose(model.transform(exog)[:, 0], expit(GLM["logit_plain"]), atol=1e-8)
    np.testing.assert_allclose(model.logit(exog), GLM["logit_plain"], atol=1e-7)


@pytest.mark.parametrize("n_columns", [3, 200])
@pytest.mark.parametrize("options", [{}, {"model": LogisticRegression()}, {"on": PCA()}])
def test_a_separating_column_is_named(n_columns, options):
    exog, treatment, _ = simulate(100, n_columns)
    exog[:, 1] = treatment
    with pytest.raises(DataError, match=r"'x1' is 1 for the treated and 0 for the controls.*no overlap"):
        fitted(exog, treatment, [f"x{j}" for j in range(n_columns)], **options)


def test_a_separating_combination_is_named_and_the_cure_works():
    exog = np.random.default_rng(0).normal(size=(400, 4))
    treatment = exog[:, 0] > 2 * exog[:, 2]
    with pytest.raises(DataError, match="without error from 'c' and 'a', so"):
        fitted(exog, treatment, list("abcd"))
    assert roc_auc_score(treatment, logits(exog, treatment, penalty="ridge")) > 0.99


@pytest.mark.parametrize("copies", [1, 2])
def test_noise_columns_do_not_predict_a_random_treatment(copies):
    rng = np.random.default_rng(0)
    exog, treatment = (
        np.tile(rng.normal(size=(300, 192)), (copies, 1)),
        np.tile(rng.random(300) < 0.5, copies),
    )
    assert 0.38 < roc_auc_score(treatment, logits(exog, treatment)) < 0.6
    with pytest.raises(DataError, match="too many covariates"):
        fitted(exog, treatment, penalty=None)


def test_many_columns_still_find_the_signal():
    exog, treatment, truth = simulate(400, 500)
    model = fitted(exog, treatment)
    assert np.corrcoef(model.logit(exog), truth)[0, 1] > 0.9
    assert model.describe() == "cross-fitted ridge logit"


def test_cross_fitting_learns_the_levels_of_a_lone_factor():
    rng = np.random.default_rng(0)
    level, truth = np.arange(2000) % 50, rng.normal(size=50)
    treatment = rng.random(2000) < expit(truth[level])
    assert np.corrcoef(logits(np.eye(50)[level], treatment, penalty="ridge"), truth[level])[0, 1] > 0.8


def test_a_bounded_sample_keeps_the_share_treated(monkeypatch):
    monkeypatch.setattr(ridge_logit, "MOST_ROWS_AN_ARM", 300)
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(5000, 2))
    treatment = rng.random(5000) < expit(exog[:, 0] - 3)
    assert expit(logits(exog, treatment, penalty="ridge")).mean() == pytest.approx(treatment.mean(), rel=0.15)


def test_cross_fitted_scores_ignore_order_units_and_storage():
    rng = np.random.default_rng(0)
    exog = rng.poisson(0.3, (200, 120)).astype(float)
    exog[:, 0] = rng.normal(size=200)
    treatment = rng.random(200) < expit(exog[:, :20].sum(axis=1) - 6)
    expected, order = logits(exog, treatment), rng.permutation(200)
    np.testing.assert_array_equal(logits(exog[order], treatment[order]), expected[order])
    np.testing.assert_allclose(logits(sparse.csr_array(exog), treatment), expected, atol=1e-12)
    np.testing.assert_allclose(logits(exog / 1000, treatment), expected, atol=1e-8)
    np.testing.assert_allclose(logits(exog + 1e9, treatment), expected, atol=1e-6)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), n_rows=st.integers(2, 30), n_columns=st.sampled_from([1, 3, 40]))
def test_the_penalised_score_never_fails(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    treatment = np.arange(n_rows) < rng.integers(1, n_rows)
    exog = rng.integers(1 + seed % 3, size=(n_rows, n_columns)).astype(float)
    exog[1:, 0] = treatment[1:] * (seed % 2)
    exog[0, 0] = 0
    assert np.isfinite(logits(exog, treatment, penalty="ridge")).all()


@pytest.mark.parametrize("on", [PCA(n_components=3, scale=None), decomposition.PCA(3)])
def test_a_score_on_principal_components(on):
    exog, treatment, _ = simulate(300, 12)
    components = decomposition.PCA(3).fit_transform(exog)
    expected = sm.Logit(treatment, sm.add_constant(components)).fit(disp=False).fittedvalues
    np.testing.assert_allclose(logits(exog, treatment, on=on), expected, atol=1e-7)
    assert not hasattr(on, "components_")


def test_a_score_on_bits():
    exog, treatment, truth = simulate(400, 5)
    assert np.corrcoef(logits(exog, treatment, on=RHPT(n_bits=256)), truth)[0, 1] > 0.85


def test_a_logistic_model_on_few_columns_is_fitted_on_all_rows():
    unpenalised = LogisticRegression(class_weight={0: 1e12, 1: 1e12}, solver="newton-cholesky", tol=1e-12)
    model = make_pipeline(StandardScaler(), unpenalised)
    found = logits(GLM[PLAIN].to_numpy(float), TREAT, model=model)
    np.testing.assert_allclose(found, GLM["logit_plain"], atol=1e-6)


def test_a_forest_is_cross_fitted_and_seeded_whatever_the_row_order():
    exog, treatment, _ = simulate(300, 2, strength=0)
    forest, order = RandomForestClassifier(10), np.random.default_rng(0).permutation(300)
    found = logits(exog, treatment, model=forest)
    assert np.isfinite(found).all()
    assert roc_auc_score(treatment, found) < 0.6
    np.testing.assert_array_equal(logits(exog[order], treatment[order], model=forest), found[order])
    assert forest.random_state is None


def test_a_classifier_without_probabilities_gives_its_margin():
    exog, treatment, truth = simulate(300, 3)
    assert np.corrcoef(logits(sparse.csr_array(exog), treatment, model=LinearSVC()), truth)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "cloglog"}, "link must be one of"),
        ({"penalty": "lasso"}, "penalty must be one of"),
        ({"model": LinearRegression()}, "classifier; got LinearRegression"),
        ({"model": LogisticRegression}, "must be an instance"),
        ({"model": LogisticRegression(), "penalty": None}, "built-in model"),
        ({"on": PCA}, "on must be"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Propensity(**options)
