"""Weights from cells of rows: each arm gets the target's share of every cell."""

import numpy as np

from causalmatch.contracts import TARGET_ARMS, BoolArray, FloatArray, IntArray, Weighting
from causalmatch.data.factors import in_shared_cells
from causalmatch.exceptions import DataError
from causalmatch.methods.linearization import CellMeans
from causalmatch.methods.study import Study


def target_within(study: Study, cells: IntArray) -> FloatArray:
    """The survey weights of the estimand's units, and 0 where their cell lacks the other arm."""
    in_estimand = np.isin(study.treatment, TARGET_ARMS[study.estimand])
    if not (shared := in_shared_cells(cells, study.treatment)).any():
        raise DataError(
            "No unit could be matched: no stratum holds rows of both arms. Relax the constraints."
        )
    return study.sample_weight * in_estimand * shared


def weighting_by_cells(study: Study, fit: CellMeans) -> Weighting:
    """The design whose sets are the cells of `fit`. Within a set and an arm, rows count by their survey weights."""
    target = target_within(study, fit.cells)
    weights = scaled_to_target(study.sample_weight, study.treatment, target, fit.cells)
    return Weighting(weights, target=target, sets=fit.cells, linearization=fit)


def scaled_to_target(
    weights: FloatArray, arms: BoolArray | IntArray, target: FloatArray, cells: IntArray
) -> FloatArray:
    """`weights`, scaled so that those of each arm have the target's total in every cell."""
    parts = cells * (int(arms.max()) + 1) + arms
    totals = np.bincount(parts, weights)[parts]
    return weights / np.where(totals > 0, totals, 1) * np.bincount(cells, target)[cells]
