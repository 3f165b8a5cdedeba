"""Threads within one process: our own, and those of the linear algebra library (BLAS)."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from standwise.execution.processes import InProcess

MAX_THREADS = 8
MAX_WAITING_THREADS = 48

Argument = TypeVar("Argument")
Outcome = TypeVar("Outcome")


def in_threads(work: Callable[[slice], None], rows: int, step: int, threads: int | None) -> None:
    """Call ``work`` on slices of ``step`` rows each, in several threads, until all are done.

    This helps only if the work releases the interpreter's lock, as NumPy does. If ``threads`` is
    None, there is one for each core, but only one in a worker process.
    """
    from loky import cpu_count

    chunks = [slice(start, start + step) for start in range(0, rows, step)]
    # ``processes`` sets this variable in every worker.
    is_worker = os.environ.get("OMP_NUM_THREADS") == "1"
    if not threads:
        threads = 1 if is_worker else min(cpu_count(), MAX_THREADS)
    count = min(threads, len(chunks))
    with one_blas_thread(), ThreadPoolExecutor(count) if count > 1 else InProcess() as pool:
        list(pool.map(work, chunks))


def in_waiting_threads(
    work: Callable[[Argument], Outcome], arguments: Sequence[Argument]
) -> list[Outcome]:
    """Return the result of ``work`` for each argument, from many calls at once.

    This is for work that mostly waits for a network. After a failure, no further call is begun.
    """
    if len(arguments) < 2:
        return list(map(work, arguments))
    with ThreadPoolExecutor(MAX_WAITING_THREADS) as pool:
        return list(pool.map(work, arguments))


# Finding the loaded libraries is slow, so it is done only once.
_blas_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit the linear algebra to one thread within the block. It also works as a decorator.

    NumPy and SciPy each bring a BLAS, whose idle threads keep a core busy. Calling the two in turn
    on a busy machine is ten times slower with threads than without.
    """
    import scipy.linalg  # noqa: F401  # only a BLAS that is loaded can be limited

    with _blas_pools().limit(limits=1, user_api="blas"):
        yield
