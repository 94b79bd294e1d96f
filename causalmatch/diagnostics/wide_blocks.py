"""The balance of a whole embedding, or of many counts, in one line."""

import numpy as np
from scipy import sparse, stats

from causalmatch.contracts import BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, take_rows
from causalmatch.data.randomness import Shuffle
from causalmatch.data.scaling import Scaler
from causalmatch.diagnostics.balance import arm_shares, weighted_moments
from causalmatch.parallel import one_thread

TESTED_ROWS = 2000


def wide_balance(
    matrix: Matrix,
    treatment: BoolArray,
    weights: FloatArray,
    sample_weight: FloatArray,
    *,
    unit: IntArray | None = None,
    n_jobs: int | None = None,
) -> dict[str, float]:
    """`smd` and `pvalue`, each `_before` and `_after`, and `smd_chance`, on the scale that distances use.

    The SMD is the root mean square gap in means, over the root mean square SD within the arms.
    """
    stages = {"before": sample_weight, "after": weights}
    shares = np.column_stack(
        [arm_shares(each, arm) for each in stages.values() for arm in (treatment, ~treatment)]
    )
    scaler, shuffle = Scaler.fit(matrix, n_jobs=n_jobs), Shuffle.of(matrix, treatment, n_jobs=n_jobs)
    moments = weighted_moments(matrix, shares, n_jobs=n_jobs)
    gaps = np.linalg.norm((moments.excess[0::2] - moments.excess[1::2]) * scaler.factor, axis=1)
    spread = np.sqrt(moments.variance[:2].mean(axis=0) @ np.square(scaler.factor)) or np.inf
    line = {"smd_chance": float(np.linalg.norm(shares[:, 2:]))}
    for (stage, each), gap in zip(stages.items(), gaps, strict=True):
        rows = shuffle.subsample(TESTED_ROWS, each > 0)
        points = scaler.shift(take_rows(matrix, rows))
        with one_thread("blas"):
            line[f"pvalue_{stage}"] = energy_test(
                dense(points @ points.T), treatment[rows], each[rows], None if unit is None else unit[rows]
            )
        line[f"smd_{stage}"] = float(gap / spread)
    return line


def energy_test(
    inner: FloatArray, treatment: BoolArray, weights: FloatArray, unit: IntArray | None = None
) -> float:
    """The p-value of the weighted energy distance (Székely and Rizzo 2004), from the rows' inner products.

    Its null distribution is a sum of chi-squares, which is taken as the one chi-square with the same first three
    cumulants (Pearson 1959). The rows of one `unit` count as one term.
    """
    lengths = inner.diagonal()
    kernel = -np.sqrt(np.maximum(lengths[:, None] + lengths - 2 * inner, 0))
    means = kernel @ weights / weights.sum()
    kernel += means @ weights / weights.sum() - means - means[:, None]
    signed = arm_shares(weights, treatment) - arm_shares(weights, ~treatment)
    rows = np.arange(len(signed))
    terms = sparse.csr_array(
        (signed, (rows if unit is None else np.unique(unit, return_inverse=True)[1], rows))
    )
    kernel = terms @ kernel @ terms.T
    # Without the diagonal, the statistic has mean zero where the arms are alike.
    np.fill_diagonal(kernel, 0)
    statistic = kernel.sum()
    second, third = 2 * np.sum(np.square(kernel)), 8 * np.sum(kernel @ kernel * kernel)
    if second == 0:
        return 1.0
    return float(stats.pearson3.sf(statistic / np.sqrt(second), max(third, 0) / second**1.5))
