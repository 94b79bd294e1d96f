"""A method that returns only weights gets all that doesn't need pairs."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from scipy.spatial.distance import cdist

import causalmatch as cm
from tests.studies import numbers

RIDGE = cm.BiasCorrected("ridge")


class KnownOdds:
    def design(self, study, *, rng):
        odds = np.exp(0.7 * study.exog[:, 0])
        weights = np.where(study.treatment, 1, odds)
        return cm.Weighting(weights * {"att": 1, "atc": 1 / odds, "ate": 1 + 1 / odds}[study.estimand])


class Returns:
    """Gives what a function of the study makes."""

    def __init__(self, make):
        self.make = make

    def design(self, study, *, rng):
        return self.make(study)


def simulate(seed=0, n=300):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).assign(site=rng.integers(3, size=n))
    data["t"] = rng.random(n) < special.expit(0.7 * data["a"])
    return data.assign(y=2 * data["a"] + data["b"] + data["t"] + rng.normal(size=n))


DATA = simulate()
TREATED, CONTROLS = np.flatnonzero(DATA["t"]), np.flatnonzero(~DATA["t"])
CROSSED = np.isin(np.arange(300), [TREATED[0], CONTROLS[1]])


def design(method=KnownOdds(), data=DATA, **options):  # noqa: B008
    return cm.Design.from_formula("t ~ a + b", data, method=method, **{"estimand": "att"} | options)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_the_difference_is_weighted_least_squares_with_its_robust_se(estimand):
    weighted = design(estimand=estimand)
    matched, root = weighted.matched_data(), np.sqrt(weighted.weights)
    expected = sm.OLS(root * matched["y"], sm.add_constant(matched["t"] * 1.0).mul(root, axis=0))
    expected = expected.fit(cov_type="HC2")
    found = weighted.estimate("y", estimator="difference")
    np.testing.assert_allclose(numbers(found), [expected.params["t"], expected.bse["t"]])


def test_equal_weights_give_welchs_statistic():
    found = design(Returns(lambda study: cm.Weighting([3] * 300))).estimate("y", estimator="difference")
    expected = stats.ttest_ind(DATA["y"][DATA["t"]], DATA["y"][~DATA["t"]], equal_var=False)
    assert found.tvalues["ATT"] == pytest.approx(expected.statistic)


@pytest.mark.parametrize(
    ("estimator", "estimand"), [("difference", "att"), (RIDGE, "att"), (RIDGE, "ate")], ids=str
)
def test_intervals_cover(estimator, estimand):
    class Quick(cm.Design):
        def overlap(self):
            return type("Verdict", (), {"fails": False})

    draws = (simulate(seed, 200) for seed in range(100))
    fits = [
        Quick(d[["a", "b"]], d["t"], method=KnownOdds(), estimand=estimand).estimate(
            d["y"], estimator=estimator
        )
        for d in draws
    ]
    limits = np.array([fit.conf_int().iloc[0] for fit in fits])
    assert np.mean((limits[:, 0] < 1) & (limits[:, 1] > 1)) >= 0.9
    estimates, errors = np.array([numbers(fit) for fit in fits]).T
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.25)


@pytest.mark.parametrize(
    "estimator", ["difference", "bias_corrected", cm.BiasCorrected("ols"), cm.Anchor("site")], ids=str
)
def test_diagnostics_errors_and_sensitivity_need_no_pairs(estimator):
    weighted = pickle.loads(pickle.dumps(design()))
    odds = np.exp(0.7 * DATA["a"])[~DATA["t"]]
    assert weighted.balance().loc["a", "mean_control_after"] == pytest.approx(
        np.average(DATA["a"][~DATA["t"]], weights=odds)
    )
    assert not weighted.overlap().fails
    results = weighted.estimate("y", estimator=estimator)
    for options in ({"cov_type": "bootstrap"}, {"cov_kwds": {"groups": np.arange(300) // 2}}):
        other = weighted.estimate("y", estimator=estimator, **options)
        np.testing.assert_allclose(numbers(other), numbers(results), rtol=0.2)
    assert 0 < results.sensitivity().robustness_value < 1
    assert results.summary().facts["Method"] == "KnownOdds"
    assert "Representation" not in results.summary().facts
    assert weighted.estimate(DATA["y"] > 0, estimator=estimator).effect_measures().notna().all(axis=None)


class NeedsMatches:
    def estimate(self, sample, *, rng):
        return cm.Estimate(sample.matches.average(sample.endog).mean())


@pytest.mark.parametrize(
    "ask",
    [
        lambda design: design.pairs(),
        lambda design: design.estimate("y", estimator=NeedsMatches()),
        lambda design: design.estimate("y", cov_type="abadie-imbens"),
        lambda design: design.estimate("y", cov_type="cluster"),
        lambda design: design.estimate("y", estimator="difference").ite,
        lambda design: design.estimate("y", estimator="difference").predict_effect(DATA),
        lambda design: design.estimate("y", estimator="difference").sensitivity(method="rosenbaum"),
    ],
)
def test_what_needs_pairs_or_sets_says_so(ask):
    with pytest.raises((ValueError, AttributeError), match=r"pairs|no sets"):
        ask(design())


def spoiled(value):
    return lambda study: cm.Weighting(np.r_[value, np.ones(299)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (spoiled(-1), "negative weights to 1 of"),
        (spoiled(np.nan), "missing weights"),
        (spoiled(np.inf), "infinite weights"),
        (lambda study: cm.Weighting(np.zeros(300)), "weight of zero"),
        (lambda study: cm.Weighting(study.treatment), "all the controls a weight of zero"),
        (lambda study: cm.Weighting(np.ones(7)), r"shape \(7,\)"),
        (lambda study: cm.Weighting(["heavy"] * 300), "numbers"),
        (lambda study: np.ones(300), "must return a cm.Weighting"),
        (lambda study: cm.Weighting(np.ones(300), target=np.ones(300)), "units of the ATT"),
        (lambda study: cm.Weighting(np.ones(300), sets=study.treatment), "both arms in each set"),
        (lambda study: cm.Weighting(np.ones(300), sets=np.arange(300) % 2 - 1), "in a set"),
        (lambda study: cm.Weighting(pd.Series(1, range(1, 301))), "positions"),
        (lambda study: study.pair([TREATED[0]], [-1], 0), "row positions"),
        (lambda study: study.pair(TREATED[:1], TREATED[1:2], 0), "its own arm"),
        (lambda study: study.pair(TREATED[:1], CONTROLS[:2], 0, [2, -1]), "positive"),
        (
            lambda study: cm.Weighting.from_matches(study.pair(TREATED[:2], CONTROLS[:2], 0), sets=CROSSED),
            "with its matches",
        ),
        (lambda study: cm.Weighting(np.ones(300), matches=study.nearest(1)), "don't add up"),
    ],
)
def test_a_broken_weighting_is_a_plugin_error(make, message):
    with pytest.raises(cm.PluginError, match=message):
        design(Returns(make))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_each_arm_changes_nothing(scale):
    scaled = Returns(
        lambda study: cm.Weighting(np.where(study.treatment, 1, scale * np.exp(0.7 * study.exog[:, 0])))
    )
    np.testing.assert_allclose(
        *(numbers(each.estimate("y", estimator=RIDGE)) for each in (design(scaled), design()))
    )


@pytest.mark.parametrize(
    "options",
    [
        {"exact": "site"},
        {"caliper": {"a": 1}},
        {"max_distance": 1},
        {"n_neighbors": 2},
        {"replace": False},
        {"sample_weight": DATA["site"] + 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_that_the_method_never_reads_is_refused(options):
    with pytest.raises(ValueError, match=f"makes no use of {next(iter(options))}"):
        design(**options)


def test_a_representation_that_the_method_never_uses_is_pointed_out():
    with pytest.warns(cm.CausalMatchWarning, match="measures no distances"):
        assert design(representation="pca").representation is None


def test_the_study_holds_nothing_of_the_outcome():
    studies = []
    method = Returns(lambda study: studies.append(study) or cm.Weighting(np.ones(300)))
    cm.Matching.from_formula("y ~ a + b", DATA, treatment="t", method=method).fit(estimator="difference")
    held = pickle.dumps(
        {name: value for name, value in vars(studies[0]).items() if name not in ("_method", "_options")}
    )
    assert DATA["a"].to_numpy()[:1].tobytes() in held
    assert DATA["y"].to_numpy()[:1].tobytes() not in held


def test_units_without_weight_are_counted_as_lost():
    trimmed = Returns(lambda study: cm.Weighting(study.exog[:, 0] < 1))
    with pytest.warns(cm.CausalMatchWarning, match=f"{np.sum(DATA['t'] & (DATA['a'] >= 1))} of .* left out"):
        assert "matched treated only" in design(trimmed).summary().facts["Estimand"]


def test_a_method_can_match_by_the_studys_codes():
    def by_hand(study):
        codes, units, donors = (
            study.codes(),
            np.flatnonzero(study.treatment),
            np.flatnonzero(~study.treatment),
        )
        distances = cdist(codes[units], codes[donors])
        return cm.Weighting.from_matches(
            study.pair(units, donors[distances.argmin(axis=1)], distances.min(axis=1))
        )

    own, built_in = (design(method, representation="mahalanobis") for method in (Returns(by_hand), "nearest"))
    pd.testing.assert_frame_equal(own.pairs(), built_in.pairs())
    np.testing.assert_allclose(
        *(numbers(each.estimate("y", estimator="difference")) for each in (own, built_in))
    )


def test_subclasses_are_exported_and_are_not_taken_for_matched_sets():
    def subclasses(study):
        sets = pd.qcut(study.exog[:, 0], 3, labels=["low", "mid", "high"]).astype(str)
        share = pd.Series(study.treatment).groupby(sets).transform("mean")
        return cm.Weighting(np.where(study.treatment, 1, share / (1 - share)), sets=sets)

    weighted = design(Returns(subclasses))
    assert weighted.matched_data()["subclass"].value_counts().to_dict() == {1: 100, 2: 100, 3: 100}
    assert weighted.estimate("y", estimator="difference").cov_type == "influence"


def test_extending_weights_all_rows_afresh():
    pd.testing.assert_series_equal(design(data=DATA[:200]).extend(DATA[200:], "t").weights, design().weights)


@pytest.mark.parametrize("options", [{"exact": "site"}, {"caliper": {"a": 0.1}}, {"replace": False}], ids=str)
def test_pairs_that_break_a_constraint_are_refused(options):
    def careless(study):
        study.nearest(1)
        return cm.Weighting.from_matches(study.pair(TREATED, CONTROLS[0], 1 + study.replace))

    with pytest.raises(cm.PluginError, match=f"pairs that {next(iter(options))}"):
        design(Returns(careless), **options)


def test_a_sorted_series_of_weights_is_put_back_in_order():
    resorted = Returns(
        lambda study: cm.Weighting(pd.Series(KnownOdds().design(study, rng=None).weights).sort_values())
    )
    pd.testing.assert_series_equal(design(resorted).weights, design().weights)


def test_weights_for_another_population_are_pointed_out():
    odds = Returns(lambda study: cm.Weighting(np.where(study.treatment, 1, np.exp(0.7 * study.exog[:, 0]))))
    assert "unlike the population of the ATE, by SMDs of a (+0." in " ".join(
        design(odds, estimand="ate").summary().notes
    )
    assert "unlike" not in str(design(data=simulate(n=3000)).summary())
