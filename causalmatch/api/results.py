"""The results of a matching estimate: plain data over a fit."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from causalmatch.api.follow_ups import measure_seed_spread, predict_outcomes
from causalmatch.api.pipeline import Fit
from causalmatch.api.sensitivity import analyse_sensitivity
from causalmatch.estimators.difference import Difference
from causalmatch.exceptions import spelled
from causalmatch.inference.ratios import effect_measures
from causalmatch.inference.variance import ARMS, CovRequest, Uncertainty
from causalmatch.methods.study import with_mean_one
from causalmatch.reporting.design import DesignReport
from causalmatch.reporting.seed_spread import SeedSpread
from causalmatch.reporting.sensitivity import Sensitivity
from causalmatch.reporting.summary import (
    Results,
    Summary,
    format_number,
    format_pvalue,
    limit_labels,
    params_table,
)

DesignType = TypeVar("DesignType")


class MatchingResults(Results, Generic[DesignType]):
    """An effect with its standard error, as `Matching.fit` and `Design.estimate` return it.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series labelled "ATE", "ATT", "ATC" or "ATO"
    design : Design
    endog : Series
        The outcome of the analysed rows.
    origins : dict
        The name, distribution and version of the "method", the "estimator" and any "representation".
    """

    def __init__(self, design: DesignType, report: DesignReport, fit: Fit) -> None:
        self.design, self.endog, self._report, self._fit = design, fit.endog, report, fit
        self.origins = fit.origins
        super().__init__(
            fit.uncertainty.estimates.select(fit.weighted.options.estimand.upper()),
            nobs=len(fit.endog),
            cov_type=fit.options.request.cov_type or fit.uncertainty.method,
        )

    def __repr__(self) -> str:
        error = "no SE" if self.bse.isna().all() else f"SE {self.bse.iloc[0]:.6g}"
        return f"<MatchingResults: {self.params.index[0]} {self.params.iloc[0]:.6g}, {error}; see .summary()>"

    @property
    def ite(self) -> pd.Series:
        """The effect on each supplied row, and NaN for those that the estimand doesn't average over.

        It sets the row's own outcome against a counterfactual. Bias-corrected estimators take that from the
        outcome model, so the mean of `ite` isn't exactly the estimate. "difference" takes it from the matches.
        """
        effects = self._fit.estimate.unit_effects
        if effects is None:
            reason = " without pairs of units and matches" * (self._fit.weighted.weighting.matches is None)
            raise AttributeError(
                f"The estimator {self.origins['estimator'].name!r} gives no unit effects{reason}."
            )
        weighted = self._fit.weighted
        return weighted.cohort.rows.spread(
            np.where(weighted.weighting.target > 0, effects, np.nan), np.nan, "ite"
        )

    @property
    def weights(self) -> pd.Series:
        """The weights behind the estimate. They are `design.weights`, unless the summary says otherwise."""
        cohort = self._fit.weighted.cohort
        return cohort.rows.spread(with_mean_one(self._fit.weights, cohort.treatment), 0.0, "weights")

    def balance(self) -> pd.DataFrame:
        """As `design.balance()`, under `weights`."""
        return self._balance.copy()

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """Each supplied row's expected outcome out of sample, in the columns "control" and "treated"."""
        fitted, rows = self._fit.estimate.fitted, self._fit.weighted.cohort.rows
        if fitted is None:
            raise AttributeError(f"The estimator {self.origins['estimator'].name!r} has no outcome model.")
        return pd.concat(
            [rows.spread(values, np.nan, arm) for arm, values in zip(ARMS, fitted.T, strict=True)], axis=1
        )

    @property
    def resid(self) -> pd.Series:
        """Each supplied row's outcome, less its entry of `fittedvalues` for its own arm."""
        cohort = self._fit.weighted.cohort
        control, treated = self.fittedvalues.to_numpy()[cohort.rows.kept].T
        residuals = self.endog.to_numpy() - np.where(cohort.treatment, treated, control)
        return cohort.rows.spread(residuals, np.nan, "resid")

    def predict_outcomes(self, exog: Any) -> pd.DataFrame:
        """The expected outcomes of new rows, in the columns "control" and "treated".

        They come from the outcome model. An estimator without one gives the mean outcome of each row's
        matches in either arm.
        """
        return predict_outcomes(self._fit, exog)

    def predict_effect(self, exog: Any) -> pd.Series:
        """The expected effect on new rows: the difference of the columns of `predict_outcomes`."""
        outcomes = self.predict_outcomes(exog)
        return (outcomes["treated"] - outcomes["control"]).rename("effect")

    @property
    def outcome_means(self) -> pd.Series:
        """The mean outcomes of the estimand's units without and with treatment. Their difference is the effect."""
        if self._fit.estimate.arms is None:
            raise AttributeError(
                f"The estimator {self.origins['estimator'].name!r} gives no mean for each arm."
            )
        return pd.Series(self._fit.estimate.arms.means, list(ARMS))

    def effect_measures(self, alpha: float = 0.05) -> pd.DataFrame:
        """For a 0/1 outcome: the risk difference, the risk ratio and the odds ratio, with intervals.

        All three are marginal: they compare the two risks in `outcome_means`.
        """
        self._require_binary()
        if not self._fit.is_binary:
            raise ValueError(f"The estimator {self.origins['estimator'].name!r} gives no risk for each arm.")
        return effect_measures(self._fit.uncertainty.estimates, alpha)

    def sensitivity(
        self, alpha: float = 0.05, *, method: str = "auto", strengths: Sequence[float] | None = None
    ) -> Sensitivity:
        """How strong a hidden confounder would have to be to overturn the result.

        Parameters
        ----------
        alpha : float
            The two-sided level of tests and intervals.
        method : "auto", "rosenbaum" or "omitted-variable"
            "auto" takes Rosenbaum bounds where they are valid: for disjoint, independent, unweighted sets.
        strengths : numbers, optional
            The rows of the table: values of Γ, or shares of variation explained.
        """
        return analyse_sensitivity(self._fit, alpha, method, strengths)

    def seed_spread(self, *, n_seeds: int = 10, n_bits: int | Sequence[int] | None = None) -> SeedSpread:
        """Match and estimate again under `n_seeds` seeds, to see whether the answer depends on `rng`.

        For RHPT, `n_bits` repeats that at other code lengths. Each seed and length costs one whole fit.
        """
        return measure_seed_spread(self._fit, n_seeds=n_seeds, n_bits=n_bits)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimate, how it was made and how far to trust it, as text, HTML or LaTeX."""
        facts = {"Outcome": str(self.endog.name)} | self._report.facts()
        facts |= {"Estimator": self._fit.options.estimator.describe(), **self._fit.estimate.details}
        facts["Standard error"] = describe_error(
            self._fit.uncertainty,
            self._fit.options.request,
            self._fit.weighted.cohort.unit is not None,
            self.df_resid,
        )
        if self._fit.options.target == "sample":
            facts["Interval for"] = "the mean expected effect in these rows, given their covariates"
        facts["Seed"] = str(self._fit.weighted.options.rng)
        frames, notes = [params_table(self, alpha)], self._report.notes()
        if self._fit.uncertainty.obstacle is not None:
            notes.insert(0, f"There is no standard error, because {self._fit.uncertainty.obstacle}.")
        elif isinstance(self._fit.options.estimator.instance, Difference):
            notes += self._uncorrected_notes()
        if self._fit.estimate.weights is not None:
            notes.append(self._reweighting_note())
        if self._fit.is_binary:
            risks, measures = self.outcome_means, self.effect_measures(alpha)
            facts["Risks"] = f"{risks['treated']:.4f} with treatment, {risks['control']:.4f} without"
            frames.append(measures_table(measures, alpha))
            if measures["estimate"].isna().any():
                notes.append(
                    "A ratio is left blank because an estimated risk isn't strictly between 0 and 1."
                )
        return Summary(
            f"{self._report.wording.kind} estimate of the {self.params.index[0]}", facts, frames, notes
        )

    def _require_binary(self) -> None:
        if not self.endog.isin((0, 1)).all():
            raise ValueError(
                f"Risk and odds ratios need an outcome of 0 and 1, and {self.endog.name!r} has other values."
            )

    @cached_property
    def _balance(self) -> pd.DataFrame:
        if self._fit.estimate.weights is None:
            return self._report.balance
        return self._report.balance_under(self._fit.weights)

    def _reweighting_note(self) -> str:
        shown = spelled("results.weights and results.balance()", r="weights(fit) and fit$balance")
        return (
            "The estimate's weights differ from the design's: the estimator reweights the matches, "
            f"which leaves a largest SMD of {self._balance['smd_after'].abs().max():.2f}. {shown} show them."
        )

    def _uncorrected_notes(self) -> list[str]:
        matches = self._fit.weighted.weighting.matches
        causes = {"the imbalance that the weights leave": True}
        if matches is not None:
            causes = {
                "inexact matches": bool(matches.distances.any()),
                "informative survey weights": bool(np.ptp(matches.sample_weight)),
            }
        biases = " or ".join(cause for cause, present in causes.items() if present)
        return [
            f"The interval doesn't allow for bias from {biases}. The default estimator corrects for it."
        ] * bool(biases)


def describe_error(uncertainty: Uncertainty, request: CovRequest, has_people: bool, df: Any) -> str:
    """How the standard errors were found, and their degrees of freedom."""
    if uncertainty.obstacle is not None:
        return "none"
    if uncertainty.method == "own":
        return "the estimator's own"
    if request.groups is None and has_people:
        method = f"cluster, on {uncertainty.n_clusters:,} people"
    elif uncertainty.method == "cluster":
        method = (
            f"cluster, on {uncertainty.n_clusters:,} {'matched sets' if request.groups is None else 'groups'}"
        )
        method += f" of {request.groups}" if isinstance(request.groups, str) else ""
    elif uncertainty.method == "influence":
        method = "influence function"
    else:
        method = f"Abadie-Imbens, noise from {request.n_neighbors} same-arm neighbours"
    if request.cov_type == "bootstrap":
        method = f"weighted bootstrap, {request.reps:,} draws ({method})"
    span = " to ".join(dict.fromkeys(f"{end:,.1f}" for end in (np.min(df), np.max(df))))
    return method + (f"; t with {span} df" if np.isfinite(df).any() else "")


def measures_table(measures: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Effect measures, as text for a `Summary`."""
    table = measures.map(format_number).assign(pvalue=measures["pvalue"].map(format_pvalue))
    table = table[["estimate", "pvalue", "ci_lower", "ci_upper"]]
    return table.set_axis(["estimate", "p-value", *limit_labels(alpha)], axis=1)


def fit_of(results: MatchingResults[Any]) -> Fit:
    """All that stands behind results, for the bridge to R and the conformance checks."""
    return results._fit
