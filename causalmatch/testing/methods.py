"""What every design method must do."""

import pickle
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from causalmatch.api.models import Design, report_of
from causalmatch.contracts import BoolArray, FloatArray, Traits
from causalmatch.exceptions import PluginError
from causalmatch.registry import resolve
from causalmatch.testing.check_data import EFFECT, CheckData
from causalmatch.testing.runner import ConformanceError, require, require_close, run_checks, shuffle

METHOD_CHECKS = (
    "input",
    "contract",
    "determinism",
    "row_order",
    "pickle",
    "sparse",
    "strata",
    "survey",
    "recovery",
)


def check_method(
    instance: Any,
    exog: Any = None,
    treatment: Any = None,
    *,
    estimand: str = "att",
    exempt: Collection[str] = (),
    **options: Any,
) -> None:
    """Raise a `ConformanceError` that names each check which the design method fails.

    Parameters
    ----------
    instance : method or registered name
        It is copied, and stays as it was.
    exog, treatment : optional
        A few hundred rows, for a method that needs data of its own kind.
    estimand : "ate", "att" or "atc"
    exempt : names of checks
        Of "input", "contract", "determinism", "row_order", "pickle", "sparse", "strata", "survey" and "recovery".
        A class can also declare them, as `exempt_checks`.
    **options
        Further options of `Design`, such as `representation`.
    """
    method = resolve("method", instance).instance
    options = {"estimand": estimand, "replace": Traits.of(method).replace is not False} | options
    # A method that uses each match once needs spare ones.
    base_logit = 0.0 if options["replace"] else 1.5 if estimand == "atc" else -1.5
    run_checks(
        method,
        _Checks(method, CheckData.read(exog, treatment, base_logit=base_logit), options),
        exempt,
        METHOD_CHECKS,
    )


@dataclass(frozen=True)
class _Checks:
    instance: Any
    data: CheckData
    options: Mapping[str, Any]

    def check_input(self) -> None:
        exog, problem = self.data.exog.copy(), "design changed its input. Work on a copy."
        try:
            self._design(exog)
        except ValueError as error:
            if "read-only" in str(error):
                raise ConformanceError(problem) from error
            raise
        require(np.array_equal(exog, self.data.exog), problem)

    def check_contract(self) -> None:
        self._design().estimate(self.data.endog, estimator="difference").summary()

    def check_determinism(self) -> None:
        problem = "Two runs with equal seeds gave different weights. Draw random numbers from rng only."
        require_close(self._design().weights, self._weights, problem)

    def check_row_order(self) -> None:
        order = shuffle(len(self.data.exog))
        require_close(
            self._design(self.data.exog[order], self.data.treatment[order]).weights,
            self._weights[order],
            "The same rows in another order got different weights. Break ties by study.tie_keys().",
        )

    def check_pickle(self) -> None:
        restored = pickle.loads(pickle.dumps(self._design()))
        require_close(restored.weights, self._weights, "The design has other weights after pickling.")

    def check_sparse(self) -> None:
        if Traits.of(self.instance).accepts_sparse:
            found = self._design(sparse.csr_array(self.data.exog)).weights
            require_close(found, self._weights, "Sparse and dense covariates gave different weights.")

    def check_strata(self) -> None:
        treatment = self.data.treatment
        # A stratum that holds more of the treated, whatever the covariates.
        strata = np.random.default_rng(2).random(len(treatment)) < 0.3 + 0.3 * treatment
        if (design := self._unless_refused(exact=strata)) is not None:
            shares = [np.average(strata[arm], weights=design.weights[arm]) for arm in (treatment, ~treatment)]
            require(
                abs(shares[0] - shares[1]) < 0.01,
                f"An exact stratum has {shares[0]:.0%} of the weight of the treated and {shares[1]:.0%} of that of "
                "the controls. Weight within study.strata.",
            )

    def check_survey(self) -> None:
        heavy = np.random.default_rng(3).random(len(self.data.treatment)) < 0.5
        if (design := self._unless_refused(sample_weight=1 + 3 * heavy)) is not None:
            weighting = report_of(design).weighted.weighting
            sets = weighting.sets
            problem = (
                "Rows with four times the survey weight count for little more. Include study.sample_weight."
            )
            # The weighted share of such rows should be near four fifths, not a half: in the target, and in each arm.
            require(np.average(heavy, weights=weighting.target) > 0.65, problem)
            for arm in self.data.treatment, ~self.data.treatment:
                if sets is not None:
                    # Like a lone match, the rows of a set carry the target's weight unless they differ.
                    arm = (
                        arm
                        & (sets >= 0)
                        & np.isin(sets, np.intersect1d(sets[arm & heavy], sets[arm & ~heavy]))
                    )
                require(
                    design.matches is not None
                    or not arm.any()
                    or np.average(heavy[arm], weights=design.weights[arm]) > 0.65,
                    problem,
                )

    def check_recovery(self) -> None:
        def estimate(treatment: BoolArray, endog: FloatArray) -> float:
            return float(self._design(None, treatment).estimate(endog, estimator="difference").params.iloc[0])

        self.data.require_recovery(estimate)
        treated, outcome = self.data.simulated
        weighting = report_of(self._design(None, treated)).weighted.weighting
        confounder = outcome - EFFECT * treated
        weighted, target = (
            np.average(confounder, weights=each) for each in (weighting.weights, weighting.target)
        )
        require(
            abs(weighted - target) < abs(confounder[treated].mean() - confounder[~treated].mean()) / 3,
            "The weighted rows are unlike the population of the estimand. Weight them for study.estimand.",
        )

    @cached_property
    def _weights(self) -> FloatArray:
        return self._design().weights.to_numpy()

    def _design(self, exog: Any = None, treatment: BoolArray | None = None, **options: Any) -> Design:
        exog = self.data.exog if exog is None else exog
        treatment = self.data.treatment if treatment is None else treatment
        return Design(exog, treatment, **{**self.options, **options}, method=self.instance)

    def _unless_refused(self, **options: Any) -> Design | None:
        """A method may refuse an option by name, and one that never asks for it does so by itself."""
        try:
            return self._design(**options)
        except ValueError as error:
            if isinstance(error, PluginError) or not re.search(
                "exact|strat|survey|sample_weight", str(error)
            ):
                raise
            return None
