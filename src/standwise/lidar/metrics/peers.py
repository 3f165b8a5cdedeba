"""Metrics as other tools define them, for models that were fitted on those tools' metrics.

A *peer* is such a tool: lidR, FUSION or the like. Its user chooses which returns count, so a
``PeerMetric`` holds that *selection* as well as the statistic. Its ``name`` spells out both, and so
can be handed to the workers and to the cache like that of any other metric.

The definitions are those of lidR's ``stdmetrics`` and of FUSION's CloudMetrics.
"""

import json
import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standwise.lidar.metrics.batch import Batch
from standwise.lidar.metrics.samples import Floats, Samples, starts_from_counts, unit_sums
from standwise.lidar.metrics.table import HEIGHT_STATISTICS, Metric

COVERS = ("cover", "cover_all", "cover_all_per_first")
"""The percentage of first returns above a level, that of all returns, and all returns above it for
each hundred first returns."""
_PREFIX = "peer:"


@dataclass(frozen=True)
class ReturnSelection:
    """The returns from which a peer computed its statistics. By default, all of them."""

    cutoff_m: float = -math.inf
    includes_cutoff: bool = False
    """Whether a return at just the height of the cutoff counts."""
    first_only: bool = False


@dataclass(frozen=True)
class PeerMetric:
    """One of a peer's metrics, in metres or per cent."""

    statistic: str
    """One of ``COVERS``, or a key of ``STATISTICS_OF_RETURNS``. It may also be a key
    of ``STATISTICS_OF_VALUES``, after ``height_`` or ``intensity_``."""
    selection: ReturnSelection = ReturnSelection()
    level: float | str | tuple[float, float] | None = None
    """For a percentile, its percentage. For a stratum, its lower and upper height. For a cover, a
    height, ``mean`` or ``mode``, or else None for the selection's own cutoff."""
    is_of_selection: bool = False
    """Whether a cover is a share of the selected returns, and not of all."""

    @property
    def name(self) -> str:
        """The name by which ``find_metric`` knows this metric."""
        return _PREFIX + json.dumps(astuple(self))

    @property
    def fields(self) -> tuple[str, ...]:
        """The optional fields of ``Returns`` that the metric reads."""
        is_needed = {
            "first": self.selection.first_only or self.statistic in ("cover", COVERS[2]),
            "intensity": self.statistic.startswith("intensity"),
        }
        return tuple(field for field in is_needed if is_needed[field])


def peer_metric(name: str) -> Metric | None:
    """Return the metric that a ``PeerMetric`` has this name for, or None for any other name."""
    if not name.startswith(_PREFIX):
        return None
    statistic, selection, level, is_of_selection = json.loads(name.removeprefix(_PREFIX))
    metric = PeerMetric(statistic, ReturnSelection(*selection), level, is_of_selection)
    return Metric("", "as in another tool", partial(_compute, metric), metric.fields)


class SelectedReturns:
    """The selected returns of a batch of plots or cells, with the work that statistics share."""

    def __init__(self, batch: Batch, selection: ReturnSelection) -> None:
        self.batch, self.heights = batch, batch.returns.height
        compare = np.greater_equal if selection.includes_cutoff else np.greater
        self.is_high = compare(self.heights, np.float32(selection.cutoff_m))
        self.mask = self.is_high & batch.field("first") if selection.first_only else self.is_high
        self.starts = starts_from_counts(batch.count(self.mask))

    @cached_property
    def height(self) -> Samples:
        """The statistics of the selected returns' heights."""
        return Samples.of(self.heights[self.mask], self.starts)

    @cached_property
    def intensity(self) -> Samples:
        """The statistics of their intensities."""
        return Samples.of(self.batch.field("intensity")[self.mask], self.starts)

    def per_return(self, heights: Floats) -> NDArray[np.float32]:
        """Return for each of the batch's returns the height that is given for its plot or cell."""
        return np.repeat(heights.astype(np.float32), self.batch.counts)


def _compute(metric: PeerMetric, batch: Batch) -> Floats:
    """Return the metric of each plot or cell of a batch."""
    if metric.selection not in batch.selections:
        batch.selections[metric.selection] = SelectedReturns(batch, metric.selection)
    selected = batch.selections[metric.selection]
    if metric.statistic in COVERS:
        return _cover(selected, metric)
    if metric.statistic in STATISTICS_OF_RETURNS:
        return STATISTICS_OF_RETURNS[metric.statistic](selected, metric.level)
    values, _, statistic = metric.statistic.partition("_")
    samples = selected.height if values == "height" else selected.intensity
    if statistic == "percentile":
        assert isinstance(metric.level, int | float)
        return samples.percentile(metric.level)
    return STATISTICS_OF_VALUES[statistic](samples)


def _cover(selected: SelectedReturns, metric: PeerMetric) -> Floats:
    """Return the percentage of returns above a level."""
    batch, level = selected.batch, metric.level
    if level is None:
        is_above = selected.is_high
    elif isinstance(level, str):
        is_above = selected.heights > selected.per_return(getattr(selected.height, level))
    else:
        assert isinstance(level, int | float)
        is_above = selected.heights > np.float32(level)
    counted = selected.mask if metric.is_of_selection else np.ones_like(is_above)
    whole = counted if metric.statistic == "cover_all" else counted & batch.field("first")
    part = whole if metric.statistic == "cover" else counted
    return 100 * batch.count(part & is_above) / batch.count(whole)


def _moment_skewness(samples: Samples) -> Floats:
    """Return lidR's skewness, in which every moment has the divisor n."""
    return samples.skewness * np.sqrt(samples.counts / (samples.counts - 1))


def _moment_kurtosis(samples: Samples) -> Floats:
    """Return lidR's kurtosis, in which every moment has the divisor n."""
    return samples.kurtosis * samples.counts / (samples.counts - 1)


def _relief_ratio(samples: Samples) -> Floats:
    """Return where the mean lies between the least and the greatest value, from 0 to 1."""
    return (samples.mean - samples.minimum) / (samples.maximum - samples.minimum)


def _entropy(samples: Samples) -> Floats:
    """Return lidR's entropy: that of the heights in layers of 1 m, over that of equal layers."""
    unit = np.repeat(np.arange(len(samples.counts)), samples.counts)
    layer_counts = np.ceil(samples.maximum)
    layer = np.floor(samples.values.clip(0))
    # The heights are sorted, so the returns of one layer of one plot or cell are a run.
    is_start = (np.diff(layer, prepend=-1) != 0) | (np.diff(unit, prepend=-1) != 0)
    starts = np.flatnonzero(is_start)
    shares = np.diff(starts, append=len(layer)) / samples.counts[unit[starts]]
    entropy = np.bincount(unit[starts], -shares * np.log(shares), len(samples.counts))
    return np.where(samples.maximum >= 2, entropy / np.log(layer_counts), np.nan)


def _share_below_top(selected: SelectedReturns, percent: float) -> Floats:
    """Return the percentage of the returns above the ground that lie below a share of the top."""
    top, heights = selected.height.maximum, selected.heights
    # lidR's last layer ends just short of the highest return.
    counted = selected.mask & (heights > 0) & (heights < selected.per_return(top))
    is_below = heights < selected.per_return(top * percent / 100)
    return 100 * selected.batch.count(counted & is_below) / selected.batch.count(counted)


def _intensity_up_to(selected: SelectedReturns, percent: float) -> Floats:
    """Return the percentage of the summed intensity that comes from up to a height percentile."""
    intensity, starts = (
        selected.batch.field("intensity") * selected.mask,
        selected.batch.returns.starts,
    )
    is_low = selected.heights <= selected.per_return(selected.height.percentile(percent))
    return 100 * unit_sums(intensity * is_low, starts) / unit_sums(intensity, starts)


def _stratum(selected: SelectedReturns, limits_m: tuple[float, float]) -> Floats:
    """Return the percentage of all returns from one height up to another."""
    lower, upper = map(selected.batch.share_from, limits_m)
    return 100 * (lower - upper)


STATISTICS_OF_VALUES = {
    name: statistic.compute for name, statistic in HEIGHT_STATISTICS.items()
} | {
    "moment_skewness": _moment_skewness,
    "moment_kurtosis": _moment_kurtosis,
    "relief_ratio": _relief_ratio,
    "entropy": _entropy,
}
"""The statistics of the selected returns' heights or intensities, besides percentiles."""
STATISTICS_OF_RETURNS: dict[str, Callable[[SelectedReturns, Any], Floats]] = {
    "share_below_top": _share_below_top,
    "intensity_up_to": _intensity_up_to,
    "stratum": _stratum,
}
"""The percentages, besides covers, that are computed from the returns and a level."""
