from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import causalmatch as cm
from causalmatch.data import blocks
from causalmatch.diagnostics.balance import balance_table, balance_verdict, effective_sizes, worst_rows

REFERENCE = Path(__file__).parents[1] / "reference"
DESIGNS = ["att", "atc", "ate", "att_survey"]


def lalonde(design):
    rows = pd.read_csv(REFERENCE / "balance_rows.csv")
    covariates = pd.get_dummies(rows.loc[:, "age":"re75"], prefix_sep="", dtype=float)
    survey = rows["survey"].to_numpy(float) if "survey" in design else np.ones(len(rows))
    return covariates, rows["treat"].to_numpy() == 1, rows[f"weight_{design}"].to_numpy() * survey, survey


def table_of(matrix, treatment, estimand="att", weights=None, **options):
    ones = np.ones(len(treatment))
    names = [f"x{j}" for j in range(matrix.shape[1])]
    weights = ones if weights is None else weights
    return balance_table(matrix, names, treatment, estimand, weights, ones, **options)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("design", DESIGNS)
def test_table_equals_matchit(design, container):
    covariates, treatment, weights, survey = lalonde(design)
    expected = pd.read_csv(REFERENCE / "balance_tables.csv", index_col=[0, 1]).loc[design]
    matrix = container(covariates.to_numpy())
    table = balance_table(matrix, list(covariates), treatment, design[:3], weights, survey)
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_like=True, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("design", DESIGNS)
def test_sizes_equal_matchit(design):
    expected = pd.read_csv(REFERENCE / "balance_sizes.csv", index_col=[0, 1]).loc[design]
    sizes = effective_sizes(*lalonde(design)[1:]).rename(lambda row: row.replace("effective", "ESS"))
    np.testing.assert_allclose(sizes, expected.loc[sizes.index, sizes.columns])


@pytest.mark.parametrize(("estimand", "smd"), [("att", 0.25), ("atc", 1 / 3), ("ate", 0.1 / 0.125**0.5)])
def test_proportions_under_any_coding(estimand, smd):
    column = np.repeat([1.0, 0, 1, 0], [2, 8, 1, 9])
    table = table_of(np.column_stack([column, 1 + column, 7 * column - 3]), np.arange(20) < 10, estimand)
    np.testing.assert_allclose(table["smd_before"], smd)
    np.testing.assert_allclose(table["ecdf_mean_before"], 0.1)


def test_columns_without_spread():
    treatment = np.arange(6) < 3
    columns = [np.full(6, 0.1), [0.7, 0.7, 0.7, 1, 2, 3], -1.0 * treatment]
    table = table_of(np.column_stack(columns), treatment)
    np.testing.assert_allclose(table["smd_after"], [0, -1.3 / 0.5**0.5, -np.inf])
    np.testing.assert_allclose(table["variance_ratio_after"], [np.nan, 0, np.nan])
    np.testing.assert_allclose(table["ecdf_max_after"], [0, 1, 1])
    assert "x2 (-inf), x1 (-1.84)" in balance_verdict(table, treatment, np.ones(6))[1][1]


@settings(max_examples=10)
@given(seed=st.integers(0, 10_000), estimand=st.sampled_from(["ate", "att", "atc"]))
def test_order_units_storage_and_blocks_change_nothing(seed, estimand):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 4, (40, 6)) * (rng.random((40, 6)) < [0.05, 0.2, 0.5, 1, 1, 1]) * 1.0
    matrix[:, 5] += 10
    treatment, weights, order = np.arange(40) < 15, rng.integers(0, 4, 40) * 1.0, rng.permutation(40)
    expected = table_of(matrix, treatment, estimand, weights)
    unitless = expected.columns[~expected.columns.str.startswith("mean")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 500)
        for same in (sparse.csr_array(matrix), matrix * 1e-12, matrix + 1e9, sparse.csr_array(matrix - 1e9)):
            table = table_of(same[order], treatment[order], estimand, weights[order])
            pd.testing.assert_frame_equal(table[unitless], expected[unitless], rtol=1e-8, atol=1e-10)
    distance = stats.ks_2samp(matrix[treatment], matrix[~treatment], method="asymp").statistic
    np.testing.assert_allclose(expected["ecdf_max_before"], distance, atol=1e-12)


@pytest.mark.parametrize("density", [1.0, 0.05])
def test_chance_predicts_the_imbalance_of_a_randomised_trial(density):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((800, 2000), density=density, format="csr", rng=rng)
    treatment, weights = np.arange(800) < 300, rng.integers(0, 3, 800) * 1.0
    table = table_of(matrix, treatment, weights=weights)
    observed = (table["smd_after"].abs() > 0.1).sum()
    counted, _, chance = balance_verdict(table, treatment, weights)[1][:3]
    assert f"{observed} of 2,000" in counted
    assert int(chance.split("about ")[1].split()[0]) == pytest.approx(observed, rel=0.1)


def test_the_worst_rows_come_first():
    table = pd.DataFrame({"smd_before": [0.5, -0.7, 0], "smd_after": [0.01, -0.08, 0.03]}, index=list("abc"))
    assert list(worst_rows(table, 2).index) == ["b", "c"]


@pytest.mark.parametrize(
    ("treated", "balanced", "words"),
    [
        (np.linspace(0, 2, 100), True, "Balance: no standardised"),
        (np.repeat([0, 1.25], [20, 80]), False, "distribution functions differ by more than 0.1 for x0"),
        (np.r_[-9, np.linspace(0, 2, 98), 11], False, "twice the variance of the other for x0"),
    ],
)
def test_the_verdict_looks_beyond_equal_means(treated, balanced, words):
    treatment = np.arange(200) < 100
    table = table_of(np.r_[treated, np.linspace(0, 2, 100)][:, None], treatment)
    verdict, sentences = balance_verdict(table, treatment, np.ones(200))
    assert abs(table["smd_after"].item()) < 1e-9
    assert verdict == balanced
    assert words in " ".join(sentences)


def test_a_column_of_yes_and_no_is_counted_and_drawn_once():
    treatment = np.arange(200) < 100
    data = pd.DataFrame({"smokes": np.where(np.arange(200) < 130, "Yes", "No"), "age": np.arange(200) % 50})
    design = cm.Design(data, treatment, estimand="att", replace=False)
    assert "for 1 of 2 covariates" in " ".join(str(design.summary()).split())
    assert len(design.plot_balance().get_yticklabels()) == 2
