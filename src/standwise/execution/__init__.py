"""The only parallelism, and the only Dask."""

from standwise.execution.compute import Compute
from standwise.execution.crew import Result, one_crew, run_all
from standwise.execution.processes import ignoring_signals
from standwise.execution.threads import in_threads, one_blas_thread
from standwise.execution.workers import Task, Workers, open_workers

__all__ = [
    "Compute", "Result", "Task", "Workers", "ignoring_signals", "in_threads", "one_blas_thread",
    "one_crew", "open_workers", "run_all",
]  # fmt: skip
