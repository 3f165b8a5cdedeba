"""A Dask cluster as the place where a pool's tasks run."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from standwise.errors import InputError, StandwiseError

CONNECT_S = 10
NO_WORKERS_S = 60
_CHECK_EVERY_S = 2


class DaskCluster:
    """A connection to a Dask scheduler, which notices when the scheduler or its workers go."""

    def __init__(self, address: str, client: Any) -> None:
        self._address, self._client = address, client
        self._executor = client.get_executor(pure=False)
        self._threads = 0
        self._last_checked, self._last_seen_workers = -float("inf"), time.monotonic()

    def submit(self, function: Callable, /, *arguments: Any) -> Future:
        try:
            return self._executor.submit(function, *arguments)
        except Exception:
            self.check_connection()
            raise

    def count_threads(self) -> int:
        """Return how many tasks the cluster can run at once. Fail if it long has no workers."""
        now = time.monotonic()
        if now - self._last_checked < _CHECK_EVERY_S:
            return self._threads
        self._last_checked = now
        self.check_connection()
        try:
            self._threads = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise self._lost("was lost") from error
        if self._threads:
            self._last_seen_workers = now
        elif now - self._last_seen_workers > NO_WORKERS_S:
            raise self._lost(f"has had no workers for {NO_WORKERS_S} seconds")
        return self._threads

    def check_connection(self) -> None:
        """Raise an error if the scheduler is lost."""
        if self._client.status != "running":
            raise self._lost("was lost")

    def _lost(self, finding: str) -> StandwiseError:
        return StandwiseError(
            f"The Dask scheduler at {self._address} {finding}. Check the cluster and run again: "
            "finished blocks are kept."
        )


@contextmanager
def connect(address: str) -> Iterator[DaskCluster]:
    """Connect to the Dask scheduler at an address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise StandwiseError(
            "A scheduler needs Dask. Install it with: pip install 'standwise[dask]'"
        ) from error
    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    # The client logs tracebacks of a lost connection, which the run reports in its own words.
    log = logging.getLogger("distributed.client")
    with ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        yield DaskCluster(address, stack.enter_context(client))
