"""Tasks on a Dask cluster. Dask itself is imported only once a client is given."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeAlias
from uuid import uuid4

from causalmatch.exceptions import PluginError
from causalmatch.parallel import on_worker, one_thread, progress, spans

Future: TypeAlias = Any
"""A `distributed.Future`: a value that stays on a worker for as long as this reference to it lives."""

FAN_IN = 8
# A copy of so few bytes in every task costs less than a task that stores them.
SMALL_BYTES = 2**16
RESULTS_AT_ONCE = 32


class Workers:
    """A Dask client. Nothing is scattered: every value comes from a task, which Dask can run again."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @classmethod
    def of(cls, client: Any) -> Self:
        """Check the `client` option."""
        try:
            from distributed import Client
        except ImportError:
            raise ImportError('client= needs the dask extra: pip install "causalmatch-rhpt[dask]".') from None
        if not isinstance(client, Client) or client.asynchronous:
            raise TypeError(
                f"client must be a synchronous dask.distributed.Client, such as Client(cluster); got {client!r:.80}."
            )
        return cls(client)

    def __reduce__(self) -> tuple[Any, ...]:
        # A connection can't be pickled, but results that hold one should be.
        return type(self), (None,)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def client(self) -> Any:
        """The client, if it is still connected."""
        if self._client is None or self._client.status in ("closing", "closed"):
            raise RuntimeError(
                "This needs data that were kept on the Dask cluster, and the client has been closed or was left "
                "out of a pickle. Ask for it while the client is open, or build the design again on a new one."
            )
        return self._client

    @property
    def n_threads(self) -> int:
        """The number of tasks that the workers can run at once, and 1 if there are no workers yet."""
        return max(1, sum(self.client.nthreads().values()))

    def submit(self, function: Callable[..., Any], *args: Any) -> Future:
        """Run `function(*args)` on one thread of a worker. Futures among `args`, also in lists, become values."""
        import dask

        name = getattr(function, "func", function).__name__
        key = f"causalmatch{name}-{uuid4().hex}"
        # Data travel inside their tasks on purpose. Dask would advise scattering them, which no retry survives.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return self.client.submit(_run, function, *args, key=key)

    def store(self, value: Any) -> Future:
        """Send a value to the workers. The scheduler keeps a copy, from which a lost one is restored."""
        return self.submit(_store, value)

    def ship(self, function: Callable[..., Any]) -> Callable[..., Future]:
        """Freeze a function, and send a large one only once. Calling the result submits a task on a fresh copy."""
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(function)
        except (TypeError, pickle.PicklingError) as error:
            raise PluginError(
                f"The representation or model can't be sent to the workers: {error}. Make it picklable, or leave "
                "client= out."
            ) from error
        return partial(self.submit, _apply, pickled if len(pickled) <= SMALL_BYTES else self.store(pickled))

    def fold(self, combine: Callable[[list[Any]], Any], futures: Sequence[Future]) -> Future:
        """Combine consecutive values, a few at a time, until one is left."""
        while len(futures) > 1:
            futures = [self.submit(combine, list(futures[span])) for span in spans(len(futures), FAN_IN)]
        return futures[0]

    def results(self, futures: Sequence[Future], label: str | None = None) -> Iterator[Any]:
        """Fetch the values in order, and free them on the workers. Work that is given up is cancelled."""
        pending = deque(futures)
        try:
            with progress(label=label, total=len(pending)) as bar:
                while pending:
                    values = self.client.gather(
                        [pending[i] for i in range(min(len(pending), RESULTS_AT_ONCE))]
                    )
                    for value in values:
                        pending.popleft().release()
                        bar.update()
                        yield value
        finally:
            for future in pending:
                future.release()


def _run(function: Callable[..., Any], *args: Any) -> Any:
    """A worker already runs a task on each of its threads, so a task starts none of its own."""
    token = on_worker.set(True)
    try:
        with one_thread("openmp"), one_thread("blas"):
            return function(*args)
    finally:
        on_worker.reset(token)


def _store(value: Any) -> Any:
    return value


def _apply(pickled: bytes, *args: Any) -> Any:
    return pickle.loads(pickled)(*args)
