"""scikit-learn models: copies that repeat their results, and any regressor as the outcome model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.utils import get_tags

from causalmatch.contracts import Block, BoolArray, FloatArray, Matrix, Sample
from causalmatch.data.blocks import dense, is_sparse, require_local, take_rows
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import require_memory
from causalmatch.learners.regression import CrossFit, Regression
from causalmatch.learners.training import Training, group_means

FOLDS = 5
# An arm with fewer training rows gets its mean, since many regressors refuse so few.
LEAST_ROWS = 5
# Rounding away the last digits keeps a change of units from moving a tree's splits.
DECIMALS = 10


@dataclass(frozen=True)
class RegressorPair:
    """A regressor for each arm, on standardised covariates."""

    scaler: Scaler
    takes_sparse: bool
    regressors: list[Any]

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return np.column_stack([np.ravel(each.predict(self.features(exog))) for each in self.regressors])

    def features(self, block: Any) -> Any:
        """A fresh copy of the block, standardised and stored as the regressors were fitted."""
        stored = stored_copy(self.scaler.shift(block), self.takes_sparse)
        values = stored.data if self.takes_sparse else stored
        values.round(DECIMALS, out=values)
        return stored


def seeded_clone(model: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy, with each missing `random_state` drawn from `rng`."""
    model = clone(model)
    missing = [
        name for name, value in model.get_params().items() if value is None and name.endswith("random_state")
    ]
    return model.set_params(**{name: int(rng.integers(2**31)) for name in missing}) if missing else model


def stays_sparse(model: Any, matrix: Matrix) -> bool:
    """Whether the matrix is sparse, and the model takes that."""
    return is_sparse(matrix) and isinstance(model, BaseEstimator) and get_tags(model).input_tags.sparse


def stored_copy(block: Block, as_sparse: bool) -> Any:
    """A copy, since a model with `copy=False` writes to its input."""
    if not as_sparse:
        return np.array(dense(block))
    stored = sparse.csr_matrix(block, copy=True)
    # Trees refuse 64-bit indices.
    stored.indices, stored.indptr = sparse.safely_cast_index_arrays(stored)
    return stored


def fit_regressor(regressor: Any, sample: Sample, rng: np.random.Generator) -> Regression:
    """Cross-fit copies of `regressor`, seeded from `rng` where it has no seed of its own."""
    require_local(sample.exog, f"The outcome_model {type(regressor).__name__}")
    training, regressor = Training.from_sample(sample), seeded_clone(regressor, rng)
    # Not every regressor may be fitted from several threads at once.
    fit = CrossFit.fit(training, partial(_learn, regressor), training.folds(FOLDS), 1)
    name = type(regressor).__name__
    if not np.isfinite(fit.means).all():
        raise ValueError(f"The outcome_model {name} predicted missing or infinite values. Choose another.")
    residuals = group_means(training.endog - fit.held_out[training.in_arm], training.twins)
    return Regression(training, {f"{name}, cross-fitted": fit}, np.ones(1), residuals)


def _learn(regressor: Any, training: Training, among: BoolArray) -> RegressorPair:
    pair = RegressorPair(training.scaler, stays_sparse(regressor, training.exog), [])
    for in_arm in training.in_arm.T:
        rows = training.subsample(len(among), among & in_arm)
        if len(rows) < LEAST_ROWS:
            pair.regressors.append(DummyRegressor().fit(None, training.endog[rows] if len(rows) else [0.0]))
            continue
        if not pair.takes_sparse:
            require_memory(
                24 * len(rows) * training.exog.shape[1],
                f"A dense copy of the covariates for {type(regressor).__name__}",
                'Use outcome_model="auto", which reads them in blocks.',
            )
        features = pair.features(take_rows(training.exog, rows))
        pair.regressors.append(clone(regressor).fit(features, training.endog[rows].round(DECIMALS)))
    return pair
