"""LSQR (Paige and Saunders 1982) for several ridge penalties at the price of one."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from causalmatch.contracts import FloatArray

TOLERANCE = 1e-5
MOST_STEPS = 100


def damped_solutions(design: LinearOperator, endog: FloatArray, damps: FloatArray) -> FloatArray:
    """For each of the positive `damps`, the `x` that minimises `|endog - design x|² + damp² |x|²`, as a row.

    The products with `design`, which take nearly all the time, don't depend on the penalty, so they are shared.
    Each solution stops where `scipy.sparse.linalg.lsqr` would. The names are those of the paper.
    """
    beta, u = _normalised(endog)
    alpha, v = _normalised(design.rmatvec(u))
    x, w = np.zeros((len(damps), len(v))), np.tile(v, (len(damps), 1))
    rho_bar, phi_bar = np.full(len(damps), alpha), np.full(len(damps), beta)
    design_square, penalty_square = np.zeros((2, len(damps)))
    unsolved = np.full(len(damps), alpha > 0)
    for _ in range(MOST_STEPS):
        if not unsolved.any():
            break
        beta, u = _normalised(design.matvec(v) - alpha * u)
        design_square += alpha**2 + beta**2 + damps**2
        alpha, v = _normalised(design.rmatvec(u) - beta * v)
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


def _normalised(vector: FloatArray) -> tuple[float, FloatArray]:
    length = float(np.linalg.norm(vector))
    return length, vector / (length or 1.0)
