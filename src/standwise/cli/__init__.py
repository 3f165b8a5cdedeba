"""The ``standwise`` command. Each subcommand is a thin call of a public function.

Heavy libraries are imported inside the subcommands, so that help appears at once and worker
processes start quickly.
"""

import _thread
import atexit
import codecs
import gc
import io
import os
import signal
import sys
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

RESEND_SECONDS = 0.02
"""A lost Ctrl-C is sent again after this time, by when the finaliser that lost it has ended."""
OBJECTS_PER_COLLECTION = 20_000
INTERRUPTED_STATUS = 130
"""The exit status that shells give to a command stopped by Ctrl-C."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand. A failure that the user can cure gives a message and a non-zero status."""
    # The libraries make many objects that last to the end. Searching them for garbage, again
    # and again on import and once more on exit, would add up to a second to every command.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)

    from standwise.cli.app import app
    from standwise.errors import StandwiseError
    from standwise.progress import show_progress

    # On Windows, redirected output is in a code page that lacks signs such as the ² of m².
    codecs.register_error("nearest", _nearest_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="nearest")
    # A batch system stops a job with SIGTERM; clean up after it as after Ctrl-C.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _resending_lost_interrupts(), _clearing_damaged_kernels(), show_progress():
            app(arguments)
    except StandwiseError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:
        # A reader such as `head` has left. What is still buffered must not fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted. Earlier results are as they were.", file=sys.stderr)
        sys.exit(INTERRUPTED_STATUS)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _nearest_ascii(error: UnicodeError) -> tuple[bytes, int]:
    """Return ASCII for a character that cannot be encoded, and the position at which to go on."""
    assert isinstance(error, UnicodeEncodeError)
    sign = error.object[error.start]
    nearest = unicodedata.normalize("NFKD", sign).encode("ascii", "ignore")
    return nearest or sign.encode("ascii", "backslashreplace"), error.start + 1


@contextmanager
def _clearing_damaged_kernels() -> Iterator[None]:
    """After an unexpected failure, remove any damaged compiled code and ask for another try."""
    from standwise.errors import InputError, StandwiseError
    from standwise.kernel_cache import remove_damaged_kernels

    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not remove_damaged_kernels():
            raise
        raise StandwiseError(
            "The cache of Standwise's compiled code was damaged, and has been repaired. Run the "
            "command again. Earlier results are as they were."
        ) from error


@contextmanager
def _resending_lost_interrupts() -> Iterator[None]:
    """Send a Ctrl-C again if it lands in a finaliser, where Python would print it and drop it."""
    previous_hook = sys.unraisablehook

    def resend(failure: "sys.UnraisableHookArgs") -> None:
        if failure.exc_type is KeyboardInterrupt:
            threading.Timer(RESEND_SECONDS, _thread.interrupt_main).start()
        else:
            previous_hook(failure)

    sys.unraisablehook = resend
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
