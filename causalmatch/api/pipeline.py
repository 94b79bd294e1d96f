"""The two steps of an analysis: from a cohort to its weights, and from those and an outcome to estimates."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from causalmatch.contracts import (
    BoolArray,
    Component,
    Estimate,
    FloatArray,
    GivenRepresentation,
    IntArray,
    Origin,
    Sample,
    SharesModel,
    Traits,
)
from causalmatch.data.blocks import as_accepted, read_only
from causalmatch.data.cohort import Cohort
from causalmatch.data.randomness import stream
from causalmatch.distributed.backend import DaskBackend
from causalmatch.distributed.workers import Workers
from causalmatch.estimators.bias_corrected import BiasCorrected
from causalmatch.estimators.nonresponse import Nonresponse
from causalmatch.exceptions import PluginError, check_choice, flag, within_memory
from causalmatch.inference.variance import CovRequest, Uncertainty, measure_uncertainty
from causalmatch.methods.arms import WeightedArms
from causalmatch.methods.score import strata_in_exog
from causalmatch.methods.study import WeightedStudy
from causalmatch.options import DesignOptions
from causalmatch.parallel import one_thread
from causalmatch.registry import resolve, resolve_representation
from causalmatch.reporting.exports import require_matches
from causalmatch.representations.adapters import as_representation
from causalmatch.representations.propensity import Propensity
from causalmatch.representations.rhpt import RHPT


@dataclass(frozen=True)
class FitOptions:
    """The options of a fit, checked before any matching."""

    estimator: Component
    request: CovRequest
    target: str
    by: Any = None
    missing_endog: str | None = None

    @classmethod
    def read(
        cls,
        estimator: Any,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        target: str = "population",
        by: Any = None,
        missing_endog: str | None = None,
    ) -> Self:
        """Check the options that a user gave."""
        check_choice("target", target, ("population", "sample"))
        check_choice("missing_endog", missing_endog, ("raise", "drop", "weight", None))
        return cls(
            resolve("estimator", estimator), CovRequest.read(cov_type, cov_kwds), target, by, missing_endog
        )

    def rule_for_gaps(self, design: DesignOptions) -> str:
        """What to do about a missing outcome. By default it is dropped only where the design drops rows."""
        return self.missing_endog or ("drop" if design.missing == "drop" else "raise")


Fitter: TypeAlias = Callable[[Sample], tuple[Estimate, Uncertainty]]
"""Fits an outcome under a sample's weights: those of the design, or of one subgroup."""


class Outcome(Protocol):
    """A kind of outcome. Subgroups, levels, tests and the bootstrap serve any."""

    @property
    def values(self) -> pd.Series:
        """A number for each analysed row, under the outcome's name. It becomes `Sample.endog` and `results.endog`."""

    def for_part(self, rows: BoolArray, arm: IntArray, against_rest: int | None) -> Self:
        """For one part of a design of several levels: its `rows`, and the level that it sets against all others."""

    def fitter(self, weighted: WeightedStudy, sample: Sample, options: FitOptions) -> Fitter:
        """Do the work that all subgroups share, on a design of two arms.

        The fitter's estimates start with the effect. The labels "control" and "treated" are the arms' means, and any
        that start with those words are further quantities of an arm.
        """


@dataclass(frozen=True)
class Fit:
    """One comparison of two arms on one outcome. For a subgroup, `weighted` holds that subgroup's weighting."""

    weighted: WeightedStudy
    endog: pd.Series
    options: FitOptions
    estimate: Estimate
    uncertainty: Uncertainty

    @classmethod
    def of(
        cls,
        weighted: WeightedStudy,
        endog: pd.Series,
        options: FitOptions,
        estimate: Estimate,
        uncertainty: Uncertainty,
    ) -> Self:
        """With the outcomes that the estimate completed in place of `endog`, if there are any."""
        if estimate.completed is not None:
            endog = pd.Series(estimate.completed, endog.index, name=endog.name)
        return cls(weighted, endog, options, estimate, uncertainty)

    @property
    def weights(self) -> FloatArray:
        """The weights behind the estimate, on the scale of `Sample.weights`."""
        return self.weighted.weighting.weights if self.estimate.weights is None else self.estimate.weights

    @property
    def origins(self) -> dict[str, Origin]:
        """Who supplied the method, the estimator and any representation."""
        weighted = self.weighted
        used = {
            "representation": weighted.representation,
            "method": weighted.method,
            "estimator": self.options.estimator,
        }
        return {kind: component.origin for kind, component in used.items() if component is not None}

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is 0 or 1, and the estimator gives the two risks."""
        return "treated" in self.uncertainty.estimates.labels and bool(self.endog.dropna().isin((0, 1)).all())


@runtime_checkable
class Saved(Protocol):
    """Stands in for the method of a design whose weights are known already, such as one that R has saved."""

    def restore(self, cohort: Cohort, options: DesignOptions) -> WeightedStudy | WeightedArms:
        """That design, on the cohort as it was read."""


def read_options(given: Mapping[str, Any]) -> DesignOptions:
    """Check a design's options, and that its method and representation exist, before any data are read."""
    if given.get("client") is not None and not isinstance(given["client"], DaskBackend):
        given = {**given, "client": DaskBackend(Workers.of(given["client"]))}
    options = DesignOptions.read(given)
    method, representation = components(options)
    if options.block_weights and getattr(representation.instance, "scale", None) is None:
        raise ValueError(
            f"block_weights sets the blocks' scales, which the representation {representation.origin.name!r} "
            'doesn\'t use. Leave it out, or choose one such as "rhpt" or "euclidean".'
        )
    if options.estimand not in Traits.of(method.instance).estimands:
        cure = (
            'Overlap weights do: pass method="ipw".'
            if options.estimand == "ato"
            else "Choose another method."
        )
        raise ValueError(
            f"The method {method.origin.name!r} doesn't estimate the {options.estimand.upper()}. {cure}"
        )
    if (needed := Traits.of(method.instance).replace) not in (None, options.replace):
        raise ValueError(
            f'method="{method.origin.name}" matches with{"out" * (not needed)} replacement, '
            f"so pass {flag('replace', bool(needed))} with it."
        )
    return options


def components(options: DesignOptions) -> tuple[Component, Component]:
    """A fresh method and a fresh representation."""
    name, chosen = options.method, options.representation
    unchosen = isinstance(chosen, str) and chosen == "auto"
    if isinstance(name, str) and name == "auto":
        hashed = unchosen or isinstance(resolve_representation(chosen).instance, RHPT)
        name = "balanced" if hashed and options.n_neighbors is None and options.replace else "nearest"
    method = resolve("method", name)
    traits = Traits.of(method.instance)
    if unchosen:
        chosen = "propensity" if traits.needs_score else traits.default_representation
    representation = resolve_representation(chosen)
    if traits.needs_score and not isinstance(representation.instance, Propensity | GivenRepresentation):
        on = chosen if isinstance(chosen, str) else as_representation(chosen)
        representation = resolve_representation(Propensity(on=on))
    return method, representation


@within_memory
def weigh(cohort: Cohort, options: DesignOptions) -> WeightedStudy:
    """Run the design method."""
    return WeightedStudy.of(cohort, options, *components(options))


@within_memory
def weigh_levels(cohort: Cohort, options: DesignOptions) -> WeightedStudy | WeightedArms:
    """Run the design method once for two levels, and for each of three or more."""
    if isinstance(options.method, Saved):
        return options.method.restore(cohort, options)
    if cohort.levels.are_several:
        return WeightedArms.of(cohort, options, partial(components, options))
    return weigh(cohort, options)


@within_memory
@one_thread("blas")
def fit_effect(weighted: WeightedStudy, endog: pd.Series, options: FitOptions) -> Fit:
    """Fit one column of numbers on all rows of a design of two arms."""
    sample = sample_for(weighted, endog, options)
    return Fit(weighted, endog, options, *numeric_fitter(weighted, sample, options)(sample))


def sample_for(weighted: WeightedStudy, endog: pd.Series, options: FitOptions) -> Sample:
    """The sample that a fit's estimator gets. Options that the design can't serve are refused."""
    weighting, estimator = weighted.weighting, options.estimator
    if Traits.of(estimator.instance).needs_matches:
        require_matches(weighted, f"The estimator {estimator.origin.name!r}")
    options.request.check_design(
        has_sets=weighting.sets is not None,
        has_matches=weighting.matches is not None,
        has_people=weighted.cohort.unit is not None,
    )
    sample = as_sample(weighted, endog.to_numpy(), options.request.groups)
    return replace(
        sample, exog=as_accepted(sample.exog, estimator.instance), conditional=options.target == "sample"
    )


def numeric_fitter(weighted: WeightedStudy, sample: Sample, options: FitOptions) -> Fitter:
    """Run the estimator on `sample.endog`, and find the covariance of what it gives."""
    if np.isnan(sample.endog).any():
        return _incomplete_fitter(weighted, sample, options)
    run = estimator_for(sample, options, weighted.options.rng)

    def fit(own: Sample) -> tuple[Estimate, Uncertainty]:
        estimate = run(own)
        return estimate, uncertainty_of(estimate, own, weighted, options)

    return fit


def _incomplete_fitter(weighted: WeightedStudy, sample: Sample, options: FitOptions) -> Fitter:
    """Complete the outcome for each weighting. An estimator without a model of its own borrows the default one."""
    estimator, seed = deepcopy(options.estimator.instance), weighted.options.rng
    corrects = isinstance(estimator, BiasCorrected)
    nonresponse = Nonresponse.fit(
        sample, estimator if corrects else BiasCorrected(), stream(seed, "estimator")
    )

    def fit(own: Sample) -> tuple[Estimate, Uncertainty]:
        weights = estimator.weights(own) if corrects else own.weights
        completed = nonresponse.complete(own, weights, calibrate=not corrects)
        estimate = (
            completed.corrected(weights)
            if corrects
            else estimator_for(completed.sample, options, seed)(completed.sample)
        )
        uncertainty = uncertainty_of(
            completed.with_fewer_outcomes(estimate),
            completed.sample,
            weighted,
            options,
            response=completed.factor,
        )
        return completed.as_observed(estimate, own.endog), uncertainty

    return fit


def estimator_for(sample: Sample, options: FitOptions, seed: int) -> Callable[[Sample], Estimate]:
    """A fresh estimator as a function of `sample` or of its subgroups, with a check of what it gives."""
    given, name = options.estimator.instance, options.estimator.origin.name
    shared = None
    if sample.subgroup is not None and isinstance(given, SharesModel):
        shared = deepcopy(given).for_subgroups(sample, rng=stream(seed, "estimator"))

    def run(own: Sample) -> Estimate:
        found = shared(own) if shared else deepcopy(given).estimate(own, rng=stream(seed, "estimator"))
        estimate = _checked(found, name, len(own.endog))
        if own.conditional and estimate.arms is None:
            raise ValueError(
                f'The estimator {name!r} gives no interval for target="sample". Leave target at its default.'
            )
        return estimate

    return run


def uncertainty_of(
    estimate: Estimate,
    sample: Sample,
    weighted: WeightedStudy,
    options: FitOptions,
    searched: dict[int, Any] | None = None,
    response: FloatArray | None = None,
) -> Uncertainty:
    """The covariance of an estimate, as the fit's options ask.

    `searched` keeps each arm's neighbourhoods, for further estimates under the same weights. `response` is as in
    `measure_uncertainty`.
    """
    kept = {} if searched is None else searched

    def neighborhoods(arm: int, *asked: Any) -> Any:
        if arm not in kept:
            kept[arm] = weighted.study.space.neighborhoods(arm, *asked, shortlist=weighted.shortlisted)
        return kept[arm]

    return measure_uncertainty(
        estimate,
        options.estimator.origin.name,
        sample if estimate.weights is None else replace(sample, weights=estimate.weights),
        sample.sets,
        options.request,
        neighborhoods,
        stream(weighted.options.rng, "bootstrap"),
        response,
    )


def as_sample(weighted: WeightedStudy, endog: FloatArray, groups: Any = None) -> Sample:
    """A design and an outcome as an estimator sees them, with the covariates as stored."""
    cohort, weighting, options = weighted.cohort, weighted.weighting, weighted.options
    constraints = weighted.study.space.constraints if options.caliper else cohort.constraints
    return Sample(
        read_only(endog),
        cohort.covariates.matrix,
        cohort.treatment,
        options.estimand,
        weighting.weights,
        weighting.target,
        weighting.matches,
        cohort.rows.lookup,
        options.n_jobs,
        cohort.clusters(groups),
        cohort.constraints.strata,
        read_only(constraints.caliper_values),
        strata_in_exog(cohort),
        Traits.of(weighted.method.instance).balances,
        unit=cohort.unit,
        levels=cohort.tables["level"].to_numpy()[:, 0] if "level" in cohort.tables else None,
        linearization=weighting.linearization,
        sample_weight=cohort.sample_weight,
        sets=weighting.sets,
    )


def _checked(estimate: object, name: str, n_rows: int) -> Estimate:
    if not isinstance(estimate, Estimate):
        raise PluginError(f"The estimator {name!r} must return a cm.Estimate; got {estimate!r:.80}.")
    if np.ndim(estimate.effect) or not np.isfinite(estimate.effect):
        raise PluginError(f"The estimator {name!r} must give one finite effect; got {estimate.effect!r:.80}.")
    if estimate.variance is not None and estimate.variance < 0:
        raise PluginError(f"The estimator {name!r} gave the negative variance {estimate.variance!r}.")
    by_row: dict[str, Any] = {}
    for field in ("influence", "unit_effects", "residuals", "weights"):
        if (values := getattr(estimate, field)) is not None:
            if np.shape(values) != (n_rows,):
                raise PluginError(
                    f"The estimator {name!r} must give {field} for each of the {n_rows:,} rows; "
                    f"got shape {np.shape(values)}."
                )
            by_row[field] = np.asarray(values, np.float64)
    return replace(estimate, **by_row)
