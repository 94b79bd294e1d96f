"""Cross-fitting of a score. A row's fold follows from its key, so that new rows have folds too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalmatch.contracts import Block, FloatArray, IntArray
from causalmatch.data.randomness import Keys, RowHasher, by_fold, group_keys

N_FOLDS = 5
COMMON_PATTERN = 2 * N_FOLDS


@dataclass(frozen=True)
class PersonFolds:
    """Folds that keep a person's rows together, or a row's treatment would be read off the person's other rows.

    Equal rows must get equal scores, so a pattern that a few people share goes with one of them.

    Attributes
    ----------
    training : (n,) ints, the fold that leaves each row out
    keys : the rows' distinct keys, sorted
    scoring : for each of those, the fold whose model scores it
    """

    training: IntArray
    keys: Keys
    scoring: IntArray

    @classmethod
    def of(cls, keys: Keys, unit: IntArray | None) -> Self | None:
        """None unless someone has several rows."""
        if unit is None or np.bincount(unit).max() == 1:
            return None
        place = np.argsort(np.argsort(group_keys(keys, unit), kind="stable"))[unit]
        distinct, pattern = np.unique(keys, return_inverse=True)
        holdings = np.unique(np.column_stack([pattern, place]), axis=0)
        _, first, n_holders = np.unique(holdings[:, 0], return_index=True, return_counts=True)
        scoring = holdings[first, 1] % N_FOLDS
        common = n_holders[pattern] >= COMMON_PATTERN
        return cls(np.where(common, place % N_FOLDS, scoring[pattern]), distinct, scoring)

    def of_keys(self, keys: Keys) -> IntArray:
        """The fold whose model scores each row. That of a new row is its key's remainder."""
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.scoring[at], (keys % N_FOLDS).astype(np.int64))


@dataclass(frozen=True)
class CrossFitted:
    """Scores each row with the model that was fitted without the row's fold."""

    hasher: RowHasher
    models: Sequence[Callable[[Block], FloatArray]]
    people: PersonFolds | None = None

    def logit(self, block: Block) -> FloatArray:
        """The log-odds of treatment for a block of rows, shape (rows,)."""
        keys = self.hasher.keys(block)
        return by_fold(
            self.models, block, keys % N_FOLDS if self.people is None else self.people.of_keys(keys)
        )


def training_folds(sorted_keys: Keys) -> IntArray:
    """The fold that leaves each row out, for rows sorted by key and then by arm.

    A few twins stay together, or a repeated row would give its own treatment away. A common pattern is
    dealt round the folds, or no model could learn what that pattern's own rows show.
    """
    _, counts = np.unique(sorted_keys, return_counts=True)
    common = np.repeat(counts >= COMMON_PATTERN, counts)
    return np.where(common, np.arange(len(sorted_keys)) % N_FOLDS, (sorted_keys % N_FOLDS).astype(np.int64))
