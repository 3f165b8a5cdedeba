"""Area-based lidar metrics, such as height percentiles and canopy cover.

A metric describes one unit, which is a plot or a cell. It depends only on that unit's own returns,
and not on their order. ``table`` defines every metric, and ``compute`` evaluates them.
"""

from standwise.lidar.metrics.compute import (
    compute_metrics,
    fields_for,
    find_metric,
    is_metric,
    metric_names,
)
from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.table import METRICS

__all__ = [
    "METRICS",
    "MetricOptions",
    "compute_metrics",
    "fields_for",
    "find_metric",
    "is_metric",
    "metric_names",
]
