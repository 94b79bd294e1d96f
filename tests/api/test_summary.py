import pickle

import numpy as np
import pytest
from scipy import stats

import causalmatch as cm
from causalmatch.reporting.summary import format_number
from tests.studies import simulate


@pytest.fixture(scope="module")
def results():
    model = cm.Matching.from_formula(
        "y ~ age + region", simulate(), treatment="treat", estimand="att", rng=731
    )
    return model.fit(estimator="difference")


def test_results_have_the_members_of_statsmodels(results):
    effect, error = results.params["ATT"], results.bse["ATT"]
    freedom = simulate()["treat"].sum() - 1
    assert results.nobs == 200
    assert results.cov_params().loc["ATT", "ATT"] == pytest.approx(error**2)
    assert results.pvalues["ATT"] == pytest.approx(2 * stats.t.sf(effect / error, freedom), rel=1e-6, abs=0)
    np.testing.assert_allclose(
        results.conf_int(0.1).loc["ATT"], stats.t.interval(0.9, freedom, effect, error)
    )
    assert results.summary_frame().loc["ATT", "ci_upper"] == results.conf_int().loc["ATT", 1]
    assert results.ite.mean() == pytest.approx(effect)
    with pytest.raises(ValueError, match="between 0 and 1"):
        results.conf_int(95)


@pytest.mark.parametrize("form", ["as_text", "as_html", "as_latex", "as_csv"])
def test_every_form_of_the_summary_says_how_the_estimate_was_made(results, form):
    text = getattr(results.summary(), form)()
    estimate = f"{results.params['ATT']:.4f}"
    for part in ("ATT", "rhpt", "difference", "Abadie-Imbens", "731", "Reuse of controls", "SMD", estimate):
        assert part in text


def test_only_an_uncorrected_estimate_on_inexact_matches_is_flagged(results):
    exact = cm.Design.from_formula("treat ~ region", simulate()).estimate("y", estimator="difference")
    flagged = ["inexact" in str(fit.summary()) for fit in (results, exact, results.design.estimate("y"))]
    assert flagged == [True, False, False]


def test_names_stay_text_in_html_and_latex():
    data = simulate().rename(columns={"age": "<b>x</b>", "y": "50%_a"})
    results = cm.Matching(data["50%_a"], data[["<b>x</b>"]], data["treat"].rename("a&b")).fit()
    page = results.summary().as_html() + results.design.summary()._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    latex = results.summary().as_latex() + results.design.summary().as_latex()
    for escaped in (r"50\%\_a", r"a\&b", r"\textless{}b\textgreater{}x"):
        assert escaped in latex
    assert "%" not in latex.replace(r"\%", "")


def test_the_balance_table_lists_every_level_of_a_factor():
    data = simulate().assign(sex=np.resize(["f", "m", "m"], 200))
    for design in (
        cm.Design.from_formula("treat ~ sex + region", data),
        cm.Design(data[["sex", "region"]], data["treat"]),
    ):
        balance = design.balance()
        assert list(balance.index) == ["sex[f]", "sex[m]", "region[north]", "region[south]", "region[west]"]
        assert balance.loc["sex[f]", "mean_treated_before"] == pytest.approx(
            (data["sex"] == "f")[data["treat"] == 1].mean()
        )


@pytest.mark.parametrize(("value", "text"), [(1794.34238, "1794.3424"), (3.21e-7, "3.21e-07"), (0, "0.0000")])
def test_small_numbers_keep_their_digits(value, text):
    assert format_number(value) == text


def test_results_can_pass_between_processes(results):
    copy, new = pickle.loads(pickle.dumps(results)), simulate(5, seed=1)
    assert str(copy.summary()) == str(results.summary())
    assert copy.predict_effect(new).equals(results.predict_effect(new))
