"""The levels of the treatment, and which of them are compared."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalmatch.contracts import IntArray
from causalmatch.data.frames import listed, refuse_respellings
from causalmatch.exceptions import DataError

MOST_LEVELS = 20


@dataclass(frozen=True)
class TreatmentLevels:
    """The treatment's name, and `every` level: the control and the treated, or the reference and then the others."""

    name: str
    every: tuple[Any, ...]

    @classmethod
    def fit(cls, column: pd.Series, treated: object = None, reference: object = None) -> Self:
        """Find the levels. Only 0/1 and booleans say by themselves which is the control."""
        found = cls(str(column.name), _in_order(column))
        name, levels = found.name, found.every
        if len(levels) == 1:
            raise DataError(f"The treatment {name!r} is {listed(levels)} in every row. Both arms need rows.")
        if len(levels) > 2:
            _check_several(column, levels, reference)
        if reference is not None:
            first = found.number_of(reference, "reference")
            if treated is not None and found.number_of(treated, "treated") == first and len(levels) == 2:
                raise DataError(f"treated= and reference= both name {levels[first]!r}. Give one of them.")
        elif treated is None and set(levels) != {0, 1}:
            raise DataError(
                f"The treatment {name!r} has the levels {listed(levels)}. Say which is the treated one with treated=."
            )
        else:
            first = 1 - found.number_of(1 if treated is None else treated, "treated")
        return cls(name, (levels[first], *levels[:first], *levels[first + 1 :]))

    @property
    def control(self) -> Any:
        """The level that the others are compared with."""
        return self.every[0]

    @property
    def treated(self) -> Any:
        """Of two levels, the other one."""
        return self.every[1]

    @property
    def are_several(self) -> bool:
        """Whether there are three or more."""
        return len(self.every) > 2

    @property
    def labels(self) -> list[str]:
        """The levels as text. A dose of 0.1 that was stored in single precision, as in Stata, reads "0.1" again."""
        floats = [level for level in self.every if isinstance(level, float)]
        short = all(float(np.float32(level)) == level for level in floats)
        return [str(np.float32(level) if short and level in floats else level) for level in self.every]

    def number_of(self, level: object, option: str) -> int:
        """The position of a level that `option` names, by its value or by its label."""
        if not np.ndim(level):  # type: ignore[arg-type]
            if level in self.every:
                return self.every.index(level)
            if str(level) in self.labels:
                return self.labels.index(str(level))
        raise DataError(
            f"{option}={level!r} is not a level of {self.name!r}, which has {listed(self.every)}."
        )

    def encode(self, column: pd.Series) -> IntArray:
        """The position of each row's level."""
        codes, levels = column.factorize()
        if unknown := [level for level in levels if level not in self.every]:
            raise DataError(
                f"The treatment {self.name!r} has the level {listed(unknown)}, "
                f"but the design knows only {listed(self.every)}."
            )
        return np.array([self.every.index(level) for level in levels], np.intp)[codes]


def _in_order(column: pd.Series) -> tuple[Any, ...]:
    """A factor's levels keep their order, numbers ascend, and the rest go by their text."""
    distinct = column.drop_duplicates()
    ordered = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "iuf"
    levels = distinct.sort_values().tolist() if ordered else sorted(distinct.tolist(), key=str)
    return tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)


def _check_several(column: pd.Series, levels: tuple[Any, ...], reference: object) -> None:
    counts = column.value_counts()
    lone = counts.index[counts == 1]
    has = f"The treatment {column.name!r} has {len(levels):,} levels: {listed(levels)}."
    if len(levels) > MOST_LEVELS or 2 * len(lone) > len(levels):
        raise DataError(
            f"{has} It must have two levels or, with reference=, up to {MOST_LEVELS} of several rows each. "
            "A continuous dose isn't supported: cut it into a few levels."
        )
    if reference is None:
        raise DataError(
            f"{has} Name the one that the others are compared with as reference=, or keep the rows of two levels."
        )
    if column.dtype.kind in "OUT" and not isinstance(column.dtype, pd.CategoricalDtype):
        refuse_respellings(column)
    if len(lone):
        raise DataError(
            f"{has} Only one row has {listed(lone)}. Merge it with another level, or leave it out."
        )
