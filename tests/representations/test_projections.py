import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import decomposition

from causalmatch.data import blocks
from causalmatch.representations import lpp, pca
from causalmatch.representations.linear import JL
from causalmatch.representations.lpp import LPP
from causalmatch.representations.pca import PCA

pytestmark = pytest.mark.filterwarnings("error")


def fitted(representation, exog, seed=0):
    return representation.fit(exog, np.arange(exog.shape[0]) % 2 == 0, rng=np.random.default_rng(seed))


def codes(representation, exog, seed=0):
    return fitted(representation, exog, seed).transform(exog)


def counts(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(0.5, size=(n_rows, 4)) @ rng.gamma(0.3, size=(4, n_columns))).astype(float)


def assert_equal_up_to_sign(found, expected, atol=1e-7):
    np.testing.assert_allclose(found * np.sign(np.sum(found * expected, axis=0)), expected, atol=atol)


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(pca, "DIRECT_COLUMNS", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**17)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(200, 12), (30, 200), (80, 1500)])
def test_pca_equals_scikit_learn_on_new_rows(shape, container):
    exog, new = np.split(counts(*shape), [shape[0] - 10])
    expected = decomposition.PCA(5, svd_solver="full").fit(exog).transform(new)
    found = fitted(PCA(scale=None), container(exog)).transform(container(new))
    assert_equal_up_to_sign(found, expected)


def test_pca_converges_on_a_flat_spectrum(iterative):
    exog = np.random.default_rng(0).normal(size=(300, 250))
    expected = decomposition.PCA(5, svd_solver="full").fit_transform(exog / exog.std(axis=0, ddof=1))
    assert_equal_up_to_sign(codes(PCA(scale="sd"), exog), expected)


@pytest.mark.parametrize("kind", [PCA, LPP])
@pytest.mark.parametrize("copies", [1, 600])
def test_covariates_of_low_rank_give_fewer_components(kind, copies):
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    model = fitted(kind(), np.tile(np.column_stack([x, y, x + y, np.ones(50)]), copies))
    assert model.describe() == "2 components, of 5 asked for"


@pytest.mark.parametrize("kind", [PCA, LPP, JL])
def test_constant_covariates_give_equal_codes(kind):
    assert np.ptp(codes(kind(), np.full((10, 3), 0.1)), axis=0).max() == 0


@pytest.mark.parametrize("kind", [PCA, LPP])
@pytest.mark.parametrize("n_levels", [8, 150])
def test_repeated_eigenvalues_are_settled_whatever_the_row_order(kind, n_levels, iterative):
    rng = np.random.default_rng(0)
    exog = np.column_stack([np.tile(np.eye(n_levels), (2, 1)), np.repeat([0.0, 1.0], n_levels)])
    order = rng.permutation(len(exog))
    np.testing.assert_allclose(codes(kind(), 0.3 * exog[order]), codes(kind(), exog)[order], atol=1e-8)


@given(
    seed=st.integers(0, 10**6), kind=st.sampled_from([PCA, LPP, JL]), n_columns=st.sampled_from([2, 7, 60])
)
def test_order_units_and_storage_change_no_code(seed, kind, n_columns):
    rng = np.random.default_rng(seed)
    exog, order = counts(40, n_columns, seed), rng.permutation(40)
    changed = sparse.csr_array(
        exog[order] * rng.lognormal(0, 3, n_columns) + 1000 * (rng.random(n_columns) < 0.3)
    )
    np.testing.assert_allclose(codes(kind(), changed), codes(kind(), exog)[order], atol=1e-5)


def test_lpp_solves_the_dense_eigenproblem():
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(150, 6)) @ rng.normal(size=(6, 6))
    squares = squareform(pdist(exog, "sqeuclidean")) + np.diag(np.full(150, np.inf))
    near = squares <= np.sort(squares, axis=1)[:, [6]]
    weights = np.exp(-squares / squares[near].mean()) * (near | near.T)
    degrees = np.diag(weights.sum(axis=1))
    x = exog - np.average(exog, axis=0, weights=weights.sum(axis=1))
    _, vectors = linalg.eigh(x.T @ (degrees - weights) @ x, x.T @ degrees @ x / weights.sum())
    expected = (exog - exog.mean(axis=0)) @ vectors[:, :3]
    assert_equal_up_to_sign(codes(LPP(n_components=3, n_neighbors=7, scale=None), exog), expected)


def test_lpp_on_a_sample_finds_the_clusters_that_variance_hides(monkeypatch):
    monkeypatch.setattr(lpp, "GRAPH_ROWS", 300)
    rng = np.random.default_rng(0)
    cluster, order = rng.integers(2, size=1000), rng.permutation(1000)
    exog = np.column_stack([rng.normal(size=(1000, 2)) * 2, 3 * cluster + rng.normal(size=1000) / 10])
    found = codes(LPP(n_components=1, scale=None), exog)
    assert abs(np.corrcoef(found[:, 0], cluster)[0, 1]) > 0.99
    np.testing.assert_allclose(codes(LPP(n_components=1, scale=None), exog[order]), found[order], atol=1e-9)


@pytest.mark.parametrize("epsilon", [0.2, 0.5])
def test_jl_keeps_every_squared_distance_within_its_bound(epsilon):
    exog = counts(60, 400)
    # Dasgupta and Gupta's bound, with 6 log n for their 4: all pairs then hold with chance 1 - 1/n.
    size = int(np.ceil(6 * np.log(60) / (epsilon**2 / 2 - epsilon**3 / 3)))
    ratios = pdist(codes(JL(n_components=size, scale=None), sparse.csr_array(exog))) ** 2 / pdist(exog) ** 2
    assert epsilon / 10 < np.abs(ratios - 1).max() < epsilon


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PCA, {"n_components": 0}),
        (JL, {"n_components": 2.5}),
        (LPP, {"n_neighbors": 0}),
        (LPP, {"scale": "z"}),
    ],
)
def test_bad_settings_are_refused(kind, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        kind(**settings)
