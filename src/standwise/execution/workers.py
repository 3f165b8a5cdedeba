"""Tasks that are handed out one by one: to this process, a process per core, or a Dask cluster."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from standwise.errors import InputError, StandwiseError
from standwise.execution.compute import Compute
from standwise.execution.processes import InProcess, process_pool, worker_killed

CLUSTER_WORKER_GB = 4.0
ATTEMPTS = 3
CONNECT_S = 10
NO_WORKERS_S = 60


@dataclass(frozen=True, eq=False)
class Task:
    label: str
    """What it does, for messages: "decoding a.laz"."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Workers:
    """Runs tasks. A failure ends the run with the task's name, so nothing goes missing quietly."""

    def __init__(self, compute: Compute, useful: int | None, stack: ExitStack) -> None:
        self._compute, self._stack = compute, stack
        self._running: dict[Future, tuple[Task, int]] = {}
        self._executor: Executor | None = None
        self._client: Any = None
        self._count = compute.local_workers()
        if compute.workers is None and useful is not None:
            self._count = max(1, min(self._count, useful))
        self._last_seen = time.monotonic()
        self._checked = -float("inf")
        self.memory_gb = compute.budget_gb() / self._count
        """What one task may use."""
        if compute.scheduler:
            self.memory_gb = compute.memory_gb or CLUSTER_WORKER_GB
            self._client = stack.enter_context(_connect(compute.scheduler))
            self._executor = self._client.get_executor(pure=False)
            self._watch_cluster()
        elif self._count == 1:
            self._executor = InProcess()

    @property
    def has_room(self) -> bool:
        """One task waits behind each worker, so that none idles between two."""
        waiting = 0 if isinstance(self._executor, InProcess) else self._count
        return len(self._running) < self._count + waiting

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def submit(self, task: Task, attempt: int = 1) -> None:
        if self._executor is None:
            self._executor = self._stack.enter_context(process_pool(self._count))
        try:
            self._running[self._executor.submit(task.function, *task.arguments)] = task, attempt
        except BrokenExecutor as error:
            raise self._died(task) from error
        except Exception:
            self._check_connection()
            raise

    def next_result(self) -> tuple[Task, Any]:
        """Wait for any task to finish."""
        while True:
            self._watch_cluster()
            for future in wait(self._running, timeout=1, return_when=FIRST_COMPLETED).done:
                task, attempt = self._running.pop(future)
                try:
                    return task, future.result()
                except StandwiseError:
                    raise
                except BrokenExecutor as error:
                    raise self._died(task) from error
                except Exception as error:
                    self._retry(task, attempt, error)

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its result, as they finish."""
        for task in tasks:
            if not self.has_room:
                yield self.next_result()
            self.submit(task)
        while self.is_busy:
            yield self.next_result()

    def _retry(self, task: Task, attempt: int, error: Exception) -> None:
        """A cluster's storage and network fail now and then; this machine's failures repeat."""
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StandwiseError(
                f"The disk of the output folder filled up while {task.label}. Free some space and "
                "run again: finished blocks are kept, and earlier results are as they were."
            ) from error
        self._check_connection()
        gave_up = type(error).__name__ == "KilledWorker"  # the scheduler has tried it already
        if self._client is None or gave_up or attempt == ATTEMPTS:
            again = " repeatedly" if self._client is not None else ""
            raise StandwiseError(
                f"The run stopped because {task.label} failed{again}: {type(error).__name__}: "
                f"{' '.join(str(error).split())}"
            ) from error
        self.submit(task, attempt + 1)

    def _died(self, task: Task) -> StandwiseError:
        return worker_killed({task.label, *(other.label for other, _ in self._running.values())})

    def _watch_cluster(self) -> None:
        """Follow the cluster's size, and do not wait for ever on one that has no workers."""
        now = time.monotonic()
        if self._client is None or now - self._checked < 2:
            return
        self._checked = now
        self._check_connection()
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise self._lost_cluster("was lost") from error
        self._count = max(1, min(threads, self._compute.workers or threads))
        if threads:
            self._last_seen = now
        elif now - self._last_seen > NO_WORKERS_S:
            raise self._lost_cluster(f"has had no workers for {NO_WORKERS_S} seconds")

    def _check_connection(self) -> None:
        if self._client is not None and self._client.status != "running":
            raise self._lost_cluster("was lost")

    def _lost_cluster(self, finding: str) -> StandwiseError:
        return StandwiseError(
            f"The Dask scheduler at {self._compute.scheduler} {finding}. Check the cluster and "
            "run again: finished blocks are kept."
        )


@contextmanager
def open_workers(compute: Compute, useful: int | None = None) -> Iterator[Workers]:
    """Workers for one job: by default no more than are ``useful``. One worker is this process."""
    with ExitStack() as stack:
        yield Workers(compute, useful, stack)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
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
        yield stack.enter_context(client)
