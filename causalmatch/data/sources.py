"""Covariates as supplied, in an array or a frame, and how they are read into a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import Block, BoolArray, IntArray, Matrix
from causalmatch.data.blocks import Sharded, map_blocks, read_only, take_columns
from causalmatch.data.covariates import Covariates, Meaning
from causalmatch.data.frames import (
    LARGEST,
    as_days,
    as_frame,
    as_numbers,
    conform_column,
    counted,
    is_labelled,
    is_lazy,
    is_table,
    listed,
    read_column,
    refuse_infinite,
    refuse_lazy,
    select,
)
from causalmatch.exceptions import DataError, require_memory, spelled, within_memory

# Factors are stored sparse once their columns would take this much room, and be this empty.
DENSE_BYTES = 2**26
SPARSE_SHARE = 1 / 8

Schema: TypeAlias = Mapping[Hashable, pd.Index | None]
"""The levels of each column that is a factor, and None for each that is numeric."""


@dataclass(frozen=True)
class Gaps:
    """Where values are missing: in which rows, and how many in each column."""

    rows: BoolArray
    counts: dict[object, int]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Gaps":
        """The missing values of a frame."""
        missing = frame.isna()
        # Arrow and nullable floats can hold a NaN that they don't count as missing.
        for name, dtype in frame.dtypes.items():
            if dtype.kind == "f" and not isinstance(dtype, np.dtype):
                missing[name] = np.isnan(frame[name].to_numpy(np.float64, na_value=np.nan))
        flags = missing.to_numpy(bool)
        return cls(flags.any(axis=1), dict(zip(frame.columns, flags.sum(axis=0).tolist(), strict=True)))

    def refuse(self, cure: str = "Fill them in, or leave those rows out.") -> None:
        """Raise if anything is missing."""
        if self.rows.any():
            raise DataError(f"Missing values in {counted(self.counts)}. {cure}")


class Source(ABC):
    """Covariates as the user supplied them, before any row is dropped.

    Attributes
    ----------
    index : the labels of the rows, or their positions
    labelled : whether `index` came from the user
    data : the frame in which options' column names are looked up, if there is one in memory
    dates : the columns that count in days if they hold dates, where others are refused
    keeps_gaps : whether missing values are read as NaN, also in new rows, and not refused
    """

    index: pd.Index
    labelled: bool = False
    data: pd.DataFrame | None = None
    dates: Collection[Hashable] = ()
    keeps_gaps: bool = False

    @property
    def column_names(self) -> Collection[Hashable]:
        """The columns of the user's frame."""
        return () if self.data is None else self.data.columns

    def keep_gaps(self) -> None:
        """Read missing values as NaN from now on."""
        self.keeps_gaps = True

    @abstractmethod
    def gaps(self) -> Gaps:
        """The missing values among the covariates."""

    @abstractmethod
    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        """Encode the `kept` rows, which are complete unless it `keeps_gaps`. There is no intercept column.

        For matching, a factor gets a column for each level, so that all levels are equally far apart, or one
        column if it has only two. For regression, `drop_first` leaves out each factor's first level.
        """

    def supplied(self, kept: BoolArray) -> Any:
        """The `kept` rows in a form that `Covariates.encode` takes."""
        return self.read(kept).matrix if self.data is None else self.data[kept]

    def fetch(self, value: Any) -> Any:
        """Values by row in memory. A lazy index that repeats, as partitions' own do, counts as no labels."""
        if not is_lazy(value):
            return value
        value = self._compute(value)
        if is_labelled(value) and not self.labelled and value.index.has_duplicates:
            return self._by_position(value)
        return value

    def _compute(self, value: Any) -> Any:
        return value.compute()

    def _by_position(self, values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        return values.reset_index(drop=True)

    def columns(self, names: Sequence[Hashable], option: str) -> pd.DataFrame:
        """The columns that `option` names, in all rows."""
        return select(pd.DataFrame() if self.data is None else self.data, names, option)


class ArraySource(Source):
    """A numeric matrix, used in place. Its columns are called x1, x2, ... unless `names` are given."""

    def __init__(self, exog: Any, names: Sequence[Hashable] | None = None) -> None:
        self.matrix = as_matrix(exog)
        self.index = pd.RangeIndex(self.matrix.shape[0])
        self.labels = None if names is None else list(names)
        self.names = (
            [f"x{j + 1}" for j in range(self.matrix.shape[1])] if names is None else [*map(str, names)]
        )

    @cached_property
    def _gaps(self) -> Gaps:
        rows, missing, infinite = zip(*map_blocks(_find_non_finite, self.matrix), strict=True)
        refuse_infinite(dict(zip(self.names, np.sum(infinite, axis=0).tolist(), strict=True)))
        return Gaps(
            np.concatenate(rows), dict(zip(self.names, np.sum(missing, axis=0).tolist(), strict=True))
        )

    def gaps(self) -> Gaps:
        return self._gaps

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        matrix = self.matrix
        if not kept.all():
            if isinstance(matrix, np.ndarray):
                require_memory(
                    matrix.nbytes, "A copy of the complete rows", "Store them in a file of their own."
                )
            matrix = as_matrix(matrix[kept])
        encode = partial(_encode_array, width=len(self.names), labels=self.labels, keeps_gaps=self.keeps_gaps)
        return Covariates(matrix, self.names, encode, self.labels)

    def columns(self, names: Sequence[Hashable], option: str) -> pd.DataFrame:
        """Columns by name, or by position from 0."""
        positions = pd.DataFrame([range(len(self.names))], columns=self.names)
        wanted = [self.names[n] if isinstance(n, int) and 0 <= n < len(self.names) else n for n in names]
        chosen = select(positions, wanted, option).to_numpy()[0]
        return pd.DataFrame(take_columns(self.matrix, chosen), index=self.index, columns=list(names))


class FrameSource(Source):
    """Every column of a frame is a covariate. Text and categorical ones are factors."""

    def __init__(self, frame: pd.DataFrame) -> None:
        if frame.empty:
            raise DataError(
                f"{spelled('exog', r='x')} needs at least one row and one covariate; got shape {frame.shape}."
            )
        self._frame, self.index = frame, frame.index

    def gaps(self) -> Gaps:
        return Gaps.of(self._frame)

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        frame = self._frame if kept.all() else self._frame[kept]
        refuse_empty(name for name, count in Gaps.of(frame).counts.items() if count == len(frame))
        clean = {
            name: _on_observed(partial(read_column, sort_levels=not drop_first), column, name in self.dates)
            for name, column in frame.items()
        }
        schema = {name: getattr(column.dtype, "categories", None) for name, column in clean.items()}
        names, complements, meanings = [], {}, dict[str, Meaning]()
        for name, levels in schema.items():
            if levels is None:
                names.append(str(name))
                continue
            first = _first_level(levels, drop_first)
            names += [f"{name}[{'T.' * drop_first}{level}]" for level in levels[first:]]
            meanings |= {f"{name}[{level}]": Meaning(str(name), (str(name),), str(level)) for level in levels}
            if first and not drop_first:
                complements[names[-1]] = f"{name}[{levels[0]}]"
        expand = partial(_expand, drop_first, stores_sparse(len(frame), len(names), len(schema)))
        encode = partial(
            _encode_frame, schema=schema, dates=self.dates, expand=expand, keeps_gaps=self.keeps_gaps
        )
        return Covariates(expand(clean), names, encode, list(schema), complements, meanings=meanings)


def as_matrix(exog: Any) -> Matrix:
    """A read-only numeric matrix, with no copy of a numeric array or of a memmap."""
    refuse_lazy(exog, "exog")
    if sparse.issparse(exog):
        matrix = sparse.csr_array(
            exog.reshape(-1, 1) if exog.ndim == 1 else exog, dtype=np.float64, copy=True
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        matrix.data = read_only(matrix.data)
    elif isinstance(exog, Sharded):
        matrix = exog
    else:
        matrix = (
            np.ma.filled(exog.astype(np.float64), np.nan) if np.ma.isMaskedArray(exog) else np.asarray(exog)
        )
        if matrix.ndim not in (1, 2):
            raise DataError(
                f"{spelled('exog', r='x')} must have a row for each unit and a column for each covariate; "
                f"got shape {matrix.shape}. Flatten images with exog.reshape(len(exog), -1)."
            )
        if matrix.dtype.kind not in "biuf":
            matrix = _numeric_matrix(as_frame(matrix, "x"))
        matrix = read_only(matrix[:, None] if matrix.ndim == 1 else matrix)
    if 0 in matrix.shape:
        raise DataError(
            f"{spelled('exog', r='x')} needs at least one row and one covariate; got shape {matrix.shape}."
        )
    return matrix


@within_memory
def as_source(exog: Any) -> Source:
    """Wrap covariates of any supported kind."""
    if isinstance(exog, Source):
        return exog
    if not is_table(exog) and getattr(getattr(exog, "dtype", None), "names", None) is None:
        return ArraySource(exog)
    frame = as_frame(exog, "exog")
    source: Source
    if frame.size and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes
    ):
        source = ArraySource(frame.sparse.to_coo(), frame.columns)
    else:
        source = FrameSource(frame)
    source.index, source.labelled, source.data = frame.index, is_labelled(exog), frame
    return source


def as_new_source(exog: Any, fitted: Covariates) -> Source:
    """Wrap rows that come after a fit. Only the columns that the fit used count as covariates."""
    if fitted.inputs is None or not is_table(exog):
        return as_source(exog)
    frame = as_frame(exog, "exog")
    source = as_source(select(frame, fitted.inputs, "The fitted model"))
    source.labelled, source.data = is_labelled(exog), frame
    return source


def stores_sparse(n_rows: int, width: int, stored: int) -> bool:
    """Whether to keep a matrix sparse that has at most `stored` non-zeros in a row. Refuses one that can't fit."""
    is_sparse = 8 * n_rows * width > DENSE_BYTES and stored < SPARSE_SHARE * width
    require_memory(
        n_rows * (48 * stored if is_sparse else 16 * width),
        "The covariate matrix",
        "Use fewer columns, or pass them as a memory-mapped array or a sparse matrix.",
    )
    return is_sparse


def new_frame(exog: Any, names: Collection[Hashable], keeps_gaps: bool) -> pd.DataFrame:
    """The named columns of new rows, which must be complete unless the model `keeps_gaps`."""
    if not is_table(exog):
        raise DataError(f"The new rows must be a data frame with the columns {listed(names)}.")
    frame = select(as_frame(exog, "exog"), names, "The fitted model")
    if not keeps_gaps:
        Gaps.of(frame).refuse()
    return frame


def with_gaps(matrix: Block, absent: BoolArray, reads: Any) -> Block:
    """The matrix with NaN wherever a row lacks a part that the column reads.

    `absent` has shape (n, parts), and `reads` has shape (parts, p).
    """
    if not absent.any():
        return matrix
    gaps = sparse.csr_array(absent, dtype=np.float64) @ sparse.csr_array(reads, dtype=np.float64)
    return matrix + gaps * np.nan


def refuse_empty(names: Iterable[Hashable]) -> None:
    """Refuse the named covariates, which no row has."""
    if empty := list(names):
        raise DataError(f"The covariate {listed(empty)} is missing in every row. Leave it out.")


def _on_observed(read: Callable[[pd.Series], pd.Series], column: pd.Series, in_days: bool) -> pd.Series:
    """What `read` makes of the values that a column has, with its gaps put back."""
    seen = ~Gaps.of(column.to_frame()).rows if column.hasnans else np.ones(len(column), bool)
    column = column if seen.all() else column[seen]
    clean = read(as_days(column) if in_days else column) if seen.any() else read(column.astype(float))
    return clean if seen.all() else clean.set_axis(np.flatnonzero(seen)).reindex(range(len(seen)))


def _numeric_matrix(frame: pd.DataFrame) -> Matrix:
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    cure = "Pass a data frame if some covariates are factors."
    return np.column_stack([as_numbers(column, cure) for _, column in frame.items()])


def _encode_array(exog: Any, *, width: int, labels: list[Hashable] | None, keeps_gaps: bool) -> Matrix:
    if is_table(exog):
        frame = as_frame(exog, "exog")
        exog = _numeric_matrix(frame if labels is None else select(frame, labels, "The fitted model"))
    source = ArraySource(exog)
    if source.matrix.shape[1] != width:
        raise DataError(
            f"The new rows have {source.matrix.shape[1]:,} columns, and the fitted ones had {width:,}. "
            f"Pass an array of shape (rows, {width})."
        )
    if source.gaps().rows.any() and not keeps_gaps:
        source.gaps().refuse()
    return source.matrix


def _find_non_finite(block: Block) -> tuple[BoolArray, IntArray, IntArray]:
    n_rows, width = block.shape
    if isinstance(block, np.ndarray):
        rows, columns = np.divmod(np.flatnonzero(~(np.abs(block) <= LARGEST)), width)
        values = block[rows, columns]
    else:
        bad = np.flatnonzero(~(np.abs(block.data) <= LARGEST))
        rows, columns, values = (
            np.searchsorted(block.indptr, bad, "right") - 1,
            block.indices[bad],
            block.data[bad],
        )
    missing = np.isnan(values)
    return (
        np.bincount(rows[missing], minlength=n_rows) > 0,
        np.bincount(columns[missing], minlength=width),
        np.bincount(columns[~missing], minlength=width),
    )


def _encode_frame(
    exog: Any, *, schema: Schema, dates: Collection[Hashable], expand: Callable[..., Matrix], keeps_gaps: bool
) -> Matrix:
    if not is_table(exog) and np.shape(exog)[1:] == (len(schema),):
        exog = pd.DataFrame(exog, columns=list(schema))
    columns = new_frame(exog, schema, keeps_gaps).items()
    return expand(
        {n: _on_observed(partial(conform_column, levels=schema[n]), c, n in dates) for n, c in columns}
    )


def _first_level(levels: pd.Index, drop_first: bool) -> int:
    return int(drop_first or len(levels) == 2)


def _expand(drop_first: bool, is_sparse: bool, clean: Mapping[Hashable, pd.Series]) -> Matrix:
    parts = []
    for column in clean.values():
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels, codes = column.cat.categories, column.cat.codes.to_numpy()
            ones = sparse.eye_array(len(levels), format="csr", dtype=bool)[
                :, _first_level(levels, drop_first) :
            ]
            dummies = ones[codes] if is_sparse else ones[codes].toarray()
            parts.append(with_gaps(dummies, codes[:, None] < 0, np.ones((1, ones.shape[1]))))
        else:
            numbers = as_numbers(column, "")[:, None]
            parts.append(sparse.csr_array(numbers) if is_sparse else numbers)
    return as_matrix(sparse.hstack(parts) if is_sparse else np.hstack(parts, dtype=np.float64))
