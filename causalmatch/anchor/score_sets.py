"""Confidence sets that hold however weak the anchors are, by inverting a score test.

A Wald interval takes its variance at the estimate, which weak anchors leave far from the truth. The score test
takes it at the coefficients under test. With `m(β)` the normal equations less the noise that `P` absorbs, and
`V(β)` their sandwich, the statistic for "coefficient j is θ" is

    min over β with βⱼ = θ of   m(β)ᵀ V(β̂)⁻¹ m(β) · Vⱼ(β̂) / Vⱼ(β),

where `Vⱼ` is the variance that `V` gives coefficient j. It is referred to the square of Student's t. Both parts
are quadratic in β, so a set is an interval, two rays or the whole line.

At γ = ∞ with as many anchors as covariates, this is the test of Anderson and Rubin (1949): its robust form for
one endogenous covariate, and its subvector form for several with equal variances. With more anchors, theirs also
tests that the anchors leave the residuals alone, which anchor regression doesn't assume.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import stats

from causalmatch.anchor.covariance import Sandwich, within_inflation
from causalmatch.anchor.least_squares import Decomposition
from causalmatch.contracts import FloatArray, IntArray
from causalmatch.data.blocks import BLOCK_BYTES, take_rows
from causalmatch.parallel import spans

Pieces: TypeAlias = list[tuple[float, float]]
"""Disjoint intervals in rising order, whose limits may be infinite."""

# The variance follows the hypothesis in this many of the least certain directions. The cost is their square.
MAX_DIRECTIONS = 30


@dataclass(frozen=True)
class ScoreSet:
    """The test of one coefficient, at any value and level.

    Attributes
    ----------
    centre, scale : float
        The value that solves the corrected equations, and the unit of `u = (θ - centre) / scale`.
    variance : square floats
        `Vⱼ(β) / Vⱼ(β̂)` as a quadratic form in `(1, u, w)`, where `w` are the other coefficients in standard
        units. The statistic is the least ratio of `u² + ‖w‖²` to it.
    degrees_of_freedom : float
    """

    centre: float
    scale: float
    variance: FloatArray
    degrees_of_freedom: float

    def pvalue(self, value: float) -> float:
        """Of the hypothesis that the coefficient is `value`."""
        if value == self.centre or self.scale == 0:
            return float(value == self.centre)
        basis = np.eye(len(self.variance))[:, 1:]
        basis[0, 0] = self.scale / (value - self.centre)
        largest = np.linalg.eigvalsh(basis.T @ self.variance @ basis)[-1]
        return float(2 * stats.t.sf(1 / np.sqrt(max(largest, 1e-300)), self.degrees_of_freedom))

    def pieces(self, alpha: float) -> Pieces:
        """The values whose p-value is at least `alpha`."""
        form = -(stats.t.isf(alpha / 2, self.degrees_of_freedom) ** 2) * self.variance
        form[1:, 1:] += np.eye(len(form) - 1)
        if np.linalg.eigvalsh(form[2:, 2:])[0] <= 0:
            return [(-np.inf, np.inf)]
        (c, b), (_, a) = form[:2, :2] - form[:2, 2:] @ np.linalg.solve(form[2:, 2:], form[2:, :2])
        if a <= 0 and b * b <= a * c:
            return [(-np.inf, np.inf)]
        root = np.sqrt(max(b * b - a * c, 0))
        low, high = sorted(float(self.centre + self.scale * (side - b) / a) for side in (-root, root))
        return [(low, high)] if a > 0 else [(-np.inf, low), (high, np.inf)]


class ScoreTest:
    """The score test of a fit whose rows, or else the clusters of each of `groupings`, are independent."""

    def __init__(self, sandwich: Sandwich, groupings: Sequence[IntArray]) -> None:
        self.sandwich, self.fit = sandwich, sandwich.fit
        self.units: Sequence[IntArray | None] = groupings or [None]
        self.gain = (sandwich.between_weight - sandwich.within_weight) * (self.fit.between > 0)
        self.noise = np.mean([_noise(sandwich, groups) for groups in self.units], axis=0)

    def instability(self) -> float:
        """The largest relative variance of a direction's strength: about 1 / F for one instrument."""
        noise = np.diag(self.noise)[:-1]
        # With anchors to spare the estimate divides by the square of their effect, which doubles the error.
        power = 1 + min(self.sandwich.spare_rank, 1) * self.gain * self.fit.between
        return float(np.max((power * self.gain) ** 2 * noise * (self.fit.between + noise)))

    def absorbed_share(self) -> float:
        """The largest share of a direction's strength that is noise which biases the fit."""
        return float(np.max(self.gain * self.sandwich.spare_rank * np.diag(self.noise)[:-1]))

    def sets(self, canonical: FloatArray, degrees_of_freedom: FloatArray) -> list[ScoreSet]:
        """One for each coefficient, from the sandwich in the `canonical` directions."""
        to_params = self.sandwich.to_params
        absorbed = self.sandwich.spare_rank * self.gain[:, None] * self.noise[:-1]
        inverse = np.eye(len(canonical))
        inverse[1:, 1:] = np.linalg.inv(np.eye(len(absorbed)) - absorbed[:, :-1])
        step = -inverse[:, 1:] @ absorbed[:, -1]
        covariance = inverse @ canonical @ inverse.T
        centres = self.fit.params(self.sandwich.gamma) + to_params @ step

        chosen = np.argsort(-np.diag(covariance)[1:] * self.fit.within)[:MAX_DIRECTIONS]
        own = covariance[np.ix_(chosen + 1, chosen + 1)]
        variances = np.sum([self._variances(chosen, groups) for groups in self.units], axis=0)
        at_estimate = variances[:, 0, 0].copy()
        variances += self._product_variances(chosen)
        variances /= np.where(at_estimate > 0, at_estimate, 1)[:, None, None]
        found = []
        for centre, row, variance, freedom in zip(
            centres, to_params, variances, degrees_of_freedom, strict=True
        ):
            scale = np.sqrt(max(float(row @ covariance @ row), 0))
            along = covariance[chosen + 1] @ row / (scale or 1)
            values, vectors = np.linalg.eigh(own - np.outer(along, along))
            moves = np.column_stack([step[chosen + 1], along, vectors * np.sqrt(np.maximum(values, 0))])
            moves = np.vstack([np.eye(1, moves.shape[1]), moves])
            found.append(ScoreSet(centre, scale, moves.T @ variance @ moves, freedom))
        return found

    def _product_variances(self, chosen: IntArray) -> FloatArray:
        """What the product of x̂'s noise and r̂'s adds to `_variances`, in one spare dimension of the anchors.

        The sandwich has that variance on average, but with few spare dimensions it can vanish by chance.
        """
        residuals = np.eye(len(self.noise))[:, np.append(-1, chosen)] * np.append(1, -np.ones(len(chosen)))
        loadings = self.sandwich.to_params[:, 1:] * self.gain
        own = np.sum(loadings @ self.noise[:-1, :-1] * loadings, axis=1)
        shared = loadings @ self.noise[:-1] @ residuals
        products = own[:, None, None] * (residuals.T @ self.noise @ residuals)
        return min(self.sandwich.spare_rank, 1) * (products + shared[:, :, None] * shared[:, None])

    def _variances(self, chosen: IntArray, groups: IntArray | None) -> FloatArray:
        """Each coefficient's variance, as a quadratic form in 1 and the steps along the `chosen` directions."""
        scores = self.sandwich.moving_scores(chosen, groups)
        shape = (len(self.sandwich.to_params), len(chosen) + 1)
        total = np.zeros((*shape, shape[1]))
        for sums in _unit_sums(scores, groups, len(self.fit.endog), 4 * shape[0] * (shape[1] + 3)):
            total += sums.transpose(1, 2, 0) @ sums.transpose(1, 0, 2)
        return total


def _noise(sandwich: Sandwich, groups: IntArray | None) -> FloatArray:
    """What chance adds to the between products of the directions, for each dimension of the anchors.

    These are the terms of `XᵀP [X r]` that pair a row with itself or with its cluster, which a jackknife leaves
    out. The shape is (k + 1, k + 1), with the residual last.
    """
    fit, projection = sandwich.fit, sandwich.fit.projection
    n_rows, width = len(fit.endog), len(fit.within) + 1
    inflation = within_inflation(projection, groups)
    shares = 1 / projection.counts[projection.levels] - 1 / n_rows

    def products(loadings: FloatArray, units: IntArray | None) -> FloatArray:
        def terms(rows: IntArray) -> FloatArray:
            within = _within(fit, sandwich.coordinates, rows) * inflation[rows, None]
            return loadings[rows, :, None] * within[:, None]

        total = np.zeros((width, width))
        for sums in _unit_sums(terms, units, n_rows, (4 + 2 * loadings.shape[1]) * len(fit.mean)):
            total += sums.reshape(-1, width).T @ sums.reshape(-1, width)
        return total

    leverage = shares.sum(axis=1) + np.einsum("ij,ij->i", projection.basis, projection.basis)
    if groups is None:
        total = products(np.sqrt(leverage)[:, None], None)
    else:
        total = products(projection.basis, groups) if projection.basis.size else np.zeros((width, width))
        for codes, share in zip(projection.levels.T, shares.T, strict=True):
            cells = groups.astype(np.int64) * len(projection.counts) + codes
            _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
            # What a whole level shares is the anchor's effect, so there the noise is that of its rows.
            units = np.where(sizes[cell] == projection.counts[codes], -1 - np.arange(n_rows), cell)
            total += products(np.sqrt(share)[:, None], units)
    return total / (leverage.sum() or 1)


def _within(fit: Decomposition, coordinates: FloatArray, rows: IntArray) -> FloatArray:
    endog, levels, basis = fit.aligned
    within, _ = fit.split(take_rows(fit.exog, rows), endog[rows], levels[rows], basis[rows])
    directions = within[:, :-1] @ (fit.directions * (fit.within > 0))
    return np.column_stack([directions, within[:, -1] - directions @ coordinates])


def _unit_sums(
    terms: Callable[[IntArray], FloatArray], units: IntArray | None, n_rows: int, width: int
) -> Iterator[FloatArray]:
    """Yield the sums of `terms(rows)` by unit, a block at a time. It makes `width` floats for each row."""
    parts = spans(n_rows, max(1, BLOCK_BYTES // (8 * width)))
    if units is None:
        yield from (terms(np.arange(part.start, part.stop)) for part in parts)
        return
    order = np.argsort(units, kind="stable")
    ends = np.append(np.diff(units[order]) != 0, True)
    unfinished: FloatArray | float = 0.0
    for part in parts:
        sums = np.add.reduceat(terms(order[part]), np.flatnonzero(np.append(True, ends[part][:-1])))
        sums[0] += unfinished
        finished = np.count_nonzero(ends[part])
        unfinished = sums[finished:].sum(axis=0)
        yield sums[:finished]
