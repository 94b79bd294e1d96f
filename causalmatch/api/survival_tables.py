"""The tables, plot and wording of survival results, of one fit or pooled over the fits of several imputations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalmatch.api.analysis import Analysis
from causalmatch.api.survival_measures import DIFFERENCES, RATIOS, SurvivalCells
from causalmatch.api.wording import measures_table
from causalmatch.contracts import FloatArray
from causalmatch.data.frames import listed
from causalmatch.exceptions import spelled
from causalmatch.inference.curves import Points
from causalmatch.inference.estimates import Estimates
from causalmatch.inference.pooling import Imputations
from causalmatch.parallel import spans
from causalmatch.reporting.baseline import arm_headings, arm_order
from causalmatch.reporting.labels import Labels
from causalmatch.reporting.summary import format_number
from causalmatch.reporting.survival import round_times, survival_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIMES_AT_ONCE = 256


@dataclass(frozen=True)
class SurvivalTables:
    """`fits` holds each imputation's survival outcomes, or those of a lone fit."""

    fits: Sequence[Sequence[SurvivalCells]]

    @property
    def analysis(self) -> Analysis:
        """That of the first fit, whose cells and arms all share."""
        return self.fits[0][0].analysis

    def measures(self, alpha: float) -> pd.DataFrame:
        """As `SurvivalResults.effect_measures`."""
        keys, rows = [], []
        for outcome in zip(*self.fits, strict=True):
            for found in zip(*(each.measures for each in outcome), strict=True):
                key, pooled = found[0][0], _pooled([each for _, each in found])
                numbers = np.r_[pooled.values, pooled.limits(alpha)[0]]
                rows.append([*(np.exp(numbers) if key["measure"] in RATIOS else numbers), *pooled.pvalues])
                keys.append(key)
        index = pd.MultiIndex.from_frame(pd.DataFrame(keys))
        return pd.DataFrame(
            rows,
            index if index.nlevels > 1 else [key["measure"] for key in keys],
            ["estimate", "ci_lower", "ci_upper", "pvalue"],
        )

    def curves(self, times: Any, alpha: float, joint: bool) -> pd.DataFrame:
        """As `SurvivalResults.survival_curves`."""
        return pd.concat(list(self._curves(times, alpha, joint)), ignore_index=True)

    def plot(self, alpha: float, joint: bool, ax: "Axes | None", subgroup: Any, words: Labels) -> "Axes":
        """The curves of the one outcome, in a `subgroup` if the fit has any."""
        own, *others = self.fits[0]
        if others:
            raise ValueError(
                f"The fit has several survival outcomes. Plot {spelled('for_outcome(name)', r='a fit of one')}."
            )
        follow_up, labels = (
            own.outcome.follow_up,
            [c.subgroup.label for c in own.cells if c.subgroup and c.fits],
        )
        tables = [self.curves(None, alpha, joint), self.curves(round_times(follow_up.horizon), alpha, False)]
        if subgroup is not None:
            if str(subgroup) not in labels:
                known = f"it has {listed(labels)}" if labels else "fit with by= for any"
                raise ValueError(f"The fit has no curves for the subgroup {subgroup!r}: {known}.")
            tables = [table[table["subgroup"] == str(subgroup)] for table in tables]
        cohort, arms = own.analysis.weighted.cohort, own.cells[0].arms
        names = {
            arms[arm]: name for arm, name in zip(arm_order(cohort), arm_headings(cohort, words), strict=True)
        }
        tables = [table.assign(arm=table["arm"].map(names)) for table in tables]
        band = f"{100 * (1 - alpha):g}% {'joint bands' if joint else 'intervals'}"
        named = words.effect({"subgroup": str(subgroup)}, own.analysis.variables)["subgroup"]
        where = f" in {named}" * (subgroup is not None)
        return survival_plot(
            *tables,
            ax=ax,
            xlabel=words.get(follow_up.names[0]) or follow_up.names[0],
            ylabel=f"Adjusted survival{where} ({band})",
        )

    def shown(self, alpha: float) -> tuple[dict[str, str], list[pd.DataFrame], list[str]]:
        """The facts, tables and notes that a summary gains."""
        first, facts = self.fits[0][0], {}
        for own in self.fits[0]:
            follow_up, name = (
                own.outcome.follow_up,
                f", {own.outcome.values.name}" * (len(own.analysis.outcomes) > 1),
            )
            events, censored = follow_up.failed.sum(), follow_up.censored.sum()
            facts[f"Follow-up{name}"] = (
                f"{follow_up.names[0]} to a horizon of {follow_up.horizon:g}, with "
                f"{events:,} event{'s' * int(events != 1)} ({follow_up.names[1]}) and "
                f"{censored:,} row{'s' * int(censored != 1)} censored before it"
            )
        measures, arms = self.measures(alpha), first.cells[0].arms
        blank = measures["estimate"].isna().sum() > 4 * sum(
            (len(arms) - 1) * (not cell.fits) for own in self.fits[0] for cell in own.cells
        )
        frames = [self.as_text(measures[measures.index.get_level_values(-1) != DIFFERENCES[0]], alpha)]
        if len(first.analysis.cells) == 1:
            frames.append(self._by_arm())
        notes = [
            "The effect in the first table is the difference in restricted mean survival time (RMST): the mean time "
            "without the event up to the horizon. Risks are at the horizon.",
            self._assumption(),
            "The hazard ratio is marginal, and over follow-up up to the horizon. If the hazards aren't proportional "
            "it is an average, which changes with the horizon.",
        ]
        return facts, frames, notes + ["A ratio is left blank because an arm has no events."] * bool(blank)

    def as_text(self, measures: pd.DataFrame, alpha: float) -> pd.DataFrame:
        """Measures under one label each, for a summary."""
        if measures.index.nlevels > 1:
            arms = self.analysis.first.arms
            measures, against = measures.dropna(how="all"), f" vs {arms[0]}" * (len(arms) > 2)
            measures = measures.set_axis(
                [f"{name}, {':'.join(key)}{against}" for *key, name in measures.index]
            )
        return measures_table(measures, alpha)

    def _assumption(self) -> str:
        if not any(own.outcome.follow_up.censored.any() for fit in self.fits for own in fit):
            return "No row is censored before the horizon, so nothing is assumed of censoring."
        if self.fits[0][0].is_plain:
            return (
                "The curves are weighted Kaplan–Meier curves, and the hazard ratio is Cox's. They assume that, within "
                "an arm, censored rows have the prospects of those that stay. The default estimator lets censoring "
                "depend on the covariates."
            )
        return (
            "The estimates assume that, given the arm and the covariates, censored rows have the prospects of those "
            "that stay, and that any row could stay to the horizon. They correct for censoring by models of both "
            "its hazard and the event's, of which one must be right."
        )

    def _by_arm(self) -> pd.DataFrame:
        """Each arm's counts, restricted mean and risk, as text."""
        lines: list[Any] = []
        for (own,) in self.fits:
            cell, follow_up, arm = own.cells[0], own.outcome.follow_up, own.analysis.weighted.cohort.arm
            kinds = True, follow_up.failed, follow_up.censored
            counts = [np.bincount(arm, (cell.weights > 0) & kind) for kind in kinds]
            lines.append(
                [*counts, cell.mean_values, [1 - curve.values[-1] for curve in own.curves[0].values()]]
            )
        table = pd.DataFrame(
            np.mean(lines, axis=0).T, cell.arms, ["rows used", "events", "censored", "RMST", "risk"]
        )
        return pd.concat(
            [table.iloc[:, :3].map("{:,.0f}".format), table.iloc[:, 3:].map(format_number)], axis=1
        )

    def _curves(self, times: Any, alpha: float, joint: bool) -> Iterator[pd.DataFrame]:
        for outcome in zip(*self.fits, strict=True):
            first, follow_up = outcome[0], outcome[0].outcome.follow_up
            for position, cell in enumerate(first.cells):
                if not all(own.curves[position] for own in outcome):
                    continue
                asked = _event_times(outcome, position) if times is None else follow_up.read_times(times)
                level = _joint_alpha(outcome, position, alpha) if joint else alpha
                for arm in cell.arms:
                    points = _pooled_points([own.curves[position][arm].at(asked) for own in outcome])
                    low, high = points.limits(level)
                    columns = {"survival": points.survival, "std_err": np.sqrt(points.variance)}
                    columns |= {"ci_lower": low, "ci_upper": high, "at_risk": points.at_risk}
                    yield pd.DataFrame(first.analysis.key(cell) | {"arm": arm, "time": asked} | columns)


def _pooled(estimates: Sequence[Estimates]) -> Estimates:
    return estimates[0] if len(estimates) == 1 else Imputations(estimates).pooled


def _pooled_points(points: Sequence[Points]) -> Points:
    """Rubin's rules at each time. They are taken a few at once, since their covariance isn't needed."""
    if len(points) == 1:
        return points[0]
    parts = [
        _pooled(
            [
                Estimates(
                    own := each.survival[part],
                    [""] * len(own),
                    None,
                    np.diag(each.variance[part]),
                    each.df[part],
                )
                for each in points
            ]
        )
        for part in spans(len(points[0].survival), TIMES_AT_ONCE)
    ]
    variance, df = (
        np.hstack(each) for each in zip(*((part.errors**2, part.df) for part in parts), strict=True)
    )
    return Points(*np.mean(np.array(points), axis=0))._replace(variance=variance, df=df)


def _joint_alpha(outcome: Sequence[SurvivalCells], position: int, alpha: float) -> float:
    """The level of the single intervals of a cell's band. Of several imputations, the widest."""
    levels = []
    for own in outcome:
        labels = [label for curve in own.curves[position].values() for label in curve.estimates.labels]
        levels.append(
            own.cells[position].uncertainty.estimates.select(*labels).without_terms().joint_alpha(alpha)
        )
    return min(levels)


def _event_times(outcome: Sequence[SurvivalCells], position: int) -> FloatArray:
    """0, the horizon, and each time at which one of a cell's curves falls."""
    falls = [curve.falls() for own in outcome for curve in own.curves[position].values()]
    return np.unique(np.concatenate([[0, outcome[0].outcome.follow_up.horizon], *falls]))
