"""Progress of long steps, on standard error. Silent unless switched on, as the command does."""

import os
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
"""The least time between two lines of progress in a log file. A program that draws its own bar
from those lines can shorten it with the environment variable ``STANDWISE_PROGRESS_SECONDS``."""

SPEED_PERIOD_SECONDS = 3600
"""The time over which a bar judges the speed. Rich's own 30 s fails on items that take longer."""

_is_shown: ContextVar[bool] = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Show the progress of the steps that run inside a ``with`` block, on standard error.

    Parameters
    ----------
    shown
        False silences the steps again, within an outer block that shows progress.

    Examples
    --------
    >>> with show_progress():
    ...     total = sum(track(range(4), "Adding"))
    """
    token = _is_shown.set(shown)
    try:
        yield
    finally:
        _is_shown.reset(token)


def announce(text: str) -> None:
    """Say which step is starting, or what it found."""
    if _is_shown.get():
        print(text, file=sys.stderr, flush=True)


def tell_notes(notes: Iterable[object]) -> None:
    """Print each note, if progress is being shown."""
    for note in notes:
        announce(f"Note: {note}")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items under a bar with the time left; a log file gets a line a minute instead.

    Give ``total`` if the items have no length.
    """
    total = total or length_hint(items) or None
    if not _is_shown.get():
        yield from items
    elif sys.stderr.isatty():
        yield from _track_with_bar(items, description, total)
    else:
        yield from _track_in_log(items, description, total)


def _track_with_bar(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Yield the items, while drawing a progress bar in the terminal."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn, TimeRemainingColumn

    *bar, _default_time_column = Progress.get_default_columns()
    elapsed = TimeElapsedColumn()
    times = (elapsed, "taken,", TimeRemainingColumn(), "left") if total else (elapsed, "taken")
    console = Console(stderr=True)
    with Progress(
        *bar, *times, console=console, speed_estimate_period=SPEED_PERIOD_SECONDS
    ) as progress:
        yield from progress.track(items, total, description=description)


def _track_in_log(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Yield the items, while printing the share done and the time left about once a minute."""
    announce(description)
    started = last_logged = monotonic()
    interval = float(os.environ.get("STANDWISE_PROGRESS_SECONDS") or LOG_SECONDS)
    for done, item in enumerate(items, 1):
        yield item
        if not total or done >= total:
            continue
        now = monotonic()
        if now - last_logged >= interval:
            last_logged = now
            time_left = timedelta(seconds=round((now - started) * (total / done - 1)))
            announce(f"{description}: {done / total:.0%}, {time_left} left")
