"""The only parallelism: tasks onto this process, a process per core, or a Dask cluster."""

import errno
import importlib
import logging
import os
import pickle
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
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from standwise.errors import InputError, StandwiseError
from standwise.progress import track

Result = TypeVar("Result")

WORTH_PROCESSES_S = 4.0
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

    def cores(self) -> int:
        """For the steps after the lidar's, in which this process is one of the workers."""
        if self.memory_gb is None:
            return self.local_workers()
        from loky import cpu_count

        return max(1, min(self.workers or cpu_count(), int(self.memory_gb / WORKER_GB)))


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
        return _killed({task.label, *(other.label for other, _ in self._running.values())})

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


def _killed(labels: Iterable[str]) -> StandwiseError:
    return StandwiseError(
        f"A worker process was killed while {' or '.join(sorted(labels)[:4])}, most likely for "
        "lack of memory. Run again with a smaller --memory or fewer --workers: finished blocks "
        "are kept."
    )


class _Crew(ExitStack):
    """Processes that work beside this one. No call waits for one that is still starting."""

    size = 0

    def grow(self, size: int, module: str) -> None:
        if size > self.size:
            self.close()
            self.size, self._pool = size, self.enter_context(_processes(size))
            ready = self._pool.submit(_load, module)
            self._feeders = ThreadPoolExecutor(size, initializer=wait, initargs=([ready],))
            self.callback(self._feeders.shutdown, wait=False, cancel_futures=True)

    def offer(self, function: Callable, call: tuple) -> Future:
        """The offer can be cancelled until a process is free to take it."""
        pool = self._pool
        return self._feeders.submit(lambda: pool.submit(function, *call).result())


_crew: ContextVar[_Crew | None] = ContextVar("crew", default=None)


@contextmanager
def one_crew(compute: Compute, head_start: str | None = None) -> Iterator[_Crew]:
    """Within it, every ``run_all`` has the same processes.

    With ``head_start``, one starts at once and imports that module. A short step then has two
    cores, though it would not repay the wait for a process.
    """
    with ExitStack() as stack:
        if (crew := _crew.get()) is None:
            crew = stack.enter_context(_Crew())
            stack.callback(_crew.reset, _crew.set(crew))
        # A stated budget may be all taken by the lidar's workers.
        if head_start and not (compute.scheduler or compute.memory_gb) and compute.cores() > 1:
            crew.grow(1, head_start)
        yield crew


def _load(module: str) -> None:
    importlib.import_module(module)


class _Packed:
    """A function, with all that is bound to it, that each worker unpacks only once."""

    def __init__(self, function: Callable) -> None:
        import cloudpickle

        self._content = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        return _unpacked(self._content)(*arguments)


_unpacked = lru_cache(1)(pickle.loads)


def run_all(
    function: Callable[..., Result],
    calls: Sequence[tuple[Any, ...]],
    compute: Compute | None,
    description: str | None = None,
) -> Iterator[Result]:
    """The result of each call, in order. Without ``compute``, all are made in this process.

    Off a cluster it makes its share in any case, and the first calls show whether the rest are
    worth starting processes for. Give the longest first, and bind what all share to the function.
    """
    label = (description or "working").lower()
    if compute and compute.scheduler:
        results = _on_cluster(function, calls, compute, label)
    else:
        results = _on_cores(function, calls, compute.cores() if compute else 1, label)
    return track(results, description, len(calls)) if description else results


def _on_cluster(
    function: Callable[..., Result], calls: Sequence[tuple], compute: Compute, label: str
) -> Iterator[Result]:
    packed, waiting, done = _Packed(function), {}, 0
    tasks = {Task(label, packed, call): place for place, call in enumerate(calls)}
    with open_workers(compute) as workers:
        for task, result in workers.run(tasks):
            waiting[tasks[task]] = result
            while done in waiting:
                yield waiting.pop(done)
                done += 1


def _on_cores(
    function: Callable[..., Result], calls: Sequence[tuple], cores: int, label: str
) -> Iterator[Result]:
    """This process goes through the calls, and makes each that no other has taken."""
    offers: dict[int, Future] = {}
    done, left_s = 0, 0.0
    with ExitStack() as stack:
        crew = _crew.get() or stack.enter_context(_Crew())
        stack.callback(lambda: [offer.cancel() for offer in offers.values()])
        for place, call in enumerate(calls):
            others = min(cores, len(calls) - place) - 1
            # The first call may have loaded kernels, so a doubtful case is left to the second.
            if others > crew.size and left_s > WORTH_PROCESSES_S * (5 if place == 1 else 1):
                _withdraw(offers)
                crew.grow(others, getattr(function, "func", function).__module__)
            if others and crew.size and len(calls) - 1 not in offers:
                packed, rest = _Packed(function), set(range(place + 1, len(calls))) - set(offers)
                offers |= {later: crew.offer(packed, calls[later]) for later in sorted(rest)}
            if place not in offers or offers[place].cancel():
                offers[place], started = Future(), time.process_time()
                with one_blas_thread():
                    offers[place].set_result(function(*call))
                left_s = (time.process_time() - started) * (len(calls) - place - 1)
            while done <= place and (offers[done].done() or place == len(calls) - 1):
                try:
                    result = offers.pop(done).result()
                except BrokenExecutor as error:
                    raise _killed([label]) from error
                done += 1
                yield result


def _withdraw(offers: dict[int, Future]) -> None:
    """Take back those that are still open, and let the rest finish."""
    for place in [place for place in reversed(offers) if offers[place].cancel()]:
        del offers[place]
    wait(offers.values())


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
