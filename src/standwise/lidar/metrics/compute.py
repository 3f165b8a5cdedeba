"""Look up metrics by name, and compute them for units (plots or cells) in batches."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import pairwise

import numpy as np

from standwise.errors import InputError
from standwise.lidar.metrics.batch import Batch
from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.peers import peer_metric
from standwise.lidar.metrics.samples import Floats
from standwise.lidar.metrics.table import CORE, LAYERS, METRICS, Metric, metric_table
from standwise.returns import Returns

DEFAULTS = MetricOptions()

# A batch's working arrays stay in the processor's cache, and memory does not grow with the input.
RETURNS_PER_BATCH = 2**18
UNITS_PER_BATCH = 2**13


def metric_names(set: str, options: MetricOptions = DEFAULTS) -> tuple[str, ...]:
    """Return the metrics' names in the set ``core``, ``all`` or ``layers``.

    The set ``all`` begins with the core metrics, and leaves out the layer indices.

    >>> metric_names("core")[:3]
    ('returns', 'canopy_returns', 'height_max')
    """
    others = (name for name in metric_table(options) if name not in CORE and name not in LAYERS)
    sets = {"core": CORE, "all": (*CORE, *others), "layers": tuple(LAYERS)}
    if set not in sets:
        raise InputError(f"There is no set of metrics '{set}'. Use one of: {', '.join(sets)}.")
    return sets[set]


def is_metric(name: str, options: MetricOptions = DEFAULTS) -> bool:
    """Return whether a metric of this name exists under these options."""
    return name in metric_table(options)


def find_metric(name: str, options: MetricOptions = DEFAULTS) -> Metric:
    """Return the metric of this name, or raise an error that suggests the nearest name."""
    table = metric_table(options)
    if name in table:
        return table[name]
    if metric := peer_metric(name):
        return metric
    if name == "no_foliage":
        raise InputError(
            "The metric 'no_foliage' counts returns darker than a threshold that depends on the "
            "scanner, and none is set. Set 'dark_intensity'."
        )
    nearest = difflib.get_close_matches(name, table, n=1, cutoff=0)[0]
    raise InputError(f"There is no metric '{name}'. The nearest name is '{nearest}'.")


def fields_for(names: Iterable[str]) -> frozenset[str]:
    """Return the optional fields of ``Returns`` that these metrics read.

    A name that is not in ``METRICS``, such as that of a user's own height stratum, needs none.
    """
    metrics = (METRICS.get(name) or peer_metric(name) for name in names)
    return frozenset(field for metric in metrics if metric for field in metric.fields)


def compute_metrics(
    returns: Returns, names: Sequence[str], options: MetricOptions = DEFAULTS
) -> Floats:
    """Compute metrics for every unit (a plot or a cell).

    Parameters
    ----------
    returns
        The lidar returns, grouped by unit.
    names
        The metrics to compute.
    options
        The cut-offs, height strata and other settings that define the metrics.

    Returns
    -------
    numpy.ndarray
        A row per unit and a column per name. A value is NaN if the unit has no returns or too few
        for the metric, or if ``returns`` lacks a field that the metric reads.

    Examples
    --------
    >>> heights = np.float32([0, 1, 12, 14, 16, 18])
    >>> plot = Returns(starts=np.array([0, 6]), area_m2=np.array([400.0]), height=heights)
    >>> compute_metrics(plot, ["p50", "canopy_returns"]).tolist()
    [[15.0, 4.0]]
    """
    metrics = [find_metric(name, options) for name in names]
    computable = {
        column: metric
        for column, metric in enumerate(metrics)
        if all(getattr(returns, field) is not None for field in metric.fields)
    }
    values = np.full((returns.units, len(metrics)), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        for units in _batches(returns):
            batch = Batch(_select_units(returns, units), options)
            for column, metric in computable.items():
                values[units, column] = metric.compute(batch)
    values[np.isinf(values)] = np.nan  # from a division by zero
    has_no_returns = np.diff(returns.starts) == 0
    values[has_no_returns] = np.nan
    return values


def _batches(returns: Returns) -> Iterator[slice]:
    """Yield slices of the units, so that no batch has too many units or returns."""
    # A batch ends wherever the running count of returns, or of units, passes a multiple of its
    # limit.
    by_returns = np.flatnonzero(np.diff(returns.starts // RETURNS_PER_BATCH)) + 1
    edges = np.union1d(by_returns, [*range(0, returns.units, UNITS_PER_BATCH), returns.units])
    return (slice(start, stop) for start, stop in pairwise(edges.tolist()))


def _select_units(returns: Returns, units: slice) -> Returns:
    """Return the returns of a slice of the units, as views of the same arrays."""
    starts = returns.starts[units.start : units.stop + 1]
    arrays = {field.name: getattr(returns, field.name) for field in fields(returns)}
    per_return = {
        name: array[starts[0] : starts[-1]]
        for name, array in arrays.items()
        if array is not None and name not in ("starts", "area_m2")
    }
    return Returns(starts=starts - starts[0], area_m2=returns.area_m2[units], **per_return)
