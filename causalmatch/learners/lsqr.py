"""LSQR (Paige and Saunders 1982) for several ridge penalties at the price of one."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from causalmatch.contracts import FloatArray

TOLERANCE = 1e-5
MOST_STEPS = 100


def damped_solutions(design: LinearOperator, endog: FloatArray, damps: FloatArray) -> FloatArray:
    """For each of the positive `damps`, the `x` that minimises `|endog - design x|² + damp² |x|²`, as a row.

    The products with `design`, which take nearly all the time, don't depend on the penalty, so they are shared.
    Each solution stops by the paper's rule for least squares, and the names are the paper's too.
    """
    # Left alone, the vectors lose their orthogonality, and the rounding of another row order then moves the
    # solutions in the fourth digit. To keep the shorter ones orthogonal is enough.
    n_rows, n_columns = design.shape
    basis = _Basis(min(n_rows, n_columns))
    left, right = (basis.add, _normalised) if n_rows < n_columns else (_normalised, basis.add)
    beta, u = left(endog)
    alpha, v = right(design.rmatvec(u))
    x, w = np.zeros((len(damps), len(v))), np.tile(v, (len(damps), 1))
    rho_bar, phi_bar = np.full(len(damps), alpha), np.full(len(damps), beta)
    design_square, penalty_square = np.zeros((2, len(damps)))
    unsolved = np.full(len(damps), alpha > 0)
    for _ in range(MOST_STEPS):
        if not unsolved.any():
            break
        beta, u = left(design.matvec(v) - alpha * u)
        design_square += alpha**2 + beta**2 + damps**2
        alpha, v = right(design.rmatvec(u) - beta * v)
        # One rotation takes out the penalty, and the next the entry below the diagonal.
        damped = np.hypot(rho_bar, damps)
        penalty_square += np.square(phi_bar * damps / damped)
        phi_bar = phi_bar * rho_bar / damped
        rho = np.hypot(damped, beta)
        cosine, sine = damped / rho, beta / rho
        phi, phi_bar, rho_bar = cosine * phi_bar, sine * phi_bar, -cosine * alpha
        x += (unsolved * phi / rho)[:, None] * w
        w = v - (sine * alpha / rho)[:, None] * w
        gradient = alpha * np.abs(sine * phi)
        unsolved &= gradient > TOLERANCE * np.sqrt(design_square * (phi_bar**2 + penalty_square))
    return x


class _Basis:
    """Orthonormal vectors, one for each step."""

    def __init__(self, length: int) -> None:
        self._vectors, self._count = np.empty((MOST_STEPS + 1, length)), 0

    def add(self, vector: FloatArray) -> tuple[float, FloatArray]:
        """The length and the direction of the part of `vector` that is new."""
        earlier = self._vectors[: self._count]
        length, direction = _normalised(vector - (earlier @ vector) @ earlier)
        self._vectors[self._count] = direction
        self._count += 1
        return length, direction


def _normalised(vector: FloatArray) -> tuple[float, FloatArray]:
    length = float(np.linalg.norm(vector))
    return length, vector / (length or 1.0)
