import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import causalmatch as cm
from benchmarks.anchor_coverage import multisite_study
from causalmatch.testing import check_estimator


@pytest.fixture
def data():
    return multisite_study(np.random.default_rng(0), 300, 3)


def fit(data, estimator, estimand="att", **options):
    formula = "y ~ x0 + x1 + x2"
    settings = {"treatment": "treated", "estimand": estimand, "representation": "euclidean"}
    return cm.Matching.from_formula(formula, data, **settings, **options).fit(estimator=estimator)


@pytest.mark.parametrize(("gamma", "alpha"), [(0, 0), (4, 0), (np.inf, 0), (4, 0.2)])
def test_corrects_each_pair_by_the_anchor_regression_of_the_controls(data, gamma, alpha):
    result = fit(data, cm.Anchor("site", gamma=gamma, alpha=alpha))
    model = cm.AnchorRegression.from_formula("y ~ x0 + x1 + x2", data[~data["treated"]], "site", gamma=gamma)
    untreated = model.fit_regularized(alpha).predict(data)
    excess, pairs = (data["y"] - untreated).to_numpy(), result.design.pairs()
    expected = np.average(excess[pairs["unit"]] - excess[pairs["match"]], weights=pairs["weight"])
    assert result.params["ATT"] == pytest.approx(expected)
    assert_allclose(result.predict_outcomes(data).iloc[:, 0], untreated)
    assert_allclose(result.ite.dropna(), excess[data["treated"]])


@pytest.mark.parametrize("exact", [None, ["site"]])
def test_row_order_changes_nothing(data, exact):
    shuffled = data.sample(frac=1, random_state=0)
    first, second = (fit(rows, cm.Anchor("site"), "ate", exact=exact) for rows in (data, shuffled))
    assert_allclose(first.summary_frame(), second.summary_frame())


def test_the_interval_widens_with_the_gap_to_least_squares(data):
    plain, robust = (fit(data, cm.Anchor("site", gamma=gamma)) for gamma in (1, np.inf))
    gap = robust.params["ATT"] - plain.params["ATT"]
    assert robust.bse["ATT"] ** 2 - plain.bse["ATT"] ** 2 == pytest.approx(gap**2, rel=0.05)


def test_more_columns_than_rows_need_a_penalty(data):
    exog = sparse.hstack([data.filter(like="x").to_numpy(), sparse.random_array((300, 400), rng=0)])
    design = cm.Design(exog, data["treated"], estimand="att", representation="euclidean")
    with pytest.raises(cm.DataError, match="Set alpha above 0"):
        design.estimate(data["y"], estimator=cm.Anchor(data["site"]))
    low, high = design.estimate(data["y"], estimator=cm.Anchor(data["site"], alpha=0.1)).conf_int().iloc[0]
    assert low < 2 < high


def test_a_few_treated_units_need_no_model_of_their_own(data):
    few = data[~data["treated"] | (data["treated"].cumsum() <= 3)]
    assert np.isfinite(fit(few, cm.Anchor("site")).summary_frame()).all(axis=None)


def test_the_name_alone_asks_for_anchors(data):
    assert "anchor" in cm.list_plugins()["name"].tolist()
    with pytest.raises(ValueError, match="needs anchors"):
        fit(data, "anchor")


def test_conformance(data):
    check_estimator(cm.Anchor("site"), data["y"], data.filter(regex="x|site"), data["treated"])
    check_estimator(cm.Anchor(data["site"], alpha=0.05), data["y"], data.filter(like="x"), data["treated"])
