"""The terms of a formula, and the limits on how far one may expand."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term, Token

from causalmatch.exceptions import DataError, TooLargeError, spelled

MOST_TERMS = 250_000
MOST_COLUMNS = 100_000


@dataclass(frozen=True)
class Parsed:
    """A formula as formulaic expands it, with what the expansion leaves no trace of.

    Attributes
    ----------
    left, right : the terms, without an intercept. `left` is None if there is no left side.
    names : the columns that are written as terms, added or taken out
    has_dot, has_left_minus : whether there is a `.`, and a minus between terms on the left
    """

    left: list[Term] | None
    right: list[Term]
    names: list[str]
    has_dot: bool
    has_left_minus: bool

    @classmethod
    def of(cls, formula: str, available: Sequence[str], shape: str) -> Self:
        """`available` is what a `.` stands for, and `shape` the sentence that an error starts with."""
        if not isinstance(formula, str):
            raise TypeError(shape)
        try:
            nodes = _walk(DefaultFormulaParser().get_ast(formula))
            _limit_terms(nodes, len(available))
            parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": available})
        except (FormulaicError, SyntaxError) as error:
            reason = str(error).splitlines()[0]
            raise DataError(
                f"{shape} {reason} Put names that hold spaces or symbols in `backticks`."
            ) from None
        left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
        if isinstance(left, tuple) or not all(isinstance(term, Term) for term in right):
            raise DataError(shape)
        if not (right := [term for term in right if term.degree > 0]):
            raise DataError(shape)
        return cls(
            None if left is None else list(left),
            right,
            [node.token for node in nodes if isinstance(node, Token) and node.kind is Token.Kind.NAME],
            "." in map(_symbol, nodes),
            left is not None and "-" in map(_symbol, _walk(nodes[0].args[0])),
        )


def factors_in(terms: Iterable[Term]) -> list[Factor]:
    """The distinct columns and expressions of some terms."""
    factors = (f for term in terms for f in term.factors if f.eval_method is not Factor.EvalMethod.LITERAL)
    return list(dict.fromkeys(factors))


def count_columns(terms: Iterable[Term], widths: Mapping[str, int]) -> int:
    """The number of columns that `terms` give when each factor gives its width. Too many are refused."""
    counts = {term: math.prod(widths[f.expr] for f in factors_in([term])) for term in terms}
    if (total := sum(counts.values())) > MOST_COLUMNS:
        raise TooLargeError(
            f"The formula would give {total:,} columns, and the limit is {MOST_COLUMNS:,}. Its widest term is "
            f"{max(counts, key=counts.__getitem__)}. Cross fewer columns, or match on factors with exact=."
        )
    return total


def _walk(root: Any) -> list[Any]:
    """Parents before children. There is no recursion, since a long sum is as deep as it is long."""
    nodes = [root]
    for node in nodes:
        nodes += getattr(node, "args", ())
    return nodes


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _limit_terms(nodes: Sequence[Any], n_available: int) -> None:
    """Count the terms before formulaic writes them out, which it does before it merges repeats."""
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        parts = [counts[id(child)] for child in getattr(node, "args", ())]
        match _symbol(node):
            case None:
                count = 1
            case ".":
                count = n_available
            case "-":
                count = parts[0]
            case ":":
                count = math.prod(parts)
            case "*":
                count = math.prod(parts) + sum(parts)
            case "**" | "^":
                if not (power := str(node.args[1])).isdecimal():
                    raise SyntaxError(
                        "A power of terms must be a whole number. For arithmetic, write I(x**p)."
                    )
                count = max(parts[0], 2) ** min(int(power), 64)
            case _:
                count = sum(parts)
        if count > MOST_TERMS:
            raise TooLargeError(
                f"The formula expands to more than the limit of {MOST_TERMS:,} terms, where a sum of m terms to "
                f"the power k counts as {spelled('m**k', r='m^k')}. Lower the power, or cross fewer columns."
            )
        counts[id(node)] = count
