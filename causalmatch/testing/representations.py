"""What every representation must do."""

import pickle
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist

from causalmatch.api.models import Design
from causalmatch.contracts import BoolArray, FloatArray, Traits
from causalmatch.data.blocks import dense
from causalmatch.methods.encoding import Encoder
from causalmatch.registry import resolve_representation
from causalmatch.testing.check_data import CheckData
from causalmatch.testing.runner import require, require_close, require_rowwise, run_checks, shuffle

COMPARED_ROWS = 100


def check_representation(
    instance: Any, exog: Any = None, treatment: Any = None, *, exempt: Collection[str] = ()
) -> None:
    """Raise a `ConformanceError` that names each check which the representation fails.

    Parameters
    ----------
    instance : representation, scikit-learn estimator or registered name
        It is copied, and stays unfitted.
    exog, treatment : optional
        A few hundred rows, for a representation that needs data of its own kind.
    exempt : names of checks
        Of "input", "contract", "determinism", "batch", "row_order", "pickle", "sparse" and "recovery".
        A class can also declare them, as `exempt_checks`.
    """
    checks = _Checks(resolve_representation(instance).instance, CheckData.read(exog, treatment))
    run_checks(checks.instance, checks, exempt)


@dataclass(frozen=True)
class _Checks:
    instance: Any
    data: CheckData

    def check_input(self) -> None:
        exog, treatment = self.data.exog.copy(), self.data.treatment.copy()
        fitted = self._fitted(exog, treatment)
        untouched = np.array_equal(exog, self.data.exog) and np.array_equal(treatment, self.data.treatment)
        require(untouched, "fit changed its input. Work on a copy.")
        fitted.transform(exog)
        require(np.array_equal(exog, self.data.exog), "transform changed its input. Work on a copy.")

    def check_contract(self) -> None:
        copy = deepcopy(self.instance)
        returned = copy.fit(self.data.exog, self.data.treatment, rng=np.random.default_rng(0))
        require(returned is copy, "fit must return self.")
        Encoder(copy, sparse_input=False)(self.data.exog)

    def check_determinism(self) -> None:
        first, second = self._fitted(), self._fitted()
        codes = _codes(first, self.data.exog)
        problem = "Two runs with equal seeds gave different codes. Draw random numbers in fit only, from rng."
        for fitted in first, second:
            require_close(_codes(fitted, self.data.exog), codes, problem)

    def check_batch(self) -> None:
        fitted = self._fitted()
        require_rowwise(lambda block: _codes(fitted, block), self.data.exog, "transform")

    def check_row_order(self) -> None:
        order = shuffle(len(self.data.exog))
        require_close(
            _distances(self._fitted(self.data.exog[order], self.data.treatment[order]), self.data.exog),
            _distances(self._fitted(), self.data.exog),
            "Fitting on the same rows in another order changed the distances. Sort rows before sampling them.",
        )

    def check_pickle(self) -> None:
        fitted = self._fitted()
        require_close(
            _codes(pickle.loads(pickle.dumps(fitted)), self.data.exog),
            _codes(fitted, self.data.exog),
            "The fitted representation gives other codes after pickling.",
        )

    def check_sparse(self) -> None:
        if not Traits.of(self.instance).accepts_sparse:
            return
        stored = sparse.csr_array(self.data.exog)
        found = _distances(self._fitted(stored), stored)
        require(np.array_equal(stored.toarray(), self.data.exog), "The sparse input was changed.")
        expected = _distances(self._fitted(), self.data.exog)
        require_close(found, expected, "Sparse and dense copies of the covariates gave different distances.")

    def check_recovery(self) -> None:
        def estimate(treatment: BoolArray, endog: FloatArray) -> float:
            design = Design(self.data.exog, treatment, representation=self.instance)
            return float(design.estimate(endog, estimator="difference").params.iloc[0])

        self.data.require_recovery(estimate)

    def _fitted(self, exog: Any = None, treatment: BoolArray | None = None) -> Any:
        fitted = deepcopy(self.instance)
        fitted.fit(
            self.data.exog.copy() if exog is None else exog,
            self.data.treatment.copy() if treatment is None else treatment,
            rng=np.random.default_rng(0),
        )
        return fitted


def _codes(fitted: Any, block: Any) -> FloatArray:
    codes = fitted.transform(block.copy())
    return np.asarray(dense(codes) if sparse.issparse(codes) else codes, np.float64).reshape(
        block.shape[0], -1
    )


def _distances(fitted: Any, exog: Any) -> FloatArray:
    """Distances, unlike codes, don't care about a flipped sign or a rotation."""
    return pdist(_codes(fitted, exog[:COMPARED_ROWS]))
