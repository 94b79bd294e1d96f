"""Full matching, subclasses, coarsened cells and cardinality matching, against R and brute force."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import causalmatch as cm
from causalmatch.methods.edge_cover import FORBIDDEN, cheapest_cover
from causalmatch.testing import ConformanceError, check_method

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.CausalMatchWarning")

REFERENCE = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(REFERENCE / "matched_pairs_data.csv")
METHODS = ["full", "subclass", "cem", "cardinality", "entropy", "ipw"]
GREEDY = {"representation": "propensity", "replace": False}
MAHALANOBIS = {"method": "full", "representation": "mahalanobis"}
MATCHIT = {
    "subclass": {"method": "subclass"},
    "subclass_ate": {"method": cm.Subclass(n_classes=4), "estimand": "ate"},
    "subclass_atc": {"method": cm.Subclass(n_classes=3), "estimand": "atc"},
    "subclass_probit": {"method": cm.Subclass(n_classes=4), "representation": cm.Propensity(link="probit")},
    "subclass_trimmed": {"method": cm.Subclass(n_classes=4), "trim": "both"},
    "cem": {"method": "cem"},
    "cem_ate": {"method": cm.CEM(cutpoints={"a": 3, "b": "q3", "c": [30, 50]}), "estimand": "ate"},
    "trimmed": GREEDY | {"trim": "both"},
    "probability_caliper": {
        "representation": cm.Propensity(link="probability"),
        "replace": False,
        "caliper": {"propensity": 0.1},
        "caliper_scale": "probability",
    },
    "raw_probability_caliper": {
        "representation": cm.Propensity(link="probit", as_probability=True),
        "replace": False,
        "caliper": {"propensity": 0.01},
        "caliper_scale": "probability",
        "caliper_units": "raw",
    },
}
OPTMATCH = {
    "score": {"method": "full"},
    "score_limits": {"method": cm.Full(min_controls=1 / 2, max_controls=4)},
    "mahalanobis": MAHALANOBIS,
    "mahalanobis_from_two": MAHALANOBIS | {"method": cm.Full(min_controls=2, max_controls=5)},
    "exact": MAHALANOBIS | {"exact": ["site"]},
    "caliper": MAHALANOBIS | {"caliper": {"c": 0.5}, "caliper_units": "raw"},
}


def design_of(data=DATA, formula="treat ~ a + b + c", **options):
    return cm.Design.from_formula(formula, data, **{"estimand": "att"} | options)


@pytest.mark.parametrize("case", MATCHIT)
def test_weights_are_matchits(case):
    expected = pd.read_csv(REFERENCE / "designs_weights.csv")[case]
    np.testing.assert_allclose(design_of(**MATCHIT[case]).weights, expected, atol=1e-9)


@pytest.mark.parametrize("case", OPTMATCH)
def test_full_matching_has_optmatchs_total_distance(case):
    expected = pd.read_csv(REFERENCE / "designs_full.csv", index_col="case").loc[case]
    design = design_of(**OPTMATCH[case])
    assert np.count_nonzero(design.weights) == expected["rows"]
    assert design.pairs()["distance"].sum() == pytest.approx(expected["total"], rel=1e-6)


@pytest.mark.parametrize("estimand", ["att", "ate", "atc"])
def test_full_matching_has_matchits_weights(estimand):
    expected = pd.read_csv(REFERENCE / "designs_full_weights.csv")[estimand]
    np.testing.assert_allclose(design_of(**MAHALANOBIS, estimand=estimand).weights, expected, atol=1e-9)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([(1, 1), (1, 2), (1, 99), (2, 3)]), st.sampled_from([1, 2, 99]))
def test_the_cover_is_that_of_a_linear_program(seed, row_limits, most):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 9, 2)
    forbidden = rng.random((n, m)) < rng.choice([0, 0.3])
    costs = np.where(forbidden, FORBIDDEN, rng.integers(1, 12, (n, m))).astype(np.int32)
    column_limits = (1, 1 if row_limits[0] > 1 else most)
    rows, columns = cheapest_cover(costs, row_limits, column_limits)
    degrees = np.r_[np.bincount(rows, minlength=n), np.bincount(columns, minlength=m)]
    fewest, highest = np.repeat([row_limits, column_limits], [n, m], axis=0).T
    assert (degrees <= highest).all()
    assert (costs[rows, columns] != FORBIDDEN).all()

    incidence = np.vstack([np.repeat(np.eye(n), m, axis=1), np.tile(np.eye(m), n)])
    best = optimize.milp(
        np.r_[costs.ravel(), np.full(n + m, 1000)],
        bounds=(0, np.r_[costs.ravel() != FORBIDDEN, fewest]),
        constraints=(np.hstack([incidence, np.eye(n + m)]), fewest, highest),
    )
    assert costs[rows, columns].sum() + 1000 * (fewest - degrees).clip(0).sum() == pytest.approx(best.fun)


def test_full_matching_shares_equal_rows_evenly():
    exog, treatment = np.repeat([0.0, 1.0], [50, 40])[:, None], np.r_[np.arange(50) < 10, np.arange(40) < 30]
    sizes = cm.Design(exog, treatment, method="full").matched_data().groupby("subclass").size()
    assert sizes.value_counts().to_dict() == {5: 10, 4: 10}


def test_limits_on_the_ratio_leave_rows_out_or_are_refused():
    n_treated = DATA["treat"].sum()
    pairs = design_of(method=cm.Full(min_controls=1, max_controls=1))
    assert pairs.sample_sizes().loc["Matched"].tolist() == [n_treated, n_treated]
    for options in {}, {"caliper": {"a": 3}}:
        with pytest.raises(cm.DataError, match="min_controls=5 can't be met"):
            design_of(method=cm.Full(min_controls=5), **options)


@pytest.mark.parametrize("seed", range(3))
def test_column_order_picks_none_of_the_equally_short_full_matchings(seed):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(400, 3))
    treatment = exog[:, 0] + rng.logistic(size=400) > 1
    designs = [cm.Design(each, treatment, method="full") for each in (exog, exog[:, ::-1])]
    np.testing.assert_allclose(designs[0].weights, designs[1].weights)


@pytest.mark.parametrize(("seed", "ratio"), list(product(range(4), [1, 2, None])))
def test_cardinality_finds_the_largest_sample(seed, ratio):
    rng = np.random.default_rng(seed)
    treatment = np.arange(14) < 5
    exog = rng.normal(size=(14, 2)) + 0.5 * treatment[:, None]
    subsets = np.array(list(product([0, 1], repeat=14)))
    treated, controls = subsets * treatment, subsets * ~treatment
    counts = treated.sum(axis=1), controls.sum(axis=1)
    gaps = treated @ exog / counts[0].clip(1)[:, None] - controls @ exog / counts[1].clip(1)[:, None]
    allowed = (np.abs(gaps) <= 0.3 * exog[treatment].std(axis=0, ddof=1)).all(axis=1) & (counts[1] > 0)
    allowed &= counts[0] == 5 if ratio is None else counts[1] == ratio * counts[0]

    def design():
        return cm.Design(exog, treatment, method=cm.Cardinality(tolerance=0.3, ratio=ratio), estimand="att")

    if allowed.any():
        assert np.count_nonzero(design().weights) == subsets[allowed].sum(axis=1).max()
    else:
        with pytest.raises(cm.DataError, match="No sample"):
            design()


@pytest.mark.parametrize("options", [{}, {"exact": ["site"]}, {"estimand": "ate"}, {"estimand": "atc"}])
def test_cardinality_keeps_to_its_tolerance(options):
    design = design_of(method="cardinality", **options)
    assert design.balance()["smd_after"].abs().max() <= 0.05
    counts = design.matched_data().groupby(["treat", *options.get("exact", [])]).size()
    assert np.array_equal(counts[0], counts[1])


def test_cardinality_survives_a_stalled_simplex(monkeypatch):
    expected, solve = design_of(method="cardinality").sample_sizes(), optimize.linprog

    def stalling(*problem, method, **settings):
        return solve(
            *problem, method=method, **settings, options={"maxiter": 0} if method == "highs-ds" else None
        )

    monkeypatch.setattr(optimize, "linprog", stalling)
    assert design_of(method="cardinality").sample_sizes().equals(expected)


@pytest.mark.parametrize("method", ["cardinality", "entropy"])
def test_infeasible_balance_names_the_columns(method):
    with pytest.raises(cm.DataError, match="'far'") as error:
        design_of(
            DATA.assign(far=DATA["b"].rank(pct=True) + 2 * DATA["treat"]),
            "treat ~ a + c + far",
            method=method,
        )
    assert "'a'" not in str(error.value)


def test_a_class_that_lacks_an_arm_joins_its_neighbour():
    treatment = np.array([0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
    design = cm.Design(
        np.arange(12)[:, None] % 2, treatment, method=cm.Subclass(n_classes=6), representation=np.arange(12.0)
    )
    assert design.matched_data()["subclass"].tolist() == [1] * 6 + [2] * 6
    assert "less 4 that lacked an arm" in design.summary().facts["Method"]


def test_one_subclass_takes_no_credit_for_the_scores_fit():
    data = DATA.assign(y=DATA["a"] + DATA["b"])
    results = design_of(data, method=cm.Subclass(n_classes=1)).estimate("y", estimator="difference")
    welch = np.hypot(*data.groupby("treat")["y"].sem())
    assert results.bse.iloc[0] == pytest.approx(welch, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_level_that_the_chosen_controls_lack_leaves_the_error_sound(seed):
    rng = np.random.default_rng(seed)
    exog, treatment = rng.normal(size=(600, 40)), np.arange(600) < 200
    exog[:, 10:20] = np.eye(600, 10)
    endog = rng.normal(size=600)
    design = cm.Design(exog, treatment, method=cm.Cardinality(tolerance=0.2), estimand="att")
    # The noise gives 0.1, and the allowance for imbalance a little more.
    assert 0.08 < design.estimate(endog, estimator="difference").bse.iloc[0] < 0.2


def test_few_large_sets_get_the_stratified_variance():
    data = DATA.assign(y=DATA["a"] + DATA["treat"] * (DATA["site"] == "x"))
    results = design_of(data, "treat ~ site", method="cem", estimand="ate").estimate(
        "y", estimator="difference", target="sample"
    )
    cells, shares = data.groupby(["site", "treat"])["y"], data["site"].value_counts(normalize=True)
    assert results.params.iloc[0] == pytest.approx(shares @ cells.mean().unstack().diff(axis=1)[1])
    assert results.bse.iloc[0] ** 2 == pytest.approx(
        shares**2 @ (cells.var() / cells.size()).unstack().sum(axis=1)
    )
    assert results.df_resid > 30


@pytest.mark.parametrize(
    ("method", "shape"), [("full", (40_000, 1)), ("cardinality", (300, 201)), ("entropy", (20, 2001))]
)
def test_a_problem_too_large_is_refused(method, shape):
    with pytest.raises(cm.TooLargeError, match="limit"):
        cm.Design(np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 2, method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cardinality", "sample_weight": "c"}, "counts rows"),
        ({"method": "subclass", "caliper": {"a": 1}}, "makes no use of caliper"),
        ({"method": "full", "n_neighbors": 2}, "makes no use of n_neighbors"),
        ({"method": "full", "estimand": "ato"}, 'pass method="ipw"'),
        ({"method": "ipw", "representation": DATA["a"]}, "probabilities"),
        ({"method": cm.CEM(cutpoints={"age": 3})}, "cutpoints names 'age'"),
        ({"method": cm.CEM(cutpoints=0)}, "cells holds both arms"),
        ({"trim": 0.6}, "trim must be"),
        ({"method": "cem", "trim": (0.998, 0.999)}, "trim= leaves out all the treated units"),
    ],
)
def test_refusals_give_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        design_of(**options)


@pytest.mark.parametrize("method", METHODS)
def test_conformance(method):
    check_method(method)


def test_pairs_that_drop_the_survey_weights_fail_conformance():
    class Pairs:
        def design(self, study, *, rng):
            sets = pd.Series(study.treatment).groupby(study.treatment).cumcount().to_numpy()
            paired = sets < np.bincount(study.treatment).min()
            return cm.Weighting(paired * (study.sample_weight > 0), sets=sets)

    with pytest.raises(ConformanceError, match="four times the survey weight"):
        check_method(Pairs())


@pytest.mark.parametrize("method", METHODS)
def test_column_order_and_units_change_nothing(method):
    changed = design_of(DATA.assign(c=DATA["c"] * 365.25 + 1e4), "treat ~ c + b + a", method=method)
    np.testing.assert_allclose(changed.weights, design_of(method=method).weights, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_extending_gives_the_design_of_all_rows(method):
    options = {"method": method} | ({"representation": cm.Euclidean(scale=None)} if method == "full" else {})
    extended = design_of(DATA[:150], **options).extend(DATA[150:], "treat")
    np.testing.assert_allclose(extended.weights, design_of(**options).weights, atol=1e-9)
