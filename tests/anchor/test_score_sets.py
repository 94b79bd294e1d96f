import pickle

import numpy as np
import pandas as pd
import pytest
from ivmodels.confidence_set import ConfidenceSet
from ivmodels.tests import anderson_rubin_test, inverse_anderson_rubin_test
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import causalmatch as cm
from benchmarks.anchor_coverage import Sites, coverage
from causalmatch.anchor import score_sets
from causalmatch.anchor.problem import Problem
from causalmatch.exceptions import CausalMatchWarning, TooLargeError
from causalmatch.rbridge.records import as_record

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")
LINE = [(-np.inf, np.inf)]


def instruments(strengths, n=5000, seed=0):
    """An instrument for each covariate, whose first-stage F in this sample is about its strength."""
    rng, p = np.random.default_rng(seed), len(strengths)
    z, hidden = rng.normal(size=(n, p)), rng.normal(size=n)
    noise = 0.6 * hidden[:, None] + 0.8 * rng.normal(size=(n, p))
    noise -= z @ np.linalg.lstsq(z, noise)[0]
    x = z * np.sqrt(np.array(strengths) / n) + noise
    direct = z.sum(axis=1) * 2.5 / np.sqrt(n * p)
    residual = hidden - z @ np.linalg.lstsq(z, hidden)[0]
    return x.sum(axis=1) + residual - direct, x, z


def fit(y, x, z, gamma=np.inf, **options):
    return cm.AnchorRegression(y, x, z, gamma=gamma).fit(**options)


def holds(pieces, value):
    return any(low <= value <= high for low, high in pieces)


@pytest.mark.parametrize("strengths", [[0.5], [12], [60], [30, 15], [400, 20], [50, 1], [40, 25, 30]])
def test_sets_and_pvalues_agree_with_ivmodels(strengths):
    y, x, z = instruments(strengths, n=20_000)
    result = fit(y, x, z)
    for column, name in enumerate(result.params.index[1:]):
        parts = {"Z": z, "X": x[:, [column]], "y": y, "W": np.delete(x, column, axis=1)}
        expected = ConfidenceSet.from_quadric(inverse_anderson_rubin_test(**parts)).boundaries
        assert_allclose(result.conf_set()[name], sorted(expected), rtol=0.05, atol=0.03)
        pvalue = anderson_rubin_test(**parts, beta=np.zeros(1))[1]
        assert_allclose(stats.norm.isf(result.pvalues[name] / 2), stats.norm.isf(pvalue / 2), rtol=0.03)


def test_controls_among_the_anchors_agree_with_ivmodels():
    y, x, z = instruments([15], n=20_000)
    control = np.random.default_rng(1).normal(size=(len(y), 1))
    y, x = y + control[:, 0], x + control
    sets = fit(y, np.hstack([x, control]), np.hstack([z, control])).conf_set()
    for name, parts in {"x1": {"X": x, "C": control}, "x2": {"X": x[:, :0], "W": x, "D": control}}.items():
        expected = ConfidenceSet.from_quadric(inverse_anderson_rubin_test(Z=z, y=y, **parts)).boundaries
        assert_allclose(sets[name], expected, atol=0.03)


@pytest.mark.parametrize("size", [1, 10], ids=["rows", "clusters"])
@pytest.mark.parametrize("strength", [0.5, 8, 80])
def test_sets_invert_the_robust_regression_of_residuals_on_the_anchor(strength, size):
    rng, groups = np.random.default_rng(2), np.arange(10_000) // size
    z, hidden, noise = rng.normal(size=(3, groups.max() + 1))[:, groups]
    z = z - z.mean()
    x = z * np.sqrt(strength * size / len(z)) + (0.5 + np.abs(z)) * (hidden + noise) / 2
    y = x + (0.5 + np.abs(z)) * hidden + rng.normal(size=len(z))
    result = fit(y, x[:, None], z, cov_kwds={"groups": groups} if size > 1 else None)
    critical = stats.t.isf(0.025, result.df_resid["x1"])

    def statistic(value):
        residuals = y - value * x - np.mean(y - value * x)
        scores = np.bincount(groups, z * (residuals - z * (z @ residuals) / (z @ z)))
        return abs(z @ residuals) / np.linalg.norm(scores)

    pieces = result.conf_set()["x1"]
    for value in np.tan(np.linspace(-1.57, 1.57, 200)):
        if abs(statistic(value) / critical - 1) > 0.01:
            assert holds(pieces, value) == (statistic(value) < critical)


@pytest.mark.parametrize("seed", range(8))
def test_the_closed_form_is_the_least_statistic_over_the_other_coefficients(seed):
    root = np.random.default_rng(seed).normal(size=(4, 4)) * np.array([[1], [0.3], [0.12], [0.12]])
    found = score_sets.ScoreSet(1.0, 0.5, root @ root.T, 40.0)

    def ratio(others, value):
        point = np.array([1, (value - 1) / 0.5, *others])
        return point[1:] @ point[1:] / (point @ found.variance @ point)

    for value in -30, -2, 0, 0.9, 2.5, 6:
        least = min(optimize.minimize(ratio, [start, start], args=(value,)).fun for start in (-3, 3))
        assert found.pvalue(value) == pytest.approx(2 * stats.t.sf(np.sqrt(least), 40), abs=1e-4)
        for alpha in 0.01, 0.05, 0.5:
            assert holds(found.pieces(alpha), value) == (found.pvalue(value) >= alpha)


def test_two_rays_are_reported_in_words():
    with pytest.warns(CausalMatchWarning, match="unbounded|No valid standard error") as caught:
        result = fit(*instruments([0.5]))
    assert "95% confidence set is unbounded" in str(caught[0].message)
    assert caught[0].filename == __file__
    (_, low), (high, _) = result.conf_set()["x1"]
    assert result.conf_int().loc["x1"].tolist() == [-np.inf, np.inf]
    notes = " ".join(result.summary().notes)
    assert "anchors are weak" in notes
    assert f"x1 is at most {low:.4f} or at least {high:.4f}" in notes
    assert result.conf_set(1e-6)["x1"] == LINE
    assert np.isfinite(result.conf_int(0.9)).all(axis=None)
    assert pickle.loads(pickle.dumps(result)).conf_set() == result.conf_set()
    assert np.isinf(as_record(result)["intervals"]["0.95"]).all()
    with pytest.raises(ValueError, match="alpha must be between"):
        result.conf_set(95)


@pytest.mark.parametrize(("strength", "gamma"), [(300, np.inf), (1, 0), (1, 1), (1, 5)])
def test_strong_anchors_or_a_small_gamma_keep_the_t_interval(strength, gamma):
    result = fit(*instruments([strength]), gamma)
    reach = stats.t.isf(0.025, result.df_resid) * result.bse
    assert_allclose(result.conf_int(), np.column_stack([result.params - reach, result.params + reach]))
    assert result.conf_set()["x1"] == [tuple(result.conf_int().loc["x1"])]
    assert "weak" not in result.summary().as_text()


@pytest.mark.parametrize("sites", [Sites(10, 100, shift=0.3, direct=0), Sites(2, 400, shift=0.2, direct=0)])
@pytest.mark.parametrize("clustered", [False, True])
def test_sets_ignore_blocks_order_storage_and_units(monkeypatch, sites, clustered):
    y, x, site = sites.draw(np.random.default_rng(3))
    groups, order = np.arange(len(y)) // 7, np.random.default_rng(4).permutation(len(y))

    def limits(rows, x, gamma=np.inf):
        settings = {"groups": groups[rows]} if clustered else None
        return fit(y[rows], x[rows], site[rows], gamma, cov_kwds=settings).conf_int(0.2).to_numpy()

    expected = limits(slice(None), x)
    assert np.isfinite(expected).all()
    assert_allclose(limits(slice(None), x, 1e12), expected, rtol=1e-4)
    monkeypatch.setattr(score_sets, "BLOCK_BYTES", 3000)
    assert_allclose(limits(order, sparse.csr_array(x * [1e6, 1])) * [[1], [1e6], [1]], expected, rtol=1e-6)


def test_collinear_covariates_get_no_set():
    y, x, z = instruments([20, 20])
    limits = fit(y, x[:, [0, 1, 1]], z).conf_int()
    assert limits.loc[["x2", "x3"]].isna().all(axis=None)
    assert_allclose(limits.loc["x1"], fit(y, x, z).conf_int().loc["x1"])


def test_the_bootstrap_gets_the_same_sets():
    data = instruments([6], n=500)
    assert fit(*data, cov_kwds={"reps": 5}).conf_set() == fit(*data).conf_set()


@pytest.mark.parametrize(
    ("sites", "gamma"),
    [
        (Sites(2, 400, shift=0.1, direct=0), np.inf),
        (Sites(2, 400, shift=0.1, direct=0), 1000),
        (Sites(10, 100, shift=0.2, direct=0), np.inf),
        (Sites(10, 100, shift=0.3, direct=0.3), np.inf),
    ],
    ids=["one anchor", "large gamma", "many anchors", "anchors that move the outcome"],
)
def test_sets_cover_with_weak_anchors(sites, gamma):
    found = coverage(sites, gamma, draws=100)
    assert found["covered"] >= 0.92
    assert found["withheld"] == 0
    assert found["unbounded"] < 0.8


@pytest.mark.parametrize("method", ["fit", "fit_path", "cross_validate", "environment_losses"])
def test_running_out_of_memory_is_explained(monkeypatch, method):
    def exhausted(_):
        raise MemoryError

    model = cm.AnchorRegression(*Sites(6, 20).draw(np.random.default_rng(0)), gamma=2)
    monkeypatch.setattr(Problem, "decomposition", property(exhausted))
    with pytest.raises(TooLargeError, match="Memory ran out"):
        getattr(model, method)()


def test_a_formula_sees_the_callers_functions():
    def doubled(values):
        return 2 * values

    y, x, z = instruments([20], n=200)
    data = pd.DataFrame({"y": y, "x": x[:, 0], "z": z[:, 0]})
    assert len(cm.AnchorRegression.from_formula("y ~ doubled(x)", data, "z", gamma=2).fit().params) == 2
