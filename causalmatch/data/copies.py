"""Covariates that are the treatment or the outcome in disguise."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import dense, take_columns, take_rows
from causalmatch.data.covariates import Covariates
from causalmatch.data.frames import listed
from causalmatch.exceptions import DataError, warn

# A few rows rule out nearly every column, so that only suspects are read whole.
SCREENED_ROWS = 32


def refuse_treatment_copy(covariates: Covariates, arm: IntArray) -> None:
    """Refuse a covariate that has one value in each arm, and not the same in all."""
    arms = [np.flatnonzero(arm == level) for level in range(arm.max() + 1)]
    if min(map(len, arms)) < 2:
        return

    def splits_arms(values: FloatArray, rows: IntArray) -> BoolArray:
        within = [np.ptp(values[arm[rows] == level], axis=0) for level in range(len(arms))]
        return ~np.any(within, axis=0) & (np.ptp(values, axis=0) > 0)

    screened = np.sort(np.concatenate([rows[:SCREENED_ROWS] for rows in arms]))
    if names := _columns_where(splits_arms, covariates, screened):
        raise DataError(
            f"The covariate {listed(names)} tells the treatment exactly, so the arms have no overlap and no "
            "unit has a counterpart. If it is the treatment or a copy of it, leave it out of the covariates."
        )


def refuse_outcome_copy(covariates: Covariates, outcome: pd.Series) -> None:
    """Refuse a covariate that is the outcome, or that the outcome was computed from. Warn where that's unsure."""
    endog = outcome.to_numpy()
    if np.ptp(endog) == 0:
        return

    def orders_outcome(values: FloatArray, rows: IntArray) -> BoolArray:
        order = np.argsort(values, axis=0)
        steps, rises = (
            np.diff(np.take_along_axis(values, order, axis=0), axis=0),
            np.diff(endog[rows][order], axis=0),
        )
        monotone = (rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)
        return monotone & ((steps > 0) | (rises == 0)).all(axis=0)

    screened = np.union1d(np.arange(min(len(endog), SCREENED_ROWS)), [endog.argmin(), endog.argmax()])
    names = _columns_where(orders_outcome, covariates, screened)
    if named := [name for name in names if outcome.name in (name, name.partition("[")[0])]:
        raise DataError(f"The covariate {listed(named)} is the outcome. Leave it out of the covariates.")
    if names and len(endog) > SCREENED_ROWS:
        warn(f"The covariate {listed(names)} tells the outcome exactly. If it is the outcome, leave it out.")


def _columns_where(
    holds: Callable[[FloatArray, IntArray], BoolArray], covariates: Covariates, screened: IntArray
) -> list[str]:
    matrix = covariates.matrix
    suspects = np.flatnonzero(holds(dense(take_rows(matrix, screened)), screened))[:SCREENED_ROWS]
    if len(suspects):
        suspects = suspects[holds(take_columns(matrix, suspects), np.arange(matrix.shape[0]))]
    return [covariates.names[j] for j in suspects]
