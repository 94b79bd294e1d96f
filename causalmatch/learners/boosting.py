"""Gradient-boosted trees on the covariates' ranks and the treatment."""

from dataclasses import dataclass
from threading import Lock
from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense
from causalmatch.data.scaling import Scaler
from causalmatch.learners.training import Training, promising_columns
from causalmatch.parallel import one_thread

MOST_ROWS = 50_000
MOST_COLUMNS = 128
BINS = 64

# A fit swaps the process's warning filters out and back, so two at once can lose them.
_FITTING = Lock()


@dataclass(frozen=True)
class BinnedTrees:
    """Boosted trees on the bins of some `columns`. `edges` holds each column's inner bin edges."""

    columns: IntArray
    edges: list[FloatArray]
    trees: Any

    @classmethod
    def fit(
        cls, trees: Any, matrix: Matrix, scaler: Scaler, rows: IntArray, target: np.ndarray, *extra: Any
    ) -> Self:
        """Fit scikit-learn's `trees` to the most promising columns of `rows`, and to any `extra` ones."""
        columns, values = promising_columns(matrix, scaler, rows, target * 1.0, MOST_COLUMNS)
        # Edges at observed values keep a change of units from moving a row across one.
        edges = list(
            map(np.unique, np.sort(values, axis=0)[np.linspace(0, len(rows) - 1, BINS).astype(int)].T)
        )
        with _FITTING, one_thread("openmp"):
            return cls(columns, edges, trees.fit(_binned(values, edges, extra), target))

    def predict(self, block: Block, *extra: Any) -> FloatArray:
        """The fitted values of a regressor, or the log-odds of a classifier."""
        predict = getattr(self.trees, "decision_function", self.trees.predict)
        with one_thread("openmp"):
            return predict(_binned(dense(block[:, self.columns]), self.edges, extra))


@dataclass(frozen=True)
class BoostedModel:
    """Trees with the treatment as their last column."""

    trees: BinnedTrees

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return np.column_stack([self.trees.predict(exog, arm) for arm in (0, 1)])


def learn_boosting(training: Training, among: BoolArray) -> BoostedModel:
    """Boost on the rows in `among`. With enough of them, a part is held back to tell when to stop."""
    rows = training.subsample(MOST_ROWS, among)
    trees = HistGradientBoostingRegressor(
        learning_rate=0.15,
        max_iter=int(np.clip(len(rows) // 8, 40, 200)),
        max_leaf_nodes=int(np.clip(np.sqrt(len(rows)) // 5, 4, 24)),
        min_samples_leaf=int(np.clip(len(rows) // 50, 2, 20)),
        l2_regularization=5.0,
        early_stopping=len(rows) >= 500,
        validation_fraction=0.12,
        random_state=0,
    )
    # Outcomes on a grid keep rounding from moving a split when units change.
    target, arms = training.endog[rows].round(3), training.treatment[rows]
    return BoostedModel(BinnedTrees.fit(trees, training.exog, training.scaler, rows, target, arms))


def _binned(values: FloatArray, edges: list[FloatArray], extra: tuple[Any, ...]) -> FloatArray:
    bins = [np.searchsorted(*pair) for pair in zip(edges, values.T, strict=True)]
    return np.array([*bins, *(np.broadcast_to(column, len(values)) for column in extra)], float).T
