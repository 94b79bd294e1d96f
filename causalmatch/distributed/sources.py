"""Covariates from Dask arrays, frames and formulas, which are read where they are."""

import ast
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from causalmatch.contracts import BoolArray, Matrix
from causalmatch.data.covariates import Covariates
from causalmatch.data.expressions import Expression
from causalmatch.data.formulas import FormulaSource
from causalmatch.data.frames import as_frame, holds_numbers, is_nested, select
from causalmatch.data.sources import ArraySource, FrameSource, Gaps, Source, as_matrix
from causalmatch.distributed.matrix import DaskMatrix, Partitions
from causalmatch.distributed.workers import Future, Workers
from causalmatch.exceptions import DataError

SCHEMA_ROWS = 200
MOST_LEVELS = 1_000


_ROW_WISE_FUNCTIONS = (TRANSFORMS["I"], abs, np.where, np.clip)


class _OnWorkers(Source):
    workers: Workers

    def keep_gaps(self) -> None:
        raise DataError(
            'missing="indicator" needs the covariates in memory, and these are a Dask collection. Call .compute() on '
            "it: client= works with that too. Or add a 0/1 column for each covariate with gaps, and fill them in."
        )

    def _compute(self, value: Any) -> Any:
        return value.compute(scheduler=self.workers.client)


class DaskArraySource(_OnWorkers, ArraySource):
    """A Dask array of numbers, in dense or scipy sparse chunks."""

    def __init__(self, workers: Workers, exog: Any) -> None:
        self.workers = workers
        runs = [workers.submit(_as_run, chunk) for chunk in _compute(workers, exog)]
        super().__init__(DaskMatrix.of(_persist(workers, runs)))


class DaskFrameSource(_OnWorkers):
    """A Dask frame, in which every column is a covariate. An index that repeats is replaced by positions."""

    def __init__(self, workers: Workers, frame: Any) -> None:
        self.workers, self._empty = workers, as_frame(frame._meta, "exog")
        self._runs = _persist(workers, _compute(workers, frame.to_frame() if frame.ndim == 1 else frame))
        first, *rest = self._runs.collect(lambda run: run.index)
        index = self._supplied_index = first.append(rest)
        self.labelled = index.is_unique
        self.index = index if self.labelled else pd.RangeIndex(len(index))
        self._inputs: Sequence[Hashable] = list(self._empty.columns)
        self._declared: Collection[Hashable] = ()

    @property
    def column_names(self) -> Collection[Hashable]:
        return self._empty.columns

    @cached_property
    def _gaps(self) -> Gaps:
        found = self._runs.collect(partial(_gaps_in, self._inputs))
        counts = {name: sum(gaps.counts[name] for gaps in found) for name in found[0].counts}
        return Gaps(np.concatenate([gaps.rows for gaps in found]), counts)

    def gaps(self) -> Gaps:
        return self._gaps

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        """A few rows that hold every level settle the columns. The workers then encode all rows as new ones."""
        runs = self._runs.select(np.flatnonzero(kept))
        levels = _levels(runs, [name for name in self._inputs if name not in self.dates], self._declared)
        n_rows = min(len(runs), max([SCHEMA_ROWS, *(2 * len(rows) for rows in levels.values())]))
        sample = self._concat(runs.fetch(np.unique(np.concatenate([np.arange(n_rows), *levels.values()]))))
        local = self._local(sample)
        local.dates = self.dates
        covariates = local.read(np.ones(len(sample), bool), drop_first=drop_first)
        for name, rows in levels.items():
            if len(rows) > MOST_LEVELS:
                raise DataError(
                    f"{name!r} has more than {MOST_LEVELS:,} levels, which is too many for a factor in a Dask frame. "
                    "Match on it with exact=, or pass a Dask array of sparse chunks."
                )
        return replace(covariates, matrix=DaskMatrix.of(runs.map(covariates.encode)))

    def columns(self, names: Sequence[Hashable], option: str) -> pd.DataFrame:
        wanted = list(select(self._empty, names, option).columns)
        return self._concat(self._runs.collect(lambda run: run[wanted])).set_axis(self.index)

    def _by_position(self, values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        if not values.index.equals(self._supplied_index):
            raise DataError(
                "A Dask series and the covariates have different indexes, with repeated labels, so their rows "
                "can't be paired. Put them in one frame, and name the columns in from_formula."
            )
        return super()._by_position(values)

    def _local(self, rows: pd.DataFrame) -> Source:
        """What would read these rows if they were all."""
        return FrameSource(rows)

    def _concat(self, runs: list[pd.DataFrame]) -> pd.DataFrame:
        # Partitions may each know their own categories, and pandas then joins them as plain values.
        frame = pd.concat([as_frame(run, "exog") for run in runs])
        categorical = self._empty[frame.columns].select_dtypes("category").columns
        return frame.astype(dict.fromkeys(categorical, "category"))


class DaskFormulaSource(DaskFrameSource):
    """The right side of a formula, which was parsed against the frame's columns."""

    def __init__(self, workers: Workers, frame: Any, formula: FormulaSource) -> None:
        expressions = [formula.left, *formula.expressions]
        for expression in expressions:
            _check(expression)
        super().__init__(workers, frame)
        self._formula, self._inputs = formula, formula.inputs
        self._declared = {expression.column for expression in expressions if expression.declared}

    def response(self) -> pd.DataFrame:
        """The left side in all rows, with NaN where a value is missing."""
        return self._formula.on(self.columns(self._formula.response_inputs, "The formula")).response()

    def _local(self, rows: pd.DataFrame) -> Source:
        return self._formula.on(rows)


def encode_on_workers(workers: Workers, fitted: Covariates, exog: Any) -> Matrix:
    """As `fitted.encode`, for new rows that are a Dask collection. They stay on the workers."""
    return DaskMatrix.of(_persist(workers, _compute(workers, exog)).map(fitted.encode))


def is_frame(collection: Any) -> bool:
    """Whether a Dask collection is a frame or a series, and not an array."""
    return hasattr(collection, "divisions")


def _compute(workers: Workers, collection: Any) -> list[Future]:
    """Start on each run of whole rows."""
    if not is_frame(collection):
        if collection.ndim not in (1, 2):
            raise DataError(
                f"exog must have a row for each unit and a column for each covariate; got shape {collection.shape}."
            )
        if collection.numblocks[1:] > (1,):
            rows = {} if np.isnan(collection.shape[0]) else {0: "auto"}
            collection = collection.rechunk({**rows, 1: -1})
        return workers.client.compute(list(collection.to_delayed().ravel()))
    return workers.client.compute(collection.to_delayed())


def _persist(workers: Workers, runs: list[Future]) -> Partitions:
    partitions = Partitions.persist(workers, runs)
    if len(partitions) == 0:
        raise DataError("exog needs at least one row and one covariate, and has no rows.")
    return partitions


def _as_run(chunk: Any) -> Matrix:
    return as_matrix(chunk) if chunk.shape[0] else np.empty((0, 0))


def _gaps_in(names: Sequence[Hashable], run: pd.DataFrame) -> Gaps:
    return Gaps.of(run[list(names)])


def _levels(
    runs: Partitions, names: Sequence[Hashable], declared: Collection[Hashable]
) -> dict[Hashable, np.ndarray]:
    """For each factor, the position of the first row of each level, up to one too many."""

    def first_rows(run: pd.DataFrame) -> dict[Hashable, pd.Series]:
        run = as_frame(run[list(names)], "exog")
        factors = [name for name in names if name in declared or not holds_numbers(run[name])]
        return {name: _first_of_each(run[name].reset_index(drop=True)) for name in factors}

    by_name: dict[Hashable, list[pd.Series]] = {}
    for found, start in zip(runs.collect(first_rows), runs.bounds, strict=False):
        for name, firsts in found.items():
            by_name.setdefault(name, []).append(firsts.set_axis(firsts.index + start))
    return {name: _first_of_each(pd.concat(parts)).index.to_numpy() for name, parts in by_name.items()}


def _first_of_each(column: pd.Series) -> pd.Series:
    # A cell may hold a list, which the local reader will refuse by name.
    repeated = (column.map(repr) if is_nested(column) else column).duplicated()
    return column[~repeated.to_numpy()].iloc[: MOST_LEVELS + 1].astype(object)


def _check(expression: Expression) -> None:
    """Refuse an expression whose value in one row could depend on other rows."""
    scope = {"abs": abs, **TRANSFORMS, **expression.scope}
    if expression.column is None and not _is_row_wise(expression.tree, scope, expression.inputs):
        raise DataError(
            f"On a Dask frame, a formula takes columns, C(column), arithmetic, comparisons and numpy's "
            f"element-wise functions. {expression.text} could depend on other rows, and so differ between partitions. "
            "Add it to the frame as a column, and name that."
        )


def _is_row_wise(node: ast.expr, scope: Mapping[str, Any], columns: Collection[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in columns or np.isscalar(scope.get(node.id))
    if isinstance(node, ast.Call):
        function = _resolve(node.func, scope)
        element_wise = isinstance(function, np.ufunc) and function.signature is None
        if not (element_wise or any(function is known for known in _ROW_WISE_FUNCTIONS)):
            return False
        operands = [*node.args, *(keyword.value for keyword in node.keywords)]
    elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
        if isinstance(getattr(node, "op", None), ast.MatMult):
            return False
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    else:
        return isinstance(node, ast.Constant) or np.isscalar(_resolve(node, scope))
    return all(_is_row_wise(operand, scope, columns) for operand in operands)


def _resolve(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    """The object that a dotted name stands for, or None."""
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None
