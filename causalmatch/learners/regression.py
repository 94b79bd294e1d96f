"""Outcome models, and their predictions for rows that they never saw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np

from causalmatch.contracts import BoolArray, FloatArray, IntArray, OutcomeModel, Sample
from causalmatch.data.blocks import map_blocks, map_taken, take_columns
from causalmatch.data.randomness import by_fold, deal, group_keys, scramble
from causalmatch.learners.process import Process
from causalmatch.learners.training import Training, group_means
from causalmatch.parallel import one_thread, run_tasks

SECOND_STAGE = "splines of the residuals"
LEAST_UNEXPLAINED = 0.1

Learner: TypeAlias = Callable[[Training, BoolArray], OutcomeModel]
"""Fits `training.endog` on the rows that a mask allows."""


@dataclass(frozen=True)
class Mixture:
    """`offset` plus a weighted sum of models, within `limits`."""

    models: Sequence[OutcomeModel]
    weights: FloatArray
    offset: FloatArray | float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        total = np.zeros((exog.shape[0], 2)) + self.offset
        for model, weight in zip(self.models, self.weights, strict=True):
            if weight:
                total += weight * model.predict(exog)
        return total.clip(*self.limits)


@dataclass(frozen=True)
class OutcomeFit:
    """An outcome model, evaluated on the rows that it was fitted to.

    Attributes
    ----------
    model : OutcomeModel
    means : (n, 2) floats
        What `model` expects of each row, untreated and treated.
    fitted : (n, 2) floats
        The predictions that enter the estimate. Where the model can overfit, they are out of sample.
    residuals : (n,) floats
        Out-of-sample residuals in each row's own arm. They measure the noise.
    description : str
        The model in a few words, for the summary.
    implied_weights : (n, 2) floats, optional
        What each outcome adds to `N` times each arm's mean through an in-sample fit, on top of its weight.
    bias_covariance : (2, 2) floats
        Of the bias that the model's errors leave in the two arms' means.
    shared_error : (n, 2) floats, optional
        The part of each prediction that was learned from other rows of the same cluster.
    """

    model: OutcomeModel
    means: FloatArray
    fitted: FloatArray
    residuals: FloatArray
    description: str
    _: KW_ONLY
    implied_weights: FloatArray | None = None
    bias_covariance: FloatArray = field(default_factory=lambda: np.zeros((2, 2)))
    shared_error: FloatArray | None = None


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
        return Mixture(self.models, sizes / sizes.sum())

    @cached_property
    def means(self) -> FloatArray:
        """What `model` predicts, shape (n, 2)."""
        model = self.model
        own = model.weights[self.folds, None] * self.held_out
        return own + self._stack(partial(_by_other_folds, model), self.folds)

    @cached_property
    def held_out(self) -> FloatArray:
        """Each row's predictions by the model that never saw it, shape (n, 2)."""
        return self._stack(self._out_of_fold, self.folds)

    def residuals(self, rows: IntArray) -> FloatArray:
        """The out-of-fold residuals of some `rows`."""
        if len(rows) == len(self.folds):
            return (self.training.endog - self.held_out[self.training.in_arm])[rows]
        blocks = map_taken(self._out_of_fold, self.training.exog, rows, self.folds[rows], width=512)
        return self.training.endog[rows] - np.vstack(list(blocks))[self.training.in_arm[rows]]

    def shared_error(self, clusters: IntArray) -> FloatArray:
        """What `held_out` loses when the models are fitted again with whole clusters as folds."""
        training = self.training
        keys = group_keys(scramble(training.twins.astype(np.uint64)), clusters)
        folds = deal(np.argsort(np.argsort(keys)), len(self.models))[clusters]
        return self.held_out - self.fit(training, self.learner, folds, self.n_jobs).held_out

    @property
    def _out_of_fold(self) -> Callable[[Any, IntArray], FloatArray]:
        return partial(by_fold, [model.predict for model in self.models])

    def _stack(self, predict: Callable[..., FloatArray], *aligned: Any) -> FloatArray:
        blocks = map_blocks(
            predict, self.training.exog, *aligned, width=512, n_jobs=self.n_jobs, label="Predicting"
        )
        return np.vstack(list(blocks))


@dataclass(frozen=True)
class Regression:
    """A weighted sum of fitted learners. It has seen no design, so one fit serves every estimand.

    Attributes
    ----------
    members, shares : the learners by name, and the weight of each
    residuals : (n,) floats
        Out of sample, in the units of `Training.endog`.
    process : Process or None
        Measures what stays unlearned, whether or not it is a member.
    """

    training: Training
    members: Mapping[str, Process | CrossFit]
    shares: FloatArray
    residuals: FloatArray
    process: Process | None = None

    def evaluate(self, sample: Sample) -> OutcomeFit:
        """The predictions for a sample with the rows that it was fitted to, and their errors' part in its estimate."""
        training, members, weights = (
            self.training,
            list(self.members.values()),
            self.training.scale * self.shares,
        )

        def total(parts: list[FloatArray]) -> FloatArray:
            return np.tensordot(weights, parts, 1)

        means, fitted = (
            (training.centres + total(parts)).clip(*training.limits)
            for parts in ([each.means for each in members], [each.held_out for each in members])
        )
        # Equal rows share one prediction, so exact matches get no correction, and their order doesn't matter.
        fitted = np.column_stack([group_means(column, training.alike) for column in fitted.T])
        if training.person is not None:
            # The other arm's model has seen the person's other rows.
            means = fitted
        n_independent = len(fitted) if sample.unit is None else sample.unit.max() + 1
        shared_error = None
        with one_thread("blas"):
            if sample.clusters is not None and sample.clusters.max() + 1 < n_independent:
                shared_error = total([each.shared_error(sample.clusters) for each in members])
            bias_covariance = self._bias_covariance(sample, fitted)
        return OutcomeFit(
            Mixture([each.model for each in members], weights, training.centres, training.limits),
            means,
            fitted,
            training.scale * self.residuals,
            self._describe(),
            bias_covariance=bias_covariance,
            shared_error=shared_error,
        )

    def _bias_covariance(self, sample: Sample, fitted: FloatArray) -> FloatArray:
        """The mean square of `Σ gaps (f - fitted) / N` for both arms' true means `f`, beyond what residuals show."""
        if self.process is None:
            return np.zeros((2, 2))
        process, in_arm, total = self.process, self.training.in_arm, sample.target.sum()
        # A stack that predicts better than the process leaves less of the function unlearned.
        ours, theirs = (np.square(each) @ in_arm + 1e-12 for each in (self.residuals, process.residuals))
        scale = np.minimum(ours / theirs, 1) * self.training.scale**2
        posterior = scale * process.posterior_variance(sample.gaps).clip(0)
        # A left-out residual holds its own row's posterior variance already.
        own = process.leverage / (1 - process.leverage) * (in_arm @ process.noise)
        shown = scale * ((np.square(sample.weights - sample.target) * own) @ in_arm)

        # What is unlearned may drive treatment, at most as the learned part does (Altonji, Elder and Taber 2005).
        # The imbalance in the index is systematic. The error of its slope counts above, and not once more here.
        gaps = _without(self.training, self.training.index, sample.gaps)
        diffuse = scale * process.posterior_variance(gaps).clip(0) if self.training.index else posterior
        unlearned = diffuse / (np.square(gaps).sum(axis=0) + 1e-9)
        shift, spread = self._shift_and_spread(fitted)
        imputed = np.array([-1, 1]) * (sample.target @ ~in_arm) / total
        most = imputed * shift * unlearned / (spread + unlearned + 1e-300)
        # None of that bias and all of it are taken as equally likely.
        return np.diag((posterior - shown).clip(0)) / total**2 + np.outer(most, most) / 2

    def _shift_and_spread(self, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The arms' difference in each column of `fitted`, and its variance.

        Rules were picked for driving the treatment, so they say nothing of what wasn't, and are taken out of both.
        """
        training = self.training
        values = np.column_stack([training.treatment, fitted])
        values = _without(training, training.rules, values - values.mean(axis=0))
        treatment, fitted = values[:, 0], values[:, 1:]
        # Rules can single out each unit of a tiny arm, and leave only rounding errors to divide by.
        least = LEAST_UNEXPLAINED * len(treatment) * training.treatment.var()
        return treatment @ fitted / max(treatment @ treatment, least), fitted.var(axis=0)

    def _describe(self) -> str:
        pairs = zip(self.shares, self.members, strict=True)
        used = sorted(
            ((share, name) for share, name in pairs if share >= 0.005 and name != SECOND_STAGE), reverse=True
        )
        stack = used[0][1] if len(used) == 1 else ", ".join(f"{name} {share:.0%}" for share, name in used)
        return stack + f", then {SECOND_STAGE}" * (SECOND_STAGE in self.members)


def _by_other_folds(mixture: Mixture, block: Any, folds: IntArray) -> FloatArray:
    """The part of a mixture's predictions that the models of each row's other folds give."""
    total = np.zeros((len(folds), 2))
    for fold, (model, weight) in enumerate(zip(mixture.models, mixture.weights, strict=True)):
        if weight and (others := folds != fold).any():
            total[others] += weight * model.predict(block[others])
    return total


def _without(training: Training, columns: range, values: FloatArray) -> FloatArray:
    """The residuals of centred `values` on some columns."""
    if not columns:
        return values
    terms = take_columns(training.exog, np.array(columns))
    terms -= terms.mean(axis=0)
    return values - terms @ np.linalg.lstsq(terms, values, rcond=1e-8)[0]
