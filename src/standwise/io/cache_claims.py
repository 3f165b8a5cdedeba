"""Keep a cache folder small, without removing the checkpoints of another project that shares it.

Each project leaves a claim in the folder, which lists the checkpoints that it last used. A project
is known by the folders of its lidar and by its path to the cache, which may be a link.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from standwise.io.checkpoints import digest, load_checkpoint, save_checkpoint
from standwise.io.remote.address import Location, is_address
from standwise.progress import announce


@contextmanager
def claiming(folder: Path | None, lidar_files: Iterable[Location]) -> Iterator[set[Path]]:
    """Take a turn at a cache folder, and yield a set for the checkpoints that the caller uses.

    Afterwards, checkpoints that no project claims are removed. If the caller fails, nothing is
    removed, and it keeps its claim on all that it had or has added. None stands for no cache.
    """
    used: set[Path] = set()
    if folder is None:
        yield used
        return
    folder.mkdir(parents=True, exist_ok=True)
    lidar_folders = sorted({str(path.parent) for path in lidar_files})
    owner = {"cache": str(folder), "lidar": lidar_folders}
    claim = folder / f"claim-{digest(repr(owner))}"
    # Measuring cells also saves the plots' returns, so neighbouring folders share one lock.
    with _wait_for(FileLock(folder.parent / "lock")):
        before = set(folder.iterdir())
        try:
            yield used
        except BaseException:
            with suppress(OSError):  # the failure may be a full disk
                added = {path.name for path in set(folder.iterdir()) - before}
                save_checkpoint(claim, {}, owner | {"names": [*_claimed_names(claim), *added]})
            raise
        save_checkpoint(claim, {}, owner | {"names": [path.name for path in used]})
        _remove_unclaimed(folder)


@contextmanager
def _wait_for(lock: FileLock) -> Iterator[None]:
    """Hold a lock within the block, and tell the user if that means waiting for another run."""
    try:
        acquired = lock.acquire(timeout=0)
    except Timeout:
        announce("Waiting for another run that is using the same lidar cache")
        acquired = lock.acquire()
    with acquired:
        yield


def _claimed_names(claim: Path) -> set[str]:
    """Return the files that a claim protects, or none if its project has been moved or removed.

    A claim is itself a checkpoint, without arrays. Its facts are the project's path to the
    ``cache``, its ``lidar`` folders, and the ``names`` of the checkpoints that it uses.
    """
    _, facts = load_checkpoint(claim) or ({}, None)
    if facts is None or Path(facts["cache"]).resolve() != claim.parent.resolve():
        return set()
    return {claim.name, *facts["names"]} if all(map(_is_folder, facts["lidar"])) else set()


def _is_folder(path: str) -> bool:
    """Return whether a folder exists. One that cannot be checked is taken to exist."""
    with suppress(OSError):
        return is_address(path) or Path(path).is_dir()
    return True  # another user's folder may be closed to us


def _remove_unclaimed(folder: Path) -> None:
    """Remove the files of a cache folder that no project claims."""
    claimed = set().union(*map(_claimed_names, folder.glob("claim-*")))
    for path in folder.iterdir():
        if path.name not in claimed:
            with suppress(OSError):
                path.unlink()
