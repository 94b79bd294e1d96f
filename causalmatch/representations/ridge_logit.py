"""Penalised, cross-fitted logistic regression, which has a solution whatever the number of columns."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, take_rows
from causalmatch.data.randomness import Keys, RowHasher, evenly_spaced
from causalmatch.data.scaling import Scaler
from causalmatch.parallel import spans
from causalmatch.representations.cross_fitting import N_FOLDS, CrossFitted, PersonFolds, training_folds
from causalmatch.representations.logit import LinearLogit

MOST_ROWS_AN_ARM = 50_000
MOST_ENTRIES = 2**25
# Each penalty is named by the variance that its prior gives the logit.
PRIOR_VARIANCES = 4.0 ** np.arange(-4, 7)


def cross_fitted_ridge(
    exog: Matrix,
    treatment: BoolArray,
    scaler: Scaler,
    weights: FloatArray,
    unit: IntArray | None,
    rng: np.random.Generator,
) -> tuple[CrossFitted, LinearLogit]:
    """Ridge logits on five folds of a bounded sample, and their mean. The penalty predicts left-out rows best."""
    hasher = RowHasher.fit(exog, rng)
    keys = hasher.all_keys(exog)
    rows, design = _training_sample(exog, treatment, scaler, keys)
    treated, counts, people = treatment[rows], weights[rows], PersonFolds.of(keys, unit)
    folds = training_folds(keys[rows]) if people is None else people.training[rows]
    models = [LogisticRegression(solver="newton-cg", warm_start=True) for _ in range(N_FOLDS)]

    def fit_folds(prior_variance: float, tolerance: float) -> FloatArray:
        strength = prior_variance / max(scaler.row_norm**2, 1)
        for fold, model in enumerate(models):
            model.set_params(**_ridge_prior(strength), tol=tolerance)
            _fit(model, design[folds != fold], treated[folds != fold], counts[folds != fold])
        return np.array([np.r_[model.intercept_, model.coef_[0]] for model in models])

    best_loss, best = np.inf, PRIOR_VARIANCES[0]
    for prior_variance in PRIOR_VARIANCES:
        slopes = fit_folds(prior_variance, 1e-5)
        logit = (design @ slopes[:, 1:].T + slopes[:, 0])[np.arange(len(rows)), folds]
        loss = np.average(np.logaddexp(0, np.where(treated, -logit, logit)), weights=counts)
        if loss >= best_loss:
            break
        best_loss, best = loss, prior_variance
    # Full convergence keeps rounding, such as that of other units, from reaching the matches.
    coefficients = fit_folds(best, 1e-11)
    coefficients[:, 0] += _log_odds(treatment, weights) - _log_odds(treated, counts)
    by_fold = CrossFitted(hasher, [LinearLogit(scaler, fold).logit for fold in coefficients], people)
    return by_fold, LinearLogit(scaler, coefficients.mean(axis=0))


def _ridge_prior(variance: float) -> dict[str, float]:
    """The setting of `LogisticRegression` for a normal prior on its slopes. scikit-learn 1.10 renamed it."""
    return {"alpha": 1 / variance} if "alpha" in LogisticRegression().get_params() else {"C": variance}


def _training_sample(
    exog: Matrix, treatment: BoolArray, scaler: Scaler, keys: Keys
) -> tuple[IntArray, Block]:
    """Rows in the order of their keys, and their scaled values, stored as their density suggests."""
    order, n_columns = np.lexsort((treatment, keys)), exog.shape[1]

    def gather(rows: IntArray) -> sparse.csr_array:
        parts = (take_rows(exog, rows[span]) for span in spans(len(rows), 1024))
        return sparse.vstack([sparse.csr_array(scaler.shift(part)) for part in parts], format="csr")

    pilot = gather(evenly_spaced(order, 256))
    entries_a_row = max(pilot.nnz / pilot.shape[0], 1)
    limit = min(MOST_ROWS_AN_ARM, int(MOST_ENTRIES / entries_a_row / 2))
    kept = np.zeros(len(order), np.bool_)
    for arm in (False, True):
        kept[evenly_spaced(order[treatment[order] == arm], limit)] = True
    rows = order[kept[order]]
    design = gather(rows)
    return rows, dense(design) if entries_a_row > n_columns / 3 else design


def _fit(model: Any, design: Block, treated: BoolArray, counts: FloatArray) -> None:
    # One row of each arm at the medians keeps the intercept finite where a fold holds a whole arm.
    medians = np.zeros((2, design.shape[1]))
    stack = sparse.vstack if sparse.issparse(design) else np.vstack
    with warnings.catch_warnings():
        # The line search reports when it reaches the precision of a float, which is the aim.
        warnings.filterwarnings("ignore", "(?i).*line search")
        model.fit(stack([design, medians]), np.r_[treated, False, True], sample_weight=np.r_[counts, 1, 1])


def _log_odds(treatment: BoolArray, weights: FloatArray) -> float:
    return float(np.log(weights[treatment].sum() / weights[~treatment].sum()))
