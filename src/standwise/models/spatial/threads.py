"""Keeping linear algebra to one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. NumPy and SciPy each bring a BLAS, whose idle threads spin.

    Calling the two in turn on a busy machine is ten times slower with threads than without.
    """
    with _pools().limit(limits=1, user_api="blas"):
        yield
