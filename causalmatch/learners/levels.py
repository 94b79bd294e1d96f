"""Fixed effects for factors with many small levels, shared by both arms.

A learner that shrinks each level's effect leaves the rest of it to confound. Least squares doesn't shrink, and lets a
level's effect depend on its treated share in any way (Mundlak 1978). It is linear in the outcomes, so its part in
the variance is known exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from causalmatch.contracts import BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.factors import Factor, level_codes
from causalmatch.data.scaling import Scaler
from causalmatch.learners.training import group_means, promising_columns

MOST_COLUMNS = 20
ROWS_PER_COLUMN = 10
# Directions with less than this variance within levels are constant there.
COLLINEAR = 1e-9


@dataclass(frozen=True)
class LevelModel:
    """The sum of an effect for each factor's level, a line in some `columns`, and an effect of treatment."""

    dummies: Sequence[IntArray]
    effects: Sequence[FloatArray]
    columns: IntArray
    centres: FloatArray
    slopes: FloatArray
    treated: float

    def predict(self, exog: Any, recoded: Any) -> FloatArray:
        """Shape (rows, 2), from a block of rows as supplied and as the learners read it."""
        total = recoded[:, self.columns] @ self.slopes - self.centres @ self.slopes
        for columns, effects in zip(self.dummies, self.effects, strict=True):
            total += effects[level_codes(columns, exog)]
        return total[:, None] + [0, self.treated]


class WithinRegression:
    """Least squares on the levels, the treatment and the few columns that best follow the outcome."""

    def __init__(
        self,
        factors: Sequence[Factor],
        matrix: Matrix,
        scaler: Scaler,
        treatment: BoolArray,
        endog: FloatArray,
        sample_weight: FloatArray,
        doses: IntArray | None = None,
    ) -> None:
        """Where the controls hold several `doses`, each gets a term, or their mix would pass for a level's effect."""
        self.factors, self._roots, rows = _finest(factors), np.sqrt(sample_weight), np.arange(len(endog))
        self._weights = sample_weight
        ones = sparse.hstack([sparse.csr_array((self._roots, (rows, f.codes))) for f in self.factors], "csr")
        self._lengths = np.sqrt((ones * ones).sum(axis=0)).clip(1e-300)
        self._levels = ones @ sparse.diags_array(1 / self._lengths)
        most = int(np.clip((len(rows) - ones.shape[1]) // ROWS_PER_COLUMN, 0, MOST_COLUMNS))
        within = self._within(self._roots * endog) * self._roots
        columns, values = promising_columns(matrix, scaler, rows, within, max(most, 1))
        self._columns = columns[:most]
        self._centres, self._factors = scaler.origin[self._columns], scaler.factor[self._columns]
        others = [] if doses is None else [doses == dose for dose in np.unique(doses[~treatment])[1:]]
        self._n_arms = 1 + len(others)
        self._terms = np.column_stack(
            [treatment, *others, (values[:, :most] - self._centres) * self._factors]
        )
        self._free = np.column_stack([self._within(self._roots * term) for term in self._terms.T])
        variances, directions = np.linalg.eigh(self._free.T @ self._free)
        kept = variances > COLLINEAR * len(rows)
        self._inverse = (directions[:, kept] / variances[kept]) @ directions[:, kept].T

    def fit(self, values: FloatArray) -> tuple[LevelModel, FloatArray]:
        """The model, and what it gives each row untreated and treated, shape (n, 2)."""
        slopes = self._slopes(values)
        effects = self._solve(self._roots * (values - self._terms @ slopes))
        untreated = self._levels @ effects / self._roots + self._terms[:, 1:] @ slopes[1:]
        doses = self._terms[:, 1 : self._n_arms] @ slopes[1 : self._n_arms]
        model = LevelModel(
            [factor.columns for factor in self.factors],
            np.split(effects / self._lengths, np.cumsum([len(f.columns) + 1 for f in self.factors])[:-1]),
            self._columns,
            self._centres,
            slopes[self._n_arms :] * self._factors,
            slopes[0],
        )
        return model, np.column_stack([untreated, untreated - doses + slopes[0]])

    def held_out_levels(self, endog: FloatArray) -> FloatArray:
        """Each row's level effects as the other rows show them, shrunk as far as predicts best.

        Taking these out lets a learner see the other columns, and leaves the row's own signal whole.
        """
        left = endog - self._terms @ self._slopes(endog)
        left -= left.mean()
        kept = self._share_kept(None)
        levels = np.where(
            kept > 1e-9, left - self._within(self._roots * left) / self._roots / kept.clip(1e-9), 0
        )
        return levels * np.clip(levels @ left / (levels @ levels + 1e-300), 0, 1)

    def implied_weights(self, gaps: FloatArray) -> FloatArray:
        """For each column of `gaps`, which sums to 0, the weight of each value in `gaps @ fitted`."""
        scaled = gaps / self._roots[:, None]
        on_levels = scaled - np.column_stack([self._within(column) for column in scaled.T])
        left = self._terms.T @ gaps
        left[0], left[: self._n_arms, 1] = 0, 0
        left -= self._terms.T @ (self._roots[:, None] * on_levels)
        return self._roots[:, None] * (on_levels + self._free @ self._inverse @ left)

    def as_noise(self, residuals: FloatArray, clusters: IntArray | None) -> FloatArray:
        """Residuals with the variance of the noise (MacKinnon and White 1985), and 0 where a row is fitted exactly."""
        kept = self._share_kept(clusters) - np.sum(self._free @ self._inverse * self._free, axis=1)
        return np.where(kept > 1e-6, residuals / np.sqrt(kept.clip(1e-6)), 0)

    def _share_kept(self, clusters: IntArray | None) -> FloatArray:
        """One less the leverage of a row's levels. A level within a cluster takes nothing from the cluster's sum."""
        kept = np.ones(len(self._weights))
        for codes in (factor.codes for factor in self.factors):
            if clusters is None or not _is_nested(codes, clusters) or clusters.max() + 1 == len(clusters):
                kept *= 1 - self._weights / np.bincount(codes, self._weights)[codes]
        return kept

    def _slopes(self, values: FloatArray) -> FloatArray:
        return self._inverse @ (self._free.T @ (self._roots * values))

    def _solve(self, scaled: FloatArray) -> FloatArray:
        return lsqr(self._levels, scaled, atol=1e-13, btol=1e-13, iter_lim=1000)[0]

    def _within(self, scaled: FloatArray) -> FloatArray:
        return scaled - self._levels @ self._solve(scaled)


def _finest(factors: Sequence[Factor]) -> list[Factor]:
    """Without those whose levels are made of another's, as schools are of classes."""
    kept: list[Factor] = []
    for factor in sorted(factors, key=lambda factor: -len(factor.columns)):
        if not any(_is_nested(finer.codes, factor.codes) for finer in kept):
            kept.append(factor)
    return kept


def _is_nested(inner: IntArray, outer: IntArray) -> bool:
    return bool(np.all(group_means(outer * 1.0, inner) == outer))
