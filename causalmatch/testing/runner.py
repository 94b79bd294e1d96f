"""The running of named checks, and the report of those that fail."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from causalmatch.contracts import Traits
from causalmatch.exceptions import CausalMatchWarning, check_choice

CHECKS = ("input", "contract", "determinism", "batch", "row_order", "pickle", "sparse", "recovery")
# After a failure of one of these, the others would only repeat it.
FOUNDATIONS = ("input", "contract")
ROUNDING = 1e-6


class ConformanceError(AssertionError):
    """A representation, a method or an estimator failed. `failures` maps each failed check to its reason."""

    def __init__(self, message: str, failures: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.failures = dict(failures or {})


def run_checks(instance: Any, checks: object, exempt: Collection[str], names: Sequence[str] = CHECKS) -> None:
    """Call `checks.check_NAME()` for each name that neither the caller nor the instance's class exempts."""
    skipped = [*_names(exempt), *_names(Traits.of(instance).exempt_checks)]
    for name in skipped:
        check_choice("An exempt check", name, names)
    errors: dict[str, Exception] = {}
    for name in (name for name in names if name not in skipped):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", CausalMatchWarning)
                getattr(checks, f"check_{name}")()
        except Exception as error:
            # The first check runs the code for the first time, so a crash there is no change of input.
            crashed = name == "input" and not isinstance(error, ConformanceError)
            errors["contract" if crashed else name] = error
            if name in FOUNDATIONS:
                break
    if errors:
        failures = {name: _reason(error) for name, error in errors.items()}
        lines = [f"  {name}: {reason}" for name, reason in failures.items()]
        raised = next((error for error in errors.values() if not isinstance(error, ConformanceError)), None)
        heading = f"{type(instance).__name__} failed {len(errors)} of the conformance checks."
        raise ConformanceError("\n".join([heading, *lines]), failures) from raised


def require(holds: Any, problem: str) -> None:
    """Fail the running check with `problem`. Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise ConformanceError(problem)


def require_close(found: Any, expected: Any, problem: str) -> None:
    """Fail unless the two differ by rounding alone, relative to a number's size or an array's spread."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    require(found.shape == expected.shape, problem)
    finite = expected[np.isfinite(expected)]
    size = np.ptp(finite) if finite.size > 1 else np.abs(finite).sum()
    require(np.allclose(found, expected, rtol=1e-9, atol=ROUNDING * size + 1e-12, equal_nan=True), problem)


def require_rowwise(function: Callable[[np.ndarray], np.ndarray], exog: np.ndarray, method: str) -> None:
    """Fail unless `function` gives each row the same result alone, in any block and in any position."""
    expected, n_rows = function(exog), len(exog)
    problem = f"{method} gives a row another result in {{}}. Learn every statistic of the data in fitting."
    for rows, where in [
        (np.arange(n_rows // 3), "a smaller block"),
        (shuffle(n_rows), "another position"),
        (np.array([n_rows - 1]), "a block of its own"),
    ]:
        placed = expected.copy()
        placed[rows] = function(exog[rows])
        require_close(placed, expected, problem.format(where))


def shuffle(n_rows: int) -> np.ndarray:
    """A fixed order of the rows."""
    return np.random.default_rng(1).permutation(n_rows)


def _names(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, ConformanceError) else f"{type(error).__name__}: {error}"
