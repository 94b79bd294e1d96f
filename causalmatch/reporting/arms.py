"""What summaries, tables, plots and warnings say about a design of three or more levels."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalmatch.contracts import BoolArray, Estimand, FloatArray
from causalmatch.data.cohort import Cohort
from causalmatch.diagnostics.balance import (
    NAMED_IN_HEADLINE,
    TESTS,
    arm_shares,
    balance_verdict,
    effective_sizes,
    wide_lines,
)
from causalmatch.diagnostics.overlap import FEWEST_TO_JUDGE, TOLERATED_SHARE, OverlapReport, percent
from causalmatch.exceptions import spelled, warn
from causalmatch.methods.arms import Contrast, WeightedArms
from causalmatch.reporting.blocks import block_facts, cohort_balance, wide_verdicts
from causalmatch.reporting.descriptions import describe_constraints, describe_method, describe_rows
from causalmatch.reporting.design import LOSS_REASONS, DesignReport, Wording, design_summary
from causalmatch.reporting.exports import pairs_table
from causalmatch.reporting.hard_columns import far_value_notes
from causalmatch.reporting.missing import gap_notes
from causalmatch.reporting.plots import BLUE, VERMILION, legend_above, plain, styled_axes
from causalmatch.reporting.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REASONS = LOSS_REASONS | {
    "exact": "in an exact stratum that lacks a level",
    "constraints": "with no counterpart within the constraints",
}


@dataclass(frozen=True)
class ArmsReport:
    """The diagnostics of a design of several levels, each computed once, and the words for them."""

    weighted: WeightedArms

    @property
    def labels(self) -> list[str]:
        """The levels, from the reference."""
        return self.weighted.cohort.levels.labels

    @property
    def comparisons(self) -> dict[str, tuple[int, int]]:
        """Each pair of levels by name, as the one that is subtracted from and the one that is subtracted."""
        pairs = combinations(enumerate(self.labels), 2)
        return {f"{later} vs {earlier}": (second, first) for (first, earlier), (second, later) in pairs}

    @cached_property
    def parts(self) -> list[DesignReport]:
        """The report of each level's own design."""
        return [DesignReport(part.weighted) for part in self.weighted.parts]

    @property
    def wording(self) -> Wording:
        """What the design is called."""
        return self.parts[0].wording

    @property
    def mirrored(self) -> list[str]:
        """As `DesignReport.mirrored`."""
        return self.parts[0].mirrored

    def announce_losses(self) -> None:
        """Warn if units of the target were lost."""
        for note in self._loss_notes():
            warn(f"{note} Lost: {self._lost_units()}.")

    def balance_under(
        self, weights: FloatArray, block: str | None = None, *, cohort: Cohort | None = None
    ) -> pd.DataFrame:
        """A balance table for each pair of levels. The first level of a pair stands in the columns of the treated."""
        cohort, focal, tables = cohort or self.weighted.cohort, self.weighted.focal, {}
        for name, pair in self.comparisons.items():
            estimand: Estimand = "att" if focal == pair[0] else "atc" if focal == pair[1] else "ate"
            rows = np.isin(cohort.arm, pair)
            both = cohort.with_arms(cohort.arm == pair[0]).subset(rows)
            tables[name] = cohort_balance(both, estimand, weights[rows], self.weighted.options.n_jobs, block)
        return pd.concat(tables, names=["comparison"])

    @cached_property
    def balance(self) -> pd.DataFrame:
        """The balance table, by comparison and covariate."""
        return self.balance_under(self.weighted.weights)

    @cached_property
    def distinct_balance(self) -> pd.DataFrame:
        """For each covariate but the mirrored ones, the worst value of each statistic over all pairs of levels."""
        return worst_of_pairs(self.balance).drop(self.mirrored, errors="ignore")

    def sample_sizes(self) -> pd.DataFrame:
        """Counts and effective sizes, with a column for each level."""
        cohort, weights = self.weighted.cohort, self.weighted.weights
        return pd.DataFrame(
            {
                label: effective_sizes(cohort.arm == level, weights, cohort.sample_weight)["Treated"]
                for level, label in enumerate(self.labels)
            }
        )

    def pairs(self, columns: Any) -> pd.DataFrame:
        """A row for each unit and each of its matches, with the `level` of the match."""
        cohort, tables = self.weighted.cohort, []
        for part in self.weighted.parts:
            table = pairs_table(part.weighted, columns)
            own = cohort.rows.labels.to_flat_index()[cohort.arm == part.level]
            tables.append(table[table["match"].isin(own)].assign(level=self.labels[part.level]))
        table = pd.concat(tables)
        order = np.argsort(
            cohort.rows.labels.to_flat_index().get_indexer_for(pd.Index(table["unit"])), kind="stable"
        )
        return table.iloc[order].reset_index(drop=True)

    def overlap_verdict(self) -> OverlapReport:
        """How much of the target has no counterpart in some level, with a flag for each supplied row."""
        weighted, target = self.weighted, self.weighted.weighting.target
        alone, supported = {}, np.ones(len(target), bool)
        for part, report in zip(weighted.parts, self.parts, strict=True):
            # A level's own rows need no counterpart in it.
            rows = part.spread(report.overlap.alone) & (weighted.cohort.arm != part.level) & (target > 0)
            odds = report.overlap.logit * (2 * part.side - 1)
            if rows.any():
                alone[self.labels[part.level]] = rows
                supported &= ~part.spread(odds <= odds[rows[part.rows]].max())
        share = float(np.average(np.any([np.zeros_like(supported), *alone.values()], axis=0), weights=target))
        flags = weighted.cohort.rows.spread(supported, False, "supported")
        return OverlapReport(share, share > TOLERATED_SHARE, self._overlap_message(share, alone), flags)

    def overlap_panels(self) -> dict[str, dict[str, np.ndarray]]:
        """For each level, the log odds of it among its own rows and the others of its design, with their weights."""
        panels = {}
        for part, report in zip(self.weighted.parts, self.parts, strict=True):
            own, weighting = part.weighted.cohort.treatment == part.side, part.weighted.weighting
            if part.level != self.weighted.focal:
                panels[self.labels[part.level]] = {
                    "logit": report.overlap.logit * (2 * part.side - 1),
                    "own": own,
                    "weights": weighting.weights * own,
                    "target": weighting.target,
                }
        return panels

    def plot_overlap(self, ax: "Axes | None") -> "Axes":
        """A row for each level: its own scores above the line, and the target's below."""
        panels = self.overlap_panels()
        ax = styled_axes(ax, size=(6.4, 1.4 + 1.2 * len(panels)))
        logits = np.concatenate([panel["logit"] for panel in panels.values()])
        edges = np.histogram_bin_edges(logits, bins=int(np.clip(np.sqrt(len(logits) / len(panels)), 10, 40)))
        for row, panel in enumerate(panels.values()):
            before, after, target = (
                np.histogram(panel["logit"], edges, weights=arm_shares(weights, weights > 0))[0]
                for weights in (panel["own"] * 1.0, panel["weights"], panel["target"])
            )
            scale = 0.46 / max(before.max(), after.max(), target.max())
            for shares, label, color, filled in (
                (before, f"The level, before {self.wording.step}", VERMILION, True),
                (after, f"The level, after {self.wording.step}", VERMILION, False),
                (-target, "The target population", BLUE, True),
            ):
                style: dict[str, Any] = {"fill": True, "alpha": 0.3} if filled else {"linewidth": 1.4}
                ax.stairs(
                    scale * shares - row,
                    edges,
                    baseline=-row,
                    color=color,
                    label="" if row else label,
                    **style,
                )
            ax.axhline(-row, color="black", linewidth=0.8)
        ax.set_yticks(-np.arange(len(panels)), [plain(label) for label in panels])
        ax.set(xlabel="Estimated log odds of the level", ylim=(0.5 - len(panels), 0.5))
        legend_above(ax)
        return ax

    def summary(self) -> Summary:
        """What was matched and how well."""
        legend = "SMD is the largest standardised mean difference of two levels, and VR the largest variance ratio."
        facts = self.facts() | {"Seed": str(self.weighted.options.rng)}
        return design_summary(
            self.wording.design,
            facts,
            self.distinct_balance,
            self.sample_sizes(),
            self.notes(),
            legend,
            list(self.weighted.cohort.covariates.blocks),
        )

    def facts(self) -> dict[str, str]:
        """The labelled lines that describe the design."""
        weighted, cohort, sizes = self.weighted, self.weighted.cohort, self.sample_sizes()

        def by_level(row: str, decimals: int) -> str:
            return ", ".join(f"{label}: {size:,.{decimals}f}" for label, size in sizes.loc[row].items())

        facts = {
            "Treatment": f"{cohort.levels.name} ({', '.join(self.labels[1:])}, each against {self.labels[0]})",
            "Estimand": f"{weighted.options.estimand.upper()}, the average effects on {self._population()}",
            "Observations": f"{len(cohort.arm):,} ({by_level('All', 0)})",
            **block_facts(cohort.covariates),
            **describe_rows(cohort),
            **describe_method(weighted.described),
        }
        if weighted.multinomial is None and self.parts[0].weighted.study.has_score:
            facts["Propensity score"] = f"one for each level, against {self._others(weighted.parts[0])}"
        if constraints := describe_constraints(cohort, weighted.options):
            facts["Constraints"] = constraints
        if self._n_lost:
            facts["Lost"] = self._lost_units()
        return facts | {"Effective sizes": by_level("Matched (effective)", 1)}

    def notes(self) -> list[str]:
        """What every summary must say about the design."""
        weighted, arm, failures = self.weighted, self.weighted.cohort.arm, {}
        for name, pair in self.comparisons.items():
            table = self.balance.xs(name).drop(self.mirrored, errors="ignore")
            balanced, verdict = self._judge(table, arm == pair[0], weighted.weights * np.isin(arm, pair))
            if not balanced:
                failures[f"{name}. {verdict}"] = table["smd_after"].abs().max()
        verdicts = sorted(failures, key=lambda verdict: -failures[verdict])[:NAMED_IN_HEADLINE]
        if failures:
            verdicts.append(
                f"{len(failures)} of the {len(self.comparisons)} pairs of levels are out of balance. A model fitted to "
                f"{spelled('matched_data()', r='matched_data(design)')} keeps this imbalance, and lacks the default "
                "estimator's correction for it."
            )
        else:
            verdicts = [
                f"All pairs of levels. {self._judge(self.distinct_balance, arm > 0, weighted.weights)[1]}"
            ]
        on_columns = [
            f"{self.labels[part.level]} against {self._others(part)}. {note}"
            for part, report in zip(weighted.parts, self.parts, strict=True)
            for note in report.level_notes
        ]
        far = far_value_notes(weighted.cohort, self.balance_under, weighted.weights, weighted.options.n_jobs)
        return [
            *self._loss_notes(),
            *verdicts,
            *gap_notes(weighted.cohort),
            *far,
            *on_columns,
            self.overlap_verdict().message,
        ]

    def _judge(self, table: pd.DataFrame, treatment: BoolArray, weights: FloatArray) -> tuple[bool, str]:
        wide, step = wide_lines(table), self.wording.step
        balanced, sentences = (
            (True, []) if wide.all() else balance_verdict(table[~wide], treatment, weights, step)
        )
        alike, on_blocks = wide_verdicts(table[wide], step)
        return balanced and alike, " ".join([*sentences, *on_blocks])

    def _others(self, part: Contrast) -> str:
        return "the rest" if part.side else self.labels[self.weighted.focal or 0]

    def _overlap_message(self, share: float, alone: dict[str, np.ndarray]) -> str:
        name = self.weighted.options.estimand.upper()
        if not alone:
            if np.bincount(self.weighted.cohort.arm).min() < FEWEST_TO_JUDGE:
                return f"Overlap: a level of fewer than {FEWEST_TO_JUDGE} units is too small to judge it."
            return f"Overlap: no sign that the {name} rests on extrapolation, for any level."
        who = " and ".join(
            f"{rows.sum():,} units with no counterpart in {label}" for label, rows in alone.items()
        )
        finding = f"{percent(share)} of the {name} is extrapolation, from {who}."
        if share <= TOLERATED_SHARE:
            return f"Overlap: {finding}"
        weighting = 'Use estimand="ato" with method="ipw", or fit' if name != "ATO" else "Fit"
        marks = spelled("design.overlap().supported", r="design$overlap$supported")
        return (
            f"Overlap fails: {finding} The intervals that involve such a level can't be trusted. {weighting} "
            f"again on the rows that {marks} marks, or without that level."
        )

    def _population(self) -> str:
        focal, matched = self.weighted.focal, "matched " * bool(self._n_lost)
        if self.weighted.options.estimand == "ato":
            return f"the {matched}overlap population: units count by 1 over the sum of their inverse chances"
        whom = f"the {matched}units" if self._n_lost or focal is not None else "all units"
        return whom + ("" if focal is None else f" of {self.labels[focal]}") + " only" * bool(self._n_lost)

    @property
    def _n_lost(self) -> int:
        return sum(int(rows.sum()) for rows in self.weighted.lost.values())

    def _lost_units(self) -> str:
        return "; ".join(
            f"{rows.sum():,} {REASONS[why]}" for why, rows in self.weighted.lost.items() if rows.any()
        )

    def _loss_notes(self) -> list[str]:
        if not self._n_lost:
            return []
        focal, kept = self.weighted.focal, np.count_nonzero(self.weighted.weighting.target)
        whose = "" if focal is None else f" of {self.labels[focal]}"
        return [
            f"Only {kept:,} of {kept + self._n_lost:,} units{whose} remain matched in every level. All effects are "
            "for these and units like them."
        ]


def worst_of_pairs(balance: pd.DataFrame) -> pd.DataFrame:
    """Each covariate's worst value of each statistic over all pairs of levels. Two arms have one pair."""
    if balance.index.nlevels == 1:
        return balance
    table = balance.copy()
    differences, ratios = table.filter(like="smd"), table.filter(like="variance_ratio")
    table[differences.columns], table[ratios.columns] = differences.abs(), np.maximum(ratios, 1 / ratios)
    worst = {name: "min" if name in TESTS else "max" for name in table if not str(name).startswith("mean")}
    return table.groupby("covariate", sort=False).agg(worst)
