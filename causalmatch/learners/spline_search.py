"""The compiled searches of `splines.py`, over binned columns. Gains are falls in the sum of squares, over the noise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.blas import dger

from causalmatch.compiled import kernel
from causalmatch.contracts import BoolArray, FloatArray, IntArray

BINS = 256


LINE, STEP_UP, STEP_DOWN, HINGE_UP, HINGE_DOWN, SIGN = range(6)
# A later candidate must win by this much, so that rounding never settles a tie.
TIE = 1e-5
# A term needs this share of its sum of squares outside the span of the others.
LEAST_NOVELTY = 1e-4
LEAST_SUPPORT = 6


@dataclass(frozen=True)
class Bins:
    """Each bin of each column is a cell. A column's cells are numbered from its entry in `starts`.

    Attributes
    ----------
    codes : (columns, rows) ints
        Each value's bin in its column.
    starts : (columns + 1,) ints
    tops : (cells,) floats
        The largest value in each cell. Cuts at observed values don't move when units change.
    fullest : (columns,) ints
        Each column's fullest cell. Its sums come by subtraction, which makes dummies and counts cheap.
    listed, ends : ints
        Row `i` is in the cells `listed[ends[i] : ends[i + 1]]`, and otherwise in the fullest.
    """

    codes: np.ndarray
    starts: IntArray
    tops: FloatArray
    fullest: IntArray
    listed: np.ndarray
    ends: IntArray

    @classmethod
    def fit(cls, values: FloatArray) -> Self:
        """Bin the columns of `values`, shape (rows, columns)."""
        places = np.linspace(0, len(values) - 1, BINS + 1).astype(int)[1:]
        codes, tops = np.empty(values.shape[::-1], np.uint8), []
        for index, column in enumerate(np.ascontiguousarray(values.T)):
            ordered = np.sort(column)
            levels = ordered[np.append(ordered[1:] > ordered[:-1], True)]
            tops.append(levels if len(levels) <= BINS else np.unique(ordered[places]))
            codes[index] = np.searchsorted(tops[-1], column)
        starts = np.cumsum([0, *map(len, tops)])
        fullest = starts[:-1] + [np.bincount(column).argmax() for column in codes]
        cells = np.ascontiguousarray(codes.T) + starts[:-1].astype(np.uint32)
        is_listed = cells != fullest
        ends = np.append(0, np.cumsum(is_listed.sum(axis=1)))
        return cls(codes, starts, np.concatenate(tops), fullest, cells[is_listed], ends)

    @property
    def layout(self) -> tuple[np.ndarray, IntArray, IntArray, IntArray]:
        """What `histogram` reads."""
        return self.listed, self.ends, self.starts, self.fullest


def canonical_order(values: FloatArray) -> tuple[IntArray, FloatArray]:
    """An order and signs for the columns that depend on what they hold, and not on how they are coded.

    Greedy searches meet exact ties, and give them to the first column and to its lower side.
    """
    low = values == values.min(axis=0)
    two_valued = (low | (values == values.max(axis=0))).all(axis=0)
    signs = np.where(two_valued & ~low[0], -1.0, 1.0)
    above = np.packbits(values * signs > values[0] * signs, axis=0)
    below = np.packbits(values * signs < values[0] * signs, axis=0)
    keys = [up.tobytes() + down.tobytes() for up, down in zip(above.T, below.T, strict=True)]
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    return order, signs[order]


@kernel
def histogram(layout: tuple, parent: FloatArray, residuals: FloatArray, sums: FloatArray) -> None:
    """Add up in each cell `parent * residuals` and `parent²`. `sums` starts at zero, with shape (cells, 2)."""
    listed, ends, starts, fullest = layout
    first_total = second_total = 0.0
    for row in range(len(parent)):
        if parent[row] == 0:
            continue
        one, other = parent[row] * residuals[row], parent[row] * parent[row]
        first_total += one
        second_total += other
        for place in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
            cell = listed[place]
            sums[cell, 0] += one
            sums[cell, 1] += other
    for column in range(len(fullest)):
        one, other = first_total, second_total
        for cell in range(starts[column], starts[column + 1]):
            one -= sums[cell, 0]
            other -= sums[cell, 1]
        sums[fullest[column], 0], sums[fullest[column], 1] = one, other


@kernel
def rough_gains(
    starts: IntArray, levels: FloatArray, sums: FloatArray, n_rows: int, gains: FloatArray
) -> None:
    """Fill `gains` with that of each column's best step or hinge, as a factor for the parent of a `histogram`.

    Candidates are adjusted for their parent alone, and take the value in `levels` throughout a cell.
    """
    product, total = 0.0, 1e-12
    for cell in range(starts[1]):
        product += sums[cell, 0]
        total += sums[cell, 1]
    slope, floor, inverse = product / total, total / n_rows, 1 / total
    for column in range(len(gains)):
        best = 0.0
        for way in (1, -1):
            cell = starts[column] if way == 1 else starts[column + 1] - 1
            step = mass = hinge = moment = square = 0.0
            for _ in range(starts[column + 1] - starts[column] - 1):
                step += sums[cell, 0] - slope * sums[cell, 1]
                mass += sums[cell, 1]
                gap = abs(levels[cell + way] - levels[cell])
                hinge += gap * step
                square += gap * (2 * moment + gap * mass)
                moment += gap * mass
                for signal, size, shared in ((step, mass, mass), (hinge, square, moment)):
                    spread = size - shared * shared * inverse + floor
                    if signal * signal > best * spread:
                        best = signal * signal / spread
                cell += way
        gains[column] = best


@kernel(fastmath={"contract"})
def cell_sums(
    parent: FloatArray, values: FloatArray, cells: np.ndarray, frame: FloatArray, sums: FloatArray
) -> None:
    """Add up in each cell what `best_factor` needs. `sums` starts at zero, with shape (cells, 3, 4 + width).

    Its three rows take `frame` times the parent, `frame` times the parent times `values`, and four moments.
    """
    for row in range(len(parent)):
        weight = parent[row]
        if weight != 0:
            cell, product = cells[row], weight * values[row]
            for term in range(frame.shape[1]):
                sums[cell, 0, term] += weight * frame[row, term]
            for term in range(frame.shape[1]):
                sums[cell, 1, term] += product * frame[row, term]
            sums[cell, 2, 0] += 1
            sums[cell, 2, 1] += weight * weight
            sums[cell, 2, 2] += weight * product
            sums[cell, 2, 3] += product * product


def best_factor(
    sums: FloatArray, knots: FloatArray, freed: FloatArray, knot_cost: float
) -> tuple[float, int, int]:
    """The exact gain, less any `knot_cost`, the kind and the bin of a column's best factor for one parent.

    `sums` are those of a frame that holds an orthonormal basis of the model's terms, then the residuals. To
    replace a term, `freed` holds the direction that it alone spans, in that basis, then the outcome's
    coordinate along it. To add a term, `freed` is zero.
    """
    sides = np.zeros((2, *sums.shape[1:]))
    return _best_factor(sums, sums.sum(axis=0), sides, knots, np.ascontiguousarray(freed), knot_cost)


@kernel(fastmath={"reassoc", "contract"})
def _best_factor(
    sums: FloatArray,
    total: FloatArray,
    sides: FloatArray,
    knots: FloatArray,
    freed: FloatArray,
    knot_cost: float,
) -> tuple[float, int, int]:
    n_cells, last = len(knots), len(freed) - 1
    best, best_kind, best_cell = -np.inf, 0, 0
    for upper in range(2):
        running = sides[upper]
        for passed in range(n_cells):
            cell, whole = n_cells - 1 - passed if upper else passed, passed == n_cells - 1
            for part in range(3):
                for term in range(sums.shape[2]):
                    running[part, term] += sums[cell, part, term]
            count, mass, moment, square = running[2, 0], running[2, 1], running[2, 2], running[2, 3]
            if count < LEAST_SUPPORT or (not whole and total[2, 0] - count < LEAST_SUPPORT):
                continue
            for kind in (LINE, STEP_DOWN - upper, HINGE_DOWN - upper, SIGN):
                # Two values allow only a step.
                if (kind == LINE) != whole or (n_cells == 2 and kind != STEP_DOWN - upper):
                    continue
                # The factor is `slope * value + level` on the cells passed, less `drop` everywhere.
                slope, level, drop = 1.0, 0.0, 0.0
                if kind == HINGE_DOWN - upper:
                    level = -knots[cell - upper]
                elif kind == SIGN and upper:
                    continue
                elif kind != LINE:
                    slope, level, drop = 0.0, 1.0, 0.5 * (kind == SIGN)
                size = (
                    total[2, 1] / 4 if drop else slope * (square + 2 * level * moment) + level * level * mass
                )
                spanned = regained = 0.0
                for term in range(last):
                    along = slope * running[1, term] + level * running[0, term] - drop * total[0, term]
                    spanned += along * along
                    regained += along * freed[term]
                novel = size - spanned + regained * regained
                if novel <= LEAST_NOVELTY * size + 1e-9:
                    continue
                signal = slope * running[1, last] + level * running[0, last] - drop * total[0, last]
                signal += regained * freed[last]
                gain = signal * signal / novel - knot_cost * (not whole)
                # Of factors that span the same, the one on fewer rows makes the more local term.
                gain -= 10 * TIE * (2 if drop else int(2 * count > total[2, 0]))
                if gain > best + TIE:
                    best, best_kind, best_cell = gain, kind, cell - upper
    return best, best_kind, best_cell


def stepwise(
    table: FloatArray, costs: FloatArray, chosen: BoolArray, n_rows: int, most: int, floor: float
) -> None:
    """Add, drop or exchange terms while that lowers `(rows - terms) log(squares + floor)` plus their costs.

    `table` holds the cross-products of terms of length 1, then of the outcome. It is C-contiguous, and is
    overwritten. `chosen` marks the terms to start from, and those at the end. Terms that cost nothing stay.
    """
    for term in np.flatnonzero(chosen).tolist():
        _sweep(table, term, 1.0)
    freedom = n_rows - np.count_nonzero(chosen)
    for _ in range(4 * len(costs)):
        move = _best_move(table, costs, chosen, freedom, bool(np.count_nonzero(chosen) < most), floor)
        if max(move) < 0:
            return
        for term, way in zip(move, (-1.0, 1.0), strict=True):
            if term >= 0:
                _sweep(table, term, way)
                chosen[term] = way > 0


@kernel
def _best_move(
    table: FloatArray, costs: FloatArray, chosen: BoolArray, freedom: int, may_grow: bool, floor: float
) -> tuple[int, int]:
    """The term that leaves and the one that enters. -1 stands for none."""
    last = len(costs)
    squares = (table[last, last] if table[last, last] > 0 else 0.0) + floor
    best, leaving, entering = TIE, -1, -1
    for old in range(-1, last):
        if not may_grow if old < 0 else not chosen[old] or costs[old] == 0:
            continue
        held, saved, loosened = 0.0, 0.0, squares
        if old >= 0:
            held, saved = -1 / table[old, old], costs[old]
            loosened += held * table[old, last] * table[old, last]
            gain = saved - freedom * math.log(loosened / squares)
            if gain > best + TIE:
                best, leaving, entering = gain, old, -1
        for new in range(last):
            novel = table[new, new] + held * table[old, new] * table[old, new]
            if chosen[new] or novel < LEAST_NOVELTY:
                continue
            signal = table[last, new] + held * table[old, new] * table[old, last]
            left = loosened - signal * signal / novel
            ratio = squares / (left if left > floor else floor)
            # The logarithm is slow, and never exceeds this bound.
            if saved - costs[new] + freedom * (ratio - 1) > best:
                gain = saved - costs[new] + freedom * math.log(ratio)
                if gain > best + TIE:
                    best, leaving, entering = gain, old, new
    return leaving, entering


def _sweep(table: FloatArray, term: int, way: float) -> None:
    """The symmetric sweep operator (Goodnight 1979), or with `way` of -1 its inverse."""
    pivot, line = table[term, term], table[term].copy()
    dger(-1 / pivot, line, line, a=table.T, overwrite_a=True)
    table[:, term] = table[term] = way * line / pivot
    table[term, term] = -1 / pivot
