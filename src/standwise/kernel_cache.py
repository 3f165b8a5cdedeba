"""Somewhere for numba to keep compiled kernels, as it refuses to load them without one."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path


def provide_kernel_cache() -> None:
    """For a read-only install: the user's cache folder, or else one that lasts for this run."""
    if os.access(Path(__file__).parent, os.W_OK) or os.environ.get("NUMBA_CACHE_DIR"):
        return
    # The environment carries the choice to worker processes.
    os.environ["NUMBA_CACHE_DIR"] = _users_folder() or _temporary_folder()
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()


def _users_folder() -> str | None:
    with suppress(OSError, RuntimeError):  # the second if there is no home at all
        caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        folder = Path(caches or Path.home() / ".cache", "numba")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    return None


def _temporary_folder() -> str:
    """A new and private one, as numba runs whatever it finds there."""
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="standwise-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
