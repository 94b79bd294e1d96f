"""Corrections to the weights of matches that weren't made for balance. Neither sees the outcome."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from causalmatch.contracts import FloatArray, IntArray, Matches, Sample
from causalmatch.learners.blend import fit_process
from causalmatch.learners.training import group_means
from causalmatch.methods.features import Features
from causalmatch.methods.tilting import CandidateLists

# An arm with fewer rows can't show which weights its covariates predict.
LEAST_ROWS = 20
# This many exact matches, sharing by survey weight, stand for the population as they are.
FULL_CELL = 10


def with_balance(sample: Sample, weights: FloatArray) -> FloatArray:
    """Tilt the matches of each stratum towards balance, as balanced matching does those of each unit.

    A model that is tuned for prediction shrinks its fit, so it corrects only a part of any gap.
    """
    target, weights, n_rows = sample.target, weights.copy(), len(weights)
    strata = np.zeros(n_rows, np.intp) if sample.strata is None else sample.strata
    features = Features(
        sample.exog, sample.treatment, sample.estimand, target, sample.matches.sample_weight, sample.n_jobs
    )
    for arm in sample.in_arm.T:
        if len(rows := np.flatnonzero(arm & (weights > target))):
            usage, stratum = (weights - target)[rows], np.unique(strata[rows], return_inverse=True)[1]
            demand, candidates = np.bincount(stratum, usage), np.arange(len(rows))
            start = sparse.csr_array((usage / demand[stratum], (stratum, candidates)))
            members = sparse.csr_array((np.ones(len(rows)), (rows, candidates)), (n_rows, len(rows)))
            tilt = CandidateLists(features, start, demand / demand.sum(), members, arm, target).balance()
            weights[rows] = target[rows] + demand.sum() * tilt.usage
    return weights


def with_survey_correction(sample: Sample) -> FloatArray:
    """Make a unit's few matches stand for the population, and not for the sample.

    A lone match inherits its unit's survey weight, and its own cancels. If sampling favoured high or low outcomes
    at given covariates, that leaves a bias. Weighting each match by its survey weight, relative to the weight that
    its covariates predict, removes it. The total of each arm in each stratum stays.
    """
    treatment, logs, extra = (
        sample.treatment,
        np.log(sample.matches.sample_weight),
        np.zeros(len(sample.treatment)),
    )
    if not np.ptp(logs):
        return sample.weights
    # Exact strata already carry their part of the weights over to the matches.
    cells = treatment + (0 if sample.strata is None else 2 * sample.strata)
    logs -= group_means(logs, cells)
    present, even = _usage_to_reweight(sample.matches)
    rows = (present > 0) & (np.bincount(treatment) >= LEAST_ROWS)[treatment.astype(int)]
    if rows.any() and np.abs(logs[rows]).max() > 1e-9:
        wanted = (even * np.exp(_unexplained(logs, sample, cells)))[rows]
        wanted *= group_means(present[rows], cells[rows]) / group_means(wanted, cells[rows])
        extra[rows] = wanted - present[rows]
    return sample.weights + extra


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
