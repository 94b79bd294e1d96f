"""Cross-fitting of a score. A row's fold is its key's remainder, so that new rows have folds too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from causalmatch.contracts import Block, FloatArray, IntArray
from causalmatch.data.randomness import Keys, RowHasher, by_fold

N_FOLDS = 5
COMMON_PATTERN = 2 * N_FOLDS


@dataclass(frozen=True)
class CrossFitted:
    """Scores each row with the model that was fitted without the row's fold."""

    hasher: RowHasher
    models: Sequence[Callable[[Block], FloatArray]]

    def logit(self, block: Block) -> FloatArray:
        """The log-odds of treatment for a block of rows, shape (rows,)."""
        return by_fold(self.models, block, self.hasher.keys(block) % N_FOLDS)


def training_folds(sorted_keys: Keys) -> IntArray:
    """The fold that leaves each row out, for rows sorted by key and then by arm.

    A few twins stay together, or a repeated row would give its own treatment away. A common pattern is
    dealt round the folds, or no model could learn what that pattern's own rows show.
    """
    _, counts = np.unique(sorted_keys, return_counts=True)
    common = np.repeat(counts >= COMMON_PATTERN, counts)
    return np.where(common, np.arange(len(sorted_keys)) % N_FOLDS, (sorted_keys % N_FOLDS).astype(np.int64))
