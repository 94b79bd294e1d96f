"""What summaries and warnings say about a design."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalmatch.contracts import DISTRIBUTION, TARGET_ARMS
from causalmatch.diagnostics.balance import balance_headline, balance_table, effective_sizes, worst_rows
from causalmatch.diagnostics.overlap import Overlap, OverlapReport, assess_overlap
from causalmatch.exceptions import DataError, spelled, warn
from causalmatch.methods.study import WeightedStudy
from causalmatch.options import PROPENSITY
from causalmatch.reporting.summary import Summary

SUMMARY_COVARIATES = 25
ARM_NAMES = ("controls", "treated units")
POPULATIONS = {"ate": "all units", "att": "the treated", "atc": "the controls"}
MATCHED_POPULATIONS = {
    "ate": "the matched units",
    "att": "the matched treated",
    "atc": "the matched controls",
}
LOSS_REASONS = {
    "exact": "with no counterpart in their exact stratum",
    "caliper": "with no counterpart within the caliper",
    "max_distance": "with no counterpart within max_distance",
    "taken": "whose possible matches were all taken",
    "method": "that the method left out",
}


@dataclass(frozen=True)
class DesignReport:
    """The diagnostics of a design, each computed once, and the words for them."""

    weighted: WeightedStudy

    def announce_losses(self) -> None:
        """Warn if units of the estimand were lost, and refuse a design that lost them all."""
        if not self.weighted.weighting.target.any():
            raise DataError(f"No unit could be matched. Lost: {self._lost_units()}. Relax the constraints.")
        for note in self._loss_notes():
            warn(f"{note} Lost: {self._lost_units()}.")

    def balance(self, *, distributions: bool = True) -> pd.DataFrame:
        """The balance table."""
        cohort, options = self.weighted.cohort, self.weighted.options
        return balance_table(
            *cohort.covariates.with_every_level(),
            cohort.treatment,
            options.estimand,
            self.weighted.weights,
            cohort.sample_weight,
            distributions=distributions,
            n_jobs=options.n_jobs,
        )

    @cached_property
    def mean_balance(self) -> pd.DataFrame:
        """The balance table without the eCDF distances, which take the longest."""
        return self.balance(distributions=False)

    def sample_sizes(self) -> pd.DataFrame:
        """Counts and effective sizes."""
        cohort = self.weighted.cohort
        return effective_sizes(cohort.treatment, self.weighted.weights, cohort.sample_weight)

    @cached_property
    def overlap(self) -> Overlap:
        """Where the arms overlap, whatever the weights."""
        cohort, options = self.weighted.cohort, self.weighted.options
        return assess_overlap(
            cohort.covariates.matrix, cohort.treatment, cohort.sample_weight, n_jobs=options.n_jobs
        )

    def overlap_verdict(self) -> OverlapReport:
        """The verdict on overlap for the design's target, with a flag for each supplied row."""
        report = self.overlap.report(self.weighted.options.estimand, self.weighted.weighting.target)
        return replace(
            report, supported=self.weighted.cohort.rows.spread(report.supported, False, "supported")
        )

    def summary(self) -> Summary:
        """What was matched and how well."""
        table, notes = self.mean_balance, self.notes()
        if len(table) > SUMMARY_COVARIATES:
            notes.append(
                f"These are the {SUMMARY_COVARIATES} least balanced of {len(table):,} covariates: "
                f"see {spelled('balance()', r='design$balance')}."
            )
            table = worst_rows(table, SUMMARY_COVARIATES)
        headings = {
            "smd_before": "SMD before",
            "smd_after": "SMD after",
            "variance_ratio_before": "VR before",
            "variance_ratio_after": "VR after",
        }
        shown = (
            table[list(headings)].rename(columns=headings).map(lambda v: "" if np.isnan(v) else f"{v:z.3f}")
        )
        sizes = self.sample_sizes().map(lambda size: f"{size:,.1f}".removesuffix(".0"))
        notes.append(
            "SMD is the standardised mean difference and VR the variance ratio, treated against control."
        )
        facts = self.facts() | {"Seed": str(self.weighted.options.rng)}
        return Summary("Matched design", facts, [shown, sizes], notes)

    def facts(self) -> dict[str, str]:
        """The labelled lines that describe the design."""
        weighted, cohort = self.weighted, self.weighted.cohort
        n_rows, n_treated = len(cohort.treatment), int(cohort.treatment.sum())
        facts = {
            "Treatment": f"{cohort.levels.name} ({cohort.levels.treated} against {cohort.levels.control})",
            "Estimand": f"{weighted.options.estimand.upper()}, the average effect on {self._population()}",
            "Observations": f"{n_rows:,} ({n_treated:,} treated, {n_rows - n_treated:,} control)",
        }
        if cohort.rows.n_dropped:
            facts["Dropped"] = (
                f"{cohort.rows.n_dropped:,} of {len(cohort.rows.kept):,} rows, for missing values"
            )
        if "sample_weight" in cohort.tables:
            facts["Survey weights"] = str(cohort.tables["sample_weight"].columns[0])
        if weighted.representation is not None:
            facts["Representation"] = weighted.representation.describe()
        method, matches = weighted.method, weighted.weighting.matches
        built_in = method.origin.distribution == DISTRIBUTION
        facts["Method" if matches is None else "Matching"] = (
            method.instance if built_in else method
        ).describe()
        if constraints := self._constraints():
            facts["Constraints"] = constraints
        if weighted.losses:
            facts["Lost"] = self._lost_units()
        return facts | self._use_of_rows()

    def notes(self) -> list[str]:
        """What every summary must say about the design."""
        balance = balance_headline(self.mean_balance, self.weighted.cohort.treatment, self.weighted.weights)
        return [*self._loss_notes(), " ".join(balance), self.overlap_verdict().message]

    def _population(self) -> str:
        weighted, estimand = self.weighted, self.weighted.options.estimand
        whom = f"{MATCHED_POPULATIONS[estimand]} only" if weighted.losses else POPULATIONS[estimand]
        tilt = (weighted.weighting.target / weighted.cohort.sample_weight)[weighted.weighting.target > 0]
        return whom + ", as the method weights them" * bool(np.ptp(tilt) > 1e-9 * tilt.max())

    def _constraints(self) -> str:
        options, tables, parts = self.weighted.options, self.weighted.cohort.tables, []
        if "exact" in tables:
            parts.append("exact on " + ", ".join(map(str, tables["exact"].columns)))
        for name, width in (options.caliper or {}).items():
            limited = "propensity logit" if name == PROPENSITY else name
            parts.append(f"{limited} within {width:g}{' SD' * (options.caliper_units == 'sd')}")
        if options.max_distance is not None:
            parts.append(f"distance at most {options.max_distance:g}")
        return "; ".join(parts)

    def _lost_units(self) -> str:
        """How many units of the estimand found no match, and why."""
        parts, counts = [], np.bincount(self.weighted.cohort.treatment)
        for arm, reasons in self.weighted.losses.items():
            lost = f"{sum(reasons.values()):,} of {counts[arm]:,} {ARM_NAMES[arm]}"
            if len(reasons) == 1:
                parts.append(f"{lost}, {LOSS_REASONS[next(iter(reasons))]}")
            else:
                parts.append(
                    f"{lost} ({', '.join(f'{n:,} {LOSS_REASONS[why]}' for why, n in reasons.items())})"
                )
        return "; ".join(parts)

    def _loss_notes(self) -> list[str]:
        """Whom the estimate describes, if that is no longer everyone in the estimand."""
        if not self.weighted.losses:
            return []
        estimand, treatment = self.weighted.options.estimand, self.weighted.cohort.treatment
        counts, kept = (
            np.bincount(treatment),
            np.bincount(treatment[self.weighted.weighting.target > 0], minlength=2),
        )
        remaining = " and ".join(
            f"{kept[arm]:,} of {counts[arm]:,} {ARM_NAMES[arm]}" for arm in TARGET_ARMS[estimand]
        )
        return [
            f"Only {remaining} remain matched. The effect is for {MATCHED_POPULATIONS[estimand]} "
            f"and units like them, not for {'all of ' * (estimand != 'ate')}{POPULATIONS[estimand]}."
        ]

    def _use_of_rows(self) -> dict[str, str]:
        options, weighting, facts = self.weighted.options, self.weighted.weighting, {}
        matches = weighting.matches
        if matches is None:
            treated, controls = self.sample_sizes().loc["Matched (effective)"]
            return {"Effective sizes": f"{treated:,.1f} treated, {controls:,.1f} control"}
        counts = ((matches.weights > 0) @ np.bincount(matches.group))[matches.group]
        if short := np.sum((counts > 0) & (counts < options.n_neighbors)):
            facts["Shortfall"] = (
                f"{short:,} of the matched units got fewer than {options.n_neighbors} matches"
            )
        for arm in TARGET_ARMS[options.estimand][::-1] if weighting.sets is None else ():
            usage = matches.usage[self.weighted.cohort.treatment != arm]
            most = f"{usage.max():,.2f}".rstrip("0").rstrip(".")
            facts[f"Reuse of {('controls', 'treated')[1 - arm]}"] = (
                f"{np.count_nonzero(usage):,} of {len(usage):,} used, up to {most} time{'s' * (most != '1')}; "
                f"effective size {usage.sum() ** 2 / (usage @ usage):,.1f}"
            )
        return facts
