"""A writable folder for the functions that numba compiles, which it calls kernels.

Numba keeps compiled code beside the source. If it can write neither there nor to a folder that it
is given, it refuses to load the functions.
"""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path


def provide_kernel_cache() -> None:
    """Give numba a cache folder, if the package is installed read-only and none is set.

    That is the user's cache folder if possible, and otherwise one that lasts for this run.
    """
    if os.access(Path(__file__).parent, os.W_OK) or os.environ.get("NUMBA_CACHE_DIR"):
        return
    # The environment carries the choice to worker processes.
    os.environ["NUMBA_CACHE_DIR"] = _users_folder() or _temporary_folder()
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()


def remove_damaged_kernels() -> bool:
    """Remove the cache files that were cut short or zeroed, and return whether there were any.

    A power cut or a full disk can leave such files, and numba fails on them for ever. They are
    pickles, which always end with a full stop.
    """
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).parent)
    has_removed = False
    for path in folder.rglob("*.nb[ic]"):
        with suppress(OSError):
            if not path.read_bytes().endswith(b"."):
                path.unlink()
                has_removed = True
    return has_removed


def _users_folder() -> str | None:
    """Return numba's folder among the user's caches, or None if it cannot be written."""
    with suppress(OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        folder = Path(caches or Path.home() / ".cache", "numba")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    return None


def _temporary_folder() -> str:
    """Return a folder that is removed on exit.

    It must be new and private, because numba runs whatever it finds there.
    """
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="standwise-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
