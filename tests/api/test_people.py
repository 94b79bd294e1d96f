"""Repeated rows of one person, against brute-force loops."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import causalmatch as cm
from causalmatch.api.models import report_of
from causalmatch.api.pipeline import as_sample
from causalmatch.learners.blend import fit_blend
from causalmatch.learners.kernels import Kernel
from causalmatch.learners.process import ExactProcess, LandmarkProcess
from causalmatch.learners.training import Training
from causalmatch.representations.cross_fitting import PersonFolds
from tests.studies import numbers

pytestmark = pytest.mark.filterwarnings("ignore:Only .* remain matched", "ignore:Overlap fails")
RAW = {"representation": cm.Euclidean(scale=None), "estimand": "att", "unit": "id"}
RIDGE = cm.BiasCorrected(outcome_model="ridge")
QUICK = settings(max_examples=25, deadline=None, derandomize=True)


def panel(n_people=60, seed=0, most_rows=5):
    """People whose covariates hardly move, so that their nearest row is their own. The effect is 1."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(n_people), rng.integers(1, most_rows + 1, n_people))
    a, b, level = rng.normal(size=(3, n_people))[:, person]
    n = len(person)
    data = pd.DataFrame({"a": a + 0.01 * rng.normal(size=n), "b": b, "id": [f"p{i}" for i in person]})
    data["t"] = (rng.random(n) < 0.35 + 0.1 * np.tanh(a)).astype(int)
    data["wave"] = data.groupby("id").cumcount() % 2
    return data.assign(y=a + level + data["t"] + 0.3 * rng.normal(size=n)).sample(frac=1, random_state=seed)


def design_of(data, **options):
    return cm.Design.from_formula("t ~ a + b", data, **options)


def allowed_distances(data, exact):
    """From each treated row to each control, and infinite where the pair is forbidden."""
    units, donors = data[data["t"] == 1], data[data["t"] == 0]
    distances = np.linalg.norm(units[["a", "b"]].to_numpy()[:, None] - donors[["a", "b"]].to_numpy(), axis=2)
    distances[units["id"].to_numpy()[:, None] == donors["id"].to_numpy()] = np.inf
    if exact:
        distances[units[exact].to_numpy()[:, None] != donors[exact].to_numpy()] = np.inf
    return pd.DataFrame(distances, units.index, donors.index)


def own_weight(design, data):
    pairs = design.pairs()
    same = data.loc[pairs["unit"], "id"].to_numpy() == data.loc[pairs["match"], "id"].to_numpy()
    return np.average(same, weights=pairs["weight"])


@QUICK
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([None, "wave"]), st.booleans())
def test_nearest_takes_the_nearest_rows_of_other_people(seed, count, exact, tied):
    data = panel(25, seed).round({"a": 0, "b": 0} if tied else {})
    pairs = design_of(data, n_neighbors=count, exact=exact, **RAW).pairs()
    expected = set()
    for unit, row in allowed_distances(data, exact).iterrows():
        row = row[np.isfinite(row)]
        expected |= {(unit, match) for match in row.index[row <= row.nsmallest(count).max() + 1e-9]}
    assert set(zip(pairs["unit"], pairs["match"], strict=True)) == expected


@QUICK
@given(st.integers(0, 999), st.integers(1, 2), st.sampled_from([None, "wave"]), st.sampled_from([5, 30]))
def test_greedy_uses_each_person_once(seed, count, exact, most_rows):
    data = panel(25, seed, most_rows).assign(b=0.0)
    pairs = cm.Design.from_formula(
        "t ~ a", data, n_neighbors=count, exact=exact, replace=False, **RAW
    ).pairs()
    distances, expected = allowed_distances(data, exact), set()
    for unit in list(data.loc[distances.index, "a"].sort_values(ascending=False).index) * count:
        if np.isfinite(distances.loc[unit].min()):
            expected.add((unit, match := distances.loc[unit].idxmin()))
            distances.loc[:, data.loc[distances.columns, "id"] == data.loc[match, "id"]] = np.inf
    assert set(zip(pairs["unit"], pairs["match"], strict=True)) == expected


@pytest.mark.parametrize("exact", [None, "wave"])
@pytest.mark.parametrize("seed", range(6))
def test_optimal_has_the_least_total_over_all_choices_of_people(seed, exact):
    data = panel(7, seed)
    data = data.drop(data.index[data["t"] == 1][4:])
    pairs = design_of(data, method="optimal", replace=False, exact=exact, **RAW).pairs()
    distances = allowed_distances(data, exact)
    costs = distances.T.groupby(data["id"]).min().T.to_numpy().clip(max=1e6)
    costs = np.hstack([costs, np.full((len(costs), max(len(costs) - costs.shape[1], 0)), 1e6)])
    least = min(
        costs[range(len(costs)), each].sum() for each in permutations(range(costs.shape[1]), len(costs))
    )
    assert pairs["distance"].sum() + 1e6 * (len(costs) - len(pairs)) == pytest.approx(least, abs=1e-6)
    assert data.loc[pairs["match"], "id"].is_unique


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimand": "atc", "caliper": {"a": 1}},
        {"n_neighbors": 1},
        {"method": "full", "representation": "euclidean"},
    ],
)
def test_no_one_is_their_own_match(options):
    data = panel()
    assert own_weight(design_of(data, **options), data) > 0.01
    assert own_weight(design_of(data, unit="id", **options), data) == 0


def test_extend_gives_the_pairs_of_a_full_search():
    data = panel()
    first, later = data[:100], data[100:]
    extended = design_of(first, **RAW).extend(later, later["t"])
    pd.testing.assert_frame_equal(extended.pairs(), design_of(data, **RAW).pairs())
    with pytest.raises(cm.DataError, match="Pass unit= for the new rows"):
        design_of(first, unit=first["id"]).extend(later, later["t"])


def test_the_unit_column_is_no_covariate():
    data = panel()[["a", "b", "id", "t"]]
    for design in (
        cm.Design.from_formula("t ~ .", data, unit="id"),
        cm.Design(data.drop(columns="t"), data["t"], unit="id"),
    ):
        assert list(design.balance().index) == ["a", "b"]
        assert "id" in design.matched_data()
    with pytest.raises(cm.DataError, match="'id' is the unit"):
        cm.Design.from_formula("t ~ a + id", data, unit="id")


def sample_of(data):
    return as_sample(report_of(design_of(data, **RAW)).weighted, data["y"].to_numpy())


@pytest.mark.parametrize("kind", [ExactProcess, LandmarkProcess])
@pytest.mark.parametrize(("linear", "most_rows"), [(False, 5), (True, 20)])
def test_a_process_ignores_all_outcomes_of_the_person_that_it_predicts(kind, linear, most_rows):
    training = Training.from_sample(sample_of(panel(30, most_rows=most_rows)))
    kernel = Kernel.fit(training, linear=linear)
    process = kind(training, kernel)
    for person in range(0, 30, 3):
        own = training.person == person
        moved = kind(replace(training, endog=training.endog + own * np.arange(len(own)) / 10), kernel)
        np.testing.assert_allclose(moved.held_out[own], process.held_out[own], atol=1e-5)
        assert np.abs(moved.means[own] - process.means[own]).max() > 1e-3
        # A model that is fed its own predictions stays as it is, so these are those of a fit without the rows.
        filled = np.where(own, process.held_out[training.in_arm], training.endog)
        np.testing.assert_allclose(
            kind(replace(training, endog=filled), kernel).means[own], process.held_out[own], atol=1e-5
        )


def test_folds_keep_people_whole():
    sample = sample_of(panel())
    training = fit_blend("boosting", Training.from_sample(sample)).members["boosting"]
    assert (pd.Series(training.folds).groupby(sample.unit).nunique() == 1).all()
    assert np.ptp(pd.Series(sample.unit).groupby(training.folds).nunique()) <= 1


@pytest.mark.parametrize("model", ["auto", "kernel", KNeighborsRegressor(1)])
def test_a_persons_own_level_is_not_predicted(model):
    data = panel(100)
    estimator = cm.BiasCorrected(outcome_model=model)
    assert design_of(data, **RAW).estimate("y", estimator=estimator).resid.std() > 0.9


def test_weights_alone_get_the_clustered_error_of_statsmodels():
    class Even:
        def design(self, study, *, rng):
            return cm.Weighting(np.ones(len(study.unit)))

    data = panel(600)
    results = design_of(data, method=Even(), unit="id").estimate("y", estimator="difference")
    groups = {"groups": pd.factorize(data["id"])[0]}
    expected = sm.OLS(data["y"], sm.add_constant(data["t"])).fit(cov_type="cluster", cov_kwds=groups)
    np.testing.assert_allclose(numbers(results), [expected.params["t"], expected.bse["t"]], rtol=0.005)
    assert "cluster, on 600 people" in results.summary().as_text()


@pytest.mark.parametrize("options", [{}, {"replace": False, "estimand": "att", "exact": "wave"}])
def test_row_order_changes_nothing(options):
    data = panel().round({"a": 1})
    first, second = (design_of(rows, unit="id", **options).estimate("y") for rows in (data, data[::-1]))
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=1e-6)


def test_groups_must_hold_whole_people():
    data = panel().assign(site=lambda rows: rows["id"].str[-1], visit=lambda rows: np.arange(len(rows)) % 9)
    design = design_of(data, unit="id")
    assert (
        "10 groups of site"
        in design.estimate("y", estimator=RIDGE, cov_kwds={"groups": "site"}).summary().as_text()
    )
    with pytest.raises(cm.DataError, match="several of the groups 'visit'"):
        design.estimate("y", cov_kwds={"groups": "visit"})
    with pytest.raises(ValueError, match="takes the rows as independent"):
        design.estimate("y", cov_type="influence")


def test_units_with_only_themselves_are_reported():
    with pytest.raises(cm.DataError, match="no counterpart but their own rows"):
        design_of(panel(), exact="id", **RAW)


def test_plugins_that_ignore_people_are_refused():
    class Blind:
        def design(self, study, *, rng):
            units, donors = np.flatnonzero(study.treatment), np.flatnonzero(~study.treatment)
            gaps = np.abs(study.exog[units, :1] - study.exog[donors, 0])
            return cm.Weighting.from_matches(study.pair(units, donors[gaps.argmin(axis=1)], gaps.min(axis=1)))

    class OwnVariance:
        def estimate(self, sample, *, rng):
            return cm.Estimate(1.0, variance=1.0)

    with pytest.raises(cm.PluginError, match="matched a person to themselves"):
        design_of(panel(), method=Blind(), estimand="att", unit="id")
    with pytest.raises(ValueError, match="can't be clustered by person"):
        design_of(panel(), **RAW).estimate("y", estimator=OwnVariance())


@pytest.mark.parametrize(
    ("width", "representation"), [(5, KNeighborsClassifier(3)), (60, "auto"), (150, "auto")]
)
def test_a_score_cannot_read_a_random_treatment_off_a_persons_other_rows(width, representation):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(120), 4)
    exog = rng.normal(size=(120, width))[person] + 0.05 * rng.normal(size=(480, width))
    treated, order = (rng.random(120) < 0.5)[person], rng.permutation(480)

    def scores(rows):
        options = {"unit": person[rows], "method": "ipw", "representation": representation}
        return cm.Design(exog[rows], treated[rows], **options).propensity.to_numpy()

    found = scores(np.arange(480))
    assert found[treated].mean() - found[~treated].mean() < 0.15
    np.testing.assert_allclose(scores(order), found[order], atol=1e-8)


def test_folds_of_a_score_hold_whole_people_and_score_no_rare_row_that_they_saw():
    person = np.repeat(np.arange(40), 3)
    keys = np.random.default_rng(0).integers(2**64, size=120, dtype=np.uint64)
    keys[3], keys[60::3] = keys[0], keys[60]
    folds, rare = PersonFolds.of(keys, person), keys != keys[60]
    assert (pd.Series(folds.training).groupby(person).nunique()[2:] == 1).all()
    assert set(folds.training[~rare]) == set(range(5))
    np.testing.assert_array_equal(folds.of_keys(keys)[rare], folds.training[rare])
