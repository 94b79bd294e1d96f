"""From covariates to each arm's pool of codes, through any representation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from causalmatch.contracts import (
    Block,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    PackedRepresentation,
    Traits,
    takes_names,
)
from causalmatch.data.blocks import as_accepted, dense, is_sparse, map_blocks, read_only, take_rows
from causalmatch.data.cohort import Constraints
from causalmatch.exceptions import PluginError, require_memory
from causalmatch.methods.pools import Codes, Pool, Shard, gather_pools


@dataclass(frozen=True)
class Encoder:
    """Calls a fitted representation on blocks of rows, checks its codes, and packs bits.

    Attributes
    ----------
    representation : fitted
    sparse_input : bool
        Whether it was fitted on a sparse matrix. New rows are handed over in the same storage.
    """

    representation: Any
    sparse_input: bool

    @classmethod
    def fit(
        cls,
        representation: Any,
        matrix: Matrix,
        names: Sequence[str],
        treatment: BoolArray,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the representation in place, on the covariates in a storage that it accepts."""
        matrix = as_accepted(matrix, representation)
        if takes_names(representation):
            representation.fit(matrix, treatment, rng=rng, names=names)
        else:
            representation.fit(matrix, treatment, rng=rng)
        return cls(representation, is_sparse(matrix))

    def __call__(self, block: Block) -> Codes:
        if isinstance(self.representation, PackedRepresentation):
            return self.representation.transform_packed(self._as_fitted(block))
        codes = self.codes(block)
        return np.packbits(codes, axis=1) if self.representation.metric == "hamming" else codes

    def codes(self, block: Block) -> Any:
        """The codes of a block, as booleans or in float64."""
        codes = self.representation.transform(self._as_fitted(block))
        name, hamming = type(self.representation).__name__, self.representation.metric == "hamming"
        if sparse.issparse(codes) and not hamming:
            codes = sparse.csr_array(codes, dtype=np.float64, copy=True)
            codes.sum_duplicates()
            values = codes.data
        else:
            values = np.asarray(codes.toarray() if sparse.issparse(codes) else codes)
            codes = values = values[:, None] if values.ndim == 1 else values
        if codes.ndim != 2 or codes.shape[0] != block.shape[0] or codes.shape[1] == 0:
            raise PluginError(
                f"{name}.transform must return a row of code for each of {block.shape[0]} rows; "
                f"got shape {codes.shape}."
            )
        if hamming:
            if values.dtype != bool and not np.isin(values, (0, 1)).all():
                raise PluginError(f'{name} has metric="hamming", so its transform must return booleans.')
            return values.astype(bool, copy=False)
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PluginError(f"{name}.transform returned codes that aren't all finite numbers.")
        return codes.astype(np.float64, copy=False)

    def _as_fitted(self, block: Block) -> Block:
        return sparse.csr_array(block) if self.sparse_input else read_only(dense(block))


def encode_pools(
    encoder: Encoder,
    matrix: Matrix,
    treatment: BoolArray,
    constraints: Constraints,
    n_jobs: int | None,
) -> tuple[Pool, Pool]:
    """Encode every row, and group the controls and the treated."""
    probe = encoder(take_rows(matrix, slice(0, 2)))
    width = 0 if sparse.issparse(probe) else probe.shape[1]
    if width:
        require_memory(
            matrix.shape[0] * width * probe.itemsize,
            f"The codes of {matrix.shape[0]:,} rows",
            "Lower n_bits." if probe.dtype == np.uint8 else "Choose a representation with fewer components.",
        )
    floats = max(
        width * (8 if probe.dtype == np.uint8 else 1), 0 if encoder.sparse_input else matrix.shape[1]
    )
    # A plugin may call into R or hold state, so it stays on the caller's thread unless it says otherwise.
    threads = n_jobs if Traits.of(encoder.representation).thread_safe else 1
    blocks: Iterator[Shard] = map_blocks(
        partial(_encode_block, encoder),
        matrix,
        constraints.strata,
        constraints.caliper_values,
        width=floats,
        n_jobs=threads,
        label="Encoding",
    )
    return gather_pools(blocks, treatment)


def _encode_block(encoder: Encoder, block: Block, strata: IntArray, caliper_values: FloatArray) -> Shard:
    return Shard(encoder(block), strata, caliper_values)
