"""Covariates that are supplied in named blocks, such as a table beside an embedding."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalmatch.contracts import BoolArray, Matrix
from causalmatch.data.covariates import Covariates
from causalmatch.data.frames import is_lazy, is_table, listed, select
from causalmatch.data.layout import ColumnBlock, Layout, SideBySide
from causalmatch.data.sources import ArraySource, FrameSource, Gaps, Source, as_new_source, as_source
from causalmatch.exceptions import DataError, entry

FORMULA_BLOCK = "table"
# A wider matrix is taken for an embedding, counts or pixels. So is a wider frame that holds only floats.
WIDEST_MATRIX_TABLE, WIDEST_FLOAT_TABLE = 20, 100


class BlockSource(Source):
    """Sources with the same rows. Options look up names in their frames, and a matrix's columns as "block[column]"."""

    def __init__(self, parts: Mapping[str, Source], weights: Mapping[str, float] | None = None) -> None:
        self.parts, self.weights = parts, weights or {}
        if unknown := [name for name in self.weights if name not in parts]:
            raise DataError(f"block_weights names {listed(unknown)}, but the blocks are {listed(parts)}.")
        if len({len(part.index) for part in parts.values()}) > 1:
            lengths = ", ".join(f"{name!r} has {len(part.index):,}" for name, part in parts.items())
            raise DataError(f"The blocks must have the same number of rows, but {lengths}.")
        labelled = [name for name, part in parts.items() if part.labelled]
        self.index, self.labelled = parts[next(iter(labelled or parts))].index, bool(labelled)
        if others := [name for name in labelled if not parts[name].index.equals(self.index)]:
            raise DataError(
                f"The blocks {labelled[0]!r} and {listed(others)} have different indexes. Put their rows in the "
                "same order under one index, or pass .to_numpy() to pair them by position."
            )
        frames = [p.data for p in parts.values() if p.data is not None and not isinstance(p, ArraySource)]
        if frames:
            joined = pd.concat([frame.set_axis(self.index) for frame in frames], axis=1)
            self.data = joined.loc[:, ~joined.columns.duplicated()]

    def keep_gaps(self) -> None:
        super().keep_gaps()
        for part in self.parts.values():
            part.keep_gaps()

    def gaps(self) -> Gaps:
        gaps = {name: part.gaps() for name, part in self.parts.items()}
        counts: Counter[object] = Counter()
        for name, found in gaps.items():
            counts.update(
                {name: int(found.rows.sum())} if isinstance(self.parts[name], ArraySource) else found.counts
            )
        return Gaps(np.any([found.rows for found in gaps.values()], axis=0), dict(counts))

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        read, blocks = {}, []
        for name, part in self.parts.items():
            part.dates = self.dates
            with _naming(name):
                read[name] = part.read(kept, drop_first=drop_first)
            blocks.append(ColumnBlock(name, _is_table(part), self.weights.get(name, 1.0)))
        uses = Counter(column for covariates in read.values() for column in covariates.names)
        for name, covariates in read.items():
            if isinstance(self.parts[name], ArraySource) or any(
                uses[column] > 1 for column in covariates.names
            ):
                read[name] = _qualified(name, covariates)
        layout = Layout(blocks, np.repeat(np.arange(len(read)), [len(each.names) for each in read.values()]))
        return Covariates(
            SideBySide([each.matrix for each in read.values()], layout),
            [column for each in read.values() for column in each.names],
            partial(_encode, {name: each.encode for name, each in read.items()}, layout),
            [column for each in read.values() for column in each.inputs or each.names],
            {column: other for each in read.values() for column, other in each.complements.items()},
            {name: replace(each, matrix=None) for name, each in read.items()},
            {column: meaning for each in read.values() for column, meaning in each.meanings.items()},
        )

    def supplied(self, kept: BoolArray) -> Any:
        return {name: part.supplied(kept) for name, part in self.parts.items()}

    def columns(self, names: Sequence[Hashable], option: str) -> pd.DataFrame:
        found = {}
        for block, part in self.parts.items():
            if isinstance(part, ArraySource):
                wanted = {f"{block}[{column}]": column for column in part.names}
                for name in filter(wanted.__contains__, names):
                    found[name] = part.columns([wanted[str(name)]], option).to_numpy()[:, 0]
        rest = super().columns([name for name in names if name not in found], option)
        together = pd.concat(
            [rest.reindex(self.index) if self.data is None else rest, pd.DataFrame(found, self.index)], axis=1
        )
        return select(together, names, option)


def holds_blocks(exog: object) -> bool:
    """Whether a mapping's values are blocks, as opposed to the columns of one table."""
    return isinstance(exog, Mapping) and any(
        len(getattr(value, "shape", ())) > 1
        or (is_table(value) and not hasattr(value, "dtype"))
        or isinstance(value, Source)
        for value in exog.values()
    )


def block_sources(
    blocks: Any, option: str, fitted: Mapping[str, Covariates] | None = None
) -> dict[str, Source]:
    """A source for each block. New rows give those that were `fitted`."""
    if not isinstance(blocks, Mapping) or not all(isinstance(name, str) for name in blocks):
        raise DataError(f'{option} must map the name of each block to its rows, as in {{"text": matrix}}.')
    sources = {}
    for name in fitted or blocks:
        if is_lazy(value := blocks[name]):
            raise DataError(
                f"{entry(option, name)} is a Dask collection. Call .compute() on it, or pass a memory map."
            )
        with _naming(name):
            sources[name] = as_source(value) if fitted is None else as_new_source(value, fitted[name])
    return sources


def with_blocks(source: Source, blocks: Any, weights: Mapping[str, float] | None) -> Source:
    """A formula's covariates, as a block beside any others."""
    if blocks is None:
        if weights:
            raise DataError(
                'block_weights needs blocks, as in exog={"table": frame, "text": matrix} or blocks=.'
            )
        return source
    others = block_sources(blocks, "blocks")
    if FORMULA_BLOCK in others:
        raise DataError(
            f"{FORMULA_BLOCK!r} is the name of the formula's own block. Give the other one another."
        )
    if source.data is None:
        raise DataError("Blocks need the formula's data in memory. Call .compute() on it.")
    return BlockSource({FORMULA_BLOCK: source} | others, weights)


def new_rows(exog: Any, fitted: Covariates) -> Source:
    """As `as_new_source`, also for covariates that came in blocks."""
    if not (fitted := fitted.form).blocks:
        return as_new_source(exog, fitted)
    _require_blocks(exog, fitted.blocks)
    return BlockSource(block_sources(exog, "exog", fitted.blocks))


@contextmanager
def _naming(block: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In the block {block!r}: {error}") from None


def _require_blocks(exog: Any, names: Collection[str]) -> None:
    if not isinstance(exog, Mapping) or any(name not in exog for name in names):
        example = ", ".join(f'"{name}": ...' for name in names)
        raise DataError(f"The covariates came in blocks, so new rows must too: pass {{{example}}}.")


def _is_table(source: Source) -> bool:
    if isinstance(source, ArraySource):
        return source.matrix.shape[1] <= WIDEST_MATRIX_TABLE
    if (
        isinstance(source, FrameSource)
        and source.data is not None
        and source.data.shape[1] > WIDEST_FLOAT_TABLE
    ):
        return any(dtype.kind != "f" for dtype in source.data.dtypes)
    return True


def _qualified(block: str, covariates: Covariates) -> Covariates:
    return replace(
        covariates,
        names=[f"{block}[{name}]" for name in covariates.names],
        complements={
            f"{block}[{name}]": f"{block}[{other}]" for name, other in covariates.complements.items()
        },
        meanings={
            f"{block}[{name}]": meaning._replace(
                variable=f"{block}[{meaning.variable}]",
                inputs=tuple(f"{block}[{each}]" for each in meaning.inputs),
            )
            for name, meaning in covariates.meanings.items()
        },
    )


def _encode(encoders: Mapping[str, Any], layout: Layout, exog: Any) -> Matrix:
    _require_blocks(exog, encoders)
    BlockSource(block_sources({name: exog[name] for name in encoders}, "exog"))
    parts = []
    for name, encode in encoders.items():
        with _naming(name):
            parts.append(encode(exog[name]))
    return SideBySide(parts, layout)
