"""Standard errors that allow for the estimated projection.

Write `x̂`, `r̂` for the between parts of a row's covariates and residual, and `x̃`, `r̃` for the within parts.
The row's influence on the normal equations is `x̃ r̃ + γ (x̂ r̂ + x̂ r̃ + x̃ r̂)`. Least squares on the
transformed data would give the last two terms the weight √γ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causalmatch.anchor.least_squares import Decomposition, triangle
from causalmatch.anchor.projection import Projection
from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray
from causalmatch.data.blocks import BLOCK_BYTES, map_blocks, take_rows
from causalmatch.parallel import spans

# A cluster with more leverage than this is left out exactly, and any other to first order.
HEAVY = 0.1
SATURATED = 1 - 1e-8


@dataclass(frozen=True)
class Covariance:
    """The uncertainty of the intercept and the slopes.

    Attributes
    ----------
    matrix : (p + 1, p + 1) floats
    canonical : (k + 1, k + 1) floats
        The same for the constant and the canonical directions.
    degrees_of_freedom : (p + 1,) floats
        The effective number of rows or clusters behind each coefficient, less one.
    unreplicated : (p + 1,) booleans
        The coefficients that rest on a single row or cluster, whose noise no residual shows.
    """

    matrix: FloatArray
    canonical: FloatArray
    degrees_of_freedom: FloatArray
    unreplicated: BoolArray


class _Terms(NamedTuple):
    """By row, in the canonical directions. All but `within` and `between` have the intercept first."""

    scores: FloatArray
    plain: FloatArray
    transformed: FloatArray
    exposure: FloatArray
    within: FloatArray
    between: FloatArray


class Sandwich:
    """The jackknife form of the sandwich: each row's or cluster's influence is corrected for its leverage."""

    def __init__(self, fit: Decomposition, gamma: float) -> None:
        self.fit, self.gamma = fit, gamma
        self.root_n = np.sqrt(len(fit.endog))
        self.coordinates = fit.coordinates(gamma)
        self.within_weight, self.between_weight = fit.weights(gamma)
        # Leverage has limits at γ = 0 and γ = ∞, and these bounds reach them without overflow.
        self.bounded_gamma = min(max(gamma, 1e-10), 1e10)
        self.imbalance = fit.within_outcome - fit.within * self.coordinates
        self.to_params = np.zeros((len(fit.mean), len(self.coordinates) + 1))
        self.to_params[0] = np.append(1 / self.root_n, -fit.mean[:-1] @ fit.directions)
        self.to_params[1:, 1:] = fit.directions

    def by_row(self) -> Covariance:
        """For independent rows. At γ = 1 this is HC3."""

        def summarise(block: Block, *aligned: np.ndarray) -> list[np.ndarray]:
            terms = self._terms(block, *aligned)
            leverage = np.maximum(_row_squares(terms.plain), _row_squares(terms.transformed))
            alone = leverage > SATURATED
            changes = terms.scores * (~alone / (1 - np.minimum(leverage, SATURATED)))[:, None]
            shares = (terms.exposure @ self.to_params.T) ** 2
            lone = self._loads_on(terms.exposure[alone])
            return [changes.T @ changes, shares.sum(axis=0), _row_squares(shares.T), lone]

        blocks = map_blocks(summarise, self.fit.exog, *self._aligned(None), width=12 * len(self.to_params))
        meat, total, squares, lone = reduce(lambda a, b: list(map(np.add, a, b)), blocks)
        return Covariance(self.to_params @ meat @ self.to_params.T, meat, _effective_df(total, squares), lone)

    def by_cluster(self, groups: IntArray) -> Covariance:
        """For independent clusters, coded from 0 without gaps. At γ = 1 this is close to CR3."""
        n_groups, aligned = groups.max() + 1, self._aligned(groups)

        def summarise(block: Block, codes: IntArray, *aligned: np.ndarray) -> tuple[IntArray, FloatArray]:
            terms = self._terms(block, *aligned)
            shares = (terms.exposure @ self.to_params.T) ** 2
            present, local = np.unique(codes, return_inverse=True)
            members = sparse.csc_array((np.ones(len(codes)), local, np.arange(len(codes) + 1)))
            values = np.column_stack([terms.scores, terms.transformed**2, _row_squares(terms.plain), shares])
            return present, members @ values

        n_params, width = self.to_params.shape
        sums = np.zeros((n_groups, 2 * width + 1 + n_params))
        for present, values in map_blocks(summarise, self.fit.exog, groups, *aligned, width=12 * n_params):
            sums[present] += values
        scores, leverage, plain, shares = np.split(sums, np.cumsum([width, width, 1]), axis=1)
        changes = scores / (1 - np.minimum(leverage, HEAVY))
        lone = np.zeros(len(self.to_params), dtype=bool)
        for group in np.flatnonzero(np.maximum(leverage.sum(axis=1), plain[:, 0]) > HEAVY):
            changes[group], alone = self._leave_out(np.flatnonzero(groups == group), scores[group], aligned)
            lone |= alone
        changes *= np.sqrt(1 - 1 / n_groups)
        of_params = changes @ self.to_params.T
        freedom = _effective_df(shares.sum(axis=0), _row_squares(shares.T))
        return Covariance(of_params.T @ of_params, changes.T @ changes, freedom, lone)

    def moving_scores(self, chosen: IntArray, groups: IntArray | None) -> Callable[[IntArray], FloatArray]:
        """A function from rows to their influence on each coefficient, of shape (rows, p + 1, 1 + chosen).

        The last axis has the influence at the estimate, and then its slope along each `chosen` direction.
        """
        fit, aligned = self.fit, self._aligned(groups)
        follows = self._residual_shares()
        pulls = fit.within * self.between_weight

        def scores(rows: IntArray) -> FloatArray:
            inflation, *rest = (values[rows] for values in aligned)
            terms = self._terms(take_rows(fit.exog, rows), inflation, *rest)
            within = terms.within * inflation[:, None]
            to_slopes = self.to_params[:, 1:].T
            factors = [
                terms.exposure @ self.to_params.T,
                ((terms.between + within) * self.between_weight) @ to_slopes,
                (within * (fit.between == 0)) @ to_slopes,
            ]
            slopes = [-within, -terms.between * follows, terms.between * pulls]
            moves = np.stack(factors, axis=2) @ np.stack([slope[:, chosen] for slope in slopes], axis=1)
            return np.concatenate([(terms.scores @ self.to_params.T)[:, :, None], moves], axis=2)

        return scores

    @property
    def spare_rank(self) -> float:
        """The dimensions of the anchors that the covariates don't use up."""
        return max(self.fit.projection.rank - self.between_weight @ self.fit.between, 0)

    def noise_bias(self) -> FloatArray:
        """How far the noise that `P` absorbs moves the coefficients from those of unlimited rows."""
        fit = self.fit
        absorbed = self.spare_rank / max(len(fit.endog) - fit.projection.rank - 1, 1)
        gain = (self.between_weight - self.within_weight) * (fit.between > 0) * absorbed
        return self.to_params[:, 1:] @ (gain * self.imbalance / np.maximum(1 - gain * fit.within, 0.25))

    def noise_share(self) -> FloatArray:
        """How much each coefficient rests on differences between anchors that are noise.

        At γ = ∞ it is one over the first-stage F statistic, averaged over the directions.
        """
        fit = self.fit
        # Directions come strongest first, and each leaves the next one dimension fewer to find noise in.
        spare = max(fit.projection.rank, len(fit.between)) - np.arange(len(fit.between))
        absorbed = spare / max(len(fit.endog) - fit.projection.rank - 1, 1)
        noise = absorbed * fit.within * np.maximum(self.between_weight - self.within_weight, 0)
        variances = self.within_weight**2 * fit.within + self.between_weight**2 * fit.between
        parts = self.to_params**2 * np.append(1, variances)
        shares = parts[:, 1:] @ (noise * self.between_weight * fit.between)
        return np.divide(shares, parts.sum(axis=1), out=np.zeros_like(shares), where=shares > 0)

    def _residual_shares(self) -> FloatArray:
        """How far r̂ follows a hypothesis that moves along each direction, from 0 to 1.

        The hypothesis breaks the equation `x̂ᵀr̂ = 0`, and noise in either factor may be why. The share is that of
        x̂ in the product's variance. It errs high, with a dimension of noise added to r̂ and the least residual
        variance of any hypothesis. Where the fit can leave no r̂, as in Anderson and Rubin's test, it is 0.
        """
        fit = self.fit
        within, between = fit.residual_squares(self.gamma)
        of_covariate = fit.within * (between + min(self.spare_rank, 1) * within / len(fit.endog))
        of_residual = fit.between * fit.residual_squares(0)[0]
        return of_covariate / np.maximum(of_covariate + of_residual, 1e-300)

    def _aligned(self, groups: IntArray | None) -> tuple[np.ndarray, ...]:
        # At γ = 1 the projection plays no part, so the correction for it fades out there.
        fade = min(abs(self.gamma - 1), 1)
        return (1 + fade * (within_inflation(self.fit.projection, groups) - 1), *self.fit.aligned)

    def _terms(self, block: Block, inflation: FloatArray, *aligned: np.ndarray) -> _Terms:
        fit = self.fit
        within, between = fit.split(block, *aligned)
        x_within = within[:, :-1] @ (fit.directions * (fit.within > 0))
        x_between = between[:, :-1] @ (fit.directions * (fit.between > 0))
        r_within = within[:, -1] - x_within @ self.coordinates
        r_between = between[:, -1] - x_between @ self.coordinates

        exposure = x_within * self.within_weight + x_between * self.between_weight
        scores = exposure * (inflation * r_within)[:, None]
        scores += (x_between + x_within * inflation[:, None]) * self.between_weight * r_between[:, None]
        if (unmoved := fit.between == 0).any():
            pull = inflation * self._pull(x_between, between[:, -1])
            scores[:, unmoved] += x_within[:, unmoved] * pull[:, None]

        constant = np.full(len(scores), 1 / self.root_n)
        within_root, between_root = np.sqrt(fit.weights(self.bounded_gamma))
        transformed = x_within * within_root + x_between * between_root
        scores = np.column_stack([constant * (r_within + r_between), scores])
        plain, transformed, exposure = (
            np.column_stack([constant, part]) for part in (x_within + x_between, transformed, exposure)
        )
        return _Terms(scores, plain, transformed, exposure, x_within, x_between)

    def _pull(self, x_between: FloatArray, y_between: FloatArray) -> FloatArray:
        """`γ r̂` for the directions that the anchors don't move, in a form that stays finite at γ = ∞.

        The covariates leave part of `r̂` unexplained only if such a direction is orthogonal to the anchors by
        design. It then is in every sample, so γ doesn't magnify that part.
        """
        inverse = np.divide(
            1, self.fit.between, out=np.zeros_like(self.imbalance), where=self.fit.between > 0
        )
        unexplained = y_between - x_between @ (inverse * self.fit.between_outcome)
        return min(self.gamma, 1) * unexplained - x_between @ (inverse * self.imbalance)

    def _leave_out(
        self, rows: IntArray, score: FloatArray, aligned: tuple[np.ndarray, ...]
    ) -> tuple[FloatArray, BoolArray]:
        """The change of the coordinates without some rows, and the coefficients that need those rows."""
        plain: FloatArray = np.empty((0, len(score)))
        transformed = plain
        for part in spans(len(rows), max(1, BLOCK_BYTES // (96 * len(self.to_params)))):
            terms = self._terms(take_rows(self.fit.exog, rows[part]), *(each[rows[part]] for each in aligned))
            plain = triangle(np.vstack([plain, terms.plain]))
            transformed = triangle(np.vstack([transformed, terms.transformed]))
        _, singular, right = np.linalg.svd(plain, full_matrices=False)
        lone = self._loads_on(right[singular**2 > SATURATED])

        gamma = self.bounded_gamma
        length = np.sqrt(np.append(gamma, self.fit.within + gamma * self.fit.between))
        _, singular, right = np.linalg.svd(transformed, full_matrices=False)
        leverage, alone = singular**2, singular**2 > SATURATED
        gain = ~alone * leverage / (1 - np.minimum(leverage, SATURATED))
        change = score + (gain * (right @ (score * length))) @ right / length
        return change, lone | self._loads_on(right[alone] / length)

    def _loads_on(self, directions: FloatArray) -> BoolArray:
        """The coefficients that change along any of some directions, given as rows."""
        sizes = np.outer(_row_squares(directions), _row_squares(self.to_params))
        return np.any((directions @ self.to_params.T) ** 2 > 1e-12 * sizes, axis=0)


def within_inflation(projection: Projection, groups: IntArray | None) -> FloatArray:
    """Undoes the shrinkage of a row's within parts by its own, or its cluster's, share in the projection."""
    kept = 1 - _row_squares(projection.basis)
    for codes in projection.levels.T:
        own: IntArray = np.ones(len(codes), int)
        if groups is not None:
            cells = groups.astype(np.int64) * len(projection.counts) + codes
            _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
            own = sizes[cell]
        # A cluster that holds a whole level sums its within parts without loss.
        kept *= 1 - own / projection.counts[codes] * (own < projection.counts[codes])
    return 1 / np.sqrt(np.maximum(kept, 1e-4))


def _effective_df(total: FloatArray, squares: FloatArray) -> FloatArray:
    return np.maximum(np.divide(total**2, squares, out=np.ones_like(total), where=squares > 0) - 1, 1)


def _row_squares(values: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->i", values, values)
