"""What a design method sees, and the weights that it gives back, checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from causalmatch.contracts import (
    TARGET_ARMS,
    BoolArray,
    Component,
    FloatArray,
    GivenRepresentation,
    IntArray,
    Matches,
    Matrix,
    Traits,
    Weighting,
)
from causalmatch.data.blocks import as_accepted, map_blocks, read_only, stack_rows
from causalmatch.data.cohort import Cohort, Constraints
from causalmatch.data.randomness import Keys, row_keys, scramble, stream
from causalmatch.exceptions import PluginError, flag, warn
from causalmatch.methods.space import Space
from causalmatch.options import DesignOptions

SEARCH_OPTIONS = ("representation", "exact", "caliper", "max_distance")


class Study:
    """The analysed rows, without their outcome, and a search among them. The arrays are read-only.

    The representation is fitted only if a method asks for codes or a search. The study also notes which of the
    user's options the method has asked for, so that none is ignored in silence.

    Attributes
    ----------
    treatment : (n,) booleans
    estimand : "ate", "att" or "atc"
    names : the names of the columns of `exog`
    n_jobs : int or None
    consulted : the names of the options that have been asked for
    """

    def __init__(
        self,
        cohort: Cohort,
        options: DesignOptions,
        method: object,
        representation: Any,
        space: Space | None = None,
    ) -> None:
        self.treatment, self.estimand, self.n_jobs = cohort.treatment, options.estimand, options.n_jobs
        self.names = list(cohort.covariates.names)
        self.consulted: set[str] = set()
        # The cohort itself isn't kept, because its frame may hold the outcome.
        self._matrix, self._labels = cohort.covariates.matrix, cohort.rows.labels
        self._sample_weight, self._constraints = cohort.sample_weight, cohort.constraints
        self._options, self._method, self._representation, self._space = (
            options,
            method,
            representation,
            space,
        )
        given = space is None and isinstance(representation, GivenRepresentation)
        self._scores = representation.row_codes(cohort.rows.lookup) if given else None

    @cached_property
    def exog(self) -> Matrix:
        """The unscaled covariates, shape (n, p): as stored if the method `accepts_sparse`, and otherwise dense."""
        return as_accepted(self._matrix, self._method)

    @property
    def sample_weight(self) -> FloatArray:
        """Survey weights with mean 1, or ones."""
        self.consulted.add("sample_weight")
        return self._sample_weight

    @property
    def strata(self) -> IntArray:
        """Each row's exact stratum, numbered from 0. Without `exact=` there is one."""
        self.consulted.add("exact")
        return self._constraints.strata

    @property
    def n_neighbors(self) -> int:
        """The number of matches that the user wants for each unit."""
        self.consulted.add("n_neighbors")
        return int(self._options.n_neighbors)

    @property
    def replace(self) -> bool:
        """Whether the user lets a row be a match more than once."""
        self.consulted.add("replace")
        return bool(self._options.replace)

    @property
    def space(self) -> Space:
        """The fitted representation, with each arm's distinct codes and the search between them."""
        self.consulted.update(SEARCH_OPTIONS)
        return self._fitted_space()

    def codes(self) -> Any:
        """Each row's code under the representation: booleans for the Hamming metric, and otherwise floats."""
        self.consulted.add("representation")
        if self._scores is not None:
            return read_only(self._scores)
        return stack_rows(list(map_blocks(self._fitted_space().encoder.codes, self._matrix)))

    def nearest(self, n_neighbors: int) -> Matches:
        """Match each unit of the estimand, with replacement, to its nearest rows and all that tie with them.

        The strata, the calipers and `max_distance` hold. Matches share a unit's weight by their survey weights.
        """
        space, links = self.space, []
        for arm in TARGET_ARMS[self.estimand]:
            found, first = space.nearest(arm, n_neighbors), space.first_groups
            links.append((found.queries + first[arm], found.indices + first[1 - arm], found.distances))
        units, donors, distances = map(np.concatenate, zip(*links, strict=True))
        masses = np.bincount(space.group, self.sample_weight)
        return Matches.from_links(space.group, units, donors, distances, masses[donors], self.sample_weight)

    def pair(self, units: Any, matches: Any, distances: Any, shares: Any = 1.0) -> Matches:
        """Matches from a method's own pairs of row positions. A unit's `shares` are scaled to sum to 1."""
        units, matches, distances, shares = np.broadcast_arrays(units, matches, distances, shares)
        rows = np.arange(len(self.treatment))
        return Matches.from_links(rows, units, matches, distances, shares * 1.0, self.sample_weight)

    def tie_keys(self) -> Keys:
        """A seeded order of the rows by their content. Only their index labels can tell equal rows apart."""
        extra = [*self._constraints.caliper_values.T, *([] if self._scores is None else self._scores.T)]
        seed = int(stream(self._options.rng, "ties").integers(2**63))
        keys = row_keys(self._matrix, *extra, seed=seed, n_jobs=self.n_jobs)
        rivals = pd.DataFrame({"key": keys, "stratum": self._constraints.strata, "arm": self.treatment})
        equal = rivals.duplicated(keep=False).to_numpy()
        keys[equal] = scramble(keys[equal] + pd.util.hash_pandas_object(self._labels[equal]).to_numpy())
        return keys

    def _fitted_space(self) -> Space:
        if self._space is None:
            rows = self._matrix, self.names, self.treatment, self._constraints, self._scores
            self._space = Space.fit(self._representation, *rows, self._options)
        return self._space


class Method(Protocol):
    """A rule that turns covariates and a treatment into weights. It never sees the outcome."""

    def design(self, study: Study, *, rng: np.random.Generator) -> Weighting:
        """Weight the rows for `study.estimand`, drawing any random numbers from `rng`."""


@dataclass(frozen=True)
class WeightedStudy:
    """A cohort with the weights that a method gave it, and all that is needed to weight more rows the same way.

    Attributes
    ----------
    representation : None if the method used none
    weighting : checked, with sets numbered from 0, and -1 for rows without weight
    """

    cohort: Cohort
    options: DesignOptions
    method: Component
    representation: Component | None
    study: Study
    weighting: Weighting

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        options: DesignOptions,
        method: Component,
        representation: Component,
        space: Space | None = None,
    ) -> Self:
        """Run the method, and check what it gives."""
        study = Study(cohort, options, method.instance, representation.instance, space)
        if Traits.of(method.instance).replace is not None:
            study.consulted.add("replace")
        given = method.instance.design(study, rng=stream(options.rng, "method"))
        weighting = checked_weighting(given, cohort, options, method.origin.name)
        _refuse_ignored_options(study.consulted, options, method.origin.name)
        used = representation if "representation" in study.consulted else None
        return cls(cohort, options, method, used, study, weighting)

    def extended(self, cohort: Cohort, method: Component, representation: Component) -> Self:
        """Weight a cohort that adds rows to this one. A fitted representation stays as it is."""
        if self.representation is None:
            return self.of(cohort, self.options, method, representation)
        new, constraints = slice(len(self.cohort.treatment), None), cohort.constraints
        added = Constraints(constraints.strata[new], constraints.caliper_values[new])
        space = self.study.space.extended(cohort.covariates.matrix[new], cohort.treatment[new], added)
        return self.of(cohort, self.options, method, self.representation, space)

    @cached_property
    def weights(self) -> FloatArray:
        """Each analysed row's weight, with mean 1 over the rows of each arm that have any."""
        return with_mean_one(self.weighting.weights, self.cohort.treatment)

    @cached_property
    def losses(self) -> dict[int, dict[str, int]]:
        """For each arm of the estimand that lost units, their number by reason."""
        by_arm = {arm: self._losses(arm) for arm in TARGET_ARMS[self.options.estimand]}
        return {arm: reasons for arm, reasons in by_arm.items() if reasons}

    def _losses(self, arm: int) -> dict[str, int]:
        own, strata, options = self.cohort.treatment == arm, self.cohort.constraints.strata, self.options
        lost = (self.weighting.target == 0)[own]
        alone = lost & ~np.isin(strata[own], strata[~own])
        outside = far = np.zeros(np.sum(lost & ~alone), bool)
        if len(far) and (options.caliper or options.max_distance is not None):
            space = self.study.space
            distances = space.least_distances(arm, space.pools[arm].group[lost & ~alone])
            outside = np.isnan(distances)
            far = ~outside & ~space.rules.within(distances, space.rules.max_distance)
        rest = "method" if options.replace else "taken"
        reasons = {"exact": alone, "caliper": outside, "max_distance": far, rest: ~outside & ~far}
        return {reason: int(rows.sum()) for reason, rows in reasons.items() if rows.any()}


def with_mean_one(weights: FloatArray, treatment: BoolArray) -> FloatArray:
    """Weights as users see them: with mean 1 over the rows of each arm that have any."""
    arm = treatment.astype(np.intp)
    return weights / (np.bincount(arm, weights) / np.bincount(arm, weights > 0))[arm]


def checked_weighting(given: object, cohort: Cohort, options: DesignOptions, method: str) -> Weighting:
    """Refuse what breaks the contract of `Weighting`, fill in its defaults, and scale each arm to the target."""
    subject, treatment = f"The method {method!r}", cohort.treatment
    if not isinstance(given, Weighting):
        raise PluginError(f"{subject} must return a cm.Weighting; got {given!r:.80}.")
    matches = given.matches
    if matches is not None:
        if not isinstance(matches, Matches) or len(matches.group) != len(treatment):
            raise PluginError(f"{subject} must take its matches from study.nearest or study.pair.")
        if not matches.focal.any():
            # The design says why, since the cause is in the user's constraints.
            return Weighting.from_matches(matches)
    weights = _amounts(given.weights, len(treatment), subject, "weights")
    for arm, name in enumerate(("controls", "treated")):
        if not weights[treatment == arm].any():
            raise PluginError(f"{subject} gave all the {name} a weight of zero.")

    in_estimand = np.isin(treatment, TARGET_ARMS[options.estimand])
    default = cohort.sample_weight if options.estimand == "ate" else weights * in_estimand
    target = default if given.target is None else given.target
    target = _amounts(target, len(treatment), subject, "target weights") if matches is None else matches.focal
    if target[~in_estimand].any() or not target.any():
        raise PluginError(
            f"{subject} must give a target among the units of the {options.estimand.upper()}, and no others."
        )
    if matches is None:
        target = target / target[target > 0].mean()
    weights = weights * (target.sum() / np.bincount(treatment, weights))[treatment.astype(np.intp)]
    # An arm that is its own target needs no correction, which rounding would hide.
    weights = np.where(np.isclose(weights, target, rtol=1e-12, atol=0), target, weights)
    if matches is not None:
        if not np.allclose(weights, matches.focal + matches.usage, rtol=1e-6):
            raise PluginError(
                f"{subject} gave weights that its matches don't add up to. Match each unit to the other arm, "
                "and return cm.Weighting.from_matches(matches)."
            )
        weights = matches.focal + matches.usage
    sets = None if given.sets is None else _numbered_sets(given.sets, weights > 0, treatment, subject)
    return replace(given, weights=read_only(weights), target=read_only(target), sets=sets)


def _amounts(values: Any, n_rows: int, subject: str, what: str) -> FloatArray:
    """A copy in float64, with a largest value of at most 1 so that no sum overflows."""
    try:
        amounts = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError):
        raise PluginError(f"{subject} must give numbers as {what}; got {values!r:.80}.") from None
    if amounts.shape != (n_rows,):
        raise PluginError(
            f"{subject} must give {what} for each of the {n_rows:,} rows; got shape {amounts.shape}."
        )
    for fault, rows in (
        ("missing", np.isnan(amounts)),
        ("infinite", np.isinf(amounts)),
        ("negative", amounts < 0),
    ):
        if rows.any():
            raise PluginError(f"{subject} gave {fault} {what} to {rows.sum():,} of the {n_rows:,} rows.")
    return amounts / (amounts.max() or 1.0)


def _numbered_sets(labels: Any, used: BoolArray, treatment: BoolArray, subject: str) -> IntArray:
    if np.shape(labels) != used.shape:
        raise PluginError(
            f"{subject} must give a set for each of the {len(used):,} rows; got shape {np.shape(labels)}."
        )
    sets = np.full(len(used), -1)
    sets[used] = pd.factorize(np.asarray(labels)[used], sort=True)[0]
    if (sets[used] < 0).any() or set(sets[used & treatment]) != set(sets[used & ~treatment]):
        raise PluginError(
            f"{subject} must put each row that has weight in a set, and rows of both arms in each set."
        )
    return read_only(sets)


def _refuse_ignored_options(consulted: set[str], options: DesignOptions, method: str) -> None:
    given = {
        "sample_weight": options.sample_weight is not None,
        "exact": options.exact is not None,
        "caliper": bool(options.caliper),
        "max_distance": options.max_distance is not None,
        "n_neighbors": options.n_neighbors != DesignOptions.n_neighbors,
        "replace": not options.replace,
    }
    for name in (name for name in given if given[name] and name not in consulted):
        option = flag(name, False) if name == "replace" else f"{name}="
        raise ValueError(
            f"The method {method!r} makes no use of {option}. Leave that out, or choose another method."
        )
    if "representation" not in consulted and not (
        isinstance(options.representation, str) and options.representation == DesignOptions.representation
    ):
        warn(f"The method {method!r} measures no distances, so representation= has no effect.")
