"""What a linear smoother predicts for a group's rows once all of them are left out, without fitting it again.

This is the block form of the leave-one-out identity (Rasmussen and Williams 2006, section 5.4.2).
"""

from collections.abc import Iterator

import numpy as np

from causalmatch.contracts import FloatArray, IntArray
from causalmatch.parallel import spans

VALUES_AT_ONCE = 2**21
# A group that alone decides a coefficient would leave its system singular but for this.
JITTER = 1e-12


def equal_groups(groups: IntArray, width: int) -> Iterator[IntArray]:
    """Yield the rows of groups of one size, shape (groups, size), few enough to have `width` values each."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]).tolist():
        rows = order[starts[sizes == size][:, None] + np.arange(size)]
        for part in spans(len(rows), max(1, VALUES_AT_ONCE // (size * width))):
            yield rows[part]


def pull_by_features(features: FloatArray, fitted: FloatArray, residuals: FloatArray) -> FloatArray:
    """How far each group's outcomes move its own predictions, shape (groups, size).

    `features`, shape (groups, size, width), are whitened, so that their inner products are leverages. `fitted`
    marks the rows that the smoother saw, and `residuals` are in sample.
    """
    seen, (size, width) = features * fitted[..., None], features.shape[1:]
    errors = (residuals * fitted)[..., None]
    if size <= width:
        slopes = seen.mT @ np.linalg.solve((1 + JITTER) * np.eye(size) - seen @ seen.mT, errors)
    else:
        slopes = np.linalg.solve((1 + JITTER) * np.eye(width) - seen.mT @ seen, seen.mT @ errors)
    return (features @ slopes)[..., 0]
