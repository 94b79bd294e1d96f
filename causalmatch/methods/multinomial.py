"""The generalised propensity score of a treatment with several levels (Imbens 2000), and the weights from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import log_softmax, logsumexp

from causalmatch.contracts import (
    ArmTerms,
    Block,
    BoolArray,
    Estimand,
    FloatArray,
    IntArray,
    Matrix,
    Sample,
    Weighting,
)
from causalmatch.data.blocks import dense, sum_blocks
from causalmatch.data.cohort import Cohort
from causalmatch.data.frames import listed
from causalmatch.exceptions import DataError, warn
from causalmatch.methods.columns import Columns
from causalmatch.methods.linearization import CellMeans
from causalmatch.methods.score import StratumIntercepts
from causalmatch.methods.strata import scaled_to_target
from causalmatch.methods.study import Study
from causalmatch.parallel import one_thread
from causalmatch.representations.propensity import ALWAYS_FEW, Propensity, people_by_arm

MOST_COEFFICIENTS = 2000
MOST_STEPS = 100
# Of the fall in the mean log-likelihood that a further step promises.
PRECISION = 1e-14
# Where no maximum exists, the chances that are on their way to zero end far below this.
NO_CHANCE = 1e-9


@dataclass(frozen=True)
class Multinomial:
    """A multinomial logit by maximum likelihood. The first level's log odds are 0.

    Attributes
    ----------
    columns : the covariates, and any intercepts of the exact strata
    arm : (n,) ints, each row's level
    weights : (n,) floats with mean 1
    coefficients : (1 + columns, levels - 1) floats, with the intercepts first
    """

    columns: Columns
    arm: IntArray
    weights: FloatArray
    coefficients: FloatArray

    @staticmethod
    def suits(cohort: Cohort) -> bool:
        """Whether the columns are few enough that a fit in sample won't separate the levels by chance."""
        sizes, width = np.bincount(cohort.arm), cohort.covariates.matrix.shape[1]
        few = width <= max(
            1, min(ALWAYS_FEW, 2 * sizes.mean() / 3), people_by_arm(cohort.arm, cohort.unit).min() / 3
        )
        return bool(few and width * (len(sizes) - 1) <= MOST_COEFFICIENTS)

    @classmethod
    def fit(cls, cohort: Cohort, weights: FloatArray, *, by_stratum: bool = True) -> Self:
        """Newton's method, with intercepts `by_stratum`. Constant and collinear columns do no harm."""
        matrix, names = cohort.covariates.matrix, list(cohort.covariates.names)
        if by_stratum and (intercepts := StratumIntercepts.of(cohort)) is not None:
            matrix, names = intercepts.beside(matrix), [*names, *intercepts.names]
        columns = Columns.scaled(matrix, names)
        model = cls(columns, cohort.arm, weights, np.zeros((1 + len(columns), cohort.arm.max())))
        with one_thread("blas"):
            for _ in range(MOST_STEPS):
                gradient = model._totals(model._scores)
                step, length = model._solve(gradient), 1.0
                promised = np.sum(step * gradient) / len(weights)
                while True:
                    trial = replace(model, coefficients=model.coefficients + length * step)
                    if trial._likelihood >= model._likelihood - 1e-13:
                        break
                    length /= 2
                model = trial
                if promised < PRECISION:
                    return model
        raise DataError(
            f"The multinomial model of the treatment didn't converge in {MOST_STEPS} steps. Remove nearly collinear "
            'covariates, or use method="balanced".'
        )

    @cached_property
    def log_chances(self) -> FloatArray:
        """Shape (n, levels)."""
        return log_softmax(np.pad(self._times(self.coefficients), [(0, 0), (1, 0)]), axis=1)

    @cached_property
    def chances(self) -> FloatArray:
        """Shape (n, levels)."""
        return np.exp(self.log_chances)

    def influence(self, gradients: FloatArray) -> FloatArray:
        """What each row adds to a sum through its part in the fit (Lunceford and Davidian 2004), shape (n,).

        `gradients`, shape (n, levels), are the sum's derivatives by each row's log odds.
        """
        return np.sum(self._scores * self._times(self._solve(self._totals(gradients[:, 1:]))), axis=1)

    def warn_of_separation(self, labels: list[str]) -> None:
        """Name the levels that some rows can't have, and the columns with the steepest slopes."""
        if (impossible := self.chances < NO_CHANCE).any():
            slopes = pd.Series(np.abs(self.coefficients[1:]).max(axis=1), self.columns.names)
            warn(
                f"Separation by {listed(slopes.index[slopes > slopes.max() / 2])}: {impossible.any(axis=1).sum():,} "
                f"rows have in effect no chance of {listed(np.array(labels, object)[impossible.any(axis=0)])}, so no "
                "weights can stand in for them there. Merge rare levels, or leave those rows out."
            )

    def score_of(self, level: int, asked: Propensity) -> "LevelScore":
        """One level's chance, to match on, on the scale that was `asked` for."""
        return LevelScore(
            as_probability=asked.as_probability or asked.link == "probability",
            expand=self.columns.expand,
            coefficients=np.pad(self.coefficients, [(0, 0), (1, 0)]),
            level=level,
            description=self.describe(),
        )

    def describe(self) -> str:
        """The model, for a summary."""
        return "survey-weighted " * bool(np.ptp(self.weights)) + "multinomial logit"

    @cached_property
    def _likelihood(self) -> float:
        return float(self.weights @ self.log_chances[np.arange(len(self.arm)), self.arm] / len(self.arm))

    @cached_property
    def _scores(self) -> FloatArray:
        return self.weights[:, None] * (np.eye(self.chances.shape[1])[self.arm] - self.chances)[:, 1:]

    @cached_property
    def _inverse_information(self) -> FloatArray:
        columns = self.columns
        information = sum_blocks(
            partial(_information, columns.expand),
            columns.matrix,
            self.chances[:, 1:],
            self.weights,
            width=3 * len(columns),
        )
        sizes = np.sqrt(information.diagonal() + 1e-300)
        return linalg.pinvh(information / np.outer(sizes, sizes), rtol=1e-13) / np.outer(sizes, sizes)

    def _solve(self, totals: FloatArray) -> FloatArray:
        return (self._inverse_information @ totals.T.ravel()).reshape(totals.T.shape).T

    def _totals(self, terms: FloatArray) -> FloatArray:
        return np.vstack([terms.sum(axis=0), self.columns.totals(terms).T])

    def _times(self, coefficients: FloatArray) -> FloatArray:
        return coefficients[0] + self.columns.times(coefficients[1:])


@dataclass(kw_only=True)
class LevelScore(Propensity):
    """A level's chance under a multinomial logit that is fitted already.

    A logit of its own against the rest would miss that a middle dose is rare at both ends of a covariate.
    """

    expand: Callable[[Block], Block]
    coefficients: FloatArray
    level: int
    description: str

    def fit(self, exog: Matrix, treatment: BoolArray, **_: Any) -> Self:
        """Nothing is left to fit."""
        return self

    def logit(self, block: Block) -> FloatArray:
        """The log odds of the level against the rest, shape (rows,)."""
        logs = self.coefficients[0] + self.expand(block) @ self.coefficients[1:]
        return logs[:, self.level] - logsumexp(np.delete(logs, self.level, axis=1), axis=1)

    def describe(self) -> str:
        """The model, for a summary."""
        return self.description + ", as a probability" * self.as_probability


@dataclass(frozen=True)
class MultinomialWeights:
    """A method for one `level` against the rest: its rows get `h` over their chance of it (Li and Li 2019).

    `h` is 1 for the ATE, the chance of the `focal` level for an effect on its units, and for the ATO one over the
    sum of the inverse chances. It is its own `Linearization`.
    """

    score: Multinomial
    level: int
    estimand: Estimand
    focal: int | None
    cells: IntArray

    accepts_sparse: ClassVar[bool] = True

    def design(self, study: Study, *, rng: np.random.Generator) -> Weighting:
        """Weight the level, and the rest as one arm, to the target."""
        logs, survey, own = self.score.log_chances, study.sample_weight, study.treatment
        tilt, target = self._tilt[0], survey
        if self.focal is not None:
            target = survey * (self.score.arm == self.focal)
        elif self.estimand == "ato":
            target = survey * np.exp(tilt)
        chance = np.where(own, logs[:, self.level], logsumexp(np.delete(logs, self.level, axis=1), axis=1))
        weights = scaled_to_target(
            survey * np.exp((tilt - chance).clip(-300, 300)), own, target, study.strata
        )
        return Weighting(weights, target=target, linearization=self)

    def describe(self) -> str:
        """What was done, for a summary."""
        kind = "overlap" if self.estimand == "ato" else "inverse probability"
        return f"{kind} weights, from a {self.score.describe()}"

    def plain_terms(self, sample: Sample) -> ArmTerms:
        """The arms' weighted means. The terms of the level's own allow for the fit of the score."""
        arms, cells, weights = (
            CellMeans(self.cells).plain_terms(sample),
            self.cells,
            sample.weights * sample.treatment,
        )
        assert arms.influence is not None
        means = (np.bincount(cells, weights * sample.endog) / np.bincount(cells, weights))[cells]
        slopes = self._tilt[1] - self._slopes_of(self.level)
        influence = arms.influence.copy()
        influence[:, 1] += self.score.influence((weights * (sample.endog - means))[:, None] * slopes)
        if not sample.conditional:
            influence += self.target_terms(sample, means[:, None] - arms.means)
        return replace(arms, influence=influence)

    def target_terms(self, sample: Sample, deviations: FloatArray) -> FloatArray:
        """What the fit of the score adds to the level's mean through the overlap population."""
        terms = np.zeros_like(deviations)
        if self.estimand == "ato":
            terms[:, 1] = self.score.influence((sample.target * deviations[:, 1])[:, None] * self._tilt[1])
        return terms

    @cached_property
    def _tilt(self) -> tuple[FloatArray, FloatArray]:
        """`log h`, and its derivatives by the log odds."""
        logs = self.score.log_chances
        if self.focal is not None:
            return logs[:, self.focal], self._slopes_of(self.focal)
        if self.estimand == "ato":
            tilt = -logsumexp(-logs, axis=1)
            return tilt, np.exp(tilt[:, None] - logs) - self.score.chances
        return np.zeros(len(logs)), np.zeros_like(logs)

    def _slopes_of(self, level: int) -> FloatArray:
        return np.eye(self.score.chances.shape[1])[level] - self.score.chances


def _information(expand: Any, block: Block, chances: FloatArray, weights: FloatArray) -> FloatArray:
    values = np.column_stack([np.ones(len(weights)), dense(expand(block))])
    return np.block(
        [
            [(values.T * (weights * left * ((a == b) - right))) @ values for b, right in enumerate(chances.T)]
            for a, left in enumerate(chances.T)
        ]
    )
