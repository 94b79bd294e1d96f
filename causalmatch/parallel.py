"""Short tasks on threads, with a progress bar and a prompt answer to Ctrl-C."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from threading import Lock
from typing import Literal, TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")

QUIET_SECONDS = 3.0

on_worker = ContextVar("on_worker", default=False)
"""True inside a cluster's task, which has one thread to itself and nobody to show progress to."""

_blas_owner = Lock()


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` asks for. None and -1 mean all cores."""
    return 1 if on_worker.get() else effective_n_jobs(-1 if n_jobs is None else n_jobs)


@contextmanager
def one_thread(pool: Literal["blas", "openmp"]) -> Iterator[None]:
    """Hold a library's own thread pool to one thread. It may be nested, and entered from several threads.

    OpenMP's limit is the calling thread's. BLAS has one for the process, so only the first to enter sets and
    lifts it: two that overlapped would leave it at one for good.
    """
    with ExitStack() as stack:
        if pool == "openmp" or _blas_owner.acquire(blocking=False):
            if pool == "blas":
                stack.callback(_blas_owner.release)
            stack.enter_context(_libraries(len(sys.modules)).select(user_api=pool).limit(limits=1))
        yield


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
    if label is None or len(tasks) < 2 or on_worker.get():
        return results
    return iter(tqdm(results, desc=label, total=len(tasks), delay=QUIET_SECONDS, leave=False))


def _on_threads(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(copy_context().run, function, task))
            # A short queue keeps finished results from piling up in memory.
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
