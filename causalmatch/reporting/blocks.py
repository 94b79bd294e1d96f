"""Balance by block: a row for each column of a table, and one for each wide block."""

from dataclasses import replace

import pandas as pd

from causalmatch.contracts import Estimand, FloatArray
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates
from causalmatch.data.frames import listed
from causalmatch.data.layout import SideBySide
from causalmatch.diagnostics.balance import COLUMNS, TESTS, balance_table, wide_lines
from causalmatch.diagnostics.wide_blocks import wide_balance
from causalmatch.exceptions import DataError
from causalmatch.reporting.missing import with_observed_values
from causalmatch.reporting.summary import format_pvalue

SIGNIFICANCE = 0.05


def cohort_balance(
    cohort: Cohort, estimand: Estimand, weights: FloatArray, n_jobs: int | None, block: str | None = None
) -> pd.DataFrame:
    """The balance table of all covariates, or of every column of one `block`."""
    covariates, survey = cohort.covariates, cohort.sample_weight

    def by_column(part: Covariates) -> pd.DataFrame:
        table = balance_table(
            *part.with_every_level(), cohort.treatment, estimand, weights, survey, n_jobs=n_jobs
        )
        return with_observed_values(table, cohort, estimand, weights, n_jobs)

    if block is not None:
        if block not in covariates.blocks:
            known = (
                f"the blocks are {listed(covariates.blocks)}" if covariates.blocks else "the design has none"
            )
            raise DataError(f"There is no block {block!r}: {known}.")
        return by_column(covariates.block(block))
    if not covariates.blocks:
        return by_column(covariates)
    tables, layout = [], covariates.matrix.layout
    for number, (name, is_table, _) in enumerate(layout.blocks):
        part = covariates.block(name)
        if is_table:
            tables.append(by_column(part).assign(block=name))
        else:
            alone = SideBySide(
                [part.matrix], replace(layout, of_column=layout.of_column[layout.of_column == number])
            )
            line = wide_balance(alone, cohort.treatment, weights, survey, unit=cohort.unit, n_jobs=n_jobs)
            tables.append(pd.DataFrame([line | {"block": name}], pd.Index([name], name="covariate")))
    return pd.concat(tables).reindex(columns=["block", *COLUMNS, *TESTS])


def block_facts(covariates: Covariates) -> dict[str, str]:
    """The line of a summary that lists the blocks."""
    if not covariates.blocks:
        return {}
    described = []
    for name, is_table, weight in covariates.matrix.layout.blocks:
        width = len(covariates.blocks[name].names)
        details = [f"{width:,} column{'s' * (width > 1)}", *["as a whole"] * (not is_table)]
        described.append(f"{name} ({', '.join(details + [f'weight {weight:g}'] * (weight != 1))})")
    return {"Blocks": ", ".join(described)}


def tables_by_block(shown: pd.DataFrame, table: pd.DataFrame, blocks: list[str]) -> list[pd.DataFrame]:
    """The `shown` rows of a balance table as one table for each narrow block, and one for the wide ones."""
    wide = wide_lines(table).to_numpy()
    tests = table[TESTS].map(format_pvalue).set_axis(["p before", "p after"], axis=1)
    parts = [shown[(table["block"] == name).to_numpy() & ~wide].rename_axis(name) for name in blocks]
    parts.append(pd.concat([shown.iloc[:, :2][wide], tests[wide]], axis=1).rename_axis("whole block"))
    return [part for part in parts if len(part)]


def wide_verdicts(lines: pd.DataFrame, step: str) -> tuple[bool, list[str]]:
    """Whether no wide block tells the arms apart, and a sentence on each."""
    sentences = [
        f"In the block {name!r}, an energy test "
        f"{'still tells' if line['pvalue_after'] < SIGNIFICANCE else 'cannot tell'} "
        f"the arms apart after {step} (p-value {format_pvalue(line['pvalue_after'])}, and "
        f"{format_pvalue(line['pvalue_before'])} before). Its root mean square SMD is {line['smd_after']:.2f}, and "
        f"was {line['smd_before']:.2f}."
        for name, line in lines.iterrows()
    ]
    return bool((lines.reindex(columns=TESTS)["pvalue_after"] >= SIGNIFICANCE).all()), sentences
