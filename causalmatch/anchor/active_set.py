"""The lasso on a Gram matrix: coordinate descent finds the signs, and Newton steps find the values.

Coordinate descent alone crawls when γ is large, because γ multiplies the condition number.
"""

import numpy as np
from scipy import linalg

from causalmatch.compiled import compiled
from causalmatch.contracts import FloatArray

SWEEPS = 10
# Keeps the Cholesky factor defined when the active columns are collinear.
JITTER = 1e-12


def violations(coef: FloatArray, slope: FloatArray, penalty: FloatArray | float) -> FloatArray:
    """How far each coefficient is from optimal, where `slope` is minus the gradient of the smooth part."""
    return np.where(coef == 0, np.abs(slope) - penalty, np.abs(slope - penalty * np.sign(coef)))


def descend(gram: FloatArray, coef: FloatArray, slope: FloatArray, penalty: FloatArray) -> None:
    """Take one round of steps that lower the objective, updating `coef` and `slope` in place.

    `gram` is the (k, k) Hessian, scaled to a unit diagonal, and `penalty` is the weight of each `|coef|`.
    """
    if penalty.any():
        _sweep(gram, coef, slope, penalty, SWEEPS)
    active = np.flatnonzero((coef != 0) | (penalty == 0))
    if len(active) == 0:
        return
    hessian = gram[np.ix_(active, active)]
    hessian.flat[:: len(active) + 1] += JITTER
    lower, failed = linalg.lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
    if failed:
        return
    values = coef[active]
    _newton(lower.T, values, slope[active] - penalty[active] * np.sign(values), penalty[active])
    step = np.zeros_like(coef)
    step[active] = values - coef[active]
    coef[active] = values
    slope -= gram @ step


@compiled
def _sweep(gram: FloatArray, coef: FloatArray, slope: FloatArray, penalty: FloatArray, sweeps: int) -> None:
    for _ in range(sweeps):
        for j in range(len(coef)):
            free = coef[j] + slope[j]
            value = max(free - penalty[j], 0.0) + min(free + penalty[j], 0.0)
            change = value - coef[j]
            if change != 0:
                coef[j] = value
                for i in range(len(coef)):
                    slope[i] -= change * gram[j, i]


def _newton(upper: FloatArray, values: FloatArray, force: FloatArray, penalty: FloatArray) -> None:
    """Minimise with the signs held. A value that reaches zero stays there, and the rest go on."""
    moving = np.ones(len(values), dtype=bool)
    while True:
        step = linalg.cho_solve((upper.T, True), force, check_finite=False)
        crossing = np.flatnonzero(moving & (values * (values + step) < 0) & (penalty > 0))
        if len(crossing) == 0:
            values += step
            return
        shares = -values[crossing] / step[crossing]
        first, share = crossing[shares.argmin()], shares.min()
        values += share * step
        force *= 1 - share
        values[first], force[first], moving[first] = 0, 0, False
        _remove(upper, first)


@compiled
def _remove(upper: FloatArray, index: int) -> None:
    """Make a variable's row and column those of the identity in `upper.T @ upper`, by rotations."""
    spill = upper[index]
    for i in range(index + 1, len(upper)):
        length = (upper[i, i] ** 2 + spill[i] ** 2) ** 0.5
        cosine, sine = upper[i, i] / length, spill[i] / length
        row, rest = upper[i, i:], spill[i:]
        for j in range(len(row)):
            row[j], rest[j] = cosine * row[j] + sine * rest[j], cosine * rest[j] - sine * row[j]
    for i in range(len(upper)):
        upper[i, index] = upper[index, i] = 0.0
    upper[index, index] = 1.0
