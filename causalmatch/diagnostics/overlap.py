"""Which units have no counterpart in the other arm, so that their effect can only be extrapolated."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import optimize, special, stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from causalmatch.contracts import Block, BoolArray, Estimand, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, is_sparse, map_blocks, take_rows
from causalmatch.data.randomness import row_keys
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import spelled
from causalmatch.parallel import one_thread
from causalmatch.representations.ridge_logit import ridge_prior

# A unit is alone where the other arm is this rare, both in number and for its size.
RARITY = 1 / 20
# Small samples have thin tails by chance. One counts only if it is significantly thinner than that of
# two normal scores whose means lie this many SDs apart.
ORDINARY_SHIFT = 1.25
SIGNIFICANCE = 0.005
TOLERATED_SHARE = 0.1
FEWEST_TO_JUDGE = 20


N_FOLDS = 3
ROWS_PER_ARM = (1_000, 10_000)
VALUES_PER_ARM = 4_000_000
TREE_COLUMNS = 100
N_BINS = 64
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
        finding = f"{_percent(share)} of the {name} is extrapolation, from {self._who(focal)}."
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
                return f'The data do support the effect on the {whom}: use estimand="{other}".'
        if self.alone.mean() >= 1 - TOLERATED_SHARE:
            return "The covariates all but determine the treatment, so the data support no estimand."
        return (
            "The data support the effect on the units that have counterparts: "
            f"fit again on the rows that {spelled('design.overlap().supported', r='design$overlap$supported')} marks."
        )


@dataclass(frozen=True)
class _Scorer:
    """The two models of one fold. The trees see `columns` only, cut at `edges`."""

    scaler: Scaler
    linear: LogisticRegression
    trees: HistGradientBoostingClassifier
    columns: IntArray
    edges: list[FloatArray]

    @classmethod
    def fit(cls, block: Block, treated: BoolArray, scaler: Scaler) -> Self:
        shifted = scaler.shift(block)
        linear = LogisticRegression(
            **ridge_prior(PRIOR_VARIANCE / scaler.variance.sum()), tol=1e-6, max_iter=200
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            linear.fit(shifted, treated)

        columns = _promising_columns(shifted, treated)
        chosen = dense(block[:, columns])
        edges = [_edges(column) for column in chosen.T]
        trees = HistGradientBoostingClassifier(
            max_iter=10,
            learning_rate=0.5,
            max_leaf_nodes=6,
            min_samples_leaf=int(np.clip(len(treated) // 10, 1, 20)),
            l2_regularization=10.0,
            early_stopping=False,
            random_state=0,
        )
        with one_thread("openmp"):
            trees.fit(_binned(chosen, edges), treated)
        return cls(scaler, linear, trees, columns, edges)

    def score(self, block: Block) -> FloatArray:
        """The linear and the tree logit of each row, shape (rows, 2)."""
        with one_thread("openmp"):
            stepped = self.trees.decision_function(_binned(dense(block[:, self.columns]), self.edges))
        return np.column_stack([self.linear.decision_function(self.scaler.shift(block)), stepped])


def assess_overlap(
    matrix: Matrix,
    treatment: BoolArray,
    sample_weight: FloatArray,
    *,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> Overlap:
    """Find the rows of `matrix`, shape (n, p), that lie where the other arm is all but absent."""
    logit = held_out_logit(matrix, treatment, rng=rng, n_jobs=n_jobs)
    low, high = _lonely_tail(logit, ~treatment), _lonely_tail(-logit, treatment)
    return Overlap(logit, np.where(treatment, high, low), ~(low | high), treatment, sample_weight)


def held_out_logit(
    matrix: Matrix, treatment: BoolArray, *, rng: np.random.Generator, n_jobs: int | None = None
) -> FloatArray:
    """The log odds of treatment, shape (n,). Equal rows get equal values."""
    base = np.full(len(treatment), special.logit(treatment.mean()))
    if min(treatment.sum(), (~treatment).sum()) < N_FOLDS:
        return base
    keys = row_keys(matrix, seed=int(rng.integers(2**32)), n_jobs=n_jobs)
    order = np.argsort(keys)
    arms = [order[treatment[order]], order[~treatment[order]]]
    fold = np.empty(len(keys), np.int8)
    for rows in arms:
        fold[rows] = np.arange(len(rows)) % N_FOLDS

    width = matrix.nnz / matrix.shape[0] if is_sparse(matrix) else matrix.shape[1]
    limit = int(np.clip(VALUES_PER_ARM / max(width, 1), *ROWS_PER_ARM))
    # Evenly spaced and not the first rows, which could all be copies of one covariate pattern.
    sampled = np.concatenate([_spread(rows, limit) for rows in arms])
    block, treated = take_rows(matrix, sampled), treatment[sampled]
    scaler = Scaler.fit(block)
    if not scaler.factor.any():
        return base
    training = [fold[sampled] != k for k in range(N_FOLDS)]
    models = [_Scorer.fit(block[rows], treated[rows], scaler) for rows in training]
    score = partial(_score_block, models=models)
    scores = np.concatenate(list(map_blocks(score, matrix, fold, width=2 * TREE_COLUMNS, n_jobs=n_jobs)))

    logit = _blend(scores, sampled, treated) + base - special.logit(treated.mean())
    pattern = np.unique(keys, return_inverse=True)[1]
    return (np.bincount(pattern, logit) / np.bincount(pattern))[pattern]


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


def _percent(share: float) -> str:
    return f"about {share:.0%}" if share >= 0.01 else "under 1%"


def _spread(rows: IntArray, limit: int) -> IntArray:
    """About `limit` evenly spaced rows, in runs that hold one row of each fold."""
    if len(rows) <= limit:
        return rows
    starts = np.linspace(0, len(rows) - N_FOLDS, limit // N_FOLDS).astype(int)
    return rows[(starts[:, None] + np.arange(N_FOLDS)).ravel()]


def _promising_columns(shifted: Block, treated: BoolArray) -> IntArray:
    """The columns whose values, or whose distances from the median, differ most between the arms."""
    if shifted.shape[1] <= TREE_COLUMNS:
        return np.arange(shifted.shape[1])
    contrast = treated - treated.mean()
    mean_square = (shifted * shifted).mean(axis=0)
    evidence = np.zeros(shifted.shape[1])
    for values in (shifted, abs(shifted)):
        variance = mean_square - values.mean(axis=0) ** 2
        evidence = np.maximum(evidence, (contrast @ values) ** 2 / np.maximum(variance, 1e-6))
    # Rounding lets the column order settle ties, whatever the units.
    return np.sort(np.argsort(-np.round(evidence / len(treated), 6), kind="stable")[:TREE_COLUMNS])


def _edges(column: FloatArray) -> FloatArray:
    """Cut points that are values of the column, so that no change of units moves a row across one."""
    ordered = np.sort(column)
    distinct = np.unique(ordered)
    return distinct if len(distinct) <= N_BINS else np.unique(ordered[:: -(-len(ordered) // N_BINS)])


def _binned(values: FloatArray, edges: list[FloatArray]) -> FloatArray:
    return np.array([np.searchsorted(*pair) for pair in zip(edges, values.T, strict=True)], dtype=float).T


def _score_block(block: Block, fold: IntArray, *, models: list[_Scorer]) -> FloatArray:
    scores = np.empty((len(fold), 2))
    for k in np.unique(fold):
        scores[fold == k] = models[k].score(block[fold == k])
    return scores


def _blend(scores: FloatArray, sampled: IntArray, treated: BoolArray) -> FloatArray:
    """The non-negative mix of the two scores that best predicts treatment in the sampled rows."""
    terms = np.column_stack([np.ones(len(scores)), scores - scores[sampled].mean(axis=0)])
    known = terms[sampled]

    def loss(mix: FloatArray) -> tuple[float, FloatArray]:
        logit = known @ mix
        deviance = float(np.sum(np.logaddexp(0, logit) - treated * logit))
        return deviance, (special.expit(logit) - treated) @ known

    # The upper bounds keep the logit finite where the arms are separated.
    bounds = [(None, None), (LEAST_LINEAR_SLOPE, 2), (0, 2)]
    best = optimize.minimize(loss, [0, 0.5, 0.5], jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
    return terms @ best.x
