"""Worker processes that leave Ctrl-C to their parent, and end with it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

from standwise.errors import StandwiseError

WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # Otherwise glibc returns each large array to the system, and the next is paged in afresh.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # Loky would take the first large block for a leak, warn, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


class InProcess(Executor):
    def submit(self, function: Callable, /, *arguments: Any, **keywords: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def process_pool(count: int) -> Iterator[Executor]:
    """Fresh interpreters, as a fork after decoding LAZ hangs. Loky's need no ``__main__`` guard."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_serve, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
    )
    try:
        # The first task starts the processes, which then ignore Ctrl-C from their first moment.
        with ignoring_signals(signal.SIGINT):
            pool.submit(int)
        yield pool
    finally:
        # Tasks write atomically, so there is nothing to wait for.
        pool.shutdown(kill_workers=True)


def worker_killed(labels: Iterable[str]) -> StandwiseError:
    return StandwiseError(
        f"A worker process was killed while {' or '.join(sorted(labels)[:4])}, most likely for "
        "lack of memory. Run again with a smaller --memory or fewer --workers: finished blocks "
        "are kept."
    )


@contextmanager
def ignoring_signals(*kinds: signal.Signals) -> Iterator[None]:
    """Only the main thread gets any."""
    with ExitStack() as stack:
        for kind in kinds if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, kind, signal.signal(kind, signal.SIG_IGN))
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
