"""The matrix of covariates that everything downstream reads, and what its columns stand for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from causalmatch.contracts import Block, Matrix
from causalmatch.data.blocks import map_rows


class Meaning(NamedTuple):
    """What a column of the matrix stands for.

    Attributes
    ----------
    variable : the user's column, or the term of a formula
    inputs : the user's columns that it is made of
    level : the level that it marks, if the variable is a factor
    """

    variable: str
    inputs: tuple[str, ...]
    level: str | None = None


@dataclass(frozen=True)
class Covariates:
    """The unscaled numeric covariates of the analysed rows.

    Attributes
    ----------
    matrix : (n, p)
        Read-only. It is finite, except as a source that keeps gaps gives it.
    names : p strings
    encode : function
        Turns new rows, in the form that the covariates were supplied in, into the same columns.
    inputs : labels or None
        The columns that `encode` reads, if it finds them by name.
    complements : mapping
        For each column that stands for a factor with two levels, the name of the other level.
    blocks : mapping
        If they were supplied in blocks, the same for each, without its matrix.
    meanings : mapping
        For columns and complements that aren't simply a variable of their own name.
    """

    matrix: Matrix
    names: Sequence[str]
    encode: Callable[[Any], Matrix]
    inputs: Sequence[Hashable] | None = None
    complements: Mapping[str, str] = field(default_factory=dict)
    blocks: Mapping[str, "Covariates"] = field(default_factory=dict)
    meanings: Mapping[str, Meaning] = field(default_factory=dict)

    @property
    def made_of(self) -> set[Hashable]:
        """The user's columns that enter, as they are or through a term."""
        return {
            *(self.inputs or self.names),
            *(name for each in self.meanings.values() for name in each.inputs),
        }

    def meaning(self, name: str) -> Meaning:
        """What the column of this name stands for."""
        return self.meanings.get(name) or Meaning(name, (name,))

    @property
    def form(self) -> "Covariates":
        """The names and blocks as they were supplied, without any columns that were added to mark gaps."""
        return self

    def as_supplied(self) -> "Covariates":
        """The `form` with its matrix, which has NaN wherever a value was missing."""
        return self

    def block(self, name: str) -> "Covariates":
        """One of the `blocks`, with its matrix."""
        return replace(self.blocks[name], matrix=self.matrix.parts[list(self.blocks).index(name)])

    def with_every_level(self) -> tuple[Matrix, list[str]]:
        """The matrix and its names, with both levels of each two-level factor, as a balance table lists them."""
        if not self.complements:
            return self.matrix, list(self.names)
        paired = [j for j, name in enumerate(self.names) if name in self.complements]
        others = [self.complements[self.names[j]] for j in paired]
        names = np.insert(np.array(self.names, object), paired, others).tolist()
        width = len(self.names)
        order = np.insert(np.arange(width), paired, width + np.arange(len(paired)))

        def completed(block: Block) -> Block:
            if isinstance(block, np.ndarray):
                return np.insert(block, paired, 1 - block[:, paired], axis=1)
            return sparse.hstack([block, sparse.csr_array(1 - block[:, paired].toarray())], "csr")[:, order]

        return map_rows(completed, self.matrix), names
