"""Kernel regression in a metric that is learned from the fitted function's own gradients.

The first fit weights each column by how well it predicts the outcome alone. Later ones stretch the directions
along which the last fit was steep. The arms share the metric and part of the function.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import dense
from causalmatch.data.scaling import Scaler
from causalmatch.learners.kernels import INTERCEPT_VARIANCE, VarianceTerm, dual_coefficients, tune_variances
from causalmatch.learners.training import Training, promising_columns, strongest
from causalmatch.parallel import spans

MOST_ROWS = 640
MOST_SCREENED = 512
MOST_COLUMNS = 64
# Of the two radial kernels. `_radial` takes the second as the fourth power of the first.
RATES = (1 / 8, 1 / 2)
STAGES = 3


@dataclass(frozen=True)
class Surface:
    """Kernels around `centres`, in the coordinates `x @ stretch`. `dual` has shape (parts, centres, 2)."""

    stretch: FloatArray
    centres: FloatArray
    dual: FloatArray
    intercept: float

    def predict(self, features: FloatArray) -> FloatArray:
        """Return both arms' expected outcomes, shape (rows, 2)."""
        moved = features @ self.stretch
        predicted = self.intercept + moved @ (self.centres.T @ self.dual[0])
        for rows in spans(len(moved), 256):
            broad, narrow = _radial(moved[rows], self.centres)
            predicted[rows] += broad @ self.dual[1] + narrow @ self.dual[2]
        return predicted


@dataclass(frozen=True)
class MetricModel:
    """A surface over some standardised `columns`."""

    scaler: Scaler
    columns: IntArray
    surface: Surface

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return self.surface.predict(_standardized(self.scaler, dense(exog[:, self.columns]), self.columns))


def learn_metric(training: Training, among: BoolArray) -> MetricModel:
    """Fit a subsample of the rows in `among`."""
    rows = training.subsample(MOST_ROWS, among)
    treatment, endog = training.treatment[rows], training.endog[rows]
    columns, values = promising_columns(training.exog, training.scaler, rows, endog, MOST_SCREENED)
    features = _standardized(training.scaler, values, columns)
    relevance = _marginal_relevance(features, treatment, endog)
    kept = strongest(relevance, MOST_COLUMNS)
    # What chance would give the best of so many columns is discounted, but no column starts at nothing.
    excess = np.sqrt(np.maximum(relevance[kept] - 2 * np.log(1 + len(columns)), 0))
    stretch = np.diag(np.sqrt(excess + 0.3 * excess.mean() + 0.1))
    return MetricModel(
        training.scaler, columns[kept], _learn_surface(features[:, kept], treatment, endog, stretch)
    )


def _standardized(scaler: Scaler, values: FloatArray, columns: IntArray) -> FloatArray:
    return (values - scaler.origin[columns]) * scaler.factor[columns]


def _marginal_relevance(features: FloatArray, treatment: BoolArray, endog: FloatArray) -> FloatArray:
    """For each column, the squared z-scores of a slope and of a bend, summed over the arms."""
    relevance = np.zeros(features.shape[1])
    for rows in (~treatment, treatment):
        if rows.sum() < 2:
            continue
        outcome = endog[rows] - endog[rows].mean()
        squeezed = np.tanh(features[rows] / 2)
        for term in (squeezed, np.square(squeezed)):
            term -= term.mean(axis=0)
            relevance += np.square(outcome @ term) / (np.square(term).sum(axis=0) * outcome.var() + 1e-6) - 1
    return relevance


def _learn_surface(
    features: FloatArray, treatment: BoolArray, endog: FloatArray, stretch: FloatArray
) -> Surface:
    """The rows are sorted by arm."""
    split = int(np.sum(~treatment))
    arms = slice(0, split), slice(split, None)
    spreads = np.array([(np.sum(np.square(endog[rows])) + 1) / (len(endog[rows]) + 1) for rows in arms])
    prior = np.r_[np.tile(np.r_[0.4 * spreads.min(), 0.1 * spreads], 1 + len(RATES)), 0.3 * spreads]
    variances = prior
    noise = [VarianceTerm(np.eye(len(endog[rows])), rows) for rows in arms]
    for stage in range(STAGES):
        stretch = stretch / (np.sqrt((features @ stretch).var(axis=0).sum()) + 1e-6)
        centres = features @ stretch
        grams = [centres @ centres.T, *_radial(centres, centres)]
        parts = [
            VarianceTerm(gram[rows, rows], rows) for gram in grams for rows in (slice(None), *arms)
        ] + noise
        variances, _ = tune_variances(parts, endog, prior, start=variances, steps=1)
        shared, own = np.split(variances[:-2].reshape(-1, 1, 3), [1], axis=2)
        dual = dual_coefficients(parts, endog, variances)
        by_arm = dual[:, None] * (shared + own * np.column_stack([~treatment, treatment]))
        if stage < STAGES - 1:
            gradients = [_gradients(grams, centres, by_arm[..., arm], rows) for arm, rows in enumerate(arms)]
            stretch = _stretch(np.vstack(gradients) @ stretch.T, may_rotate=stage > 0)
    return Surface(stretch, centres, by_arm, INTERCEPT_VARIANCE * dual.sum())


def _stretch(gradients: FloatArray, *, may_rotate: bool) -> FloatArray:
    """A square root of the gradients' mean outer product.

    The terms off its diagonal are mostly noise, unless the function varies chiefly along one direction.
    """
    products = gradients.T @ gradients
    dominance = np.linalg.eigvalsh(products)[-1] / (products.trace() + 1e-9)
    trust = may_rotate * np.clip((dominance - 0.6) / 0.25, 0, 1)
    steepness, directions = np.linalg.eigh(trust * products + (1 - trust) * np.diag(products.diagonal()))
    return directions * np.sqrt(steepness + 0.003 * steepness.mean() + 1e-9)


def _radial(left: FloatArray, right: FloatArray) -> tuple[FloatArray, FloatArray]:
    # Two more columns make one product give the squared distances.
    first = np.column_stack([2 * left, -np.square(left).sum(axis=1), -np.ones(len(left))])
    second = np.column_stack([right, np.ones(len(right)), np.square(right).sum(axis=1)])
    broad = (RATES[0] * first) @ second.T
    np.exp(broad, out=broad)
    narrow = np.square(broad)
    narrow *= narrow
    return broad, narrow


def _gradients(grams: list[FloatArray], centres: FloatArray, dual: FloatArray, rows: slice) -> FloatArray:
    """The gradients of one arm's fitted function at that arm's `rows`."""
    gradients = np.tile(dual[0] @ centres, (len(centres[rows]), 1))
    for rate, gram, weights in zip(RATES, grams[1:], dual[1:], strict=True):
        pull = gram[rows] @ (weights[:, None] * centres) - (gram[rows] @ weights)[:, None] * centres[rows]
        gradients += 2 * rate * pull
    return gradients
