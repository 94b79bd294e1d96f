"""What the R package asks of Python. It calls `run`, and nothing else."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalmatch.anchor.inputs import INTERCEPT
from causalmatch.anchor.model import AnchorRegression, rename_coefficients
from causalmatch.api.history import History, history_of, with_history
from causalmatch.api.models import Design
from causalmatch.api.pooling import PooledResults, pool
from causalmatch.api.results import MatchingResults
from causalmatch.data.block_sources import FORMULA_BLOCK
from causalmatch.data.covariates import Meaning
from causalmatch.data.formulas import EVALUATED
from causalmatch.data.sources import ArraySource
from causalmatch.exceptions import DataError, called_from_r
from causalmatch.rbridge.components import build_components, saved_component
from causalmatch.rbridge.members import call_member, parameters_of
from causalmatch.rbridge.plot_data import distribution_data, effect_words, love_data
from causalmatch.rbridge.records import as_record, estimate_record, match_record, supplied_data
from causalmatch.rbridge.weightings import SavedMethod, WithoutRows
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
            reply["value"] = encode(OPERATIONS[operation](**decode(arguments)))
        except Exception as error:
            name = type(error).__name__
            reply["error"] = {"kind": name, "message": str(error) or name}
        finally:
            called_from_r.reset(token)
    return reply | {"warnings": list(dict.fromkeys(str(item.message) for item in caught))}


def _design(
    model: Mapping[str, Any],
    options: dict[str, Any],
    blocks: Mapping[str, Any] | None,
    saved: Mapping[str, Any] | None,
    unobserved: Any,
) -> Live:
    if saved is not None:
        kinds = "method", "representation"
        options = options | {kind: saved_component(kind, options.get(kind, "auto")) for kind in kinds}
        options["method"] = SavedMethod(options["method"], saved)
    options = build_components(options)
    if unobserved is not None:
        options["method"] = WithoutRows(options.get("method", "auto"), unobserved)
    design = _new_design(model, options, blocks)
    if saved is None:
        return Live(design)
    # A report lists the warnings that the method gave.
    warned = np.ravel(saved.get("warnings") or []).tolist() or history_of(design).warnings
    return Live(with_history(design, History(warnings=warned)))


def _new_design(
    model: Mapping[str, Any], options: Mapping[str, Any], blocks: Mapping[str, Any] | None
) -> Design:
    blocks = blocks and {name: _covariates(block) for name, block in blocks.items()}
    if "terms" in model:
        model["data"].attrs[EVALUATED] = {
            column: Meaning(term["variable"], tuple(term["inputs"]))
            for column, term in model["evaluated"].items()
        }
        return Design.from_formula(_formula(model), model["data"], blocks=blocks, **options)
    if blocks and FORMULA_BLOCK in blocks:
        raise DataError(f"{FORMULA_BLOCK!r} is the name of the block x. Give the other one another.")
    exog = {FORMULA_BLOCK: _covariates(model), **blocks} if blocks else _covariates(model)
    return Design(exog, model["response"], **options)


def _effect(design: Design, outcome: Any, options: Mapping[str, Any]) -> Live:
    return Live(design.estimate(build_components(outcome), **build_components(options)))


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


def _extend(design: Design, exog: Any, treatment: Any, options: Mapping[str, Any]) -> Live:
    return Live(design.extend(exog, treatment, **options))


def _member(target: Any, name: str, values: Any, options: Any) -> Any:
    value = call_member(target, name, list(map(build_components, values)), build_components(options))
    if name == "pairs":
        labels = target.weights.index.to_flat_index()
        return value.assign(
            **{role: labels.get_indexer(pd.Index(value[role])) + 1 for role in ("unit", "match")}
        )
    return _parcel(value)


def _identify(target: Any) -> dict[str, Any]:
    return match_record(target) if isinstance(target, Design) else estimate_record(target)


def _parcel(value: Any) -> Any:
    """A value for R. A design or results that R didn't make come with their design and its data."""
    if isinstance(value, PooledResults):
        return {**as_record(value), "analyses": list(map(_parcel, value.fits))}
    design = value.design if isinstance(value, MatchingResults) else value
    if not isinstance(design, Design):
        return as_record(value)
    own = {**as_record(design), "supplied": supplied_data(design)}
    return own if design is value else {**as_record(value), "design": own}


OPERATIONS: dict[str, Callable[..., Any]] = {
    "design": _design,
    "effect": _effect,
    "anchor": _anchor,
    "record": lambda target: as_record(target),
    "identify": _identify,
    "design_of": lambda results: Live(results.design),
    "extend": _extend,
    "for_outcome": lambda results, name: Live(results.for_outcome(name)),
    "pool": lambda fits: Live(pool(fits)),
    "love_data": love_data,
    "distribution_data": distribution_data,
    "effect_words": effect_words,
    "member": _member,
    "parameters": parameters_of,
    "plugins": list_plugins,
    "deposit": lambda value: MAILBOX.append(build_components(value)),
    "collect": lambda: _parcel(MAILBOX.pop()),
}
