"""Which units have no counterpart in the other arm, so that their effect can only be extrapolated."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special, stats
from sklearn.ensemble import HistGradientBoostingClassifier

from causalmatch.contracts import Block, BoolArray, Estimand, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import is_sparse, map_blocks, take_rows
from causalmatch.data.layout import SideBySide, layout_of
from causalmatch.data.outliers import Outliers
from causalmatch.data.randomness import Shuffle, by_fold
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import spelled
from causalmatch.learners.boosting import BinnedTrees
from causalmatch.learners.training import group_means, promising_columns
from causalmatch.parallel import one_thread

# A unit is alone where the other arm is this rare, both in number and for its size.
RARITY = 1 / 20
# Small samples have thin tails by chance. One counts only if it is significantly thinner than that of
# two normal scores whose means lie this many SDs apart.
ORDINARY_SHIFT = 1.25
SIGNIFICANCE = 0.005
TOLERATED_SHARE = 0.1
FEWEST_TO_JUDGE = 20


N_FOLDS = 3
FEW_COLUMNS = 8
MOST_FOR_NEWTON = 128
ROWS_PER_ARM = (1_000, 10_000)
VALUES_PER_ARM = 4_000_000
# The variance that the logit is expected to have across units. It sets the ridge penalty.
PRIOR_VARIANCE = 4.0
# With no signal the blend would be constant, and leave the plot nothing to show.
LEAST_LINEAR_SLOPE = 0.05


@dataclass(frozen=True)
class OverlapReport:
    """The verdict on overlap for one estimand.

    Attributes
    ----------
    extrapolated : float
        The share of the estimand's units that have no counterpart in the other arm.
    fails : bool
        Whether that share exceeds a tenth.
    message : str
    supported : booleans by row
        False for the rows, of either arm, that lie where one arm is all but absent.
    """

    extrapolated: float
    fails: bool
    message: str
    supported: Any = field(repr=False, compare=False)


@dataclass(frozen=True)
class Overlap:
    """Where the arms overlap.

    Attributes
    ----------
    logit : (n,) floats
        Each row's log odds of treatment, from models that never saw the row.
    alone : (n,) booleans
        The rows with no counterpart in the other arm.
    supported : (n,) booleans
        The rows outside the regions that hold those.
    treatment : (n,) booleans
    sample_weight : (n,) floats
    """

    logit: FloatArray
    alone: BoolArray
    supported: BoolArray
    treatment: BoolArray
    sample_weight: FloatArray

    def report(self, estimand: Estimand, focal: FloatArray) -> OverlapReport:
        """Judge an estimate that averages over the rows with the weights `focal`, shape (n,)."""
        share = float(np.average(self.alone, weights=focal))
        return OverlapReport(
            share, share > TOLERATED_SHARE, self._message(estimand, focal, share), self.supported
        )

    def _message(self, estimand: Estimand, focal: FloatArray, share: float) -> str:
        name = estimand.upper()
        if share == 0 and min(self.treatment.sum(), (~self.treatment).sum()) < FEWEST_TO_JUDGE:
            return f"Overlap: an arm of fewer than {FEWEST_TO_JUDGE} units is too small to judge it."
        if share == 0:
            return f"Overlap: no sign that the {name} rests on extrapolation."
        finding = f"{percent(share)} of the {name} is extrapolation, from {self._who(focal)}."
        if share <= TOLERATED_SHARE:
            return f"Overlap: {finding}"
        return f"Overlap fails: {finding} The interval can't be trusted. {self._advice(estimand)}"

    def _who(self, focal: FloatArray) -> str:
        alone = self.alone & (focal > 0)
        counts = {
            "treated units with no comparable control": np.sum(alone & self.treatment),
            "controls with no comparable treated unit": np.sum(alone & ~self.treatment),
        }
        return " and ".join(f"{count:,} {who}" for who, count in counts.items() if count)

    def _advice(self, estimand: Estimand) -> str:
        for other, whom, arm in (("att", "treated", self.treatment), ("atc", "controls", ~self.treatment)):
            share = np.average(self.alone, weights=self.sample_weight * arm)
            if other != estimand and share <= TOLERATED_SHARE:
                return f'The data do support the effect on the {whom}: use estimand="{other}".' + (
                    ' For the units that could be in either arm, use estimand="ato" with method="ipw".'
                    * (estimand != "ato")
                )
        if self.alone.mean() >= 1 - TOLERATED_SHARE:
            return "The covariates all but determine the treatment, so the data support no estimand."
        weighting = 'use estimand="ato" with method="ipw", or ' * (estimand != "ato")
        return (
            f"The data support the effect on the units that have counterparts: {weighting}"
            f"fit again on the rows that {spelled('design.overlap().supported', r='design$overlap$supported')} marks."
        )


@one_thread("blas")
def assess_overlap(
    matrix: Matrix,
    treatment: BoolArray,
    sample_weight: FloatArray,
    *,
    unit: IntArray | None = None,
    n_jobs: int | None = None,
) -> Overlap:
    """Find the rows of `matrix`, shape (n, p), that lie where the other arm is all but absent."""
    logit = _held_out_logit(matrix, treatment, unit=unit, n_jobs=n_jobs)
    low, high = _lonely_tail(logit, ~treatment), _lonely_tail(-logit, treatment)
    return Overlap(logit, np.where(treatment, high, low), ~(low | high), treatment, sample_weight)


def _lonely_tail(score: FloatArray, arm: BoolArray) -> BoolArray:
    """The rows at the low end of `score`, as far as the other arm stays too rare to match those of `arm`."""
    level = np.unique(score, return_inverse=True)[1]
    own, other = np.cumsum(np.bincount(level, arm)), np.cumsum(np.bincount(level, ~arm))
    # Uneven arms are no failure of overlap, and in a large study even a rare arm has members enough.
    odds = min(1, other[-1] / own[-1]) * min(RARITY, other[-1] ** -0.5)
    # The peak is where the isotonic regression of the other arm's odds on the score crosses `odds`.
    surplus = (odds * own - other).round(9)
    end = np.argmax(surplus)
    expected = other[-1] * stats.norm.cdf(stats.norm.ppf(own[end] / (own[-1] + 1)) - ORDINARY_SHIFT)
    if surplus[end] <= 0:
        return np.zeros_like(arm)
    if stats.binom.cdf(other[end], own[end] + other[end], expected / (own[end] + expected)) > SIGNIFICANCE:
        return np.zeros_like(arm)
    return level <= end


def percent(share: float) -> str:
    """A share in words that claim no precision."""
    return f"about {share:.0%}" if share >= 0.01 else "under 1%"


def _held_out_logit(
    matrix: Matrix, treatment: BoolArray, *, unit: IntArray | None = None, n_jobs: int | None
) -> FloatArray:
    """The log odds of treatment, shape (n,), from a ridge logit and a few boosted trees, blended.

    Each row is scored by models that never saw it, or its `unit`. In sample, any flexible model would part the
    arms even where treatment is random.
    """
    base = np.full(len(treatment), special.logit(treatment.mean()))
    people = np.arange(len(treatment)) if unit is None else unit
    if min(len(np.unique(people[arm])) for arm in (treatment, ~treatment)) < N_FOLDS:
        return base
    matrix = Outliers.find(matrix, n_jobs=n_jobs).widen(matrix)
    shuffle = Shuffle.of(matrix, treatment, unit=unit, n_jobs=n_jobs)
    width = matrix.nnz / matrix.shape[0] if is_sparse(matrix) else matrix.shape[1]
    limit = int(np.clip(VALUES_PER_ARM / max(width, 1), *ROWS_PER_ARM))
    sampled, folds = shuffle.subsample(2 * limit, shuffle.rank < limit), shuffle.folds(N_FOLDS)
    block, treated = take_rows(matrix, sampled), treatment[sampled]
    scaler = Scaler.fit(SideBySide([block], layout_of(matrix)))
    if not scaler.factor.any():
        return base
    models = [
        _fit_scores(block, treated, scaler, np.flatnonzero(folds[sampled] != k)) for k in range(N_FOLDS)
    ]
    scores = np.concatenate(
        list(map_blocks(partial(by_fold, models), matrix, folds, width=256, n_jobs=n_jobs))
    )
    scores -= scores[sampled].mean(axis=0)
    # The upper bounds keep the logit finite where the arms are separated.
    mix = _fit_logit(scores[sampled], treated, 0.0, [(LEAST_LINEAR_SLOPE, 2), (0, 2), (0, 2)])
    # Equal rows share a score. Across the arms of a small cell, that would hand each row its own treatment.
    cells = 2 * shuffle.pattern + treatment * (
        np.bincount(shuffle.pattern)[shuffle.pattern] < FEWEST_TO_JUDGE
    )
    return group_means(mix[0] + scores @ mix[1:], cells) + base - special.logit(treated.mean())


def _fit_scores(
    block: Block, treated: BoolArray, scaler: Scaler, rows: IntArray
) -> Callable[[Block], FloatArray]:
    """A function that gives three logits of each row: linear in all columns, linear in a few, and from trees.

    Among many idle columns the penalty shrinks every slope, so the few that part the arms get a fit of their own.
    """
    shifted, slopes = scaler.shift(block[rows]), np.zeros((block.shape[1], 2))
    few, _ = promising_columns(block, scaler, rows, treated[rows] * 1.0, FEW_COLUMNS)
    for fit, columns in enumerate((np.arange(block.shape[1]), few)):
        penalty = scaler.variance[columns].sum() / PRIOR_VARIANCE
        slopes[columns, fit] = _fit_logit(shifted[:, columns], treated[rows], penalty)[1:]
    offsets = (shifted @ slopes).mean(axis=0)
    classifier = HistGradientBoostingClassifier(
        max_iter=10,
        learning_rate=0.5,
        max_leaf_nodes=6,
        min_samples_leaf=int(np.clip(len(rows) // 10, 1, 20)),
        l2_regularization=10.0,
        early_stopping=False,
        random_state=0,
    )
    trees = BinnedTrees.fit(classifier, block, scaler, rows, treated[rows])
    return lambda new: np.column_stack([scaler.shift(new) @ slopes - offsets, trees.predict(new)])


def _fit_logit(terms: Block, treated: BoolArray, penalty: float, bounds: Any = None) -> FloatArray:
    """The intercept and the slopes of a ridge logit, with any `bounds` on the slopes."""

    def loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        slopes = coefficients[1:]
        logit = coefficients[0] + terms @ slopes
        errors = special.expit(logit) - treated
        value = np.sum(np.logaddexp(0, logit) - treated * logit) + penalty * slopes @ slopes / 2
        return float(value), np.r_[errors.sum(), errors @ terms + penalty * slopes]

    def curvature(coefficients: FloatArray) -> FloatArray:
        chances = special.expit(coefficients[0] + terms @ coefficients[1:])
        rooted = np.column_stack([np.ones(len(chances)), terms]) * np.sqrt(chances * (1 - chances))[:, None]
        return rooted.T @ rooted + np.diag(np.r_[0, np.full(terms.shape[1], penalty)])

    start = np.zeros(1 + terms.shape[1])
    if bounds is None and isinstance(terms, np.ndarray) and terms.shape[1] <= MOST_FOR_NEWTON:
        options = {"gtol": 1e-7, "initial_trust_radius": 10}
        return optimize.minimize(
            loss, start, jac=True, hess=curvature, method="trust-exact", options=options
        ).x
    bounds = bounds and [(None, None), *bounds]
    return optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-13).x
