"""The ``standwise`` command. Each subcommand is a thin call of a public function.

Heavy libraries are imported inside the subcommands, so that help appears at once and worker
processes start quickly.
"""

import signal
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand; a failure that the user can cure is one message and a non-zero status."""
    from standwise.cli.app import app
    from standwise.errors import StandwiseError
    from standwise.progress import show_progress

    # A batch system stops a job with SIGTERM; clean up after it as after Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_progress():
            app(arguments)
    except StandwiseError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted. Earlier results are as they were.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)
