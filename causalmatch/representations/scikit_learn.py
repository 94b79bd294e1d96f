"""scikit-learn transformers and classifiers, fitted so that neither row order nor a missing seed matters."""

from dataclasses import dataclass
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn import base
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import require_local, take_rows
from causalmatch.data.randomness import RowHasher, row_keys
from causalmatch.exceptions import DataError, require_memory, spelled
from causalmatch.learners.scikit_learn import seeded_clone, stays_sparse, stored_copy
from causalmatch.representations.cross_fitting import N_FOLDS, CrossFitted, PersonFolds, training_folds


@dataclass
class Transformer:
    """Euclidean codes from a scikit-learn transformer. One that is supervised gets the treatment as `y`."""

    model: Any

    metric: ClassVar[str] = "euclidean"
    accepts_sparse: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not hasattr(self.model, "transform"):
            raise TypeError(
                f"{type(self.model).__name__} can't serve as a representation: it is no classifier, and "
                "has no transform method. To match on values that you computed with it, pass "
                + spelled("Scores(values).", r="them as the representation.")
            )

    def fit(self, exog: Matrix, treatment: BoolArray, *, rng: np.random.Generator) -> Self:
        """Fit a copy of the model on unscaled covariates of shape (n, p)."""
        require_local(exog, model_name(self.model))
        self.fitted_ = _Fitted.on(self.model, exog, treatment, _content_order(exog, treatment), rng)
        return self

    def transform(self, exog: Block) -> Block:
        """The model's output for a block of rows."""
        codes = self.fitted_.model.transform(self.fitted_.prepare(exog))
        if sparse.issparse(codes):
            return sparse.csr_array(codes, dtype=np.float64)
        return np.asarray(codes, dtype=np.float64).reshape(exog.shape[0], -1)

    def describe(self) -> str:
        """The model, for a summary."""
        return model_name(self.model)


def is_scikit_learn(candidate: object) -> bool:
    """Whether `candidate` follows scikit-learn's contract, as opposed to that of a representation."""
    fit = getattr(candidate, "fit", None)
    return callable(fit) and hasattr(candidate, "get_params") and "rng" not in signature(fit).parameters


def is_classifier(model: Any) -> bool:
    """Whether `model` is an instance of a scikit-learn classifier, or of one that imitates them."""
    if isinstance(model, base.BaseEstimator) and base.is_classifier(model):
        return True
    return is_scikit_learn(model) and hasattr(model, "predict_proba") and not isinstance(model, type)


def is_logistic(model: Any) -> bool:
    """Whether the model's last step is a logistic regression."""
    return isinstance(_last_step(model), LogisticRegression)


def model_name(model: Any) -> str:
    """The class of the model, or those of a pipeline's steps."""
    if isinstance(model, Transformer):
        return model_name(model.model)
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    return " + ".join(type(step).__name__ for step in steps)


def fit_classifier(
    model: Any, exog: Matrix, treatment: BoolArray, rng: np.random.Generator, weights: FloatArray | None
) -> "_Fitted":
    """A copy of the classifier, fitted on all rows."""
    require_local(exog, model_name(model))
    return _Fitted.on(model, exog, treatment, _content_order(exog, treatment), rng, weights)


def cross_fit_classifier(
    model: Any,
    exog: Matrix,
    treatment: BoolArray,
    rng: np.random.Generator,
    weights: FloatArray | None,
    unit: IntArray | None,
) -> CrossFitted:
    """Copies of the classifier, each fitted without one fold."""
    require_local(exog, model_name(model))
    hasher = RowHasher.fit(exog, rng)
    keys = hasher.all_keys(exog)
    order = np.lexsort((treatment, keys))
    people = PersonFolds.of(keys, unit)
    folds = training_folds(keys[order]) if people is None else people.training[order]
    samples = [order[folds != fold] for fold in range(N_FOLDS)]
    if any(len(np.unique(treatment[rows])) < 2 for rows in samples):
        raise DataError(
            f"{model_name(model)} can't be cross-fitted on {treatment.sum():,} treated and "
            f"{(~treatment).sum():,} control rows: one fold holds a whole arm. Leave model= out."
        )
    return CrossFitted(
        hasher, [_Fitted.on(model, exog, treatment, rows, rng, weights).logit for rows in samples], people
    )


@dataclass(frozen=True)
class _Fitted:
    model: Any
    takes_sparse: bool
    n_rows: int

    @classmethod
    def on(
        cls,
        model: Any,
        exog: Matrix,
        treatment: BoolArray,
        rows: IntArray,
        rng: np.random.Generator,
        weights: FloatArray | None = None,
    ) -> Self:
        model = seeded_clone(model, rng)
        takes_sparse = stays_sparse(model, exog)
        if not takes_sparse:
            require_memory(
                8 * len(rows) * exog.shape[1],
                f"A dense copy of the covariates for {model_name(model)}",
                "Pass sparse covariates and a model that accepts them, or use a built-in representation.",
            )
        fitted = cls(model, takes_sparse, len(rows))
        settings = {} if weights is None else {_weight_parameter(model): weights[rows]}
        model.fit(fitted.prepare(take_rows(exog, rows)), treatment[rows].astype(np.int64), **settings)
        return fitted

    def prepare(self, block: Block) -> Any:
        """A copy in the storage of the fit."""
        return stored_copy(block, self.takes_sparse)

    def unscaled(self) -> FloatArray | None:
        """The intercept and the slopes, if the model is a bare logistic regression."""
        bare = isinstance(self.model, LogisticRegression)
        return np.r_[self.model.intercept_, self.model.coef_[0]] if bare else None

    def logit(self, block: Block) -> FloatArray:
        """The log-odds of treatment, or the margin of a classifier that gives no probabilities."""
        rows = self.prepare(block)
        if is_logistic(self.model) or not hasattr(self.model, "predict_proba"):
            return np.asarray(self.model.decision_function(rows), dtype=np.float64)
        # A forest's 0 or 1 means "rarer than this sample can show", not an infinite logit.
        least = 0.5 / self.n_rows
        chances = np.asarray(self.model.predict_proba(rows), dtype=np.float64)[:, 1]
        return special.logit(np.clip(chances, least, 1 - least))


def _content_order(exog: Matrix, treatment: BoolArray) -> IntArray:
    return np.lexsort((treatment, row_keys(exog)))


def _weight_parameter(model: Any) -> str:
    if not has_fit_parameter(_last_step(model), "sample_weight"):
        unweighted = spelled(
            "Propensity(model=..., weighted=False)", r="weighted = FALSE in representation_spec()"
        )
        raise ValueError(
            f"{model_name(model)} takes no survey weights. To fit it without them, use {unweighted}."
        )
    return f"{model.steps[-1][0]}__sample_weight" if isinstance(model, Pipeline) else "sample_weight"


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model
