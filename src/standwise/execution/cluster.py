"""Connect to a Dask cluster, on which a worker pool can then run its tasks."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from standwise.errors import InputError, StandwiseError

CONNECT_TIMEOUT_S = 10
NO_WORKERS_S = 60
"""A run fails when its cluster has had no workers for this many seconds."""
_CHECK_EVERY_S = 2


class DaskCluster:
    """A connection to a Dask scheduler, which notices when the scheduler or its workers go."""

    def __init__(self, address: str, client: Any) -> None:
        self._address, self._client = address, client
        # Tasks read and write files, so Dask must not reuse the result of an identical call.
        self._executor = client.get_executor(pure=False)
        self._threads = 0
        self._last_checked, self._last_seen_workers = -float("inf"), time.monotonic()

    def submit(self, function: Callable, /, *arguments: Any) -> Future:
        """Send a call to the cluster, and return its future."""
        try:
            return self._executor.submit(function, *arguments)
        except Exception:
            self.check_connection()
            raise

    def count_threads(self) -> int:
        """Return how many tasks the cluster can run at once.

        Raise an error if the scheduler is lost, or has had no workers for too long.
        """
        now = time.monotonic()
        if now - self._last_checked < _CHECK_EVERY_S:
            return self._threads
        self._last_checked = now
        self.check_connection()
        try:
            self._threads = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise self._scheduler_error("was lost") from error
        if self._threads:
            self._last_seen_workers = now
        elif now - self._last_seen_workers > NO_WORKERS_S:
            raise self._scheduler_error(f"has had no workers for {NO_WORKERS_S} seconds")
        return self._threads

    def check_connection(self) -> None:
        """Raise an error if the scheduler is lost."""
        if self._client.status != "running":
            raise self._scheduler_error("was lost")

    def _scheduler_error(self, finding: str) -> StandwiseError:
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
            "A scheduler needs Dask. Install it in your clone of Standwise, with: "
            'pip install ".[dask]"'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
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
