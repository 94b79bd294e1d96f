"""Sharp thresholds that a fitted model has overlooked, as further columns for a second fit.

Kernels round a jump off, and trees miss two thresholds that act only together. Rules of eligibility make
such terms drive treatment too, and what is unlearned of them then stays in the effect as bias.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, FloatArray, IntArray, OutcomeModel
from causalmatch.data.blocks import dense, take_rows
from causalmatch.learners.training import Training

MOST_COLUMNS = 100
MOST_ROWS = 10_000
MOST_STEPS = 4
# Chance seldom reaches this z-score among all the candidates, so choosing them flatters no residual.
EVIDENT = 5.0

Candidate: TypeAlias = tuple[float, tuple[int, int], tuple[float, float]]
"""A z-score, two columns and their cuts. A jump in one column has an infinite second cut."""


@dataclass(frozen=True)
class Steps:
    """Each step is 1 where just one of two `columns` exceeds its cut. Both arrays have shape (steps, 2)."""

    columns: IntArray
    cuts: FloatArray

    def widen(self, block: Block) -> Block:
        """The block with a column for each step."""
        above = dense(block[:, self.columns.ravel()]) > self.cuts.ravel()
        added = (above[:, 0::2] ^ above[:, 1::2]).astype(np.float64)
        if isinstance(block, np.ndarray):
            return np.hstack([block, added])
        return sparse.hstack([block, sparse.csr_array(added)], format="csr")


@dataclass(frozen=True)
class SteppedModel:
    """A model that was fitted with `steps` among its columns."""

    steps: Steps
    model: OutcomeModel

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return self.model.predict(self.steps.widen(exog))


def overlooked_steps(training: Training, residuals: FloatArray) -> Steps | None:
    """The jumps and pairs of thresholds that a smooth model's out-of-sample `residuals` show, if any."""
    if training.exog.shape[1] > MOST_COLUMNS:
        return None
    rows = training.subsample(MOST_ROWS, training.distinct)
    values, errors = dense(take_rows(training.exog, rows)), residuals[rows]
    found = sorted([*_jumps(values, errors), *_pairs(values, errors)], reverse=True)[:MOST_STEPS]
    if not found:
        return None
    _, columns, cuts = zip(*found, strict=True)
    return Steps(np.array(columns), np.array(cuts))


def _jumps(values: FloatArray, errors: FloatArray) -> list[Candidate]:
    """Residuals that differ just below and just above one value of a column."""
    found, reach = [], max(len(errors) // 16, 1)
    for column, order in enumerate(np.argsort(values, axis=0, kind="stable").T):
        ordered = values[order, column]
        at = np.flatnonzero(np.diff(ordered)) + 1
        at = at[(at >= reach) & (at <= len(errors) - reach)]
        sums, squares = (np.r_[0, np.cumsum(each[order])] for each in (errors, errors**2))
        scores = _z(
            sums[at + reach] - 2 * sums[at] + sums[at - reach], squares[at + reach] - squares[at - reach]
        )
        if len(at) > 1 and scores.max() > EVIDENT:
            found.append((scores.max(), (column, column), (ordered[at[scores.argmax()] - 1], np.inf)))
    return found


def _pairs(values: FloatArray, errors: FloatArray) -> list[Candidate]:
    """Residuals that follow the product of two columns' thresholds, tried at their quartiles and then refined."""
    width = values.shape[1]
    cuts = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="lower").T
    above = (values[:, :, None] > cuts).reshape(len(values), -1)
    sides = errors[:, None] * (centred := above - above.mean(axis=0))
    scores = _z(sides.T @ centred, np.square(sides).T @ np.square(centred))
    scores = scores.reshape(width, 3, width, 3).swapaxes(1, 2).reshape(width, width, 9)
    found = []
    for first, second in np.argwhere(np.triu(scores.max(axis=2), 1) > EVIDENT).tolist():
        quartile = int(scores[first, second].argmax()) % 3
        one = _best_cut(values[:, first], errors * centred[:, 3 * second + quartile])
        side = values[:, first] > one
        other = _best_cut(values[:, second], errors * (side - side.mean()))
        found.append((scores[first, second].max(), (first, second), (one, other)))
    return found


def _best_cut(column: FloatArray, signal: FloatArray) -> float:
    """The value of `column` above which the mean of `signal` differs most from that of the rest."""
    levels, level = np.unique(column, return_inverse=True)
    below = np.cumsum(np.bincount(level))[:-1]
    sums = np.cumsum(np.bincount(level, signal - signal.mean()))[:-1]
    return float(levels[_z(sums, below * (1 - below / len(column))).argmax()])


def _z(sums: np.ndarray, squares: FloatArray) -> FloatArray:
    # The floor keeps residuals that are only rounding from counting, and the rounding settles ties.
    return (np.abs(sums) / np.sqrt(squares + 1e-6)).round(6)
