"""Logistic and probit regression on few columns, by Newton's method, and what it says when the arms are separated."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import betaln, expit, log_ndtr

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, map_blocks
from causalmatch.data.scaling import Scaler
from causalmatch.exceptions import DataError, spelled, warn

# R's glm stops on this relative change in deviance. Where no maximum exists, the same stop gives its scores.
DEVIANCE_TOLERANCE = 1e-8
COLLINEAR = 1e-13
MAX_PASSES = 200


MOST_NAMED = 5


@dataclass(frozen=True)
class LinearLogit:
    """A log-odds, or a `probit`, that is linear in the scaled covariates. `coefficients` has the intercept first.

    The columns of `aliases` span the changes of the coefficients that move no fitted row.
    """

    scaler: Scaler
    coefficients: FloatArray
    probit: bool = False
    aliases: FloatArray | None = None

    def index(self, block: Block) -> FloatArray:
        """The linear predictor for a block of rows, shape (rows,)."""
        return _linear_predictor(self.scaler.shift(block), self.coefficients)

    def logit(self, block: Block) -> FloatArray:
        """The log-odds of treatment for a block of rows, shape (rows,)."""
        index = self.index(block)
        return log_ndtr(index) - log_ndtr(-index) if self.probit else index

    def unscaled(self) -> FloatArray:
        """The coefficients in the covariates' own units. The first of any collinear columns is the reference, at 0."""
        coefficients, aliases = self.coefficients, self.aliases
        while aliases is not None and aliases.shape[1]:
            row = 1 + np.argmax(np.abs(aliases[1:]).max(axis=1) > 1e-6 * np.abs(aliases[1:]).max())
            column = np.argmax(np.abs(aliases[row]))
            pivot = aliases[:, column] / aliases[row, column]
            coefficients = coefficients - coefficients[row] * pivot
            aliases = np.delete(aliases - np.outer(pivot, aliases[row]), column, axis=1)
            aliases[row] = 0
        slopes = coefficients[1:] * self.scaler.factor
        return np.r_[coefficients[0] - slopes @ self.scaler.origin, slopes]


class _Likelihood(NamedTuple):
    deviance: float
    n_wrong: int
    score: FloatArray
    information: FloatArray


def fit_logit(
    exog: Matrix,
    treatment: BoolArray,
    scaler: Scaler,
    names: Sequence[str] | None,
    weights: FloatArray,
    *,
    probit: bool = False,
) -> LinearLogit:
    """The maximum-likelihood logit or probit, with `weights` by row. Constant and collinear columns do no harm.

    Complete separation is an error and partial separation a warning. Both call the columns by `names`.
    """
    signs = np.where(treatment, 1.0, -1.0)

    def measure(coefficients: FloatArray) -> _Likelihood:
        return _total(map_blocks(partial(_likelihood, scaler, coefficients, probit), exog, signs, weights))

    coefficients = np.zeros(exog.shape[1] + 1)
    current = measure(coefficients)
    basis, aliases = _whitening(current.information)
    # This first step is the one that starts from chances of 1/4 and 3/4, as glm does.
    step = (1 if probit else np.log(3) / 2 + 2 / 3) * basis @ (basis.T @ current.score)
    for _ in range(MAX_PASSES):
        trial = measure(coefficients + step)
        gain = (current.deviance - trial.deviance) / (trial.deviance + 0.1)
        if gain < -DEVIANCE_TOLERANCE:
            step /= 2
            continue
        coefficients, current = coefficients + step, trial
        if current.n_wrong == 0:
            raise complete_separation(coefficients[1:] * np.sqrt(scaler.variance), names)
        whitened = linalg.pinvh(basis.T @ current.information @ basis) @ (basis.T @ current.score)
        step = basis @ whitened
        if gain >= DEVIANCE_TOLERANCE:
            continue
        # No row's logit moves by more than twice this norm.
        if np.linalg.norm(whitened) < 1e-3:
            coefficients = coefficients + step
            # Arms that are balanced already get slopes of pure rounding, which must not decide matches.
            return LinearLogit(
                scaler, np.where(np.abs(coefficients) < 1e-11, 0.0, coefficients), probit, aliases
            )
        # Where the arms are separated, every further step takes those rows a whole logit outwards.
        moves = (
            signs * np.concatenate(list(map_blocks(LinearLogit(scaler, step).logit, exog))) * (weights > 0)
        )
        if probit:
            # A probit's steps shrink as it goes outwards, and its logits grow apart.
            moves *= np.abs(
                np.concatenate(list(map_blocks(LinearLogit(scaler, coefficients).index, exog)))
            ).clip(1)
        if moves.max() > 0.5 and moves.min() > -0.01:
            direction = step[1:] * np.sqrt(scaler.variance)
            warn_of_partial_separation(exog, treatment, moves > 0.1, direction, names)
            return LinearLogit(scaler, coefficients, probit, aliases)
    raise DataError(
        f"The propensity model didn't converge in {MAX_PASSES} passes over the data. Remove nearly "
        f"collinear covariates, or use {_with_ridge()}."
    )


def likelihood_terms(margins: FloatArray, probit: bool) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each row's log likelihood, its derivative, and minus its second, at indices signed by the row's arm."""
    if probit:
        logs = log_ndtr(margins)
        slopes = np.exp(-(margins**2) / 2 - logs) / np.sqrt(2 * np.pi)
        return logs, slopes, (slopes * (slopes + margins)).clip(0, 1)
    misses = expit(-margins)
    return -np.logaddexp(0, -margins), misses, misses * (1 - misses)


def refuse_separating_column(exog: Matrix, treatment: BoolArray, names: Sequence[str] | None) -> None:
    """Raise if one column's values never meet between the arms, unless chance among many explains that."""
    n_rows, n_columns = exog.shape
    n_treated = int(treatment.sum())
    log_orderings = -np.log(n_rows + 1) - betaln(n_treated + 1, n_rows - n_treated + 1)
    if np.log(2 * n_columns) - log_orderings > np.log(1e-3):
        return
    low, high = _arm_ranges(exog, treatment)
    columns = np.flatnonzero(low.max(axis=0) > high.min(axis=0))
    if len(columns):
        first = columns[0]
        controls, treated = (_span(low[arm, first], high[arm, first]) for arm in (0, 1))
        raise DataError(
            f"Complete separation by {_listed(columns, names)}: {_listed(columns[:1], names)} is {treated} "
            f"for the treated and {controls} for the controls, so there is no overlap and no propensity "
            "score. Remove it if it records or follows from the treatment. If it is a true confounder, "
            "matching can't estimate this effect."
        )


def complete_separation(slopes: FloatArray, names: Sequence[str] | None) -> DataError:
    """The error for a combination of columns, with these standardised slopes, that splits the arms."""
    return DataError(
        f"Complete separation: the treatment can be predicted without error from "
        f"{_listed(_leading(slopes), names)}, so there is no overlap and no propensity score. Remove any "
        "covariate that records or follows from the treatment. If the cause is too many covariates for so "
        f"few rows, use {_with_ridge()}."
    )


def warn_of_partial_separation(
    exog: Matrix, treatment: BoolArray, separated: BoolArray, slopes: FloatArray, names: Sequence[str] | None
) -> None:
    """Warn that the `separated` rows lie where only one arm occurs, in the direction of `slopes`."""
    low, high = _arm_ranges(exog, treatment)
    varies = low.min(axis=0) < high.max(axis=0)
    alone = np.flatnonzero(varies & (low.max(axis=0) >= high.min(axis=0)))
    warn(
        f"Partial separation by {_listed(alone if len(alone) else _leading(slopes), names)}: "
        f"{np.sum(separated & treatment):,} treated and {np.sum(separated & ~treatment):,} control rows have "
        "values seen in their own arm only. Their propensity scores are in effect 1 or 0, and the other "
        "arm holds nobody like them. Merge rare levels, or leave those rows out."
    )


def _linear_predictor(shifted: Block, coefficients: FloatArray) -> FloatArray:
    """Intercept plus slopes. BLAS is avoided, because it can round equal rows differently."""
    slopes = coefficients[1:]
    sums = shifted @ slopes if sparse.issparse(shifted) else np.einsum("ij,j->i", shifted, slopes)
    return sums + coefficients[0]


def _likelihood(
    scaler: Scaler,
    coefficients: FloatArray,
    probit: bool,
    block: Block,
    signs: FloatArray,
    counts: FloatArray,
) -> _Likelihood:
    shifted = scaler.shift(block)
    margins = signs * _linear_predictor(shifted, coefficients)
    logs, slopes, curvatures = likelihood_terms(margins, probit)
    residuals, weights = counts * signs * slopes, counts * curvatures
    rooted = shifted * np.sqrt(weights)[:, None]
    information = np.empty((len(coefficients),) * 2)
    information[0] = information[:, 0] = np.r_[weights.sum(), weights @ shifted]
    information[1:, 1:] = dense(rooted.T @ rooted)
    return _Likelihood(
        -2 * np.sum(counts * logs),
        int(np.count_nonzero((margins <= 0) & (counts > 0))),
        np.r_[residuals.sum(), residuals @ shifted],
        information,
    )


def _total(parts: Iterator[_Likelihood]) -> _Likelihood:
    return reduce(lambda total, part: _Likelihood(*map(operator.add, total, part)), parts)


def _whitening(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Columns `B` with `Bᵀ information B = I`, and the collinear directions that they leave out."""
    sizes = np.sqrt(np.diag(information))
    inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    values, vectors = linalg.eigh(information * np.outer(inverse, inverse))
    kept = values > COLLINEAR * values[-1]
    aliases = linalg.null_space(vectors[sizes > 0][:, kept].T)
    directions = np.zeros((len(sizes), aliases.shape[1]))
    directions[sizes > 0] = inverse[sizes > 0, None] * aliases
    return inverse[:, None] * vectors[:, kept] / np.sqrt(values[kept]), directions


def _arm_ranges(exog: Matrix, treatment: BoolArray) -> tuple[FloatArray, FloatArray]:
    """The least and the greatest value of each column, each of shape (2, p), with the controls first."""
    low, high = np.full((2, exog.shape[1]), np.inf), np.full((2, exog.shape[1]), -np.inf)
    for ranges in map_blocks(_block_ranges, exog, treatment):
        for arm, (least, greatest) in ranges.items():
            low[arm], high[arm] = np.minimum(low[arm], least), np.maximum(high[arm], greatest)
    return low, high


def _block_ranges(block: Block, treatment: BoolArray) -> dict[int, tuple[FloatArray, FloatArray]]:
    arms = {arm: block[treatment == arm] for arm in (0, 1) if np.any(treatment == arm)}
    return {arm: (dense(rows.min(axis=0)), dense(rows.max(axis=0))) for arm, rows in arms.items()}


def _leading(slopes: FloatArray) -> IntArray:
    sizes = np.abs(slopes)
    return np.argsort(-sizes)[: np.count_nonzero(sizes >= sizes.max() / 4)]


def _listed(columns: IntArray, names: Sequence[str] | None) -> str:
    shown = [f"column {j}" if names is None else repr(names[j]) for j in columns[:MOST_NAMED]]
    if len(columns) > MOST_NAMED:
        shown.append(f"{len(columns) - MOST_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _span(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _with_ridge() -> str:
    return spelled("Propensity(penalty='ridge')", r='representation_spec("propensity", penalty = "ridge")')
