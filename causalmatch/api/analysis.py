"""A whole fit: a cell for each outcome in each subgroup, whose effects are joined into one vector of estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import numpy as np

from causalmatch.api.outcomes import Numeric
from causalmatch.api.pipeline import Fit, FitOptions, Outcome, sample_for
from causalmatch.api.subgroups import Subgroup, weigh_subgroups
from causalmatch.api.survival import Censored
from causalmatch.contracts import Block, FloatArray, IntArray, Traits
from causalmatch.data.blocks import add_columns, as_accepted
from causalmatch.data.subgroups import Subgroups
from causalmatch.exceptions import DataError, within_memory
from causalmatch.inference.estimates import Estimates, join
from causalmatch.inference.variance import ARMS, Uncertainty
from causalmatch.methods.arms import Contrast, WeightedArms, naming_arms
from causalmatch.methods.study import WeightedStudy
from causalmatch.parallel import one_thread


@dataclass(frozen=True)
class Cell:
    """One outcome in one subgroup, or in all rows.

    Attributes
    ----------
    fits : one for each of the design's parts, or none if there is an `obstacle`
    uncertainty : for two arms, that of the one fit. For more, that of the levels' means
    obstacle : why there is no estimate, if there is none
    """

    weighted: WeightedStudy | WeightedArms
    outcome: Outcome
    subgroup: Subgroup | None
    fits: tuple[Fit, ...]
    uncertainty: Uncertainty
    obstacle: str | None = None

    @property
    def arms(self) -> list[str]:
        """The names of the arms, from the reference."""
        return arm_names(self.weighted)

    @property
    def rows(self) -> np.ndarray:
        """The analysed rows that it is about."""
        return np.ones(len(self.outcome.values), bool) if self.subgroup is None else self.subgroup.rows

    def means(self, suffix: str = "") -> Estimates:
        """The target's mean outcome in each arm, or the further quantity whose labels end in `suffix`."""
        if self.obstacle is not None:
            return Estimates(np.full(len(self.arms), np.nan), self.arms)
        means = self.uncertainty.estimates.select(*(arm + suffix for arm in self.arms))
        return replace(means, labels=self.arms)

    @property
    def mean_values(self) -> FloatArray:
        """The values of `means`, which an estimator with a variance of its own gives too."""
        arms = self.fits[0].estimate.arms if len(self.fits) == 1 else None
        return self.means().values if arms is None else arms.means

    @property
    def effects(self) -> Estimates:
        """The effect, under the estimand's name, or that of each level against the reference, under its own."""
        if isinstance(self.weighted, WeightedStudy):
            return self.uncertainty.estimates.take([0])
        single = np.eye(len(self.arms))
        return self.means().contrast(single[1:] - single[0], self.arms[1:])

    @property
    def pairs(self) -> Estimates:
        """The effect of each level against each earlier one."""
        if len(arms := self.arms) == 2:
            return self.effects
        single, pairs = np.eye(len(arms)), list(combinations(range(len(arms)), 2))
        return self.means().contrast(
            [single[b] - single[a] for a, b in pairs], [f"{arms[b]} vs {arms[a]}" for a, b in pairs]
        )

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is a plain one of 0 and 1."""
        return isinstance(self.outcome, Numeric) and bool(self.outcome.values.dropna().isin((0, 1)).all())

    @property
    def weights(self) -> FloatArray:
        """The weights behind the estimates, on any scale in each arm."""
        if not self.fits:
            return np.zeros(len(self.rows))
        weights = [fit.weights for fit in self.fits]
        return self.weighted.by_level(weights) if isinstance(self.weighted, WeightedArms) else weights[0]

    def sources(self) -> Iterator[tuple[str, Contrast, Fit, int]]:
        """For each arm: its name, the part that gives its mean, that part's fit, and its side there."""
        weighted, parts = self.weighted, parts_of(self.weighted)
        for level, name in enumerate(self.arms if self.fits else ()):
            index, side = weighted.source_of(level) if isinstance(weighted, WeightedArms) else (0, level)
            yield name, parts[index], self.fits[index], side


@dataclass(frozen=True)
class Analysis:
    """All that was computed from some outcomes on one design. The `cells` run through each outcome's subgroups."""

    weighted: WeightedStudy | WeightedArms
    options: FitOptions
    outcomes: tuple[Outcome, ...]
    split: Subgroups | None
    cells: tuple[Cell, ...]

    @classmethod
    @within_memory
    @one_thread("blas")
    def of(
        cls, weighted: WeightedStudy | WeightedArms, outcomes: Sequence[Outcome], options: FitOptions
    ) -> Self:
        """Weight each subgroup once for all outcomes, and model each outcome once for all subgroups."""
        options = replace(options, request=options.request.on(weighted.cohort.rows, weighted.options.unit))
        split = None if options.by is None else Subgroups.read(weighted.cohort, options.by)
        subgroups: Sequence[Subgroup | None] = (None,)
        if split is not None:
            _refuse_unsuited(split, outcomes, options)
            subgroups = weigh_subgroups(weighted, parts_of(weighted), split)
        _refuse_if_none([(each.label, each.obstacle) for each in subgroups if each is not None])
        cells = [cell for each in outcomes for cell in _cells(weighted, each, options, split, subgroups)]
        _refuse_if_none([(cell.subgroup.label, cell.obstacle) for cell in cells if cell.subgroup is not None])
        return cls(weighted, options, tuple(outcomes), split, tuple(cells))

    @property
    def first(self) -> Cell:
        """The first cell that has a standard error, or else an estimate."""
        return min(self.cells, key=lambda cell: (not cell.fits, cell.uncertainty.obstacle is not None))

    def key(self, cell: Cell) -> dict[str, str]:
        """What tells a cell from the others: its "outcome" if there are several, and any "subgroup"."""
        key = {"outcome": str(cell.outcome.values.name)} if len(self.outcomes) > 1 else {}
        return key if cell.subgroup is None else key | {"subgroup": cell.subgroup.label}

    @cached_property
    def keys(self) -> list[dict[str, str]]:
        """The same for each effect, with its "level" if there are three or more."""
        levels = [{"level": name} for name in self.first.arms[1:]] if len(self.first.arms) > 2 else [{}]
        return [self.key(cell) | level for cell in self.cells for level in levels]

    @property
    def variables(self) -> dict[str, str]:
        """The columns whose values are the "level" and the "subgroup" of a key."""
        by = {} if self.split is None else {"subgroup": ":".join(self.split.names)}
        return {"level": str(self.weighted.cohort.levels.name)} | by

    @cached_property
    def estimates(self) -> Estimates:
        """All effects with their joint covariance. One alone is called after the estimand."""
        effects, method = [], self.first.uncertainty.method
        for cell in self.cells:
            # The terms of another method stand in other places.
            effects.append(
                cell.effects if cell.uncertainty.method == method else cell.effects.without_terms()
            )
        labels = [":".join(key.values()) or self.weighted.options.estimand.upper() for key in self.keys]
        return replace(join(effects), labels=labels)


def parts_of(weighted: WeightedStudy | WeightedArms) -> tuple[Contrast, ...]:
    """The designs of two arms that a design is made of."""
    if isinstance(weighted, WeightedArms):
        return weighted.parts
    return (Contrast(1, np.ones(len(weighted.cohort.arm), bool), 1, weighted),)


def arm_names(weighted: WeightedStudy | WeightedArms) -> list[str]:
    """The levels, or for two "control" and "treated"."""
    return weighted.cohort.levels.labels if isinstance(weighted, WeightedArms) else list(ARMS)


def _cells(
    weighted: WeightedStudy | WeightedArms,
    outcome: Outcome,
    options: FitOptions,
    split: Subgroups | None,
    subgroups: Sequence[Subgroup | None],
) -> Iterator[Cell]:
    """One outcome's cells."""
    fit_part = partial(_fit_part, options=options, split=split, subgroups=subgroups)
    by_part: list[list[Fit | str]] = []
    for index, part in enumerate(parts_of(weighted)):
        if isinstance(weighted, WeightedStudy):
            by_part.append(list(fit_part(part, index, outcome)))
            continue
        own = outcome.for_part(part.rows, weighted.cohort.arm, part.level if part.side else None)
        with naming_arms(weighted.cohort, part.level, None if part.side else weighted.focal):
            by_part.append(list(fit_part(part, index, own)))
    for subgroup, found in zip(subgroups, zip(*by_part, strict=True), strict=True):
        fits = tuple(each for each in found if isinstance(each, Fit))
        if len(fits) < len(found):
            obstacle = next(each for each in found if isinstance(each, str))
            unknown = Uncertainty(Estimates(np.array([np.nan]), [""]), None, obstacle)
            yield Cell(weighted, outcome, subgroup, (), unknown, obstacle)
        elif isinstance(weighted, WeightedArms):
            yield Cell(weighted, outcome, subgroup, fits, _of_levels(weighted, fits))
        else:
            yield Cell(weighted, outcome, subgroup, fits, fits[0].uncertainty)


def _fit_part(
    part: Contrast,
    index: int,
    outcome: Outcome,
    options: FitOptions,
    split: Subgroups | None,
    subgroups: Sequence[Subgroup | None],
) -> Iterator[Fit | str]:
    """Each subgroup's fit on one of the design's parts, or why it has none."""
    weighted, sample = part.weighted, sample_for(part.weighted, outcome.values, options)
    if split is not None:
        exog, covariates = weighted.cohort.covariates.matrix, weighted.cohort.covariates
        # The outcome model must see the subgroups.
        if len(split.names) > 1 or split.names[0] not in covariates.made_of:
            count = len(split.labels)
            exog = add_columns(partial(_dummies, count), exog, split.codes[part.rows], width=count)
        exog = as_accepted(exog, options.estimator.instance)
        sample = replace(sample, exog=exog, subgroup=np.ones(len(sample.endog), bool))
    fit = outcome.fitter(weighted, sample, options)
    for subgroup in subgroups:
        if subgroup is None:
            yield Fit.of(weighted, outcome.values, options, *fit(sample))
        elif subgroup.obstacle is not None:
            yield subgroup.obstacle
        else:
            own = subgroup.weightings[index]
            within = sample.within(subgroup.rows[part.rows], own)
            try:
                yield Fit.of(replace(weighted, weighting=own), outcome.values, options, *fit(within))
            except DataError as error:
                yield f"the estimator refused it ({str(error).rstrip('.')})"


def _dummies(count: int, block: Block, codes: IntArray) -> Block:
    return np.eye(count)[codes]


def _refuse_unsuited(split: Subgroups, outcomes: Sequence[Outcome], options: FitOptions) -> None:
    pairs = "needs pairs of units and matches, and a subgroup's comparison has weights only"
    if Traits.of(options.estimator.instance).needs_matches:
        raise ValueError(
            f"The estimator {options.estimator.origin.name!r} {pairs}. Choose another, or match each subgroup apart."
        )
    if options.request.cov_type == "abadie-imbens":
        raise ValueError(f'cov_type="abadie-imbens" {pairs}. Leave cov_type at its default.')
    names = {str(each.values.name) for each in outcomes}
    names.update(*(each.follow_up.names for each in outcomes if isinstance(each, Censored)))
    # An outcome may go by another name than its column.
    copied = [
        str(each.values.name)
        for each in outcomes
        if each.values.nunique() > 1 and each.values.groupby(split.codes).nunique().max() == 1
    ]
    for name in [*names.intersection(split.names), *copied]:
        raise DataError(
            f"{name!r} is the outcome, so it can't make subgroups. Use a column from before treatment."
        )


def _refuse_if_none(obstacles: list[tuple[str, str | None]]) -> None:
    if obstacles and all(obstacle for _, obstacle in obstacles):
        label, obstacle = obstacles[0]
        raise DataError(
            f"No subgroup can be estimated. For {label!r}, {obstacle}. Merge some levels, and don't split by the "
            "treatment."
        )


def _of_levels(weighted: WeightedArms, fits: tuple[Fit, ...]) -> Uncertainty:
    """Each level's mean, and any further quantities of its arm, from its own part.

    The parts' terms belong to the same rows or clusters, which gives the joint covariance.
    """
    labels, options, first = weighted.cohort.levels.labels, fits[0].options, fits[0].uncertainty
    if first.method == "own" or ARMS[0] not in first.estimates.labels:
        raise ValueError(
            f"The estimator {options.estimator.origin.name!r} gives no mean with its terms for each arm, so "
            "its effects can't be set side by side for three or more levels. Choose another estimator."
        )
    clusters, means, obstacle = weighted.cohort.clusters(options.request.groups), [], None
    for level, label in enumerate(labels):
        index, side = weighted.source_of(level)
        part, found = weighted.parts[index], fits[index].uncertainty
        own = found.estimates.select(
            *(name for name in found.estimates.labels if name.startswith(ARMS[side]))
        )
        own = replace(own, labels=[label + name.removeprefix(ARMS[side]) for name in own.labels])
        if found.obstacle is None:
            # Every part's degrees of freedom allow for the focal level already.
            own = replace(own, df=np.inf) if level == weighted.focal else own
            # Every part has a term for each of a survey's PSUs.
            own = own if options.request.survey else own.placed(_places(part, found, clusters))
        elif obstacle is None:
            others = "the rest" if part.side else labels[weighted.focal or 0]
            treated, control = (labels[part.level], others)[:: 2 * part.side - 1]
            obstacle = f"{found.obstacle}, with {treated} as the treated and {control} as the controls"
        means.append(own)
    joined = join(means, separate_models=True)
    if obstacle is not None:
        return Uncertainty(Estimates(joined.values, joined.labels), first.method, obstacle)
    weights = weighted.by_level([fit.weights for fit in fits])
    n_clusters = first.n_clusters if clusters is None else len(np.unique(clusters[weights > 0]))
    return Uncertainty(joined, first.method, None, n_clusters)


def _places(part: Contrast, found: Uncertainty, clusters: IntArray | None) -> IntArray:
    """Where each of a part's terms stands among those of all parts."""
    rows, own, terms = np.flatnonzero(part.rows), found.clusters, found.estimates.influence
    assert terms is not None
    if own is None:
        # The variance of Abadie and Imbens has two terms for each row.
        return np.concatenate([rows + block * len(part.rows) for block in range(len(terms) // len(rows))])
    # A matched set is known by its unit of the target, which is the same row in every part.
    order = np.lexsort((part.weighted.weighting.target == 0, own))
    leaders = rows[order[np.unique(own[order], return_index=True)[1]]]
    return leaders if clusters is None else clusters[leaders]
