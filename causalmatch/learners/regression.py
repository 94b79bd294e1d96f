"""Outcome models fitted out of sample, and the correction that they make for a design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np

from causalmatch.contracts import BoolArray, FloatArray, IntArray, OutcomeModel, Sample
from causalmatch.data.blocks import map_blocks, map_taken
from causalmatch.data.randomness import by_fold, deal, group_keys, scramble
from causalmatch.learners.process import Process
from causalmatch.learners.steps import SteppedModel, Steps
from causalmatch.learners.training import Training, group_means
from causalmatch.parallel import one_thread, run_tasks

Learner: TypeAlias = Callable[[Training, BoolArray], OutcomeModel]
"""Fits `training.endog` on the rows that a mask allows."""


# One pass leaves the shrinkage bias that suits prediction. An average needs less bias, and can afford it.
BALANCING_PASSES = 3


@dataclass(frozen=True)
class OutcomeFit:
    """An outcome model, evaluated on the rows that it was fitted to.

    Attributes
    ----------
    model : OutcomeModel
    means : (n, 2) floats
        Each row's expected outcome, untreated and treated.
    residuals : (n,) floats
        Out-of-sample residuals in each row's own arm. They measure the noise.
    description : str
        The model in a few words, for the summary.
    scored : (n, 2) floats, optional
        The predictions that correct the estimate, if not `means`.
    shifts : (2,) floats
        Added to each arm's imputed outcomes.
    implied_weights : (n,) floats, optional
        What each outcome adds to `N` times its own arm's mean through the correction, on top of `F + K`.
    bias_covariance : (2, 2) floats
        Of the bias that the correction leaves in the two arms' means.
    shared_error : (n, 2) floats, optional
        The part of each prediction that was learned from other rows of the same cluster.
    """

    model: OutcomeModel
    means: FloatArray
    residuals: FloatArray
    description: str
    _: KW_ONLY
    scored: FloatArray | None = None
    shifts: FloatArray = field(default_factory=lambda: np.zeros(2))
    implied_weights: FloatArray | None = None
    bias_covariance: FloatArray = field(default_factory=lambda: np.zeros((2, 2)))
    shared_error: FloatArray | None = None


@dataclass(frozen=True)
class Mixture:
    """`offset` plus a weighted sum of models, within `limits`. `weights` has shape (models, 2)."""

    models: Sequence[OutcomeModel]
    weights: FloatArray
    offset: FloatArray | float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        total = np.zeros((exog.shape[0], 2)) + self.offset
        for model, weights in zip(self.models, self.weights, strict=True):
            if weights.any():
                total += weights * model.predict(exog)
        return total.clip(*self.limits)


@dataclass(frozen=True)
class CrossFit:
    """A model for each fold, fitted without that fold's rows. `folds` has shape (n,)."""

    training: Training
    learner: Learner
    folds: IntArray
    models: Sequence[OutcomeModel]
    n_jobs: int | None

    @classmethod
    def fit(cls, training: Training, learner: Learner, folds: IntArray, n_jobs: int | None) -> Self:
        """Fit every fold's model."""

        def learn(fold: int) -> OutcomeModel:
            return learner(training, folds != fold)

        models = list(run_tasks(learn, range(folds.max() + 1), n_jobs=n_jobs, label="Cross-fitting"))
        return cls(training, learner, folds, models, n_jobs)

    @property
    def model(self) -> Mixture:
        """The folds' models averaged by the folds' sizes. That of a slight fold isn't worth its time."""
        sizes = np.bincount(self.folds).astype(float)
        sizes[sizes < sizes.max() / 3] = 0
        return Mixture(self.models, np.tile(sizes[:, None] / sizes.sum(), 2))

    def residuals(self, rows: IntArray) -> FloatArray:
        """The out-of-fold residuals of `rows`."""
        training = self.training
        blocks = map_taken(
            partial(by_fold, [model.predict for model in self.models]),
            training.exog,
            rows,
            self.folds[rows],
            width=512,
        )
        return training.endog[rows] - np.vstack(list(blocks))[training.in_arm[rows]]

    def means(self) -> FloatArray:
        """Shape (n, 2): each row's own arm out of fold, and its other arm as `model` predicts it."""
        weights, in_arm = self.model.weights, self.training.in_arm
        models = self.models

        def predict(block: Any, folds: IntArray, in_arm: BoolArray) -> FloatArray:
            average, own = np.zeros(in_arm.shape), np.empty(in_arm.shape)
            for fold, model in enumerate(models):
                rows = np.flatnonzero(folds == fold)
                if weights[fold].any():
                    both = model.predict(block)
                    average += weights[fold] * both
                    own[rows] = both[rows]
                elif len(rows):
                    own[rows] = model.predict(block[rows])
            return np.where(in_arm, own, average)

        means = self._stack(predict, self.folds, in_arm)
        # Which of two identical rows fell in which fold depends on their order.
        means[in_arm] = group_means(means[in_arm], self.training.twins)
        return means

    def means_without(self, clusters: IntArray) -> FloatArray:
        """Shape (n, 2): predictions from models that were fitted again, with whole clusters as folds."""
        keys = group_keys(scramble(self.training.twins.astype(np.uint64)), clusters)
        folds = deal(np.argsort(np.argsort(keys)), len(self.models))[clusters]
        refitted = self.fit(self.training, self.learner, folds, self.n_jobs)
        return self._stack(partial(by_fold, [model.predict for model in refitted.models]), folds)

    def _stack(self, predict: Callable[..., FloatArray], *aligned: Any) -> FloatArray:
        blocks = map_blocks(
            predict, self.training.exog, *aligned, width=512, n_jobs=self.n_jobs, label="Predicting"
        )
        return np.vstack(list(blocks))


@dataclass(frozen=True)
class Member:
    """One model of a blend, in the units of `Training.endog`. `shares` holds its weight in each arm."""

    source: Process | CrossFit
    shares: FloatArray
    means: FloatArray
    residuals: FloatArray


@dataclass(frozen=True)
class Regression:
    """It has seen no matches, so one fit serves every estimand.

    Attributes
    ----------
    members : by name
    residuals : (n,) floats
        Of the blend, out of sample.
    process : Process or None
        Balances what the matches leave unbalanced, whether or not it is a member.
    selection : (2,) floats
        The log-odds of treatment per unit of each arm's function: see `selection_slopes`.
    steps : Steps or None
        What was added to the covariates in `training`.
    """

    training: Training
    members: Mapping[str, Member]
    residuals: FloatArray
    process: Process | None = None
    selection: FloatArray = field(default_factory=lambda: np.zeros(2))
    steps: Steps | None = None

    def correct(self, sample: Sample) -> OutcomeFit:
        """Evaluate the blend for the matches of a sample with the rows that it was fitted to."""
        training, members, scale = self.training, list(self.members.values()), self.training.scale
        weights = scale * np.array([member.shares for member in members])
        model = Mixture(
            [member.source.model for member in members], weights, training.centres, training.limits
        )
        means = training.centres + scale * sum(member.shares * member.means for member in members)
        with one_thread("blas"):
            shifts, implied, bias = self._balance(sample)
            shared_error = None if sample.clusters is None else scale * self._shared_error(sample.clusters)
        return OutcomeFit(
            model if self.steps is None else SteppedModel(self.steps, model),
            means.clip(*training.limits),
            scale * self.residuals,
            self._describe(sample) + ("" if self.steps is None else "; with thresholds added"),
            scored=scale * (self._cross_fitted + self._process_part),
            shifts=scale * shifts,
            implied_weights=implied,
            bias_covariance=bias * (scale / sample.target.sum()) ** 2,
            shared_error=shared_error,
        )

    @cached_property
    def _cross_fitted(self) -> FloatArray:
        """The cross-fitted members' part of the means, made equal for equal rows: exact matches need none."""
        total = self._part(CrossFit)
        return np.column_stack([group_means(column, self.training.pattern) for column in total.T])

    @cached_property
    def _process_part(self) -> FloatArray:
        return self._part(Process)

    def _part(self, kind: type) -> FloatArray:
        parts = (
            member.shares * member.means
            for member in self.members.values()
            if isinstance(member.source, kind)
        )
        return sum(parts, np.zeros(self.training.in_arm.shape))

    def _balance(self, sample: Sample) -> tuple[FloatArray, FloatArray | None, FloatArray]:
        """What balancing adds to each arm's imputed outcomes, its weights, and the covariance of its miss."""
        if self.process is None:
            return np.zeros(2), None, np.zeros((2, 2))
        process, in_arm, gaps = self.process, self.training.in_arm, sample.gaps
        implied, miss = process.balance(gaps, BALANCING_PASSES)
        # The weights take the place of the process's own correction, and act on what the others leave.
        left = self.training.endog - self._cross_fitted[in_arm]
        totals = (implied * left) @ in_arm - np.sum(gaps * self._process_part, axis=0)
        imputed = sample.target @ ~in_arm
        shifts = np.divide(totals, imputed, out=np.zeros(2), where=imputed > 0)
        # Left-out residuals hold some of the fit's uncertainty already. Only what exceeds that is added.
        odds = process.leverage / (1 - process.leverage)
        shown = (np.square(sample.weights - sample.target + implied) * odds) @ in_arm * process.noise
        # A blend that predicts better than the process leaves less of the function to be unbalanced.
        ours, theirs = (np.square(each) @ in_arm + 1e-12 for each in (self.residuals, process.residuals))
        unlearned = np.minimum(ours / theirs, 1)
        # Where what stays unbalanced drives treatment, it differs between the arms by its variance times
        # the slope. The true share of that lies between none and all, so half is removed, give or take half.
        variance = unlearned * miss / (np.square(gaps - implied[:, None] * in_arm).sum(axis=0) + 1e-9)
        spread = np.sqrt(variance.clip(0))
        # The rule holds for mild selection only, so the difference stops at half a standard deviation.
        drift = np.array([0.5, -0.5]) * spread * np.clip(self.selection * spread, -0.5, 0.5)
        covariance = np.diag(unlearned * np.maximum(miss - shown, 0)) + np.outer(
            drift * imputed, drift * imputed
        )
        return shifts + drift, implied, covariance

    def _shared_error(self, clusters: IntArray) -> FloatArray:
        shared_error = np.zeros(self.training.in_arm.shape)
        if np.bincount(clusters).max() == 1:
            return shared_error
        for member in self.members.values():
            if isinstance(member.source, Process):
                shared_error += member.shares * member.source.shared_error(self.training, clusters)
            else:
                shared_error += member.shares * (member.means - member.source.means_without(clusters))
        return shared_error

    def _describe(self, sample: Sample) -> str:
        """The members, with their shares in the arms that supply matches."""
        usage = sample.target @ ~self.training.in_arm
        shares = {name: member.shares @ usage / usage.sum() for name, member in self.members.items()}
        used = sorted((name for name in shares if shares[name] >= 0.005), key=lambda name: -shares[name])
        return used[0] if len(used) == 1 else ", ".join(f"{name} {shares[name]:.0%}" for name in used)
