"""Covariates in blocks: their say, their storage, their balance and their errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from scipy.special import expit

import causalmatch as cm
from causalmatch.diagnostics.wide_blocks import energy_test


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.normal(50, 10, 400), "sex": rng.choice(["f", "m"], 400)}, np.arange(400) + 7
    )
    traits = rng.normal(size=(400, 4))
    text = traits @ rng.normal(size=(4, 120)) + rng.normal(size=(400, 120))
    treatment = rng.random(400) < expit(2.5 * (table["sex"] == "f") - 1.8 + 0.7 * traits[:, 0])
    return table, text, treatment, treatment + 2 * (table["sex"] == "f") + traits[:, 0] + rng.normal(size=400)


@pytest.fixture(scope="module")
def design(study):
    table, text, treatment, _ = study
    return cm.Design({"table": table, "text": text}, treatment, estimand="att")


@given(width=st.integers(21, 60), weight=st.floats(0.2, 5), unit=st.sampled_from([1e-4, 1.0, 1e5]))
def test_a_block_has_its_weight_in_squared_distances_and_keeps_its_spectrum(width, weight, unit):
    rng = np.random.default_rng(width)
    table, wide = (
        rng.normal(size=(40, 2)) * [1, 1000],
        unit * rng.normal(size=(40, width)) * np.arange(1, width + 1),
    )
    treatment = np.arange(40) < 15
    design = cm.Design(
        {"table": table, "wide": wide},
        treatment,
        representation="euclidean",
        estimand="att",
        block_weights={"wide": weight},
    )
    codes = np.hstack(
        [stats.zscore(table, ddof=1), wide * np.sqrt(2 * weight / wide.var(axis=0, ddof=1).sum())]
    )
    assert design.pairs()["match"].tolist() == (15 + cdist(codes[:15], codes[15:]).argmin(axis=1)).tolist()


def test_the_table_is_balanced_and_the_wide_block_has_one_line(design, study):
    balance = design.balance()
    assert balance.index.tolist() == ["age", "sex[f]", "sex[m]", "text"]
    assert balance["block"].tolist() == ["table"] * 3 + ["text"]
    assert balance.loc["sex[f]", "smd_before"] > 1
    assert balance["smd_after"].iloc[:3].abs().max() < 0.05
    _, text, treatment, _ = study
    gap = text[treatment].mean(axis=0) - np.average(
        text[~treatment], axis=0, weights=design.weights[~treatment]
    )
    spread = (text[treatment].var(axis=0, ddof=1) + text[~treatment].var(axis=0, ddof=1)) / 2
    assert balance.loc["text", "smd_after"] == pytest.approx(np.sqrt(gap @ gap / spread.sum()))
    assert balance.loc["text", "pvalue_before"] < 0.01 < 0.05 < balance.loc["text", "pvalue_after"]
    assert len(design.balance(block="text")) == 120
    assert "an energy test cannot tell the arms apart" in " ".join(str(design.summary()).split())
    assert "text (all columns)" in [
        label.get_text() for label in design.plot_balance(limit=2).get_yticklabels()
    ]


def test_the_estimate_covers_and_new_rows_come_in_blocks(design, study):
    table, text, _, endog = study
    results = design.estimate(endog)
    assert abs(results.params["ATT"] - 1) < 2 * results.bse["ATT"] < 0.5
    predicted = results.predict_effect({"text": text[:5], "table": table[:5]})
    assert predicted.index.equals(table.index[:5])
    assert predicted.to_numpy() == pytest.approx(
        results.predict_effect({"table": table, "text": text})[:5].to_numpy()
    )
    with pytest.raises(cm.DataError, match=r'new rows must too: pass \{"table": ..., "text": ...\}'):
        results.predict_effect(table)


def test_storage_and_the_formula_change_nothing(design, study, tmp_path):
    table, text, treatment, _ = study
    np.save(tmp_path / "text.npy", text)
    mapped = np.load(tmp_path / "text.npy", mmap_mode="r")
    others = [
        cm.Design({"table": table, "text": each}, treatment, estimand="att")
        for each in (mapped, sparse.csr_array(text))
    ]
    others.append(
        cm.Design.from_formula(
            "t ~ age + sex", table.assign(t=treatment), blocks={"text": text}, estimand="att"
        )
    )
    for other in others:
        assert other.weights.to_numpy() == pytest.approx(design.weights.to_numpy(), abs=1e-6)


def test_constraints_and_extend_work_across_blocks(study):
    table, text, treatment, _ = study
    options = {
        "exact": "sex",
        "caliper": {"age": 25, "text[x2]": 4},
        "caliper_units": "raw",
        "estimand": "att",
    }
    first = cm.Design({"table": table[:300], "text": text[:300]}, treatment[:300], **options)
    whole = first.extend({"table": table[300:], "text": text[300:]}, treatment[300:])
    pairs = whole.pairs(columns=["sex", "age", "text[x2]"])
    assert pairs["unit"].max() > table.index[300]
    assert pairs["age_match"].tolist() == table["age"][pairs["match"]].tolist()
    assert pairs["sex_unit"].equals(pairs["sex_match"])
    assert 3 < (pairs["text[x2]_unit"] - pairs["text[x2]_match"]).abs().max() <= 4


def test_pairs_show_documents_or_their_commonest_words(study):
    table, _, treatment, _ = study
    counts = sparse.csr_array(np.random.default_rng(1).poisson(0.1, (400, 30)))
    words = pd.DataFrame.sparse.from_spmatrix(counts, table.index, [f"w{j}" for j in range(30)])
    design = cm.Design({"table": table, "text": words}, treatment, method="nearest")
    documents = pd.Series([f"document {label}" for label in table.index], table.index, name="text")
    pairs = design.pairs(columns=documents)
    assert pairs["text_match"].tolist() == [f"document {label}" for label in pairs["match"]]
    for unit, shown in design.pairs(columns=["text"])[["unit", "text_unit"]].head(20).to_numpy():
        assert set(shown.split()) == set(words.columns[words.loc[unit].to_numpy() > 0])
    assert design.balance(block="text").index[3] == "text[w3]"


def test_bad_blocks_are_named(study):
    table, text, treatment, _ = study
    gaps = np.where(np.arange(400)[:, None] == 3, np.nan, text)
    for exog, options, message in [
        ({"table": table, "text": text[1:]}, {}, "'table' has 400, 'text' has 399"),
        ({"table": table, "text": pd.DataFrame(text)}, {}, "'table' and 'text' have different indexes"),
        ({"table": table, "text": gaps}, {}, r"Missing values in 'text' \(1 row\)"),
        ({"table": table, "text": text}, {"block_weights": {"txt": 2}}, "names 'txt', but the blocks are"),
        ({"table": table, "text": text}, {"block_weights": {"text": 0}}, "finite number above 0"),
        (table, {"block_weights": {"text": 2}}, "needs blocks"),
    ]:
        with pytest.raises(ValueError, match=message):
            cm.Design(exog, treatment, **options)


def test_the_energy_test_agrees_with_permutations():
    rng = np.random.default_rng(2)
    treatment = np.arange(200) < 90
    points = rng.normal(size=(200, 5)) * (1 + 0.22 * treatment[:, None])
    distances = cdist(points, points)

    def energy(arm):
        signed = arm / arm.sum() - ~arm / (~arm).sum()
        return -signed @ distances @ signed

    permuted = np.mean([energy(rng.permutation(treatment)) >= energy(treatment) for _ in range(3000)])
    assert 0.005 < permuted < 0.5
    assert energy_test(points @ points.T, treatment, np.ones(200)) == pytest.approx(
        permuted, rel=0.25, abs=0.005
    )


@pytest.mark.parametrize(("cell", "unit"), [(9999999, 1), (300, 1), (0, 1e4)])
def test_one_column_does_not_drown_a_wide_block(cell, unit):
    rng = np.random.default_rng(0)
    table, wide = rng.normal(size=(400, 1)), rng.normal(size=(400, 30))
    treatment = rng.random(400) < 1 / (1 + np.exp(-wide[:, 1]))
    wide[5, 0] = cell
    wide[:, 0] *= unit
    design = cm.Design({"table": table, "wide": wide}, treatment)
    assert abs(design.balance(block="wide").loc["wide[x2]", "smd_after"]) < 0.1
    assert (f"'wide[x1]' has {cell}" in " ".join(str(design.summary()).split())) == bool(cell)


def test_the_energy_test_counts_people_and_not_their_rows():
    rng = np.random.default_rng(3)
    text, age, treatment = rng.normal(size=(60, 30)), rng.normal(size=(60, 1)), np.arange(60) < 25
    person = np.repeat(np.arange(60), 5)
    once = cm.Design({"age": age, "text": text}, treatment)
    repeated = cm.Design({"age": age[person], "text": text[person]}, treatment[person], unit=person)
    expected = once.balance().loc["text", "pvalue_before"]
    assert repeated.balance().loc["text", "pvalue_before"] == pytest.approx(expected)


def test_a_column_of_vectors_is_refused_by_the_name_of_its_block(study):
    table, text, treatment, _ = study
    with pytest.raises(ValueError, match=r"In the block 'text'.*embedding"):
        cm.Design({"table": table, "text": pd.Series(list(text[:, :2]), table.index)}, treatment)
