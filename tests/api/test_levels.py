"""Treatments of three or more levels, against closed forms, statsmodels and designs of two arms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import causalmatch as cm
from tests.studies import numbers

pytestmark = pytest.mark.filterwarnings("ignore:Only .* remain matched")
LEVELS = ["placebo", "low", "high"]
RAW = {"representation": cm.Euclidean(scale=None)}
ATT = {"estimand": "att", "treated": "high"}
RIDGE = cm.BiasCorrected(outcome_model="ridge")


def trial(n=300, seed=0):
    """Confounded levels whose effects vary with `a`, and are 1 and 2 on average."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    chances = special.softmax(np.column_stack([0 * a, 0.5 * a, 0.4 * b - 0.3 * a]), axis=1)
    arm = np.sum(rng.random(n)[:, None] > chances.cumsum(axis=1), axis=1)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "site": rng.integers(4, size=n),
            "family": rng.integers(n // 3, size=n),
            "survey": rng.uniform(0.5, 2, n),
            "drug": pd.Categorical.from_codes(arm, LEVELS),
            "y": a + b + arm * (1 + 0.5 * a) + rng.normal(size=n),
        }
    )


def design_of(data, formula="drug ~ a + b", **options):
    return cm.Design.from_formula(formula, data, **{"reference": "placebo"} | options)


def weighted_means(data, weights, columns):
    return (
        data[columns]
        .mul(weights, axis=0)
        .groupby(data["drug"])
        .sum()
        .div(weights.groupby(data["drug"]).sum(), axis=0)
    )


@pytest.mark.parametrize("method", ["balanced", "nearest", "entropy", "ipw"])
@pytest.mark.parametrize("options", [{}, ATT, {"estimand": "atc", "sample_weight": "survey"}])
def test_one_factor_gives_the_stratified_means(method, options):
    data = trial()
    results = design_of(data, "drug ~ C(site)", method=method, **options).estimate(
        "y", estimator="difference"
    )
    survey = data["survey"] if "sample_weight" in options else pd.Series(1.0, data.index)
    whose = {"att": ["high"], "atc": ["placebo"], "ate": LEVELS}[results.design.estimand]
    shares = (survey * data["drug"].isin(whose)).groupby(data["site"]).sum()
    cells = [data["site"], data["drug"]]
    expected = (
        shares
        @ ((survey * data["y"]).groupby(cells).sum() / survey.groupby(cells).sum()).unstack()
        / shares.sum()
    )
    np.testing.assert_allclose(results.outcome_means, expected, atol=1e-6)
    np.testing.assert_allclose(
        results.params[["low", "high"]], expected.iloc[1:] - expected.iloc[0], atol=1e-6
    )


@pytest.mark.parametrize(
    "options", [{}, RAW, RAW | {"replace": False}, {"method": "entropy"}, {"unit": "family"}]
)
@pytest.mark.parametrize("estimator", [RIDGE, "difference"])
def test_an_effect_on_one_level_is_that_of_the_two_arm_design(options, estimator):
    data = trial(400)
    data = data.drop(data.index[data["drug"] == "high"][60:])
    results = design_of(data, **ATT, **options).estimate("y", estimator=estimator)
    two = design_of(data[data["drug"] != "low"], **ATT, **options).estimate("y", estimator=estimator)
    np.testing.assert_allclose([results.params["high"], results.bse["high"]], numbers(two), rtol=1e-7)


def test_nearest_imputes_every_level_for_every_row():
    data = trial()
    points, imputed = data[["a", "b"]].to_numpy(), {}
    for level in LEVELS:
        own = (data["drug"] == level).to_numpy()
        imputed[level] = data["y"][own].to_numpy()[
            np.linalg.norm(points[:, None] - points[own], axis=2).argmin(axis=1)
        ]
    design = design_of(data, **RAW)
    np.testing.assert_allclose(
        design.estimate("y", estimator="difference").outcome_means, pd.DataFrame(imputed).mean()
    )
    pairs = design.pairs()
    assert (data.loc[pairs["match"], "drug"].to_numpy() == pairs["level"]).all()
    np.testing.assert_allclose(pairs.groupby("unit")["weight"].sum(), np.full(len(data), 2))


@pytest.mark.parametrize("options", [{}, ATT, {"estimand": "ato"}])
def test_ipw_agrees_with_the_stacked_estimating_equations(options):
    data = trial(2000)
    design, arm, y = (
        design_of(data, method="ipw", **options),
        data["drug"].cat.codes.to_numpy(),
        data["y"].to_numpy(),
    )
    exog, own = sm.add_constant(data[["a", "b"]].to_numpy()), np.eye(3)[arm]
    logit = sm.MNLogit(arm, exog).fit(disp=0, tol=1e-12)
    np.testing.assert_allclose(design.propensity, logit.predict(), atol=1e-8)

    def equations(theta):
        chances = special.softmax(np.column_stack([0 * y, exog @ theta[:6].reshape(3, 2)]), axis=1)
        tilt = {"ate": 0 * y + 1, "att": chances[:, 2], "ato": 1 / np.sum(1 / chances, axis=1)}[
            design.estimand
        ]
        scores = (exog[:, :, None] * (own - chances)[:, None, 1:]).reshape(-1, 6)
        return np.column_stack([scores, own * tilt[:, None] / chances * (y[:, None] - theta[6:])])

    results = design.estimate("y", estimator="difference")
    theta = np.r_[logit.params.ravel(), results.outcome_means]
    np.testing.assert_allclose(equations(theta).mean(axis=0), 0, atol=1e-8)
    terms = equations(theta) @ np.linalg.inv(approx_fprime(theta, lambda at: equations(at).sum(axis=0))).T
    np.testing.assert_allclose(
        results.cov_params(), np.cov((terms[:, 7:] - terms[:, [6]]).T) * len(y), rtol=0.02
    )


def test_entropy_gives_every_level_the_means_of_the_target():
    data = trial()
    weights = design_of(data, method="entropy", sample_weight="survey", exact="site").weights
    expected = np.average(data[["a", "b"]], axis=0, weights=data["survey"])
    np.testing.assert_allclose(
        weighted_means(data, weights, ["a", "b"]), np.tile(expected, (3, 1)), atol=1e-8
    )


@pytest.mark.parametrize("cov_type", ["cluster", "bootstrap"])
def test_clusters_give_the_joint_covariance_of_statsmodels(cov_type):
    data = trial(3000).assign(one=1.0, family=lambda rows: rows["family"] // 2)
    data["y"] += 2 * np.sin(data["family"]) * (data["drug"] != "low")
    groups = {"groups": data["family"].to_numpy()}
    reps = {"reps": 50_000} if cov_type == "bootstrap" else {}
    design = design_of(data, "drug ~ one", method="ipw")
    results = design.estimate("y", estimator="difference", cov_type=cov_type, cov_kwds=groups | reps)
    expected = sm.OLS.from_formula("y ~ drug", data).fit(cov_type="cluster", cov_kwds=groups)
    np.testing.assert_allclose(results.params, expected.params[1:])
    np.testing.assert_allclose(
        results.cov_params(), expected.cov_params().iloc[1:, 1:], rtol=0.01 if cov_type == "cluster" else 0.05
    )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([{}, RAW, {"method": "entropy"}, {"method": "ipw"}]))
def test_neither_the_reference_nor_the_row_order_changes_a_contrast(seed, options):
    data = trial(200, seed)
    first = design_of(data, **options).estimate("y", estimator="difference").pairwise().loc["high vs low"]
    second = design_of(data[::-1], reference="low", **options).estimate("y", estimator="difference")
    np.testing.assert_allclose(
        [second.params["high"], second.bse["high"]], first[["coef", "std_err"]], rtol=1e-6
    )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([{}, ATT]))
def test_a_unit_that_one_level_loses_is_lost_for_all(seed, options):
    data = trial(150, seed)
    design = design_of(data, caliper={"a": 0.2}, caliper_units="raw", exact="site", **RAW, **options)
    allowed = (np.abs(data["a"].to_numpy()[:, None] - data["a"].to_numpy()) <= 0.2) & (
        data["site"].to_numpy()[:, None] == data["site"].to_numpy()
    )
    in_target, kept = data["drug"].isin(["high"] if options else LEVELS).to_numpy(), np.ones(len(data), bool)
    for _ in data.index:
        kept &= ~in_target | ((allowed * kept) @ np.eye(3)[data["drug"].cat.codes]).all(axis=1)
    assert set(design.weights.index[in_target & (design.weights > 0)]) == set(data.index[in_target & kept])
    pairs = design.pairs()
    assert pairs.groupby("unit")["level"].nunique().to_dict() == dict.fromkeys(
        data.index[in_target & kept], 2
    )
    assert allowed[pairs["unit"], pairs["match"]].all()
    assert f"Only {np.sum(in_target & kept)} of {in_target.sum()} units" in design.summary().notes[0]


@pytest.mark.parametrize("method", ["entropy", "ipw"])
def test_a_stratum_without_one_level_is_lost_for_all(method):
    data = trial().query("not (site == 0 and drug == 'low')")
    with pytest.warns(cm.CausalMatchWarning, match="in an exact stratum that lacks a level"):
        design = design_of(data, method=method, exact="site")
    assert (design.weights > 0).equals(data["site"] != 0)


def test_without_replacement_each_set_holds_one_row_of_every_level():
    matched = design_of(trial(), replace=False, caliper={"a": 0.2}, **ATT, **RAW).matched_data()
    assert (pd.crosstab(matched["subclass"], matched["drug"]) == 1).all(axis=None)


def test_fixed_effects_are_not_fooled_by_the_mix_of_other_levels():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(150), 8)
    level, x = rng.normal(size=150)[school], rng.normal(size=len(school))
    chances = special.softmax(np.column_stack([0 * x, level, -level]), axis=1)
    arm = np.sum(rng.random(len(x))[:, None] > chances.cumsum(axis=1), axis=1)
    data = pd.DataFrame({"x": x, "school": school, "drug": np.array(LEVELS)[arm]})
    y = 2 * level + x + np.array([0, 1, 20])[arm] + rng.normal(size=len(x))
    results = design_of(data, "drug ~ x + C(school)").estimate(y, estimator=RIDGE)
    np.testing.assert_allclose(results.params[["low", "high"]], [1, 20], atol=0.3)
    assert results.bse.max() < 0.2


@pytest.mark.parametrize("estimator", [RIDGE, cm.Anchor("site")])
def test_a_constant_added_to_one_level_moves_its_mean_alone(estimator):
    data = trial()
    design = design_of(data, unit="family")
    before, after = (
        design.estimate(data["y"] + shift * (data["drug"] == "low"), estimator=estimator) for shift in (0, 50)
    )
    np.testing.assert_allclose(after.outcome_means - before.outcome_means, [0, 50, 0], atol=1e-6)
    np.testing.assert_allclose(after.cov_params(), before.cov_params(), rtol=1e-5)


def test_tables_plots_and_ratios_cover_all_levels():
    data = trial().assign(event=lambda rows: (rows["y"] > 1) * 1)
    results = cm.Matching.from_formula("event ~ a + b", data, treatment="drug", reference="placebo").fit(
        estimator=RIDGE
    )
    design, risks = results.design, results.outcome_means
    means, balance = weighted_means(data, design.weights, ["a", "b"]), design.balance()
    np.testing.assert_allclose(
        balance.loc["high vs low", ["mean_treated_after", "mean_control_after"]].T, means.loc[["high", "low"]]
    )
    assert balance["smd_after"].abs().max() < 0.05 < 0.3 < balance["smd_before"].abs().max()
    assert design.sample_sizes().loc["All"].to_dict() == data["drug"].value_counts().to_dict()
    ratios = results.effect_measures().xs("risk ratio", level="measure")["estimate"]
    np.testing.assert_allclose(ratios, risks.iloc[1:] / risks["placebo"])
    assert [label.get_text() for label in design.plot_overlap().get_yticklabels()] == LEVELS
    drawn = design.plot_balance().lines[0].get_xdata()
    np.testing.assert_allclose(drawn, sorted(balance["smd_before"].abs().groupby("covariate").max()))
    assert "odds ratio, high vs placebo" in results.summary().as_text()
    assert np.corrcoef(results.predict_outcomes(data)["low"], results.fittedvalues["low"])[0, 1] > 0.99


def test_overlap_names_the_level_that_is_absent():
    data = trial(900).query("drug != 'low' or a > 0.3")
    report = design_of(data, **RAW).overlap()
    assert report.fails
    assert "no counterpart in low" in report.message
    assert report.supported[data["a"] < -0.3].mean() < 0.1 < 0.9 < report.supported[data["a"] > 0.6].mean()


def test_with_two_levels_the_reference_names_the_control():
    data = trial().query("drug != 'low'")
    named, usual = (
        design_of(data, reference="high", **RAW),
        design_of(data, reference=None, treated="placebo", **RAW),
    )
    np.testing.assert_array_equal(
        *(numbers(each.estimate("y", estimator="difference")) for each in (named, usual))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": None}, "Name the one that the others are compared with as reference="),
        ({"reference": "none"}, "is not a level of 'drug'"),
        ({"formula": "y ~ a", "reference": 0}, "A continuous dose isn't supported"),
        ({"formula": "drug ~ a + dose"}, "'dose' tells the treatment exactly"),
        ({"estimand": "att"}, "Say which the ATT is for"),
        ({"treated": "high"}, 'Pass estimand="att" with it'),
        ({"method": "optimal", "replace": False, **ATT}, "is for two arms"),
        ({"method": "ipw", "trim": 0.1}, "trim= limits the one score"),
        ({"method": "ipw", "representation": np.full(300, 0.3)}, "each level has its own"),
        ({"exact": "drug"}, "no exact stratum holds every level"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        design_of(trial().assign(dose=lambda rows: rows["drug"].cat.codes), **options)


def test_follow_ups_of_one_comparison_are_refused():
    data = trial()
    results = design_of(data, **RAW).estimate("y", estimator="difference")
    for ask in results.sensitivity, results.seed_spread, lambda: results.design.extend(data, data["drug"]):
        with pytest.raises(ValueError, match="three or more levels"):
            ask()


@pytest.mark.parametrize(
    ("doses", "reference", "labels"),
    [
        (np.float32([0.1, 0.2, 0.7]), 0.1, ["0.2", "0.7"]),
        (pd.cut([1, 2, 3], [0, 1, 2, 3]), "(0, 1]", ["(1, 2]", "(2, 3]"]),
        (np.arange(3), "0", ["1", "2"]),
    ],
)
def test_a_level_can_be_named_as_the_results_label_it(doses, reference, labels):
    data = trial()
    dosed = data.assign(drug=doses[data["drug"].cat.codes.to_numpy()])
    found = design_of(dosed, reference=reference, method="ipw").estimate("y", estimator="difference").params
    assert list(found.index) == labels
    np.testing.assert_allclose(
        found, design_of(data, method="ipw").estimate("y", estimator="difference").params
    )


def test_each_level_is_matched_on_its_chance_under_a_multinomial_logit():
    data = trial()
    chances = sm.MNLogit(data["drug"].cat.codes, sm.add_constant(data[["a", "b"]])).fit(disp=0).predict()
    design = design_of(data, representation="propensity", exact="site", caliper={"propensity": 0.2})
    pairs, logits = design.pairs(), special.logit(chances)
    level = pairs["level"].map(LEVELS.index).to_numpy(int)
    gaps = logits[pairs["unit"], level] - logits[pairs["match"], level]
    np.testing.assert_allclose(pairs["distance"], np.abs(gaps), atol=1e-6)
    results = design.estimate("y", estimator=RIDGE)
    assert "multinomial logit" in str(results.summary())
    assert results.predict_effect(data[:5]).shape == (5, 2)
