import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from causalmatch.data.blocks import take_rows


@given(st.slices(6), st.sampled_from([sparse.csr_array, sparse.csr_matrix, sparse.csc_array]))
def test_a_slice_of_sparse_rows_is_that_of_the_dense_ones(rows, store):
    values = np.random.default_rng(0).poisson(0.5, (6, 3)).astype(np.float32)
    matrix = store(values)
    block = take_rows(matrix, rows)
    np.testing.assert_array_equal(block.toarray(), values[rows].astype(float), strict=True)
    assert not np.shares_memory(block.indices, matrix.indices)
