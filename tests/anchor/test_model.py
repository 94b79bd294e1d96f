import causaldata
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import causalmatch as cm

matplotlib.use("Agg")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    site, hidden, z = rng.integers(6, size=400), rng.normal(size=400), rng.normal(size=400)
    x1 = site + hidden + rng.normal(size=400)
    x2 = np.cos(2 * site) + z + rng.normal(size=400)
    columns = {"y": x1 + 2 * hidden + rng.normal(size=400), "x1": x1, "x2": x2, "z": z, "site": site}
    labels = {"name": np.array(list("abcdef"))[site], "year": rng.integers(2001, 2004, size=400)}
    return pd.DataFrame(columns | labels, index=np.arange(400) * 3)


def model(data, anchors="C(site)", gamma=3, formula="y ~ x1 + x2", **options):
    return cm.AnchorRegression.from_formula(formula, data, anchors=anchors, gamma=gamma, **options)


def test_every_form_of_input_gives_one_answer(data):
    expected, x = model(data, "C(site) + z").fit(), data[["x1", "x2"]]
    assert list(expected.params.index) == ["Intercept", "x1", "x2"]
    dummies = np.column_stack([pd.get_dummies(data["site"], dtype=float), data["z"]])
    for other in (
        model(data, ["name", "z"]),
        model(data, "name + z + I(2 * z) + C(site // 2)"),
        model(pl.from_pandas(data), "C(Q('site'), contr.sum) + center(z)"),
        model(data[["y", "x1", "x2", "name", "z"]], "name + z", formula="y ~ ."),
        cm.AnchorRegression(data["y"][::-1], x, data[["name", "z"]].sample(frac=1, random_state=0), gamma=3),
        cm.AnchorRegression(data["y"], x.assign(const=1.0), data[["name", "z"]], gamma=3),
        cm.AnchorRegression(data["y"].to_numpy(), sparse.csc_matrix(x), dummies, gamma=3),
    ):
        assert_allclose(other.fit().params, expected.params)
        assert_allclose(other.fit().bse, expected.bse, rtol=0.01)


def test_interactions_of_anchors(data):
    cells = pd.get_dummies(data["name"] + data["year"].astype(str), dtype=float)
    assert_allclose(model(data, "C(site) * C(year)").fit().params, model(data, cells).fit().params)
    dummies = pd.get_dummies(data["name"], dtype=float)
    slopes = np.hstack([dummies, dummies.mul(data["z"], axis=0)])
    assert_allclose(model(data, "name * z").fit().params, model(data, slopes).fit().params)


def test_dates_and_awkward_names_are_anchors(data):
    data["visit day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["site"], "D")
    for anchors in "visit day", "C(`visit day`)", "`visit day` + name":
        assert_allclose(model(data, anchors).fit().params, model(data).fit().params)


def test_card_against_two_stage_least_squares():
    card = causaldata.close_college.load_pandas().data.dropna().astype(float)
    controls = ["exper", "black", "south", "married", "smsa"]
    exog, instruments = (card[[first, *controls]].assign(one=1.0).to_numpy() for first in ("educ", "nearc4"))
    inverse = np.linalg.inv(instruments.T @ exog)
    expected = inverse @ instruments.T @ card["lwage"]
    scores = instruments * (card["lwage"].to_numpy() - exog @ expected)[:, None] @ inverse.T
    result = cm.AnchorRegression(card["lwage"], card[["educ", *controls]], instruments, gamma=np.inf).fit()
    assert result.params["educ"] == pytest.approx(expected[0])
    assert result.bse["educ"] == pytest.approx(np.linalg.norm(scores[:, 0]), rel=0.01)


def test_the_worst_error_over_shifts_equals_the_objective():
    rng, n, gamma = np.random.default_rng(0), 200_000, 6.0

    def draw(push):
        hidden = push[:, 0] + rng.normal(size=n)
        exog = push @ [[1, 0], [0.5, 1]] + hidden[:, None] + rng.normal(size=(n, 2))
        return exog @ [1, -1] + 2 * hidden - 2 * push[:, 1] + rng.normal(size=n), exog

    anchors = rng.normal(size=(n, 2))
    endog, exog = draw(anchors)
    fits = [cm.AnchorRegression(endog, exog, anchors, gamma=g).fit_regularized(0) for g in (gamma, 1, 50)]
    # The worst shift has second moment gamma times that of the anchors. Fixed shifts inside that do less harm.
    worst_y, worst_x = draw(np.sqrt(gamma) * rng.normal(size=(n, 2)))
    errors = [np.mean((worst_y - fit.predict(worst_x)) ** 2) for fit in fits]
    assert_allclose(errors, [fit.worst_case_risk(gamma) for fit in fits], rtol=0.02)
    fixed = [
        draw(np.full((n, 2), np.sqrt(gamma)) * [np.cos(t), np.sin(t)]) for t in np.arange(12) * np.pi / 12
    ]
    assert max(np.mean((y - fits[1].predict(x)) ** 2) for y, x in fixed) == pytest.approx(errors[1], rel=0.03)
    assert np.argmin(errors) == 0


def test_worst_case_risk_at_the_limits(data):
    result = model(data).fit()
    risks = result.worst_case_risk([1, np.inf])
    assert risks.tolist() == [pytest.approx(np.mean(result.resid**2)), np.inf]
    diluted = model(data, "z", np.inf).fit()
    assert diluted.worst_case_risk() == pytest.approx(np.mean(diluted.resid**2))
    assert "diluted causal" in diluted.summary().as_text()


def test_predict_aligns_columns_and_refuses_an_unseen_level(data):
    result = model(data, formula="y ~ x1 + C(year)").fit()
    pd.testing.assert_series_equal(result.predict(data[["year", "x1"]][:5]), result.fittedvalues[:5])
    with pytest.raises(cm.DataError, match="1999"):
        result.predict(data.assign(year=1999))


def test_missing_values_are_refused_or_counted(data):
    data.loc[[0, 3], "site"] = np.nan
    with pytest.raises(cm.DataError, match=r"'site' \(2 rows\)"):
        model(data)
    result = model(data, missing="drop").fit(cov_kwds={"groups": np.arange(400) // 4})
    assert_allclose(result.params, model(data[2:]).fit().params)
    assert "398 (2 dropped" in result.summary().as_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: model(data, gamma=-1), "gamma must be a number from 0 to inf"),
        (lambda data: model(data, gamma=np.nan), "gamma must be"),
        (lambda data: model(data, "C(sight)"), "Did you mean 'site'"),
        (lambda data: model(data, "y ~ z"), "anchors must read like"),
        (lambda data: model(data, "z + y"), "is the outcome"),
        (lambda data: model(data, "C(z)"), "tell all 400 rows apart"),
        (lambda data: model(data, data["z"].astype(str)), "numbers stored as text"),
        (lambda data: model(data, np.arange(5)), "anchors has 5 rows"),
        (lambda data: model(data.assign(z=np.inf), "z"), "Infinite"),
        (lambda data: model(data[:3], "z").fit(), "fit_regularized"),
        (lambda data: model(data).fit(cov_type="nonrobust"), "cov_type must be one of"),
        (lambda data: model(data).fit(cov_type="robust", cov_kwds={"groups": "year"}), "doesn't apply"),
        (lambda data: model(data, "z").fit(cov_type="cluster"), "needs cov_kwds"),
        (lambda data: model(data).fit_regularized(alpha=0.1, L1_wt=2), "L1_wt must be"),
        (lambda data: model(data).fit_path(gamma=[]), "gamma must be"),
        (lambda data: model(data, "z").cross_validate(), "groups="),
        (lambda data: model(data).plot_path([1, 2], [0.1, 1]), "one of gamma and alpha"),
    ],
)
def test_bad_input_is_named(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(data)


def test_collinear_covariates_keep_the_fit_and_lose_their_standard_errors(data):
    with pytest.warns(cm.CausalMatchWarning, match="collinear"):
        result = model(data, formula="y ~ x1 + x2 + I(1000 * x2)").fit()
    expected = model(data).fit()
    assert_allclose(result.fittedvalues, expected.fittedvalues)
    assert_allclose(result.bse, [*expected.bse[:2], np.nan, np.nan])


@pytest.mark.parametrize("groups", [None, "name"])
def test_row_order_units_and_labels_leave_the_bootstrap_alone(data, groups):
    other = data.sample(frac=1, random_state=1)
    other = other.assign(x1=other["x1"] * 1000, site=-other["site"])
    first, second = (model(d).fit(cov_kwds={"reps": 20, "groups": groups}).bse for d in (data, other))
    assert_allclose(first, second * [1, 1000, 1])


def test_small_levels_are_clusters_and_the_summary_names_the_target(data):
    result = model(data.assign(ward=data["x1"].rank() // 4), "C(ward)").fit()
    text = " ".join(result.summary().as_text().split())
    assert result.cov_type == "cluster"
    assert "depends on the group size" in text
    assert "not causal effects" in text
    assert "group size" not in model(data).fit().summary().as_text()


def test_lasso_shows_selection_frequencies_and_no_p_values(data):
    result = model(data.rename(columns={"z": "<b>z</b>"}), formula="y ~ x1 + `<b>z</b>`").fit_regularized(0.6)
    frequencies = result.selection_frequencies(reps=40)
    assert frequencies["x1"] == 1
    assert frequencies["<b>z</b>"] < 0.5
    assert result.pvalues.isna().all()
    assert list(result.summary_frame()) == ["coef", "selected"]
    assert "P>" not in result.summary().as_text()
    assert "<b>" not in result.summary().as_html()


def test_an_unconverged_solver_says_so():
    rng = np.random.default_rng(0)
    wide = cm.AnchorRegression(rng.normal(size=60), rng.normal(size=(60, 400)), rng.normal(size=60), gamma=5)
    with pytest.warns(cm.CausalMatchWarning, match="did not converge"):
        result = wide.fit_regularized(alpha=0.01, maxiter=1)
    assert not result.converged
    assert "did not converge" in result.summary().as_text()
    assert wide.fit_regularized(alpha=0.01).converged


def test_paths_equal_single_fits(data):
    path = model(data).fit_path(gamma=[np.inf, 0, 2], alpha=[0, 0.5])
    assert path.index.tolist() == [(gamma, alpha) for gamma in (np.inf, 0, 2) for alpha in (0, 0.5)]
    for (gamma, alpha), params in path.iterrows():
        assert_allclose(params, model(data, gamma=gamma).fit_regularized(alpha).params, atol=1e-7)
    slopes = model(data).fit_path(alpha="auto").iloc[:, 1:]
    assert_allclose(slopes.iloc[0], 0, atol=1e-12)
    assert slopes.iloc[1].any()


def test_the_plot_draws_the_path(data):
    ax = model(data).plot_path()
    curves = [line.get_ydata() for line in ax.lines if len(line.get_ydata()) > 2]
    assert_allclose(np.transpose(curves), model(data).fit_path()[["x1", "x2"]])
    assert {"0", "1", "∞"} <= {label.get_text() for label in ax.get_xticklabels()}


def test_cross_validation_holds_out_whole_environments(data):
    scores = model(data).cross_validate(gamma=[5, 1], folds=3, quantile=0.8)
    for gamma in 5, 1:
        losses = []
        for site, rows in data.groupby("site"):
            fit = model(data[data["site"] // 2 != site // 2], gamma=gamma).fit()
            losses.append(np.mean((rows["y"] - fit.predict(rows)) ** 2))
        assert_allclose(scores.loc[gamma], [np.quantile(losses, 0.8), np.mean(losses), np.max(losses)])
    assert model(data).environment_losses(groups=["name", "year"], shuffle=True).shape[1] == 18
