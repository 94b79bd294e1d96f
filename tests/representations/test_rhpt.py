import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import hadamard
from scipy.spatial.distance import pdist

from causalmatch.exceptions import TooLargeError
from causalmatch.representations import rhpt
from causalmatch.representations.rhpt import RHPT

both_planes = pytest.mark.parametrize("kind", ["gaussian", "hadamard"])


def fitted(exog, seed=0, **settings):
    return RHPT(**settings).fit(exog, np.arange(exog.shape[0]) % 2 == 0, rng=np.random.default_rng(seed))


def codes(exog, **settings):
    return fitted(exog, **settings).transform(exog)


def mixed_table(rng, n_rows, n_columns):
    """Columns from mostly zero to full, in unlike units."""
    present = rng.random((n_rows, n_columns)) < rng.uniform(0, 1.2, n_columns)
    return rng.integers(-20, 60, present.shape) * present * 10.0 ** rng.integers(0, 4, n_columns)


def hadamard_matrix(drawn):
    """The planes as a dense matrix, from their definition."""
    size = len(drawn.start)
    fold = np.zeros((size, len(drawn.slots)))
    fold[drawn.slots, np.arange(len(drawn.slots))[:, None]] = drawn.weights
    mixed = (hadamard(size) * drawn.signs[0]) @ hadamard(size) @ fold
    return np.vstack([(hadamard(size) * signs) @ mixed for signs in drawn.signs[1:]])


@pytest.mark.parametrize(
    ("kind", "n_columns"), [("gaussian", 7), ("hadamard", 7), ("hadamard", 300), ("hadamard", 1100)]
)
def test_bits_equal_a_dense_product(monkeypatch, kind, n_columns):
    monkeypatch.setattr(rhpt, "MAX_TRANSFORM", 1024)
    rng = np.random.default_rng(1)
    rows, offset, cuts = (
        mixed_table(rng, 30, n_columns) / 1e4,
        rng.normal(size=n_columns),
        rng.normal(size=640),
    )
    if kind == "gaussian":
        drawn = rhpt.GaussianPlanes.draw(offset, cuts, rng)
        normals = drawn.normals.transpose(0, 2, 1).reshape(640, -1)
    else:
        drawn = rhpt.HadamardPlanes.draw(offset, cuts, rng)
        normals = hadamard_matrix(drawn)[:640]
    words = np.empty((30, 10), "<u8")
    drawn.encode(rhpt.Entries.of(rows, 1.0), words)
    heights = (rows + offset) @ normals.T - cuts
    clear = np.abs(heights) > 1e-3
    np.testing.assert_array_equal(np.unpackbits(words.view(np.uint8), axis=1)[clear], (heights > 0)[clear])
    assert np.var(normals) == pytest.approx(1, abs=0.1)


@both_planes
def test_halves_measure_angle_and_distance(kind):
    exog = np.random.default_rng(2).normal(1, 2, size=(40, 5))
    bits = codes(exog, n_bits=200_000, scale=None, shift=40, planes=kind)
    angles = np.arccos(1 - pdist(exog, "cosine"))
    np.testing.assert_allclose(pdist(bits[:, :100_000], "hamming"), angles / np.pi, atol=0.007)
    crossings = np.sqrt(2 / np.pi) * pdist(exog) / 80
    np.testing.assert_allclose(pdist(bits[:, 100_000:], "hamming"), crossings, atol=0.005)


@pytest.mark.parametrize("n_columns", [40, 256, 1000])
def test_hadamard_planes_measure_angles_no_worse_than_independent_ones(n_columns):
    rng = np.random.default_rng(3)
    exog = np.vstack(
        [np.eye(n_columns)[:30], rng.random((60, n_columns)) < 0.2, rng.normal(size=(30, n_columns))]
    )
    share = np.arccos(1 - pdist(exog, "cosine")) / np.pi
    errors = pdist(codes(exog, scale=None, shift=0, planes="hadamard"), "hamming") - share
    assert np.mean(errors**2) < np.mean(share * (1 - share)) / 10_240


@both_planes
@given(seed=st.integers(0, 2**32), n_columns=st.integers(1, 70), n_bits=st.integers(1, 700))
def test_bits_depend_on_neither_storage_nor_position(kind, seed, n_columns, n_bits):
    rng = np.random.default_rng(seed)
    exog, order = mixed_table(rng, 25, n_columns), rng.permutation(25)
    model = fitted(exog, n_bits=n_bits, planes=kind)
    bits = model.transform(exog)
    assert (bits.shape, bits.dtype) == ((25, n_bits), bool)
    np.testing.assert_array_equal(model.transform_packed(exog), np.packbits(bits, axis=1))
    np.testing.assert_array_equal(codes(sparse.csr_array(exog), n_bits=n_bits, planes=kind), bits)
    np.testing.assert_array_equal(
        codes(np.asfortranarray(exog[order]), n_bits=n_bits, planes=kind), bits[order]
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(exog[7:8]), bits[7:8])


@both_planes
def test_units_and_large_constants_change_no_bit(kind):
    exog = mixed_table(np.random.default_rng(4), 50, 6)
    np.testing.assert_array_equal(codes(exog / 1000, planes=kind), codes(exog, planes=kind))
    np.testing.assert_array_equal(codes(exog + 1e9, planes=kind), codes(exog, planes=kind))


@both_planes
@pytest.mark.parametrize("levels", [(-1, 0, 1), (0, 0, 0, 1, 4)], ids=["at the median", "off the median"])
def test_rounding_does_not_decide_the_bits_of_a_row_at_the_centre(kind, levels):
    exog = np.column_stack([levels, levels]).astype(float)
    centre = exog.mean(axis=0, keepdims=True)
    for factor, constant in ((1, 0), (0.1, 0.7), (1 / 3, 1e6)):
        model = fitted(exog * factor + constant, planes=kind)
        assert not model.transform(centre * factor + constant)[0, :5120].any()


@both_planes
@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_raw_columns_beyond_float32(kind, size):
    exog = mixed_table(np.random.default_rng(5), 20, 4)
    bits = codes(exog * size, scale=None, planes=kind)
    assert np.mean(bits != codes(exog, scale=None, planes=kind)) < 1e-4


def test_one_binary_column_gives_two_codes_and_a_constant_one_gives_one():
    binary = np.array([[0.0], [1], [1], [0], [1]])
    _, groups = np.unique(codes(binary), axis=0, return_inverse=True)
    np.testing.assert_array_equal(groups == groups[1], binary[:, 0] == 1)
    assert len(np.unique(codes(np.full((5, 2), 3.0)), axis=0)) == 1


def test_very_wide_sparse_rows_keep_their_angles():
    rng = np.random.default_rng(6)
    topics = sparse.random_array((8, 100_000), density=3e-4, rng=rng, format="csr")
    exog = sparse.csr_array(rng.random((30, 8)) ** 4) @ topics
    model = fitted(exog, scale=None, shift=0)
    angles = np.arccos(1 - pdist(exog[:, np.unique(exog.indices)].toarray(), "cosine"))
    np.testing.assert_allclose(pdist(model.transform(exog), "hamming"), angles / np.pi, atol=0.02)
    assert len(pickle.dumps(model)) < 2**24


def test_planes_that_cannot_fit_are_refused():
    with pytest.raises(TooLargeError, match="n_bits"):
        fitted(np.eye(3), n_bits=10**13)
    with pytest.raises(TooLargeError, match=r"100,000 columns.*n_bits"):
        fitted(sparse.eye_array(3, 100_000, format="csr"), n_bits=10**7, planes="gaussian")


def test_other_columns_are_refused():
    with pytest.raises(ValueError, match=r"the 3 columns .* got shape \(2, 1\)"):
        fitted(np.eye(3)).transform(np.ones((2, 1)))


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_bits", 0), ("n_bits", 64.0), ("scale", "range"), ("planes", "sparse")]
    + [("shift", value) for value in (-1, np.inf, np.nan, None, True, "wide")],
)
def test_bad_settings_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got"):
        RHPT(**{name: value})
