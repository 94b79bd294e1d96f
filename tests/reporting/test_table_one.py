"""Table 1 against plain pandas, and its exports."""

import csv
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from statsmodels.stats.weightstats import DescrStatsW

import causalmatch as cm
from tests.studies import simulate

QUICK = {"representation": "euclidean", "n_neighbors": 2}
AWKWARD = "=1+1 <b>&_50% $x$"


@pytest.fixture(scope="module")
def data():
    data, rng = simulate(300), np.random.default_rng(1)
    return data.assign(
        smoker=rng.choice(["No", "Yes"], 300),
        sex=rng.choice(["Female", "Male"], 300),
        code=rng.integers(1, 3, 300),
        grade=pd.Categorical(rng.choice(["low", "mid", "high"], 300), ["low", "mid", "high"]),
        survey=rng.uniform(0.5, 3, 300),
        dose=rng.choice(["none", "low", "high"], 300),
    )


def printed(table):
    return [line.label for line in table.lines]


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("survey", [None, "survey"])
def test_numbers_equal_weighted_means_and_the_balance_table(data, estimand, survey):
    design = cm.Design.from_formula(
        "treat ~ age + region + married + code", data, estimand=estimand, sample_weight=survey, **QUICK
    )
    frame, balance = design.table_one().frame, design.balance()
    before = pd.Series(1.0, data.index) if survey is None else data[survey]
    for stage, weights in (("before", before), ("after", design.weights)):
        for arm, rows in (("treated", data["treat"] == 1), ("control", data["treat"] == 0)):
            w, own = weights[rows], data[rows]
            assert frame.loc[("age", ""), f"mean_{arm}_{stage}"] == pytest.approx(
                DescrStatsW(own["age"], w).mean
            )
            assert frame.loc[("age", ""), f"sd_{arm}_{stage}"] ** 2 == pytest.approx(
                np.cov(own["age"], aweights=w)
            )
            for key, marks in {
                ("region", "west"): own["region"] == "west",
                ("code", "2"): own["code"] == 2,
            }.items():
                share = np.average(marks, weights=w)
                assert frame.loc[key, f"percent_{arm}_{stage}"] == pytest.approx(100 * share)
                assert frame.loc[key, f"n_{arm}_{stage}"] == pytest.approx(share * (w > 0).sum())
        np.testing.assert_array_equal(frame[f"smd_{stage}"], balance[f"smd_{stage}"])


@pytest.mark.parametrize("formula", [True, False])
def test_variables_show_as_the_user_has_them(data, formula):
    columns = ["age", "smoker", "sex", "grade", "married", "code"]
    design = (
        cm.Design.from_formula("treat ~ " + " + ".join(columns), data, **QUICK)
        if formula
        else cm.Design(data[columns], data["treat"], **QUICK)
    )
    table = design.table_one(labels={"age": "Age", "grade[mid]": "Middle", "treat[1]": "Trained"})
    assert printed(table)[2:] == [
        *(
            "Age, mean (SD)",
            "smoker, n (%)",
            "sex, n (%)",
            "Female",
            "Male",
            "grade, n (%)",
            "low",
            "Middle",
            "high",
        ),
        *("married, n (%)", "code = 2, n (%)"),
    ]
    smokers = data.loc[data["treat"] == 1, "smoker"] == "Yes"
    assert table.lines[3].cells[0] == f"{smokers.sum()} ({100 * smokers.mean():.1f})"
    assert table.headings == ["Trained", "Control", "SMD"]


def test_terms_show_only_where_they_say_something_new(data):
    formula = (
        "treat ~ age + I(age**2) + np.log(survey) + bs(earnings, df=3) + I(age > 40) + C(code) + age:married"
    )
    design = cm.Design.from_formula(formula, data, **QUICK)
    table = design.table_one()
    assert list(table.frame.index.unique("variable")) == [
        *("age", "np.log(survey)", "I(age > 40)", "code", "earnings", "married")
    ]
    assert "'I(age ** 2)', 'bs(earnings, df=3)', 'age:married'" in table.notes[-1]
    assert "Age squared, mean (SD)" in printed(design.table_one(labels={"I(age**2)": "Age squared"}))
    assert printed(design.table_one(extra="I(age**3)"))[-2:] == ["Not matched on", "I(age ** 3), mean (SD)"]


def test_missing_cells_are_counted_and_left_out_of_the_means(data):
    holes = data.assign(
        age=data["age"].mask(data.index % 5 == 0), region=data["region"].mask(data.index % 5 == 0)
    )
    design = cm.Design.from_formula("treat ~ age + region + earnings", holes, missing="indicator", **QUICK)
    table, controls = design.table_one(), holes[holes["treat"] == 0]
    assert printed(table)[2:-1] == [
        "age, mean (SD)",
        "Missing",
        "region, n (%)",
        "north",
        "south",
        "west",
        "Missing",
    ]
    before = table.frame.filter(like="control_before")
    assert before.loc[("age", "")].iloc[:2].tolist() == pytest.approx(
        controls["age"].agg(["mean", "std"]).tolist()
    )
    assert before.loc["region", "n_control_before"].tolist() == pytest.approx(
        [*controls["region"].value_counts().sort_index(), controls["region"].isna().sum()]
    )
    assert table.frame.loc[("age", ""), "smd_after"] == design.balance().loc["age", "smd_after"]


def test_a_level_called_missing_is_a_level(data):
    design = cm.Design(data[["region"]].replace("north", "missing"), data["treat"], **QUICK)
    assert printed(design.table_one())[-4:] == ["region, n (%)", "missing", "south", "west"]


def test_three_levels_have_a_column_each_and_the_largest_smd(data):
    design = cm.Design.from_formula("dose ~ age + region", data, reference="none", **QUICK)
    table = design.table_one(extra="earnings")
    assert table.headings == ["none", "high", "low", "SMD"]
    assert table.frame.loc[("earnings", ""), "mean_low_before"] == pytest.approx(
        data.groupby("dose")["earnings"].mean()["low"]
    )
    largest = design.balance(extra="earnings")["smd_after"].abs().groupby("covariate", sort=False).max()
    np.testing.assert_array_equal(table.frame["smd_after"], largest)


def test_a_wide_block_has_one_line(data):
    blocks = {"a": data[["age"]], "text": np.random.default_rng(0).normal(size=(300, 30)), "b": data[["sex"]]}
    design = cm.Design(blocks, data["treat"], **QUICK)
    table = design.table_one(labels={"text": "Notes"})
    assert printed(table)[2:] == [
        "a",
        "age, mean (SD)",
        "b",
        "sex, n (%)",
        "Female",
        "Male",
        "Notes (all columns)",
    ]
    assert table.frame["smd_after"].iloc[-1] == design.balance().loc["text", "smd_after"]


def test_a_subgroup_has_its_own_table(data):
    design = cm.Design.from_formula("treat ~ age + earnings", data, **QUICK)
    results = design.estimate("y", estimator="difference", by="sex")
    rows = (data["sex"] == "Male") & (data["treat"] == 0)
    assert results.table_one(subgroup="Male").frame["mean_control_after"].iloc[0] == pytest.approx(
        np.average(data["age"][rows], weights=results.weights[rows])
    )
    with pytest.raises(ValueError, match="one of 'Female', 'Male'"):
        results.table_one()


@pytest.fixture(scope="module")
def awkward(data):
    return cm.Design(
        pd.DataFrame({"x": -data["age"], "f": data["region"].replace("west", AWKWARD)}),
        data["treat"],
        **QUICK,
    )


@given(
    label=st.text(st.characters(categories=["L", "N", "P", "S"], min_codepoint=33), min_size=1, max_size=12)
)
def test_any_label_stays_text_in_html_and_csv(awkward, label):
    table = awkward.table_one(labels={"x": label, "treat[1]": label})
    texts = [cell.text for cell in ElementTree.fromstring(f"<div>{table.as_html()}</div>").iter("th")]
    assert {label, f"{label}, mean (SD)", AWKWARD} <= set(texts)
    rows = list(csv.reader(io.StringIO(table.as_csv())))
    assert rows[3][0] == "'" * (label[0] in "=+-@") + f"{label}, mean (SD)"
    assert rows[5][1] == f"'{AWKWARD}"
    assert float(rows[3][4]) == pytest.approx(awkward.balance()["smd_before"].iloc[0], abs=5e-4)


def test_latex_escapes_text_and_has_even_rows(awkward):
    latex = awkward.table_one().as_latex()
    assert r"\quad =1+1 \textless{}b\textgreater{}\&\_50\% \$x\$ & " in latex
    rows = [line for line in latex.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
    assert {row.count(" & ") for row in rows} == {6}


def test_latex_spells_what_pdflatex_would_stop_at_or_join(awkward):
    latex = awkward.table_one(labels={"x": "β-blocker, μg; FEV₁ 10⁹/L; a--b !`"}).as_latex()
    assert r"$\beta$-blocker, $\mu$g; FEV$_1$ 10$^9$/L; a-{}-b !\textasciigrave{}" in latex
    assert latex.isascii()


def test_an_arms_label_may_start_with_an_underscore(awkward):
    for column in "x", "f":
        ax = awkward.plot_distribution(column, ax=Figure().subplots(), labels={"treat[1]": "_on"})
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_on", "Control"]


def test_a_misspelt_label_is_pointed_out(data):
    design = cm.Design.from_formula("treat ~ earnings", data, **QUICK)
    with pytest.warns(cm.CausalMatchWarning, match="Did you mean 'earnings'"):
        design.table_one(labels={"earning": "Pay"})
    with pytest.raises(ValueError, match="labels must map"):
        design.table_one(labels=["Pay"])


def test_a_year_has_no_comma_and_an_income_has_one():
    steps = np.arange(40) // 2 % 4
    exog = pd.DataFrame({"year": 1988 + steps, "income": 30_000 + 4_000 * steps})
    cells = cm.Design(exog, np.arange(40) % 2, **QUICK).table_one().as_text()
    assert "1989.5 (1.1)" in cells
    assert "36,000 (4,588)" in cells
