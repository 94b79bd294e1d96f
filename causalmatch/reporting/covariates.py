"""The covariates under a design's or an estimate's weights: balance, Table 1 and their plots, in the user's words."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from causalmatch.contracts import FloatArray
from causalmatch.data.blocks import dense
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates, Meaning
from causalmatch.data.extra import MISSING, Extra, read_extra
from causalmatch.data.frames import listed
from causalmatch.diagnostics.balance import wide_lines
from causalmatch.exceptions import DataError
from causalmatch.reporting import baseline
from causalmatch.reporting.arms import ArmsReport, worst_of_pairs
from causalmatch.reporting.baseline import EXTRA_BLOCK, Described
from causalmatch.reporting.design import DesignReport
from causalmatch.reporting.distributions import Distribution
from causalmatch.reporting.labels import Labels
from causalmatch.reporting.plots import love_plot, love_plot_of_several
from causalmatch.reporting.table_one import Line, TableOne

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LARGEST_OF_PAIRS = "Largest standardised mean difference between two levels"


@dataclass(frozen=True)
class CovariateReport:
    """The covariates of a design's `cohort`, or of one of its subgroups, under `weights`."""

    report: DesignReport | ArmsReport
    cohort: Cohort
    weights: FloatArray

    @classmethod
    def of(cls, report: DesignReport | ArmsReport) -> Self:
        """Under the design's own weights."""
        return cls(report, report.weighted.cohort, report.weighted.weights)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The balance of the covariates themselves."""
        if self.weights is self.report.weighted.weights:
            return self.report.balance
        return self.report.balance_under(self.weights, cohort=self.cohort)

    def balance(self, block: str | None = None, extra: Any = None, labels: Any = None) -> pd.DataFrame:
        """The balance table, or that of one `block`, followed by the `extra` columns."""
        table = (
            self.table
            if block is None
            else self.report.balance_under(self.weights, block, cohort=self.cohort)
        )
        further = self._further(extra, table)
        return self._labelled(_joined(table, further), further, Labels(labels))

    def love_table(self, extra: Any = None) -> tuple[pd.DataFrame, dict[str, Meaning]]:
        """The rows that a Love plot draws, and what each stands for."""
        further = self._further(extra, self.table)
        table = worst_of_pairs(_joined(self.table, further))
        mirrored = [name for each in self._all_covariates(further) for name in each.complements.values()]
        table, meanings = table.drop(mirrored, errors="ignore"), self._meanings(further)
        return table, {name: meanings.meaning(name) for name in table.index}

    def plot_balance(
        self, ax: "Axes | None", limit: int, threshold: float, extra: Any, labels: Any
    ) -> "Axes":
        """A Love plot."""
        table, meanings = self.love_table(extra)
        table = table.rename(index=self._row_labels(meanings, Labels(labels)))
        ax = love_plot(table, ax=ax, limit=limit, threshold=threshold, step=self.report.wording.step)
        if self.cohort.levels.are_several:
            ax.set_xlabel(LARGEST_OF_PAIRS)
        return ax

    def table_one(
        self,
        extra: Any = None,
        labels: Any = None,
        *,
        limit: int | None = None,
        most_levels: int | None = None,
    ) -> TableOne:
        """Table 1. A page has room for `limit` variables, of at most `most_levels` lines each."""
        cohort, names, step = self.cohort, Labels(labels), self.report.wording.step
        columns = self._described_covariates() + self._described_extra(extra)
        groups, terms = baseline.worth_a_line(baseline.by_variable(columns, cohort.rows.source.data), names)
        groups = self._with_inputs_of(terms, columns, groups)
        self._row_labels({column.name: column.meaning for column in columns}, names)
        cut = []
        if limit is not None and len(groups) > limit:
            worst = np.argsort(
                [-max(abs(column.smd[1]) for column in group) for group in groups], kind="stable"
            )
            cut = [f"These are the {limit} least balanced of {len(groups):,} variables."]
            groups = [groups[place] for place in sorted(worst[:limit])]

        lines = baseline.size_lines(cohort, self._stages)
        for block, members in groupby(groups, lambda group: group[0].block):
            found = [line for group in members for line in baseline.variable_lines(group, names, most_levels)]
            if block == EXTRA_BLOCK and block not in cohort.covariates.blocks:
                lines.append(Line("Not matched on", kind="section"))
            elif block is not None and block in self._tables and len(self._tables) > 1:
                lines.append(Line(names.get(block) or block, kind="section"))
            lines += found
        shown = [column for group in groups for column in group]
        return TableOne(
            baseline.numbers_frame(cohort, shown),
            [f"Before {step}", f"After {step}"],
            [*baseline.arm_headings(cohort, names), "SMD"],
            lines,
            cut + baseline.baseline_notes(cohort, self.report.weighted.options.estimand, step, shown, terms),
        )

    def distribution(self, column: Any, labels: Any = None) -> tuple[Distribution, str, list[str]]:
        """The distribution of a column, a term or values by row, with its name and those of the arms."""
        cohort, names = self.cohort, Labels(labels)
        first, *rest = read_extra(cohort, column, "column")
        matrix, columns = first.covariates.with_every_level()
        meanings = [first.covariates.meaning(name) for name in columns]
        variables = {meaning.variable for meaning in meanings} | {
            each.covariates.meaning(each.covariates.names[0]).variable for each in rest
        }
        if len(variables) > 1 or (len(columns) > 1 and meanings[0].level is None):
            raise DataError(f"column must be one number or one factor; got {listed(sorted(variables))}.")
        arms = [(cohort.arm == arm)[first.observed] for arm in baseline.arm_order(cohort)]
        matrix, weights = matrix[first.observed], self._stages[:, first.observed]
        if meanings[0].level is None:
            found = Distribution.of_numbers(dense(matrix)[:, 0], arms, weights)
        else:
            order = baseline.level_order(meanings, cohort.rows.source.data)
            levels = [names.level(columns[j], meanings[j]) or str(meanings[j].level) for j in order]
            found = Distribution.of_levels((matrix @ np.argsort(order)).astype(int), levels, arms, weights)
        if absent := np.count_nonzero(~first.observed):
            found = replace(
                found, remark="; ".join(filter(None, [found.remark, f"missing in {absent:,} rows"]))
            )
        return (
            found,
            names.variable(meanings[0]) or meanings[0].variable,
            baseline.arm_headings(cohort, names),
        )

    def plot_distribution(self, column: Any, ax: "Axes | None", labels: Any) -> "Axes":
        """The plot of `distribution`."""
        found, name, arms = self.distribution(column, labels)
        return found.plot(name, arms, self.report.wording.step, ax)

    @property
    def _stages(self) -> FloatArray:
        return np.array([self.cohort.sample_weight, self.weights])

    @property
    def _tables(self) -> list[str]:
        """The blocks whose columns are listed one by one."""
        covariates = self.cohort.covariates
        return (
            [block.name for block in covariates.matrix.layout.blocks if block.is_table]
            if covariates.blocks
            else []
        )

    def _further(self, extra: Any, known: pd.DataFrame) -> list[tuple[Extra, pd.DataFrame]]:
        """The extra columns with their balance, less those that the `known` table has already."""
        if extra is None or (isinstance(extra, list | tuple | Mapping) and not extra):
            return []
        found = []
        for each in read_extra(self.cohort, extra):
            with np.errstate(invalid="ignore"):
                table = self.report.balance_under(
                    self.weights[each.observed], cohort=each.cohort(self.cohort)
                )
            repeated, means = table.index.isin(known.index), ["mean_treated_before", "mean_control_before"]
            if not np.allclose(table[repeated][means], known.loc[table.index[repeated], means]):
                names = table.index[repeated].get_level_values("covariate").unique()
                raise DataError(
                    f"extra has other values under the name of the covariate {listed(names)}. Rename it."
                )
            found.append((each, table[~repeated]))
        return found

    def _all_covariates(self, further: Sequence[tuple[Extra, pd.DataFrame]]) -> list[Covariates]:
        return [self.cohort.covariates, *(each.covariates for each, _ in further)]

    def _meanings(self, further: Sequence[tuple[Extra, pd.DataFrame]]) -> Covariates:
        every = {
            name: meaning for each in self._all_covariates(further) for name, meaning in each.meanings.items()
        }
        return replace(self.cohort.covariates, meanings=every)

    def _labelled(
        self, table: pd.DataFrame, further: Sequence[tuple[Extra, pd.DataFrame]], labels: Labels
    ) -> pd.DataFrame:
        covariates = self._meanings(further)
        meanings = {name: covariates.meaning(name) for name in table.index.get_level_values("covariate")}
        return table.rename(index=self._row_labels(meanings, labels), level="covariate")

    def _row_labels(self, meanings: Mapping[str, Meaning], labels: Labels) -> dict[str, str]:
        shown = dict.fromkeys([*(meaning.variable for meaning in meanings.values()), *meanings])
        labels.warn_of_misspellings(shown, self.cohort.rows.source.column_names)
        return {name: labels.row(name, meaning) for name, meaning in meanings.items()}

    def _described_covariates(self) -> list[Described]:
        cohort, table, columns = self.cohort, worst_of_pairs(self.table), list[Described]()
        smd, covariates = table[["smd_before", "smd_after"]], cohort.covariates
        if not covariates.blocks:
            columns = baseline.describe_columns(cohort, covariates, self._stages, smd)
        for name in self._tables:
            columns += baseline.describe_columns(cohort, covariates.block(name), self._stages, smd, name)
        columns, wide = baseline.with_gaps_apart(cohort, columns, self._stages, smd), smd[wide_lines(table)]
        return columns + [
            baseline.whole_block(cohort, str(name), row.to_numpy()) for name, row in wide.iterrows()
        ]

    def _described_extra(self, extra: Any, block: str | None = EXTRA_BLOCK) -> list[Described]:
        return [
            column
            for each, table in self._further(extra, self.table)
            for column in baseline.describe_columns(
                self.cohort,
                each.covariates,
                self._stages * each.observed,
                worst_of_pairs(table)[["smd_before", "smd_after"]],
                block,
            )
        ]

    def _with_inputs_of(
        self, terms: Sequence[str], columns: Sequence[Described], groups: list[list[Described]]
    ) -> list[list[Described]]:
        """A column that enters only through a spline or a product still gets its line, after those of its block."""
        source, shown = (
            self.cohort.rows.source,
            {name for group in groups for name in group[0].meaning.inputs},
        )
        for column in columns:
            for name in column.meaning.inputs if column.meaning.variable in terms else ():
                if name in shown or name not in source.column_names:
                    continue
                shown.add(name)
                try:
                    found = self._described_extra(name, column.block)
                except DataError:
                    # Dates and free text have no mean. The notes name the term.
                    continue
                ends = [place for place, group in enumerate(groups, 1) if group[0].block == column.block]
                place = max(ends, default=len(groups) if column.block == EXTRA_BLOCK else 0)
                groups[place:place] = baseline.by_variable(found, source.data)
        return groups


def plot_several(
    reports: Mapping[str, CovariateReport],
    ax: "Axes | None",
    limit: int,
    threshold: float,
    extra: Any,
    labels: Any,
) -> "Axes":
    """One Love plot of several designs."""
    tables, rows = love_tables(reports, extra, labels)
    ax = love_plot_of_several(tables, rows, ax=ax, limit=limit, threshold=threshold)
    if any(report.cohort.levels.are_several for report in reports.values()):
        ax.set_xlabel(LARGEST_OF_PAIRS)
    return ax


def love_tables(
    reports: Mapping[str, CovariateReport], extra: Any, labels: Any
) -> tuple[dict[str, pd.DataFrame], dict[str, str]]:
    """Each design's rows of that plot, and their labels. It is also judged on columns that only others matched on."""
    found = {name: report.love_table(extra) for name, report in reports.items()}
    meanings = {row: meaning for _, own in found.values() for row, meaning in own.items()}
    tables, names = {}, Labels(labels)
    for name, (table, _) in found.items():
        columns, added = set(reports[name].cohort.rows.source.column_names), [table]
        lacking = [
            meaning.variable if meaning.level in (None, MISSING) else row.removesuffix(f"[{meaning.level}]")
            for row, meaning in meanings.items()
            if row not in table.index and columns.issuperset(meaning.inputs)
        ]
        for term in dict.fromkeys(lacking):
            # A term may call a function that is out of reach here. The design then has no mark for it.
            with suppress(DataError):
                added.append(reports[name].love_table(term)[0])
        table = pd.concat(added)
        tables[name] = table[table.index.isin(meanings) & ~table.index.duplicated()]
    first = next(iter(reports.values()))
    names.warn_of_misspellings(
        [meaning.variable for meaning in meanings.values()], first.cohort.rows.source.column_names
    )
    return tables, {row: names.row(row, meaning) for row, meaning in meanings.items()}


def _joined(table: pd.DataFrame, further: Sequence[tuple[Extra, pd.DataFrame]]) -> pd.DataFrame:
    """The extra rows follow the others of their comparison and, among blocks, form one of their own."""
    if not further:
        return table
    marks = {"block": EXTRA_BLOCK} if "block" in table else {}
    joined = pd.concat([table, *(added.assign(**marks) for _, added in further)])
    if joined.index.nlevels == 1:
        return joined
    return joined.iloc[np.argsort(pd.factorize(joined.index.droplevel("covariate"))[0], kind="stable")]
