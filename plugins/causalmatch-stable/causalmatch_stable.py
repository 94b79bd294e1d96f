"""Stable balancing weights (Zubizarreta 2015), as a causalmatch design method."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

import causalmatch as cm


@dataclass
class Stable:
    """The least variable weights that bring each covariate's mean within `tolerance` SDs of the target's."""

    tolerance: float = 0.02

    def design(self, study: cm.Study, *, rng: np.random.Generator) -> cm.Weighting:
        """Weight each arm that isn't the target itself."""
        treated, survey = study.treatment, study.sample_weight
        target = survey * {"ate": True, "att": treated, "atc": ~treated}[study.estimand]
        columns = np.column_stack([study.exog, study.strata[:, None] == np.unique(study.strata)])
        gaps = columns - np.average(columns, axis=0, weights=target)
        # A column that is constant in the target is measured by its spread in all rows.
        spread = np.sqrt(np.average(gaps**2, axis=0, weights=target))
        spread = np.where(np.ptp(columns[target > 0], axis=0) > 0, spread, columns.std(axis=0))
        gaps = np.divide(gaps, spread, out=np.zeros_like(gaps), where=np.ptp(columns, axis=0) > 0)
        limits = np.where(np.arange(gaps.shape[1]) < len(study.names), self.tolerance, 0)

        weights = target.copy()
        for arm in (arm for arm in (treated, ~treated) if target[~arm].any()):
            weights[arm] = _least_variable(gaps[arm], survey[arm] / survey[arm].sum(), limits)
            if not np.isclose(weights[arm].sum(), 1) or np.any(
                np.abs(weights[arm] @ gaps[arm]) > limits + 1e-5
            ):
                farthest = min(np.abs(gaps[arm].mean(axis=0)).argmax(), len(study.names))
                raise cm.DataError(
                    f"No weights balance the covariates within {self.tolerance:g} SDs. The arms differ most in "
                    f"{[*study.names, 'the strata'][farthest]}. Raise the tolerance, or choose another estimand."
                )
        return cm.Weighting(weights, target=target)

    def describe(self) -> str:
        """The setting, for a summary."""
        return f"within {self.tolerance:g} SDs"


def _least_variable(gaps: np.ndarray, base: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Minimise `Σ w² / base` over weights that sum to 1 and have `|w @ gaps| ≤ limits`, through the dual."""
    terms = np.column_stack([np.ones(len(gaps)), gaps, -gaps])
    costs = np.r_[-1, limits, limits]

    def dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        factors = np.maximum(terms @ multipliers, 0)
        return base @ factors**2 / 2 + costs @ multipliers, (base * factors) @ terms + costs

    # Where no weights exist the dual has no minimum, and the bound ends the search for one.
    bounds = [(-1e4, 1e4)] + [(0, 1e4)] * (len(costs) - 1)
    options = {"ftol": 0, "gtol": 1e-10, "maxcor": 50}
    found = optimize.minimize(
        dual, np.eye(len(costs))[0], jac=True, bounds=bounds, method="L-BFGS-B", options=options
    )
    return base * np.maximum(terms @ found.x, 0)


@cm.hookimpl
def causalmatch_methods() -> dict[str, type]:
    return {"stable": Stable}
