import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import causalmatch as cm
from tests.studies import numbers, plain, simulate

CORE = ["rhpt", "euclidean", "mahalanobis"]
NUMERIC = ["age", "earnings", "married"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_tied_controls_are_averaged_and_one_treated_unit_has_no_se(order):
    y, x, t = np.array([[5.0, 0, 4], [0, -1, 1], [1, 0, 0]])[:, list(order)]
    with pytest.warns(cm.CausalMatchWarning, match="only one treated unit"):
        results = plain(y, x, t, representation="euclidean")
    assert results.params["ATT"] == pytest.approx(3)
    assert results.bse.isna().all()
    assert results.conf_int().isna().all().all()
    assert "only one treated unit" in str(results.summary())


@pytest.mark.parametrize("representation", CORE)
@pytest.mark.parametrize("estimator", ["difference", "bias_corrected"])
def test_a_binary_covariate_gives_the_stratified_difference_from_four_groups(representation, estimator):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 10_000)
    t = rng.random(10_000) < 0.3 + 0.3 * x
    y = x + t * (1 + x) + rng.normal(size=10_000)
    results = cm.Matching(y, x, t, representation=representation).fit(estimator=estimator)
    means = pd.Series(y).groupby([x, t]).mean().unstack()
    assert results.params["ATE"] == pytest.approx((means[True] - means[False]) @ np.bincount(x) / 10_000)
    assert results.design.matches.weights.nnz == 4


@pytest.mark.parametrize(("estimand", "effect"), [("att", 3), ("ATC", 1), ("Ate", 2)])
def test_each_estimand_is_labelled_and_averages_over_its_own_units(estimand, effect):
    x, t, y = [0, 0, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0, 1, 1, 1, 0], [1, 1, 1, 1, 6, 6, 6, 2]
    assert plain(y, x, t, estimand=estimand).params.to_dict() == {estimand.upper(): pytest.approx(effect)}


@pytest.mark.parametrize("representation", CORE)
def test_units_and_offsets_change_no_match(representation):
    data = simulate()
    changed = data.assign(earnings=data["earnings"] / 1000, age=data["age"] + 1e9)
    first, second = (
        cm.Design(frame[NUMERIC], frame["treat"], representation=representation).pairs()
        for frame in (data, changed)
    )
    assert set(zip(first["unit"], first["match"], strict=True)) == set(
        zip(second["unit"], second["match"], strict=True)
    )


@pytest.mark.parametrize("representation", CORE)
@pytest.mark.parametrize("estimator", ["difference", "bias_corrected"])
def test_row_order_container_and_threads_change_no_result(representation, estimator, tmp_path):
    data = simulate()
    x, y, t = data[NUMERIC].to_numpy(), data["y"].to_numpy(), data["treat"].to_numpy()
    np.save(tmp_path / "x.npy", x.astype(np.float32))
    order = np.random.default_rng(1).permutation(len(y))

    def fit(y, x, t, **options):
        model = cm.Matching(y, x, t, representation=representation, **options)
        return numbers(model.fit(estimator=estimator, cov_type="bootstrap"))

    expected = fit(y, x, t, n_jobs=1)
    for exog in (data[NUMERIC], sparse.coo_matrix(x), np.load(tmp_path / "x.npy", mmap_mode="r")):
        np.testing.assert_allclose(fit(y, exog, t, n_jobs=2), expected, rtol=1e-6)
    np.testing.assert_allclose(fit(y[order], x[order], t[order]), expected, rtol=1e-6)


def test_a_shared_control_brings_its_whole_noise_into_the_se():
    x = np.r_[np.zeros(100), 1, 10, 11, 12, 13]
    y = np.r_[np.ones(100), 0, 3, -3, 3, -3]
    results = plain(y, x, np.arange(105) < 100)
    assert results.bse["ATT"] == pytest.approx(np.std(y[100:], ddof=1) * np.sqrt(0.99))
    assert "1 of 5 used, up to 100 times" in str(results.summary())


@pytest.mark.parametrize("representation", CORE)
def test_constant_and_collinear_columns_give_a_result(representation):
    data = simulate()
    exog = pd.get_dummies(data[["age", "region"]]).assign(constant=0.1)
    results = cm.Matching(data["y"], exog, data["treat"], representation=representation).fit()
    assert abs(results.params["ATE"] - 2) < 3 * results.bse["ATE"] < 1.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("representation", ["rhpt", "euclidean"])
def test_more_columns_than_rows_give_a_result(representation, container):
    rng = np.random.default_rng(0)
    t = np.arange(40) < 20
    y = 2 * t + rng.normal(size=40)
    results = cm.Matching(y, container(rng.poisson(0.3, (40, 90))), t, representation=representation).fit()
    assert abs(results.params["ATE"] - 2) < 3 * results.bse["ATE"] < 3


def test_fits_leave_the_frame_alone_and_are_independent():
    data = simulate()
    before = data.copy(deep=True)
    first = cm.Matching.from_formula("y ~ age", data, treatment="treat").fit()
    cm.Matching.from_formula("y ~ earnings + region", data, treatment="treat").fit().summary()
    again = cm.Matching.from_formula("y ~ age", data, treatment="treat").fit()
    pd.testing.assert_frame_equal(data, before)
    np.testing.assert_array_equal(numbers(first), numbers(again))


def test_a_representation_passed_as_an_instance_is_copied():
    data, representation = simulate(), cm.RHPT(n_bits=64)
    settings = dict(vars(representation))
    cm.Design(data[NUMERIC], data["treat"], representation=representation)
    assert vars(representation) == settings


def test_matching_is_a_design_and_an_estimate():
    data = simulate()
    design = cm.Design.from_formula("treat ~ age + region", data, estimand="att")
    whole = cm.Matching.from_formula("y ~ age + region", data, treatment="treat", estimand="att").fit()
    np.testing.assert_array_equal(numbers(design.estimate(data["y"])), numbers(whole))
    np.testing.assert_array_equal(numbers(design.estimate("y")), numbers(whole))


def test_a_generator_is_reported_as_the_seed_that_repeats_it():
    data = simulate()
    options = {"representation": cm.RHPT(n_bits=32)}
    design = cm.Design(data[NUMERIC], data["treat"], rng=np.random.default_rng(3), **options)
    assert design.pairs().equals(cm.Design(data[NUMERIC], data["treat"], rng=design.seed, **options).pairs())
    assert not design.pairs().equals(design.with_options(rng=1).pairs())


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from(["euclidean", cm.RHPT(n_bits=13)]))
def test_pairs_and_predictions_equal_a_brute_force_search(seed, k, representation):
    rng = np.random.default_rng(seed)
    x, new = rng.integers(0, 3, (30, 2)).astype(float), rng.integers(0, 4, (5, 2)).astype(float)
    t, y = np.arange(30) % 3 == 0, rng.normal(size=30)
    results = plain(y, x, t, estimand="ate", n_neighbors=k, representation=representation)
    fitted = results.design.representation

    def matched_mean(rows, arm):
        metric = "hamming" if fitted.metric == "hamming" else "sqeuclidean"
        distances = cdist(fitted.transform(rows), fitted.transform(x[arm]), metric)
        near = distances <= np.sort(distances)[:, [k - 1]] + 1e-10
        return near @ y[arm] / near.sum(axis=1)

    effects = np.where(t, y - matched_mean(x, ~t), matched_mean(x, t) - y)
    np.testing.assert_allclose(results.ite, effects, atol=1e-12)
    assert results.params["ATE"] == pytest.approx(effects.mean())
    expected = matched_mean(new, t) - matched_mean(new, ~t)
    np.testing.assert_allclose(results.predict_effect(new), expected, atol=1e-12)
    np.testing.assert_allclose(results.predict_effect(sparse.csr_array(new)), expected, atol=1e-12)


def test_requests_beyond_memory_are_refused_with_the_size_and_the_option():
    data = simulate()
    with pytest.raises(MemoryError, match=r"GiB.*n_bits"):
        cm.Design(data[NUMERIC], data["treat"], representation=cm.RHPT(n_bits=10**12))
    design = cm.Design(np.zeros(400_000), np.arange(400_000) % 2, representation="euclidean")
    with pytest.raises(MemoryError, match=r"GiB.*weights"):
        design.pairs()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_neighbours": 2}, TypeError, "Did you mean 'n_neighbors'"),
        ({"cov_type": "bootstrap"}, TypeError, "option of fit"),
        ({"estimand": "late"}, ValueError, "'ate', 'att', 'atc', 'ato'; got 'late'"),
        ({"n_neighbors": 1.5}, ValueError, "whole number"),
        ({"replace": False}, ValueError, 'needs estimand="att"'),
        ({"replace": "no"}, ValueError, "True or False"),
        ({"method": "optimal"}, ValueError, "replace=False"),
        ({"caliper": 0.2}, ValueError, "what it limits"),
        ({"caliper": {"age": -1}}, ValueError, "at least 0"),
        ({"caliper": {"agee": 1}}, cm.DataError, "Did you mean 'age'"),
        ({"representation": "rpht"}, ValueError, "'mahalanobis'.*'rhpt'"),
        ({"representation": cm.RHPT}, TypeError, r"RHPT\(\)"),
        ({"rng": -1}, ValueError, "rng must"),
    ],
)
def test_bad_options_are_refused_before_matching(options, error, message):
    with pytest.raises(error, match=message):
        cm.Matching.from_formula("y ~ age", simulate(), treatment="treat", **options)
