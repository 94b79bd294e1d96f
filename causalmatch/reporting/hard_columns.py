"""What a summary says of columns with far values, and of factors whose levels lack an arm."""

import numpy as np
import pandas as pd

from causalmatch.contracts import Estimand, FloatArray
from causalmatch.data.blocks import map_rows
from causalmatch.data.cohort import Cohort
from causalmatch.data.factors import many_level_factors
from causalmatch.data.outliers import Outliers
from causalmatch.diagnostics.balance import NAMED_IN_HEADLINE, balance_table, named_worst


def far_value_notes(cohort: Cohort, estimand: Estimand, weights: FloatArray, n_jobs: int | None) -> list[str]:
    """Name the columns that far values rule, and give the balance of their other values."""
    matrix = cohort.covariates.matrix
    found = Outliers.find(matrix, n_jobs=n_jobs)
    if not len(found.columns):
        return []
    names = [cohort.covariates.names[column] for column in found.columns]
    rest = balance_table(
        map_rows(found.copies, matrix),
        names,
        cohort.treatment,
        estimand,
        weights,
        cohort.sample_weight,
        n_jobs=n_jobs,
    )
    named = [
        f"{name!r} has {farthest:.10g}" + f" and {count - 1:,} more" * int(count > 1)
        for name, farthest, count in list(zip(names, found.farthest, found.counts, strict=True))[
            :NAMED_IN_HEADLINE
        ]
    ]
    if (others := len(names) - len(named)) > 0:
        named.append(f"{others:,} other column{'s have' if others > 1 else ' has'} some too")
    return [
        f"Far values: {'; '.join(named)}. Check that they aren't errors or codes for missing. They rule the SMD, "
        f"which without them is {named_worst(rest['smd_after'], 'z.2f')}. Balanced matching and the default "
        "estimator use such a column both with and without them."
    ]


def one_arm_levels(cohort: Cohort, target: FloatArray, n_jobs: int | None) -> pd.DataFrame:
    """For each factor of many levels in which some of the target has no other arm: its levels, and those with both."""
    counts = {}
    for factor in many_level_factors(cohort.covariates.matrix, n_jobs=n_jobs):
        both = factor.rows_with_both_arms(cohort.treatment)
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
