"""The named outcome models: which learners each one fits, and how out-of-sample error weighs them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from causalmatch.contracts import FloatArray, IntArray, Sample
from causalmatch.data.blocks import map_rows, map_taken
from causalmatch.learners.boosting import learn_boosting
from causalmatch.learners.kernels import PILOT_ROWS, Kernel
from causalmatch.learners.metric import learn_metric
from causalmatch.learners.process import ExactProcess, LandmarkProcess, Process
from causalmatch.learners.regression import CrossFit, Learner, Member, Regression
from causalmatch.learners.steps import overlooked_steps
from causalmatch.learners.training import Training, group_means
from causalmatch.parallel import one_thread

LEARNERS: Mapping[str, Learner] = {"learned-metric kernel": learn_metric, "boosting": learn_boosting}
BLENDS = {
    "auto": ("kernel", "learned-metric kernel", "boosting"),
    "ridge": ("ridge",),
    "kernel": ("kernel", "learned-metric kernel"),
    "boosting": ("boosting",),
}
FOLDS = 4
MOST_CELLS = 128
MANY_ROWS = 50_000
JUDGING_ROWS = 10_000
# With fewer rows in an arm, held-out errors can't tell one model from another.
LEAST_JUDGING_ROWS = 12


# A slope counts only for as much as its squared z-score exceeds this.
CHANCE = 9.0


def fit_blend(name: str, sample: Sample) -> Regression:
    """Fit the outcome model that `name` picks from `BLENDS`."""
    training, kernel, process = fit_process(sample, linear=name == "ridge")
    steps = overlooked_steps(training, process.residuals) if name == "auto" else None
    if steps is not None:
        widened = replace(sample, exog=map_rows(steps.widen, sample.exog))
        training, kernel, process = fit_process(widened, linear=False)
    counts, names = training.in_arm.sum(axis=0), BLENDS[name]
    # With a few well-filled cells the process fits each one's mean, and leaves the others nothing to find.
    saturated = "kernel" in names and training.distinct.sum() <= min(MOST_CELLS, counts.sum() / 50)
    if saturated or counts.max() < LEAST_JUDGING_ROWS:
        names = ("ridge",) if name == "ridge" else ("kernel",)
    with one_thread("blas"):
        own = process.residuals / (1 - (training.rank < PILOT_ROWS) * (training.in_arm @ kernel.optimism))
        folds, judges = _folds(training), training.subsample(JUDGING_ROWS)
        fits = {
            each: CrossFit.fit(training, LEARNERS[each], folds, sample.n_jobs)
            for each in names
            if each in LEARNERS
        }
        errors = np.column_stack(
            [fits[each].residuals(judges) if each in fits else own[judges] for each in names]
        )
        shares, judged = _weigh(errors, training, judges)
        members = {}
        for each, share in zip(names, shares, strict=True):
            if each not in fits:
                members[each] = Member(process, share, process.means, own)
            elif share.any():
                means = fits[each].means()
                members[each] = Member(fits[each], share, means, training.endog - means[training.in_arm])
    residuals = np.sum([training.in_arm @ each.shares * each.residuals for each in members.values()], axis=0)
    residuals[judges] = judged
    residuals = group_means(residuals, training.twins)
    # Repeated covariates would pass chance off as evidence.
    rows = training.subsample(JUDGING_ROWS, training.distinct)
    predicted = np.sum([each.shares * each.means[rows] for each in members.values()], axis=0)
    predicted[training.in_arm[rows]] = (training.endog - residuals)[rows]
    return Regression(
        training, members, residuals, process, selection_slopes(training, kernel, rows, predicted), steps
    )


def selection_slopes(training: Training, kernel: Kernel, rows: IntArray, predicted: FloatArray) -> FloatArray:
    """For each arm, the log-odds of treatment per unit of its prediction, given the suspected confounders.

    `predicted`, of shape (rows, 2), is out of sample. What a model has failed to learn of the function is likely
    to drive treatment at the same rate as what it has learned.
    """
    suspects = np.vstack(
        list(map_taken(lambda block: kernel.points(block).suspects, training.exog, rows, width=512))
    )
    controls = np.column_stack([np.ones(len(rows)), suspects])
    targets = np.column_stack([training.treatment[rows], predicted])
    left = targets - controls @ np.linalg.lstsq(controls, targets, rcond=1e-6)[0]
    products, squares = left[:, 0] @ left[:, 1:], np.square(left).sum(axis=0) + 1e-6 * len(rows)
    squared_z = max(len(rows) - controls.shape[1], 0) * np.square(products) / (squares[0] * squares[1:])
    # A linear probability's slope, over the treatment's variance, is about that of the log-odds.
    slopes = products / squares[1:] / (squares[0] / len(rows))
    return slopes * (1 - CHANCE / np.maximum(squared_z, CHANCE))


def fit_process(sample: Sample, *, linear: bool) -> tuple[Training, Kernel, Process]:
    """Solve exactly where that is quick, or where columns are too many for landmarks to do as well."""
    training = Training.from_sample(sample)
    n_rows, n_columns = training.exog.shape
    most_rows = 5000 if n_columns > 100 else 2000
    if linear:
        most_rows = min(most_rows, 3 * n_columns)
    with one_thread("blas"):
        kernel = Kernel.fit(training, linear=linear)
        return training, kernel, (ExactProcess if n_rows <= most_rows else LandmarkProcess)(training, kernel)


def _folds(training: Training) -> IntArray:
    """Deal the rows into folds. Of very many, one subsample is enough to fit a model for all the rest."""
    if len(training.rank) <= MANY_ROWS:
        return training.folds(FOLDS)
    half = training.in_arm @ training.in_arm.sum(axis=0) // 2
    return (training.rank < np.minimum(half, MANY_ROWS // 2)).astype(np.intp)


def _weigh(errors: FloatArray, training: Training, rows: IntArray) -> tuple[FloatArray, FloatArray]:
    """Each model's share in each arm, and the blend's residuals in `rows` under shares chosen without them."""
    shares, residuals = np.empty((errors.shape[1], 2)), np.empty(len(rows))
    folds = training.folds(10)[rows]
    for arm, in_arm in enumerate(training.in_arm[rows].T):
        shares[:, arm] = _best_shares(errors[in_arm])
        for fold in np.unique(folds[in_arm]):
            held = in_arm & (folds == fold)
            residuals[held] = errors[held] @ _best_shares(errors[in_arm & ~held])
    return shares, residuals


def _best_shares(errors: FloatArray) -> FloatArray:
    """The convex combination of the columns with the least sum of squares."""
    size = np.linalg.norm(errors[:, 0])
    if len(errors) < LEAST_JUDGING_ROWS or size < 1e-9:
        return np.eye(errors.shape[1])[0]
    # Asking softly for a sum of 1 changes the solution's length, but not its direction.
    shares = nnls(np.vstack([errors / size, np.ones(errors.shape[1])]), np.r_[np.zeros(len(errors)), 1])[0]
    return shares / shares.sum()
