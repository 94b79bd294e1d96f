import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import causalmatch as cm
from tests.studies import numbers, simulate

COVARIATES = ["age", "earnings", "married", "region"]


def by_formula(data, formula="y ~ age + earnings + married + region", **options):
    return cm.Matching.from_formula(formula, data, treatment="treat", **options).fit(estimator="difference")


def by_frame(data, **options):
    return cm.Matching(data["y"], data[COVARIATES], data["treat"], **options).fit(estimator="difference")


either_route = pytest.mark.parametrize("fit", [by_formula, by_frame])


@pytest.fixture
def data():
    return simulate()


@pytest.fixture(scope="module")
def clean():
    return numbers(by_formula(simulate()))


@either_route
@pytest.mark.parametrize(("dtype", "hole"), [(float, np.nan), (object, None), ("Int64", pd.NA)])
def test_missing_values_are_named_or_dropped_and_counted(data, fit, dtype, hole):
    holed = data.astype({"age": dtype})
    holed.loc[[3, 8], "age"] = hole
    with pytest.raises(cm.DataError, match=r"'age' \(2 rows\).*missing=\"drop\""):
        fit(holed)
    results = fit(holed, missing="drop")
    np.testing.assert_array_equal(numbers(results), numbers(fit(data.drop([3, 8]))))
    assert results.nobs == 198
    assert "2 of 200 rows" in str(results.summary())
    assert results.design.weights[[3, 8]].tolist() == [0, 0]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.ma.masked_invalid])
def test_missing_values_in_arrays_are_named_or_dropped(data, container):
    x = data[["age", "earnings"]].to_numpy(copy=True)
    x[5, 1] = np.nan
    with pytest.raises(cm.DataError, match=r"'x2' \(1 row\)"):
        cm.Design(container(x), data["treat"])
    pairs = cm.Design(container(x), data["treat"], missing="drop").pairs()
    pd.testing.assert_frame_equal(
        pairs, cm.Design(data[["age", "earnings"]].drop(5), data["treat"].drop(5)).pairs()
    )


@either_route
def test_infinite_values_are_refused_even_when_missing_ones_are_dropped(data, fit):
    data.loc[0, "age"] = np.inf
    with pytest.raises(cm.DataError, match=r"Infinite values in 'age' \(1 row\)"):
        fit(data, missing="drop")


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_values_whose_squares_overflow_are_refused(container):
    exog = np.random.default_rng(0).normal(size=(40, 2))
    exog[3, 1] = -(2.0**1023)
    with pytest.raises(cm.DataError, match=r"\(1 row\), counting any beyond 1e\+150"):
        cm.Design(container(exog), np.arange(40) % 2)


def test_dropping_many_rows_warns_at_the_users_line(data):
    data.loc[50:, "earnings"] = np.nan
    with pytest.warns(cm.CausalMatchWarning, match="Only 50 of 200 rows.*'earnings'") as caught:
        by_formula(data, missing="drop")
    assert caught[0].filename == __file__


def test_a_term_that_is_undefined_is_named(data):
    with pytest.raises(cm.DataError, match=r"np\.log\(earnings\)"):
        by_formula(data, "y ~ np.log(earnings)")


def test_a_design_drops_rows_that_miss_the_outcome_and_matches_again(data):
    data.loc[:9, "y"] = np.nan
    formula = "treat ~ age + earnings + married + region"
    with pytest.raises(cm.DataError, match=r"'y' \(10 rows\)"):
        cm.Design.from_formula(formula, data).estimate(data["y"])
    results = cm.Design.from_formula(formula, data, missing="drop").estimate("y", estimator="difference")
    np.testing.assert_array_equal(numbers(results), numbers(by_formula(data.dropna())))


def test_an_unused_column_of_missing_values_changes_nothing(data, clean):
    np.testing.assert_array_equal(numbers(by_formula(data.assign(notes=np.nan))), clean)


@either_route
@pytest.mark.parametrize(("control", "treated"), [(1, 2), (2, 1), ("No RHC", "RHC"), ("placebo", "drug")])
def test_other_treatment_codings_need_the_treated_level(data, clean, fit, control, treated):
    data["treat"] = data["treat"].map({0: control, 1: treated})
    with pytest.raises(cm.DataError, match="treated="):
        fit(data)
    np.testing.assert_array_equal(numbers(fit(data, treated=treated)), clean)
    with pytest.raises(cm.DataError, match="not a level"):
        fit(data, treated="other")


def test_a_treatment_with_three_levels_lists_them(data):
    data["treat"] = np.resize(["Yes", "yes ", "No"], len(data))
    with pytest.raises(cm.DataError, match="'No', 'Yes', 'yes '"):
        by_formula(data, treated="Yes")


@either_route
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,200", "950", "3,400"], "numbers stored as text"),
        (["3,5", "2,25"], "numbers stored as text"),
        (["12", "n/a", "15"], "numbers stored as text"),
        (np.array([12, "?", 15.5], object), "numbers stored as text"),
        (["$1200", "$950"], "numbers stored as text"),
        ([f"P{i}" for i in range(200)], "identifier"),
        (["Male", "male ", "Female"], "case or spacing"),
        (["Z\u00fcrich", "Zu\u0308rich", "Bern"], "read the same"),
        (["south", "south.", "north"], "read the same"),
        (pd.date_range("2020-01-01", periods=5), "dates"),
    ],
)
def test_text_that_is_no_factor_is_refused_by_name(data, fit, values, message):
    data["earnings"] = np.resize(values, len(data))
    with pytest.raises(cm.DataError, match=f"'earnings'.*{message}"):
        fit(data)


def test_a_declared_factor_is_taken_at_its_word(data, clean):
    data["region"] = data["region"].map({"north": "01", "south": "02", "west": "03"})
    declared = by_formula(data, "y ~ age + earnings + married + C(region)")
    np.testing.assert_array_equal(numbers(declared), clean)
    np.testing.assert_array_equal(numbers(by_frame(data.astype({"region": "category"}))), clean)


@either_route
@pytest.mark.parametrize(
    "dtypes",
    [
        {"age": "int8", "earnings": "float32", "married": bool, "treat": bool, "region": object},
        {"age": "Int8", "earnings": "Float64", "married": "boolean", "treat": "boolean", "region": "string"},
        {
            "age": "int8[pyarrow]",
            "y": "double[pyarrow]",
            "treat": "int8[pyarrow]",
            "region": "string[pyarrow]",
        },
        {"married": "category", "treat": "category", "age": object},
        {"region": pd.CategoricalDtype(["west", "unused", "north", "south"], ordered=True)},
    ],
)
def test_every_storage_gives_the_result_of_float64(data, clean, fit, dtypes):
    np.testing.assert_array_equal(numbers(fit(data.astype(dtypes))), clean)


@either_route
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["west", "south", "north"])])
def test_polars_gives_the_result_of_pandas(data, clean, fit, kind):
    frame = pl.from_pandas(data).with_columns(pl.col("region").cast(kind), pl.col("married").cast(pl.Boolean))
    np.testing.assert_array_equal(numbers(fit(frame)), clean)


def test_small_integers_do_not_overflow_in_a_formula(data):
    formula = "y ~ age + I(age**2)"
    narrow = by_formula(data.astype({"age": "int8"}), formula)
    np.testing.assert_array_equal(numbers(narrow), numbers(by_formula(data, formula)))


def test_names_with_spaces_accents_and_dots_work(data, clean):
    data = data.rename(
        columns={"age": "âge", "earnings": "earnings 1975", "married": "is.married", "region": "scale"}
    )
    for formula in ("y ~ .", "y ~ âge + `earnings 1975` + I(`is.married`) + C(scale)"):
        np.testing.assert_array_equal(numbers(by_formula(data, formula)), clean)


def test_a_formula_sees_the_callers_functions(data):
    def decades(age):
        return age // 10

    design = cm.Design.from_formula("treat ~ decades(age)", data)
    assert design.pairs().equals(cm.Design(data["age"] // 10, data["treat"]).pairs())


def test_inputs_are_paired_by_label_and_never_silently_by_position(data, clean):
    exog, shuffled = data[COVARIATES], data.sample(frac=1, random_state=0)
    results = cm.Matching(shuffled["y"], exog, shuffled["treat"]).fit(estimator="difference")
    np.testing.assert_array_equal(numbers(results), clean)
    with pytest.raises(cm.DataError, match="index of endog lacks"):
        cm.Matching(data["y"].set_axis(data.index + 1), exog, data["treat"])
    with pytest.raises(cm.DataError, match="different indexes"):
        cm.Matching(shuffled["y"], data["age"].to_numpy(), data["treat"])
    with pytest.raises(cm.DataError, match="199 rows"):
        cm.Matching(data["y"].to_numpy()[1:], exog, data["treat"])


@either_route
def test_a_repeated_index_works_wherever_labels_need_not_name_rows(data, clean, fit):
    results = fit(data.set_axis(data.index // 2))
    np.testing.assert_array_equal(numbers(results), clean)
    assert len(results.design.matched_data()) == len(data)
    with pytest.raises(cm.DataError, match="repeated labels"):
        results.design.pairs()


def test_the_outcome_and_the_treatment_are_no_covariates(data):
    for formula, message in (
        ("y ~ age + treat", "'treat' is the treatment"),
        ("y ~ I(y > 0)", "'y' is the outcome"),
    ):
        with pytest.raises(cm.DataError, match=message):
            by_formula(data, formula)
    with pytest.raises(cm.DataError, match="'y' is the outcome"):
        cm.Design.from_formula("treat ~ .", data).estimate(data["y"])
    with pytest.raises(cm.DataError, match="'y' is the outcome"):
        cm.Design.from_formula("treat ~ .", data).estimate(np.exp(-data["y"]))
    with pytest.raises(cm.DataError, match=r"'region\[west\]' is the outcome"):
        cm.Design.from_formula("treat ~ . - y", data).estimate(data["region"] == "west")
    with pytest.warns(cm.CausalMatchWarning, match="'x2' tells the outcome"):
        cm.Matching(data["y"].to_numpy(), data[["age", "y"]].to_numpy(), data["treat"])


@pytest.mark.parametrize("copy", [lambda t: t, lambda t: 5 - 2 * t, lambda t: t.map({0: "no", 1: "yes"})])
def test_a_copy_of_the_treatment_is_named_as_a_lack_of_overlap(data, copy):
    with pytest.raises(cm.DataError, match=r"'arm.*no overlap"):
        by_formula(data.assign(arm=copy(data["treat"])), "y ~ .")


@either_route
def test_new_rows_are_aligned_by_name_and_unseen_levels_are_named(data, fit):
    results, new = fit(data), simulate(8, seed=1).set_axis(list("abcdefgh"))
    expected = results.predict_effect(new[COVARIATES])
    assert expected.index.equals(new.index)
    pd.testing.assert_series_equal(results.predict_effect(new[new.columns[::-1]]), expected)
    assert results.predict_effect(new.iloc[[2]]).item() == expected["c"]
    with pytest.raises(cm.DataError, match="'region' has the level 'east'"):
        results.predict_effect(new.assign(region="east"))
    with pytest.raises(cm.DataError, match="column 'age'"):
        results.predict_effect(new.drop(columns="age"))
    with pytest.raises(cm.DataError, match="Missing values in 'age'"):
        results.predict_effect(new.assign(age=np.nan))


@pytest.mark.parametrize("formula", ["y ~ C(married)", "y ~ C(married) + age:married"])
def test_an_unseen_level_of_a_numeric_factor_is_named(data, formula):
    with pytest.raises(cm.DataError, match="level 7"):
        by_formula(data, formula).predict_effect(data.assign(married=7))


def test_a_bare_time_and_event_are_pointed_to_survival(data):
    structured = data[["y", "married"]].to_records(index=False)
    for endog in (data[["y", "married"]], structured, (data["y"], data["married"])):
        with pytest.raises(cm.DataError, match=r"cm\.Survival\(time, event"):
            cm.Matching(endog, data[["age"]], data["treat"])
    for formula in ("Surv(y, married) ~ age", "y + married ~ age"):
        with pytest.raises(cm.DataError, match=r"cm\.Survival\(time, event"):
            by_formula(data, formula)


def test_a_minus_never_drops_a_term_by_accident(data):
    with pytest.raises(cm.DataError, match=r"I\(a - b\)"):
        by_formula(data, "y - earnings ~ age")
    with pytest.raises(cm.DataError, match="Did you mean 'earnings'"):
        by_formula(data, "y ~ . - Earnings")
    change = by_formula(data.assign(y=data["y"] - data["earnings"]), "y ~ age")
    np.testing.assert_array_equal(numbers(by_formula(data, "I(y - earnings) ~ age - 1")), numbers(change))


def test_a_term_that_reads_its_whole_column_refuses_new_rows(data):
    for term in ("I(age - age.mean())", "I(age > age.median())"):
        with pytest.raises(cm.DataError, match=r"center\(x\)"):
            by_formula(data, f"y ~ {term}").predict_effect(data[:2])
    results = by_formula(data, "y ~ center(age) + bs(earnings, df=4)")
    one_row = data.iloc[0].to_dict()
    assert results.predict_effect(one_row).item() == results.predict_effect(data)[0]


def test_positions_left_by_a_filter_are_not_taken_for_labels(data):
    older = data[data["age"] > 30]
    with pytest.raises(cm.DataError, match="200 rows"):
        cm.Matching(data["y"], older[COVARIATES].reset_index(drop=True), older["treat"].to_numpy())
    with pytest.raises(cm.DataError, match="pandas frame"):
        cm.Design(older[["age"]], older["treat"]).extend(np.array([[20.0]]), [1])


def test_a_text_outcome_is_refused_with_the_cure(data):
    with pytest.raises(cm.DataError, match=r"'y' must be numeric.*=="):
        by_formula(data.assign(y=np.where(data["y"] > 5, "Yes", "No")))
