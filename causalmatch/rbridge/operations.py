"""What the R package asks of Python. It calls `run`, and nothing else."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from causalmatch.anchor.inputs import INTERCEPT
from causalmatch.anchor.model import AnchorRegression, rename_coefficients
from causalmatch.api.models import Design
from causalmatch.api.results import MatchingResults
from causalmatch.data.block_sources import FORMULA_BLOCK
from causalmatch.data.sources import ArraySource
from causalmatch.exceptions import DataError, called_from_r
from causalmatch.rbridge.components import build_components
from causalmatch.rbridge.records import as_record, estimate_record, match_record, supplied_data
from causalmatch.rbridge.wire import Live, decode, encode
from causalmatch.registry import list_plugins

MAILBOX: list[Any] = []
"""Where rpy2 and reticulate, which share an interpreter but no object types, leave values for each other."""


def run(operation: str, arguments: Any) -> Any:
    """Carry out an operation, and reply with its `value`, its `warnings` and any `error`, for R to signal."""
    reply: dict[str, Any] = {"value": None, "error": None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        token = called_from_r.set(True)
        try:
            reply["value"] = encode(OPERATIONS[operation](**build_components(dict(decode(arguments)))))
        except Exception as error:
            name = type(error).__name__
            reply["error"] = {"kind": name, "message": str(error) or name}
        finally:
            called_from_r.reset(token)
    return reply | {"warnings": list(dict.fromkeys(str(item.message) for item in caught))}


def _design(model: Mapping[str, Any], options: Mapping[str, Any], blocks: Mapping[str, Any] | None) -> Live:
    blocks = blocks and {name: _covariates(block) for name, block in blocks.items()}
    if "terms" in model:
        return Live(Design.from_formula(_formula(model), model["data"], blocks=blocks, **options))
    if blocks and FORMULA_BLOCK in blocks:
        raise DataError(f"{FORMULA_BLOCK!r} is the name of the block x. Give the other one another.")
    exog = {FORMULA_BLOCK: _covariates(model), **blocks} if blocks else _covariates(model)
    return Live(Design(exog, model["response"], **options))


def _effect(design: Design, outcome: Any, options: Mapping[str, Any]) -> Live:
    return Live(design.estimate(outcome, **options))


def _anchor(
    model: Mapping[str, Any], anchors: Any, options: Mapping[str, Any], fit: Mapping[str, Any]
) -> Live:
    if "terms" in model:
        anchors = _sum_of(model["anchor_terms"]) if "anchor_terms" in model else anchors
        regression = AnchorRegression.from_formula(_formula(model), model["data"], anchors, **options)
    else:
        regression = AnchorRegression(model["response"], _covariates(model), anchors, **options)
    names = [_coefficient_name(name) for name in regression.exog_names]
    if len(set(names)) == len(names):
        rename_coefficients(regression, names)
    return Live(regression.fit_regularized(**fit) if "alpha" in fit else regression.fit(**fit))


def _coefficient_name(name: str) -> str:
    """The name that R's `lm` gives."""
    return "(Intercept)" if name == INTERCEPT else re.sub(r"\[T\.(.*?)\](?=:|$)", r"\1", name)


def _formula(model: Mapping[str, Any]) -> str:
    """R has evaluated each variable into columns, so the formula only says which of them are crossed."""
    return f"`{model['response']}` ~ {_sum_of(model['terms'])}"


def _sum_of(terms: Sequence[Sequence[str]]) -> str:
    return " + ".join(":".join(f"`{column}`" for column in term) for term in terms)


def _covariates(model: Mapping[str, Any]) -> Any:
    return model["x"] if model["names"] is None else ArraySource(model["x"], model["names"])


def _pairs(design: Design) -> pd.DataFrame:
    pairs, labels = design.pairs(), design.weights.index.to_flat_index()
    return pairs.assign(**{role: labels.get_indexer(pd.Index(pairs[role])) + 1 for role in ("unit", "match")})


def _method(target: Any, name: str, arguments: Mapping[str, Any], of_model: bool = False) -> Any:
    return as_record(getattr(target.model if of_model else target, name)(**dict(arguments)))


def _identify(target: Any) -> dict[str, Any]:
    return match_record(target) if isinstance(target, Design) else estimate_record(target)


def _collect() -> dict[str, Any]:
    """The value that Python left for R, with the design and the data that belong to it."""
    value = MAILBOX.pop()
    design = value.design if isinstance(value, MatchingResults) else value
    if not isinstance(design, Design):
        return {"value": as_record(value)}
    own_design = None if design is value else as_record(design)
    return {"value": as_record(value), "design": own_design, "supplied": supplied_data(design)}


OPERATIONS: dict[str, Callable[..., Any]] = {
    "design": _design,
    "effect": _effect,
    "anchor": _anchor,
    "record": lambda target: as_record(target),
    "identify": _identify,
    "design_of": lambda results: Live(results.design),
    "pairs": _pairs,
    "method": _method,
    "plugins": list_plugins,
    "deposit": lambda value: MAILBOX.append(value),
    "collect": _collect,
}
