"""From what users pass to `AnchorRegression` to the arrays that its solvers take."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval
from scipy import sparse

from causalmatch.anchor.problem import Problem
from causalmatch.anchor.projection import Anchors
from causalmatch.contracts import BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, require_local, take_columns, take_rows
from causalmatch.data.cohort import SCREENED_ROWS, outcome_column, read_outcome, refuse_outcome_copy
from causalmatch.data.formulas import FormulaSource
from causalmatch.data.frames import as_numbers, holds_numbers, listed, refuse_respellings, to_factor
from causalmatch.data.rows import Rows
from causalmatch.data.scaling import ROUNDING
from causalmatch.data.sources import Covariates, Gaps, as_source
from causalmatch.exceptions import DataError, spelled, warn

INTERCEPT = "Intercept"


class AnchorFormula:
    """Anchors written as the right side of a formula. Factors and their crossings stay columns of labels."""

    def __init__(self, anchors: str, data: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.data, self.namespace = data, namespace
        try:
            parsed: Any = Formula(anchors)
            self.terms = [term for term in parsed if term.degree > 0]
        except (FormulaicError, SyntaxError, AttributeError):
            self.terms = []
        if not self.terms:
            raise DataError(f'anchors must read like "C(site) + age", with no "~"; got {anchors!r}.')
        self.columns: list[Any] = list(self._source(self.terms).gaps().counts)

    def evaluate(self, kept: BoolArray) -> pd.DataFrame:
        """A column for each categorical term, and the columns of the others, in the `kept` rows."""
        data = self.data.loc[kept, self.columns].reset_index(drop=True)
        anchors, numeric = {}, []
        for term in self.terms:
            factors = [self._labels(factor, data) for factor in term.factors]
            labels = [column for column in factors if column is not None]
            if len(labels) < len(factors):
                numeric.append(term)
            elif len(labels) == 1:
                anchors[str(term)] = labels[0]
            else:
                anchors[str(term)] = data.groupby(labels, observed=True).ngroup().astype("category")
        if numeric:
            covariates = self._source(numeric).read(kept, drop_first=True)
            anchors |= dict(zip(covariates.names, covariates.matrix.T, strict=True))
        frame = pd.DataFrame(anchors)
        Gaps.of(frame).refuse("Change that term of the anchors, or leave those rows out.")
        return frame

    def _labels(self, factor: Factor, data: pd.DataFrame) -> pd.Series | None:
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return data[factor.expr] if is_factor(data[factor.expr]) else None
        if not factor.expr.startswith("C("):
            return None
        # Contrasts don't change what a factor spans, so C() only marks its argument.
        marks = {"C": lambda values, *_, **__: pd.Series(values).astype("category"), "Q": data.__getitem__}
        scope = {**TRANSFORMS, **self.namespace, **dict(data.items()), **marks}
        values = stateful_eval(factor.expr, scope, None, {}, None)
        return values if isinstance(values, pd.Series) and is_factor(values) else None

    def _source(self, terms: list[Term]) -> FormulaSource:
        right = " + ".join(":".join(map(_written, term.factors)) for term in terms)
        # A formula needs a left side, and this one uses no column.
        return FormulaSource(f"{{0}} ~ {right}", self.data, self.namespace)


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


def _written(factor: Factor) -> str:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return f"`{factor.expr}`"
    return factor.expr if re.fullmatch(r"[\w.]+\([^()]*\)|[\d.]+", factor.expr) else f"{{{factor.expr}}}"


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
