"""The one decorator for numba kernels, with a cache on disk that is never stale and never needed."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

_IMPORTED = re.compile(rb"^(?:from|import) causalmatch\b([\w.]*)", re.MULTILINE)


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit(cache=True, nogil=True, **options)`, as `@compiled` or `@compiled(inline="always")`."""
    if function is None:
        return partial(compiled, **options)
    options["no_cfunc_wrapper"] = True
    try:
        # numba watches only a kernel's own file, though helpers and constants from others are compiled into it.
        # It names the cache after the function, so this gives each state of those sources files of its own.
        function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
        return numba.njit(function, cache=True, nogil=True, **options)
    except (OSError, RuntimeError):
        # There is no source to read, or no folder to write to.
        return numba.njit(function, nogil=True, **options)


# Reference counts and rewrites of array expressions take a good part of the time to compile, and kernels need neither.
_BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel = partial(compiled, **_BARE)
"""Compiles a function that Python calls, and that allocates nothing."""

inlined = numba.njit(**_BARE, **_INLINED)
"""Compiles a step of a kernel."""


@cache
def _digest(module: Path) -> str:
    """A hash of the processor, a module, and all that it imports from this package, however indirectly."""
    # numba numbers its files without a lock, so two processors that compile at once could get each other's code.
    processor = cpu_target.target_context.codegen().magic_tuple()
    files, digest = [module], hashlib.sha256(repr(processor).encode())
    for file in files:
        source = file.read_bytes()
        digest.update(source)
        for name in _IMPORTED.findall(source):
            path = Path(__file__).parent.joinpath(*name.decode().split("."))
            found = sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
            files += [each for each in found if each not in files]
    return digest.hexdigest()[:12]
