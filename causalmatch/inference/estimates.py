"""A vector of estimates with its influence matrix. Every table, test and interval is read from one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from causalmatch.contracts import FloatArray
from causalmatch.exceptions import entry, require_memory
from causalmatch.parallel import run_tasks, spans

SIGNS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Estimates:
    """`k` estimates, whose covariance is `influence.T @ influence + extra`. With neither, it is unknown.

    Attributes
    ----------
    values : (k,) floats
    labels : k strings
    influence : (terms, k) floats, optional
        Independent terms of the estimates' errors: one for each row, each cluster or each bootstrap draw.
    extra : (k, k) floats, optional
        The covariance that no term shows.
    df : float, or (k,) floats
        The degrees of freedom of the Student t behind intervals and tests. Infinite for the normal.
    """

    values: FloatArray
    labels: Sequence[str]
    influence: FloatArray | None = None
    extra: FloatArray | None = None
    df: Any = np.inf

    @property
    def covariance(self) -> FloatArray:
        """Shape (k, k), and NaN where it is unknown."""
        if self.influence is None:
            return np.full((len(self.values),) * 2, np.nan) if self.extra is None else self.extra
        return self.influence.T @ self.influence + (0 if self.extra is None else self.extra)

    @property
    def errors(self) -> FloatArray:
        """The standard errors."""
        if self.influence is None and self.extra is None:
            return np.full(len(self.values), np.nan)
        return np.sqrt(np.diag(self.covariance))

    @property
    def pvalues(self) -> FloatArray:
        """Two-sided p-values against zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * stats.t.sf(np.abs(self.values) / self.errors, self.df)

    def limits(self, alpha: float) -> FloatArray:
        """Intervals at level `1 - alpha`, shape (k, 2)."""
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must be between 0 and 1, as 0.05 is for a 95% interval; got {alpha!r}.")
        reach = stats.t.isf(alpha / 2, self.df) * self.errors
        return np.column_stack([self.values - reach, self.values + reach])

    def contrast(self, matrix: Any, labels: Sequence[str]) -> Self:
        """The linear combinations `matrix @ values`. Each has the least degrees of freedom among its parts.

        A NaN among the estimates spreads to all of them, so `select` those that are needed first.
        """
        matrix = np.atleast_2d(matrix)
        return type(self)(
            matrix @ self.values,
            labels,
            None if self.influence is None else self.influence @ matrix.T,
            None if self.extra is None else matrix @ self.extra @ matrix.T,
            np.where(matrix != 0, self.df, np.inf).min(axis=1) if np.ndim(self.df) else self.df,
        )

    def select(self, *labels: str) -> Self:
        """Only the named estimates."""
        kept = [list(self.labels).index(label) for label in labels]
        return type(self)(
            self.values[kept],
            labels,
            None if self.influence is None else self.influence[:, kept],
            None if self.extra is None else self.extra[np.ix_(kept, kept)],
            self.df[kept] if np.ndim(self.df) else self.df,
        )

    def transform(self, function: Callable[[FloatArray], FloatArray], slopes: FloatArray) -> Self:
        """`function` of each estimate, by the delta method. `slopes` are its derivatives at the values."""
        return replace(self.contrast(np.diag(slopes), self.labels), values=function(self.values))

    def bootstrapped(self, reps: int, rng: np.random.Generator) -> Self:
        """The same values, with `reps` draws of the weighted bootstrap of Otsu and Rai (2017) as their terms.

        Resampling rows and matching again is inconsistent (Abadie and Imbens 2008). Here the design stays fixed,
        and each independent term gets a random sign.
        """
        assert self.influence is not None
        width = len(self.values)
        require_memory(
            32 * reps * width, f"A bootstrap of {reps:,} draws", f"Lower {entry('cov_kwds', 'reps')}."
        )
        terms, normal = _in_fixed_order(self.influence), [rng.standard_normal(reps)]

        def perturb(part: slice) -> FloatArray:
            count = part.stop - part.start
            bits = np.unpackbits(
                np.frombuffer(rng.bytes(-(-count * reps // 8)), np.uint8), count=count * reps
            )
            return 2 * np.einsum("ik,ij->jk", terms[part], bits.reshape(count, reps)) - terms[part].sum(
                axis=0
            )

        parts = spans(len(terms), max(1, SIGNS_AT_ONCE // reps))
        draws = sum(run_tasks(perturb, parts, n_jobs=1, label="Bootstrap"), np.zeros((reps, width)))
        if self.extra is not None:
            draws += np.column_stack([*normal, *rng.standard_normal((width - 1, reps))]) @ _root(self.extra)
        return replace(self, influence=draws / np.sqrt(reps), extra=None)


def satterthwaite(variances: FloatArray) -> float:
    """The degrees of freedom of a sum of centred squares whose expectations are in these proportions."""
    return max(float(variances.sum() ** 2 / np.square(variances).sum()) - 1, 1.0)


def _in_fixed_order(terms: FloatArray) -> FloatArray:
    """The terms that aren't zero, with signs and an order that the order of the rows can't change."""
    terms = terms[terms.any(axis=1)]
    keys = (terms / np.abs(terms).max(initial=1e-300)).round(10)
    signs = np.sign(keys[np.arange(len(keys)), np.argmax(keys != 0, axis=1)])[:, None]
    return (terms * signs)[np.lexsort(-(keys * signs).T[::-1])]


def _root(covariance: FloatArray) -> FloatArray:
    """An upper triangular `R` with `Rᵀ R = covariance`, which may be singular."""
    left, root = covariance.copy(), np.zeros_like(covariance)
    for row in range(len(left)):
        if left[row, row] > 1e-12 * covariance[row, row]:
            root[row, row:] = left[row, row:] / np.sqrt(left[row, row])
            left -= np.outer(root[row], root[row])
    return root
