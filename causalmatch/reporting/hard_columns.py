"""What a summary says of columns with far values, and of factors whose levels lack an arm."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from causalmatch.contracts import Estimand, FloatArray
from causalmatch.data.blocks import map_rows
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates
from causalmatch.data.factors import in_shared_cells, many_level_factors
from causalmatch.data.outliers import Outliers
from causalmatch.diagnostics.balance import NAMED_IN_HEADLINE


def far_value_notes(
    cohort: Cohort, balance_under: Callable[..., pd.DataFrame], weights: FloatArray, n_jobs: int | None
) -> list[str]:
    """Name the columns that far values rule, and give the balance of their other values."""
    matrix = cohort.covariates.matrix
    found = Outliers(
        list({copy.column: copy for copy in Outliers.find(matrix, n_jobs=n_jobs).copies}.values())
    )
    if not found.copies:
        return []
    names = [cohort.covariates.names[copy.column] for copy in found.copies]
    copies = Covariates(map_rows(found.copy_block, matrix), names, cohort.covariates.encode)
    rest = balance_under(weights, cohort=replace(cohort, covariates=copies))
    named = [
        f"{name!r} has " + (f"{copy.count:,}, as far as " if copy.count > 1 else "") + f"{copy.farthest:.10g}"
        for name, copy in zip(names[:NAMED_IN_HEADLINE], found.copies, strict=False)
    ]
    if (others := len(names) - len(named)) > 0:
        named.append(f"{others:,} other column{'s have' if others > 1 else ' has'} some too")
    return [
        f"Far values: {'; '.join(named)}. Check for errors and codes for missing. Far values rule a column's SMD. "
        f"With them pulled in it is {'at most ' * (len(names) > 1)}{rest['smd_after'].abs().max():.2f}. Balanced "
        "matching and the default estimator use both forms of the column."
    ]


def one_arm_levels(cohort: Cohort, target: FloatArray, n_jobs: int | None) -> pd.DataFrame:
    """For each factor of many levels in which some of the target has no other arm: its levels, and those with both."""
    counts = {}
    for factor in many_level_factors(cohort.covariates.matrix, n_jobs=n_jobs):
        both = in_shared_cells(factor.codes, cohort.treatment)
        if share := np.average(~both, weights=target):
            first, last = (cohort.covariates.names[column] for column in factor.columns[[0, -1]])
            stem = first.rpartition("[")[0]
            name = stem if stem and last.startswith(f"{stem}[") else f"{first} to {last}"
            counts[name] = len(np.unique(factor.codes)), len(np.unique(factor.codes[both])), share
    return pd.DataFrame.from_dict(counts, orient="index", columns=["levels", "with_both", "share"])


def level_facts(levels: pd.DataFrame) -> dict[str, str]:
    """The line of a summary that names the population which the data speak for."""
    named = [
        f"the {both:,} of {total:,} levels of {name}" for name, total, both, _ in levels.itertuples() if both
    ]
    return {"Speaks for": f"units in {' and in '.join(named)} that hold both arms"} if named else {}


def level_notes(levels: pd.DataFrame, estimand: Estimand) -> list[str]:
    """Say what is assumed of the other levels."""
    return [
        f"Levels of {name} that hold one arm only make up {share:.1%} of the {estimand.upper()}. The data can't "
        + (
            "show their effect, so the default estimator gives them that of like units in the other levels. "
            "To leave them out, match exactly on it."
            if both
            else "tell the treatment from the level. If whole levels were assigned, leave it out of the covariates "
            "and cluster on it."
        )
        for name, _, both, share in levels.itertuples()
    ]
