"""The only parallelism: tasks onto this process, a process per core, or a Dask cluster."""

import errno
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from standwise.errors import InputError, StandwiseError
from standwise.progress import track

Result = TypeVar("Result")

WORTH_PROCESSES_S = 6.0
MOST_THREADS = 8
WORKER_GB = 0.9
PARENT_GB = 0.3
LEAST_GB = 0.5
CLUSTER_WORKER_GB = 4.0
ATTEMPTS = 3
CONNECT_S = 10
NO_WORKERS_S = 60
WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # Otherwise glibc returns each large array to the system, and the next is paged in afresh.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # Loky would take the first large block for a leak, warn, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


@dataclass(frozen=True)
class Compute:
    """Where the work runs. By default: here, on the cores that memory allows."""

    workers: int | None = None
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers see the same files at the same paths."""
    memory_gb: float | None = None
    """The budget for all local processes together. By default, 80% of the free memory."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"The number of workers is {self.workers}, but it must be 1 or more.")
        if self.memory_gb is not None and not LEAST_GB <= self.memory_gb < float("inf"):
            raise InputError(
                f"The memory budget is {self.memory_gb} GB, but it must be {LEAST_GB} GB or more."
            )

    def budget_gb(self) -> float:
        return self.memory_gb or max(LEAST_GB, 0.8 * _free_bytes() / 1e9)

    def local_workers(self) -> int:
        """A stated budget also limits a stated number of workers."""
        if self.workers is not None and self.memory_gb is None:
            return self.workers
        from loky import cpu_count

        allowed = int((self.budget_gb() - PARENT_GB) / WORKER_GB)
        return max(1, min(self.workers or cpu_count(), allowed))


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's, by cgroup version
        with suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", limit).read_text()))
    return free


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
            self._executor = _InProcess()

    @property
    def has_room(self) -> bool:
        """One task waits behind each worker, so that none idles between two."""
        waiting = 0 if isinstance(self._executor, _InProcess) else self._count
        return len(self._running) < self._count + waiting

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def submit(self, task: Task, attempt: int = 1) -> None:
        if self._executor is None:
            self._executor = self._stack.enter_context(_processes(self._count))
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
        labels = sorted({task.label, *(other.label for other, _ in self._running.values())})
        return StandwiseError(
            f"A worker process was killed while {' or '.join(labels[:4])}, most likely for lack "
            "of memory. Run again with a smaller --memory or fewer --workers: finished blocks are "
            "kept."
        )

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


def run_all(
    function: Callable[..., Result],
    calls: Sequence[tuple[Any, ...]],
    compute: Compute | None,
    description: str | None = None,
) -> Iterator[Result]:
    """The result of each call, in order. Without ``compute``, all are made in this process.

    So is the first in any case, but on a cluster, and it shows whether the rest are worth starting
    processes for. Give the longest first.
    """
    results = _in_order(function, calls, compute, (description or "working").lower())
    return track(results, description, len(calls)) if description else results


def _in_order(
    function: Callable[..., Result], calls: Sequence[tuple], compute: Compute | None, label: str
) -> Iterator[Result]:
    done, started = 0, time.process_time()
    while done < len(calls) and not (compute and compute.scheduler):
        with one_blas_thread():
            result = function(*calls[done])
        done += 1
        left_s = (time.process_time() - started) * (len(calls) - done)
        yield result
        # The first call may have loaded kernels, so a doubtful case is judged again by the second.
        is_long = left_s > WORTH_PROCESSES_S * (5 if done == 1 else 1) and len(calls) - done > 1
        if compute and is_long and compute.local_workers() > 1:
            break
        started = time.process_time()
    if done == len(calls) or compute is None:
        return
    tasks = {Task(label, function, call): place for place, call in enumerate(calls[done:], done)}
    waiting = {}
    with open_workers(compute, len(tasks)) as workers:
        for task, result in workers.run(tasks):
            waiting[tasks[task]] = result
            while done in waiting:
                yield waiting.pop(done)
                done += 1


def in_threads(work: Callable[[slice], None], rows: int, step: int, threads: int | None) -> None:
    """Share the rows of an array among the cores, for work that frees the interpreter's lock."""
    from loky import cpu_count

    chunks = [slice(start, start + step) for start in range(0, rows, step)]
    is_worker = os.environ.get("OMP_NUM_THREADS") == "1"
    count = min(threads or (1 if is_worker else min(cpu_count(), MOST_THREADS)), len(chunks))
    with one_blas_thread(), ThreadPoolExecutor(count) if count > 1 else _InProcess() as pool:
        list(pool.map(work, chunks))


_blas_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. NumPy and SciPy each bring a BLAS, whose idle threads spin.

    Calling the two in turn on a busy machine is ten times slower with threads than without.
    """
    import scipy.linalg  # noqa: F401  # only a BLAS that is loaded can be limited

    with _blas_pools().limit(limits=1, user_api="blas"):
        yield


class _InProcess(Executor):
    def submit(self, function: Callable, /, *arguments: Any, **keywords: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Fresh interpreters, as a fork after decoding LAZ hangs. Loky's need no ``__main__`` guard."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_serve, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
    )
    try:
        # The first task starts the processes, which then ignore Ctrl-C from their first moment.
        with _ignoring_interrupts():
            pool.submit(int)
        yield pool
    finally:
        # Tasks write atomically, so there is nothing to wait for.
        pool.shutdown(kill_workers=True)


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
