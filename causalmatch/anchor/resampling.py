"""Refits on resampled and held-out rows. Each estimates its own projection."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from causalmatch.anchor.elastic_net import predict
from causalmatch.anchor.problem import Problem, Setting
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.data.blocks import take_rows
from causalmatch.data.randomness import Keys, group_keys, row_keys, scramble
from causalmatch.parallel import run_tasks

Result = TypeVar("Result")


def random_keys(problem: Problem, rng: np.random.Generator, groups: IntArray | None = None) -> Keys:
    """Keys that depend on each row's values and company, and not on its position or its levels' labels."""
    keys = row_keys(problem.exog, problem.endog, *problem.anchors.numeric.T, seed=int(rng.integers(2**63)))
    for codes in [*problem.anchors.factors.T, *([] if groups is None else [groups])]:
        keys = scramble(keys + scramble(group_keys(keys, codes))[codes])
    return keys


def bootstrap(
    statistic: Callable[[Problem], Result],
    problem: Problem,
    groups: IntArray | None,
    reps: int,
    rng: np.random.Generator,
) -> Iterator[Result]:
    """Yield `statistic` on `reps` resamples of the rows, or of whole `groups`, coded from 0 without gaps."""
    rows = np.argsort(random_keys(problem, rng, groups))
    units = np.arange(len(rows))
    if groups is not None:
        # Clusters are numbered as they appear, so that their labels don't matter.
        units = np.argsort(np.argsort(np.unique(groups[rows], return_index=True)[1]))[groups[rows]]
    n_units = units.max() + 1

    def draw(stream: np.random.Generator) -> Result:
        copies = np.bincount(stream.integers(n_units, size=n_units), minlength=n_units)
        return statistic(problem.take(np.repeat(rows, copies[units])))

    return run_tasks(draw, rng.spawn(reps), n_jobs=1, label="Bootstrap")


def held_out_residuals(
    problem: Problem, settings: Sequence[Setting], folds: IntArray
) -> Iterator[tuple[IntArray, FloatArray, int]]:
    """Yield each fold's rows, their residuals (rows, settings), and the count of unconverged fits."""

    def hold_out(fold: int) -> tuple[IntArray, FloatArray, int]:
        rows = np.flatnonzero(folds == fold)
        solutions = list(problem.take(np.flatnonzero(folds != fold)).path(settings))
        params = np.column_stack([solution.params for solution in solutions])
        residuals = problem.endog[rows, None] - predict(take_rows(problem.exog, rows), params)
        return rows, residuals, sum(not solution.converged for solution in solutions)

    return run_tasks(hold_out, np.unique(folds).tolist(), n_jobs=1, label="Folds")


def environment_losses(
    problem: Problem, settings: Sequence[Setting], environments: IntArray, folds: IntArray
) -> tuple[FloatArray, int]:
    """The held-out mean squared errors (environments, settings), and the count of unconverged fits.

    `environments` has a code for each row, and `folds` one for each environment.
    """
    sums, failures = np.zeros((len(folds), len(settings))), 0
    for rows, residuals, failed in held_out_residuals(problem, settings, folds[environments]):
        np.add.at(sums, environments[rows], residuals**2)
        failures += failed
    return sums / np.bincount(environments)[:, None], failures
