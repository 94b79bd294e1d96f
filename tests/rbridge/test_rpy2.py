"""The R package inside rpy2."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import causalmatch as cm
from causalmatch.rbridge import RRepresentation, expose, from_r, to_r

pytestmark = [pytest.mark.needs_r, pytest.mark.usefixtures("require_rpy2")]

FORMULA = "y ~ age + score + region"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 60, 200), "score": rng.normal(size=200)})
    frame["region"] = rng.choice(["west", "east", "north"], 200)
    frame["treat"] = (rng.logistic(size=200) < 0.5 * frame["score"] - 0.5).astype(int)
    frame["y"] = 2 * frame["treat"] + frame["score"] + rng.normal(size=200)
    return frame


@pytest.fixture
def r(data):
    """A function that evaluates R code, given Python values by name."""
    from rpy2 import robjects

    expose()

    def evaluate(code, **values):
        for name, value in {"data": data, **values}.items():
            robjects.globalenv[name] = to_r(value)
        return robjects.r(code)

    return evaluate


def fit(data, **options):
    return cm.Matching.from_formula(FORMULA, data, treatment="treat", **options).fit(estimator="difference")


def test_r_code_gives_pythons_numbers(r, data):
    made = r(
        'estimate_effect(causal_match(treat ~ age + score + region, data), "y", estimator = "difference")'
    )
    expected = fit(data)
    assert made.rx2("coefficients")[0] == pytest.approx(expected.params.iloc[0])
    pd.testing.assert_frame_equal(from_r(made).summary_frame(), expected.summary_frame())
    assert from_r(r("identity")(made)) is from_r(made)


def test_every_kind_of_na_is_missing(r):
    frame = from_r(
        r("""data.frame(i = c(1L, NA), l = c(FALSE, NA), f = factor(c("a", NA)), s = c("NA", NA),
                        x = c(0.5, NA), d = as.Date(c("2020-01-02", NA)))""")
    )
    assert frame.iloc[0].tolist() == [1, False, "a", "NA", 0.5, pd.Timestamp("2020-01-02")]
    assert frame.iloc[1].isna().all()


def test_a_column_is_read_by_its_class(r, require_r_packages):
    require_r_packages(["bit64", "haven"])
    frame = from_r(
        r("""data.frame(id = bit64::as.integer64(c("9007199254740993", "-1", NA)),
                        sex = haven::labelled_spss(c(2, 1, 9), c(m = 1, f = 2), na_values = 9))""")
    )
    assert frame.iloc[:2].to_dict("list") == {"id": [2**53 + 1, -1], "sex": ["f", "m"]}
    assert frame.iloc[2].isna().all()


def test_frames_survive_the_round_trip(r):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "text": ["é", None, "b"],
            "grade": pd.Categorical(["low", "high", None], ["low", "high"], ordered=True),
            "large": [2.0**40, np.nan, -1.5],
        },
        index=[4, 0, 2],
    )
    assert list(r("sapply(x, typeof)", x=frame)) == ["integer", "logical", "character", "integer", "double"]
    assert list(r("rownames(x)")) == ["5", "1", "3"]
    pd.testing.assert_frame_equal(from_r(to_r(frame)), frame)
    assert from_r(to_r(frame.iloc[:0])).shape == (0, 5)


def test_long_identifiers_keep_their_digits(r, require_r_packages):
    require_r_packages(["bit64"])
    frame = pd.DataFrame(
        {"id": pd.array([2**53 + 1, -1, None], "Int64"), "hash": np.uint64([2**64 - 1, 0, 0])}
    )
    back = from_r(to_r(frame))
    pd.testing.assert_series_equal(back["id"], frame["id"])
    assert back["hash"].tolist() == [str(2**64 - 1), "0", "0"]


def test_sparse_matrices_stay_sparse(r):
    matrix = from_r(r("Matrix::sparseMatrix(c(1, 3), c(2, 2), x = c(5, 7), dims = c(3, 4))"))
    assert sparse.issparse(matrix)
    assert matrix.toarray().tolist() == [[0, 5, 0, 0], [0, 0, 0, 0], [0, 7, 0, 0]]
    assert list(r("c(is(x, 'dgCMatrix'), x[3, 2] == 7)", x=matrix)) == [True, True]


def test_results_become_the_r_packages_own(r, data):
    shuffled = data.sample(frac=1, random_state=0).assign(
        age=lambda frame: frame["age"].mask(frame.index == 3)
    )
    results = fit(shuffled, estimand="att", replace=False, missing="drop")
    assert list(r("class(fit)", fit=results)) == ["causalmatch_effect", "causalmatch_fit"]
    np.testing.assert_allclose(r("c(confint(fit))"), results.conf_int().iloc[0])
    np.testing.assert_allclose(r("weights(fit)"), results.design.weights)
    np.testing.assert_allclose(r("matched_data(fit)$y"), results.design.matched_data()["y"])
    np.testing.assert_allclose(r("predict(fit, data[1:3, ])"), results.predict_effect(data[:3]))
    positions = np.array(r("matched_pairs(fit)$match")) - 1
    assert shuffled.index[positions].tolist() == results.design.pairs()["match"].tolist()
    again = r('coef(estimate_effect(fit$design, "y", estimator = "difference"))')
    np.testing.assert_allclose(again, results.params)


def test_anchor_results_become_the_r_packages_own(r, data):
    results = cm.AnchorRegression.from_formula("y ~ age + score", data, anchors="region", gamma=2).fit()
    np.testing.assert_allclose(r("tidy(fit)$std.error", fit=results), results.bse)
    np.testing.assert_allclose(r("predict(fit, data[2, ])"), results.predict(data[1:2]))


def test_an_active_converter_changes_nothing(r, data):
    from rpy2.robjects import default_converter, pandas2ri

    with (default_converter + pandas2ri.converter).context():
        pd.testing.assert_frame_equal(from_r(to_r(data)), data)


def test_prcomp_matches_as_pca_does(data):
    prcomp = RRepresentation("function(x, treat) prcomp(x, scale. = TRUE, rank. = 2)")
    expected = fit(data, representation=cm.PCA(n_components=2, scale="sd"))
    np.testing.assert_allclose(fit(data, representation=prcomp).design.weights, expected.design.weights)


def test_a_glm_score_matches_as_the_propensity_does(r, data):
    score = RRepresentation(
        r("function(x, treat) glm(treat ~ age + score, binomial, data.frame(x))"),
        "function(model, x) predict(model, data.frame(x))",
    )
    weights = [
        cm.Design(data[["age", "score"]], data["treat"], representation=each).weights
        for each in (score, "propensity")
    ]
    np.testing.assert_allclose(*weights)


@pytest.mark.parametrize("wrap", [lambda codes: codes, lambda codes: cm.Propensity(on=codes)])
def test_r_runs_on_the_main_thread_only(wrap, monkeypatch):
    monkeypatch.setattr("causalmatch.data.blocks.BLOCK_BYTES", 2**12)
    threads = []

    class Watched(RRepresentation):
        def transform(self, exog):
            threads.append(threading.current_thread())
            return super().transform(exog)

    rng = np.random.default_rng(0)
    first_column = Watched("function(x, treat) NULL", "function(model, x) x[, 1]")
    cm.Design(rng.normal(size=(2000, 4)), rng.random(2000) < 0.5, representation=wrap(first_column), n_jobs=2)
    assert len(threads) > 2
    assert set(threads) == {threading.main_thread()}


def test_an_error_in_r_is_a_plugin_error(data):
    with pytest.raises(cm.PluginError, match="no model"):
        fit(data, representation=RRepresentation("function(x, treat) stop('no model')"))


def test_a_process_keeps_its_state_and_exits():
    code = """
import signal, sys
from causalmatch.rbridge import expose
from rpy2 import robjects
before = signal.getsignal(signal.SIGINT), sys.path[0], sys.stdout
expose()
assert before == (signal.getsignal(signal.SIGINT), sys.path[0], sys.stdout)
print(robjects.r("list_plugins()$name")[0])
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RETICULATE")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=plain, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout) == (0, "rhpt\n"), done.stderr


def test_a_development_version_loads_beside_an_installed_r_package(tmp_path):
    package = Path(__file__).parents[2] / "r"
    subprocess.run(["R", "CMD", "INSTALL", "--no-byte-compile", "-l", tmp_path, package], check=True)
    code = """
import causalmatch, causalmatch.version
causalmatch.__version__ = causalmatch.version.__version__ = causalmatch.__version__ + ".dev0"
from causalmatch.rbridge import from_r, to_r
print(from_r(to_r([4, 2])))
"""
    environment = os.environ | {"R_LIBS": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "[4 2]" in done.stdout, done.stderr
