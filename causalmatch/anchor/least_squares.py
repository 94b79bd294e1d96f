"""Unpenalised anchor regression, for every γ from one decomposition."""

from functools import reduce

import numpy as np
from scipy import linalg

from causalmatch.anchor.projection import COLLINEAR, Projection, inverse_spread
from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, Matrix
from causalmatch.data.blocks import dense, map_blocks, take_rows
from causalmatch.exceptions import require_memory

EPSILON = np.finfo(float).eps


class Decomposition:
    """The covariates in canonical directions, which are orthogonal both within and between the anchors.

    "Between" is the part `P x` of a centred column and "within" is the rest. In these directions the
    objective separates, so that γ = 0 and γ = ∞ are exact limits and a large γ loses no precision.

    Attributes
    ----------
    directions : (p, k) floats
        Each column weights the centred covariates into a variable of length 1. `k` is their rank.
    within, between : (k,) floats
        The squared length of each direction's two parts. They sum to 1, and rounding is set to 0.
    within_outcome, between_outcome : (k,) floats
        The product of each part with the outcome.
    mean : (p + 1,) floats
        Of the covariates, then of the outcome.
    aliased : (p + 1,) booleans
        The coefficients, intercept first, that collinearity leaves undetermined.
    """

    def __init__(self, endog: FloatArray, exog: Matrix, projection: Projection) -> None:
        self.endog, self.exog, self.projection = endog, exog, projection
        n_rows, width = len(endog), exog.shape[1] + 1
        require_memory(
            8 * width * (4 * len(projection.counts) + 12 * width),
            f"An unpenalised fit of {width - 1:,} columns",
            "Use fit_regularized with alpha above 0.",
        )
        self.aligned = (endog, projection.levels, projection.basis)
        # Sums start from the first row, so that a large constant in a column costs no precision.
        self._origin = np.append(dense(take_rows(exog, slice(0, 1)))[0], endog[0])
        totals = reduce(np.add, map_blocks(self._totals, exog, *self.aligned, width=width))
        self._excess, self._effects = projection.centre(totals)
        self.mean = self._origin + self._excess
        within, between = reduce(_merge, map_blocks(self._triangles, exog, *self.aligned, width=3 * width))

        stacked = np.vstack([within, between])[:, :-1]
        norm = np.linalg.norm(stacked, axis=0)
        factor = inverse_spread(norm, self.mean[:-1], n_rows)
        left, singular, right = np.linalg.svd(stacked * factor, full_matrices=False)
        kept = singular > COLLINEAR
        left, singular, right = left[:, kept], singular[kept], right[kept].T
        rotation = np.linalg.svd(left[len(within) :], full_matrices=False)[2].T
        self.directions = factor[:, None] * (right / singular) @ rotation
        self.aliased = _aliased(right, factor * self.mean[:-1] * np.sqrt(n_rows))

        rounding = 1e-11 * norm + 4 * EPSILON * np.sqrt(n_rows) * np.abs(self.mean[:-1])
        noise = np.minimum(rounding @ np.abs(self.directions), 0.1)
        within_part, between_part = (
            part * (np.linalg.norm(part, axis=0) > noise) for part in np.split(left @ rotation, [len(within)])
        )
        self.within, self.within_outcome = np.sum(within_part**2, axis=0), within[:, -1] @ within_part
        self.between, self.between_outcome = np.sum(between_part**2, axis=0), between[:, -1] @ between_part
        self._parts = ((within[:, -1], within_part), (between[:, -1], between_part))

    @property
    def free_levels(self) -> int:
        """The anchors' levels, less those that covariates span too, which absorb no noise."""
        return min(self.projection.n_levels, self.projection.rank + 1 - int(np.sum(self.within == 0)))

    def weights(self, gamma: float) -> tuple[FloatArray, FloatArray]:
        """`1 / (within + γ between)` and γ times that, at their limits, and 0 where that part is empty."""
        gamma = min(max(gamma, 1e-100), 1e100)
        inverse = 1 / (self.within + gamma * self.between)
        return inverse * (self.within > 0), gamma * inverse * (self.between > 0)

    def coordinates(self, gamma: float) -> FloatArray:
        """The coefficients of the directions, shape (k,)."""
        within_weight, between_weight = self.weights(gamma)
        return within_weight * self.within_outcome + between_weight * self.between_outcome

    def params(self, gamma: float) -> FloatArray:
        """The intercept and the slopes. Collinear columns get the shortest solution in standard units."""
        slopes = self.directions @ self.coordinates(gamma)
        return np.append(self.mean[-1] - self.mean[:-1] @ slopes, slopes)

    def residual_squares(self, gamma: float) -> list[float]:
        """The squared lengths of the residuals' within and between parts."""
        coordinates = self.coordinates(gamma)
        return [float(np.sum((outcome - part @ coordinates) ** 2)) for outcome, part in self._parts]

    def split(
        self, block: Block, endog: FloatArray, levels: IntArray, basis: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The within and between parts of a block of covariates, with the outcome as a last column."""
        between = self.projection.expand(self._effects, levels, basis)
        within = self._shifted(block, endog)
        within -= self._excess
        within -= between
        return within, between

    def _shifted(self, block: Block, endog: FloatArray) -> FloatArray:
        values = np.column_stack([dense(block), endog])
        values -= self._origin
        return values

    def _totals(self, block: Block, endog: FloatArray, levels: IntArray, basis: FloatArray) -> FloatArray:
        return self.projection.totals(self._shifted(block, endog), levels, basis)

    def _triangles(self, block: Block, *aligned: np.ndarray) -> list[FloatArray]:
        return [triangle(part) for part in self.split(block, *aligned)]


def triangle(values: FloatArray) -> FloatArray:
    """The R of a QR factorisation, which may overwrite `values`."""
    return linalg.qr(values, mode="raw", overwrite_a=True, check_finite=False)[1]


def _merge(first: list[FloatArray], second: list[FloatArray]) -> list[FloatArray]:
    return [triangle(np.vstack(pair)) for pair in zip(first, second, strict=True)]


def _aliased(row_space: FloatArray, standard_mean: FloatArray) -> BoolArray:
    """Which coefficients have weight outside the row space, given by orthonormal columns."""
    slopes = np.sum(row_space**2, axis=1) < 1 - 1e-9
    outside = standard_mean - row_space @ (standard_mean @ row_space)
    return np.append(np.linalg.norm(outside[slopes]) > 1e-6, slopes)
