"""From covariate columns back to the user's variables: the numbers and the lines of Table 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from causalmatch.contracts import FloatArray
from causalmatch.data.blocks import keep_columns
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates, Meaning
from causalmatch.data.extra import MISSING
from causalmatch.data.filling import FilledCovariates
from causalmatch.data.frames import listed
from causalmatch.diagnostics.balance import arm_shares, weighted_moments
from causalmatch.reporting.labels import Labels
from causalmatch.reporting.table_one import Line

EXTRA_BLOCK = "extra"
STAGES = ("before", "after")
STATISTICS = ("mean", "sd", "n", "percent")
# A factor of just these two levels gets one line, for the second.
NO_AND_YES = [("no", "yes"), ("n", "y"), ("false", "true"), ("0", "1"), ("0.0", "1.0")]


@dataclass(frozen=True)
class Described:
    """One column in each arm. The arrays have shape (stages, arms), and `smd` has (stages,).

    A column of two values has the share of the higher as its `mean`, `counts` of that, and no `sd`.
    """

    name: str
    meaning: Meaning
    smd: FloatArray
    mean: FloatArray
    sd: FloatArray
    counts: FloatArray
    higher: float | None = None
    block: str | None = None

    @property
    def is_share(self) -> bool:
        """Whether it is shown as n (%)."""
        return self.higher is not None

    @property
    def is_gap(self) -> bool:
        """Whether it marks the rows that miss its variable."""
        return self.meaning.level == MISSING


def arm_order(cohort: Cohort) -> list[int]:
    """The treated before the controls or, of several levels, the reference first."""
    return list(range(len(cohort.levels.every))) if cohort.levels.are_several else [1, 0]


def arm_headings(cohort: Cohort, labels: Labels) -> list[str]:
    """What the arms are called, in that order."""
    levels = cohort.levels
    usual = ["Control", "Treated"] if levels.every == (0, 1) else levels.labels
    if levels.every != (0, 1) and not any(isinstance(level, str) for level in levels.every):
        usual = [f"{labels.get(levels.name) or levels.name} = {level}" for level in usual]
    return [labels.get(f"{levels.name}[{levels.labels[arm]}]") or usual[arm] for arm in arm_order(cohort)]


def describe_columns(
    cohort: Cohort, covariates: Covariates, weights: FloatArray, smd: pd.DataFrame, block: str | None = None
) -> list[Described]:
    """The columns that have a row in `smd`. `weights` has shape (2, n), and is 0 where they aren't observed."""
    matrix, names = covariates.with_every_level()
    arms = [cohort.arm == arm for arm in arm_order(cohort)]
    with np.errstate(invalid="ignore"):
        shares = np.column_stack([arm_shares(stage, arm) for stage in weights for arm in arms])
        moments = weighted_moments(matrix, shares)
    sizes = np.count_nonzero(shares, axis=0).reshape(2, -1)
    differences, described = dict(zip(smd.index, smd.to_numpy(), strict=True)), []
    for j, name in enumerate(names):
        if name not in differences:
            continue
        meaning, low, span = covariates.meaning(name), moments.low[j], moments.span[j]
        mean = (moments.origin[j] + moments.excess[:, j]).reshape(2, -1)
        sd, blank = np.sqrt(moments.variance[:, j]).reshape(2, -1), np.full(sizes.shape, np.nan)
        if moments.two_valued[j] or meaning.level is not None:
            share = ((mean - low) / span if span else mean).clip(0, 1)
            described.append(
                Described(name, meaning, differences[name], share, blank, share * sizes, low + span, block)
            )
        else:
            described.append(Described(name, meaning, differences[name], mean, sd, blank, None, block))
    return described


def with_gaps_apart(
    cohort: Cohort, columns: Sequence[Described], weights: FloatArray, smd: pd.DataFrame
) -> list[Described]:
    """Describe each variable with gaps on the rows that have it, and give it a copy of its indicator."""
    covariates, by_name = cohort.covariates, {column.name: column for column in columns}
    if not isinstance(covariates, FilledCovariates) or not covariates.filling.subjects:
        return list(columns)
    indicators = compress(covariates.names, covariates.filling.is_indicator)
    for number, (indicator, absent) in enumerate(zip(indicators, covariates.flags().T, strict=True)):
        kept = covariates.with_pattern(number) & np.isin(covariates.names, list(by_name))
        if not kept.any():
            continue
        names, marker = list(compress(covariates.names, kept)), by_name.pop(indicator)
        part = replace(covariates, matrix=keep_columns(covariates.matrix, kept), names=names)
        for column in describe_columns(cohort, part, weights * ~absent, smd):
            block, name = by_name[column.name].block, f"missing({column.meaning.variable})"
            by_name[column.name] = replace(column, block=block)
            by_name[name] = replace(
                marker, name=name, meaning=column.meaning._replace(level=MISSING), block=block
            )
    return list(by_name.values())


def whole_block(cohort: Cohort, name: str, smd: FloatArray) -> Described:
    """The one line of a wide block."""
    blank = np.full((2, len(cohort.levels.every)), np.nan)
    return Described(name, Meaning(name, (name,)), smd, blank, blank, blank, None, name)


def by_variable(columns: Sequence[Described], data: pd.DataFrame | None) -> list[list[Described]]:
    """The columns of each variable, with a factor's levels in the user's order and the missing last."""
    groups: dict[tuple[str, bool], list[Described]] = {}
    for column in sorted(columns, key=lambda column: column.is_gap):
        key = column.meaning.variable, column.meaning.level is not None
        if column.is_gap and key not in groups:
            key = column.meaning.variable, False
        groups.setdefault(key, []).append(column)
    return [
        [group[place] for place in level_order([column.meaning for column in group], data)]
        for group in groups.values()
    ]


def level_order(meanings: Sequence[Meaning], data: pd.DataFrame | None) -> list[int]:
    """The positions of one variable's columns, in the order of its categories. Matching has sorted them."""
    variable = meanings[0].variable
    declared = (
        getattr(data[variable].dtype, "categories", ()) if data is not None and variable in data else ()
    )
    places = {str(level): place for place, level in enumerate(declared)}
    return sorted(range(len(meanings)), key=lambda j: places.get(meanings[j].level or "", len(places)))


def worth_a_line(
    groups: Sequence[list[Described]], labels: Labels
) -> tuple[list[list[Described]], list[str]]:
    """The variables to show, and the terms to leave out: products, spline bases, and powers of what is shown."""
    plain = {meaning.variable for meaning in (group[0].meaning for group in groups) if _is_plain(meaning)}
    shown, left_out = [], []
    for group in groups:
        first = group[0]
        is_single = sum(not column.is_gap for column in group) == 1
        is_new = ":" not in first.meaning.variable and (
            first.is_share or not plain.issuperset(first.meaning.inputs)
        )
        says_more = is_new or first.block == EXTRA_BLOCK or labels.variable(first.meaning)
        if _is_plain(first.meaning) or first.meaning.level is not None or (is_single and says_more):
            shown.append(group)
        else:
            left_out.append(first.meaning.variable)
    return shown, left_out


def variable_lines(group: Sequence[Described], labels: Labels, most_levels: int | None) -> list[Line]:
    """One line for a number or a Yes/No column, and a heading with its levels for any other factor."""
    first, gaps = group[0], [column for column in group[1:] if column.is_gap]
    name = labels.variable(first.meaning) or first.meaning.variable
    below = [Line(labels.level(gap.name, gap.meaning) or "Missing", _cells(gap), "level") for gap in gaps]
    columns = group[: len(group) - len(gaps)]
    if first.meaning.level is None:
        if np.isnan(first.mean).all():
            return [Line(f"{name} (all columns)", _cells(first))]
        which = "" if first.higher in (None, 1) else f" = {first.higher:g}"
        return [Line(f"{name}{which}, {'n (%)' if first.is_share else 'mean (SD)'}", _cells(first)), *below]
    by_level = {str(column.meaning.level).lower(): column for column in columns}
    if tuple(sorted(by_level)) in NO_AND_YES and not any(labels.level(c.name, c.meaning) for c in columns):
        return [Line(f"{name}, n (%)", _cells(by_level[max(by_level)])), *below]
    if most_levels is not None and len(columns) > most_levels:
        worst = np.abs([column.smd for column in columns]).max(axis=0)
        whole = replace(first, smd=worst, mean=first.mean * np.nan)
        return [Line(f"{name} ({len(columns):,} levels; largest SMD)", _cells(whole)), *below]
    levels = [
        Line(labels.level(each.name, each.meaning) or str(each.meaning.level), _cells(each), "level")
        for each in columns
    ]
    return [Line(f"{name}, n (%)"), *levels, *below]


def size_lines(cohort: Cohort, weights: FloatArray) -> list[Line]:
    """The rows that have weight and, where weights are uneven, Kish's effective size."""
    parts = [[stage[cohort.arm == arm] for arm in arm_order(cohort)] for stage in weights]
    counts, effective = (
        [cell for stage in parts for cell in [*(f"{size(arm):,.0f}" for arm in stage), ""]]
        for size in (np.count_nonzero, lambda arm: arm.sum() ** 2 / (arm @ arm))
    )
    return [Line("Rows", counts)] + [Line("Effective size", effective)] * (counts != effective)


def numbers_frame(cohort: Cohort, columns: Sequence[Described]) -> pd.DataFrame:
    """`TableOne.frame`."""
    arms = cohort.levels.labels if cohort.levels.are_several else ["treated", "control"]
    names = [f"{statistic}_{arm}_{stage}" for stage in STAGES for arm in arms for statistic in STATISTICS]
    rows = []
    for column in columns:
        blank = np.full(column.mean.shape, np.nan)
        mean, percent = (blank, 100 * column.mean) if column.is_share else (column.mean, blank)
        rows.append([*np.stack([mean, column.sd, column.counts, percent], axis=-1).ravel(), *column.smd])
    index = pd.MultiIndex.from_tuples(
        [(column.meaning.variable, _level_shown(column)) for column in columns], names=["variable", "level"]
    )
    return pd.DataFrame(rows, index, [*names, "smd_before", "smd_after"])


def baseline_notes(
    cohort: Cohort, estimand: str, step: str, columns: Sequence[Described], left_out: Sequence[str]
) -> list[str]:
    """What the cells mean."""
    levels = cohort.levels
    if levels.are_several:
        notes = ["SMD is the largest standardised mean difference between two levels."]
    else:
        whose = {"att": "the SD of the treated", "atc": "the SD of the controls"}.get(
            estimand, "the pooled SD"
        )
        notes = [
            f"SMD is the standardised mean difference: treated less control, over {whose} before {step}."
        ]
    if "sample_weight" in cohort.tables:
        notes.append("All figures use the survey weights.")
    if any(np.nanmax(np.abs(each.counts - each.counts.round()), initial=0) > 1e-6 for each in columns):
        notes.append("Where rows are weighted, n is the weighted share of the arm's rows.")
    if any(column.is_gap for column in columns):
        notes.append("A variable's figures are those of the rows that have it.")
    if any(np.isnan(column.mean).all() for column in columns):
        notes.append("A whole block has the root mean square SMD of its columns.")
    if any(column.meaning.variable in cohort.rows.source.dates for column in columns):
        notes.append("Dates count days since 1970.")
    if left_out:
        notes.append(f"The balance table also has {listed(left_out)}.")
    return notes


def _is_plain(meaning: Meaning) -> bool:
    return meaning.inputs == (meaning.variable,)


def _level_shown(column: Described) -> str:
    return column.meaning.level or ("" if column.higher in (None, 1) else f"{column.higher:g}")


def _cells(column: Described) -> list[str]:
    """Both stages have the same decimals: enough for two digits of the SD before matching."""
    spread = np.nanmax(column.sd[0], initial=0) or np.nanmax(np.abs(column.mean), initial=0) or 1
    decimals = int(max(1 - np.floor(np.log10(spread)), spread < 100))
    # Four digits stand without a comma, as a year does.
    comma = "," if np.nanmax(np.abs([column.mean, column.sd]), initial=0) >= 10_000 else ""
    form = f"z{comma}.{decimals}f" if 1e-5 < spread < 1e9 else ".2e"
    cells = []
    for means, sds, counts, smd in zip(column.mean, column.sd, column.counts, column.smd, strict=True):
        for mean, sd, count in zip(means, sds, counts, strict=True):
            if np.isnan(mean):
                cells.append("")
            elif column.is_share:
                cells.append(f"{count:,.{0 if abs(count - round(count)) < 1e-6 else 1}f} ({100 * mean:.1f})")
            else:
                cells.append(f"{mean:{form}} ({sd:{form}})")
        cells.append("" if np.isnan(smd) else f"{smd:z.3f}")
    return cells
