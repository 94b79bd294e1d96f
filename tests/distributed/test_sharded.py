"""Each way of reading a sharded matrix, against the same rows in memory."""

import numpy as np
import pytest
from scipy import sparse

from causalmatch.data import blocks
from causalmatch.data.randomness import row_keys
from causalmatch.distributed import matrix as sharded
from causalmatch.distributed.workers import Workers
from causalmatch.exceptions import DataError


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_reads_equal_those_in_memory(client, monkeypatch, store):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1_500)
    rng = np.random.default_rng(0)
    values = rng.poisson(0.7, (90, 5)).astype(float)
    matrix, weights = sharded.DaskMatrix.upload(Workers(client), store(values)), rng.random(90)
    rows = rng.integers(90, size=70)

    def joined(results):
        return np.concatenate([blocks.dense(each) for each in results])

    assert len(matrix.partitions.futures) == 2
    assert np.array_equal(blocks.dense(blocks.take_rows(matrix, rows)), values[rows])
    assert np.array_equal(
        joined(blocks.map_blocks(abs, blocks.map_rows(lambda b: 2 * b, matrix))), 2 * values
    )
    assert np.array_equal(joined(blocks.map_columns(lambda band: band.T, matrix)), values.T)
    assert np.array_equal(row_keys(matrix), row_keys(values))
    assert np.allclose(blocks.sum_blocks(lambda block, part: part @ block, matrix, weights), weights @ values)
    for each in matrix, store(values):
        taken = blocks.map_taken(lambda block, part: block * part[:, None], each, rows, weights[:70])
        assert np.allclose(joined(taken), values[rows] * weights[:70, None])

    monkeypatch.setattr(sharded, "MOST_FETCHED_ROWS", 50)
    with pytest.raises(DataError, match="70 rows at once"):
        blocks.take_rows(matrix, rows)
