"""Progress of long steps, on standard error. Silent unless switched on, as the command does."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from operator import length_hint
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")

LOG_SECONDS = 60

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


def tell_notes(notes: Iterable[object]) -> None:
    for note in notes:
        announce(f"Note: {note}")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items under a bar with the time left; a log file gets a line a minute instead.

    Give ``total`` if the items have no length.
    """
    total = total or length_hint(items) or None
    if not _shown.get():
        yield from items
    elif sys.stderr.isatty():
        yield from _under_bar(items, description, total)
    else:
        yield from _logged(items, description, total)


def _under_bar(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn, TimeRemainingColumn

    *bar, _ = Progress.get_default_columns()
    taken = TimeElapsedColumn()
    times = (taken, "taken,", TimeRemainingColumn(), "left") if total else (taken, "taken")
    # Rich's own period of 30 s gives no estimate for items that take longer.
    with Progress(*bar, *times, console=Console(stderr=True), speed_estimate_period=3600) as shown:
        yield from shown.track(items, total, description=description)


def _logged(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    announce(description)
    started = said = monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if total and done < total and (now := monotonic()) - said >= LOG_SECONDS:
            said, left = now, timedelta(seconds=round((now - started) * (total / done - 1)))
            announce(f"{description}: {done / total:.0%}, {left} left")
