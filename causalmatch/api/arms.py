"""The effects of a treatment with three or more levels: each level's mean in one population, and their contrasts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from causalmatch.api.follow_ups import predict_outcomes
from causalmatch.api.pipeline import Fit, FitOptions, fit_effect
from causalmatch.api.results import DesignType, MatchingResults, describe_error, measures_table
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.data.randomness import stream
from causalmatch.estimators.difference import Difference
from causalmatch.exceptions import spelled
from causalmatch.inference.estimates import Estimates
from causalmatch.inference.ratios import effect_measures
from causalmatch.inference.variance import ARMS, Uncertainty
from causalmatch.methods.arms import Contrast, WeightedArms, naming_arms
from causalmatch.methods.study import with_mean_one
from causalmatch.reporting.arms import ArmsReport
from causalmatch.reporting.summary import Results, Summary, format_number, params_table


@dataclass(frozen=True)
class ArmsFit:
    """One outcome on a design of several levels.

    Attributes
    ----------
    parts : the fit of each of the design's parts
    uncertainty : its estimates are the mean outcome of the target under each level
    """

    weighted: WeightedArms
    endog: pd.Series
    options: FitOptions
    parts: tuple[Fit, ...]
    uncertainty: Uncertainty

    @classmethod
    def of(cls, weighted: WeightedArms, endog: pd.Series, options: FitOptions) -> Self:
        """Fit each part. Their terms belong to the same rows or clusters, which gives the joint covariance."""
        request, fits = options.request, []
        bootstrap = request.cov_type == "bootstrap"
        each = replace(options, request=replace(request, cov_type=None)) if bootstrap else options
        for part in weighted.parts:
            with naming_arms(weighted.cohort, part.level, None if part.side else weighted.focal):
                fits.append(fit := fit_effect(part.weighted, _outcome_of(part, weighted, endog), each))
            if fit.estimate.arms is None or fit.uncertainty.method == "own":
                raise ValueError(
                    f"The estimator {options.estimator.origin.name!r} gives no mean with its terms for each arm, so "
                    "its effects can't be set side by side for three or more levels. Choose another estimator."
                )
        uncertainty = _joined(weighted, fits, weighted.cohort.clusters(request.groups))
        if bootstrap and uncertainty.obstacle is None:
            draws = uncertainty.estimates.bootstrapped(
                request.reps, stream(weighted.options.rng, "bootstrap")
            )
            uncertainty = replace(uncertainty, estimates=draws)
        return cls(weighted, endog, options, tuple(fits), uncertainty)

    def by_level(self) -> dict[str, tuple[Contrast, Fit, int]]:
        """For each level: the part that gives its mean, that part's fit, and its side there."""
        sources = map(self.weighted.source_of, range(len(labels := self.weighted.cohort.levels.labels)))
        return {
            label: (self.weighted.parts[index], self.parts[index], side)
            for label, (index, side) in zip(labels, sources, strict=True)
        }


class _Pairs(Results):
    def summary(self, alpha: float = 0.05) -> Summary:
        return Summary("Pairs of levels", {}, [params_table(self, alpha)])


class ArmsResults(MatchingResults[DesignType]):
    """`MatchingResults` for three or more levels. `params` sets each level, by its name, against the reference."""

    def __init__(self, design: DesignType, report: ArmsReport, fit: ArmsFit) -> None:
        self.design, self.endog, self._levels, self._arms = design, fit.endog, report, fit
        self._means, self.origins = fit.uncertainty.estimates, fit.parts[0].origins
        against_first = np.eye(len(report.labels))[1:] - np.eye(len(report.labels))[0]
        Results.__init__(
            self,
            self._means.contrast(against_first, report.labels[1:]),
            nobs=len(fit.endog),
            cov_type=fit.options.request.cov_type or fit.uncertainty.method,
        )

    def __repr__(self) -> str:
        effects = ", ".join(f"{label} {value:.6g}" for label, value in self.params.items())
        return f"<MatchingResults: {effects}, against {self._levels.labels[0]}; see .summary()>"

    @property
    def _fit(self) -> NoReturn:  # type: ignore[override]
        """All that isn't overridden here reads one comparison of two arms, and so is refused."""
        raise ValueError(
            "This is defined for one comparison of two arms, and the treatment has three or more levels. "
            "Fit the rows of two levels for it."
        )

    @property
    def ite(self) -> NoReturn:
        """Refused: a row shows one level only, so most contrasts have no outcome of its own."""
        raise AttributeError(
            "With three or more levels there are no unit effects, since most contrasts don't involve a row's own "
            "level. Use predict_effect."
        )

    @property
    def outcome_means(self) -> pd.Series:
        """The mean outcome of the target population under each level."""
        return pd.Series(self._means.values, self._levels.labels, copy=True)

    def pairwise(self, alpha: float = 0.05) -> pd.DataFrame:
        """As `summary_frame`, for every pair of levels. No p-value is adjusted for their number."""
        return self._pairs.summary_frame(alpha)

    def effect_measures(self, alpha: float = 0.05) -> pd.DataFrame:
        """For a 0/1 outcome: each level's risk difference, risk ratio and odds ratio against the reference."""
        self._require_binary()
        reference, *others = self._levels.labels
        pairs = {label: replace(self._means.select(reference, label), labels=ARMS) for label in others}
        return pd.concat(
            {label: effect_measures(pair, alpha) for label, pair in pairs.items()}, names=["level", "measure"]
        )

    @property
    def weights(self) -> pd.Series:
        """The weights behind the estimates. They are `design.weights`, unless the summary says otherwise."""
        cohort = self._arms.weighted.cohort
        return cohort.rows.spread(with_mean_one(self._weights, cohort.arm), 0.0, "weights")

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """Each supplied row's expected outcome out of sample, by level. NaN where the estimate needs none."""
        rows, columns = self._arms.weighted.cohort.rows, []
        for label, (part, fit, side) in self._arms.by_level().items():
            if fit.estimate.fitted is None:
                raise AttributeError(
                    f"The estimator {self.origins['estimator'].name!r} has no outcome model."
                )
            columns.append(rows.spread(part.spread(fit.estimate.fitted[:, side], np.nan), np.nan, label))
        return pd.concat(columns, axis=1)

    @property
    def resid(self) -> pd.Series:
        """Each supplied row's outcome, less its entry of `fittedvalues` for its own level."""
        cohort = self._arms.weighted.cohort
        own = self.fittedvalues.to_numpy()[np.flatnonzero(cohort.rows.kept), cohort.arm]
        return cohort.rows.spread(self.endog.to_numpy() - own, np.nan, "resid")

    def predict_outcomes(self, exog: Any) -> pd.DataFrame:
        """The expected outcomes of new rows, with a column for each level."""
        by_level = self._arms.by_level().items()
        return pd.concat(
            {label: predict_outcomes(fit, exog)[ARMS[side]] for label, (_, fit, side) in by_level}, axis=1
        )

    def predict_effect(self, exog: Any) -> pd.DataFrame:
        """The expected effects on new rows, with a column for each level but the reference."""
        outcomes = self.predict_outcomes(exog)
        return outcomes.iloc[:, 1:].sub(outcomes.iloc[:, 0].to_numpy(), axis=0)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimates, how they were made and how far to trust them, as text, HTML or LaTeX."""
        fit, report = self._arms, self._levels
        facts = (
            {"Outcome": str(self.endog.name)}
            | report.facts()
            | {"Estimator": fit.options.estimator.describe()}
        )
        for part, own in zip(fit.weighted.parts, fit.parts, strict=True):
            facts |= {
                f"{name}, {report.labels[part.level]}": text for name, text in own.estimate.details.items()
            }
        facts["Standard error"] = describe_error(
            fit.uncertainty, fit.options.request, fit.weighted.cohort.unit is not None, self._estimates.df
        )
        if fit.options.target == "sample":
            facts["Interval for"] = "the mean expected effects in these rows, given their covariates"
        facts["Seed"], binary = str(fit.weighted.options.rng), self.endog.isin((0, 1)).all()
        means = ", ".join(f"{label}: {format_number(mean)}" for label, mean in self.outcome_means.items())
        facts["Risks" if binary else "Mean outcomes"] = means
        table = params_table(self._pairs, alpha)
        frames = [table[: len(self.params)], table[len(self.params) :]]
        notes = [*self._notes(), "Each interval and p-value stands alone: none is adjusted for their number."]
        if binary:
            measures = self.effect_measures(alpha).drop("risk difference", level="measure")
            names = [f"{measure}, {level} vs {report.labels[0]}" for level, measure in measures.index]
            frames.append(measures_table(measures.set_axis(names), alpha))
            if measures["estimate"].isna().any():
                notes.append(
                    "A ratio is left blank because an estimated risk isn't strictly between 0 and 1."
                )
        return Summary(
            f"{report.wording.kind} estimates of the {fit.weighted.options.estimand.upper()}",
            facts,
            frames,
            notes,
        )

    def _notes(self) -> list[str]:
        fit, notes = self._arms, self._levels.notes()
        if fit.uncertainty.obstacle is not None:
            notes.insert(0, f"There is no standard error, because {fit.uncertainty.obstacle}.")
        elif isinstance(fit.options.estimator.instance, Difference):
            notes.append(
                "The intervals don't allow for bias from the imbalance left. The default estimator corrects for it."
            )
        if self._is_reweighted:
            shown = spelled("results.weights and results.balance()", r="weights(fit) and fit$balance")
            notes.append(
                "The estimates' weights differ from the design's: the estimator reweights the matches, which leaves "
                f"a largest SMD of {self._balance['smd_after'].abs().max():.2f}. {shown} show them."
            )
        return notes

    @cached_property
    def _pairs(self) -> Results:
        comparisons, single = self._levels.comparisons, np.eye(len(self._means.values))
        pairs = self._means.contrast(
            [single[a] - single[b] for a, b in comparisons.values()], list(comparisons)
        )
        return _Pairs(pairs, nobs=self.nobs, cov_type=self.cov_type)

    @property
    def _is_reweighted(self) -> bool:
        return any(part.estimate.weights is not None for part in self._arms.parts)

    @property
    def _weights(self) -> FloatArray:
        return self._arms.weighted.by_level([part.weights for part in self._arms.parts])

    @cached_property
    def _balance(self) -> pd.DataFrame:
        return self._levels.balance_under(self._weights) if self._is_reweighted else self._levels.balance


def _outcome_of(part: Contrast, weighted: WeightedArms, endog: pd.Series) -> pd.Series:
    """The outcome of a part's rows. Where other levels are pooled, their mean isn't used, and they get the same one.

    Otherwise the gaps between them would be noise to a model that both arms share.
    """
    endog, arm = endog[part.rows], weighted.cohort.arm[part.rows]
    if part.side == 0 or endog.nunique() <= 2:
        return endog
    means = np.bincount(arm, endog) / np.bincount(arm)
    return endog + (means[part.level] - means)[arm]


def _joined(weighted: WeightedArms, fits: list[Fit], clusters: IntArray | None) -> Uncertainty:
    """Each level's mean from its own part, with its terms in the places of the whole cohort's rows or clusters."""
    labels, method = weighted.cohort.levels.labels, fits[0].uncertainty.method
    sources = [weighted.source_of(level) for level in range(len(labels))]
    means = [fits[index].uncertainty.estimates.select(ARMS[side]) for index, side in sources]
    point = Estimates(np.concatenate([mean.values for mean in means]), labels)
    for part, fit in zip(weighted.parts, fits, strict=True):
        if fit.uncertainty.obstacle is not None:
            others = "the rest" if part.side else labels[weighted.focal or 0]
            treated, control = (labels[part.level], others)[:: 2 * part.side - 1]
            where = f"with {treated} as the treated and {control} as the controls"
            return Uncertainty(point, method, f"{fit.uncertainty.obstacle}, {where}")

    places = [_places(part, fit, clusters) for part, fit in zip(weighted.parts, fits, strict=True)]
    influence = np.zeros((max(each.max() for each in places) + 1, len(labels)))
    for level, ((index, _), mean) in enumerate(zip(sources, means, strict=True)):
        assert mean.influence is not None
        influence[places[index], level] = mean.influence[:, 0]
    extra = np.diag([0.0 if mean.extra is None else mean.extra.item() for mean in means])
    # Every part's degrees of freedom allow for the focal level already.
    freedom = np.array([np.inf if level == weighted.focal else mean.df for level, mean in enumerate(means)])
    n_clusters = fits[0].uncertainty.n_clusters
    if clusters is not None:
        n_clusters = len(np.unique(clusters[weighted.weights > 0]))
    return Uncertainty(replace(point, influence=influence, extra=extra, df=freedom), method, None, n_clusters)


def _places(part: Contrast, fit: Fit, clusters: IntArray | None) -> IntArray:
    """Where each of a part's terms stands among those of all parts."""
    rows, own, terms = (
        np.flatnonzero(part.rows),
        fit.uncertainty.clusters,
        fit.uncertainty.estimates.influence,
    )
    assert terms is not None
    if own is None:
        # The variance of Abadie and Imbens has two terms for each row.
        return np.concatenate([rows + block * len(part.rows) for block in range(len(terms) // len(rows))])
    # A matched set is known by its unit of the target, which is the same row in every part.
    order = np.lexsort((part.weighted.weighting.target == 0, own))
    leaders = rows[order[np.unique(own[order], return_index=True)[1]]]
    return leaders if clusters is None else clusters[leaders]
