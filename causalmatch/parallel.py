"""Short tasks on threads, with a progress bar and a prompt answer to Ctrl-C."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from threading import Lock
from typing import Any, Literal, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")

QUIET_SECONDS = 3.0

on_worker = ContextVar("on_worker", default=False)
"""True inside a cluster's task, which has one thread to itself and nobody to show progress to."""

_held: ContextVar[frozenset[Literal["blas", "openmp"]]] = ContextVar("held", default=frozenset())


class _SharedLimit:
    """The limit of libraries that have one for the whole process. The last holder to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), 0
        self._before: dict[str, tuple[Any, int]] = {}

    @contextmanager
    def held(self, libraries: Iterable[Any]) -> Iterator[None]:
        try:
            with self._lock:
                self._holders += 1
                for library in libraries:
                    self._before.setdefault(library.filepath, (library, library.num_threads))
                    self._set(library, 1)
            yield
        finally:
            with self._lock:
                self._holders -= 1
                while self._before and not self._holders:
                    self._set(*self._before.popitem()[1])

    @staticmethod
    def _set(library: Any, count: int) -> None:
        # threadpoolctl lets only the thread that last limited OpenBLAS change it, and holders take turns.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(count)
        release(force=True)


_shared_limit = _SharedLimit()


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` asks for. None and -1 mean all cores."""
    if on_worker.get():
        return 1
    return cpu_count() if n_jobs is None or n_jobs == -1 else n_jobs


@contextmanager
def one_thread(pool: Literal["blas", "openmp"]) -> Iterator[None]:
    """Hold a library's own thread pool to one thread, here and in `run_tasks`. Holds may nest and overlap.

    It also serves as a decorator. After each product that it shared, BLAS keeps its threads spinning, which on
    small matrices or a busy machine costs more than it gains.
    """
    libraries = _libraries(len(sys.modules)).select(user_api=pool)
    own = [each for each in libraries.lib_controllers if _limits_each_thread(each)]
    with (
        _shared_limit.held(each for each in libraries.lib_controllers if each not in own),
        libraries.select(filepath=[each.filepath for each in own]).limit(limits=1),
    ):
        token = _held.set(_held.get() | {pool})
        try:
            yield
        finally:
            _held.reset(token)


def _limits_each_thread(library: Any) -> bool:
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return on_openmp or library.internal_api in ("openmp", "mkl")


def progress(items: Iterable[Any] | None = None, *, label: str | None, total: int) -> tqdm:
    """A bar for work that has a `label` and runs long, if a terminal or a notebook is there to show it."""
    watched = type(sys.stderr).__module__.startswith("ipykernel") or getattr(sys.stderr, "isatty", bool)()
    hidden = label is None or on_worker.get() or not watched
    return tqdm(items, desc=label, total=total, delay=QUIET_SECONDS, leave=False, disable=hidden)


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """The search for libraries is slow, so it is repeated only after an import, which may have loaded one."""
    return ThreadpoolController()


def spans(length: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` items that cover `length` items."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def run_tasks(
    function: Callable[[Task], Result], tasks: Sequence[Task], *, n_jobs: int | None, label: str | None = None
) -> Iterator[Result]:
    """Yield `function(task)` in task order. Work that has a `label` and runs long shows a progress bar.

    Ctrl-C waits for the running tasks, so each should take well under a second. With one thread, tasks
    run on the calling thread.
    """
    threads = min(thread_count(n_jobs), len(tasks))
    results = _on_threads(function, tasks, threads) if threads > 1 else map(function, tasks)
    if label is None or len(tasks) < 2:
        return results
    return iter(progress(results, label=label, total=len(tasks)))


def _on_threads(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(copy_context().run, _under_limits, function, task))
            # A short queue keeps finished results from piling up in memory.
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _under_limits(function: Callable[[Task], Result], task: Task) -> Result:
    """A new thread doesn't inherit the limits that libraries keep for each thread."""
    with ExitStack() as stack:
        for pool in _held.get():
            stack.enter_context(one_thread(pool))
        return function(task)
