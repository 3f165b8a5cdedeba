"""Run work in parallel: in threads, in local processes, or on a Dask cluster.

No other package starts workers or imports Dask.
"""

from standwise.execution.compute import Compute
from standwise.execution.pool import Result, Task, WorkerPool, run_all, shared_pool
from standwise.execution.processes import ignoring_signals
from standwise.execution.threads import in_threads, in_waiting_threads, one_blas_thread

__all__ = [
    "Compute", "Result", "Task", "WorkerPool", "ignoring_signals", "in_threads",
    "in_waiting_threads", "one_blas_thread", "run_all", "shared_pool",
]  # fmt: skip
