"""Held-out predictions: everything is refitted without the plots that it is judged on."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from standwise.models.method import Method, Prediction, Units
from standwise.progress import track

Result = TypeVar("Result")
Rows = NDArray[np.intp]
Relearn = Callable[[pd.DataFrame, Rows], pd.DataFrame]
"""Observations, with the influence of the held-out rows taken out of the others."""

WORTH_A_PROCESS_SECONDS = 8.0
IDLE_SECONDS = 5
"""Workers then leave, so that their memory is free for mapping."""


def as_observed(observed: pd.DataFrame, held: Rows) -> pd.DataFrame:
    """The ``Relearn`` of observations that owe nothing to other rows."""
    return observed


def by_fold(
    job: Callable[[Rows, Rows], Result],
    folds: NDArray[np.int64],
    workers: int = 1,
    description: str = "Validating",
) -> tuple[list[Result], Rows]:
    """Call ``job(kept rows, held-out rows)`` for each fold.

    Returns the results, and the order that puts their stacked rows back in plot order.
    """
    splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in np.unique(folds)]
    # A fold's matrices are so small that threads only get in each other's way.
    processes = parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=IDLE_SECONDS)
    with threadpool_limits(1), processes:
        started = time.process_time()
        results = [job(*splits[0])]
        if (time.process_time() - started) * len(splits) < WORTH_A_PROCESS_SECONDS:
            workers = 1
        rest = Parallel(workers, return_as="generator")(delayed(job)(*s) for s in splits[1:])
        results += track(rest, description, total=len(splits) - 1)
    return results, np.argsort(np.concatenate([held for _, held in splits]))


def stack_predictions(parts: list[Prediction], order: Rows | slice = slice(None)) -> Prediction:
    return Prediction(
        pd.concat([part.mean for part in parts]).iloc[order],
        pd.concat([part.se for part in parts]).iloc[order],
    )


def cross_validate(
    make_method: Callable[[], Method],
    plots: Units,
    attributes: pd.DataFrame,
    folds: NDArray[np.int64],
    workers: int = 1,
    relearn: Relearn = as_observed,
) -> Prediction:
    """Predict each plot by a new method that was fitted without the plot's fold."""
    job = partial(_predict_fold, make_method, plots, attributes, relearn)
    return stack_predictions(*by_fold(job, folds, workers))


def _predict_fold(
    make_method: Callable[[], Method],
    plots: Units,
    attributes: pd.DataFrame,
    relearn: Relearn,
    kept: Rows,
    held: Rows,
) -> Prediction:
    known = relearn(attributes, held)
    return make_method().fit(plots.take(kept), known.iloc[kept]).predict(plots.take(held))
