"""Gaussian process regression in each arm: exact, or on landmarks (the Nyström method) for many rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, cholesky, lapack

from causalmatch.contracts import Block, BoolArray, FloatArray, IntArray, OutcomeModel
from causalmatch.data.blocks import dense, map_blocks, map_taken, sum_blocks, take_rows
from causalmatch.learners.inner_products import InnerProducts
from causalmatch.learners.kernels import INTERCEPT_VARIANCE, Kernel, Points, invert, smooth_parts
from causalmatch.learners.left_out import equal_groups, pull_by_features
from causalmatch.learners.training import Training, group_means
from causalmatch.parallel import spans, thread_count

# Blocks of kernel values are kept this many times smaller than usual, so that they stay in cache.
NARROWING = 32


WIDEST_LINEAR = 1000
# With this many rows for each feature, leverages are too small to be worth a pass of their own.
AMPLE_ROWS = 200


class Process(ABC):
    """A Gaussian process fitted in each arm. Its predictions are linear in that arm's outcomes.

    Attributes
    ----------
    model : OutcomeModel
    means : (n, 2) floats
    residuals : (n,) floats
        Each with its own row left out, or its whole person.
    leverage : (n,) floats
        The weight of each outcome in its own fitted value.
    noise : (2,) floats
        The variance of each arm's outcomes around the function.
    holds_linear_part : bool
        False where landmarks stand in for the columns, and so miss most of a linear function.
    """

    training: Training
    model: OutcomeModel
    means: FloatArray
    residuals: FloatArray
    leverage: FloatArray
    noise: FloatArray
    holds_linear_part: bool = True

    @abstractmethod
    def posterior_variance(self, gaps: FloatArray) -> FloatArray:
        """Of `Σ gaps[:, arm] f` for each arm's function `f`, shape (2,)."""

    @abstractmethod
    def mean_leverages(self, arm: int, groups: IntArray) -> FloatArray:
        """How much of a shift in a group's outcomes reaches its mean fitted value.

        `groups` numbers the rows of `arm` from 0, with no number skipped.
        """

    @abstractmethod
    def without_groups(self, groups: IntArray) -> FloatArray:
        """`means`, with all rows of each row's group left out of both arms' fits."""

    @cached_property
    def held_out(self) -> FloatArray:
        """`means`, with each row left out of its own arm's fit, or its whole person out of both."""
        if self.training.person is not None:
            return self.without_groups(self.training.person)
        return np.where(self.training.in_arm, (self.training.endog - self.residuals)[:, None], self.means)

    def shared_error(self, clusters: IntArray) -> FloatArray:
        """The part of each prediction, shape (n, 2), that is its cluster's shared error, seen in other rows."""
        if self.training.person is not None:
            return self.held_out - self.without_groups(clusters)
        shared_error = np.zeros((clusters.max() + 1, 2))
        for arm, rows in enumerate(self.training.in_arm.T):
            present, groups = np.unique(clusters[rows], return_inverse=True)
            left_out = self.residuals[rows]
            in_sample = group_means(left_out * (1 - self.leverage[rows]), groups)
            shared = in_sample / (1 - self.mean_leverages(arm, groups)).clip(1e-12)[groups]
            shared_error[present[groups], arm] = shared - group_means(left_out, groups)
        return shared_error[clusters]

    def _leave_people_out(self) -> None:
        if self.training.person is not None:
            self.residuals = self.training.endog - self.held_out[self.training.in_arm]


@dataclass(frozen=True)
class ExactModel:
    """A weighted sum of kernels around the training rows. `dual` has shape (n, 2)."""

    kernel: Kernel
    centres: Points
    dual: FloatArray

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return np.vstack(list(map_blocks(self._predict, exog, width=NARROWING * len(self.dual))))

    def _predict(self, block: Any) -> FloatArray:
        return np.einsum(
            "aij,ja->ia", self.kernel.covariances(self.kernel.points(block), self.centres), self.dual
        )


class ExactProcess(Process):
    """Time grows with the cube of the rows, and memory with their square."""

    def __init__(self, training: Training, kernel: Kernel) -> None:
        self.training, n_rows = training, len(training.endog)
        centres = kernel.points(take_rows(training.exog, slice(None)))
        blocks = map_blocks(
            lambda block: kernel.covariances(kernel.points(block), centres),
            training.exog,
            width=NARROWING * n_rows,
            n_jobs=training.n_jobs,
        )
        self._prior, done = np.empty((2, n_rows, n_rows)), 0
        for block in blocks:
            self._prior[:, done : done + block.shape[1]] = block
            done += block.shape[1]
        self._arms = [np.flatnonzero(rows) for rows in training.in_arm.T]
        self.noise, self._precisions = kernel.noise, []
        dual = np.zeros((n_rows, 2))
        self.residuals, self.leverage = np.empty(n_rows), np.empty(n_rows)
        for arm, rows in enumerate(self._arms):
            covariance = self._prior[arm][np.ix_(rows, rows)]
            covariance.flat[:: len(rows) + 1] += kernel.noise[arm]
            precision = invert(covariance)
            dual[rows, arm] = precision @ training.endog[rows]
            self.residuals[rows] = dual[rows, arm] / precision.diagonal()
            self.leverage[rows] = 1 - kernel.noise[arm] * precision.diagonal()
            self._precisions.append(precision)
        self.model = ExactModel(kernel, centres, dual)
        self.means, self._dual = self._times_prior(dual), dual
        self._leave_people_out()

    def without_groups(self, groups: IntArray) -> FloatArray:
        means = self.means.copy()
        for arm, own in enumerate(self._arms):
            # Rows of the other arm point at any row of this one, and are masked.
            place = np.zeros(len(groups), np.intp)
            place[own] = np.arange(len(own))
            for rows in equal_groups(groups, len(groups)):
                seen, places = self.training.in_arm[rows, arm], place[rows]
                within = self._precisions[arm][places[:, :, None], places[:, None, :]]
                within = np.where(seen[:, :, None] & seen[:, None, :], within, np.eye(rows.shape[1]))
                errors = np.linalg.solve(within, self._dual[rows, arm, None])
                change = self._precisions[arm][places].mT @ errors
                means[rows, arm] -= (self._prior[arm][rows[..., None], own] @ change)[..., 0]
        return means

    def posterior_variance(self, gaps: FloatArray) -> FloatArray:
        shared = self._times_prior(gaps)
        learned = [
            shared[rows, arm] @ self._precisions[arm] @ shared[rows, arm]
            for arm, rows in enumerate(self._arms)
        ]
        return np.sum(gaps * shared, axis=0) - learned

    def mean_leverages(self, arm: int, groups: IntArray) -> FloatArray:
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        sums = (members * (members @ self._precisions[arm])).sum(axis=1)
        return 1 - self.noise[arm] * sums / np.bincount(groups)

    def _times_prior(self, columns: FloatArray) -> FloatArray:
        return np.column_stack([prior @ column for prior, column in zip(self._prior, columns.T, strict=True)])


@dataclass(frozen=True)
class Basis:
    """The features of each arm: exact ones, then kernels around `landmarks`."""

    kernel: Kernel
    landmarks: Points

    @classmethod
    def fit(cls, training: Training, kernel: Kernel) -> Self:
        """Take fewer landmarks as rows grow, and more where they must stand in for the linear part."""
        n_rows, n_columns = training.exog.shape
        if n_columns > WIDEST_LINEAR:
            count = np.clip(np.sqrt(6e10 / n_rows), 500, 2000)
        else:
            # Among many columns a few landmarks explain little, and the other parts take the time.
            least = max(32, 160 - 2 * n_columns)
            # Among few, the splines fit what more landmarks would.
            most = np.clip(2 * n_columns, 200, 600)
            count = 0 if kernel.linear else np.clip(min(np.sqrt(6e9 / n_rows), 3e7 / n_rows), least, most)
        rows = training.subsample(int(count), training.distinct)
        return cls(kernel, kernel.points(take_rows(training.exog, rows)))

    def features(self, block: Block) -> tuple[FloatArray, FloatArray]:
        """The exact features, shape (rows, e), and each arm's landmark features, shape (2, rows, m)."""
        points = self.kernel.points(block)
        return np.hstack(self._exact(points)), self._near(points)

    def arm_features(self, block: Block, arm: int) -> FloatArray:
        """Shape (rows, e + m)."""
        points = self.kernel.points(block)
        return np.hstack([*self._exact(points), self._near(points)[arm]])

    def moments(self, block: Block, in_arm: BoolArray, endog: FloatArray) -> FloatArray:
        """Each arm's `ΦᵀΦ`, with `yᵀΦ` as a last row."""
        moments = []
        for arm, rows in enumerate(map(np.flatnonzero, in_arm.T)):
            features = self.arm_features(block[rows], arm)
            moments.append(np.vstack([features.T @ features, endog[rows] @ features]))
        return np.array(moments)

    def totals(self, block: Block, weights: FloatArray) -> FloatArray:
        """Each arm's features, summed with its column of `weights`: shape (2, e + m)."""
        used = np.flatnonzero(weights.any(axis=1))
        exact, near = self.features(block[used])
        return np.hstack([weights[used].T @ exact, np.einsum("ia,aij->aj", weights[used], near)])

    def prior_roots(self) -> list[FloatArray]:
        """For each arm, an upper triangular `R` such that its coefficients have the prior covariance `R Rᵀ`."""
        widths = [part.shape[1] for part in self._exact(self.landmarks)]
        roots = []
        for variances, gram in zip(self.kernel.variances.T, self._near(self.landmarks), strict=True):
            exact = np.repeat(np.r_[INTERCEPT_VARIANCE, variances, 0][:4], widths)
            factor = cholesky(gram + (1e-6 * gram.trace() + 1e-12) * np.eye(len(gram)))
            roots.append(block_diag(np.diag(np.sqrt(exact)), lapack.dtrtri(factor)[0]))
        return roots

    @property
    def is_wide(self) -> bool:
        """Do the landmarks stand in for the linear part too?"""
        return self.landmarks.scaled.shape[1] > WIDEST_LINEAR

    def _exact(self, points: Points) -> list[FloatArray]:
        linear = dense(points.scaled[:, :0] if self.is_wide else points.scaled)
        return [np.ones((len(linear), 1)), linear, points.suspects, points.curves]

    @cached_property
    def _inner_products(self) -> InnerProducts:
        return InnerProducts(self.landmarks.scaled)

    def _near(self, points: Points) -> FloatArray:
        inner = self._inner_products(points.scaled)
        parts = [] if self.kernel.linear else smooth_parts(inner, points, self.landmarks)
        variances = self.kernel.variances
        return np.tensordot(np.vstack([variances[0] * self.is_wide, variances[3:]]).T, [inner, *parts], 1)


@dataclass(frozen=True)
class LandmarkModel:
    """Coefficients of shape (e + m, 2) on a basis."""

    basis: Basis
    coefficients: FloatArray

    def predict(self, exog: Any) -> FloatArray:
        """Return the expected outcomes of a block of rows, shape (rows, 2)."""
        return np.vstack(list(map_blocks(self._predict, exog, width=16 * len(self.coefficients))))

    def _predict(self, block: Block) -> FloatArray:
        return self.of_features(*self.basis.features(block))

    def of_features(self, exact: FloatArray, near: FloatArray) -> FloatArray:
        """The same, from what `Basis.features` gives."""
        first, rest = np.split(self.coefficients, [exact.shape[1]])
        return exact @ first + np.einsum("aij,ja->ia", near, rest)


class LandmarkProcess(Process):
    """Time and memory grow linearly with the rows."""

    model: LandmarkModel

    def __init__(self, training: Training, kernel: Kernel) -> None:
        self.training, self._basis = training, Basis.fit(training, kernel)
        roots, self.holds_linear_part = self._basis.prior_roots(), not self._basis.is_wide
        self._width = len(roots[0])
        moments = self._sum(self._basis.moments, training.in_arm, training.endog)
        self.noise, self._whiteners, coefficients = kernel.noise.copy(), [], []
        for arm, root in enumerate(roots):
            gram = _times_triangle(_times_triangle(moments[arm, :-1], root).T, root)
            # Noiseless outcomes would leave the penalty below the rounding error of the sums.
            self.noise[arm] = max(self.noise[arm], 1e-11 * gram.trace())
            factor = cholesky(gram + self.noise[arm] * np.eye(len(gram)))
            inverse = lapack.dtrtri(factor)[0]
            coefficients.append(root @ (inverse @ (moments[arm, -1] @ root @ inverse)))
            self._whiteners.append(_times_triangle(root, inverse))
        self.model = LandmarkModel(self._basis, np.column_stack(coefficients))
        self.means, self.leverage = self._means_and_leverage()
        self.residuals = (training.endog - self.means[training.in_arm]) / (1 - self.leverage)
        self._leave_people_out()

    def without_groups(self, groups: IntArray) -> FloatArray:
        training, means = self.training, self.means.copy()
        residuals = training.endog - self.means[training.in_arm]
        for rows in equal_groups(groups, max(self._width, training.exog.shape[1] // 8)):
            exact, near = self._basis.features(take_rows(training.exog, rows.ravel()))
            for arm, whitener in enumerate(self._whiteners):
                features = _times_triangle(np.hstack([exact, near[arm]]), whitener).reshape(*rows.shape, -1)
                means[rows, arm] -= pull_by_features(features, training.in_arm[rows, arm], residuals[rows])
        return means

    def posterior_variance(self, gaps: FloatArray) -> FloatArray:
        totals = self._sum(self._basis.totals, gaps)
        whitened = [totals[arm] @ self._whiteners[arm] for arm in (0, 1)]
        variance = self.noise * np.square(whitened).sum(axis=1)
        return variance if self.holds_linear_part else variance + self._linear_variance(gaps)

    def _linear_variance(self, gaps: FloatArray) -> FloatArray:
        """What a ridge regression on all columns would leave, if they were uncorrelated."""
        training, scaler, variances = self.training, self.training.scaler, self._basis.kernel.variances
        imbalance = self._sum(lambda block, part: scaler.shift(block).T @ part, gaps)
        # Among so many columns the smooth kernels are all but linear too.
        prior = (variances[0] + variances[3:].sum(axis=0)) / (scaler.row_norm**2 or 1.0)
        information = np.outer(scaler.variance, training.in_arm.sum(axis=0) / self.noise)
        return np.sum(np.square(imbalance) / (1 / prior + information), axis=0)

    def mean_leverages(self, arm: int, groups: IntArray) -> FloatArray:
        order = np.argsort(groups, kind="stable")
        rows, groups = np.flatnonzero(self.training.in_arm[:, arm])[order], groups[order]
        basis, whitener = self._basis, self._whiteners[arm]

        def group_sums(block: Block, members: IntArray) -> tuple[IntArray, FloatArray, FloatArray]:
            present, starts = np.unique(members, return_index=True)
            sums = np.add.reduceat(basis.arm_features(block, arm), starts) @ whitener
            return present, np.square(sums).sum(axis=1), sums[[0, -1]]

        squares, last, carried = np.zeros(groups[-1] + 1), -1, np.zeros(self._width)
        blocks = map_taken(group_sums, self.training.exog, rows, groups, width=4 * self._width)
        for present, squared, (head, tail) in blocks:
            squares[present] = squared
            # A group may have begun in an earlier block.
            if present[0] == last:
                head = head + carried
                squares[last] = head @ head
            last, carried = present[-1], head if len(present) == 1 else tail
        return squares / np.bincount(groups)

    def _sum(self, function: Callable[..., FloatArray], *aligned: Any) -> FloatArray:
        return sum_blocks(function, self.training.exog, *aligned, **self._options)

    def _stack(self, function: Callable[..., FloatArray], *aligned: Any) -> FloatArray:
        return np.concatenate(list(map_blocks(function, self.training.exog, *aligned, **self._options)))

    @property
    def _options(self) -> dict[str, Any]:
        """Blocks have enough rows to be worth a Gram matrix each, so threads are few to bound the memory."""
        threads = min(thread_count(self.training.n_jobs), 8)
        return {"width": 3000, "n_jobs": threads, "label": "Outcome model"}

    def _means_and_leverage(self) -> tuple[FloatArray, FloatArray]:
        model, in_arm = self.model, self.training.in_arm
        arms = np.flatnonzero(in_arm.sum(axis=0) < AMPLE_ROWS * self._width).tolist()
        whiteners = {arm: self._whiteners[arm] for arm in arms}

        def evaluate(block: Block, in_arm: BoolArray) -> FloatArray:
            (exact, near), leverage = model.basis.features(block), np.zeros(len(in_arm))
            for arm, whitener in whiteners.items():
                rows = np.flatnonzero(in_arm[:, arm])
                whitened = _times_triangle(np.hstack([exact[rows], near[arm, rows]]), whitener)
                leverage[rows] = np.einsum("ij,ij->i", whitened, whitened)
            return np.column_stack([model.of_features(exact, near), leverage])

        def in_cache(block: Block, in_arm: BoolArray) -> FloatArray:
            return np.vstack(list(map_blocks(evaluate, block, in_arm, width=16 * self._width)))

        values = self._stack(in_cache, in_arm)
        return values[:, :2], values[:, 2].clip(max=1 - 1e-12)


def _times_triangle(matrix: FloatArray, upper: FloatArray) -> FloatArray:
    """`matrix @ upper` for an upper triangular matrix, without most of its zeros. scipy's `dtrmm` holds the GIL."""
    return np.hstack([matrix[:, : part.stop] @ upper[: part.stop, part] for part in spans(len(upper), 128)])
