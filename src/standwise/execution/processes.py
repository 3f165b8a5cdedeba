"""Worker processes that leave Ctrl-C to their parent, and end with it."""

import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # Otherwise glibc returns each large array to the system, and the next is paged in afresh.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # Loky would take the first large block for a leak, warn, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}

OBJECTS_PER_COLLECTION = 20_000
"""Python would search for garbage so often that a worker's imports took a fifth longer."""
PARENT_CHECK_S = 0.2
"""A worker checks this often that its parent is still running."""


class InProcess(Executor):
    """An executor that makes each call at once, in the calling thread."""

    def submit(self, function: Callable, /, *arguments: Any, **keywords: Any) -> Future:
        """Call the function now, and return a finished future with its result or its error."""
        future: Future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


class LocalProcesses(ExitStack):
    """Processes on this machine, whose calls can be cancelled until one is free to begin them.

    Loky queues calls ahead, where they can no longer be cancelled. So each process has a thread
    here that gives it one call at a time, and none before the processes have started.
    """

    count = 0
    """The number of processes that have been started."""

    def grow(self, count: int, module: str | None = None) -> None:
        """Replace the processes with ``count`` new ones, unless there are that many already.

        If a ``module`` is named, one of the new processes imports it at once.
        """
        if count <= self.count:
            return
        self.close()
        self.count, self._executor = count, self.enter_context(_start_processes(count))
        started = self._executor.submit(_import, module)
        # Each feeding thread first waits for that import, which shows that the processes run.
        self._feeders = ThreadPoolExecutor(count, initializer=wait, initargs=([started],))
        self.callback(self._feeders.shutdown, wait=False, cancel_futures=True)

    def submit(self, function: Callable, /, *arguments: Any) -> Future:
        """Queue a call for the next process that is free."""
        executor = self._executor
        return self._feeders.submit(lambda: executor.submit(function, *arguments).result())


def _import(module: str | None) -> None:
    if module:
        importlib.import_module(module)


@contextmanager
def _start_processes(count: int) -> Iterator[Executor]:
    """Yield an executor with ``count`` new interpreters, and kill them afterwards.

    A forked process would hang once LAZ has been decoded. Unlike the standard library's, Loky's new
    interpreters need no ``if __name__ == "__main__"`` guard in the user's script.
    """
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_prepare_worker, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
    )
    try:
        # The first task starts the processes, which then ignore Ctrl-C from their first moment.
        with ignoring_signals(signal.SIGINT):
            pool.submit(int)  # a call that does nothing
        yield pool
    finally:
        # Tasks write atomically, so there is nothing to wait for.
        pool.shutdown(kill_workers=True)


@contextmanager
def ignoring_signals(*kinds: signal.Signals) -> Iterator[None]:
    """Ignore these signals within the block. Other threads than the main one get no signals."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for kind in kinds:
                previous_handler = signal.signal(kind, signal.SIG_IGN)
                stack.callback(signal.signal, kind, previous_handler)
        yield


def _prepare_worker(parent: int) -> None:
    """Make this worker ignore Ctrl-C, and exit when the process with the id ``parent`` ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(OBJECTS_PER_COLLECTION)

    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_CHECK_S)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
