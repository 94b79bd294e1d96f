"""Any scikit-learn regressor as the outcome model, cross-fitted in each arm."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.utils import get_tags

from causalmatch.contracts import BoolArray, FloatArray, Sample
from causalmatch.data.blocks import dense, require_local, take_rows
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import require_memory
from causalmatch.learners.regression import CrossFit, Member, Regression
from causalmatch.learners.training import Training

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
        shifted = self.scaler.shift(block)
        if not self.takes_sparse:
            return dense(shifted).round(DECIMALS)
        stored = sparse.csr_matrix(shifted)
        stored.data = stored.data.round(DECIMALS)
        # Trees refuse 64-bit indices.
        stored.indices, stored.indptr = sparse.safely_cast_index_arrays(stored)
        return stored


def fit_regressor(regressor: Any, sample: Sample, rng: np.random.Generator) -> Regression:
    """Cross-fit copies of `regressor`, seeded from `rng` where it has no seed of its own."""
    require_local(sample.exog, f"The outcome_model {type(regressor).__name__}")
    training, regressor = Training.from_sample(sample, rng), clone(regressor)
    for name, value in regressor.get_params().items():
        if value is None and name.endswith("random_state"):
            regressor.set_params(**{name: int(rng.integers(2**31))})
    # Not every regressor may be fitted from several threads at once.
    fit = CrossFit.fit(training, partial(_learn, regressor), training.rank % FOLDS, 1)
    means, name = fit.means(), type(regressor).__name__
    if not np.isfinite(means).all():
        raise ValueError(f"The outcome_model {name} predicted missing or infinite values. Choose another.")
    member = Member(fit, np.ones(2), means, training.endog - means[training.in_arm])
    return Regression(training, {f"{name}, cross-fitted": member}, member.residuals)


def _learn(regressor: Any, training: Training, among: BoolArray) -> RegressorPair:
    accepts_sparse = isinstance(regressor, BaseEstimator) and get_tags(regressor).input_tags.sparse
    pair = RegressorPair(training.scaler, accepts_sparse and sparse.issparse(training.exog), [])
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
