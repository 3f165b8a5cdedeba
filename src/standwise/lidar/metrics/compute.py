"""Choosing metrics by name, and computing them."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import pairwise

import numpy as np

from standwise.errors import InputError
from standwise.lidar.metrics.batch import Batch
from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.samples import Floats
from standwise.lidar.metrics.table import CORE, LAYERS, METRICS, Metric, metric_table
from standwise.returns import Returns

DEFAULTS = MetricOptions()

# A batch's working arrays stay in the processor's cache, and memory does not grow with the input.
BATCH_RETURNS = 2**18
BATCH_UNITS = 2**13


def metric_names(set: str, options: MetricOptions = DEFAULTS) -> tuple[str, ...]:
    """The names in the set ``core``, ``all`` (which begins with the core) or ``layers``.

    >>> metric_names("core")[:3]
    ('returns', 'canopy_returns', 'height_max')
    """
    others = (name for name in metric_table(options) if name not in CORE and name not in LAYERS)
    sets = {"core": CORE, "all": (*CORE, *others), "layers": tuple(LAYERS)}
    if set not in sets:
        raise InputError(f"There is no set of metrics '{set}'. Use one of: {', '.join(sets)}.")
    return sets[set]


def is_metric(name: str, options: MetricOptions = DEFAULTS) -> bool:
    return name in metric_table(options)


def find_metric(name: str, options: MetricOptions = DEFAULTS) -> Metric:
    table = metric_table(options)
    if name in table:
        return table[name]
    if name == "no_foliage":
        raise InputError(
            "The metric 'no_foliage' counts returns darker than a threshold that depends on the "
            "scanner, and none is set. Set 'dark_intensity'."
        )
    nearest = difflib.get_close_matches(name, table, n=1, cutoff=0)[0]
    raise InputError(f"There is no metric '{name}'. The nearest name is '{nearest}'.")


def fields_for(names: Iterable[str]) -> frozenset[str]:
    """The optional fields of ``Returns`` that these metrics read. Strata read none."""
    return frozenset(field for name in names if name in METRICS for field in METRICS[name].fields)


def compute_metrics(
    returns: Returns, names: Sequence[str], options: MetricOptions = DEFAULTS
) -> Floats:
    """One row per unit and one column per name.

    NaN is no data: the unit has no returns, or too few for the metric, or a field that the metric
    reads is None.
    """
    metrics = [find_metric(name, options) for name in names]
    possible = {
        column: metric
        for column, metric in enumerate(metrics)
        if all(getattr(returns, field) is not None for field in metric.fields)
    }
    values = np.full((returns.units, len(metrics)), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        for units in _batches(returns):
            batch = Batch(_take(returns, units), options)
            for column, metric in possible.items():
                values[units, column] = metric.compute(batch)
    values[np.isinf(values)] = np.nan
    values[np.diff(returns.starts) == 0] = np.nan
    return values


def _batches(returns: Returns) -> Iterator[slice]:
    by_returns = np.flatnonzero(np.diff(returns.starts // BATCH_RETURNS)) + 1
    edges = np.union1d(by_returns, [*range(0, returns.units, BATCH_UNITS), returns.units])
    return (slice(start, stop) for start, stop in pairwise(edges.tolist()))


def _take(returns: Returns, units: slice) -> Returns:
    starts = returns.starts[units.start : units.stop + 1]
    arrays = {field.name: getattr(returns, field.name) for field in fields(returns)}
    per_return = {
        name: array[starts[0] : starts[-1]]
        for name, array in arrays.items()
        if array is not None and name not in ("starts", "area_m2")
    }
    return Returns(starts=starts - starts[0], area_m2=returns.area_m2[units], **per_return)
