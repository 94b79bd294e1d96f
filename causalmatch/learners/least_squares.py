"""Least squares among the matches, weighted by their use (Abadie and Imbens 2011)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalmatch.contracts import Block, BoolArray, FloatArray, Sample
from causalmatch.data.blocks import map_blocks, sum_blocks
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import DataError, require_memory
from causalmatch.learners.regression import OutcomeFit

# Directions with less than this share of the largest variance are collinear.
COLLINEAR = 1e-11


@dataclass(frozen=True)
class LinearModel:
    """Intercepts, shape (2,), and slopes on the standardised covariates, shape (p, 2)."""

    scaler: Scaler
    intercepts: FloatArray
    slopes: FloatArray

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return self.intercepts + self.scaler.shift(exog) @ self.slopes


@dataclass(frozen=True)
class _ArmFit:
    """One arm's regression. The last three have a value for every row of the sample."""

    intercept: float
    slopes: FloatArray
    means: FloatArray
    residuals: FloatArray
    implied_weights: FloatArray


def fit_least_squares(sample: Sample) -> OutcomeFit:
    """Fit each arm on its matches. An arm that supplies none is fitted on all its rows, for predictions."""
    require_memory(
        80 * sample.exog.shape[1] ** 2,
        f"Least squares on {sample.exog.shape[1]:,} columns",
        'Use outcome_model="ridge".',
    )
    scaler = Scaler.fit(sample.exog, n_jobs=sample.n_jobs)
    arms = [_fit_arm(sample, scaler, rows) for rows in (~sample.treatment, sample.treatment)]
    means = np.column_stack([arm.means for arm in arms])
    return OutcomeFit(
        LinearModel(
            scaler, np.array([arm.intercept for arm in arms]), np.column_stack([arm.slopes for arm in arms])
        ),
        means,
        means,
        np.where(sample.treatment, arms[1].residuals, arms[0].residuals),
        "least squares",
        implied_weights=np.column_stack([arm.implied_weights for arm in arms]),
    )


def _fit_arm(sample: Sample, scaler: Scaler, rows: BoolArray) -> _ArmFit:
    matches, width = sample.matches, 4 * sample.exog.shape[1]
    gaps = sample.target - sample.weights * rows
    is_donor = gaps.any()
    weights = rows * (
        sample.weights if matches is None else matches.usage if is_donor else matches.sample_weight
    )
    weights = weights / weights.sum()
    level = weights @ sample.endog

    def sums(block: Block, factors: FloatArray) -> FloatArray:
        return factors.T @ scaler.standardize(block)

    totals = sum_blocks(sums, sample.exog, np.column_stack([weights, gaps]), width=width)
    centre, imbalance = totals

    def products(block: Block, weight: FloatArray, outcome: FloatArray) -> FloatArray:
        centred = scaler.standardize(block) - centre
        weighted = weight[:, None] * centred
        return np.vstack([centred.T @ weighted, weighted.T @ weighted, outcome @ weighted, weight @ weighted])

    moments = sum_blocks(products, sample.exog, weights, sample.endog - level, width=width)
    gram, squared_gram = np.split(moments[:-2], 2)
    values, vectors = np.linalg.eigh(gram)
    kept = values > COLLINEAR * max(values[-1], 1)
    # A handful of rows is let through, so that the smallest examples still get an estimate.
    if is_donor and kept.sum() + 1 >= np.count_nonzero(weights) > 3:
        raise DataError(
            f'outcome_model="ols" would pass through all {np.count_nonzero(weights):,} rows that serve as '
            f"matches in one arm, since there are {len(centre):,} columns, and leave no residual. "
            'Use outcome_model="ridge", or fewer columns.'
        )
    inverse = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T
    slopes, direction, skew = np.array([moments[-2], imbalance, moments[-1]]) @ inverse
    sandwich = inverse @ squared_gram @ inverse

    def evaluate(block: Block) -> FloatArray:
        centred = scaler.standardize(block) - centre
        reach, spread = (np.sum(centred @ matrix * centred, axis=1) for matrix in (inverse, sandwich))
        return np.column_stack([centred @ slopes, centred @ direction, reach, spread + 2 * centred @ skew])

    fitted, along, reach, spread = np.vstack(list(map_blocks(evaluate, sample.exog, width=width))).T
    # A residual's variance, as a multiple of the noise's, is 1 - 2 H[j, j] + Σₖ H[j, k]².
    inflation = 1 - 2 * weights * (1 + reach) + weights @ weights + spread
    residuals = _rescale(sample.endog - level - fitted, inflation, rows)
    return _ArmFit(
        level + (scaler.offset - centre) @ slopes, slopes, level + fitted, residuals, weights * along
    )


def _rescale(residuals: FloatArray, inflation: FloatArray, rows: BoolArray) -> FloatArray:
    """Give residuals the variance of the noise. A row that is fitted exactly borrows that of its arm."""
    free = rows & (inflation > 1e-8)
    scaled = residuals / np.sqrt(np.where(free, inflation, 1))
    return np.where(free, scaled, np.sqrt(np.mean(np.square(scaled[free]))) if free.any() else np.nan)
