"""The weights that make a unit's few matches stand for the population, and not for the sample.

A lone match inherits its unit's survey weight, and its own cancels. If sampling favoured high or low outcomes
at given covariates, that leaves a bias. Weighting each match's residual by its survey weight, relative to the
weight that its covariates predict, removes it.
"""

from dataclasses import replace

import numpy as np

from causalmatch.contracts import FloatArray, IntArray, Matches, Sample
from causalmatch.learners.blend import fit_process
from causalmatch.learners.training import group_means

# An arm with fewer rows can't show which weights its covariates predict.
LEAST_ROWS = 20
# This many exact matches, sharing by survey weight, stand for the population as they are.
FULL_CELL = 10


def survey_reweighting(sample: Sample) -> FloatArray:
    """What to add to each row's `K` as the weight of its residual. It sums to 0 in each arm of each stratum."""
    treatment, extra = sample.treatment, np.zeros(len(sample.treatment))
    logs = np.log(sample.matches.sample_weight)
    # Exact strata already carry their part of the weights over to the matches.
    cells = treatment + (0 if sample.strata is None else 2 * sample.strata)
    logs -= group_means(logs, cells)
    present, even = _usage_to_reweight(sample.matches)
    rows = (present > 0) & (np.bincount(treatment) >= LEAST_ROWS)[treatment.astype(int)]
    if rows.any() and np.abs(logs[rows]).max() > 1e-9:
        wanted = (even * np.exp(_unexplained(logs, sample, cells)))[rows]
        wanted *= group_means(present[rows], cells[rows]) / group_means(wanted, cells[rows])
        extra[rows] = wanted - present[rows]
    return extra


def survey_shifts(sample: Sample, reweighting: FloatArray, residuals: FloatArray) -> FloatArray:
    """What the reweighted residuals add to the imputed outcomes, shape (2,): untreated, then treated."""
    arm = sample.treatment.astype(int)
    totals = np.bincount(arm, reweighting * np.nan_to_num(residuals))
    imputed = np.bincount(1 - arm, sample.target)
    return np.divide(totals, imputed, out=np.zeros(2), where=imputed > 0)


def _usage_to_reweight(matches: Matches) -> tuple[FloatArray, FloatArray]:
    """`K` from the units without a full cell: as it is, and as it would be if their matches shared evenly."""
    group, links = matches.group, matches.weights
    linked = (links > 0).astype(float)
    counts = linked @ np.bincount(group)
    owners = np.repeat(np.arange(len(counts)), np.diff(links.indptr))
    inexact = np.bincount(owners, matches.distances, minlength=len(counts)) > 0
    demand = np.bincount(group, matches.focal) * (inexact | (counts < FULL_CELL))
    return matches.share * (links.T @ demand)[group], (linked.T @ (demand / counts.clip(1)))[group]


def _unexplained(logs: FloatArray, sample: Sample, cells: IntArray) -> FloatArray:
    """The log weights, less what the covariates and the calipers' variables predict of them in each arm."""
    # The model is flexible whatever the outcome's is, or a curve that both missed would pass for selection.
    training, _, process = fit_process(replace(sample, endog=logs), linear=False)
    residuals = group_means(process.residuals, training.twins)
    left = logs - (logs - training.scale * residuals).clip(logs.min(), logs.max())
    if sample.caliper_values is not None and sample.caliper_values.size:
        values = np.column_stack([each - group_means(each, cells) for each in sample.caliper_values.T])
        values /= np.where(
            np.ptp(sample.caliper_values, axis=0) > 0, sample.caliper_values.std(axis=0), np.inf
        )
        for arm in (~sample.treatment, sample.treatment):
            left[arm] -= values[arm] @ np.linalg.lstsq(values[arm], left[arm], rcond=1e-8)[0]
    return left
