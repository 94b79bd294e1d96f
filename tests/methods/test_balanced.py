import numpy as np
import pandas as pd
import pytest
from causaldata import cps_mixtape, nsw_mixtape
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

import causalmatch as cm
from causalmatch.methods.features import Features, Penalty
from causalmatch.methods.tilting import CandidateLists
from tests.studies import numbers

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")


def confounded(n=600, p=8, seed=0):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(n, p))
    exog[:, 1] = np.maximum(exog[:, 1], 0)
    treatment = rng.logistic(size=n) < exog[:, 0] / 2 + (exog[:, 1] == 0) - 0.7
    return exog[:, 0] + exog[:, 1] + treatment + rng.normal(size=n), exog, treatment


def test_the_tilt_solves_the_primal_problem():
    rng = np.random.default_rng(0)
    exog, treatment = rng.normal(size=(14, 2)), np.arange(14) < 4
    features = Features(exog, treatment, "att", treatment * 1.0, np.ones(14), 1)
    ridge = np.full(len(features), 0.05)
    features.penalty = lambda _: Penalty(ridge, ridge, np.full(len(features), np.inf))
    start, demand, table = (
        rng.dirichlet(np.full(10, 5), 4),
        rng.dirichlet(np.full(4, 5)),
        features.take(np.arange(14)),
    )

    def loss(logs):
        shares = softmax(logs.reshape(4, 10), axis=1)
        imbalance = demand @ shares @ table[4:] - table[:4].mean(axis=0)
        return demand @ np.sum(shares * np.log(shares / start), axis=1) + imbalance**2 @ (0.5 / ridge)

    expected = softmax(minimize(loss, np.log(start).ravel(), tol=1e-9).x.reshape(4, 10), axis=1)
    members = sparse.csr_array(np.eye(14)[:, 4:])
    lists = CandidateLists(features, sparse.csr_array(start), demand, members, ~treatment, treatment * 1.0)
    np.testing.assert_allclose(lists.balance().shares.toarray(), expected, atol=1e-5)
    assert np.abs(expected - start).max() > 0.02


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_the_default_balances_means_and_point_masses_that_nearest_matching_leaves(estimand):
    _, exog, treatment = confounded()
    design = cm.Design(exog, treatment, estimand=estimand)
    assert isinstance(design.method, cm.Balanced)
    worst = [
        each.balance()["smd_after"].abs().max() for each in (design, design.with_options(method="nearest"))
    ]
    assert worst[0] < 0.05 < worst[1]
    zeros = [np.average(exog[arm, 1] == 0, weights=design.weights[arm]) for arm in (treatment, ~treatment)]
    assert zeros[0] == pytest.approx(zeros[1], abs=0.04)


def test_job_training_is_balanced_and_steady_under_the_seed():
    trial = nsw_mixtape.load_pandas().data.query("treat == 1")
    data = pd.concat([trial, cps_mixtape.load_pandas().data], ignore_index=True)
    formula = "treat ~ age + educ + black + hisp + marr + nodegree + re74 + re75"
    designs = [cm.Design.from_formula(formula, data, estimand="att", rng=seed) for seed in range(3)]
    assert designs[0].balance()["smd_after"].abs().max() < 0.05
    assert designs[0].balance()["ecdf_max_after"].max() < 0.1
    effects, errors = np.transpose(
        [numbers(each.estimate("re78", estimator="difference")) for each in designs]
    )
    assert effects.std(ddof=1) < errors.mean() / 10


def test_noise_columns_are_not_balanced_at_the_cost_of_the_effective_size():
    rng = np.random.default_rng(0)
    treatment = rng.random(400) < 0.5
    weights = cm.Design(rng.normal(size=(400, 600)), treatment, estimand="att").weights[~treatment]
    assert weights.sum() ** 2 / (weights**2).sum() > 0.6 * len(weights)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    estimand=st.sampled_from(["ate", "att", "atc"]),
    exact=st.sampled_from([None, ["site"]]),
    width=st.sampled_from([2, 100]),
    survey=st.sampled_from([None, "survey"]),
    tied=st.booleans(),
)
def test_each_unit_keeps_its_own_near_and_allowed_matches(seed, estimand, exact, width, survey, tied):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 3, (80, 3)) if tied else rng.normal(size=(80, 3))
    data = pd.DataFrame(values, columns=list("abc"), dtype=float).assign(
        t=rng.permutation(80) < 30,
        site=rng.choice(list("xy"), 80),
        age=rng.integers(30, 40, 80),
        survey=rng.uniform(0.5, 3, 80),
    )
    options = {
        "estimand": estimand,
        "exact": exact,
        "caliper": {"age": width},
        "caliper_units": "raw",
        "sample_weight": survey,
        "representation": "euclidean",
        "method": cm.Balanced(n_candidates=8),
    }
    design = cm.Design.from_formula("t ~ a + b + c", data, **options)
    pairs, t, age, site = design.pairs(), *(data[name].to_numpy() for name in ("t", "age", "site"))
    unit, match = pairs["unit"].to_numpy(), pairs["match"].to_numpy()

    codes = design.representation.transform(values.astype(float))
    allowed = (t[:, None] != t) & (abs(age[:, None] - age) <= width) & ((site[:, None] == site) | (not exact))
    allowed &= {"att": t, "atc": ~t, "ate": t | ~t}[estimand][:, None]
    distances = np.where(allowed, cdist(codes, codes), np.inf)
    np.testing.assert_allclose(pairs["distance"], distances[unit, match], atol=1e-7)
    assert (distances[unit, match] <= np.sort(distances)[unit, 7] + 1e-7).all()
    assert (pairs["weight"] > 0).all()
    np.testing.assert_allclose(np.bincount(unit, pairs["weight"], 80), allowed.any(axis=1))

    flow = (data["survey"].to_numpy()[unit] if survey else 1) * pairs["weight"].to_numpy()
    weights = np.bincount(unit, flow, 80) + np.bincount(match, flow, 80)
    for arm in t, ~t:
        np.testing.assert_allclose(design.weights[arm], weights[arm] / weights[arm & (weights > 0)].mean())

    changed = data.sample(frac=1, random_state=0).assign(a=lambda frame: frame["a"] * -1000 + 7)
    other = cm.Design.from_formula("t ~ c + a + b", changed, n_jobs=2, **options)
    np.testing.assert_allclose(other.weights.sort_index(), design.weights, atol=1e-6)


@pytest.mark.parametrize("columns", [8, 300])
def test_sparse_and_streamed_covariates_give_the_same_weights(monkeypatch, columns):
    _, exog, treatment = confounded(300, columns)
    exog[np.abs(exog) < 0.7] = 0
    expected = cm.Design(exog, treatment).weights
    np.testing.assert_allclose(cm.Design(sparse.csr_array(exog), treatment).weights, expected, atol=1e-6)
    monkeypatch.setattr("causalmatch.methods.features.STORED_VALUES", 0)
    np.testing.assert_allclose(cm.Design(exog, treatment).weights, expected, atol=1e-6)


def test_an_extended_design_is_balanced_afresh():
    _, exog, treatment = confounded()
    options = {"representation": cm.Euclidean(scale=None)}
    larger = cm.Design(exog[:400], treatment[:400], **options).extend(exog[400:], treatment[400:])
    np.testing.assert_allclose(larger.weights, cm.Design(exog, treatment, **options).weights, atol=1e-6)


def test_a_column_that_cannot_be_balanced_is_named():
    _, exog, treatment = confounded()
    data = pd.DataFrame(exog).add_prefix("x").assign(icu=treatment & (np.arange(600) % 5 == 0))
    summary = str(cm.Design(data, treatment, estimand="att").summary())
    assert "Worst: icu" in " ".join(summary.split())


@pytest.mark.parametrize("count", [0, 2.5, "8"])
def test_the_number_of_candidates_is_checked(count):
    with pytest.raises((TypeError, ValueError), match="n_candidates"):
        cm.Balanced(n_candidates=count)


def test_a_column_that_cannot_be_balanced_does_not_spoil_the_others():
    _, exog, treatment = confounded()
    year = exog[:, 2] / 2 + np.random.default_rng(1).normal(size=600) / 2 + 2 * treatment
    *others, last = cm.Design(np.c_[exog, year], treatment, estimand="att").balance()["smd_after"].abs()
    assert max(others) < 0.2 < 1 < last
