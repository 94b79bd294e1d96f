"""Random hyperplane tessellations: a row's code says on which side of each plane it lies."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from causalmatch.compiled import kernel
from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix, PackedBits
from causalmatch.data.blocks import take_rows
from causalmatch.data.outliers import Outliers
from causalmatch.data.scaling import Scale, Scaler, check_scale
from causalmatch.exceptions import check_choice, check_count, require_memory, spelled
from causalmatch.search.simd import FLOAT_LANES as LANES
from causalmatch.search.simd import (
    aligned_empty,
    hadamard,
    keep_loops_rolled,
    least,
    load,
    multiply_add,
    pack_greater,
    splat,
    store,
)

# Up to this many columns, Gaussian planes are about as fast as Hadamard ones.
GAUSSIAN_COLUMNS = 32

# The unshifted planes miss the centre by this share of a typical row's length. That is far more than any
# rounding error, so a row at the very centre is on the same side of them in whatever units it comes.
CENTRE_MARGIN = 1e-4


# A shorter transform has too few distinct directions. A longer one would cost more than it adds.
MIN_TRANSFORM = 256
MAX_TRANSFORM = 16_384
# Where columns outnumber the transform's inputs, each is spread over several, so no two are confounded.
FOLDED_COPIES = 4


@dataclass(kw_only=True)
class RHPT:
    """Binary codes from random hyperplanes, matched by Hamming distance.

    The first half of the bits are `a·x > 0`, and measure the angle between two rows. The rest are
    `a·x + g > 0`, with `g` uniform on `[-shift, shift]`, and measure the distance between them.

    Parameters
    ----------
    n_bits : int
        More bits measure more finely, and cost time and memory in proportion.
    scale : "auto", "sd" or None
        "sd" centres each column and divides it by its standard deviation. "auto" does so without inflating
        rare words or pixels. None takes the columns as they are.
    shift : "auto" or float
        "auto" is twice the root mean square length of the scaled rows.
    planes : "auto", "gaussian" or "hadamard"
        Independent Gaussian planes, or orthogonal sets from randomised Hadamard transforms, which are much
        faster on wide data. "auto" is Gaussian up to 32 columns.
    robust : bool
        With `scale="auto"`, a column that a few far values rule counts a second time, without them.

    References
    ----------
    - Dalvi A, Ashtekar N, Honavar VG (2024). Causal matching using random hyperplane tessellations. Proceedings of
      Machine Learning Research 236, 688–702.

    Examples
    --------
    The paper's setting is `RHPT(n_bits=10_000, scale=None, shift=5, planes="gaussian")`.
    """

    n_bits: int = 10_240
    scale: Scale = "auto"
    shift: float | Literal["auto"] = "auto"
    planes: Literal["auto", "gaussian", "hadamard"] = "auto"
    robust: bool = True

    metric: ClassVar[str] = "hamming"
    accepts_sparse: ClassVar[bool] = True
    thread_safe: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("n_bits", self.n_bits)
        check_scale(self.scale)
        if not isinstance(self.robust, bool | np.bool_):
            raise ValueError(
                f"robust must be {spelled('True or False', r='TRUE or FALSE')}; got {self.robust!r}."
            )
        check_choice("planes", self.planes, ("auto", *PLANES))
        if isinstance(self.shift, Real) and not isinstance(self.shift, bool):
            valid = 0 <= float(self.shift) < np.inf
        else:
            valid = isinstance(self.shift, str) and self.shift == "auto"
        if not valid:
            raise ValueError(f"shift must be 'auto' or a finite number of at least 0; got {self.shift!r}.")

    def fit(self, exog: Matrix, treatment: BoolArray, *, rng: np.random.Generator) -> Self:
        """Learn the scales of covariates of shape (n, p), and draw the planes."""
        n_bits = int(self.n_bits)
        require_memory(32 * n_bits, f"The planes of {n_bits:,} bits", "Lower n_bits.")
        self._width = exog.shape[1]
        self.outliers_ = outliers = (
            Outliers.find(exog) if self.robust and self.scale == "auto" else Outliers([])
        )
        scaler = outliers.scaler(outliers.widen(exog)) if outliers.copies else Scaler.fit(exog, self.scale)
        self.scaler_ = scaler
        self.shift_ = 2 * scaler.row_norm if self.shift == "auto" else float(self.shift)
        # Lengths are measured in typical rows, so that raw columns of any size fit in float32.
        self._unit = 1 / (scaler.row_norm or 1.0)
        offset = scaler.offset * self._unit

        # No row lies beyond an infinite cut, so the bits that pad the last word are zero.
        cuts = np.full(64 * -(-n_bits // 64), np.inf)
        half = (n_bits + 1) // 2
        cuts[:half] = CENTRE_MARGIN * (1 if self.scale else np.linalg.norm(offset))
        cuts[half:n_bits] = rng.uniform(-1, 1, n_bits - half) * (self.shift_ * self._unit)
        automatic = "gaussian" if len(offset) <= GAUSSIAN_COLUMNS else "hadamard"
        self.planes_ = PLANES[automatic if self.planes == "auto" else self.planes].draw(offset, cuts, rng)
        return self

    def transform(self, exog: Block) -> BoolArray:
        """The bits of a block of rows, shape (rows, n_bits)."""
        return np.unpackbits(self.transform_packed(exog), axis=1, count=self.n_bits).view(np.bool_)

    def transform_packed(self, exog: Block) -> PackedBits:
        """The same bits, eight to a byte as `numpy.packbits` gives them."""
        block = take_rows(exog, slice(None))
        if block.shape[1:] != (self._width,):
            raise ValueError(
                f"exog must have the {self._width:,} columns that RHPT was fitted on; "
                f"got shape {block.shape}."
            )
        block = self.outliers_.widen_block(block)
        words = np.empty((block.shape[0], len(self.planes_.thresholds) // 64), "<u8")
        self.planes_.encode(Entries.of(self.scaler_.shift(block), self._unit), words)
        return np.ascontiguousarray(words.view(np.uint8)[:, : -(-self.n_bits // 8)])

    def describe(self) -> str:
        """The settings that a summary shows."""
        return f"{self.n_bits:,} bits"


class Entries(NamedTuple):
    """The non-zero values of a block in CSR layout, in column order within each row."""

    indptr: IntArray
    columns: IntArray
    values: FloatArray

    @classmethod
    def of(cls, block: Block, unit: float) -> Self:
        """The entries of `block * unit`. A sparse block must have sorted indices."""
        if not isinstance(block, np.ndarray):
            values = (block.data * unit).astype(np.float32)
            return cls(block.indptr.astype(np.int64), block.indices.astype(np.uint32), values)
        entries = cls(
            np.zeros(len(block) + 1, np.int64),
            np.empty(block.size, np.uint32),
            np.empty(block.size, np.float32),
        )
        _compress(np.ascontiguousarray(block), unit, *entries)
        return entries


@dataclass(frozen=True)
class GaussianPlanes:
    """Independent standard normal planes. A row costs a multiplication for each bit and non-zero value.

    Attributes
    ----------
    normals : (words, p, 64) float32
    thresholds : (words * 64,) float32
    """

    normals: FloatArray
    thresholds: FloatArray

    @classmethod
    def draw(cls, offset: FloatArray, cuts: FloatArray, rng: np.random.Generator) -> Self:
        """Planes whose bit `i` is `a[i] · (x + offset) > cuts[i]`. The cuts fill whole words."""
        size = len(cuts) * len(offset)
        require_memory(
            4 * size,
            f"Gaussian planes through {len(offset):,} columns",
            'Lower n_bits, or use planes="hadamard".',
        )
        normals = aligned_empty(size, np.float32).reshape(-1, len(offset), LANES)
        rng.standard_normal(dtype=np.float32, out=normals)
        thresholds = cuts - np.einsum("j,wjl->wl", offset, normals).ravel()
        return cls(normals, thresholds.astype(np.float32))

    def encode(self, rows: Entries, words: np.ndarray) -> None:
        """Write the rows' bits to `words`, of shape (rows, words)."""
        _encode_gaussian(*rows, self.normals, self.thresholds, words)


@dataclass(frozen=True)
class HadamardPlanes:
    """Sets of orthogonal planes `H D[b] H D H S`, from Hadamard matrices `H` and diagonals of random signs.

    `S` pads the columns to the transform's size, or folds them down to it, with random signs. A row costs
    about ten additions for each bit, however many columns there are.

    Attributes
    ----------
    slots, weights : (p, copies) where `S` sends each column, and with what factor
    start : (size,) `S` applied to the offset
    signs : (1 + sets, size) the diagonal `D`, then each `D[b]`
    thresholds : (words * 64,)
    """

    slots: IntArray
    weights: FloatArray
    start: FloatArray
    signs: FloatArray
    thresholds: FloatArray

    @classmethod
    def draw(cls, offset: FloatArray, cuts: FloatArray, rng: np.random.Generator) -> Self:
        """As `GaussianPlanes.draw`. The planes' coordinates have variance 1 here too."""
        n_columns = len(offset)
        wanted = min(max(n_columns, MIN_TRANSFORM), max(len(cuts), MAX_TRANSFORM))
        size = 1 << (wanted - 1).bit_length()
        if n_columns <= size:
            slots = rng.permutation(size)[:n_columns, None]
        else:
            part = size // FOLDED_COPIES
            slots = rng.integers(part, size=(n_columns, FOLDED_COPIES)) + part * np.arange(FOLDED_COPIES)
        weights = rng.choice([-1.0, 1.0], slots.shape) / (size * np.sqrt(slots.shape[1]))
        start = np.bincount(slots.ravel(), (weights * offset[:, None]).ravel(), minlength=size)
        signs = rng.choice([-1.0, 1.0], (1 + -(-len(cuts) // size), size))
        return cls(
            slots.astype(np.uint32), *(part.astype(np.float32) for part in (weights, start, signs, cuts))
        )

    def encode(self, rows: Entries, words: np.ndarray) -> None:
        """Write the rows' bits to `words`, of shape (rows, words)."""
        work = aligned_empty(2 * len(self.start), np.float32)
        _encode_hadamard(
            *rows, self.slots, self.weights, self.start, self.signs, self.thresholds, work, words
        )


PLANES: dict[str, type[GaussianPlanes | HadamardPlanes]] = {
    "gaussian": GaussianPlanes,
    "hadamard": HadamardPlanes,
}


@kernel
def _compress(
    block: FloatArray, unit: float, indptr: IntArray, columns: IntArray, values: FloatArray
) -> None:
    keep_loops_rolled()
    count = np.uint64(0)
    for row in range(len(block)):
        for column in range(block.shape[1]):
            columns[count], values[count] = column, block[row, column] * unit
            count += np.uint64(block[row, column] != 0)
        indptr[row + 1] = count


@kernel
def _encode_gaussian(
    indptr: IntArray,
    columns: IntArray,
    values: FloatArray,
    normals: FloatArray,
    thresholds: FloatArray,
    words: np.ndarray,
) -> None:
    # One word's planes stay in the cache while the rows pass.
    for word in range(words.shape[1]):
        planes = normals[word]
        for row in range(len(words)):
            sums = splat(np.float32(0))
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                sums = multiply_add(splat(values[entry]), load(planes, columns[entry] * LANES), sums)
            words[row, word] = pack_greater(sums, load(thresholds, word * LANES))


@kernel
def _encode_hadamard(
    indptr: IntArray,
    columns: IntArray,
    values: FloatArray,
    slots: IntArray,
    weights: FloatArray,
    start: FloatArray,
    signs: FloatArray,
    thresholds: FloatArray,
    work: FloatArray,
    words: np.ndarray,
) -> None:
    """The first half of `work` takes two transforms in place. Each further one goes from there to the second."""
    keep_loops_rolled()
    size = len(start)
    for row in range(len(words)):
        for at in range(0, size, LANES):
            store(work, at, load(start, at))
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = columns[entry]
            for copy in range(slots.shape[1]):
                work[slots[column, copy]] += values[entry] * weights[column, copy]
        for turn in range(-2, len(signs) - 1):
            target = size * (turn >= 0)
            for at in range(0, size, LANES):
                vector = load(work, at)
                if turn > -2:
                    vector = vector * load(signs, (turn + 1) * size + at)
                store(work, target + at, hadamard(vector))
            # The remaining stages pair whole vectors.
            gap = LANES
            while gap < size:
                for pair in range(0, size >> 1, LANES):
                    at = target + pair + (pair & -gap)
                    a, b = load(work, at), load(work, at + gap)
                    store(work, at, a + b)
                    store(work, at + gap, a - b)
                gap *= 2
            for at in range(0, least(target, len(thresholds) - turn * size), LANES):
                bit = turn * size + at
                words[row, bit // LANES] = pack_greater(load(work, size + at), load(thresholds, bit))
