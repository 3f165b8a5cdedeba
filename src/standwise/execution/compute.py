"""The settings that say where a job runs, and how many processes it may have."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from standwise.errors import InputError

WORKER_GB = 0.9
PARENT_GB = 0.3
"""The memory to allow for each worker process, and for the process that coordinates them."""
MIN_BUDGET_GB = 0.5
DEFAULT_BUDGET_SHARE = 0.8
"""Without a stated budget, a job may use this share of the free memory."""


@dataclass(frozen=True)
class Compute:
    """Where the work runs. By default it runs on this machine, on the cores that memory allows.

    Parameters
    ----------
    workers
        The number of local processes. With 1, no other process is started. On a cluster, it limits
        how many threads the run keeps busy.
    scheduler
        The address of a Dask scheduler, whose workers see the same files at the same paths.
    memory_gb
        The budget for all local processes together, which is by default 80% of the free memory. On
        a cluster, it is the most that one task may use.

    Examples
    --------
    >>> Compute(workers=4).local_workers()
    4
    >>> Compute(workers=4, memory_gb=2.5).local_workers()
    2
    """

    workers: int | None = None
    scheduler: str | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"The number of workers is {self.workers}, but it must be 1 or more.")
        if self.memory_gb is not None and not MIN_BUDGET_GB <= self.memory_gb < float("inf"):
            raise InputError(
                f"The memory budget is {self.memory_gb} GB, but it must be "
                f"{MIN_BUDGET_GB} GB or more."
            )

    def budget_gb(self) -> float:
        """Return the memory that all local processes together may use."""
        return self.memory_gb or max(MIN_BUDGET_GB, DEFAULT_BUDGET_SHARE * _free_bytes() / 1e9)

    def local_workers(self) -> int:
        """Return the number of worker processes for measuring lidar, which this one coordinates.

        A stated memory budget also limits a stated number of workers.
        """
        if self.workers is not None and self.memory_gb is None:
            return self.workers
        from loky import cpu_count

        allowed = int((self.budget_gb() - PARENT_GB) / WORKER_GB)
        return max(1, min(self.workers or cpu_count(), allowed))

    def cores(self) -> int:
        """Return the number of processes, this one included, for the steps after measuring lidar.

        Those steps are fitting, validating and predicting. In them this process does not only
        coordinate, but works like any other.
        """
        if self.memory_gb is None:
            # With no stated budget, use as many processes as measuring does.
            return self.local_workers()
        from loky import cpu_count

        # This process is one of the workers, so nothing is set aside for a coordinator.
        allowed = int(self.memory_gb / WORKER_GB)
        return max(1, min(self.workers or cpu_count(), allowed))


def _free_bytes() -> int:
    """Return the machine's free memory, or a container's limit if that is lower."""
    free = psutil.virtual_memory().available
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's, by cgroup version
        with suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", limit).read_text()))
    return free
