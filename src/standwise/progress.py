"""Progress of long steps, on standard error. Silent unless switched on, as the command does."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_shown: ContextVar[bool] = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw progress for the steps that run inside this block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def announce(text: str) -> None:
    """Say which step is starting, or what it found."""
    if _shown.get():
        print(text, file=sys.stderr, flush=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items under a progress bar; a log file gets one line instead."""
    if not (_shown.get() and sys.stderr.isatty()):
        announce(description)
        yield from items
        return
    from rich.console import Console
    from rich.progress import track as bar

    yield from bar(items, description, total=total, console=Console(stderr=True))
