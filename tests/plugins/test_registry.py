import runpy
from importlib.metadata import requires

import numpy as np
import pytest

import causalmatch as cm
from causalmatch.contracts import Origin
from causalmatch.testing import check_estimator, check_method

pytestmark = [pytest.mark.usefixtures("installed"), pytest.mark.filterwarnings("error")]

EXOG = np.random.default_rng(0).normal(size=(80, 2))
TREATMENT = np.arange(80) % 2
ENDOG = EXOG.sum(axis=1) + TREATMENT + np.sin(np.arange(80))


def fit(representation="euclidean", estimator="difference", **options):
    return cm.Matching(ENDOG, EXOG, TREATMENT, representation=representation).fit(
        estimator=estimator, **options
    )


def hook(returned, name="causalmatch_representations"):
    return f"@cm.hookimpl\ndef {name}():\n    return {returned}\n"


def test_installed_plugins_are_listed_beside_the_built_ins():
    listed = cm.list_plugins().set_index("name")
    assert listed.loc["ranks"].tolist()[:3] == ["representation", "causalmatch-ranks", "0.1.0"]
    assert listed.loc["calibrated"].tolist()[:3] == ["estimator", "causalmatch-calibrated", "0.1.0"]
    assert listed.loc["pca"].tolist()[:3] == ["representation", "causalmatch-rhpt", cm.__version__]
    assert listed["error"].isna().all()


@pytest.mark.parametrize("name", ["ranks", "calibrated", "stable", "winsorized"])
def test_plugins_depend_on_this_distribution_and_not_on_its_namesake(name):
    assert [need for need in requires(f"causalmatch-{name}") if "causal" in need] == ["causalmatch-rhpt"]


def test_the_test_of_the_guide_passes_and_so_do_its_method_and_estimator(guide_test, tmp_path):
    (tmp_path / "test.py").write_text(guide_test)
    runpy.run_path(tmp_path / "test.py")["test_conforms"]()
    check_estimator("median")
    check_method("odds")
    assert "winsorized (from causalmatch-winsorized 0.1.0)" in str(fit("winsorized").summary())


def test_results_record_who_supplied_each_part():
    from causalmatch_ranks import Ranks

    assert fit(Ranks(), "calibrated").origins == {
        "representation": Origin("ranks", "causalmatch-ranks", "0.1.0"),
        "method": Origin("nearest", "causalmatch-rhpt", cm.__version__),
        "estimator": Origin("calibrated", "causalmatch-calibrated", "0.1.0"),
    }
    facts = fit(cm.Propensity(on="ranks")).summary().facts
    assert "ranks from causalmatch-ranks 0.1.0" in facts["Representation"]


def test_an_estimator_without_a_variance_borrows_none():
    results = fit(estimator="median")
    assert results.bse.isna().all()
    assert results.conf_int().isna().all(axis=None)
    assert "no standard error" in str(results.summary())
    for cov_type in ("abadie-imbens", "influence", "bootstrap"):
        with pytest.raises(ValueError, match="median"):
            fit(estimator="median", cov_type=cov_type)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(cm.PluginError, match=r"Unknown representation 'rank'.*'pca'.*'ranks'"):
        fit("rank")
    with pytest.raises(cm.PluginError, match=r"Unknown estimator 'ranks'.*'calibrated'"):
        fit(estimator="ranks")


def test_a_name_claimed_twice_needs_its_distribution(add_plugin):
    add_plugin(hook('{"ranks": cm.JL}'))
    with pytest.raises(cm.PluginError, match="'causalmatch-other:ranks' or 'causalmatch-ranks:ranks'"):
        fit("ranks")
    assert isinstance(fit("causalmatch-other:ranks").design.representation, cm.JL)
    assert fit("Causalmatch_Ranks:ranks").design.origin.distribution == "causalmatch-ranks"


def test_a_built_in_name_cannot_be_taken(add_plugin):
    add_plugin(hook('{"pca": cm.JL}'))
    with pytest.warns(cm.PluginWarning, match="write 'causalmatch-other:pca'"):
        assert isinstance(fit("pca").design.representation, cm.PCA)
    assert isinstance(fit("causalmatch-other:pca").design.representation, cm.JL)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import a_missing_dependency", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit('no GPU')", "no GPU"),
        (hook("1 / 0"), "ZeroDivisionError"),
        (hook("[cm.JL]"), "must return a dict"),
        (hook('{"mine": cm.JL()}'), "to classes"),
        (hook("{}", name="causalmatch_representation"), "unknown hook"),
        ("def causalmatch_representations(): return {}", "@cm.hookimpl"),
    ],
)
def test_a_broken_plugin_warns_once_and_the_rest_work(add_plugin, source, error):
    add_plugin(source)
    with pytest.warns(cm.PluginWarning, match="causalmatch-other 0.1.0 failed to load") as caught:
        listed = cm.list_plugins()
    assert len(caught) == 1
    assert error in listed.set_index("distribution").loc["causalmatch-other", "error"]
    assert fit("ranks").design.origin.name == "ranks"
    with pytest.raises(cm.PluginError, match="failed to load"):
        fit("mine")
