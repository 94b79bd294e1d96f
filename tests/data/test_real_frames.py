"""Columns as Stata, SAS, Arrow and surveys deliver them."""

import csv
import datetime
import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import causalmatch as cm
from causalmatch.data import sources
from tests.studies import numbers, simulate

COVARIATES = ["age", "earnings", "married", "region"]
OPTIONS = {"representation": "euclidean", "method": "nearest"}


def by_formula(data, columns=COVARIATES, **options):
    return cm.Design.from_formula("treat ~ " + " + ".join(columns), data, **OPTIONS | options)


def by_frame(data, columns=COVARIATES, **options):
    exog = data.select(columns) if isinstance(data, pa.Table) else data[columns]
    return cm.Design(exog, data["treat"], **OPTIONS | options)


def effect(design, data, **options):
    return design.estimate(data["y"], estimator="difference", **options)


either_route = pytest.mark.parametrize("design", [by_formula, by_frame])


@pytest.fixture
def data():
    return simulate()


@either_route
def test_arrow_gives_the_result_of_pandas(data, design):
    expected = numbers(effect(design(data), data))
    table = pa.Table.from_pandas(data.astype({"region": "category"}))
    for stored in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        results = effect(design(stored), stored)
        np.testing.assert_array_equal(numbers(results), expected)
        np.testing.assert_array_equal(results.predict_effect(stored), results.predict_effect(data))


def test_an_index_stored_in_an_arrow_table_is_no_covariate(data):
    table = pa.Table.from_pandas(data[["age", "treat"]].sample(frac=1, random_state=0))
    assert list(cm.Design.from_formula("treat ~ .", table, **OPTIONS).balance().index) == ["age"]


@either_route
def test_numbers_with_one_stata_label_are_named(data, design, tmp_path):
    data.astype({"age": "int16"}).to_stata(tmp_path / "a.dta", value_labels={"age": {69: "69 or older"}})
    with pytest.raises(cm.DataError, match=r"'age'.*'69 or older'.*convert_categoricals=False"):
        design(pd.read_stata(tmp_path / "a.dta"))
    rating = pd.Categorical(np.resize(np.array(["poor", 2, 3, 4, "good"], object), len(data)))
    assert len(design(data.assign(age=rating), ["age"]).balance()) == 5


@pytest.mark.parametrize("nothing", [0, 5.4e-79, 1e-12])
def test_rows_without_survey_weight_are_left_out_and_counted(data, nothing):
    data["w"] = np.where(data.index % 5 < 3, nothing, data["age"])
    data.loc[[0, 3], "earnings"] = np.nan
    rest = data[data["w"] > 1]
    design, expected = (by_formula(each, sample_weight="w", missing="drop") for each in (data, rest))
    results = effect(design, data)
    np.testing.assert_array_equal(numbers(results), numbers(effect(expected, rest)))
    assert design.weights.equals(expected.weights.reindex(data.index, fill_value=0))
    assert "120 of 200 rows, for a survey weight of zero" in str(results.summary())
    assert "1 of 200 rows, for missing values" in str(results.summary())

    new = simulate(10, seed=1).assign(w=[nothing, 30] * 5).set_axis(range(200, 210))
    extended = design.extend(new, new["treat"])
    assert extended.pairs().equals(expected.extend(new[1::2], new["treat"][1::2]).pairs())
    assert "125 of 210 rows" in str(extended.summary())


@pytest.mark.parametrize(("weight", "message"), [(0, "zero in every row"), (-1, "negative in 200")])
def test_survey_weights_that_leave_nothing_are_refused(data, weight, message):
    with pytest.raises(cm.DataError, match=f"'w' are {message}"):
        by_formula(data.assign(w=weight), sample_weight="w")


@pytest.mark.parametrize("container", [np.asarray, lambda x: pd.DataFrame({"x1": x})])
@pytest.mark.parametrize("start", [20, 5000])
def test_float32_values_a_caliper_apart_are_matched(container, start):
    x = (start + np.arange(40).repeat(2) + np.arange(80) // 2 % 8 / 10 + np.arange(80) % 2 / 10).astype(
        "float32"
    )
    options = OPTIONS | {"estimand": "att", "caliper_units": "raw"}
    pairs = cm.Design(container(x), np.arange(80) % 2, caliper={"x1": 0.1}, **options).pairs()
    assert pairs["match"].tolist() == list(range(0, 80, 2))
    with pytest.raises(cm.DataError, match="No unit could be matched"):
        cm.Design(container(x), np.arange(80) % 2, caliper={"x1": 0.0999}, **options)


@either_route
@pytest.mark.parametrize(
    ("stored", "width"),
    [
        (lambda day: day, 30),
        (lambda day: day.dt.date, datetime.timedelta(days=30)),
        (lambda day: day.dt.tz_localize("Asia/Tokyo"), pd.Timedelta("720h")),
        (lambda day: day.astype("date32[pyarrow]"), np.timedelta64(30, "D")),
        (lambda day: day - day.min(), 30),
    ],
)
def test_a_caliper_on_dates_counts_days(data, design, stored, width):
    days = pd.Series(np.random.default_rng(1).integers(0, 300, len(data)))
    dated = data.assign(day=stored(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")))
    units = {"caliper_units": "raw"} if isinstance(width, int) else {}
    found = design(dated, ["age", "day"], caliper={"day": width}, **units)
    expected = design(data.assign(day=days), ["age", "day"], caliper={"day": 30}, caliper_units="raw")
    pd.testing.assert_frame_equal(found.pairs(), expected.pairs())
    assert "day within 30" in str(found.summary())
    np.testing.assert_allclose(
        effect(found, data).predict_effect(dated[:9]),
        effect(expected, data).predict_effect(data.assign(day=days)[:9]),
    )


def test_a_number_of_sds_that_reads_as_days_gets_a_warning(data):
    dated = data.assign(day=pd.to_datetime(data.index % 20, unit="D"))
    with pytest.warns(cm.CausalMatchWarning, match=r"not days.*Timedelta\(days=30\)"):
        by_formula(dated, caliper={"day": 30})
    assert "day within 0.9" in str(by_formula(dated, caliper={"day": 0.9}).summary())


def test_a_length_of_time_needs_dates(data):
    with pytest.raises(cm.DataError, match="'age' holds no dates"):
        by_formula(data, caliper={"age": pd.Timedelta(days=30)})


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, lambda distances: np.exp(-distances)])
def test_a_matrix_of_distances_is_not_taken_for_coordinates(data, container):
    distances = container(cdist(data[["age"]], data[["age"]]))
    with pytest.raises(cm.DataError, match="matrix of distances"):
        by_formula(data, representation=distances)


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
def test_long_identifiers_stay_apart_beside_a_missing_one(table):
    site = [None, *(2**60 + row // 2 % 2 for row in range(1, 40))]
    rows = table({"x": np.arange(40.0), "treat": np.arange(40) % 2, "site": site})
    pairs = by_formula(rows, ["x"], exact="site", missing="drop").pairs()
    assert [site[row] for row in pairs["unit"]] == [site[row] for row in pairs["match"]]


def test_a_square_embedding_is_coordinates(data):
    codes = np.random.default_rng(0).normal(size=(200, 200))
    pairs = by_formula(data, representation=codes).pairs()
    np.testing.assert_allclose(pairs["distance"], cdist(codes, codes)[pairs["unit"], pairs["match"]])


def test_psus_numbered_within_strata_are_named(data):
    with pytest.warns(cm.CausalMatchWarning, match="'psu' hold only 2 values.*within strata"):
        effect(
            by_formula(data.assign(psu=data.index % 2)), data, cov_type="cluster", cov_kwds={"groups": "psu"}
        )


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+3", "@SUM(A1)", ' =HYPERLINK("a","b")'])
def test_a_csv_holds_text_and_numbers_but_no_formula(data, name):
    design = cm.Design((-data["age"]).rename(name), data["treat"], **OPTIONS)
    summary = design.summary()
    for text in (summary.as_csv(), "\n".join(table.as_csv() for table in summary.tables)):
        (row,) = [row for row in csv.reader(io.StringIO(text)) if row[:1] == ["'" + name]]
        assert all(cell == cell.strip() for cell in row)
        smd = design.balance()["smd_before"].item()
        assert smd < 0
        assert pytest.approx(smd, abs=0.01) in [float(cell) for cell in row[1:] if cell]


@either_route
def test_a_factor_of_thousands_of_levels_is_never_dense(design):
    data = simulate(50_000).assign(region=pd.Categorical(np.arange(50_000) // 25))
    scores = np.random.default_rng(0).normal(size=50_000)
    tracemalloc.start()
    try:
        balance = design(data, representation=scores).balance()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 50_000 * 2_000 / 4
    shares = data["region"][data["treat"] == 1].value_counts(normalize=True, sort=False)
    np.testing.assert_allclose(balance["mean_treated_before"].filter(like="region"), shares)


@either_route
def test_a_design_on_sparse_factors_equals_the_dense_one(data, design, monkeypatch):
    data = data.assign(
        region=pd.Categorical(data.index % 50), married=data["married"].map({0: "no", 1: "yes"})
    )
    new = data[:20].assign(age=data["age"] + 0.5).set_axis(range(200, 220))

    def outputs():
        made = design(data)
        predicted = effect(made, data).predict_outcomes(new)
        return made.balance(), made.matched_data(), made.extend(new, new["treat"]).pairs(), predicted

    expected = outputs()
    monkeypatch.setattr(sources, "DENSE_BYTES", 0)
    for found, dense in zip(outputs(), expected, strict=True):
        pd.testing.assert_frame_equal(found, dense)
