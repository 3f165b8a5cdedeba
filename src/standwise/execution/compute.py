"""How many processes a job may have, and where."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from standwise.errors import InputError

WORKER_GB = 0.9
PARENT_GB = 0.3
LEAST_GB = 0.5


@dataclass(frozen=True)
class Compute:
    """Where the work runs. By default: here, on the cores that memory allows."""

    workers: int | None = None
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers see the same files at the same paths."""
    memory_gb: float | None = None
    """The budget for all local processes together. By default, 80% of the free memory."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"The number of workers is {self.workers}, but it must be 1 or more.")
        if self.memory_gb is not None and not LEAST_GB <= self.memory_gb < float("inf"):
            raise InputError(
                f"The memory budget is {self.memory_gb} GB, but it must be {LEAST_GB} GB or more."
            )

    def budget_gb(self) -> float:
        return self.memory_gb or max(LEAST_GB, 0.8 * _free_bytes() / 1e9)

    def local_workers(self) -> int:
        """A stated budget also limits a stated number of workers."""
        if self.workers is not None and self.memory_gb is None:
            return self.workers
        from loky import cpu_count

        allowed = int((self.budget_gb() - PARENT_GB) / WORKER_GB)
        return max(1, min(self.workers or cpu_count(), allowed))

    def cores(self) -> int:
        """For the steps after the lidar's, in which this process is one of the workers."""
        if self.memory_gb is None:
            return self.local_workers()
        from loky import cpu_count

        return max(1, min(self.workers or cpu_count(), int(self.memory_gb / WORKER_GB)))


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's, by cgroup version
        with suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", limit).read_text()))
    return free
