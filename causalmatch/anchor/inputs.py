"""From what users pass to `AnchorRegression` to the arrays that its solvers take."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.anchor.problem import Problem
from causalmatch.anchor.projection import Anchors
from causalmatch.contracts import BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, dense_whole, require_local, take_columns, take_rows
from causalmatch.data.copies import SCREENED_ROWS, refuse_outcome_copy
from causalmatch.data.covariates import Covariates
from causalmatch.data.expressions import Expression
from causalmatch.data.formulas import TermSource
from causalmatch.data.frames import as_numbers, holds_numbers, listed, refuse_respellings, to_factor
from causalmatch.data.outcomes import outcome_column, read_outcome
from causalmatch.data.rows import Rows
from causalmatch.data.scaling import ROUNDING
from causalmatch.data.sources import as_source
from causalmatch.data.terms import Parsed
from causalmatch.exceptions import DataError, spelled, warn, within_memory

INTERCEPT = "Intercept"


class AnchorFormula:
    """Anchors written as the right side of a formula. Factors and their crossings stay columns of labels."""

    def __init__(self, anchors: str, data: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.data, self.namespace = data, namespace
        shape = f'anchors must read like "C(site) + age", with no "~"; got {anchors!r}.'
        parsed = Parsed.of(anchors, [], shape)
        if parsed.left is not None:
            raise DataError(shape)
        self._source = TermSource(parsed.right, data, namespace)
        self.columns: list[Any] = self._source.inputs

    def evaluate(self, kept: BoolArray) -> pd.DataFrame:
        """A column for each categorical term, and the columns of the others, in the `kept` rows."""
        data = self.data.loc[kept, self.columns].reset_index(drop=True)
        found = {expression.text: _labels(expression, data) for expression in self._source.expressions}
        anchors, numeric = {}, []
        for term in self._source.terms:
            labels = [found.get(factor.expr) for factor in term.factors]
            if any(column is None for column in labels):
                numeric.append(term)
            elif len(labels) == 1:
                anchors[str(term)] = labels[0]
            else:
                anchors[str(term)] = data.groupby(labels, observed=True).ngroup().astype("category")
        if numeric:
            covariates = TermSource(numeric, self.data, self.namespace).read(kept, drop_first=True)
            anchors |= dict(
                zip(covariates.names, dense_whole(covariates.matrix, "the anchors").T, strict=True)
            )
        return pd.DataFrame(anchors)


@dataclass(frozen=True)
class AnchorInputs:
    """The analysed rows of a model.

    Attributes
    ----------
    anchors : a frame with a column for each anchor
    shown : the positions, in the solvers' coefficients, of those that users see
    names : their names, the intercept first
    constants : the names of the columns that are taken as the intercept
    """

    rows: Rows
    outcome: str
    covariates: Covariates
    anchors: pd.DataFrame
    problem: Problem
    shown: IntArray
    names: list[str]
    constants: list[str]

    @classmethod
    @within_memory
    def read(cls, endog: Any, exog: Any, anchors: Any, missing: str) -> Self:
        """Pair the inputs by row, and refuse or drop the rows that miss a value."""
        formula = anchors if isinstance(anchors, AnchorFormula) else None
        if sparse.issparse(anchors):
            raise DataError("anchors can't be sparse. Pass a factor as one column of labels, not as dummies.")
        rows = Rows.of(as_source(exog), endog, anchors)
        outcomes = rows.table(endog, "endog")
        table = rows.table(anchors, "anchors") if formula is None else formula.data[formula.columns]
        outcome_column(outcomes)
        rows = rows.complete([outcomes, table], missing)
        outcome = read_outcome(outcomes[rows.kept])
        covariates = rows.source.read(rows.kept, drop_first=True)
        require_local(covariates.matrix, "cm.AnchorRegression")
        refuse_outcome_copy(covariates, outcome)
        table = table[rows.kept] if formula is None else formula.evaluate(rows.kept)
        problem = Problem(outcome.to_numpy(copy=True), covariates.matrix, encode_anchors(table))
        _check_anchors(problem)

        constant, labels = _constant_columns(covariates.matrix), np.array(covariates.names, dtype=object)
        names = [INTERCEPT, *labels[~constant]]
        if len(names) == 1:
            raise DataError(
                f"{spelled('exog', r='x')} needs a column that varies. The intercept is added for you."
            )
        if INTERCEPT in names[1:]:
            raise DataError(f"The covariate {INTERCEPT!r} isn't constant. Give it another name.")
        shown = np.flatnonzero(np.append(True, ~constant))
        return cls(rows, str(outcome.name), covariates, table, problem, shown, names, list(labels[constant]))

    @property
    def factors(self) -> list[tuple[Hashable, IntArray]]:
        """The name and the codes of each categorical anchor, from the most levels to the fewest."""
        names = [name for name, column in self.anchors.items() if is_factor(column)]
        return sorted(
            zip(names, self.problem.anchors.factors.T, strict=True), key=lambda pair: -pair[1].max()
        )


def is_factor(column: pd.Series) -> bool:
    """Whether a column holds labels: categories, text or dates."""
    return isinstance(column.dtype, pd.CategoricalDtype) or not holds_numbers(column)


def encode_anchors(frame: pd.DataFrame) -> Anchors:
    """Read each column of a complete frame as a factor or as numbers."""
    if frame.shape[1] == 0:
        raise DataError("anchors needs at least one column, such as the site or the day of each row.")
    factors: list[IntArray] = [np.empty((len(frame), 0), int)]
    numeric: list[FloatArray] = [np.empty((len(frame), 0))]
    for _, column in frame.items():
        if not is_factor(column):
            numeric.append(as_numbers(column, ""))
            continue
        codes, labels = encode_labels([column])
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        if not declared and len(labels) > max(10, len(frame) / 2):
            raise DataError(
                f"The anchor {column.name!r} has {len(labels):,} different values in {len(frame):,} rows, "
                f"such as {listed(labels[:2]):.80}, so it looks like an identifier or numbers stored as "
                f"text. Convert it to numbers, or declare it a factor with {to_factor()}."
            )
        factors.append(codes)
    return Anchors(np.column_stack(factors), np.column_stack(numeric))


def encode_labels(columns: Sequence[pd.Series]) -> tuple[IntArray, pd.Index]:
    """Each row's code, and the sorted labels, for the combinations of `columns` that occur."""
    for column in columns:
        if not isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.kind in "OUT":
            refuse_respellings(column)
    if len(columns) == 1:
        codes, labels = columns[0].factorize(sort=True)
        return codes, labels.rename(columns[0].name)
    rows = pd.MultiIndex.from_arrays(columns)
    labels = rows.unique().sort_values()
    return labels.get_indexer(rows), labels


def _labels(expression: Expression, data: pd.DataFrame) -> pd.Series | None:
    # Contrasts don't change what a factor spans, so C() only marks its argument.
    if expression.declared:
        return expression.evaluate(expression.read(data, sort_levels=False), {}, len(data)).columns[0]
    name = expression.column
    return data[name] if name is not None and is_factor(data[name]) else None


def _check_anchors(problem: Problem) -> None:
    n_rows, rank = len(problem.endog), problem.projection.rank
    if rank == 0:
        warn("The anchors don't vary, so gamma has no effect and the fit is ordinary least squares.")
    elif rank == n_rows - 1:
        raise DataError(
            f"The anchors tell all {n_rows:,} rows apart, so nothing varies within them and gamma would have "
            "no effect. Use fewer anchors, or factors with several rows to a level."
        )
    elif problem.anchors.numeric.size and (problem.anchors.numeric == problem.endog[:, None]).all(0).any():
        raise DataError("One of the anchors is the outcome. Leave it out of the anchors.")


def _constant_columns(matrix: Matrix) -> BoolArray:
    """The columns that hold one value other than 0."""

    def is_constant(values: np.ndarray) -> BoolArray:
        return np.ptp(values, axis=0) < ROUNDING * np.abs(values[0])

    n_rows = matrix.shape[0]
    constant = is_constant(dense(take_rows(matrix, slice(0, n_rows, 1 + n_rows // SCREENED_ROWS))))
    if constant.any():
        constant[constant] = is_constant(take_columns(matrix, np.flatnonzero(constant)))
    return constant
