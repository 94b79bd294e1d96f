"""A k-d tree for codes of a few dimensions. Unlike scipy's, it prunes by a window as well as by distance."""

from typing import NamedTuple

import numpy as np

from causalmatch.compiled import compiled
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.search.euclidean_ties import PairBudget, candidate_limit, insert_smallest, keep_nearest
from causalmatch.search.neighbors import Neighbors, Window

LEAF_SIZE = 16
MAX_DEPTH = 64
BUFFER_PAIRS = 2**18
LARGEST = float(np.finfo(np.float64).max)


class Tree(NamedTuple):
    """A complete binary tree, in which node `i` has children `2i + 1` and `2i + 2`.

    Attributes
    ----------
    points : (n, d + c) floats
        Codes, then window columns, in the order of the leaves.
    order : (n,) ints
        The reference that each point came from.
    extent : (nodes, 2) ints
        Where each node's points start and stop.
    box : (nodes, 2, d + c) floats
        The least and greatest value of each column in each node.
    widths : (c,) floats
    """

    points: FloatArray
    order: IntArray
    extent: IntArray
    box: FloatArray
    widths: FloatArray


def build_tree(references: FloatArray, window: Window) -> Tree:
    """Index at least one reference."""
    points = side_by_side(references, window.references)
    n_nodes = 2 * 2 ** ((len(points) - 1) // LEAF_SIZE).bit_length() - 1
    extent, box = np.empty((n_nodes, 2), np.int64), np.empty((n_nodes, 2, points.shape[1]))
    tree = Tree(points, np.arange(len(points)), extent, box, window.widths)
    _split_nodes(*tree)
    return tree


def side_by_side(codes: FloatArray, window_columns: FloatArray) -> FloatArray:
    """Rows as the tree takes them."""
    return np.ascontiguousarray(np.hstack([codes, window_columns]))


class TreeSearch:
    """Search by descending a tree of the references."""

    def __init__(
        self, queries: FloatArray, references: FloatArray, k: int, tolerance: float, window: Window
    ) -> None:
        self.queries, self.k, self.tolerance = side_by_side(queries, window.queries), k, tolerance
        self.tree = build_tree(references, window)
        self.step = max(1, 2**13 // (k * queries.shape[1]))

    def __call__(self, rows: slice, budget: PairBudget) -> Neighbors:
        queries, parts = self.queries[rows], []
        places = np.empty(BUFFER_PAIRS + len(self.tree.order), np.int64)
        squares = np.empty(len(places))
        while len(queries):
            counts = np.zeros(len(queries), np.int64)
            done, used = _descend(*self.tree, queries, self.k, self.tolerance, counts, places, squares)
            budget.charge(used)
            owner, indices = np.repeat(np.arange(done), counts[:done]), self.tree.order[places[:used]]
            parts.append(keep_nearest(done, owner, indices, squares[:used], self.k, self.tolerance))
            queries = queries[done:]
        return Neighbors.stack(parts)


@compiled(inline="always")
def square_between(
    queries: FloatArray, query: int, points: FloatArray, place: int, widths: FloatArray
) -> float:
    """The squared distance from a query to a point, or infinity if the window forbids the pair."""
    n_dimensions = points.shape[1] - len(widths)
    total = 0.0
    for column in range(n_dimensions):
        gap = queries[query, column] - points[place, column]
        total += gap * gap
    for column in range(n_dimensions, points.shape[1]):
        if abs(queries[query, column] - points[place, column]) > widths[column - n_dimensions]:
            total = np.inf
    return total


@compiled
def square_to_box(queries: FloatArray, query: int, box: FloatArray, node: int, widths: FloatArray) -> float:
    """A lower bound on `square_between` over the points of a node."""
    n_dimensions = box.shape[2] - len(widths)
    total = 0.0
    for column in range(box.shape[2]):
        value = queries[query, column]
        gap = max(box[node, 0, column] - value, value - box[node, 1, column])
        if column < n_dimensions:
            gap = max(gap, 0.0)
            total += gap * gap
        elif gap > widths[column - n_dimensions]:
            total = np.inf
    return total


@compiled(inline="always")
def push_children(
    queries: FloatArray,
    query: int,
    box: FloatArray,
    node: int,
    widths: FloatArray,
    nodes: IntArray,
    bounds: FloatArray,
    depth: int,
) -> None:
    """Stack a node's children and their bounds at `depth`, with the nearer on top."""
    near, far = 2 * node + 1, 2 * node + 2
    to_near = square_to_box(queries, query, box, near, widths)
    to_far = square_to_box(queries, query, box, far, widths)
    if to_far < to_near:
        near, far, to_near, to_far = far, near, to_far, to_near
    nodes[depth], bounds[depth], nodes[depth + 1], bounds[depth + 1] = far, to_far, near, to_near


@compiled
def _descend(
    points: FloatArray,
    order: IntArray,
    extent: IntArray,
    box: FloatArray,
    widths: FloatArray,
    queries: FloatArray,
    k: int,
    tolerance: float,
    counts: IntArray,
    places: IntArray,
    squares: FloatArray,
) -> tuple[int, int]:
    """Write candidates until the buffer could overflow. Return the numbers of queries done and of pairs."""
    nodes, bounds, smallest = np.empty(MAX_DEPTH, np.int64), np.empty(MAX_DEPTH), np.empty(k)
    used = 0
    for query in range(len(queries)):
        if used + len(points) > len(places):
            return query, used
        smallest[:] = np.inf
        limit, first = LARGEST, used
        nodes[0], bounds[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = nodes[depth]
            if bounds[depth] > limit:
                continue
            if node < len(box) // 2:
                push_children(queries, query, box, node, widths, nodes, bounds, depth)
                depth += 2
                continue
            for place in range(extent[node, 0], extent[node, 1]):
                square = square_between(queries, query, points, place, widths)
                if square <= limit:
                    places[used], squares[used] = place, square
                    used += 1
                    if square < smallest[k - 1]:
                        insert_smallest(smallest, square)
                        limit = min(limit, candidate_limit(smallest[k - 1], tolerance))
        seen, used = used, first
        for entry in range(first, seen):
            if squares[entry] <= limit:
                places[used], squares[used] = places[entry], squares[entry]
                used += 1
        counts[query] = used - first
    return len(queries), used


@compiled
def _split_nodes(
    points: FloatArray, order: IntArray, extent: IntArray, box: FloatArray, widths: FloatArray
) -> None:
    extent[0, 0], extent[0, 1] = 0, len(points)
    level = 0
    for node in range(len(box)):
        if node == 2 ** (level + 1) - 1:
            level += 1
        start, stop = extent[node, 0], extent[node, 1]
        for column in range(points.shape[1]):
            low, high = np.inf, -np.inf
            for place in range(start, stop):
                low, high = min(low, points[place, column]), max(high, points[place, column])
            box[node, 0, column], box[node, 1, column] = low, high
        if node < len(box) // 2:
            middle = (start + stop) // 2
            _select(points, order, _column_to_split(box, node, widths, level), start, stop - 1, middle)
            extent[2 * node + 1, 0], extent[2 * node + 1, 1] = start, middle
            extent[2 * node + 2, 0], extent[2 * node + 2, 1] = middle, stop


@compiled
def _column_to_split(box: FloatArray, node: int, widths: FloatArray, level: int) -> int:
    """The widest column of the codes or, on every other level, the one that most exceeds its window."""
    n_dimensions = box.shape[2] - len(widths)
    chosen, widest, excess = 0, 0.0, 1.0
    for column in range(box.shape[2]):
        spread = box[node, 1, column] - box[node, 0, column]
        if column < n_dimensions:
            if spread > widest:
                chosen, widest = column, spread
        elif level % 2 == 0 or widest == 0:
            ratio = spread / max(widths[column - n_dimensions], 1e-300)
            if ratio > excess:
                chosen, excess = column, ratio
    return chosen


@compiled
def _select(points: FloatArray, order: IntArray, column: int, first: int, last: int, middle: int) -> None:
    """Hoare's selection: move the rows so that those before `middle` are the smallest in `column`."""
    while first < last:
        # A scrambled pivot keeps regular patterns in the data from making this quadratic.
        pivot = points[first + ((first + last) * 2654435761 >> 7) % (last - first), column]
        left, right = first, last
        while left <= right:
            while points[left, column] < pivot:
                left += 1
            while points[right, column] > pivot:
                right -= 1
            if left <= right:
                for each in range(points.shape[1]):
                    points[left, each], points[right, each] = points[right, each], points[left, each]
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if right < middle:
            first = left
        if middle < left:
            last = right
