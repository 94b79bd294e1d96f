"""The reading of an outcome."""

import numpy as np
import pandas as pd

from causalmatch.data.frames import as_numbers
from causalmatch.exceptions import DataError, entry, spelled


def several_outcomes_error() -> DataError:
    """The refusal of an outcome that isn't one column."""
    recipe = spelled(
        "build a cm.Design and fit a Cox model that takes weights, such as R's coxph, to design.matched_data()",
        r="fit a Cox model that takes weights, such as survival::coxph, to matched_data(design)",
    )
    return DataError(
        f"The outcome must be one column of numbers. For a (time, event) outcome, {recipe}. "
        "Fit other outcomes one by one."
    )


def outcome_column(table: pd.DataFrame) -> pd.Series:
    """The only column of an outcome. A survival outcome is refused."""
    if table.shape[1] != 1 or isinstance(table.iloc[0, 0], tuple | list | np.ndarray):
        raise several_outcomes_error()
    return table.iloc[:, 0]


def read_outcome(table: pd.DataFrame) -> pd.Series:
    """The outcome in float64, under its name."""
    column = outcome_column(table)
    example = spelled(f"{entry('data', column.name)} == ...", r=f'~ {column.name} == "Yes"')
    cure = f"For a yes-or-no outcome, compare it with the event's level: {example}"
    return pd.Series(as_numbers(column, cure), index=column.index, name=str(column.name))
