"""What every estimator must do."""

import pickle
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from causalmatch.api.models import Design, report_of
from causalmatch.api.pipeline import as_sample
from causalmatch.api.results import fit_of
from causalmatch.contracts import BoolArray, Estimate, FloatArray, Sample, Traits
from causalmatch.data.blocks import dense_whole
from causalmatch.registry import resolve
from causalmatch.testing.check_data import CheckData
from causalmatch.testing.runner import require, require_close, require_rowwise, run_checks, shuffle


def check_estimator(
    instance: Any,
    endog: Any = None,
    exog: Any = None,
    treatment: Any = None,
    *,
    estimand: str = "ate",
    exempt: Collection[str] = (),
) -> None:
    """Raise a `ConformanceError` that names each check which the estimator fails.

    Parameters
    ----------
    instance : estimator or registered name
        It is copied, and stays as it was.
    endog, exog, treatment : optional
        A few hundred rows, for an estimator that needs data of its own kind.
    estimand : "ate", "att" or "atc"
    exempt : names of checks
        Of "input", "contract", "determinism", "batch", "row_order", "pickle", "sparse" and "recovery".
        A class can also declare them, as `exempt_checks`. An estimator that holds a value for each row,
        such as `Anchor` with an array of anchors, is tied to its rows and exempt from "row_order".
    """
    checks = _Checks(
        resolve("estimator", instance).instance, CheckData.read(exog, treatment, endog), estimand
    )
    run_checks(checks.instance, checks, exempt)


@dataclass(frozen=True)
class _Checks:
    instance: Any
    data: CheckData
    estimand: str

    def check_input(self) -> None:
        def arrays(sample: Sample) -> list[np.ndarray]:
            matches = sample.matches
            given = [sample.endog, sample.exog, sample.treatment, sample.weights, sample.target]
            return [*given, matches.group, matches.weights.data, matches.focal, matches.usage]

        sample = self._sample(self._design, self.data.endog)
        before = deepcopy(arrays(sample))
        self._run(sample)
        require(
            all(map(np.array_equal, arrays(sample), before)), "estimate changed its input. Work on a copy."
        )

    def check_contract(self) -> None:
        results = self._design.estimate(self.data.endog, estimator=self.instance)
        if (model := fit_of(results).estimate.outcome_model) is not None:
            outcomes = np.asarray(model.predict(self.data.exog))
            fits = outcomes.shape == (len(self.data.exog), 2) and np.isfinite(outcomes).all()
            require(fits, "outcome_model.predict must return finite outcomes of shape (rows, 2).")

        if not Traits.of(self.instance).needs_matches:
            self._run(replace(self._sample(self._design, self.data.endog), matches=None))

    def check_determinism(self) -> None:
        _require_same(
            self._run(self._sample(self._design, self.data.endog)),
            self._estimate,
            "Two runs with equal seeds gave a different {}. Draw random numbers from rng only.",
        )

    def check_batch(self) -> None:
        if (model := self._estimate.outcome_model) is not None:
            require_rowwise(model.predict, self.data.exog, "outcome_model.predict")

    def check_row_order(self) -> None:
        order = shuffle(len(self.data.exog))
        design = self._match(self.data.source_rows(order), self.data.treatment[order])
        _require_same(
            self._run(self._sample(design, self.data.endog[order])),
            self._estimate,
            "The same rows in another order gave a different {}. Sort rows before sampling them.",
            order,
        )

    def check_pickle(self) -> None:
        pickle.loads(pickle.dumps(self.instance))
        restored = pickle.loads(pickle.dumps(self._estimate))
        if (model := self._estimate.outcome_model) is not None:
            require_close(
                restored.outcome_model.predict(self.data.exog),
                model.predict(self.data.exog),
                "The outcome model predicts other values after pickling.",
            )

    def check_sparse(self) -> None:
        if Traits.of(self.instance).accepts_sparse:
            sample = replace(
                self._sample(self._design, self.data.endog), exog=sparse.csr_array(self.data.exog)
            )
            _require_same(
                self._run(sample), self._estimate, "Sparse and dense covariates gave a different {}."
            )

    def check_recovery(self) -> None:
        def estimate(treatment: BoolArray, endog: FloatArray) -> float:
            return self._run(self._sample(self._match(self.data.source, treatment), endog)).effect

        self.data.require_recovery(estimate)

    @cached_property
    def _design(self) -> Design:
        return self._match(self.data.source, self.data.treatment)

    @cached_property
    def _estimate(self) -> Estimate:
        return self._run(self._sample(self._design, self.data.endog))

    def _match(self, source: Any, treatment: BoolArray) -> Design:
        return Design(source, treatment, representation="euclidean", estimand=self.estimand)

    def _run(self, sample: Sample) -> Estimate:
        return deepcopy(self.instance).estimate(sample, rng=np.random.default_rng(0))

    def _sample(self, design: Design, endog: FloatArray) -> Sample:
        """A sample of writable copies, so that an estimator which writes to them can be caught at it."""
        sample = as_sample(report_of(design).weighted, endog)
        sample = replace(sample, exog=dense_whole(sample.exog, "the conformance checks"))
        arrays: dict[str, Any] = {
            name: np.array(value) for name, value in vars(sample).items() if isinstance(value, np.ndarray)
        }
        return replace(sample, **arrays, matches=deepcopy(sample.matches))


def _require_same(found: Estimate, expected: Estimate, problem: str, order: Any = slice(None)) -> None:
    for field in ("effect", "variance", "influence", "unit_effects"):
        if (values := getattr(expected, field)) is not None:
            values = np.asarray(values)[order] if np.ndim(values) else values
            require_close(getattr(found, field), values, problem.format(field))
