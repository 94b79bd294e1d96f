"""What a design method sees, and the running of one on a cohort."""

import warnings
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
from causalmatch.data.frames import listed
from causalmatch.data.randomness import Keys, row_keys, scramble, stream
from causalmatch.data.remembered import remember
from causalmatch.exceptions import CausalMatchWarning, DataError, PluginError, warn
from causalmatch.methods.checks import (
    check_constraints,
    check_people,
    checked_weighting,
    refuse_ignored_options,
)
from causalmatch.methods.people import People
from causalmatch.methods.score import Score, StratumIntercepts
from causalmatch.methods.space import Space
from causalmatch.options import PROPENSITY, DesignOptions
from causalmatch.representations.propensity import Propensity

SEARCH_OPTIONS = ("representation", "exact", "trim", "caliper", "max_distance")


class Study:
    """The analysed rows, without their outcome, and a search among them. The arrays are read-only.

    The representation is fitted only if a method asks for codes or a search. The study also notes which of the
    user's options the method has asked for, so that none is ignored in silence.

    Attributes
    ----------
    treatment : (n,) booleans
    estimand : "ate", "att" or "atc", or "ato" for a method that declares it
    names : the names of the columns of `exog`
    unit : (n,) ints, equal for the rows of one person, or None. No method may match a person to themselves.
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
        self.names, self.unit = list(cohort.covariates.names), cohort.unit
        space = None if space is None else space.with_people(People.of(self.unit, self.treatment))
        self.consulted: set[str] = set()
        # The cohort itself isn't kept, because its frame may hold the outcome.
        self._matrix, self._labels = cohort.covariates.matrix, cohort.rows.labels
        remember(self._matrix)
        self._sample_weight, self._given_constraints = cohort.sample_weight, cohort.constraints
        self._options, self._method, self._representation, self._space = (
            options,
            method,
            representation,
            space,
        )
        given = space is None and isinstance(representation, GivenRepresentation)
        self._scores = representation.row_codes(cohort.rows.lookup) if given else None
        self._intercepts = StratumIntercepts.of(cohort) if Traits.of(method).needs_score else None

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
        """Each row's exact stratum, numbered from 0. Without `exact=` there is one.

        The rows that `trim=` leaves out are in two further strata, one for each arm, so they have no counterpart.
        """
        self.consulted.update(("exact", "trim"))
        return self._constraints.strata

    @property
    def score(self) -> Score:
        """The propensity score: that of the representation if it is one, and otherwise the default `Propensity`."""
        if isinstance(self._representation, Propensity | GivenRepresentation):
            self.consulted.add("representation")
        self.consulted.add(PROPENSITY)
        return self._score

    @property
    def has_own_scores(self) -> bool:
        """Whether the user gave the codes row by row, and no model makes them."""
        return self._scores is not None

    @property
    def has_score(self) -> bool:
        """Whether the design rests on a propensity score."""
        if self._options.trim or PROPENSITY in {*self.consulted, *(self._options.caliper or ())}:
            return True
        given = self._scores is not None and Score.given(self._scores) is not None
        return "representation" in self.consulted and (given or isinstance(self._representation, Propensity))

    @cached_property
    def trimmed(self) -> BoolArray:
        """The rows that `trim=` leaves out."""
        if (trim := self._options.trim) is None:
            return read_only(np.zeros_like(self.treatment))
        trimmed = self.score.outside(trim, self.treatment)
        for name, arm in ("treated units", self.treatment), ("controls", ~self.treatment):
            if trimmed[arm].all():
                chances = self.score.probability[arm]
                raise DataError(
                    f"trim= leaves out all the {name}, whose propensity scores run from {chances.min():.2g} to "
                    f"{chances.max():.2g}. Trim less, or leave it out."
                )
        return read_only(trimmed)

    def clear_of_trimmed(self, constraints: Constraints) -> Constraints:
        """The constraints of new rows, with any new stratum numbered past those of the trimmed rows."""
        unseen = constraints.strata > self._given_constraints.strata.max()
        return replace(constraints, strata=constraints.strata + 2 * unseen)

    def score_in_hindsight(self) -> Score:
        """The score that the design used or, without any effect on it, one that is fitted now."""
        return self._score if self.has_score else self._unused_score

    @property
    def n_neighbors(self) -> int:
        """The number of matches that the user wants for each unit, by default 1."""
        self.consulted.add("n_neighbors")
        return int(self._options.n_neighbors or 1)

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

        The strata, the calipers and `max_distance` hold, and a unit's own person is passed over. Matches share a
        unit's weight by their survey weights.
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
        units, matches, distances, shares = map(
            np.ravel, np.broadcast_arrays(units, matches, distances, shares)
        )
        rows = np.arange(len(self.treatment))
        if not (np.isin(units, rows).all() and np.isin(matches, rows).all()):
            raise PluginError(
                f"study.pair takes row positions from 0 to {len(rows) - 1:,}. Leave unmatched units out."
            )
        units, matches = units.astype(np.int64), matches.astype(np.int64)
        if np.any(self.treatment[units] == self.treatment[matches]):
            raise PluginError("study.pair got a unit whose match is in its own arm.")
        if not np.all((distances >= 0) & (shares > 0) & np.isfinite(shares)):
            raise PluginError("study.pair takes distances of at least 0, and positive, finite shares.")
        return Matches.from_links(rows, units, matches, distances, shares * 1.0, self.sample_weight)

    def tie_keys(self) -> Keys:
        """A seeded order of the rows by their content. Only their index labels can tell equal rows apart."""
        extra = [*self._constraints.caliper_values.T, *([] if self._scores is None else self._scores.T)]
        seed = int(stream(self._options.rng, "ties").integers(2**63))
        keys = row_keys(self._matrix, *extra, seed=seed, n_jobs=self.n_jobs)
        # Rows of different strata compete too, where a match uses up a person.
        strata = self._constraints.strata if People.of(self.unit, self.treatment) is None else 0
        rivals = pd.DataFrame({"key": keys, "stratum": strata, "arm": self.treatment})
        equal = rivals.duplicated(keep=False).to_numpy()
        keys[equal] = scramble(keys[equal] + pd.util.hash_pandas_object(self._labels[equal]).to_numpy())
        return keys

    @cached_property
    def _constraints(self) -> Constraints:
        given = self._given_constraints
        if not self.trimmed.any():
            return given
        apart = given.strata.max() + 1 + self.treatment
        return replace(given, strata=read_only(np.where(self.trimmed, apart, given.strata)))

    @cached_property
    def _score(self) -> Score:
        own = isinstance(self._representation, Propensity)
        if self._scores is not None:
            if (given := Score.given(self._scores)) is None:
                raise DataError(
                    "Your own scores must be one column of probabilities between 0 and 1, to serve as the "
                    "propensity score of weights, trim= or a caliper. To limit other scores, name their column in "
                    "caliper=, or use max_distance=."
                )
            return given
        if self._space is not None and (fitted := self._representation if own else self._space.scorer):
            return Score.of(fitted, self._matrix)
        return self._fit_score(
            *((self._representation, "representation") if own else (Propensity(), "caliper"))
        )

    @cached_property
    def _unused_score(self) -> Score:
        with warnings.catch_warnings():
            # Separation does no harm to a design that makes no use of the score.
            warnings.simplefilter("ignore", CausalMatchWarning)
            try:
                return self._fit_score(Propensity(), "caliper")
            except DataError:
                return self._fit_score(Propensity(penalty="ridge"), "caliper")

    def _fit_score(self, model: Propensity, use: str) -> Score:
        weighted = Traits.of(self._method).needs_score if model.weighted is None else model.weighted
        matrix, names = self._matrix, self.names
        weights = self._sample_weight if weighted and self._options.sample_weight is not None else None
        if self._intercepts is not None and model.on is None and model.model is None:
            matrix, names = self._intercepts.beside(matrix), [*names, *self._intercepts.names]
            if self._intercepts.shared.any() and not self._intercepts.shared.all():
                weights = self._intercepts.shared * (1.0 if weights is None else weights)
        model.fit(
            matrix,
            self.treatment,
            rng=stream(self._options.rng, use),
            names=names,
            sample_weight=weights,
            unit=self.unit,
        )
        return Score.of(model, matrix)

    def _fitted_space(self) -> Space:
        if self._space is None:
            scored = isinstance(self._representation, Propensity) or PROPENSITY in (
                self._options.caliper or {}
            )
            # A space encodes new rows too, which have no intercepts.
            self._intercepts = None
            rows = self._matrix, self.names, self.treatment, self._constraints, self._scores
            space = Space.fit(self._representation, *rows, self._score if scored else None, self._options)
            self._space = space.with_people(People.of(self.unit, self.treatment))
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
        refuse_ignored_options(study.consulted, options, method.origin.name)
        check_constraints(
            weighting, cohort, options, study.space if options.caliper else None, method.origin.name
        )
        check_people(weighting, cohort, options, method.origin.name)
        used = representation if "representation" in study.consulted else None
        return cls(cohort, options, method, used, study, weighting)

    def extended(self, cohort: Cohort, method: Component, representation: Component) -> Self:
        """Weight a cohort that adds rows to this one. A fitted representation stays as it is."""
        if self.representation is None or Traits.of(method.instance).needs_score:
            return self.of(cohort, self.options, method, representation)
        if added_columns := sorted(set(cohort.covariates.names) - set(self.study.names)):
            warn(
                f"The new rows have a new pattern of gaps, which adds the covariate {listed(added_columns)}. "
                "So the representation was fitted again, and all rows were searched afresh."
            )
            return self.of(cohort, self.options, method, representation)
        new, constraints = slice(len(self.cohort.treatment), None), cohort.constraints
        added = Constraints(constraints.strata[new], constraints.caliper_values[new])
        space = self.study.space.extended(cohort.covariates.matrix[new], cohort.treatment[new], added)
        return self.of(cohort, self.options, method, self.representation, space)

    @cached_property
    def weights(self) -> FloatArray:
        """Each analysed row's weight, with mean 1 over the rows of each arm that have any."""
        return with_mean_one(self.weighting.weights, self.cohort.treatment)

    @property
    def score(self) -> Score:
        """The propensity score of any design."""
        return self.study.score_in_hindsight()

    @property
    def has_score(self) -> bool:
        """Whether the design rests on a propensity score."""
        return self.study.has_score

    @property
    def shortlisted(self) -> bool:
        """Whether the candidates came from shortlists. The method is asked, since a saved design has no search."""
        return getattr(self.method.instance, "shortlisted_", False)

    @property
    def propensity(self) -> FloatArray:
        """Each row's chance of treatment."""
        return self.score.probability

    @cached_property
    def losses(self) -> dict[int, dict[str, int]]:
        """For each arm of the estimand that lost units, their number by reason."""
        by_arm = {arm: self._losses(arm) for arm in TARGET_ARMS[self.options.estimand]}
        return {arm: reasons for arm, reasons in by_arm.items() if reasons}

    def _losses(self, arm: int) -> dict[str, int]:
        own, strata, options = self.cohort.treatment == arm, self.study.strata, self.options
        lost, trimmed = (self.weighting.target == 0)[own], self.study.trimmed[own]
        alone = lost & ~np.isin(strata[own], strata[~own])
        people, lonely = People.of(self.cohort.unit, self.cohort.treatment), np.zeros_like(lost)
        if people is not None and self.weighting.matches is not None:
            lonely = lost & ~alone & people.have_only_themselves(strata)[own]
        lost = lost & ~lonely
        outside = far = np.zeros(np.sum(lost & ~alone), bool)
        if len(far) and (options.caliper or options.max_distance is not None):
            space = self.study.space
            distances = space.least_distances(arm, space.pools[arm].group[lost & ~alone])
            outside = np.isnan(distances)
            far = ~outside & ~space.rules.within(distances, space.rules.max_distance)
        rest = "method" if options.replace or self.weighting.matches is None else "taken"
        reasons = {
            "trim": trimmed,
            "exact": alone & ~trimmed,
            "unit": lonely,
            "caliper": outside,
            "max_distance": far,
            rest: ~outside & ~far,
        }
        return {reason: int(rows.sum()) for reason, rows in reasons.items() if rows.any()}


def with_mean_one(weights: FloatArray, treatment: BoolArray | IntArray) -> FloatArray:
    """Weights as users see them: with mean 1 over the rows of each arm that have any."""
    arm = treatment.astype(np.intp)
    return weights / (np.bincount(arm, weights) / np.bincount(arm, weights > 0))[arm]
