"""Ridge regression by conjugate gradients, for more columns than a Gram matrix can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import take_rows
from causalmatch.data.scaling import Scaler
from causalmatch.learners.lsqr import damped_solutions
from causalmatch.learners.training import Training

MOST_ROWS = 200_000
MOST_ENTRIES = 2**24
PROBED_ROWS = 200
# Ratios of signal to noise, which rows that are held back choose among.
SIGNALS = (0.1, 1.0, 10.0)
# The arms share their slopes, and each departs from them by this much under the prior.
DEPARTURE = 0.25


@dataclass(frozen=True)
class LinearModel:
    """Slopes of shape (p, 2) on the scaled columns, and an intercept for each arm."""

    scaler: Scaler
    slopes: FloatArray
    intercepts: FloatArray

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return self.scaler.shift(exog) @ self.slopes + self.intercepts


def affordable_rows(training: Training, among: BoolArray | None = None) -> IntArray:
    """As many rows as conjugate gradients can hold in memory and pass over quickly."""
    probe = take_rows(training.exog, training.subsample(PROBED_ROWS, among))
    entries = (training.scaler.shift(probe) != 0).sum() / probe.shape[0]
    return training.subsample(int(min(MOST_ROWS, MOST_ENTRIES / max(entries, 1))), among)


def learn_ridge(training: Training, among: BoolArray) -> LinearModel:
    """Fit on nine tenths of the rows in `among`, with the penalty that best predicts the other tenth."""
    scaler, rows = training.scaler, affordable_rows(training, among)
    endog, in_arm = training.endog[rows], training.in_arm[rows]
    # The untreated come first. Each arm's rows meet only that arm's slopes.
    shifted = [scaler.shift(take_rows(training.exog, rows[arm])) for arm in in_arm.T]
    held_back = training.rank[rows] // 4 % 10 == 9
    fitted_in = 1.0 * in_arm * ~held_back[:, None]
    shares = fitted_in / fitted_in.sum(axis=0).clip(1)
    mixing = np.array([[1, 1], [-DEPARTURE, DEPARTURE]])

    def centre(values: FloatArray) -> FloatArray:
        return values * ~held_back - fitted_in @ (values @ shares)

    def slopes_of(flat: FloatArray) -> FloatArray:
        return flat.reshape(-1, 2) @ mixing

    def times(slopes: FloatArray) -> FloatArray:
        return np.concatenate([block @ own for block, own in zip(shifted, slopes.T, strict=True)])

    def totals(values: FloatArray) -> FloatArray:
        parts = np.split(values, [shifted[0].shape[0]])
        return np.column_stack([part @ block for part, block in zip(parts, shifted, strict=True)])

    design = LinearOperator(
        (len(rows), 2 * training.exog.shape[1]),
        lambda flat: centre(times(slopes_of(flat))),
        lambda values: np.ravel(totals(centre(values)) @ mixing.T),
        dtype=float,
    )
    models, errors = [], []
    for slopes in map(slopes_of, damped_solutions(design, centre(endog), scaler.row_norm / np.sqrt(SIGNALS))):
        left = endog - times(slopes)
        models.append(LinearModel(scaler, slopes, left @ shares))
        errors.append(np.square(left - in_arm @ models[-1].intercepts) @ held_back)
    return models[int(np.argmin(errors))]
