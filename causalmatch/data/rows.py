"""Which rows are analysed, the pairing of other inputs with them, and rows that come later."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import BoolArray, Matrix
from causalmatch.data.blocks import Sharded, dense_whole, read_only
from causalmatch.data.covariates import Covariates
from causalmatch.data.frames import as_frame, counted, is_labelled, listed
from causalmatch.data.layout import SideBySide
from causalmatch.data.sources import Gaps, Source
from causalmatch.exceptions import DataError, check_choice, require_memory, spelled, warn

# Dropping more than this share of the rows can change whom a study is about.
MANY_DROPPED = 0.25


@dataclass(frozen=True)
class Rows:
    """The supplied rows, and those of them that are kept.

    Attributes
    ----------
    source : the covariates
    index : the labels of all supplied rows, or their positions
    labelled : whether `index` came from the user
    kept : (supplied,) booleans
    n_weightless : how many were left out for a survey weight of zero
    """

    source: Source
    index: pd.Index
    labelled: bool
    kept: BoolArray
    n_weightless: int = 0

    @classmethod
    def of(cls, source: Source, *others: object) -> Self:
        """All rows of `source`. If it has no labels, they come from the first of `others` that has."""
        if len(source.index) == 0:
            raise DataError("The data have no rows. Check the filter that made them.")
        everything = np.ones(len(source.index), bool)
        for other in () if source.labelled else map(source.fetch, others):
            if isinstance(other, pd.Series | pd.DataFrame) and len(other) == len(everything):
                return cls(source, other.index, True, everything)
        return cls(source, source.index, source.labelled, everything)

    @property
    def labels(self) -> pd.Index:
        """The labels of the kept rows."""
        return self.index[self.kept]

    @property
    def is_numbered(self) -> bool:
        """Whether the labels are just the positions."""
        return self.index.equals(pd.RangeIndex(len(self.index)))

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return int(np.sum(~self.kept)) - self.n_weightless

    def table(self, value: Any, option: str) -> pd.DataFrame:
        """Column names, or values by row, as a frame of the kept rows. Values may be missing."""
        if self.is_names(value):
            names = [value] if isinstance(value, str) else list(value)
            return self.source.columns(names, option)[self.kept].set_axis(self.labels)
        if isinstance(value, tuple | list) and np.shape(value[:1]) == (1, len(self.index)) != (1, len(value)):
            return pd.concat([self.table(column, option) for column in value], axis=1)
        value = self.source.fetch(value)
        frame = as_frame(value, option)
        if self.labelled and is_labelled(value) and not frame.index.equals(self.index):
            return self._by_label(frame, option)
        if len(frame) != len(self.index):
            subject = spelled(option, r="The outcome") if option == "endog" else option
            raise DataError(
                f"{subject} has {len(frame):,} rows, but the covariates have {len(self.index):,}."
            )
        return frame[self.kept].set_axis(self.labels)

    def is_names(self, value: object) -> bool:
        """Whether an option names columns, as opposed to holding a value for each row."""
        if (
            isinstance(value, list | tuple | pd.Index)
            and len(value)
            and all(isinstance(v, str) for v in value)
        ):
            return len(value) != len(self.index) or set(value) <= set(self.source.column_names)
        return isinstance(value, str)

    def lookup(self, value: Any, option: str) -> pd.DataFrame:
        """As `table`, for an input that comes after the rows are settled, and so must be complete."""
        frame = self.table(value, option)
        Gaps.of(frame).refuse(f"Fill them in, or leave those rows out of the data: {option} needs every row.")
        return frame

    def complete(self, tables: Iterable[pd.DataFrame], missing: str, other_cures: str = "") -> Self:
        """The kept rows in which neither the covariates nor `tables` miss a value, as `missing` allows.

        A source that keeps its gaps counts as complete. `other_cures` end the refusal.
        """
        check_choice("missing", missing, ("raise", "drop", *["indicator"] * self.source.keeps_gaps))
        in_source = self.source.gaps()
        if self.source.keeps_gaps:
            in_source = Gaps(np.zeros_like(self.kept), {})
        gaps, counts = in_source.rows[self.kept], dict(in_source.counts)
        for found in map(Gaps.of, tables):
            gaps, counts = gaps | found.rows, counts | found.counts
        left = f"{np.sum(~gaps):,} of {len(gaps):,} rows"
        cure = "Fill them in, make missing a level of a factor, or leave those columns out"
        if missing == "raise":
            Gaps(gaps, counts).refuse(f'{cure}. Or pass missing="drop", which keeps {left}.{other_cures}')
        if missing == "indicator":
            Gaps(gaps, counts).refuse(
                f'missing="indicator" is for covariates, and fills in nothing else. Leave those rows out.{other_cures}'
            )
        if gaps.all():
            Gaps(gaps, counts).refuse(f"No row is complete. {cure}.")
        # Rows that miss a covariate may have gone before those that miss the outcome.
        total = len(gaps) + self.n_dropped
        if gaps.mean() > MANY_DROPPED or self.n_dropped <= MANY_DROPPED * total < self.n_dropped + gaps.sum():
            warn(
                f"Only {np.sum(~gaps):,} of {total:,} rows are complete, and they may not be typical. "
                f"Most are missing in {counted(counts, 3)}."
            )
        return self.without(gaps)

    def without(self, left_out: BoolArray) -> Self:
        """The kept rows but some, which are marked among the kept."""
        kept = self.kept.copy()
        kept[self.kept] = ~left_out
        return replace(self, kept=kept)

    def spread(self, values: np.ndarray, fill: float, name: str) -> pd.Series:
        """Values of the kept rows as a series over all supplied rows."""
        everywhere = np.full(len(self.kept), fill)
        everywhere[self.kept] = values
        return pd.Series(everywhere, index=self.index, name=name)

    def _by_label(self, frame: pd.DataFrame, option: str) -> pd.DataFrame:
        cure = "Give them the same index, or pass .to_numpy() to pair them by position."
        if frame.index.equals(self.labels):
            return frame
        if not self.source.labelled:
            raise DataError(f"{option} and the other inputs have different indexes. {cure}")
        if frame.index.has_duplicates or self.index.has_duplicates:
            raise DataError(
                f"{option} and the covariates have different indexes, with repeated labels. {cure}"
            )
        # Labels from 0 up are usually positions after a filter, and then name other rows of a longer input.
        if len(frame) > len(self.index) and self.is_numbered:
            raise DataError(f"{option} has {len(frame):,} rows, but the covariates have {len(self.index):,}.")
        positions = frame.index.get_indexer(self.labels)
        if (positions < 0).any():
            absent = listed(self.labels[positions < 0], 3)
            raise DataError(f"The index of {option} lacks the covariates' labels {absent}. {cure}")
        return frame.iloc[positions]


class JoinedSource(Source):
    """Two sets of rows, both in the columns of the first. Unless both have labels, rows are numbered on."""

    def __init__(self, earlier: Rows, covariates: Covariates, later: Rows) -> None:
        self.kept = np.concatenate([earlier.kept, later.kept])
        if not (later.labelled or earlier.is_numbered):
            raise DataError(
                "The design's rows have index labels, so pass the new rows as a pandas frame too."
            )
        self.labelled = earlier.labelled
        both = earlier.labelled and later.labelled
        self.index = earlier.index.append(later.index) if both else pd.RangeIndex(len(self.kept))
        self._sources = earlier.source, later.source
        if earlier.source.data is not None and later.source.data is not None:
            self.data = pd.concat([earlier.source.data, later.source.data]).set_axis(self.index)
        self.keeps_gaps, covariates = earlier.source.keeps_gaps, covariates.as_supplied()
        added = covariates.encode(later.source.supplied(later.kept))
        self._covariates = replace(covariates, matrix=_stack(covariates.matrix, added))

    def gaps(self) -> Gaps:
        return Gaps(~self.kept, {})

    def read(self, kept: BoolArray, *, drop_first: bool = False) -> Covariates:
        if kept[self.kept].all():
            return self._covariates
        return replace(self._covariates, matrix=self._covariates.matrix[kept[self.kept]])

    def columns(self, names: Sequence[Hashable], option: str) -> pd.DataFrame:
        return pd.concat([source.columns(names, option) for source in self._sources]).set_axis(self.index)


def _stack(earlier: Matrix, later: Matrix) -> Matrix:
    if isinstance(earlier, Sharded):
        return earlier.joined(later)
    if isinstance(earlier, SideBySide):
        return SideBySide(list(map(_stack, earlier.parts, later.parts)), earlier.layout)
    if sparse.issparse(earlier):
        return sparse.vstack([earlier, sparse.csr_array(later)], format="csr")
    later = dense_whole(later, "a design on dense covariates") if sparse.issparse(later) else later
    require_memory(earlier.nbytes + later.nbytes, "The joined covariates", "Extend a design on fewer rows.")
    return read_only(np.concatenate([earlier, later]))
