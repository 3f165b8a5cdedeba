"""Many calls of one function, which this process shares with others where that pays."""

import importlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from standwise.execution.compute import Compute
from standwise.execution.processes import process_pool, worker_killed
from standwise.execution.threads import one_blas_thread
from standwise.execution.workers import Task, open_workers
from standwise.progress import track

Result = TypeVar("Result")

WORTH_PROCESSES_S = 4.0


class _Crew(ExitStack):
    """Processes that work beside this one. No call waits for one that is still starting."""

    size = 0

    def grow(self, size: int, module: str) -> None:
        if size > self.size:
            self.close()
            self.size, self._pool = size, self.enter_context(process_pool(size))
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
    alike: bool = True,
) -> Iterator[Result]:
    """The result of each call, in order. Without ``compute``, all are made in this process.

    Off a cluster it makes its share in any case, and the first calls show whether the rest are
    worth starting processes for. Give the longest first, and bind what all share to the function.
    Progress tells the time left only of calls that are ``alike``.
    """
    label = (description or "working").lower()
    if compute and compute.scheduler:
        results = _on_cluster(function, calls, compute, label)
    else:
        results = _on_cores(function, calls, compute.cores() if compute else 1, label)
    return track(results, description, len(calls) if alike else None) if description else results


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
                    raise worker_killed([label]) from error
                done += 1
                yield result


def _withdraw(offers: dict[int, Future]) -> None:
    """Take back those that are still open, and let the rest finish."""
    for place in [place for place in reversed(offers) if offers[place].cancel()]:
        del offers[place]
    wait(offers.values())
