import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from causaldata import cps_mixtape, nsw_mixtape
from scipy import sparse, special

import causalmatch as cm
from causalmatch.diagnostics.overlap import assess_overlap


def assess(matrix, treatment, **options):
    return assess_overlap(matrix, treatment, np.ones(len(treatment)), **options)


def report(overlap, estimand):
    focal = {"ate": np.ones_like(overlap.treatment), "att": overlap.treatment, "atc": ~overlap.treatment}
    return overlap.report(estimand, focal[estimand] * 1.0)


def never_treated_in_the_tails(n_rows, n_columns=5):
    """No straight line finds these rows: both tails of the first column hold controls only."""
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(n_rows, n_columns)).round(1)
    excluded = np.abs(matrix[:, 0]) > 1
    return matrix, (rng.random(n_rows) < 0.5) & ~excluded, excluded


@pytest.mark.parametrize("n_columns", [5, 150])
def test_nonlinear_failure_is_found_and_measured(n_columns):
    matrix, treatment, excluded = never_treated_in_the_tails(1000, n_columns)
    overlap = assess(matrix, treatment)
    ate = report(overlap, "ate")
    assert ate.fails
    # Noise in the score hides part of the region, so the share errs low.
    assert 0.7 < ate.extrapolated / excluded.mean() < 1.05
    assert excluded[overlap.alone].mean() > 0.95
    assert 'estimand="att"' in ate.message
    assert not report(overlap, "att").fails
    assert 'estimand="atc"' in report(assess(matrix, ~treatment), "att").message


def test_units_lost_to_a_caliper_do_not_count():
    matrix, treatment, excluded = never_treated_in_the_tails(1000)
    assert not assess(matrix, treatment).report("ate", 1.0 - excluded).fails


def test_nsw_against_cps_supports_the_att_only():
    data = pd.concat([nsw_mixtape.load_pandas().data.query("treat == 1"), cps_mixtape.load_pandas().data])
    overlap = assess(data.loc[:, "age":"re75"].to_numpy(float), data["treat"].to_numpy() == 1)
    assert report(overlap, "ate").extrapolated > 0.4
    assert not report(overlap, "att").fails


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "intercept", "slope"),
    [
        (30, 3, 0, 0),
        (150, 5, -2.3, 0),
        (600, 5, -2.5, 0.7),
        (600, 5, 2.5, 0.7),
        (500, 5, 0, 1),
        (300, 300, 0, 0),
    ],
)
def test_no_false_alarm(n_rows, n_columns, intercept, slope):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        matrix = rng.normal(size=(n_rows, n_columns))
        overlap = assess(matrix, rng.random(n_rows) < special.expit(intercept + slope * matrix[:, 0]))
        assert not any(report(overlap, estimand).fails for estimand in ("ate", "att", "atc"))


def test_failure_on_both_sides_is_cured_by_the_advice():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "z"])
    data["treat"] = data["x"] + rng.uniform(-0.7, 0.7, 600) > 0
    data.loc[0, "z"] = np.nan

    def judge(rows):
        return cm.Design.from_formula("treat ~ .", rows, representation="euclidean", missing="drop").overlap()

    found = judge(data)
    assert found.fails
    assert "design.overlap().supported" in found.message
    assert found.supported[data["x"].abs() < 0.4].mean() > 0.9
    assert not found.supported[0]
    assert not judge(data[found.supported]).fails


def test_separated_arms_support_no_estimand():
    matrix = np.random.default_rng(0).normal(size=(200, 2))
    assert "support no estimand" in report(assess(matrix, matrix[:, 0] > 0), "ate").message


@pytest.mark.parametrize("rows_per_arm", [1000, 100])
def test_order_units_storage_and_threads_change_nothing(monkeypatch, rows_per_arm):
    monkeypatch.setattr("causalmatch.diagnostics.overlap.ROWS_PER_ARM", (rows_per_arm, rows_per_arm))
    matrix, treatment, _ = never_treated_in_the_tails(600, 2)
    expected = assess(matrix, treatment, n_jobs=1)
    order = np.random.default_rng(0).permutation(600)
    for same in (sparse.csr_array(matrix), matrix * [1000, 0.001], matrix + np.array([1e9, 0])):
        overlap = assess(same[order], treatment[order], n_jobs=2)
        np.testing.assert_allclose(overlap.logit, expected.logit[order], atol=1e-4)
        np.testing.assert_array_equal(overlap.alone, expected.alone[order])


def test_subsample_recovers_the_odds_of_each_stratum(monkeypatch):
    monkeypatch.setattr("causalmatch.diagnostics.overlap.ROWS_PER_ARM", (900, 900))
    rng = np.random.default_rng(0)
    stratum = rng.integers(0, 3, 30_000)
    logit = np.array([-3.0, -1, -2])[stratum]
    overlap = assess(stratum[:, None] * 1.0, rng.random(30_000) < special.expit(logit))
    np.testing.assert_allclose(overlap.logit, logit, atol=0.15)
    assert not overlap.alone.any()


@pytest.mark.parametrize(("n_rows", "n_treated"), [(2, 1), (50, 1), (6, 3), (50, 3)])
@pytest.mark.parametrize("spread", [0, 1])
def test_tiny_and_constant_data(n_rows, n_treated, spread):
    overlap = assess(
        spread * np.random.default_rng(0).normal(size=(n_rows, 2)), np.arange(n_rows) < n_treated
    )
    assert np.isfinite(overlap.logit).all()
    assert "too small to judge" in report(overlap, "ate").message


@pytest.mark.filterwarnings("ignore::causalmatch.CausalMatchWarning")
def test_the_seed_the_order_of_columns_and_the_spelling_of_levels_leave_one_verdict():
    rows = pd.read_csv(Path(__file__).parents[1] / "reference" / "balance_rows.csv")
    data = rows.loc[:, "age":"re75"]
    variants = [data, data.iloc[:, ::-1], data.replace({"race": {"white": "a"}})]
    shares = [
        cm.Design(frame, rows["treat"], estimand="att", rng=seed).overlap().extrapolated
        for seed, frame in enumerate(variants)
    ]
    assert np.ptp(shares) < 0.01


def test_an_embedding_does_not_restore_overlap():
    rng = np.random.default_rng(0)
    few = rng.normal(size=(1000, 4))
    treatment = rng.logistic(size=1000) < 1.7 * few.sum(axis=1)
    for matrix in few, np.hstack([few, rng.normal(size=(1000, 384))]):
        assert report(assess(matrix, treatment), "ate").fails


def test_a_row_number_of_a_sorted_file_is_named():
    data = pd.DataFrame({"age": np.random.default_rng(0).normal(size=300), "row": np.arange(300)})
    assert re.search("separated by .?row.? alone", cm.Design(data, data["row"] < 100).overlap().message)
