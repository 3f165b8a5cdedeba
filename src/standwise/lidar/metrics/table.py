"""The definition of every metric: its name, unit of measure, formula in words, and code.

The settings, the rasters' band units, the report and a test of the manual all read this table. In
the formulas, x is a canopy return's height or intensity, n the number of canopy returns, m their
mean, s their standard deviation, and z the height of any return.

In a metric's ``unit``, the word means a unit of measure. Elsewhere a *unit* is a plot or a cell.
*Canopy returns* are those above the cut-off, and ``crowns`` defines *tops* and the *inner area*.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from standwise.lidar.layers import LAYER_INDICES
from standwise.lidar.metrics.batch import Batch
from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.samples import Floats, Samples


@dataclass(frozen=True)
class Metric:
    """One metric, with its unit of measure, its formula in words and the code that computes it."""

    unit: str
    formula: str
    compute: Callable[[Batch], Floats]
    fields: tuple[str, ...] = ()
    """The optional fields of ``Returns`` that the metric reads."""
    is_count: bool = False
    """Whether the metric is a count, which tables of plots show as a whole number."""


PERCENTILES = (1, 5, 10, 20, 25, 30, 40, 50, 60, 70, 75, 80, 90, 95, 99)
# The fields of ``Returns`` that the metrics of first returns, and those of terrain, read.
FIRST = ("first",)
GROUND = ("x", "y", "ground")


class Statistic(NamedTuple):
    """A statistic that becomes a metric when it is applied to heights or to intensities."""

    unit: str
    """The unit of measure, in which ``{}`` stands for that of the values."""
    formula: str
    compute: Callable[[Samples], Floats]


STATISTICS: dict[str, Statistic] = {
    "min": Statistic("{}", "least value", lambda sample: sample.minimum),
    "max": Statistic("{}", "greatest value", lambda sample: sample.maximum),
    "mean": Statistic("{}", "m = Σx / n", lambda sample: sample.mean),
    "mode": Statistic("{}", "lower edge of the fullest of 64 bins", lambda sample: sample.mode),
    "sd": Statistic("{}", "s = √(Σ(x − m)² / (n − 1))", lambda sample: sample.sd),
    "variance": Statistic("{}²", "s²", lambda sample: sample.variance),
    "cv": Statistic("", "s / m", lambda sample: sample.sd / sample.mean),
    "iq": Statistic(
        "{}", "P75 − P25", lambda sample: sample.percentile(75) - sample.percentile(25)
    ),
    "skewness": Statistic("", "Σ(x − m)³ / ((n − 1) s³)", lambda sample: sample.skewness),
    "kurtosis": Statistic("", "Σ(x − m)⁴ / ((n − 1) s⁴)", lambda sample: sample.kurtosis),
    "aad": Statistic("{}", "mean of abs(x − m)", lambda sample: sample.mean_deviation),
    "l1": Statistic("{}", "L-moment of order 1", lambda sample: sample.mean),
    "l2": Statistic("{}", "L-moment of order 2", lambda sample: sample.l_moments.l2),
    "l3": Statistic("{}", "L-moment of order 3", lambda sample: sample.l_moments.l3),
    "l4": Statistic("{}", "L-moment of order 4", lambda sample: sample.l_moments.l4),
    "l_cv": Statistic("", "L2 / L1", lambda sample: sample.l_moments.l2 / sample.mean),
    "l_skewness": Statistic(
        "", "L3 / L2", lambda sample: sample.l_moments.l3 / sample.l_moments.l2
    ),
    "l_kurtosis": Statistic(
        "", "L4 / L2", lambda sample: sample.l_moments.l4 / sample.l_moments.l2
    ),
}
HEIGHT_STATISTICS: dict[str, Statistic] = STATISTICS | {
    "mad_median": Statistic(
        "{}",
        "median of abs(x − P50)",
        lambda sample: sample.median_deviation(sample.percentile(50)),
    ),
    "mad_mode": Statistic(
        "{}",
        "median of abs(x − mode)",
        lambda sample: sample.median_deviation(sample.mode),
    ),
    "quadratic_mean": Statistic("{}", "√(Σx² / n)", lambda sample: sample.quadratic_mean),
    "cubic_mean": Statistic("{}", "∛(Σx³ / n)", lambda sample: sample.cubic_mean),
}


def _percentile(percent: int) -> Statistic:
    """Return the statistic for one percentile."""
    return Statistic("{}", f"percentile {percent}", lambda sample: sample.percentile(percent))


def _height_metric(statistic: Statistic) -> Metric:
    """Return the metric that applies a statistic to the heights of the canopy returns."""
    unit, formula, compute = statistic
    return Metric(unit.format("m"), formula, lambda batch: compute(batch.height))


def _intensity_metric(statistic: Statistic) -> Metric:
    """Return the metric that applies a statistic to the intensities of the canopy returns."""
    _, formula, compute = statistic
    return Metric("", formula, lambda batch: compute(batch.intensity), ("intensity",))


def _cover_metrics(level: str, suffix: str) -> dict[str, Metric]:
    """Return the three cover metrics above a level (see ``Batch.above``), by name."""
    return {
        f"cover{suffix}": Metric(
            "%",
            f"first returns above the {level} / first returns",
            lambda batch: (
                100 * batch.count(batch.above(level) & batch.field("first")) / batch.first_counts
            ),
            FIRST,
        ),
        f"cover_all{suffix}": Metric(
            "%",
            f"returns above the {level} / returns",
            lambda batch: 100 * batch.count(batch.above(level)) / batch.counts,
        ),
        f"cover_all_per_first{suffix}": Metric(
            "%",
            f"returns above the {level} / first returns",
            lambda batch: 100 * batch.count(batch.above(level)) / batch.first_counts,
            FIRST,
        ),
    }


def _stratum_metric(lower: float, upper: float) -> tuple[str, Metric]:
    """Return the name and the metric of the share of returns between two heights."""
    if lower == -math.inf:
        name, rule = f"share_below_{upper:g}", f"z < {upper:g}"
    elif upper == math.inf:
        name, rule = f"share_from_{lower:g}", f"z ≥ {lower:g}"
    else:
        name, rule = f"share_{lower:g}_to_{upper:g}", f"{lower:g} ≤ z < {upper:g}"
    return name, Metric(
        "",
        f"returns with {rule} / returns",
        lambda batch: batch.share_from(lower) - batch.share_from(upper),
    )


def _no_foliage(batch: Batch) -> Floats:
    """Return the share of each unit's first canopy returns that are darker than the threshold."""
    canopy_first = batch.in_canopy & batch.field("first")
    dark = batch.field("intensity") < batch.options.dark_intensity
    return batch.count(canopy_first & dark) / batch.count(canopy_first)


def _crown_metric(name: str, unit: str, formula: str) -> Metric:
    return Metric(unit, formula, lambda batch: batch.crowns[name], fields=("x", "y"))


def _layer_metric(name: str, unit: str, formula: str) -> Metric:
    return Metric(unit, formula, lambda batch: batch.layers[name])


COUNTS = {
    "returns": Metric("", "all returns", lambda batch: batch.counts, is_count=True),
    "canopy_returns": Metric(
        "", "returns above the cutoff", lambda batch: batch.canopy_counts, is_count=True
    ),
    "first_returns": Metric(
        "", "first returns", lambda batch: batch.first_counts, FIRST, is_count=True
    ),
    "return_density": Metric(
        "1/m²", "returns / scanned area", lambda batch: batch.counts / batch.returns.area_m2
    ),
    "pulse_density": Metric(
        "1/m²",
        "first returns / scanned area",
        lambda batch: batch.first_counts / batch.returns.area_m2,
        FIRST,
    ),
}
HEIGHTS = {
    **{
        f"height_{name}": _height_metric(statistic) for name, statistic in HEIGHT_STATISTICS.items()
    },
    "relief_ratio": Metric(
        "",
        "(m − min) / (max − min)",
        lambda batch: (
            (batch.height.mean - batch.height.minimum)
            / (batch.height.maximum - batch.height.minimum)
        ),
    ),
    **{f"p{percent}": _height_metric(_percentile(percent)) for percent in PERCENTILES},
}
COVERS = (
    _cover_metrics("cutoff", "")
    | _cover_metrics("mean", "_above_mean")
    | _cover_metrics("mode", "_above_mode")
)
INTENSITIES = {
    **{f"intensity_{name}": _intensity_metric(statistic) for name, statistic in STATISTICS.items()},
    **{f"intensity_p{percent}": _intensity_metric(_percentile(percent)) for percent in PERCENTILES},
}
NO_FOLIAGE = Metric(
    "",
    "canopy first returns darker than the threshold / canopy first returns (a proxy)",
    _no_foliage,
    fields=("first", "intensity"),
)
CROWNS = {
    name: _crown_metric(name, unit, formula)
    for name, unit, formula in [
        ("top_density", "1/ha", "tops / inner area"),
        ("top_density_below_10", "1/ha", "tops under 10 m / inner area"),
        ("top_density_above_10", "1/ha", "tops over 10 m / inner area"),
        ("top_density_above_20", "1/ha", "tops over 20 m / inner area"),
        ("top_density_above_30", "1/ha", "tops over 30 m / inner area"),
        ("top_height_mean", "m", "mean height of the tops"),
        ("top_height_sd", "m", "standard deviation of the tops' heights"),
        ("top_height_weighted", "m", "mean height of the tops, weighted by crown area"),
        ("top_height_squares", "m²/ha", "sum of the tops' squared heights / inner area"),
        ("crown_cover", "%", "area of crowns / inner area"),
        ("crown_area", "m²", "area of crowns / tops"),
        ("crown_volume", "m³", "volume between the crowns' surface and the ground / tops"),
        ("surface_mean", "m", "mean height of the canopy surface, gaps included"),
        ("surface_sd", "m", "standard deviation of the canopy surface"),
    ]
}
TERRAIN = {
    "elevation": Metric(
        "m", "the ground plane at the centre", lambda batch: batch.terrain.elevation, GROUND
    ),
    "slope": Metric("°", "tilt of the ground plane", lambda batch: batch.terrain.slope, GROUND),
    "aspect": Metric(
        "°", "downhill, clockwise from grid north", lambda batch: batch.terrain.aspect, GROUND
    ),
    "northness": Metric(
        "", "sin(slope) cos(aspect)", lambda batch: batch.terrain.northness, GROUND
    ),
    "eastness": Metric("", "sin(slope) sin(aspect)", lambda batch: batch.terrain.eastness, GROUND),
}
LAYERS = {
    name: _layer_metric(name, unit, formula) for name, (unit, formula) in LAYER_INDICES.items()
}
CORE = (
    *("returns", "canopy_returns", "height_max", "height_mean", "height_sd"),
    *(f"p{percent}" for percent in (*range(10, 100, 10), 95)),
    "cover",
)


@cache
def metric_table(options: MetricOptions) -> dict[str, Metric]:
    """Return every metric that exists under these options, by name.

    The options decide the names of the height strata, and whether ``no_foliage`` exists.
    """
    breaks = pairwise((-math.inf, *options.strata_m, math.inf))
    strata = dict(_stratum_metric(lower, upper) for lower, upper in breaks)
    foliage = {} if options.dark_intensity is None else {"no_foliage": NO_FOLIAGE}
    fusion = COUNTS | HEIGHTS | COVERS | strata | INTENSITIES
    return fusion | foliage | CROWNS | TERRAIN | LAYERS


METRICS = metric_table(MetricOptions(dark_intensity=0))
"""Every metric, with the default strata."""
