"""The worker pool, which runs tasks in this process, in local processes or on a Dask cluster."""

import errno
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from standwise.errors import StandwiseError
from standwise.execution.cluster import connect
from standwise.execution.compute import Compute
from standwise.execution.processes import InProcess, LocalProcesses
from standwise.execution.threads import one_blas_thread
from standwise.progress import track

Result = TypeVar("Result")

CLUSTER_WORKER_GB = 4.0
"""The memory that a task on a cluster may use, unless a budget is stated."""
CLUSTER_ATTEMPTS = 3
FIRST_CALL_ALLOWANCE = 5
"""The first call may load compiled kernels, and so take this many times as long as the others."""
MIN_SECONDS_FOR_PROCESSES = 4.0
"""``map`` starts processes when the calls that are left would take longer than this."""

TASKS_PER_WORKER = 2
"""One task runs and another waits behind it, so that no worker is idle."""

MAX_NAMED_TASKS = 4
"""The most tasks that an error message lists."""


@dataclass(frozen=True, eq=False)
class Task:
    """One call of a function."""

    label: str
    """What it does, for messages: "decoding a.laz"."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class WorkerPool(ExitStack):
    """Workers that start when they are first needed, and end with the ``with`` block.

    Where one task's result decides the next, use ``submit`` and ``next_result``, or ``run``. This
    process then only coordinates, unless it is the only worker. Where all the calls are known at
    the start, use ``map``, in which this process takes its share.

    Unless ``compute`` states a number, ``submit`` starts at most ``useful_workers`` processes.
    """

    def __init__(self, compute: Compute, useful_workers: int | None = None) -> None:
        super().__init__()
        self._compute = compute
        self._running: dict[Future, tuple[Task, int]] = {}  # each task, and its attempt's number
        self._processes = self.enter_context(LocalProcesses())
        self._cluster = (
            self.enter_context(connect(compute.scheduler)) if compute.scheduler else None
        )
        self._local_count = compute.local_workers()
        if compute.workers is None and useful_workers is not None:
            self._local_count = max(1, min(self._local_count, useful_workers))

    @property
    def memory_gb(self) -> float:
        """The memory that one task may use."""
        if self._cluster:
            return self._compute.memory_gb or CLUSTER_WORKER_GB
        return self._compute.budget_gb() / self._local_count

    @property
    def has_room(self) -> bool:
        """Whether another task may be submitted."""
        if self._cluster:
            threads = self._cluster.count_threads()
            usable_threads = max(1, min(threads, self._compute.workers or threads))
            return len(self._running) < TASKS_PER_WORKER * usable_threads
        if self._local_count == 1:  # A task then runs in this process, as soon as it is submitted.
            return not self._running
        return len(self._running) < TASKS_PER_WORKER * self._local_count

    @property
    def is_busy(self) -> bool:
        """Whether any task's result has yet to be taken."""
        return bool(self._running)

    def start(self, count: int, module: str | None = None) -> None:
        """Start local processes now, and have one import a module, without waiting for them."""
        self._processes.grow(count, module)

    def submit(self, task: Task, attempt: int = 1) -> None:
        """Hand a task to the workers."""
        if self._cluster:
            future = self._cluster.submit(task.function, *task.arguments)
        elif self._local_count == 1:
            future = InProcess().submit(task.function, *task.arguments)
        else:
            self.start(self._local_count)
            future = self._processes.submit(task.function, *task.arguments)
        self._running[future] = task, attempt

    def next_result(self) -> tuple[Task, Any]:
        """Wait for any task to finish, and return it with its result. A failure names the task."""
        while True:
            if self._cluster:
                self._cluster.count_threads()  # so as not to wait for ever on one without workers
            for future in wait(self._running, timeout=1, return_when=FIRST_COMPLETED).done:
                task, attempt = self._running.pop(future)
                try:
                    return task, future.result()
                except StandwiseError:
                    raise
                except BrokenExecutor as error:
                    others = (other.label for other, _ in self._running.values())
                    raise _worker_killed({task.label, *others}) from error
                except Exception as error:
                    self._retry_or_fail(task, attempt, error)

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its result, as they finish."""
        for task in tasks:
            if not self.has_room:
                yield self.next_result()
            self.submit(task)
        while self.is_busy:
            yield self.next_result()

    def map(
        self, function: Callable[..., Result], calls: Sequence[tuple], cores: int, label: str
    ) -> Iterator[Result]:
        """Yield the result of each call, in order. ``cores`` includes this process's own."""
        if self._cluster:
            return self._map_on_cluster(function, calls, label)
        return self._map_locally(function, calls, cores, label)

    def _map_on_cluster(
        self, function: Callable[..., Result], calls: Sequence[tuple], label: str
    ) -> Iterator[Result]:
        """Run the calls on the cluster, and hold back results until their turn has come."""
        pickled, finished, next_to_yield = _PickledFunction(function), {}, 0
        positions = {Task(label, pickled, call): index for index, call in enumerate(calls)}
        for task, result in self.run(positions):
            finished[positions[task]] = result
            while next_to_yield in finished:
                yield finished.pop(next_to_yield)
                next_to_yield += 1

    def _map_locally(
        self, function: Callable[..., Result], calls: Sequence[tuple], cores: int, label: str
    ) -> Iterator[Result]:
        """Go through the calls, and make each one here unless another process has begun it.

        ``futures`` holds, by position, the calls that were offered to other processes or made here,
        until their results are yielded. ``seconds_left`` is the time of the latest call made here,
        times the number of calls after it.

        For example, of 10 calls that take 3 s each, the first is made here and leaves 27 s. That is
        more than ``MIN_SECONDS_FOR_PROCESSES`` times ``FIRST_CALL_ALLOWANCE``, so with several
        cores, processes start and are offered the last 8 calls while the second is made here. At
        0.1 s each, no process is started.
        """
        futures: dict[int, Future] = {}
        next_to_yield, seconds_left, last = 0, 0.0, len(calls) - 1
        try:
            for index, call in enumerate(calls):
                other_processes = min(cores - 1, last - index)
                # Start more processes if the last call's time shows that they will repay the wait.
                allowance = FIRST_CALL_ALLOWANCE if index == 1 else 1
                is_long = seconds_left > MIN_SECONDS_FOR_PROCESSES * allowance
                if other_processes > self._processes.count and is_long:
                    _cancel_or_finish(futures)
                    unbound = getattr(function, "func", function)  # the function inside a partial
                    self.start(other_processes, unbound.__module__)
                # Offer all later calls to the processes.
                are_all_offered = last in futures
                if other_processes and self._processes.count and not are_all_offered:
                    pickled = _PickledFunction(function)
                    for later in range(index + 1, len(calls)):
                        if later not in futures:
                            futures[later] = self._processes.submit(pickled, *calls[later])
                # Make this call here, unless a process has begun it, in which case cancel fails.
                if index not in futures or futures[index].cancel():
                    futures[index], started = Future(), time.process_time()
                    with one_blas_thread():
                        futures[index].set_result(function(*call))
                    seconds_left = (time.process_time() - started) * (last - index)
                # Yield the results that are ready. After the last call, wait for the rest.
                while next_to_yield <= index and (futures[next_to_yield].done() or index == last):
                    yield futures.pop(next_to_yield).result()
                    next_to_yield += 1
        except BrokenExecutor as error:
            raise _worker_killed([label]) from error
        finally:
            for future in futures.values():
                future.cancel()

    def _retry_or_fail(self, task: Task, attempt: int, error: Exception) -> None:
        """Submit a failed task again, or raise an error that names it.

        Only tasks on a cluster are tried again, as its storage and network fail now and then. A
        failure on this machine would repeat.
        """
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StandwiseError(
                f"The disk of the output folder filled up while {task.label}. Free some space and "
                "run again: finished blocks are kept, and earlier results are as they were."
            ) from error
        if self._cluster:
            self._cluster.check_connection()
        dask_has_retried = type(error).__name__ == "KilledWorker"
        if not self._cluster or dask_has_retried or attempt == CLUSTER_ATTEMPTS:
            again = " repeatedly" if self._cluster else ""
            raise StandwiseError(
                f"The run stopped because {task.label} failed{again}: {type(error).__name__}: "
                f"{' '.join(str(error).split())}"
            ) from error
        self.submit(task, attempt + 1)


_shared_pool: ContextVar[WorkerPool | None] = ContextVar("shared_pool", default=None)


@contextmanager
def shared_pool(compute: Compute, head_start: str | None = None) -> Iterator[None]:
    """Let every ``run_all`` within this block use the same local processes.

    With ``head_start``, one process starts at once and imports that module. A short step then has
    two cores, though it would not repay the wait for a process.
    """
    with _local_pool() as pool, ExitStack() as stack:
        token = _shared_pool.set(pool)
        stack.callback(_shared_pool.reset, token)
        # No head start under a stated memory budget, as the lidar's workers may need it all.
        if head_start and not (compute.scheduler or compute.memory_gb) and compute.cores() > 1:
            pool.start(1, head_start)
        yield


def run_all(
    function: Callable[..., Result],
    calls: Sequence[tuple[Any, ...]],
    compute: Compute | None,
    description: str | None = None,
    alike: bool = True,
) -> Iterator[Result]:
    """Yield the result of each call, in order. Without ``compute``, all are made in this process.

    Give the longest calls first, and bind the arguments that all share to the function. With a
    ``description``, progress is shown, and so is the time left if the calls are ``alike`` in
    how long they take.
    """

    def results() -> Iterator[Result]:
        label = (description or "working").lower()
        with WorkerPool(compute) if compute and compute.scheduler else _local_pool() as pool:
            yield from pool.map(function, calls, compute.cores() if compute else 1, label)

    total = len(calls) if alike else None
    return track(results(), description, total) if description else results()


@contextmanager
def _local_pool() -> Iterator[WorkerPool]:
    """Yield the shared pool if there is one, or else a new one that has no processes yet."""
    with ExitStack() as stack:
        yield _shared_pool.get() or stack.enter_context(WorkerPool(Compute(workers=1)))


class _PickledFunction:
    """A function, with all that is bound to it, that each worker unpickles only once."""

    def __init__(self, function: Callable) -> None:
        import cloudpickle

        self._content = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        return _unpickle(self._content)(*arguments)


_unpickle = lru_cache(1)(pickle.loads)


def _cancel_or_finish(futures: dict[int, Future]) -> None:
    """Remove the futures that no process has begun, and wait for the others."""
    # Cancel from the last backwards, since the processes take calls from the front.
    for index in [index for index in reversed(futures) if futures[index].cancel()]:
        del futures[index]
    wait(futures.values())


def _worker_killed(labels: Iterable[str]) -> StandwiseError:
    """Return the error for a worker process that died during one of these tasks."""
    named = sorted(labels)[:MAX_NAMED_TASKS]
    return StandwiseError(
        f"A worker process was killed while {' or '.join(named)}, most likely for lack of memory. "
        "Run again with a smaller --memory or fewer --workers: finished blocks are kept."
    )
