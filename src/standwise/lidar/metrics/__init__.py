"""Metrics of plots and cells. Each is a function of the unit's own returns, in any order."""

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
