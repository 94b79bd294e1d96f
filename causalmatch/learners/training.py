"""The rows that outcome models learn from, and small selections of their columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix, Sample
from causalmatch.data.blocks import dense, map_taken, sum_blocks
from causalmatch.data.randomness import row_keys, scramble
from causalmatch.data.scaling import Scaler

MOST_SUSPECTS = 12


@dataclass(frozen=True)
class Training:
    """Covariates, arms and outcomes, with a shuffle that serves for every fold and subsample.

    Attributes
    ----------
    endog : (n,) floats
        The outcome, less its arm's entry in `centres`, over `scale`.
    limits : two floats
        The range of the predictions: the outcome's two values if it has only two, and otherwise unbounded.
    pattern : (n,) ints
        Equal for rows with equal covariates.
    rank : (n,) ints
        Each row's place in the shuffle of its arm.
    """

    exog: Matrix
    treatment: BoolArray
    endog: FloatArray
    centres: FloatArray
    scale: float
    limits: tuple[float, float]
    scaler: Scaler
    pattern: IntArray
    rank: IntArray
    n_jobs: int | None

    @classmethod
    def from_sample(cls, sample: Sample, rng: np.random.Generator) -> Self:
        """Standardise and shuffle a sample. Its matches and estimand play no part."""
        treatment, n_jobs = sample.treatment, sample.n_jobs
        centres = np.array([sample.endog[~treatment].mean(), sample.endog[treatment].mean()])
        centred = sample.endog - np.where(treatment, centres[1], centres[0])
        scale = float(centred.std()) or 1.0
        keys = row_keys(sample.exog, seed=int(rng.integers(2**63)), n_jobs=n_jobs)
        rank = np.empty(len(keys), np.intp)
        for in_arm in (~treatment, treatment):
            rank[in_arm] = _shuffle(keys[in_arm], sample.endog[in_arm])
        scaler = Scaler.fit(sample.exog, n_jobs=n_jobs)
        pattern = np.unique(keys, return_inverse=True)[1]
        limits = float(sample.endog.min()), float(sample.endog.max())
        if not np.isin(sample.endog, limits).all():
            limits = -np.inf, np.inf
        return cls(
            sample.exog, treatment, centred / scale, centres, scale, limits, scaler, pattern, rank, n_jobs
        )

    @cached_property
    def in_arm(self) -> BoolArray:
        """Shape (n, 2): is the row untreated, and is it treated?"""
        return np.column_stack([~self.treatment, self.treatment])

    @cached_property
    def twins(self) -> IntArray:
        """Equal for rows with equal covariates, arm and outcome."""
        outcome = np.unique(self.endog, return_inverse=True)[1]
        return np.unique((self.pattern * len(outcome) + outcome) * 2 + self.treatment, return_inverse=True)[1]

    @cached_property
    def distinct(self) -> BoolArray:
        """Marks one row for each pattern of covariates in each arm."""
        cells = 2 * self.pattern + self.treatment
        first = np.full(cells.max() + 1, len(cells))
        np.minimum.at(first, cells, self.rank)
        return self.rank == first[cells]

    def subsample(self, size: int, among: BoolArray | None = None) -> IntArray:
        """At most `size` rows, shared as evenly as the arms allow: the untreated first, each arm shuffled."""
        rows = np.arange(len(self.rank)) if among is None else np.flatnonzero(among)
        if len(rows) > size:
            rows = rows[self.rank[rows] < np.partition(self.rank[rows], size)[size]]
        return rows[np.lexsort([self.rank[rows], self.treatment[rows]])]


def group_means(values: FloatArray, groups: IntArray) -> FloatArray:
    """Replace each of `values` by the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def promising_columns(training: Training, rows: IntArray, most: int) -> tuple[IntArray, FloatArray]:
    """The varying columns, or the `most` that best follow the outcome in `rows`, and their values there."""
    scaler = training.scaler
    columns: IntArray = np.flatnonzero(scaler.factor)
    if len(columns) > most:
        in_arm = training.in_arm[rows]
        counts, outcomes = in_arm.sum(axis=0).clip(1), in_arm * training.endog[rows, None]
        outcomes -= in_arm * outcomes.sum(axis=0) / counts
        products: Any = sum(
            map_taken(lambda block, y: scaler.shift(block).T @ y, training.exog, rows, outcomes)
        )
        columns = strongest(np.square(products) @ (1 / counts), most)
    elif len(columns) == 0:
        columns = np.arange(1)
    return columns, np.vstack(list(map_taken(lambda block: dense(block[:, columns]), training.exog, rows)))


def suspected_confounders(training: Training) -> IntArray:
    """The few columns whose means differ most between the arms, and by more than chance would explain.

    Shrinking their coefficients biases the effect most. The choice doesn't see the outcome.
    """
    scaler, counts = training.scaler, training.in_arm.sum(axis=0)

    def arm_sums(block: Block, in_arm: BoolArray) -> FloatArray:
        return scaler.shift(block).T @ in_arm.astype(float)

    sums = sum_blocks(arm_sums, training.exog, training.in_arm, n_jobs=training.n_jobs)
    chance = np.where(scaler.factor > 0, scaler.variance, 1) * np.sum(1 / counts)
    squared_z = np.square(sums @ (np.array([-1, 1]) / counts)) / chance
    columns = strongest(squared_z, MOST_SUSPECTS)
    return columns[squared_z[columns] > 1.5 * np.log(1 + np.count_nonzero(scaler.factor))]


def strongest(strength: FloatArray, most: int) -> IntArray:
    """The positions of the `most` largest values. Rounding keeps the choice among equals the same in any units."""
    return np.sort(np.argsort(-strength.round(5), kind="stable")[:most])


def _shuffle(keys: np.ndarray, endog: FloatArray) -> IntArray:
    """Rank rows by key. Rows that share a key are numbered by outcome and scattered, not kept together."""
    order = np.lexsort([endog, keys])
    keys = keys[order]
    repeat = np.arange(len(keys)) - np.searchsorted(keys, keys)
    rank = np.empty(len(keys), np.intp)
    rank[order[np.argsort(scramble(keys + repeat.astype(np.uint64)))]] = np.arange(len(keys))
    return rank
