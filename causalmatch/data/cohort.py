"""The analysed rows: their covariates, treatment, outcome, weights and strata."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.block_sources import new_rows
from causalmatch.data.blocks import read_only, take_rows
from causalmatch.data.copies import refuse_treatment_copy
from causalmatch.data.covariates import Covariates
from causalmatch.data.filling import FilledCovariates
from causalmatch.data.frames import as_days, as_numbers, as_typed, holds_times, listed, refuse_respellings
from causalmatch.data.levels import TreatmentLevels
from causalmatch.data.rows import JoinedSource, Rows
from causalmatch.data.sources import Gaps
from causalmatch.exceptions import DataError, entry, require_memory, spelled, warn, within_memory
from causalmatch.options import PROPENSITY, Days, DesignOptions

# A survey weight below this share of the mean stands for zero, which some file readers give as 5.4e-79.
NEGLIGIBLE_WEIGHT = 1e-8
FEW_CLUSTERS = 4


@dataclass(frozen=True)
class Constraints:
    """What exact strata and calipers read of some rows.

    Attributes
    ----------
    strata : (rows,) ints
    caliper_values : (rows, calipers) floats
    caliper_gaps : for each caliper on a column, the rows that miss it
        They have the value 0 and strata of their own, so they are matched only to each other.
    """

    strata: IntArray
    caliper_values: FloatArray
    caliper_gaps: Sequence[BoolArray] = ()

    @classmethod
    def read(
        cls, tables: Mapping[str, pd.DataFrame], n_rows: int, earlier: pd.DataFrame | None = None
    ) -> Self:
        """From the tables of "exact" and "caliper". Strata are numbered as they first appear, after `earlier` ones."""
        labels = _stratum_labels(tables, n_rows)
        strata = read_labels(labels if earlier is None else pd.concat([earlier, labels]))[-n_rows:]
        cure = "A caliper needs numbers or dates: convert the column, or match a factor with exact= instead."
        columns = [as_typed(as_numbers(as_days(c), cure)) for _, c in tables.get("caliper", {}).items()]
        values = np.column_stack([np.empty((n_rows, 0)), *columns])
        return cls(read_only(strata), read_only(np.nan_to_num(values)), list(np.isnan(values).T))

    def caliper_sds(self, rows: BoolArray | None = None) -> FloatArray:
        """The SD of each caliper's observed values, in all rows or in some."""
        seen = np.ones(self.caliper_values.shape, bool)
        for column, gaps in enumerate(self.caliper_gaps):
            seen[:, column] = ~gaps
        seen &= True if rows is None else rows[:, None]
        columns = (values[kept] for values, kept in zip(self.caliper_values.T, seen.T, strict=True))
        return np.array([values.std(ddof=1) if len(values) > 1 else 0.0 for values in columns])


@dataclass(frozen=True)
class Cohort:
    """The analysed rows.

    Attributes
    ----------
    rows : which of the supplied rows they are
    covariates : their covariate matrix
    levels : the treatment's levels
    tables : frames of the "treatment" and, where given, of "exact", "caliper", "sample_weight" and "unit"
    without_outcome : how many rows of each level were dropped for a missing outcome, if any were
    """

    rows: Rows
    covariates: Covariates
    levels: TreatmentLevels
    tables: Mapping[str, pd.DataFrame]
    without_outcome: Sequence[int] = ()

    @classmethod
    @within_memory
    def read(
        cls, rows: Rows, treatment: Any, options: DesignOptions, outcomes: Sequence[pd.DataFrame] = ()
    ) -> Self:
        """Read the rows that `options.missing` keeps, less those that miss any of the `outcomes`."""
        tables = {"treatment": rows.table(treatment, "treatment")}
        tables |= _constraint_tables(rows, options.exact, options.caliper)
        if options.sample_weight is not None:
            tables["sample_weight"] = rows.table(options.sample_weight, "sample_weight")
        if options.unit is not None:
            tables["unit"] = rows.table(options.unit, "unit")
        # In a frame of covariates, a date can't be given to a caliper without being a covariate too.
        rows.source.dates = [
            name for name, column in tables.get("caliper", {}).items() if holds_times(column)
        ]
        for name in rows.source.dates:
            _warn_if_meant_as_days(name, options)
        complete = _analysed(rows, tables, options.missing)
        tables, outcomes = _subset(tables, rows, complete), [each[complete.kept] for each in outcomes]
        if not outcomes or (kept := _having(outcomes)).all():
            return cls._of(complete, tables, options.treated, options.reference)
        # Beside two arms, a code such as "withdrew" may be kept for rows without an outcome.
        column = one_column(tables["treatment"], "treatment")
        if options.reference is not None or column[kept].nunique() < 2:
            _require_every_arm(column, outcomes)
        return cls._of_complete(complete, tables, outcomes, options.treated, options.reference)

    @classmethod
    def _of_complete(
        cls,
        rows: Rows,
        tables: Mapping[str, pd.DataFrame],
        outcomes: Sequence[pd.DataFrame],
        treated: object,
        reference: object,
    ) -> Self:
        """Without the rows that miss an outcome. Their covariates aren't read, and so may hold anything."""
        complete = rows.complete(outcomes, "drop")
        cohort = cls._of(complete, _subset(tables, rows, complete), treated, reference)
        dropped = tables["treatment"].iloc[:, 0][~_having(outcomes)].tolist()
        return replace(cohort, without_outcome=[dropped.count(level) for level in cohort.levels.every])

    @classmethod
    def _of(cls, rows: Rows, tables: Mapping[str, pd.DataFrame], treated: object, reference: object) -> Self:
        levels = TreatmentLevels.fit(one_column(tables["treatment"], "treatment"), treated, reference)
        covariates = rows.source.read(rows.kept)
        cohort = cls(
            rows, FilledCovariates.of(covariates) if rows.source.keeps_gaps else covariates, levels, tables
        )
        refuse_treatment_copy(cohort.covariates, cohort.arm)
        return cohort

    @cached_property
    def arm(self) -> IntArray:
        """Each row's level, numbered from 0 for the control."""
        return read_only(self.levels.encode(self.tables["treatment"].iloc[:, 0]))

    @cached_property
    def treatment(self) -> BoolArray:
        """Whether each row is treated: at any level but the control."""
        return read_only(self.arm > 0)

    def with_arms(self, treated: BoolArray) -> Self:
        """The same rows as two arms. The table "level" keeps what each had been."""
        table = pd.DataFrame({self.levels.name: treated}, self.tables["treatment"].index)
        return replace(
            self,
            levels=replace(self.levels, every=(False, True)),
            tables={
                **self.tables,
                "treatment": table,
                "level": pd.DataFrame({"level": self.arm}, table.index),
            },
        )

    def subset(self, kept: BoolArray) -> Self:
        """Some of the rows, with the same columns."""
        if kept.all():
            return self
        rows, matrix = self.rows.without(~kept), self.covariates.matrix
        if isinstance(matrix, np.ndarray):
            require_memory(
                matrix[:1].nbytes * kept.sum(), "A copy of some levels' covariates", "Use fewer rows."
            )
        covariates = replace(
            self.covariates,
            matrix=read_only(matrix[kept]) if isinstance(matrix, np.ndarray) else matrix[kept],
        )
        return replace(self, rows=rows, covariates=covariates, tables=_subset(self.tables, self.rows, rows))

    @cached_property
    def sample_weight(self) -> FloatArray:
        """Survey weights with mean 1, or ones."""
        table = self.tables.get("sample_weight")
        weights = np.ones(len(self.treatment)) if table is None else read_weights(table)
        return read_only(weights / weights.mean())

    @cached_property
    def unit(self) -> IntArray | None:
        """Whose each row is, or None. People are numbered in the order of their labels, and not of the rows."""
        return None if (table := self.tables.get("unit")) is None else read_only(sorted_labels(table))

    @cached_property
    def constraints(self) -> Constraints:
        """The exact strata, and the columns that calipers limit."""
        return Constraints.read(self.tables, len(self.treatment))

    def clusters(self, groups: Any) -> IntArray | None:
        """The groups of dependent rows: those that a fit names, which must hold whole people, or else the people."""
        if groups is None:
            return self.unit
        clusters = read_clusters(table := self.rows.lookup(groups, "groups"))
        if self.unit is not None and (split := pd.Series(clusters).groupby(self.unit).nunique() > 1).any():
            raise DataError(
                f"{split.sum():,} people have rows in several of the groups {table.columns[0]!r}, and two-way "
                "clustering isn't offered. Give each person one group, or leave groups out to cluster by person."
            )
        return clusters

    @within_memory
    def with_complete(self, outcomes: Sequence[pd.DataFrame]) -> Self:
        """The cohort without the rows that miss any of the outcomes."""
        if _having(outcomes).all():
            return self
        self.require_every_arm(outcomes)
        return self._of_complete(self.rows, self.tables, outcomes, None, self.levels.control)

    def require_every_arm(self, outcomes: Sequence[pd.DataFrame]) -> None:
        """Refuse outcomes that no row of some arm has."""
        _require_every_arm(self.tables["treatment"].iloc[:, 0], outcomes)

    def frame(self, rows: IntArray) -> pd.DataFrame:
        """Some analysed rows as they were supplied, with the treatment and any other inputs by row."""
        labels, data = self.rows.labels[rows], self.rows.source.data
        if data is not None:
            frame = data.iloc[np.flatnonzero(self.rows.kept)[rows]].set_axis(labels)
        elif isinstance(self.covariates.matrix, np.ndarray):
            supplied = self.covariates.as_supplied()
            frame = pd.DataFrame(take_rows(supplied.matrix, rows), labels, list(supplied.names))
        else:
            frame = pd.DataFrame(index=labels)
        given = {name: column.array[rows] for table in self.tables.values() for name, column in table.items()}
        added = pd.DataFrame({name: given[name] for name in given if name not in frame}, index=labels)
        return pd.concat([frame, added], axis=1)

    def constraints_of(self, exog: Any, n_rows: int, options: DesignOptions) -> Constraints:
        """The constraints of new rows. Their strata keep the numbers that they have here."""
        if options.exact is None and not options.caliper:
            return Constraints.read({}, n_rows)
        rows = Rows.of(new_rows(exog, self.covariates))
        tables = self._new_constraint_tables(rows, options)
        if options.missing != "indicator":
            rows.complete(tables.values(), "raise")
        return Constraints.read(tables, n_rows, _stratum_labels(self.tables, len(self.arm)).drop_duplicates())

    def _new_constraint_tables(
        self, rows: Rows, options: DesignOptions, exact: Any = None
    ) -> dict[str, pd.DataFrame]:
        """The columns of new rows that the design's strata and calipers read."""
        if options.exact is not None and exact is None:
            if not self.rows.is_names(options.exact):
                raise DataError(
                    "The design's exact strata were given row by row, so new rows need labels too. Pass exact= to "
                    "extend, or build the design with exact= naming a column."
                )
            exact = options.exact
        if options.exact is None and exact is not None:
            raise ValueError("The design has no exact strata, so the new rows can't have any.")
        tables = _constraint_tables(rows, exact, options.caliper)
        return {role: table.set_axis(self.tables[role].columns, axis=1) for role, table in tables.items()}

    def extended(
        self, rows: Rows, options: DesignOptions, treatment: Any, exact: Any, sample_weight: Any, unit: Any
    ) -> Self:
        """This cohort followed by new rows, which are encoded as the fitted ones were."""
        tables = {"treatment": rows.table(treatment, "treatment")} | self._new_constraint_tables(
            rows, options, exact
        )
        if sample_weight is None and isinstance(options.sample_weight, str):
            sample_weight = options.sample_weight
        if (sample_weight is None) != (options.sample_weight is None):
            raise DataError(
                "Pass sample_weight= for the new rows if, and only if, the design has survey weights."
            )
        if sample_weight is not None:
            tables["sample_weight"] = rows.table(sample_weight, "sample_weight")
        if unit is None and self.rows.is_names(options.unit):
            unit = options.unit
        if (unit is None) != (options.unit is None):
            raise DataError("Pass unit= for the new rows if, and only if, the design names its people.")
        if unit is not None:
            tables["unit"] = rows.table(unit, "unit")
        complete = _analysed(rows, tables, options.missing, earlier=self.tables.get("sample_weight"))
        self.levels.encode(one_column(tables["treatment"][complete.kept], "treatment"))
        source = JoinedSource(self.rows, self.covariates, complete)
        n_weightless = self.rows.n_weightless + complete.n_weightless
        joined = Rows(source, source.index, source.labelled, source.kept, n_weightless)
        merged = {
            role: pd.concat([self.tables[role], table.set_axis(self.tables[role].columns, axis=1)]).set_axis(
                joined.labels
            )
            for role, table in _subset(tables, rows, complete).items()
        }
        covariates = source.read(source.kept)
        if isinstance(self.covariates, FilledCovariates):
            covariates = FilledCovariates.of(covariates, self.covariates.filling.medians)
        return replace(self, rows=joined, covariates=covariates, tables=merged)


def one_column(table: pd.DataFrame, option: str) -> pd.Series:
    """The only column of a table."""
    if table.shape[1] != 1:
        raise DataError(f"{option} must be one column; got {listed(table.columns)}.")
    return table.iloc[:, 0]


def read_weights(table: pd.DataFrame) -> FloatArray:
    """Survey weights, none of which may be negative."""
    column = one_column(table, "sample_weight")
    weights = as_numbers(column, "Survey weights are numbers of at least 0.")
    if (weights < 0).any():
        raise DataError(
            f"The survey weights {column.name!r} are negative in {np.sum(weights < 0):,} of the rows. "
            "Set them to 0 to leave those rows out."
        )
    return weights


def read_clusters(table: pd.DataFrame) -> IntArray:
    """A number for each cluster. Several columns are refused, since they could mean crossed or nested ones."""
    combine = spelled("data.groupby([...]).ngroup()", r="interaction(...)")
    if table.shape[1] > 1:
        raise DataError(
            f"groups must be one column; got {listed(table.columns)}. Two-way clustering isn't offered. "
            f"For nested identifiers pass the outermost, or {combine} for their combinations."
        )
    clusters = read_labels(table)
    if 1 < (count := clusters.max() + 1) <= FEW_CLUSTERS:
        warn(
            f"The groups {table.columns[0]!r} hold only {count} values, so there are {count} clusters and the "
            "interval is very wide. If they are PSUs numbered within strata, as in many surveys, pass those as "
            f"{entry('cov_kwds', 'strata')} too, or give each stratum and PSU a label of its own with {combine}."
        )
    return clusters


def read_labels(table: pd.DataFrame) -> IntArray:
    """A number from 0 for each distinct row of labels, in order of first appearance. A gap is a label too."""
    numbers = np.zeros(len(table), np.int64)
    for _, column in table.items():
        if not isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.kind in "OUT":
            refuse_respellings(column)
        codes, levels = column.factorize()
        numbers = pd.factorize(numbers * (len(levels) + 1) + codes + 1)[0]
    return numbers


def sorted_labels(table: pd.DataFrame) -> IntArray:
    """As `read_labels`, in the order of the labels and not of the rows."""
    ranks = [pd.factorize(column, sort=True)[0] for _, column in table.items()]
    numbers = read_labels(table)
    return np.argsort(pd.unique(numbers[np.lexsort(ranks[::-1])]))[numbers]


def _stratum_labels(tables: Mapping[str, pd.DataFrame], n_rows: int) -> pd.DataFrame:
    """The exact columns, and which of the calipers' columns each row misses."""
    exact = [column.reset_index(drop=True) for _, column in tables.get("exact", {}).items()]
    gaps = [pd.Series(Gaps.of(column.to_frame()).rows) for _, column in tables.get("caliper", {}).items()]
    return pd.concat([pd.DataFrame(index=range(n_rows)), *exact, *gaps], axis=1)


def _constraint_tables(
    rows: Rows, exact: Any, caliper: Mapping[Hashable, float] | None
) -> dict[str, pd.DataFrame]:
    tables = {} if exact is None else {"exact": rows.table(exact, "exact")}
    if PROPENSITY in (caliper or {}) and PROPENSITY in rows.source.column_names:
        raise DataError(
            f"caliper names {PROPENSITY!r}, which is both a column and the score that the design fits. "
            "Rename the column, and name whichever you mean."
        )
    if names := [name for name in caliper or {} if name != PROPENSITY]:
        tables["caliper"] = rows.source.columns(names, "caliper")[rows.kept]
    for name, column in tables.get("caliper", {}).items():
        if isinstance((caliper or {})[name], Days) and not holds_times(column):
            raise DataError(
                f"{entry('caliper', name)} is a length of time, but {name!r} holds no dates. Convert it with "
                f"{spelled('pd.to_datetime', r='as.Date')}, or give the caliper as a number."
            )
    return tables


def _warn_if_meant_as_days(name: Hashable, options: DesignOptions) -> None:
    """Calipers in SDs are nearly always fractions."""
    if options.caliper_unit(name) == "sd" and 1 <= (width := (options.caliper or {})[name]) < np.inf:
        days = spelled(
            f"pd.Timedelta(days={width:g})", r=f'as.difftime({width:g}, units = "days") in a list()'
        )
        warn(
            f"{entry('caliper', name)} counts standard deviations of the dates, not days. For days, pass {days}."
        )


def _analysed(
    rows: Rows,
    tables: Mapping[str, pd.DataFrame],
    missing: str,
    earlier: pd.DataFrame | None = None,
) -> Rows:
    """The complete rows. Those with no survey weight, beside their own and `earlier` ones, may miss anything."""
    if missing == "indicator":
        rows.source.keep_gaps()
    exempt = ("exact", "caliper") if missing == "indicator" else ()
    needed = [table for role, table in tables.items() if role not in exempt]
    if (table := tables.get("sample_weight")) is not None:
        weights = read_weights(table)
        mean = pd.Series(weights if earlier is None else np.append(weights, read_weights(earlier))).mean()
        weightless = weights <= NEGLIGIBLE_WEIGHT * mean
        if weightless.all():
            raise DataError(
                f"The survey weights {table.columns[0]!r} are zero in every row. Check the column."
            )
        rows = replace(rows.without(weightless), n_weightless=int(weightless.sum()))
        needed = [each[~weightless] for each in needed]
    cures = (
        ' To keep the rows that miss a covariate, pass missing="indicator", or impute several times and combine '
        f"the fits with {spelled('cm.pool', r='pool()')}."
    )
    return rows.complete(
        needed, missing, cures * (missing == "raise" and bool(rows.source.gaps().rows.any()))
    )


def _having(outcomes: Sequence[pd.DataFrame]) -> BoolArray:
    return ~np.any([Gaps.of(table).rows for table in outcomes], axis=0)


def _require_every_arm(treatment: pd.Series, outcomes: Sequence[pd.DataFrame]) -> None:
    present = set(treatment[_having(outcomes)])
    if absent := [level for level in treatment.drop_duplicates() if level not in present]:
        names = " or ".join(repr(name) for table in outcomes for name in table.columns[table.isna().any()])
        raise DataError(
            f"The outcome {names} is missing in every row where {treatment.name!r} is {listed(absent)}. "
            "Every arm needs rows."
        )


def _subset(tables: Mapping[str, pd.DataFrame], before: Rows, after: Rows) -> dict[str, pd.DataFrame]:
    return {role: table[after.kept[before.kept]] for role, table in tables.items()}
