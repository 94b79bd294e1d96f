"""The rows that outcome models learn from, and small selections of their columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix, Sample
from causalmatch.data.blocks import dense, map_taken, sum_blocks
from causalmatch.data.randomness import Shuffle
from causalmatch.data.scaling import Scaler

MOST_SUSPECTS = 12
LEAST_SPREAD = 0.3


@dataclass(frozen=True)
class Training(Shuffle):
    """Covariates, arms and outcomes, with a shuffle that serves for every fold and subsample.

    Attributes
    ----------
    endog : (n,) floats
        The outcome, less its arm's entry in `centres`, over `scale`.
    limits : two floats
        The range of the predictions: the outcome's two values if it has only two, and otherwise unbounded.
    rules, index : range
        The columns that hold the rules which were found in the treatment, and its linear index.
    """

    exog: Matrix
    endog: FloatArray
    centres: FloatArray
    scale: float
    limits: tuple[float, float]
    scaler: Scaler
    n_jobs: int | None
    rules: range = range(0)
    index: range = range(0)

    @classmethod
    def from_sample(cls, sample: Sample, scaler: Scaler | None = None) -> Self:
        """Standardise and shuffle a sample. Its matches and estimand play no part."""
        treatment, n_jobs = sample.treatment, sample.n_jobs
        centres = np.array([sample.endog[~treatment].mean(), sample.endog[treatment].mean()])
        centred = sample.endog - np.where(treatment, centres[1], centres[0])
        scale = float(centred.std()) or 1.0
        shuffle = Shuffle.of(sample.exog, treatment, sample.endog, unit=sample.unit, n_jobs=n_jobs)
        scaler = scaler or Scaler.fit(sample.exog, n_jobs=n_jobs)
        return cls(
            treatment,
            shuffle.pattern,
            shuffle.rank,
            sample.exog,
            centred / scale,
            centres,
            scale,
            outcome_limits(sample.endog),
            scaler,
            n_jobs,
            person=shuffle.person,
        )

    @cached_property
    def in_arm(self) -> BoolArray:
        """Shape (n, 2): is the row untreated, and is it treated?"""
        return np.column_stack([~self.treatment, self.treatment])

    @cached_property
    def twins(self) -> IntArray:
        """Equal for rows with equal covariates, arm and outcome, and of one person if people are named."""
        outcome = np.unique(self.endog, return_inverse=True)[1]
        return np.unique((self.alike * len(outcome) + outcome) * 2 + self.treatment, return_inverse=True)[1]


def outcome_limits(endog: FloatArray) -> tuple[float, float]:
    """The outcome's two values if it has only two, and otherwise no bounds."""
    limits = float(endog.min()), float(endog.max())
    return limits if np.isin(endog, limits).all() else (-np.inf, np.inf)


def group_means(values: FloatArray, groups: IntArray) -> FloatArray:
    """Replace each of `values` by the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def promising_columns(
    matrix: Matrix, scaler: Scaler, rows: IntArray, target: FloatArray, most: int
) -> tuple[IntArray, FloatArray]:
    """The varying columns, or the `most` whose values or distances from the median best follow `target`.

    Returns those columns, and their values in `rows`.
    """
    columns: IntArray = np.flatnonzero(scaler.factor)
    if len(columns) > most:

        def sums(block: Block, centred: FloatArray) -> FloatArray:
            shifted, ones = scaler.shift(block), np.ones(len(centred))
            return np.array(
                [[centred @ each, ones @ each, ones @ (each * each)] for each in (shifted, abs(shifted))]
            )

        products, totals, squares = np.sum(
            list(map_taken(sums, matrix, rows, target - target.mean())), axis=0
        ).swapaxes(0, 1)
        # Without the floor, a column that is seldom off its median would be judged on a row or two.
        spreads = np.maximum(squares - np.square(totals) / len(rows), LEAST_SPREAD * len(rows))
        columns = columns[strongest((np.square(products) / spreads).max(axis=0)[columns], most)]
    elif len(columns) == 0:
        columns = np.arange(1)
    return columns, np.vstack(list(map_taken(lambda block: dense(block[:, columns]), matrix, rows)))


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
