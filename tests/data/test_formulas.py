"""A formula means what it means in formulaic, on the user's own columns and in the user's own scope."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import causalmatch as cm
from causalmatch.data import sources
from causalmatch.data.formulas import FormulaSource
from tests.studies import numbers

N = 120


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 300, N), "D")
    return pd.DataFrame(
        {
            "x": rng.normal(size=N),
            "k": rng.integers(1, 100, N),
            "a": rng.random(N) < 0.5,
            "b": rng.random(N) < 0.5,
            "o": pd.Categorical(rng.choice(["low", "mid", "high"], N), ["low", "mid", "high"], ordered=True),
            "zip": rng.choice(["01234", "01567", "98765"], N),
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(1, 90, N), "D"),
            "pre": rng.normal(size=N),
            "post": rng.normal(size=N),
            "t": np.arange(N) % 2,
        },
        index=rng.permutation(N) + 1000,
    )


def covariates(right, data, drop_first=False, **scope):
    return FormulaSource(f"post ~ {right}", data, scope).read(np.ones(len(data), bool), drop_first=drop_first)


def fit(formula, data):
    model = cm.Matching.from_formula(formula, data, treatment="t", representation="euclidean")
    return model.fit(estimator="difference")


@pytest.mark.parametrize(
    "term",
    [
        "o.cat.codes",
        "I(a & b)",
        "I(~a)",
        "I(k & 1)",
        "I(a | (x > 0))",
        "I(x * a + k * ~a)",
        "I(k * (k & 1))",
        "np.bitwise_and(k, 1)",
        "np.invert(a)",
        "I(np.arange(99)[k - 1] * k)",
        'I(o >= "mid")',
        "C(start.dt.month)",
        "I((end - start).dt.days)",
        'I(start > "2021-06-01")',
        "zip.str[:2]",
        "C(k.astype(str).str.len())",
        "k.map(lambda v: v % 3)",
        "k.map(lambda k: k * 3)",
        "x.where(a, 0)",
        "C(o, contr.poly):x",
        "bs(x, df=4) + center(k)",
    ],
)
def test_terms_equal_those_of_formulaic_for_fitted_and_new_rows(data, term):
    term = f"I({term})" if term.endswith("]") or term == "o.cat.codes" else term
    expected = formulaic.model_matrix(term, data).iloc[:, 1:]
    found = pickle.loads(pickle.dumps(covariates(term, data, drop_first=True)))
    assert found.names == list(expected)
    np.testing.assert_allclose(found.matrix, expected.to_numpy(float))
    retyped = data[:5].astype({"o": str, "a": int, "k": float})
    np.testing.assert_allclose(found.encode(retyped), found.matrix[:5])


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_flags_in_any_storage_take_logic_and_arithmetic(data, dtype):
    found = covariates("I(~a) + I(a + b) + I(a - b)", data.astype({"a": dtype, "b": dtype})).matrix
    a, b = data["a"].astype(int), data["b"].astype(int)
    np.testing.assert_array_equal(found, np.column_stack([1 - a, a + b, a - b]))


def test_whole_numbers_neither_overflow_nor_lose_digits(data):
    found = covariates("I(k**12) + I(id % 2)", data.assign(id=data["k"] + 2**60)).matrix
    np.testing.assert_allclose(found, [[k**12 / 1, k % 2] for k in data["k"].tolist()])


def test_arithmetic_on_what_a_method_gives_is_in_floats_too(data):
    found = covariates("I(start.dt.year**3) + I(o.cat.codes * 100) + I((x > 0) + (k > 50))", data).matrix
    year, codes = data["start"].dt.year.astype(float), data["o"].cat.codes.astype(float)
    count = (data["x"] > 0).astype(int) + (data["k"] > 50)
    np.testing.assert_array_equal(found, np.column_stack([year**3, codes * 100, count]))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_float32_is_compared_as_it_was_typed(data, dtype):
    typed = np.where(data["a"], 20.1, 20.2)
    stored = data.assign(x=typed).astype({"x": dtype})
    found = covariates("I(x > 20.1) + I(x == 20.1) + I(x**30)", stored)
    expected = np.column_stack([~data["a"], data["a"], typed.astype(np.float32).astype(float) ** 30])
    np.testing.assert_allclose(found.matrix, expected, rtol=1e-12)
    np.testing.assert_array_equal(found.encode(stored), found.matrix)


@pytest.mark.parametrize("name", ["log", "round", "standardize", "scale"])
def test_the_callers_function_comes_before_a_built_in_one(data, name):
    found = covariates(f"{name}(x)", data, **{name: lambda x: x**3})
    np.testing.assert_allclose(found.matrix[:, 0], data["x"] ** 3)


def test_a_constant_or_a_column_hides_no_function(data):
    found = covariates("C(a) + abs(x) + abs", data.assign(abs=data["k"]), C=10)
    np.testing.assert_array_equal(found.matrix, np.column_stack([data["a"], data["x"].abs(), data["k"]]))


@pytest.mark.parametrize(
    "term",
    [
        "np.maximum(x, x.quantile(0.1))",
        "np.minimum(x, x.quantile(0.99))",
        "np.maximum(k * a, (k * a).quantile(0.1))",
        "x.rank()",
        "I((start - start.min()).dt.days)",
        "I(x.groupby(o).transform('mean'))",
        "pd.qcut(x, 3, labels=False)",
    ],
)
def test_a_term_that_reads_other_rows_refuses_new_ones(data, term):
    with pytest.raises(cm.DataError, match="whole column"):
        covariates(f"k + {term}", data, pd=pd).encode(data)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(end - start)", "dates"),
        ("I(zip + zip)", "'zip' looks like numbers"),
        ("pd.cut(x, [0, 1, 9])", "undefined values"),
        ("x.nothing()", "Can't evaluate x.nothing"),
    ],
)
def test_a_term_without_a_number_or_a_level_for_each_row_is_named(data, term, message):
    with pytest.raises(cm.DataError, match=message):
        covariates(term, data, pd=pd)


@pytest.mark.parametrize(
    "left",
    [
        "I(post - pre)",
        "I((post - pre) / pre)",
        "np.subtract(post, pre)",
        "I(post > pre)",
        "post.sub(other=pre)",
    ],
)
def test_a_baseline_may_be_a_covariate_and_is_never_left_out_unasked(data, left):
    data = data[["x", "pre", "post", "t"]]
    change = formulaic.model_matrix(f"{left} - 1", data).iloc[:, 0].astype(float)
    for right, columns in (("x + pre", ["x", "pre"]), (". + pre", ["x", "pre"]), (". - pre", ["x"])):
        by_frame = cm.Matching(change, data[columns], data["t"], representation="euclidean")
        expected = numbers(by_frame.fit(estimator="difference"))
        np.testing.assert_array_equal(numbers(fit(f"{left} ~ {right}", data)), expected)
    with pytest.raises(cm.DataError, match=r"'pre' is part of the outcome.*\. \+ pre"):
        fit(f"{left} ~ .", data)
    with pytest.raises(cm.DataError, match="'post' is the outcome"):
        fit(f"{left} ~ x + post", data)


def test_a_loss_is_not_told_to_drop_its_baseline(data):
    with pytest.raises(cm.DataError, match="before - after, make the outcome a column"):
        fit("I(pre - post) ~ .", data[["x", "pre", "post", "t"]])


def test_a_change_score_of_quoted_names_works_with_a_dot(data):
    renamed = data[["x", "pre", "post", "t"]].rename(columns={"pre": "y.0", "post": "y 1"})
    expected = numbers(fit("I(post - pre) ~ x + pre", data))
    for left in ("I(`y 1` - `y.0`)", "I(Q('y 1') - Q('y.0'))"):
        np.testing.assert_array_equal(numbers(fit(f"{left} ~ . + `y.0`", renamed)), expected)


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize(
    "right",
    ["C(k) + x + C(a)", "C(k):x + bs(x, df=4) + C(o, contr.poly)", "C(k) * o + C(zip, contr.sum) + I(~a)"],
)
def test_sparse_storage_changes_no_column(data, monkeypatch, right, drop_first):
    dense = covariates(right, data, drop_first)
    monkeypatch.setattr(sources, "DENSE_BYTES", 0)
    monkeypatch.setattr(sources, "SPARSE_SHARE", 1)
    found = covariates(right, data, drop_first)
    assert sparse.issparse(found.matrix)
    assert found.names == dense.names
    np.testing.assert_allclose(found.matrix.toarray(), dense.matrix, atol=1e-14)
    np.testing.assert_allclose(found.encode(data[:3]).toarray(), dense.matrix[:3], atol=1e-14)
