"""Which source reads a design's covariates: a frame or matrix, blocks, a formula, or a cluster's."""

from collections.abc import Mapping
from typing import Any

from causalmatch.data.block_sources import BlockSource, block_sources, holds_blocks, with_blocks
from causalmatch.data.formulas import FormulaSource
from causalmatch.data.frames import as_frame, is_labelled, is_lazy
from causalmatch.data.sources import Source, as_source
from causalmatch.exceptions import DataError
from causalmatch.options import DesignOptions


def exog_source(exog: Any, options: DesignOptions) -> Source:
    """The source of covariates that were given as they are."""
    if holds_blocks(exog):
        sources = block_sources(exog, "exog")
        sources |= {
            name: _local_source(exog[name], options) for name in sources if _unit_columns(options, exog[name])
        }
        return BlockSource(sources, options.block_weights)
    if options.client is None or not is_lazy(exog):
        source = _local_source(exog, options)
    elif _unit_columns(options, exog):
        raise DataError(
            "unit= names a covariate. Leave that column out of exog, and pass its values as unit=."
        )
    else:
        source = options.client.source(exog)
    return with_blocks(source, None, options.block_weights)


def _local_source(exog: Any, options: DesignOptions) -> Source:
    """A frame's unit column can be looked up, but is no covariate."""
    if not (names := _unit_columns(options, exog)):
        return as_source(exog)
    frame = as_frame(exog, "exog")
    source = as_source(frame.drop(columns=names))
    source.data, source.labelled = frame, is_labelled(exog)
    return source


def _unit_columns(options: DesignOptions, data: Any) -> list[str]:
    """The columns of `data` that say whose a row is, and so are no covariates."""
    given = options.unit if isinstance(options.unit, list | tuple) else [options.unit]
    columns = (
        data if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", ()))
    )
    return [name for name in given if isinstance(name, str) and name in columns]


def formula_source(
    formula: str, data: Any, namespace: Mapping[str, Any], options: DesignOptions, **roles: Any
) -> Any:
    """The source of a formula's covariates. The columns that have other `roles` are none of them."""
    read = FormulaSource if options.client is None else options.client.formula_source
    roles["roles"] = roles.get("roles", {}) | dict.fromkeys(_unit_columns(options, data), "unit")
    return read(formula, data, namespace, skipped=options.weight_columns, **roles)
