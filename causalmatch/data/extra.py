"""Columns and terms that a design didn't match on, read for its analysed rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term

from causalmatch.contracts import BoolArray
from causalmatch.data.cohort import Cohort
from causalmatch.data.covariates import Covariates, Meaning
from causalmatch.data.formulas import TermSource, caller_namespace
from causalmatch.data.frames import as_frame, listed
from causalmatch.data.sources import FrameSource, Gaps, Source
from causalmatch.data.terms import Parsed
from causalmatch.exceptions import DataError

# The level of a column that marks where its variable is missing.
MISSING = "(missing)"


@dataclass(frozen=True)
class Extra:
    """Columns with a row for each analysed row. Those that aren't `observed` hold a filler."""

    covariates: Covariates
    observed: BoolArray

    def cohort(self, whole: Cohort) -> Cohort:
        """The observed rows, with these columns as their covariates."""
        return replace(whole, covariates=self.covariates).subset(self.observed)


def read_extra(cohort: Cohort, extra: Any, option: str = "extra") -> list[Extra]:
    """Column names, the right side of a formula, or values by row. Where some are missing, a column marks them."""
    found = []
    for name, source in _sources(cohort, extra, option):
        observed = ~source.gaps().rows
        if not np.bincount(cohort.arm, observed).all():
            raise DataError(
                f"{name!r} is missing in every row of one arm, so the arms can't be compared on it."
            )
        source.dates = cohort.rows.source.dates
        covariates = source.read(observed)
        if observed.all():
            found.append(Extra(covariates, observed))
            continue
        found.append(Extra(replace(covariates, matrix=covariates.matrix[np.cumsum(observed) - 1]), observed))
        meaning: Meaning = covariates.meaning(covariates.names[0])._replace(level=MISSING)
        marker = f"missing({meaning.variable})"
        gaps = Covariates(~observed[:, None], [marker], covariates.encode, meanings={marker: meaning})
        found.append(Extra(gaps, np.ones_like(observed)))
    return found


def _sources(cohort: Cohort, extra: Any, option: str) -> Iterator[tuple[str, Source]]:
    """All variables together or, if some have gaps, each by itself, since each then has rows of its own."""
    if isinstance(extra, int | np.integer):
        yield str(extra), FrameSource(cohort.rows.source.columns([int(extra)], option)[cohort.rows.kept])
    elif isinstance(extra, str) or (
        cohort.rows.is_names(extra) and not isinstance(extra, pd.Series | np.ndarray)
    ):
        whole = _terms(cohort, [extra] if isinstance(extra, str) else list(extra), option)
        if not whole.gaps().rows.any():
            yield option, whole
            return
        for term in whole.terms:
            yield str(term), TermSource([term], whole.data, caller_namespace())
    elif not Gaps.of(values := _values(cohort, extra, option)).rows.any():
        yield option, FrameSource(values)
    else:
        for name, column in values.items():
            yield str(name), FrameSource(column.to_frame())


def _values(cohort: Cohort, extra: Any, option: str) -> pd.DataFrame:
    if not isinstance(extra, Mapping):
        return cohort.rows.table(extra, option)
    # One at a time, so that each series is paired with the rows by its own labels.
    tables = {name: cohort.rows.table(values, str(name)) for name, values in extra.items()}
    if wide := [name for name, table in tables.items() if table.shape[1] != 1]:
        raise DataError(f"Each entry of {option} must be one column, and {listed(wide)} isn't.")
    return as_frame({name: table.iloc[:, 0].array for name, table in tables.items()}, option)


def _terms(cohort: Cohort, texts: list[str], option: str) -> TermSource:
    """A text that is a column's name stands for that column, whatever symbols it holds."""
    rows, covariates = cohort.rows, cohort.covariates.form
    columns = [str(name) for name in [*rows.source.column_names, *(covariates.inputs or covariates.names)]]
    matched_on, terms = [str(name) for name in covariates.inputs or covariates.names], list[Term]()
    for text in texts:
        if text in columns:
            terms.append(Term([Factor(text, eval_method="lookup")]))
            continue
        shape = f'{option} takes column names, or terms such as "I(age**2) + age:educ"; got {text!r}.'
        if (parsed := Parsed.of(text, matched_on, shape)).left is not None:
            raise DataError(shape)
        terms += parsed.right
    written = " ".join(factor.expr for term in terms for factor in term.factors)
    data = None if rows.source.data is None else rows.source.data.rename(columns=str)
    if data is None or any(name in written and name not in data for name in columns):
        data = rows.source.columns([name for name in dict.fromkeys(columns) if name in written], option)
    return TermSource(list(dict.fromkeys(terms)), data[rows.kept], caller_namespace())
