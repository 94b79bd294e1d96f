"""Gradient-boosted trees on the covariates' ranks and the treatment."""

from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import dense
from causalmatch.learners.training import Training, promising_columns
from causalmatch.parallel import one_thread

MOST_ROWS = 50_000
MOST_COLUMNS = 128
BINS = 64

# A fit swaps the process's warning filters out and back, so two at once can lose them.
_FITTING = Lock()


@dataclass(frozen=True)
class BoostedModel:
    """Trees on the bins of some `columns`. `edges` holds each column's inner bin edges."""

    columns: IntArray
    edges: list[FloatArray]
    trees: HistGradientBoostingRegressor

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        features = _features(dense(exog[:, self.columns]), self.edges, 0)
        with one_thread("openmp"):
            untreated = self.trees.predict(features)
            features[:, -1] = 1
            return np.column_stack([untreated, self.trees.predict(features)])


def learn_boosting(training: Training, among: BoolArray) -> BoostedModel:
    """Boost on the rows in `among`. With enough of them, a part is held back to tell when to stop."""
    rows = training.subsample(MOST_ROWS, among)
    columns, values = promising_columns(training, rows, MOST_COLUMNS)
    # Edges at observed values, and outcomes on a grid, keep rounding from moving a split when units change.
    edges = [
        np.unique(column)
        for column in np.sort(values, axis=0)[np.linspace(0, len(rows) - 1, BINS).astype(int)].T
    ]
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
    with _FITTING, one_thread("openmp"):
        trees.fit(_features(values, edges, training.treatment[rows]), training.endog[rows].round(3))
    return BoostedModel(columns, edges, trees)


def _features(values: FloatArray, edges: list[FloatArray], treatment: Any) -> FloatArray:
    features = np.empty((len(values), len(edges) + 1))
    for index, column in enumerate(values.T):
        features[:, index] = np.searchsorted(edges[index], column)
    features[:, -1] = treatment
    return features
