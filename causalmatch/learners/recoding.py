"""A stack of learners on covariates that are recoded for it, with fixed effects for what it can't learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from causalmatch.contracts import Block, BoolArray, FloatArray, OutcomeModel, Sample
from causalmatch.data.blocks import keep_columns
from causalmatch.data.factors import in_shared_cells, many_level_factors
from causalmatch.data.layout import join_columns, pooled
from causalmatch.data.outliers import Outliers
from causalmatch.learners.blend import BLENDS, fit_blend
from causalmatch.learners.derived import with_derived
from causalmatch.learners.levels import LevelModel, WithinRegression
from causalmatch.learners.regression import OutcomeFit, Regression
from causalmatch.learners.training import Training, outcome_limits


@dataclass(frozen=True)
class Recoding:
    """Leaves out the dummies of small levels, and adds the columns that each of `derivations` gives in turn."""

    kept: BoolArray
    derivations: Sequence[Callable[[Block], Block]]

    def __call__(self, block: Block) -> Block:
        if not self.kept.any():
            return np.zeros((block.shape[0], 1))
        block = block if self.kept.all() else block[:, np.flatnonzero(self.kept)]
        for derive in self.derivations:
            block = join_columns([block, derive(block)])
        return block


@dataclass(frozen=True)
class RecodedModel:
    """A model of recoded rows, plus any fixed effects, within `limits`."""

    recoding: Recoding
    stack: OutcomeModel
    levels: LevelModel | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        recoded = self.recoding(exog)
        levels = 0 if self.levels is None else self.levels.predict(exog, recoded)
        return (self.stack.predict(recoded) + levels).clip(*self.limits)


@dataclass(frozen=True)
class RecodedRegression:
    """The fitted `stack`, and the regression that takes its residuals if there are many-level factors."""

    recoding: Recoding
    stack: Regression
    within: WithinRegression | None

    @classmethod
    def fit(cls, name: str, sample: Sample) -> Self:
        """Fit the stack that `name` picks from `BLENDS`."""
        found = many_level_factors(sample.exog, n_jobs=sample.n_jobs)
        # Within a factor that tells the treatment there is nothing to compare, which the overlap check reports.
        factors = [factor for factor in found if in_shared_cells(factor.codes, sample.treatment).any()]
        kept = np.ones(sample.exog.shape[1], bool)
        for factor in factors:
            kept[factor.columns[factor.small]] = False
        matrix = pooled(keep_columns(sample.exog, kept)) if kept.any() else np.zeros((len(sample.endog), 1))
        outliers = Outliers.find(matrix, n_jobs=sample.n_jobs)
        matrix, endog, within = outliers.widen(matrix), sample.endog, None
        scaler = outliers.scaler(matrix, n_jobs=sample.n_jobs)
        if factors:
            survey = np.ones(len(endog)) if sample.sample_weight is None else sample.sample_weight
            within = WithinRegression(factors, matrix, scaler, sample.treatment, endog, survey, sample.levels)
            endog = endog - within.held_out_levels(endog)
        training = Training.from_sample(replace(sample, exog=matrix, endog=endog), scaler)
        derivations: list[Callable[[Block], Block]] = [outliers.copy_block] * bool(outliers.copies)
        if "kernel" in BLENDS[name]:
            training, derived = with_derived(training, outliers)
            derivations += derived
        return cls(Recoding(kept, derivations), fit_blend(name, training), within)

    def evaluate(self, sample: Sample) -> OutcomeFit:
        """As `Regression.evaluate`."""
        fit, within, in_arm = self.stack.evaluate(sample), self.within, sample.in_arm
        if within is None:
            return replace(fit, model=RecodedModel(self.recoding, fit.model))
        levels, added = within.fit(sample.endog - fit.fitted[in_arm])
        fitted = fit.fitted + added
        noise = within.as_noise(sample.endog - fitted[in_arm], sample.clusters)
        # The row's outcome less its noise, and the same moved by the effect.
        means = fit.means + np.array([0, levels.treated])
        means += (sample.endog - noise - means[in_arm])[:, None]
        n_levels = sum(len(np.unique(factor.codes)) for factor in within.factors)
        return replace(
            fit,
            model=RecodedModel(self.recoding, fit.model, levels, outcome_limits(sample.endog)),
            means=means,
            fitted=fitted,
            residuals=noise,
            description=f"{fit.description}; fixed effects for {n_levels:,} levels",
            implied_weights=within.implied_weights(sample.gaps),
            shared_error=None,
        )
