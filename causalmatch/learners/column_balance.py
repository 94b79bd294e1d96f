"""Weights that balance the mean of every column, where columns are too many for a Gram matrix."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from causalmatch.contracts import Block, FloatArray
from causalmatch.data.blocks import map_blocks, sum_blocks
from causalmatch.learners.training import Training

MOST_STEPS = 30


def balance_columns(training: Training, gaps: FloatArray, penalties: FloatArray) -> FloatArray:
    """The weights, shape (n,), that a ridge regression in each arm implies for `gaps`, shape (n, 2).

    They sum to 0 in each arm. Conjugate gradients find them, at one pass over the covariates a step.
    """
    scaler, in_arm, exog = training.scaler, training.in_arm.astype(float), training.exog
    counts, size = in_arm.sum(axis=0), 2 * exog.shape[1]

    def totals(block: Block, weights: FloatArray) -> FloatArray:
        return scaler.shift(block).T @ weights

    sums, imbalance = np.hsplit(
        sum_blocks(totals, exog, np.hstack([in_arm, gaps]), n_jobs=training.n_jobs), 2
    )
    centres = sums / counts

    def normal_equations(flat: FloatArray) -> FloatArray:
        slopes = flat.reshape(-1, 2)

        def product(block: Block, members: FloatArray) -> FloatArray:
            shifted = scaler.shift(block)
            return shifted.T @ (members * (shifted @ slopes))

        total = sum_blocks(product, exog, in_arm, n_jobs=training.n_jobs)
        return np.ravel(total - sums * np.sum(centres * slopes, axis=0) + penalties * slopes)

    diagonal = np.ravel(np.outer(scaler.variance, counts) + penalties)
    solution: Any = cg(
        LinearOperator((size, size), normal_equations, dtype=float),
        np.ravel(imbalance - centres * gaps.sum(axis=0)),
        rtol=1e-3,
        maxiter=MOST_STEPS,
        M=LinearOperator((size, size), lambda flat: flat / diagonal, dtype=float),
    )[0].reshape(-1, 2)
    along = np.vstack(
        list(map_blocks(lambda block: scaler.shift(block) @ solution, exog, n_jobs=training.n_jobs))
    )
    return (along - np.sum(centres * solution, axis=0))[training.in_arm]
