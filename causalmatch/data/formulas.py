"""Covariates and responses from a formula, through formulaic."""

import ast
import builtins
import re
import sys
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token
from formulaic.transforms import TRANSFORMS

from causalmatch.contracts import BoolArray, FloatArray, Matrix
from causalmatch.data.cohort import several_outcomes_error
from causalmatch.data.frames import as_frame, counted, is_labelled, select
from causalmatch.data.sources import Covariates, Gaps, Schema, Source, as_matrix, conform_frame, read_frame
from causalmatch.exceptions import DataError, spelled

PROBED_ROWS = 4

_QUOTED_NAME = re.compile(r"`([^`]*)`|\bQ\((?:'([^']*)'|\"([^\"]*)\")\)")
_DECLARED_FACTOR = re.compile(r"C\(\s*(?:`[^`]*`|Q\([^)]*\)|\w+)\s*(?:,.*)?\)")


def caller_namespace() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this, for a formula's own functions."""
    frame = sys._getframe(2)
    return {**frame.f_globals, **frame.f_locals}


class FormulaSource(Source):
    """The right side of `response ~ covariates`.

    `roles` maps columns that can't be covariates to what they are, as in `{"treat": "treatment"}`, and
    `response_role` says what the left side is. A `.` leaves out those columns and the ones in `skipped`.
    """

    data: pd.DataFrame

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
        self.data = as_frame(data, "data")
        self.index, self.labelled = self.data.index, is_labelled(data)
        roles = dict(roles or {})
        available = [name for name in self.data if isinstance(name, str) and name not in [*roles, *skipped]]
        self._left, self._terms = _parse(formula, available, response_role)
        _check_subtractions(formula, self.data)
        self.namespace: dict[str, Any] = {}
        self.response_inputs = self._find_columns(self._left, namespace)
        self.inputs = self._find_columns(self._terms, namespace)
        for name, role in (roles | dict.fromkeys(self.response_inputs, response_role)).items():
            if name in self.inputs:
                raise DataError(
                    f"{name!r} is the {role}, so it can't be a covariate. Take it off the right side."
                )

    @property
    def factors(self) -> list[Factor]:
        """The columns and expressions on both sides."""
        return _factors([*self._left, *self._terms])

    def on(self, data: pd.DataFrame) -> Self:
        """The same formula on other rows."""
        source = copy(self)
        source.data, source.index = data, data.index
        return source

    def response(self) -> pd.DataFrame:
        """The left side in all rows, with NaN where a value is missing."""
        (factor,) = self._left[0].factors
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return self.data[[factor.expr]]
        complete = ~Gaps.of(self.data[self.response_inputs]).rows
        clean, _ = read_frame(
            self.data.loc[complete, self.response_inputs], declared=self._declared(self._left)
        )
        values = _evaluate(ModelSpec(Formula(self._left), na_action="ignore"), clean, self.namespace)
        response = pd.DataFrame(np.nan, index=self.index, columns=values.columns)
        response.loc[complete] = values.to_numpy(np.float64)
        return response

    def gaps(self) -> Gaps:
        return Gaps.of(self.data[self.inputs])

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        frame = self.data.loc[kept, self.inputs]
        clean, schema = read_frame(frame, declared=self._declared(self._terms), sort_levels=not drop_first)
        terms = Formula([Term([Factor("1", eval_method="literal")]), *self._terms])
        spec = ModelSpec(terms, ensure_full_rank=drop_first, na_action="ignore")
        values = _evaluate(spec, clean, self.namespace)
        spec, names = values.model_spec, list(map(str, values.columns))
        chosen, complements = [], {}
        for term, columns in list(spec.term_indices.items())[1:]:
            if not drop_first and len(columns) == 2 and _is_factor(term, spec):
                complements[names[columns[1]]] = names[columns[0]]
                columns = columns[1:]
            chosen += columns
        encode = partial(_encode_new, schema=schema, spec=spec, namespace=self.namespace, chosen=chosen)
        if self._computes and not _goes_row_by_row(spec, clean, self.namespace, values.to_numpy(np.float64)):
            encode = partial(_refuse_new)
        return Covariates(
            as_matrix(values.to_numpy(np.float64)[:, chosen]),
            [names[j] for j in chosen],
            encode,
            list(schema),
            complements,
        )

    @property
    def _computes(self) -> bool:
        """Whether any covariate is an expression, other than a declared factor."""
        expressions = (f.expr for f in _factors(self._terms) if f.eval_method is Factor.EvalMethod.PYTHON)
        return not all(map(_DECLARED_FACTOR.fullmatch, expressions))

    def _find_columns(self, terms: Sequence[Term], namespace: Mapping[str, Any]) -> list[str]:
        """The columns that `terms` use. The functions and constants that they use are remembered."""
        columns = []
        for factor in _factors(terms):
            for name in names_in(factor):
                if name in self.data.columns or factor.eval_method is Factor.EvalMethod.LOOKUP:
                    columns.append(name)
                elif name in TRANSFORMS or name in vars(builtins):
                    continue
                elif name in namespace and np.shape(namespace[name])[:1] != (len(self.data),):
                    self.namespace[name] = namespace[name]
                else:
                    columns.append(name)
        return list(select(self.data, columns, "The formula").columns)

    def _declared(self, terms: Sequence[Term]) -> set[str]:
        """The columns that appear only as C(name), or only beside quoted text that they are compared with."""
        declared: set[str] = set()
        plain: set[str] = set()
        for factor in _factors(terms):
            compared = factor.eval_method is Factor.EvalMethod.PYTHON and re.search("['\"]", unquoted(factor))
            for name in set(names_in(factor)).intersection(self.data.columns):
                is_text = self.data[name].dtype.kind in "OUT"
                is_factor = _DECLARED_FACTOR.fullmatch(factor.expr) or (compared and is_text)
                (declared if is_factor else plain).add(name)
        return declared - plain


def _parse(formula: str, available: list[str], response_role: str) -> tuple[list[Term], list[Term]]:
    shape = f'The formula must read "{response_role} ~ covariates"; got {formula!r}.'
    if not isinstance(formula, str):
        raise TypeError(shape)
    try:
        parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"{shape} {reason} Put names that hold spaces or symbols in `backticks`.") from None
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple):
        raise DataError(shape)
    left, right = list(parsed.lhs), [term for term in parsed.rhs if term.degree > 0]
    if len(left) != 1 or len(left[0].factors) != 1 or re.match(r"(Surv|cbind)\(", str(left[0])):
        raise several_outcomes_error() if response_role == "outcome" else DataError(shape)
    if not right:
        raise DataError(shape)
    return left, right


def _check_subtractions(formula: str, data: pd.DataFrame) -> None:
    """A minus removes a term, and leaves no trace when that wasn't meant or the name is misspelt."""
    tokens = list(tokenize(formula))
    operators = "".join(token.token for token in tokens if token.kind is Token.Kind.OPERATOR)
    if "-" in operators.partition("~")[0]:
        raise DataError(
            f"In {formula!r}, the minus on the left would drop a term. Write I(a - b) for a difference."
        )
    select(data, [t.token for t in tokens if t.kind is Token.Kind.NAME and t.token != "."], "The formula")


def _factors(terms: Iterable[Term]) -> list[Factor]:
    return [f for term in terms for f in term.factors if f.eval_method is not Factor.EvalMethod.LITERAL]


def unquoted(factor: Factor) -> str:
    """The expression as Python, with None for each quoted name."""
    return _QUOTED_NAME.sub("None", factor.expr)


def names_in(factor: Factor) -> list[str]:
    """The columns and other variables that a factor reads."""
    # formulaic's required_variables misses columns with a dot, inside center(), or called like a transform.
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return [factor.expr]
    quoted = ["".join(groups) for groups in _QUOTED_NAME.findall(factor.expr)]
    nodes = list(ast.walk(ast.parse(unquoted(factor))))
    transforms = [
        n.func for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") in TRANSFORMS
    ]
    return quoted + [node.id for node in nodes if isinstance(node, ast.Name) and node not in transforms]


def _is_factor(term: Term, spec: ModelSpec) -> bool:
    return len(term.factors) == 1 and spec.encoder_state[term.factors[0].expr][0] is Factor.Kind.CATEGORICAL


def _evaluate(spec: ModelSpec, clean: Mapping[Hashable, pd.Series], namespace: Mapping[str, Any]) -> Any:
    frame = pd.DataFrame({name: column.array for name, column in clean.items()})
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            values = spec.get_model_matrix(frame, context=namespace)
    except DataMismatchWarning as warning:
        levels = re.sub(r"np\.\w+\((.*?)\)", r"\1", str(warning).partition("{")[2].rpartition("}")[0])
        raise DataError(
            f"A factor has the level {levels}, which the formula didn't have. Recode it."
        ) from None
    except FormulaicError as error:
        raise DataError(str(error)) from None
    undefined = (~np.isfinite(values.to_numpy(np.float64))).sum(axis=0)
    if undefined.any():
        raise DataError(
            f"The formula gives infinite or undefined values for "
            f"{counted(dict(zip(values.columns, undefined.tolist(), strict=True)))}. "
            f"Change the term ({spelled('np.log1p', r='log1p')} takes zeros), or leave those rows out."
        )
    return values


def _goes_row_by_row(
    spec: ModelSpec, clean: Mapping[Hashable, pd.Series], namespace: Mapping[str, Any], values: FloatArray
) -> bool:
    """Whether some extreme rows get the same `values` when each is evaluated alone."""
    for row in np.unique(values.argmax(axis=0))[:PROBED_ROWS]:
        try:
            alone = _evaluate(spec, {name: column.iloc[[row]] for name, column in clean.items()}, namespace)
        except DataError:
            return False
        if not np.allclose(alone.to_numpy(np.float64)[0], values[row]):
            return False
    return True


def _refuse_new(exog: Any) -> Matrix:
    raise DataError(
        "A term of the formula reads its whole column, as x - x.mean() does, so new rows would be encoded "
        "differently. Use center(x) or scale(x), or add the term to the data as a column."
    )


def _encode_new(
    exog: Any, *, schema: Schema, spec: ModelSpec, namespace: Mapping[str, Any], chosen: list[int]
) -> Matrix:
    return as_matrix(_evaluate(spec, conform_frame(exog, schema), namespace).to_numpy(np.float64)[:, chosen])
