"""Covariates and responses from a formula, through formulaic."""

import math
import re
import sys
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from causalmatch.contracts import BoolArray, Matrix
from causalmatch.data.covariates import Covariates, Meaning
from causalmatch.data.expressions import Expression, Values
from causalmatch.data.frames import as_frame, holds_numbers, is_labelled, listed, select
from causalmatch.data.outcomes import several_outcomes_error
from causalmatch.data.sources import (
    Gaps,
    Source,
    as_matrix,
    new_frame,
    refuse_empty,
    stores_sparse,
    with_gaps,
)
from causalmatch.data.terms import Parsed, count_columns, factors_in
from causalmatch.exceptions import DataError, within_memory

# The key, in a frame's `attrs`, of the `Meaning` of each column that is a term evaluated already, as R's are.
EVALUATED = "causalmatch.evaluated"


def caller_namespace() -> Mapping[str, Any]:
    """The variables of whoever called into the package, for a formula's own functions."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("causalmatch."):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


class TermSource(Source):
    """The columns that some terms give."""

    data: pd.DataFrame
    _evaluated: Mapping[str, Meaning] = MappingProxyType({})

    def __init__(self, terms: Sequence[Term], data: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.terms, self.data, self.index = terms, data, data.index
        self.expressions = [Expression(factor, data, namespace) for factor in factors_in(terms)]
        self._by_text = {expression.text: expression for expression in self.expressions}
        names = [name for expression in self.expressions for name in expression.inputs]
        self.inputs = list(select(data, names, "The formula").columns)

    def on(self, data: pd.DataFrame) -> Self:
        """The same terms on other rows."""
        source = copy(self)
        source.data, source.index = data, data.index
        return source

    def gaps(self) -> Gaps:
        return Gaps.of(self.data[self.inputs])

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        frame = self.data.loc[kept, self.inputs]
        numeric = {name for e in self.expressions if not (e.declared and e.column) for name in e.inputs}
        values, fitted, whole_column, absent = {}, [], [], _absent(self.expressions, frame)
        refuse_empty(text for text, rows in absent.items() if rows.all())
        for expression in self.expressions:
            state: dict[str, Any] = {}
            seen, name = ~absent[expression.text], expression.column
            given = frame if seen.all() else frame.loc[seen, list(dict.fromkeys(expression.inputs))]
            # A column that is a number elsewhere in the formula names its levels as floats.
            if expression.declared and name in numeric and holds_numbers(given[name]):
                given = given.astype({name: float})
            columns = expression.read(given, sort_levels=not drop_first, dates=self.dates)
            found = expression.evaluate(columns, state, len(given))
            values[expression.text] = found.spread(seen)
            fitted.append(
                (expression, {name: column.iloc[:1].copy() for name, column in columns.items()}, state)
            )
            if not expression.goes_row_by_row(columns, state, found):
                whole_column.append(expression.text)

        width = count_columns(self.terms, {text: found.width for text, found in values.items()})
        stored = sum(math.prod(len(values[f.expr].columns) for f in factors_in([t])) for t in self.terms)
        output = "sparse" if stores_sparse(len(frame), width, stored) else "numpy"
        terms = Formula([Term([Factor("1", eval_method="literal")]), *map(_looked_up, self.terms)])
        spec = ModelSpec(terms, ensure_full_rank=drop_first, na_action="ignore", output=output)
        matrix, spec = _encode(spec, values, absent)
        names, chosen, complements = spec.column_names, [], {}
        meanings: dict[str, Meaning] = {}
        for term, places in list(spec.term_indices.items())[1:]:
            meanings |= self._meanings(term, [names[j] for j in places], _is_factor(term, spec))
            if not drop_first and len(places) == 2 and _is_factor(term, spec):
                complements[names[places[1]]] = names[places[0]]
                places = places[1:]
            chosen += places
        encode = _NewRows(self.inputs, self.dates, fitted, whole_column, spec, chosen, self.keeps_gaps)
        kept_names = [names[j] for j in chosen]
        return Covariates(
            as_matrix(matrix[:, chosen]), kept_names, encode, self.inputs, complements, meanings=meanings
        )

    def _meanings(self, term: Term, names: Sequence[str], is_factor: bool) -> dict[str, Meaning]:
        parts = [self._by_text[factor.expr] for factor in factors_in([term])]
        text = ":".join(part.text for part in parts)
        variable = (parts[0].column or text) if len(parts) == 1 else text
        inputs = tuple(dict.fromkeys(name for part in parts for name in part.inputs))
        if known := [self._evaluated.get(name, Meaning(name, (name,))) for name in inputs if self._evaluated]:
            variable = ":".join(each.variable for each in known)
            inputs = tuple(dict.fromkeys(name for each in known for name in each.inputs))
        return {
            name: Meaning(variable, inputs, name[len(text) + 1 : -1] if is_factor else None) for name in names
        }


class FormulaSource(TermSource):
    """The right side of `response ~ covariates`.

    `roles` maps columns that can't be covariates to what they are, as in `{"treat": "treatment"}`, and
    `response_role` says what the left side is. A `.` leaves out those columns and the ones in `skipped`.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        namespace: Mapping[str, Any],
        *,
        response_role: str = "outcome",
        roles: Mapping[Hashable, str] | None = None,
        skipped: Collection[Hashable] = (),
    ) -> None:
        frame, roles = as_frame(data, "data"), dict(roles or {})
        self._evaluated = data.attrs.get(EVALUATED, {}) if isinstance(data, pd.DataFrame) else {}
        available = [name for name in frame if isinstance(name, str) and name not in [*roles, *skipped]]
        shape = f'The formula must read "{response_role} ~ covariates"; got {formula!r}.'
        parsed = Parsed.of(formula, available, shape)
        if (left := parsed.left) is None:
            raise DataError(shape)
        if len(left) != 1 or len(left[0].factors) != 1 or re.match(r"(Surv|cbind)\(", str(left[0])):
            raise several_outcomes_error() if response_role == "outcome" else DataError(shape)
        # A minus removes a term, and leaves no trace when that wasn't meant or the name is misspelt.
        if parsed.has_left_minus:
            raise DataError(
                f"In {formula!r}, the minus on the left would drop a term. Write I(a - b) for a difference."
            )
        select(frame, parsed.names, "The formula")
        self.left = Expression(left[0].factors[0], frame, namespace)
        self.response_inputs = list(select(frame, self.left.inputs, "The formula").columns)
        super().__init__(parsed.right, frame, namespace)
        self.labelled = is_labelled(data)

        baselines = [name for name in self.left.baselines if name in available and response_role == "outcome"]
        if set(self.response_inputs) <= set(self.inputs):
            baselines = baselines[1:] if baselines == self.response_inputs else baselines
        responses = [name for name in self.response_inputs if name not in baselines]
        for name, role in (roles | dict.fromkeys(responses, response_role)).items():
            if name in self.inputs:
                cure = f" If it is a baseline, make {self.left.text} a column of the data." * bool(baselines)
                raise DataError(
                    f"{name!r} is the {role}, so it can't be a covariate. Take it off the right side.{cure}"
                )
        for name in baselines if parsed.has_dot else ():
            if name not in [*parsed.names, *self.inputs]:
                term = name if name.isidentifier() else f"`{name}`"
                raise DataError(
                    f"{name!r} is part of the outcome, so the . can't tell whether to match on it. If it was "
                    f'measured before treatment, write "~ . + {term}": leaving out a baseline biases the effect. '
                    f'Otherwise write "~ . - {term}". If the baseline is another part of {self.left.text}, as in '
                    "before - after, make the outcome a column of the data."
                )

    @within_memory
    def response(self) -> pd.DataFrame:
        """The left side in all rows, with NaN where a value is missing."""
        if self.response_inputs == [self.left.text]:
            return self.data[self.response_inputs]
        complete = ~Gaps.of(self.data[self.response_inputs]).rows
        frame = self.data.loc[complete, self.response_inputs]
        columns = self.left.evaluate(self.left.read(frame), {}, len(frame)).columns
        response = pd.concat([column.set_axis(np.flatnonzero(complete)) for column in columns], axis=1)
        response = response.set_axis([self.left.text], axis=1) if len(columns) == 1 else response
        return response.reindex(range(len(complete))).set_axis(self.index)


@dataclass(frozen=True)
class _NewRows:
    """Encodes new rows as the fitted ones were. `fitted` has each expression, one row of its inputs, and its state."""

    inputs: Sequence[str]
    dates: Collection[Hashable]
    fitted: Sequence[tuple[Expression, Mapping[str, pd.Series], dict[str, Any]]]
    whole_column: Sequence[str]
    spec: ModelSpec
    chosen: list[int]
    keeps_gaps: bool

    def __call__(self, exog: Any) -> Matrix:
        if self.whole_column:
            raise DataError(
                f"The term {listed(self.whole_column)} reads its whole column, as x - x.mean() does, so new rows "
                "would be encoded differently. Use center(x) or scale(x), or add the term to the data as a column."
            )
        frame, values = new_frame(exog, self.inputs, self.keeps_gaps), {}
        absent = _absent([expression for expression, _, _ in self.fitted], frame)
        for expression, columns, state in self.fitted:
            # Where no new row has the inputs, the fitted row shows what columns they would give.
            if (seen := ~absent[expression.text]).any():
                dtypes = {name: column.dtype for name, column in columns.items()}
                columns = expression.conform(frame if seen.all() else frame[seen], dtypes, self.dates)
            values[expression.text] = expression.evaluate(columns, state, max(seen.sum(), 1)).spread(seen)
        return as_matrix(_encode(self.spec, values, absent)[0][:, self.chosen])


def _absent(expressions: Sequence[Expression], frame: pd.DataFrame) -> dict[str, BoolArray]:
    """For each expression, the rows that miss one of its inputs."""
    counts, none = Gaps.of(frame).counts, np.zeros(len(frame), bool)
    gappy = {each.text: [name for name in dict.fromkeys(each.inputs) if counts[name]] for each in expressions}
    return {text: Gaps.of(frame[names]).rows if names else none for text, names in gappy.items()}


def _looked_up(term: Term) -> Term:
    """The term with its expressions as names of values that are at hand."""
    python = Factor.EvalMethod.PYTHON
    return Term(Factor(f.expr, eval_method="lookup") if f.eval_method is python else f for f in term.factors)


def _is_factor(term: Term, spec: ModelSpec) -> bool:
    return len(term.factors) == 1 and spec.encoder_state[term.factors[0].expr][0] is Factor.Kind.CATEGORICAL


def _encode(
    spec: ModelSpec, values: Mapping[str, Values], absent: Mapping[str, BoolArray]
) -> tuple[Any, Any]:
    """Have formulaic code the factors and cross the terms. Returns the matrix, and the spec with what it learnt.

    A term is NaN in the rows where any of its factors is `absent`.
    """
    n_rows, gappy = len(next(iter(absent.values()))), [text for text, rows in absent.items() if rows.any()]
    context = {text: found.encodable for text, found in values.items()}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            matrix = spec.get_model_matrix(pd.DataFrame(index=range(n_rows)), context=context)
    except DataMismatchWarning as warning:
        levels = re.sub(r"np\.\w+\((.*?)\)", r"\1", str(warning).partition("{")[2].rpartition("}")[0])
        raise DataError(
            f"A factor has the level {levels}, which the formula didn't have. Recode it."
        ) from None
    except FormulaicError as error:
        raise DataError(str(error)) from None
    matrix, spec = matrix.__wrapped__, matrix.model_spec
    if gappy:
        reads = np.zeros((len(gappy), matrix.shape[1]), bool)
        for term, places in spec.term_indices.items():
            reads[:, places] = np.isin(gappy, [factor.expr for factor in term.factors])[:, None]
        matrix = with_gaps(matrix, np.column_stack([absent[text] for text in gappy]), reads)
    return matrix, spec
