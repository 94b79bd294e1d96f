"""Ridge regression by conjugate gradients, for more columns than a Gram matrix can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import take_rows
from causalmatch.data.scaling import Scaler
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
    shifted, endog, in_arm = (
        scaler.shift(take_rows(training.exog, rows)),
        training.endog[rows],
        training.in_arm[rows],
    )
    held_back = training.rank[rows] // 4 % 10 == 9
    fitted_in = 1.0 * in_arm * ~held_back[:, None]
    shares = fitted_in / fitted_in.sum(axis=0).clip(1)
    mixing = np.array([[1, 1], [-DEPARTURE, DEPARTURE]])

    def centre(values: FloatArray) -> FloatArray:
        return values * ~held_back - fitted_in @ (values @ shares)

    def slopes_of(flat: FloatArray) -> FloatArray:
        return flat.reshape(-1, 2) @ mixing

    design = LinearOperator(
        (len(rows), 2 * shifted.shape[1]),
        lambda flat: centre((shifted @ slopes_of(flat))[in_arm]),
        lambda values: np.ravel(shifted.T @ (centre(values)[:, None] * in_arm) @ mixing.T),
        dtype=float,
    )
    models, errors = [], []
    for signal in SIGNALS:
        damp = scaler.row_norm / np.sqrt(signal)
        slopes = slopes_of(lsqr(design, centre(endog), damp, atol=1e-5, btol=1e-5, iter_lim=100)[0])
        left = endog - (shifted @ slopes)[in_arm]
        models.append(LinearModel(scaler, slopes, left @ shares))
        errors.append(np.square(left - in_arm @ models[-1].intercepts) @ held_back)
    return models[int(np.argmin(errors))]
