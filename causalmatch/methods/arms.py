"""A treatment of three or more levels: each is weighted to one target population, by a design of two arms.

For an effect on all units, a level is set against all other rows, and only its own side of that design is kept
(Yang, Imbens, Cui, Faries and Kadziola 2016). For an effect on one level's units, each other level is
set against those.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from causalmatch.contracts import BoolArray, Component, FloatArray, GivenRepresentation, Traits, Weighting
from causalmatch.data.cohort import Cohort
from causalmatch.data.scaling import ROUNDING
from causalmatch.exceptions import DataError
from causalmatch.methods.ipw import IPW
from causalmatch.methods.multinomial import Multinomial, MultinomialWeights
from causalmatch.methods.study import WeightedStudy, with_mean_one
from causalmatch.options import PROPENSITY, DesignOptions
from causalmatch.representations.propensity import Propensity

Components: TypeAlias = Callable[[], tuple[Component, Component]]
"""Gives a fresh method and a fresh representation."""


@dataclass(frozen=True)
class Contrast:
    """The design of two arms that weights one level.

    Attributes
    ----------
    level : its number, from 0 for the reference
    rows : (n,) booleans, the analysed rows that the design holds
    side : 0 if the level is that design's control arm, and 1 if it is the treated one
    """

    level: int
    rows: BoolArray
    side: int
    weighted: WeightedStudy

    def spread(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Values of its rows, over all analysed rows."""
        everywhere = np.full(len(self.rows), fill, values.dtype)
        everywhere[self.rows] = values
        return everywhere

    def without(self, lost: BoolArray, method: Component, fresh: Component) -> Self:
        """The same design on fewer rows, under the representation and the calipers as they were fitted."""
        before, kept = self.weighted, ~lost[self.rows]
        cohort = before.cohort.subset(kept)
        space = None if before.weighting.matches is None else before.study.space.subset(kept)
        representation = fresh if space is None else before.representation or fresh
        weighted = WeightedStudy.of(cohort, before.options, method, representation, space)
        return replace(self, rows=self.rows & ~lost, weighted=weighted)


@dataclass(frozen=True)
class WeightedArms:
    """A cohort whose levels are all weighted to one target.

    Attributes
    ----------
    focal : the level whose units are the target, or None if all units are
    parts : a design for each level, except perhaps the focal one
    lost : the rows that left the target, by reason
    multinomial : the score behind inverse probability weights, where there is one
    """

    cohort: Cohort
    options: DesignOptions
    focal: int | None
    parts: tuple[Contrast, ...]
    lost: dict[str, BoolArray]
    multinomial: Multinomial | None = None

    @classmethod
    def of(cls, cohort: Cohort, options: DesignOptions, components: Components) -> Self:
        """Weight each level. A unit of the target that one level can't stand in for is left out for all."""
        method, representation = components()
        _refuse_unsuited(method, representation, options)
        focal, arm, strata = _focal_level(cohort, options), cohort.arm, cohort.constraints.strata
        in_target = np.full(len(arm), True) if focal is None else arm == focal
        present = np.zeros((strata.max() + 1, arm.max() + 1), bool)
        present[strata, arm] = True
        kept = (present.sum(axis=1) == present.shape[1])[strata]
        if not kept.any():
            raise DataError("No unit could be matched: no exact stratum holds every level. Use fewer strata.")
        lost = {"exact": in_target & ~kept}

        if isinstance(method.instance, IPW):
            model, shared = representation.instance, cohort.subset(kept)
            if _is_plain_logit(model) and Multinomial.suits(shared):
                weights = np.ones(kept.sum()) if model.weighted is False else shared.sample_weight
                score = Multinomial.fit(shared, weights)
                score.warn_of_separation(cohort.levels.labels)
                parts = _by_multinomial(shared, kept, options, focal, score, (method, representation))
                return cls(cohort, options, focal, parts, lost, score)
            if options.estimand == "ato":
                raise DataError(
                    "The overlap population of several levels comes from a multinomial logit, which needs the default "
                    "representation and few columns. Leave representation out, or use fewer columns."
                )

        levels = [level for level in range(arm.max() + 1) if level != focal]
        each = [components() for _ in levels]
        if focal is None:
            each = _with_joint_score(cohort, kept, each)
        parts = tuple(
            _contrast(cohort, options, level, focal, kept, own)
            for level, own in zip(levels, each, strict=True)
        )
        while (gone := in_target & np.any([_lacks_match(part) for part in parts], axis=0)).any():
            for part in parts:
                reasons = {reason for by_reason in part.weighted.losses.values() for reason in by_reason}
                # One reason is named where it is the only one.
                reason = reasons.pop() if len(reasons) == 1 and "exact" not in reasons else "constraints"
                new = _lacks_match(part) & in_target & ~np.any(list(lost.values()), axis=0)
                lost[reason] = lost.get(reason, False) | new
            kept = kept & ~gone
            if not np.bincount(arm[kept], minlength=arm.max() + 1).all():
                raise DataError("No unit could be matched in every level. Relax the constraints.")
            parts = tuple(part.without(gone, *components()) for part in parts)
        return cls(cohort, options, focal, parts, lost)

    @property
    def method(self) -> Component:
        """The method, as it ran on the first level."""
        return self.parts[0].weighted.method

    @property
    def representation(self) -> Component | None:
        """The representation as it was fitted for the first level, if the method used one."""
        return self.parts[0].weighted.representation

    @property
    def described(self) -> WeightedStudy:
        """The design that stands for all in a description: the first, unless only a later one used shortlists."""
        return max((part.weighted for part in self.parts), key=lambda weighted: weighted.shortlisted)

    def source_of(self, level: int) -> tuple[int, int]:
        """Which of the `parts` gives a level's weights and mean, and on which side."""
        own = ((index, part.side) for index, part in enumerate(self.parts) if part.level == level)
        return next(own, (0, 1))

    def by_level(self, weights: list[FloatArray]) -> FloatArray:
        """Each row's weight, from the weights of each part. Those of every level sum to 1."""
        joined, arm = np.zeros(len(self.cohort.arm)), self.cohort.arm
        for level in range(arm.max() + 1):
            index, _ = self.source_of(level)
            own = self.parts[index].spread(weights[index])[arm == level]
            joined[arm == level] = own / own.sum()
        return joined

    @cached_property
    def weighting(self) -> Weighting:
        """The weights and the target. Without replacement, a set is a unit with its matches of all levels."""
        first = self.parts[0]
        target = first.spread(first.weighted.weighting.target)
        weights = self.by_level([part.weighted.weighting.weights for part in self.parts]) * target.sum()
        sets = None
        if first.weighted.weighting.sets is not None:
            # Sets are numbered by their units, and all parts have the same ones.
            sets = np.max([part.spread(part.weighted.weighting.sets, -1) for part in self.parts], axis=0)
        return Weighting(weights, target=target, sets=sets)

    @cached_property
    def weights(self) -> FloatArray:
        """Each analysed row's weight, with mean 1 over the rows of each level that have any."""
        return with_mean_one(self.weighting.weights, self.cohort.arm)

    @property
    def has_score(self) -> bool:
        """Whether the design rests on one score for all levels."""
        return self.multinomial is not None

    @property
    def propensity(self) -> FloatArray:
        """Each row's chance of its own level."""
        return self.chances[np.arange(len(self.cohort.arm)), self.cohort.arm]

    @cached_property
    def chances(self) -> FloatArray:
        """Shape (n, levels): from the design's multinomial logit, or else from one that is fitted now."""
        if self.multinomial is not None:
            return np.column_stack(
                [self.parts[0].spread(each, np.nan) for each in self.multinomial.chances.T]
            )
        if not Multinomial.suits(self.cohort):
            raise DataError("The covariates are too many for a multinomial logit of the treatment.")
        return Multinomial.fit(self.cohort, np.ones(len(self.cohort.arm))).chances


@contextmanager
def naming_arms(cohort: Cohort, level: int, focal: int | None) -> Iterator[None]:
    """Say whom a message of a two-arm design means by the treated and the controls."""
    labels = cohort.levels.labels
    try:
        yield
    except DataError as error:
        treated, controls = (level, "the other levels") if focal is None else (focal, repr(labels[level]))
        raise DataError(
            f"With {labels[treated]!r} as the treated and {controls} as the controls: {error}"
        ) from error


def _refuse_unsuited(method: Component, representation: Component, options: DesignOptions) -> None:
    traits = Traits.of(method.instance)
    if not traits.several_levels:
        raise ValueError(
            f"The method {method.origin.name!r} is for two arms: its sets or its population would differ from one "
            'comparison to the next. For three or more levels use "balanced", "nearest", "entropy" or "ipw".'
        )
    if options.trim is not None:
        raise ValueError(
            "trim= limits the one score of two arms. For three or more levels, use a caliper, or "
            'estimand="ato" with method="ipw".'
        )
    if isinstance(representation.instance, GivenRepresentation) and (
        traits.needs_score or PROPENSITY in (options.caliper or {})
    ):
        raise ValueError(
            "Your own scores can't be the propensity score of three or more levels, since each level has its own. "
            "Leave representation out, or pass a model."
        )


def _focal_level(cohort: Cohort, options: DesignOptions) -> int | None:
    if options.estimand == "att":
        if options.treated is None:
            raise DataError(
                f"The treatment {cohort.levels.name!r} has several levels. Say which the ATT is for with treated=."
            )
        return cohort.levels.number_of(options.treated, "treated")
    if options.treated is not None:
        raise DataError(
            "With three or more levels, treated= names the level whose units the ATT is for. "
            'Pass estimand="att" with it, or leave it out.'
        )
    return 0 if options.estimand == "atc" else None


def _is_plain_logit(model: Propensity) -> bool:
    return model.on is None and model.model is None and model.link != "probit" and model.penalty != "ridge"


def _with_joint_score(
    cohort: Cohort, kept: BoolArray, each: list[tuple[Component, Component]]
) -> list[tuple[Component, Component]]:
    """Each level's method and representation, with its chance under one multinomial logit in place of a plain logit."""
    model = each[0][1].instance
    if not (
        isinstance(model, Propensity)
        and _is_plain_logit(model)
        and Multinomial.suits(shared := cohort.subset(kept))
    ):
        return each
    # A score to match on encodes new rows too, which have no intercepts.
    score = Multinomial.fit(
        shared, shared.sample_weight if model.weighted else np.ones(kept.sum()), by_stratum=False
    )
    score.warn_of_separation(cohort.levels.labels)
    return [
        (method, replace(used, instance=score.score_of(level, model)))
        for level, (method, used) in enumerate(each)
    ]


def _by_multinomial(
    cohort: Cohort,
    rows: BoolArray,
    options: DesignOptions,
    focal: int | None,
    score: Multinomial,
    components: tuple[Component, Component],
) -> tuple[Contrast, ...]:
    """The score was fitted on all levels, so each part holds all rows, and with them all of its influence."""
    parts, (method, representation) = [], components
    on_all = replace(options, estimand="ate", representation="auto")
    for level in range(cohort.arm.max() + 1):
        weights = MultinomialWeights(score, level, options.estimand, focal, cohort.constraints.strata)
        own = cohort.with_arms(cohort.arm == level)
        parts.append(
            Contrast(
                level,
                rows,
                1,
                WeightedStudy.of(own, on_all, replace(method, instance=weights), representation),
            )
        )
    return tuple(parts)


def _contrast(
    cohort: Cohort,
    options: DesignOptions,
    level: int,
    focal: int | None,
    kept: BoolArray,
    components: tuple[Component, Component],
) -> Contrast:
    rows = kept if focal is None else kept & np.isin(cohort.arm, (level, focal))
    own = cohort.with_arms(cohort.arm == (level if focal is None else focal)).subset(rows)
    options = replace(
        options, estimand="ate" if focal is None else "att", caliper=_calipers(cohort, rows, options)
    )
    with naming_arms(cohort, level, focal):
        return Contrast(level, rows, int(focal is None), WeightedStudy.of(own, options, *components))


def _calipers(cohort: Cohort, rows: BoolArray, options: DesignOptions) -> dict | None:
    """Calipers in SDs of some rows, that are as wide as the user's in SDs of all."""
    if not options.caliper:
        return None
    widths = dict(options.caliper)
    names = [name for name in widths if name != PROPENSITY]
    constraints = cohort.constraints
    for name, of_all, own in zip(
        names, constraints.caliper_sds(), constraints.caliper_sds(rows), strict=True
    ):
        if options.caliper_unit(name) == "sd" and own > ROUNDING * of_all:
            widths[name] *= of_all / own
    return widths


def _lacks_match(part: Contrast) -> BoolArray:
    """The part's rows that are outside its target."""
    return part.spread(part.weighted.weighting.target == 0)
